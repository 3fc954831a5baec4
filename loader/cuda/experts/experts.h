/* The experts family: products whose rows are shared out among many matrices of weights. */
#ifndef FP4_CUDA_EXPERTS_H
#define FP4_CUDA_EXPERTS_H

#include "loader/cuda/maps.h"
#include "loader/cuda/utility/routes.h"
#include "ptx/experts/experts.h"

#define SINGLE_NUMBER(name, weights, operands) KERNEL_SINGLE_##name,
#define WIDE_NUMBER(name, weights, operands, groups, tokens) KERNEL_WIDE_##name,
enum { SINGLE_KERNELS(SINGLE_NUMBER) WIDE_KERNELS(WIDE_NUMBER) KERNEL_ARRANGE, KERNEL_SUM, KERNEL_COUNT };
#define FIRST_WIDE_KERNEL KERNEL_WIDE_nvfp4_bf16
#define FIRST_LONG_KERNEL KERNEL_WIDE_nvfp4_bf16_m192

extern const fp4_cuda_family fp4_cuda_experts_family;

/* Whether linear weights and 16-bit rows lie as both loops need. MXFP4 scales are copied in units of `scale_unit`. */
bool fp4_experts_take_operands(const fp4_job *job, uintptr_t scale_unit);
void fp4_experts_fill_sides(fp4_sides_args *sides, const fp4_job *job);

static inline int64_t fp4_experts_stages(const fp4_job *job) {
  return fp4_ceil_div(job->gemm.k, STAGE_COLUMNS);
}

static inline int64_t fp4_experts_count(const fp4_job *job) {
  return job->kind == FP4_JOB_MOE ? job->routing.experts : 1;
}

/* The kernel from `first` on that has the job's types; KERNEL_ARRANGE if there is none. */
int fp4_experts_kernel_for(const fp4_job *job, int first);
/* The best wide kernel for the job, likewise. */
int fp4_experts_wide_kernel(const fp4_job *job);
/* Whether the wide kernels beat the other families on an MoE product, or on a layer with that down product. */
bool fp4_experts_suit_wide(const fp4_job *job);
/* Whether the single kernels beat the wide ones on a job that both take. */
bool fp4_experts_has_few_rows(const fp4_job *job);

/* What a product of a whole layer has in place of a routing. */
typedef struct fp4_single_links {
  const int32_t *choices;
  const float *weights;
  int64_t top_k;
  bool sums_choices; /* c and the addend then have a row for each token */
} fp4_single_links;

/* Each `plan` completes the choice of a kernel that has the job's types, or declines. `links` may be NULL. */
bool fp4_experts_plan_single(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_single_links *links,
                             fp4_cuda_choice *choice);
fp4_status fp4_experts_launch_single(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice,
                                     const fp4_single_links *links);

typedef struct fp4_wide_product {
  const fp4_job *job;
  const fp4_cuda_choice *choice;
  void *x;      /* its arranged rows */
  bool keeps_c; /* in L2, from where experts_sum must drop it */
} fp4_wide_product;

static inline int64_t fp4_experts_x_pitch(const fp4_job *job) {
  return 2 * fp4_round_up(job->gemm.k, SLICE_COLUMNS);
}

size_t fp4_experts_x_bytes(const fp4_job *job);
size_t fp4_experts_scratch_bound(const fp4_job *job, const fp4_cuda_gpu *gpu);
size_t fp4_experts_wide_workspace(const fp4_job *job, const fp4_cuda_gpu *gpu);
bool fp4_experts_plan_wide(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_cuda_choice *choice);
/* Whether a planned product's turns leave room on the counter for the other product of a layer. */
bool fp4_experts_can_share_turns(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice);
/* One product; or with `sort`, that and both products of a layer, planned for the same kernel. */
fp4_status fp4_experts_launch_wide(const fp4_cuda_call *call, const fp4_wide_product *products, void *scratch,
                                   const fp4_moe_route_desc *sort);

void fp4_experts_plan_layer(const fp4_layer_job *job, const fp4_cuda_gpu *gpu, fp4_plan *result);
fp4_status fp4_experts_layer(const fp4_cuda_call *call, fp4_device *device, const fp4_layer_job *job, bool *taken);

#endif
