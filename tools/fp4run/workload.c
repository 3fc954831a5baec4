#include "workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TURNS 1024

/* NVFP4 on both sides gets the data of the GPU MODE competitions, whose sums fit float16 with no global scale. */
static bool has_small_data(const spec *of) {
  return of->a == FP4_NVFP4;
}

static fp4_matrix take_stack(pools *from, const spec *of, fp4_type type, fp4_layout layout, int64_t count, int64_t rows,
                             int64_t k) {
  pool_kind codes = has_small_data(of) ? POOL_SMALL_CODES : POOL_CODES;
  pool_kind e4m3 = has_small_data(of) ? POOL_SMALL_E4M3 : POOL_E4M3;
  size_t bytes = (size_t)count * fp4_data_size(type, rows, k);
  fp4_matrix stack = {.type = type, .data = pools_take(from, is_fp4(type) ? codes : pool_of_floats(type), bytes)};
  if (has_scales(type)) {
    stack.scales =
        pools_take(from, type == FP4_NVFP4 ? e4m3 : POOL_E8M0, (size_t)count * fp4_scale_size(type, layout, rows, k));
    stack.scale_layout = layout;
  }
  return stack;
}

static fp4_matrix take_floats(pools *from, pool_kind kind, fp4_type type, int64_t rows, int64_t columns) {
  return (fp4_matrix){.type = type, .data = pools_take(from, kind, fp4_data_size(type, rows, columns))};
}

static fp4_matrix take_activations(pools *from, const spec *of, int64_t rows) {
  return take_stack(from, of, of->a, of->experts ? FP4_LINEAR : of->layout, of->batch, rows, of->k);
}

static void take_weights(pools *from, const spec *of, int64_t rows, int64_t k, fp4_matrix *weights, fp4_bias *bias) {
  *weights = take_stack(from, of, of->format, of->layout, larger(of->batch, of->experts), rows, k);
  weights->data_layout = code_layout(of->layout);
  if (!has_small_data(of) && (of->gated || of->layer || of->format == FP4_NVFP4))
    weights->global = 1 / sqrtf((float)k);
  if (of->row_globals)
    weights->row_globals = take_floats(from, POOL_BF16, FP4_F32, larger(of->batch, of->experts), rows).data;
  if (of->bias) {
    fp4_matrix values = take_floats(from, pool_of_floats(of->out), of->out, larger(of->experts, 1), rows);
    *bias = (fp4_bias){.data = values.data, .type = values.type};
  }
}

/* Gate and up in alternating rows of one tensor, as gpt-oss stores them. */
static void take_interleaved(pools *from, const spec *of, fp4_gemm_desc *gemm) {
  take_weights(from, of, 2 * gemm->n, gemm->k, &gemm->b, &gemm->bias);
  int64_t code_row = (int64_t)fp4_data_size(of->format, 1, gemm->k);
  int64_t scale_row = (int64_t)fp4_scale_size(of->format, FP4_LINEAR, 1, gemm->k);
  int64_t value_size = (int64_t)fp4_data_size(of->out, 1, 1);
  gemm->b.row_stride = 2 * code_row;
  gemm->b.scale_row_stride = 2 * scale_row;
  gemm->b.row_global_stride = 2 * sizeof(float);
  gemm->b2 = gemm->b;
  gemm->b2.row_globals = offset_by(gemm->b.row_globals, sizeof(float));
  gemm->b2.data = offset_by(gemm->b.data, code_row);
  gemm->b2.scales = offset_by(gemm->b.scales, scale_row);
  if (!of->bias)
    return;
  gemm->bias.stride = (int32_t)(2 * value_size);
  gemm->bias2 = gemm->bias;
  gemm->bias2.data = offset_by(gemm->bias.data, value_size);
}

static void take_all_weights(pools *from, const spec *of, fp4_gemm_desc *gemm) {
  bool gated = gemm->b2.type;
  if (gated && of->layer && of->layout == FP4_LINEAR) {
    take_interleaved(from, of, gemm);
    return;
  }
  take_weights(from, of, gemm->n, gemm->k, &gemm->b, &gemm->bias);
  if (gated)
    take_weights(from, of, gemm->n, gemm->k, &gemm->b2, &gemm->bias2);
}

static fp4_matrix take_addend(pools *from, const spec *of, int64_t rows, int64_t columns) {
  return of->addend ? take_floats(from, pool_of_floats(of->out), of->out, rows, columns) : (fp4_matrix){0};
}

