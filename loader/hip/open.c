/* Opening a HIP device, and making it the thread's current one for the length of a call. */
#include "state.h"

static const fp4_rocm_function functions[] = {
#define HIP_FUNCTION(result, name, parameters) {"hip" #name, offsetof(fp4_hip_runtime, name)},
#include "interface.def"
    {0}};

static const char *const files[] = {"libamdhip64.so.7", "libamdhip64.so", "libamdhip64.so.6",
                                    "/opt/rocm/lib/libamdhip64.so", NULL};
static const fp4_library library = {"HIP runtime", files, fp4_rocm_gpu_signs};

static fp4_status check(const fp4_hip_runtime *hip, hipError_t result, const char *doing, fp4_error *error) {
  if (!result)
    return FP4_OK;
  return fp4_fail(error, result == hipErrorOutOfMemory ? FP4_ERROR_OUT_OF_MEMORY : FP4_ERROR_DRIVER,
                  "the HIP runtime failed to %s: %s (%d)%s", doing, hip->GetErrorName(result), (int)result,
                  result == hipErrorInvalidHandle ? "; is the stream another GPU's?" : "");
}

fp4_hip_visit fp4_hip_begin(const fp4_device *device) {
  fp4_hip_visit visit = {&fp4_hip_state_of(device)->hip, device->info.index, device->info.index, hipSuccess};
  visit.result = visit.hip->GetDevice(&visit.theirs);
  if (!visit.result && visit.theirs != visit.ours)
    visit.result = visit.hip->SetDevice(visit.ours);
  return visit;
}

fp4_status fp4_hip_end(const fp4_hip_visit *visit, const char *doing, fp4_error *error) {
  if (visit->theirs != visit->ours)
    visit->hip->SetDevice(visit->theirs);
  return check(visit->hip, visit->result, doing, error);
}

static fp4_status choose_gpu(const fp4_hip_runtime *hip, const fp4_device_desc *desc, int *index, fp4_error *error) {
  int count = 0;
  hipError_t result = hip->GetDeviceCount(&count);
  if (result == hipErrorNoDevice)
    return fp4_rocm_no_gpu(&library, FP4_ERROR_NO_DEVICE,
                           "lists no GPU (HIP_VISIBLE_DEVICES can hide them, and " FP4_ROCM_NEEDED ")", error);
  *index = desc->index;
  if (!result && !desc->index && !(desc->flags & FP4_DEVICE_BY_INDEX))
    result = hip->GetDevice(index);
  if (!result && *index >= count)
    return fp4_fail(error, FP4_ERROR_NO_DEVICE, "there is no HIP GPU %d: the runtime lists %d", *index, count);
  return check(hip, result, "list its GPUs", error);
}

static fp4_status identify(const fp4_hip_runtime *hip, fp4_device_info *info, fp4_error *error) {
  hipDeviceProp_tR0600 gpu = {0};
  int version = 0;
  hipError_t result = hip->GetDevicePropertiesR0600(&gpu, info->index);
  if (!result)
    result = hip->RuntimeGetVersion(&version);
  if (result)
    return check(hip, result, "describe the GPU", error);
  size_t length = 0;
  while (gpu.gcnArchName[length] && gpu.gcnArchName[length] != ':')
    length++;
  gpu.gcnArchName[length] = '\0';
  fp4_format(info->name, sizeof info->name, "%s", gpu.name);
  fp4_format(info->driver, sizeof info->driver, "HIP %d.%d", version / 10000000, version / 100000 % 100);
  info->compute_units = gpu.multiProcessorCount;
  info->memory = (int64_t)gpu.totalGlobalMem;
  return fp4_rocm_accept_gpu(info, gpu.gcnArchName, error);
}

/* Every kernel is looked up now, so that the first call can be captured. */
static fp4_status load_code(fp4_device *device, fp4_error *error) {
  fp4_hip_state *state = fp4_hip_state_of(device);
  fp4_hip_visit visit = fp4_hip_begin(device);
  if (!visit.result)
    visit.result = state->hip.ModuleLoadData(&state->module, fp4_blob_gfx950);
  const bool loaded = !visit.result;
  for (int index = 0; index < fp4_hsa_kernel_count && !visit.result; index++)
    visit.result = state->hip.ModuleGetFunction(&state->kernels[index], state->module, fp4_hsa_kernels[index].name);
  if (loaded && visit.result)
    state->hip.ModuleUnload(state->module);
  return fp4_hip_end(&visit, "load the kernels", error);
}

fp4_status fp4_hip_open(fp4_device *device, const fp4_device_desc *desc, const fp4_target *const *targets,
                        size_t target_count, fp4_error *error) {
  (void)targets;
  (void)target_count;
  fp4_hip_runtime *hip = &fp4_hip_state_of(device)->hip;
  fp4_status status = fp4_rocm_load(&library, functions, desc, hip, error);
  if (!status)
    status = choose_gpu(hip, desc, &device->info.index, error);
  if (!status)
    status = identify(hip, &device->info, error);
  return status ? status : load_code(device, error);
}

void fp4_hip_close(fp4_device *device) {
  const fp4_hip_visit visit = fp4_hip_begin(device);
  if (!visit.result)
    visit.hip->ModuleUnload(fp4_hip_state_of(device)->module);
  fp4_hip_end(&visit, "close", NULL);
}
