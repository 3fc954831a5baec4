/* A whole MoE layer with fewer kernels than its composition. A few tokens need neither the sort nor the sum. With more,
 * one kernel makes both products, and the first writes its rows as the second reads them. Under batch invariance a few
 * tokens take the chain kernels, which give the wide ones' bits and need no sort.
 *
 * The workspace holds the routes, the hidden rows and the staged tokens; then, for the wide kernels, the arranged
 * tokens, the experts' outputs and the scratch. */
#include "api/compose.h"
#include "experts.h"
#include "loader/cuda/frame/frame.h"
#include "loader/cuda/sm_90_chain/chain.h"

#include <string.h>

#define LINE_BYTES 128
#define MOST_KEPT_BYTES (32 << 20)  /* of hidden rows and outputs; with more, keeping them in L2 gains nothing */
#define MOST_PASSING_WEIGHTS 1.5e9F /* of gate and up; while more pass through L2, hidden rows leave it anyway */

typedef struct layer_plan {
  fp4_job source, down;
  fp4_staging staging;
  fp4_job *up; /* `source`, or its staged form */
  const fp4_cuda_family *family;
  fp4_cuda_choice choices[2];
  size_t hidden_at, staged_at, x_at, outputs_at, scratch_at, bytes;
} layer_plan;

static bool may_take(const fp4_layer_job *job) {
  const bool stages_by_routes = fp4_must_stage(&job->up) && job->router.top_k == 1;
  return job->router.experts && !job->up.gemm.quantize && !stages_by_routes &&
         fp4_experts_kernel_for(&job->down, 0) < KERNEL_ARRANGE;
}

static void lay_out(layer_plan *plan, const fp4_layer_job *job) {
  plan->source = job->up;
  plan->down = job->down;
  plan->source.gemm.c.row_stride = plan->down.gemm.a.row_stride = fp4_experts_x_pitch(&job->down);
  plan->hidden_at = fp4_routes_size(job);
  plan->staged_at = plan->hidden_at + fp4_experts_x_bytes(&job->down);
  plan->source.gemm.workspace = (void *)((uintptr_t)job->workspace + plan->staged_at);
  plan->source.gemm.c.data = plan->down.gemm.a.data = (void *)((uintptr_t)job->workspace + plan->hidden_at);
  const bool staged = fp4_must_stage(&job->up);
  if (staged)
    fp4_stage(&plan->staging, &plan->source, fp4_sixteen_bits(&job->up));
  plan->up = staged ? &plan->staging.job : &plan->source;
  plan->x_at = plan->staged_at + plan->staging.bytes;
  plan->outputs_at = plan->x_at + fp4_experts_x_bytes(plan->up);
  plan->down.gemm.c.data = (void *)((uintptr_t)job->workspace + plan->outputs_at);
  plan->scratch_at = plan->outputs_at + fp4_workspace_part(job->down.gemm.m * job->down.gemm.c.row_stride);
}

static bool plan_chain(layer_plan *plan, const fp4_cuda_gpu *gpu) {
  const fp4_job *products[] = {plan->up, &plan->down};
  plan->family = &fp4_cuda_sm_90_chain_family;
  for (int i = 0; i < 2; i++)
    if (products[i]->gemm.a.row_globals ||
        !plan->family->choose(products[i], gpu, FP4_CUDA_ANY_KERNEL, &plan->choices[i]))
      return false;
  plan->bytes = plan->scratch_at;
  return true;
}

static bool plan_single(layer_plan *plan, const fp4_layer_job *job, const fp4_cuda_gpu *gpu) {
  const fp4_job *products[] = {plan->up, &plan->down};
  if (job->flags & FP4_BATCH_INVARIANT)
    return false;
  for (int i = 0; i < 2; i++) {
    const fp4_single_links links = {.top_k = job->router.top_k, .sums_choices = i};
    plan->choices[i].kernel = fp4_experts_kernel_for(products[i], 0);
    if (plan->choices[i].kernel >= FIRST_WIDE_KERNEL || products[i]->gemm.a.row_globals ||
        !fp4_experts_plan_single(products[i], gpu, &links, &plan->choices[i]))
      return false;
  }
  plan->bytes = plan->x_at;
  return true;
}

