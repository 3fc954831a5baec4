/* Draws and fills a feed-forward layer. Its global scales keep every stage's values near 1. */
#include "api/numbers.h"
#include "layer.h"

#include <math.h>
#include <stdlib.h>

static void draw_types(trial *test, layer_case *made) {
  generator *random = &test->random;
  fp4_layer_desc *layer = &made->layer;
  const int64_t *shape = test->limits->shape;
  layer->b.type = draw_weight_type(random, (shape[1] | shape[2]) % 32 == 0);
  layer->b.scale_layout = one_in(random, 3) ? draw_scale_layout(random, layer->b.type) : FP4_LINEAR;
  layer->down = layer->b;
  if (!one_in(random, 5))
    layer->b2 = layer->b;
  layer->gate = draw_gate(test, layer->b2.type);
  layer->a.type = draw_real_input_type(random, layer->b.type);
  layer->c.type = one_in(random, 4) ? draw_float_type(random) : layer->a.type;
  layer->bias.type = layer->bias2.type = layer->down_bias.type = one_in(random, 4) ? FP4_F32 : layer->c.type;
  if (fp4_is_packed(layer->b.type) && one_in(random, 6))
    layer->quantize = draw_quantizer(random, layer->b.type);
  /* A square magnifies the rounding of its input beyond any fixed share of the output. */
  draw_input(test, layer->a.type, layer->quantize || layer->gate.activation == FP4_RELU2, &layer->norm, &made->input);
  layer->flags = (one_in(random, 4) ? FP4_CONSTANT_WEIGHTS : 0) |
                 (one_in(random, 5) || test->limits->invariant ? FP4_BATCH_INVARIANT : 0);
}

static void draw_rule(generator *random, fp4_router *router) {
  router->scoring = (fp4_scoring)random_between(random, FP4_SOFTMAX, FP4_SQRT_SOFTPLUS);
  router->scale = one_in(random, 2) ? 0 : 2.5F;
  router->flags = one_in(random, 4) ? FP4_UNNORMALIZED : 0;
  int groups = RANDOM_CHOICE(random, 2, 3, 4, 8, FP4_MAX_EXPERT_GROUPS);
  if (router->experts % groups == 0) {
    router->groups = groups;
    router->top_groups = (int32_t)random_between(random, fp4_ceil_div(router->top_k, router->experts / groups), groups);
  }
}

static void draw_sizes(trial *test, layer_case *made) {
  generator *random = &test->random;
  const case_limits *limits = test->limits;
  fp4_layer_desc *layer = &made->layer;
  fp4_router *router = &made->router;
  router->experts = RANDOM_CHOICE(random, 0, 0, 1, 3, 8, 8, 24, 32, 33, 128, 256, 384, FP4_MAX_EXPERTS);
  router->top_k = least_of(RANDOM_CHOICE(random, 1, 2, 2, 3, 4, 8, 10, 36), most_of(router->experts, 1));
  if (limits->experts) {
    router->experts = limits->experts;
    router->top_k = limits->top_k;
  }
  int64_t work = limits->max_work / 3 / router->top_k;
  int64_t edge = most_of(32, (int64_t)cbrt((double)work));
  layer->n = draw_multiple(random, draw_size(random, 2 * edge), fp4_block_length(layer->b.type));
  layer->k = draw_multiple(random, draw_size(random, 6 * edge), fp4_block_length(layer->b.type));
  /* Each busy expert costs whole tiles, and each idle one memory. */
  while (!limits->experts && router->experts * layer->n * layer->k > clamp_to(limits->max_work, 1 << 22, 1 << 27))
    router->experts /= 2;
  router->top_k = least_of(router->top_k, most_of(router->experts, 1));
  layer->m = draw_size(random, clamp_to(work / (layer->n * layer->k) / (router->experts > 8 ? 8 : 1), 2, 4 * edge));
  if (limits->shape[1]) {
    layer->m = limits->shape[0];
    layer->n = fp4_round_up(limits->shape[1], 16);
    layer->k = limits->shape[2];
  }
}

