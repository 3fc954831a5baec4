/* What every part of the gfx950 simulator shares. The stand-in runtime holds one lock around all of it. */
#ifndef SIM_HSA_SIM_H
#define SIM_HSA_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define LANES 64
#define ALL_LANES UINT64_MAX
#define FAULT_EXIT_STATUS 70
#define POISON 0xa5 /* fills what was never written */

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Prints the message, and where the running wave stands if there is one, and ends the process. */
_Noreturn void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The schedule's randomness, seeded by FP4_SIM_SEED. */
uint32_t random_below(uint32_t limit);

void *allocate_zeroed(size_t count, size_t size);

static inline uint32_t field(uint64_t word, int low, int width) {
  return (uint32_t)(word >> low & ((1ULL << width) - 1));
}

static inline int32_t signed_field(uint64_t word, int low, int width) {
  return width ? (int32_t)((int64_t)(word << (64 - low - width)) >> (64 - width)) : 0;
}

static inline uint32_t reverse_bits(uint32_t value) {
  uint32_t reversed = 0;
  for (int bit = 0; bit < 32; bit++)
    reversed |= (value >> bit & 1) << (31 - bit);
  return reversed;
}

static inline bool has_lane(uint64_t lanes, int lane) {
  return lanes >> lane & 1;
}

static inline int first_lane(uint64_t lanes) {
  return __builtin_ctzll(lanes);
}

#endif
