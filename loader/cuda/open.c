/* Opening a CUDA device: choose the context, learn the GPU, find its target and load every kernel. */
#include "frame/frame.h"
#include "state.h"

#include <string.h>

#define SHARED_WITHOUT_OPT_IN (48 * 1024)

typedef struct known_gpu {
  const char *architecture, *target;
  int shared_per_block; /* for when the driver will not say */
} known_gpu;

#define SERVED(name, target, shared_kib) {#name, #target, 1024 * (shared_kib)},
#define NVIDIA(name, architecture, shared_kib, ...) SERVED(name, name, shared_kib)
#define AMD(name)
static const known_gpu known_gpus[] = {
#include "loader/targets.def"
};

#undef SERVED
#define SERVED(name, ...) " " #name
static const char known_names[] =
#include "loader/targets.def"
    ;

static fp4_status device_of_context(fp4_cuda_state *state, void *context, fp4_error *error) {
  state->context = context;
  bool pushed = false;
  const fp4_status status = fp4_cuda_enter(state, &pushed, error);
  if (status)
    return status;
  const int result = state->driver.context_device(&state->device);
  return fp4_cuda_leave(state, pushed, fp4_cuda_check(&state->driver, result, "name the context's GPU", error));
}

/* Sets state->device, and state->context unless the primary context is to be used. */
static fp4_status choose_device(fp4_cuda_state *state, const fp4_device_desc *desc, fp4_error *error) {
  const fp4_cuda_driver *driver = &state->driver;
  if (desc->cuda_context)
    return device_of_context(state, desc->cuda_context, error);

  void *current = NULL;
  if (!driver->context_current(&current) && current) {
    const fp4_status status = device_of_context(state, current, error);
    const bool any_gpu = desc->index == 0 && !(desc->flags & FP4_DEVICE_BY_INDEX);
    if (status || any_gpu || state->device == desc->index)
      return status;
    state->context = NULL;
  }
  int count = 0;
  const int result = driver->device_count(&count);
  if (result)
    return fp4_cuda_fail(driver, result, "count the GPUs", error);
  if (desc->index >= count)
    return fp4_fail(error, FP4_ERROR_NO_DEVICE, "there is no CUDA GPU %d: the driver lists %d", desc->index, count);
  return fp4_cuda_check(driver, driver->device_get(&state->device, desc->index), "find the GPU", error);
}

static int optional_attribute(const fp4_cuda_state *state, int attribute, int otherwise) {
  int value = 0;
  return state->driver.device_attribute(&value, attribute, state->device) || value <= 0 ? otherwise : value;
}

static fp4_status identify(fp4_cuda_state *state, fp4_device_info *info, const known_gpu **known, fp4_error *error) {
  const fp4_cuda_driver *driver = &state->driver;
  int major = 0;
  int minor = 0;
  int result = driver->device_attribute(&major, CU_DEVICE_CAPABILITY_MAJOR, state->device);
  if (!result)
    result = driver->device_attribute(&minor, CU_DEVICE_CAPABILITY_MINOR, state->device);
  if (result)
    return fp4_cuda_fail(driver, result, "give the GPU's compute capability", error);
  if (driver->device_name(info->name, sizeof info->name - 1, state->device))
    fp4_format(info->name, sizeof info->name, "NVIDIA GPU");
  state->gpu.capability = major * 10 + minor;
  fp4_format(info->architecture, sizeof info->architecture, "sm_%d", state->gpu.capability);

  for (size_t i = 0; i < sizeof known_gpus / sizeof *known_gpus; i++)
    if (strcmp(known_gpus[i].architecture, info->architecture) == 0) {
      *known = &known_gpus[i];
      return FP4_OK;
    }
  return fp4_fail(error, FP4_ERROR_UNKNOWN_GPU, "libfp4 has no kernels for %s (%s); it knows%s", info->name,
                  info->architecture, known_names);
}

