/* The wide kernels, and the kernel that arranges their tokens. */
#ifndef FP4_PTX_EXPERTS_WIDE_H
#define FP4_PTX_EXPERTS_WIDE_H

#include "ptx/frame/tensor_map.h"
#include "sides.h"

#include <stdbool.h>

/* X(name, weights, operands, consumer warpgroups, most tokens in a tile) */
#define WIDE_KERNELS(X)                                                                                                \
  X(nvfp4_bf16, TYPE_NVFP4, TYPE_BF16, 4, 128)                                                                         \
  X(mxfp4_bf16, TYPE_MXFP4, TYPE_BF16, 4, 128)                                                                         \
  X(nvfp4_f16, TYPE_NVFP4, TYPE_F16, 4, 128)                                                                           \
  X(nvfp4_bf16_m192, TYPE_NVFP4, TYPE_BF16, 3, 192)                                                                    \
  X(mxfp4_bf16_m192, TYPE_MXFP4, TYPE_BF16, 3, 192)

#define GROUP_POSITIONS 32
#define SLICE_COLUMNS 128

/* Shared memory. The stages of weights follow, and then the ring of tokens. */
#define SLICES_AHEAD 16
#define TILES_AHEAD 8
#define SHARED_SLICES 0
#define SHARED_TILES 768
#define SHARED_ROWS 1280
#define SHARED_STAGES 2048

/* A slice on its way. */
typedef struct SLICE {
  _Alignas(16) uint32_t codes;
  uint32_t scales, descriptor, unused;
  uint64_t full, empty;
} fp4_wide_slice;

/* A tile, or the piece of its K that one block has. */
typedef struct TILE {
  _Alignas(16) uint32_t tokens; /* 0 after the last */
  uint32_t slices, first_position, expert;
  uint32_t first_row, pieces, first_slice, number;
  uint32_t first_share, own_share, unused[2];
  uint64_t full, empty;
} fp4_wide_tile;

typedef struct WIDE {
  fp4_cuda_tensor_map codes[2];
  const int32_t *offsets; /* NULL for one expert that has all the rows */
  uint32_t m, experts;
  uint32_t most_octets, per_most_octets; /* eights of tokens in a tile, and 2^32 over that, rounded up */
  uint32_t position_tiles, slices;
  uint32_t most_tiles;                /* among which any are cut */
  uint32_t spare_slots;               /* for the sums of pieces of tiles */
  uint32_t least_stages, most_stages; /* in such a piece */
  uint32_t stages;                    /* in the ring of weights */
  uint32_t tokens_at, token_ring_bytes;
  fp4_sides_args sides;
  const void *x;
  const int32_t *row_index; /* or NULL */
  uint32_t x_row_chunks, warp_slot_bytes;
  uint32_t *turns, *counts;
  uint32_t *leaves_marks;      /* or NULL: for each block, an expert below which it has stored all its rows of c */
  const uint32_t *reads_marks; /* or NULL: those of the kernel before, whose c is x */
  float *slots;
  uint32_t x_rows, n, stores_plainly;
  uint32_t arranges;                   /* c is the next product's x, with zeros up to a whole slice */
  uint32_t stored_n, stored_positions; /* those included */
  fp4_finish_args finish;
} fp4_wide_args;

#define ARRANGE_THREADS 128

typedef struct ARRANGE {
  const void *a;
  int64_t pitch;
  const int32_t *row_index; /* or NULL */
  const int32_t *end;       /* of the rows that are used, or NULL */
  void *x;
  uint32_t *counts;
  uint32_t a_rows, x_rows, k, slices;
  uint32_t count_words;
  bool beside_sort; /* the kernel before only sorts, and all work before that has ended */
} fp4_arrange_args;

#endif
