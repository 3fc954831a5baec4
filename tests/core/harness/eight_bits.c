/* The arithmetic of the kernels that take up FP4_ALLOW_8_BITS, as docs/formats.md gives it. */
#include "api/blocks.h"
#include "api/cpu/cpu.h"
#include "harness.h"

#include <math.h>
#include <stdlib.h>

enum { STAGE = 256, RUN = 32, KEPT_BITS = 13, NO_EXPONENT = -400 };

typedef struct byte_format {
  int fraction_bits, least_exponent;
} byte_format;

static const byte_format e4m3 = {3, -6};
static const byte_format e5m2 = {2, -14};

/* A row, padded with zeros to whole stages. Each value stands for itself times its run's factor. */
typedef struct rounded_row {
  double *values, *factors;
  int *exponents;
} rounded_row;

static rounded_row new_row(int64_t k) {
  size_t padded = (size_t)fp4_round_up(k, STAGE);
  return (rounded_row){allocate(padded * sizeof(double)), allocate(padded / RUN * sizeof(double)),
                       allocate(padded * sizeof(int))};
}

static void free_row(const rounded_row *row) {
  free(row->values);
  free(row->factors);
  free(row->exponents);
}

static int exponent_in(byte_format format, double value) {
  return value == 0 || isnan(value) ? NO_EXPONENT : (int)most_of(ilogb(value), format.least_exponent);
}

static void round_run(const rounded_row *row, int64_t first, const float *values, double factor, byte_format format) {
  row->factors[first / RUN] = factor;
  for (int64_t at = first; at < first + RUN; at++) {
    double step = ldexp(1, exponent_in(format, values[at] / factor) - format.fraction_bits);
    row->values[at] = rint(values[at] / factor / step) * step;
    row->exponents[at] = exponent_in(format, row->values[at]);
  }
}

/* The least power of two, from 2^-126, under which no value is above 448. */
static double scale_for(const float *values, int64_t count) {
  double scale = 0x1p-126;
  for (int64_t at = 0; at < count; at++) {
    if (!isfinite(values[at]))
      return NAN;
    while (fabsf(values[at]) > 448 * scale)
      scale *= 2;
  }
  return scale;
}

/* A row of a as a product without the flag would multiply it. Returns its NVFP4 global scale, or 1. */
static float read_activations(const fp4_gemm_desc *dense, int64_t row, float *values) {
  fp4_cpu_read_values(&dense->a, dense->k, row, 0, dense->k, values);
  if (dense->norm.weight)
    fp4_cpu_apply_norm(&dense->norm, fp4_cpu_inverse_rms(&dense->a, dense->k, row, dense->norm.epsilon), 0, dense->k,
                       values);
  float global = dense->a.global != 0 ? dense->a.global : fp4_derived_global(fp4_cpu_peak(values, dense->k, 0));
  for (int64_t at = 0; dense->quantize && at < dense->k; at += fp4_block_length(dense->b.type)) {
    uint8_t codes[FP4_MAX_BLOCK_LENGTH / 2];
    uint8_t scale = fp4_encode_block(dense->quantize, global, values + at, codes);
    fp4_decode_block(dense->b.type, codes, scale, values + at);
  }
  return global;
}

static rounded_row round_activations(const fp4_gemm_desc *dense, int64_t row, bool on_hopper) {
  rounded_row rounded = new_row(dense->k);
  float *values = allocate((size_t)dense->k * sizeof *values);
  double global = read_activations(dense, row, values);
  double row_scale = scale_for(values, dense->k);
  for (int64_t first = 0; first < dense->k; first += RUN) {
    round_run(&rounded, first, values, on_hopper ? row_scale : scale_for(values + first, RUN), e4m3);
    rounded.factors[first / RUN] *= global;
  }
  free(values);
  return rounded;
}

