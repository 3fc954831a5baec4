/* Writing AQL packets: the kernarg ring, dispatch, completion and timing. Any number of threads may be here at once. */
#define _POSIX_C_SOURCE 200809L
#include "state.h"

#include <sched.h>

#define QUEUE_PACKETS 1024U
#define FAULT_CHECKS_PER_SECOND 20

/* The barrier bit and both fences make a queue a stream: each packet sees all that came before it. Packets start
 * in order, so one without the bit still follows whatever its predecessor waited for. */
#define FENCED                                                                                                         \
  (HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE | HSA_FENCE_SCOPE_SYSTEM                          \
                                                                           << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE)
#define IN_ORDER (1U << HSA_PACKET_HEADER_BARRIER | FENCED)

static void note_fault(hsa_status_t status, hsa_queue_t *queue, void *data) {
  (void)queue;
  fp4_hsa_state *state = data;
  atomic_store(&state->queue_fault, status ? status : HSA_STATUS_ERROR);
}

/* A stopped queue finishes nothing, so every wait looks here. */
static fp4_status check_fault(fp4_hsa_state *state, fp4_error *error) {
  const hsa_status_t fault = atomic_load_explicit(&state->queue_fault, memory_order_relaxed);
  return fault ? fp4_hsa_check(state, fault, "run the queued work, and the device must be closed", error) : FP4_OK;
}

_Static_assert(FP4_HSA_MAX_ARGUMENTS % 64 == 0, "argument blocks share no cache line");

static size_t slot_offset(size_t slot) {
  const size_t large = slot > FP4_HSA_SMALL_SLOTS ? slot - FP4_HSA_SMALL_SLOTS : 0;
  return (slot - large) * FP4_HSA_SMALL_ARGUMENTS + large * FP4_HSA_MAX_ARGUMENTS;
}

static hsa_status_t open_ring(fp4_hsa_state *state) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  void *arguments = NULL;
  hsa_status_t result = hsa->amd_memory_pool_allocate(state->kernarg_pool, slot_offset(FP4_HSA_SLOTS), 0, &arguments);
  if (result)
    return result;
  state->ring.arguments = arguments;
  result = hsa->amd_agents_allow_access(1, &state->agent, NULL, arguments);
  for (unsigned slot = 0; slot < FP4_HSA_SLOTS && !result; slot++)
    result = hsa->signal_create(0, 0, NULL, &state->ring.done[slot]);
  return result;
}

fp4_status fp4_hsa_open_queue(fp4_hsa_state *state, fp4_error *error) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  hsa_status_t result = open_ring(state);
  if (result)
    return fp4_hsa_check(state, result, "make room for kernel arguments", error);
  uint32_t packets = 0;
  if (hsa->agent_get_info(state->agent, HSA_AGENT_INFO_QUEUE_MAX_SIZE, &packets) || packets > QUEUE_PACKETS)
    packets = QUEUE_PACKETS;
  result = hsa->queue_create(state->agent, packets, HSA_QUEUE_TYPE_MULTI, note_fault, state, UINT32_MAX, UINT32_MAX,
                             &state->queue);
  /* The hardware may read this setting only when it takes up a queue, so it comes before the first packet. */
  if (!result)
    result = hsa->amd_profiling_set_profiler_enabled(state->queue, 1);
  return fp4_hsa_check(state, result, "create a queue", error);
}

void fp4_hsa_close_queue(fp4_hsa_state *state) {
  if (state->queue)
    state->hsa.queue_destroy(state->queue);
  for (unsigned slot = 0; slot < FP4_HSA_SLOTS && state->ring.done[slot].handle; slot++)
    state->hsa.signal_destroy(state->ring.done[slot]);
  if (state->ring.arguments)
    state->hsa.amd_memory_pool_free(state->ring.arguments);
}

static bool try_slot(fp4_hsa_state *state, unsigned slot) {
  fp4_hsa_ring *ring = &state->ring;
  if (atomic_exchange_explicit(&ring->held[slot], true, memory_order_acquire))
    return false;
  if (state->hsa.signal_load_scacquire(ring->done[slot]) == 0)
    return true;
  atomic_store_explicit(&ring->held[slot], false, memory_order_release);
  return false;
}

