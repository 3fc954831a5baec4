/* Finding and starting the HSA runtime, and putting its errors into words. */
#define _POSIX_C_SOURCE 200809L
#include "state.h"

#include <dlfcn.h>
#include <unistd.h>

#define KERNEL_DRIVER "/dev/kfd"
#define NEEDED_RUNTIME "gfx950 needs ROCm 7.0 or later"
/* Only explains a failure: a runtime that lists the GPU and loads the code is used whatever its version. */
#define ROCM_7_MINOR_VERSION 18

typedef struct runtime_function {
  const char *name;
  size_t offset;
} runtime_function;

static const runtime_function functions[] = {
#define HSA_FUNCTION(result, name, parameters) {"hsa_" #name, offsetof(fp4_hsa_runtime, name)},
#include "interface.def"
};

/* The kernel driver makes its device file only where it has found an AMD GPU. */
static bool machine_has_gpu(void) {
  return access(KERNEL_DRIVER, F_OK) == 0;
}

static fp4_status resolve_all(fp4_hsa_runtime *hsa, void *(*resolve)(void *, const char *), void *source,
                              fp4_error *error) {
  if (!resolve(source, "hsa_init"))
    return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no HSA runtime: hsa_init was not found");
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    void *address = resolve(source, functions[i].name);
    if (!address)
      return fp4_fail(error, FP4_ERROR_OLD_DRIVER, "the HSA runtime lacks the function %s; " NEEDED_RUNTIME,
                      functions[i].name);
    memcpy((char *)hsa + functions[i].offset, &address, sizeof address);
  }
  return FP4_OK;
}

static fp4_status load(fp4_hsa_runtime *hsa, const fp4_device_desc *desc, fp4_error *error) {
  if (desc->resolve)
    return resolve_all(hsa, desc->resolve, desc->resolve_user, error);
  const int mode = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  void *library = dlopen("libhsa-runtime64.so.1", mode);
  if (library)
    return resolve_all(hsa, dlsym, library, error);
  if (machine_has_gpu())
    return fp4_fail(error, FP4_ERROR_DRIVER,
                    "there is an AMD GPU, but no HSA runtime (is /opt/rocm/lib on the library path?): %s", dlerror());
  return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no HSA runtime: %s", dlerror());
}

static fp4_status explain_failed_start(const fp4_hsa_state *state, hsa_status_t result, fp4_error *error) {
  if (result != HSA_STATUS_ERROR_OUT_OF_RESOURCES)
    return fp4_hsa_check(state, result, "start", error);
  if (!machine_has_gpu())
    return fp4_fail(error, FP4_ERROR_NO_DEVICE, "the HSA runtime finds no AMD GPU: there is no " KERNEL_DRIVER);
  if (access(KERNEL_DRIVER, R_OK | W_OK) != 0)
    return fp4_fail(error, FP4_ERROR_DRIVER,
                    "this user may not open " KERNEL_DRIVER ", the AMD GPU's driver; join the group `render`");
  return fp4_fail(error, FP4_ERROR_DRIVER,
                  "the HSA runtime cannot use " KERNEL_DRIVER " (HSA_STATUS_ERROR_OUT_OF_RESOURCES); " NEEDED_RUNTIME);
}

fp4_status fp4_hsa_start(fp4_hsa_state *state, const fp4_device_desc *desc, fp4_error *error) {
  const fp4_hsa_runtime *hsa = &state->hsa;
  const fp4_status status = load(&state->hsa, desc, error);
  if (status)
    return status;
  hsa_status_t result = hsa->init();
  if (result)
    return explain_failed_start(state, result, error);
  state->started = true;
  result = hsa->system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &state->version[0]);
  if (!result)
    result = hsa->system_get_info(HSA_SYSTEM_INFO_VERSION_MINOR, &state->version[1]);
  if (!result)
    result = hsa->system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &state->ticks_per_second);
  return fp4_hsa_check(state, result, "describe itself", error);
}

bool fp4_hsa_runtime_is_old(const fp4_hsa_state *state) {
  return state->version[0] == 1 && state->version[1] < ROCM_7_MINOR_VERSION;
}

fp4_status fp4_hsa_refuse_old_runtime(const fp4_hsa_state *state, const char *symptom, fp4_error *error) {
  return fp4_fail(error, FP4_ERROR_OLD_DRIVER, "the HSA runtime, version %d.%d, is too old: it %s, and " NEEDED_RUNTIME,
                  state->version[0], state->version[1], symptom);
}

/* A runtime leaves out the GPUs that it does not know. */
fp4_status fp4_hsa_no_gpu(const fp4_hsa_state *state, fp4_error *error) {
  if (fp4_hsa_runtime_is_old(state) && machine_has_gpu())
    return fp4_hsa_refuse_old_runtime(state, "does not list this machine's GPU", error);
  return fp4_fail(error, FP4_ERROR_NO_DEVICE, "the HSA runtime lists no GPU (ROCR_VISIBLE_DEVICES can hide them)");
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
