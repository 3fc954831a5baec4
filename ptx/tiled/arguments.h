/* The argument block of the tiled mma.sync kernels, which the portable and sm_120 families share. */
#ifndef FP4_PTX_TILED_ARGUMENTS_H
#define FP4_PTX_TILED_ARGUMENTS_H

#include "api/frame/arguments.h"

#define TILE_LEAST_STAGES 3
#define TILE_MOST_PROBLEMS 64 /* in one launch */

typedef struct PROBLEM {
  fp4_view_args a, b, b2; /* b's alignments hold for b2 as well */
  uint32_t m, n, k, a_rows;
  uint32_t c_quads; /* whether each four outputs of a row are one aligned vector */
  uint32_t token_tiles, column_tiles;
  uint32_t first_tile, end_tile; /* its thread blocks in the launch */
  fp4_finish_args finish;
} fp4_tile_problem;

typedef struct TILE_ARGS {
  const fp4_tile_problem *groups;     /* grouped: a table on the device, in place of `problem` */
  const int32_t *offsets, *row_index; /* MoE only */
  uint32_t count;                     /* of groups or experts */
  uint32_t gated, format;
  uint32_t shallow; /* use TILE_LEAST_STAGES, and that much less shared memory */
  fp4_tile_problem problem;
} fp4_tile_args;

#endif
