/* Opening an HSA device: choose the agent, find its memory, load every kernel and make the queue. */
#include "state.h"

#define USUAL_CU_COUNT 256
#define AGENT_NAME_SIZE 64

typedef struct agent_search {
  fp4_hsa_state *state;
  const fp4_device_desc *desc;
  int gpu_count;
  int index; /* of the chosen GPU; -1 until it is found */
} agent_search;

static hsa_status_t visit_agent(hsa_agent_t agent, void *data) {
  agent_search *search = data;
  const fp4_device_desc *desc = search->desc;
  uint32_t type = 0;
  const hsa_status_t result = search->state->hsa.agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
  if (result)
    return result;
  if (type == HSA_DEVICE_TYPE_CPU && !search->state->cpu.handle)
    search->state->cpu = agent;
  if (type != HSA_DEVICE_TYPE_GPU)
    return HSA_STATUS_SUCCESS;
  if (desc->hsa_agent ? desc->hsa_agent == agent.handle : desc->index == search->gpu_count) {
    search->state->agent = agent;
    search->index = search->gpu_count;
  }
  search->gpu_count++;
  return HSA_STATUS_SUCCESS;
}

static fp4_status choose_agent(agent_search *search, fp4_error *error) {
  const fp4_hsa_state *state = search->state;
  const hsa_status_t result = state->hsa.iterate_agents(visit_agent, search);
  if (result || search->index >= 0)
    return fp4_hsa_check(state, result, "list its agents", error);
  if (search->desc->hsa_agent)
    return fp4_fail(error, FP4_ERROR_ARGUMENT, "hsa_agent is not the handle of a GPU that the HSA runtime lists");
  if (!search->gpu_count)
    return fp4_hsa_no_gpu(state, error);
  return fp4_fail(error, FP4_ERROR_NO_DEVICE, "there is no HSA GPU %d: the runtime lists %d", search->desc->index,
                  search->gpu_count);
}

static fp4_status identify(fp4_hsa_state *state, fp4_device_info *info, fp4_error *error) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  char architecture[AGENT_NAME_SIZE + 1] = {0};
  const hsa_status_t result = hsa->agent_get_info(state->agent, HSA_AGENT_INFO_NAME, architecture);
  if (result)
    return fp4_hsa_check(state, result, "name the GPU", error);
  hsa->agent_get_info(state->agent, HSA_AMD_AGENT_INFO_PRODUCT_NAME, info->name);
  /* The count only steers the choice of tiles, so a guess is safe. */
  uint32_t cu_count = 0;
  if (hsa->agent_get_info(state->agent, HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, &cu_count) || !cu_count)
    cu_count = USUAL_CU_COUNT;
  info->compute_units = cu_count;
  info->hsa_agent = state->agent.handle;
  return fp4_rocm_accept_gpu(info, architecture, error);
}

typedef struct pool_search {
  const fp4_hsa_runtime *hsa;
  uint32_t flag;
  hsa_amd_memory_pool_t found;
} pool_search;

static hsa_status_t visit_pool(hsa_amd_memory_pool_t pool, void *data) {
  pool_search *search = data;
  const fp4_hsa_runtime *hsa = search->hsa;
  uint32_t segment = 0;
  hsa_status_t result = hsa->amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment);
  if (result || segment != HSA_AMD_SEGMENT_GLOBAL || search->found.handle)
    return result;
  uint32_t flags = 0;
  bool allocates = false;
  result = hsa->amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
  if (!result)
    result = hsa->amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED, &allocates);
  if (allocates && (flags & search->flag))
    search->found = pool;
  return result;
}

static fp4_status find_pool(const fp4_hsa_state *state, hsa_agent_t agent, uint32_t flag, const char *purpose,
                            hsa_amd_memory_pool_t *pool, fp4_error *error) {
  pool_search search = {.hsa = &state->hsa, .flag = flag};
  const hsa_status_t result = state->hsa.amd_agent_iterate_memory_pools(agent, visit_pool, &search);
  *pool = search.found;
  if (!result && !pool->handle)
    return fp4_fail(error, FP4_ERROR_DRIVER, "the HSA runtime offers no memory pool for %s", purpose);
  return fp4_hsa_check(state, result, "list its memory pools", error);
}

