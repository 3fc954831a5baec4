/* What the stand-in puts in a tensor map's 128 opaque bytes. */
#ifndef SIM_TENSOR_MAP_H
#define SIM_TENSOR_MAP_H

#include <stdint.h>

enum { MAX_RANK = 5, TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64 };
#define TENSOR_MAP_MARK UINT64_C(0x70616d726f736e65)
/* Blackwell may then fetch from anywhere in the first FETCH_WINDOW_BYTES. */
enum { FETCH_WINDOW = 1 << 21, FETCH_WINDOW_BYTES = 128 * 1024 };

typedef struct tensor_map {
  uint64_t mark;
  uint64_t flags; /* where the real ones are, as programs clear FETCH_WINDOW */
  uint64_t base;
  uint64_t size[MAX_RANK];
  uint64_t stride[MAX_RANK - 1];
  uint16_t box[MAX_RANK];
  uint8_t rank;
  uint8_t element_bits;
  uint8_t swizzle_bytes;
  uint8_t is_padded; /* in shared memory, 8 bytes of padding follow each 16 elements of four bits */
} tensor_map;

/* The shared memory that a row of the box takes. */
static inline uint32_t box_pitch(const tensor_map *map) {
  return (uint32_t)map->box[0] * map->element_bits / 8 << map->is_padded;
}

static inline uint64_t span_of(const tensor_map *map) {
  uint64_t bytes = map->size[0] * map->element_bits / 8;
  for (int i = 1; i < map->rank; i++)
    bytes += (map->size[i] - 1) * map->stride[i - 1];
  return bytes;
}

_Static_assert(sizeof(tensor_map) <= TENSOR_MAP_BYTES, "a tensor map's size");

#endif
