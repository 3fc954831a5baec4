/* Launching on a HIP stream, and the helpers for memory, copies, waiting, timing and graphs. */
#include "state.h"

typedef struct launcher {
  const fp4_hip_state *state;
  hipStream_t stream;
  fp4_hip_visit visit;
} launcher;

/* HIP reads as many bytes as the kernel declares, so a shorter block is padded. The visit's end words a failure. */
static fp4_status enqueue(void *runtime, const fp4_hsa_launch *launch, fp4_error *error) {
  (void)error;
  launcher *it = runtime;
  const size_t declared = fp4_hsa_kernels[launch->kernel].argument_bytes;
  unsigned char arguments[FP4_HSA_MAX_ARGUMENTS];
  memcpy(arguments, launch->arguments, launch->argument_size);
  memset(arguments + launch->argument_size, 0, declared - launch->argument_size);
  it->visit.result = it->state->hip.ModuleLaunchKernel(it->state->kernels[launch->kernel], launch->grid[0],
                                                       launch->grid[1], launch->grid[2], launch->threads, 1, 1,
                                                       launch->dynamic_lds, it->stream, (void *[]){arguments}, NULL);
  return it->visit.result ? FP4_ERROR_DRIVER : FP4_OK;
}

fp4_status fp4_hip_run(fp4_device *device, fp4_rocm_work *work, void *stream) {
  launcher it = {fp4_hip_state_of(device), stream, fp4_hip_begin(device)};
  work->call.enqueue = enqueue;
  work->call.runtime = &it;
  const fp4_status status = it.visit.result ? FP4_OK : work->launch_all(&work->call, work->descriptor);
  const fp4_status launched = fp4_hip_end(&it.visit, "launch a kernel", work->call.error);
  return launched ? launched : status;
}

/* Makes one call of the runtime's, unless an earlier one of the visit has failed. */
#define THEN(visit, call) ((visit).result = (visit).result ? (visit).result : (visit).hip->call)

fp4_status fp4_hip_alloc(fp4_device *device, size_t bytes, void **memory, fp4_error *error) {
  char doing[64];
  fp4_format(doing, sizeof doing, "allocate %zu bytes", bytes);
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, Malloc(memory, bytes));
  return fp4_hip_end(&visit, doing, error);
}

fp4_status fp4_hip_free(fp4_device *device, void *memory, fp4_error *error) {
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, Free(memory));
  return fp4_hip_end(&visit, "free memory", error);
}

fp4_status fp4_hip_wait(fp4_device *device, void *stream, fp4_error *error) {
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, StreamSynchronize(stream));
  return fp4_hip_end(&visit, "finish the stream's work", error);
}

/* Not hipMemcpyWithStream, which on a capturing stream reports success and has copied nothing. */
fp4_status fp4_hip_copy(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream,
                        fp4_error *error) {
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, MemcpyAsync(to, from, bytes, to_device ? hipMemcpyHostToDevice : hipMemcpyDeviceToHost, stream));
  THEN(visit, StreamSynchronize(stream));
  return fp4_hip_end(&visit, to_device ? "copy to the GPU" : "copy from the GPU", error);
}

fp4_status fp4_hip_time(fp4_device *device, fp4_status (*enqueue_work)(void *, fp4_error *), void *user, void *stream,
                        double *seconds, fp4_error *error) {
  hipEvent_t events[2] = {0};
  float milliseconds = 0;
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, EventCreate(&events[0]));
  THEN(visit, EventCreate(&events[1]));
  THEN(visit, EventRecord(events[0], stream));
  const fp4_status status = visit.result ? FP4_OK : enqueue_work(user, error);
  if (!status) {
    THEN(visit, EventRecord(events[1], stream));
    THEN(visit, StreamSynchronize(stream));
    THEN(visit, EventElapsedTime(&milliseconds, events[0], events[1]));
  }
  for (int i = 0; i < 2 && events[i]; i++)
    visit.hip->EventDestroy(events[i]);
  const fp4_status timed = fp4_hip_end(&visit, "time the stream's work", error);
  if (!status && !timed)
    *seconds = milliseconds * 1e-3;
  return status ? status : timed;
}

static fp4_status create_stream(fp4_device *device, void **stream, fp4_error *error) {
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, StreamCreateWithFlags(stream, hipStreamNonBlocking));
  return fp4_hip_end(&visit, "create a stream", error);
}

static fp4_status free_stream(fp4_device *device, void *stream, fp4_error *error) {
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, StreamDestroy(stream));
  return fp4_hip_end(&visit, "free a stream", error);
}

static fp4_status capture(fp4_device *device, fp4_status (*enqueue_work)(void *, fp4_error *), void *user, void *stream,
                          void **graph, fp4_error *error) {
  hipGraph_t recorded = NULL;
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, StreamBeginCapture(stream, hipStreamCaptureModeThreadLocal));
  const fp4_status status = visit.result ? FP4_OK : enqueue_work(user, error);
  THEN(visit, StreamEndCapture(stream, &recorded));
  if (!status)
    THEN(visit, GraphInstantiateWithFlags(graph, recorded, 0));
  if (recorded)
    visit.hip->GraphDestroy(recorded);
  const fp4_status captured = fp4_hip_end(&visit, "capture a graph", status ? NULL : error);
  return status ? status : captured;
}

static fp4_status replay(fp4_device *device, void *graph, void *stream, fp4_error *error) {
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, GraphLaunch(graph, stream));
  return fp4_hip_end(&visit, "replay a graph", error);
}

static fp4_status free_graph(fp4_device *device, void *graph, fp4_error *error) {
  fp4_hip_visit visit = fp4_hip_begin(device);
  THEN(visit, GraphExecDestroy(graph));
  return fp4_hip_end(&visit, "free a graph", error);
}

const fp4_graph_ops fp4_hip_graph_ops = {create_stream, free_stream, capture, replay, free_graph};
