/* The kernels, shared-memory map and argument block of Hopper's loop for some dozens of rows, for both C and PTX. */
#ifndef FP4_PTX_SM_90_MID_ARGUMENTS_H
#define FP4_PTX_SM_90_MID_ARGUMENTS_H

#include "api/frame/arguments.h"
#include "ptx/frame/tensor_map.h"

/* X(name, weight type, operand type, consumer warpgroups, fewest tokens, most tokens, quantises) */
#define MID_KERNELS(X)                                                                                                 \
  X(mid_nvfp4_bf16_m96, TYPE_NVFP4, TYPE_BF16, 4, 16, 96, 0)                                                           \
  X(mid_nvfp4_bf16_m192, TYPE_NVFP4, TYPE_BF16, 3, 104, 192, 0)                                                        \
  X(mid_nvfp4_f16_m96, TYPE_NVFP4, TYPE_F16, 4, 16, 96, 0)                                                             \
  X(mid_mxfp4_bf16_m96, TYPE_MXFP4, TYPE_BF16, 4, 16, 96, 0)                                                           \
  X(mid_mxfp4_bf16_m192, TYPE_MXFP4, TYPE_BF16, 3, 104, 192, 0)                                                        \
  X(mid_mxfp4_quantize_m64, TYPE_MXFP4, TYPE_BF16, 3, 16, 64, 1)

#define FINE_TOKENS 128     /* a tile's tokens are a multiple of 8 up to here, and then of 16 */
#define EVEN_RING_TOKENS 64 /* up to here their ring has whole stages */
#define GROUP_POSITIONS 32
#define GROUP_CODE_BYTES 8192 /* in a stage */
#define STAGE_COLUMNS 256
#define SLICE_COLUMNS 128
#define PANEL_COLUMNS 64
#define OCTET_BYTES 1024 /* 8 tokens of a panel */
#define PASS_TOKENS 16
#define PARCEL_BYTES 1024 /* a warp's sums of one pass */

#define TURNERS 3            /* warps, which share a warpgroup with the loader */
#define QUANTIZERS 8         /* or these, */
#define QUANTIZING_HELPERS 3 /* in so many warpgroups */

#define MOST_SLICES 16 /* on their way; each has these 8 bytes in turn: */
#define SHARED_LANDED 0
#define SHARED_FULL 128
#define SHARED_EMPTY 256
#define SHARED_SCALE_PLACES 512
#define SHARED_INBOXES 384 /* for each warp */
#define SHARED_ROUTES 640
#define SHARED_FIRSTS 2016 /* for each group */
#define SHARED_TOKENS 2048
#define MOST_SHARED_BYTES 232448

/* Offsets in shared memory. */
typedef struct RING {
  uint32_t start, end, step;
} fp4_mid_ring;

/* One side's codes or scales. */
typedef struct ROWS {
  const void *first;
  uint32_t pitch, positions;
} fp4_mid_rows;

typedef struct MID {
  uint32_t tokens;                  /* of a tile */
  uint32_t groups;                  /* of the full rounds, which come first; the others have one fewer */
  uint32_t fillers;                 /* the arrivals at the FULL of a stage's first slice; its second has one fewer */
  uint32_t rounds, full_rounds;     /* of a block */
  uint32_t share_positions;         /* of all its rounds */
  uint32_t team_shift;              /* log2 of a block's teams */
  uint32_t rank_stages, long_ranks; /* that many ranks take a stage more */
  uint32_t tokens_ahead, weights_ahead; /* in slices */
  uint32_t eager_slices;                /* whose weights are asked for before any have come */
  uint32_t scale_row_bytes;             /* in a box */
  uint8_t gathers_scales;
  uint8_t evicts_codes;
  uint8_t meets_first, meets_last; /* the cluster does, when parcels have room of their own, or lie over the rings */
  fp4_mid_ring token_ring, code_ring, scale_ring;
  fp4_mid_ring team_code_ring; /* as the first team steps through it */
  uint32_t swizzle;            /* the high word of wgmma's descriptors */
  uint32_t parts, per_parts;   /* the teams of a cluster, and (2^32 - 1) over that */
  uint32_t parcels_at, team_parcel_bytes;
  uint32_t stride_slices, stride_octets; /* from one octet of a quantiser to its next */
  uint32_t pair_carry;                   /* of the rule that it rounds by */
  uint32_t m, n, row_scales;
  uint32_t rows_apart;      /* from one position to the next: 1 with a gate, else 2 */
  uint8_t stores_pairs;     /* c is 16 bits wide, and its rows are whole, aligned pairs */
  uint8_t has_usual_finish; /* c has the tokens' type, and is plain and in pairs, or has the gate of SWIGLU alone */
  _Alignas(16) fp4_mid_rows code_rows[2];
  fp4_mid_rows scale_rows[2];
  fp4_finish_args finish;
  fp4_cuda_tensor_map token_map, codes[2], scales[2];
} fp4_mid_args;

#endif
