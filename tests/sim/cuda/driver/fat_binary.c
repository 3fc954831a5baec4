/* A fat binary of one cubin, compressed as an LZ4 block. */
#include "driver.h"

enum { ELF_IMAGE = 2, LZ4_FLAG = 0x2000, LEAST_MATCH = 4 };

typedef struct headers {
  uint32_t magic;
  uint16_t version, size;
  uint64_t rest;
  uint16_t kind, image_version;
  uint32_t image_header_size;
  uint64_t padded_size;
  uint32_t packed_size, unused[5];
  uint64_t flags, reserved, unpacked_size;
} headers;

/* A nibble of 15 goes on in the bytes that follow. */
static size_t take_length(const uint8_t **from, size_t nibble) {
  size_t length = nibble;
  for (bool more = nibble == 15; more; more = *(*from)++ == 255)
    length += **from;
  return length;
}

const void *unpack_fat_binary(arena *storage, const void *image) {
  if (strncmp(image, "\x50\xED\x55\xBA", 4) != 0)
    return image;
  headers head;
  memcpy(&head, image, sizeof head);
  if (head.kind != ELF_IMAGE || !(head.flags & LZ4_FLAG) || head.rest != head.image_header_size + head.padded_size)
    return NULL;
  const uint8_t *from = (const uint8_t *)image + head.size + head.image_header_size;
  const uint8_t *end = from + head.packed_size;
  uint8_t *unpacked = arena_take(storage, head.unpacked_size);
  size_t size = 0;
  while (from < end) {
    const uint8_t token = *from++;
    const size_t literals = take_length(&from, token >> 4);
    if (literals > head.unpacked_size - size)
      return NULL;
    memcpy(unpacked + size, from, literals);
    size += literals;
    from += literals;
    if (from >= end)
      break;
    const size_t distance = from[0] | from[1] << 8;
    from += 2;
    const size_t match_end = size + take_length(&from, token & 15) + LEAST_MATCH;
    if (distance > size || match_end > head.unpacked_size)
      return NULL;
    for (; size < match_end; size++)
      unpacked[size] = unpacked[size - distance];
  }
  return size == head.unpacked_size ? unpacked : NULL;
}
