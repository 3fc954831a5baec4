/* Finding one of ROCm's libraries, and judging the machine and its GPU. */
#define _POSIX_C_SOURCE 200809L
#include "rocm.h"

#include <dlfcn.h>
#include <unistd.h>

#define KERNEL_DRIVER "/dev/kfd"
#define ARCHITECTURE "gfx950"
#define LDS_BYTES (160 * 1024)

/* The kernel driver makes its device file only where it has found an AMD GPU. */
static bool machine_has_gpu(void) {
  return access(KERNEL_DRIVER, F_OK) == 0;
}

static fp4_status resolve_all(const fp4_rocm_library *library, void *(*resolve)(void *, const char *), void *source,
                              void *table, fp4_error *error) {
  for (const fp4_rocm_function *function = library->functions; function->name; function++) {
    void *address = resolve(source, function->name);
    if (!address && function == library->functions)
      return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no %s runtime: %s was not found", library->name, function->name);
    if (!address)
      return fp4_fail(error, FP4_ERROR_OLD_DRIVER, "the %s runtime lacks the function %s; " FP4_ROCM_NEEDED,
                      library->name, function->name);
    memcpy((char *)table + function->offset, &address, sizeof address);
  }
  return FP4_OK;
}

/* A copy that the program has loaded comes first, as its streams mean nothing to another. */
fp4_status fp4_rocm_load(const fp4_rocm_library *library, const fp4_device_desc *desc, void *table, fp4_error *error) {
  if (desc->resolve)
    return resolve_all(library, desc->resolve, desc->resolve_user, table, error);
  const int mode = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  void *handle = NULL;
  for (const char *const *file = library->files; *file && !handle; file++)
    handle = dlopen(*file, mode | RTLD_NOLOAD);
  fp4_error first_failure = {0};
  for (const char *const *file = library->files; *file && !handle; file++) {
    handle = dlopen(*file, mode);
    if (!handle && file == library->files)
      fp4_format(first_failure.message, sizeof first_failure.message, "%s", dlerror());
  }
  if (handle)
    return resolve_all(library, dlsym, handle, table, error);
  if (machine_has_gpu())
    return fp4_fail(error, FP4_ERROR_DRIVER,
                    "there is an AMD GPU, but no %s runtime (is /opt/rocm/lib on the library path?): %s", library->name,
                    first_failure.message);
  return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no %s runtime: %s", library->name, first_failure.message);
}

fp4_status fp4_rocm_no_gpu(const char *runtime, fp4_status status, const char *symptom, fp4_error *error) {
  if (!machine_has_gpu())
    return fp4_fail(error, FP4_ERROR_NO_DEVICE, "the %s runtime finds no AMD GPU: there is no " KERNEL_DRIVER, runtime);
  if (access(KERNEL_DRIVER, R_OK | W_OK) != 0)
    return fp4_fail(error, FP4_ERROR_DRIVER,
                    "this user may not open " KERNEL_DRIVER ", the AMD GPU's driver; join the group `render`");
  return fp4_fail(error, status, "the %s runtime %s", runtime, symptom);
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
