/* The stand-in HIP runtime's streams, events and graphs. Work runs as late as it may: when its stream is waited for. */
#include "runtime.h"

#include <stdlib.h>

#define MOST_QUEUED 1024

typedef struct hip_event {
  int device;
  uint64_t time; /* 0 until its record has run */
  struct hip_event *next_destroyed;
} hip_event;

/* A launch, a copy or an event's record. */
typedef struct step {
  const hip_function *function;
  hsa_kernel_dispatch_packet_t packet;
  void *to;
  const void *from;
  size_t size;
  hip_event *event;
} step;

/* It owns each launch's arguments, which are `size` bytes at `from`. */
typedef struct step_list {
  step *steps;
  size_t count;
} step_list;

typedef struct hip_stream {
  struct hip_stream *next;
  int device;
  step_list queued;
  step_list *captured;
  bool spoiled;
} hip_stream;

static hip_stream null_streams[DEVICES] = {{.next = &null_streams[1]}, {.device = 1}};

static hip_stream *find_stream(hipStream_t handle) {
  hip_stream *it = handle ? null_streams : &null_streams[current_device];
  while (handle && it && it != handle)
    it = it->next;
  return it;
}

#define FIND_STREAM(name, handle)                                                                                      \
  hip_stream *name = find_stream(handle);                                                                              \
  if (!(name))                                                                                                         \
  return hipErrorContextIsDestroyed

static void append(step_list *list, step added) {
  if (added.function)
    added.from = memcpy(allocate_zeroed(added.size, 1), added.from, added.size);
  list->steps = realloc(list->steps, (list->count + 1) * sizeof added); /* NOLINT(bugprone-suspicious-realloc-usage) */
  REQUIRE(list->steps);
  list->steps[list->count++] = added;
}

static void empty(step_list *list) {
  for (size_t i = 0; i < list->count; i++)
    if (list->steps[i].function)
      free((void *)list->steps[i].from);
  free(list->steps);
  *list = (step_list){0};
}

static void run_launch(step *it) {
  if (it->function->unloaded)
    fault("kernel %s is launched after its module was unloaded", it->function->name);
  void **arguments = &it->packet.kernarg_address;
  REQUIRE(!hsa_amd_memory_pool_allocate(hsa.kernarg_pool, (it->size + 15) / 16 * 16, 0, arguments));
  REQUIRE(!hsa_amd_agents_allow_access(1, &hsa.agent, NULL, *arguments));
  memcpy(*arguments, it->from, it->size);
  it->packet.completion_signal = hsa.done;
  hsa_signal_store_screlease(hsa.done, 1);
  send(&hsa, &it->packet);
  while (!memory_faulted && hsa_signal_load_scacquire(hsa.done))
    continue;
  REQUIRE(!hsa_amd_memory_pool_free(*arguments));
}

static hipError_t finish_stream(hip_stream *stream) {
  for (size_t i = 0; i < stream->queued.count && !memory_faulted; i++) {
    step *it = &stream->queued.steps[i];
    if (it->function)
      run_launch(it);
    else if (it->event)
      REQUIRE(!hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &it->event->time));
    else
      REQUIRE(!hsa_memory_copy(it->to, it->from, it->size));
  }
  empty(&stream->queued);
  return memory_faulted ? hipErrorIllegalAddress : hipSuccess;
}

static hipError_t enqueue(hip_stream *stream, step added) {
  if (stream->spoiled)
    return hipErrorStreamCaptureInvalidated;
  append(stream->captured ? stream->captured : &stream->queued, added);
  return stream->queued.count < MOST_QUEUED ? hipSuccess : finish_stream(stream);
}

void finish_streams(int device) {
  for (hip_stream *it = null_streams; it; it = it->next)
    if (it->device == device)
      finish_stream(it);
}

bool is_queued(const hip_function *function) {
  for (const hip_stream *it = null_streams; it; it = it->next)
    for (size_t i = 0; i < it->queued.count; i++)
      if (it->queued.steps[i].function == function)
        return true;
  return false;
}

bool spoil_captures(void) {
  bool any = false;
  for (hip_stream *it = null_streams; it; it = it->next) {
    it->spoiled = it->captured;
    any |= it->spoiled;
  }
  return any;
}

