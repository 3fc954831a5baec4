/* The lookahead kernels' list, tile constants and argument block, for C and for PTX. lookahead.ptx.m4 explains the
 * terms. */
#ifndef FP4_PTX_FEW_ROWS_ARGUMENTS_H
#define FP4_PTX_FEW_ROWS_ARGUMENTS_H

#include "api/frame/arguments.h"
#include "ptx/frame/tensor_map.h"

/* X(name, weight type, operand type, tokens, registers) */
#define LOOKAHEAD_KERNELS(X)                                                                                           \
  X(lookahead_nvfp4_bf16_m16, TYPE_NVFP4, TYPE_BF16, 16, 255)                                                          \
  X(lookahead_mxfp4_bf16_m16, TYPE_MXFP4, TYPE_BF16, 16, 255)                                                          \
  X(lookahead_nvfp4_bf16_m8, TYPE_NVFP4, TYPE_BF16, 8, 168)                                                            \
  X(lookahead_mxfp4_bf16_m8, TYPE_MXFP4, TYPE_BF16, 8, 168)                                                            \
  X(lookahead_nvfp4_f16_m8, TYPE_NVFP4, TYPE_F16, 8, 168)                                                              \
  X(lookahead_nvfp4_f16_m16, TYPE_NVFP4, TYPE_F16, 16, 255)

/* X(name, weight type, operand type, tokens, registers, INPUT_ kind, whether it can spare its last
 * 8 tokens). The 24-token kernels earn their room by their few registers: 16 warps can multiply, not 12. */
#define TMA_RING_KERNELS(X)                                                                                            \
  X(tma_ring_nvfp4_bf16_m16, TYPE_NVFP4, TYPE_BF16, 16, 80, INPUT_PLAIN, 1)                                            \
  X(tma_ring_nvfp4_bf16_m24, TYPE_NVFP4, TYPE_BF16, 24, 96, INPUT_PLAIN, 0)                                            \
  X(tma_ring_nvfp4_bf16_m40, TYPE_NVFP4, TYPE_BF16, 40, 128, INPUT_PLAIN, 1)                                           \
  X(tma_ring_nvfp4_f16_m16, TYPE_NVFP4, TYPE_F16, 16, 80, INPUT_PLAIN, 1)                                              \
  X(tma_ring_mxfp4_bf16_m16, TYPE_MXFP4, TYPE_BF16, 16, 80, INPUT_PLAIN, 1)                                            \
  X(tma_ring_mxfp4_bf16_m24, TYPE_MXFP4, TYPE_BF16, 24, 96, INPUT_PLAIN, 0)                                            \
  X(tma_ring_mxfp4_bf16_m40, TYPE_MXFP4, TYPE_BF16, 40, 128, INPUT_PLAIN, 1)                                           \
  X(tma_ring_mxfp4_quantize_m16, TYPE_MXFP4, TYPE_BF16, 16, 96, INPUT_QUANTIZE_FAST, 1)                                \
  X(tma_ring_nvfp4_norm_m16, TYPE_NVFP4, TYPE_BF16, 16, 88, INPUT_NORM, 1)                                             \
  X(tma_ring_mxfp4_norm_m16, TYPE_MXFP4, TYPE_BF16, 16, 88, INPUT_NORM, 1)

#define TMA_RING_LOADERS 4 /* warps */
#define TMA_RING_MAX_THREADS 640
#define TMA_RING_MAX_STAGES 6
#define TMA_RING_BARRIER_BYTES 528 /* eleven for each stage */
#define TMA_RING_SQUARES_BYTES 848
#define PANEL_K 64

#define LOOKAHEAD_MAX_THREADS 256
#define GROUP_ROWS 32
#define SLICE_K 128
#define QUAD_PADDING 64  /* keeps the stores of two quads in different banks */
#define BARRIER_BYTES 16 /* before the inbox */

#define OPTION_CONSTANT 1 /* the weights may be read while the preceding kernel runs */
#define OPTION_ONE_B 2    /* broadcast: the tensor map has one entry */
#define OPTION_ONE_B2 4
#define OPTION_ONE_A 8
#define OPTION_GATHER 16    /* a has no tensor map */
#define OPTION_UNALIGNED 32 /* some rows of scales start within a granule */

/* How activations become operands. */
#define INPUT_PLAIN 0         /* they are of the operand type */
#define INPUT_QUANTIZE_FAST 1 /* bf16 to MXFP4 */
#define INPUT_FP4 2
#define INPUT_NORM 3 /* of bf16 */

/* Every layout is a sum of strides over the bits of the row and of the chunk. */
typedef struct WEIGHTS {
  const void *codes, *scales;
  int64_t code_batch_stride, scale_batch_stride;
  uint32_t code_stride_1, code_stride_16; /* over so many rows */
  uint32_t scale_stride_1, scale_stride_16, scale_stride_32, scale_stride_128;
} fp4_few_rows_weights;

typedef struct ARG {
  const int32_t *offsets; /* NULL unless there are experts */
  uint32_t m, k;
  uint32_t k_share;     /* of each block of a cluster */
  uint32_t split_shift; /* log2 of the blocks in a cluster */
  uint32_t slice_shift; /* log2 of the slices */
  uint32_t groups;
  uint32_t column_groups; /* half the groups, if gated */
  uint32_t last_column;
  uint32_t stages, stage_bytes, inbox_at;
  uint16_t early_slabs; /* of each row, prefetched before all else */
  uint16_t tile_tokens; /* the most that a block takes */
  uint32_t dump_at;     /* 8 bytes for each thread; only the workers' are there */
  uint32_t options;     /* OPTION_... */
  uint32_t experts;
  uint32_t prefetched_k;         /* of weights that are not constant, while the preceding kernel ends */
  uint32_t scales_at, tokens_at; /* within a stage */
  uint32_t token_rows;           /* that a stage has room for */
  uint32_t part_bytes;           /* of one slice's sums */
  uint32_t conversion;           /* INPUT_... */
  uint32_t a_scale_step;
  uint32_t code_chunk_stride;      /* from one 32 values of a row to the next */
  uint32_t scale_chunk_strides[4]; /* over 1, 2, 4 and 8 such chunks */
  fp4_few_rows_weights weights[2];
  fp4_input_args input;
  fp4_finish_args finish;
} fp4_few_rows_arguments;

typedef struct TMA_RING {
  fp4_few_rows_arguments common;
  const void *gains; /* a norm's weights: bf16, and aligned to 16 bytes */
  float epsilon;
  uint32_t gains_at; /* within a stage */
  uint32_t squares_at;
  fp4_cuda_tensor_map maps[3]; /* of b, b2 and a */
} fp4_tma_ring_arguments;

#endif
