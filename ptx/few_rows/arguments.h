/* The lookahead kernels' list, tile constants and argument block, for C and for PTX. lookahead.ptx.m4 explains the
 * terms. */
#ifndef FP4_PTX_FEW_ROWS_ARGUMENTS_H
#define FP4_PTX_FEW_ROWS_ARGUMENTS_H

#include "ptx/common/epilogue.h"

/* X(name, weight type, operand type, tokens, registers) */
#define LOOKAHEAD_KERNELS(X)                                                                                           \
  X(lookahead_nvfp4_bf16_m16, TYPE_NVFP4, TYPE_BF16, 16, 255)                                                          \
  X(lookahead_mxfp4_bf16_m16, TYPE_MXFP4, TYPE_BF16, 16, 255)                                                          \
  X(lookahead_nvfp4_bf16_m8, TYPE_NVFP4, TYPE_BF16, 8, 168)                                                            \
  X(lookahead_mxfp4_bf16_m8, TYPE_MXFP4, TYPE_BF16, 8, 168)                                                            \
  X(lookahead_nvfp4_f16_m8, TYPE_NVFP4, TYPE_F16, 8, 168)                                                              \
  X(lookahead_nvfp4_f16_m16, TYPE_NVFP4, TYPE_F16, 16, 255)

/* X(name, weight type, operand type, tokens, registers, whether it quantises, whether it can spare its last
 * 8 tokens). The 24-token kernels earn their room by their few registers: 16 warps can multiply, not 12. */
#define TMA_RING_KERNELS(X)                                                                                            \
  X(tma_ring_nvfp4_bf16_m16, TYPE_NVFP4, TYPE_BF16, 16, 80, 0, 1)                                                      \
  X(tma_ring_nvfp4_bf16_m24, TYPE_NVFP4, TYPE_BF16, 24, 96, 0, 0)                                                      \
  X(tma_ring_nvfp4_bf16_m40, TYPE_NVFP4, TYPE_BF16, 40, 128, 0, 1)                                                     \
  X(tma_ring_nvfp4_f16_m16, TYPE_NVFP4, TYPE_F16, 16, 80, 0, 1)                                                        \
  X(tma_ring_mxfp4_bf16_m16, TYPE_MXFP4, TYPE_BF16, 16, 80, 0, 1)                                                      \
  X(tma_ring_mxfp4_bf16_m24, TYPE_MXFP4, TYPE_BF16, 24, 96, 0, 0)                                                      \
  X(tma_ring_mxfp4_bf16_m40, TYPE_MXFP4, TYPE_BF16, 40, 128, 0, 1)                                                     \
  X(tma_ring_mxfp4_quantize_m16, TYPE_MXFP4, TYPE_BF16, 16, 96, 1, 1)

#define TMA_RING_LOADERS 4 /* warps */
#define TMA_RING_MAX_THREADS 640
#define TMA_RING_MAX_STAGES 6
#define TMA_RING_BARRIER_BYTES 528 /* eleven for each stage */
#define PANEL_K 64
#define TMA_RING_MAPS 448
#define TMA_RING_SIZE 832

#define LOOKAHEAD_MAX_THREADS 256
#define GROUP_ROWS 32
#define SLICE_K 128
#define QUAD_PADDING 64  /* keeps the stores of two quads in different banks */
#define BARRIER_BYTES 16 /* before the inbox */

#define OPTION_OVERLAP 1 /* the preceding kernel may still be running */
#define OPTION_ONE_B 2   /* broadcast: the tensor map has one entry */
#define OPTION_ONE_B2 4
#define OPTION_ONE_A 8
#define OPTION_GATHER 16    /* a has no tensor map */
#define OPTION_UNALIGNED 32 /* some rows of scales start within a granule */

/* How activations become operands. */
#define INPUT_PLAIN 0         /* they are of the operand type */
#define INPUT_QUANTIZE_FAST 1 /* bf16 to MXFP4 */
#define INPUT_QUANTIZE 2
#define INPUT_FP4 3

