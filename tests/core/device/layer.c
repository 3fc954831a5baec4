#include "layer.h"

#include "api/numbers.h"
#include "tests/core/support/random.h"

#include <math.h>
#include <stdlib.h>

/* The layer rounds to bf16 a few times, so a device may differ from the CPU by a last place at each. */
#define TOLERANCE 0x1p-6

static void *take(allocations *memory, int64_t bytes) {
  void *pointer;
  MUST(fp4_alloc(memory->device, (size_t)bytes, &pointer, &error));
  return memory->pointers[memory->count++] = pointer;
}

void release(allocations *memory) {
  while (memory->count > 0)
    MUST(fp4_free(memory->device, memory->pointers[--memory->count], &error));
}

static int64_t expert_count(const layer *weights) {
  return REAL_EXPERTS * weights->shape.spacing;
}

static int64_t expert_number(const layer *weights, int64_t real_expert) {
  return (real_expert + 1) * weights->shape.spacing - 1;
}

/* ---- Weights ---- */

typedef uint64_t word_source(generator *random, fp4_type type);

static uint64_t eight_code_bytes(generator *random, fp4_type type) {
  (void)type;
  return random_bits(random);
}

static uint64_t eight_scales(generator *random, fp4_type type) {
  uint64_t bits = random_bits(random);
  return type == FP4_NVFP4 ? (bits & 0x0F0F0F0F0F0F0F0FU) | 0x3030303030303030U  /* 0.5 to 1.875 */
                           : (bits & 0x0101010101010101U) | 0x7E7E7E7E7E7E7E7EU; /* 0.5 or 1 */
}

static uint64_t four_biases(generator *random, fp4_type type) {
  (void)type;
  return (random_bits(random) & 0x807F807F807F807FU) | 0x3E803E803E803E80U; /* 0.25 to 0.5, of either sign */
}

static void *make_stack(layer *weights, size_t bytes_each, word_source *source) {
  uint8_t *stack = take(&weights->memory, expert_count(weights) * (int64_t)bytes_each);
  uint64_t *words = allocate(bytes_each);
  generator random = {(uint64_t)weights->memory.count};
  for (int64_t expert = 0; expert < REAL_EXPERTS; expert++) {
    for (size_t i = 0; i < bytes_each / sizeof *words; i++)
      words[i] = source(&random, weights->shape.type);
    uint8_t *to = stack + (size_t)expert_number(weights, expert) * bytes_each;
    MUST(fp4_upload(weights->memory.device, to, words, bytes_each, NULL, &error));
  }
  free(words);
  return stack;
}

static fp4_matrix make_matrices(layer *weights, int64_t rows) {
  fp4_type type = weights->shape.type;
  int64_t width = weights->shape.width;
  fp4_matrix stack = {.type = type, .global = 0.5F / sqrtf((float)width)};
  stack.data = make_stack(weights, fp4_data_size(type, rows, width), eight_code_bytes);
  stack.scales = make_stack(weights, fp4_scale_size(type, FP4_LINEAR, rows, width), eight_scales);
  return stack;
}

/* A real expert's logit is one of the token's first values. The others' are zero. */
static void make_norm_and_router(layer *weights) {
  int64_t width = weights->shape.width;
  int64_t count = (1 + expert_count(weights)) * width;
  uint16_t *values = allocate(2 * (size_t)count);
  for (int64_t i = 0; i < width; i++)
    values[i] = fp4_float_to_bf16(i % 3 || i < REAL_EXPERTS ? 1 : 0.5F);
  for (int64_t expert = 0; expert < REAL_EXPERTS; expert++)
    values[(1 + expert_number(weights, expert)) * width + expert] = fp4_float_to_bf16(1);
  weights->norm = take(&weights->memory, 2 * count);
  weights->router = weights->norm + width;
  MUST(fp4_upload(weights->memory.device, (void *)weights->norm, values, 2 * (size_t)count, NULL, &error));
  free(values);
}

