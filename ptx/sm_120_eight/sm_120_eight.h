/* The sm_120_eight family's kernels, for its PTX and its loader. */
#ifndef FP4_PTX_SM_120_EIGHT_H
#define FP4_PTX_SM_120_EIGHT_H

#include "ptx/tiled/arguments.h"

#define SM120_EIGHT_SLICE_K 128

/* X(tokens, weight rows, warps along tokens, rows and k, stages, shared bytes, blocks on an SM) */
// clang-format off
#define SM120_EIGHT_KERNELS(X)                                                                                         \
  X(128, 128, 2, 4, 1, 3, 95744, 1)                                                                                    \
  X(64, 128, 2, 4, 1, 5, 98560, 1)                                                                                     \
  X(64, 64, 2, 2, 1, 3, 48128, 2)
// clang-format on

#endif
