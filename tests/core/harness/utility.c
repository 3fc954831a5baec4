/* Cases of the operations that must match the C back end bit for bit: quantise, relayout, route and sum. */
#include "api/numbers.h"
#include "harness.h"

#include <math.h>
#include <stdio.h>

typedef struct utility_case {
  fp4_convert_desc convert;
  fp4_moe_route_desc route;
  fp4_moe_sum_desc sum;
} utility_case;

/* An element of these operations costs a simulator about as much as this many multiply-adds. */
#define WORK_PER_ELEMENT 128

/* Rows and columns; a fixed shape gives its m and k. */
static void draw_extent(trial *test, int64_t column_step, int64_t *rows, int64_t *columns) {
  int64_t elements = clamp_to(test->limits->max_work / WORK_PER_ELEMENT, 256, 1 << 23);
  *rows = draw_size(&test->random, 2 * (int64_t)sqrt((double)elements));
  *columns = draw_multiple(&test->random, draw_size(&test->random, least_of(elements / *rows + 1, 40000)), column_step);
  if (test->limits->shape[1]) {
    *rows = test->limits->shape[0];
    *columns = fp4_round_up(test->limits->shape[2], column_step);
  }
}

/* ---- Conversions ---- */

static fp4_matrix draw_packed(generator *random, fp4_type type) {
  fp4_matrix packed = {.type = type, .scale_layout = draw_scale_layout(random, type)};
  packed.data_layout = type == FP4_MXFP4 && one_in(random, 3) ? FP4_AITER : FP4_LINEAR;
  return packed;
}

static void place_conversion(trial *test, fp4_convert_desc *convert) {
  draw_extent(test, fp4_block_length(convert->to.type), &convert->rows, &convert->columns);
  convert->batch = one_in(&test->random, 4) ? random_between(&test->random, 2, 3) : 1;
  if (convert->from.data_layout == FP4_AITER || convert->to.data_layout == FP4_AITER)
    convert->rows = fp4_round_up(convert->rows, 16);
  view_shape from = {"from", "from.scales", ROLE_INPUT, convert->rows, convert->columns, convert->batch};
  view_shape to = {"to", "to.scales", ROLE_OUTPUT, convert->rows, convert->columns, convert->batch};
  place_view(test, &convert->from, &from);
  place_view(test, &convert->to, &to);
}

static fp4_matrix source_entry(const trial *test, const fp4_convert_desc *convert, int64_t index) {
  fp4_matrix stack = locate_completed(&test->memory, &convert->from, convert->rows, convert->columns, SIDE_EXPECTED);
  return fp4_stack_entry(&stack, index);
}

/* Powers of two make ties, and other numbers catch a division done as a multiplication. */
static float draw_factor(generator *random) {
  return one_in(random, 2) ? 1 : 0.5F + random_fraction(random);
}

static void place_nvfp4_global(trial *test, fp4_convert_desc *convert, int exponent) {
  generator *random = &test->random;
  fp4_matrix *to = &convert->to;
  convert->flags = one_in(random, 3) ? FP4_COMPUTE_GLOBAL : 0;
  to->global = convert->flags ? 0 : ldexpf(draw_factor(random), exponent);
  to->global_stride = (int16_t)(one_in(random, 2) ? RANDOM_CHOICE(random, 4, 8) : FP4_BROADCAST);
  if (convert->flags || one_in(random, 2))
    to->global_ptr = place_words(test, "global_ptr", convert->flags ? ROLE_OUTPUT : ROLE_INPUT,
                                 (convert->batch - 1) * fp4_batch_stride(to->global_stride, 0) / 4 + 1);
}

static void make_quantize(trial *test, fp4_convert_desc *convert) {
  generator *random = &test->random;
  convert->to = draw_packed(random, one_in(random, 2) ? FP4_NVFP4 : FP4_MXFP4);
  convert->from.type = one_in(random, 4) ? FP4_F32 : RANDOM_CHOICE(random, FP4_F16, FP4_BF16);
  convert->quantize = draw_quantizer(random, convert->to.type);
  place_conversion(test, convert);
  int reach = convert->from.type == FP4_F16 ? 4 : 100;
  int exponent = one_in(random, 2) ? 0 : (int)random_between(random, -reach, reach);
  if (convert->to.type == FP4_NVFP4)
    place_nvfp4_global(test, convert, exponent);
  arena_create(&test->memory);
  float *globals = convert->flags ? NULL : locate(&test->memory, convert->to.global_ptr, SIDE_EXPECTED);
  for (int64_t index = 0; globals && index < convert->batch; index++)
    globals[index * fp4_batch_stride(convert->to.global_stride, 0) / 4] =
        one_in(random, 8) ? (float)RANDOM_CHOICE(random, 0, -1) : draw_factor(random);
  for (int64_t index = 0; index < convert->batch; index++) {
    fp4_matrix entry = source_entry(test, convert, index);
    fill_edge_values(random, &entry, convert->rows, convert->columns, exponent);
  }
}

