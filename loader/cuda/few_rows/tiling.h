/* How the lookahead kernels share out a product. ptx/few_rows/lookahead.ptx.m4 explains the terms. */
#ifndef FP4_CUDA_FEW_ROWS_TILING_H
#define FP4_CUDA_FEW_ROWS_TILING_H

#include "loader/cuda/family.h"

typedef struct fp4_few_rows_tiling {
  bool has_ring;             /* the kernel is a tma_ring one */
  bool spares_tile;          /* it skips its last 8 tokens where a block has none of them */
  int16_t tokens, registers; /* the kernel's */
  int16_t groups, slice_shift, split_shift, stages;
  bool norms;             /* it applies the norm itself */
  int least_shared_bytes; /* keeps further blocks off an SM */
} fp4_few_rows_tiling;

/* What follows from a tiling. The offsets and sizes are those of the argument block. */
typedef struct fp4_few_rows_geometry {
  int64_t column_tiles, token_tiles;
  int tile_tokens, k_share, steps, threads;
  int token_rows, tokens_at, scales_at, gains_at, stage_bytes, part_bytes, inbox_at, squares_at, dump_at, shared_bytes;
} fp4_few_rows_geometry;

fp4_few_rows_geometry fp4_few_rows_measure(const fp4_job *job, const fp4_few_rows_tiling *tiling);

/* Whether the kernel computes the job correctly with this tiling, on this device. */
bool fp4_few_rows_fits(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_few_rows_tiling *tiling,
                       const fp4_few_rows_geometry *geometry);

/* Completes the tiling for the kernel that it describes. Gives the expected microseconds, or infinity if none fits. */
float fp4_few_rows_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_few_rows_tiling *tiling);

#endif
