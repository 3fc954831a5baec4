/* The shared-memory matrix descriptors of wgmma and tcgen05. */
#ifndef SIM_DESCRIPTOR_H
#define SIM_DESCRIPTOR_H

#include "../machine/access.h"

typedef struct shared_matrix {
  const accessor *by;
  uint32_t start;
  uint32_t leading;
  uint32_t stride;
  uint32_t span; /* of a row: the swizzle's width, or 16 without one */
} shared_matrix;

shared_matrix hopper_matrix(const accessor *by, uint64_t descriptor);
shared_matrix blackwell_matrix(const accessor *by, uint64_t descriptor);

/* K-major: the `chunk`th 16 bytes of a row. */
const uint8_t *read_along_k(const shared_matrix *m, uint32_t index, uint32_t chunk);
/* The same, of a chunk whose second half is padding. */
const uint8_t *read_padded_codes(const shared_matrix *m, uint32_t index, uint32_t chunk);
/* M- or N-major: the 16-bit elements of the rows from 8 * `chunk` on, at one k. */
const uint8_t *read_across_k(const shared_matrix *m, uint32_t chunk, uint32_t k);

#endif
