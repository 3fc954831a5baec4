/* What the runtime halves for HSA and HIP share, and what each gives to backend.c. */
#ifndef FP4_HSA_ROCM_H
#define FP4_HSA_ROCM_H

#include "dispatch.h"
#include "loader/library.h"

#define FP4_ROCM_NEEDED "gfx950 needs ROCm 7.0 or later"

typedef struct fp4_rocm_function {
  const char *name;
  size_t offset; /* of its pointer in the runtime's table */
} fp4_rocm_function;

extern const char *const fp4_rocm_gpu_signs[];

/* Fills `table`. The functions start with one that every release has, and end with a NULL name. */
fp4_status fp4_rocm_load(const fp4_library *library, const fp4_rocm_function *functions, const fp4_device_desc *desc,
                         void *table, fp4_error *error);
/* Why a runtime offers no GPU: the machine has none, this user may not open it, or else `status` and `symptom`. */
fp4_status fp4_rocm_no_gpu(const fp4_library *library, fp4_status status, const char *symptom, fp4_error *error);
/* Completes `info`, which has the GPU's name, where this build has kernels for its architecture. */
fp4_status fp4_rocm_accept_gpu(fp4_device_info *info, const char *architecture, fp4_error *error);

static inline size_t fp4_rocm_code_size(void) {
  return (uintptr_t)fp4_blob_gfx950_end - (uintptr_t)fp4_blob_gfx950;
}

/* A compute call. A runtime's `run` completes `call`, and calls `launch_all` once. */
typedef struct fp4_rocm_work {
  fp4_status (*launch_all)(const fp4_hsa_call *call, const void *descriptor);
  const void *descriptor;
  fp4_hsa_call call;
} fp4_rocm_work;

/* All but `run` are members of fp4_backend_ops. */
#define FP4_ROCM_RUNTIME(prefix)                                                                                       \
  fp4_status prefix##_open(fp4_device *device, const fp4_device_desc *desc, const fp4_target *const *targets,          \
                           size_t target_count, fp4_error *error);                                                     \
  void prefix##_close(fp4_device *device);                                                                             \
  fp4_status prefix##_alloc(fp4_device *device, size_t bytes, void **memory, fp4_error *error);                        \
  fp4_status prefix##_free(fp4_device *device, void *memory, fp4_error *error);                                        \
  fp4_status prefix##_copy(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream, \
                           fp4_error *error);                                                                          \
  fp4_status prefix##_wait(fp4_device *device, void *stream, fp4_error *error);                                        \
  fp4_status prefix##_time(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,   \
                           double *seconds, fp4_error *error);                                                         \
  fp4_status prefix##_run(fp4_device *device, fp4_rocm_work *work, void *stream)

FP4_ROCM_RUNTIME(fp4_hsa);
FP4_ROCM_RUNTIME(fp4_hip);
extern const fp4_graph_ops fp4_hip_graph_ops;

#endif
