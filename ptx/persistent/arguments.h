/* The argument block of the persistent TMA kernels, which the sm_100 and sm_120_tma families share. */
#ifndef FP4_PTX_PERSISTENT_ARGUMENTS_H
#define FP4_PTX_PERSISTENT_ARGUMENTS_H

#include "api/frame/arguments.h"
#include "ptx/frame/tensor_map.h"

/* What the CTAs of a cluster do together. */
#define TEAM_SOLO 0    /* nothing: there is no cluster */
#define TEAM_TOKENS 1  /* two take the same tokens, by multicast, and neighbouring weights */
#define TEAM_WEIGHTS 2 /* two take the same weights, by multicast, and neighbouring tokens */
#define TEAM_SPLIT 3   /* two or four take parts of one tile's K */

#define STEP_K 256         /* the values of K in a stage */
#define STEP_K_MXFP8 128   /* with MXFP8 tokens, which only sm_100 takes; the stage has as many bytes */
#define PANEL_ROWS 128     /* the rows whose scales move together */
#define CONTROL_BYTES 1024 /* of shared memory, after the stages */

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
} fp4_persistent_operand;

/* What the scheduler copies to shared memory with each tile. */
typedef struct FACTS {
  _Alignas(128) fp4_persistent_operand operands[3];
  uint32_t m, n, k, batch;
} fp4_persistent_facts;

typedef struct PROBLEM {
  fp4_cuda_tensor_map maps[3];
  fp4_persistent_facts facts;
  fp4_finish_args finish;
} fp4_persistent_problem;

/* A kernel that splits K declares only the first problem. */
typedef struct JOB {
  const fp4_persistent_problem *table; /* in the workspace, where `problems` is too short; else NULL */
  const int32_t *offsets;
  uint32_t segments; /* experts, or else problems */
  uint32_t token_scale_layout, weight_scale_layout, weight_layout;
  /* Panels of scales that the scale warps bring in each step: the tokens', and those together with the weights'. */
  uint32_t staged_token_panels, staged_panels;
  uint32_t scale_turns; /* the warps that take turns at each panel */
  uint32_t block_shift; /* 4 for NVFP4, 5 for MXFP4 */
  uint32_t step_k;
  uint32_t starts_early; /* whether the preceding kernel may still be running */
  fp4_persistent_problem problems[INLINE_PROBLEMS];
} fp4_persistent_job;

#endif