static bool plan_wide(layer_plan *plan, const fp4_cuda_gpu *gpu, int kernel) {
  const fp4_job *products[] = {plan->up, &plan->down};
  size_t scratch = 0;
  for (int i = 0; i < 2; i++) {
    plan->choices[i] = (fp4_cuda_choice){.kernel = kernel};
    if (kernel == KERNEL_ARRANGE || fp4_experts_kernel_for(products[i], kernel) != kernel ||
        !fp4_experts_plan_wide(products[i], gpu, &plan->choices[i]) ||
        !fp4_experts_can_share_turns(products[i], gpu, &plan->choices[i]))
      return false;
    const size_t own = plan->choices[i].workspace - fp4_experts_x_bytes(products[i]);
    scratch = own > scratch ? own : scratch;
  }
  plan->bytes = plan->scratch_at + scratch;
  return plan->up->gated;
}

/* A layer goes by the name of its first product's kernel. */
static const char *name_of(const layer_plan *plan) {
  return plan->family->kernels[plan->choices[0].kernel].name;
}

static bool is_named(const layer_plan *plan, const fp4_layer_job *job) {
  return strcmp(job->kernel, name_of(plan)) == 0;
}

static bool choose(layer_plan *plan, const fp4_layer_job *job, const fp4_cuda_gpu *gpu) {
  if (plan_chain(plan, gpu) && (!job->kernel || is_named(plan, job)))
    return true;
  plan->family = &fp4_cuda_experts_family;
  plan->choices[0] = plan->choices[1] = (fp4_cuda_choice){0};
  if (job->kernel)
    return (plan_single(plan, job, gpu) && is_named(plan, job)) ||
           (plan_wide(plan, gpu, fp4_experts_kernel_for(plan->up, FIRST_WIDE_KERNEL)) && is_named(plan, job)) ||
           (plan_wide(plan, gpu, fp4_experts_kernel_for(plan->up, FIRST_LONG_KERNEL)) && is_named(plan, job));
  return (fp4_experts_has_few_rows(plan->up) && plan_single(plan, job, gpu)) ||
         (fp4_experts_suit_wide(&plan->down) && plan_wide(plan, gpu, fp4_experts_wide_kernel(plan->up)));
}

void fp4_experts_plan_layer(const fp4_layer_job *job, const fp4_cuda_gpu *gpu, fp4_plan *result) {
  if (!may_take(job) || job->tokens == 0)
    return;
  layer_plan plan = {0};
  lay_out(&plan, job);
  const size_t bytes = plan.scratch_at + fp4_experts_scratch_bound(plan.up, gpu);
  result->workspace_size = bytes > result->workspace_size ? bytes : result->workspace_size;
  if (choose(&plan, job, gpu))
    result->kernel = name_of(&plan);
}

static fp4_status run_single(const fp4_cuda_call *call, layer_plan *plan, const fp4_layer_job *job,
                             const fp4_routes *routes) {
  fp4_single_links links = {routes->route.choices, routes->weights, job->router.top_k, false};
  const fp4_status status = fp4_experts_launch_single(call, plan->up, &plan->choices[0], &links);
  if (status)
    return status;
  links.sums_choices = true;
  plan->down.gemm.c = job->c;
  plan->down.gemm.addend = job->addend;
  return fp4_experts_launch_single(call, &plan->down, &plan->choices[1], &links);
}

