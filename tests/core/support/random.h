/* Seeded random numbers (SplitMix64), the same on every host. */
#ifndef FP4_TESTS_RANDOM_H
#define FP4_TESTS_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

typedef struct generator {
  uint64_t state;
} generator;

static inline uint64_t random_bits(generator *source) {
  source->state += 0x9E3779B97F4A7C15U;
  uint64_t bits = source->state;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

/* Both ends are included; they are less than 2^32 apart. */
static inline int64_t random_between(generator *source, int64_t least, int64_t most) {
  return least + (int64_t)((random_bits(source) >> 32) * (uint64_t)(most - least + 1) >> 32);
}

static inline bool one_in(generator *source, int64_t odds) {
  return random_between(source, 1, odds) == 1;
}

/* From 0 up to, but not including, 1. */
static inline float random_fraction(generator *source) {
  return (float)(random_bits(source) >> 40) * 0x1p-24F;
}

/* Roughly normal, with a deviation of 1. */
static inline float random_bell(generator *source) {
  uint64_t bits = random_bits(source);
  int64_t sum = (int64_t)((bits & 0xFFFFF) + (bits >> 20 & 0xFFFFF) + (bits >> 40 & 0xFFFFF));
  return (float)(sum - 0x180000) * 0x1p-19F;
}

#define RANDOM_CHOICE(source, ...)                                                                                     \
  ((const int[]){__VA_ARGS__})[random_between(source, 0, sizeof((const int[]){__VA_ARGS__}) / sizeof(int) - 1)]

#endif
