/* Writing AQL packets and their arguments. Any number of threads may be here at once.
 *
 * Kernels go out in series. Within one, fences have agent scope and there is no signal. Its first kernel acquires at
 * system scope, and its last releases there and signals. On the library's own queue a series lasts until its slot is
 * full. On a caller's it ends with the call, since their packets may come next, and the queue may then be destroyed. */
#include "state.h"

#define QUEUE_PACKETS 1024U
#define CACHE_LINE 128   /* an argument block shares none, so no kernel has cached a later one's */
#define SLOT_FULL 16384U /* a series ends once it has used this much */
#define SLOT_BYTES ((size_t)SLOT_FULL + (FP4_HSA_MAX_ARGUMENTS + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE)

#define IN_ORDER (1U << HSA_PACKET_HEADER_BARRIER)
#define ACQUIRE(scope) (HSA_FENCE_SCOPE_##scope << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE)
#define RELEASE(scope) (HSA_FENCE_SCOPE_##scope << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE)

/* The CPU's stores to the GPU's memory are combined and posted, so the doorbell could overtake them. This is the
 * sequence by which ROCr and HIP see them arrive. Other hosts keep arguments in their own memory. */
#ifdef __x86_64__
#define CAN_FLUSH true
#define STORE_FENCE __builtin_ia32_sfence
#define FULL_FENCE __builtin_ia32_mfence
#else
#define CAN_FLUSH false
#define STORE_FENCE() (void)0
#define FULL_FENCE() (void)0
#endif

static void flush_to_device(volatile unsigned char *last, unsigned char value) {
  STORE_FENCE();
  *last = value;
  FULL_FENCE();
  (void)*last;
}

static hsa_status_t allocate_arguments(fp4_hsa_state *state, hsa_amd_memory_pool_t pool, hsa_agent_t visitor) {
  void *memory = NULL;
  hsa_status_t result = state->hsa.amd_memory_pool_allocate(pool, FP4_HSA_SLOTS * SLOT_BYTES, 0, &memory);
  if (result)
    return result;
  result = state->hsa.amd_agents_allow_access(1, &visitor, NULL, memory);
  if (result)
    state->hsa.amd_memory_pool_free(memory);
  else
    state->ring.arguments = memory;
  return result;
}

static hsa_status_t open_ring(fp4_hsa_state *state) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  uint32_t access = HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED;
  hsa->amd_agent_memory_pool_get_info(state->cpu, state->device_pool, HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS, &access);
  state->ring.on_device = CAN_FLUSH && access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED &&
                          !allocate_arguments(state, state->device_pool, state->cpu);
  hsa_status_t result = state->ring.on_device ? 0 : allocate_arguments(state, state->host_pool, state->agent);
  /* With the GPU as its only consumer, a signal takes none of the process's interrupts. The host can still poll it. */
  for (unsigned slot = 0; slot < FP4_HSA_SLOTS && !result; slot++)
    result = hsa->signal_create(0, 1, &state->agent, &state->ring.done[slot]);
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
  result = hsa->queue_create(state->agent, packets, HSA_QUEUE_TYPE_MULTI, fp4_hsa_note_queue_fault, state->fault,
                             UINT32_MAX, UINT32_MAX, &state->queue);
  /* The hardware may read this setting only when it takes up a queue. It stamps signals, so few packets pay for it. */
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
static fp4_status hold_slot(fp4_hsa_state *state, unsigned *slot, fp4_error *error) {
  fp4_status status = FP4_OK;
  for (uint64_t tries = 1, deadline = 0; !status; tries++) {
    *slot = atomic_fetch_add_explicit(&state->ring.next, 1, memory_order_relaxed) % FP4_HSA_SLOTS;
    if (try_slot(state, *slot))
      break;
    if (tries % FP4_HSA_SLOTS == 0)
      status = fp4_hsa_keep_waiting(state, &deadline, error);
  }
  return status;
}

/* A place is taken only once it is free, so a wait that fails leaves no gap in the queue. */
static fp4_status take_place(const fp4_hsa_state *state, const hsa_queue_t *queue, uint64_t *index, fp4_error *error) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  fp4_status status = FP4_OK;
  for (uint64_t deadline = 0; !status; status = fp4_hsa_keep_waiting(state, &deadline, error)) {
    *index = hsa->queue_load_write_index_relaxed(queue);
    if (*index < hsa->queue_load_read_index_scacquire(queue) + queue->size &&
        hsa->queue_cas_write_index_scacq_screl(queue, *index, *index + 1) == *index)
      break;
  }
  return status;
}

/* Both kinds of packet end with their completion signal, so a barrier packet is a dispatch packet left zero. */
static fp4_status submit(const fp4_hsa_state *state, const hsa_queue_t *queue,
                         const hsa_kernel_dispatch_packet_t *packet, fp4_error *error) {
  uint64_t index = 0;
  const fp4_status status = take_place(state, queue, &index, error);
  if (status)
    return status;
  if (packet->completion_signal.handle)
    state->hsa.signal_silent_store_relaxed(packet->completion_signal, 1);
  /* The first word hands the packet to the GPU, so it is written last and at once. */
  const uint32_t first_word = packet->header | (uint32_t)packet->setup << 16;
  hsa_kernel_dispatch_packet_t *place = (hsa_kernel_dispatch_packet_t *)queue->base_address + index % queue->size;
  memcpy((char *)place + sizeof first_word, (const char *)packet + sizeof first_word,
         sizeof *packet - sizeof first_word);
  atomic_store_explicit((_Atomic uint32_t *)(void *)place, first_word, memory_order_release);
  state->hsa.signal_store_screlease(queue->doorbell_signal, (hsa_signal_value_t)index);
  return FP4_OK;
}

