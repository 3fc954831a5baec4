/* Streams, graphs and a caller's own kernels. */
#include "api/check.h"
#include "state.h"

static fp4_status require_graphs(const fp4_cuda_driver *driver, fp4_error *error) {
  if (driver->stream_create && driver->stream_destroy && driver->capture_begin && driver->capture_end &&
      driver->graph_instantiate && driver->graph_destroy && driver->executable_launch && driver->executable_destroy)
    return FP4_OK;
  return fp4_fail(error, FP4_ERROR_DRIVER, "the CUDA driver's functions for streams and graphs were not all found");
}

static fp4_status create_stream(fp4_device *device, void **stream, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  bool pushed = false;
  FP4_CHECK(require_graphs(&state->driver, error));
  FP4_CHECK(fp4_cuda_enter(state, &pushed, error));
  const int result = state->driver.stream_create(stream, CU_STREAM_NON_BLOCKING);
  return fp4_cuda_leave(state, pushed, fp4_cuda_check(&state->driver, result, "create a stream", error));
}

static fp4_status free_stream(fp4_device *device, void *stream, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  FP4_CHECK(require_graphs(&state->driver, error));
  return fp4_cuda_call_in_context(state, state->driver.stream_destroy, stream, "free a stream", error);
}

/* A capture that has begun is ended, whatever `enqueue` returns. */
static fp4_status capture(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                          void **graph, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  const fp4_cuda_driver *driver = &state->driver;
  bool pushed = false;
  FP4_CHECK(require_graphs(driver, error));
  FP4_CHECK(fp4_cuda_enter(state, &pushed, error));
  void *recorded = NULL;
  int result = driver->capture_begin(stream, CU_CAPTURE_THREAD_LOCAL);
  const fp4_status status = result ? FP4_OK : enqueue(user, error);
  if (!result)
    result = driver->capture_end(stream, &recorded);
  if (!result && !status)
    result = driver->graph_instantiate(graph, recorded, 0);
  if (recorded)
    driver->graph_destroy(recorded);
  return fp4_cuda_leave(state, pushed, status ? status : fp4_cuda_check(driver, result, "capture a graph", error));
}

static fp4_status replay(fp4_device *device, void *graph, void *stream, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  bool pushed = false;
  FP4_CHECK(require_graphs(&state->driver, error));
  FP4_CHECK(fp4_cuda_enter(state, &pushed, error));
  const int result = state->driver.executable_launch(graph, stream);
  return fp4_cuda_leave(state, pushed, fp4_cuda_check(&state->driver, result, "replay a graph", error));
}

static fp4_status free_graph(fp4_device *device, void *graph, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  FP4_CHECK(require_graphs(&state->driver, error));
  return fp4_cuda_call_in_context(state, state->driver.executable_destroy, graph, "free a graph", error);
}

const fp4_graph_ops fp4_cuda_graph_ops = {create_stream, free_stream, capture, replay, free_graph};

/* Two kernels share an SM only if they divide it alike between shared memory and L1. */
static fp4_status find_kernel(const fp4_cuda_driver *driver, void *module, const char *name, void **kernel,
                              fp4_error *error) {
  int result = driver->module_function(kernel, module, name);
  if (!result)
    result = driver->function_set(*kernel, CU_FUNCTION_SHARED_PERCENT, 100);
  char doing[128];
  fp4_format(doing, sizeof doing, "load the kernel %s", name);
  return fp4_cuda_check(driver, result, doing, error);
}

static fp4_status load_module(fp4_device *device, const void *image, const char *const *names, size_t count,
                              void **module, void **kernels, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  const fp4_cuda_driver *driver = &state->driver;
  bool pushed = false;
  FP4_CHECK(fp4_cuda_enter(state, &pushed, error));
  void *loaded = NULL;
  fp4_status status = fp4_cuda_check(driver, driver->module_load(&loaded, image), "load the module", error);
  if (status)
    return fp4_cuda_leave(state, pushed, status);
  for (size_t i = 0; !status && i < count; i++)
    status = find_kernel(driver, loaded, names[i], &kernels[i], error);
  if (status)
    driver->module_unload(loaded);
  else
    *module = loaded;
  return fp4_cuda_leave(state, pushed, status);
}

static fp4_status free_module(fp4_device *device, void *module, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  return fp4_cuda_call_in_context(state, state->driver.module_unload, module, "free a module", error);
}

static fp4_status launch_kernel(fp4_device *device, const fp4_launch_desc *launch, void *stream, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  cu_launch_attribute overlap = {CU_LAUNCH_PROGRAMMATIC_SERIALIZATION, {1}};
  const cu_launch_config config = {.grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
                                   .block = {launch->block[0], launch->block[1], launch->block[2]},
                                   .shared_bytes = launch->shared_bytes,
                                   .stream = stream,
                                   .attributes = &overlap,
                                   .attribute_count = (launch->flags & FP4_OVERLAP) && state->gpu.capability >= 90};
  bool pushed = false;
  FP4_CHECK(fp4_cuda_enter(state, &pushed, error));
  const int result = state->driver.launch(&config, launch->kernel, (void **)launch->arguments, NULL);
  return fp4_cuda_leave(state, pushed, fp4_cuda_check(&state->driver, result, "launch the kernel", error));
}

const fp4_module_ops fp4_cuda_module_ops = {load_module, free_module, launch_kernel};
