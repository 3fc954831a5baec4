/* A whole layer. A token's experts are copied to the host one at a time, and run there as dense layers. */
#include "verify.h"

#include "api/layouts.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_TOKENS 2         /* of a sample; each takes a copy of all its experts' weights */
#define ROUNDED_SHARE 0.04    /* of a row's size: a few roundings to bf16, at several deviations */
#define QUANTIZED_SHARE 0.4   /* a rounding may change an FP4 code, or be to 8 bits */
#define LEAST_LOGIT_GAP 0.02F /* between the last expert chosen and the next, for rounding not to swap them */

/* Host memory that is freed together. */
typedef struct copies {
  device *on;
  void *memory[24];
  int count;
} copies;

static void *copy_bytes(copies *held, const void *from, int64_t bytes) {
  return from ? held->memory[held->count++] = host_copy_of(held->on, from, (size_t)bytes) : NULL;
}

static void free_copies(copies *held) {
  while (held->count)
    free(held->memory[--held->count]);
}

static int64_t span(int64_t rows, int64_t row_stride, int64_t row_size) {
  return (rows - 1) * (row_stride ? row_stride : row_size) + row_size;
}

static fp4_matrix copy_entry(copies *held, fp4_matrix stack, int64_t rows, int64_t columns, int64_t index) {
  if (!stack.data)
    return stack;
  fp4_complete_matrix(&stack, rows, columns);
  fp4_matrix entry = fp4_stack_entry(&stack, index);
  int64_t blocks = fp4_padded_blocks(entry.scale_layout, fp4_block_count(entry.type, columns));
  entry.data = copy_bytes(held, entry.data, span(rows, entry.row_stride, fp4_row_size(entry.type, columns)));
  entry.scales =
      copy_bytes(held, entry.scales, span(fp4_padded_rows(entry.scale_layout, rows), entry.scale_row_stride, blocks));
  entry.row_globals = copy_bytes(held, entry.row_globals, span(rows, entry.row_global_stride, 4));
  return entry;
}

static fp4_bias copy_bias(copies *held, fp4_bias bias, int64_t n, int64_t index) {
  int64_t size = fp4_element_size(bias.type);
  bias.data = copy_bytes(held, offset_by(bias.data, index * n * larger(bias.stride, size)), span(n, bias.stride, size));
  return bias;
}

/* `token` is a layer of one row, whose a and norm are on the host. */
static void add_expert(const verifier *with, fp4_layer_desc token, int64_t expert, double weight, double *sums,
                       double *size) {
  copies held = {with->on, {0}, 0};
  token.b = copy_entry(&held, token.b, token.n, token.k, expert);
  token.b2 = copy_entry(&held, token.b2, token.n, token.k, expert);
  token.down = copy_entry(&held, token.down, token.k, token.n, expert);
  token.bias = copy_bias(&held, token.bias, token.n, expert);
  token.bias2 = copy_bias(&held, token.bias2, token.n, expert);
  token.down_bias = copy_bias(&held, token.down_bias, token.k, expert);
  float *output = held.memory[held.count++] = allocate((size_t)token.k, sizeof *output);
  token.c = (fp4_matrix){.type = FP4_F32, .data = output};
  device *cpu = with->cpu;
  fp4_plan plan = {FP4_INIT(plan)};
  require(cpu, fp4_layer_plan(cpu->handle, &token, NULL, &plan, &cpu->error));
  token.workspace = held.memory[held.count++] = allocate(plan.workspace_size, 1);
  token.workspace_size = plan.workspace_size;
  require(cpu, fp4_layer(cpu->handle, &token, NULL, NULL, &cpu->error));
  double squares = 0;
  for (int64_t i = 0; i < token.k; i++) {
    sums[i] += weight * output[i];
    squares += (double)output[i] * output[i];
  }
  *size += fabs(weight) * sqrt(squares / (double)token.k);
  free_copies(&held);
}

