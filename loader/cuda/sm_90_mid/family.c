/* Hopper's family for some dozens of rows: which products it takes, and with which kernel. */
#include "mid.h"

#include <math.h>
#include <string.h>

#define MOST_SIZE (1 << 21) /* of n and k */
#define MOST_ROWS 4096
#define MOST_CHOSEN_ROWS 512
#define FEW_ROWS 8

#define KERNEL(name, ...) {__VA_ARGS__},
const fp4_mid_kernel fp4_mid_kernels[] = {MID_KERNELS(KERNEL)};
#define ENTRY(name, weights, operands, groups, ...) {#name, 128 * ((groups) + 1), MOST_SHARED_BYTES},
static const fp4_cuda_kernel kernels[] = {MID_KERNELS(ENTRY)};

_Static_assert(sizeof(fp4_mid_tiling) <= sizeof((fp4_cuda_choice){0}.detail), "a choice holds a tiling");

static bool takes_weights(const fp4_matrix *b) {
  return fp4_cuda_can_map_values(b) && b->scale_layout == FP4_LINEAR &&
         fp4_cuda_can_map(b->scales, b->scale_row_stride);
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->kind == FP4_JOB_GEMM && gemm->batch == 1 && !gemm->quantize && gemm->m > 0 && gemm->m <= MOST_ROWS &&
         gemm->n <= MOST_SIZE && fp4_cuda_side_rows(job, 1) > 0 && gemm->k > 0 && gemm->k <= MOST_SIZE &&
         gemm->c.row_stride < FP4_CUDA_MOST_PITCH && fp4_cuda_can_map_values(&gemm->a) && takes_weights(&gemm->b) &&
         (!job->gated || takes_weights(&gemm->b2));
}

/* Elsewhere its neighbours are faster, and an estimate would only cost host time. */
static bool may_win(const fp4_job *job) {
  return job->gemm.m > FEW_ROWS && job->gemm.m <= MOST_CHOSEN_ROWS;
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  if (!takes(job) || gpu->shared_per_block < MOST_SHARED_BYTES || !(forced || may_win(job)))
    return false;
  *choice = (fp4_cuda_choice){.microseconds = INFINITY, .is_open = !forced};
  for (int index = 0; index < MID_KERNEL_COUNT; index++) {
    const fp4_mid_kernel *kernel = &fp4_mid_kernels[index];
    const bool too_wide = kernel->fewest_tokens > 16 && kernel->fewest_tokens >= job->gemm.m + 8;
    if (kernel->weight_type != job->gemm.b.type || kernel->operand_type != job->gemm.a.type ||
        (forced ? wanted != index : too_wide))
      continue;
    fp4_mid_tiling tiling;
    const float time = fp4_mid_tile(job, gpu, kernel, &tiling);
    if (time >= choice->microseconds)
      continue;
    choice->kernel = index;
    choice->microseconds = time;
    memcpy(choice->detail, &tiling, sizeof tiling);
  }
  return choice->microseconds < INFINITY;
}

const fp4_cuda_family fp4_cuda_sm_90_mid_family = {
    .kernels = kernels,
    .kernel_count = MID_KERNEL_COUNT,
    .product_count = MID_KERNEL_COUNT,
    .choose = choose,
    .launch = fp4_mid_launch,
};
