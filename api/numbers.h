/* The number formats: E2M1 codes, E4M3 and E8M0 scales, and 16-bit floats. All rounding is to nearest, ties to even. */
#ifndef FP4_NUMBERS_H
#define FP4_NUMBERS_H

#include "backend.h"

#include <string.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "libfp4's results are exact IEEE arithmetic: build it without -Ofast, -ffast-math or -ffinite-math-only"
#endif

#define FP4_E2M1_SIGN 8U
#define FP4_E4M3_MAX 0x7EU /* 448 */
#define FP4_E4M3_NAN 0x7FU
#define FP4_E8M0_NAN 0xFFU
#define FP4_F32_SIGN 0x80000000U
#define FP4_F32_INFINITY 0x7F800000U
#define FP4_F32_NAN 0x7FC00000U

static inline uint32_t fp4_float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float fp4_bits_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* These order as the magnitudes do, with NaN above infinity. */
static inline uint32_t fp4_magnitude_bits(float value) {
  return fp4_float_bits(value) & ~FP4_F32_SIGN;
}

static inline bool fp4_is_finite(float value) {
  return fp4_magnitude_bits(value) < FP4_F32_INFINITY;
}

static inline bool fp4_is_nan(float value) {
  return fp4_magnitude_bits(value) > FP4_F32_INFINITY;
}

/* 2^exponent, for exponents from -126 to 127. */
static inline float fp4_power_of_two(int exponent) {
  return fp4_bits_float((uint32_t)(exponent + 127) << 23);
}

static inline uint32_t fp4_shift_rounded(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

/* Rounds |value|, which is no NaN, to a small float with subnormals, and gives its code, or `ceiling` if that is less.
 */
static inline uint32_t fp4_small_float_code(float value, int mantissa_bits, int bias, uint32_t ceiling) {
  uint32_t magnitude = fp4_magnitude_bits(value);
  if (magnitude < fp4_float_bits(fp4_power_of_two(1 - bias))) {
    /* The anchor's last place is the subnormal step, so the addition does the rounding. */
    float anchor = fp4_power_of_two(24 - bias - mantissa_bits);
    return fp4_float_bits(fp4_bits_float(magnitude) + anchor) - fp4_float_bits(anchor);
  }
  uint32_t code = fp4_shift_rounded(magnitude - ((uint32_t)(127 - bias) << 23), 23 - mantissa_bits);
  return code < ceiling ? code : ceiling;
}

static inline float fp4_small_float_value(uint32_t magnitude_code, int mantissa_bits, int bias) {
  if (magnitude_code >> mantissa_bits == 0)
    return (float)magnitude_code * fp4_power_of_two(1 - bias - mantissa_bits);
  return fp4_bits_float((magnitude_code << (23 - mantissa_bits)) + ((uint32_t)(127 - bias) << 23));
}

static inline float fp4_e2m1_to_float(unsigned code) {
  static const float values[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  return values[code & 15];
}

/* Saturates, and keeps the sign of a zero result. */
static inline uint8_t fp4_float_to_e2m1(float value) {
  return (uint8_t)(fp4_small_float_code(value, 1, 1, 7) | (fp4_float_bits(value) >> 28 & FP4_E2M1_SIGN));
}

static inline float fp4_e4m3_to_float(uint8_t byte) {
  if ((byte & 0x7FU) == FP4_E4M3_NAN)
    return fp4_bits_float(FP4_F32_NAN);
  float magnitude = fp4_small_float_value(byte & 0x7FU, 3, 7);
  return byte & 0x80U ? -magnitude : magnitude;
}

/* Of the magnitude, as a scale has no sign. Saturates. */
static inline uint8_t fp4_float_to_e4m3(float value) {
  return (uint8_t)(fp4_is_nan(value) ? FP4_E4M3_NAN : fp4_small_float_code(value, 3, 7, FP4_E4M3_MAX));
}

static inline float fp4_e8m0_to_float(uint8_t byte) {
  if (byte == FP4_E8M0_NAN)
    return fp4_bits_float(FP4_F32_NAN);
  return byte ? fp4_power_of_two(byte - 127) : 0x1p-127F;
}

/* NVFP4's scales have no sign. */
static inline float fp4_scale_to_float(fp4_type type, uint8_t byte) {
  return type == FP4_NVFP4 ? fp4_e4m3_to_float(byte & 0x7FU) : fp4_e8m0_to_float(byte);
}

static inline uint8_t fp4_nan_scale(fp4_type type) {
  return type == FP4_NVFP4 ? FP4_E4M3_NAN : FP4_E8M0_NAN;
}

static inline float fp4_f16_to_float(uint16_t bits) {
  uint32_t code = bits & 0x7FFFU;
  uint32_t magnitude =
      code >= 0x7C00U ? FP4_F32_INFINITY | code << 13 : fp4_float_bits(fp4_small_float_value(code, 10, 15));
  return fp4_bits_float(magnitude | (bits & 0x8000U) << 16);
}

static inline uint16_t fp4_float_to_f16(float value) {
  uint32_t code = fp4_is_nan(value) ? 0x7E00U : fp4_small_float_code(value, 10, 15, 0x7C00U);
  return (uint16_t)(code | (fp4_float_bits(value) >> 16 & 0x8000U));
}

static inline float fp4_bf16_to_float(uint16_t bits) {
  return fp4_bits_float((uint32_t)bits << 16);
}

static inline uint16_t fp4_float_to_bf16(float value) {
  return (uint16_t)(fp4_is_nan(value) ? FP4_F32_NAN >> 16 : fp4_shift_rounded(fp4_float_bits(value), 16));
}

/* One F16, BF16 or F32 value, at any address. */
static inline float fp4_load_float(fp4_type type, const void *from) {
  if (type == FP4_F32) {
    float value;
    memcpy(&value, from, sizeof value);
    return value;
  }
  uint16_t bits;
  memcpy(&bits, from, sizeof bits);
  return type == FP4_F16 ? fp4_f16_to_float(bits) : fp4_bf16_to_float(bits);
}

static inline void fp4_store_float(fp4_type type, void *to, float value) {
  if (type == FP4_F32) {
    memcpy(to, &value, sizeof value);
    return;
  }
  uint16_t bits = type == FP4_F16 ? fp4_float_to_f16(value) : fp4_float_to_bf16(value);
  memcpy(to, &bits, sizeof bits);
}

#endif
