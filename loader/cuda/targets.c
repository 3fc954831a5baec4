/* Each NVIDIA target's families, strongest first. This file is compiled once per target, with SM set to its number, so
 * that a program links only the cubins of the targets that it names. */
#include "state.h"

#ifndef SM
#define SM 90
#endif

/* X(family): its host code is fp4_cuda_FAMILY_family, and its cubin is embedded as FAMILY_sm_NN. */
// clang-format off
#if SM == 90
#define FAMILIES(X) X(utility) X(direct) X(resident) X(tma_ring) X(hopper_lookahead) X(sm_90) X(portable_hopper)
#elif SM >= 100 && SM < 120
#define FAMILIES(X) X(utility) X(sm_100) X(direct) X(resident) X(lookahead) X(portable_blackwell)
#elif SM >= 120
#define FAMILIES(X) X(utility) X(sm_120) X(direct) X(resident) X(lookahead) X(portable_blackwell)
#else
#define FAMILIES(X) X(utility) X(direct) X(resident) X(lookahead) X(portable)
#endif
// clang-format on

#define PASTE(a, b, c) a##b##c
#define WITH_SM(prefix, sm, suffix) PASTE(prefix, sm, suffix)
#define QUOTE(text) #text
#define TARGET_NAME(sm) "sm_" QUOTE(sm)
#define CUBIN(family, suffix) WITH_SM(fp4_blob_##family##_sm_, SM, suffix)

#define DECLARE(family)                                                                                                \
  extern const fp4_cuda_family fp4_cuda_##family##_family;                                                             \
  extern const unsigned char CUBIN(family, )[], CUBIN(family, _end)[];
#define MODULE(family) {&fp4_cuda_##family##_family, CUBIN(family, ), CUBIN(family, _end)},

FAMILIES(DECLARE)

static const fp4_cuda_target code = {
    .fp4_scale_layout = SM >= 100 && SM < 120 ? FP4_TILED : FP4_LINEAR,
    .modules = {FAMILIES(MODULE)},
};

const fp4_target WITH_SM(fp4_target_sm_, SM, ) = {TARGET_NAME(SM), &fp4_cuda_ops, &code};
