/* One NVIDIA row of loader/targets.def. This file is compiled once for each, so that a program links only the cubins
 * of the targets that it names. The build gives it the row. */
#include "state.h"

#ifndef SM
#define SM 90
#define OLDEST_DRIVER 13000
#define FAMILIES(X) X(utility)
#define SERVED_GPUS(X) X(sm_90)
#endif

#define PASTE(a, b, c) a##b##c
#define WITH_SM(prefix, sm, suffix) PASTE(prefix, sm, suffix)
#define QUOTE(text) #text
#define TARGET_NAME(sm) "sm_" QUOTE(sm)
#define CUBIN(family, suffix) WITH_SM(fp4_blob_##family##_sm_, SM, suffix)

#define DECLARE(family)                                                                                                \
  extern const fp4_cuda_family fp4_cuda_##family##_family;                                                             \
  extern const unsigned char CUBIN(family, )[], CUBIN(family, _end)[];
#define MODULE(family) {&fp4_cuda_##family##_family, CUBIN(family, ), CUBIN(family, _end)},
#define EXPORT(gpu) const fp4_target fp4_target_##gpu = {TARGET_NAME(SM), &fp4_cuda_ops, &code, NULL};

FAMILIES(DECLARE)

static const fp4_cuda_target code = {
    .oldest_driver = OLDEST_DRIVER,
    .fp4_scale_layout = SM >= 100 && SM < 120 ? FP4_TILED : FP4_LINEAR,
    .modules = {FAMILIES(MODULE)},
};

SERVED_GPUS(EXPORT)
