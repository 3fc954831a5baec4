/* The argument blocks of the utility kernels, for C and for PTX. */
#ifndef FP4_PTX_UTILITY_ARGUMENTS_H
#define FP4_PTX_UTILITY_ARGUMENTS_H

#include "api/frame/arguments.h"
#include "routes.h"

#define UTILITY_THREADS 256
#define CONVERT_UNIT 16     /* the values that one thread converts */
#define CONVERT_TILE_ROWS 8 /* a warp each */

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

#endif
