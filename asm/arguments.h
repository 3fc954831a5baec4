/* The argument blocks of the gfx950 kernels. The assembly reads the offsets, and C checks its structs against them. */
#ifndef FP4_ASM_ARGUMENTS_H
#define FP4_ASM_ARGUMENTS_H

#include "ptx/common/epilogue.h"

#define WAVE_LANES 64
#define FRAGMENT_ROWS 16 /* of one MFMA operand */
#define STEP_K 128       /* the columns of one fragment */
#define FRAGMENT_BYTES 1024
#define DIES 8

/* Beside the TYPE_ values: 16-bit activations that the kernel turns into MXFP4. */
#define TYPE_TO_MXFP4 6

/* A product or a conversion takes a launch header and then up to LAUNCH_MAX_PROBLEMS records. */
#define LAUNCH_MAX_PROBLEMS 32
#define LAUNCH_FIRST_WORKGROUP 0
#define LAUNCH_FIRST_ENTRY 4
#define LAUNCH_SPREAD_END 8
#define LAUNCH_PROBLEM_COUNT 12
#define LAUNCH_OFFSETS 16
#define LAUNCH_ROW_INDEX 24
#define LAUNCH_EXPERTS 32
#define LAUNCH_A_ROWS 36
#define LAUNCH_SOURCE_TYPE 40
#define LAUNCH_ROUND_CARRY 44
#define LAUNCH_WAVES 48
#define LAUNCH_GATED 52
#define LAUNCH_FIRST_TILE 64
#define LAUNCH_BYTES (LAUNCH_FIRST_TILE + 4 * LAUNCH_MAX_PROBLEMS)

#define EXTENT_ROWS 0
#define EXTENT_COLUMNS 4
#define EXTENT_K 8
#define EXTENT_PANEL_ROWS 16
#define EXTENT_COLUMN_TILES 24
#define EXTENT_BYTES 32

#define OPERAND_DATA 0
#define OPERAND_SCALES 8
#define OPERAND_DATA_PITCH 16
#define OPERAND_SCALE_PITCH 24
#define OPERAND_DATA_BATCH 32
#define OPERAND_SCALE_BATCH 40
#define OPERAND_GLOBAL_PTR 48
#define OPERAND_GLOBAL 56
#define OPERAND_LAYOUTS 60
#define OPERAND_BYTES 64

#define PLANE_DATA 0
#define PLANE_BATCH 8
#define PLANE_STRIDE 16
#define PLANE_TYPE 24
#define PLANE_ALIGNED 28
#define PLANE_BYTES 32

#define PRODUCT_A EXTENT_BYTES
#define PRODUCT_B (PRODUCT_A + OPERAND_BYTES)
#define PRODUCT_B2 (PRODUCT_B + OPERAND_BYTES)
#define PRODUCT_C (PRODUCT_B2 + OPERAND_BYTES)
#define PRODUCT_BIAS (PRODUCT_C + PLANE_BYTES)
#define PRODUCT_BIAS2 (PRODUCT_BIAS + PLANE_BYTES)
#define PRODUCT_GATE (PRODUCT_BIAS2 + PLANE_BYTES)
#define PRODUCT_BYTES (PRODUCT_GATE + GATE_BYTES)

#define CONVERT_TILE 16 /* rows, and blocks, for one workgroup */
#define CONVERT_THREADS 256
#define CONVERSION_FROM EXTENT_BYTES
#define CONVERSION_TO (CONVERSION_FROM + OPERAND_BYTES)
#define CONVERSION_ROWS (CONVERSION_TO + OPERAND_BYTES)
#define CONVERSION_BLOCKS (CONVERSION_ROWS + 4)
#define CONVERSION_FROM_ALIGNED (CONVERSION_ROWS + 8)
#define CONVERSION_TO_ALIGNED (CONVERSION_ROWS + 12)
#define CONVERSION_BYTES (CONVERSION_ROWS + 16)

#define ROUTE_MAX_WAVES 16
#define ROUTE_CHOICES 0
#define ROUTE_OFFSETS 8
#define ROUTE_ROW_INDEX 16
#define ROUTE_SLOTS 24
#define ROUTE_TOP_K 32
#define ROUTE_COUNT 40
#define ROUTE_EXPERTS 44
#define ROUTE_WAVES 48
#define ROUTE_SHARE 52
#define ROUTE_BYTES 64

#define SUM_THREADS 256
#define SUM_IN 0
#define SUM_OUT PLANE_BYTES
#define SUM_SLOTS 64
#define SUM_WEIGHTS 72
#define SUM_TOP_K 80
#define SUM_ROWS 84
#define SUM_COLUMNS 88
#define SUM_FIRST_TOKEN 92
#define SUM_BYTES 96

#ifndef __ASSEMBLER__
typedef struct fp4_gfx_divisor {
  uint32_t value;
  uint32_t reciprocal; /* (2^32 - 1) / value */
} fp4_gfx_divisor;

