#define _POSIX_C_SOURCE 200809L
#include "machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

machine_state machine;

static struct possession {
  struct possession *next;
  void *host, *device;
  fp4_weights *weights;
} * possessions;

void die(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs(isatty(STDERR_FILENO) ? "\r\033[Kfp4gen: " : "fp4gen: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  if (machine.unfinished_file)
    remove(machine.unfinished_file);
  _Exit(1);
}

void check(fp4_status status) {
  if (status != FP4_OK)
    die("%s", machine.error.message);
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void open_machine(const fp4_device_desc *desc) {
  static _Alignas(max_align_t) char storage[FP4_DEVICE_MAX_SIZE];
  machine.device = (fp4_device *)storage;
  machine.info.size = sizeof machine.info;
  check(fp4_open(machine.device, sizeof storage, desc, &machine.error));
  check(fp4_describe(machine.device, &machine.info, &machine.error));
  if (machine.info.backend != FP4_CPU && !on_gpu())
    die("there is no attention kernel for AMD GPUs such as %s; --device cpu runs the model slowly", machine.info.name);
  check(fp4_stream_create(machine.device, &machine.stream, &machine.error));
}

void close_machine(void) {
  while (possessions) {
    struct possession *first = possessions;
    possessions = first->next;
    free(first->host);
    check(fp4_free(machine.device, first->device, &machine.error));
    fp4_weights_free(first->weights);
    free(first);
  }
  check(fp4_stream_free(machine.device, machine.stream, &machine.error));
  fp4_close(machine.device);
}

bool on_gpu(void) {
  return machine.info.backend == FP4_CUDA;
}

void require_memory(double bytes) {
  double has = on_gpu() ? (double)machine.info.memory : (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  if (has > 0 && bytes > has)
    die("the model and its cache need %.1f GB, and %s has %.1f GB", bytes * 1e-9,
        on_gpu() ? machine.info.name : "this machine", has * 1e-9);
}

static struct possession *possess(void) {
  struct possession *added = calloc(1, sizeof *added);
  if (!added)
    die("out of memory");
  added->next = possessions;
  return possessions = added;
}

void *host_memory(size_t count, size_t size) {
  if (!(possess()->host = calloc(count, size)))
    die("out of memory");
  return possessions->host;
}

void *device_memory(size_t bytes) {
  check(fp4_alloc(machine.device, bytes, &possess()->device, &machine.error));
  return possessions->device;
}

void *device_copy(const void *from_host, size_t bytes) {
  void *copy = device_memory(bytes);
  upload(copy, from_host, bytes);
  return copy;
}

fp4_weights keep_weights(fp4_weights *weights) {
  possess()->weights = weights;
  return *weights;
}

void upload(void *to, const void *from_host, size_t bytes) {
  check(fp4_upload(machine.device, to, from_host, bytes, machine.stream, &machine.error));
}

void download(void *to_host, const void *from, size_t bytes) {
  check(fp4_download(machine.device, to_host, from, bytes, machine.stream, &machine.error));
}
