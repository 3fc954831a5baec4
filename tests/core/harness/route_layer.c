/* The choices that a layer's router should make, in float64, by sorting. */
#include "api/numbers.h"
#include "layer.h"

#include <math.h>
#include <stdlib.h>

typedef struct candidate {
  int32_t number;
  double rank, score;
  double doubt; /* how far rounding may move the rank */
} candidate;

static int by_rank(const void *left, const void *right) {
  const candidate *one = left;
  const candidate *other = right;
  if (one->rank != other->rank)
    return one->rank > other->rank ? -1 : 1;
  return one->number - other->number;
}

/* Sorts, and says whether the first `kept` are certain. */
static bool keep_best(candidate *all, int64_t count, int64_t kept, bool ties_are_exact) {
  qsort(all, (size_t)count, sizeof *all, by_rank);
  if (kept == count)
    return true;
  double gap = all[kept - 1].rank - all[kept].rank;
  return gap > all[kept - 1].doubt + all[kept].doubt || (gap == 0 && ties_are_exact);
}

static double element(const fp4_matrix *matrix, int64_t columns, int64_t row, int64_t column) {
  return fp4_load_float(matrix->type, fp4_data_at(matrix, columns, row, column));
}

static void find_logits(const trial *test, const layer_case *made, int64_t token, double *logits) {
  const fp4_layer_desc *layer = &made->layer;
  const fp4_router *router = &made->router;
  const float *given = locate(&test->memory, router->logits, SIDE_EXPECTED);
  for (int64_t expert = 0; given && expert < router->experts; expert++)
    logits[expert] = given[token * router->experts + expert];
  if (given)
    return;
  fp4_matrix a = locate_completed(&test->memory, &layer->a, layer->m, layer->k, SIDE_EXPECTED);
  fp4_matrix matrix = locate_completed(&test->memory, &router->matrix, router->experts, layer->k, SIDE_EXPECTED);
  fp4_matrix norm = {.type = layer->norm.type, .data = locate(&test->memory, layer->norm.weight, SIDE_EXPECTED)};
  double *row = allocate((size_t)layer->k * sizeof *row);
  double squares = 0;
  for (int64_t i = 0; i < layer->k; i++) {
    row[i] = element(&a, layer->k, token, i);
    squares += row[i] * row[i];
  }
  for (int64_t i = 0; norm.data && i < layer->k; i++)
    row[i] *= element(&norm, layer->k, 0, i) / sqrt(squares / (double)layer->k + layer->norm.epsilon);
  for (int64_t expert = 0; expert < router->experts; expert++) {
    logits[expert] = bias_value(test, &router->bias, router->experts, 0, expert);
    for (int64_t i = 0; i < layer->k; i++)
      logits[expert] += row[i] * element(&matrix, layer->k, expert, i);
  }
  free(row);
}

/* No score's slope exceeds the score. Gives false if one is NaN. */
static bool score(const trial *test, const fp4_router *router, const double *logits, candidate *all) {
  const float *choice_bias = locate(&test->memory, router->choice_bias, SIDE_EXPECTED);
  double doubt = router->logits ? 0x1p-17 : 0x1p-6;
  double total = 0;
  for (int64_t expert = 0; expert < router->experts; expert++)
    total += exp(logits[expert]);
  for (int32_t expert = 0; expert < router->experts; expert++) {
    double z = logits[expert];
    double scores[] = {exp(z) / total, 1 / (1 + exp(-z)), sqrt(log1p(exp(z)))};
    double own = scores[router->scoring];
    double rank = own + (choice_bias ? choice_bias[expert] : 0);
    all[expert] = (candidate){expert, rank, own, doubt * own + 0x1p-20 * fabs(rank)};
    if (!choice_bias && !router->groups)
      all[expert] = (candidate){expert, z, own, doubt};
  }
  return !isnan(total);
}

/* Moves the experts of the best groups to the front. */
static bool keep_best_groups(const fp4_router *router, candidate *all, bool ties_are_exact) {
  static candidate kept[FP4_MAX_EXPERTS];
  candidate groups[FP4_MAX_EXPERT_GROUPS];
  int64_t size = router->experts / router->groups;
  for (int32_t group = 0; group < router->groups; group++) {
    groups[group] = (candidate){.number = group};
    keep_best(all + group * size, size, size, false);
    for (int64_t i = 0; i < 2 && i < size; i++) {
      groups[group].rank += all[group * size + i].rank;
      groups[group].doubt += all[group * size + i].doubt;
    }
  }
  bool is_certain = keep_best(groups, router->groups, router->top_groups, ties_are_exact);
  for (int64_t i = 0; i < router->top_groups * size; i++)
    kept[i] = all[groups[i / size].number * size + i % size];
  memcpy(all, kept, (size_t)(router->top_groups * size) * sizeof *all);
  return is_certain;
}

static void choose(const trial *test, const layer_case *made, int64_t token, route *routes) {
  static double logits[FP4_MAX_EXPERTS];
  static candidate all[FP4_MAX_EXPERTS];
  const fp4_router *router = &made->router;
  find_logits(test, made, token, logits);
  if (!score(test, router, logits, all)) {
    for (int64_t j = 0; j < router->top_k; j++)
      routes[j] = (route){-1, false, NAN};
    return;
  }
  bool ties_are_exact = router->logits && !router->choice_bias;
  bool is_certain = !router->groups || keep_best_groups(router, all, ties_are_exact && router->scoring != FP4_SIGMOID);
  int64_t open = router->groups ? router->experts / router->groups * router->top_groups : router->experts;
  is_certain &= keep_best(all, open, router->top_k, ties_are_exact);
  double total = 0;
  for (int64_t j = 0; j < router->top_k; j++)
    total += all[j].score;
  double scale =
      (router->scale != 0 ? router->scale : 1) / (router->flags & FP4_UNNORMALIZED || total == 0 ? 1 : total);
  for (int64_t j = 0; j < router->top_k; j++)
    routes[j] = (route){all[j].number, !is_certain, all[j].score * scale};
}

route *route_tokens(const trial *test, const layer_case *made) {
  const fp4_router *router = &made->router;
  const int32_t *choices = locate(&test->memory, router->choices, SIDE_EXPECTED);
  const float *weights = locate(&test->memory, router->weights, SIDE_EXPECTED);
  route *routes = allocate((size_t)(made->layer.m * router->top_k) * sizeof *routes);
  for (int64_t i = 0; i < made->layer.m * router->top_k; i++) {
    if (!router->experts)
      routes[i] = (route){0, false, 1};
    else if (choices && choices[i] >= 0 && choices[i] < router->experts)
      routes[i] = (route){choices[i], false, weights ? weights[i] : 1};
    else if (choices)
      routes[i] = (route){-1, false, 0};
    else if (i % router->top_k == 0)
      choose(test, made, i / router->top_k, routes + i);
  }
  return routes;
}
