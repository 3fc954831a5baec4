/* The chain kernels' list, tile constants and argument block, for C and for PTX. chain.ptx.m4 explains the terms. */
#ifndef FP4_PTX_SM_90_CHAIN_ARGUMENTS_H
#define FP4_PTX_SM_90_CHAIN_ARGUMENTS_H

#include "ptx/few_rows/resident.h"

/* X(name, weight type, operand type) */
#define CHAIN_KERNELS(X)                                                                                               \
  X(chain_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16)                                                                           \
  X(chain_nvfp4_f16, TYPE_NVFP4, TYPE_F16)                                                                             \
  X(chain_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16)

#define CHAIN_REGISTERS 128
#define CHAIN_MOST_WARPS 16
#define CHAIN_TOKENS 8
#define CHAIN_STAGES 4
#define CHAIN_WEIGHT_BYTES 2560 /* of a stage */
#define CHAIN_LANE_BYTES 144    /* of a stage's tokens, with padding that spreads the banks */
#define CHAIN_PART_BYTES 512    /* of one block's sums */
#define CHAIN_BARRIER_BYTES 16

typedef struct CHAIN {
  fp4_paired_arguments common;
  uint32_t rank_steps, warp_bytes;
  uint32_t tile_tokens; /* 1 with experts, else all */
  uint32_t m, experts;
  const int32_t *offsets;   /* MoE only */
  int64_t entry_strides[4]; /* of `codes` and `scales` */
} fp4_chain_arguments;

#endif
