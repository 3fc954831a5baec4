/* The argument blocks of the utility kernels, for C and for PTX. */
#ifndef FP4_PTX_UTILITY_ARGUMENTS_H
#define FP4_PTX_UTILITY_ARGUMENTS_H

#include "ptx/common/constants.h"

#define UTILITY_THREADS 256
#define ROUTE_MAX_THREADS 1024
#define CONVERT_UNIT 16     /* the values that one thread converts */
#define CONVERT_TILE_ROWS 8 /* a warp each */
#define SUM_VECTOR 4        /* the columns that one thread sums, where rows are aligned to them */

#define PLANE_BASE 0
#define PLANE_PITCH 8
#define PLANE_BATCH_STRIDE 16
#define PLANE_LAYOUT 24

#define CONVERT_FROM_DATA 0
#define CONVERT_FROM_SCALES 32
#define CONVERT_TO_DATA 64
#define CONVERT_TO_SCALES 96
#define CONVERT_GLOBAL_PTR 128
#define CONVERT_COLUMN_TILES 136
#define CONVERT_ROW_TILES 140
#define CONVERT_ROWS 144
#define CONVERT_UNITS 148
#define CONVERT_PADDED_ROWS 152
#define CONVERT_PADDED_UNITS 156
#define CONVERT_GLOBAL 160
#define CONVERT_FROM_TYPE 164
#define CONVERT_RULE 168
#define CONVERT_BLOCK_SHIFT 172
#define CONVERT_SIZE 176

#define ROUTE_CHOICES 0
#define ROUTE_OFFSETS 8
#define ROUTE_ROW_INDEX 16
#define ROUTE_SLOTS 24
#define ROUTE_COUNT 32
#define ROUTE_TOP_K 36
#define ROUTE_EXPERTS 40
#define ROUTE_WARP_SHARE 44
#define ROUTE_SIZE 48

#define SUM_SLOTS 0
#define SUM_WEIGHTS 8
#define SUM_IN 16
#define SUM_OUT 24
#define SUM_IN_STRIDE 32
#define SUM_OUT_STRIDE 40
#define SUM_TOP_K 48
#define SUM_ROWS 52
#define SUM_COLUMNS 56
#define SUM_IN_TYPE 60
#define SUM_OUT_TYPE 64
#define SUM_SIZE 72

#ifndef __ASSEMBLER__
/* The codes, the scales or the values of a stack of matrices. */
typedef struct fp4_plane {
  const void *base;
  int64_t pitch; /* as ptx/common/layout.m4 takes it */
  int64_t batch_stride;
  uint32_t layout;
} fp4_plane;

ASSERT_OFFSET(fp4_plane, base, PLANE_BASE);
ASSERT_OFFSET(fp4_plane, pitch, PLANE_PITCH);
ASSERT_OFFSET(fp4_plane, batch_stride, PLANE_BATCH_STRIDE);
ASSERT_OFFSET(fp4_plane, layout, PLANE_LAYOUT);

typedef struct fp4_convert_arguments {
  fp4_plane from_data, from_scales, to_data, to_scales;
  const float *global_ptr;
  uint32_t column_tiles, row_tiles;
  uint32_t rows, units;
  uint32_t padded_rows, padded_units; /* of the destination's scales */
  float global;
  uint32_t from_type;
  uint32_t rule;
  uint32_t block_shift; /* log2 of the units in a block */
} fp4_convert_arguments;