#define WEIGHTS_CODES 0
#define WEIGHTS_SCALES 8
#define WEIGHTS_CODE_BATCH_STRIDE 16
#define WEIGHTS_SCALE_BATCH_STRIDE 24
#define WEIGHTS_CODE_STRIDE_1 32
#define WEIGHTS_CODE_STRIDE_16 36
#define WEIGHTS_SCALE_STRIDE_1 40
#define WEIGHTS_SCALE_STRIDE_16 44
#define WEIGHTS_SCALE_STRIDE_32 48
#define WEIGHTS_SCALE_STRIDE_128 52
#define WEIGHTS_GLOBAL_PTR 56
#define WEIGHTS_BIAS 64
#define WEIGHTS_BIAS_BATCH_STRIDE 72
#define WEIGHTS_BIAS_STRIDE 80
#define WEIGHTS_BIAS_TYPE 84
#define WEIGHTS_GLOBAL 88
#define WEIGHTS_SIZE 96

#define ARG_OFFSETS 0
#define ARG_M 8
#define ARG_K 12
#define ARG_K_SHARE 16
#define ARG_SPLIT_SHIFT 20
#define ARG_SLICE_SHIFT 24
#define ARG_GROUPS 28
#define ARG_COLUMN_GROUPS 32
#define ARG_LAST_COLUMN 36
#define ARG_STAGES 40
#define ARG_STAGE_BYTES 44
#define ARG_INBOX_AT 48
#define ARG_EARLY_SLABS 52
#define ARG_TILE_TOKENS 54
#define ARG_DUMP_AT 56
#define ARG_OPTIONS 60
#define ARG_A 64
#define ARG_A_BATCH_STRIDE 72
#define ARG_ROW_INDEX 80
#define ARG_A_STRIDE 88
#define ARG_A_ROWS 92
#define ARG_INPUT 96
#define ARG_RULE 100
#define ARG_EXPERTS 104
#define ARG_SCALES_AT 108
#define ARG_CODE_CHUNK_STRIDE 112
#define ARG_SCALE_CHUNK_STRIDES 116
#define ARG_WEIGHTS 136
#define ARG_GATE 336
#define ARG_C 352
#define ARG_C_STRIDE 360
#define ARG_C_BATCH_STRIDE 368
#define ARG_A_GLOBAL_PTR 376
#define ARG_A_GLOBAL 384
#define ARG_UNSCALE 388
#define ARG_C_TYPE 392
#define ARG_PART_BYTES 396
#define ARG_A_TYPE 400
#define ARG_A_SCALE_LAYOUT 404
#define ARG_A_SCALES 408
#define ARG_A_SCALE_PITCH 416
#define ARG_A_SCALE_BATCH_STRIDE 424
#define ARG_A_SCALE_STEP 432
#define ARG_TOKENS_AT 436
#define ARG_TOKEN_ROWS 440
#define ARG_SIZE 448

#ifndef __ASSEMBLER__
#include "ptx/common/tensor_map.h"

typedef struct fp4_few_rows_weights {
  const void *codes;
  const void *scales;
  int64_t code_batch_stride;
  int64_t scale_batch_stride;
  uint32_t code_stride_1; /* from row to row, within 16 */
  uint32_t code_stride_16;
  uint32_t scale_stride_1;
  uint32_t scale_stride_16; /* within 32 */
  uint32_t scale_stride_32; /* within 128 */
  uint32_t scale_stride_128;
  const float *global_ptr;
  const void *bias;
  int64_t bias_batch_stride;
  int32_t bias_stride;
  uint32_t bias_type;
  float global;
} fp4_few_rows_weights;

ASSERT_OFFSET(fp4_few_rows_weights, codes, WEIGHTS_CODES);
ASSERT_OFFSET(fp4_few_rows_weights, scales, WEIGHTS_SCALES);
ASSERT_OFFSET(fp4_few_rows_weights, code_batch_stride, WEIGHTS_CODE_BATCH_STRIDE);
ASSERT_OFFSET(fp4_few_rows_weights, scale_batch_stride, WEIGHTS_SCALE_BATCH_STRIDE);
ASSERT_OFFSET(fp4_few_rows_weights, code_stride_1, WEIGHTS_CODE_STRIDE_1);
ASSERT_OFFSET(fp4_few_rows_weights, code_stride_16, WEIGHTS_CODE_STRIDE_16);
ASSERT_OFFSET(fp4_few_rows_weights, scale_stride_1, WEIGHTS_SCALE_STRIDE_1);
ASSERT_OFFSET(fp4_few_rows_weights, scale_stride_16, WEIGHTS_SCALE_STRIDE_16);
ASSERT_OFFSET(fp4_few_rows_weights, scale_stride_32, WEIGHTS_SCALE_STRIDE_32);
ASSERT_OFFSET(fp4_few_rows_weights, scale_stride_128, WEIGHTS_SCALE_STRIDE_128);
ASSERT_OFFSET(fp4_few_rows_weights, global_ptr, WEIGHTS_GLOBAL_PTR);
ASSERT_OFFSET(fp4_few_rows_weights, bias, WEIGHTS_BIAS);
ASSERT_OFFSET(fp4_few_rows_weights, bias_batch_stride, WEIGHTS_BIAS_BATCH_STRIDE);
ASSERT_OFFSET(fp4_few_rows_weights, bias_stride, WEIGHTS_BIAS_STRIDE);
ASSERT_OFFSET(fp4_few_rows_weights, bias_type, WEIGHTS_BIAS_TYPE);
ASSERT_OFFSET(fp4_few_rows_weights, global, WEIGHTS_GLOBAL);
_Static_assert(sizeof(fp4_few_rows_weights) == WEIGHTS_SIZE, "fp4_few_rows_weights");

