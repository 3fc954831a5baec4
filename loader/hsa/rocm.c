/* Finding one of ROCm's libraries, and judging the machine and its GPU. */
#define _POSIX_C_SOURCE 200809L
#include "rocm.h"

#include <dlfcn.h>
#include <unistd.h>

#define KERNEL_DRIVER "/dev/kfd"
#define ARCHITECTURE "gfx950"
#define LDS_BYTES (160 * 1024)

/* The kernel driver makes its device file only where it has found an AMD GPU. */
const char *const fp4_rocm_gpu_signs[] = {KERNEL_DRIVER, NULL};

fp4_status fp4_rocm_load(const fp4_library *library, const fp4_rocm_function *functions, const fp4_device_desc *desc,
                         void *table, fp4_error *error) {
  void *source = desc->resolve_user;
  const fp4_status status = desc->resolve ? FP4_OK : fp4_load_library(library, &source, error);
  for (const fp4_rocm_function *function = functions; !status && function->name; function++) {
    void *address = (desc->resolve ? desc->resolve : dlsym)(source, function->name);
    if (!address && function == functions)
      return fp4_no_library(library, "its functions were not found", error);
    if (!address)
      return fp4_fail(error, FP4_ERROR_OLD_DRIVER, "the %s lacks the function %s; " FP4_ROCM_NEEDED, library->name,
                      function->name);
    memcpy((char *)table + function->offset, &address, sizeof address);
  }
  return status;
}

fp4_status fp4_rocm_no_gpu(const fp4_library *library, fp4_status status, const char *symptom, fp4_error *error) {
  if (!fp4_gpu_sign(library))
    return fp4_fail(error, FP4_ERROR_NO_DEVICE, "the %s finds no AMD GPU: there is no " KERNEL_DRIVER, library->name);
  if (access(KERNEL_DRIVER, R_OK | W_OK) != 0)
    return fp4_fail(error, FP4_ERROR_DRIVER,
                    "this user may not open " KERNEL_DRIVER ", the AMD GPU's driver; join the group `render`");
  return fp4_fail(error, status, "the %s %s", library->name, symptom);
}

fp4_status fp4_rocm_accept_gpu(fp4_device_info *info, const char *architecture, fp4_error *error) {
  if (!info->name[0])
    fp4_format(info->name, sizeof info->name, "AMD GPU");
  if (strcmp(architecture, ARCHITECTURE) != 0)
    return fp4_fail(error, FP4_ERROR_UNKNOWN_GPU,
                    "libfp4 has no kernels for %s (%s); of AMD's GPUs it knows " ARCHITECTURE " (MI350X and MI355X)",
                    info->name, architecture);
  if (!fp4_rocm_code_size())
    return fp4_fail(error, FP4_ERROR_TARGET_LEFT_OUT,
                    "this build of libfp4 leaves out " ARCHITECTURE "; install LLVM 22 with tools/setup.sh, and build "
                    "with FP4_TARGETS=" ARCHITECTURE " or FP4_TARGETS=all");
  info->shared_memory = (int64_t)LDS_BYTES;
  fp4_format(info->architecture, sizeof info->architecture, ARCHITECTURE);
  fp4_format(info->target, sizeof info->target, ARCHITECTURE);
  return FP4_OK;
}
