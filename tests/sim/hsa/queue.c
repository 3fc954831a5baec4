/* The stand-in runtime's queues and signals. The GPU is as lazy as it may be: a packet is checked when its doorbell
 * rings, leaves the ring when the host asks for room, and runs only when the host keeps asking for its completion. */
#define _POSIX_C_SOURCE 200809L
#include "runtime.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define PACKET_TICKS 1000
#define DEADLOCK_SECONDS 20

typedef union packet {
  hsa_kernel_dispatch_packet_t dispatch;
  hsa_barrier_and_packet_t barrier;
  uint8_t bytes[64];
} packet;

typedef struct job {
  struct job *next;
  packet packet;
  grid grid;     /* its kernel is NULL for a barrier packet */
  bool overlaps; /* it may run beside the job before it */
} job;

typedef struct queue_state {
  hsa_queue_t shown;
  queue_owner owner;
  uint64_t write_index, read_index;
  uint64_t rung;     /* packets below this index have been announced */
  uint64_t accepted; /* and below this one they have become jobs */
  job *first, *last; /* unfinished */
  job *unread;       /* the first whose packet is still in the ring */
  uint32_t unordered_since;
  bool profiles;
} queue_state;

typedef struct signal_state {
  hsa_signal_value_t value;
  queue_state *doorbell_of;
  queue_state *completed_by;
  bool interrupts;
  int jobs; /* unfinished ones that will lower it */
  hsa_amd_profiling_dispatch_time_t time;
} signal_state;

static uint64_t gpu_clock = 1; /* counts instructions, and says nothing of speed */
static time_t stalled_since;

uint64_t gpu_time(void) {
  return gpu_clock;
}

static signal_state *signal_of(hsa_signal_t signal) {
  return object_of(SIGNAL, signal.handle);
}

static queue_state *queue_of(const hsa_queue_t *queue) {
  return object_of(QUEUE, (uintptr_t)queue);
}

static bool can_run(const queue_state *queue) {
  return !queue->owner.stopped && !gpu_has_stopped();
}

static packet *place_of(const queue_state *queue, uint64_t index) {
  return (packet *)queue->shown.base_address + index % queue->shown.size;
}

static _Atomic uint32_t *first_word(packet *place) {
  return (_Atomic uint32_t *)(void *)place;
}

static grid read_dispatch(const hsa_kernel_dispatch_packet_t *it) {
  grid result = {.kernel = kernel_at(it->kernel_object),
                 .size = {it->grid_size_x, it->grid_size_y, it->grid_size_z},
                 .group_size = {it->workgroup_size_x, it->workgroup_size_y, it->workgroup_size_z},
                 .lds_bytes = it->group_segment_size};
  if (!result.kernel)
    fault("a packet's kernel_object is no kernel of a frozen executable");
  if (it->reserved0 || it->reserved2 || it->setup < 1 || it->setup > 3 || it->private_segment_size)
    fault("a dispatch packet has a reserved field set, scratch memory, or other than 1 to 3 dimensions");
  for (int axis = it->setup; axis < 3; axis++)
    if (result.size[axis] != 1 || result.group_size[axis] != 1)
      fault("a dispatch packet's unused dimensions must be 1");
  check_grid(&result);
  result.arguments = copy_arguments(it->kernarg_address, result.kernel->descriptor.argument_bytes);
  return result;
}

static uint32_t acquire_scope(uint32_t header) {
  return field(header, HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE, 2);
}

static uint32_t release_scope(uint32_t header) {
  return field(header, HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE, 2);
}

static void check_header(uint32_t header) {
  if (field(header, 0, 8) != HSA_PACKET_TYPE_KERNEL_DISPATCH && field(header, 0, 8) != HSA_PACKET_TYPE_BARRIER_AND)
    fault("packet type %u is not modelled", field(header, 0, 8));
  if (header >> 13)
    fault("a packet's header sets reserved bits");
  if (acquire_scope(header) - HSA_FENCE_SCOPE_AGENT > 1 || release_scope(header) - HSA_FENCE_SCOPE_AGENT > 1)
    fault("a packet's fences have neither agent nor system scope, so caches could hide its inputs or results");
}

static void accept_packet(queue_state *queue, const packet *place) {
  job *it = allocate_zeroed(1, sizeof *it);
  it->packet = *place;
  const hsa_barrier_and_packet_t *barrier = &it->packet.barrier;
  check_header(barrier->header);
  if (field(barrier->header, 0, 8) == HSA_PACKET_TYPE_KERNEL_DISPATCH)
    it->grid = read_dispatch(&it->packet.dispatch);
  else if (barrier->reserved0 || barrier->reserved1 || barrier->reserved2)
    fault("a barrier packet has a reserved field set");
  it->overlaps = queue->first && !field(barrier->header, HSA_PACKET_HEADER_BARRIER, 1);
  if (barrier->completion_signal.handle) {
    signal_state *done = signal_of(barrier->completion_signal);
    done->completed_by = queue;
    done->jobs++;
  }
  *(queue->first ? &queue->last->next : &queue->first) = it;
  queue->last = it;
  if (!queue->unread)
    queue->unread = it;
}

