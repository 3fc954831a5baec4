/* Arithmetic in f32, pairs of f32 and f64. */
#include "forms.h"
#include "numbers.h"

typedef double real_operation(const instruction *in, double a, double b, double c);

static double input(const instruction *in, uint32_t bits) {
  return as_float(has(in, FTZ) ? flush_subnormal(bits) : bits);
}

static uint32_t output(const instruction *in, double value) {
  if (has(in, SAT))
    value = value > 1 ? 1 : value > 0 ? value : 0;
  rounding mode = rounding_of(in);
  uint32_t bits = mode == NEAREST_EVEN ? canonical_bits((float)value) : encode_real(format_of(F32), value, mode, false);
  return has(in, FTZ) ? flush_subnormal(bits) : bits;
}

/* The operation's double is exact, or close enough that rounding it rounds the exact result. */
static void apply(warp *w, const instruction *in, real_operation *operation) {
  const operand *o = in->operands;
  FOR_LANES (lane, w->active) {
    uint64_t a = lane_value(w, &o[1], lane);
    uint64_t b = lane_value(w, &o[2], lane);
    uint64_t c = lane_value(w, &o[3], lane);
    uint64_t result = 0;
    for (int shift = 0; shift <= (in->type[0] == F32X2 ? 32 : 0); shift += 32) {
      double value = operation(in, input(in, (uint32_t)(a >> shift)), input(in, (uint32_t)(b >> shift)),
                               input(in, (uint32_t)(c >> shift)));
      result |= (uint64_t)output(in, value) << shift;
    }
    set_lane(w, &o[0], lane, result);
  }
}

