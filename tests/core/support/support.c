#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_REPORTS 40

static long expectations, failures;

void die(const char *format, ...) {
  va_list values;
  va_start(values, format);
  fflush(stdout);
  vfprintf(stderr, format, values);
  fputc('\n', stderr);
  va_end(values);
  exit(EXIT_FAILURE);
}

bool expect_at(bool holds, const char *file, int line, const char *format, ...) {
  expectations++;
  if (holds || ++failures > MAX_REPORTS)
    return holds;
  va_list values;
  va_start(values, format);
  printf("%s:%d: FAILED: ", file, line);
  vprintf(format, values);
  putchar('\n');
  va_end(values);
  return false;
}

int finish_expectations(void) {
  printf("%ld checks, %ld failed\n", expectations, failures);
  return failures || !expectations ? EXIT_FAILURE : EXIT_SUCCESS;
}

void *allocate(size_t bytes) {
  size_t rounded = (bytes / 256 + 1) * 256;
  void *memory = aligned_alloc(256, rounded);
  if (!memory)
    die("no host memory for %zu bytes", bytes);
  return memset(memory, 0, rounded);
}

static fp4_backend backend_named(const char *name, size_t length) {
  static const char *const names[] = {
      [FP4_AUTO] = "auto", [FP4_CPU] = "cpu", [FP4_CUDA] = "cuda", [FP4_HSA] = "hsa", [FP4_HIP] = "hip"};
  for (int backend = 0; backend < COUNT_OF(names); backend++)
    if (strlen(names[backend]) == length && strncmp(name, names[backend], length) == 0)
      return (fp4_backend)backend;
  die("unknown device '%s'; use auto, cpu, cuda[:N], hsa[:N] or hip[:N]", name);
}

fp4_device *open_device(const char *name) {
  size_t length = strcspn(name, ":");
  fp4_device_desc desc = {FP4_INIT(desc), .backend = backend_named(name, length)};
  if (name[length])
    desc.index = (int32_t)strtol(name + length + 1, NULL, 10);
  fp4_device *device = allocate(fp4_device_size());
  MUST(fp4_open(device, fp4_device_size(), &desc, &error));
  return device;
}

void *allocate_on(fp4_device *device, size_t bytes) {
  void *memory = NULL;
  MUST(fp4_alloc(device, bytes, &memory, &error));
  return memory;
}

void close_device(fp4_device *device) {
  fp4_close(device);
  free(device);
}
