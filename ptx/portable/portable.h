/* The portable family's kernels, for its PTX and its loader. */
#ifndef FP4_PTX_PORTABLE_H
#define FP4_PTX_PORTABLE_H

#include "ptx/common/tile/args.h"

#define PORTABLE_STAGE_K 64

/* X(arithmetic, tokens, weight rows, warps along tokens, warps along rows, stages, shared bytes, blocks on an SM).
 * The arithmetic is f16, bf16, or split: f16 activations as two bf16 terms. */
// clang-format off
#define PORTABLE_KERNELS(X)                                                                                            \
  X(f16, 128, 128, 1, 4, 4, 96112, 2)                                                                                  \
  X(f16, 64, 128, 1, 4, 4, 62320, 3)                                                                                   \
  X(f16, 64, 64, 2, 2, 4, 48752, 4)                                                                                    \
  X(f16, 16, 64, 1, 4, 6, 31600, 6)                                                                                    \
  X(bf16, 128, 128, 1, 4, 4, 96112, 2)                                                                                 \
  X(bf16, 64, 128, 1, 4, 4, 62320, 3)                                                                                  \
  X(bf16, 64, 64, 2, 2, 4, 48752, 4)                                                                                   \
  X(bf16, 16, 64, 1, 4, 6, 31600, 6)                                                                                   \
  X(split, 32, 128, 1, 4, 4, 45424, 3)
// clang-format on

#endif
