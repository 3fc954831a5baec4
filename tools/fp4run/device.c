#include "device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct allocation {
  struct allocation *next;
  void *memory;
} allocation;

static const word backend_words[] = {{"auto", FP4_AUTO}, {"cpu", FP4_CPU}, {"cuda", FP4_CUDA},
                                     {"hsa", FP4_HSA},   {"hip", FP4_HIP}, {NULL, 0}};

fp4_device_desc device_named(const char *name) {
  char backend[101];
  size_t length = strcspn(name, ":");
  snprintf(backend, sizeof backend, "%.*s", (int)length, name);
  fp4_device_desc desc = {FP4_INIT(desc), .backend = word_value(backend_words, backend, "device", die_of_usage)};
  if (!name[length])
    return desc;
  if (desc.backend == FP4_AUTO || desc.backend == FP4_CPU)
    die_of_usage("only cuda, hsa and hip take a device number");
  desc.index = (int32_t)whole_number(name + length + 1, 0, INT32_MAX, "a device number");
  desc.flags = FP4_DEVICE_BY_INDEX;
  return desc;
}

void require(const device *on, fp4_status status) {
  if (status != FP4_OK)
    die("%s%s%s", on->activity ? on->activity : "", on->activity ? ": " : "", on->error.message);
}

device *device_open(const fp4_device_desc *desc) {
  device *on = allocate(1, sizeof *on);
  on->handle = allocate(1, fp4_device_size());
  on->info.size = sizeof on->info;
  require(on, fp4_open(on->handle, fp4_device_size(), desc, &on->error));
  require(on, fp4_describe(on->handle, &on->info, &on->error));
  return on;
}

void device_close(device *on) {
  device_free_all(on);
  require(on, fp4_stream_free(on->handle, on->stream, &on->error));
  fp4_close(on->handle);
  free(on->handle);
  free(on);
}

void *device_allocate(device *on, size_t bytes) {
  allocation *added = allocate(1, sizeof *added);
  added->next = on->allocations;
  on->allocations = added;
  require(on, fp4_alloc(on->handle, bytes ? bytes : 1, &added->memory, &on->error));
  return added->memory;
}

void device_free(device *on, void *memory) {
  allocation **link = &on->allocations;
  while (*link && (*link)->memory != memory)
    link = &(*link)->next;
  allocation *found = *link;
  if (!found)
    return;
  require(on, fp4_wait(on->handle, on->stream, &on->error));
  require(on, fp4_free(on->handle, memory, &on->error));
  *link = found->next;
  free(found);
}

void device_free_all(device *on) {
  while (on->allocations)
    device_free(on, on->allocations->memory);
}

void device_write(device *on, const void *to, const void *from_host, size_t bytes) {
  if (bytes)
    require(on, fp4_upload(on->handle, (void *)to, from_host, bytes, on->stream, &on->error));
}

void device_read(device *on, void *to_host, const void *from, size_t bytes) {
  if (bytes)
    require(on, fp4_download(on->handle, to_host, from, bytes, on->stream, &on->error));
}

void *device_copy_of(device *on, const void *host, size_t bytes) {
  void *memory = device_allocate(on, bytes);
  device_write(on, memory, host, bytes);
  return memory;
}

void *host_copy_of(device *on, const void *from, size_t bytes) {
  void *host = allocate(bytes, 1);
  device_read(on, host, from, bytes);
  return host;
}

void print_device(const device *on) {
  const fp4_device_info *info = &on->info;
  printf("libfp4 %s on ", fp4_version());
  if (info->backend == FP4_CPU) {
    puts("the CPU (the plain C back end)");
    return;
  }
  printf("%s:%d, ", word_text(backend_words, (int)info->backend), info->index);
  print_escaped(stdout, info->name);
  printf(" (%s, %" PRId64 " compute units, %s)\n", info->architecture, info->compute_units, info->driver);
}

void print_device_json(const device *on) {
  const fp4_device_info *info = &on->info;
  print_json_text("version", fp4_version(), ", \"device\": {");
  print_json_text("backend", word_text(backend_words, (int)info->backend), ", ");
  print_json_number("index", info->index, ", ");
  print_json_text("name", info->name, ", ");
  print_json_text("architecture", info->architecture, ", ");
  print_json_text("target", info->target, ", ");
  print_json_text("driver", info->driver, ", ");
  print_json_count("compute_units", info->compute_units, ", ");
  print_json_count("shared_memory", info->shared_memory, ", ");
  print_json_count("memory", info->memory, "}");
}
