/* For a benchmark build: makes the library take an H100 for an sm_80 GPU, with the H100's SMs and shared memory. It is
 * linked with --wrap=fp4_cuda_load_driver, and with sm_80's PTX assembled for sm_90. */
#include "loader/cuda/driver.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
fp4_status __real_fp4_cuda_load_driver(fp4_cuda_driver *driver, const fp4_device_desc *desc, fp4_error *error);
fp4_status __wrap_fp4_cuda_load_driver(fp4_cuda_driver *driver, const fp4_device_desc *desc, fp4_error *error);

static int (*true_attribute)(int *value, int attribute, int device);

static int disguised_attribute(int *value, int attribute, int device) {
  const int result = true_attribute(value, attribute, device);
  if (!result && attribute == CU_DEVICE_CAPABILITY_MAJOR && *value == 9)
    *value = 8;
  return result;
}

fp4_status __wrap_fp4_cuda_load_driver(fp4_cuda_driver *driver, const fp4_device_desc *desc, fp4_error *error) {
  const fp4_status status = __real_fp4_cuda_load_driver(driver, desc, error);
  if (status)
    return status;
  true_attribute = driver->device_attribute;
  driver->device_attribute = disguised_attribute;
  return FP4_OK;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