fp4_status fp4_hsa_check_queue(const fp4_hsa_state *state, void *stream, fp4_error *error) {
  const hsa_queue_t *queue = fp4_hsa_queue_of(state, stream);
  /* A hipStream_t is a small number, or starts with a pointer whose low word is no queue's type. */
  if ((uintptr_t)queue % _Alignof(hsa_queue_t) || queue->type > HSA_QUEUE_TYPE_COOPERATIVE ||
      !(queue->features & HSA_QUEUE_FEATURE_KERNEL_DISPATCH))
    return fp4_fail(error, FP4_ERROR_ARGUMENT,
                    "stream is not an hsa_queue_t that dispatches kernels; for a hipStream_t, open FP4_HIP");
  return fp4_hsa_check_fault(state, error);
}

fp4_status fp4_hsa_put_marker(fp4_hsa_state *state, void *stream, hsa_signal_t done, fp4_error *error) {
  const hsa_kernel_dispatch_packet_t packet = {
      .header = HSA_PACKET_TYPE_BARRIER_AND | IN_ORDER | ACQUIRE(SYSTEM) | RELEASE(SYSTEM), .completion_signal = done};
  const fp4_status status = fp4_hsa_check_queue(state, stream, error);
  return status ? status : submit(state, fp4_hsa_queue_of(state, stream), &packet, error);
}

/* One call's packets. Each is kept back until the next, or the call's end, shows whether it ends its series. */
typedef struct writer {
  fp4_hsa_state *state;
  const hsa_queue_t *queue;
  fp4_hsa_series *series;
  hsa_kernel_dispatch_packet_t kept;
} writer;

static fp4_status send_kept(writer *it, bool must_end_series, fp4_error *error) {
  fp4_hsa_ring *ring = &it->state->ring;
  const unsigned slot = it->series->slot;
  hsa_kernel_dispatch_packet_t packet = it->kept;
  it->kept.header = 0;
  if (!packet.header)
    return FP4_OK;
  if (!must_end_series && it->series->used < SLOT_FULL) {
    packet.header |= RELEASE(AGENT);
    return submit(it->state, it->queue, &packet, error);
  }
  /* The signal stands for the whole series, so this packet waits for the others. */
  packet.header |= IN_ORDER | RELEASE(SYSTEM);
  packet.completion_signal = ring->done[slot];
  atomic_fetch_add(&ring->uses[slot], 1);
  it->series->used = 0;
  const fp4_status status = submit(it->state, it->queue, &packet, error);
  if (!status)
    atomic_store_explicit(&ring->held[slot], false, memory_order_release);
  return status;
}

/* Packets start in order, so one without the barrier bit still follows whatever its predecessor waited for. */
static fp4_status enqueue(void *runtime, const fp4_hsa_launch *launch, fp4_error *error) {
  writer *it = runtime;
  fp4_hsa_state *state = it->state;
  fp4_hsa_series *series = it->series;
  fp4_status status = send_kept(it, false, error);
  if (!status && !series->used)
    status = hold_slot(state, &series->slot, error);
  if (status)
    return status;
  unsigned char *arguments = state->ring.arguments + series->slot * SLOT_BYTES + series->used;
  const size_t last = launch->argument_size - 1;
  memcpy(arguments, launch->arguments, launch->argument_size);
  if (state->ring.on_device)
    flush_to_device(arguments + last, ((const unsigned char *)launch->arguments)[last]);
  const bool follows_host =
      (it->queue == state->queue && atomic_exchange(&state->host_took_part, false)) || !series->used;
  it->kept = (hsa_kernel_dispatch_packet_t){
      .header = HSA_PACKET_TYPE_KERNEL_DISPATCH | (launch->continues ? 0 : IN_ORDER) |
                (follows_host ? ACQUIRE(SYSTEM) : ACQUIRE(AGENT)),
      .setup = 3,
      .workgroup_size_x = (uint16_t)launch->threads,
      .workgroup_size_y = 1,
      .workgroup_size_z = 1,
      .grid_size_x = launch->grid[0] * launch->threads,
      .grid_size_y = launch->grid[1],
      .grid_size_z = launch->grid[2],
      .group_segment_size = state->kernels[launch->kernel].fixed_lds + launch->dynamic_lds,
      .kernel_object = state->kernels[launch->kernel].object,
      .kernarg_address = arguments,
  };
  series->used += (uint32_t)fp4_round_up(fp4_hsa_kernels[launch->kernel].argument_bytes, CACHE_LINE);
  return FP4_OK;
}

fp4_status fp4_hsa_run(fp4_device *device, fp4_rocm_work *work, void *stream) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  fp4_error *error = work->call.error;
  writer it = {state, fp4_hsa_queue_of(state, stream), stream ? &(fp4_hsa_series){0} : &state->series, {0}};
  fp4_status status = fp4_hsa_check_queue(state, stream, error);
  uint64_t deadline = 0;
  while (!status && !stream && atomic_exchange_explicit(&state->series_locked, true, memory_order_acquire))
    status = fp4_hsa_keep_waiting(state, &deadline, error);
  if (status)
    return status;
  work->call.enqueue = enqueue;
  work->call.runtime = &it;
  status = work->launch_all(&work->call, work->descriptor);
  const fp4_status sent = send_kept(&it, stream != NULL, status ? NULL : error);
  if (!stream)
    atomic_store_explicit(&state->series_locked, false, memory_order_release);
  return status ? status : sent;
}
