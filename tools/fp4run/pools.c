#include "pools.h"

#include "api/numbers.h"

#include <stdlib.h>

#define PIECE_ALIGNMENT 1024
#define STAGING_SIZE ((size_t)1 << 20)
#define TABLE_SIZE 4096

static float uniform(uint64_t *random) {
  return (float)(random_next(random) >> 40) * 0x1p-24F;
}

static float about_normal(uint64_t *random) {
  float sum = -6;
  for (int i = 0; i < 12; i++)
    sum += uniform(random);
  return sum;
}

static uint32_t random_byte(pool_kind kind, uint64_t *random) {
  if (kind == POOL_E4M3)
    return 0x20 + (uint32_t)random_below(random, 0x20);
  if (kind == POOL_E8M0)
    return 123 + (uint32_t)random_below(random, 5);
  if (kind == POOL_FP8)
    return fp4_float_to_e4m3(about_normal(random)) | (uint32_t)random_below(random, 2) << 7;
  return fp4_float_to_e4m3(uniform(random));
}

static uint16_t random_pair_of_bytes(pool_kind kind, uint64_t *random) {
  if (kind == POOL_F16)
    return fp4_float_to_f16(about_normal(random));
  if (kind == POOL_BF16 || kind == POOL_SMALL_BF16)
    return fp4_float_to_bf16(about_normal(random) / (kind == POOL_BF16 ? 1.0F : 64.0F));
  uint32_t low = random_byte(kind, random);
  return (uint16_t)(low | random_byte(kind, random) << 8);
}

static void draw_codes(uint64_t *words, size_t count, uint64_t mask, uint64_t seed) {
  for (size_t i = 0; i < count; i++)
    words[i] = random_next(&seed) & mask;
}

/* Looking values up is much faster than drawing each. */
static void draw_from_table(uint64_t *words, size_t count, const uint64_t *table, uint64_t seed) {
  for (size_t i = 0; i < count; i++) {
    uint64_t bits = random_next(&seed);
    words[i] = table[bits % TABLE_SIZE] | table[(bits >> 16) % TABLE_SIZE] << 16 |
               table[(bits >> 32) % TABLE_SIZE] << 32 | table[(bits >> 48) % TABLE_SIZE] << 48;
  }
}

static void fill(device *on, pool_kind kind, char *memory, size_t size) {
  uint64_t random = kind;
  bool codes = kind == POOL_CODES || kind == POOL_SMALL_CODES;
  uint64_t table[TABLE_SIZE];
  for (size_t i = 0; !codes && i < TABLE_SIZE; i++)
    table[i] = random_pair_of_bytes(kind, &random);
  uint64_t *staging = allocate(STAGING_SIZE, 1);
  for (size_t done = 0; done < size; done += STAGING_SIZE) {
    size_t bytes = size - done < STAGING_SIZE ? size - done : STAGING_SIZE;
    if (codes)
      draw_codes(staging, bytes / 8, kind == POOL_CODES ? UINT64_MAX : 0xBBBBBBBBBBBBBBBBU, random_next(&random));
    else
      draw_from_table(staging, bytes / 8, table, random_next(&random));
    device_write(on, memory + done, staging, bytes);
  }
  free(staging);
}

void pools_rewind(pools *all) {
  for (int kind = 0; kind < POOL_COUNT; kind++)
    all->of[kind].used = 0;
}

void *pools_take(pools *all, pool_kind kind, size_t bytes) {
  size_t start = all->of[kind].used;
  all->of[kind].used += (size_t)larger((int64_t)(bytes + PIECE_ALIGNMENT - 1) / PIECE_ALIGNMENT, 1) * PIECE_ALIGNMENT;
  return all->of[kind].used <= all->of[kind].size ? all->of[kind].memory + start : NULL;
}

bool pools_grow(pools *all) {
  bool grown = false;
  for (pool_kind kind = 0; kind < POOL_COUNT; kind++) {
    if (all->of[kind].used <= all->of[kind].size)
      continue;
    size_t size = all->of[kind].used / PIECE_ALIGNMENT * 3 / 2 * PIECE_ALIGNMENT; /* so that it seldom grows again */
    device_free(all->on, all->of[kind].memory);
    all->of[kind].memory = device_allocate(all->on, size);
    all->of[kind].size = size;
    if (kind != POOL_SCRATCH)
      fill(all->on, kind, all->of[kind].memory, size);
    grown = true;
  }
  return grown;
}

pool_kind pool_of_floats(fp4_type type) {
  if (type == FP4_FP8 || type == FP4_MXFP8)
    return POOL_FP8;
  return type == FP4_F16 ? POOL_F16 : POOL_BF16;
}
