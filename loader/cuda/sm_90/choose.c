/* The cost model that picks a Hopper tile, its tokens and a split of K. */
#include "sm_90.h"

#define MOST_INVARIANT_SPLIT 4
#define MOST_CLUSTERS 65535 /* the grid's height */
#define LEAST_INVARIANT_STEPS 16
#define FEW_GROUPS 4
#define WEIGHT_ROW_STEP_BYTES 36
#define WIDEST_TOKENS 256
#define WIDEST_LONG_BATCH 160
#define NARROW_TOKENS 64
#define FAR_STEPS 256
#define MOST_ASSISTED_SPLIT 2
#define MOST_ASSISTED_WAVES 6
#define FIRST_IN_PLACE_KERNEL (3 * KERNELS_PER_MODE)
#define HIDDEN_SUMS 8192
#define HIDDEN_X_BYTES 3e6F        /* that the first kernel writes within the time to start */
#define PREPARING_TRAFFIC 1.6F     /* of x: it is read and written, partly in L2 */
#define LEAST_PAIRED_TIME 100      /* a pair saves power, which only long products are short of */
#define LEAST_PAIRED_WAVES_TIME 45 /* its later start counts for less in several waves */
#define FEWEST_PAIRED_TOKENS 176   /* narrower tiles would wait for each other */
#define FEW_ROUTED_TOKENS 96
#define SOME_ROUTED_TOKENS 160

typedef struct candidate {
  int kernel;
  uint32_t tokens, split;
  float time;
  fp4_sm90_shares shares;
  size_t assistance_bytes;
} candidate;

typedef struct search {
  const fp4_job *job;
  const fp4_cuda_gpu *gpu;
  const struct fp4_sm90_costs *cost;
  const fp4_sm90_summary *summary;
  const fp4_sm90_tile *tiles;
  uint32_t sm_count;
  uint32_t spread;
  bool invariant;
  candidate best;
  /* Of the kernel at hand: */
  uint32_t row_tiles[MOST_PROBLEMS];
  float weight_bytes, least_step_time;
} search;

static bool can_split(const search *all, uint32_t split) {
  const fp4_sm90_summary *summary = all->summary;
  if (all->job->kind == FP4_JOB_MOE || summary->many_launches ||
      (split > 2 && summary->fewest_steps != summary->most_steps))
    return false;
  return (split - 1) * fp4_sm90_rank_steps(summary->fewest_steps, (int)split) < summary->fewest_steps;
}

/* Experts get unequal shares, about a square root either way, and their tiles start on a multiple of 8 rows. */
static uint32_t routing_spread(uint32_t m) {
  uint32_t spread = 4;
  while (spread * spread < m)
    spread += spread / 2;
  return spread;
}

/* Counts the row tiles. False where even the widest tiles, spread evenly, could not beat the best so far. */
static bool start_kernel(search *all, int kernel) {
  const fp4_sm90_tile *tile = &all->tiles[kernel];
  float row_steps = 0;
  float token_steps = 0;
  for (int i = 0; i < all->summary->shape_count; i++) {
    const fp4_sm90_shape *shape = &all->summary->shapes[i];
    all->row_tiles[i] = fp4_cuda_ceil_div(shape->weight_rows, tile->rows) * shape->copies;
    row_steps += (float)all->row_tiles[i] * (float)shape->steps;
    token_steps += (float)all->row_tiles[i] * (float)shape->steps * (float)shape->m;
  }
  all->weight_bytes = row_steps * (float)(tile->rows * WEIGHT_ROW_STEP_BYTES);
  all->least_step_time = fp4_sm90_step_time(all->cost, tile, 8);
  const float least =
      token_steps * fp4_sm90_step_time(all->cost, tile, tile->most_tokens) / (float)(tile->most_tokens * all->sm_count);
  return all->best.kernel < 0 || least + all->cost->tile < all->best.time;
}

static float fixed_time(const search *all, const fp4_sm90_tile *tile, uint32_t blocks, uint32_t split,
                        uint32_t partial_bytes) {
  const float first_stage = all->cost->first_stage_row * (float)(tile->rows * blocks);
  if (split == 1)
    return first_stage;
  const float sums = (float)partial_bytes / sizeof(float);
  return first_stage + all->cost->split + all->cost->further_rank * (float)(split - 2) + all->cost->partial_sum * sums +
         all->cost->further_sum * fp4_larger(sums - HIDDEN_SUMS, 0);
}

