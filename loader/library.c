#define _POSIX_C_SOURCE 200809L
#include "library.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

const char *fp4_gpu_sign(const fp4_library *library) {
  const char *const *sign = library->gpu_signs;
  while (*sign && access(*sign, F_OK) != 0)
    sign++;
  return *sign;
}

fp4_status fp4_no_library(const fp4_library *library, const char *reason, fp4_error *error) {
  const char *sign = fp4_gpu_sign(library);
  if (sign)
    return fp4_fail(error, FP4_ERROR_DRIVER, "there is a GPU (%s), but no %s: %s", sign, library->name, reason);
  return fp4_fail(error, FP4_ERROR_NO_DRIVER, "no %s: %s", library->name, reason);
}

/* musl's dlopen refuses such a program. glibc's loads a second libc, and the driver then crashes. */
static bool program_is_static(void) {
  void *program = dlopen(NULL, RTLD_LAZY);
  return !program || !dlsym(program, "malloc");
}

/* A library that is there but lacks another draws much the same complaint, about that other. */
static bool says_not_found(const char *complaint, const char *file) {
  return strstr(complaint, file) && strstr(complaint, strerror(ENOENT)) && !strstr(complaint, "needed by");
}

fp4_status fp4_load_library(const fp4_library *library, void **handle, fp4_error *error) {
  if (program_is_static())
    return fp4_no_library(library, "a program linked with -static cannot load it; link libc dynamically", error);
  const int mode = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  *handle = NULL;
  for (const char *const *file = library->files; *file && !*handle; file++)
    *handle = dlopen(*file, mode | RTLD_NOLOAD);
  fp4_error absence = {0};
  for (const char *const *file = library->files; *file && !*handle; file++) {
    *handle = dlopen(*file, mode);
    const char *complaint = *handle ? NULL : dlerror();
    if (complaint && !says_not_found(complaint, *file))
      return fp4_fail(error, FP4_ERROR_DRIVER, "the %s is there, but does not load: %s", library->name, complaint);
    if (complaint && file == library->files)
      fp4_format(absence.message, sizeof absence.message, "%s", complaint);
  }
  return *handle ? FP4_OK : fp4_no_library(library, absence.message, error);
}
