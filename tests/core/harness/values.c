/* Fills matrices with random values. */
#include "api/numbers.h"
#include "harness.h"

#include <math.h>

value_range band_below(fp4_type type, int exponent) {
  value_range range = {.exponent = exponent, .spread = 2};
  range.least_scale =
      (int)(type == FP4_NVFP4 ? clamp_to(8 * (exponent + 5L), 0, 0x70) : clamp_to(exponent + 124, 0, 254));
  range.most_scale =
      (int)(type == FP4_NVFP4 ? clamp_to(8 * (exponent + 8L), 3, 0x7E) : clamp_to(exponent + 127, 0, 254));
  return range;
}

/* MXFP4 values outside float32's normal range have no promised result, so the outermost scales get only the codes that
 * stay inside it. */
static uint64_t keep_in_normal_range(uint64_t codes, int scale) {
  if (scale <= 1)
    return codes | 0x4444444444444444U;                      /* 2 and up */
  return scale >= 253 ? codes & 0xBBBBBBBBBBBBBBBBU : codes; /* 1.5 and down */
}

static void fill_packed_row(generator *random, const fp4_matrix *matrix, int64_t columns, int64_t row,
                            const value_range *range) {
  int64_t length = fp4_block_length(matrix->type);
  for (int64_t block = 0; block < columns / length; block++) {
    int scale = (int)random_between(random, range->least_scale, range->most_scale);
    *fp4_scale_at(matrix, columns, row, block) = (uint8_t)(scale | (range->with_signs && one_in(random, 4) ? 0x80 : 0));
    uint8_t *codes = fp4_data_at(matrix, columns, row, block * length);
    for (int64_t byte = 0; byte < length / 2; byte += 8) {
      uint64_t bits = random_bits(random);
      bits = matrix->type == FP4_MXFP4 ? keep_in_normal_range(bits, scale) : bits;
      memcpy(codes + byte, &bits, sizeof bits);
    }
  }
}

/* Values lie round 2^exponent, and now and then far below. MXFP8's take the format's whole range, under smaller scales,
 * but stay normal in float32. */
static void fill_fp8_row(generator *random, const fp4_matrix *matrix, int64_t columns, int64_t row,
                         const value_range *range) {
  int least = 0;
  int most = (int)clamp_to(8 * (range->exponent + 8L), 3, FP4_E4M3_MAX);
  for (int64_t column = 0; column < columns; column++) {
    if (matrix->type == FP4_MXFP8 && column % 32 == 0) {
      int scale = (int)most_of(random_between(random, range->least_scale, range->most_scale) - 7, 0);
      *fp4_scale_at(matrix, columns, row, column / 32) = (uint8_t)scale;
      least = scale < 10 ? 0x40 : 0;
      most = scale > 245 ? 0x70 : FP4_E4M3_MAX;
    }
    int64_t code = random_between(random, one_in(random, 8) ? least : most_of(least, most - 24), most);
    *fp4_data_at(matrix, columns, row, column) = (uint8_t)(code | (one_in(random, 2) ? 0x80 : 0));
  }
}

static void fill_float_row(generator *random, const fp4_matrix *matrix, int64_t columns, int64_t row,
                           const value_range *range) {
  float scale = 0;
  for (int64_t column = 0; column < columns; column++) {
    if (column % 16 == 0)
      scale = fp4_power_of_two(range->exponent - (int)random_between(random, 0, range->spread));
    float value = random_bell(random) * scale;
    if (matrix->type == FP4_F32 && range->fits_bf16)
      value = fp4_bf16_to_float(fp4_float_to_bf16(value));
    fp4_store_float(matrix->type, fp4_data_at(matrix, columns, row, column), value);
  }
}

/* Each 16 values are these in some order, whose mean square is 16. */
static void fill_exact_rms_row(generator *random, const fp4_matrix *matrix, int64_t columns, int64_t row,
                               const value_range *range) {
  float values[16] = {0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 7};
  float scale = fp4_power_of_two(range->exponent - (int)random_between(random, 2, 2 + range->spread));
  for (int64_t column = 0; column < columns; column++) {
    int64_t pick = random_between(random, column % 16, 15);
    float value = values[pick];
    values[pick] = values[column % 16];
    values[column % 16] = value;
    fp4_store_float(matrix->type, fp4_data_at(matrix, columns, row, column),
                    value * (one_in(random, 2) ? scale : -scale));
  }
}