#define REAL(name, expression)                                                                                         \
  static double name##_value(__attribute__((unused)) const instruction *in, double a,                                  \
                             __attribute__((unused)) double b, __attribute__((unused)) double c) {                     \
    return (expression);                                                                                               \
  }                                                                                                                    \
  static void name(warp *w, const instruction *in) {                                                                   \
    apply(w, in, name##_value);                                                                                        \
  }

#define DOUBLE(name, expression)                                                                                       \
  static void name(warp *w, const instruction *in) {                                                                   \
    FOR_LANES (lane, w->active) {                                                                                      \
      __attribute__((unused)) double a = as_double(lane_value(w, &in->operands[1], lane)),                             \
                                     b = as_double(lane_value(w, &in->operands[2], lane)),                             \
                                     c = as_double(lane_value(w, &in->operands[3], lane));                             \
      set_lane(w, &in->operands[0], lane, double_bits(expression));                                                    \
    }                                                                                                                  \
  }

static double sum(const instruction *in, double a, double b) {
  return has(in, RM) ? -sum_rounded_to_odd(-a, -b) : sum_rounded_to_odd(a, b);
}

/* Either neighbour of the true value, so that no kernel comes to rely on correct rounding. */
static double approximate(double value) {
  rounding mode = scramble(double_bits(value)) & 1 ? TOWARD_ZERO : NEAREST_EVEN;
  return fabs(value) < 0x1p128 ? as_float(encode_real(format_of(F32), value, mode, false)) : value;
}

static double approximate_quotient(double a, double b) {
  return fabs(b) > 0x1p126 && isfinite(b) ? a * copysign(0, b) : a * approximate(1 / b);
}

static double extreme_of_all(const instruction *in, double a, double b, double c, bool largest) {
  float two = extreme(in, (float)a, (float)b, largest);
  return in->operand_count == 4 ? extreme(in, two, (float)c, largest) : two;
}

WORDWISE(add_nearest, canonical_bits(as_float(a) + as_float(b)))
WORDWISE(subtract_nearest, canonical_bits(as_float(a) - as_float(b)))
WORDWISE(multiply_nearest, canonical_bits(as_float(a) * as_float(b)))
WORDWISE(fuse_nearest, canonical_bits(fmaf(as_float(a), as_float(b), as_float(c))))
WORDWISE(copy_sign, (a & SIGN_BIT) | (b & ~SIGN_BIT))

REAL(add, sum(in, a, b))
REAL(subtract, sum(in, a, -b))
REAL(multiply, (a * b))
REAL(fuse, sum(in, (a * b), c))
REAL(divide, a / b)
REAL(reciprocal, 1 / a)
REAL(square_root, sqrt(a))
REAL(absolute, fabs(a))
REAL(negate, -a)
REAL(minimum, extreme_of_all(in, a, b, c, false))
REAL(maximum, extreme_of_all(in, a, b, c, true))
REAL(divide_roughly, approximate_quotient(a, b))
REAL(divide_full_range, approximate(a / b))
REAL(reciprocal_roughly, approximate(1 / a))
REAL(square_root_roughly, approximate(sqrt(a)))
REAL(reciprocal_root, approximate(1 / sqrt(a)))
REAL(power_of_two, approximate(exp2(a)))
REAL(logarithm, approximate(log2(a)))
REAL(hyperbolic_tangent, approximate(tanh(a)))

DOUBLE(add_doubles, a + b)
DOUBLE(subtract_doubles, a - b)
DOUBLE(multiply_doubles, (a * b))
DOUBLE(fuse_doubles, fma(a, b, c))
DOUBLE(divide_doubles, a / b)
DOUBLE(absolute_double, fabs(a))
DOUBLE(negate_double, -a)

#define SINGLES (OF(F32) | OF(F32X2))
#define ROUNDINGS "rn rz rm rp ftz sat"

const form float_forms[] = {
    {"add", OF(F32), "rn", add_nearest, 0},
    {"sub", OF(F32), "rn", subtract_nearest, 0},
    {"mul", OF(F32), "rn", multiply_nearest, 0},
    {"fma", OF(F32), "rn", fuse_nearest, 0},
    {"add", SINGLES, ROUNDINGS, add, 0},
    {"sub", SINGLES, ROUNDINGS, subtract, 0},
    {"mul", SINGLES, ROUNDINGS, multiply, 0},
    {"fma", SINGLES, ROUNDINGS, fuse, 0},
    {"mad", OF(F32), ROUNDINGS, fuse, 0},
    {"div", OF(F32), ROUNDINGS, divide, 0},
    {"rcp", OF(F32), ROUNDINGS, reciprocal, 0},
    {"sqrt", OF(F32), ROUNDINGS, square_root, 0},
    {"abs", OF(F32), "ftz", absolute, 0},
    {"neg", OF(F32), "ftz", negate, 0},
    {"copysign", OF(F32), "", copy_sign, 0},
    {"min", OF(F32), "ftz NaN xorsign abs", minimum, 0},
    {"max", OF(F32), "ftz NaN xorsign abs", maximum, 0},
    {"div.approx", OF(F32), "ftz", divide_roughly, 0},
    {"div.full", OF(F32), "ftz", divide_full_range, 0},
    {"rcp.approx", OF(F32), "ftz", reciprocal_roughly, 0},
    {"sqrt.approx", OF(F32), "ftz", square_root_roughly, 0},
    {"rsqrt.approx", OF(F32), "ftz", reciprocal_root, 0},
    {"ex2.approx", OF(F32), "ftz", power_of_two, 0},
    {"lg2.approx", OF(F32), "ftz", logarithm, 0},
    {"tanh.approx", OF(F32), "", hyperbolic_tangent, 0},
    {"add", OF(F64), "rn", add_doubles, 0},
    {"sub", OF(F64), "rn", subtract_doubles, 0},
    {"mul", OF(F64), "rn", multiply_doubles, 0},
    {"fma", OF(F64), "rn", fuse_doubles, 0},
    {"div", OF(F64), "rn", divide_doubles, 0},
    {"abs", OF(F64), "", absolute_double, 0},
    {"neg", OF(F64), "", negate_double, 0},
    {0},
};
