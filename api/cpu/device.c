/* The host as a device. */
#define _DEFAULT_SOURCE
#include "cpu.h"

#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define KERNEL_NAME "cpu_reference"
/* A mapping starts with its length. The header's size gives allocations the alignment that GPU drivers give theirs. */
#define HEADER_SIZE 256

static fp4_status open_cpu(fp4_device *device, const fp4_device_desc *desc, const fp4_target *const *targets,
                           size_t target_count, fp4_error *error) {
  (void)targets;
  (void)target_count;
  if (desc->index != 0)
    return fp4_fail(error, FP4_ERROR_NO_DEVICE, "index is %d, but the CPU is device 0", (int)desc->index);
  device->info = (fp4_device_info){
      .name = "C back end", .architecture = "cpu", .target = "cpu", .driver = "none", .compute_units = 1};
  return FP4_OK;
}

static void close_cpu(fp4_device *device) {
  (void)device;
}

static const char *kernel_name(const fp4_device *device, size_t index) {
  (void)device;
  return index == 0 ? KERNEL_NAME : NULL;
}

static void best_layout(const fp4_device *device, fp4_type type, fp4_type activation_type, fp4_layout *data_layout,
                        fp4_layout *scale_layout) {
  (void)device;
  (void)type;
  (void)activation_type;
  *data_layout = FP4_LINEAR;
  *scale_layout = FP4_LINEAR;
}

static fp4_status allocate(fp4_device *device, size_t bytes, void **memory, fp4_error *error) {
  (void)device;
  size_t length = bytes + HEADER_SIZE;
  void *mapping =
      length < bytes ? MAP_FAILED : mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    return fp4_fail(error, FP4_ERROR_OUT_OF_MEMORY, "the host has no room for %zu bytes", bytes);
  memcpy(mapping, &length, sizeof length);
  *memory = (char *)mapping + HEADER_SIZE;
  return FP4_OK;
}

static fp4_status release(fp4_device *device, void *memory, fp4_error *error) {
  (void)device;
  char *mapping = (char *)memory - HEADER_SIZE;
  if ((uintptr_t)mapping % 4096 != 0 || munmap(mapping, *(size_t *)(void *)mapping) != 0)
    return fp4_fail(error, FP4_ERROR_ARGUMENT, "memory did not come from fp4_alloc on this device");
  return FP4_OK;
}

static fp4_status wait_for(fp4_device *device, void *stream, fp4_error *error) {
  (void)device;
  (void)stream;
  (void)error;
  return FP4_OK;
}

static fp4_status copy(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream,
                       fp4_error *error) {
  (void)to_device;
  memmove(to, from, bytes);
  return wait_for(device, stream, error);
}

static fp4_status time_work(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                            double *seconds, fp4_error *error) {
  (void)device;
  (void)stream;
  struct timespec start;
  struct timespec end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  fp4_status status = enqueue(user, error);
  clock_gettime(CLOCK_MONOTONIC, &end);
  if (status == FP4_OK)
    *seconds = (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
  return status;
}

static fp4_status check_kernel(const fp4_job *job, fp4_error *error) {
  if (job->gemm.kernel && strcmp(job->gemm.kernel, KERNEL_NAME) != 0)
    return fp4_fail(error, FP4_ERROR_KERNEL, "the CPU has no kernel '%s'; its only one is " KERNEL_NAME,
                    job->gemm.kernel);
  return FP4_OK;
}

static fp4_status plan_job(const fp4_device *device, const fp4_job *job, fp4_plan *plan, fp4_error *error) {
  (void)device;
  plan->kernel = KERNEL_NAME;
  plan->workspace_size = 0;
  return check_kernel(job, error);
}

static fp4_status multiply(fp4_device *device, const fp4_job *job, void *stream, fp4_error *error) {
  fp4_status status = check_kernel(job, error);
  if (status != FP4_OK)
    return status;
  fp4_cpu_multiply(job);
  return wait_for(device, stream, error);
}

static fp4_status quantize(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error) {
  fp4_cpu_quantize(convert);
  return wait_for(device, stream, error);
}

static fp4_status relayout(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error) {
  fp4_cpu_relayout(convert);
  return wait_for(device, stream, error);
}

static fp4_status moe_route(fp4_device *device, const fp4_moe_route_desc *route, void *stream, fp4_error *error) {
  fp4_cpu_moe_route(route);
  return wait_for(device, stream, error);
}

static fp4_status moe_sum(fp4_device *device, const fp4_moe_sum_desc *sum, void *stream, fp4_error *error) {
  fp4_cpu_moe_sum(sum);
  return wait_for(device, stream, error);
}

static fp4_status moe_choose(fp4_device *device, const fp4_choice_job *job, void *stream, fp4_error *error) {
  fp4_cpu_moe_choose(job);
  return wait_for(device, stream, error);
}

const fp4_backend_ops fp4_cpu_ops = {
    .backend = FP4_CPU,
    .open = open_cpu,
    .close = close_cpu,
    .kernel_name = kernel_name,
    .best_layout = best_layout,
    .alloc = allocate,
    .free = release,
    .copy = copy,
    .wait = wait_for,
    .time = time_work,
    .plan = plan_job,
    .multiply = multiply,
    .quantize = quantize,
    .relayout = relayout,
    .moe_route = moe_route,
    .moe_sum = moe_sum,
    .moe_choose = moe_choose,
};
