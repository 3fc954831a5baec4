/* The portable family's kernels, for its PTX and its loader. */
#ifndef FP4_PTX_PORTABLE_H
#define FP4_PTX_PORTABLE_H

#include "ptx/tiled/arguments.h"

#define PORTABLE_SLICE_K 64

/* X(arithmetic, tokens, weight rows, warps along tokens, rows and k, stages, shared bytes, blocks on an SM).
 * The arithmetic is f16, bf16, or split: f16 activations as two bf16 terms. For FP8 weights it has a
 * prefix. The plain kernel takes both types of 16-bit weights. */
// clang-format off
#define PORTABLE_KERNELS(X)                                                                                            \
  X(f16, 64, 128, 1, 4, 1, 4, 62464, 3)                                                                                \
  X(bf16, 64, 128, 1, 4, 1, 4, 62464, 3)                                                                               \
  X(split, 32, 128, 1, 4, 1, 4, 45568, 3)                                                                              \
  X(plain, 64, 128, 1, 4, 1, 3, 78336, 2)                                                                              \
  X(fp8_bf16, 64, 128, 1, 4, 1, 3, 62464, 2)                                                                           \
  X(fp8_split, 32, 128, 1, 4, 1, 3, 49664, 2)                                                                          \
  X(f16, 128, 128, 1, 4, 2, 3, 137216, 1)                                                                              \
  X(f16, 32, 128, 1, 4, 1, 4, 45568, 3)                                                                                \
  X(f16, 32, 64, 1, 4, 1, 6, 44288, 4)                                                                                 \
  X(bf16, 128, 128, 1, 4, 2, 3, 137216, 1)                                                                             \
  X(bf16, 32, 128, 1, 4, 1, 4, 45568, 3)                                                                               \
  X(bf16, 32, 64, 1, 4, 1, 6, 44288, 4)
// clang-format on

#endif
