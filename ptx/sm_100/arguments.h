/* The kernels of the sm_100 family and their argument blocks, for C and for PTX. */
#ifndef FP4_PTX_SM_100_ARGUMENTS_H
#define FP4_PTX_SM_100_ARGUMENTS_H

#include "ptx/common/epilogue.h"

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
#define PREPARE_THREADS 256
#define UPLOAD_THREADS 256

/* A scale warp's widest load; the numbers are bytes. Pairs and steps are for linear scales only. */
#define ACCESS_BYTE 1
#define ACCESS_PAIR 2
#define ACCESS_WORD 4
#define ACCESS_STEP 8 /* all of a row's scales for one stage: 8 or 16 bytes */

#define OPERAND_SCALES 0
#define OPERAND_SCALE_PITCH 8
#define OPERAND_SCALE_ENTRY_STRIDE 16
#define OPERAND_GLOBAL_PTR 24
#define OPERAND_BIAS 32
#define OPERAND_BIAS_ENTRY_STRIDE 40
#define OPERAND_GLOBAL 48
#define OPERAND_BIAS_STRIDE 52
#define OPERAND_ENTRY_MASK 56
#define OPERAND_BIAS_TYPE 60
#define OPERAND_ACCESS 62
#define OPERAND_BYTES 64

#define FACTS_OPERANDS 0
#define FACTS_RESULT 192
#define FACTS_RESULT_ROW_STRIDE 200
#define FACTS_RESULT_ENTRY_STRIDE 208
#define FACTS_M 216
#define FACTS_N 220
#define FACTS_K 224
#define FACTS_BATCH 228
#define FACTS_BYTES 256

#define SOURCE_DATA 0
#define SOURCE_ROW_STRIDE 8
#define SOURCE_ENTRY_STRIDE 16
#define SOURCE_SCALES 24
#define SOURCE_SCALE_PITCH 32
#define SOURCE_CODES 40
#define SOURCE_CODE_PITCH 48
#define SOURCE_ENTRIES 52

#define MAP_BYTES 128
#define PROBLEM_MAPS 0
#define PROBLEM_FACTS 384
#define PROBLEM_SOURCE 640
#define PROBLEM_BYTES 768

#define INLINE_PROBLEMS 8
#define JOB_GATE 0
#define JOB_TABLE 16
#define JOB_OFFSETS 24
#define JOB_ROW_INDEX 32
#define JOB_SOURCE_ROWS 40
#define JOB_SOURCE_TYPE 44
#define JOB_RULE 48
#define JOB_PROBLEM_COUNT 52
#define JOB_SEGMENTS 56
#define JOB_RESULT_TYPE 60
#define JOB_TOKEN_SCALE_LAYOUT 64
#define JOB_WEIGHT_SCALE_LAYOUT 68
#define JOB_WEIGHT_LAYOUT 72
#define JOB_STAGED_TOKEN_PANELS 76
#define JOB_STAGED_PANELS 80
#define JOB_SCALE_TURNS 84
#define JOB_BLOCK_SHIFT 88
#define JOB_STARTS_EARLY 92
#define JOB_PROBLEMS 128

#define UPLOAD_CAPACITY 32
#define UPLOAD_TO 0
#define UPLOAD_COUNT 8
#define UPLOAD_PROBLEMS 128

#ifndef __ASSEMBLER__
#include "ptx/common/tensor_map.h"

/* Tokens, weights or second weights. An entry is one of a batch, or an expert. */
typedef struct fp4_sm100_operand {
  const void *scales;
  int64_t scale_pitch; /* as ptx/common/layout.m4 takes it */
  int64_t scale_entry_stride;
  const float *global_ptr;
  const void *bias;
  int64_t bias_entry_stride;
  float global;
  int32_t bias_stride;
  uint32_t entry_mask; /* 0 where every entry has the same codes, else all ones */
  uint16_t bias_type;
  uint16_t access;
} fp4_sm100_operand;