/* Each 64 bytes that a kernel touches cost it a cache miss, so the fields stand in the order of their first use. */
typedef struct fp4_few_rows_arguments {
  const int32_t *offsets; /* NULL unless there are experts */
  uint32_t m;
  uint32_t k;
  uint32_t k_share;     /* of each block of a cluster */
  uint32_t split_shift; /* log2 of the blocks in a cluster */
  uint32_t slice_shift; /* log2 of the slices */
  uint32_t groups;
  uint32_t column_groups; /* half the groups, if gated */
  uint32_t last_column;
  uint32_t stages;
  uint32_t stage_bytes;
  uint32_t inbox_at;
  uint16_t early_slabs; /* of each row, prefetched before all else */
  uint16_t tile_tokens; /* the most that a block takes */
  uint32_t dump_at;     /* 8 bytes for each thread; only the workers' are there */
  uint32_t options;     /* OPTION_... */
  const void *a;
  int64_t a_batch_stride;
  const int32_t *row_index;
  uint32_t a_stride;
  uint32_t a_rows;
  uint32_t input; /* INPUT_... */
  uint32_t rule;  /* QUANTIZE_... */
  uint32_t experts;
  uint32_t scales_at;              /* within a stage */
  uint32_t code_chunk_stride;      /* from one 32 values of a row to the next */
  uint32_t scale_chunk_strides[4]; /* over 1, 2, 4 and 8 such chunks */
  fp4_few_rows_weights weights[2];
  fp4_gate_args gate;
  const void *c;
  int64_t c_stride;
  int64_t c_batch_stride;
  const float *a_global_ptr;
  float a_global;
  float unscale; /* undoes the power of two that expansion leaves */
  uint32_t c_type;
  uint32_t part_bytes; /* of one slice's sums */
  uint32_t a_type;
  uint32_t a_scale_layout;
  const void *a_scales;
  int64_t a_scale_pitch;
  int64_t a_scale_batch_stride;
  uint32_t a_scale_step;
  uint32_t tokens_at;  /* within a stage */
  uint32_t token_rows; /* that a stage has room for */
} fp4_few_rows_arguments;

