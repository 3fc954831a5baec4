/* The one device, its stream and its memory. Any failure ends the program with its cause. */
#ifndef FP4GEN_MACHINE_H
#define FP4GEN_MACHINE_H

#include <fp4_checkpoint.h>
#include <stdbool.h>

typedef struct machine_state {
  fp4_device *device;
  fp4_device_info info;
  void *stream;
  fp4_error error;
  const char *unfinished_file; /* a failure removes it */
} machine_state;

extern machine_state machine;

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* For calls that were given &machine.error. */
void check(fp4_status status);
double seconds_now(void);

void open_machine(const fp4_device_desc *desc);
/* Frees all that was allocated or kept. */
void close_machine(void);
bool on_gpu(void);
void require_memory(double bytes);

/* Zeroed. */
void *host_memory(size_t count, size_t size);
void *device_memory(size_t bytes);
void *device_copy(const void *from_host, size_t bytes);
fp4_weights keep_weights(fp4_weights *weights);
void upload(void *to, const void *from_host, size_t bytes);
void download(void *to_host, const void *from, size_t bytes);

static inline int32_t smaller(int32_t a, int32_t b) {
  return a < b ? a : b;
}

#endif
