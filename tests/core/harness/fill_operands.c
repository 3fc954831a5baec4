/* Fills the operands that products and layers have in common, on the expected side. */
#include "api/numbers.h"
#include "harness.h"

#include <math.h>

int32_t draw_stray_index(generator *random, int64_t count) {
  return RANDOM_CHOICE(random, -1, -1000, INT32_MIN, INT32_MAX, (int)count, (int)count + 100, 1 << 24);
}

static void fill_multipliers(generator *random, const fp4_matrix *entry, int64_t rows) {
  if (entry->global_ptr)
    *(float *)entry->global_ptr = 0.5F + random_fraction(random);
  for (int64_t row = 0; entry->row_globals && row < rows; row++)
    ((float *)entry->row_globals)[row * entry->row_global_stride / 4] =
        (0.5F + random_fraction(random)) * (one_in(random, 8) ? -1.0F : 1.0F);
}

void fill_entry(trial *test, const fp4_matrix *view, int64_t rows, int64_t columns, int64_t index,
                const value_range *range) {
  if (!view->data)
    return;
  fp4_matrix entry = select_entry(test, view, rows, columns, index, SIDE_EXPECTED);
  fill_matrix(&test->random, &entry, rows, columns, range);
  fill_multipliers(&test->random, &entry, rows);
}

/* Few bits, so that a product with an exact row needs no rounding. */
static void fill_norm(trial *test, const fp4_norm *norm, int64_t k, int exponent) {
  generator *random = &test->random;
  uint8_t *weights = locate(&test->memory, norm->weight, SIDE_EXPECTED);
  for (int64_t i = 0; i < k; i++)
    fp4_store_float(norm->type, weights + i * fp4_element_size(norm->type),
                    ldexpf((float)random_between(random, 4, 15) * (one_in(random, 8) ? -1.0F : 1.0F), exponent - 3));
}

void fill_input(trial *test, const fp4_matrix *a, int64_t rows, int64_t k, int64_t index, const fp4_norm *norm,
                const input_style *style, const value_range *range) {
  value_range own = *range;
  own.fits_bf16 = style->is_exact;
  if (norm->type) {
    own = (value_range){.exponent = style->exponent, .spread = 2, .with_nans = range->with_nans};
    own.has_exact_rms = style->is_exact;
    fill_norm(test, norm, k, range->exponent);
  }
  fill_entry(test, a, rows, k, index, &own);
}

void fill_input_scale(trial *test, const fp4_matrix *a, int64_t index, fp4_quantizer rule) {
  static const float dead[] = {0, -1, 1e-40F, INFINITY, NAN};
  float *values = locate(&test->memory, a->global_ptr, SIDE_EXPECTED);
  if (!values)
    return;
  bool is_dead = rule == FP4_QUANTIZE_NVFP4 && one_in(&test->random, 4);
  values[index * fp4_batch_stride(a->global_stride, 0) / 4] =
      is_dead ? dead[random_between(&test->random, a->global > 1 ? 3 : 0, COUNT_OF(dead) - 1)]
              : 0.5F + random_fraction(&test->random);
}

float input_scale(const trial *test, const fp4_matrix *a, int64_t index) {
  const float *values = locate(&test->memory, a->global_ptr, SIDE_EXPECTED);
  float scale = a->global;
  if (values)
    scale = (scale != 0 ? scale : 1) * values[index * fp4_batch_stride(a->global_stride, 0) / 4];
  return isnormal(scale) && scale > 0 ? scale : 0;
}

uint8_t *locate_bias(const trial *test, const fp4_bias *bias, int64_t n, int64_t index, int64_t column) {
  int64_t pitch = bias->stride ? bias->stride : fp4_element_size(bias->type);
  int64_t step = fp4_batch_stride(bias->batch_stride, has_experts(test) ? n * pitch : 0);
  return (uint8_t *)locate(&test->memory, bias->data, SIDE_EXPECTED) + index * step + column * pitch;
}

double bias_value(const trial *test, const fp4_bias *bias, int64_t n, int64_t index, int64_t column) {
  return bias->data ? fp4_load_float(bias->type, locate_bias(test, bias, n, index, column)) : 0;
}

void fill_bias(trial *test, const fp4_bias *bias, int64_t n, int64_t index) {
  for (int64_t column = 0; bias->data && column < n; column++)
    fp4_store_float(bias->type, locate_bias(test, bias, n, index, column), random_bell(&test->random));
}