static float streaming_time(const search *all) {
  const bool far =
      all->job->kind != FP4_JOB_MOE && all->summary->most_m <= NARROW_TOKENS && all->summary->fewest_steps >= FAR_STEPS;
  return all->weight_bytes * all->cost->memory_byte * (far ? all->cost->far_rows : 1) + all->cost->tile;
}

/* Narrow tiles expand the weights more often than the widest, and a long product pays for that in clock speed. */
static float heat_time(const search *all, uint32_t tokens, float time) {
  if (all->summary->shape_count > 1 || all->summary->most_m <= tokens)
    return 0;
  const float heat = time < all->cost->hot ? time / all->cost->hot : 1;
  return time * heat * all->cost->hot_loss * (float)(WIDEST_TOKENS - tokens);
}

/* What tiles of up to `widest` tokens cost a block beyond their steps. */
static float lost_time(const search *all, const fp4_sm90_tile *tile, const fp4_sm90_runs *runs, uint32_t widest,
                       uint32_t blocks, uint32_t split) {
  const float share = runs->time / (float)blocks;
  const float each = share * (float)split;
  const bool wide = widest > SM90_LONG_BATCH_TOKENS;
  const bool narrow = widest <= NARROW_TOKENS;
  float lost = heat_time(all, widest, each);
  if (wide && tile->warpgroups == 3 && split > 1)
    lost += all->cost->crowded_split;
  if (wide && tile->batch_steps == 2 && fp4_sm90_has_porter(tile))
    lost += share * all->cost->shallow_ring_loss;
  if (narrow && runs->tiles > all->sm_count)
    lost += share * all->cost->narrow_waves_loss;
  if (narrow && tile->warpgroups == 3)
    lost += each * all->cost->narrow_tall_loss;
  return lost;
}

/* Returns the widest tile's tokens. */
static uint32_t list_runs(const search *all, const fp4_sm90_tile *tile, uint32_t most_tokens, uint32_t split,
                          fp4_sm90_runs *runs) {
  const float rows = (float)tile->rows;
  const float storing = all->cost->sum * rows / (float)split;
  fp4_sm90_clear_runs(runs);
  uint32_t widest = 0;
  for (int i = 0; i < all->summary->shape_count; i++) {
    const fp4_sm90_shape *shape = &all->summary->shapes[i];
    const uint32_t spread_m = shape->m + all->spread;
    const uint32_t token_tiles = spread_m <= most_tokens ? 1 : fp4_cuda_ceil_div(spread_m, most_tokens);
    const uint32_t tokens =
        (token_tiles == 1 ? fp4_cuda_ceil_div(shape->m, 8) : fp4_cuda_ceil_div(shape->m, 8 * token_tiles)) * 8;
    const float steps = (float)(split > 1 ? fp4_sm90_rank_steps(shape->steps, (int)split) : shape->steps);
    const float traffic =
        ((float)(tokens * STEP_BYTES) / (float)tile->plane_steps + rows * WEIGHT_ROW_STEP_BYTES) * all->cost->l2_byte;
    const float time = steps * fp4_larger(fp4_sm90_step_time(all->cost, tile, tokens), traffic) + all->cost->tile +
                       storing * (float)tokens;
    runs->of[fp4_sm90_add_run(runs, time, all->row_tiles[i] * token_tiles)].tokens = tokens;
    widest = tokens > widest ? tokens : widest;
  }
  return widest;
}