layer make_layer(fp4_device *device, layer_shape shape) {
  layer weights = {.shape = shape, .memory = {.device = device}};
  weights.gate_up = make_matrices(&weights, 2 * shape.width);
  weights.down = make_matrices(&weights, shape.width);
  weights.gate_up_bias = make_stack(&weights, fp4_data_size(FP4_BF16, 2, shape.width), four_biases);
  weights.down_bias = make_stack(&weights, fp4_data_size(FP4_BF16, 1, shape.width), four_biases);
  make_norm_and_router(&weights);
  return weights;
}

/* ---- A pass ---- */

static fp4_matrix take_rows(pass *work, int64_t rows) {
  return (fp4_matrix){.type = FP4_BF16, .data = take(&work->memory, 2 * rows * work->weights->shape.width)};
}

static fp4_routing routing_of(const pass *work, bool gathers) {
  return (fp4_routing){FP4_INIT(fp4_routing), .experts = work->route.experts, .offsets = work->route.offsets,
                       .row_index = gathers ? work->route.row_index : NULL, .a_rows = gathers ? work->route.tokens : 0};
}

static void describe_first(pass *work, int64_t rows) {
  const layer *weights = work->weights;
  int64_t width = weights->shape.width;
  int64_t row_size = (int64_t)fp4_data_size(weights->shape.type, 1, width);
  int64_t scale_row_size = (int64_t)fp4_scale_size(weights->shape.type, FP4_LINEAR, 1, width);
  fp4_gemm_desc *gemm = &work->first;
  *gemm = (fp4_gemm_desc){FP4_INIT(*gemm),
                          .m = rows,
                          .n = width,
                          .k = width,
                          .b = weights->gate_up,
                          .gate = {.alpha = 1.702F, .limit = 7, .offset = 1},
                          .quantize = weights->shape.quantize};
  gemm->a = take_rows(work, work->route.tokens);
  gemm->a.global_ptr = take(&work->memory, sizeof(float));
  gemm->c = take_rows(work, rows);
  gemm->b.row_stride = 2 * row_size;
  gemm->b.scale_row_stride = 2 * scale_row_size;
  gemm->b2 = gemm->b;
  gemm->b2.data = (const uint8_t *)gemm->b.data + row_size;
  gemm->b2.scales = (const uint8_t *)gemm->b.scales + scale_row_size;
  gemm->bias = (fp4_bias){.data = weights->gate_up_bias, .stride = 4};
  gemm->bias2 = (fp4_bias){.data = weights->gate_up_bias + 1, .stride = 4};
}

static void take_workspace(pass *work) {
  fp4_plan first = {FP4_INIT(first)};
  fp4_plan second = {FP4_INIT(second)};
  fp4_routing gathering = routing_of(work, true);
  fp4_routing plain = routing_of(work, false);
  MUST(fp4_moe_plan(work->memory.device, &work->first, &gathering, &first, &error));
  MUST(fp4_moe_plan(work->memory.device, &work->second, &plain, &second, &error));
  int64_t size = most_of((int64_t)first.workspace_size, (int64_t)second.workspace_size);
  work->first.workspace = work->second.workspace = take(&work->memory, size);
  work->first.workspace_size = work->second.workspace_size = (size_t)size;
}