/* Threads may publish out of order, so an invalid packet only makes the GPU wait. */
static void ring_doorbell(queue_state *queue, uint64_t index) {
  if (index >= queue->write_index)
    fault("a doorbell rings for a packet that was not reserved");
  if (index >= queue->read_index + queue->shown.size)
    fault("a packet is written into a full queue");
  if (index >= queue->accepted &&
      field(atomic_load(first_word(place_of(queue, index))), 0, 8) == HSA_PACKET_TYPE_INVALID)
    fault("a doorbell rings before its packet's header is written");
  if (index >= queue->rung)
    queue->rung = index + 1;
  for (; queue->accepted < queue->rung; queue->accepted++) {
    packet *place = place_of(queue, queue->accepted);
    if (field(atomic_load(first_word(place)), 0, 8) == HSA_PACKET_TYPE_INVALID)
      break;
    accept_packet(queue, place);
  }
}

static void take_from_ring(queue_state *queue) {
  packet *place = place_of(queue, queue->read_index++);
  if (memcmp(place->bytes, queue->unread->packet.bytes, sizeof place->bytes) != 0)
    fault("a packet changed after its doorbell, before the GPU had read it");
  atomic_store(first_word(place), HSA_PACKET_TYPE_INVALID);
  queue->unread = queue->unread->next;
}

static void complete(queue_state *queue, uint64_t ticks) {
  job *it = queue->first;
  if (release_scope(it->packet.barrier.header) == HSA_FENCE_SCOPE_SYSTEM)
    release_to_system();
  if (it->packet.barrier.completion_signal.handle) {
    signal_state *done = signal_of(it->packet.barrier.completion_signal);
    done->value--;
    done->jobs--;
    if (queue->profiles)
      done->time = (hsa_amd_profiling_dispatch_time_t){gpu_clock, gpu_clock + ticks};
  }
  gpu_clock += ticks;
  queue->first = it->next;
  free(it->grid.arguments.copy);
  free(it);
}

static signal_state *unmet_dependency(const job *it) {
  const hsa_signal_t *signals = it->packet.barrier.dep_signal;
  for (size_t i = 0; !it->grid.kernel && i < COUNT(it->packet.barrier.dep_signal); i++)
    if (signals[i].handle && signal_of(signals[i])->value != 0)
      return signal_of(signals[i]);
  return NULL;
}

static bool run_first_job(queue_state *queue) {
  const job *it = queue->first;
  if (!can_run(queue))
    return false;
  if (queue->unread == it)
    take_from_ring(queue);
  if (!it->overlaps)
    queue->unordered_since = next_epoch();
  if (acquire_scope(it->packet.barrier.header) == HSA_FENCE_SCOPE_SYSTEM)
    acquire_from_system();
  uint64_t steps = 0;
  if (it->grid.kernel && !run_on_queue(&it->grid, queue->unordered_since, &queue->owner, &steps))
    return false;
  complete(queue, PACKET_TICKS + steps);
  stalled_since = 0;
  return true;
}

/* Runs one job that brings the signal nearer to being lowered. False where there is none. */
static bool advance(const signal_state *wanted) {
  int hops = 0;
  for (; wanted->jobs && unmet_dependency(wanted->completed_by->first); hops++) {
    wanted = unmet_dependency(wanted->completed_by->first);
    if (hops > 1000)
      fault("deadlock: barrier packets wait for one another");
  }
  return wanted->jobs && run_first_job(wanted->completed_by);
}

void run_next_packet(const hsa_queue_t *queue) {
  ENTER_RUNTIME();
  run_first_job(queue_of(queue));
}

