/* The GPU's number formats. Narrowing rounds to nearest, ties to even. */
#ifndef SIM_HSA_NUMBERS_H
#define SIM_HSA_NUMBERS_H

#include "sim.h"

#include <math.h>

#define SIGN_BIT 0x80000000U
#define EXPONENT_BITS 0x7f800000U
#define QUIET_BIT 0x00400000U

static inline float as_float(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t as_bits(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline int exponent_of(uint32_t bits) {
  return (int)field(bits, 23, 8);
}

static inline uint32_t flush_denormal(uint32_t bits) {
  return bits & EXPONENT_BITS ? bits : bits & SIGN_BIT;
}

static inline double power_of_two(int exponent) {
  const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
  double value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* A finite magnitude of a format with `mantissa` stored bits and exponent bias `bias`. */
static inline float widen(uint32_t magnitude, int mantissa, int bias) {
  const int exponent = (int)(magnitude >> mantissa);
  const uint32_t significand = field(magnitude, 0, mantissa) | (exponent ? 1U << mantissa : 0);
  return (float)(significand * power_of_two((exponent ? exponent : 1) - bias - mantissa));
}

/* The code of |value| in such a format, or `limit` if that is less. The value is not NaN. */
static inline uint32_t narrow(double value, int mantissa, int bias, uint32_t limit) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  int exponent = (int)field(bits, 52, 11) - 1023;
  if (exponent > 128)
    return limit;
  exponent = exponent < 1 - bias ? 1 - bias : exponent;
  const double steps = fabs(value) * power_of_two(mantissa - exponent) + 0x1p52 - 0x1p52;
  const uint32_t code = ((uint32_t)(exponent + bias - 1) << mantissa) + (uint32_t)steps;
  return code < limit ? code : limit;
}

static inline uint32_t sign_at(double value, int bit) {
  return signbit(value) ? 1U << bit : 0;
}

static inline float from_f16(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  const uint32_t wide = magnitude < 0x7c00 ? as_bits(widen(magnitude, 10, 15)) : EXPONENT_BITS | magnitude << 13;
  return as_float(wide | (bits & 0x8000) << 16);
}

static inline uint32_t to_f16(double value) {
  return sign_at(value, 15) | (isnan(value) ? 0x7e00 : narrow(value, 10, 15, 0x7c00));
}

static inline float from_bf16(uint32_t bits) {
  return as_float(bits << 16);
}

static inline uint32_t to_bf16(double value) {
  return sign_at(value, 15) | (isnan(value) ? 0x7fc0 : narrow(value, 7, 127, 0x7f80));
}

static inline float from_fp8(uint32_t bits) {
  const float magnitude = (bits & 0x7f) == 0x7f ? NAN : widen(bits & 0x7f, 3, 7);
  return bits & 0x80 ? -magnitude : magnitude;
}

/* E4M3 has no infinity: without MODE.FP16_OVFL, what is too large becomes NaN. */
static inline uint32_t to_fp8(double value) {
  return sign_at(value, 7) | (isnan(value) ? 0x7f : narrow(value, 3, 7, 0x7f));
}

static inline float from_fp4(uint32_t bits) {
  static const float values[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  return values[bits & 15];
}

static inline uint32_t to_fp4(double value) {
  return sign_at(value, 3) | narrow(value, 1, 1, 7);
}

#endif
