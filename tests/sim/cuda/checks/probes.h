/* The probes' launch, and their argument block. */
#ifndef SIM_CHECKS_PROBES_H
#define SIM_CHECKS_PROBES_H

#define THREADS 128
#define TILE_BYTES 16384 /* of dynamic shared memory, and of each buffer */
#define BOX_BYTES 1024

#include "ptx/frame/tensor_map.h"

typedef struct ARGUMENT {
  fp4_cuda_tensor_map map; /* of `data`, in swizzled boxes of 8 rows of 128 bytes */
  void *data;              /* zeros */
  void *fresh;             /* unwritten */
  uint32_t faulty;
} probe_arguments;

#endif
