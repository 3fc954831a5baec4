/* Arithmetic in f16 and bf16. A scalar is treated as a pair whose upper half is of no account. */
#include "forms.h"
#include "numbers.h"

enum { HALVES_PER_ROW = 2 * LANES };

typedef struct halves {
  float at[HALVES_PER_ROW]; /* every lane's lower half, then every upper half */
} halves;

static bool is_brain(const instruction *in) {
  return in->type[0] == BF16 || in->type[0] == BF16X2;
}

static void widen(const uint32_t *restrict words, bool brain, halves *restrict out) {
  if (brain) {
    for (int lane = 0; lane < LANES; lane++) {
      out->at[lane] = from_bf16(words[lane]);
      out->at[LANES + lane] = from_bf16(words[lane] >> 16);
    }
    return;
  }
  for (int lane = 0; lane < LANES; lane++) {
    out->at[lane] = from_f16(words[lane]);
    out->at[LANES + lane] = from_f16(words[lane] >> 16);
  }
}

static void narrow(const halves *restrict values, bool brain, uint32_t *restrict words) {
  if (brain) {
    for (int lane = 0; lane < LANES; lane++)
      words[lane] = to_bf16(values->at[lane]) | to_bf16(values->at[LANES + lane]) << 16;
    return;
  }
  for (int lane = 0; lane < LANES; lane++)
    words[lane] = to_f16(values->at[lane]) | to_f16(values->at[LANES + lane]) << 16;
}

static void get_halves(const warp *w, const instruction *in, int index, halves *out) {
  widen(row(w, &in->operands[index]), is_brain(in), out);
}

static void put_halves(const warp *w, const instruction *in, halves *values) {
  if (has(in, RELU))
    for (int i = 0; i < HALVES_PER_ROW; i++)
      values->at[i] = values->at[i] <= 0 ? 0 : values->at[i];
  if (has(in, SAT))
    for (int i = 0; i < HALVES_PER_ROW; i++)
      values->at[i] = values->at[i] > 1 ? 1 : values->at[i] > 0 ? values->at[i] : 0;
  uint32_t words[LANES];
  narrow(values, is_brain(in), words);
  put_words(w, &in->operands[0], words);
}

/* f32 has more than twice the bits, so rounding a sum or a product twice does no harm. */
#define HALFWISE(name, expression)                                                                                     \
  static void name(warp *w, const instruction *in) {                                                                   \
    halves left;                                                                                                       \
    halves right;                                                                                                      \
    get_halves(w, in, 1, &left);                                                                                       \
    get_halves(w, in, 2, &right);                                                                                      \
    for (int i = 0; i < HALVES_PER_ROW; i++) {                                                                         \
      __attribute__((unused)) float a = left.at[i], b = right.at[i];                                                   \
      left.at[i] = (expression);                                                                                       \
    }                                                                                                                  \
    put_halves(w, in, &left);                                                                                          \
  }

HALFWISE(add, a + b)
HALFWISE(subtract, a - b)
HALFWISE(multiply, (a * b))
HALFWISE(absolute, fabsf(a))
HALFWISE(negate, -a)
HALFWISE(minimum, extreme(in, a, b, false))
HALFWISE(maximum, extreme(in, a, b, true))

/* Rounding twice can only go wrong where the first result lies on a tie, which needs a non-zero addend. */
static bool may_be_tie(float value, float addend, bool brain) {
  bool small = !brain & (fabsf(value) < 0x1p-14F);
  uint32_t below = float_bits(value) & (brain ? 0xffff : 0x1fff);
  return (addend != 0) & ((small & (value != 0)) | (below == (brain ? 0x8000U : 0x1000U)));
}

static void fuse(warp *w, const instruction *in) {
  halves a;
  halves b;
  halves c;
  halves result;
  get_halves(w, in, 1, &a);
  get_halves(w, in, 2, &b);
  get_halves(w, in, 3, &c);
  bool brain = is_brain(in);
  int ties = 0;
  for (int i = 0; i < HALVES_PER_ROW; i++) {
    result.at[i] = fmaf(a.at[i], b.at[i], c.at[i]);
    ties += may_be_tie(result.at[i], c.at[i], brain);
  }
  const real_format *format = format_of(in->type[0]);
  for (int i = 0; ties && i < HALVES_PER_ROW; i++) {
    if (may_be_tie(result.at[i], c.at[i], brain)) {
      double exact = sum_rounded_to_odd((double)a.at[i] * b.at[i], c.at[i]);
      result.at[i] = (float)decode_real(format, encode_real(format, exact, NEAREST_EVEN, false));
    }
  }
  put_halves(w, in, &result);
}

const form half_forms[] = {
    {"add", HALVES, "rn sat", add, 0},
    {"sub", HALVES, "rn sat", subtract, 0},
    {"mul", HALVES, "rn sat", multiply, 0},
    {"fma", HALVES, "rn sat relu", fuse, 0},
    {"abs", HALVES, "", absolute, 0},
    {"neg", HALVES, "", negate, 0},
    {"min", HALVES, "NaN xorsign abs", minimum, 0},
    {"max", HALVES, "NaN xorsign abs", maximum, 0},
    {0},
};
