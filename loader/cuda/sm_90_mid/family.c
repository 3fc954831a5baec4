/* Hopper's family for some dozens of rows: which products it takes, and with which kernel. */
#include "mid.h"

#include "api/layouts.h"

#include <math.h>
#include <string.h>

#define MOST_SIZE (1 << 21) /* of n and k */
#define MOST_ROWS (1 << 18)
#define MOST_CHOSEN_ROWS 512
#define MOST_SHORT_ROWS 4096 /* with a short K or in one wave, where the neighbours are slow to start and end */
#define LARGEST_TILE_SUMS (192 * 192)
#define SHORT_K 3072
#define FEW_ROWS 8
#define LONG_WEIGHTS (1 << 27) /* with so many, its later start hardly counts, and it may win with fewer rows */
#define MOST_INVARIANT_SPLIT 4
#define LEAST_INVARIANT_SHARE 2048 /* of K */

#define KERNEL(name, ...) {__VA_ARGS__},
const fp4_mid_kernel fp4_mid_kernels[] = {MID_KERNELS(KERNEL)};
#define ENTRY(name, weights, operands, groups, fewest, most, quantizes)                                                \
  {#name, 128 * ((groups) + ((quantizes) ? QUANTIZING_HELPERS : 1)), MOST_SHARED_BYTES},
static const fp4_cuda_kernel kernels[] = {MID_KERNELS(ENTRY)};

_Static_assert(sizeof(fp4_mid_tiling) <= sizeof((fp4_cuda_choice){0}.detail), "a choice holds a tiling");

/* Scales are gathered in pairs. There is not room for every K and m, as batch invariance would need. */
static bool can_gather(const fp4_job *job, const fp4_matrix *b) {
  return (((uintptr_t)b->scales | (uintptr_t)b->scale_row_stride) & 1) == 0 && b->scale_row_stride >= 0 &&
         b->scale_row_stride < FP4_CUDA_MOST_PITCH / 2 && fp4_block_count(b->type, job->gemm.k) % 2 == 0 &&
         !(job->gemm.flags & FP4_BATCH_INVARIANT);
}

static bool takes_weights(const fp4_job *job, const fp4_matrix *b) {
  return fp4_cuda_can_map_values(b) && b->scale_layout == FP4_LINEAR &&
         (!fp4_mid_gathers_scales(job) || can_gather(job, b));
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->kind == FP4_JOB_GEMM && gemm->batch == 1 && gemm->m > 0 && gemm->m <= MOST_ROWS && gemm->n <= MOST_SIZE &&
         fp4_cuda_side_rows(job, 1) > 0 && gemm->k > 0 && gemm->k <= MOST_SIZE &&
         gemm->c.row_stride < FP4_CUDA_MOST_PITCH && fp4_cuda_can_map_values(&gemm->a) &&
         takes_weights(job, &gemm->b) && (!job->gated || takes_weights(job, &gemm->b2));
}

/* Elsewhere its neighbours are faster, and an estimate would only cost host time. */
static bool may_win(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int64_t weight_rows = gemm->n << job->gated;
  const int few_rows = weight_rows * gemm->k >= LONG_WEIGHTS ? FEW_ROWS / 2 : FEW_ROWS;
  const bool is_one_wave = gemm->m * weight_rows <= (int64_t)gpu->sm_count * LARGEST_TILE_SUMS;
  return gemm->m > few_rows && gemm->m <= (gemm->k <= SHORT_K || is_one_wave ? MOST_SHORT_ROWS : MOST_CHOSEN_ROWS);
}

/* It fills the SMs with a few rows, and leaves each block enough of K that many rows bear it too. */
uint32_t fp4_mid_invariant_split(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const uint32_t groups = fp4_cuda_ceil_div(fp4_cuda_side_rows(job, 0), GROUP_POSITIONS);
  uint32_t split = MOST_INVARIANT_SPLIT;
  while (split > 1 &&
         (job->gemm.k < (int64_t)split * LEAST_INVARIANT_SHARE || groups > 3 * fp4_cuda_cluster_capacity(gpu, split)))
    split /= 2;
  return split;
}

/* Under batch invariance it takes any number of rows or none, so it needs wide tiles of the type. */
static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  const bool invariant = job->gemm.flags & FP4_BATCH_INVARIANT;
  if (!takes(job) || gpu->shared_per_block < MOST_SHARED_BYTES ||
      !(forced || (invariant ? job->gemm.a.type == FP4_BF16 && !job->gemm.quantize : may_win(job, gpu))))
    return false;
  *choice = (fp4_cuda_choice){.microseconds = INFINITY, .is_open = !forced && !invariant};
  for (int index = 0; index < MID_KERNEL_COUNT; index++) {
    const fp4_mid_kernel *kernel = &fp4_mid_kernels[index];
    const bool too_wide = kernel->fewest_tokens > 16 && kernel->fewest_tokens >= job->gemm.m + 8;
    if (kernel->quantizes != (job->gemm.quantize != 0) || kernel->weight_type != job->gemm.b.type ||
        kernel->operand_type != job->gemm.a.type || (forced ? wanted != index : too_wide))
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
    .can_be_invariant = true,
    .choose = choose,
    .launch = fp4_mid_launch,
};
