/* Hopper's 8-bit family: what it adds to the 16-bit one's tiles and argument blocks. */
#ifndef FP4_PTX_SM_90_EIGHT_ARGUMENTS_H
#define FP4_PTX_SM_90_EIGHT_ARGUMENTS_H

#include "ptx/sm_90/arguments.h"

/* As PRODUCT_KERNELS. A mode gives only the weights' format here. */
#define EIGHT_KERNELS(X)                                                                                               \
  X(eight_nvfp4, MODE_NV_BF16, 128, 208, 2, 2, 168) X(eight_mxfp4, MODE_MX_BF16, 128, 208, 2, 2, 168)

#define EIGHT_PLANE_STEPS 2        /* that STEP_BYTES of a token hold */
#define EIGHT_TABLE_BYTES 8192     /* in shared memory, before the token stages */
#define EIGHT_ROW_SCALE_BYTES 4096 /* the last of those */
#define EIGHT_MX_UNSCALE 512       /* keeps sums as small as if no activation were above 1 */
#define MOST_ROUNDING_THREADS 1024
#define MOST_WHOLE_TOKENS 160  /* whose partial sums all fit the registers */
#define LEAST_FINE_TOKENS 96   /* from here to MOST_WHOLE_TOKENS, every multiple of 8 has a loop */
#define ROUNDER_COLUMNS 1024   /* that a warp of a rounder takes at a time */
#define ROWS_TO_A_MARK 4       /* of such a warp, since a release waits for its stores */
#define MOST_ROUNDER_WARPS 128 /* of a call */

#endif
