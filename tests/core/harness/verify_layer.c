/* Holds a layer's result to its experts' outputs, which the C back end's products give one expert at a time, with no
 * rounding between them but what F16 weights need. Where a layer rounds is its own choice, so errors are measured
 * against the size of a row. */
#include "api/numbers.h"
#include "layer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LEAST_ROW_SIZE 0.25 /* an output that came out small had inputs of the usual size */

/* How much of a row's size the worst value, and the root mean square of a case, may be off by. A gate leaves a few
 * large hidden values, so single errors have a long tail. */
typedef struct tolerance {
  double worst, typical;
} tolerance;

static tolerance tolerance_of(const fp4_layer_desc *layer) {
  double rounding = layer->a.type == FP4_F16 ? 0x1p-11 : 0x1p-8;
  return layer->quantize ? (tolerance){1.5, 0.3} : (tolerance){20 * rounding, 2 * rounding};
}

/* For each value of c: the weighted sum of the experts' outputs, and a measure of their size. */
typedef struct totals {
  double *sums, *sizes;
} totals;

static fp4_matrix expert_view(const trial *test, const fp4_matrix *stack, int64_t rows, int64_t columns,
                              int64_t expert) {
  if (!stack->type)
    return *stack;
  fp4_matrix whole = locate_completed(&test->memory, stack, rows, columns, SIDE_EXPECTED);
  return fp4_stack_entry(&whole, expert);
}

static fp4_bias expert_bias(const trial *test, const fp4_bias *bias, int64_t n, int64_t expert) {
  return (fp4_bias){bias->data ? locate_bias(test, bias, n, expert, 0) : NULL, bias->type, .stride = bias->stride};
}

/* `tokens` lists `count` rows of a. The hidden rows are not quantised. */
static float *run_expert(const trial *test, const fp4_layer_desc *layer, int64_t expert, const int32_t *tokens,
                         int64_t count) {
  fp4_matrix a = locate_completed(&test->memory, &layer->a, layer->m, layer->k, SIDE_EXPECTED);
  float *hidden = allocate((size_t)(count * layer->n) * sizeof *hidden);
  float *outputs = allocate((size_t)(count * layer->k) * sizeof *outputs);
  fp4_gemm_desc up = {FP4_INIT(up),
                      .m = count,
                      .n = layer->n,
                      .k = layer->k,
                      .gate = layer->gate,
                      .norm = layer->norm,
                      .quantize = layer->quantize};
  up.a = gather_rows(&a, layer->m, layer->k, tokens, 0, count);
  up.a.global = layer->quantize == FP4_QUANTIZE_NVFP4 ? input_scale(test, &layer->a, expert) : 0;
  up.norm.weight = locate(&test->memory, layer->norm.weight, SIDE_EXPECTED);
  up.b = expert_view(test, &layer->b, layer->n, layer->k, expert);
  up.b2 = expert_view(test, &layer->b2, layer->n, layer->k, expert);
  up.bias = expert_bias(test, &layer->bias, layer->n, expert);
  up.bias2 = expert_bias(test, &layer->bias2, layer->n, expert);
  up.c = (fp4_matrix){.type = layer->down.type == FP4_F16 ? FP4_F16 : FP4_F32, .data = hidden};
  up.flags = layer->b2.type ? 0 : FP4_ACTIVATE;
  MUST(fp4_gemm(test->cpu, &up, NULL, &error));
  fp4_gemm_desc down = {FP4_INIT(down), .m = count, .n = layer->k, .k = layer->n, .a = up.c};
  down.b = expert_view(test, &layer->down, layer->k, layer->n, expert);
  down.bias = expert_bias(test, &layer->down_bias, layer->k, expert);
  down.c = (fp4_matrix){.type = FP4_F32, .data = outputs};
  MUST(fp4_gemm(test->cpu, &down, NULL, &error));
  free((void *)up.a.data);
  free(hidden);
  return outputs;
}