/* What the scheduler copies to shared memory with each tile. */
typedef struct fp4_sm100_facts {
  _Alignas(FACTS_BYTES / 2) fp4_sm100_operand operands[3];
  const void *result;
  int64_t result_row_stride, result_entry_stride;
  uint32_t m, n, k, batch;
} fp4_sm100_facts;

/* What the first kernel reads, and where it writes codes. It writes scales where the token operand has them. */
typedef struct fp4_sm100_source {
  const void *data;
  int64_t row_stride, entry_stride;
  const void *scales;
  int64_t scale_pitch;
  void *codes;
  uint32_t code_pitch, entries;
} fp4_sm100_source;

typedef struct fp4_sm100_problem {
  fp4_cuda_tensor_map maps[3];
  fp4_sm100_facts facts;
  fp4_sm100_source source;
} fp4_sm100_problem;

/* The block of the products and of the first kernels. A kernel that splits K declares only the first problem. */
typedef struct fp4_sm100_job {
  fp4_gate_args gate;
  const fp4_sm100_problem *table; /* in the workspace, where `problems` is too short; else NULL */
  const int32_t *offsets, *row_index;
  uint32_t source_rows, source_type, rule;
  uint32_t problem_count;
  uint32_t segments; /* experts, or else problems */
  uint32_t result_type;
  uint32_t token_scale_layout, weight_scale_layout, weight_layout;
  /* Panels of scales that the scale warps bring in each step: the tokens', and those together with the weights'. */
  uint32_t staged_token_panels, staged_panels;
  uint32_t scale_turns;  /* the warps that take turns at each panel */
  uint32_t block_shift;  /* 4 for NVFP4, 5 for MXFP4 */
  uint32_t starts_early; /* whether the preceding kernel may still be running */
  fp4_sm100_problem problems[INLINE_PROBLEMS];
} fp4_sm100_job;

typedef struct fp4_sm100_upload {
  fp4_sm100_problem *to;
  uint32_t count;
  fp4_sm100_problem problems[UPLOAD_CAPACITY];
} fp4_sm100_upload;

ASSERT_OFFSET(fp4_sm100_operand, scales, OPERAND_SCALES);
ASSERT_OFFSET(fp4_sm100_operand, scale_pitch, OPERAND_SCALE_PITCH);
ASSERT_OFFSET(fp4_sm100_operand, scale_entry_stride, OPERAND_SCALE_ENTRY_STRIDE);
ASSERT_OFFSET(fp4_sm100_operand, global_ptr, OPERAND_GLOBAL_PTR);
ASSERT_OFFSET(fp4_sm100_operand, bias, OPERAND_BIAS);
ASSERT_OFFSET(fp4_sm100_operand, bias_entry_stride, OPERAND_BIAS_ENTRY_STRIDE);
ASSERT_OFFSET(fp4_sm100_operand, global, OPERAND_GLOBAL);
ASSERT_OFFSET(fp4_sm100_operand, bias_stride, OPERAND_BIAS_STRIDE);
ASSERT_OFFSET(fp4_sm100_operand, entry_mask, OPERAND_ENTRY_MASK);
ASSERT_OFFSET(fp4_sm100_operand, bias_type, OPERAND_BIAS_TYPE);
ASSERT_OFFSET(fp4_sm100_operand, access, OPERAND_ACCESS);
_Static_assert(sizeof(fp4_sm100_operand) == OPERAND_BYTES, "operand size");

ASSERT_OFFSET(fp4_sm100_facts, operands, FACTS_OPERANDS);
ASSERT_OFFSET(fp4_sm100_facts, result, FACTS_RESULT);
ASSERT_OFFSET(fp4_sm100_facts, result_row_stride, FACTS_RESULT_ROW_STRIDE);
ASSERT_OFFSET(fp4_sm100_facts, result_entry_stride, FACTS_RESULT_ENTRY_STRIDE);
ASSERT_OFFSET(fp4_sm100_facts, m, FACTS_M);
ASSERT_OFFSET(fp4_sm100_facts, n, FACTS_N);
ASSERT_OFFSET(fp4_sm100_facts, k, FACTS_K);
ASSERT_OFFSET(fp4_sm100_facts, batch, FACTS_BATCH);
_Static_assert(sizeof(fp4_sm100_facts) == FACTS_BYTES, "facts size");

