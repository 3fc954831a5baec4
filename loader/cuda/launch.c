/* What a family asks of the driver: a launch, and a tensor map. */
#include "state.h"

/* Bit 85 of a map lets Blackwell fetch from anywhere in the tensor's first 128 KiB. Drivers up to at least release 595
 * also set it for smaller tensors that are not dense, which then fault at random. */
#define FETCH_WINDOW_BIT (UINT64_C(1) << (85 - 64))
#define FETCH_WINDOW_BYTES (UINT64_C(128) << 10)

static unsigned at_least_one(unsigned value) {
  return value ? value : 1;
}

fp4_status fp4_cuda_run(const fp4_cuda_call *call, const fp4_cuda_launch *launch) {
  const fp4_cuda_state *state = call->state;
  const fp4_cuda_kernel *kernel = &state->target->modules[call->module].family->kernels[launch->kernel];
  cu_launch_attribute attributes[2];
  cu_launch_config config = {
      .grid = {at_least_one(launch->grid[0]), at_least_one(launch->grid[1]), at_least_one(launch->grid[2])},
      .block = {launch->threads ? launch->threads : (unsigned)kernel->threads, 1, 1},
      .shared_bytes = launch->shared_bytes,
      .stream = call->stream,
      .attributes = attributes,
  };
  if (launch->cluster[0] | launch->cluster[1] | launch->cluster[2])
    attributes[config.attribute_count++] = (cu_launch_attribute){
        CU_LAUNCH_CLUSTER_DIMENSION,
        {at_least_one(launch->cluster[0]), at_least_one(launch->cluster[1]), at_least_one(launch->cluster[2])}};
  if (launch->overlap && call->gpu->capability >= 90)
    attributes[config.attribute_count++] = (cu_launch_attribute){CU_LAUNCH_PROGRAMMATIC_SERIALIZATION, {1}};

  void *parameters[] = {(void *)launch->arguments};
  const int result = state->driver.launch(&config, state->functions[call->module][launch->kernel], parameters, NULL);
  if (!result)
    return FP4_OK;
  char doing[128];
  fp4_format(doing, sizeof doing, "launch %s", kernel->name);
  return fp4_cuda_fail(&state->driver, result, doing, call->error);
}

/* The driver numbers swizzles and promotions 0 for none, then 1, 2 and 3 from the smallest size by doubling. */
static int size_code(int bytes, int smallest) {
  return bytes == 4 * smallest ? 3 : bytes / smallest;
}

static uint64_t span_of(const fp4_cuda_tensor *tensor) {
  uint64_t bytes = tensor->element_bytes ? tensor->size[0] * (uint64_t)tensor->element_bytes : tensor->size[0] / 2;
  for (int i = 1; i < tensor->rank; i++)
    bytes += (tensor->size[i] - 1) * tensor->stride[i - 1];
  return bytes;
}

fp4_status fp4_cuda_encode(const fp4_cuda_call *call, const fp4_cuda_tensor *tensor, fp4_cuda_tensor_map *map) {
  static const uint32_t every_element[5] = {1, 1, 1, 1, 1};
  static const int types[] = {
      CU_TENSOR_U4_PADDED, [1] = CU_TENSOR_U8, [2] = CU_TENSOR_U16, [4] = CU_TENSOR_U32, [8] = CU_TENSOR_U64};
  const fp4_cuda_driver *driver = &call->state->driver;
  const int result = driver->encode_tiled(
      map, types[tensor->element_bytes], (uint32_t)tensor->rank, tensor->base, tensor->size, tensor->stride,
      tensor->box, every_element, 0, size_code(tensor->swizzle_bytes, 32), size_code(tensor->promotion_bytes, 64), 0);
  if (call->gpu->capability >= 100 && span_of(tensor) < FETCH_WINDOW_BYTES)
    map->opaque[1] &= ~FETCH_WINDOW_BIT;
  return fp4_cuda_check(driver, result, "encode a tensor map", call->error);
}