static void measure(fp4_cuda_state *state, const known_gpu *known, fp4_device_info *info) {
  fp4_cuda_gpu *gpu = &state->gpu;
  gpu->costs = &fp4_h100_costs;
  /* The count only steers the choice of tiles, so a small guess is safe. */
  gpu->sm_count = optional_attribute(state, CU_DEVICE_SM_COUNT, 16);
  gpu->shared_per_block = optional_attribute(state, CU_DEVICE_SHARED_PER_BLOCK_OPT_IN, known->shared_per_block);
  gpu->shared_per_sm =
      optional_attribute(state, CU_DEVICE_SHARED_PER_SM, gpu->shared_per_block + SHARED_RESERVED_PER_BLOCK);
  size_t memory = 0;
  info->memory = state->driver.device_memory(&memory, state->device) ? 0 : (int64_t)memory;
  info->backend = FP4_CUDA;
  info->index = state->device;
  info->shared_memory = gpu->shared_per_block;
  fp4_format(info->target, sizeof info->target, "%s", known->target);
  fp4_format(info->driver, sizeof info->driver, "CUDA %d.%d", state->driver.version / 1000,
             state->driver.version % 1000 / 10);
}

static fp4_status find_target(fp4_cuda_state *state, const fp4_device_info *info, const fp4_target *const *targets,
                              size_t target_count, fp4_error *error) {
  for (size_t i = 0; i < target_count; i++)
    if (targets[i]->ops == &fp4_cuda_ops && strcmp(targets[i]->name, info->target) == 0)
      state->target = targets[i]->code;
  if (!state->target)
    return fp4_fail(error, FP4_ERROR_TARGET_LEFT_OUT,
                    "%s needs the target %s, which this program left out: pass &fp4_target_%s to fp4_open_targets",
                    info->name, info->target, info->target);
  if (state->target->modules[0].cubin == state->target->modules[0].cubin_end)
    return fp4_fail(error, FP4_ERROR_TARGET_LEFT_OUT,
                    "%s needs the target %s, which this build of libfp4 left out: install ptxas (tools/setup.sh) and "
                    "rebuild with %s in FP4_TARGETS",
                    info->name, info->target, info->target);
  return fp4_cuda_require_driver(&state->driver, state->target->oldest_driver, info->target, error);
}

static bool leaves_l1_least(const fp4_cuda_target *target, const fp4_cuda_family *family) {
  for (const fp4_cuda_module *module = target->modules; module->family; module++)
    if (module->family->starts_beside_stage && (family == module->family || family == &fp4_cuda_frame_family))
      return true;
  return family->starts_beside_helpers;
}

/* Every function is fetched now, because the driver loads one when it is first asked for, which a capture forbids. */
static fp4_status load_module(fp4_cuda_state *state, int index, fp4_error *error) {
  const fp4_cuda_driver *driver = &state->driver;
  const fp4_cuda_module *module = &state->target->modules[index];
  if (module->family->kernel_count > FP4_CUDA_MAX_KERNELS)
    return fp4_fail(error, FP4_ERROR_KERNEL, "the family of %s has too many kernels", module->family->kernels[0].name);
  int result = driver->module_load(&state->modules[index], module->cubin);
  if (result) {
    state->modules[index] = NULL;
    return fp4_cuda_fail(driver, result, "load libfp4's cubin", error);
  }
  for (int i = 0; i < module->family->kernel_count; i++) {
    const fp4_cuda_kernel *kernel = &module->family->kernels[i];
    if (!fp4_cuda_has_kernel(module->family, i, &state->gpu))
      continue;
    const int limit = state->gpu.shared_per_block;
    const char *entry = module->family->kernels[module->family->entry_count ? i % module->family->entry_count : i].name;
    result = driver->module_function(&state->functions[index][i], state->modules[index], entry);
    if (!result && kernel->shared_bytes > SHARED_WITHOUT_OPT_IN)
      result = driver->function_set(state->functions[index][i], CU_FUNCTION_MAX_DYNAMIC_SHARED,
                                    kernel->shared_bytes < limit ? kernel->shared_bytes : limit);
    if (!result && leaves_l1_least(state->target, module->family))
      result = driver->function_set(state->functions[index][i], CU_FUNCTION_SHARED_PERCENT, 100);
    if (result) {
      char doing[128];
      fp4_format(doing, sizeof doing, "load the kernel %s", kernel->name);
      return fp4_cuda_fail(driver, result, doing, error);
    }
  }
  return FP4_OK;
}