typedef struct fp4_gfx_launch {
  uint32_t first_workgroup, first_entry; /* added to the workgroup's x and y */
  uint32_t spread_end;                   /* workgroups below this multiple of DIES are regrouped by die */
  uint32_t problem_count;
  const int32_t *offsets, *row_index;
  uint32_t experts; /* 0 where this is no MoE */
  uint32_t a_rows;
  uint32_t source_type, round_carry; /* for quantising: F16 or BF16, and what the MXFP4 rule adds to the peak */
  uint32_t waves;
  uint32_t gated;
  uint32_t unused[2];
  uint32_t first_tile[LAUNCH_MAX_PROBLEMS]; /* UINT32_MAX past the last problem */
} fp4_gfx_launch;

/* Tiles are numbered down a panel of panel_rows row tiles, then across the columns, then by panel. */
typedef struct fp4_gfx_extent {
  uint32_t rows, columns, k, unused;
  fp4_gfx_divisor panel_rows, column_tiles;
} fp4_gfx_extent;

/* A pitch is the row stride of a linear layout, else the padded bytes of a row. */
typedef struct fp4_gfx_operand {
  const void *data, *scales;
  int64_t data_pitch, scale_pitch, data_batch, scale_batch;
  const float *global_ptr;
  float global;
  uint16_t data_layout, scale_layout;
} fp4_gfx_operand;

/* F16, BF16 or F32 values: a matrix with its row stride, or a bias with the stride of its values. */
typedef struct fp4_gfx_plane {
  const void *data;
  int64_t batch, stride;
  uint32_t type;
  uint32_t aligned; /* every row starts on a multiple of four bytes */
} fp4_gfx_plane;

/* Without a gate, b2 and bias2 repeat b and bias. */
typedef struct fp4_gfx_product {
  fp4_gfx_extent extent;
  fp4_gfx_operand a, b, b2;
  fp4_gfx_plane c, bias, bias2;
  fp4_gate_args gate;
} fp4_gfx_product;

/* The extent counts rows and blocks with the padding of the destination's scales. */
typedef struct fp4_gfx_conversion {
  fp4_gfx_extent extent;
  fp4_gfx_operand from, to;
  uint32_t rows, blocks, from_aligned, to_aligned;
} fp4_gfx_conversion;

typedef struct fp4_gfx_route {
  const int32_t *choices;
  int32_t *offsets, *row_index, *slots;
  fp4_gfx_divisor top_k;
  uint32_t count, experts, waves;
  uint32_t share; /* choices for each wave */
  uint32_t unused[2];
} fp4_gfx_route;

typedef struct fp4_gfx_sum {
  fp4_gfx_plane in, out;
  const int32_t *slots;
  const float *weights;
  uint32_t top_k, rows, columns, first_token;
} fp4_gfx_sum;

#define ASSERT_SIZE(type, bytes) _Static_assert(sizeof(type) == (bytes), #type)

ASSERT_OFFSET(fp4_gfx_launch, first_workgroup, LAUNCH_FIRST_WORKGROUP);
ASSERT_OFFSET(fp4_gfx_launch, first_entry, LAUNCH_FIRST_ENTRY);
ASSERT_OFFSET(fp4_gfx_launch, spread_end, LAUNCH_SPREAD_END);
ASSERT_OFFSET(fp4_gfx_launch, problem_count, LAUNCH_PROBLEM_COUNT);
ASSERT_OFFSET(fp4_gfx_launch, offsets, LAUNCH_OFFSETS);
ASSERT_OFFSET(fp4_gfx_launch, row_index, LAUNCH_ROW_INDEX);
ASSERT_OFFSET(fp4_gfx_launch, experts, LAUNCH_EXPERTS);
ASSERT_OFFSET(fp4_gfx_launch, a_rows, LAUNCH_A_ROWS);
ASSERT_OFFSET(fp4_gfx_launch, source_type, LAUNCH_SOURCE_TYPE);
ASSERT_OFFSET(fp4_gfx_launch, round_carry, LAUNCH_ROUND_CARRY);
ASSERT_OFFSET(fp4_gfx_launch, waves, LAUNCH_WAVES);
ASSERT_OFFSET(fp4_gfx_launch, gated, LAUNCH_GATED);
ASSERT_OFFSET(fp4_gfx_launch, first_tile, LAUNCH_FIRST_TILE);
ASSERT_SIZE(fp4_gfx_launch, LAUNCH_BYTES);

ASSERT_OFFSET(fp4_gfx_extent, rows, EXTENT_ROWS);
ASSERT_OFFSET(fp4_gfx_extent, columns, EXTENT_COLUMNS);
ASSERT_OFFSET(fp4_gfx_extent, k, EXTENT_K);
ASSERT_OFFSET(fp4_gfx_extent, panel_rows, EXTENT_PANEL_ROWS);
ASSERT_OFFSET(fp4_gfx_extent, column_tiles, EXTENT_COLUMN_TILES);
ASSERT_SIZE(fp4_gfx_extent, EXTENT_BYTES);

