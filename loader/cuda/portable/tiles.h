/* The host side of the tiled mma.sync kernels (ptx/tiled), which the portable and sm_120 families share. */
#ifndef FP4_CUDA_TILES_H
#define FP4_CUDA_TILES_H

#include "loader/cuda/family.h"
#include "ptx/tiled/arguments.h"

typedef struct fp4_tile_shape {
  int kind;         /* the family's own: which types the kernel multiplies */
  int tokens, rows; /* of activations and of weights */
  int token_warps, row_warps;
  int slices; /* teams of those warps, which share out each stage's k */
  int stages;
  int shared_bytes;
  int resident; /* the blocks that an SM's registers hold */
  int depth;    /* the slices of a stage that each team takes */
  int run;      /* a block multiplies its tokens in runs of so many, and skips the empty ones */
} fp4_tile_shape;

/* The fp4_cuda_kernel of a shape. */
#define FP4_TILE_KERNEL(prefix, tokens, rows, token_warps, row_warps, slices, stages, shared_bytes, ...)               \
  { prefix "_" #tokens "x" #rows, 32 * (token_warps) * (row_warps) * (slices), shared_bytes }

/* A family's last kernel. */
#define FP4_TILE_REDUCE_KERNEL(prefix)                                                                                 \
  { prefix "_reduce", REDUCE_THREADS, sizeof(fp4_tile_problem) }

/* Places in fp4_cuda_choice.detail: a block's share of K, or 0 for all of it; and the first columns, a whole number of
 * tiles, that take all of K even so; and the column tiles that a block takes in turn. */
enum { FP4_TILES_K_SHARE, FP4_TILES_WHOLE_COLUMNS, FP4_TILES_WALK };

/* What one stage of a tile costs, in microseconds. */
typedef struct fp4_tile_costs {
  float busy;   /* the SM's time, where other blocks fill every wait */
  float serial; /* from barrier to barrier, for a block that has the SM to itself */
  float fetch;  /* for one SM's share of L2 to deliver it; 0 where that never sets the pace */
} fp4_tile_costs;

typedef struct fp4_tile_family {
  const fp4_tile_shape *shapes;
  int shape_count;
  int reduce_kernel;
  int slice_k;
  int token_bytes;  /* of one token in a slice */
  bool reads_ahead; /* as in ptx/tiled/kernel.m4 */
  /* For a block that multiplies so many tokens. */
  fp4_tile_costs (*stage_costs)(const fp4_tile_shape *shape, float tokens, const fp4_cuda_gpu *gpu);
} fp4_tile_family;

/* How a shape runs on a device. */
typedef struct fp4_tile_fit {
  int stages, shared_bytes;
  int resident; /* blocks on an SM; 0 where the shape does not fit */
} fp4_tile_fit;

fp4_tile_fit fp4_tiles_fit(const fp4_tile_family *family, const fp4_tile_shape *shape, const fp4_cuda_gpu *gpu);

/* fp4_cuda_family.choose, among the shapes of the needed kind that fit the device. */
bool fp4_tiles_choose(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, int kind, int kernel,
                      fp4_cuda_choice *choice);

/* The choice to launch: where the workspace has no room for its parts, the best one that has. */
fp4_cuda_choice fp4_tiles_settle(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu,
                                 const fp4_cuda_choice *choice);

/* The tokens of each block, where m are shared out evenly in whole runs. */
static inline int64_t fp4_tiles_even_share(const fp4_tile_shape *shape, int64_t m) {
  return fp4_round_up(fp4_ceil_div(m, fp4_ceil_div(m, shape->tokens)), shape->run);
}

static inline int64_t fp4_tiles_part_row_bytes(const fp4_job *job, int64_t whole_columns) {
  return fp4_round_up(job->gemm.n - whole_columns, 4) * (int64_t)sizeof(float) << job->gated;
}

size_t fp4_tiles_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu);
fp4_status fp4_tiles_launch(const fp4_tile_family *family, const fp4_cuda_call *call, const fp4_job *job,
                            const fp4_cuda_choice *choice);

#endif
