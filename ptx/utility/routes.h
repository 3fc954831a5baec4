/* The sort of the tokens' choices by expert, and the sum of their rows. The experts family has both too. */
#ifndef FP4_PTX_UTILITY_ROUTES_H
#define FP4_PTX_UTILITY_ROUTES_H

#include <stdint.h>

#define ROUTE_MAX_THREADS 1024
#define ROUTE_SHARED_BYTES 256 /* 8 for each warp */
#define SUM_MAX_THREADS 256
#define SUM_VECTOR_BYTES 16 /* of each row that one thread sums, where rows are aligned to them */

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
