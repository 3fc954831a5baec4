/* An open CUDA device, and the parts of the back end that work on it. Nothing here changes after opening. */
#ifndef FP4_CUDA_STATE_H
#define FP4_CUDA_STATE_H

#include "driver.h"
#include "family.h"

#define FP4_CUDA_MAX_MODULES 10
#define FP4_CUDA_MAX_KERNELS 192 /* in one family */

typedef struct fp4_cuda_module {
  const fp4_cuda_family *family;
  const unsigned char *cubin, *cubin_end; /* equal where the target was left out of the build */
} fp4_cuda_module;

static inline bool fp4_cuda_has_kernel(const fp4_cuda_family *family, int kernel, const fp4_cuda_gpu *gpu) {
  return kernel >= family->product_count || !family->fits || family->fits(kernel, gpu);
}

/* Which of a target's modules takes a job that names no kernel, and how; negative if none does. */
int fp4_cuda_choose(const fp4_cuda_module *modules, const fp4_job *job, const fp4_cuda_gpu *gpu,
                    fp4_cuda_choice *choice);
/* A family's `choose`, of the job as it would be staged for that family. */
bool fp4_cuda_accepts(const fp4_cuda_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel,
                      fp4_cuda_choice *choice);

/* fp4_target.code. The utility family comes first, and the list ends at a NULL family. */
typedef struct fp4_cuda_target {
  int oldest_driver;           /* as cuDriverGetVersion gives it */
  fp4_layout fp4_scale_layout; /* the fastest for FP4 x FP4 */
  fp4_cuda_module modules[FP4_CUDA_MAX_MODULES + 1];
} fp4_cuda_target;

typedef struct fp4_cuda_state {
  fp4_cuda_driver driver;
  fp4_cuda_gpu gpu;
  const fp4_cuda_target *target;
  int device;
  void *context;
  bool retained_primary;
  void *modules[FP4_CUDA_MAX_MODULES];
  void *functions[FP4_CUDA_MAX_MODULES][FP4_CUDA_MAX_KERNELS];
} fp4_cuda_state;

_Static_assert(sizeof(fp4_cuda_state) <= FP4_BACKEND_STATE_SIZE, "the state fits in a device");

static inline const fp4_cuda_state *fp4_cuda_state_of(const fp4_device *device) {
  return (const fp4_cuda_state *)device->state;
}

/* Makes the device's context current. On success, fp4_cuda_leave must follow with the same `pushed`. */
static inline fp4_status fp4_cuda_enter(const fp4_cuda_state *state, bool *pushed, fp4_error *error) {
  void *current = NULL;
  *pushed = state->driver.context_current(&current) || current != state->context;
  return *pushed
             ? fp4_cuda_check(&state->driver, state->driver.context_push(state->context), "enter the context", error)
             : FP4_OK;
}

/* Restores the thread's context, and passes `status` on. */
static inline fp4_status fp4_cuda_leave(const fp4_cuda_state *state, bool pushed, fp4_status status) {
  void *popped = NULL;
  if (pushed)
    state->driver.context_pop(&popped);
  return status;
}

extern const fp4_backend_ops fp4_cuda_ops;

/* open.c */
fp4_status fp4_cuda_open(fp4_device *device, const fp4_device_desc *desc, const fp4_target *const *targets,
                         size_t target_count, fp4_error *error);
void fp4_cuda_close(fp4_device *device);

/* runtime.c */
extern const fp4_graph_ops fp4_cuda_graph_ops;
extern const fp4_module_ops fp4_cuda_module_ops;

/* memory.c */
/* Calls a driver function of one pointer in the device's context. */
fp4_status fp4_cuda_call_in_context(const fp4_cuda_state *state, int (*function)(void *), void *argument,
                                    const char *doing, fp4_error *error);
fp4_status fp4_cuda_alloc(fp4_device *device, size_t bytes, void **memory, fp4_error *error);
fp4_status fp4_cuda_free(fp4_device *device, void *memory, fp4_error *error);
fp4_status fp4_cuda_copy(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream,
                         fp4_error *error);
fp4_status fp4_cuda_wait(fp4_device *device, void *stream, fp4_error *error);
fp4_status fp4_cuda_time(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                         double *seconds, fp4_error *error);

#endif