static double stage_factor(const fp4_gemm_desc *dense, int64_t row, int64_t first) {
  int length = fp4_block_length(dense->b.type);
  double peak = 0;
  for (int64_t block = first / length; block < least_of(first + STAGE, dense->k) / length; block++)
    peak = fmax(peak, fp4_scale_to_float(dense->b.type, *fp4_scale_at(&dense->b, dense->k, row, block)));
  if (dense->b.type == FP4_NVFP4)
    return peak < 2 ? 6.0 / 128 : 6;
  return ldexp(peak, -13);
}

static rounded_row round_weights(const fp4_gemm_desc *dense, int64_t row, bool on_hopper) {
  rounded_row rounded = new_row(dense->k);
  float *values = allocate((size_t)dense->k * sizeof *values);
  fp4_cpu_read_values(&dense->b, dense->k, row, 0, dense->k, values);
  for (int64_t first = 0; first < dense->k; first += RUN) {
    if (on_hopper)
      round_run(&rounded, first, values, stage_factor(dense, row, first / STAGE * STAGE),
                dense->b.type == FP4_NVFP4 ? e4m3 : e5m2);
    else
      round_run(&rounded, first, values, 1, (byte_format){23, -126});
  }
  free(values);
  return rounded;
}

/* One wgmma takes eight columns from each of four runs, and cuts its terms and its sum off toward zero. */
static double add_narrowly(double sum, const rounded_row *a, const rounded_row *b, int64_t first, int turn) {
  int64_t columns[RUN];
  int top = sum == 0 || isnan(sum) ? NO_EXPONENT : ilogb(sum);
  for (int i = 0; i < RUN; i++) {
    columns[i] = first + i / 8 * 64 + turn * 8 + i % 8;
    if (a->values[columns[i]] * b->values[columns[i]] != 0)
      top = (int)most_of(top, a->exponents[columns[i]] + b->exponents[columns[i]]);
  }
  double step = ldexp(1, top - KEPT_BITS);
  double steps = trunc(sum / step);
  for (int i = 0; i < RUN; i++)
    steps += trunc(a->values[columns[i]] * b->values[columns[i]] / step);
  double last_bit = steps == 0 || isnan(steps) ? 1 : ldexp(1, ilogb(steps) - KEPT_BITS);
  return trunc(steps / last_bit) * last_bit * step;
}

static void multiply_rows(const rounded_row *a, const rounded_row *b, int64_t k, bool on_hopper, float *result,
                          float *magnitude) {
  double sum = 0;
  double size = 0;
  for (int64_t at = 0; at < k; at++) {
    double term = a->values[at] * a->factors[at / RUN] * b->values[at] * b->factors[at / RUN];
    sum += on_hopper ? 0 : term;
    size += fabs(term);
  }
  for (int64_t first = 0; on_hopper && first < k; first += STAGE) {
    double partial = 0;
    for (int turn = 0; turn < STAGE / RUN; turn++)
      partial = add_narrowly(partial, a, b, first, turn);
    sum += partial * a->factors[first / RUN] * b->factors[first / RUN];
  }
  *result = (float)sum;
  *magnitude = (float)size;
}

void multiply_in_8_bits(const char *kernel, const fp4_gemm_desc *dense, float *sums, float *magnitudes) {
  bool on_hopper = strncmp(kernel, "sm90_", 5) == 0;
  rounded_row *rows = allocate((size_t)dense->m * sizeof *rows);
  for (int64_t row = 0; row < dense->m; row++)
    rows[row] = round_activations(dense, row, on_hopper);
  for (int64_t column = 0; column < dense->n; column++) {
    rounded_row weights = round_weights(dense, column, on_hopper);
    for (int64_t row = 0, at = column; row < dense->m; row++, at += dense->n)
      multiply_rows(&rows[row], &weights, dense->k, on_hopper, &sums[at], &magnitudes[at]);
    free_row(&weights);
  }
  for (int64_t row = 0; row < dense->m; row++)
    free_row(&rows[row]);
  free(rows);
}
