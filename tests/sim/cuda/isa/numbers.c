#include "numbers.h"

const real_format *format_of(ptx_type type) {
  static const real_format f32 = {32, 23, 127, 0x7f7fffff, CANONICAL_NAN, true};
  static const real_format f16 = {16, 10, 15, 0x7bff, 0x7fff, true};
  static const real_format bf16 = {16, 7, 127, 0x7f7f, 0x7fff, true};
  static const real_format e4m3 = {8, 3, 7, 0x7e, 0x7f, false};
  static const real_format e5m2 = {8, 2, 15, 0x7b, 0x7f, true};
  static const real_format e2m1 = {4, 1, 1, 7, 7, false};
  switch (type) {
  case F16:
  case F16X2: return &f16;
  case BF16:
  case BF16X2: return &bf16;
  case UE4M3:
  case E4M3:
  case E4M3X2: return &e4m3;
  case E5M2:
  case E5M2X2: return &e5m2;
  case E2M1:
  case E2M1X2: return &e2m1;
  default: return &f32;
  }
}

static double power_of_two(int exponent) {
  return as_double((uint64_t)(exponent + 1023) << 52);
}

double decode_real(const real_format *format, uint32_t code) {
  uint32_t sign = 1U << (format->bits - 1);
  uint32_t magnitude = code & (sign - 1);
  uint32_t one = 1U << format->fraction_bits;
  int exponent = (int)(magnitude / one);
  double value = exponent ? (magnitude % one + one) * power_of_two(exponent - format->bias - format->fraction_bits)
                          : magnitude * power_of_two(1 - format->bias - format->fraction_bits);
  if (magnitude > format->largest)
    value = format->has_infinity && magnitude == format->largest + 1 ? INFINITY : NAN;
  return code & sign ? -value : value;
}

uint32_t encode_real(const real_format *format, double value, rounding mode, bool saturate) {
  if (isnan(value))
    return format->nan;
  uint32_t sign = signbit(value) ? 1U << (format->bits - 1) : 0;
  if (isinf(value))
    return sign | (format->largest + !saturate);
  bool away = mode == (sign ? DOWNWARD : UPWARD);
  int exponent = (int)(double_bits(value) >> 52 & 0x7ff) - 1023;
  exponent = exponent < 1 - format->bias ? 1 - format->bias : exponent;
  double steps = fabs(value) * power_of_two(format->fraction_bits - exponent);
  steps = mode == NEAREST_EVEN ? rint(steps) : away ? ceil(steps) : floor(steps);
  uint64_t code = ((uint64_t)(exponent + format->bias - 1) << format->fraction_bits) + (uint64_t)steps;
  if (code > format->largest)
    code = format->largest + (!saturate && (away || mode == NEAREST_EVEN));
  return sign | (uint32_t)code;
}

double decode_ue8m0(uint32_t code) {
  return (code & 0xff) == 0xff ? NAN : power_of_two((int)(code & 0xff) - 127);
}

rounding rounding_of(const instruction *in) {
  if (has(in, RZ) || has(in, RZI))
    return TOWARD_ZERO;
  if (has(in, RM) || has(in, RMI))
    return DOWNWARD;
  return has(in, RP) || has(in, RPI) ? UPWARD : NEAREST_EVEN;
}

double sum_rounded_to_odd(double a, double b) {
  double sum = a + b;
  double b_part = sum - a;
  double error = (a - (sum - b_part)) + (b - b_part);
  if (!isfinite(sum) || error == 0 || (double_bits(sum) & 1))
    return sum;
  return nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

float extreme(const instruction *in, float a, float b, bool largest) {
  uint32_t sign = has(in, XORSIGN) ? (float_bits(a) ^ float_bits(b)) & SIGN_BIT : 0;
  if (has(in, ABS)) {
    a = fabsf(a);
    b = fabsf(b);
  }
  if (has(in, KEEP_NAN) && (isnan(a) || isnan(b)))
    return NAN;
  bool a_is_larger = a > b || (a == b && !signbit(a));
  float chosen = isnan(b) || (!isnan(a) && a_is_larger == largest) ? a : b;
  return as_float(float_bits(chosen) | sign);
}
