/* A router's logits, their scores, and the choice of experts. */
#include "api/numbers.h"
#include "cpu.h"
#include "functions.h"

static void compute_logits(const fp4_choice_job *job, int64_t token, float *logits) {
  const fp4_router *router = job->router;
  double inverse_rms = job->norm->weight ? fp4_cpu_inverse_rms(job->a, job->k, token, job->norm->epsilon) : 1;
  double sums[FP4_MAX_EXPERTS] = {0};
  for (int64_t first = 0; first < job->k; first += 16) {
    float values[16];
    fp4_cpu_read_values(job->a, job->k, token, first, 16, values);
    if (job->norm->weight)
      fp4_cpu_apply_norm(job->norm, inverse_rms, first, 16, values);
    for (int64_t expert = 0; expert < router->experts; expert++) {
      float weights[16];
      fp4_cpu_read_values(&router->matrix, job->k, expert, first, 16, weights);
      for (int i = 0; i < 16; i++)
        sums[expert] += (double)values[i] * weights[i];
    }
  }
  for (int64_t expert = 0; expert < router->experts; expert++) {
    if (router->bias.data)
      sums[expert] +=
          fp4_load_float(router->bias.type, (const uint8_t *)router->bias.data + expert * router->bias.stride);
    logits[expert] = (float)sums[expert];
  }
}

static void score(const fp4_router *router, const float *logits, double *scores) {
  float peak = logits[0];
  for (int64_t expert = 0; expert < router->experts; expert++)
    peak = fp4_larger(logits[expert], peak);
  double total = 0;
  for (int64_t expert = 0; expert < router->experts; expert++) {
    double logit = logits[expert];
    if (router->scoring == FP4_SOFTMAX)
      scores[expert] = fp4_exp(logit - peak);
    else
      scores[expert] = router->scoring == FP4_SIGMOID ? fp4_sigmoid(logit) : fp4_sqrt(fp4_softplus(logit));
    total += scores[expert];
  }
  for (int64_t expert = 0; router->scoring == FP4_SOFTMAX && expert < router->experts; expert++)
    scores[expert] /= total;
}

/* The first of the highest ranks that is still open, which it then closes. */
static int32_t take_best(const double *ranks, bool *closed, int64_t count) {
  int32_t best = -1;
  for (int32_t i = 0; i < count; i++)
    if (!closed[i] && (best < 0 || ranks[i] > ranks[best]))
      best = i;
  closed[best < 0 ? 0 : best] = true;
  return best < 0 ? 0 : best;
}

static void close_weak_groups(const fp4_router *router, const double *ranks, bool *closed) {
  int64_t size = router->experts / router->groups;
  double strengths[FP4_MAX_EXPERT_GROUPS] = {0};
  bool kept[FP4_MAX_EXPERT_GROUPS] = {false};
  for (int64_t group = 0; group < router->groups; group++)
    for (int64_t i = 0; i < 2 && i < size; i++)
      strengths[group] += ranks[group * size + take_best(ranks + group * size, closed + group * size, size)];
  for (int i = 0; i < router->top_groups; i++)
    take_best(strengths, kept, router->groups);
  for (int64_t group = 0; group < router->groups; group++)
    memset(closed + group * size, !kept[group], (size_t)size);
}

static void choose(const fp4_router *router, const float *logits, int32_t *choices, float *weights) {
  double scores[FP4_MAX_EXPERTS] = {0};
  double ranks[FP4_MAX_EXPERTS] = {0};
  bool closed[FP4_MAX_EXPERTS] = {false};
  score(router, logits, scores);
  double scale = router->scale;
  for (int64_t expert = 0; expert < router->experts; expert++) {
    ranks[expert] = scores[expert] + (router->choice_bias ? router->choice_bias[expert] : 0);
    if (__builtin_isnan(ranks[expert]))
      scale = ranks[expert];
    if (!router->choice_bias && router->groups == 1) /* scores that underflow or saturate would tie */
      ranks[expert] = logits[expert];
  }
  if (router->groups > 1)
    close_weak_groups(router, ranks, closed);
  double total = 0;
  for (int64_t j = 0; j < router->top_k; j++) {
    choices[j] = take_best(ranks, closed, router->experts);
    total += scores[choices[j]];
  }
  if (!(router->flags & FP4_UNNORMALIZED) && total != 0)
    scale /= total;
  for (int64_t j = 0; j < router->top_k; j++)
    weights[j] = (float)(scores[choices[j]] * scale);
}

void fp4_cpu_moe_choose(const fp4_choice_job *job) {
  const fp4_router *router = job->router;
  for (int64_t token = 0; token < job->tokens; token++) {
    if (router->matrix.type)
      compute_logits(job, token, job->logits + token * router->experts);
    choose(router, (router->matrix.type ? job->logits : router->logits) + token * router->experts,
           job->choices + token * router->top_k, job->weights + token * router->top_k);
  }
}
