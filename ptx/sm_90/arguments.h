/* The Hopper family's tiles, shared-memory map and argument blocks, for both C and PTX. */
#ifndef FP4_PTX_SM_90_ARGUMENTS_H
#define FP4_PTX_SM_90_ARGUMENTS_H

#include "ptx/common/epilogue.h"

/* X(mode's name, mode, weight rows, most tokens, steps in a batch, consumer warpgroups, registers at launch), mode by
 * mode */
// clang-format off
#define PRODUCT_KERNELS(X) \
  X(nvfp4_f16, MODE_NV_F16, 64, 128, 2, 2, 120) \
  X(nvfp4_f16, MODE_NV_F16, 128, 160, 2, 2, 152) \
  X(nvfp4_f16, MODE_NV_F16, 128, 256, 1, 2, 160) \
  X(nvfp4_f16, MODE_NV_F16, 192, 168, 1, 3, 128) \
  X(nvfp4_bf16, MODE_NV_BF16, 64, 128, 2, 2, 120) \
  X(nvfp4_bf16, MODE_NV_BF16, 128, 160, 2, 2, 152) \
  X(nvfp4_bf16, MODE_NV_BF16, 128, 256, 1, 2, 160) \
  X(nvfp4_bf16, MODE_NV_BF16, 192, 168, 1, 3, 128) \
  X(mxfp4_bf16, MODE_MX_BF16, 64, 128, 2, 2, 120) \
  X(mxfp4_bf16, MODE_MX_BF16, 128, 160, 2, 2, 152) \
  X(mxfp4_bf16, MODE_MX_BF16, 128, 256, 1, 2, 160) \
  X(mxfp4_bf16, MODE_MX_BF16, 192, 168, 1, 3, 128)
// clang-format on
#define KERNELS_PER_MODE 4
/* X(name, steps of each warp, registers, whether it takes the rest: see prepare.m4) */
#define PREPARE_KERNELS(X)                                                                                             \
  X(1, 1, PREPARE_REGISTERS, 0)                                                                                        \
  X(2, 2, PREPARE_REGISTERS, 0) X(4, 4, PREPARE_REGISTERS, 0) X(_rest, REST_STEPS, REST_REGISTERS, 1)
#define REST_STEPS 2
#define REST_REGISTERS 32
#define MOST_16_BIT_STEPS 2    /* the others read only FP4 */
#define ROUTED_PREPARE_STEPS 2 /* the one that can list segments */

#define MOST_PROBLEMS 16 /* in one launch */
#define PREPARE_THREADS 128
#define PREPARE_ROWS 8
#define PREPARE_REGISTERS 56
#define PRODUCER_REGISTERS 56

#define STEP_COLUMNS 64
#define STEP_BYTES 128 /* of one token */
#define STEPS_PER_WEIGHT_STAGE 4
#define GROUP_ROWS 64
#define GROUP_STAGE_BYTES 9216 /* 128 code bytes and 16 scale bytes for each row of a warpgroup */
#define BAND_TILES 8           /* token tiles that are walked together, to share weights in L2 */
#define PASS_TOKENS 32         /* that the epilogue takes at a time */

#define ASSISTED_TILE_TOKENS 160 /* the one tile that has code for assistants */
#define ASSISTED_SUMS_AT 256

#define MAX_TOKEN_STAGES 12
#define MAX_WEIGHT_STAGES 4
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

/* What the tensor cores multiply. */
#define MODE_NV_F16 0
#define MODE_NV_BF16 1
#define MODE_MX_BF16 2

/* What the first kernel reads. */
#define READ_NVFP4 0
#define READ_MXFP4 1
#define READ_16_BIT 2
#define READ_AND_ROUND_MX 3 /* from bf16 */
#define READ_AND_QUANTIZE_NV 4
#define READ_AND_QUANTIZE_MX 5 /* from f16 */

#define SIDE_CODES 0
#define SIDE_SCALES 8
#define SIDE_CODE_BATCH 16
#define SIDE_SCALE_BATCH 24
#define SIDE_BIAS 32
#define SIDE_BIAS_BATCH 40
#define SIDE_GLOBAL 48
#define SIDE_MULTIPLIER 56
#define SIDE_BIAS_STRIDE 60
#define SIDE_BYTES 64

