/* The grid and the shared memory that a tiling of the decode kernels needs. */
#include "ptx/decode/arguments.h"
#include "tiling.h"

#define MAX_GRID_X 0x7FFFFFFF
#define MAX_GRID_Y 0xFFFF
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

fp4_decode_geometry fp4_decode_measure(const fp4_job *job, const fp4_decode_tiling *tiling) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int slices = 1 << tiling->slice_shift;
  const int rows = GROUP_ROWS * tiling->groups;
  const int tokens = gemm->m < tiling->tokens ? (int)gemm->m : tiling->tokens;
  const int scale_pitch = slices * (gemm->b.type == FP4_NVFP4 ? 8 : 4) + 4;
  fp4_decode_geometry geometry = {
      .column_tiles = fp4_ceil_div(gemm->n, rows >> job->gated),
      .token_tiles = token_tiles(job, tiling->tokens),
      .k_share = (int)fp4_round_up(gemm->k >> tiling->split_shift, K_SHARE_UNIT),
      .threads = rows * slices,
      .slice_bytes = tokens * SLICE_K * 2,
      .tokens_at = rows * slices * SLICE_K / 2,
      .part_bytes = (tokens + 3) / 4 * (rows * 16 + QUAD_PADDING),
  };
  geometry.steps = (geometry.k_share / SLICE_K + slices - 1) >> tiling->slice_shift;
  geometry.scales_at = geometry.tokens_at + slices * geometry.slice_bytes;
  geometry.stage_bytes = geometry.scales_at + rows * scale_pitch;
  const int ring_bytes = geometry.stage_bytes * (geometry.steps < tiling->stages ? geometry.steps : tiling->stages);
  const int sum_bytes = slices * geometry.part_bytes;
  geometry.shared_bytes = ring_bytes > sum_bytes ? ring_bytes : sum_bytes;
  if (tiling->split_shift) {
    geometry.inbox_at = geometry.shared_bytes + BARRIER_BYTES;
    geometry.shared_bytes = geometry.inbox_at + geometry.part_bytes;
  }
  return geometry;
}

bool fp4_decode_fits(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_decode_tiling *tiling,
                     const fp4_decode_geometry *geometry) {
  const int split = 1 << tiling->split_shift;
  if (split > 1 && (gpu->capability < 90 || (int64_t)(split - 1) * geometry->k_share >= job->gemm.k))
    return false;
  return (!job->gated || tiling->groups % 2 == 0) && geometry->threads <= DECODE_MAX_THREADS && geometry->threads * tiling->registers <= 65536 &&
         geometry->shared_bytes <= gpu->shared_per_block && geometry->steps <= MAX_STEPS &&
         geometry->column_tiles * split <= MAX_GRID_X && geometry->token_tiles <= MAX_GRID_Y;
}
