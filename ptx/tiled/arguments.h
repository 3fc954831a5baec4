/* The argument block of the tiled mma.sync kernels, which the portable and sm_120 families share. */
#ifndef FP4_PTX_TILED_ARGUMENTS_H
#define FP4_PTX_TILED_ARGUMENTS_H

#include "api/frame/arguments.h"

#define TILE_LEAST_STAGES 2    /* and one more where a family reads ahead */
#define TILE_WALKING_TOKENS 16 /* a kernel of no more can give a block several column tiles */
#define TILE_MOST_PROBLEMS 64  /* in one launch */
#define TILE_SHARE_UNIT 256    /* a part's share of K starts a tile of every scale layout */

/* A block of the kernel that adds up the parts. */
#define REDUCE_TOKENS 4
#define REDUCE_COLUMNS 128
#define REDUCE_THREADS 128

typedef struct PROBLEM {
  fp4_view_args a, b, b2; /* b's alignments hold for b2 as well */
  uint32_t m, n, k, a_rows;
  uint32_t c_quads; /* whether each four outputs of a row are one aligned vector */
  uint32_t token_tiles, column_tiles;
  uint32_t tile_tokens;          /* the most that a block takes */
  uint32_t first_tile, end_tile; /* its thread blocks in the launch */
  fp4_finish_args finish;
} fp4_tile_problem;

/* The columns from first_column on take K in parts. Their blocks come last in the grid, a part after another, and leave
 * float32 sums in `sums`. A row holds b's columns, padded to four, and then b2's. Strides are in bytes. */
typedef struct PARTS {
  float *sums;
  uint32_t first_block; /* past the grid where K is whole */
  uint32_t blocks_each;
  uint32_t first_column, column_tiles;
  uint32_t count, k_share;
  uint32_t part_stride, entry_stride, row_stride, side_stride;
} fp4_tile_parts;

typedef struct TILE_ARGS {
  const fp4_tile_problem *groups;     /* grouped: a table on the device, in place of `problem` */
  const int32_t *offsets, *row_index; /* MoE only */
  uint32_t count;                     /* of groups or experts */
  uint32_t gated, format;
  uint32_t shallow; /* use the fewest stages, and that much less shared memory */
  uint32_t walk;    /* the column tiles that a block takes in turn, and that the problem counts as one */
  fp4_tile_parts parts;
  fp4_tile_problem problem;
} fp4_tile_args;

#endif
