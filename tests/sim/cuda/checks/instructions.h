/* The instructions kernel's launch, and its argument block. */
#ifndef SIM_CHECKS_INSTRUCTIONS_H
#define SIM_CHECKS_INSTRUCTIONS_H

#define THREADS 128
#define BLOCKS 16
#define INPUT_BYTES 32 /* a thread's */
#define BOX_ROWS 8
#define MAP_COUNT 4 /* no swizzle, then 32, 64 and 128 bytes */
#define MAP_BYTES 128

#include "ptx/frame/tensor_map.h"

typedef struct ARGUMENT {
  fp4_cuda_tensor_map maps[MAP_COUNT];
  void *inputs;
  void *results; /* 8 bytes for each case and thread */
} instruction_arguments;

#endif