static fp4_moe_sum_desc describe_sum(const layer_plan *plan, const fp4_layer_job *job, const fp4_routes *routes) {
  const fp4_gemm_desc *down = &plan->down.gemm;
  const fp4_moe_sum_desc sum = {
      FP4_INIT(sum), .tokens = job->tokens,        .top_k = job->router.top_k, .rows = down->m,
      .n = down->n,  .slots = routes->route.slots, .weights = routes->weights, .in = down->c,
      .out = job->c, .addend = job->addend};
  return sum;
}

static fp4_status run_chain(const fp4_cuda_call *call, layer_plan *plan, const fp4_layer_job *job,
                            const fp4_routes *routes) {
  const fp4_chain_links first = {routes->route.choices, job->router.top_k, NULL};
  const fp4_chain_links second = {routes->route.choices, 1, routes->route.slots};
  fp4_status status = fp4_chain_launch(call, plan->up, &plan->choices[0], &first);
  if (!status)
    status = fp4_chain_launch(call, &plan->down, &plan->choices[1], &second);
  const fp4_moe_sum_desc sum = describe_sum(plan, job, routes);
  return status ? status : fp4_cuda_moe_sum(call, &sum);
}

static fp4_status run_wide(const fp4_cuda_call *call, layer_plan *plan, const fp4_layer_job *job,
                           const fp4_routes *routes) {
  char *workspace = job->workspace;
  plan->up->routing.offsets = plan->down.routing.offsets = routes->route.offsets;
  plan->up->routing.row_index = routes->route.row_index;
  const fp4_gemm_desc *down = &plan->down.gemm;
  const fp4_moe_sum_desc sum = describe_sum(plan, job, routes);
  const int64_t hidden_bytes = down->m * fp4_experts_x_pitch(&plan->down);
  fp4_layer_sum_args last = {.hidden = workspace + plan->hidden_at};
  fp4_cuda_launch summing;
  const bool keeps = fp4_cuda_plan_sum(&sum, &last.sum, &summing) && down->c.row_stride == 2 * down->n &&
                     down->c.row_stride % LINE_BYTES == 0 &&
                     hidden_bytes + down->m * down->c.row_stride <= MOST_KEPT_BYTES;
  summing.kernel = KERNEL_SUM;
  const bool keeps_hidden =
      keeps && 2.0F * (float)down->n * (float)down->k * (float)job->router.experts < MOST_PASSING_WEIGHTS;
  last.hidden_lines = keeps_hidden ? (uint32_t)(hidden_bytes / LINE_BYTES) : 0;
  const fp4_wide_product products[] = {{plan->up, &plan->choices[0], workspace + plan->x_at, keeps_hidden},
                                       {&plan->down, &plan->choices[1], workspace + plan->hidden_at, keeps}};
  const fp4_status status = fp4_experts_launch_wide(call, products, workspace + plan->scratch_at, &routes->route);
  if (status)
    return status;
  return keeps ? fp4_cuda_run(call, &summing) : fp4_cuda_moe_sum(call, &sum);
}

fp4_status fp4_experts_layer(const fp4_cuda_call *call, fp4_device *device, const fp4_layer_job *job, bool *taken) {
  if (!may_take(job))
    return FP4_OK;
  layer_plan plan = {0};
  lay_out(&plan, job);
  *taken = choose(&plan, job, call->gpu);
  if (!*taken)
    return FP4_OK;
  if (plan.choices[0].norms)
    plan.up = &plan.source;
  fp4_routes routes;
  fp4_status status = fp4_require_room(job->workspace_size, plan.bytes, call->error);
  if (!status)
    status = fp4_choose_experts(device, job, &routes, call->stream, call->error);
  if (!status && plan.up != &plan.source)
    status = fp4_cuda_stage(call, &plan.staging);
  if (status)
    return status;
  if (plan.family != &fp4_cuda_experts_family)
    return run_chain(call, &plan, job, &routes);
  return plan.choices[0].kernel < FIRST_WIDE_KERNEL ? run_single(call, &plan, job, &routes)
                                                    : run_wide(call, &plan, job, &routes);
}
