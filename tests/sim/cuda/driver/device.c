/* Start-up, devices and contexts. */
#define _GNU_SOURCE
#include "driver.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DEVICES = 16, CONTEXT_DEPTH = 64 };

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool settings_known;
static bool settings_valid;
static bool initialised;
static context primaries[MAX_DEVICES];
static _Thread_local context *stack[CONTEXT_DEPTH];
static _Thread_local int depth;

bool lock_driver(void) {
  pthread_mutex_lock(&mutex);
  if (!settings_known)
    settings_valid = read_settings();
  settings_known = true;
  return true;
}

void unlock_driver(const bool *held) {
  (void)held;
  pthread_mutex_unlock(&mutex);
}

result refuse(result code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("simulator: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  return code;
}

context *current_context(void) {
  return depth ? stack[depth - 1] : NULL;
}

result check_context(void) {
  if (!initialised)
    return NOT_INITIALIZED;
  if (!current_context() || !current_context()->references)
    return refuse(INVALID_CONTEXT, "no live context is current");
  return current_context()->failure;
}

static result check_device(int device) {
  LOCK_DRIVER;
  if (!initialised)
    return NOT_INITIALIZED;
  return device >= 0 && device < settings.device_count && device < MAX_DEVICES ? SUCCESS : INVALID_DEVICE;
}

EXPORT(cuInit, (unsigned flags)) {
  LOCK_DRIVER;
  if (flags || !settings_valid)
    return INVALID_VALUE;
  initialised = settings.device_count > 0;
  return initialised ? SUCCESS : NO_DEVICE;
}

EXPORT(cuDriverGetVersion, (int *version)) {
  LOCK_DRIVER;
  *version = settings.driver_version;
  return SUCCESS;
}

EXPORT(cuGetErrorName, (result code, const char **name)) {
#define NAMED(code)                                                                                                    \
  { code, "CUDA_ERROR_" #code }
  static const struct {
    result code;
    const char *name;
  } names[] = {{SUCCESS, "CUDA_SUCCESS"},
               NAMED(INVALID_VALUE),
               NAMED(OUT_OF_MEMORY),
               NAMED(NOT_INITIALIZED),
               NAMED(NO_DEVICE),
               NAMED(INVALID_DEVICE),
               NAMED(INVALID_IMAGE),
               NAMED(INVALID_CONTEXT),
               NAMED(NO_BINARY_FOR_GPU),
               NAMED(INVALID_PTX),
               NAMED(INVALID_HANDLE),
               NAMED(ILLEGAL_STATE),
               NAMED(NOT_FOUND),
               NAMED(LAUNCH_OUT_OF_RESOURCES),
               NAMED(LAUNCH_FAILED),
               NAMED(COOPERATIVE_LAUNCH_TOO_LARGE),
               NAMED(NOT_SUPPORTED),
               NAMED(STREAM_CAPTURE_UNSUPPORTED),
               NAMED(STREAM_CAPTURE_INVALIDATED),
               NAMED(INVALID_CLUSTER_SIZE)};
  *name = NULL;
  for (size_t i = 0; i < COUNT(names); i++)
    if (names[i].code == code)
      *name = names[i].name;
  return *name ? SUCCESS : INVALID_VALUE;
}

EXPORT(cuDeviceGetCount, (int *count)) {
  LOCK_DRIVER;
  *count = settings.device_count;
  return initialised ? SUCCESS : NOT_INITIALIZED;
}

EXPORT(cuDeviceGet, (int *device, int ordinal)) {
  *device = ordinal;
  return check_device(ordinal);
}

EXPORT(cuDeviceGetName, (char *name, int size, int device)) {
  result status = size > 0 ? check_device(device) : INVALID_VALUE;
  if (!status)
    snprintf(name, (size_t)size, "%s", settings.gpu.name);
  return status;
}

EXPORT(cuDeviceTotalMem_v2, (size_t * bytes, int device)) {
  *bytes = (size_t)settings.gpu.memory_gib << 30;
  return check_device(device);
}

EXPORT(cuDeviceGetAttribute, (int *value, int attribute, int device)) {
  result status = check_device(device);
  const gpu_model *gpu = &settings.gpu;
  const int known[][2] = {
      {1, 1024},                    /* threads per block */
      {8, SHARED_WITHOUT_OPT_IN},   /* shared memory per block */
      {10, LANES},                  /* warp size */
      {16, gpu->sm_count},          /* multiprocessors */
      {18, gpu->integrated},        /* integrated */
      {38, gpu->l2_bytes},          /* L2 cache */
      {39, gpu->threads_per_sm},    /* threads per SM */
      {75, gpu->capability / 10},   /* major */
      {76, gpu->capability % 10},   /* minor */
      {81, gpu->shared_per_sm},     /* shared memory per SM */
      {97, shared_per_block()},     /* the same per block, with opt-in */
      {106, gpu->blocks_per_sm},    /* blocks per SM */
      {111, RESERVED_SHARED},       /* reserved shared memory */
      {120, gpu->capability >= 90}, /* cluster launch */
  };
  for (size_t i = 0; !status && attribute != settings.failing_attribute && i < COUNT(known); i++) {
    if (known[i][0] == attribute) {
      *value = known[i][1];
      return SUCCESS;
    }
  }
  return status ? status : INVALID_VALUE;
}

EXPORT(cuDevicePrimaryCtxRetain, (context * *out, int device)) {
  LOCK_DRIVER;
  result status = check_device(device);
  if (status)
    return status;
  *out = &primaries[device];
  if (!primaries[device].references)
    primaries[device] = (context){.device = device, .primary = true};
  primaries[device].references++;
  return SUCCESS;
}

EXPORT(cuDevicePrimaryCtxRelease_v2, (int device)) {
  LOCK_DRIVER;
  result status = check_device(device);
  if (status)
    return status;
  if (!primaries[device].references)
    return refuse(INVALID_CONTEXT, "the primary context is released more often than it was retained");
  primaries[device].references--;
  return SUCCESS;
}

EXPORT(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *active)) {
  LOCK_DRIVER;
  result status = check_device(device);
  *flags = 0;
  *active = !status && primaries[device].references;
  return status;
}

EXPORT(cuCtxPushCurrent_v2, (context * c)) {
  if (!c || depth == CONTEXT_DEPTH)
    return INVALID_VALUE;
  stack[depth++] = c;
  return SUCCESS;
}

EXPORT(cuCtxPopCurrent_v2, (context * *out)) {
  if (!depth)
    return INVALID_CONTEXT;
  depth--;
  if (out)
    *out = stack[depth];
  return SUCCESS;
}

EXPORT(cuCtxSetCurrent, (context * c)) {
  depth -= depth > 0;
  return c ? cuCtxPushCurrent_v2(c) : SUCCESS;
}

EXPORT(cuCtxGetCurrent, (context * *out)) {
  LOCK_DRIVER;
  *out = current_context();
  return initialised ? SUCCESS : NOT_INITIALIZED;
}

EXPORT(cuCtxGetDevice, (int *device)) {
  if (!current_context())
    return INVALID_CONTEXT;
  *device = current_context()->device;
  return SUCCESS;
}

EXPORT(cuCtxCreate_v2, (context * *out, unsigned flags, int device)) {
  (void)flags;
  result status = check_device(device);
  if (status)
    return status;
  *out = must_allocate(sizeof **out);
  **out = (context){.device = device, .references = 1};
  return cuCtxPushCurrent_v2(*out);
}

EXPORT(cuCtxDestroy_v2, (context * c)) {
  if (!c || c->primary)
    return INVALID_CONTEXT;
  depth -= current_context() == c;
  free(c);
  return SUCCESS;
}

EXPORT(cuCtxSynchronize, (void)) {
  LOCK_DRIVER;
  result status = check_context();
  return status ? status : check_not_capturing();
}