ASSERT_OFFSET(fp4_sm100_source, data, SOURCE_DATA);
ASSERT_OFFSET(fp4_sm100_source, row_stride, SOURCE_ROW_STRIDE);
ASSERT_OFFSET(fp4_sm100_source, entry_stride, SOURCE_ENTRY_STRIDE);
ASSERT_OFFSET(fp4_sm100_source, scales, SOURCE_SCALES);
ASSERT_OFFSET(fp4_sm100_source, scale_pitch, SOURCE_SCALE_PITCH);
ASSERT_OFFSET(fp4_sm100_source, codes, SOURCE_CODES);
ASSERT_OFFSET(fp4_sm100_source, code_pitch, SOURCE_CODE_PITCH);
ASSERT_OFFSET(fp4_sm100_source, entries, SOURCE_ENTRIES);

ASSERT_OFFSET(fp4_sm100_problem, maps, PROBLEM_MAPS);
ASSERT_OFFSET(fp4_sm100_problem, facts, PROBLEM_FACTS);
ASSERT_OFFSET(fp4_sm100_problem, source, PROBLEM_SOURCE);
_Static_assert(sizeof(fp4_sm100_problem) == PROBLEM_BYTES, "problem size");

ASSERT_OFFSET(fp4_sm100_job, gate, JOB_GATE);
ASSERT_OFFSET(fp4_sm100_job, table, JOB_TABLE);
ASSERT_OFFSET(fp4_sm100_job, offsets, JOB_OFFSETS);
ASSERT_OFFSET(fp4_sm100_job, row_index, JOB_ROW_INDEX);
ASSERT_OFFSET(fp4_sm100_job, source_rows, JOB_SOURCE_ROWS);
ASSERT_OFFSET(fp4_sm100_job, source_type, JOB_SOURCE_TYPE);
ASSERT_OFFSET(fp4_sm100_job, rule, JOB_RULE);
ASSERT_OFFSET(fp4_sm100_job, problem_count, JOB_PROBLEM_COUNT);
ASSERT_OFFSET(fp4_sm100_job, segments, JOB_SEGMENTS);
ASSERT_OFFSET(fp4_sm100_job, result_type, JOB_RESULT_TYPE);
ASSERT_OFFSET(fp4_sm100_job, token_scale_layout, JOB_TOKEN_SCALE_LAYOUT);
ASSERT_OFFSET(fp4_sm100_job, weight_scale_layout, JOB_WEIGHT_SCALE_LAYOUT);
ASSERT_OFFSET(fp4_sm100_job, weight_layout, JOB_WEIGHT_LAYOUT);
ASSERT_OFFSET(fp4_sm100_job, staged_token_panels, JOB_STAGED_TOKEN_PANELS);
ASSERT_OFFSET(fp4_sm100_job, staged_panels, JOB_STAGED_PANELS);
ASSERT_OFFSET(fp4_sm100_job, scale_turns, JOB_SCALE_TURNS);
ASSERT_OFFSET(fp4_sm100_job, block_shift, JOB_BLOCK_SHIFT);
ASSERT_OFFSET(fp4_sm100_job, starts_early, JOB_STARTS_EARLY);
ASSERT_OFFSET(fp4_sm100_job, problems, JOB_PROBLEMS);

ASSERT_OFFSET(fp4_sm100_upload, to, UPLOAD_TO);
ASSERT_OFFSET(fp4_sm100_upload, count, UPLOAD_COUNT);
ASSERT_OFFSET(fp4_sm100_upload, problems, UPLOAD_PROBLEMS);

_Static_assert(sizeof(fp4_cuda_tensor_map) == MAP_BYTES, "map size");
#endif

#endif
