/* The Hopper family's host code: accept.c says what it takes, choose.c picks the tile, launch.c fills the arguments. */
#ifndef FP4_CUDA_SM_90_H
#define FP4_CUDA_SM_90_H

#include "loader/cuda/family.h"
#include "ptx/sm_90/arguments.h"

typedef struct fp4_sm90_tile {
  int rows, most_tokens, batch_steps;
} fp4_sm90_tile;

#define SM90_TILE(name, mode, rows, most_tokens, batch_steps) {rows, most_tokens, batch_steps},
static const fp4_sm90_tile fp4_sm90_tiles[] = {PRODUCT_KERNELS(SM90_TILE)};
#define SM90_PRODUCT_COUNT ((int)(sizeof fp4_sm90_tiles / sizeof *fp4_sm90_tiles))

/* The shared memory that is left for stages. */
static inline uint32_t fp4_sm90_stage_room(const fp4_sm90_tile *tile) {
  return SHARED_BYTES - SHARED_STAGES - (uint32_t)tile->rows / 16 * CORNER_BYTES;
}

/* Indices into fp4_cuda_choice.detail. */
enum { SM90_TOKENS, SM90_SPLIT, SM90_PREPARE_STEPS };

static inline int fp4_sm90_mode(const fp4_gemm_desc *gemm) {
  if (gemm->b.type == FP4_MXFP4)
    return MODE_MX_BF16;
  return gemm->a.type == FP4_BF16 && !gemm->quantize ? MODE_NV_BF16 : MODE_NV_F16;
}

/* A job as the chooser sees it: `count` products of the same size. Groups and experts are averaged. */
typedef struct fp4_sm90_summary {
  int64_t count, m, weight_rows, steps;
  int64_t fewest_steps, most_steps; /* over the groups */
  size_t workspace;
} fp4_sm90_summary;

/* False where the kernels cannot take the job. */
bool fp4_sm90_summarize(const fp4_job *job, fp4_sm90_summary *summary);
size_t fp4_sm90_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu);
bool fp4_sm90_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice);

static inline int64_t fp4_sm90_steps(int64_t k) {
  return fp4_ceil_div(k, STEP_COLUMNS);
}

/* A split of K falls between weight stages. */
static inline int64_t fp4_sm90_rank_steps(int64_t steps, int split) {
  const uint32_t stages = (uint32_t)fp4_ceil_div(steps, STEPS_PER_WEIGHT_STAGE);
  return (int64_t)((stages + (uint32_t)split - 1) / (uint32_t)split) * STEPS_PER_WEIGHT_STAGE;
}

static inline int64_t fp4_sm90_x_rows(const fp4_gemm_desc *gemm) {
  return fp4_round_up(gemm->m, 8) * gemm->batch;
}

static inline size_t fp4_sm90_x_bytes(const fp4_gemm_desc *gemm) {
  return (size_t)(fp4_sm90_x_rows(gemm) * fp4_round_up(fp4_sm90_steps(gemm->k), 2)) * STEP_BYTES;
}

/* An expert has a segment for every 8 rows at most, and two more for its ragged ends. */
static inline int64_t fp4_sm90_segment_room(const fp4_job *job, int tile_tokens) {
  return job->gemm.m / tile_tokens + 2 * job->routing.experts;
}

/* The workspace starts with an MoE call's segments; x follows. */
static inline size_t fp4_sm90_list_bytes(const fp4_job *job) {
  if (job->kind != FP4_JOB_MOE)
    return 0;
  return (size_t)fp4_round_up((fp4_sm90_segment_room(job, 8) + 1) * SEGMENT_BYTES, FP4_WORKSPACE_ALIGNMENT);
}

#endif