ASSERT_OFFSET(fp4_convert_arguments, from_data, CONVERT_FROM_DATA);
ASSERT_OFFSET(fp4_convert_arguments, from_scales, CONVERT_FROM_SCALES);
ASSERT_OFFSET(fp4_convert_arguments, to_data, CONVERT_TO_DATA);
ASSERT_OFFSET(fp4_convert_arguments, to_scales, CONVERT_TO_SCALES);
ASSERT_OFFSET(fp4_convert_arguments, global_ptr, CONVERT_GLOBAL_PTR);
ASSERT_OFFSET(fp4_convert_arguments, column_tiles, CONVERT_COLUMN_TILES);
ASSERT_OFFSET(fp4_convert_arguments, row_tiles, CONVERT_ROW_TILES);
ASSERT_OFFSET(fp4_convert_arguments, rows, CONVERT_ROWS);
ASSERT_OFFSET(fp4_convert_arguments, units, CONVERT_UNITS);
ASSERT_OFFSET(fp4_convert_arguments, padded_rows, CONVERT_PADDED_ROWS);
ASSERT_OFFSET(fp4_convert_arguments, padded_units, CONVERT_PADDED_UNITS);
ASSERT_OFFSET(fp4_convert_arguments, global, CONVERT_GLOBAL);
ASSERT_OFFSET(fp4_convert_arguments, from_type, CONVERT_FROM_TYPE);
ASSERT_OFFSET(fp4_convert_arguments, rule, CONVERT_RULE);
ASSERT_OFFSET(fp4_convert_arguments, block_shift, CONVERT_BLOCK_SHIFT);
_Static_assert(sizeof(fp4_convert_arguments) == CONVERT_SIZE, "fp4_convert_arguments");

typedef struct fp4_route_arguments {
  const int32_t *choices;
  int32_t *offsets, *row_index, *slots;
  uint32_t count, top_k, experts;
  uint32_t warp_share; /* the choices that one warp reads: a multiple of 32 */
} fp4_route_arguments;

ASSERT_OFFSET(fp4_route_arguments, choices, ROUTE_CHOICES);
ASSERT_OFFSET(fp4_route_arguments, offsets, ROUTE_OFFSETS);
ASSERT_OFFSET(fp4_route_arguments, row_index, ROUTE_ROW_INDEX);
ASSERT_OFFSET(fp4_route_arguments, slots, ROUTE_SLOTS);
ASSERT_OFFSET(fp4_route_arguments, count, ROUTE_COUNT);
ASSERT_OFFSET(fp4_route_arguments, top_k, ROUTE_TOP_K);
ASSERT_OFFSET(fp4_route_arguments, experts, ROUTE_EXPERTS);
ASSERT_OFFSET(fp4_route_arguments, warp_share, ROUTE_WARP_SHARE);
_Static_assert(sizeof(fp4_route_arguments) == ROUTE_SIZE, "fp4_route_arguments");

typedef struct fp4_sum_arguments {
  const int32_t *slots;
  const float *weights;
  const void *in, *out;
  int64_t in_stride, out_stride;
  uint32_t top_k, rows, columns;
  uint32_t in_type, out_type;
} fp4_sum_arguments;

ASSERT_OFFSET(fp4_sum_arguments, slots, SUM_SLOTS);
ASSERT_OFFSET(fp4_sum_arguments, weights, SUM_WEIGHTS);
ASSERT_OFFSET(fp4_sum_arguments, in, SUM_IN);
ASSERT_OFFSET(fp4_sum_arguments, out, SUM_OUT);
ASSERT_OFFSET(fp4_sum_arguments, in_stride, SUM_IN_STRIDE);
ASSERT_OFFSET(fp4_sum_arguments, out_stride, SUM_OUT_STRIDE);
ASSERT_OFFSET(fp4_sum_arguments, top_k, SUM_TOP_K);
ASSERT_OFFSET(fp4_sum_arguments, rows, SUM_ROWS);
ASSERT_OFFSET(fp4_sum_arguments, columns, SUM_COLUMNS);
ASSERT_OFFSET(fp4_sum_arguments, in_type, SUM_IN_TYPE);
ASSERT_OFFSET(fp4_sum_arguments, out_type, SUM_OUT_TYPE);
_Static_assert(sizeof(fp4_sum_arguments) == SUM_SIZE, "fp4_sum_arguments");
#endif

#endif
