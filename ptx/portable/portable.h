/* The portable family's kernels, for its PTX and its loader. */
#ifndef FP4_PTX_PORTABLE_H
#define FP4_PTX_PORTABLE_H

#include "ptx/tiled/arguments.h"

#define PORTABLE_SLICE_K 64

/* X(arithmetic, tokens, weight rows, warps along tokens, rows and k, stages, shared bytes, blocks on an SM,
 * slices of a stage for each warp, tokens in a run). The arithmetic is f16, bf16, or split: f16 activations as two bf16
 * terms. For FP8 weights it has a prefix. The plain kernel takes both types of 16-bit weights. */
// clang-format off
#define PORTABLE_KERNELS(X)                                                                                            \
  X(bf16, 128, 128, 1, 4, 1, 2, 97792, 2, 2, 16)                                                                       \
  X(bf16, 96, 128, 1, 4, 1, 3, 113664, 2, 2, 16)                                                                       \
  X(bf16, 64, 128, 1, 4, 1, 4, 64000, 3, 1, 8)                                                                         \
  X(bf16, 48, 128, 1, 4, 1, 3, 76032, 3, 2, 8)                                                                         \
  X(bf16, 48, 64, 1, 2, 4, 3, 106752, 1, 1, 8)                                                                         \
  X(bf16, 32, 128, 1, 4, 1, 2, 47104, 4, 2, 8)                                                                         \
  X(bf16, 32, 64, 1, 2, 4, 3, 81920, 2, 1, 8)                                                                          \
  X(bf16, 16, 128, 1, 4, 1, 3, 50944, 4, 2, 8)                                                                         \
  X(bf16, 16, 64, 1, 2, 2, 3, 57088, 4, 2, 8)                                                                          \
  X(f16, 128, 128, 1, 4, 1, 2, 97792, 2, 2, 16)                                                                        \
  X(f16, 96, 128, 1, 4, 1, 3, 113664, 2, 2, 16)                                                                        \
  X(f16, 64, 128, 1, 4, 1, 4, 64000, 3, 1, 8)                                                                          \
  X(f16, 48, 128, 1, 4, 1, 3, 76032, 3, 2, 8)                                                                          \
  X(f16, 48, 64, 1, 2, 4, 3, 106752, 1, 1, 8)                                                                          \
  X(f16, 32, 128, 1, 4, 1, 2, 47104, 4, 2, 8)                                                                          \
  X(f16, 32, 64, 1, 2, 4, 3, 81920, 2, 1, 8)                                                                           \
  X(f16, 16, 128, 1, 4, 1, 3, 50944, 4, 2, 8)                                                                          \
  X(f16, 16, 64, 1, 2, 2, 3, 57088, 4, 2, 8)                                                                           \
  X(split, 32, 128, 1, 4, 1, 4, 47104, 3, 1, 8)                                                                        \
  X(plain, 64, 128, 1, 4, 1, 3, 78336, 2, 1, 16)                                                                       \
  X(fp8_bf16, 64, 128, 1, 4, 1, 3, 64000, 2, 1, 16)                                                                    \
  X(fp8_split, 32, 128, 1, 4, 1, 3, 51200, 2, 1, 8)
// clang-format on

#endif
