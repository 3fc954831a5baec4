/* The sm_100 family's kernels, for its PTX and its loader. */
#ifndef FP4_PTX_SM_100_H
#define FP4_PTX_SM_100_H

#include "ptx/persistent/arguments.h"

/* X(name, products, tokens in a tile, team). Each takes both formats, and MXFP8 tokens. */
// clang-format off
#define SM100_SHAPES(X) \
  X(64, 1, 64, TEAM_SOLO) \
  X(128, 1, 128, TEAM_SOLO) \
  X(64_split, 1, 64, TEAM_SPLIT) \
  X(128_split, 1, 128, TEAM_SPLIT) \
  X(128_pair, 1, 128, TEAM_TOKENS) \
  X(192_pair, 1, 192, TEAM_TOKENS) \
  X(256_pair, 1, 256, TEAM_TOKENS) \
  X(gated_64, 2, 64, TEAM_SOLO) \
  X(gated_64_split, 2, 64, TEAM_SPLIT) \
  X(gated_128_split, 2, 128, TEAM_SPLIT) \
  X(gated_128_pair, 2, 128, TEAM_TOKENS) \
  X(gated_128_stack, 2, 128, TEAM_WEIGHTS)
// clang-format on

#define TILE_COLUMNS 128 /* the weight rows in a tile, which are columns of the result */

#define EPILOGUE_WARPS 8
#define FIXED_WARPS 11 /* those, the scheduler, the loader and the multiplier */
#define MAX_SCALE_WARPS 9
#define MAX_SCALE_TURNS 4
#define SM100_SHARED_BYTES 230400 /* this leaves an SM room for a block of the stage kernel */

#endif