static void plant_nan(generator *random, const fp4_matrix *matrix, int64_t rows, int64_t columns) {
  int64_t row = random_between(random, 0, rows - 1);
  int64_t column = one_in(random, 3) ? columns - 1 : random_between(random, 0, columns - 1);
  if (fp4_is_packed(matrix->type) || (matrix->type == FP4_MXFP8 && one_in(random, 2)))
    *fp4_scale_at(matrix, columns, row, column / fp4_block_length(matrix->type)) = fp4_nan_scale(matrix->type);
  else if (fp4_is_fp8(matrix->type))
    *fp4_data_at(matrix, columns, row, column) = (uint8_t)RANDOM_CHOICE(random, 0x7F, 0xFF);
  else
    fp4_store_float(matrix->type, fp4_data_at(matrix, columns, row, column), NAN);
}

void fill_matrix(generator *random, const fp4_matrix *matrix, int64_t rows, int64_t columns, const value_range *range) {
  for (int64_t row = 0; row < rows; row++) {
    if (fp4_is_packed(matrix->type))
      fill_packed_row(random, matrix, columns, row, range);
    else if (fp4_is_fp8(matrix->type))
      fill_fp8_row(random, matrix, columns, row, range);
    else if (range->has_exact_rms)
      fill_exact_rms_row(random, matrix, columns, row, range);
    else
      fill_float_row(random, matrix, columns, row, range);
  }
  /* A NaN spoils a whole row or column of the product, so most must stay clear of them. */
  for (int64_t planted = 0; range->with_nans && planted < least_of(rows / 3, 3); planted++)
    plant_nan(random, matrix, rows, columns);
}

typedef enum block_kind {
  BLOCK_BELL,
  BLOCK_TIES,
  BLOCK_ANY_BITS,
  BLOCK_ZEROS,
  BLOCK_TINY,
  BLOCK_HUGE,
  BLOCK_POISONED
} block_kind;

static uint16_t narrow(fp4_type type, float value) {
  return type == FP4_F16 ? fp4_float_to_f16(value) : fp4_float_to_bf16(value);
}

static uint16_t draw_edge_value(generator *random, fp4_type type, block_kind kind, float scale) {
  uint16_t sign = one_in(random, 2) ? 0x8000 : 0;
  uint16_t infinity = narrow(type, INFINITY);
  switch (kind) {
  case BLOCK_TIES: return sign | narrow(type, (float)random_between(random, 0, 28) / 4 * scale);
  case BLOCK_ANY_BITS: return sign | (uint16_t)random_between(random, 0, infinity - 1);
  case BLOCK_ZEROS: return sign;
  case BLOCK_TINY: return sign | (uint16_t)random_between(random, 0, (int64_t)1 << random_between(random, 0, 10));
  case BLOCK_HUGE: return sign | (uint16_t)(infinity - random_between(random, 1, 700));
  case BLOCK_POISONED: return sign | (one_in(random, 16) ? infinity + one_in(random, 2) : narrow(type, scale));
  default: return narrow(type, random_bell(random) * scale);
  }
}

void fill_edge_values(generator *random, const fp4_matrix *matrix, int64_t rows, int64_t columns, int exponent) {
  block_kind kind = BLOCK_BELL;
  float scale = 0;
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column++) {
      if (column % 32 == 0) {
        kind = (block_kind)random_between(random, BLOCK_BELL, one_in(random, 2) ? BLOCK_TIES : BLOCK_POISONED);
        scale = fp4_power_of_two(exponent + (int)random_between(random, -10, 9));
      }
      uint16_t bits = draw_edge_value(random, matrix->type, kind, scale);
      uint8_t *element = fp4_data_at(matrix, columns, row, column);
      if (matrix->type != FP4_F32) {
        memcpy(element, &bits, sizeof bits);
        continue;
      }
      /* A BF16 number, or one that only rounds to it. */
      uint32_t rest = fp4_is_finite(fp4_bf16_to_float(bits)) ? (uint32_t)RANDOM_CHOICE(random, 0, 0, 1, 0x7FFF) : 0;
      fp4_store_float(FP4_F32, element, fp4_bits_float((uint32_t)bits << 16 | rest));
    }
}