#define PROBLEM_TILE_BEGIN 0
#define PROBLEM_TILE_END 4
#define PROBLEM_ROW_TILES 8
#define PROBLEM_TOKEN_TILES 12
#define PROBLEM_TILE_TOKENS 16
#define PROBLEM_RANK_STEPS 20
#define PROBLEM_X_ROWS 24
#define PROBLEM_M 28
#define PROBLEM_N 32
#define PROBLEM_K 36
#define PROBLEM_CODE_PITCH 40
#define PROBLEM_SCALE_PITCH 44
#define PROBLEM_PER_STACK 48
#define PROBLEM_PER_BAND 52
#define PROBLEM_PER_LAST_BAND 56
#define PROBLEM_SIDES 64
#define PROBLEM_C 192
#define PROBLEM_C_PITCH 200
#define PROBLEM_C_BATCH 208
#define PROBLEM_A_GLOBAL 216
#define PROBLEM_X 224
#define PROBLEM_A_MULTIPLIER 232
#define PROBLEM_BIAS_TYPES 236
#define PROBLEM_TURNED_STORES 238
#define PROBLEM_LOADS_FACTORS 239
#define PROBLEM_BYTES 240

/* An MoE call's token tiles: their count, and from SEGMENT_BYTES on {expert, first row, keep begin, keep end}. */
#define SEGMENT_BYTES 16

#define PRODUCT_GATE 0
#define PRODUCT_SEGMENTS 16
#define PRODUCT_TILE_COUNT 24
#define PRODUCT_SPLIT 28
#define PRODUCT_GATED 32
#define PRODUCT_CODE_LAYOUT 36
#define PRODUCT_SCALE_LAYOUT 40
#define PRODUCT_OUT_TYPE 44
#define PRODUCT_TOKEN_STAGES 48
#define PRODUCT_TOKEN_STEP_BYTES 52
#define PRODUCT_WEIGHT_STAGES 56
#define PRODUCT_WEIGHTS_AT 60
#define PRODUCT_PARTIALS_AT 64
#define PRODUCT_SHORT_BLOCKS 68
#define PRODUCT_SHORT_TILES 72
#define PRODUCT_EXPANSION_FACTOR 76
#define PRODUCT_EVICT_WEIGHTS 80
#define PRODUCT_EARLY_ROWS 84
#define PRODUCT_ASSISTANCE 88
#define PRODUCT_PROBLEMS 96

#define SOURCE_DATA 0
#define SOURCE_SCALES 8
#define SOURCE_PITCH 16
#define SOURCE_SCALE_PITCH 24
#define SOURCE_BATCH 32
#define SOURCE_SCALE_BATCH 40
#define SOURCE_GLOBAL_AT 48
#define SOURCE_X 56
#define SOURCE_GLOBAL 64
#define SOURCE_M 68
#define SOURCE_K 72
#define SOURCE_X_ROWS 76
#define SOURCE_WEIGHTS 80
#define SOURCE_WEIGHT_SCALES 96
#define SOURCE_WEIGHT_PITCH 112
#define SOURCE_WEIGHT_SCALE_PITCH 116
#define SOURCE_WEIGHT_ROWS 120
#define SOURCE_RANK_STEPS 124
#define SOURCE_BYTES 128

#define PREPARE_ROW_INDEX 0
#define PREPARE_OFFSETS 8
#define PREPARE_SEGMENTS 16
#define PREPARE_READ 24
#define PREPARE_IS_BF16 28
#define PREPARE_RULE 32
#define PREPARE_SCALE_LAYOUT 36
#define PREPARE_EXPERTS 40
#define PREPARE_A_ROWS 44
#define PREPARE_TILE_TOKENS 48
#define PREPARE_SEGMENT_ROOM 52
#define PREPARE_GROUPED 56
#define PREPARE_CONVERTING_ROWS 60
#define PREPARE_SIDES 64
#define PREPARE_SPLIT 68
#define PREPARE_STEP_BLOCKS 72
#define PREPARE_PER_SPLIT 76
#define PREPARE_COUNT 80
#define PREPARE_SOURCES 88

#ifndef __ASSEMBLER__
/* The weights that feed one half of each fragment: b and b2 where gated, else b's even and odd rows. */
typedef struct fp4_sm90_side {
  const void *codes, *scales;
  int64_t code_batch, scale_batch;
  const void *bias;
  int64_t bias_batch;
  const float *global;
  float multiplier;
  int32_t bias_stride;
} fp4_sm90_side;