static void make_relayout(trial *test, fp4_convert_desc *convert) {
  generator *random = &test->random;
  convert->from = draw_packed(random, one_in(random, 3) ? FP4_NVFP4 : FP4_MXFP4);
  convert->to = draw_packed(random, convert->from.type);
  place_conversion(test, convert);
  arena_create(&test->memory);
  for (int64_t index = 0; index < convert->batch; index++) {
    fp4_matrix entry = source_entry(test, convert, index);
    fill_matrix(random, &entry, convert->rows, convert->columns, &(value_range){.most_scale = 255});
  }
  if (one_in(random, 4))
    convert->from.data = convert->to.data = NULL;
  else if (one_in(random, 4))
    convert->from.scales = convert->to.scales = NULL;
}

/* ---- Routing and summing ---- */

/* Indices below `count`, which may crowd together, and in some cases a few outside. */
static void fill_indices(trial *test, const int32_t *stand_in, int64_t length, int64_t count) {
  generator *random = &test->random;
  int32_t *indices = locate(&test->memory, stand_in, SIDE_EXPECTED);
  int64_t least = one_in(random, 4) ? most_of(count - 3, 0) : 0;
  bool with_strays = one_in(random, 2);
  for (int64_t i = 0; i < length; i++)
    if (count == 0 || (with_strays && one_in(random, 8)))
      indices[i] = RANDOM_CHOICE(random, -1, -2, INT32_MIN, INT32_MAX, (int)count, (int)count + 65536);
    else
      indices[i] = (int32_t)random_between(random, least, count - 1);
}

static void make_route(trial *test, fp4_moe_route_desc *route) {
  generator *random = &test->random;
  route->tokens = one_in(random, 12) ? 0 : draw_size(random, clamp_to(test->limits->max_work / 8192, 16, 20000));
  if (test->limits->shape[1])
    route->tokens = test->limits->shape[0];
  route->top_k = RANDOM_CHOICE(random, 1, 2, 3, 4, 4, 8, 10, 16);
  route->experts = RANDOM_CHOICE(random, 1, 2, 7, 32, 33, 128, 384, 1023, 1024);
  int64_t count = route->tokens * route->top_k;
  route->choices = place_words(test, "choices", ROLE_INPUT, count);
  route->offsets = place_words(test, "offsets", ROLE_OUTPUT, route->experts + 1);
  route->row_index = place_words(test, "row_index", ROLE_OUTPUT, count);
  route->slots = place_words(test, "slots", ROLE_OUTPUT, count);
  arena_create(&test->memory);
  fill_indices(test, route->choices, count, route->experts);
}

static void make_sum(trial *test, fp4_moe_sum_desc *sum) {
  generator *random = &test->random;
  draw_extent(test, 1, &sum->tokens, &sum->n);
  sum->top_k = RANDOM_CHOICE(random, 1, 2, 3, 4, 4, 8, 10);
  sum->tokens = test->limits->shape[1] ? sum->tokens : fp4_ceil_div(sum->tokens, sum->top_k);
  int64_t count = sum->tokens * sum->top_k;
  sum->rows = one_in(random, 4) ? random_between(random, 0, count + 3) : count;
  sum->in.type = (fp4_type)random_between(random, FP4_F16, FP4_F32);
  sum->out.type = one_in(random, 2) ? sum->in.type : (fp4_type)random_between(random, FP4_F16, FP4_F32);
  place_view(test, &sum->in, &(view_shape){"in", NULL, ROLE_INPUT, sum->rows, sum->n, 1});
  place_view(test, &sum->out, &(view_shape){"out", NULL, ROLE_OUTPUT, sum->tokens, sum->n, 1});
  if (one_in(random, 2)) {
    sum->addend.type = sum->out.type;
    if (may_work_in_place(test, 0) && one_in(random, 2))
      sum->addend = sum->out;
    else
      place_view(test, &sum->addend, &(view_shape){"addend", NULL, ROLE_INPUT, sum->tokens, sum->n, 1});
  }
  sum->slots = place_words(test, "slots", ROLE_INPUT, count);
  sum->weights = one_in(random, 4) ? NULL : place_words(test, "weights", ROLE_INPUT, count);
  arena_create(&test->memory);

  fp4_matrix in = locate_completed(&test->memory, &sum->in, sum->rows, sum->n, SIDE_EXPECTED);
  fill_matrix(random, &in, sum->rows, sum->n,
              &(value_range){.exponent = RANDOM_CHOICE(random, 0, 0, -12, 13), .spread = 6});
  fill_entry(test, &sum->addend, sum->tokens, sum->n, 0, &(value_range){0});
  fill_indices(test, sum->slots, count, sum->rows);
  const int32_t *slots = locate(&test->memory, sum->slots, SIDE_EXPECTED);
  float *weights = locate(&test->memory, sum->weights, SIDE_EXPECTED);
  for (int64_t i = 0; weights && i < count; i++)
    if (slots[i] >= 0 && slots[i] < sum->rows) /* the weight of a dropped choice stays NaN */
      weights[i] = random_bell(random);
}

