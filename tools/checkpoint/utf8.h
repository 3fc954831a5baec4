#ifndef CHECKPOINT_UTF8_H
#define CHECKPOINT_UTF8_H

#include <stddef.h>
#include <stdint.h>

/* The length of the well-formed character that starts `bytes`, or 0 where there is none. `size` is at least 1. */
static inline int utf8_decode(const uint8_t *bytes, size_t size, uint32_t *character) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  *character = bytes[0];
  if (bytes[0] < 0x80)
    return 1;
  int length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
  if (bytes[0] < 0xC0 || bytes[0] > 0xF4 || size < (size_t)length)
    return 0;
  uint32_t value = bytes[0] & (0x7FU >> length);
  for (int i = 1; i < length; i++) {
    if ((bytes[i] & 0xC0) != 0x80)
      return 0;
    value = value << 6 | (bytes[i] & 0x3FU);
  }
  if (value < least[length] || value > 0x10FFFF || (value >= 0xD800 && value <= 0xDFFF))
    return 0;
  *character = value;
  return length;
}

#endif
