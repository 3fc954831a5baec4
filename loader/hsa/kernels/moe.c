/* Launches the steps of an MoE layer around its products: the choice of experts, the routing and the sum. */
#include "kernels.h"

enum { ROUTE_CHOICES_PER_WAVE = 256 };

_Static_assert(MOST_EXPERTS == FP4_MAX_EXPERTS && MOST_EXPERT_GROUPS == FP4_MAX_EXPERT_GROUPS &&
                   SCORING_SOFTMAX == FP4_SOFTMAX && SCORING_SIGMOID == FP4_SIGMOID,
               "the kernels' copies of the interface's constants");

static fp4_status compute_logits(const fp4_hsa_call *call, const fp4_choice_job *job) {
  const fp4_router *router = job->router;
  fp4_gfx_logits arguments = {.bias = {router->bias.data, router->bias.stride, 0},
                              .out = {job->logits, router->experts * (int64_t)sizeof(float), 0},
                              .norm = job->norm->weight,
                              .epsilon = job->norm->epsilon,
                              .norm_type = job->norm->type,
                              .bias_type = router->bias.type,
                              .tokens = (uint32_t)job->tokens,
                              .experts = (uint32_t)router->experts,
                              .k = (uint32_t)job->k};
  fp4_fill_view(&arguments.a, job->a, job->k, 1);
  fp4_fill_view(&arguments.matrix, &router->matrix, job->k, 1);
  fp4_hsa_launch launch =
      FP4_GFX_LAUNCH(moe_logits, arguments, 0, (uint32_t)fp4_gfx_tiles(router->experts, FRAGMENT_ROWS));
  return fp4_gfx_dispatch_along(call, &launch, 0, fp4_gfx_tiles(job->tokens, FRAGMENT_ROWS), &arguments.first_tile);
}

fp4_status fp4_hsa_moe_choose(const fp4_hsa_call *call, const fp4_choice_job *job) {
  const fp4_router *router = job->router;
  fp4_status status = router->matrix.type ? compute_logits(call, job) : FP4_OK;
  fp4_gfx_choose_args arguments = {.logits = router->matrix.type ? job->logits : router->logits,
                                   .choice_bias = router->choice_bias,
                                   .choices = job->choices,
                                   .weights = job->weights,
                                   .scale = router->scale,
                                   .experts = (uint32_t)router->experts,
                                   .top_k = (uint32_t)router->top_k,
                                   .scoring = router->scoring,
                                   .normalizes = !(router->flags & FP4_UNNORMALIZED),
                                   .groups = (uint32_t)router->groups,
                                   .group_size = (uint32_t)(router->experts / router->groups),
                                   .top_groups = (uint32_t)router->top_groups};
  fp4_hsa_launch launch = FP4_GFX_LAUNCH(moe_choose, arguments, 0);
  return status == FP4_OK ? fp4_gfx_dispatch_along(call, &launch, 0, job->tokens, &arguments.first_token) : status;
}

fp4_status fp4_hsa_moe_route(const fp4_hsa_call *call, const fp4_moe_route_desc *route) {
  int64_t count = route->tokens * route->top_k;
  int64_t waves = count ? fp4_min(fp4_gfx_tiles(count, ROUTE_CHOICES_PER_WAVE), ROUTE_MAX_WAVES) : 1;
  fp4_gfx_route arguments = {.choices = route->choices,
                             .offsets = route->offsets,
                             .row_index = route->row_index,
                             .slots = route->slots,
                             .top_k = fp4_gfx_make_divisor(route->top_k),
                             .count = (uint32_t)count,
                             .experts = (uint32_t)route->experts,
                             .waves = (uint32_t)waves,
                             .share = (uint32_t)fp4_round_up(fp4_ceil_div(count, waves), WAVE_LANES)};
  fp4_hsa_launch launch = FP4_GFX_LAUNCH(moe_route, arguments, arguments.experts + 1);
  launch.threads = arguments.waves * WAVE_LANES;
  return fp4_hsa_dispatch(call, &launch);
}

fp4_status fp4_hsa_moe_sum(const fp4_hsa_call *call, const fp4_moe_sum_desc *sum) {
  fp4_gfx_sum arguments = {.in = sum->in.data,
                           .in_stride = sum->in.row_stride,
                           .in_type = sum->in.type,
                           .out = sum->out.data,
                           .out_stride = sum->out.row_stride,
                           .out_type = sum->out.type,
                           .addend = sum->addend.data,
                           .addend_stride = sum->addend.row_stride,
                           .slots = sum->slots,
                           .weights = sum->weights,
                           .top_k = (uint32_t)sum->top_k,
                           .rows = (uint32_t)sum->rows,
                           .columns = (uint32_t)sum->n};
  fp4_hsa_launch launch = FP4_GFX_LAUNCH(moe_sum, arguments, (uint32_t)fp4_gfx_tiles(sum->n, SUM_THREADS));
  return fp4_gfx_dispatch_along(call, &launch, 1, sum->tokens, &arguments.first_token);
}
