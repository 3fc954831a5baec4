/* The wide kernels, and the kernel that arranges their tokens. */
#ifndef FP4_PTX_EXPERTS_WIDE_H
#define FP4_PTX_EXPERTS_WIDE_H

#include "ptx/frame/tensor_map.h"
#include "ptx/utility/routes.h"
#include "sides.h"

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
#define SHARED_TURNS 640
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
  _Alignas(16) uint32_t tokens; /* 0 after a product's last, and `slices` then says whether another follows */
  uint32_t slices, first_position, expert;
  uint32_t first_row, pieces, first_slice, number;
  uint32_t first_share, own_share, product, unused;
  uint64_t full, empty;
} fp4_wide_tile;

/* Where a layer's blocks count their turns, the bits from here on count the blocks that have begun. */
#define TURN_BITS 22

/* What a block knows of the turns. */
typedef struct TURNS {
  uint32_t cut, share; /* the tiles that are cut, and their stages in a turn */
  uint32_t offset;     /* from the counter to the turn within the product */
  uint32_t ticket;     /* how many blocks had begun before this one */
  uint32_t begun;      /* and when the first product's turns ran out */
} fp4_wide_turns;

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
  uint32_t goes_outwards;             /* 1 where K passes from its middle */
  uint32_t tokens_at, token_ring_bytes;
  fp4_sides_args sides;
  const void *x;
  const int32_t *row_index; /* or NULL */
  uint32_t x_row_chunks, warp_slot_bytes;
  uint32_t *turns, *counts;
  uint32_t *marks; /* in a layer, for each ticket: an expert below which its block has stored all its hidden rows */
  float *slots;
  uint32_t x_rows, n, stores_plainly;
  uint32_t keeps_c;                    /* in L2 */
  uint32_t arranges;                   /* a second product follows, whose x is c with zeros up to a whole slice */
  uint32_t stored_n, stored_positions; /* those included */
  fp4_finish_args finish;
} fp4_wide_args;

typedef struct WIDE_CALL {
  fp4_wide_args products[2];
} fp4_wide_call_args;

#define ARRANGE_THREADS 128

typedef struct ARRANGE {
  fp4_route_arguments sort;
  const void *a;
  int64_t pitch;
  const int32_t *row_index; /* or NULL */
  const int32_t *end;       /* of the rows that are used, or NULL */
  void *x;
  uint32_t *counts;
  uint32_t a_rows, x_rows, k, slices;
  uint32_t count_words;
  uint32_t sorting_blocks; /* the first, if any */
} fp4_arrange_args;

typedef struct LAYER_SUM {
  fp4_sum_arguments sum;
  void *hidden;
  uint32_t hidden_lines;
} fp4_layer_sum_args;

#endif
