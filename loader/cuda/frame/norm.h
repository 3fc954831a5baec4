/* The norm that a product's blocks apply themselves, in place of the stage kernel: ptx/frame/norm.m4. */
#ifndef FP4_CUDA_FRAME_NORM_H
#define FP4_CUDA_FRAME_NORM_H

#include "loader/cuda/family.h"

#define WARP_SWEEP 256 /* values */
#define NORM_MOST_BYTES (NORM_SUMS_BYTES + 2 * NORM_MOST_WARPS * NORM_ROW_VECTORS * WARP_SWEEP)

static inline bool fp4_cuda_can_read_norm(const fp4_norm *norm) {
  return norm->type == FP4_BF16 && (uintptr_t)norm->weight % 16 == 0;
}

/* Whether the job is staged for its norm alone, and of the types and alignment that a block can norm. */
static inline bool fp4_cuda_can_norm(const fp4_job *staged) {
  if (!staged->staging || !staged->staging->source->normed)
    return false;
  const fp4_gemm_desc *gemm = &staged->staging->source->gemm;
  return gemm->a.type == FP4_BF16 && fp4_cuda_can_read_norm(&gemm->norm) && !gemm->quantize && gemm->batch == 1 &&
         ((uintptr_t)gemm->a.data | (uintptr_t)gemm->a.row_stride) % 16 == 0;
}

/* And a row fits that many warps with that many vectors to a thread. */
static inline bool fp4_cuda_can_norm_in(const fp4_job *staged, int64_t warps, int vectors) {
  return fp4_cuda_can_norm(staged) && staged->gemm.k <= warps * vectors * WARP_SWEEP;
}

/* A block's shared memory, where all the rows follow its own bytes. */
static inline int64_t fp4_cuda_with_normed_rows(const fp4_job *job, int64_t own_bytes) {
  return fp4_round_up(own_bytes, 16) + NORM_SUMS_BYTES + 2 * job->gemm.m * job->gemm.k;
}

static inline fp4_norm_args fp4_cuda_describe_norm(const fp4_job *job, int64_t warps, int64_t own_bytes) {
  const fp4_norm *norm = &job->gemm.norm;
  return (fp4_norm_args){.weights = norm->weight,
                         .k = (uint32_t)job->gemm.k,
                         .sweep = (uint32_t)(warps * WARP_SWEEP),
                         .epsilon = norm->epsilon,
                         .shared_at = (uint32_t)fp4_round_up(own_bytes, 16)};
}

#endif
