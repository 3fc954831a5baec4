/* The host side of the tiled mma.sync kernels (ptx/tiled), which the portable and sm_120 families share. */
#ifndef FP4_CUDA_TILES_H
#define FP4_CUDA_TILES_H

#include "loader/cuda/family.h"

typedef struct fp4_tile_shape {
  int kind;         /* the family's own: which types the kernel multiplies */
  int tokens, rows; /* of activations and of weights */
  int token_warps, row_warps;
  int slices; /* teams of those warps, which share out each stage's k */
  int stages;
  int shared_bytes;
  int resident; /* the blocks that an SM's registers hold */
} fp4_tile_shape;

/* The fp4_cuda_kernel of a shape. */
#define FP4_TILE_KERNEL(prefix, tokens, rows, token_warps, row_warps, slices, stages, shared_bytes, resident)          \
  { prefix "_" #tokens "x" #rows, 32 * (token_warps) * (row_warps) * (slices), shared_bytes }

/* What one stage of a tile costs, in microseconds. */
typedef struct fp4_tile_costs {
  float busy;   /* the SM's time, where other blocks fill every wait */
  float serial; /* from barrier to barrier, for a block that has the SM to itself */
  float fetch;  /* for one SM's share of L2 to deliver it; 0 where that never sets the pace */
} fp4_tile_costs;

typedef struct fp4_tile_family {
  const fp4_tile_shape *shapes;
  int shape_count;
  int slice_k;
  int token_bytes; /* of one token in a slice */
  fp4_tile_costs (*stage_costs)(const fp4_tile_shape *shape, const fp4_cuda_gpu *gpu);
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

size_t fp4_tiles_workspace(const fp4_job *job, const fp4_cuda_gpu *gpu);
fp4_status fp4_tiles_launch(const fp4_tile_family *family, const fp4_cuda_call *call, const fp4_job *job, int kernel);

#endif