/* Busy slots are passed over, so that one stalled queue does not hold up the others. */
static fp4_status hold_slot(fp4_hsa_state *state, size_t argument_size, unsigned *slot, fp4_error *error) {
  const bool large = argument_size > FP4_HSA_SMALL_ARGUMENTS;
  atomic_uint *next = large ? &state->ring.next_large : &state->ring.next_small;
  const unsigned first = large ? FP4_HSA_SMALL_SLOTS : 0;
  const unsigned count = large ? FP4_HSA_LARGE_SLOTS : FP4_HSA_SMALL_SLOTS;
  for (unsigned tries = 1;; tries++) {
    const fp4_status status = check_fault(state, error);
    if (status)
      return status;
    *slot = first + atomic_fetch_add_explicit(next, 1, memory_order_relaxed) % count;
    if (try_slot(state, *slot))
      return FP4_OK;
    if (tries % count == 0)
      sched_yield();
  }
}

static void release_slot(fp4_hsa_state *state, unsigned slot) {
  atomic_store_explicit(&state->ring.held[slot], false, memory_order_release);
}

static hsa_queue_t *queue_of(const fp4_hsa_state *state, void *stream) {
  return stream ? stream : state->queue;
}

/* Both kinds of packet end with their completion signal, so a barrier packet is a dispatch packet left zero. */
static fp4_status submit(fp4_hsa_state *state, hsa_queue_t *queue, unsigned slot, hsa_kernel_dispatch_packet_t *packet,
                         fp4_error *error) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  if (!(queue->features & HSA_QUEUE_FEATURE_KERNEL_DISPATCH))
    return fp4_fail(error, FP4_ERROR_ARGUMENT, "stream is not an hsa_queue_t that dispatches kernels");
  const uint64_t index = hsa->queue_add_write_index_scacq_screl(queue, 1);
  while (index - hsa->queue_load_read_index_scacquire(queue) >= queue->size) {
    /* A reserved place must be filled unless its own queue has stopped. */
    const fp4_status status = queue == state->queue ? check_fault(state, error) : FP4_OK;
    if (status)
      return status;
    sched_yield();
  }
  packet->completion_signal = state->ring.done[slot];
  atomic_fetch_add(&state->ring.uses[slot], 1);
  hsa->signal_silent_store_relaxed(packet->completion_signal, 1);

  /* The first word hands the packet to the GPU, so it is written last and at once. */
  const uint32_t first_word = packet->header | (uint32_t)packet->setup << 16;
  hsa_kernel_dispatch_packet_t *place = (hsa_kernel_dispatch_packet_t *)queue->base_address + index % queue->size;
  memcpy((char *)place + sizeof first_word, (char *)packet + sizeof first_word, sizeof *packet - sizeof first_word);
  atomic_store_explicit((_Atomic uint32_t *)(void *)place, first_word, memory_order_release);
  hsa->signal_store_screlease(queue->doorbell_signal, (hsa_signal_value_t)index);
  return FP4_OK;
}

static uint32_t at_least_one(uint32_t count) {
  return count ? count : 1;
}

fp4_status fp4_hsa_dispatch(const fp4_hsa_call *call, const fp4_hsa_launch *launch) {
  fp4_hsa_state *state = call->state;
  const fp4_hsa_kernel *kernel = &fp4_hsa_kernels[launch->kernel];
  const uint32_t threads = launch->threads ? launch->threads : (uint32_t)kernel->threads;
  const uint64_t work_items = (uint64_t)at_least_one(launch->grid[0]) * threads;
  if (work_items > UINT32_MAX || launch->argument_size > FP4_HSA_MAX_ARGUMENTS)
    return fp4_fail(call->error, FP4_ERROR_ARGUMENT, "the problem is too large for one dispatch of %s", kernel->name);
  unsigned slot = 0;
  fp4_status status = hold_slot(state, launch->argument_size, &slot, call->error);
  if (status)
    return status;
  hsa_kernel_dispatch_packet_t packet = {
      .header = HSA_PACKET_TYPE_KERNEL_DISPATCH | (launch->continues ? FENCED : IN_ORDER),
      .setup = 3,
      .workgroup_size_x = (uint16_t)threads,
      .workgroup_size_y = 1,
      .workgroup_size_z = 1,
      .grid_size_x = (uint32_t)work_items,
      .grid_size_y = at_least_one(launch->grid[1]),
      .grid_size_z = at_least_one(launch->grid[2]),
      .group_segment_size = state->kernels[launch->kernel].fixed_lds + launch->dynamic_lds,
      .kernel_object = state->kernels[launch->kernel].object,
      .kernarg_address = state->ring.arguments + slot_offset(slot),
  };
  memcpy(packet.kernarg_address, launch->arguments, launch->argument_size);
  status = submit(state, queue_of(state, call->stream), slot, &packet, call->error);
  release_slot(state, slot);
  return status;
}

