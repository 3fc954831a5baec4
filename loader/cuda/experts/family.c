/* The experts family's kernels, and which of them takes a job. */
#include "experts.h"

#define ALWAYS_SINGLE_ROWS 4
#define MOST_SINGLE_ROWS 32 /* three times that on narrow experts */
#define NARROW_SIDE 1024
#define LARGE_SIDE 3072
#define MANY_EXPERT_ROWS 112
#define MANY_8_BIT_ROWS 80
#define ANY_SHARED_BYTES (227 << 10)

#define SINGLE_KERNEL(name, weights, operands) {"experts_single_" #name, SINGLE_THREADS, ANY_SHARED_BYTES},
#define WIDE_KERNEL(name, weights, operands, groups, tokens)                                                           \
  {"experts_wide_" #name, 128 * ((groups) + 1), ANY_SHARED_BYTES},
#define PRODUCT_KERNELS SINGLE_KERNELS(SINGLE_KERNEL) WIDE_KERNELS(WIDE_KERNEL)
static const fp4_cuda_kernel kernels[] = {
    PRODUCT_KERNELS{"experts_arrange", ARRANGE_THREADS, ROUTE_SHARED_BYTES},
    {"experts_sum", SUM_MAX_THREADS, 0},
};

#define SINGLE_TYPES(name, weights, operands) {weights, operands},
#define WIDE_TYPES(name, weights, operands, groups, tokens) {weights, operands},
static const struct { uint8_t weights, operands; } types[] = {SINGLE_KERNELS(SINGLE_TYPES) WIDE_KERNELS(WIDE_TYPES)};

static bool has_types(const fp4_job *job, int kernel) {
  return job->gemm.b.type == types[kernel].weights && job->gemm.a.type == types[kernel].operands &&
         job->gemm.quantize == FP4_QUANTIZE_NONE;
}

int fp4_experts_kernel_for(const fp4_job *job, int first) {
  while (first < KERNEL_ARRANGE && !has_types(job, first))
    first++;
  return first;
}

/* On an H100 the wide kernels lose only where many rows meet large experts, or may take 8-bit arithmetic.
 * Under batch invariance the rows may not decide. */
bool fp4_experts_suit_wide(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const bool has_8_bits = gemm->flags & FP4_ALLOW_8_BITS;
  const int64_t most_side = has_8_bits ? NARROW_SIDE : LARGE_SIDE;
  return (gemm->flags & FP4_BATCH_INVARIANT) || fp4_min(gemm->n, gemm->k) <= most_side ||
         gemm->m <= (has_8_bits ? MANY_8_BIT_ROWS : MANY_EXPERT_ROWS) * job->routing.experts;
}

/* With twice as many experts as rows, few rows share one, so little is lost by multiplying each on its own. */
bool fp4_experts_has_few_rows(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int64_t most_rows = fp4_min(gemm->n, gemm->k) <= NARROW_SIDE ? 3 * MOST_SINGLE_ROWS : MOST_SINGLE_ROWS;
  return gemm->m <= ALWAYS_SINGLE_ROWS || gemm->m <= fp4_min(job->routing.experts / 2, most_rows);
}

static bool plan(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  if (kernel == KERNEL_ARRANGE || !has_types(job, kernel))
    return false;
  *choice = (fp4_cuda_choice){.kernel = kernel};
  if (kernel >= FIRST_WIDE_KERNEL)
    return fp4_experts_plan_wide(job, gpu, choice);
  return !(job->gemm.flags & FP4_BATCH_INVARIANT) && fp4_experts_plan_single(job, gpu, NULL, choice);
}

static fp4_stage_form form(const fp4_job *job) {
  const bool staged = fp4_must_stage(job) || (job->kind == FP4_JOB_MOE && fp4_has_fp4_activations(job));
  return staged ? fp4_sixteen_bits(job) : (fp4_stage_form){0};
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  if (kernel != FP4_CUDA_ANY_KERNEL)
    return plan(job, gpu, kernel, choice);
  if (job->kind != FP4_JOB_MOE)
    return false;
  return (fp4_experts_has_few_rows(job) && plan(job, gpu, fp4_experts_kernel_for(job, 0), choice)) ||
         (fp4_experts_suit_wide(job) && plan(job, gpu, fp4_experts_wide_kernel(job), choice));
}

static size_t workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const bool may_take = job->kind != FP4_JOB_GROUPED && fp4_experts_kernel_for(job, FIRST_WIDE_KERNEL) < KERNEL_ARRANGE;
  return may_take ? fp4_experts_wide_workspace(job, gpu) : 0;
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  if (choice->kernel < FIRST_WIDE_KERNEL)
    return fp4_experts_launch_single(call, job, choice, NULL);
  char *x = job->gemm.workspace;
  return fp4_experts_launch_wide(call, &(fp4_wide_product){job, choice, x, false}, x + fp4_experts_x_bytes(job), NULL);
}

const fp4_cuda_family fp4_cuda_experts_family = {
    .kernels = kernels,
    .kernel_count = KERNEL_COUNT,
    .product_count = KERNEL_ARRANGE,
    .starts_beside_helpers = true,
    .has_no_costs = true,
    .can_be_invariant = true,
    .form = form,
    .choose = choose,
    .workspace_bound = workspace_bound,
    .launch = launch,
    .plan_layer = fp4_experts_plan_layer,
    .layer = fp4_experts_layer,
};