ASSERT_OFFSET(fp4_gfx_operand, data, OPERAND_DATA);
ASSERT_OFFSET(fp4_gfx_operand, scales, OPERAND_SCALES);
ASSERT_OFFSET(fp4_gfx_operand, data_pitch, OPERAND_DATA_PITCH);
ASSERT_OFFSET(fp4_gfx_operand, scale_pitch, OPERAND_SCALE_PITCH);
ASSERT_OFFSET(fp4_gfx_operand, data_batch, OPERAND_DATA_BATCH);
ASSERT_OFFSET(fp4_gfx_operand, scale_batch, OPERAND_SCALE_BATCH);
ASSERT_OFFSET(fp4_gfx_operand, global_ptr, OPERAND_GLOBAL_PTR);
ASSERT_OFFSET(fp4_gfx_operand, global, OPERAND_GLOBAL);
ASSERT_OFFSET(fp4_gfx_operand, data_layout, OPERAND_LAYOUTS);
ASSERT_OFFSET(fp4_gfx_operand, scale_layout, OPERAND_LAYOUTS + 2);
ASSERT_SIZE(fp4_gfx_operand, OPERAND_BYTES);

ASSERT_OFFSET(fp4_gfx_plane, data, PLANE_DATA);
ASSERT_OFFSET(fp4_gfx_plane, batch, PLANE_BATCH);
ASSERT_OFFSET(fp4_gfx_plane, stride, PLANE_STRIDE);
ASSERT_OFFSET(fp4_gfx_plane, type, PLANE_TYPE);
ASSERT_OFFSET(fp4_gfx_plane, aligned, PLANE_ALIGNED);
ASSERT_SIZE(fp4_gfx_plane, PLANE_BYTES);

ASSERT_OFFSET(fp4_gfx_product, a, PRODUCT_A);
ASSERT_OFFSET(fp4_gfx_product, b, PRODUCT_B);
ASSERT_OFFSET(fp4_gfx_product, b2, PRODUCT_B2);
ASSERT_OFFSET(fp4_gfx_product, c, PRODUCT_C);
ASSERT_OFFSET(fp4_gfx_product, bias, PRODUCT_BIAS);
ASSERT_OFFSET(fp4_gfx_product, bias2, PRODUCT_BIAS2);
ASSERT_OFFSET(fp4_gfx_product, gate, PRODUCT_GATE);
ASSERT_SIZE(fp4_gfx_product, PRODUCT_BYTES);

ASSERT_OFFSET(fp4_gfx_conversion, from, CONVERSION_FROM);
ASSERT_OFFSET(fp4_gfx_conversion, to, CONVERSION_TO);
ASSERT_OFFSET(fp4_gfx_conversion, rows, CONVERSION_ROWS);
ASSERT_OFFSET(fp4_gfx_conversion, blocks, CONVERSION_BLOCKS);
ASSERT_OFFSET(fp4_gfx_conversion, from_aligned, CONVERSION_FROM_ALIGNED);
ASSERT_OFFSET(fp4_gfx_conversion, to_aligned, CONVERSION_TO_ALIGNED);
ASSERT_SIZE(fp4_gfx_conversion, CONVERSION_BYTES);

ASSERT_OFFSET(fp4_gfx_route, choices, ROUTE_CHOICES);
ASSERT_OFFSET(fp4_gfx_route, offsets, ROUTE_OFFSETS);
ASSERT_OFFSET(fp4_gfx_route, row_index, ROUTE_ROW_INDEX);
ASSERT_OFFSET(fp4_gfx_route, slots, ROUTE_SLOTS);
ASSERT_OFFSET(fp4_gfx_route, top_k, ROUTE_TOP_K);
ASSERT_OFFSET(fp4_gfx_route, count, ROUTE_COUNT);
ASSERT_OFFSET(fp4_gfx_route, experts, ROUTE_EXPERTS);
ASSERT_OFFSET(fp4_gfx_route, waves, ROUTE_WAVES);
ASSERT_OFFSET(fp4_gfx_route, share, ROUTE_SHARE);
ASSERT_SIZE(fp4_gfx_route, ROUTE_BYTES);

ASSERT_OFFSET(fp4_gfx_sum, in, SUM_IN);
ASSERT_OFFSET(fp4_gfx_sum, out, SUM_OUT);
ASSERT_OFFSET(fp4_gfx_sum, slots, SUM_SLOTS);
ASSERT_OFFSET(fp4_gfx_sum, weights, SUM_WEIGHTS);
ASSERT_OFFSET(fp4_gfx_sum, top_k, SUM_TOP_K);
ASSERT_OFFSET(fp4_gfx_sum, rows, SUM_ROWS);
ASSERT_OFFSET(fp4_gfx_sum, columns, SUM_COLUMNS);
ASSERT_OFFSET(fp4_gfx_sum, first_token, SUM_FIRST_TOKEN);
ASSERT_SIZE(fp4_gfx_sum, SUM_BYTES);
#endif

#endif
