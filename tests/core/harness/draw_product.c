/* Draws a product's descriptors: its types, sizes, views and the range of its values. */
#include "harness.h"

#include <math.h>

/* ---- What all of a case's groups share ---- */

static void draw_gate(generator *random, fp4_gate *gate) {
  switch (random_between(random, 0, 4)) {
  case 0: *gate = (fp4_gate){.activation = FP4_GELU_TANH}; break;
  case 1: *gate = (fp4_gate){.alpha = 1.702F, .limit = 7, .offset = 1}; break;
  case 2:
    gate->activation = one_in(random, 2) ? FP4_GELU_TANH : FP4_SILU;
    gate->limit = 0.5F + 3 * random_fraction(random);
    gate->offset = random_bell(random);
    break;
  default: break;
  }
}

static void draw_activation_type(generator *random, fp4_gemm_desc *gemm, bool moe) {
  fp4_type type = gemm->b.type;
  if (one_in(random, 3)) {
    gemm->a.type = type;
    gemm->a.scale_layout = one_in(random, 4) ? draw_scale_layout(random, type) : gemm->b.scale_layout;
    if (moe)
      gemm->a.scale_layout = FP4_LINEAR;
    return;
  }
  gemm->a.type = one_in(random, 2) ? FP4_F16 : FP4_BF16;
  if (one_in(random, 3))
    gemm->quantize = draw_quantizer(random, type);
}

static fp4_type draw_float_type(generator *random) {
  return (fp4_type)random_between(random, FP4_F16, FP4_F32);
}

static fp4_gemm_desc draw_choices(trial *test) {
  generator *random = &test->random;
  const int64_t *shape = test->limits->shape;
  fp4_gemm_desc gemm = {FP4_INIT(gemm)};
  gemm.b.type = shape[2] % 32 || one_in(random, 2) ? FP4_NVFP4 : FP4_MXFP4;
  gemm.b.scale_layout = draw_scale_layout(random, gemm.b.type);
  if (gemm.b.type == FP4_MXFP4 && shape[1] % 16 == 0 && one_in(random, gemm.b.scale_layout == FP4_AITER ? 2 : 12))
    gemm.b.data_layout = FP4_AITER;
  draw_activation_type(random, &gemm, test->op == OP_MOE);
  gemm.c.type = draw_float_type(random);
  gemm.bias.type = one_in(random, 2) ? gemm.c.type : draw_float_type(random);
  gemm.bias2.type = one_in(random, 4) ? draw_float_type(random) : gemm.bias.type;
  gemm.flags = one_in(random, 4) ? FP4_CONSTANT_WEIGHTS : 0;
  if (test->op == OP_GATED || (test->op != OP_GEMM && one_in(random, 3))) {
    gemm.b2 = gemm.b;
    draw_gate(random, &gemm.gate);
  }
  return gemm;
}

/* ---- Ranges of values ---- */

/* Scales of 2^exponent and a little less. */
static value_range band_below(fp4_type type, int exponent) {
  if (type == FP4_NVFP4)
    return (value_range){(int)clamp_to(8 * (exponent + 5L), 0, 0x70), (int)clamp_to(8 * (exponent + 8L), 3, 0x7E),
                         exponent, 2, false};
  return (value_range){(int)clamp_to(exponent + 124, 0, 254), (int)clamp_to(exponent + 127, 0, 254), exponent, 2,
                       false};
}

static value_range wide_range(fp4_type type) {
  if (type == FP4_NVFP4)
    return (value_range){0, 0x7E, 6, 12, false};
  return type == FP4_MXFP4 ? (value_range){87, 167, 34, 0, false} : (value_range){0, 0, 6, 12, false};
}

/* How far from 1 the activations may lie, as a power of two. */
static int activation_reach(const fp4_gemm_desc *gemm) {
  if (gemm->b.type == FP4_NVFP4)
    return 8;
  if (gemm->a.type == FP4_MXFP4)
    return 127;
  return gemm->a.type == FP4_F16 ? 10 : 60;
}

/* Scales are usual ones, or spread widely, or in a narrow band anywhere in the format, where a fault in small scales
 * cannot hide behind large ones. The activations then lean the other way, so that sums stay within float32. */
