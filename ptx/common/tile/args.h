/* The argument blocks of the tiled mma.sync kernels, which the portable and sm_120 families share. */
#ifndef FP4_PTX_TILE_ARGS_H
#define FP4_PTX_TILE_ARGS_H

#include "ptx/common/epilogue.h"

#define TILE_LEAST_STAGES 3

#define VIEW_DATA 0
#define VIEW_SCALES 8
#define VIEW_ROW_STRIDE 16
#define VIEW_SCALE_ROW_STRIDE 24
#define VIEW_BATCH_STRIDE 32
#define VIEW_SCALE_BATCH_STRIDE 40
#define VIEW_GLOBAL_PTR 48
#define VIEW_GLOBAL 56
#define VIEW_DATA_LAYOUT 60
#define VIEW_SCALE_LAYOUT 61
#define VIEW_ALIGNMENT 62
#define VIEW_SCALE_WORDS 63
#define VIEW_BYTES 64

#define BIAS_DATA 0
#define BIAS_BATCH_STRIDE 8
#define BIAS_STRIDE 16
#define BIAS_TYPE 20
#define BIAS_BYTES 24

#define PROBLEM_A 0
#define PROBLEM_B 64
#define PROBLEM_B2 128
#define PROBLEM_SOURCE 192
#define PROBLEM_BIAS 256
#define PROBLEM_BIAS2 280
#define PROBLEM_C 304
#define PROBLEM_C_ROW_STRIDE 312
#define PROBLEM_C_BATCH_STRIDE 320
#define PROBLEM_M 328
#define PROBLEM_N 332
#define PROBLEM_K 336
#define PROBLEM_A_ROWS 340
#define PROBLEM_A_BATCH 344
#define PROBLEM_C_TYPE 348
#define PROBLEM_C_QUADS 350
#define PROBLEM_TOKEN_TILES 352
#define PROBLEM_COLUMN_TILES 356
#define PROBLEM_FIRST_TILE 360
#define PROBLEM_END_TILE 364
#define PROBLEM_BYTES 368

#define TILE_ARGS_GATE 0
#define TILE_ARGS_GROUPS 16
#define TILE_ARGS_OFFSETS 24
#define TILE_ARGS_ROW_INDEX 32
#define TILE_ARGS_COUNT 40
#define TILE_ARGS_GATED 44
#define TILE_ARGS_FORMAT 48
#define TILE_ARGS_SHALLOW 52
#define TILE_ARGS_PROBLEM 64
#define TILE_ARGS_BYTES 432

#define PREPARE_TABLE 0
#define PREPARE_FORMAT 8
#define PREPARE_SOURCE_TYPE 12
#define PREPARE_STAGED_TYPE 16
#define PREPARE_QUANTIZER 20
#define PREPARE_PROBLEMS 32

/* The first kernel comes in two sizes of argument block, since a small block launches faster. X(problems it holds).
 * A block may have 32764 bytes. sm_90 has room only for the small one. */
#define PREPARE_MAX_PROBLEMS 88
#define PREPARE_FEW_PROBLEMS 8
#define PREPARE_SMALL_KERNEL(X) X(8)
#define PREPARE_KERNELS(X) X(8) X(88)
#define PREPARE_WARPS 4  /* each takes a row, */
#define PREPARE_SPAN 512 /* this many values at a time */

#ifndef __ASSEMBLER__
/* An input. In layouts other than linear, a row stride is the length of a row with its padding. */
typedef struct fp4_tile_view {
  const void *data, *scales;
  int64_t row_stride, scale_row_stride, batch_stride, scale_batch_stride;
  const float *global_ptr;
  float global;
  uint8_t data_layout, scale_layout;
  uint8_t alignment;   /* of every row: a power of two up to 16 */
  uint8_t scale_words; /* whether each four scales of a row are one aligned word */
} fp4_tile_view;

typedef struct fp4_tile_bias {
  const void *data;
  int64_t batch_stride;
  int32_t stride, type;
} fp4_tile_bias;

typedef struct fp4_tile_problem {
  _Alignas(16) fp4_tile_view a;
  fp4_tile_view b, b2;  /* b's alignment and scale_words hold for b2 as well */
  fp4_tile_view source; /* the caller's activations, where the first kernel makes `a` from them */
  fp4_tile_bias bias, bias2;
  const void *c;
  int64_t c_row_stride, c_batch_stride;
  uint32_t m, n, k;
  uint32_t a_rows, a_batch; /* the distinct rows and matrices that `a` has */
  uint16_t c_type;
  uint16_t c_quads; /* whether each four outputs of a row are one aligned vector */
  uint32_t token_tiles, column_tiles;
  uint32_t first_tile, end_tile; /* its thread blocks in the launch */
} fp4_tile_problem;

typedef struct fp4_tile_args {
  fp4_gate_args gate;
  const fp4_tile_problem *groups; /* grouped: a table on the device, in place of `problem` */
  const int32_t *offsets;         /* MoE only */
  const int32_t *row_index;
  uint32_t count; /* of groups or experts */
  uint32_t gated;
  uint32_t format;
  uint32_t shallow; /* use TILE_LEAST_STAGES, and that much less shared memory */
  fp4_tile_problem problem;
} fp4_tile_args;

/* A launch passes only as many problems as its kernel holds. */
typedef struct fp4_prepare_args {
  fp4_tile_problem *table; /* grouped: where the problems are copied to */
  uint32_t format;
  uint32_t source_type;
  uint32_t staged_type; /* 0 where the activations are used as they are */
  uint32_t quantizer;
  fp4_tile_problem problems[PREPARE_MAX_PROBLEMS];
} fp4_prepare_args;