static void add_output(const float *output, int64_t k, double weight, double *sums, double *sizes) {
  double squares = 0;
  for (int64_t i = 0; i < k; i++)
    squares += (double)output[i] * output[i];
  double size = fmax(sqrt(squares / (double)k), LEAST_ROW_SIZE);
  for (int64_t i = 0; i < k; i++) {
    sums[i] += weight * output[i];
    sizes[i] += fabs(weight) * (size + fabsf(output[i]) / 2);
  }
}

static totals add_experts(const trial *test, const layer_case *made) {
  const fp4_layer_desc *layer = &made->layer;
  int64_t top_k = made->router.top_k;
  size_t bytes = (size_t)(layer->m * layer->k) * sizeof(double);
  totals all = {allocate(bytes), allocate(bytes)};
  int32_t *tokens = allocate((size_t)(layer->m * top_k) * sizeof *tokens);
  for (int64_t expert = 0; expert < most_of(made->router.experts, 1); expert++) {
    int64_t count = 0;
    for (int64_t i = 0; i < layer->m * top_k; i++)
      if (made->routes[i].expert == expert)
        tokens[count++] = (int32_t)(i / top_k);
    float *outputs = count ? run_expert(test, layer, expert, tokens, count) : NULL;
    for (int64_t i = 0, row = 0; row < count; i++)
      if (made->routes[i].expert == expert)
        add_output(outputs + row++ * layer->k, layer->k, made->routes[i].weight, all.sums + i / top_k * layer->k,
                   all.sizes + i / top_k * layer->k);
    free(outputs);
  }
  free(tokens);
  return all;
}

bool verify_layer(trial *test, const layer_case *made) {
  const fp4_layer_desc *layer = &made->layer;
  totals all = add_experts(test, made);
  fp4_matrix result = locate_completed(&test->memory, &layer->c, layer->m, layer->k, SIDE_RESULT);
  fp4_matrix expected = locate_completed(&test->memory, &layer->c, layer->m, layer->k, SIDE_EXPECTED);
  fp4_matrix addend = locate_completed(&test->memory, &layer->addend, layer->m, layer->k, SIDE_EXPECTED);
  tolerance allowed = tolerance_of(layer);
  double squared_errors = 0;
  double squared_sizes = 0;
  bool is_right = true;
  for (int64_t at = 0; is_right && at < layer->m * layer->k; at++) {
    int64_t token = at / layer->k;
    int64_t column = at % layer->k;
    const route *first = &made->routes[token * made->router.top_k];
    double added = addend.data ? fp4_load_float(addend.type, fp4_data_at(&addend, layer->k, token, column)) : 0;
    estimate want = {isnan(first->weight) ? NAN : all.sums[at] + added,
                     allowed.worst * all.sizes[at] + 0x1p-22 * fabs(added)};
    const uint8_t *element = fp4_data_at(&result, layer->k, token, column);
    memcpy(fp4_data_at(&expected, layer->k, token, column), element, (size_t)fp4_element_size(result.type));
    double got = fp4_load_float(result.type, element);
    is_right = first->is_close || is_acceptable(result.type, got, want);
    if (!is_right)
      snprintf(test->fault, FAULT_SIZE, "token %lld, column %lld: got %.9g, want %.9g within %.3g", (long long)token,
               (long long)column, got, want.value, want.slack);
    if (!first->is_close && !isnan(want.value)) {
      double last_rounding = allowance(result.type, (estimate){want.value, 0x1p-22 * fabs(added)});
      squared_errors += pow(fmax(fabs(got - want.value) - last_rounding, 0), 2);
      squared_sizes += pow(all.sizes[at], 2);
    }
  }
  free(all.sums);
  free(all.sizes);
  if (!is_right || squared_errors <= pow(allowed.typical, 2) * squared_sizes)
    return is_right;
  snprintf(test->fault, FAULT_SIZE, "the error is %.3g of the rows' size", sqrt(squared_errors / squared_sizes));
  return false;
}
