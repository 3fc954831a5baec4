/* Finding the CUDA driver, and putting its errors into words. */
#define _POSIX_C_SOURCE 200809L
#include "driver.h"
#include "loader/library.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

/* The signs are those of a desktop or server, of Tegra, and of WSL. */
static const char *const files[] = {"libcuda.so.1", NULL};
static const char *const gpu_signs[] = {"/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu",
                                        "/usr/lib/wsl/lib/libcuda.so.1", NULL};
static const fp4_library libcuda = {"CUDA driver", files, gpu_signs};

typedef struct driver_function {
  const char *name;
  size_t offset;
  bool is_required;
} driver_function;

#define REQUIRED(member, name, parameters) {name, offsetof(fp4_cuda_driver, member), true},
#define OPTIONAL(member, name, parameters) {name, offsetof(fp4_cuda_driver, member), false},
static const driver_function functions[] = {FP4_CUDA_FUNCTIONS(REQUIRED) FP4_CUDA_OPTIONAL_FUNCTIONS(OPTIONAL)};

/* Returns the name of the first function that is missing, or NULL. */
static const char *resolve_all(fp4_cuda_driver *driver, void *(*resolve)(void *, const char *), void *source) {
  const char *missing = NULL;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    void *address = resolve(source, functions[i].name);
    memcpy((char *)driver + functions[i].offset, &address, sizeof address);
    if (!address && !missing && functions[i].is_required)
      missing = functions[i].name;
  }
  return missing;
}

static fp4_status check_version(fp4_cuda_driver *driver, bool is_callers, const char *missing, fp4_error *error) {
  if (!driver->driver_version && is_callers)
    return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no CUDA driver: resolve did not find cuDriverGetVersion");
  if (!driver->driver_version)
    return fp4_no_library(&libcuda, "cuDriverGetVersion was not found", error);
  const int result = driver->driver_version(&driver->version);
  if (result == CU_RESULT_STUB_LIBRARY)
    return fp4_no_library(&libcuda, "libcuda.so.1 is the toolkit's linking stub", error);
  if (result)
    return fp4_cuda_fail(driver, result, "give its version", error);
  if (missing)
    return fp4_fail(error, FP4_ERROR_OLD_DRIVER,
                    "the NVIDIA driver is too old: it supports CUDA %d.%d, and lacks the function %s",
                    driver->version / 1000, driver->version % 1000 / 10, missing);
  return FP4_OK;
}

/* A GPU that the user may open was hidden on purpose, as CUDA_VISIBLE_DEVICES does. */
static fp4_status explain_no_gpu(fp4_error *error) {
  const char *sign = fp4_gpu_sign(&libcuda);
  if (sign && access(sign, R_OK) != 0)
    return fp4_fail(error, FP4_ERROR_DRIVER, "this user may not open %s, the NVIDIA GPU's driver", sign);
  return fp4_fail(error, FP4_ERROR_NO_DEVICE, "the CUDA driver finds no GPU (CUDA_ERROR_NO_DEVICE)");
}

fp4_status fp4_cuda_load_driver(fp4_cuda_driver *driver, const fp4_device_desc *desc, fp4_error *error) {
  const char *missing = NULL;
  if (desc->resolve) {
    missing = resolve_all(driver, desc->resolve, desc->resolve_user);
  } else {
    void *library = NULL;
    const fp4_status loading = fp4_load_library(&libcuda, &library, error);
    if (loading)
      return loading;
    missing = resolve_all(driver, dlsym, library);
  }
  const fp4_status status = check_version(driver, desc->resolve != NULL, missing, error);
  /* An old driver with no GPU behind it is a machine without a GPU. */
  if ((status && status != FP4_ERROR_OLD_DRIVER) || !driver->init)
    return status;
  const int result = driver->init(0);
  if (result == CU_RESULT_NO_DEVICE)
    return explain_no_gpu(error);
  return status ? status : fp4_cuda_check(driver, result, "start", error);
}

fp4_status fp4_cuda_require_driver(const fp4_cuda_driver *driver, int oldest, const char *target, fp4_error *error) {
  if (driver->version >= oldest)
    return FP4_OK;
  const int release = oldest >= 13000 ? 580 : oldest >= 12090 ? 575 : 530;
  return fp4_fail(
      error, FP4_ERROR_OLD_DRIVER,
      "the NVIDIA driver is too old: it supports CUDA %d.%d, and this build's %s needs %d.%d (driver %d or later)",
      driver->version / 1000, driver->version % 1000 / 10, target, oldest / 1000, oldest % 1000 / 10, release);
}

fp4_status fp4_cuda_fail(const fp4_cuda_driver *driver, int result, const char *doing, fp4_error *error) {
  const char *name = NULL;
  if (!driver->error_name || driver->error_name(result, &name) || !name)
    name = "an unknown error";
  fp4_status status = result == CU_RESULT_OUT_OF_MEMORY ? FP4_ERROR_OUT_OF_MEMORY : FP4_ERROR_DRIVER;
  if (result == CU_RESULT_INVALID_CLUSTER_SIZE)
    status = FP4_ERROR_KERNEL; /* another may do */
  return fp4_fail(error, status, "the CUDA driver failed to %s: %s (%d)", doing, name, result);
}
