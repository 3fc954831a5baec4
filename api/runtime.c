/* Streams, graphs and a caller's own kernels. */
#include "check.h"

static fp4_status check_graphs(const fp4_device *device, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  FP4_REQUIRE(device->ops->graphs, "only CUDA and HIP devices have streams and graphs");
  return FP4_OK;
}

static fp4_status check_modules(const fp4_device *device, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  FP4_REQUIRE(device->ops->modules, "only CUDA devices run a caller's kernels");
  return FP4_OK;
}

fp4_status fp4_stream_create(fp4_device *device, void **stream, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  FP4_REQUIRE(stream, "stream is NULL");
  *stream = NULL;
  return device->ops->graphs ? device->ops->graphs->create_stream(device, stream, error) : FP4_OK;
}

fp4_status fp4_stream_free(fp4_device *device, void *stream, fp4_error *error) {
  if (!stream)
    return fp4_check_device(device, error);
  FP4_CHECK(check_graphs(device, error));
  return device->ops->graphs->free_stream(device, stream, error);
}

fp4_status fp4_graph_capture(fp4_device *device, fp4_status (*enqueue)(void *user, fp4_error *error), void *user,
                             void *stream, void **graph, fp4_error *error) {
  FP4_CHECK(check_graphs(device, error));
  FP4_REQUIRE(enqueue && graph, "%s is NULL", enqueue ? "graph" : "enqueue");
  FP4_REQUIRE(stream, "the default stream cannot be captured; take one from fp4_stream_create");
  *graph = NULL;
  void *captured = NULL;
  FP4_CHECK(device->ops->graphs->capture(device, enqueue, user, stream, &captured, error));
  *graph = captured;
  return FP4_OK;
}

fp4_status fp4_graph_replay(fp4_device *device, void *graph, void *stream, fp4_error *error) {
  FP4_CHECK(check_graphs(device, error));
  FP4_REQUIRE(graph, "graph is NULL");
  return device->ops->graphs->replay(device, graph, stream, error);
}

fp4_status fp4_graph_free(fp4_device *device, void *graph, fp4_error *error) {
  if (!graph)
    return fp4_check_device(device, error);
  FP4_CHECK(check_graphs(device, error));
  return device->ops->graphs->free_graph(device, graph, error);
}

fp4_status fp4_module_load(fp4_device *device, const void *image, const char *const *names, size_t count, void **module,
                           void **kernels, fp4_error *error) {
  FP4_CHECK(check_modules(device, error));
  FP4_REQUIRE(image && module, "%s is NULL", image ? "module" : "image");
  FP4_REQUIRE(!count || (names && kernels), "%s is NULL", names ? "kernels" : "names");
  for (size_t i = 0; i < count; i++)
    FP4_REQUIRE(names[i], "names[%zu] is NULL", i);
  *module = NULL;
  return device->ops->modules->load(device, image, names, count, module, kernels, error);
}

fp4_status fp4_module_free(fp4_device *device, void *module, fp4_error *error) {
  if (!module)
    return fp4_check_device(device, error);
  FP4_CHECK(check_modules(device, error));
  return device->ops->modules->free(device, module, error);
}

fp4_status fp4_launch(fp4_device *device, const fp4_launch_desc *launch, void *stream, fp4_error *error) {
  fp4_launch_desc whole;
  FP4_CHECK(check_modules(device, error));
  FP4_CHECK(fp4_read_descriptor("launch", launch, &whole, sizeof whole, error));
  FP4_REQUIRE(whole.kernel, "kernel is NULL");
  FP4_REQUIRE(!(whole.flags & ~FP4_OVERLAP), "flags is %zu, which has unknown bits", (size_t)whole.flags);
  for (int axis = 0; axis < 3; axis++) {
    whole.grid[axis] += !whole.grid[axis];
    whole.block[axis] += !whole.block[axis];
  }
  return device->ops->modules->launch(device, &whole, stream, error);
}
