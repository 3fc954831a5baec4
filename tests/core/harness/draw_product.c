/* Draws a product's descriptors: its types, sizes, views and the range of its values. */
#include "harness.h"

#include <math.h>

/* ---- What all of a case's groups share ---- */

static void draw_activation_type(trial *test, fp4_gemm_desc *gemm) {
  generator *random = &test->random;
  fp4_type type = gemm->b.type;
  if (type != FP4_F16 && one_in(random, 8)) {
    gemm->a.type = test->limits->shape[2] % 32 || one_in(random, 2) ? FP4_FP8 : FP4_MXFP8;
    gemm->a.scale_layout = draw_scale_layout(random, gemm->a.type);
  } else if (one_in(random, 3)) {
    gemm->a.type = type;
    gemm->a.scale_layout = one_in(random, 4) ? draw_scale_layout(random, type) : gemm->b.scale_layout;
  } else {
    gemm->a.type = draw_real_input_type(random, type);
    if (fp4_is_packed(type) && one_in(random, 3))
      gemm->quantize = draw_quantizer(random, type);
  }
  if (test->op == OP_MOE)
    gemm->a.scale_layout = FP4_LINEAR;
}

static fp4_gemm_desc draw_choices(trial *test) {
  generator *random = &test->random;
  const int64_t *shape = test->limits->shape;
  fp4_gemm_desc gemm = {FP4_INIT(gemm)};
  gemm.b.type = draw_weight_type(random, shape[2] % 32 == 0);
  gemm.b.scale_layout = draw_scale_layout(random, gemm.b.type);
  if (gemm.b.type == FP4_MXFP4 && shape[1] % 16 == 0 && one_in(random, gemm.b.scale_layout == FP4_AITER ? 2 : 12))
    gemm.b.data_layout = FP4_AITER;
  draw_activation_type(test, &gemm);
  gemm.c.type = draw_float_type(random);
  gemm.bias.type = one_in(random, 2) ? gemm.c.type : draw_float_type(random);
  gemm.bias2.type = one_in(random, 4) ? draw_float_type(random) : gemm.bias.type;
  gemm.flags = one_in(random, 4) ? FP4_CONSTANT_WEIGHTS : 0;
  if (test->op == OP_GATED || (test->op != OP_GEMM && one_in(random, 3))) {
    gemm.b2 = gemm.b;
    gemm.gate = draw_gate(test, true);
  } else if (one_in(random, 5)) {
    gemm.flags |= FP4_ACTIVATE;
    gemm.gate = draw_gate(test, false);
  }
  if (one_in(random, 6) || test->limits->invariant)
    gemm.flags |= FP4_BATCH_INVARIANT;
  generator aside = {~random->state};
  if (test->kernel ? rounds_to_8_bits(test->kernel) : one_in(&aside, 4))
    gemm.flags |= FP4_ALLOW_8_BITS;
  return gemm;
}

/* ---- Ranges of values ---- */

static value_range wide_range(fp4_type type) {
  if (type == FP4_NVFP4)
    return (value_range){0, 0x7E, .exponent = 6, .spread = 12};
  return fp4_has_scales(type) ? (value_range){87, 167, .exponent = 34} : (value_range){.exponent = 6, .spread = 12};
}

static bool has_short_range(fp4_type type) {
  return type == FP4_NVFP4 || type == FP4_FP8 || type == FP4_F16;
}

/* How far from 1 the activations may lie, as a power of two. */
static int activation_reach(const fp4_gemm_desc *gemm) {
  if (gemm->a.type == FP4_F16 && gemm->norm.type)
    return 4;
  if (has_short_range(gemm->b.type) || gemm->a.type == FP4_FP8)
    return 8;
  if (fp4_has_scales(gemm->a.type))
    return 127;
  return gemm->a.type == FP4_F16 ? 10 : 60;
}

/* Scales are usual ones, or spread widely, or in a narrow band anywhere in the format, where a fault in small scales
 * cannot hide behind large ones. The activations then lean the other way, so that sums stay within float32. */
/* A GPU that prefers tiled scales for FP4 x FP4 gives them to its tensor cores unread, and its ISA leaves a sign bit
 * undefined there. */
static bool goes_to_hardware(const trial *test, const fp4_gemm_desc *gemm, const fp4_matrix *matrix) {
  fp4_layout data_layout;
  fp4_layout scale_layout;
  MUST(fp4_best_layout(test->memory.device, gemm->b.type, gemm->b.type, &data_layout, &scale_layout, &error));
  return (gemm->quantize || gemm->a.type == gemm->b.type) && scale_layout == FP4_TILED &&
         matrix->scale_layout == FP4_TILED;
}

