/* The HSA and HIP back ends as the interface sees them: one kernel half on either runtime. */
#include "rocm.h"

static const char *kernel_name(const fp4_device *device, size_t index) {
  (void)device;
  return index < (size_t)fp4_hsa_product_count ? fp4_hsa_kernels[index].name : NULL;
}

static void best_layout(const fp4_device *device, fp4_type type, fp4_type activation_type, fp4_layout *data_layout,
                        fp4_layout *scale_layout) {
  (void)device;
  fp4_hsa_best_layout(type, activation_type, data_layout, scale_layout);
}

static fp4_hsa_gpu gpu_of(const fp4_device *device) {
  return (fp4_hsa_gpu){.cu_count = (int)device->info.compute_units, .lds_bytes = (int)device->info.shared_memory};
}

static fp4_status plan(const fp4_device *device, const fp4_job *job, fp4_plan *result, fp4_error *error) {
  const fp4_hsa_gpu gpu = gpu_of(device);
  return fp4_hsa_plan(&gpu, job, result, error);
}

fp4_status fp4_hsa_dispatch(const fp4_hsa_call *call, const fp4_hsa_launch *launch) {
  const fp4_hsa_kernel *kernel = &fp4_hsa_kernels[launch->kernel];
  fp4_hsa_launch whole = *launch;
  for (int axis = 0; axis < 3; axis++)
    whole.grid[axis] += !whole.grid[axis];
  if (!whole.threads)
    whole.threads = (uint32_t)kernel->threads;
  if ((uint64_t)whole.grid[0] * whole.threads > UINT32_MAX || whole.argument_size > kernel->argument_bytes ||
      kernel->argument_bytes > FP4_HSA_MAX_ARGUMENTS)
    return fp4_fail(call->error, FP4_ERROR_ARGUMENT, "the problem is too large for one dispatch of %s", kernel->name);
  return call->enqueue(call->runtime, &whole, call->error);
}

#define OPERATION(name, type)                                                                                          \
  static fp4_status launch_##name(const fp4_hsa_call *call, const void *descriptor) {                                  \
    return fp4_hsa_##name(call, descriptor);                                                                           \
  }                                                                                                                    \
  static fp4_status name(fp4_device *device, const type *descriptor, void *stream, fp4_error *error) {                 \
    const fp4_hsa_gpu gpu = gpu_of(device);                                                                            \
    fp4_rocm_work work = {launch_##name, descriptor, {.gpu = &gpu, .error = error}};                                   \
    return (device->ops->backend == FP4_HIP ? fp4_hip_run : fp4_hsa_run)(device, &work, stream);                       \
  }

OPERATION(multiply, fp4_job)
OPERATION(quantize, fp4_convert_desc)
OPERATION(relayout, fp4_convert_desc)
OPERATION(moe_choose, fp4_choice_job)
OPERATION(moe_route, fp4_moe_route_desc)
OPERATION(moe_sum, fp4_moe_sum_desc)

#define OPERATIONS(kind, runtime, graph_ops)                                                                           \
  {                                                                                                                    \
    .backend = (kind), .open = runtime##_open, .close = runtime##_close, .alloc = runtime##_alloc,                     \
    .free = runtime##_free, .copy = runtime##_copy, .wait = runtime##_wait, .time = runtime##_time,                    \
    .kernel_name = kernel_name, .best_layout = best_layout, .plan = plan, .multiply = multiply, .quantize = quantize,  \
    .relayout = relayout, .moe_choose = moe_choose, .moe_route = moe_route, .moe_sum = moe_sum, .graphs = (graph_ops)  \
  }

static const fp4_backend_ops on_hsa = OPERATIONS(FP4_HSA, fp4_hsa, NULL);
static const fp4_backend_ops on_hip = OPERATIONS(FP4_HIP, fp4_hip, &fp4_hip_graph_ops);

const fp4_target fp4_target_gfx950 = {.name = "gfx950", .ops = &on_hsa, .other_ops = &on_hip};