static void describe_whole(pass *work) {
  const layer *weights = work->weights;
  const fp4_gemm_desc *first = &work->first;
  fp4_layer_desc *whole = &work->whole;
  *whole = (fp4_layer_desc){FP4_INIT(*whole),
                            .m = work->sum.tokens,
                            .n = first->n,
                            .k = first->k,
                            .a = first->a,
                            .b = first->b,
                            .b2 = first->b2,
                            .down = work->second.b,
                            .bias = first->bias,
                            .bias2 = first->bias2,
                            .down_bias = work->second.bias,
                            .gate = first->gate,
                            .flags = FP4_CONSTANT_WEIGHTS};
  whole->a.global_ptr = NULL;
  work->router = (fp4_router){FP4_INIT(work->router), .experts = work->route.experts, .top_k = TOP_K};
  if (weights->shape.style == ONE_CALL) {
    work->router.choices = work->route.choices;
    work->router.weights = work->sum.weights;
  } else {
    work->router.matrix.data = weights->router;
    whole->norm = (fp4_norm){.weight = weights->norm, .epsilon = 1e-5F};
    whole->addend = whole->a;
  }
  if (weights->shape.style == IN_PLACE)
    work->sum.out = whole->a;
  whole->c = work->sum.out;
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_layer_plan(work->memory.device, whole, &work->router, &plan, &error));
  whole->workspace = take(&work->memory, (int64_t)plan.workspace_size);
  whole->workspace_size = plan.workspace_size;
}

pass make_pass(const layer *weights, int64_t tokens) {
  pass work = {.weights = weights, .memory = {.device = weights->memory.device}};
  int64_t rows = tokens * TOP_K;
  int64_t width = weights->shape.width;
  work.route =
      (fp4_moe_route_desc){FP4_INIT(work.route), .tokens = tokens, .top_k = TOP_K, .experts = expert_count(weights)};
  work.route.choices = take(&work.memory, 4 * rows);
  work.route.offsets = take(&work.memory, 4 * (work.route.experts + 1));
  work.route.row_index = take(&work.memory, 4 * rows);
  work.route.slots = take(&work.memory, 4 * rows);
  describe_first(&work, rows);
  /* The flag lets this product start while the first ends, which must not change a bit. */
  work.second = (fp4_gemm_desc){FP4_INIT(work.second),
                                .m = rows,
                                .n = width,
                                .k = width,
                                .a = work.first.c,
                                .b = weights->down,
                                .bias = {.data = weights->down_bias},
                                .flags = FP4_CONSTANT_WEIGHTS};
  work.second.b.global_ptr = take(&work.memory, 4 * work.route.experts);
  work.second.c = take_rows(&work, rows);
  work.sum = (fp4_moe_sum_desc){FP4_INIT(work.sum), .tokens = tokens,          .top_k = TOP_K,     .rows = rows,
                                .n = width,         .slots = work.route.slots, .in = work.second.c};
  work.sum.weights = take(&work.memory, 4 * rows);
  work.sum.out = take_rows(&work, tokens);
  if (weights->shape.style == IN_STEPS)
    take_workspace(&work);
  else
    describe_whole(&work);
  return work;
}

static void put(const pass *work, const void *to, void *values, int64_t bytes, void *stream) {
  MUST(fp4_upload(work->memory.device, (void *)to, values, (size_t)bytes, stream, &error));
  free(values);
}

static void load_globals(const pass *work, uint64_t seed, void *stream) {
  generator random = {seed};
  float *input_scale = allocate(sizeof(float));
  float *expert_scales = allocate(4 * (size_t)work->route.experts);
  *input_scale = 0.5F + random_fraction(&random);
  for (int64_t expert = 0; expert < REAL_EXPERTS; expert++)
    expert_scales[expert_number(work->weights, expert)] = 0.5F + random_fraction(&random);
  put(work, work->first.a.global_ptr, input_scale, sizeof(float), stream);
  put(work, work->second.b.global_ptr, expert_scales, 4 * work->route.experts, stream);
}

/* A device may round a normed row to bf16, which the CPU does not, and TOLERANCE has no room for that. With a root mean
 * square of one half, the normed row is exact. */
static void make_norm_exact(uint16_t *row, int64_t width) {
  double squares = 0;
  for (int64_t i = 0; i < width; i++)
    squares += pow(fp4_bf16_to_float(row[i]), 2);
  const float factor = (float)(0.5 / sqrt(squares / (double)width));
  for (int64_t i = 0; i < width; i++)
    row[i] = fp4_float_to_bf16(factor * fp4_bf16_to_float(row[i]));
}

