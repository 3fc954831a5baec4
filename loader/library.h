/* Loading a vendor's driver library. FP4_ERROR_NO_DRIVER lets fp4_open take the CPU, so it is kept for a machine that
 * has neither the library nor the vendor's GPU. */
#ifndef FP4_LOADER_LIBRARY_H
#define FP4_LOADER_LIBRARY_H

#include "api/backend.h"

/* Both lists end with NULL. */
typedef struct fp4_library {
  const char *name;             /* "CUDA driver" */
  const char *const *files;     /* for dlopen, by preference */
  const char *const *gpu_signs; /* files that exist only where the vendor's GPU does */
} fp4_library;

/* The first of the signs that exists, or NULL. */
const char *fp4_gpu_sign(const fp4_library *library);

/* The error for a library that is missing or of no use, for the reason given. */
fp4_status fp4_no_library(const fp4_library *library, const char *reason, fp4_error *error);

/* A copy that the program has loaded comes first. The library stays loaded, as drivers have threads. */
fp4_status fp4_load_library(const fp4_library *library, void **handle, fp4_error *error);

#endif