static void place_router(trial *test, layer_case *made) {
  generator *random = &test->random;
  fp4_router *router = &made->router;
  int64_t tokens = made->layer.m;
  if (one_in(random, 3)) {
    router->choices = place_words(test, "choices", ROLE_INPUT, tokens * router->top_k);
    if (!one_in(random, 6))
      router->weights = place_words(test, "weights", ROLE_INPUT, tokens * router->top_k);
    return;
  }
  draw_rule(random, router);
  if (one_in(random, 3))
    router->choice_bias = place_words(test, "choice_bias", ROLE_INPUT, router->experts);
  if (one_in(random, 2)) {
    router->logits = place_words(test, "logits", ROLE_INPUT, tokens * router->experts);
    return;
  }
  router->matrix.type = FP4_BF16;
  place_view(test, &router->matrix, &(view_shape){"router", NULL, ROLE_INPUT, router->experts, made->layer.k, 1});
  router->bias.type = draw_float_type(random);
  if (one_in(random, 2))
    place_bias(test, "router.bias", &router->bias, router->experts, 1);
}

static void place_rows(trial *test, layer_case *made) {
  generator *random = &test->random;
  fp4_layer_desc *layer = &made->layer;
  bool may_share = may_work_in_place(test, layer->flags);
  place_view(test, &layer->c, &(view_shape){"c", NULL, ROLE_OUTPUT, layer->m, layer->k, 1});
  if (may_share && layer->a.type == layer->c.type && one_in(random, 3))
    layer->a = layer->c;
  else
    place_view(test, &layer->a, &(view_shape){"a", NULL, ROLE_INPUT, layer->m, layer->k, 1});
  if (one_in(random, 2)) {
    layer->addend.type = layer->c.type;
    if (layer->a.type == layer->c.type && one_in(random, 2))
      layer->addend = layer->a;
    else if (may_share && one_in(random, 3))
      layer->addend = layer->c;
    else
      place_view(test, &layer->addend, &(view_shape){"addend", NULL, ROLE_INPUT, layer->m, layer->k, 1});
  }
  place_norm(test, &layer->norm, layer->k);
}

static void place_constants(trial *test, fp4_matrix *weights, fp4_bias *bias, int64_t n, int64_t k, int64_t stack) {
  if (!weights->type)
    return;
  place_global(test, weights, 0.5F / sqrtf((float)k), stack, true);
  if (one_in(&test->random, 8))
    place_row_globals(test, weights, n, stack);
  if (one_in(&test->random, 3))
    place_bias(test, "bias", bias, n, stack);
}

/* A sixteenth leaves room for the largest values, and keeps the scales of usual ones normal. */
static void place_input_scales(trial *test, fp4_layer_desc *layer, int64_t stack) {
  fp4_matrix hidden = {0};
  if (!one_in(&test->random, 2))
    place_global(test, &layer->a, 0.0625F, stack, false);
  if (!one_in(&test->random, 2))
    place_global(test, &hidden, 0.0625F, stack, false);
  layer->down_input_global = hidden.global;
  layer->down_input_global_ptr = hidden.global_ptr;
  layer->down_input_global_stride = hidden.global_stride;
}

void draw_layer(trial *test, layer_case *made) {
  *made = (layer_case){.layer = {FP4_INIT(made->layer)}, .router = {FP4_INIT(made->router)}};
  fp4_layer_desc *layer = &made->layer;
  draw_types(test, made);
  draw_sizes(test, made);
  int64_t stack = most_of(made->router.experts, 1);
  place_rows(test, made);
  place_weights(test, &layer->b, &layer->b2, layer->n, layer->k, stack);
  place_view(test, &layer->down, &(view_shape){"down", "down.scales", ROLE_INPUT, layer->k, layer->n, stack});
  place_constants(test, &layer->b, &layer->bias, layer->n, layer->k, stack);
  place_constants(test, &layer->b2, &layer->bias2, layer->n, layer->k, stack);
  place_constants(test, &layer->down, &layer->down_bias, layer->k, layer->n, stack);
  if (layer->quantize == FP4_QUANTIZE_NVFP4)
    place_input_scales(test, layer, stack);
  if (made->router.experts)
    place_router(test, made);
}

