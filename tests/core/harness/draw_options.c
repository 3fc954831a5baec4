/* Draws and places what products and layers have in common: gates, norms, multipliers and biases. */
#include "harness.h"

#include <math.h>

fp4_type draw_float_type(generator *random) {
  return (fp4_type)random_between(random, FP4_F16, FP4_F32);
}

static fp4_gate draw_later_gate(generator *random) {
  fp4_gate gate = {.activation = (fp4_activation)random_between(random, FP4_RELU2, FP4_SITU)};
  if (gate.activation == FP4_SITU || one_in(random, 2))
    gate.limit = 0.5F + 3 * random_fraction(random);
  if (gate.activation == FP4_SITU)
    gate.up_limit = one_in(random, 3) ? 0 : 0.5F + 20 * random_fraction(random);
  else if (one_in(random, 3))
    gate.offset = random_bell(random);
  if (gate.activation == FP4_SILU_THEN_LIMIT && one_in(random, 2))
    gate.alpha = 1.702F;
  return gate;
}

fp4_gate draw_gate(trial *test, bool gated) {
  generator *random = &test->random;
  fp4_gate gate = {.activation = one_in(random, 3) ? FP4_GELU_TANH : FP4_SILU};
  if (one_in(random, gated ? 3 : 2)) {
    gate = draw_later_gate(random);
  } else if (one_in(random, 4)) {
    gate = (fp4_gate){.alpha = 1.702F, .limit = 7, .offset = 1};
  } else if (one_in(random, 4)) {
    gate.limit = 0.5F + 3 * random_fraction(random);
    gate.offset = random_bell(random);
  }
  if (!gated)
    gate.offset = gate.up_limit = 0;
  return gate;
}

void draw_input(trial *test, fp4_type type, bool must_be_exact, fp4_norm *norm, input_style *style) {
  generator *random = &test->random;
  *style = (input_style){.is_exact = must_be_exact || one_in(random, 2)};
  if (!fp4_is_float(type) || !one_in(random, 4))
    return;
  int reach = type == FP4_F16 ? 2 : 20;
  style->exponent = (int)random_between(random, -reach, reach);
  norm->type = one_in(random, 2) ? type : (fp4_type)RANDOM_CHOICE(random, FP4_BF16, FP4_F32);
  norm->epsilon = ldexpf(one_in(random, 2) ? 0.3F : 1e-5F, 2 * style->exponent - (style->is_exact ? 40 : 0));
}

void place_norm(trial *test, fp4_norm *norm, int64_t k) {
  int64_t size = fp4_element_size(norm->type);
  if (norm->type)
    norm->weight = arena_add(&test->memory, "norm", ROLE_INPUT, k * size, draw_gap(test, size), NAN_BYTE);
}

void place_bias(trial *test, const char *name, fp4_bias *bias, int64_t n, int64_t count) {
  int64_t size = fp4_element_size(bias->type);
  if (test->align != ALIGN_DENSE && one_in(&test->random, 3))
    bias->stride = (int32_t)(size * random_between(&test->random, 1, 3));
  int64_t pitch = bias->stride ? bias->stride : size;
  if (count > 1 && test->align != ALIGN_DENSE && one_in(&test->random, 2))
    bias->batch_stride = one_in(&test->random, 4) ? FP4_BROADCAST : n * pitch + draw_gap(test, size);
  int64_t step = fp4_batch_stride(bias->batch_stride, has_experts(test) ? n * pitch : 0);
  bias->data = arena_add(&test->memory, name, ROLE_INPUT, (count - 1) * step + (n - 1) * pitch + size,
                         draw_gap(test, size), NAN_BYTE);
}

void place_global(trial *test, fp4_matrix *matrix, float size, int64_t count, bool usually_each) {
  generator *random = &test->random;
  bool by_pointer = one_in(random, 2);
  if (by_pointer) {
    matrix->global_stride = usually_each ? 4 : FP4_BROADCAST;
    if (one_in(random, 2))
      matrix->global_stride = (int16_t)RANDOM_CHOICE(random, 4, 4, 8, FP4_BROADCAST);
    int64_t step = fp4_batch_stride(matrix->global_stride, 0) / 4;
    matrix->global_ptr = place_words(test, "global_ptr", ROLE_INPUT, (count - 1) * step + 1);
  }
  if (!by_pointer || size != 1 || one_in(random, 2))
    matrix->global = size * (0.5F + random_fraction(random));
}

void place_row_globals(trial *test, fp4_matrix *matrix, int64_t rows, int64_t count) {
  generator *random = &test->random;
  if (rows == 0)
    return;
  int64_t pitch = 4;
  if (test->align != ALIGN_DENSE && one_in(random, 2))
    pitch = matrix->row_global_stride = (int16_t)(4 * random_between(random, 1, 3));
  if (test->align != ALIGN_DENSE && one_in(random, 2))
    matrix->row_global_batch_stride = one_in(random, 4) ? FP4_BROADCAST : (int32_t)(rows * pitch + draw_gap(test, 4));
  int64_t step = fp4_batch_stride(matrix->row_global_batch_stride, rows * pitch);
  matrix->row_globals = place_words(test, "row_globals", ROLE_INPUT, ((count - 1) * step + (rows - 1) * pitch) / 4 + 1);
}

void place_weights(trial *test, fp4_matrix *b, fp4_matrix *b2, int64_t n, int64_t k, int64_t stack) {
  view_shape shape = {"b", "b.scales", ROLE_INPUT, n, k, stack};
  bool linear = b->data_layout == FP4_LINEAR && b->scale_layout == FP4_LINEAR;
  if (b2->type && linear && test->align != ALIGN_FAR && one_in(&test->random, 2)) {
    place_view_pair(test, b, b2, &shape);
    return;
  }
  place_view(test, b, &shape);
  if (b2->type)
    place_view(test, b2, &(view_shape){"b2", "b2.scales", ROLE_INPUT, n, k, stack});
}
