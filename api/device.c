/* Opening a device, asking about it, and the memory helpers. */
#include "check.h"
#include "cpu/cpu.h"

#include <string.h>

_Static_assert(sizeof(fp4_device) <= FP4_DEVICE_MAX_SIZE, "callers keep devices in static storage");

/* It depends on the address, so that a device that was moved counts as closed. */
static uint64_t open_mark(const fp4_device *device) {
  return 0x6C69626670342E31U ^ (uintptr_t)device;
}

static bool is_open(const fp4_device *device) {
  return device && (uintptr_t)device % _Alignof(fp4_device) == 0 && device->open_mark == open_mark(device);
}

fp4_status fp4_check_device(const fp4_device *device, fp4_error *error) {
  FP4_REQUIRE(device, "device is NULL");
  FP4_REQUIRE(is_open(device), "the device is not open, or was moved after fp4_open");
  return FP4_OK;
}

size_t fp4_device_size(void) {
  return sizeof(fp4_device);
}

/* ---- Opening ---- */

typedef struct target_list {
  const fp4_target *const *targets;
  size_t count;
} target_list;

static fp4_status claim_storage(fp4_device *device, size_t size, fp4_error *error) {
  FP4_REQUIRE(device, "device is NULL");
  FP4_REQUIRE((uintptr_t)device % _Alignof(fp4_device) == 0, "device is not aligned to %zu bytes",
              _Alignof(fp4_device));
  if (size >= sizeof device->open_mark)
    memset(device, 0, sizeof device->open_mark);
  FP4_REQUIRE(size >= sizeof *device, "device_size is %zu; a device takes %zu bytes", size, sizeof *device);
  return FP4_OK;
}

static fp4_status prepare_request(fp4_device_desc *request, fp4_error *error) {
  FP4_CHECK(fp4_check_range("backend", (int)request->backend, FP4_AUTO, FP4_HIP, error));
  FP4_CHECK(fp4_check_range("index", request->index, 0, INT32_MAX, error));
  FP4_REQUIRE(!(request->flags & ~(uint64_t)FP4_DEVICE_BY_INDEX), "flags is %zu, which has unknown bits",
              (size_t)request->flags);
  FP4_REQUIRE(!request->resolve || request->backend != FP4_AUTO, "resolve is set, so backend must be too");
  if (request->backend == FP4_AUTO && request->cuda_context)
    request->backend = FP4_CUDA;
  if (request->backend == FP4_AUTO && request->hsa_agent)
    request->backend = FP4_HSA;
  FP4_REQUIRE(!request->cuda_context || request->backend == FP4_CUDA,
              "cuda_context is set, but the back end is not CUDA");
  FP4_REQUIRE(!request->hsa_agent || request->backend == FP4_HSA, "hsa_agent is set, but the back end is not HSA");
  return FP4_OK;
}

static fp4_status check_targets(target_list list, fp4_error *error) {
  FP4_REQUIRE(list.targets || !list.count, "targets is NULL");
  for (size_t i = 0; i < list.count; i++)
    FP4_REQUIRE(list.targets[i], "targets[%zu] is NULL", i);
  return FP4_OK;
}

/* A GPU back end is reached only through its targets, so that it is linked only with them. */
static const fp4_backend_ops *find_backend(fp4_backend backend, target_list list) {
  if (backend == FP4_CPU)
    return &fp4_cpu_ops;
  for (size_t i = 0; i < list.count; i++) {
    const fp4_target *target = list.targets[i];
    if (target->ops->backend == backend)
      return target->ops;
    if (target->other_ops && target->other_ops->backend == backend)
      return target->other_ops;
  }
  return NULL;
}

static fp4_status open_backend(fp4_device *device, fp4_device_desc request, fp4_backend backend, target_list list,
                               fp4_error *error) {
  static const char *const names[] = {[FP4_CUDA] = "CUDA", [FP4_HSA] = "HSA", [FP4_HIP] = "HIP"};
  const fp4_backend_ops *ops = find_backend(backend, list);
  if (!ops)
    return fp4_fail(error, FP4_ERROR_TARGET_LEFT_OUT,
                    "no %s target is linked; list one in fp4_open_targets, or call fp4_open", names[backend]);
  memset(device, 0, sizeof *device);
  device->ops = ops;
  request.backend = backend;
  FP4_CHECK(ops->open(device, &request, list.targets, list.count, error));
  device->info.size = sizeof device->info;
  device->info.backend = backend;
  device->open_mark = open_mark(device);
  return FP4_OK;
}

/* The GPU may be one that the user never meant, such as a laptop's integrated one. A long cause makes way for that. */
static fp4_status refuse_present_gpu(fp4_error *cause, fp4_error *error) {
  static const char way_out[] = ". To use the CPU, choose FP4_CPU (fp4run --device cpu)";
  cause->message[sizeof cause->message - sizeof way_out] = '\0';
  return fp4_fail(error, cause->status, "%s%s", cause->message, way_out);
}