/* ---- Values ---- */

static void fill_given_choices(trial *test, const fp4_router *router, int64_t count) {
  generator *random = &test->random;
  int32_t *choices = locate(&test->memory, router->choices, SIDE_EXPECTED);
  float *weights = locate(&test->memory, router->weights, SIDE_EXPECTED);
  int64_t least = one_in(random, 3) ? router->experts * 9 / 10 : 0;
  bool with_strays = one_in(random, 2);
  for (int64_t i = 0; i < count; i++) {
    bool is_stray = with_strays && one_in(random, 6);
    choices[i] = is_stray ? draw_stray_index(random, router->experts)
                          : (int32_t)random_between(random, one_in(random, 8) ? 0 : least, router->experts - 1);
    if (weights && !is_stray) /* the weight of a dropped choice stays NaN */
      weights[i] = random_fraction(random);
  }
}

/* Coarse logits tie. Minus infinity masks an expert. */
static void fill_logits(trial *test, const fp4_router *router, int64_t tokens) {
  generator *random = &test->random;
  float *logits = locate(&test->memory, router->logits, SIDE_EXPECTED);
  bool is_coarse = one_in(random, 3);
  float spread = (float)RANDOM_CHOICE(random, 1, 1, 8);
  for (int64_t i = 0; i < tokens * router->experts; i++)
    logits[i] = is_coarse ? roundf(2 * random_bell(random)) / 2 : spread * random_bell(random);
  for (int64_t left = one_in(random, 2) && router->experts > router->top_k ? tokens / 2 : 0; left > 0; left--)
    logits[random_between(random, 0, tokens * router->experts - 1)] = one_in(random, 2) ? NAN : -INFINITY;
}

static void fill_router(trial *test, const layer_case *made) {
  const fp4_router *router = &made->router;
  int64_t k = made->layer.k;
  if (router->choices)
    fill_given_choices(test, router, made->layer.m * router->top_k);
  if (router->logits)
    fill_logits(test, router, made->layer.m);
  fill_entry(test, &router->matrix, router->experts, k, 0, &(value_range){.exponent = -ilogb((double)k) / 2});
  fill_bias(test, &router->bias, router->experts, 0);
  float *choice_bias = locate(&test->memory, router->choice_bias, SIDE_EXPECTED);
  for (int64_t expert = 0; choice_bias && expert < router->experts; expert++)
    choice_bias[expert] = 0.1F * random_bell(&test->random);
}

static void fill_expert(trial *test, const fp4_layer_desc *layer, int64_t expert) {
  value_range range = band_below(layer->b.type, 0);
  fill_entry(test, &layer->b, layer->n, layer->k, expert, &range);
  fill_entry(test, &layer->b2, layer->n, layer->k, expert, &range);
  fill_entry(test, &layer->down, layer->k, layer->n, expert, &range);
  fill_bias(test, &layer->bias, layer->n, expert);
  fill_bias(test, &layer->bias2, layer->n, expert);
  fill_bias(test, &layer->down_bias, layer->k, expert);
  fp4_matrix hidden = hidden_scale(layer);
  fill_input_scale(test, &layer->a, expert, layer->quantize);
  fill_input_scale(test, &hidden, expert, layer->quantize);
}

void fill_layer(trial *test, layer_case *made) {
  const fp4_layer_desc *layer = &made->layer;
  value_range range = {.spread = 1, .with_nans = one_in(&test->random, 8)};
  fill_entry(test, &layer->addend, layer->m, layer->k, 0, &(value_range){0});
  fill_input(test, &layer->a, layer->m, layer->k, 0, &layer->norm, &made->input, &range);
  if (made->router.experts)
    fill_router(test, made);
  made->routes = route_tokens(test, made);
  bool is_busy[FP4_MAX_EXPERTS] = {false};
  for (int64_t i = 0; i < layer->m * made->router.top_k; i++)
    if (made->routes[i].expert >= 0)
      is_busy[made->routes[i].expert] = true;
  for (int64_t expert = 0; expert < FP4_MAX_EXPERTS; expert++)
    if (is_busy[expert])
      fill_expert(test, layer, expert);
}
