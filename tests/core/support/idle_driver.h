/* A CUDA driver that does nothing, given to the library as a resolver: host code runs at any size, and at full speed.
 */
#ifndef FP4_TESTS_IDLE_DRIVER_H
#define FP4_TESTS_IDLE_DRIVER_H

#include "support.h"

typedef struct idle_state {
  fp4_device *device;
  int capability, sm_count;
  const char *watched;    /* a kernel's name, or NULL */
  int64_t watched_blocks; /* in its last launch */
  long launches;
  long invalid; /* launches and tensor maps that a real driver would refuse */
} idle_state;

extern idle_state idle;

/* Calls `test` with `idle` open on each NVIDIA architecture that was built, and gives the program's exit status. */
int test_idle_targets(void (*test)(void));

/* The same on GPUs of the caller's choice. Each has the shared memory of its row in loader/targets.def. */
typedef struct idle_gpu {
  int capability, sm_count;
} idle_gpu;
int test_idle_gpus(const idle_gpu *gpus, int count, void (*test)(void));

/* Nothing reads these addresses. */
static inline void *idle_address(uintptr_t index) {
  return (void *)(index << 47);
}

static inline fp4_matrix idle_matrix(fp4_type type, uintptr_t index) {
  bool packed = type == FP4_NVFP4 || type == FP4_MXFP4;
  return (fp4_matrix){.type = type, .data = idle_address(index), .scales = packed ? idle_address(index + 10) : NULL};
}

#endif
