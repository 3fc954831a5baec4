/* The part of the CUDA driver's binary interface that the loader uses. Handles are plain pointers. */
#ifndef FP4_CUDA_DRIVER_H
#define FP4_CUDA_DRIVER_H

#include "api/backend.h"

enum {
  CU_RESULT_OUT_OF_MEMORY = 2,
  CU_RESULT_STUB_LIBRARY = 34,
  CU_RESULT_NO_DEVICE = 100,
  CU_RESULT_INVALID_CLUSTER_SIZE = 912,

  CU_STREAM_NON_BLOCKING = 1,
  CU_CAPTURE_THREAD_LOCAL = 1,

  CU_RESOURCE_SM = 1,
  CU_AFFINITY_SM_COUNT = 0,

  CU_DEVICE_SHARED_PER_BLOCK = 8,
  CU_DEVICE_SM_COUNT = 16,
  CU_DEVICE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_CAPABILITY_MINOR = 76,
  CU_DEVICE_SHARED_PER_SM = 81,
  CU_DEVICE_SHARED_PER_BLOCK_OPT_IN = 97,

  CU_FUNCTION_MAX_DYNAMIC_SHARED = 8,
  CU_FUNCTION_SHARED_PERCENT = 9,

  CU_LAUNCH_CLUSTER_DIMENSION = 4,
  CU_LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,

  CU_TENSOR_U8 = 0,
  CU_TENSOR_U16 = 1,
  CU_TENSOR_U32 = 2,
  CU_TENSOR_U64 = 4,
  CU_TENSOR_U4_PADDED = 14
};

typedef struct cu_launch_attribute {
  int id;
  _Alignas(8) unsigned value[16];
} cu_launch_attribute;

typedef struct cu_launch_config {
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  void *stream;
  cu_launch_attribute *attributes;
  unsigned attribute_count;
} cu_launch_config;

typedef struct cu_resource {
  int type;
  unsigned char internal[92];
  unsigned sm_count;
  unsigned char spare[44];
} cu_resource;

typedef struct cu_affinity {
  int type;
  unsigned sm_count;
} cu_affinity;

/* X(member, exported name, parameters). Each returns a CUresult. */
#define FP4_CUDA_FUNCTIONS(X)                                                                                          \
  X(driver_version, "cuDriverGetVersion", (int *))                                                                     \
  X(init, "cuInit", (unsigned))                                                                                        \
  X(error_name, "cuGetErrorName", (int, const char **))                                                                \
  X(device_count, "cuDeviceGetCount", (int *))                                                                         \
  X(device_get, "cuDeviceGet", (int *, int))                                                                           \
  X(device_name, "cuDeviceGetName", (char *, int, int))                                                                \
  X(device_attribute, "cuDeviceGetAttribute", (int *, int, int))                                                       \
  X(device_memory, "cuDeviceTotalMem_v2", (size_t *, int))                                                             \
  X(primary_retain, "cuDevicePrimaryCtxRetain", (void **, int))                                                        \
  X(primary_release, "cuDevicePrimaryCtxRelease_v2", (int))                                                            \
  X(context_current, "cuCtxGetCurrent", (void **))                                                                     \
  X(context_push, "cuCtxPushCurrent_v2", (void *))                                                                     \
  X(context_pop, "cuCtxPopCurrent_v2", (void **))                                                                      \
  X(context_device, "cuCtxGetDevice", (int *))                                                                         \
  X(module_load, "cuModuleLoadData", (void **, const void *))                                                          \
  X(module_unload, "cuModuleUnload", (void *))                                                                         \
  X(module_function, "cuModuleGetFunction", (void **, void *, const char *))                                           \
  X(function_set, "cuFuncSetAttribute", (void *, int, int))                                                            \
  X(launch, "cuLaunchKernelEx", (const cu_launch_config *, void *, void **, void **))                                  \
  X(encode_tiled, "cuTensorMapEncodeTiled",                                                                            \
    (void *, int, uint32_t, const void *, const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *, int, \
     int, int, int))                                                                                                   \
  X(alloc, "cuMemAlloc_v2", (void **, size_t))                                                                         \
  X(free, "cuMemFree_v2", (void *))                                                                                    \
  X(upload, "cuMemcpyHtoDAsync_v2", (void *, const void *, size_t, void *))                                            \
  X(download, "cuMemcpyDtoHAsync_v2", (void *, const void *, size_t, void *))                                          \
  X(stream_wait, "cuStreamSynchronize", (void *))                                                                      \
  X(event_create, "cuEventCreate", (void **, unsigned))                                                                \
  X(event_destroy, "cuEventDestroy_v2", (void *))                                                                      \
  X(event_record, "cuEventRecord", (void *, void *))                                                                   \
  X(event_wait, "cuEventSynchronize", (void *))                                                                        \
  X(event_elapsed, "cuEventElapsedTime", (float *, void *, void *))

/* These may be NULL: an older driver lacks some, and a caller's resolver need not know them. */
#define FP4_CUDA_OPTIONAL_FUNCTIONS(X)                                                                                 \
  X(stream_create, "cuStreamCreate", (void **, unsigned))                                                              \
  X(stream_destroy, "cuStreamDestroy_v2", (void *))                                                                    \
  X(capture_begin, "cuStreamBeginCapture_v2", (void *, int))                                                           \
  X(capture_end, "cuStreamEndCapture", (void *, void **))                                                              \
  X(graph_instantiate, "cuGraphInstantiateWithFlags", (void **, void *, unsigned long long))                           \
  X(graph_destroy, "cuGraphDestroy", (void *))                                                                         \
  X(executable_launch, "cuGraphLaunch", (void *, void *))                                                              \
  X(executable_destroy, "cuGraphExecDestroy", (void *))                                                                \
  X(context_resource, "cuCtxGetDevResource", (void *, cu_resource *, int))                                             \
  X(context_affinity, "cuCtxGetExecAffinity", (cu_affinity *, int))                                                    \
  X(largest_cluster, "cuOccupancyMaxPotentialClusterSize", (int *, void *, const cu_launch_config *))

typedef struct fp4_cuda_driver {
  int version;
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator
#define DECLARE_FUNCTION(member, name, parameters) int(*member) parameters;
  FP4_CUDA_FUNCTIONS(DECLARE_FUNCTION)
  FP4_CUDA_OPTIONAL_FUNCTIONS(DECLARE_FUNCTION)
#undef DECLARE_FUNCTION
} fp4_cuda_driver;

/* Finds the functions, and initialises the driver, which then stays loaded: it has threads. */
fp4_status fp4_cuda_load_driver(fp4_cuda_driver *driver, const fp4_device_desc *desc, fp4_error *error);

/* `oldest` is a CUDA version, such as 12090. */
fp4_status fp4_cuda_require_driver(const fp4_cuda_driver *driver, int oldest, const char *target, fp4_error *error);

/* The error for a failed CUresult; `doing` finishes the sentence "the CUDA driver failed to ...". */
fp4_status fp4_cuda_fail(const fp4_cuda_driver *driver, int result, const char *doing, fp4_error *error);

static inline fp4_status fp4_cuda_check(const fp4_cuda_driver *driver, int result, const char *doing,
                                        fp4_error *error) {
  return result ? fp4_cuda_fail(driver, result, doing, error) : FP4_OK;
}

#endif
