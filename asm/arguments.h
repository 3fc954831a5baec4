/* The argument blocks of the gfx950 kernels. tools/build/offsets.sh gives the assembler their offsets. */
#ifndef FP4_ASM_ARGUMENTS_H
#define FP4_ASM_ARGUMENTS_H

#include "api/frame/arguments.h"

#define WAVE_LANES 64
#define FRAGMENT_ROWS 16 /* of one MFMA operand */
#define STEP_K 128       /* the columns of one fragment */
#define FRAGMENT_BYTES 1024
#define UNIT_VALUES 16 /* every row is a whole number of these */
#define DIES 8

/* Beside the TYPE_ values: 16-bit activations that the kernel turns into MXFP4. */
#define TYPE_TO_MXFP4 64

typedef struct DIVISOR {
  uint32_t value;
  uint32_t reciprocal; /* (2^32 - 1) / value */
} fp4_gfx_divisor;

/* A product or its staging takes this header and then a record for each problem. HIP copies all the bytes that a
 * kernel declares, so NAME declares one record, and NAME_many, which is the same code, MAX_PROBLEMS. */
#define MAX_PROBLEMS 24
typedef struct LAUNCH {
  uint32_t first_workgroup, first_entry; /* added to the workgroup's x and y */
  uint32_t spread_end;                   /* workgroups below this multiple of DIES are regrouped by die */
  uint32_t problem_count;
  const int32_t *offsets;
  uint32_t experts; /* 0 where this is no MoE */
  uint32_t waves;
  uint32_t slices, slice_steps; /* of K, which z counts; an even number of steps each */
  uint32_t padding[2];
} fp4_gfx_launch;

/* Starts every record. Tiles are numbered down a panel of row tiles, then across the columns, then by panel. */
typedef struct EXTENT {
  uint32_t rows, columns, k;
  uint32_t first_tile; /* among the launch's */
  fp4_gfx_divisor panel_rows, column_tiles;
} fp4_gfx_extent;

/* The float32 sums of K's slices. A row holds patches (asm/frame/finish.s) one after another. */
#define PATCH_COLUMNS 32
typedef struct SLICES {
  float *data;
  uint32_t stride, entry_stride, slice_stride;
} fp4_gfx_slices;

/* Without a gate, b2 repeats b. */
typedef struct PRODUCT {
  fp4_gfx_extent extent;
  fp4_input_args input;
  fp4_view_args b, b2;
  fp4_finish_args finish;
  fp4_gfx_slices slices;
} fp4_gfx_product;

/* A tile is a row. */
#define STAGE_WAVES 4
typedef struct STAGE_RECORD {
  fp4_gfx_extent extent;
  fp4_stage_args staging;
} fp4_gfx_staging;

/* The extent counts rows and blocks with the padding of the destination's scales. */
#define CONVERT_TILE 16 /* rows, and blocks, for one workgroup */
#define CONVERT_THREADS 256
typedef struct CONVERSION {
  fp4_gfx_extent extent;
  fp4_input_args input;
  fp4_view_args to;
} fp4_gfx_conversion;

typedef struct CONVERT {
  fp4_gfx_launch header;
  fp4_gfx_conversion record;
} fp4_gfx_convert_args;

/* With no rows, the kernel sets the global scales to the least. */
typedef struct PEAK {
  fp4_view_args from;
  fp4_global_args global;
  uint32_t rows, units, waves, first_entry;
} fp4_gfx_peak;

#define LOGITS_WAVES 16
typedef struct LOGITS {
  fp4_view_args a, matrix;
  fp4_reals_args bias, out;
  const void *norm; /* its weights, or NULL */
  float epsilon;
  uint32_t norm_type, bias_type, tokens, experts, k, first_tile;
} fp4_gfx_logits;

#define MOST_EXPERTS 1024
#define MOST_EXPERT_GROUPS 32
#define SCORING_SOFTMAX 0
#define SCORING_SIGMOID 1
typedef struct CHOOSE {
  const float *logits, *choice_bias;
  int32_t *choices;
  float *weights;
  float scale;
  uint32_t experts, top_k, scoring, normalizes, groups, group_size, top_groups, first_token;
} fp4_gfx_choose_args;

#define ROUTE_MAX_WAVES 16
#define ROUTE_THREADS (ROUTE_MAX_WAVES * WAVE_LANES)
typedef struct ROUTE {
  const int32_t *choices;
  int32_t *offsets, *row_index, *slots;
  fp4_gfx_divisor top_k;
  uint32_t count, experts, waves;
  uint32_t share; /* choices for each wave */
} fp4_gfx_route;

#define SUM_THREADS 256
typedef struct SUM {
  const void *in, *out, *addend; /* the addend is NULL, or of out's type */
  int64_t in_stride, out_stride, addend_stride;
  const int32_t *slots;
  const float *weights;
  uint32_t in_type, out_type, top_k, rows, columns, first_token;
} fp4_gfx_sum;

#endif