bool code_is_in_use(const code_object *object) {
  for (const queue_state *queue = next_object(QUEUE, NULL); queue; queue = next_object(QUEUE, queue))
    for (const job *it = queue->first; it && can_run(queue); it = it->next)
      if (it->grid.kernel && it->grid.kernel->object == object)
        return true;
  return false;
}

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data, uint32_t private_bytes,
                              uint32_t group_bytes, hsa_queue_t **queue) {
  (void)private_bytes, (void)group_bytes;
  ENTER_RUNTIME();
  require_gpu(agent);
  if (!size || size & (size - 1) || size > LARGEST_QUEUE)
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  queue_state *it = create_object(QUEUE, sizeof *it);
  signal_state *doorbell = create_object(SIGNAL, sizeof *doorbell);
  doorbell->doorbell_of = it;
  it->shown = (hsa_queue_t){.type = type,
                            .features = HSA_QUEUE_FEATURE_KERNEL_DISPATCH,
                            .doorbell_signal = {(uintptr_t)doorbell},
                            .size = size < SMALLEST_QUEUE ? SMALLEST_QUEUE : size,
                            .id = (uintptr_t)it};
  it->owner = (queue_owner){.queue = &it->shown, .on_error = on_error, .data = data};
  it->shown.base_address = allocate_zeroed(it->shown.size, sizeof(packet));
  for (uint32_t i = 0; i < it->shown.size; i++)
    place_of(it, i)->barrier.header = HSA_PACKET_TYPE_INVALID;
  *queue = &it->shown;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_queue_destroy(hsa_queue_t *queue) {
  ENTER_RUNTIME();
  queue_state *it = queue_of(queue);
  if (it->first && can_run(it))
    fault("a queue is destroyed with work that nobody waited for");
  destroy_object(SIGNAL, signal_of(queue->doorbell_signal));
  free(queue->base_address);
  destroy_object(QUEUE, it);
  return HSA_STATUS_SUCCESS;
}

uint64_t hsa_queue_add_write_index_scacq_screl(const hsa_queue_t *queue, uint64_t count) {
  ENTER_RUNTIME();
  queue_state *it = queue_of(queue);
  it->write_index += count;
  return it->write_index - count;
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue) {
  ENTER_RUNTIME();
  return queue_of(queue)->write_index;
}

uint64_t hsa_queue_cas_write_index_scacq_screl(const hsa_queue_t *queue, uint64_t expected, uint64_t value) {
  ENTER_RUNTIME();
  queue_state *it = queue_of(queue);
  const uint64_t found = it->write_index;
  if (found == expected)
    it->write_index = value;
  return found;
}

/* A packet that has left the ring has not necessarily run. */
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue) {
  ENTER_RUNTIME();
  queue_state *it = queue_of(queue);
  if (it->unread && can_run(it) && random_below(4) == 0)
    take_from_ring(it);
  return it->read_index;
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t count, const hsa_agent_t *consumers,
                               hsa_signal_t *signal) {
  ENTER_RUNTIME();
  if (count && !consumers)
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  signal_state *it = create_object(SIGNAL, sizeof *it);
  it->value = value;
  it->interrupts = !count;
  for (uint32_t i = 0; i < count; i++)
    it->interrupts |= is_cpu(consumers[i]);
  signal->handle = (uintptr_t)it;
  return HSA_STATUS_SUCCESS;
}

int interrupt_signals(void) {
  int count = 0;
  for (const signal_state *it = next_object(SIGNAL, NULL); it; it = next_object(SIGNAL, it))
    count += it->interrupts;
  return count;
}

hsa_status_t hsa_signal_destroy(hsa_signal_t signal) {
  ENTER_RUNTIME();
  signal_state *it = signal_of(signal);
  if (it->jobs && can_run(it->completed_by))
    fault("a signal is destroyed before its packet completed");
  destroy_object(SIGNAL, it);
  return HSA_STATUS_SUCCESS;
}

hsa_signal_value_t hsa_signal_load_scacquire(hsa_signal_t signal) {
  ENTER_RUNTIME();
  const signal_state *it = signal_of(signal);
  if (it->jobs && random_below(8) == 0)
    advance(it);
  return it->value;
}

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  ENTER_RUNTIME();
  signal_state *it = signal_of(signal);
  if (it->jobs)
    fault("a completion signal is set again before its packet completed");
  it->value = value;
  stalled_since = 0;
}

void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) {
  {
    ENTER_RUNTIME();
    queue_state *queue = signal_of(signal)->doorbell_of;
    if (queue) {
      ring_doorbell(queue, (uint64_t)value);
      return;
    }
  }
  hsa_signal_silent_store_relaxed(signal, value);
}

static void wait_for_other_threads(void) {
  if (!stalled_since)
    stalled_since = time(NULL);
  if (time(NULL) - stalled_since > DEADLOCK_SECONDS)
    fault("deadlock: the host waits for a signal that no packet will lower");
  pause_runtime();
}

/* A real wait may return early, and this one often does. */
hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t value, uint64_t timeout, hsa_wait_state_t wait) {
  (void)timeout, (void)wait;
  ENTER_RUNTIME();
  const signal_state *it = signal_of(signal);
  if (condition != HSA_SIGNAL_CONDITION_EQ)
    fault("signal condition %u is not modelled", condition);
  while (it->value != value && random_below(3) != 0)
    if (!advance(it))
      wait_for_other_threads();
  return it->value;
}

hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t *queue, int enable) {
  ENTER_RUNTIME();
  queue_of(queue)->profiles = enable;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t agent, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t *time) {
  ENTER_RUNTIME();
  require_gpu(agent);
  if (signal_of(signal)->jobs)
    fault("a packet's time is read before it completed");
  *time = signal_of(signal)->time;
  return HSA_STATUS_SUCCESS;
}