typedef struct fp4_sm90_problem {
  uint32_t tile_begin, tile_end, row_tiles, token_tiles, tile_tokens;
  uint32_t rank_steps; /* of K, for each block of a cluster */
  uint32_t x_rows, m, n, k;
  uint32_t code_pitch, scale_pitch;
  /* UINT32_MAX over the tiles of a stack and of a band, and over the token tiles of the last band */
  uint32_t per_stack, per_band, per_last_band;
  fp4_sm90_side sides[2];
  const void *c;
  int64_t c_pitch, c_batch;
  const float *a_global;
  void *x; /* the prepared activations */
  float a_multiplier;
  uint8_t bias_types[2]; /* 0 where there is no bias */
  uint8_t turned_stores; /* c is 16 bits wide, and its rows are whole, aligned runs of 8 columns */
  uint8_t loads_factors; /* there is a bias or a global scale on the device */
} fp4_sm90_problem;

typedef struct fp4_sm90_product_args {
  fp4_gate_args gate;
  const void *segments; /* MoE only */
  uint32_t tile_count, split, gated, code_layout, scale_layout, out_type;
  uint32_t token_stages, token_step_bytes, weight_stages, weights_at, partials_at;
  uint32_t short_blocks, short_tiles; /* that many blocks share the first that many tiles; the others share the rest */
  float expansion_factor;
  uint32_t evict_weights; /* from L2 first */
  uint32_t early_rows;    /* of x, which were complete before the preceding kernel began */
  void *assistance;       /* makes the short blocks assistants, unless it is NULL */
  _Alignas(16) fp4_sm90_problem problems[MOST_PROBLEMS];
} fp4_sm90_product_args;

typedef struct fp4_sm90_source {
  const void *data, *scales;
  int64_t pitch, scale_pitch, batch, scale_batch;
  const float *global_at;
  void *x;
  float global;
  uint32_t m, k, x_rows;
  const void *weights[2], *weight_scales[2]; /* to prefetch; the scales may be NULL */
  uint32_t weight_pitch, weight_scale_pitch, weight_rows, rank_steps;
} fp4_sm90_source;

typedef struct fp4_sm90_prepare_args {
  const int32_t *row_index, *offsets;
  void *segments;
  uint32_t read, is_bf16, rule, scale_layout, experts, a_rows, tile_tokens, segment_room, grouped;
  uint32_t converting_rows; /* of blocks; the helpers follow, or the rest */
  uint32_t sides, split, step_blocks;
  uint32_t per_split; /* 2^31 over it, rounded up */
  void *count;        /* to clear, or NULL */
  fp4_sm90_source sources[MOST_PROBLEMS];
} fp4_sm90_prepare_args;

