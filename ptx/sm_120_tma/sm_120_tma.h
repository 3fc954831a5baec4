/* The sm_120_tma family's kernels, for its PTX and its loader. */
#ifndef FP4_PTX_SM_120_TMA_H
#define FP4_PTX_SM_120_TMA_H

#include "ptx/persistent/arguments.h"

/* X(name, products, columns in a tile). Each takes both formats. */
#define SM120_TMA_SHAPES(X) X(plain, 1, 128) X(gated, 2, 64)

#define SM120_TMA_TOKENS 128
#define SM120_TMA_SHARED_BYTES 78848
#define MULTIPLIER_WARPS 8
#define FIXED_WARPS 10 /* those, the scheduler and the loader. A scale warp may follow for each operand */
#define MAX_SCALE_TURNS 2

#endif
