/* Integer arithmetic, logic and bit fields. The commonest 32-bit forms have quicker handlers, listed first. */
#include "forms.h"

__extension__ typedef unsigned __int128 uint128;

typedef struct integers {
  uint64_t a, b, c; /* extended as the type says */
  uint32_t b32, c32, d32;
  unsigned bits;
  bool is_signed;
  const instruction *in;
} integers;

__attribute__((always_inline)) static inline void apply(warp *w, const instruction *in,
                                                        uint64_t (*operation)(integers)) {
  uint64_t a[LANES];
  uint64_t b[LANES];
  uint64_t c[LANES];
  const operand *o = in->operands;
  get_values(w, &o[1], in->type[0], a);
  get_values(w, &o[2], in->type[0], b);
  get_values(w, &o[3], B64, c);
  const uint32_t *b32 = row(w, &o[2]);
  const uint32_t *c32 = row(w, &o[3]);
  const uint32_t *d32 = row(w, &o[4]);
  unsigned bits = type_bits[in->type[0]];
  bool with_sign = is_signed(in->type[0]);
#pragma GCC unroll 1
  for (int i = 0; i < LANES; i++)
    a[i] = operation((integers){a[i], b[i], c[i], b32[i], c32[i], d32[i], bits, with_sign, in});
  put_values(w, &o[0], a);
}