static void take_input(pools *from, const spec *of, int64_t rows, fp4_gemm_desc *gemm) {
  gemm->a = take_activations(from, of, rows);
  gemm->a.global = of->derived ? 0 : 1;
  if (of->norm)
    gemm->norm = (fp4_norm){take_floats(from, pool_of_floats(of->a), of->a, 1, of->k).data, of->a, .epsilon = 1e-5F};
  else if (of->row_globals && !of->layer)
    gemm->a.row_globals = take_floats(from, POOL_BF16, FP4_F32, of->batch, rows).data;
}

/* Everything of a turn's GEMMs but their weights. */
static void take_shared(pools *from, const spec *of, fp4_gemm_desc *gemms) {
  for (int64_t i = 0; i < of->groups; i++) {
    fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = of->m[i] * of->top, .n = of->n, .k = of->k, .batch = of->batch};
    take_input(from, of, of->m[i], &gemm);
    gemm.b2.type = of->gated ? of->format : FP4_TYPE_DEFAULT;
    gemm.c = take_floats(from, POOL_SCRATCH, of->layer ? of->a : of->out, of->batch * gemm.m, gemm.n);
    if (!of->layer)
      gemm.addend = take_addend(from, of, of->batch * gemm.m, gemm.n);
    gemm.gate = of->gate;
    gemm.quantize = of->quantize;
    gemms[i] = gemm;
  }
  if (!of->layer)
    return;
  gemms[1] = (fp4_gemm_desc){FP4_INIT(fp4_gemm_desc), .m = gemms[0].m, .n = of->k, .k = of->n, .batch = 1};
  gemms[1].a = gemms[0].c;
  gemms[1].a.global = gemms[0].a.global;
  gemms[1].c = take_floats(from, POOL_SCRATCH, of->out, gemms[1].m, gemms[1].n);
  gemms[1].quantize = of->quantize;
}

static void take_routing(pools *from, const spec *of, turn *next) {
  size_t row_bytes = (size_t)(of->m[0] * of->top) * sizeof(int32_t);
  next->route =
      (fp4_moe_route_desc){FP4_INIT(next->route), .tokens = of->m[0], .top_k = of->top, .experts = of->experts};
  next->route.choices = pools_take(from, POOL_SCRATCH, row_bytes);
  next->route.offsets = pools_take(from, POOL_SCRATCH, (size_t)(of->experts + 1) * sizeof(int32_t));
  next->route.row_index = pools_take(from, POOL_SCRATCH, row_bytes);
  next->route.slots = pools_take(from, POOL_SCRATCH, row_bytes);
  fp4_routing routing = {FP4_INIT(routing), .experts = of->experts, .offsets = next->route.offsets};
  next->products[1] =
      (product){.kind = PRODUCT_MOE, .count = 1, .gemms = next->products[0].gemms + 1, .routing = routing};
  routing.row_index = next->route.row_index;
  routing.a_rows = of->m[0];
  next->products[0].kind = PRODUCT_MOE;
  next->products[0].routing = routing;
  next->sum.slots = next->route.slots;
  next->router = (fp4_router){FP4_INIT(next->router), .experts = of->experts, .top_k = of->top};
  if (of->routing == ROUTING_MATRIX) {
    next->router.matrix = take_floats(from, POOL_SMALL_BF16, FP4_BF16, of->experts, of->k);
  } else if (of->routing == ROUTING_LOGITS) {
    next->router.logits = take_floats(from, POOL_SCRATCH, FP4_F32, of->m[0], of->experts).data;
  } else {
    next->router.choices = next->route.choices;
    next->router.weights = next->sum.weights;
  }
}

static fp4_moe_sum_desc take_sum(pools *from, const spec *of, const fp4_gemm_desc *down) {
  fp4_moe_sum_desc sum = {FP4_INIT(sum), .tokens = of->m[0], .top_k = of->top, .rows = down->m, .n = down->n};
  sum.weights = take_floats(from, POOL_BF16, FP4_F32, sum.tokens, sum.top_k).data;
  sum.in = down->c;
  sum.out = take_floats(from, POOL_SCRATCH, of->out, sum.tokens, sum.n);
  sum.addend = take_addend(from, of, sum.tokens, sum.n);
  return sum;
}

static int64_t gemms_per_turn(const spec *of) {
  return of->groups + of->layer;
}

/* With few tokens, several turns use different experts of one stack. */
static int64_t turns_per_stack(const spec *of) {
  return larger(of->experts / larger(of->m[0] * of->top, 1), 1);
}

