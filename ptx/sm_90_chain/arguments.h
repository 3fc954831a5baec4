/* The chain kernels' list, tile constants and argument block, for C and for PTX. chain.ptx.m4 explains the terms. */
#ifndef FP4_PTX_SM_90_CHAIN_ARGUMENTS_H
#define FP4_PTX_SM_90_CHAIN_ARGUMENTS_H

#include "ptx/few_rows/resident.h"

/* X(name, weight type, operand type, whether it takes experts, 1 if two warps take turns at a tile, most warps) */
#define CHAIN_KERNELS(X)                                                                                               \
  X(chain_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16, 0, 0, 16)                                                                 \
  X(chain_nvfp4_f16, TYPE_NVFP4, TYPE_F16, 0, 0, 16)                                                                   \
  X(chain_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16, 0, 0, 16)                                                                 \
  X(chain_pair_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16, 0, 1, 16)                                                            \
  X(chain_pair_nvfp4_f16, TYPE_NVFP4, TYPE_F16, 0, 1, 16)                                                              \
  X(chain_pair_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16, 0, 1, 16)                                                            \
  X(chain_moe_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16, 1, 0, 28)                                                             \
  X(chain_moe_nvfp4_f16, TYPE_NVFP4, TYPE_F16, 1, 0, 28)                                                               \
  X(chain_moe_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16, 1, 0, 28)                                                             \
  X(chain_moe_pair_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16, 1, 1, 16)                                                        \
  X(chain_moe_pair_nvfp4_f16, TYPE_NVFP4, TYPE_F16, 1, 1, 16)                                                          \
  X(chain_moe_pair_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16, 1, 1, 16)

#define CHAIN_TOKENS 8
#define CHAIN_MOST_STAGES 8
#define CHAIN_WEIGHT_BYTES 2560 /* of a stage */
#define CHAIN_TOKEN_PADDING 64  /* spreads the banks */
#define CHAIN_PART_BYTES 512    /* of one block's sums */
#define CHAIN_BARRIER_BYTES 16

typedef struct CHAIN {
  fp4_paired_arguments common;
  uint32_t rank_steps, long_ranks; /* that many ranks take a step more */
  uint32_t lane_span, unit_gap;    /* the order of K, as in resident_multiply.m4 */
  uint32_t folds;                  /* four ranks are added as (0 + 2) + (1 + 3), and not in turn */
  uint32_t warps;                  /* that have a tile; any others only help with the tokens */
  uint32_t stages;                 /* 2, 4 or 8 */
  uint32_t ring_bytes, warp_bytes, tokens_at;
  /* MoE only. Rows that are not sorted name their experts in `choices`, and that many read one row of a. */
  uint32_t m, experts, rows_in_token;
  const int32_t *offsets, *choices;
  int32_t *slots;           /* NULL, or where to note each row for fp4_moe_sum */
  int64_t entry_strides[4]; /* of `codes` and `scales` */
} fp4_chain_arguments;

#endif
