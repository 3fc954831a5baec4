/* The CUDA back end's compute calls: find the family that takes a job, and let it launch. */
#include "frame/frame.h"
#include "state.h"

#include <string.h>

typedef struct selection {
  int module;
  const fp4_cuda_family *family;
  fp4_cuda_choice choice;
} selection;

static const char *kernel_name(const fp4_device *device, size_t index) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  for (const fp4_cuda_module *module = state->target->modules; module->family; module++) {
    const fp4_cuda_family *family = module->family;
    for (int kernel = 0; kernel < family->product_count; kernel++)
      if (fp4_cuda_has_kernel(family, kernel, &state->gpu) && index-- == 0)
        return family->kernels[kernel].name;
  }
  return NULL;
}

static void best_layout(const fp4_device *device, fp4_type type, fp4_type activation_type, fp4_layout *data_layout,
                        fp4_layout *scale_layout) {
  *data_layout = FP4_LINEAR;
  *scale_layout = activation_type == type ? fp4_cuda_state_of(device)->target->fp4_scale_layout : FP4_LINEAR;
}

static int find_kernel(const fp4_cuda_family *family, const char *name) {
  for (int i = 0; i < family->product_count; i++)
    if (strcmp(family->kernels[i].name, name) == 0)
      return i;
  return FP4_CUDA_ANY_KERNEL;
}

static const fp4_job *as_family_sees(const fp4_cuda_family *family, const fp4_job *job, fp4_staging *staging) {
  if (family->form)
    return fp4_stage(staging, job, family->form(job));
  return fp4_stage(staging, job, fp4_must_stage(job) ? fp4_sixteen_bits(job) : (fp4_stage_form){0});
}

static bool multiplies(const fp4_cuda_family *family, const fp4_job *job) {
  return family->choose && (family->takes_wide_weights || fp4_is_packed(job->gemm.b.type));
}

bool fp4_cuda_accepts(const fp4_cuda_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel,
                      fp4_cuda_choice *choice) {
  fp4_staging staging;
  if (!multiplies(family, job) || ((job->gemm.flags & FP4_BATCH_INVARIANT) && !family->can_be_invariant))
    return false;
  const fp4_job *seen = as_family_sees(family, job, &staging);
  if (!family->choose(seen, gpu, kernel, choice))
    return false;
  if (seen == job || choice->norms)
    return true;
  choice->workspace += staging.bytes;
  choice->microseconds = fp4_cuda_call_time(seen, gpu, choice);
  return true;
}

static fp4_status select_named(const fp4_cuda_state *state, const fp4_cuda_gpu *gpu, const fp4_job *job,
                               selection *selected, fp4_error *error) {
  const char *name = job->gemm.kernel;
  for (int module = FP4_CUDA_UTILITY_MODULE + 1; state->target->modules[module].family; module++) {
    const fp4_cuda_family *family = state->target->modules[module].family;
    const int kernel = find_kernel(family, name);
    if (kernel == FP4_CUDA_ANY_KERNEL || !fp4_cuda_has_kernel(family, kernel, &state->gpu))
      continue;
    *selected = (selection){.module = module, .family = family};
    if (fp4_cuda_accepts(family, job, gpu, kernel, &selected->choice))
      return FP4_OK;
    return fp4_fail(error, FP4_ERROR_KERNEL, "the kernel %s cannot take this problem's types, shape or alignment",
                    name);
  }
  return fp4_fail(error, FP4_ERROR_KERNEL, "this device has no kernel named %s; fp4_kernel_name lists them", name);
}

int fp4_cuda_choose(const fp4_cuda_module *modules, const fp4_job *job, const fp4_cuda_gpu *gpu,
                    fp4_cuda_choice *choice) {
  int chosen = -1;
  *choice = FP4_CUDA_NO_CHOICE;
  for (int module = FP4_CUDA_UTILITY_MODULE + 1; modules[module].family && choice->is_open; module++) {
    fp4_cuda_choice offer = {0};
    if (fp4_cuda_accepts(modules[module].family, job, gpu, FP4_CUDA_ANY_KERNEL, &offer) &&
        fp4_cuda_weigh_offer(choice, &offer))
      chosen = module;
  }
  return chosen;
}

static const fp4_cuda_family *order_of(const fp4_cuda_family *family, const fp4_cuda_choice *choice) {
  return choice->adds_like ? choice->adds_like : family;
}

/* Families add up K in different orders, so one that takes a single row must take them all. */
static bool keeps_its_family(const fp4_cuda_module *modules, const fp4_job *job, const fp4_cuda_gpu *gpu,
                             const selection *selected) {
  if (!(job->gemm.flags & FP4_BATCH_INVARIANT) || job->kind == FP4_JOB_GROUPED || job->gemm.m <= 1)
    return true;
  fp4_job one_row = *job;
  one_row.gemm.m = 1;
  fp4_cuda_choice choice;
  const int alone = fp4_cuda_choose(modules, &one_row, gpu, &choice);
  return alone >= 0 && order_of(modules[alone].family, &choice) == order_of(selected->family, &selected->choice);
}

static fp4_status select_kernel(const fp4_cuda_state *state, const fp4_cuda_gpu *gpu, const fp4_job *job,
                                selection *selected, fp4_error *error) {
  if (job->gemm.kernel)
    return select_named(state, gpu, job, selected, error);
  selected->module = fp4_cuda_choose(state->target->modules, job, gpu, &selected->choice);
  if (selected->module < 0)
    return fp4_fail(error, FP4_ERROR_KERNEL, "no kernel of this device takes the problem");
  selected->family = state->target->modules[selected->module].family;
  if (!keeps_its_family(state->target->modules, job, gpu, selected))
    return fp4_fail(error, FP4_ERROR_ARGUMENT, "m is %lld, too many rows for FP4_BATCH_INVARIANT; split the call",
                    (long long)job->gemm.m);
  return FP4_OK;
}

