/* The Hopper family's host code: accept.c says what it takes, choose.c picks the tile, deal.c shares out the tiles,
 * assist.c the end of K, pace.c and rest.c divide the preparing, and prepare.c, porter.c and launch.c fill the
 * arguments. */
#ifndef FP4_CUDA_SM_90_H
#define FP4_CUDA_SM_90_H

#include "loader/cuda/family.h"
#include "ptx/sm_90/arguments.h"

typedef struct fp4_sm90_tile {
  uint32_t mode, rows, most_tokens, batch_steps, warpgroups, registers;
  uint32_t plane_steps, table_bytes; /* as in ptx/sm_90/product.m4 */
  bool in_place;                     /* it reads the activations where they lie */
} fp4_sm90_tile;

#define SM90_TILE(name, ...) {__VA_ARGS__, 1, 0, false},
#define SM90_IN_PLACE_TILE(name, ...) {__VA_ARGS__, 1, 0, true},
static const fp4_sm90_tile fp4_sm90_tiles[] = {PRODUCT_KERNELS(SM90_TILE) IN_PLACE_KERNELS(SM90_IN_PLACE_TILE)};
#define SM90_PRODUCT_COUNT ((int)(sizeof fp4_sm90_tiles / sizeof *fp4_sm90_tiles))

/* Two warpgroups share the same rows. */
static inline bool fp4_sm90_has_twins(const fp4_sm90_tile *tile) {
  return tile->warpgroups * GROUP_ROWS > tile->rows;
}

static inline bool fp4_sm90_has_8_bits(const fp4_sm90_tile *tile) {
  return tile->plane_steps > 1;
}

static inline bool fp4_sm90_has_porter(const fp4_sm90_tile *tile) {
  return tile->rows == PORTER_TILE_ROWS && !fp4_sm90_has_8_bits(tile);
}

static inline uint32_t fp4_sm90_tokens_at(const fp4_sm90_tile *tile) {
  return SHARED_CORNERS + 4 * tile->warpgroups * (LEAST_CORNER_BYTES << 2 * fp4_sm90_has_twins(tile)) +
         tile->table_bytes;
}

static inline uint32_t fp4_sm90_weight_stage_bytes(const fp4_sm90_tile *tile) {
  return tile->rows / GROUP_ROWS * GROUP_STAGE_BYTES;
}

static inline uint32_t fp4_sm90_partial_bytes(const fp4_sm90_tile *tile, uint32_t tokens, uint32_t split) {
  const uint32_t pass_tokens = PASS_TOKENS << fp4_sm90_has_twins(tile);
  return fp4_cuda_ceil_div(tokens, pass_tokens * split) * (split - 1) * tile->rows * pass_tokens * 4;
}

/* Indices into fp4_cuda_choice.detail. */
enum {
  SM90_TOKENS,
  SM90_SPLIT,
  SM90_ASSISTANTS,          /* clusters */
  SM90_ASSISTED_RANK_STEPS, /* what they leave to each other block */
  SM90_PAIR,
  SM90_ASSISTED_PARTS /* of each tile of the last wave, that assistants take */
};

/* f16 cannot hold MXFP4's range, and wgmma cannot mix it with bf16. */
static inline bool fp4_sm90_has_mode(const fp4_gemm_desc *gemm) {
  return gemm->b.type != FP4_MXFP4 || gemm->a.type != FP4_F16;
}

static inline int fp4_sm90_mode(const fp4_gemm_desc *gemm) {
  if (gemm->b.type == FP4_MXFP4)
    return MODE_MX_BF16;
  return gemm->a.type == FP4_BF16 ? MODE_NV_BF16 : MODE_NV_F16;
}

/* `copies` products of one size. */
typedef struct fp4_sm90_shape {
  uint32_t copies, m, weight_rows, steps;
} fp4_sm90_shape;

/* A job as the chooser sees it: the groups of its first launch, or one shape for a batch or for the average expert. */
typedef struct fp4_sm90_summary {
  size_t workspace, spare_workspace;
  uint32_t most_m, fewest_steps, most_steps;
  bool many_launches;
  int shape_count;
  fp4_sm90_shape shapes[MOST_PROBLEMS];
} fp4_sm90_summary;

/* False where the kernels cannot take the job. */
bool fp4_sm90_summarize(const fp4_job *job, fp4_sm90_summary *summary);
size_t fp4_sm90_x_bound(const fp4_job *job, const fp4_cuda_gpu *gpu);
/* That, where the 16-bit kernels take the job's types. */
size_t fp4_sm90_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu);
bool fp4_sm90_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice);
/* The width and split for a tile that is not in fp4_sm90_tiles. */
bool fp4_sm90_choose_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_sm90_summary *summary,
                          const fp4_sm90_tile *tile, fp4_cuda_choice *choice);

/* Runs of equal tiles, longest first. */
typedef struct fp4_sm90_runs {
  int count;
  uint32_t tiles;
  float time;
  struct {
    float time;
    uint32_t tiles, tokens;
  } of[MOST_PROBLEMS];
} fp4_sm90_runs;

typedef struct fp4_sm90_deal {
  uint32_t short_blocks, short_tiles; /* as in fp4_sm90_product_args */
  float short_load;                   /* the time of the short block that ends last */
  float busiest;                      /* the time of the block that ends last */
} fp4_sm90_deal;

static inline void fp4_sm90_clear_runs(fp4_sm90_runs *runs) {
  runs->count = 0;
  runs->tiles = 0;
  runs->time = 0;
}

