/* The grid and the shared memory that a tiling of the lookahead kernels needs. */
#include "launch.h"

#define MAX_GRID_X 0x7FFFFFFF
#define MAX_GRID_Y 0xFFFF
#define SWIZZLE_BYTES 1024
#define K_SHARE_UNIT 256 /* a block's share of K starts a tile of every scale layout */
/* Tensor cores truncate as they add, so one warp's chain of additions must stay short of the accuracy bound. */
#define MAX_STEPS 128

static int64_t token_tiles(const fp4_job *job, int tokens) {
  const int64_t m = job->gemm.m;
  if (job->kind != FP4_JOB_MOE)
    return fp4_ceil_div(m, tokens);
  /* The most tiles: every expert's first takes one row, and each further one takes a whole tile's. */
  const int64_t experts = job->routing.experts < m ? job->routing.experts : m;
  return experts + (m - experts) / tokens;
}

int fp4_few_rows_tile_tokens(const fp4_job *job, int tokens) {
  const int64_t m = job->gemm.m;
  if (job->kind == FP4_JOB_MOE || m <= tokens)
    return tokens;
  return (int)fp4_ceil_div(m, fp4_ceil_div(m, tokens));
}

fp4_few_rows_load fp4_few_rows_expect(const fp4_job *job) {
  const float m = (float)job->gemm.m;
  if (job->kind != FP4_JOB_MOE)
    return (fp4_few_rows_load){.matrices = (float)job->gemm.batch, .rows = m};
  /* Rows fall on the experts at random, but those of a token on different ones. The busier experts set the pace. */
  const float experts = (float)job->routing.experts;
  const float shared = experts * m / (m + 0.55F * experts);
  const float in_use = shared < m ? shared : m;
  if (in_use < 1)
    return (fp4_few_rows_load){.matrices = 1, .rows = m};
  const float rows = 1.25F * m / in_use + 1;
  return (fp4_few_rows_load){.matrices = in_use, .rows = rows < m ? rows : m};
}

static void lay_out_stage(fp4_few_rows_geometry *geometry, const fp4_few_rows_tiling *tiling, fp4_type type,
                          int tokens) {
  const int slices = 1 << tiling->slice_shift;
  const int rows = GROUP_ROWS * tiling->groups;
  const int scale_pitch = ((slices / 2 + 1) | 1) * (int)fp4_scale_granule(type);
  geometry->token_rows = (tokens + 1) / 4 * 4 + 2;
  geometry->tokens_at = rows * slices * SLICE_K / 2;
  geometry->scales_at = geometry->tokens_at + slices * geometry->token_rows * SLICE_K * 2;
  geometry->gains_at = geometry->scales_at + rows * scale_pitch;
  geometry->stage_bytes = (int)fp4_round_up(geometry->gains_at + tiling->norms * slices * SLICE_K * 2, SWIZZLE_BYTES);
}

fp4_few_rows_geometry fp4_few_rows_measure(const fp4_job *job, const fp4_few_rows_tiling *tiling) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int slices = 1 << tiling->slice_shift;
  const int rows = GROUP_ROWS * tiling->groups;
  const int tile_tokens = fp4_few_rows_tile_tokens(job, tiling->tokens);
  const int tokens = gemm->m < tile_tokens ? (int)gemm->m : tile_tokens;
  fp4_few_rows_geometry geometry = {
      .column_tiles = fp4_ceil_div(gemm->n, rows >> job->gated),
      .token_tiles = token_tiles(job, tiling->tokens),
      .tile_tokens = tile_tokens,
      .k_share = (int)fp4_round_up(gemm->k >> tiling->split_shift, K_SHARE_UNIT),
      .threads = (rows + tiling->norms * GROUP_ROWS) * slices + (tiling->has_ring ? 32 * TMA_RING_LOADERS : 0),
      .part_bytes = (tokens + 3) / 4 * (rows * 16 + QUAD_PADDING),
  };
  geometry.steps = (geometry.k_share / SLICE_K + slices - 1) >> tiling->slice_shift;
  if (tiling->has_ring)
    lay_out_stage(&geometry, tiling, gemm->b.type, tokens);
  const int ring_bytes = geometry.stage_bytes * (geometry.steps < tiling->stages ? geometry.steps : tiling->stages);
  const int sum_bytes = slices * geometry.part_bytes;
  geometry.inbox_at = (ring_bytes > sum_bytes ? ring_bytes : sum_bytes) + TMA_RING_BARRIER_BYTES + BARRIER_BYTES;
  geometry.shared_bytes = geometry.inbox_at + (tiling->split_shift ? geometry.part_bytes : 0);
  if (tiling->has_ring) {
    geometry.dump_at = geometry.shared_bytes - 8 * 32 * TMA_RING_LOADERS;
    geometry.squares_at = geometry.shared_bytes + 8 * rows * slices;
    geometry.shared_bytes = geometry.squares_at + tiling->norms * TMA_RING_SQUARES_BYTES;
  }
  if (geometry.shared_bytes < tiling->least_shared_bytes)
    geometry.shared_bytes = tiling->least_shared_bytes;
  return geometry;
}

bool fp4_few_rows_fits(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_few_rows_tiling *tiling,
                       const fp4_few_rows_geometry *geometry) {
  const int split = 1 << tiling->split_shift;
  if (split > 1 && (split > gpu->most_cluster_blocks || (int64_t)(split - 1) * geometry->k_share >= job->gemm.k))
    return false;
  if (geometry->threads > (tiling->has_ring ? TMA_RING_MAX_THREADS : LOOKAHEAD_MAX_THREADS) ||
      fp4_round_up(geometry->threads, 128) * tiling->registers > SM_REGISTERS)
    return false;
  return (!job->gated || tiling->groups % 2 == 0) && geometry->shared_bytes <= gpu->shared_per_block &&
         geometry->steps <= MAX_STEPS && geometry->column_tiles * split <= MAX_GRID_X &&
         geometry->token_tiles <= MAX_GRID_Y;
}