static void carve(pools *from, workload *work) {
  const spec *of = work->of;
  int64_t count = gemms_per_turn(of);
  pools_rewind(from);
  take_shared(from, of, work->gemms);
  fp4_moe_sum_desc sum = of->layer ? take_sum(from, of, &work->gemms[1]) : (fp4_moe_sum_desc){0};
  for (int64_t index = 0; index < work->turn_count; index++) {
    fp4_gemm_desc *gemms = work->gemms + index * count;
    for (int64_t i = 0; i < count; i++) {
      if (index > 0)
        gemms[i] = gemms[i - count];
      if (index % turns_per_stack(of) == 0)
        take_all_weights(from, of, &gemms[i]);
    }
    turn *next = &work->turns[index];
    next->products[0] =
        (product){.kind = of->groups > 1 ? PRODUCT_GROUPED : PRODUCT_GEMM, .count = of->groups, .gemms = gemms};
    next->sum = sum;
    if (of->experts)
      take_routing(from, of, next);
  }
}

static bool holds(const int32_t *values, int64_t count, int32_t value) {
  while (count--)
    if (values[count] == value)
      return true;
  return false;
}

/* Logits that lead to the choices. */
static void write_logits(const workload *work, const int32_t *choices, const float *to) {
  const spec *of = work->of;
  size_t count = (size_t)(of->m[0] * of->experts);
  float *logits = allocate(count, sizeof *logits);
  uint64_t random = count;
  for (size_t i = 0; i < count; i++)
    logits[i] = (float)random_below(&random, 1024) / 1024;
  for (int64_t row = 0; row < of->m[0] * of->top; row++)
    logits[row / of->top * of->experts + choices[row]] += 2;
  device_write(work->on, to, logits, count * sizeof *logits);
  free(logits);
}

/* Under uneven routing, every tenth expert is a favourite. */
static int32_t draw_expert(const spec *of, uint64_t *random, bool wants_favourite) {
  for (;;) {
    int64_t expert = random_below(random, of->experts);
    if (!of->uneven || of->top > of->experts / 2 || (expert % 10 == 0) == wants_favourite)
      return (int32_t)expert;
  }
}

/* All experts differ while half of them suffice; past that, each token draws its own. Returns how many were chosen. */
static int64_t route_tokens(const workload *work, int64_t index) {
  const spec *of = work->of;
  int64_t rows = of->m[0] * of->top;
  int32_t *choices = allocate((size_t)rows, sizeof *choices);
  uint64_t random = (uint64_t)index;
  bool in_turn = !of->uneven && (2 * rows <= of->experts || of->even_routing);
  int64_t first = index % turns_per_stack(of) * rows;
  for (int64_t row = 0; row < rows; row++) {
    do
      choices[row] = in_turn ? (int32_t)((first + row) % of->experts)
                             : draw_expert(of, &random, row % 2 && row % of->top / 2 < of->experts / 10);
    while (holds(choices + row - row % of->top, row % of->top, choices[row]));
  }
  const fp4_moe_route_desc *route = &work->turns[index].route;
  device_write(work->on, route->choices, choices, (size_t)rows * sizeof *choices);
  require(work->on, fp4_moe_route(work->on->handle, route, work->on->stream, &work->on->error));
  if (of->routing == ROUTING_LOGITS)
    write_logits(work, choices, work->turns[index].router.logits);
  int64_t chosen = 0;
  for (int32_t expert = 0; expert < of->experts; expert++)
    chosen += holds(choices, rows, expert);
  free(choices);
  return chosen;
}

static double stored_bytes(fp4_type type, int64_t rows, int64_t columns) {
  return (double)(fp4_data_size(type, rows, columns) + fp4_scale_size(type, FP4_LINEAR, rows, columns));
}

static void count_work(workload *work, double weight_bytes) {
  const spec *of = work->of;
  int64_t tokens = 0;
  for (int64_t i = 0; i < of->groups; i++)
    tokens += of->m[i] * of->batch;
  work->operations = 2.0 * (double)(tokens * of->top) * (double)of->n * (double)of->k * (1 + of->gated + of->layer);
  double output = of->layer ? stored_bytes(of->out, tokens, of->k) : stored_bytes(of->out, tokens * of->top, of->n);
  work->bytes = weight_bytes + stored_bytes(of->a, tokens, of->k) + output;
}