static fp4_status open_first_present(fp4_device *device, fp4_device_desc request, target_list list, fp4_error *error) {
  for (fp4_backend backend = FP4_CUDA; backend <= FP4_HSA; backend++) {
    if (!find_backend(backend, list))
      continue;
    fp4_error cause = {0};
    fp4_status status = open_backend(device, request, backend, list, &cause);
    if (status == FP4_OK)
      return FP4_OK;
    if (status != FP4_ERROR_NO_DRIVER && status != FP4_ERROR_NO_DEVICE)
      return refuse_present_gpu(&cause, error);
  }
  if (request.index > 0)
    return fp4_fail(error, FP4_ERROR_NO_DEVICE, "this machine has no GPU with index %d", (int)request.index);
  return open_backend(device, request, FP4_CPU, list, error);
}

fp4_status fp4_open_targets(fp4_device *device, size_t device_size, const fp4_device_desc *desc,
                            const fp4_target *const *targets, size_t target_count, fp4_error *error) {
  fp4_device_desc request = {FP4_INIT(request)};
  target_list list = {targets, target_count};
  FP4_CHECK(claim_storage(device, device_size, error));
  if (desc)
    FP4_CHECK(fp4_read_descriptor("desc", desc, &request, sizeof request, error));
  FP4_CHECK(prepare_request(&request, error));
  FP4_CHECK(check_targets(list, error));
  if (request.backend == FP4_AUTO)
    return open_first_present(device, request, list, error);
  return open_backend(device, request, request.backend, list, error);
}

void fp4_close(fp4_device *device) {
  if (!is_open(device))
    return;
  device->ops->close(device);
  device->open_mark = 0;
}

/* ---- Questions ---- */

fp4_status fp4_describe(const fp4_device *device, fp4_device_info *info, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  FP4_CHECK(fp4_check_descriptor_size("info", info, error));
  fp4_write_descriptor(info, &device->info, sizeof device->info);
  return FP4_OK;
}

const char *fp4_kernel_name(const fp4_device *device, size_t index) {
  return is_open(device) ? device->ops->kernel_name(device, index) : NULL;
}

fp4_status fp4_best_layout(const fp4_device *device, fp4_type type, fp4_type activation_type, fp4_layout *data_layout,
                           fp4_layout *scale_layout, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  FP4_CHECK(fp4_check_type("type", type, FP4_WEIGHT_TYPES, error));
  if (activation_type == FP4_TYPE_DEFAULT)
    activation_type = type;
  FP4_REQUIRE(fp4_check_pairing(type, activation_type, NULL) == FP4_OK,
              "activation_type is %d (%s), which weights of %s do not multiply", (int)activation_type,
              fp4_type_label(activation_type), fp4_type_label(type));
  FP4_REQUIRE(data_layout && scale_layout, "data_layout or scale_layout is NULL");
  *data_layout = *scale_layout = FP4_LINEAR;
  if (fp4_is_packed(type))
    device->ops->best_layout(device, type, activation_type, data_layout, scale_layout);
  return FP4_OK;
}

/* ---- Helpers ---- */

fp4_status fp4_alloc(fp4_device *device, size_t bytes, void **memory, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  FP4_REQUIRE(memory, "memory is NULL");
  *memory = NULL;
  return bytes ? device->ops->alloc(device, bytes, memory, error) : FP4_OK;
}

fp4_status fp4_free(fp4_device *device, void *memory, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  return memory ? device->ops->free(device, memory, error) : FP4_OK;
}

static fp4_status copy(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream,
                       fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  if (!bytes)
    return FP4_OK;
  FP4_REQUIRE(to && from, "the copy's %s is NULL", to ? "source" : "destination");
  return device->ops->copy(device, to, from, bytes, to_device, stream, error);
}

fp4_status fp4_upload(fp4_device *device, void *to, const void *from_host, size_t bytes, void *stream,
                      fp4_error *error) {
  return copy(device, to, from_host, bytes, true, stream, error);
}

fp4_status fp4_download(fp4_device *device, void *to_host, const void *from, size_t bytes, void *stream,
                        fp4_error *error) {
  return copy(device, to_host, from, bytes, false, stream, error);
}

fp4_status fp4_wait(fp4_device *device, void *stream, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  return device->ops->wait(device, stream, error);
}

fp4_status fp4_time(fp4_device *device, fp4_status (*enqueue)(void *user, fp4_error *error), void *user, void *stream,
                    double *seconds, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  FP4_REQUIRE(enqueue, "enqueue is NULL");
  FP4_REQUIRE(seconds, "seconds is NULL");
  return device->ops->time(device, enqueue, user, stream, seconds, error);
}