static void consider(search *all, int kernel, uint32_t most_tokens, uint32_t split) {
  const fp4_sm90_tile *tile = &all->tiles[kernel];
  fp4_sm90_runs runs;
  const uint32_t widest = list_runs(all, tile, most_tokens, split, &runs);
  const uint32_t partial_bytes = split > 1 ? fp4_sm90_partial_bytes(tile, widest, split) : 0;
  const uint32_t at_once = split > 1 ? fp4_cuda_cluster_capacity(all->gpu, split) : all->sm_count;
  if (split > 1 && ((runs.tiles > at_once && !all->invariant) || runs.tiles > MOST_CLUSTERS ||
                    fp4_sm90_tokens_at(tile) + partial_bytes > MOST_SHARED_BYTES))
    return;

  const uint32_t blocks = runs.tiles * split < all->sm_count ? runs.tiles * split : all->sm_count;
  const float fixed =
      fixed_time(all, tile, blocks, split, partial_bytes) + lost_time(all, tile, &runs, widest, blocks, split);
  if (all->best.kernel >= 0 && fixed + runs.time / (float)all->sm_count >= all->best.time)
    return;
  const float time = fixed + fp4_larger(fp4_sm90_deal_out(&runs, at_once).busiest, streaming_time(all));
  if (all->best.kernel < 0 || time < all->best.time)
    all->best = (candidate){.kernel = kernel, .tokens = most_tokens, .split = split, .time = time};
}

/* Whether a tile of the one shape, however narrow, could beat the best so far. It saves most of the host's time. */
static bool is_promising(const search *all, const fp4_sm90_tile *tile, uint32_t split) {
  const uint32_t steps = fp4_cuda_ceil_div(all->summary->shapes[0].steps, split);
  const uint32_t blocks = all->row_tiles[0] * split < all->sm_count ? all->row_tiles[0] * split : all->sm_count;
  const float least = fixed_time(all, tile, blocks, split, 0) + (float)steps * all->least_step_time;
  return all->best.kernel < 0 || least + all->cost->tile < all->best.time;
}

/* One shape: as many token tiles as fill the fewest waves, or one wave more; or one wave of clusters. */
static void consider_filling(search *all, int kernel) {
  const fp4_sm90_tile *tile = &all->tiles[kernel];
  const fp4_sm90_shape *shape = &all->summary->shapes[0];
  const uint32_t row_tiles = all->row_tiles[0];
  const uint32_t fewest_tiles = row_tiles * fp4_cuda_ceil_div(shape->m, tile->most_tokens);
  const uint32_t waves = fp4_cuda_ceil_div(fewest_tiles, all->sm_count);
  for (uint32_t more = 0; more <= (waves > 1) && is_promising(all, tile, 1); more++)
    consider(all, kernel, fp4_cuda_ceil_div(shape->m, (waves + more) * all->sm_count / row_tiles * 8) * 8, 1);
  for (uint32_t split = 2; split <= MOST_CLUSTER_BLOCKS && fewest_tiles <= fp4_cuda_cluster_capacity(all->gpu, split);
       split++) {
    const uint32_t room = fp4_cuda_cluster_capacity(all->gpu, split) / row_tiles;
    if (room && !all->invariant && is_promising(all, tile, split) && can_split(all, split))
      consider(all, kernel, fp4_cuda_ceil_div(shape->m, 8 * room) * 8, split);
  }
}

/* The blocks that the last wave leaves idle take as much of the end of its K as they can finish in time. */
static void consider_assisting(search *all, int kernel, uint32_t split) {
  const fp4_sm90_tile *tile = &all->tiles[kernel];
  const uint32_t most_tokens = tile->most_tokens;
  const struct fp4_sm90_costs *cost = all->cost;
  const float busy = all->summary->shape_count > 1 ? cost->assisted_groups : cost->assisted;
  fp4_sm90_runs runs;
  const uint32_t widest = list_runs(all, tile, most_tokens, split, &runs);
  const uint32_t clusters = fp4_cuda_cluster_capacity(all->gpu, split);
  if (runs.tiles >= (split > 1 ? 1 : MOST_ASSISTED_WAVES) * clusters ||
      (all->best.kernel >= 0 && runs.time * (float)split * busy >= all->best.time * (float)all->sm_count))
    return;
  const uint32_t tokens = runs.of[runs.count - 1].tokens;
  const fp4_sm90_last_wave wave = {clusters, split, tokens, all->summary->most_steps,
                                   fp4_sm90_step_time(cost, tile, tokens)};
  fp4_sm90_shares shares;
  if (!fp4_sm90_share_last_wave(cost, &runs, &wave, &shares))
    return;
  const size_t bytes = fp4_sm90_assistance_bytes(shares.pieces, widest);
  const float time = fixed_time(all, tile, all->sm_count, split, fp4_sm90_partial_bytes(tile, widest, split)) +
                     lost_time(all, tile, &runs, widest, all->sm_count, split) +
                     fp4_larger(busy * shares.busiest, streaming_time(all));
  if (bytes <= all->summary->spare_workspace && (all->best.kernel < 0 || time < all->best.time))
    all->best = (candidate){kernel, most_tokens, split, time, shares, bytes};
}

