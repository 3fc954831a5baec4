/* The Hopper family's tiles, shared-memory map and argument blocks, for both C and PTX. */
#ifndef FP4_PTX_SM_90_ARGUMENTS_H
#define FP4_PTX_SM_90_ARGUMENTS_H

#include "api/frame/arguments.h"
#include "ptx/frame/tensor_map.h"

/* X(mode's name, mode, weight rows, most tokens, steps in a batch, consumer warpgroups, registers at launch), mode by
 * mode */
// clang-format off
#define PRODUCT_KERNELS(X) \
  X(nvfp4_f16, MODE_NV_F16, 64, 160, 2, 2, 120) \
  X(nvfp4_f16, MODE_NV_F16, 128, 160, 2, 2, 152) \
  X(nvfp4_f16, MODE_NV_F16, 128, 256, 1, 2, 168) \
  X(nvfp4_f16, MODE_NV_F16, 192, 168, 1, 3, 128) \
  X(nvfp4_bf16, MODE_NV_BF16, 64, 160, 2, 2, 120) \
  X(nvfp4_bf16, MODE_NV_BF16, 128, 160, 2, 2, 152) \
  X(nvfp4_bf16, MODE_NV_BF16, 128, 256, 1, 2, 168) \
  X(nvfp4_bf16, MODE_NV_BF16, 192, 168, 1, 3, 128) \
  X(mxfp4_bf16, MODE_MX_BF16, 64, 160, 2, 2, 120) \
  X(mxfp4_bf16, MODE_MX_BF16, 128, 160, 2, 2, 152) \
  X(mxfp4_bf16, MODE_MX_BF16, 128, 256, 1, 2, 168) \
  X(mxfp4_bf16, MODE_MX_BF16, 192, 168, 1, 3, 128)
/* The same for those that read 16-bit rows themselves, one for each mode */
#define IN_PLACE_KERNELS(X) \
  X(in_place_nvfp4_f16, MODE_NV_F16, 128, 256, 1, 2, 168) \
  X(in_place_nvfp4_bf16, MODE_NV_BF16, 128, 256, 1, 2, 168) \
  X(in_place_mxfp4_bf16, MODE_MX_BF16, 128, 256, 1, 2, 168)
// clang-format on
#define KERNELS_PER_MODE 4
/* X(steps of each warp) */
#define PREPARE_KERNELS(X) X(1) X(2) X(4)
#define MOST_16_BIT_STEPS 2    /* the others read only FP4 */
#define ROUTED_PREPARE_STEPS 2 /* the one that can list segments */

#define MOST_PROBLEMS 16 /* in one launch */
#define MOST_RESULT_MAPS 8
#define PREPARE_THREADS 128
#define PREPARE_ROWS 8
#define PREPARE_REGISTERS 56
#define PRODUCER_REGISTERS 56
#define FEW_PRODUCER_REGISTERS 40 /* where the consumers need the others */
#define REST_REGISTERS 72

#define STEP_COLUMNS 64
#define STEP_BYTES 128 /* of one token */
#define STEPS_PER_WEIGHT_STAGE 4
#define GROUP_ROWS 64
#define GROUP_STAGE_BYTES 9216 /* 128 code bytes and 16 scale bytes for each row of a warpgroup */
#define BAND_TILES 8           /* as a rule */
#define PASS_TOKENS 32         /* that the epilogue takes at a time */

#define PORTER_TILE_ROWS 128    /* the one height that has a porter, and so can have assistants */
#define IN_PLACE_OWN_TOKENS 192 /* the one width that has a loop of its own */
#define ASSISTED_SUMS_AT 1024   /* after the flags */
#define LEAST_PAIRED_TOKENS 192 /* the narrowest tile that has code for pairs */

#define MAX_TOKEN_STAGES 12
#define MAX_WEIGHT_STAGES 4
#define MAX_8_BIT_WEIGHT_STAGES 6
#define MAX_ROUNDS 4 /* of passes, in a split */

#define SHARED_TOKENS_FULL 0
#define SHARED_TOKENS_EMPTY 96
#define SHARED_WEIGHTS_FULL 192
#define SHARED_WEIGHTS_EMPTY 288
#define SHARED_PARTIALS_FULL 384
#define SHARED_CLUSTER_IDLE 416
#define SHARED_CORNERS 1024
#define LEAST_CORNER_BYTES 1024 /* for each consumer warp's stores; twins have four times as much */
#define MOST_SHARED_BYTES 232448

#define MAPS_SCALES 2

/* What the tensor cores multiply. */
#define MODE_NV_F16 0
#define MODE_NV_BF16 1
#define MODE_MX_BF16 2

/* What the first kernel reads. */
#define READ_NVFP4 0
#define READ_MXFP4 1
#define READ_16_BIT 2
#define READ_AND_ROUND_MX 3 /* from bf16 */

/* An MoE call's token tiles: their count, and from SEGMENT_BYTES on {expert, first row, keep begin, keep end}. */
#define SEGMENT_BYTES 16

/* The weights that feed one half of each fragment: b and b2 where gated, else b's even and odd rows. */
typedef struct WEIGHTS {
  const void *codes, *scales;
  int64_t code_batch, scale_batch;
} fp4_sm90_weights;

