/* What an open HSA device holds, and the parts of the runtime half that share it. */
#ifndef FP4_HSA_STATE_H
#define FP4_HSA_STATE_H

#include "interface.h"
#include "rocm.h"

#include <stdatomic.h>

#define FP4_HSA_SLOTS 512U

typedef struct fp4_hsa_runtime {
#define HSA_FUNCTION(result, name, parameters) result(*name) parameters;
#include "interface.def"
} fp4_hsa_runtime;

typedef struct fp4_hsa_loaded_kernel {
  uint64_t object;
  uint32_t fixed_lds;
} fp4_hsa_loaded_kernel;

/* Kernels that follow one another on a queue, with their arguments in one slot. The last carries the slot's signal. */
typedef struct fp4_hsa_series {
  unsigned slot;
  uint32_t used; /* bytes; 0 until it holds a slot */
} fp4_hsa_series;

/* A slot is free when no series holds it and its signal is 0, so arguments outlive their dispatch on any queue. */
typedef struct fp4_hsa_ring {
  unsigned char *arguments;
  bool on_device;
  hsa_signal_t done[FP4_HSA_SLOTS];
  atomic_bool held[FP4_HSA_SLOTS];
  atomic_uint uses[FP4_HSA_SLOTS]; /* once this has moved on, the slot's earlier series has completed */
  atomic_uint next;
} fp4_hsa_ring;

typedef struct fp4_hsa_state {
  fp4_hsa_runtime hsa;
  bool started;
  uint64_t ticks_per_second;
  hsa_agent_t agent, cpu;
  hsa_amd_memory_pool_t device_pool, host_pool;
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  fp4_hsa_loaded_kernel kernels[FP4_HSA_MAX_KERNELS];
  atomic_uint *fault; /* 0, or why queued work may never finish */
  fp4_hsa_ring ring;

  /* The library's own queue, on which a series goes on from call to call. */
  hsa_queue_t *queue;
  atomic_bool series_locked;
  fp4_hsa_series series;
  atomic_bool host_took_part; /* it has waited or copied since that queue's last kernel */
} fp4_hsa_state;

_Static_assert(sizeof(fp4_hsa_state) <= FP4_BACKEND_STATE_SIZE, "the state lives in the device");

static inline fp4_hsa_state *fp4_hsa_state_of(const fp4_device *device) {
  return (fp4_hsa_state *)device->state;
}

static inline hsa_queue_t *fp4_hsa_queue_of(const fp4_hsa_state *state, void *stream) {
  return stream ? stream : state->queue;
}

/* runtime.c */
fp4_status fp4_hsa_start(fp4_hsa_state *state, const fp4_device_desc *desc, fp4_device_info *info, fp4_error *error);
fp4_status fp4_hsa_no_gpu(const fp4_hsa_state *state, fp4_error *error);
/* FP4_OK for success, else "the HSA runtime failed to <doing>: <why>". */
fp4_status fp4_hsa_check(const fp4_hsa_state *state, hsa_status_t result, const char *doing, fp4_error *error);

/* fault.c */
#define FP4_HSA_STALLED UINT32_MAX /* a fault of the library's own finding: the work may yet run */
fp4_status fp4_hsa_watch_for_faults(fp4_hsa_state *state, fp4_error *error);
void fp4_hsa_note_queue_fault(hsa_status_t status, hsa_queue_t *queue, void *fault);
fp4_status fp4_hsa_check_fault(const fp4_hsa_state *state, fp4_error *error);
/* Each turn of every loop that waits calls this, with a `deadline` that starts as 0, and ends on its failure. */
fp4_status fp4_hsa_keep_waiting(const fp4_hsa_state *state, uint64_t *deadline, fp4_error *error);

/* queue.c */
fp4_status fp4_hsa_open_queue(fp4_hsa_state *state, fp4_error *error);
void fp4_hsa_close_queue(fp4_hsa_state *state);
/* Fails where `stream` is no queue, or the device has had a fault. */
fp4_status fp4_hsa_check_queue(const fp4_hsa_state *state, void *stream, fp4_error *error);
/* Enqueues a packet that lowers `done` from 1 once all earlier work has ended and the host can see what it wrote. */
fp4_status fp4_hsa_put_marker(fp4_hsa_state *state, void *stream, hsa_signal_t done, fp4_error *error);

#endif
