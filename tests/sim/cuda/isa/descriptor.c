#include "descriptor.h"

#include <inttypes.h>

#define KNOWN_FIELDS UINT64_C(0xc0003fff3fff3fff)

static uint32_t field(uint64_t descriptor, int shift) {
  return (uint32_t)(descriptor >> shift & 0x3fff) * GRANULE;
}

/* The two generations differ only in a version field. A base offset and the rarer swizzles are not modelled. */
static shared_matrix decode(const accessor *by, uint64_t descriptor, uint64_t version) {
  static const uint32_t spans[] = {GRANULE, 128, 64, 32};
  uint64_t unexpected = (descriptor & ~KNOWN_FIELDS) ^ version << 46;
  if (unexpected)
    fault(by->warp, by->lane, "the matrix descriptor 0x%016" PRIx64 " has invalid or unknown bits 0x%016" PRIx64,
          descriptor, unexpected);
  shared_matrix m = {by, field(descriptor, 0), field(descriptor, 16), field(descriptor, 32), spans[descriptor >> 62]};
  if (m.span > GRANULE && m.start % (8 * m.span) >= m.span)
    fault(by->warp, by->lane,
          "misaligned: the matrix descriptor's address 0x%x is not in a swizzle pattern's first row", m.start);
  return m;
}

shared_matrix hopper_matrix(const accessor *by, uint64_t descriptor) {
  return decode(by, descriptor, 0);
}

shared_matrix blackwell_matrix(const accessor *by, uint64_t descriptor) {
  return decode(by, descriptor, 1);
}

static const uint8_t *read_chunk(const shared_matrix *m, uint32_t offset, uint32_t bytes) {
  location at = {SHARED, swizzle(m->start + offset, m->span) + (m->by->warp->block->rank << RANK_SHIFT)};
  return touch_shared(m->by, find_shared(m->by, at, GRANULE), bytes, LOAD);
}

static uint32_t along_k(const shared_matrix *m, uint32_t index, uint32_t chunk) {
  return index / 8 * m->stride + index % 8 * m->span + chunk * (m->span > GRANULE ? GRANULE : m->leading);
}

const uint8_t *read_along_k(const shared_matrix *m, uint32_t index, uint32_t chunk) {
  return read_chunk(m, along_k(m, index, chunk), GRANULE);
}

const uint8_t *read_padded_codes(const shared_matrix *m, uint32_t index, uint32_t chunk) {
  return read_chunk(m, along_k(m, index, chunk), GRANULE / 2);
}

const uint8_t *read_across_k(const shared_matrix *m, uint32_t chunk, uint32_t k) {
  uint32_t per_row = m->span / GRANULE;
  if (per_row == 1)
    return read_chunk(m, chunk * m->stride + k % 8 * GRANULE + k / 8 * m->leading, GRANULE);
  return read_chunk(m, chunk % per_row * GRANULE + chunk / per_row * m->leading + k % 8 * m->span + k / 8 * m->stride,
                    GRANULE);
}
