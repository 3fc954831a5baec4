/* The HSA back end as the interface sees it. */
#include "state.h"

static const char *kernel_name(const fp4_device *device, size_t index) {
  (void)device;
  return index < (size_t)fp4_hsa_product_count ? fp4_hsa_kernels[index].name : NULL;
}

static void best_layout(const fp4_device *device, fp4_type type, fp4_type activation_type, fp4_layout *data_layout,
                        fp4_layout *scale_layout) {
  (void)device;
  fp4_hsa_best_layout(type, activation_type, data_layout, scale_layout);
}

static fp4_status allocate(fp4_device *device, size_t bytes, void **memory, fp4_error *error) {
  const fp4_hsa_state *state = fp4_hsa_state_of(device);
  hsa_status_t result = state->hsa.amd_memory_pool_allocate(state->device_pool, bytes, 0, memory);
  /* The runtime's answer to a size beyond the whole pool. */
  if (result == HSA_STATUS_ERROR_INVALID_ALLOCATION)
    result = HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  char doing[64];
  fp4_format(doing, sizeof doing, "allocate %zu bytes", bytes);
  return fp4_hsa_check(state, result, doing, error);
}

/* The runtime would unmap memory under a running kernel. After a fault nothing runs, and the memory is still freed. */
static fp4_status release(fp4_device *device, void *memory, fp4_error *error) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  const fp4_status status = fp4_hsa_wait_for_every_queue(state, error);
  const hsa_status_t result = state->hsa.amd_memory_pool_free(memory);
  return status ? status : fp4_hsa_check(state, result, "free memory", error);
}

static fp4_status copy(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream,
                       fp4_error *error) {
  const fp4_hsa_state *state = fp4_hsa_state_of(device);
  const fp4_status status = fp4_hsa_wait(device, stream, error);
  if (status)
    return status;
  const hsa_status_t result = state->hsa.memory_copy(to, from, bytes);
  return fp4_hsa_check(state, result, to_device ? "copy to the GPU" : "copy from the GPU", error);
}

static fp4_status plan(const fp4_device *device, const fp4_job *job, fp4_plan *result, fp4_error *error) {
  return fp4_hsa_plan(&fp4_hsa_state_of(device)->gpu, job, result, error);
}

#define OPERATION(name, descriptor)                                                                                    \
  static fp4_status name(fp4_device *device, const descriptor *work, void *stream, fp4_error *error) {                 \
    fp4_hsa_state *state = fp4_hsa_state_of(device);                                                                   \
    const fp4_hsa_call call = {state, &state->gpu, stream, error};                                                     \
    return fp4_hsa_##name(&call, work);                                                                                \
  }

OPERATION(multiply, fp4_job)
OPERATION(quantize, fp4_convert_desc)
OPERATION(relayout, fp4_convert_desc)
OPERATION(moe_route, fp4_moe_route_desc)
OPERATION(moe_sum, fp4_moe_sum_desc)

static const fp4_backend_ops operations = {
    .backend = FP4_HSA,
    .open = fp4_hsa_open,
    .close = fp4_hsa_close,
    .kernel_name = kernel_name,
    .best_layout = best_layout,
    .alloc = allocate,
    .free = release,
    .copy = copy,
    .wait = fp4_hsa_wait,
    .time = fp4_hsa_time,
    .plan = plan,
    .multiply = multiply,
    .quantize = quantize,
    .relayout = relayout,
    .moe_route = moe_route,
    .moe_sum = moe_sum,
};

const fp4_target fp4_target_gfx950 = {.name = "gfx950", .ops = &operations};