static fp4_status plan(const fp4_device *device, const fp4_job *job, fp4_plan *result, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  selection selected = {.family = &fp4_cuda_utility_family};
  const fp4_status status = select_kernel(state, &state->gpu, job, &selected, error);
  if (status)
    return status;
  result->kernel = selected.family->kernels[selected.choice.kernel].name;
  result->workspace_size = selected.choice.workspace;
  /* Other addresses, or a smaller m, may lead to any family. */
  for (const fp4_cuda_module *module = state->target->modules; module->family; module++) {
    const fp4_cuda_family *family = module->family;
    if (!multiplies(family, job))
      continue;
    fp4_staging staging;
    const fp4_job *seen = as_family_sees(family, job, &staging);
    const size_t bound = staging.bytes + (family->workspace_bound ? family->workspace_bound(seen, &state->gpu) : 0);
    if (bound > result->workspace_size)
      result->workspace_size = bound;
  }
  return FP4_OK;
}

static fp4_status choose_and_launch(const fp4_cuda_state *state, const fp4_cuda_gpu *gpu, const fp4_job *job,
                                    void *stream, fp4_error *error) {
  selection selected = {.family = &fp4_cuda_utility_family};
  bool pushed = false;
  fp4_status status = select_kernel(state, gpu, job, &selected, error);
  if (!status)
    status = fp4_require_workspace(job, selected.choice.workspace, error);
  if (!status)
    status = fp4_cuda_enter(state, &pushed, error);
  if (status)
    return status;
  const fp4_cuda_call call = {state, gpu, selected.module, stream, error};
  fp4_staging staging;
  const fp4_job *seen = selected.choice.norms ? job : as_family_sees(selected.family, job, &staging);
  status = seen == job ? FP4_OK : fp4_cuda_stage(&call, &staging);
  return fp4_cuda_leave(state, pushed, status ? status : selected.family->launch(&call, seen, &selected.choice));
}

/* The stream may be a green context's, and have no room for a cluster that the device's context has. The driver then
 * refuses the product's launch, when only the workspace has been written. */
static fp4_status multiply(fp4_device *device, const fp4_job *job, void *stream, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  fp4_cuda_gpu gpu = state->gpu;
  fp4_error failure;
  fp4_status status = choose_and_launch(state, &gpu, job, stream, &failure);
  while (status == FP4_ERROR_KERNEL && gpu.most_cluster_blocks > 1) {
    gpu.most_cluster_blocks = gpu.most_cluster_blocks > 2 ? 2 : 1;
    status = choose_and_launch(state, &gpu, job, stream, &failure);
  }
  if (status && error)
    *error = failure;
  return status;
}

/* The module whose family takes whole layers, or else the one that ends the list. */
static const fp4_cuda_module *layer_module(const fp4_cuda_state *state) {
  const fp4_cuda_module *module = state->target->modules;
  while (module->family && !module->family->layer)
    module++;
  return module;
}

static void plan_layer(const fp4_device *device, const fp4_layer_job *job, fp4_plan *result) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  const fp4_cuda_family *family = layer_module(state)->family;
  if (family)
    family->plan_layer(job, &state->gpu, result);
}

static fp4_status layer(fp4_device *device, const fp4_layer_job *job, bool *taken, void *stream, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  const fp4_cuda_module *module = layer_module(state);
  if (!module->family)
    return FP4_OK;
  const fp4_cuda_call call = {state, &state->gpu, (int)(module - state->target->modules), stream, error};
  bool pushed = false;
  const fp4_status status = fp4_cuda_enter(state, &pushed, error);
  return status ? status : fp4_cuda_leave(state, pushed, module->family->layer(&call, device, job, taken));
}

/* Defines the back end's operation `name`, which runs fp4_cuda_NAME in the device's context. */
#define UTILITY_OPERATION(name, descriptor)                                                                            \
  static fp4_status name(fp4_device *device, const descriptor *desc, void *stream, fp4_error *error) {                 \
    const fp4_cuda_state *state = fp4_cuda_state_of(device);                                                           \
    const fp4_cuda_call call = {state, &state->gpu, FP4_CUDA_UTILITY_MODULE, stream, error};                           \
    bool pushed = false;                                                                                               \
    const fp4_status status = fp4_cuda_enter(state, &pushed, error);                                                   \
    return status ? status : fp4_cuda_leave(state, pushed, fp4_cuda_##name(&call, desc));                              \
  }

UTILITY_OPERATION(quantize, fp4_convert_desc)
UTILITY_OPERATION(relayout, fp4_convert_desc)
UTILITY_OPERATION(moe_choose, fp4_choice_job)
UTILITY_OPERATION(moe_route, fp4_moe_route_desc)
UTILITY_OPERATION(moe_sum, fp4_moe_sum_desc)

const fp4_backend_ops fp4_cuda_ops = {
    .backend = FP4_CUDA,
    .open = fp4_cuda_open,
    .close = fp4_cuda_close,
    .kernel_name = kernel_name,
    .best_layout = best_layout,
    .alloc = fp4_cuda_alloc,
    .free = fp4_cuda_free,
    .copy = fp4_cuda_copy,
    .wait = fp4_cuda_wait,
    .time = fp4_cuda_time,
    .graphs = &fp4_cuda_graph_ops,
    .modules = &fp4_cuda_module_ops,
    .plan = plan,
    .multiply = multiply,
    .quantize = quantize,
    .relayout = relayout,
    .moe_route = moe_route,
    .moe_sum = moe_sum,
    .moe_choose = moe_choose,
    .plan_layer = plan_layer,
    .layer = layer,
};
