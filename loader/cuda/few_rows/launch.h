/* What the main loops share, and the launch of the lookahead and tma_ring kernels. */
#ifndef FP4_CUDA_FEW_ROWS_LAUNCH_H
#define FP4_CUDA_FEW_ROWS_LAUNCH_H

#include "ptx/few_rows/arguments.h"
#include "tiling.h"

#define MAX_SHARED_BYTES (227 * 1024)
#define SCHEDULERS 4
#define MOST_IN_QUARTERS 0.6F /* blocks for each SM: clusters of four leave some SMs out */

/* Each SM's share of the weights of one batch entry or expert. */
static inline float fp4_bytes_per_sm(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const float weights = (float)(job->gemm.n << job->gated) * (float)job->gemm.k;
  return weights * fp4_weight_bytes(job->gemm.b.type) / (float)gpu->sm_count;
}

/* 0 where rows of FP4 codes are whole cache lines, and up to 3 where they end within a sector. */
static inline float fp4_raggedness(int64_t k) {
  return (float)((k % 256 != 0) + (k % 128 != 0) + (k % 64 != 0));
}

/* The matrices of weights that a job is expected to read, and the rows that meet each. */
typedef struct fp4_few_rows_load {
  float matrices, rows;
} fp4_few_rows_load;

fp4_few_rows_load fp4_few_rows_expect(const fp4_job *job);

/* The most that a block takes, of the `tokens` that its kernel holds. A product's tiles are about equal, since
 * one with few tokens slows the whole call. */
int fp4_few_rows_tile_tokens(const fp4_job *job, int tokens);

/* One of the INPUT_ kinds. */
static inline unsigned fp4_few_rows_input(const fp4_gemm_desc *gemm) {
  if (fp4_is_packed(gemm->a.type))
    return INPUT_FP4;
  return gemm->quantize ? INPUT_QUANTIZE_FAST : INPUT_PLAIN;
}

static inline bool fp4_scales_are_aligned(const fp4_matrix *matrix, unsigned bytes) {
  const uint64_t strides = (uint64_t)matrix->scale_row_stride | (uint64_t)matrix->scale_batch_stride;
  return ((uintptr_t)matrix->scales | strides) % bytes == 0;
}

/* The aligned bytes in which the tma_ring kernels copy scales. */
static inline unsigned fp4_scale_granule(fp4_type type) {
  return type == FP4_NVFP4 ? 16 : 8;
}

/* Whether the aligned granules that hold the weights' scales lie within memory that is known to be the caller's. */
bool fp4_scales_fill_granules(const fp4_job *job, unsigned granule);

/* The choice's detail is an fp4_few_rows_tiling. */
fp4_status fp4_few_rows_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);

#endif