ASSERT_OFFSET(fp4_tile_view, data, VIEW_DATA);
ASSERT_OFFSET(fp4_tile_view, scales, VIEW_SCALES);
ASSERT_OFFSET(fp4_tile_view, row_stride, VIEW_ROW_STRIDE);
ASSERT_OFFSET(fp4_tile_view, scale_row_stride, VIEW_SCALE_ROW_STRIDE);
ASSERT_OFFSET(fp4_tile_view, batch_stride, VIEW_BATCH_STRIDE);
ASSERT_OFFSET(fp4_tile_view, scale_batch_stride, VIEW_SCALE_BATCH_STRIDE);
ASSERT_OFFSET(fp4_tile_view, global_ptr, VIEW_GLOBAL_PTR);
ASSERT_OFFSET(fp4_tile_view, global, VIEW_GLOBAL);
ASSERT_OFFSET(fp4_tile_view, data_layout, VIEW_DATA_LAYOUT);
ASSERT_OFFSET(fp4_tile_view, scale_layout, VIEW_SCALE_LAYOUT);
ASSERT_OFFSET(fp4_tile_view, alignment, VIEW_ALIGNMENT);
ASSERT_OFFSET(fp4_tile_view, scale_words, VIEW_SCALE_WORDS);
_Static_assert(sizeof(fp4_tile_view) == VIEW_BYTES, "view size");

ASSERT_OFFSET(fp4_tile_bias, data, BIAS_DATA);
ASSERT_OFFSET(fp4_tile_bias, batch_stride, BIAS_BATCH_STRIDE);
ASSERT_OFFSET(fp4_tile_bias, stride, BIAS_STRIDE);
ASSERT_OFFSET(fp4_tile_bias, type, BIAS_TYPE);
_Static_assert(sizeof(fp4_tile_bias) == BIAS_BYTES, "bias size");

ASSERT_OFFSET(fp4_tile_problem, a, PROBLEM_A);
ASSERT_OFFSET(fp4_tile_problem, b, PROBLEM_B);
ASSERT_OFFSET(fp4_tile_problem, b2, PROBLEM_B2);
ASSERT_OFFSET(fp4_tile_problem, source, PROBLEM_SOURCE);
ASSERT_OFFSET(fp4_tile_problem, bias, PROBLEM_BIAS);
ASSERT_OFFSET(fp4_tile_problem, bias2, PROBLEM_BIAS2);
ASSERT_OFFSET(fp4_tile_problem, c, PROBLEM_C);
ASSERT_OFFSET(fp4_tile_problem, c_row_stride, PROBLEM_C_ROW_STRIDE);
ASSERT_OFFSET(fp4_tile_problem, c_batch_stride, PROBLEM_C_BATCH_STRIDE);
ASSERT_OFFSET(fp4_tile_problem, m, PROBLEM_M);
ASSERT_OFFSET(fp4_tile_problem, n, PROBLEM_N);
ASSERT_OFFSET(fp4_tile_problem, k, PROBLEM_K);
ASSERT_OFFSET(fp4_tile_problem, a_rows, PROBLEM_A_ROWS);
ASSERT_OFFSET(fp4_tile_problem, a_batch, PROBLEM_A_BATCH);
ASSERT_OFFSET(fp4_tile_problem, c_type, PROBLEM_C_TYPE);
ASSERT_OFFSET(fp4_tile_problem, c_quads, PROBLEM_C_QUADS);
ASSERT_OFFSET(fp4_tile_problem, token_tiles, PROBLEM_TOKEN_TILES);
ASSERT_OFFSET(fp4_tile_problem, column_tiles, PROBLEM_COLUMN_TILES);
ASSERT_OFFSET(fp4_tile_problem, first_tile, PROBLEM_FIRST_TILE);
ASSERT_OFFSET(fp4_tile_problem, end_tile, PROBLEM_END_TILE);
_Static_assert(sizeof(fp4_tile_problem) == PROBLEM_BYTES, "problem size");

ASSERT_OFFSET(fp4_tile_args, gate, TILE_ARGS_GATE);
ASSERT_OFFSET(fp4_tile_args, groups, TILE_ARGS_GROUPS);
ASSERT_OFFSET(fp4_tile_args, offsets, TILE_ARGS_OFFSETS);
ASSERT_OFFSET(fp4_tile_args, row_index, TILE_ARGS_ROW_INDEX);
ASSERT_OFFSET(fp4_tile_args, count, TILE_ARGS_COUNT);
ASSERT_OFFSET(fp4_tile_args, gated, TILE_ARGS_GATED);
ASSERT_OFFSET(fp4_tile_args, format, TILE_ARGS_FORMAT);
ASSERT_OFFSET(fp4_tile_args, shallow, TILE_ARGS_SHALLOW);
ASSERT_OFFSET(fp4_tile_args, problem, TILE_ARGS_PROBLEM);
_Static_assert(sizeof(fp4_tile_args) == TILE_ARGS_BYTES, "args size");

ASSERT_OFFSET(fp4_prepare_args, table, PREPARE_TABLE);
ASSERT_OFFSET(fp4_prepare_args, format, PREPARE_FORMAT);
ASSERT_OFFSET(fp4_prepare_args, source_type, PREPARE_SOURCE_TYPE);
ASSERT_OFFSET(fp4_prepare_args, staged_type, PREPARE_STAGED_TYPE);
ASSERT_OFFSET(fp4_prepare_args, quantizer, PREPARE_QUANTIZER);
ASSERT_OFFSET(fp4_prepare_args, problems, PREPARE_PROBLEMS);
_Static_assert(sizeof(fp4_prepare_args) <= 32764, "the driver's limit");
#endif

#endif