static float *find_logits(copies *held, const fp4_layer_desc *token, const fp4_router *router, int64_t number) {
  if (router->logits)
    return copy_bytes(held, router->logits + number * router->experts, 4 * router->experts);
  const void *matrix = copy_bytes(held, router->matrix.data, 2 * router->experts * token->k);
  float *logits = held->memory[held->count++] = allocate((size_t)router->experts, sizeof *logits);
  double squares = 0;
  for (int64_t i = 0; i < token->k; i++)
    squares += pow(value_at(token->a.type, token->a.data, i), 2);
  for (int64_t i = 0; i < token->k; i++) {
    double value = value_at(token->a.type, token->a.data, i);
    if (token->norm.weight)
      value *=
          value_at(token->norm.type, token->norm.weight, i) / sqrt(squares / (double)token->k + token->norm.epsilon);
    for (int64_t expert = 0; expert < router->experts; expert++)
      logits[expert] += (float)(value * value_at(FP4_BF16, matrix, expert * token->k + i));
  }
  return logits;
}

/* A softmax over the top_k, as bench's routers have. Gives false where the choice is too close to call. */
static bool choose(float *logits, const fp4_router *router, int32_t *choices, float *weights) {
  double total = 0;
  float last = 0;
  for (int64_t j = 0; j < router->top_k; j++) {
    choices[j] = 0;
    for (int32_t expert = 0; expert < router->experts; expert++)
      choices[j] = logits[expert] > logits[choices[j]] ? expert : choices[j];
    last = logits[choices[j]];
    total += weights[j] = expf(last);
    logits[choices[j]] = -INFINITY;
  }
  for (int64_t j = 0; j < router->top_k; j++)
    weights[j] /= (float)total;
  for (int64_t expert = 0; expert < router->experts; expert++)
    if (logits[expert] > last - LEAST_LOGIT_GAP)
      return false;
  return true;
}

static const void *copy_row(copies *held, const fp4_matrix *view, const fp4_layer_desc *layer, int64_t row) {
  if (!view->data)
    return NULL;
  return copy_bytes(held, row_address(&(source){view, 0, layer->m, layer->k}, row), fp4_row_size(view->type, layer->k));
}

static bool verify_token(const verifier *with, const fp4_layer_desc *layer, const fp4_router *router, int64_t number,
                         verdict *result) {
  copies held = {with->on, {0}, 0};
  fp4_layer_desc token = *layer;
  token.m = 1;
  token.kernel = NULL;
  token.addend = (fp4_matrix){0};
  token.a.data = copy_row(&held, &layer->a, layer, number);
  token.norm.weight = copy_bytes(&held, layer->norm.weight, fp4_row_size(layer->norm.type, layer->k));
  int32_t choices[FP4_MAX_EXPERTS] = {0};
  float weights[FP4_MAX_EXPERTS] = {1};
  int64_t top_k = router ? router->top_k : 1;
  bool is_clear =
      !router || router->choices || choose(find_logits(&held, &token, router, number), router, choices, weights);
  if (router && router->choices) {
    device_read(with->on, choices, router->choices + number * top_k, 4 * (size_t)top_k);
    device_read(with->on, weights, router->weights + number * top_k, 4 * (size_t)top_k);
  }
  double *sums = held.memory[held.count++] = allocate((size_t)layer->k, sizeof *sums);
  double size = 0;
  for (int64_t j = 0; is_clear && j < top_k; j++)
    add_expert(with, token, choices[j], weights[j], sums, &size);
  const void *got = copy_row(&held, &layer->c, layer, number);
  const void *addend = copy_row(&held, &layer->addend, layer, number);
  for (int64_t i = 0; is_clear && i < layer->k; i++, result->checked++) {
    double want = sums[i] + (addend ? value_at(layer->c.type, addend, i) : 0);
    double value = value_at(layer->c.type, got, i);
    if (!(fabs(value - want) <=
          (layer->quantize || layer->flags & FP4_ALLOW_8_BITS ? QUANTIZED_SHARE : ROUNDED_SHARE) * size +
              0x1p-7 * fabs(want)))
      count_wrong(result, "token %" PRId64 ", column %" PRId64 " is %.7g, not %.7g", number, i, value, want);
  }
  free_copies(&held);
  return is_clear;
}

/* From the last token down, so that a wrong edge shows. */
void verify_layer(const verifier *with, const fp4_layer_desc *layer, const fp4_router *router, verdict *result) {
  sample tokens = spread_sample(layer->m, with->rows);
  int64_t left = with->rows == EVERY ? EVERY : MOST_TOKENS;
  for (int64_t i = tokens.count - 1; i >= 0 && left > 0; i--)
    left -= verify_token(with, layer, router, tokens.at[i], result);
  free(tokens.at);
}
