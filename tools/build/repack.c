/* usage: repack CUBIN FAT_BINARY
 * Replaces the LZ4 block that fatbinary made of the cubin with a smaller one, under the same headers. fatbinary takes
 * the first match that it finds, and this the longest of many. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_BYTES (16 << 20)
#define HASH_BITS 18
#define MOST_TRIES 256

/* The rules of an LZ4 block. */
enum { LEAST_MATCH = 4, MOST_DISTANCE = 65535, LAST_LITERALS = 5, LAST_MATCH_START = 12, LONG_COUNT = 15 };

/* Where a fat binary of one cubin has its fields. */
enum { REST_AT = 8, ENTRY_AT = 16, HEADER_SIZE_AT = 20, PADDED_SIZE_AT = 24, BLOCK_SIZE_AT = 32, FLAGS_AT = 56 };
enum { LZ4_FLAG = 0x2000, PADDING = 8 };

typedef struct match {
  uint32_t length, distance;
} match;

static uint8_t cubin[MOST_BYTES], packed[2 * MOST_BYTES];
static uint32_t earlier[MOST_BYTES]; /* one more than the last place with the same hash, or 0 */

static uint32_t word_at(const uint8_t *at) {
  uint32_t word;
  memcpy(&word, at, sizeof word);
  return word;
}

static void put_word(uint8_t *at, uint32_t word) {
  memcpy(at, &word, sizeof word);
}

static void link_places(uint32_t size) {
  static uint32_t latest[1 << HASH_BITS];
  for (uint32_t at = 0; at + LEAST_MATCH <= size; at++) {
    const uint32_t hash = word_at(cubin + at) * 2654435761U >> (32 - HASH_BITS);
    earlier[at] = latest[hash];
    latest[hash] = at + 1;
  }
}

static match longest_match(uint32_t at, uint32_t size) {
  match best = {0, 0};
  uint32_t place = at + LAST_MATCH_START <= size ? earlier[at] : 0;
  for (int tries = 0; tries < MOST_TRIES && place && at - (place - 1) <= MOST_DISTANCE; tries++) {
    const uint32_t from = place - 1;
    uint32_t length = 0;
    while (at + length < size - LAST_LITERALS && cubin[from + length] == cubin[at + length])
      length++;
    if (length > best.length)
      best = (match){length, at - from};
    place = earlier[from];
  }
  return best;
}

/* What of a count does not fit its half of the token follows in bytes. */
static uint8_t *put_count(uint8_t *out, uint8_t *token, int shift, uint32_t count) {
  *token |= (uint8_t)((count < LONG_COUNT ? count : LONG_COUNT) << shift);
  if (count < LONG_COUNT)
    return out;
  for (count -= LONG_COUNT; count >= UINT8_MAX; count -= UINT8_MAX)
    *out++ = UINT8_MAX;
  *out++ = (uint8_t)count;
  return out;
}

/* The literals from `first` to `end`, and the match after them, which the last sequence lacks. */
static uint8_t *put_sequence(uint8_t *out, uint32_t first, uint32_t end, match found) {
  uint8_t *token = out++;
  *token = 0;
  out = put_count(out, token, 4, end - first);
  memcpy(out, cubin + first, end - first);
  out += end - first;
  if (!found.length)
    return out;
  *out++ = (uint8_t)found.distance;
  *out++ = (uint8_t)(found.distance >> 8);
  return put_count(out, token, 0, found.length - LEAST_MATCH);
}

static uint8_t *put_block(uint8_t *out, uint32_t size) {
  uint32_t first = 0;
  link_places(size);
  for (uint32_t at = 0; at < size;) {
    const match found = longest_match(at, size);
    if (found.length < LEAST_MATCH || longest_match(at + 1, size).length > found.length) {
      at++;
      continue;
    }
    out = put_sequence(out, first, at, found);
    first = at += found.length;
  }
  return put_sequence(out, first, size, (match){0, 0});
}

static _Noreturn void fail(const char *what, const char *path) {
  fprintf(stderr, "repack: cannot %s %s\n", what, path);
  exit(EXIT_FAILURE);
}

static uint32_t read_file(const char *path, uint8_t *to) {
  FILE *file = fopen(path, "rb");
  const size_t size = file ? fread(to, 1, MOST_BYTES, file) : 0;
  if (!file || !feof(file) || fclose(file))
    fail("read all of", path);
  return (uint32_t)size;
}

int main(int count, char **words) {
  if (count != 3)
    fail("work without", "a cubin and its fat binary");
  const uint32_t size = read_file(words[1], cubin);
  read_file(words[2], packed);
  if (!(word_at(packed + FLAGS_AT) & LZ4_FLAG))
    fail("find an LZ4 block in", words[2]);
  const uint32_t header_size = word_at(packed + HEADER_SIZE_AT);
  uint8_t *block = packed + ENTRY_AT + header_size;
  const uint32_t block_size = (uint32_t)(put_block(block, size) - block);
  const uint32_t padded_size = (block_size + PADDING - 1) / PADDING * PADDING;
  memset(block + block_size, 0, PADDING);
  put_word(packed + REST_AT, header_size + padded_size);
  put_word(packed + PADDED_SIZE_AT, padded_size);
  put_word(packed + BLOCK_SIZE_AT, block_size);
  FILE *file = fopen(words[2], "wb");
  if (!file || fwrite(packed, ENTRY_AT + header_size + padded_size, 1, file) != 1 || fclose(file))
    fail("write", words[2]);
  return 0;
}