/* Enqueues a packet that completes after all earlier ones. On success the caller holds its slot. */
static fp4_status put_marker(fp4_hsa_state *state, void *stream, unsigned *slot, fp4_error *error) {
  fp4_status status = hold_slot(state, 0, slot, error);
  if (status)
    return status;
  hsa_kernel_dispatch_packet_t packet = {.header = HSA_PACKET_TYPE_BARRIER_AND | IN_ORDER};
  status = submit(state, queue_of(state, stream), *slot, &packet, error);
  if (status)
    release_slot(state, *slot);
  return status;
}

/* Another thread may take the slot and raise its signal again before this one sees the 0. */
static fp4_status wait_for_use(fp4_hsa_state *state, unsigned slot, unsigned use, fp4_error *error) {
  const uint64_t timeout = state->ticks_per_second / FAULT_CHECKS_PER_SECOND;
  fp4_status status = FP4_OK;
  while (!status && atomic_load(&state->ring.uses[slot]) == use &&
         state->hsa.signal_wait_scacquire(state->ring.done[slot], HSA_SIGNAL_CONDITION_EQ, 0, timeout,
                                          HSA_WAIT_STATE_BLOCKED) != 0)
    status = check_fault(state, error);
  return status;
}

static fp4_status wait_for_slot(fp4_hsa_state *state, unsigned slot, fp4_error *error) {
  return wait_for_use(state, slot, atomic_load(&state->ring.uses[slot]), error);
}

fp4_status fp4_hsa_wait_for_every_queue(fp4_hsa_state *state, fp4_error *error) {
  unsigned uses[FP4_HSA_SLOTS];
  for (unsigned slot = 0; slot < FP4_HSA_SLOTS; slot++)
    uses[slot] = atomic_load(&state->ring.uses[slot]);
  fp4_status status = FP4_OK;
  for (unsigned slot = 0; slot < FP4_HSA_SLOTS && !status; slot++)
    status = wait_for_use(state, slot, uses[slot], error);
  return status;
}

fp4_status fp4_hsa_wait(fp4_device *device, void *stream, fp4_error *error) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  unsigned slot = 0;
  fp4_status status = put_marker(state, stream, &slot, error);
  if (status)
    return status;
  status = wait_for_slot(state, slot, error);
  release_slot(state, slot);
  return status;
}

static fp4_status finish_time(fp4_hsa_state *state, unsigned slot, uint64_t *ticks, fp4_error *error) {
  const fp4_status status = wait_for_slot(state, slot, error);
  if (status)
    return status;
  hsa_amd_profiling_dispatch_time_t time = {0};
  const hsa_status_t result = state->hsa.amd_profiling_get_dispatch_time(state->agent, state->ring.done[slot], &time);
  *ticks = time.end;
  return fp4_hsa_check(state, result, "read the GPU's clock", error);
}

static fp4_status time_since(fp4_hsa_state *state, unsigned start, void *stream, double *seconds, fp4_error *error) {
  unsigned stop = 0;
  fp4_status status = put_marker(state, stream, &stop, error);
  if (status)
    return status;
  uint64_t start_ticks = 0;
  uint64_t stop_ticks = 0;
  status = finish_time(state, stop, &stop_ticks, error);
  if (!status)
    status = finish_time(state, start, &start_ticks, error);
  release_slot(state, stop);
  if (status)
    return status;
  if (stop_ticks <= start_ticks)
    return fp4_fail(error, FP4_ERROR_DRIVER,
                    "the queue gave no times: call hsa_amd_profiling_set_profiler_enabled before its first packet");
  *seconds = (double)(stop_ticks - start_ticks) / (double)state->ticks_per_second;
  return FP4_OK;
}

fp4_status fp4_hsa_time(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                        double *seconds, fp4_error *error) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  const hsa_status_t result = state->hsa.amd_profiling_set_profiler_enabled(queue_of(state, stream), 1);
  fp4_status status = fp4_hsa_check(state, result, "time the queue", error);
  unsigned start = 0;
  if (!status)
    status = put_marker(state, stream, &start, error);
  if (status)
    return status;
  status = enqueue(user, error);
  if (!status)
    status = time_since(state, start, stream, seconds, error);
  release_slot(state, start);
  return status;
}