static fp4_status find_memory(fp4_hsa_state *state, fp4_device_info *info, fp4_error *error) {
  const fp4_status status = find_pool(state, state->agent, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
                                      "the GPU's own memory", &state->device_pool, error);
  if (status)
    return status;
  size_t bytes = 0;
  if (!state->hsa.amd_memory_pool_get_info(state->device_pool, HSA_AMD_MEMORY_POOL_INFO_SIZE, &bytes))
    info->memory = (int64_t)bytes;
  return find_pool(state, state->cpu, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT, "kernel arguments",
                   &state->host_pool, error);
}

static fp4_status load_code(fp4_hsa_state *state, fp4_error *error) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  hsa_status_t result =
      hsa->code_object_reader_create_from_memory(fp4_blob_gfx950, fp4_rocm_code_size(), &state->reader);
  if (!result)
    result =
        hsa->executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &state->executable);
  if (!result)
    result = hsa->executable_load_agent_code_object(state->executable, state->agent, state->reader, NULL, NULL);
  if (!result)
    result = hsa->executable_freeze(state->executable, NULL);
  return fp4_hsa_check(state, result, "load the kernels", error);
}

static fp4_status find_kernel(fp4_hsa_state *state, int index, fp4_error *error) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  const char *name = fp4_hsa_kernels[index].name;
  fp4_hsa_loaded_kernel *kernel = &state->kernels[index];
  char text[128];
  fp4_format(text, sizeof text, "%s.kd", name);
  hsa_executable_symbol_t symbol = {0};
  uint32_t argument_bytes = 0;
  uint32_t scratch_bytes = 0;
  const struct {
    hsa_executable_symbol_info_t attribute;
    void *value;
  } queries[] = {{HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel->object},
                 {HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE, &kernel->fixed_lds},
                 {HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE, &argument_bytes},
                 {HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE, &scratch_bytes}};
  hsa_status_t result = hsa->executable_get_symbol_by_name(state->executable, text, &state->agent, &symbol);
  for (size_t i = 0; i < sizeof queries / sizeof *queries && !result; i++)
    result = hsa->executable_symbol_get_info(symbol, queries[i].attribute, queries[i].value);
  if (!result && (argument_bytes != fp4_hsa_kernels[index].argument_bytes || scratch_bytes))
    return fp4_fail(error, FP4_ERROR_KERNEL, "the kernel %s asks for scratch memory, or other arguments than listed",
                    name);
  fp4_format(text, sizeof text, "find the kernel %s", name);
  return fp4_hsa_check(state, result, text, error);
}

static fp4_status open_in_steps(fp4_device *device, const fp4_device_desc *desc, fp4_error *error) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  agent_search search = {.state = state, .desc = desc, .index = -1};
  fp4_status status = fp4_hsa_start(state, desc, &device->info, error);
  if (!status)
    status = choose_agent(&search, error);
  if (!status)
    status = identify(state, &device->info, error);
  if (!status)
    status = find_memory(state, &device->info, error);
  if (!status)
    status = load_code(state, error);
  for (int index = 0; index < fp4_hsa_kernel_count && !status; index++)
    status = find_kernel(state, index, error);
  if (!status)
    status = fp4_hsa_watch_for_faults(state, error);
  device->info.index = search.index;
  return status ? status : fp4_hsa_open_queue(state, error);
}

/* The back end has one target, and is linked only through it. */
fp4_status fp4_hsa_open(fp4_device *device, const fp4_device_desc *desc, const fp4_target *const *targets,
                        size_t target_count, fp4_error *error) {
  (void)targets;
  (void)target_count;
  const fp4_status status = open_in_steps(device, desc, error);
  if (status)
    fp4_hsa_close(device);
  return status;
}

void fp4_hsa_close(fp4_device *device) {
  fp4_hsa_state *state = fp4_hsa_state_of(device);
  /* Work that was only held up may yet run, and needs its code and arguments. */
  if (!state->started || (state->queue && atomic_load(state->fault) == FP4_HSA_STALLED))
    return;
  fp4_hsa_close_queue(state);
  if (state->executable.handle)
    state->hsa.executable_destroy(state->executable);
  if (state->reader.handle)
    state->hsa.code_object_reader_destroy(state->reader);
  state->hsa.shut_down();
  state->started = false;
}
