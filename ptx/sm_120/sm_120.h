/* The sm_120 family's kernels, for its PTX and its loader. */
#ifndef FP4_PTX_SM_120_H
#define FP4_PTX_SM_120_H

#include "ptx/tiled/arguments.h"

#define SM120_SLICE_K 128

/* X(format, tokens, weight rows, warps along tokens, rows and k, stages, shared bytes, blocks on an SM) */
// clang-format off
#define SM120_KERNELS(X)                                                                                               \
  X(nvfp4, 128, 128, 2, 4, 1, 4, 87552, 1)                                                                             \
  X(nvfp4, 64, 128, 2, 4, 1, 5, 78080, 1)                                                                              \
  X(nvfp4, 64, 64, 2, 2, 1, 4, 44032, 2)                                                                               \
  X(nvfp4, 32, 64, 1, 4, 1, 5, 39296, 2)                                                                               \
  X(mxfp4, 128, 128, 2, 4, 1, 4, 87552, 1)                                                                             \
  X(mxfp4, 64, 128, 2, 4, 1, 5, 78080, 1)                                                                              \
  X(mxfp4, 64, 64, 2, 2, 1, 4, 44032, 2)                                                                               \
  X(mxfp4, 32, 64, 1, 4, 1, 5, 39296, 2)
// clang-format on

#endif
