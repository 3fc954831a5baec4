/* Finding the CUDA driver, and putting its errors into words. */
#include "driver.h"

#include <dlfcn.h>
#include <string.h>

typedef struct driver_function {
  const char *name;
  size_t offset;
} driver_function;

#define LIST_FUNCTION(member, name, parameters) {name, offsetof(fp4_cuda_driver, member)},
static const driver_function functions[] = {FP4_CUDA_FUNCTIONS(LIST_FUNCTION)};

/* Returns the name of the first function that is missing, or NULL. */
static const char *resolve_all(fp4_cuda_driver *driver, void *(*resolve)(void *, const char *), void *source) {
  const char *missing = NULL;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    void *address = resolve(source, functions[i].name);
    memcpy((char *)driver + functions[i].offset, &address, sizeof address);
    if (!address && !missing)
      missing = functions[i].name;
  }
  return missing;
}

static fp4_status check_version(fp4_cuda_driver *driver, const char *missing, fp4_error *error) {
  if (!driver->driver_version)
    return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no CUDA driver: cuDriverGetVersion was not found");
  const int result = driver->driver_version(&driver->version);
  if (result == CU_RESULT_STUB_LIBRARY)
    return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no CUDA driver: libcuda.so.1 is the toolkit's linking stub");
  if (result)
    return fp4_cuda_fail(driver, result, "give its version", error);
  if (driver->version < FP4_CUDA_OLDEST_DRIVER)
    return fp4_fail(error, FP4_ERROR_OLD_DRIVER,
                    "the NVIDIA driver is too old: it supports CUDA %d.%d, and libfp4 needs 13.0 (driver 580 or later)",
                    driver->version / 1000, driver->version % 1000 / 10);
  if (missing)
    return fp4_fail(error, FP4_ERROR_OLD_DRIVER, "the CUDA driver lacks the function %s", missing);
  return FP4_OK;
}

fp4_status fp4_cuda_load_driver(fp4_cuda_driver *driver, const fp4_device_desc *desc, fp4_error *error) {
  const char *missing = NULL;
  if (desc->resolve) {
    missing = resolve_all(driver, desc->resolve, desc->resolve_user);
  } else {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
      return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no CUDA driver: %s", dlerror());
    missing = resolve_all(driver, dlsym, library);
  }
  const fp4_status status = check_version(driver, missing, error);
  /* An old driver with no GPU behind it is a machine without a GPU. */
  if (status == FP4_ERROR_NO_DRIVER || !driver->init)
    return status;
  const int result = driver->init(0);
  if (result == CU_RESULT_NO_DEVICE)
    return fp4_fail(error, FP4_ERROR_NO_DEVICE, "the CUDA driver finds no GPU (CUDA_ERROR_NO_DEVICE)");
  return status ? status : fp4_cuda_check(driver, result, "start", error);
}

fp4_status fp4_cuda_fail(const fp4_cuda_driver *driver, int result, const char *doing, fp4_error *error) {
  const char *name = NULL;
  if (!driver->error_name || driver->error_name(result, &name) || !name)
    name = "an unknown error";
  return fp4_fail(error, result == CU_RESULT_OUT_OF_MEMORY ? FP4_ERROR_OUT_OF_MEMORY : FP4_ERROR_DRIVER,
                  "the CUDA driver failed to %s: %s (%d)", doing, name, result);
}
