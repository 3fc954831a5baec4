/* What an open HSA device holds, and the parts of the runtime half that share it. */
#ifndef FP4_HSA_STATE_H
#define FP4_HSA_STATE_H

#include "dispatch.h"
#include "interface.h"

#include <stdatomic.h>

/* The packets that can be unfinished at once. The last few slots take the rare large argument blocks. */
#define FP4_HSA_SMALL_SLOTS 512U
#define FP4_HSA_LARGE_SLOTS 64U
#define FP4_HSA_SLOTS (FP4_HSA_SMALL_SLOTS + FP4_HSA_LARGE_SLOTS)
#define FP4_HSA_SMALL_ARGUMENTS 4096

typedef struct fp4_hsa_runtime {
#define HSA_FUNCTION(result, name, parameters) result(*name) parameters;
#include "interface.def"
} fp4_hsa_runtime;

typedef struct fp4_hsa_loaded_kernel {
  uint64_t object;
  uint32_t fixed_lds;
} fp4_hsa_loaded_kernel;

/* The kernarg ring. A slot is an argument block and the completion signal of the packet that reads it. It is free when
 * no thread holds it and its signal is 0, so a block outlives its dispatch on whichever queue that runs. */
typedef struct fp4_hsa_ring {
  unsigned char *arguments;
  hsa_signal_t done[FP4_HSA_SLOTS];
  atomic_bool held[FP4_HSA_SLOTS];
  atomic_uint uses[FP4_HSA_SLOTS]; /* once this has moved on, the slot's earlier packet has completed */
  atomic_uint next_small, next_large;
} fp4_hsa_ring;

typedef struct fp4_hsa_state {
  fp4_hsa_runtime hsa;
  bool started;
  uint16_t version[2];
  uint64_t ticks_per_second;
  hsa_agent_t agent;
  fp4_hsa_gpu gpu;
  hsa_amd_memory_pool_t device_pool, kernarg_pool;
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  fp4_hsa_loaded_kernel kernels[FP4_HSA_MAX_KERNELS];
  hsa_queue_t *queue;
  atomic_uint queue_fault; /* the status with which the runtime stopped that queue */
  fp4_hsa_ring ring;
} fp4_hsa_state;

_Static_assert(sizeof(fp4_hsa_state) <= FP4_BACKEND_STATE_SIZE, "the state lives in the device");

static inline fp4_hsa_state *fp4_hsa_state_of(const fp4_device *device) {
  return (fp4_hsa_state *)device->state;
}

/* runtime.c */
fp4_status fp4_hsa_start(fp4_hsa_state *state, const fp4_device_desc *desc, fp4_error *error);
fp4_status fp4_hsa_no_gpu(const fp4_hsa_state *state, fp4_error *error);
bool fp4_hsa_runtime_is_old(const fp4_hsa_state *state);
fp4_status fp4_hsa_refuse_old_runtime(const fp4_hsa_state *state, const char *symptom, fp4_error *error);
/* FP4_OK for success, else "the HSA runtime failed to <doing>: <why>". */
fp4_status fp4_hsa_check(const fp4_hsa_state *state, hsa_status_t result, const char *doing, fp4_error *error);

/* open.c */
fp4_status fp4_hsa_open(fp4_device *device, const fp4_device_desc *desc, const fp4_target *const *targets,
                        size_t target_count, fp4_error *error);
void fp4_hsa_close(fp4_device *device);

/* queue.c */
fp4_status fp4_hsa_open_queue(fp4_hsa_state *state, fp4_error *error);
void fp4_hsa_close_queue(fp4_hsa_state *state);
fp4_status fp4_hsa_wait_for_every_queue(fp4_hsa_state *state, fp4_error *error);
fp4_status fp4_hsa_wait(fp4_device *device, void *stream, fp4_error *error);
fp4_status fp4_hsa_time(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                        double *seconds, fp4_error *error);

#endif
