#include "graph.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define DRIVER "libcuda.so.1"
#define HIP_RUNTIME "libamdhip64.so.7"
#define STREAM_NON_BLOCKING 1
#define CAPTURE_GLOBAL 0

struct graphs {
  device *on;
  void *library;
  bool hip;
  int (*error_name)(int result, const char **name);
  const char *(*hip_error_name)(int result);
  int (*set_device)(int index);
  int (*push_context)(void *context);
  int (*pop_context)(void **context);
  int (*create_stream)(void **stream, unsigned flags);
  int (*destroy_stream)(void *stream);
  int (*begin_capture)(void *stream, int mode);
  int (*end_capture)(void *stream, void **graph);
  int (*instantiate)(void **executable, void *graph, unsigned long long flags);
  int (*destroy_graph)(void *graph);
  int (*launch)(void *executable, void *stream);
  int (*destroy_executable)(void *executable);
};

static bool find(void *library, void *function, const char *name) {
  void *address = dlsym(library, name);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

bool start_cuda_alone(const fp4_device_desc *desc) {
  void *library = desc->backend == FP4_AUTO || desc->backend == FP4_CUDA ? dlopen(DRIVER, RTLD_NOW) : NULL;
  int (*initialize)(unsigned flags);
  int (*get_device)(int *gpu, int index);
  int (*retain_context)(void **context, int gpu);
  int gpu;
  void *context;
  return library && find(library, &initialize, "cuInit") && find(library, &get_device, "cuDeviceGet") &&
         find(library, &retain_context, "cuDevicePrimaryCtxRetain") && initialize(0) == 0 &&
         get_device(&gpu, desc->index) == 0 && retain_context(&context, gpu) == 0;
}

static void bind(const graphs *driver, void *function, const char *cuda_name, const char *hip_name) {
  const char *name = driver->hip ? hip_name : cuda_name;
  if (name && !find(driver->library, function, name))
    die("the driver has no %s", name);
}

static void check(const graphs *driver, int result, const char *action) {
  if (result == 0)
    return;
  const char *name = driver->hip ? driver->hip_error_name(result) : NULL;
  if (!driver->hip)
    driver->error_name(result, &name);
  fp4_error *error = &driver->on->error;
  snprintf(error->message, sizeof error->message, "%s failed: %s (%d)", action, name ? name : "unknown error", result);
  require(driver->on, FP4_ERROR_DRIVER);
}

graphs *graphs_open(device *on) {
  if (on->info.backend != FP4_CUDA && on->info.backend != FP4_HIP)
    return NULL;
  graphs *driver = allocate(1, sizeof *driver);
  driver->on = on;
  driver->hip = on->info.backend == FP4_HIP;
  driver->library = dlopen(driver->hip ? HIP_RUNTIME : DRIVER, RTLD_NOW);
  if (!driver->library)
    die("%s", dlerror());
  bind(driver, &driver->error_name, "cuGetErrorName", NULL);
  bind(driver, &driver->hip_error_name, NULL, "hipGetErrorName");
  bind(driver, &driver->set_device, NULL, "hipSetDevice");
  bind(driver, &driver->push_context, "cuCtxPushCurrent_v2", NULL);
  bind(driver, &driver->pop_context, "cuCtxPopCurrent_v2", NULL);
  bind(driver, &driver->create_stream, "cuStreamCreate", "hipStreamCreateWithFlags");
  bind(driver, &driver->destroy_stream, "cuStreamDestroy_v2", "hipStreamDestroy");
  bind(driver, &driver->begin_capture, "cuStreamBeginCapture_v2", "hipStreamBeginCapture");
  bind(driver, &driver->end_capture, "cuStreamEndCapture", "hipStreamEndCapture");
  bind(driver, &driver->instantiate, "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags");
  bind(driver, &driver->destroy_graph, "cuGraphDestroy", "hipGraphDestroy");
  bind(driver, &driver->launch, "cuGraphLaunch", "hipGraphLaunch");
  bind(driver, &driver->destroy_executable, "cuGraphExecDestroy", "hipGraphExecDestroy");
  check(driver, driver->hip ? driver->set_device(on->info.index) : driver->push_context(on->info.cuda_context),
        "entering the context");
  check(driver, driver->create_stream(&on->stream, STREAM_NON_BLOCKING), "creating a stream");
  return driver;
}

void graphs_close(graphs *driver) {
  if (!driver)
    return;
  device *on = driver->on;
  void *context;
  require(on, fp4_wait(on->handle, on->stream, &on->error));
  check(driver, driver->destroy_stream(on->stream), "destroying the stream");
  if (!driver->hip)
    check(driver, driver->pop_context(&context), "leaving the context");
  on->stream = NULL;
  dlclose(driver->library);
  free(driver);
}

void graph_begin(graphs *driver) {
  check(driver, driver->begin_capture(driver->on->stream, CAPTURE_GLOBAL), "starting a capture");
}

void *graph_end(graphs *driver) {
  void *graph = NULL;
  void *executable = NULL;
  check(driver, driver->end_capture(driver->on->stream, &graph), "capturing a graph");
  check(driver, driver->instantiate(&executable, graph, 0), "instantiating a graph");
  check(driver, driver->destroy_graph(graph), "destroying a graph");
  return executable;
}

void graph_launch(graphs *driver, void *executable) {
  check(driver, driver->launch(executable, driver->on->stream), "launching a graph");
}

void graph_free(graphs *driver, void *executable) {
  check(driver, driver->destroy_executable(executable), "destroying a graph");
}