static void draw_ranges(generator *random, const fp4_gemm_desc *gemm, product_case *product) {
  fp4_type type = gemm->b.type;
  int reach = activation_reach(gemm);
  int most = type == FP4_NVFP4 ? 8 : (int)least_of(127, reach + 80);
  int exponent = 0;
  if (one_in(random, 3))
    exponent =
        one_in(random, 2) ? (int)random_between(random, -most, most) : RANDOM_CHOICE(random, -most, 2 - most, most);
  product->b_range = band_below(type, exponent);
  product->a_range = band_below(type, (int)clamp_to(-exponent, -reach, reach));
  if (one_in(random, 5)) {
    product->b_range = wide_range(type);
    product->a_range = wide_range(gemm->a.type);
  }
  product->a_range.with_nans = one_in(random, 8);
  product->b_range.with_nans = one_in(random, 8);
}

/* ---- Sizes ---- */

/* `parts` products of this size share the case's work. Narrow ones count as a small tile, which is what they cost. */
static void draw_sizes(trial *test, fp4_gemm_desc *gemm, int64_t parts) {
  generator *random = &test->random;
  const int64_t *shape = test->limits->shape;
  int64_t work = test->limits->max_work / parts / (gemm->b2.type ? 2 : 1);
  int64_t edge = most_of(8, (int64_t)cbrt((double)work));
  int64_t sizes[3];
  for (int i = 0; i < 3; i++)
    sizes[i] = draw_size(random, edge * (i == 2 ? 24 : 4));
  for (int tries = 0; tries < 40 && most_of(sizes[0], 16) * most_of(sizes[1], 32) * sizes[2] > work; tries++) {
    int64_t *size = &sizes[random_between(random, 0, 2)];
    *size = (*size + 1) / 2;
  }
  gemm->m = sizes[0];
  gemm->n = draw_multiple(random, sizes[1], gemm->b.data_layout == FP4_AITER ? 16 : 1);
  gemm->k = draw_multiple(random, sizes[2], fp4_block_length(gemm->b.type));
  if (shape[1]) {
    gemm->m = shape[0];
    gemm->n = shape[1];
    gemm->k = shape[2];
  }
}

static void draw_group_sizes(trial *test, product_case *product) {
  generator *random = &test->random;
  bool same_weights = one_in(random, 2);
  for (int i = 0; i < product->count; i++) {
    fp4_gemm_desc *group = &product->gemms[i];
    draw_sizes(test, group, product->count);
    if (i > 0 && same_weights) {
      group->m = random_between(random, 1, product->gemms[0].m * 3 / 2 + 1);
      group->n = product->gemms[0].n;
      group->k = product->gemms[0].k;
    }
  }
  for (int i = 0; i < product->count; i++)
    if (product->count > 1 && one_in(random, 6))
      product->gemms[i].m = 0;
}

static void draw_routing(trial *test, fp4_gemm_desc *gemm, fp4_routing *routing) {
  generator *random = &test->random;
  draw_sizes(test, gemm, 2);
  int64_t weight_budget = clamp_to(test->limits->max_work, 1 << 22, 1 << 27);
  int64_t most_experts = clamp_to(weight_budget / (gemm->n * gemm->k), 2, FP4_MAX_EXPERTS);
  *routing = (fp4_routing){FP4_INIT(*routing)};
  routing->experts = least_of(most_experts, one_in(random, 4) ? RANDOM_CHOICE(random, 32, 33, 129, 300, 1024)
                                                              : random_between(random, 1, 8));
  routing->offsets = place_words(test, "offsets", ROLE_INPUT, routing->experts + 1);
  if (one_in(random, 2)) {
    routing->row_index = place_words(test, "row_index", ROLE_INPUT, gemm->m);
    routing->a_rows = random_between(random, 1, gemm->m + 5);
  }
}

/* ---- Operands ---- */

static void place_bias(trial *test, const char *name, fp4_bias *bias, int64_t n, int64_t count) {
  int64_t size = fp4_element_size(bias->type);
  if (test->align != ALIGN_DENSE && one_in(&test->random, 3))
    bias->stride = (int32_t)(size * random_between(&test->random, 1, 3));
  int64_t pitch = bias->stride ? bias->stride : size;
  if (count > 1 && test->align != ALIGN_DENSE && one_in(&test->random, 2))
    bias->batch_stride = one_in(&test->random, 4) ? FP4_BROADCAST : n * pitch + draw_gap(test, size);
  int64_t step = fp4_batch_stride(bias->batch_stride, test->op == OP_MOE ? n * pitch : 0);
  bias->data = arena_add(&test->memory, name, ROLE_INPUT, (count - 1) * step + (n - 1) * pitch + size,
                         draw_gap(test, size), NAN_BYTE);
}

