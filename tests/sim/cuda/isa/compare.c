/* Comparison, selection and predicate logic. */
#include "forms.h"
#include "numbers.h"

typedef struct relation {
  uint32_t less;
  uint32_t equal;
  uint32_t greater;
} relation;

static relation relate_integers(const warp *w, const instruction *in, ptx_type type) {
  uint64_t a[LANES];
  uint64_t b[LANES];
  get_values(w, &in->operands[1], type, a);
  get_values(w, &in->operands[2], type, b);
  uint64_t bias = is_signed(type) ? UINT64_C(1) << 63 : 0;
  uint64_t less = 0;
  uint64_t equal = 0;
  for (uint64_t lane = 0; lane < LANES; lane++) {
    less |= (uint64_t)((a[lane] ^ bias) < (b[lane] ^ bias)) << lane;
    equal |= (uint64_t)(a[lane] == b[lane]) << lane;
  }
  return (relation){(uint32_t)less, (uint32_t)equal, ~(uint32_t)(less | equal)};
}

static double real_value(const instruction *in, ptx_type type, uint64_t bits) {
  if (type == F64)
    return as_double(bits);
  if (type == F32)
    return as_float(has(in, FTZ) ? flush_subnormal((uint32_t)bits) : (uint32_t)bits);
  return type == F16 || type == F16X2 ? from_f16((uint32_t)bits) : from_bf16((uint32_t)bits);
}

static relation relate_reals(const warp *w, const instruction *in, ptx_type type, int shift) {
  relation r = {0};
  FOR_LANES (lane, w->active) {
    double a = real_value(in, type, lane_value(w, &in->operands[1], lane) >> shift);
    double b = real_value(in, type, lane_value(w, &in->operands[2], lane) >> shift);
    r.less |= (uint32_t)(a < b) << lane;
    r.equal |= (uint32_t)(a == b) << lane;
    r.greater |= (uint32_t)(a > b) << lane;
  }
  return r;
}

static uint32_t compare(const warp *w, const instruction *in, ptx_type type, int shift) {
  enum { L = 1, E = 2, G = 4, U = 8 };
  static const struct {
    modifier name;
    int holds;
  } comparisons[] = {{EQ, E},      {NE, L | G},      {LT, L},      {GE, G | E},      {LE, L | E},      {GT, G},
                     {LO, L},      {LS, L | E},      {HI, G},      {HS, G | E},      {EQU, E | U},     {NEU, L | G | U},
                     {LTU, L | U}, {LEU, L | E | U}, {GTU, G | U}, {GEU, G | E | U}, {NUM, L | E | G}, {UNORDERED, U}};
  size_t i = 0;
  while (i + 1 < COUNT(comparisons) && !has(in, comparisons[i].name))
    i++;
  int holds = comparisons[i].holds;
  relation r = is_integer(type) ? relate_integers(w, in, type) : relate_reals(w, in, type, shift);
  return (holds & L ? r.less : 0) | (holds & E ? r.equal : 0) | (holds & G ? r.greater : 0) |
         (holds & U ? ~(r.less | r.equal | r.greater) : 0);
}

static uint32_t combine(const warp *w, const instruction *in, uint32_t truth) {
  uint32_t other = get_predicate(w, &in->operands[3]);
  return has(in, AND) ? truth & other : has(in, OR) ? truth | other : has(in, XOR) ? truth ^ other : truth;
}

static bool is_pair(ptx_type type) {
  return type == F16X2 || type == BF16X2;
}

static void set_predicate(warp *w, const instruction *in) {
  uint32_t truth = compare(w, in, in->type[0], 0);
  uint32_t first = combine(w, in, truth);
  if (in->second)
    put_predicate(w, in->second, combine(w, in, is_pair(in->type[0]) ? compare(w, in, in->type[0], 16) : ~truth));
  put_predicate(w, &in->operands[0], first);
}