static void consider_assistants(search *all, int kernel) {
  const fp4_sm90_summary *summary = all->summary;
  const fp4_sm90_tile *tile = &all->tiles[kernel];
  if (!fp4_sm90_has_porter(tile) || !fp4_sm90_may_be_assisted(all->job, summary) || summary->many_launches ||
      summary->fewest_steps != summary->most_steps)
    return;
  for (uint32_t split = 1; split <= MOST_ASSISTED_SPLIT; split++)
    consider_assisting(all, kernel, split);
}

/* Groups: the widest tiles and, where there are few groups, those that cut the largest into one or two more. */
static void consider_cutting(search *all, int kernel) {
  const fp4_sm90_tile *tile = &all->tiles[kernel];
  const uint32_t most_m = all->summary->most_m;
  const bool few_groups = all->summary->shape_count <= FEW_GROUPS;
  const uint32_t fewest = fp4_cuda_ceil_div(most_m, tile->most_tokens);
  consider(all, kernel, tile->most_tokens, 1);
  if (tile->batch_steps == 2 && tile->most_tokens > SM90_LONG_BATCH_TOKENS)
    consider(all, kernel, SM90_LONG_BATCH_TOKENS, 1);
  for (uint32_t pieces = fewest; few_groups && pieces < fewest + 2 && most_m > 32 * pieces; pieces++)
    consider(all, kernel, fp4_cuda_ceil_div(most_m, 8 * pieces) * 8 - 8, 1);
  for (uint32_t split = 2; split <= 4 && all->summary->shape_count * split <= 3 * FEW_GROUPS; split++)
    if (!all->invariant && can_split(all, split))
      consider(all, kernel, tile->most_tokens, split);
}

/* Batch invariance: the split depends on N and K alone. It is as wide as fills the SMs with one token tile, and leaves
 * each block enough of K that many token tiles bear it too. */
static uint32_t invariant_split(const search *all) {
  const fp4_sm90_shape *shape = &all->summary->shapes[0];
  const uint32_t row_tiles = fp4_cuda_ceil_div(shape->weight_rows, 2 * GROUP_ROWS);
  uint32_t split = all->job->kind == FP4_JOB_GEMM ? MOST_INVARIANT_SPLIT : 1;
  while (split > 1 && (shape->steps < split * LEAST_INVARIANT_STEPS || !can_split(all, split) ||
                       row_tiles * split > all->sm_count || !fp4_cuda_cluster_capacity(all->gpu, split)))
    split--;
  return split;
}

/* With a split, as many token tiles as fill one wave of clusters, or else wide ones in many waves. */
static void consider_invariant(search *all, int kernel, uint32_t split) {
  const fp4_sm90_tile *tile = &all->tiles[kernel];
  const uint32_t room = fp4_cuda_cluster_capacity(all->gpu, split) / all->row_tiles[0];
  const uint32_t filling = fp4_cuda_ceil_div(all->summary->most_m, 8 * (room ? room : 1)) * 8;
  consider(all, kernel, filling < tile->most_tokens ? filling : tile->most_tokens, split);
  if (filling > SM90_LONG_BATCH_TOKENS)
    consider(all, kernel, SM90_LONG_BATCH_TOKENS, split);
}

