/* What each vector operation computes. vector.def lists them; here are its helpers, and the comparisons. */
#include "numbers.h"
#include "wave.h"

#include <float.h>

static uint64_t join(uint32_t low, uint32_t high) {
  return low | (uint64_t)high << 32;
}

static int64_t least(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static int64_t greatest(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static int64_t median(int64_t a, int64_t b, int64_t c) {
  return greatest(least(a, b), least(greatest(a, b), c));
}

static uint64_t unsigned_24(uint32_t a, uint32_t b) {
  return (uint64_t)field(a, 0, 24) * field(b, 0, 24);
}

static int64_t signed_24(uint32_t a, uint32_t b) {
  return (int64_t)signed_field(a, 0, 24) * signed_field(b, 0, 24);
}

static uint32_t count_below(uint64_t bits, int lane) {
  return (uint32_t)__builtin_popcountll(bits & ((1ULL << lane) - 1));
}

static uint32_t look_up_bits(int32_t table, uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1)
      result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

static uint32_t pick_byte(uint64_t bytes, int selector) {
  if (selector < 8)
    return field(bytes, 8 * selector, 8);
  if (selector < 12)
    return field(bytes, 16 * (selector - 8) + 15, 1) * 0xff;
  return selector == 12 ? 0 : 0xff;
}

static uint32_t permute_bytes(uint64_t bytes, uint32_t selectors) {
  uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 8)
    result |= pick_byte(bytes, (int)field(selectors, shift, 8)) << shift;
  return result;
}

static uint64_t with_carry(alu *io, int lane, uint64_t result, bool carry) {
  io->carry |= (uint64_t)carry << lane;
  return result;
}

static uint64_t carry_high(alu *io, int lane, uint64_t result) {
  return with_carry(io, lane, result, result >> 32);
}

static uint64_t add_unsigned(alu *io, int lane, uint64_t a, uint64_t b) {
  return with_carry(io, lane, a + b, a + b < a);
}

/* The carry is bit 64 of the signed sum. */
static uint64_t add_signed(alu *io, int lane, int64_t a, int64_t b) {
  int64_t sum = 0;
  const bool overflow = __builtin_add_overflow(a, b, &sum);
  return with_carry(io, lane, (uint64_t)sum, (sum < 0) != overflow);
}

static uint64_t confirmed_if(alu *io, int lane, bool condition, uint64_t result) {
  io->unconfirmed |= (uint64_t)!condition << lane;
  return result;
}

static bool is_signalling(float value) {
  return isnan(value) && !(as_bits(value) & QUIET_BIT);
}

static float quieted(float value) {
  return as_float(as_bits(value) | QUIET_BIT);
}

/* NaN wins, and +0 is above -0. */
static float maximum(float a, float b) {
  if (isnan(a) || isnan(b))
    return quieted(isnan(a) ? a : b);
  return a > b || (a == b && !signbit(a)) ? a : b;
}

/* A number wins over NaN, except a signalling one in IEEE mode. */
static float max_number(const alu *io, float a, float b) {
  if (io->ieee_mode && (is_signalling(a) || is_signalling(b)))
    return quieted(is_signalling(a) ? a : b);
  return isnan(a) ? b : isnan(b) ? a : maximum(a, b);
}

static float min_number(const alu *io, float a, float b) {
  return -max_number(io, -a, -b);
}

static float median_number(const alu *io, float a, float b, float c) {
  if (isnan(a) || isnan(b) || isnan(c))
    return min_number(io, min_number(io, a, b), c);
  const float top = maximum(maximum(a, b), c);
  return top == a ? maximum(b, c) : top == b ? maximum(a, c) : maximum(a, b);
}

static int binary_exponent(float value) {
  return isfinite(value) && value != 0 ? ilogbf(value) + 1 : 0;
}

static double normal(uint32_t bits) {
  return as_float(flush_denormal(bits));
}

/* The guide promises one unit in the last place, so half of the inexact results are rounded the wrong way. */
static uint32_t within_one_ulp(double exact) {
  const float nearest = (float)exact;
  const bool keep = !isfinite(nearest) || nearest == exact || __builtin_parity(as_bits(nearest));
  return flush_denormal(as_bits(keep ? nearest : nextafterf(nearest, exact > nearest ? FLT_MAX : -FLT_MAX)));
}

static bool below_normal(double value) {
  return value != 0 && fabs(value) < FLT_MIN;
}

/* v_div_scale moves a division's terms away from the ends of the range. Its carry says that the quotient has moved. */
static float scale_for_division(alu *io, int lane, float value, float denominator, float numerator) {
  if (numerator == 0 || denominator == 0)
    return NAN;
  const bool huge_denominator = below_normal(1.0 / denominator);
  const bool tiny_quotient = below_normal((double)numerator / denominator);
  int shift = 0;
  bool moves = false;
  if (exponent_of(as_bits(numerator)) - exponent_of(as_bits(denominator)) >= 96) {
    moves = true;
    shift = value == denominator ? 64 : 0;
  } else if (huge_denominator) {
    moves = tiny_quotient;
    shift = !moves || value == denominator ? -64 : 0;
  } else if (tiny_quotient && !below_normal(denominator)) {
    moves = true;
    shift = value == numerator ? 64 : 0;
  } else if (below_normal(denominator) || exponent_of(as_bits(numerator)) <= 23) {
    shift = 64;
  }
  with_carry(io, lane, 0, moves);
  return ldexpf(value, shift);
}

/* Undoes that move with one rounding: the sum is first rounded to odd in a double. */
static float fma_and_unscale(float a, float b, float c) {
  const double product = (double)a * b;
  double sum = product + c;
  const double part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  uint64_t bits = 0;
  memcpy(&bits, &sum, sizeof bits);
  if (isfinite(sum) && error != 0 && bits % 2 == 0)
    sum = nextafter(sum, error > 0 ? INFINITY : -INFINITY);
  return (float)ldexp(sum, exponent_of(as_bits(c)) > 127 ? 64 : -64);
}

static float fix_quotient(float quotient, float denominator, float numerator) {
  const float exact = numerator / denominator;
  if (!isfinite(numerator) || !isfinite(denominator) || numerator == 0 || denominator == 0 ||
      exponent_of(as_bits(numerator)) - exponent_of(as_bits(denominator)) < -150)
    return exact;
  return copysignf(isfinite(quotient) ? quotient : INFINITY, exact);
}

static int64_t to_integer(float value, double lowest, double highest) {
  return isnan(value) ? 0 : (int64_t)fmin(fmax(value, lowest), highest);
}

static double scale_of(alu *io, int lane, uint32_t scale) {
  confirmed_if(io, lane, exponent_of(scale) != 0 && exponent_of(scale) != 255, 0);
  return power_of_two(exponent_of(scale) - 127);
}

static uint64_t pair_f32(float low, float high, double scale) {
  return join(as_bits((float)(low * scale)), as_bits((float)(high * scale)));
}

static uint32_t pair_f16(float low, float high, double scale) {
  return to_f16(low * scale) | to_f16(high * scale) << 16;
}

static uint32_t pair_bf16(float low, float high, double scale) {
  return to_bf16(low * scale) | to_bf16(high * scale) << 16;
}

static uint64_t pair_fp4(alu *io, int lane, float low, float high, uint32_t scale) {
  if (!isfinite(low) || !isfinite(high))
    return confirmed_if(io, lane, false, 0);
  const double divisor = low == 0 && high == 0 && !exponent_of(scale) ? 1 : scale_of(io, lane, scale);
  return to_fp4(low / divisor) | to_fp4(high / divisor) << 4;
}

/* The bit of v_cmp_class's mask: two kinds of NaN, then from -infinity up to +infinity. */
static int float_class(uint32_t bits) {
  const float value = as_float(bits);
  if (isnan(value))
    return !is_signalling(value);
  const int size = value == 0 ? 0 : !exponent_of(bits) ? 1 : isfinite(value) ? 2 : 3;
  return bits & SIGN_BIT ? 5 - size : 6 + size;
}

#define A io->a[lane]
#define B io->b[lane]
#define C io->c[lane]
#define IA ((int32_t)A)
#define IB ((int32_t)B)
#define IC ((int32_t)C)
#define SA ((int16_t)A)
#define SB ((int16_t)B)
#define LA join(A, io->a[LANES + lane])
#define LB join(B, io->b[LANES + lane])
#define LC join(C, io->c[LANES + lane])
#define FA as_float(A)
#define FB as_float(B)
#define FC as_float(C)
#define HA from_f16(A)
#define HB from_f16(B)
#define HC from_f16(C)

#define FOR_EACH_LANE(name, types, expression)                                                                         \
  static void name(alu *restrict io) {                                                                                 \
    for (int lane = 0; lane < LANES; lane++) {                                                                         \
      const uint64_t value = (uint64_t)(expression);                                                                   \
      io->result[lane] = (uint32_t)value;                                                                              \
      if ((types)[0] == 'l')                                                                                           \
        io->result[LANES + lane] = (uint32_t)(value >> 32);                                                            \
    }                                                                                                                  \
  }

#define VECTOR(family, number, mnemonic, types, traits, expression) FOR_EACH_LANE(mnemonic, types, expression)
#include "vector.def"

/* A comparison's low opcode bits say which outcomes make it true: less, equal, greater and, for floats, unordered. */
#define COMPARE(name, a, b)                                                                                            \
  FOR_EACH_LANE(name, "m", io->in->op->code >> ((a) < (b) ? 0 : (a) == (b) ? 1 : (a) > (b) ? 2 : 3) & 1)
COMPARE(compare_f16, HA, HB)
COMPARE(compare_f32, FA, FB)
COMPARE(compare_i16, SA, SB)
COMPARE(compare_u16, (uint16_t)A, (uint16_t)B)
COMPARE(compare_i32, IA, IB)
COMPARE(compare_u32, A, B)
COMPARE(compare_i64, (int64_t)LA, (int64_t)LB)
COMPARE(compare_u64, LA, LB)

#define TEST(number, test, type, types)                                                                                \
  {VOP, number, "v_cmp_" #test "_" #type, types, 0, execute_vector, .vector = compare_##type},                         \
      {VOP, (number) + 16, "v_cmpx_" #test "_" #type, types, WRITES_EXEC, execute_vector, .vector = compare_##type},
#define ORDER_TESTS(base, differs, type, types)                                                                        \
  TEST((base) + 1, lt, type, types)                                                                                    \
  TEST((base) + 2, eq, type, types)                                                                                    \
  TEST((base) + 3, le, type, types)                                                                                    \
  TEST((base) + 4, gt, type, types)                                                                                    \
  TEST((base) + 5, differs, type, types)                                                                               \
  TEST((base) + 6, ge, type, types)
#define FLOAT_TESTS(base, type, types)                                                                                 \
  ORDER_TESTS(base, lg, type, types)                                                                                   \
  TEST((base) + 7, o, type, types)                                                                                     \
  TEST((base) + 8, u, type, types)                                                                                     \
  TEST((base) + 9, nge, type, types)                                                                                   \
  TEST((base) + 10, nlg, type, types)                                                                                  \
  TEST((base) + 11, ngt, type, types)                                                                                  \
  TEST((base) + 12, nle, type, types)                                                                                  \
  TEST((base) + 13, neq, type, types)                                                                                  \
  TEST((base) + 14, nlt, type, types)

/* clang-format off */
const opcode vector_opcodes[] = {
#define VECTOR(family, number, mnemonic, types, traits, expression)                                                    \
  {family, number, #mnemonic, types, traits, execute_vector, .vector = (mnemonic)},
#include "vector.def"
  FLOAT_TESTS(0x20, f16, "mhh")
  FLOAT_TESTS(0x40, f32, "mff")
  ORDER_TESTS(0xa0, ne, i16, "mss")
  ORDER_TESTS(0xa8, ne, u16, "mss")
  ORDER_TESTS(0xc0, ne, i32, "mii")
  ORDER_TESTS(0xc8, ne, u32, "mii")
  ORDER_TESTS(0xe0, ne, i64, "mll")
  ORDER_TESTS(0xe8, ne, u64, "mll")
  {0}};
/* clang-format on */
