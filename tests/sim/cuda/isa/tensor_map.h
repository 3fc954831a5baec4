/* What the stand-in puts in a tensor map's 128 opaque bytes. */
#ifndef SIM_TENSOR_MAP_H
#define SIM_TENSOR_MAP_H

#include <stdint.h>

enum { MAX_RANK = 5, TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64 };
#define TENSOR_MAP_MARK UINT64_C(0x70616d726f736e65)

typedef struct tensor_map {
  uint64_t mark;
  uint64_t base;
  uint64_t size[MAX_RANK];
  uint64_t stride[MAX_RANK - 1];
  uint16_t box[MAX_RANK];
  uint8_t rank;
  uint8_t element_bits;
  uint8_t swizzle_bytes;
} tensor_map;

_Static_assert(sizeof(tensor_map) <= TENSOR_MAP_BYTES, "a tensor map's size");

#endif