static void draw_ranges(trial *test, const fp4_gemm_desc *gemm, product_case *product) {
  generator *random = &test->random;
  fp4_type type = gemm->b.type;
  int reach = activation_reach(gemm);
  int most = has_short_range(type) ? 8 : (int)least_of(type == FP4_BF16 ? 100 : 127, reach + 80);
  if (gemm->flags & FP4_ALLOW_8_BITS)
    most = (int)least_of(most, 100);
  int exponent = 0;
  if (one_in(random, 3))
    exponent =
        one_in(random, 2) ? (int)random_between(random, -most, most) : RANDOM_CHOICE(random, -most, 2 - most, most);
  product->b_range = band_below(type, exponent);
  product->a_range = band_below(gemm->a.type, (int)clamp_to(-exponent, -reach, reach));
  if (one_in(random, 5)) {
    product->b_range = wide_range(type);
    product->a_range = wide_range(gemm->a.type);
  }
  product->a_range.with_nans = one_in(random, 8);
  product->b_range.with_nans = one_in(random, 8);
  const bool signs = type == FP4_NVFP4 && one_in(random, 4);
  product->a_range.with_signs = signs && !goes_to_hardware(test, gemm, &gemm->a);
  product->b_range.with_signs = signs && !goes_to_hardware(test, gemm, &gemm->b);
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
  gemm->k = draw_multiple(random, sizes[2], most_of(fp4_block_length(gemm->a.type), fp4_block_length(gemm->b.type)));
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

static void place_input_multipliers(trial *test, const product_case *product, fp4_gemm_desc *gemm) {
  int64_t stack = stack_size(test, product);
  if (gemm->quantize == FP4_QUANTIZE_NVFP4) {
    int below = (int)random_between(&test->random, -6, 11); /* from subnormal scales to saturated ones */
    if (!one_in(&test->random, 3))
      place_global(test, &gemm->a, ldexpf(1, product->a_range.exponent - below), stack, false);
  } else if (!gemm->norm.type && one_in(&test->random, 2)) {
    place_global(test, &gemm->a, 1, stack, false);
  }
  if (!gemm->norm.type && one_in(&test->random, 6))
    place_row_globals(test, &gemm->a, activation_rows(product, gemm), most_of(gemm->batch, 1));
}

/* The weights' global scale brings results to a size at which the gate is curved and fp16 neither overflows nor
 * vanishes. */
static void place_weight_multipliers(trial *test, const product_case *product, fp4_gemm_desc *gemm) {
  int exponent = product->a_range.exponent + product->b_range.exponent;
  bool narrow_output = gemm->b2.type || gemm->flags & FP4_ACTIVATE || gemm->c.type == FP4_F16;
  bool has_global = (exponent != 0 && narrow_output) || !one_in(&test->random, 3);
  bool has_rows = one_in(&test->random, 6);
  int64_t stack = stack_size(test, product);
  fp4_matrix *sides[] = {&gemm->b, &gemm->b2};
  for (int i = 0; i < 2 && sides[i]->type; i++) {
    if (has_global)
      place_global(test, sides[i], ldexpf(1 / sqrtf((float)gemm->k), -exponent), stack, test->op == OP_MOE);
    if (has_rows && !one_in(&test->random, 4))
      place_row_globals(test, sides[i], gemm->n, stack);
  }
}

static void place_addend(trial *test, fp4_gemm_desc *gemm) {
  gemm->addend.type = gemm->c.type;
  if (may_work_in_place(test, gemm->flags) && one_in(&test->random, 2)) {
    gemm->addend = gemm->c;
    return;
  }
  place_view(test, &gemm->addend, &(view_shape){"addend", NULL, ROLE_INPUT, gemm->m, gemm->n, most_of(gemm->batch, 1)});
}

static void place_operands(trial *test, const product_case *product, fp4_gemm_desc *gemm) {
  int64_t batch = most_of(gemm->batch, 1);
  int64_t stack = stack_size(test, product);
  if (gemm->m == 0 && one_in(&test->random, 2)) {
    gemm->a.global = 1;
    return; /* an empty group needs no pointers */
  }
  place_view(test, &gemm->a,
             &(view_shape){"a", "a.scales", ROLE_INPUT, activation_rows(product, gemm), gemm->k, batch});
  place_norm(test, &gemm->norm, gemm->k);
  place_weights(test, &gemm->b, &gemm->b2, gemm->n, gemm->k, stack);
  place_view(test, &gemm->c, &(view_shape){"c", NULL, ROLE_OUTPUT, gemm->m, gemm->n, batch});
  if (one_in(&test->random, 5))
    place_addend(test, gemm);
  if (one_in(&test->random, 2))
    place_bias(test, "bias", &gemm->bias, gemm->n, stack);
  if (gemm->b2.type && one_in(&test->random, 2))
    place_bias(test, "bias2", &gemm->bias2, gemm->n, stack);
  place_input_multipliers(test, product, gemm);
  place_weight_multipliers(test, product, gemm);
}

void draw_product(trial *test, product_case *product) {
  generator *random = &test->random;
  fp4_gemm_desc *first = &product->gemms[0];
  *first = draw_choices(test);
  draw_input(test, first->a.type, first->quantize || first->flags & FP4_ALLOW_8_BITS, &first->norm, &product->input);
  draw_ranges(test, first, product);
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