/* ---- Running ---- */

static fp4_status call_utility(const trial *test, const void *details, memory_side side, fp4_error *error) {
  utility_case call = *(const utility_case *)details;
  const arena *memory = &test->memory;
  fp4_device *device = side == SIDE_DEVICE ? memory->device : test->cpu;
  if (test->op == OP_ROUTE) {
    call.route.choices = locate(memory, call.route.choices, side);
    call.route.offsets = locate(memory, call.route.offsets, side);
    call.route.row_index = locate(memory, call.route.row_index, side);
    call.route.slots = locate(memory, call.route.slots, side);
    return fp4_moe_route(device, &call.route, NULL, error);
  }
  if (test->op == OP_SUM) {
    call.sum.slots = locate(memory, call.sum.slots, side);
    call.sum.weights = locate(memory, call.sum.weights, side);
    call.sum.in = locate_matrix(memory, &call.sum.in, side);
    call.sum.out = locate_matrix(memory, &call.sum.out, side);
    call.sum.addend = locate_matrix(memory, &call.sum.addend, side);
    return fp4_moe_sum(device, &call.sum, NULL, error);
  }
  call.convert.from = locate_matrix(memory, &call.convert.from, side);
  call.convert.to = locate_matrix(memory, &call.convert.to, side);
  return (test->op == OP_QUANTIZE ? fp4_quantize : fp4_relayout)(device, &call.convert, NULL, error);
}

static void print_utility(const trial *test, const void *details) {
  const utility_case *call = details;
  if (test->op == OP_ROUTE) {
    printf("  tokens %lld, top_k %lld, experts %lld\n", (long long)call->route.tokens, (long long)call->route.top_k,
           (long long)call->route.experts);
  } else if (test->op == OP_SUM) {
    printf("  tokens %lld, top_k %lld, rows %lld, n %lld, %s weights\n", (long long)call->sum.tokens,
           (long long)call->sum.top_k, (long long)call->sum.rows, (long long)call->sum.n,
           call->sum.weights ? "with" : "no");
    describe_view("in", &call->sum.in);
    describe_view("out", &call->sum.out);
    describe_view("addend", &call->sum.addend);
  } else {
    printf("  rows %lld, columns %lld, batch %lld, quantize %d, flags %u\n", (long long)call->convert.rows,
           (long long)call->convert.columns, (long long)call->convert.batch, (int)call->convert.quantize,
           call->convert.flags);
    describe_view("from", &call->convert.from);
    describe_view("to", &call->convert.to);
  }
}

outcome run_utility_case(trial *test) {
  static utility_case call;
  call = (utility_case){{FP4_INIT(call.convert)}, {FP4_INIT(call.route)}, {FP4_INIT(call.sum)}};
  switch (test->op) {
  case OP_QUANTIZE: make_quantize(test, &call.convert); break;
  case OP_RELAYOUT: make_relayout(test, &call.convert); break;
  case OP_ROUTE: make_route(test, &call.route); break;
  default: make_sum(test, &call.sum); break;
  }
  announce(test, print_utility, &call);
  run_on_device(test, call_utility, &call);
  MUST(call_utility(test, &call, SIDE_EXPECTED, &error));
  bool passed = arena_matches(&test->memory, test->fault) && repeats_agree(test, call_utility, &call);
  return passed ? OUTCOME_PASSED : OUTCOME_FAILED;
}