ASSERT_OFFSET(fp4_few_rows_arguments, offsets, ARG_OFFSETS);
ASSERT_OFFSET(fp4_few_rows_arguments, m, ARG_M);
ASSERT_OFFSET(fp4_few_rows_arguments, k, ARG_K);
ASSERT_OFFSET(fp4_few_rows_arguments, k_share, ARG_K_SHARE);
ASSERT_OFFSET(fp4_few_rows_arguments, split_shift, ARG_SPLIT_SHIFT);
ASSERT_OFFSET(fp4_few_rows_arguments, slice_shift, ARG_SLICE_SHIFT);
ASSERT_OFFSET(fp4_few_rows_arguments, groups, ARG_GROUPS);
ASSERT_OFFSET(fp4_few_rows_arguments, column_groups, ARG_COLUMN_GROUPS);
ASSERT_OFFSET(fp4_few_rows_arguments, last_column, ARG_LAST_COLUMN);
ASSERT_OFFSET(fp4_few_rows_arguments, stages, ARG_STAGES);
ASSERT_OFFSET(fp4_few_rows_arguments, stage_bytes, ARG_STAGE_BYTES);
ASSERT_OFFSET(fp4_few_rows_arguments, inbox_at, ARG_INBOX_AT);
ASSERT_OFFSET(fp4_few_rows_arguments, early_slabs, ARG_EARLY_SLABS);
ASSERT_OFFSET(fp4_few_rows_arguments, tile_tokens, ARG_TILE_TOKENS);
ASSERT_OFFSET(fp4_few_rows_arguments, dump_at, ARG_DUMP_AT);
ASSERT_OFFSET(fp4_few_rows_arguments, tokens_at, ARG_TOKENS_AT);
ASSERT_OFFSET(fp4_few_rows_arguments, token_rows, ARG_TOKEN_ROWS);
ASSERT_OFFSET(fp4_few_rows_arguments, options, ARG_OPTIONS);
ASSERT_OFFSET(fp4_few_rows_arguments, a, ARG_A);
ASSERT_OFFSET(fp4_few_rows_arguments, a_batch_stride, ARG_A_BATCH_STRIDE);
ASSERT_OFFSET(fp4_few_rows_arguments, row_index, ARG_ROW_INDEX);
ASSERT_OFFSET(fp4_few_rows_arguments, a_stride, ARG_A_STRIDE);
ASSERT_OFFSET(fp4_few_rows_arguments, a_rows, ARG_A_ROWS);
ASSERT_OFFSET(fp4_few_rows_arguments, input, ARG_INPUT);
ASSERT_OFFSET(fp4_few_rows_arguments, rule, ARG_RULE);
ASSERT_OFFSET(fp4_few_rows_arguments, experts, ARG_EXPERTS);
ASSERT_OFFSET(fp4_few_rows_arguments, scales_at, ARG_SCALES_AT);
ASSERT_OFFSET(fp4_few_rows_arguments, code_chunk_stride, ARG_CODE_CHUNK_STRIDE);
ASSERT_OFFSET(fp4_few_rows_arguments, scale_chunk_strides, ARG_SCALE_CHUNK_STRIDES);
ASSERT_OFFSET(fp4_few_rows_arguments, weights, ARG_WEIGHTS);
ASSERT_OFFSET(fp4_few_rows_arguments, gate, ARG_GATE);
ASSERT_OFFSET(fp4_few_rows_arguments, c, ARG_C);
ASSERT_OFFSET(fp4_few_rows_arguments, c_stride, ARG_C_STRIDE);
ASSERT_OFFSET(fp4_few_rows_arguments, c_batch_stride, ARG_C_BATCH_STRIDE);
ASSERT_OFFSET(fp4_few_rows_arguments, a_global_ptr, ARG_A_GLOBAL_PTR);
ASSERT_OFFSET(fp4_few_rows_arguments, a_global, ARG_A_GLOBAL);
ASSERT_OFFSET(fp4_few_rows_arguments, unscale, ARG_UNSCALE);
ASSERT_OFFSET(fp4_few_rows_arguments, c_type, ARG_C_TYPE);
ASSERT_OFFSET(fp4_few_rows_arguments, part_bytes, ARG_PART_BYTES);
ASSERT_OFFSET(fp4_few_rows_arguments, a_type, ARG_A_TYPE);
ASSERT_OFFSET(fp4_few_rows_arguments, a_scale_layout, ARG_A_SCALE_LAYOUT);
ASSERT_OFFSET(fp4_few_rows_arguments, a_scales, ARG_A_SCALES);
ASSERT_OFFSET(fp4_few_rows_arguments, a_scale_pitch, ARG_A_SCALE_PITCH);
ASSERT_OFFSET(fp4_few_rows_arguments, a_scale_batch_stride, ARG_A_SCALE_BATCH_STRIDE);
ASSERT_OFFSET(fp4_few_rows_arguments, a_scale_step, ARG_A_SCALE_STEP);
_Static_assert(sizeof(fp4_few_rows_arguments) == ARG_SIZE, "fp4_few_rows_arguments");

typedef struct fp4_tma_ring_arguments {
  fp4_few_rows_arguments common;
  fp4_cuda_tensor_map maps[3]; /* of b, b2 and a */
} fp4_tma_ring_arguments;

ASSERT_OFFSET(fp4_tma_ring_arguments, maps, TMA_RING_MAPS);
_Static_assert(sizeof(fp4_tma_ring_arguments) == TMA_RING_SIZE, "fp4_tma_ring_arguments");
#endif

#endif