/* 0 where the driver will not say. */
static unsigned largest_cluster(const fp4_cuda_state *state, void *function, const fp4_cuda_kernel *kernel) {
  const cu_launch_config config = {.grid = {MOST_CLUSTER_BLOCKS, 1, 1},
                                   .block = {(unsigned)kernel->threads, 1, 1},
                                   .shared_bytes = (unsigned)state->gpu.shared_per_sm / 2};
  int blocks = 0;
  const bool can_ask = state->gpu.capability >= 90 && state->driver.largest_cluster;
  return can_ask && !state->driver.largest_cluster(&blocks, function, &config) ? (unsigned)blocks : 0;
}

static void lower_to(int *value, unsigned limit) {
  if (limit > 0 && limit < (unsigned)*value)
    *value = (int)limit;
}

/* A green context, or one of an MPS client, has some of the SMs, and they may lie too far apart for a large cluster.
 * Any kernel whose blocks take an SM each will tell. */
static void measure_context(fp4_cuda_state *state) {
  const fp4_cuda_driver *driver = &state->driver;
  fp4_cuda_gpu *gpu = &state->gpu;
  cu_resource resource = {0};
  cu_affinity affinity = {0};
  if (driver->context_resource && !driver->context_resource(state->context, &resource, CU_RESOURCE_SM))
    lower_to(&gpu->sm_count, resource.sm_count);
  if (driver->context_affinity && !driver->context_affinity(&affinity, CU_AFFINITY_SM_COUNT))
    lower_to(&gpu->sm_count, affinity.sm_count);
  gpu->most_cluster_blocks = gpu->capability >= 90 ? MOST_CLUSTER_BLOCKS : 1;
  for (int module = 0; state->target->modules[module].family; module++)
    for (int i = 0; i < state->target->modules[module].family->kernel_count; i++) {
      const fp4_cuda_kernel *kernel = &state->target->modules[module].family->kernels[i];
      if (!state->functions[module][i] || kernel->shared_bytes <= gpu->shared_per_sm / 2)
        continue;
      lower_to(&gpu->most_cluster_blocks, largest_cluster(state, state->functions[module][i], kernel));
      return;
    }
}

static fp4_status load_target(fp4_cuda_state *state, fp4_error *error) {
  if (!state->context) {
    const int result = state->driver.primary_retain(&state->context, state->device);
    if (result)
      return fp4_cuda_fail(&state->driver, result, "create the GPU's context", error);
    state->retained_primary = true;
  }
  bool pushed = false;
  fp4_status status = fp4_cuda_enter(state, &pushed, error);
  if (status)
    return status;
  for (int i = 0; !status && state->target->modules[i].family; i++)
    status = load_module(state, i, error);
  if (!status)
    measure_context(state);
  return fp4_cuda_leave(state, pushed, status);
}

fp4_status fp4_cuda_open(fp4_device *device, const fp4_device_desc *desc, const fp4_target *const *targets,
                         size_t target_count, fp4_error *error) {
  fp4_cuda_state *state = (fp4_cuda_state *)device->state;
  const known_gpu *known = known_gpus;
  fp4_status status = fp4_cuda_load_driver(&state->driver, desc, error);
  if (!status)
    status = choose_device(state, desc, error);
  if (!status)
    status = identify(state, &device->info, &known, error);
  if (status)
    return status;
  measure(state, known, &device->info);
  status = find_target(state, &device->info, targets, target_count, error);
  if (!status)
    status = load_target(state, error);
  if (status)
    fp4_cuda_close(device);
  device->info.compute_units = state->gpu.sm_count;
  device->info.cuda_context = state->context;
  return status;
}

void fp4_cuda_close(fp4_device *device) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  bool pushed = false;
  if (state->modules[0] && fp4_cuda_enter(state, &pushed, NULL) == FP4_OK) {
    for (int i = 0; i < FP4_CUDA_MAX_MODULES && state->modules[i]; i++)
      state->driver.module_unload(state->modules[i]);
    fp4_cuda_leave(state, pushed, FP4_OK);
  }
  if (state->retained_primary)
    state->driver.primary_release(state->device);
}
