/* The argument blocks of the utility kernels, for C and for PTX. */
#ifndef FP4_PTX_UTILITY_ARGUMENTS_H
#define FP4_PTX_UTILITY_ARGUMENTS_H

#include "api/frame/arguments.h"

#define UTILITY_THREADS 256
#define ROUTE_MAX_THREADS 1024
#define CONVERT_UNIT 16     /* the values that one thread converts */
#define CONVERT_TILE_ROWS 8 /* a warp each */
#define SUM_VECTOR 4        /* the columns that one thread sums, where rows are aligned to them */

typedef struct CONVERT {
  fp4_view_args from, to;
  fp4_global_args global;
  uint32_t column_tiles, row_tiles;
  uint32_t rows, units;
  uint32_t padded_rows, padded_units; /* of the destination's scales */
  uint32_t carry;
  uint32_t block_shift; /* log2 of the units in a block */
} fp4_convert_arguments;

#define LOGITS_MOST_THREADS 512
#define LOGITS_MANY_TILES 8       /* of 8 experts, in a block for many tokens */
#define LOGITS_MANY_TOKEN_WARPS 2 /* of 16 tokens */

typedef struct LOGITS {
  fp4_reals_args matrix, a;
  const void *norm; /* its weights, or NULL */
  uint32_t tokens, experts;
  uint32_t units; /* of 16 values, in a row */
  uint8_t a_type, norm_type, bias_type;
  float *out;
  fp4_reals_args bias;
  float epsilon;
} fp4_logits_arguments;

#define CHOOSE_WARPS 4
#define CHOOSE_MOST_EXPERTS 1024
#define SCORING_SOFTMAX 0
#define SCORING_SIGMOID 1

typedef struct CHOOSE {
  const float *logits, *biases;
  int32_t *choices;
  float *weights;
  uint32_t tokens, experts, top_k, scoring;
  uint32_t group_count, group_size, top_groups, normalizes;
  float scale;
} fp4_choose_arguments;

typedef struct ROUTE {
  const int32_t *choices;
  int32_t *offsets, *row_index, *slots;
  uint32_t count, top_k, experts;
  uint32_t warp_share; /* the choices that one warp reads: a multiple of 32 */
} fp4_route_arguments;

typedef struct SUM {
  const int32_t *slots;
  const float *weights;
  const void *in, *out;
  int64_t in_stride, out_stride;
  const void *addend; /* or NULL */
  int64_t addend_stride;
  uint32_t top_k, rows, columns;
  uint32_t in_type, out_type;
} fp4_sum_arguments;

#endif