/* What a block saves by its narrower tiles. Only kernels that read in place can count on those. */
static float narrowing_gain(const search *all, const fp4_sm90_tile *tile) {
  const fp4_sm90_shape *shape = &all->summary->shapes[0];
  const uint32_t token_tiles = fp4_cuda_ceil_div(shape->m, all->best.tokens);
  const uint32_t narrow_tiles =
      fp4_sm90_narrowed_rows(all->row_tiles[0], token_tiles, all->sm_count) * (token_tiles + 1);
  const uint32_t each = all->best.split > 1 ? 0 : narrow_tiles / all->sm_count;
  const uint32_t tokens = fp4_cuda_ceil_div(shape->m, 8 * (token_tiles + 1)) * 8;
  return (float)(each * shape->steps) *
         (fp4_sm90_step_time(all->cost, tile, all->best.tokens) - fp4_sm90_step_time(all->cost, tile, tokens));
}

static float call_time(const search *all, const fp4_sm90_tile *tile) {
  const float ragged = all->job->gemm.k % (STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS) ? all->cost->ragged : 0;
  const float tiles = all->cost->pace * all->best.time;
  const float fewness = fp4_larger(1 - (float)all->best.tokens / SM90_LONG_BATCH_TOKENS, 0);
  const float time =
      all->cost->start + ragged - all->cost->rank_saving * fewness * (float)(all->best.split - 1) + tiles;
  if (tile->in_place)
    return time - all->cost->tile - narrowing_gain(all, tile);
  const float x_bytes = fp4_larger((float)all->summary->workspace - HIDDEN_X_BYTES, 0);
  return time + PREPARING_TRAFFIC * x_bytes * all->cost->memory_byte;
}

/* Blocks share their tokens in pairs where that costs no wave. */
static bool goes_in_pairs(const search *all, const fp4_sm90_tile *tile) {
  const fp4_sm90_shape *shape = &all->summary->shapes[0];
  const uint32_t pairs = fp4_cuda_cluster_capacity(all->gpu, 2);
  if (all->job->kind != FP4_JOB_GEMM || tile->most_tokens < LEAST_PAIRED_TOKENS || all->best.split > 1 || !pairs ||
      all->best.shares.assistants || all->best.tokens < FEWEST_PAIRED_TOKENS)
    return false;
  const uint32_t token_tiles = fp4_cuda_ceil_div(shape->m, all->best.tokens) * shape->copies;
  const uint32_t waves =
      fp4_cuda_ceil_div(fp4_cuda_ceil_div(shape->weight_rows, tile->rows) * token_tiles, all->sm_count);
  return all->best.time >= (float)(waves > 1 ? LEAST_PAIRED_WAVES_TIME : LEAST_PAIRED_TIME) &&
         fp4_cuda_ceil_div(fp4_cuda_ceil_div(shape->weight_rows, 2 * tile->rows) * token_tiles, pairs) <= waves;
}

static search start_search(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_sm90_summary *summary,
                           const fp4_sm90_tile *tiles) {
  return (search){.job = job,
                  .gpu = gpu,
                  .cost = &gpu->costs->sm90,
                  .summary = summary,
                  .tiles = tiles,
                  .sm_count = (uint32_t)gpu->sm_count,
                  .spread = job->kind == FP4_JOB_MOE ? routing_spread(summary->most_m) : 0,
                  .invariant = job->gemm.flags & FP4_BATCH_INVARIANT,
                  .best.kernel = -1};
}

/* The stages have room for the widest tile, so a limit that few experts pass makes the 8-bit rings deeper. */
static uint32_t routed_tokens(const search *all, const fp4_sm90_tile *tile) {
  const uint32_t m = all->summary->most_m;
  if (fp4_sm90_has_twins(tile))
    return SM90_LONG_BATCH_TOKENS;
  if (!fp4_sm90_has_8_bits(tile) || m + 2 * all->spread > SOME_ROUTED_TOKENS)
    return tile->most_tokens;
  return 2 * m > FEW_ROUTED_TOKENS ? SOME_ROUTED_TOKENS : FEW_ROUTED_TOKENS;
}

static void consider_widths(search *all, int kernel) {
  if (all->job->kind == FP4_JOB_MOE)
    consider(all, kernel, routed_tokens(all, &all->tiles[kernel]), 1);
  else if (all->summary->shape_count == 1)
    consider_filling(all, kernel);
  else
    consider_cutting(all, kernel);
}