/* Defines a handler from an expression of `integers x`. */
#define INTEGER(name, expression)                                                                                      \
  static inline uint64_t name##_lane(integers x) {                                                                     \
    return (uint64_t)(expression);                                                                                     \
  }                                                                                                                    \
  static void name(warp *w, const instruction *in) {                                                                   \
    apply(w, in, name##_lane);                                                                                         \
  }

static uint64_t low_bits(unsigned count) {
  return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static bool less(integers x) {
  return x.is_signed ? (int64_t)x.a < (int64_t)x.b : x.a < x.b;
}

static uint64_t high_product(integers x) {
  if (x.bits < 64)
    return x.a * x.b >> x.bits;
  uint64_t high = (uint64_t)((uint128)x.a * x.b >> 64);
  return x.is_signed ? high - ((int64_t)x.a < 0 ? x.b : 0) - ((int64_t)x.b < 0 ? x.a : 0) : high;
}

/* The ISA leaves division by zero to the machine, which gives all ones. */
static uint64_t quotient(integers x) {
  if (x.b == 0)
    return UINT64_MAX;
  if (!x.is_signed)
    return x.a / x.b;
  return x.b == UINT64_MAX ? -x.a : (uint64_t)((int64_t)x.a / (int64_t)x.b);
}

static uint64_t shifted_right(integers x) {
  if (x.is_signed)
    return (uint64_t)((int64_t)x.a >> (x.b32 > 63 ? 63 : x.b32));
  return x.b32 > 63 ? 0 : x.a >> x.b32;
}

static uint64_t saturated(uint64_t value) {
  int64_t wide = (int64_t)value;
  return (uint64_t)(wide > INT32_MAX ? INT32_MAX : wide < INT32_MIN ? INT32_MIN : wide);
}

static uint64_t extracted(integers x) {
  unsigned length = x.c32 & 0xff;
  x.b32 &= 0xff;
  uint64_t field = shifted_right(x) & low_bits(length);
  bool negative = x.is_signed && length && (field >> (length > 64 ? 63 : length - 1) & 1);
  return negative ? field | ~low_bits(length) : field;
}

static uint64_t inserted(integers x) {
  unsigned position = x.c32 & 0xff;
  if (position >= x.bits)
    return x.b;
  uint64_t mask = low_bits(x.d32 & 0xff) << position;
  return (x.b & ~mask) | (x.a << position & mask);
}

static unsigned bit_length(uint64_t value) {
  return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

static uint32_t found_bit(integers x) {
  unsigned length = bit_length(x.is_signed && (int64_t)x.a < 0 ? ~x.a : x.a);
  return length && has(x.in, SHIFTAMT) ? x.bits - length : length - 1;
}

static uint64_t reversed(integers x) {
  uint64_t result = 0;
  for (unsigned i = 0; i < x.bits; i++)
    result = result << 1 | (x.a >> i & 1);
  return result;
}

static uint32_t count_of(const instruction *in, uint32_t amount) {
  return has(in, CLAMP) && amount > 32 ? 32 : has(in, CLAMP) ? amount : amount % 32;
}

static uint64_t size_extended(integers x) {
  uint32_t length = count_of(x.in, x.b32);
  uint64_t field = x.a & low_bits(length);
  return x.is_signed && length && (field >> (length - 1)) ? field | ~low_bits(length) : field;
}

INTEGER(add, x.a + x.b)
INTEGER(subtract, x.a - x.b)
INTEGER(add_saturated, saturated(x.a + x.b))
INTEGER(subtract_saturated, saturated(x.a - x.b))
INTEGER(multiply_add, (x.a * x.b) + x.c) /* also .wide, and mul, whose absent addend is zero */
INTEGER(multiply_add_high, high_product(x) + x.c)
INTEGER(divide, quotient(x))
INTEGER(modulo, x.b ? x.a - quotient(x) * x.b : UINT64_MAX)
INTEGER(absolute, (int64_t)x.a < 0 ? -x.a : x.a)
INTEGER(negate, -x.a)
INTEGER(minimum, less(x) ? x.a : x.b)
INTEGER(maximum, less(x) ? x.b : x.a)
INTEGER(sum_of_difference, x.c + (less(x) ? x.b - x.a : x.a - x.b))
INTEGER(and_any, (x.a & x.b))
INTEGER(or_any, x.a | x.b)
INTEGER(xor_any, x.a ^ x.b)
INTEGER(not_any, ~x.a)
INTEGER(logical_not, x.a == 0)
INTEGER(shift_left, x.b32 > 63 ? 0 : x.a << x.b32)
INTEGER(shift_right, shifted_right(x))
INTEGER(extract_field, extracted(x))
INTEGER(insert_field, inserted(x))
INTEGER(count_ones, __builtin_popcountll(x.a))
INTEGER(count_leading_zeros, x.bits - bit_length(x.a))
INTEGER(find_bit, found_bit(x))
INTEGER(reverse_bits, reversed(x))
INTEGER(size_extend, size_extended(x))

static inline uint32_t permuted_byte(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xff;
  return selector & 8 ? -(byte >> 7) & 0xff : byte;
}

static inline uint32_t permuted(uint32_t a, uint32_t b, uint32_t c) {
  return permuted_byte(a, b, c) | permuted_byte(a, b, c >> 4) << 8 | permuted_byte(a, b, c >> 8) << 16 |
         permuted_byte(a, b, c >> 12) << 24;
}

static inline uint32_t choose_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
  return (mask & ones) | (~mask & zeros);
}

static inline uint32_t look_up_two(uint32_t b, uint32_t c, uint32_t table) {
  return choose_bits(b, choose_bits(c, -(table >> 3 & 1), -(table >> 2 & 1)),
                     choose_bits(c, -(table >> 1 & 1), -(table & 1)));
}

static uint32_t part_of(uint32_t word, int index, ptx_type type, int bits) {
  ptx_type narrow = is_signed(type) || type == S16X2 ? (bits == 8 ? S8 : S16) : (bits == 8 ? U8 : U16);
  return (uint32_t)extend(word >> index * bits, narrow);
}

static uint32_t dot_four(const instruction *in, uint32_t a, uint32_t b) {
  uint32_t sum = 0;
  for (int i = 0; i < 4; i++)
    sum += part_of(a, i, in->type[0], 8) * part_of(b, i, in->type[1], 8);
  return sum;
}

static uint32_t dot_two(const instruction *in, uint32_t a, uint32_t b) {
  uint32_t sum = 0;
  for (int i = 0; i < 2; i++)
    sum += part_of(a, i, in->type[0], 16) * part_of(b, 2 * has(in, HI) + i, in->type[1], 8);
  return sum;
}

static uint32_t extreme_pair(const instruction *in, uint32_t a, uint32_t b, bool largest) {
  uint32_t result = 0;
  for (int i = 0; i < 2; i++) {
    bool a_is_larger = (int32_t)part_of(a, i, in->type[0], 16) > (int32_t)part_of(b, i, in->type[0], 16);
    result |= (a_is_larger == largest ? a : b) & 0xffffU << 16 * i;
  }
  return result;
}

WORDWISE(add_words, a + b)
WORDWISE(subtract_words, a - b)
WORDWISE(multiply_add_words, (a * b) + c)
WORDWISE(and_words, (a & b))
WORDWISE(or_words, a | b)
WORDWISE(xor_words, a ^ b)
WORDWISE(shift_words_left, (a << b % 32) & -(uint32_t)(b < 32))
WORDWISE(shift_words_right, (a >> b % 32) & -(uint32_t)(b < 32))
WORDWISE(funnel_left, ((uint64_t)b << 32 | a) << count_of(in, c) >> 32)
WORDWISE(funnel_right, ((uint64_t)b << 32 | a) >> count_of(in, c))
WORDWISE(bit_mask, low_bits(count_of(in, b)) << count_of(in, a))
WORDWISE(permute, permuted(a, b, c))
WORDWISE(look_up, choose_bits(a, look_up_two(b, c, rows[3][0] >> 4), look_up_two(b, c, rows[3][0])))
WORDWISE(dot_product, c + dot_four(in, a, b))
WORDWISE(short_dot_product, c + dot_two(in, a, b))
WORDWISE(add_pairs, ((a + b) & 0xffff) | ((a & 0xffff0000) + (b & 0xffff0000)))
WORDWISE(minimum_pairs, extreme_pair(in, a, b, false))
WORDWISE(maximum_pairs, extreme_pair(in, a, b, true))

/* add, sub and mad with .cc, and addc, subc and madc. */
static void carry_chain(warp *w, const instruction *in) {
  bool subtracts = in->opcode[0] == 's';
  bool multiplies = in->opcode[0] == 'm';
  uint32_t carry_in = in->opcode[3] == 'c' ? w->carry : 0;
  unsigned bits = type_bits[in->type[0]];
  FOR_LANES (lane, w->active) {
    integers x = {.a = extend(lane_value(w, &in->operands[1], lane), in->type[0]),
                  .b = extend(lane_value(w, &in->operands[2], lane), in->type[0]),
                  .bits = bits,
                  .is_signed = is_signed(in->type[0])};
    uint128 left = (!multiplies ? x.a : has(in, HI) ? high_product(x) : x.a * x.b) & low_bits(bits);
    uint128 right = (multiplies ? lane_value(w, &in->operands[3], lane) : x.b) & low_bits(bits);
    right += carry_in >> lane & 1;
    uint128 result = subtracts ? left - right : left + right;
    set_lane(w, &in->operands[0], lane, (uint64_t)result);
    if (has(in, CC))
      w->carry = (w->carry & ~(1U << lane)) | (uint32_t)(result >> bits & 1) << lane;
  }
}

const form integer_forms[] = {
    {"add", WORDS, "", add_words, 0},
    {"sub", WORDS, "", subtract_words, 0},
    {"mul.lo", WORDS, "", multiply_add_words, 0},
    {"mad.lo", WORDS, "", multiply_add_words, 0},
    {"and", WORDS | OF(B16), "", and_words, 0},
    {"or", WORDS | OF(B16), "", or_words, 0},
    {"xor", WORDS | OF(B16), "", xor_words, 0},
    {"shl", WORDS, "", shift_words_left, 0},
    {"shr", OF(B32) | OF(U32), "", shift_words_right, 0},
    {"shf.l", WORDS, "clamp wrap", funnel_left, 0},
    {"shf.r", WORDS, "clamp wrap", funnel_right, 0},
    {"bmsk", WORDS, "clamp wrap", bit_mask, 0},
    {"prmt", WORDS, "", permute, 0},
    {"lop3", WORDS, "", look_up, 0},
    {"dp2a", WORDS, "lo hi", short_dot_product, 0},
    {"dp4a", WORDS, "", dot_product, 0},
    {"add", OF(U16X2) | OF(S16X2), "", add_pairs, 0},
    {"min", OF(U16X2) | OF(S16X2), "", minimum_pairs, 0},
    {"max", OF(U16X2) | OF(S16X2), "", maximum_pairs, 0},
    {"add", INTEGERS, "", add, 0},
    {"sub", INTEGERS, "", subtract, 0},
    {"add.sat", OF(S32), "", add_saturated, 0},
    {"sub.sat", OF(S32), "", subtract_saturated, 0},
    {"mul.hi", INTEGERS, "", multiply_add_high, 0},
    {"mad.hi", INTEGERS, "", multiply_add_high, 0},
    {"mul", INTEGERS, "lo wide", multiply_add, 0},
    {"mad", INTEGERS, "lo wide", multiply_add, 0},
    {"add.cc", INTEGERS, "", carry_chain, 0},
    {"sub.cc", INTEGERS, "", carry_chain, 0},
    {"mad.cc", INTEGERS, "lo hi", carry_chain, 0},
    {"addc", INTEGERS, "cc", carry_chain, 0},
    {"subc", INTEGERS, "cc", carry_chain, 0},
    {"madc", INTEGERS, "lo hi cc", carry_chain, 0},
    {"div", INTEGERS, "", divide, 0},
    {"rem", INTEGERS, "", modulo, 0},
    {"abs", INTEGERS, "", absolute, 0},
    {"neg", INTEGERS, "", negate, 0},
    {"min", INTEGERS, "", minimum, 0},
    {"max", INTEGERS, "", maximum, 0},
    {"sad", INTEGERS, "", sum_of_difference, 0},
    {"and", INTEGERS, "", and_any, 0},
    {"or", INTEGERS, "", or_any, 0},
    {"xor", INTEGERS, "", xor_any, 0},
    {"not", INTEGERS, "", not_any, 0},
    {"cnot", INTEGERS, "", logical_not, 0},
    {"shl", INTEGERS, "", shift_left, 0},
    {"shr", INTEGERS, "", shift_right, 0},
    {"bfe", INTEGERS, "", extract_field, 0},
    {"bfi", INTEGERS, "", insert_field, 0},
    {"popc", INTEGERS, "", count_ones, 0},
    {"clz", INTEGERS, "", count_leading_zeros, 0},
    {"bfind", INTEGERS, "shiftamt", find_bit, 0},
    {"brev", INTEGERS, "", reverse_bits, 0},
    {"szext", WORDS, "clamp wrap", size_extend, 0},
    {0},
};