/* Gives a matrix a global scale near `size`: a number, a pointer to values near 1, or both. */
static void place_global(trial *test, fp4_matrix *matrix, float size, int64_t count) {
  bool by_pointer = one_in(&test->random, 2);
  if (by_pointer) {
    matrix->global_ptr = place_words(test, "global_ptr", ROLE_INPUT, count);
    matrix->global_stride = count > 1 ? 4 : FP4_BROADCAST;
  }
  if (!by_pointer || size != 1 || one_in(&test->random, 2))
    matrix->global = size * (0.5F + random_fraction(&test->random));
}

/* The weights' global scale brings results to a size at which the gate is curved and fp16 neither overflows nor
 * vanishes. */
static void place_globals(trial *test, const product_case *product, fp4_gemm_desc *gemm) {
  int exponent = product->a_range.exponent + product->b_range.exponent;
  bool narrow_output = gemm->b2.type || gemm->c.type == FP4_F16;
  if (gemm->quantize == FP4_QUANTIZE_NVFP4 || one_in(&test->random, 2)) {
    bool divides = gemm->quantize == FP4_QUANTIZE_NVFP4;
    int below = (int)random_between(&test->random, -6, 11); /* from subnormal scales to saturated ones */
    place_global(test, &gemm->a, divides ? ldexpf(1, product->a_range.exponent - below) : 1, 1);
  }
  if ((exponent == 0 || !narrow_output) && one_in(&test->random, 3))
    return;
  float size = ldexpf(1 / sqrtf((float)gemm->k), -exponent);
  int64_t count = test->op == OP_MOE ? product->routing.experts : 1;
  place_global(test, &gemm->b, size, count);
  if (gemm->b2.type)
    place_global(test, &gemm->b2, size, count);
}

static void place_weights(trial *test, fp4_gemm_desc *gemm, int64_t stack) {
  view_shape shape = {"b", "b.scales", ROLE_INPUT, gemm->n, gemm->k, stack};
  bool linear = gemm->b.data_layout == FP4_LINEAR && gemm->b.scale_layout == FP4_LINEAR;
  if (gemm->b2.type && linear && test->align != ALIGN_FAR && one_in(&test->random, 2)) {
    place_view_pair(test, &gemm->b, &gemm->b2, &shape);
    return;
  }
  place_view(test, &gemm->b, &shape);
  if (gemm->b2.type)
    place_view(test, &gemm->b2, &(view_shape){"b2", "b2.scales", ROLE_INPUT, gemm->n, gemm->k, stack});
}

static void place_operands(trial *test, const product_case *product, fp4_gemm_desc *gemm) {
  int64_t batch = most_of(gemm->batch, 1);
  int64_t stack = stack_size(test, product);
  if (gemm->m == 0 && one_in(&test->random, 2))
    return; /* an empty group needs no pointers */
  place_view(test, &gemm->a,
             &(view_shape){"a", "a.scales", ROLE_INPUT, activation_rows(product, gemm), gemm->k, batch});
  place_weights(test, gemm, stack);
  place_view(test, &gemm->c, &(view_shape){"c", NULL, ROLE_OUTPUT, gemm->m, gemm->n, batch});
  if (one_in(&test->random, 2))
    place_bias(test, "bias", &gemm->bias, gemm->n, stack);
  if (gemm->b2.type && one_in(&test->random, 2))
    place_bias(test, "bias2", &gemm->bias2, gemm->n, stack);
  place_globals(test, product, gemm);
}

void draw_product(trial *test, product_case *product) {
  generator *random = &test->random;
  fp4_gemm_desc *first = &product->gemms[0];
  *first = draw_choices(test);
  draw_ranges(random, first, product);
  product->routing = (fp4_routing){0};
  product->falling_offsets = false;
  product->count = 1;
  if (test->op == OP_GROUPED) {
    bool many = !test->limits->shape[1] && one_in(random, 16);
    product->count = (int)(many ? random_between(random, 9, MAX_GROUPS) : random_between(random, 1, 5));
    for (int i = 1; i < product->count; i++)
      product->gemms[i] = *first;
    draw_group_sizes(test, product);
  } else if (test->op == OP_MOE) {
    draw_routing(test, first, &product->routing);
  } else {
    first->batch = test->op == OP_BATCHED ? random_between(random, 2, 4) : 0;
    draw_sizes(test, first, most_of(first->batch, 1));
  }
  for (int i = 0; i < product->count; i++)
    place_operands(test, product, &product->gemms[i]);
}
