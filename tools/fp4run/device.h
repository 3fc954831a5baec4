/* An open device whose failures end the program, and which remembers what was allocated on it. */
#ifndef FP4RUN_DEVICE_H
#define FP4RUN_DEVICE_H

#include "support.h"

typedef struct device {
  fp4_device *handle;
  fp4_device_info info;
  void *stream;
  fp4_error error;
  const char *activity; /* named in a failure's message, if set */
  struct allocation *allocations;
} device;

/* `name` is auto, cpu, cuda[:N], hsa[:N] or hip[:N]. */
fp4_device_desc device_named(const char *name);
device *device_open(const fp4_device_desc *desc);
void device_close(device *on);
/* Dies with on->error unless `status` is FP4_OK. */
void require(const device *on, fp4_status status);

void *device_allocate(device *on, size_t bytes);
void device_free(device *on, void *memory);
void device_free_all(device *on);
void device_write(device *on, const void *to, const void *from_host, size_t bytes);
void device_read(device *on, void *to_host, const void *from, size_t bytes);
/* A new allocation that holds these host bytes. */
void *device_copy_of(device *on, const void *host, size_t bytes);
/* The same the other way; free the result. */
void *host_copy_of(device *on, const void *from, size_t bytes);

/* One line that names the device, and the same as JSON members. */
void print_device(const device *on);
void print_device_json(const device *on);

#endif