ASSERT_OFFSET(fp4_sm90_side, codes, SIDE_CODES);
ASSERT_OFFSET(fp4_sm90_side, scales, SIDE_SCALES);
ASSERT_OFFSET(fp4_sm90_side, code_batch, SIDE_CODE_BATCH);
ASSERT_OFFSET(fp4_sm90_side, scale_batch, SIDE_SCALE_BATCH);
ASSERT_OFFSET(fp4_sm90_side, bias, SIDE_BIAS);
ASSERT_OFFSET(fp4_sm90_side, bias_batch, SIDE_BIAS_BATCH);
ASSERT_OFFSET(fp4_sm90_side, global, SIDE_GLOBAL);
ASSERT_OFFSET(fp4_sm90_side, multiplier, SIDE_MULTIPLIER);
ASSERT_OFFSET(fp4_sm90_side, bias_stride, SIDE_BIAS_STRIDE);
ASSERT_OFFSET(fp4_sm90_problem, per_stack, PROBLEM_PER_STACK);
ASSERT_OFFSET(fp4_sm90_problem, per_band, PROBLEM_PER_BAND);
ASSERT_OFFSET(fp4_sm90_problem, per_last_band, PROBLEM_PER_LAST_BAND);
ASSERT_OFFSET(fp4_sm90_problem, sides, PROBLEM_SIDES);
ASSERT_OFFSET(fp4_sm90_problem, loads_factors, PROBLEM_LOADS_FACTORS);
ASSERT_OFFSET(fp4_sm90_problem, c, PROBLEM_C);
ASSERT_OFFSET(fp4_sm90_problem, c_pitch, PROBLEM_C_PITCH);
ASSERT_OFFSET(fp4_sm90_problem, c_batch, PROBLEM_C_BATCH);
ASSERT_OFFSET(fp4_sm90_problem, a_global, PROBLEM_A_GLOBAL);
ASSERT_OFFSET(fp4_sm90_problem, x, PROBLEM_X);
ASSERT_OFFSET(fp4_sm90_problem, x_rows, PROBLEM_X_ROWS);
ASSERT_OFFSET(fp4_sm90_problem, m, PROBLEM_M);
ASSERT_OFFSET(fp4_sm90_problem, n, PROBLEM_N);
ASSERT_OFFSET(fp4_sm90_problem, k, PROBLEM_K);
ASSERT_OFFSET(fp4_sm90_problem, code_pitch, PROBLEM_CODE_PITCH);
ASSERT_OFFSET(fp4_sm90_problem, scale_pitch, PROBLEM_SCALE_PITCH);
ASSERT_OFFSET(fp4_sm90_problem, tile_begin, PROBLEM_TILE_BEGIN);
ASSERT_OFFSET(fp4_sm90_problem, tile_end, PROBLEM_TILE_END);
ASSERT_OFFSET(fp4_sm90_problem, row_tiles, PROBLEM_ROW_TILES);
ASSERT_OFFSET(fp4_sm90_problem, token_tiles, PROBLEM_TOKEN_TILES);
ASSERT_OFFSET(fp4_sm90_problem, tile_tokens, PROBLEM_TILE_TOKENS);
ASSERT_OFFSET(fp4_sm90_problem, rank_steps, PROBLEM_RANK_STEPS);
ASSERT_OFFSET(fp4_sm90_problem, a_multiplier, PROBLEM_A_MULTIPLIER);
ASSERT_OFFSET(fp4_sm90_problem, bias_types, PROBLEM_BIAS_TYPES);
ASSERT_OFFSET(fp4_sm90_problem, turned_stores, PROBLEM_TURNED_STORES);
ASSERT_OFFSET(fp4_sm90_product_args, gate, PRODUCT_GATE);
ASSERT_OFFSET(fp4_sm90_product_args, segments, PRODUCT_SEGMENTS);
ASSERT_OFFSET(fp4_sm90_product_args, tile_count, PRODUCT_TILE_COUNT);
ASSERT_OFFSET(fp4_sm90_product_args, split, PRODUCT_SPLIT);
ASSERT_OFFSET(fp4_sm90_product_args, gated, PRODUCT_GATED);
ASSERT_OFFSET(fp4_sm90_product_args, code_layout, PRODUCT_CODE_LAYOUT);
ASSERT_OFFSET(fp4_sm90_product_args, scale_layout, PRODUCT_SCALE_LAYOUT);
ASSERT_OFFSET(fp4_sm90_product_args, out_type, PRODUCT_OUT_TYPE);
ASSERT_OFFSET(fp4_sm90_product_args, token_stages, PRODUCT_TOKEN_STAGES);
ASSERT_OFFSET(fp4_sm90_product_args, token_step_bytes, PRODUCT_TOKEN_STEP_BYTES);
ASSERT_OFFSET(fp4_sm90_product_args, weight_stages, PRODUCT_WEIGHT_STAGES);
ASSERT_OFFSET(fp4_sm90_product_args, weights_at, PRODUCT_WEIGHTS_AT);
ASSERT_OFFSET(fp4_sm90_product_args, partials_at, PRODUCT_PARTIALS_AT);
ASSERT_OFFSET(fp4_sm90_product_args, short_blocks, PRODUCT_SHORT_BLOCKS);
ASSERT_OFFSET(fp4_sm90_product_args, short_tiles, PRODUCT_SHORT_TILES);
ASSERT_OFFSET(fp4_sm90_product_args, expansion_factor, PRODUCT_EXPANSION_FACTOR);
ASSERT_OFFSET(fp4_sm90_product_args, evict_weights, PRODUCT_EVICT_WEIGHTS);
ASSERT_OFFSET(fp4_sm90_product_args, early_rows, PRODUCT_EARLY_ROWS);
ASSERT_OFFSET(fp4_sm90_product_args, assistance, PRODUCT_ASSISTANCE);
ASSERT_OFFSET(fp4_sm90_product_args, problems, PRODUCT_PROBLEMS);
ASSERT_OFFSET(fp4_sm90_source, data, SOURCE_DATA);
ASSERT_OFFSET(fp4_sm90_source, scales, SOURCE_SCALES);
ASSERT_OFFSET(fp4_sm90_source, pitch, SOURCE_PITCH);
ASSERT_OFFSET(fp4_sm90_source, scale_pitch, SOURCE_SCALE_PITCH);
ASSERT_OFFSET(fp4_sm90_source, batch, SOURCE_BATCH);
ASSERT_OFFSET(fp4_sm90_source, scale_batch, SOURCE_SCALE_BATCH);
ASSERT_OFFSET(fp4_sm90_source, global_at, SOURCE_GLOBAL_AT);
ASSERT_OFFSET(fp4_sm90_source, x, SOURCE_X);
ASSERT_OFFSET(fp4_sm90_source, global, SOURCE_GLOBAL);
ASSERT_OFFSET(fp4_sm90_source, m, SOURCE_M);
ASSERT_OFFSET(fp4_sm90_source, k, SOURCE_K);
ASSERT_OFFSET(fp4_sm90_source, x_rows, SOURCE_X_ROWS);
ASSERT_OFFSET(fp4_sm90_source, weights, SOURCE_WEIGHTS);
ASSERT_OFFSET(fp4_sm90_source, weight_scales, SOURCE_WEIGHT_SCALES);
ASSERT_OFFSET(fp4_sm90_source, weight_pitch, SOURCE_WEIGHT_PITCH);
ASSERT_OFFSET(fp4_sm90_source, weight_scale_pitch, SOURCE_WEIGHT_SCALE_PITCH);
ASSERT_OFFSET(fp4_sm90_source, weight_rows, SOURCE_WEIGHT_ROWS);
ASSERT_OFFSET(fp4_sm90_source, rank_steps, SOURCE_RANK_STEPS);
ASSERT_OFFSET(fp4_sm90_prepare_args, converting_rows, PREPARE_CONVERTING_ROWS);
ASSERT_OFFSET(fp4_sm90_prepare_args, sides, PREPARE_SIDES);
ASSERT_OFFSET(fp4_sm90_prepare_args, split, PREPARE_SPLIT);
ASSERT_OFFSET(fp4_sm90_prepare_args, step_blocks, PREPARE_STEP_BLOCKS);
ASSERT_OFFSET(fp4_sm90_prepare_args, per_split, PREPARE_PER_SPLIT);
ASSERT_OFFSET(fp4_sm90_prepare_args, row_index, PREPARE_ROW_INDEX);
ASSERT_OFFSET(fp4_sm90_prepare_args, offsets, PREPARE_OFFSETS);
ASSERT_OFFSET(fp4_sm90_prepare_args, segments, PREPARE_SEGMENTS);
ASSERT_OFFSET(fp4_sm90_prepare_args, read, PREPARE_READ);
ASSERT_OFFSET(fp4_sm90_prepare_args, is_bf16, PREPARE_IS_BF16);
ASSERT_OFFSET(fp4_sm90_prepare_args, rule, PREPARE_RULE);
ASSERT_OFFSET(fp4_sm90_prepare_args, scale_layout, PREPARE_SCALE_LAYOUT);
ASSERT_OFFSET(fp4_sm90_prepare_args, experts, PREPARE_EXPERTS);
ASSERT_OFFSET(fp4_sm90_prepare_args, a_rows, PREPARE_A_ROWS);
ASSERT_OFFSET(fp4_sm90_prepare_args, tile_tokens, PREPARE_TILE_TOKENS);
ASSERT_OFFSET(fp4_sm90_prepare_args, segment_room, PREPARE_SEGMENT_ROOM);
ASSERT_OFFSET(fp4_sm90_prepare_args, grouped, PREPARE_GROUPED);
ASSERT_OFFSET(fp4_sm90_prepare_args, count, PREPARE_COUNT);
ASSERT_OFFSET(fp4_sm90_prepare_args, sources, PREPARE_SOURCES);
_Static_assert(sizeof(fp4_sm90_side) == SIDE_BYTES && sizeof(fp4_sm90_problem) == PROBLEM_BYTES &&
                   sizeof(fp4_sm90_source) == SOURCE_BYTES,
               "record sizes");
#endif

#endif