workload workload_make(pools *from, const spec *of, double rotated_bytes) {
  workload work = {.on = from->on, .of = of, .product_count = 1 + of->layer};
  double bytes_each = stored_bytes(of->format, of->n, of->k) * (1 + of->gated + of->layer);
  int64_t matrices = of->experts ? smaller(of->experts, of->m[0] * of->top) : of->batch * of->groups;
  work.turn_count = (int64_t)fmin(fmax(ceil(rotated_bytes / (bytes_each * (double)matrices)), 1), MAX_TURNS);
  work.turns = allocate((size_t)work.turn_count, sizeof *work.turns);
  work.gemms = allocate((size_t)(work.turn_count * gemms_per_turn(of)), sizeof *work.gemms);
  do
    carve(from, &work);
  while (pools_grow(from));
  double matrices_read = of->experts ? 0 : (double)matrices;
  for (int64_t index = 0; of->experts && index < work.turn_count; index++)
    matrices_read += (double)route_tokens(&work, index) / (double)work.turn_count;
  count_work(&work, bytes_each * matrices_read);
  return work;
}

void workload_free(workload *work) {
  device_free(work->on, work->workspace);
  free(work->turns);
  free(work->gemms);
}

static fp4_layer_desc as_layer(const turn *steps) {
  const product *call = steps->products;
  const fp4_gemm_desc *up = &call->gemms[0];
  const fp4_gemm_desc *down = &call->gemms[1];
  return (fp4_layer_desc){FP4_INIT(fp4_layer_desc),
                          .m = steps->sum.tokens,
                          .n = up->n,
                          .k = up->k,
                          .a = up->a,
                          .b = up->b,
                          .b2 = up->b2,
                          .down = down->b,
                          .c = steps->sum.out,
                          .addend = steps->sum.addend,
                          .bias = up->bias,
                          .bias2 = up->bias2,
                          .down_bias = down->bias,
                          .norm = up->norm,
                          .gate = up->gate,
                          .quantize = up->quantize,
                          .flags = up->flags,
                          .down_input_global = up->quantize == FP4_QUANTIZE_NVFP4 ? down->a.global : 0,
                          .workspace = call->workspace,
                          .workspace_size = call->workspace_size,
                          .kernel = call->kernel};
}

static void configure(const workload *work, const char *kernel, uint32_t flags) {
  for (int64_t i = 0; i < work->turn_count * gemms_per_turn(work->of); i++)
    work->gemms[i].flags = flags | work->of->flags;
  for (int64_t i = 0; i < work->turn_count * work->product_count; i++) {
    product *next = &work->turns[i / work->product_count].products[i % work->product_count];
    next->kernel = kernel;
    next->workspace = work->workspace;
    next->workspace_size = work->workspace_size;
  }
  for (int64_t i = 0; work->of->layer && i < work->turn_count; i++)
    work->turns[i].layer = as_layer(&work->turns[i]);
}

static fp4_status plan_turn(const workload *work, fp4_plan *plans) {
  const turn *first = work->turns;
  if (is_one_call_layer(work->of)) {
    plans->size = sizeof *plans;
    return fp4_layer_plan(work->on->handle, &first->layer, router_of(first), plans, &work->on->error);
  }
  fp4_status status = FP4_OK;
  for (int i = 0; status == FP4_OK && i < work->product_count; i++)
    status = product_plan(work->on, &first->products[i], &plans[i]);
  return status;
}

fp4_status workload_choose(workload *work, const char *kernel, uint32_t flags) {
  configure(work, kernel, flags);
  fp4_plan plans[2] = {0};
  fp4_status status = plan_turn(work, plans);
  if (status != FP4_OK)
    return status;
  bool differ = plans[0].kernel && plans[1].kernel && strcmp(plans[0].kernel, plans[1].kernel) != 0;
  snprintf(work->kernel, sizeof work->kernel, "%s%s%s", plans[0].kernel ? plans[0].kernel : "none", differ ? " + " : "",
           differ ? plans[1].kernel : "");
  size_t needed = (size_t)larger((int64_t)plans[0].workspace_size, (int64_t)plans[1].workspace_size);
  if (needed > work->workspace_size) {
    device_free(work->on, work->workspace);
    work->workspace = device_allocate(work->on, needed);
    work->workspace_size = needed;
    configure(work, kernel, flags);
  }
  return FP4_OK;
}

fp4_status workload_enqueue(const workload *work, int64_t turn_index) {
  device *on = work->on;
  const turn *next = &work->turns[turn_index];
  if (is_one_call_layer(work->of))
    return fp4_layer(on->handle, &next->layer, router_of(next), on->stream, &on->error);
  bool layer = work->of->layer;
  fp4_status status = layer ? fp4_moe_route(on->handle, &next->route, on->stream, &on->error) : FP4_OK;
  for (int i = 0; status == FP4_OK && i < work->product_count; i++)
    status = product_enqueue(on, &next->products[i]);
  return status == FP4_OK && layer ? fp4_moe_sum(on->handle, &next->sum, on->stream, &on->error) : status;
}
