/* The helpers for memory, copies, waiting and timing. */
#include "state.h"

#define FAULT_CHECKS_PER_SECOND 20

static bool sleep_on(const fp4_hsa_state *state, hsa_signal_t signal) {
  const uint64_t timeout = state->ticks_per_second / FAULT_CHECKS_PER_SECOND;
  return state->hsa.signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, timeout, HSA_WAIT_STATE_BLOCKED) == 0;
}

/* A signal that can wake the host takes one of the process's interrupts, so it lasts for one wait. */
static fp4_status begin_marker(fp4_hsa_state *state, void *stream, hsa_signal_t *done, fp4_error *error) {
  fp4_status status = fp4_hsa_check(state, state->hsa.signal_create(1, 0, NULL, done), "create a signal", error);
  if (status)
    return status;
  status = fp4_hsa_put_marker(state, stream, *done, error);
  if (status)
    state->hsa.signal_destroy(*done);
  return status;
}

/* After a failure the packet might still complete, so its signal stays. */
static fp4_status end_marker(fp4_hsa_state *state, hsa_signal_t done, uint64_t *ticks, fp4_error *error) {
  fp4_status status = FP4_OK;
  for (uint64_t deadline = 0; !status && !sleep_on(state, done);)
    status = fp4_hsa_keep_waiting(state, &deadline, error);
  if (status)
    return status;
  hsa_amd_profiling_dispatch_time_t time = {0};
  const hsa_status_t result = ticks ? state->hsa.amd_profiling_get_dispatch_time(state->agent, done, &time) : 0;
  if (ticks)
    *ticks = time.end;
  state->hsa.signal_destroy(done);
  atomic_store(&state->host_took_part, true);
  return fp4_hsa_check(state, result, "read the GPU's clock", error);
}

fp4_status fp4_hsa_wait(fp4_device *device, void *stream, fp4_error *error) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  hsa_signal_t done = {0};
  const fp4_status status = begin_marker(state, stream, &done, error);
  return status ? status : end_marker(state, done, NULL, error);
}

/* Another thread may take a slot and raise its signal again before this one sees the 0. */
static fp4_status wait_for_every_queue(fp4_device *device, fp4_error *error) {
  const fp4_hsa_state *state = fp4_hsa_state_of(device);
  const fp4_hsa_ring *ring = &state->ring;
  unsigned uses[FP4_HSA_SLOTS];
  for (unsigned slot = 0; slot < FP4_HSA_SLOTS; slot++)
    uses[slot] = atomic_load(&ring->uses[slot]);
  fp4_status status = fp4_hsa_wait(device, NULL, error);
  uint64_t deadline = 0;
  for (unsigned slot = 0; slot < FP4_HSA_SLOTS; slot++)
    while (!status && atomic_load(&ring->uses[slot]) == uses[slot] && !sleep_on(state, ring->done[slot]))
      status = fp4_hsa_keep_waiting(state, &deadline, error);
  return status;
}

fp4_status fp4_hsa_alloc(fp4_device *device, size_t bytes, void **memory, fp4_error *error) {
  const fp4_hsa_state *state = fp4_hsa_state_of(device);
  hsa_status_t result = state->hsa.amd_memory_pool_allocate(state->device_pool, bytes, 0, memory);
  /* The runtime's answer to a size beyond the whole pool. */
  if (result == HSA_STATUS_ERROR_INVALID_ALLOCATION)
    result = HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  char doing[64];
  fp4_format(doing, sizeof doing, "allocate %zu bytes", bytes);
  return fp4_hsa_check(state, result, doing, error);
}

/* The runtime would unmap memory under a running kernel, so memory that a failed wait leaves in doubt is kept. */
fp4_status fp4_hsa_free(fp4_device *device, void *memory, fp4_error *error) {
  const fp4_hsa_state *state = fp4_hsa_state_of(device);
  const fp4_status status = wait_for_every_queue(device, error);
  return status ? status : fp4_hsa_check(state, state->hsa.amd_memory_pool_free(memory), "free memory", error);
}

fp4_status fp4_hsa_copy(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream,
                        fp4_error *error) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  const fp4_status status = fp4_hsa_wait(device, stream, error);
  if (status)
    return status;
  const hsa_status_t result = state->hsa.memory_copy(to, from, bytes);
  atomic_store(&state->host_took_part, true);
  return fp4_hsa_check(state, result, to_device ? "copy to the GPU" : "copy from the GPU", error);
}

fp4_status fp4_hsa_time(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                        double *seconds, fp4_error *error) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  fp4_status status = fp4_hsa_check_queue(state, stream, error);
  if (!status)
    status = fp4_hsa_check(state, state->hsa.amd_profiling_set_profiler_enabled(fp4_hsa_queue_of(state, stream), 1),
                           "time the queue", error);
  hsa_signal_t start = {0};
  hsa_signal_t stop = {0};
  if (!status)
    status = begin_marker(state, stream, &start, error);
  if (status)
    return status;
  uint64_t start_ticks = 0;
  uint64_t stop_ticks = 0;
  status = enqueue(user, error);
  if (!status)
    status = begin_marker(state, stream, &stop, error);
  if (!status)
    status = end_marker(state, stop, &stop_ticks, error);
  const fp4_status started = end_marker(state, start, &start_ticks, status ? NULL : error);
  if (status || started)
    return status ? status : started;
  if (stop_ticks <= start_ticks)
    return fp4_fail(error, FP4_ERROR_DRIVER,
                    "the queue gave no times: call hsa_amd_profiling_set_profiler_enabled before its first packet");
  *seconds = (double)(stop_ticks - start_ticks) / (double)state->ticks_per_second;
  return FP4_OK;
}
