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

#endif