static void set_value(warp *w, const instruction *in) {
  bool pair = is_pair(in->type[1]);
  uint32_t lower = combine(w, in, compare(w, in, in->type[1], 0));
  uint32_t upper = pair ? combine(w, in, compare(w, in, in->type[1], 16)) : 0;
  uint32_t ones = pair ? 0xffff : UINT32_MAX;
  uint32_t yes = is_integer(in->type[0]) ? ones : encode_real(format_of(in->type[0]), 1, NEAREST_EVEN, false);
  FOR_LANES (lane, w->active)
    set_lane(w, &in->operands[0], lane, (lower >> lane & 1 ? yes : 0) | (upper >> lane & 1 ? yes << 16 : 0));
}

static void select_by(warp *w, const instruction *in, uint32_t first) {
  for (uint32_t half = 0; half < (type_bits[in->type[0]] == 64 ? 2U : 1U); half++) {
    uint32_t words[LANES];
    memcpy(words, row(w, &in->operands[2]) + (size_t)half * LANES, sizeof words);
    blend_words(words, row(w, &in->operands[1]) + (size_t)half * LANES, first);
    put_words(w, &(operand){.bank = WARP_BANK, .row = in->operands[0].row + half}, words);
  }
}

static void select_by_predicate(warp *w, const instruction *in) {
  select_by(w, in, get_predicate(w, &in->operands[3]));
}

static void select_by_sign(warp *w, const instruction *in) {
  const uint32_t *words = row(w, &in->operands[3]);
  uint32_t first = 0;
  FOR_LANES (lane, w->active)
    first |= (uint32_t)(in->type[1] == F32 ? as_float(words[lane]) >= 0 : (int32_t)words[lane] >= 0) << lane;
  select_by(w, in, first);
}

#define PREDICATE(name, expression)                                                                                    \
  static void name(warp *w, const instruction *in) {                                                                   \
    __attribute__((unused)) uint32_t a = get_predicate(w, &in->operands[1]), b = get_predicate(w, &in->operands[2]);   \
    put_predicate(w, &in->operands[0], (expression));                                                                  \
  }

#define TEST(name, expression)                                                                                         \
  static void name(warp *w, const instruction *in) {                                                                   \
    uint32_t truth = 0;                                                                                                \
    FOR_LANES (lane, w->active) {                                                                                      \
      float a = as_float(row(w, &in->operands[1])[lane]);                                                              \
      truth |= (expression) ? 1U << lane : 0;                                                                          \
    }                                                                                                                  \
    put_predicate(w, &in->operands[0], truth);                                                                         \
  }

PREDICATE(and_predicates, (a & b))
PREDICATE(or_predicates, a | b)
PREDICATE(xor_predicates, a ^ b)
PREDICATE(not_predicate, ~a)
PREDICATE(move_predicate, a)
TEST(test_finite, isfinite(a))
TEST(test_infinite, isinf(a))
TEST(test_number, !isnan(a))
TEST(test_nan, isnan(a))
TEST(test_normal, isnormal(a) || a == 0)
TEST(test_subnormal, fpclassify(a) == FP_SUBNORMAL)

#define COMPARISONS "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor"

const form compare_forms[] = {
    {"setp", OF(F32), COMPARISONS " ftz", set_predicate, 0},
    {"setp", ANY_TYPE, COMPARISONS, set_predicate, 0},
    {"set", ANY_TYPE, COMPARISONS, set_value, 0},
    {"selp", ANY_TYPE, "", select_by_predicate, 0},
    {"slct", ANY_TYPE, "", select_by_sign, 0},
    {"and", OF(PRED), "", and_predicates, 0},
    {"or", OF(PRED), "", or_predicates, 0},
    {"xor", OF(PRED), "", xor_predicates, 0},
    {"not", OF(PRED), "", not_predicate, 0},
    {"mov", OF(PRED), "", move_predicate, 0},
    {"testp.finite", OF(F32), "", test_finite, 0},
    {"testp.infinite", OF(F32), "", test_infinite, 0},
    {"testp.number", OF(F32), "", test_number, 0},
    {"testp.notanumber", OF(F32), "", test_nan, 0},
    {"testp.normal", OF(F32), "", test_normal, 0},
    {"testp.subnormal", OF(F32), "", test_subnormal, 0},
    {0},
};
