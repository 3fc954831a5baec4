/* Number formats, written apart from the library's own so that the two check each other. */
#ifndef SIM_NUMBERS_H
#define SIM_NUMBERS_H

#include "../ptx/program.h"

#include <math.h>
#include <string.h>

#define CANONICAL_NAN UINT32_C(0x7fffffff)
#define SIGN_BIT UINT32_C(0x80000000)

typedef enum rounding { NEAREST_EVEN, TOWARD_ZERO, DOWNWARD, UPWARD } rounding;

typedef struct real_format {
  int bits;
  int fraction_bits;
  int bias;
  uint32_t largest; /* the code of the largest finite value */
  uint32_t nan;     /* what NaN becomes */
  bool has_infinity;
} real_format;

/* Of a scalar type, or of each half of a pair. Not f64 or ue8m0. */
const real_format *format_of(ptx_type type);
double decode_real(const real_format *format, uint32_t code);
uint32_t encode_real(const real_format *format, double value, rounding mode, bool saturate);
double decode_ue8m0(uint32_t code);
rounding rounding_of(const instruction *in);

/* a + b, made odd if inexact, so that rounding it again to 51 bits or fewer rounds the exact sum. */
double sum_rounded_to_odd(double a, double b);

static inline float as_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline double as_double(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint64_t double_bits(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline uint32_t canonical_bits(float value) {
  return isnan(value) ? CANONICAL_NAN : float_bits(value);
}

static inline uint32_t flush_subnormal(uint32_t bits) {
  return bits & 0x7f800000 ? bits : bits & SIGN_BIT;
}

/* The 16-bit conversions have no branches, so that loops over lanes vectorise. They round to nearest. */

static inline float from_bf16(uint32_t code) {
  return as_float(code << 16);
}

static inline float from_f16(uint32_t code) {
  uint32_t shifted = (code & 0x7fff) << 13;
  uint32_t subnormal = float_bits(as_float(shifted | 113U << 23) - 0x1p-14F);
  uint32_t normal = shifted + (shifted >= 31U << 23 ? 224U << 23 : 112U << 23);
  return as_float((shifted < 1U << 23 ? subnormal : normal) | (code & 0x8000) << 16);
}

static inline uint32_t to_bf16(float value) {
  uint32_t bits = float_bits(value);
  return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline uint32_t to_f16(float value) {
  uint32_t magnitude = float_bits(value) & ~SIGN_BIT;
  uint32_t subnormal = float_bits(as_float(magnitude) + 0.5F) - float_bits(0.5F);
  uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  uint32_t code = magnitude < 113U << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
  return isnan(value) ? 0x7fff : code | (float_bits(value) >> 16 & 0x8000);
}

/* min or max, with the instruction's .NaN and .xorsign.abs. */
float extreme(const instruction *in, float a, float b, bool largest);

#endif
