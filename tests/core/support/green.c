#include "green.h"

#include "loader/cuda/driver.h"
#include "support.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { WITH_DEFAULT_STREAM = 1 };

void *find_in_cuda(const char *name) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  void *function = library ? dlsym(library, name) : NULL;
  if (!function) {
    printf("skipped: the driver has no %s\n", name);
    exit(EXIT_SKIPPED);
  }
  return function;
}

void check_cuda(int result, const char *name) {
  if (result)
    die("%s failed with CUresult %d", name, result);
}

partition make_partition(unsigned sm_count, unsigned flags) {
  cu_resource whole = {0};
  cu_resource part = {0};
  partition made = {0};
  unsigned parts = 1;
  void *description = NULL;
  CUDA(cuDeviceGetDevResource, (int, void *, int), 0, &whole, CU_RESOURCE_SM);
  CUDA(cuDevSmResourceSplitByCount, (void *, unsigned *, void *, void *, unsigned, unsigned), &part, &parts, &whole,
       NULL, flags, sm_count);
  CUDA(cuDevResourceGenerateDesc, (void **, void *, unsigned), &description, &part, 1);
  CUDA(cuGreenCtxCreate, (void **, void *, int, unsigned), &made.green, description, 0, WITH_DEFAULT_STREAM);
  CUDA(cuCtxFromGreenCtx, (void **, void *), &made.context, made.green);
  CUDA(cuGreenCtxStreamCreate, (void **, void *, unsigned, int), &made.stream, made.green, NON_BLOCKING, 0);
  made.sm_count = part.sm_count;
  return made;
}
