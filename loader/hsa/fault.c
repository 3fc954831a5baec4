/* Learning that queued work will never finish, so that every wait ends. */
#define _POSIX_C_SOURCE 200809L
#include "state.h"

#include <sched.h>

/* Only its owner hears of a caller's queue stopping, and ROCr reports no memory fault after a process's first. */
#define PATIENCE_SECONDS 600

static void note(atomic_uint *fault, hsa_status_t cause) {
  atomic_compare_exchange_strong(fault, &(unsigned){0}, cause);
}

/* A memory fault never reaches a queue's callback. It comes here, for any GPU, and ROCr then aborts unless some handler
 * returns success. That choice is the program's, so this one never does. */
static hsa_status_t note_event(const hsa_amd_event_t *event, void *fault) {
  if (event->event_type == HSA_AMD_GPU_MEMORY_FAULT_EVENT)
    note(fault, HSA_STATUS_ERROR_MEMORY_FAULT);
  if (event->event_type == FP4_HSA_GPU_RESET_EVENT)
    note(fault, HSA_STATUS_ERROR_EXCEPTION);
  return HSA_STATUS_ERROR;
}

void fp4_hsa_note_queue_fault(hsa_status_t status, hsa_queue_t *queue, void *fault) {
  (void)queue;
  note(fault, status ? status : HSA_STATUS_ERROR);
}

/* A handler cannot be withdrawn, so the word that it writes is the runtime's memory, and outlives the device. */
fp4_status fp4_hsa_watch_for_faults(fp4_hsa_state *state, fp4_error *error) {
  void *word = NULL;
  hsa_status_t result = state->hsa.amd_memory_pool_allocate(state->host_pool, sizeof *state->fault, 0, &word);
  if (!result) {
    state->fault = word;
    atomic_init(state->fault, 0);
    result = state->hsa.amd_register_system_event_handler(note_event, word);
    if (result)
      state->hsa.amd_memory_pool_free(word);
  }
  return fp4_hsa_check(state, result, "watch for faults", error);
}

fp4_status fp4_hsa_check_fault(const fp4_hsa_state *state, fp4_error *error) {
  const hsa_status_t fault = atomic_load_explicit(state->fault, memory_order_relaxed);
  if (fault == FP4_HSA_STALLED)
    return fp4_fail(error, FP4_ERROR_DRIVER,
                    "the GPU left queued work unfinished for %d s: its queue has stopped or is held up, and the device "
                    "must be closed",
                    PATIENCE_SECONDS);
  return fp4_hsa_check(state, fault, "run the queued work, and the device must be closed", error);
}

fp4_status fp4_hsa_keep_waiting(const fp4_hsa_state *state, uint64_t *deadline, fp4_error *error) {
  uint64_t now = 0;
  state->hsa.system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &now);
  if (!*deadline)
    *deadline = now + PATIENCE_SECONDS * state->ticks_per_second;
  if (now > *deadline)
    note(state->fault, FP4_HSA_STALLED);
  sched_yield();
  return fp4_hsa_check_fault(state, error);
}
