/* The kernels, shared-memory map and argument block of Hopper's loop for wide weights, for both C and PTX. */
#ifndef FP4_PTX_SM_90_WIDE_ARGUMENTS_H
#define FP4_PTX_SM_90_WIDE_ARGUMENTS_H

#include "api/frame/arguments.h"
#include "ptx/frame/tensor_map.h"

/* X(name, weight type, operand type, consumer warpgroups, most passes) */
#define GEMM_KERNELS(X)                                                                                                \
  X(wgmma_bf16, TYPE_BF16, TYPE_BF16, 2, 8)                                                                            \
  X(wgmma_f16, TYPE_F16, TYPE_F16, 2, 8)                                                                               \
  X(wgmma_fp8_bf16, TYPE_FP8, TYPE_BF16, 2, 8)                                                                         \
  X(wgmma_fp8_f16, TYPE_FP8, TYPE_F16, 2, 8)                                                                           \
  X(wgmma_mxfp8_bf16, TYPE_MXFP8, TYPE_BF16, 2, 8)                                                                     \
  X(wgmma_tall_bf16, TYPE_BF16, TYPE_BF16, 3, 4)                                                                       \
  X(wgmma_tall_f16, TYPE_F16, TYPE_F16, 3, 4)

#define WARP_POSITIONS 8
#define GROUP_POSITIONS 32
#define PASS_TOKENS 32
#define FINE_TOKENS 128 /* up to here a tile's width is a multiple of 8, and then of 16 */
#define STEP_COLUMNS 64
#define STEP_BYTES 128  /* of one token */
#define PASS_BYTES 2048 /* of a warp's sums */
#define BAND_TILES 8    /* token tiles that are walked together, to share weights in L2 */
#define TRAYS 2
#define TRAY_PASSES 4
#define TRAY_ROW_BYTES 128

#define MOST_STAGES 32
#define SHARED_FULL 0
#define SHARED_EMPTY 256
#define SHARED_INBOXES 512
#define SHARED_ORDERS 640
#define SHARED_STAGES 1024
#define MOST_SHARED_BYTES 232448

typedef struct GEMM {
  uint32_t tokens, positions; /* of a tile */
  uint32_t width_index, groups;
  uint32_t stages, stage_bytes, side_bytes;
  uint32_t split, per_split; /* the blocks of a cluster, which share out K; and 2^32 - 1 over that */
  uint32_t steps, part_steps, prefetched_steps;
  uint32_t token_tiles, column_tiles, tile_count;
  uint32_t clusters;
  uint32_t last_token, last_position; /* where a tile starts at the latest */
  uint32_t per_band, per_last_height; /* as PLACE_IN_BANDS has them */
  uint32_t room_at, tray_bytes;       /* of the trays, or of what a split sends */
  uint32_t overlays;                  /* that room lies over the stages */
  uint32_t constant_weights, evicts_weights;
  uint32_t m, n, blocks; /* of 32 values, in a row */
  uint32_t rows_apart;   /* from one position to the next: 1 with a gate, else 2 */
  uint32_t stores_pairs; /* c is 16 bits wide, and its rows are whole, aligned pairs */
  fp4_reals_args scales[2];
  fp4_finish_args finish;
  fp4_cuda_tensor_map maps[3]; /* of the two sides, and of a */
} fp4_sm90_wide_args;

#endif
