/* The single kernels: one row of the product to a block. */
#ifndef FP4_PTX_EXPERTS_SINGLE_H
#define FP4_PTX_EXPERTS_SINGLE_H

#include "sides.h"

/* X(name, weights, operands) */
#define SINGLE_KERNELS(X)                                                                                              \
  X(nvfp4_bf16, TYPE_NVFP4, TYPE_BF16)                                                                                 \
  X(mxfp4_bf16, TYPE_MXFP4, TYPE_BF16)                                                                                 \
  X(nvfp4_f16, TYPE_NVFP4, TYPE_F16)

#define SINGLE_WARPS 16
#define SINGLE_THREADS 512
#define STEP_UNITS 8
#define UNIT_SUM_BYTES 8
#define SPAN_PITCH 576 /* of a row's spans in shared memory, so that neighbours lie in different banks */
#define STEPS_AHEAD 2
#define ROW_ROUNDS 4 /* the vectors of a row that a thread fetches at once */
#define SINGLE_NORM_VECTORS 2

typedef struct SINGLE {
  uint32_t lines, teams, members; /* a team's warps */
  uint32_t team_bytes, sums_at;   /* in shared memory */
  uint32_t k, spans, n, experts;
  uint32_t span_inverse;  /* 2^31 / spans + 1 */
  uint32_t rows_in_token; /* with `choices`; else 0 */
  uint32_t sums_teams;    /* with `choices`: 1 where c is the sum of the teams, times `weights` unless that is NULL */
  uint32_t norms;         /* its one team's row */
  uint32_t releases_at;   /* the unit from which on the next kernel may start */
  const int32_t *offsets, *choices;
  const float *weights;
  fp4_sides_args sides;
  fp4_input_args input;
  fp4_finish_args finish;
  fp4_norm_args norm;
} fp4_single_args;

#endif