static bool end_search(const search *all, fp4_cuda_choice *choice) {
  if (all->best.kernel < 0)
    return false;
  const fp4_sm90_tile *tile = &all->tiles[all->best.kernel];
  *choice = (fp4_cuda_choice){.kernel = all->best.kernel,
                              .workspace = all->summary->workspace + all->best.assistance_bytes,
                              .detail = {[SM90_TOKENS] = (int)all->best.tokens,
                                         [SM90_SPLIT] = (int)all->best.split,
                                         [SM90_ASSISTANTS] = (int)all->best.shares.assistants,
                                         [SM90_ASSISTED_PARTS] = (int)all->best.shares.parts,
                                         [SM90_ASSISTED_RANK_STEPS] = (int)all->best.shares.rank_steps,
                                         [SM90_PAIR] = goes_in_pairs(all, tile) ? 2 : 1},
                              .microseconds = call_time(all, tile)};
  return all->gpu->shared_per_block >= MOST_SHARED_BYTES;
}

bool fp4_sm90_choose_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_sm90_summary *summary,
                          const fp4_sm90_tile *tile, fp4_cuda_choice *choice) {
  search all = start_search(job, gpu, summary, tile);
  if (start_kernel(&all, 0))
    consider_widths(&all, 0);
  return end_search(&all, choice);
}

static bool choose_prepared(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_sm90_summary *summary, int kernel,
                            fp4_cuda_choice *choice) {
  search all = start_search(job, gpu, summary, fp4_sm90_tiles);
  const uint32_t fixed_split = all.invariant ? invariant_split(&all) : 0;
  /* The likeliest winner comes first, to rule others out early: the largest tile, or for few rows the smallest. */
  const int first = fp4_sm90_mode(&job->gemm) * KERNELS_PER_MODE;
  const bool few_rows = job->kind == FP4_JOB_GEMM && summary->most_m <= SM90_LONG_BATCH_TOKENS;
  for (int turn = 0; turn < KERNELS_PER_MODE; turn++) {
    const int i = first + (few_rows ? turn : KERNELS_PER_MODE - 1 - turn);
    const bool too_wide = few_rows && fp4_sm90_tiles[i].most_tokens == WIDEST_TOKENS; /* a narrower one has its rows */
    const bool reorders = all.invariant && fp4_sm90_has_twins(&fp4_sm90_tiles[i]);    /* they take turns along K */
    if ((kernel == FP4_CUDA_ANY_KERNEL ? too_wide : kernel != i) || reorders || !start_kernel(&all, i))
      continue;
    if (fixed_split > 1)
      consider_invariant(&all, i, fixed_split);
    else
      consider_widths(&all, i);
    if (kernel == i || fp4_sm90_tiles[i].batch_steps == 2 ||
        summary->most_m > WIDEST_LONG_BATCH) /* long batches do better */
      consider_assistants(&all, i);
  }
  return end_search(&all, choice);
}

/* They do not add in the other kernels' order. */
static bool can_read_in_place(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->kind == FP4_JOB_GEMM && gemm->batch == 1 && !fp4_has_fp4_activations(job) &&
         !(gemm->flags & FP4_BATCH_INVARIANT) && gemm->a.row_stride >= 2 * gemm->k && gemm->a.row_stride <= UINT32_MAX;
}

bool fp4_sm90_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  fp4_sm90_summary summary;
  if (!fp4_sm90_has_mode(&job->gemm) || !fp4_sm90_summarize(job, &summary))
    return false;
  const bool prepared = choose_prepared(job, gpu, &summary, kernel, choice);
  const int in_place = FIRST_IN_PLACE_KERNEL + fp4_sm90_mode(&job->gemm);
  const bool wanted = kernel == FP4_CUDA_ANY_KERNEL ? summary.most_m > SM90_LONG_BATCH_TOKENS : kernel == in_place;
  fp4_cuda_choice offer;
  if (!wanted || !can_read_in_place(job) ||
      !fp4_sm90_choose_tile(job, gpu, &summary, &fp4_sm90_tiles[in_place], &offer) ||
      (prepared && choice->microseconds <= offer.microseconds))
    return prepared;
  *choice = offer;
  choice->kernel = in_place;
  return true;
}
