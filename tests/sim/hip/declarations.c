/* Prints what the loader and the stand-in assume of HIP. Built with -DVENDOR it reads AMD's headers instead, and then
 * compiles only if every prototype is theirs. */
#ifdef VENDOR
#include <hip/hip_runtime_api.h>
#else
#include "runtime.h"
#endif

#include <stddef.h>
#include <stdio.h>

#define HIP_FUNCTION(result, name, parameters) result hip##name parameters;
#include "loader/hip/interface.def"

#define TYPE(type) printf("%s takes %zu\n", #type, sizeof(type))
#define PROPERTY(name)                                                                                                 \
  printf("%s takes %zu at %zu\n", #name, sizeof((hipDeviceProp_tR0600){0}.name), offsetof(hipDeviceProp_tR0600, name))

int main(void) {
#define HIP_CONSTANT(name, value) printf("%s is %d\n", #name, (int)(name));
#include "loader/hip/interface.def"
#define HIP_CONSTANT(name, value) printf("%s is %d\n", #name, (int)(name));
#include "callers.def"
  TYPE(hipError_t), TYPE(hipMemcpyKind), TYPE(hipModule_t), TYPE(hipFunction_t), TYPE(hipStream_t), TYPE(hipEvent_t);
  TYPE(hipDeviceProp_tR0600), PROPERTY(name), PROPERTY(totalGlobalMem), PROPERTY(multiProcessorCount);
  PROPERTY(gcnArchName);
  return 0;
}