void load_inputs(const pass *work, uint64_t seed, void *stream) {
  int64_t tokens = work->route.tokens;
  int64_t width = work->sum.n;
  uint16_t *values = allocate((size_t)(2 * tokens * width));
  int32_t *choices = allocate((size_t)(4 * tokens * TOP_K));
  float *shares = allocate((size_t)(4 * tokens * TOP_K));
  for (int64_t token = 0; token < tokens; token++) {
    generator random = {seed * 1000 + (uint64_t)(token % TOKEN_PERIOD)};
    for (int64_t i = 0; i < width; i++)
      values[token * width + i] = fp4_float_to_bf16(i < REAL_EXPERTS ? -1 : random_bell(&random));
    /* One choice from each quarter of the experts, the last quarter first. */
    for (int64_t j = 0; j < TOP_K; j++) {
      int64_t expert =
          REAL_EXPERTS - 1 - j * (REAL_EXPERTS / TOP_K) - random_between(&random, 0, REAL_EXPERTS / TOP_K - 1);
      choices[token * TOP_K + j] = (int32_t)expert_number(work->weights, expert);
      shares[token * TOP_K + j] = 0.1F + 0.3F * random_fraction(&random);
      values[token * width + expert] = fp4_float_to_bf16(1 + random_fraction(&random));
    }
    if (work->whole.norm.weight)
      make_norm_exact(values + token * width, width);
  }
  put(work, work->first.a.data, values, 2 * tokens * width, stream);
  put(work, work->route.choices, choices, 4 * tokens * TOP_K, stream);
  put(work, work->sum.weights, shares, 4 * tokens * TOP_K, stream);
  load_globals(work, seed, stream);
}

void enqueue_pass(const pass *work, void *stream) {
  fp4_device *device = work->memory.device;
  if (work->weights->shape.style != IN_STEPS) {
    MUST(fp4_layer(device, &work->whole, &work->router, stream, &error));
    return;
  }
  fp4_routing gathering = routing_of(work, true);
  fp4_routing plain = routing_of(work, false);
  MUST(fp4_moe_route(device, &work->route, stream, &error));
  MUST(fp4_moe(device, &work->first, &gathering, stream, &error));
  MUST(fp4_moe(device, &work->second, &plain, stream, &error));
  MUST(fp4_moe_sum(device, &work->sum, stream, &error));
}

uint16_t *fetch_result(const pass *work, void *stream) {
  size_t bytes = fp4_data_size(FP4_BF16, work->sum.tokens, work->sum.n);
  uint16_t *result = allocate(bytes);
  MUST(fp4_download(work->memory.device, result, work->sum.out.data, bytes, stream, &error));
  return result;
}

uint16_t *reference_result(const layer *on_cpu, uint64_t seed) {
  pass work = make_pass(on_cpu, TOKEN_PERIOD);
  load_inputs(&work, seed, NULL);
  enqueue_pass(&work, NULL);
  uint16_t *result = fetch_result(&work, NULL);
  release(&work.memory);
  return result;
}

int64_t count_wrong(const pass *work, const uint16_t *result, const uint16_t *reference) {
  int64_t period = TOKEN_PERIOD * work->sum.n;
  double squares = 0;
  for (int64_t i = 0; i < period; i++)
    squares += pow(fp4_bf16_to_float(reference[i]), 2);
  double typical = sqrt(squares / (double)period);
  if (!(typical > 0.01 && typical < 100))
    die("the reference's values are typically %g, which would test nothing", typical);
  int64_t wrong = 0;
  for (int64_t i = 0; i < work->sum.tokens * work->sum.n; i++) {
    double want = fp4_bf16_to_float(reference[i % period]);
    wrong += !(fabs(fp4_bf16_to_float(result[i]) - want) <= TOLERANCE * (fabs(want) + typical));
  }
  return wrong;
}
