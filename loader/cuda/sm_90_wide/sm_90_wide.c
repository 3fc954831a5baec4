/* Hopper's loop for wide weights: what it takes, its tiling by estimated time, and its launch. */
#include "api/layouts.h"
#include "loader/cuda/maps.h"
#include "ptx/sm_90_wide/arguments.h"

#define MOST_SIZE (1 << 23) /* of n and k */
#define MOST_TILES (1 << 30)
#define FEWEST_RANK_STEPS 4
#define FEWEST_PAIRED_TOKENS 176 /* a pair's step takes no less time than one of these */
#define STAGE_ROOM (MOST_SHARED_BYTES - SHARED_STAGES)

enum { TOKENS, SPLIT, PAIR }; /* in fp4_cuda_choice.detail */

typedef struct variant {
  fp4_type weight_type, operand_type;
} variant;

#define VARIANT(name, ...) {__VA_ARGS__},
static const variant variants[] = {GEMM_KERNELS(VARIANT)};
#define ENTRY(name, ...) {#name, BLOCK_THREADS, MOST_SHARED_BYTES},
static const fp4_cuda_kernel kernels[] = {GEMM_KERNELS(ENTRY)};
enum { KERNEL_COUNT = sizeof kernels / sizeof *kernels };

static int64_t column_tiles(const fp4_job *job, int pair) {
  return fp4_ceil_div(fp4_cuda_side_rows(job, 0), (int64_t)TILE_POSITIONS * pair);
}

static int64_t token_tiles(const fp4_job *job, int tokens) {
  return fp4_ceil_div(job->gemm.m, tokens);
}

static int64_t step_count(const fp4_job *job) {
  return fp4_ceil_div(job->gemm.k, STEP_COLUMNS);
}

static int weight_stage_bytes(const fp4_job *job) {
  return 2 * TILE_POSITIONS * (int)fp4_row_size(job->gemm.b.type, STEP_COLUMNS);
}

static int64_t resident_clusters(const fp4_cuda_gpu *gpu, int blocks) {
  return fp4_cuda_cluster_capacity(gpu, (uint32_t)blocks);
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->kind == FP4_JOB_GEMM && gemm->batch == 1 && gemm->m > 0 && gemm->n <= MOST_SIZE && gemm->k <= MOST_SIZE &&
         fp4_cuda_side_rows(job, 1) > 0 && token_tiles(job, WIDTH_TOKENS) * column_tiles(job, 1) <= MOST_TILES &&
         gemm->m <= INT32_MAX - MOST_PASSES * PASS_TOKENS && gemm->b.scale_layout == FP4_LINEAR &&
         gemm->c.row_stride < FP4_CUDA_MOST_PITCH && fp4_cuda_can_map_values(&gemm->a) &&
         fp4_cuda_can_map_values(&gemm->b) && (!job->gated || fp4_cuda_can_map_values(&gemm->b2));
}

/* Every rank gets some of K, and a block's stages hold what it is sent. */
static bool can_split(const fp4_job *job, int tokens, int split) {
  const int64_t rank_steps = fp4_ceil_div(step_count(job), split);
  const int64_t sent = fp4_ceil_div(CONSUMER_WARPS, split) * (split - 1) * fp4_round_up(tokens, PASS_TOKENS) * 16 * 4;
  return !(job->gemm.flags & FP4_BATCH_INVARIANT) && rank_steps >= FEWEST_RANK_STEPS &&
         (split - 1) * rank_steps < step_count(job) && sent <= STAGE_ROOM;
}

/* By the constants of the FP4 kernels, whose tiles these resemble. */
static float estimate(const fp4_job *job, const fp4_cuda_gpu *gpu, int tokens, int split) {
  const struct fp4_sm90_costs *cost = &gpu->costs->sm90;
  const float width = (float)tokens;
  const float sums = 2 * TILE_POSITIONS * width;
  const float issue = fp4_is_fp8(job->gemm.b.type) ? cost->two_group_issue + cost->token_issue * width : 0;
  const float arithmetic = 2 * fp4_larger(cost->token * width, issue);
  const int64_t tiles = token_tiles(job, tokens) * column_tiles(job, 1);
  const float fetching = ((float)weight_stage_bytes(job) + width * STEP_BYTES) * fp4_cuda_l2_byte(gpu, tiles * split);
  const float step = fp4_larger(arithmetic, fetching);
  const float waves = (float)fp4_ceil_div(tiles, fp4_max(resident_clusters(gpu, split), 1));
  const float working = waves * (step * (float)fp4_ceil_div(step_count(job), split) + cost->tile + cost->sum * sums);
  const float reading = (float)(column_tiles(job, 1) * step_count(job) * weight_stage_bytes(job)) * cost->memory_byte;
  const float adding = split > 1 ? cost->split + cost->further_rank * (float)(split - 2) +
                                       cost->partial_sum * sums * (float)(split - 1) / (float)split
                                 : 0;
  /* An SM at its own limit cannot make up for the moments when memory is late. */
  const float overlapped = fp4_larger(working, reading + working / 3);
  return gpu->costs->tiled.start + overlapped + adding;
}

