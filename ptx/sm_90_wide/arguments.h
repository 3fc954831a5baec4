/* The kernels, shared-memory map and argument block of Hopper's loop for wide weights, for both C and PTX. */
#ifndef FP4_PTX_SM_90_WIDE_ARGUMENTS_H
#define FP4_PTX_SM_90_WIDE_ARGUMENTS_H

#include "api/frame/arguments.h"
#include "ptx/frame/tensor_map.h"

/* X(name, weight type, operand type) */
#define GEMM_KERNELS(X)                                                                                                \
  X(wgmma_bf16, TYPE_BF16, TYPE_BF16)                                                                                  \
  X(wgmma_f16, TYPE_F16, TYPE_F16)                                                                                     \
  X(wgmma_fp8_bf16, TYPE_FP8, TYPE_BF16)                                                                               \
  X(wgmma_fp8_f16, TYPE_FP8, TYPE_F16)                                                                                 \
  X(wgmma_mxfp8_bf16, TYPE_MXFP8, TYPE_BF16)

#define CONSUMER_WARPS 8
#define BLOCK_THREADS 384
#define TILE_POSITIONS 64
#define PASS_TOKENS 32
#define MOST_PASSES 8
#define WIDTH_TOKENS 16 /* of which a tile's width is a multiple */
#define STEP_COLUMNS 64
#define STEP_BYTES 128 /* of one token */
#define BAND_TILES 8   /* token tiles that are walked together, to share weights in L2 */

#define MOST_STAGES 12
#define SHARED_FULL 0
#define SHARED_EMPTY 128
#define SHARED_INBOXES 256
#define SHARED_STAGES 1024
#define MOST_SHARED_BYTES 232448

typedef struct GEMM {
  uint32_t tokens; /* of a tile */
  uint32_t stages, stage_bytes;
  uint32_t split, pair; /* the blocks of a cluster that share out K, or that share their tokens; one of them is 1 */
  uint32_t steps, rank_steps;
  uint32_t token_tiles, column_tiles, tile_count; /* of clusters */
  uint32_t m, n, blocks;                          /* of 32 values, in a row */
  uint32_t rows_apart;                            /* from one position to the next: 1 with a gate, else 2 */
  uint32_t stores_pairs;                          /* c is 16 bits wide, and its rows are whole, aligned pairs */
  fp4_reals_args scales[2];
  fp4_finish_args finish;
  fp4_cuda_tensor_map maps[3]; /* of the two sides, and of a */
} fp4_sm90_wide_args;

#endif