/* Like HIP, this reads as much of the argument as the kernel declares. */
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned groups_x, unsigned groups_y, unsigned groups_z,
                                 unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned dynamic_lds,
                                 hipStream_t stream, void **parameters, void **extra) {
  ENTER_HIP();
  FIND_STREAM(on, stream);
  const hip_function *it = function;
  if (extra)
    fault("a launch with `extra` is not modelled");
  if (on->device != current_device)
    return hipErrorInvalidHandle;
  if (it->device != current_device)
    return hipErrorInvalidDevice;
  if (!groups_x || (uint64_t)groups_x * threads_x > UINT32_MAX || groups_y - 1 > UINT16_MAX ||
      groups_z - 1 > UINT16_MAX)
    return hipErrorInvalidValue;
  if ((uint64_t)threads_x * threads_y * threads_z > it->most_threads)
    return hipErrorLaunchFailure;
  const hsa_kernel_dispatch_packet_t packet = {.header = header_of(HSA_PACKET_TYPE_KERNEL_DISPATCH),
                                               .setup = 3,
                                               .workgroup_size_x = (uint16_t)threads_x,
                                               .workgroup_size_y = (uint16_t)threads_y,
                                               .workgroup_size_z = (uint16_t)threads_z,
                                               .grid_size_x = groups_x * threads_x,
                                               .grid_size_y = groups_y * threads_y,
                                               .grid_size_z = groups_z * threads_z,
                                               .group_segment_size = it->fixed_lds + dynamic_lds,
                                               .kernel_object = it->object};
  return enqueue(on, (step){.function = it, .packet = packet, .from = parameters[0], .size = it->argument_bytes});
}

/* As with pinned memory, the host's side is touched only when the copy runs. */
hipError_t hipMemcpyAsync(void *to, const void *from, size_t size, hipMemcpyKind kind, hipStream_t stream) {
  ENTER_HIP();
  FIND_STREAM(on, stream);
  if (kind != hipMemcpyHostToDevice && kind != hipMemcpyDeviceToHost)
    fault("copies of kind %u are not modelled", kind);
  return enqueue(on, (step){.to = to, .from = from, .size = size});
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  ENTER_HIP();
  FIND_STREAM(on, stream);
  on->spoiled = on->captured;
  return on->captured ? hipErrorStreamCaptureUnsupported : finish_stream(on);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
  ENTER_HIP();
  if (flags != hipStreamNonBlocking)
    fault("streams that keep step with the null stream are not modelled");
  hip_stream *last_null = &null_streams[DEVICES - 1];
  hip_stream *it = allocate_zeroed(1, sizeof *it);
  *it = (hip_stream){.next = last_null->next, .device = current_device};
  *stream = last_null->next = it;
  return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  ENTER_HIP();
  hip_stream *before = &null_streams[DEVICES - 1];
  while (before->next && before->next != stream)
    before = before->next;
  hip_stream *it = before->next;
  if (!it)
    return hipErrorContextIsDestroyed;
  before->next = it->next;
  const hipError_t result = finish_stream(it);
  free(it);
  return result;
}

hipError_t hipEventCreate(hipEvent_t *event) {
  ENTER_HIP();
  hip_event *it = allocate_zeroed(1, sizeof *it);
  it->device = current_device;
  *event = it;
  return hipSuccess;
}

/* Its record may still be queued, so it is kept. */
hipError_t hipEventDestroy(hipEvent_t event) {
  static hip_event *destroyed;
  ENTER_HIP();
  *(hip_event *)event = (hip_event){.device = -1, .next_destroyed = destroyed};
  destroyed = event;
  return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  ENTER_HIP();
  FIND_STREAM(on, stream);
  hip_event *it = event;
  it->time = 0;
  return it->device == on->device ? enqueue(on, (step){.event = it}) : hipErrorInvalidHandle;
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t stop) {
  ENTER_HIP();
  const uint64_t from = ((const hip_event *)start)->time;
  const uint64_t to = ((const hip_event *)stop)->time;
  *milliseconds = (float)(to - from) * 1e-6F;
  return from && to ? hipSuccess : hipErrorNotReady;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  ENTER_HIP();
  FIND_STREAM(on, stream);
  if (mode > hipStreamCaptureModeThreadLocal || on->captured)
    fault("a second capture of a stream, or a relaxed one, is not modelled");
  if (!stream)
    return hipErrorStreamCaptureUnsupported;
  on->captured = allocate_zeroed(1, sizeof *on->captured);
  return hipSuccess;
}

static hipError_t destroy_graph(step_list *graph) {
  if (!graph)
    return hipErrorInvalidValue;
  empty(graph);
  free(graph);
  return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
  ENTER_HIP();
  FIND_STREAM(on, stream);
  *graph = on->spoiled ? NULL : on->captured;
  if (on->spoiled)
    destroy_graph(on->captured);
  on->captured = NULL;
  on->spoiled = false;
  return *graph ? hipSuccess : hipErrorStreamCaptureInvalidated;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph, unsigned long long flags) {
  const step_list *original = graph;
  if (!original || flags)
    return hipErrorInvalidValue;
  *executable = allocate_zeroed(1, sizeof *original);
  for (size_t i = 0; i < original->count; i++)
    append(*executable, original->steps[i]);
  return hipSuccess;
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  ENTER_HIP();
  FIND_STREAM(on, stream);
  const step_list *graph = executable;
  hipError_t result = hipSuccess;
  for (size_t i = 0; i < graph->count && !result; i++)
    result = enqueue(on, graph->steps[i]);
  return result;
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return destroy_graph(graph);
}

hipError_t hipGraphExecDestroy(hipGraphExec_t executable) {
  return destroy_graph(executable);
}
