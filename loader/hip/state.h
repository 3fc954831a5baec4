/* What an open HIP device holds. */
#ifndef FP4_HIP_STATE_H
#define FP4_HIP_STATE_H

#include "interface.h"
#include "loader/hsa/rocm.h"

typedef struct fp4_hip_runtime {
#define HIP_FUNCTION(result, name, parameters) result(*name) parameters;
#include "interface.def"
} fp4_hip_runtime;

typedef struct fp4_hip_state {
  fp4_hip_runtime hip;
  hipModule_t module;
  hipFunction_t kernels[FP4_HSA_MAX_KERNELS];
} fp4_hip_state;

_Static_assert(sizeof(fp4_hip_state) <= FP4_BACKEND_STATE_SIZE, "the state lives in the device");

static inline fp4_hip_state *fp4_hip_state_of(const fp4_device *device) {
  return (fp4_hip_state *)device->state;
}

/* HIP loads, allocates and launches on the thread's current device. A visit makes that ours, and its end restores the
 * caller's. Nothing may be done after a beginning that failed, but the visit must still end. */
typedef struct fp4_hip_visit {
  const fp4_hip_runtime *hip;
  int ours, theirs;
  hipError_t result;
} fp4_hip_visit;

fp4_hip_visit fp4_hip_begin(const fp4_device *device);
/* FP4_OK if `result` is success, else "the HIP runtime failed to <doing>: <why>". */
fp4_status fp4_hip_end(const fp4_hip_visit *visit, const char *doing, fp4_error *error);

#endif
