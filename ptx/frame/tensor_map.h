/* A tensor map as the driver encodes it, for argument blocks. */
#ifndef FP4_PTX_TENSOR_MAP_H
#define FP4_PTX_TENSOR_MAP_H

#include <stdint.h>

typedef struct fp4_cuda_tensor_map {
  _Alignas(64) uint64_t opaque[16];
} fp4_cuda_tensor_map;

#endif