/* Returns where the run was put. */
int fp4_sm90_add_run(fp4_sm90_runs *runs, float time, uint32_t tiles);
/* With the longest tiles given to the blocks that have one fewer. `busiest` is that of the others. */
fp4_sm90_deal fp4_sm90_deal_apart(const fp4_sm90_runs *runs, uint32_t blocks);
fp4_sm90_deal fp4_sm90_deal_out(const fp4_sm90_runs *runs, uint32_t blocks);

typedef struct fp4_sm90_last_wave {
  uint32_t clusters, split; /* that run at once, and their blocks */
  uint32_t tokens, steps;   /* of its tiles */
  float step;
} fp4_sm90_last_wave;

typedef struct fp4_sm90_shares {
  uint32_t assistants, parts, rank_steps; /* as in a choice's detail */
  uint32_t pieces;
  float busiest;
} fp4_sm90_shares;

/* False where assistants would get nothing. */
bool fp4_sm90_share_last_wave(const struct fp4_sm90_costs *cost, const fp4_sm90_runs *runs,
                              const fp4_sm90_last_wave *wave, fp4_sm90_shares *shares);

#define SM90_LONG_BATCH_TOKENS 128   /* the widest tile whose long batches leave enough stages */
#define SM90_8_BIT_ISSUE 0.70F       /* of a long batch's time, as measured: for each step, */
#define SM90_8_BIT_TOKEN_ISSUE 0.60F /* and for each token */
#define SM90_IN_PLACE_ISSUE 1.45F    /* of a short batch's */

/* One step where memory keeps up: the tensor cores' own time, or that of issuing the warps' instructions. */
static inline float fp4_sm90_step_time(const struct fp4_sm90_costs *cost, const fp4_sm90_tile *tile, uint32_t tokens) {
  if (fp4_sm90_has_8_bits(tile))
    return 2 * (SM90_8_BIT_ISSUE * cost->long_batch_issue +
                SM90_8_BIT_TOKEN_ISSUE * cost->token_issue * (float)fp4_round_up(tokens, 16));
  if (tile->in_place && tokens != IN_PLACE_OWN_TOKENS)
    return 2 * fp4_larger(cost->token * (float)tokens,
                          SM90_IN_PLACE_ISSUE * cost->two_group_issue + cost->token_issue * (float)tokens);
  const float instructions = tile->batch_steps == 2         ? cost->long_batch_issue
                             : tile->rows == 2 * GROUP_ROWS ? cost->two_group_issue
                                                            : cost->issue;
  float issued_tokens = (float)(tokens < 32 ? 32 : tokens);
  /* As measured: with three warps on a scheduler, 100 tokens take about as long as 128. */
  if (tile->rows == 3 * GROUP_ROWS && tokens > 64 && tokens < 128)
    issued_tokens = tokens < 100 ? 64 + 1.8F * (float)(tokens - 64) : 128;
  const float second_factor = tile->mode == MODE_MX_BF16 && tile->batch_steps == 1 ? cost->mxfp4_issue : 0;
  const float issue = instructions + second_factor + cost->token_issue * issued_tokens;
  const float paced = fp4_sm90_has_twins(tile) ? cost->twins * issue : issue;
  return (float)tile->rows / GROUP_ROWS * fp4_larger(cost->token * (float)tokens, paced);
}

static inline int64_t fp4_sm90_steps(int64_t k) {
  return fp4_ceil_div(k, STEP_COLUMNS);
}

/* A split of K falls between weight stages. */
static inline int64_t fp4_sm90_rank_steps(int64_t steps, int split) {
  const uint32_t stages = (uint32_t)fp4_ceil_div(steps, STEPS_PER_WEIGHT_STAGE);
  return (int64_t)((stages + (uint32_t)split - 1) / (uint32_t)split) * STEPS_PER_WEIGHT_STAGE;
}

/* How many row tiles get one token tile more, so that the last wave is full. None unless every block gains by it. */
static inline uint32_t fp4_sm90_narrowed_rows(uint32_t row_tiles, uint32_t token_tiles, uint32_t blocks) {
  const uint32_t idle = blocks - 1 - (row_tiles * token_tiles - 1) % blocks;
  return idle < row_tiles && idle * (token_tiles + 1) >= blocks ? idle : 0;
}

static inline int64_t fp4_sm90_x_rows(const fp4_gemm_desc *gemm) {
  return fp4_round_up(gemm->m, 8) * gemm->batch;
}

static inline size_t fp4_sm90_x_bytes(const fp4_gemm_desc *gemm) {
  return (size_t)(fp4_sm90_x_rows(gemm) * fp4_round_up(fp4_sm90_steps(gemm->k), 2)) * STEP_BYTES;
}

/* Assistants serve products of more than a few rows, whose sizes the host knows. Their sums end the workspace. */
static inline bool fp4_sm90_may_be_assisted(const fp4_job *job, const fp4_sm90_summary *summary) {
  return job->kind != FP4_JOB_MOE && !(job->gemm.flags & FP4_BATCH_INVARIANT) && summary->most_m > 16;
}

static inline size_t fp4_sm90_assistance_bytes(uint32_t pieces, uint32_t tokens) {
  return (size_t)pieces * tokens * PORTER_TILE_ROWS * sizeof(float);
}

/* An expert has a segment for every 8 rows at most, and two more for its ragged ends. */
static inline int64_t fp4_sm90_segment_room(const fp4_job *job, int tile_tokens) {
  return job->gemm.m / tile_tokens + 2 * job->routing.experts;
}

/* The workspace starts with an MoE call's segments; x follows. */
static inline size_t fp4_sm90_list_bytes(const fp4_job *job) {
  if (job->kind != FP4_JOB_MOE)
    return 0;
  return (size_t)fp4_round_up((fp4_sm90_segment_room(job, 8) + 1) * SEGMENT_BYTES, FP4_WORKSPACE_ALIGNMENT);
}

#endif