/* Wide tiles share their tokens where there are several waves of them, and that costs no further one. */
static int pair_for(const fp4_job *job, const fp4_cuda_gpu *gpu, int tokens) {
  const int64_t pairs = resident_clusters(gpu, 2);
  const int64_t tiles = token_tiles(job, tokens) * column_tiles(job, 1);
  if (!pairs || tokens < FEWEST_PAIRED_TOKENS || tiles <= gpu->sm_count)
    return 1;
  const int64_t waves = fp4_ceil_div(token_tiles(job, tokens) * column_tiles(job, 2), pairs);
  return waves <= fp4_ceil_div(tiles, gpu->sm_count) ? 2 : 1;
}

static void tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_cuda_choice *choice) {
  choice->microseconds = __builtin_inff();
  for (int tokens = (int)fp4_min(fp4_round_up(job->gemm.m, WIDTH_TOKENS), MOST_PASSES * PASS_TOKENS); tokens > 0;
       tokens -= WIDTH_TOKENS) {
    const int64_t tiles = token_tiles(job, tokens) * column_tiles(job, 1);
    for (int split = 1; split == 1 || (split <= MOST_CLUSTER_BLOCKS && tiles <= resident_clusters(gpu, split));
         split++) {
      const float time =
          split == 1 || can_split(job, tokens, split) ? estimate(job, gpu, tokens, split) : __builtin_inff();
      if (time < choice->microseconds) {
        choice->microseconds = time;
        choice->detail[TOKENS] = tokens;
        choice->detail[SPLIT] = split;
      }
    }
  }
  choice->detail[PAIR] = choice->detail[SPLIT] > 1 ? 1 : pair_for(job, gpu, choice->detail[TOKENS]);
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  int kernel = 0;
  while (kernel < KERNEL_COUNT &&
         (variants[kernel].weight_type != job->gemm.b.type || variants[kernel].operand_type != job->gemm.a.type))
    kernel++;
  if (kernel == KERNEL_COUNT || (wanted != FP4_CUDA_ANY_KERNEL && wanted != kernel) ||
      gpu->shared_per_block < MOST_SHARED_BYTES || !takes(job))
    return false;
  *choice = (fp4_cuda_choice){.kernel = kernel};
  tile(job, gpu, choice);
  return true;
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int tokens = choice->detail[TOKENS];
  const int pair = choice->detail[PAIR];
  const int blocks = choice->detail[SPLIT] * pair;
  const int stage_bytes = weight_stage_bytes(job) + tokens * STEP_BYTES;
  fp4_sm90_wide_args args = {
      .tokens = (uint32_t)tokens,
      .stages = (uint32_t)fp4_min(STAGE_ROOM / stage_bytes, MOST_STAGES),
      .stage_bytes = (uint32_t)stage_bytes,
      .split = (uint32_t)choice->detail[SPLIT],
      .pair = (uint32_t)pair,
      .steps = (uint32_t)step_count(job),
      .rank_steps = (uint32_t)fp4_ceil_div(step_count(job), choice->detail[SPLIT]),
      .token_tiles = (uint32_t)token_tiles(job, tokens),
      .column_tiles = (uint32_t)column_tiles(job, pair),
      .tile_count = (uint32_t)(token_tiles(job, tokens) * column_tiles(job, pair)),
      .m = (uint32_t)gemm->m,
      .n = (uint32_t)gemm->n,
      .blocks = (uint32_t)(gemm->k / 32),
      .rows_apart = job->gated ? 1 : 2,
      .stores_pairs = gemm->c.type != FP4_F32 && gemm->n % 2 == 0 &&
                      (((uintptr_t)gemm->c.data | (uintptr_t)gemm->c.row_stride) & 3) == 0,
  };
  fp4_fill_finish(&args.finish, job, gemm, 1);
  for (int side = 0; side < 2; side++) {
    const fp4_matrix *b = job->gated && side ? &gemm->b2 : &gemm->b;
    args.scales[side] = (fp4_reals_args){.data = b->scales, .stride = b->scale_row_stride};
  }
  const fp4_cuda_box of_tokens = {
      .elements = STEP_COLUMNS, .rows = (uint32_t)(tokens / pair), .swizzle_bytes = STEP_BYTES};
  const fp4_cuda_box of_side = {
      .elements = STEP_COLUMNS, .rows = TILE_POSITIONS, .swizzle_bytes = (int)fp4_row_size(gemm->b.type, STEP_COLUMNS)};
  fp4_status status = fp4_cuda_map_tokens(call, gemm, of_tokens, &args.maps[2]);
  if (!status)
    status = fp4_cuda_map_sides(call, job, of_side, args.maps);
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {(unsigned)blocks, (unsigned)fp4_min(args.tile_count, resident_clusters(call->gpu, blocks))},
      .cluster = {blocks > 1 ? (unsigned)blocks : 0},
      .shared_bytes = MOST_SHARED_BYTES,
      .overlap = true,
      .arguments = &args,
  };
  return status ? status : fp4_cuda_run(call, &settings);
}

const fp4_cuda_family fp4_cuda_sm_90_wide_family = {
    .kernels = kernels,
    .kernel_count = KERNEL_COUNT,
    .product_count = KERNEL_COUNT,
    .can_be_invariant = true,
    .takes_wide_weights = true,
    .choose = choose,
    .launch = launch,
};
