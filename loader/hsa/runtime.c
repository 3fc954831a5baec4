/* Finding and starting the HSA runtime, and putting its errors into words. */
#include "state.h"

static const fp4_rocm_function functions[] = {
#define HSA_FUNCTION(result, name, parameters) {"hsa_" #name, offsetof(fp4_hsa_runtime, name)},
#include "interface.def"
    {0}};

static const char *const files[] = {"libhsa-runtime64.so.1", "/opt/rocm/lib/libhsa-runtime64.so.1", NULL};
static const fp4_library library = {"HSA runtime", files, fp4_rocm_gpu_signs};

fp4_status fp4_hsa_start(fp4_hsa_state *state, const fp4_device_desc *desc, fp4_device_info *info, fp4_error *error) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  const fp4_status status = fp4_rocm_load(&library, functions, desc, &state->hsa, error);
  if (status)
    return status;
  hsa_status_t result = hsa->init();
  if (result == HSA_STATUS_ERROR_OUT_OF_RESOURCES)
    return fp4_rocm_no_gpu(&library, FP4_ERROR_DRIVER,
                           "cannot use /dev/kfd (HSA_STATUS_ERROR_OUT_OF_RESOURCES); " FP4_ROCM_NEEDED, error);
  if (result)
    return fp4_hsa_check(state, result, "start", error);
  state->started = true;
  /* Shown, and never judged: a ROCr of any age says 1.1 if it was built without rocprofiler-register. */
  uint16_t major = 0;
  uint16_t minor = 0;
  result = hsa->system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &major);
  if (!result)
    result = hsa->system_get_info(HSA_SYSTEM_INFO_VERSION_MINOR, &minor);
  if (!result)
    result = hsa->system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &state->ticks_per_second);
  fp4_format(info->driver, sizeof info->driver, "HSA %d.%d", major, minor);
  return fp4_hsa_check(state, result, "describe itself", error);
}

/* A runtime leaves out the GPUs whose instruction set it does not know. */
fp4_status fp4_hsa_no_gpu(const fp4_hsa_state *state, fp4_error *error) {
  hsa_isa_t isa;
  if (state->hsa.isa_from_name("amdgcn-amd-amdhsa--gfx950", &isa) == HSA_STATUS_ERROR_INVALID_ISA_NAME)
    return fp4_rocm_no_gpu(&library, FP4_ERROR_OLD_DRIVER,
                           "is too old: it lists no GPU and does not know gfx950; " FP4_ROCM_NEEDED, error);
  return fp4_rocm_no_gpu(&library, FP4_ERROR_NO_DEVICE, "lists no GPU (ROCR_VISIBLE_DEVICES can hide them)", error);
}

fp4_status fp4_hsa_check(const fp4_hsa_state *state, hsa_status_t result, const char *doing, fp4_error *error) {
  if (!result)
    return FP4_OK;
  const char *text = NULL;
  if (state->hsa.status_string(result, &text) || !text)
    text = "an unknown error";
  return fp4_fail(error, result == HSA_STATUS_ERROR_OUT_OF_RESOURCES ? FP4_ERROR_OUT_OF_MEMORY : FP4_ERROR_DRIVER,
                  "the HSA runtime failed to %s (0x%x): %s", doing, result, text);
}
