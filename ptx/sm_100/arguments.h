/* The kernels of the sm_100 family and their argument blocks, for C and for PTX. */
#ifndef FP4_PTX_SM_100_ARGUMENTS_H
#define FP4_PTX_SM_100_ARGUMENTS_H

#include "api/frame/arguments.h"
#include "ptx/frame/tensor_map.h"

/* What the CTAs of a cluster do together. */
#define TEAM_SOLO 0    /* nothing: there is no cluster */
#define TEAM_TOKENS 1  /* two take the same tokens, by multicast, and neighbouring weights */
#define TEAM_WEIGHTS 2 /* two take the same weights, by multicast, and neighbouring tokens */
#define TEAM_SPLIT 3   /* two or four take parts of one tile's K */

/* X(name, products, tokens in a tile, team). Each takes both formats. */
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
#define STEP_K 256       /* the values of K in a stage */
#define PANEL_ROWS 128   /* the rows whose scales move together */

#define EPILOGUE_WARPS 8
#define FIXED_WARPS 11 /* those, the scheduler, the loader and the multiplier */
#define MAX_SCALE_WARPS 9
#define MAX_SCALE_TURNS 4
#define SM100_SHARED_BYTES 231424

/* A scale warp's widest load; the numbers are bytes. Pairs and steps are for linear scales only. */
#define ACCESS_BYTE 1
#define ACCESS_PAIR 2
#define ACCESS_WORD 4
#define ACCESS_STEP 8 /* all of a row's scales for one stage: 8 or 16 bytes */

#define MAP_BYTES 128
#define INLINE_PROBLEMS 8

/* Tokens, weights or second weights. */
typedef struct OPERAND {
  const void *scales;
  int64_t scale_pitch, scale_entry_stride;
  uint32_t entry_mask; /* 0 where every entry has the same codes, else all ones */
  uint16_t access;
} fp4_sm100_operand;

/* What the scheduler copies to shared memory with each tile. */
typedef struct FACTS {
  _Alignas(128) fp4_sm100_operand operands[3];
  uint32_t m, n, k, batch;
} fp4_sm100_facts;

typedef struct PROBLEM {
  fp4_cuda_tensor_map maps[3];
  fp4_sm100_facts facts;
  fp4_finish_args finish;
} fp4_sm100_problem;

/* A kernel that splits K declares only the first problem. */
typedef struct JOB {
  const fp4_sm100_problem *table; /* in the workspace, where `problems` is too short; else NULL */
  const int32_t *offsets;
  uint32_t segments; /* experts, or else problems */
  uint32_t token_scale_layout, weight_scale_layout, weight_layout;
  /* Panels of scales that the scale warps bring in each step: the tokens', and those together with the weights'. */
  uint32_t staged_token_panels, staged_panels;
  uint32_t scale_turns;  /* the warps that take turns at each panel */
  uint32_t block_shift;  /* 4 for NVFP4, 5 for MXFP4 */
  uint32_t starts_early; /* whether the preceding kernel may still be running */
  fp4_sm100_problem problems[INLINE_PROBLEMS];
} fp4_sm100_job;

#endif