typedef struct PROBLEM {
  uint32_t tile_begin, tile_end, row_tiles, token_tiles, tile_tokens;
  uint32_t rank_steps; /* of K, for each block of a cluster */
  uint32_t x_rows, m, n, k;
  uint32_t code_pitch, scale_pitch;
  /* UINT32_MAX over the tiles of a stack and of a band, and over the token tiles of the last band */
  uint32_t per_stack, per_band, per_last_band;
  uint32_t band_tiles, per_band_tiles;  /* token tiles that are walked together, to share weights in L2 */
  uint32_t turned_stores;               /* c is 16 bits wide, and its rows are whole, aligned runs of 8 columns */
  uint32_t first_row_tile;              /* not 0 only in the second of two problems that share one product */
  uint16_t result_map, deferred_tokens; /* where among the arguments the map of c lies, and its box; or 0 */
  _Alignas(16) fp4_sm90_weights sides[2];
  void *x; /* the prepared activations */
  fp4_finish_args finish;
} fp4_sm90_problem;

typedef struct SOURCE {
  fp4_input_args input;
  _Alignas(16) uint32_t warp_begin; /* in the first kernel's grid */
  uint32_t warps;
  uint32_t chunks, per_chunks;          /* the warps for 8 rows, and UINT32_MAX over them */
  uint32_t octets, per_octets, entries; /* the same for the rows of a batch entry, over 8 */
  void *x;
  uint32_t m, k, x_rows;
  const void *weights[2], *weight_scales[2]; /* to prefetch; the scales may be NULL */
  uint32_t weight_pitch, weight_scale_pitch, weight_rows, rank_steps;
} fp4_sm90_source;

/* What the first kernel leaves of x, as in rest.m4. */
#define REST_TILE_TOKENS 256 /* the one tile whose main loop leaves a warp the time */
#define MOST_FURTHER_SOURCES 3
#define SLAB_STEPS 8
#define REST_STEPS 4 /* that a warp holds at a time */
#define SLAB_COUNTS_AT 128
#define MOST_SLABS 1984
#define REST_COUNT_BYTES 8192 /* the tickets drawn, and a count for each slab and for 32 more */
typedef struct REST {
  _Alignas(16) uint32_t band_octets;
  uint32_t per_band_octets, band_slabs, per_band_slabs; /* each, and UINT32_MAX over it */
  uint32_t first_slab, reads_fp4, images_at, further_count;
  void *counts;
  fp4_sm90_source source;
  fp4_sm90_source further_sources[MOST_FURTHER_SOURCES]; /* of groups */
} fp4_sm90_rest;

/* The blocks of the 8-bit family that round rest.source, as in ptx/sm_90_eight/rounders.m4. */
typedef struct ROUNDERS {
  _Alignas(16) uint32_t blocks;
  uint32_t warps, slot_bytes;
  uint32_t first_row; /* UINT32_MAX where there are none */
  uint32_t *marks;
} fp4_sm90_rounders;

/* As in assist.m4. */
typedef struct ASSISTANCE {
  _Alignas(16) uint32_t tiles;
  uint32_t per_tiles; /* UINT32_MAX over those of the last wave */
  uint32_t first_tile, parts;
  uint32_t own_steps, part_steps; /* for each block of the tile's cluster, and for an assistant */
  void *flags;
} fp4_sm90_assistance;

typedef struct PRODUCT {
  fp4_cuda_tensor_map maps[4]; /* of each problem's rows if read in place; or of each side's codes, then scales */
  const void *segments;        /* MoE only */
  uint32_t tile_count, split, gated, code_layout, scale_layout, partials_at;
  uint32_t token_stages, token_step_bytes, weight_stages, weights_at;
  uint32_t short_blocks, short_tiles; /* that many blocks share the first that many tiles; the others share the rest */
  uint32_t evict_weights;             /* from L2 first */
  uint32_t rest_tickets;              /* 0 where the first kernel writes all of x */
  uint32_t deferring_from;            /* results go by the porter from the wave that ends with this many tiles; or 0 */
  uint32_t pieces;                    /* that the short blocks take as assistants */
  uint32_t writers;                   /* the short blocks, if they write the rest and have no tiles */
  uint32_t pair;                      /* the blocks that share their tokens: 1 or 2 */
  uint32_t constant_weights;          /* so that they need not wait for the kernel before */
  uint32_t maps_codes;                /* not 0 where `maps` describes the codes; MAPS_SCALES, their scales too */
  _Alignas(16) fp4_sm90_problem problems[MOST_PROBLEMS];
  fp4_sm90_assistance assistance;
  fp4_sm90_rest rest;
  fp4_sm90_rounders rounders;
  fp4_cuda_tensor_map result_maps[MOST_RESULT_MAPS]; /* kernels that read in place end sooner, and use `maps` */
} fp4_sm90_product_args;

typedef struct PREPARE {
  const int32_t *offsets;
  void *segments;
  uint32_t read, experts, tile_tokens, segment_room;
  uint8_t grouped, constant_weights;
  _Alignas(8) uint32_t sides;
  uint32_t split, step_blocks;
  uint32_t per_split; /* 2^31 over it, rounded up */
  uint32_t count_bytes;
  void *counts;                                   /* to clear */
  _Alignas(16) uint32_t warp_ends[MOST_PROBLEMS]; /* of each group but the last, and then UINT32_MAX */
  fp4_sm90_source sources[MOST_PROBLEMS];
} fp4_sm90_prepare_args;

#endif
