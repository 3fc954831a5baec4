/* Chooses a tiling by its expected time. */
#include "mid.h"

#include <math.h>

#define WIDEST_TOKENS 192
#define HOT_MICROSECONDS 100 /* by which a product has lowered the clock */
#define MORE_TOKEN_TILES 3   /* than the fewest, are tried */

enum { STAGE_WGMMAS = STAGE_COLUMNS / 16 };

/* What the tiling does not change. */
typedef struct problem {
  const struct fp4_mid_costs *cost;
  uint32_t groups, stages;
  float per_sm, memory;
  float turning, gathering; /* for a token, and for a group's stage */
} problem;

/* Of the longer of two things that go on at once, and that share of the shorter where they take equally long. */
static float overlap(float one, float other, float contention) {
  const float longer = fp4_larger(one, other);
  const float shorter = one + other - longer;
  return longer + contention * shorter * shorter / longer;
}

/* For each 16 columns, a block is bound by instruction issue, by shared memory, or by the pace of one warpgroup. */
static float multiplying(const problem *p, const fp4_mid_tiling *tiling, float rounds, uint32_t stages) {
  const struct fp4_mid_costs *cost = p->cost;
  const float share = (float)tiling->share;
  const float tokens = (float)tiling->tokens;
  const float issue =
      share * (cost->issue + cost->token_issue * tokens) + rounds * (cost->helping + p->turning * tokens);
  const float shared = share * (cost->codes + cost->token * tokens) + rounds * cost->token_passes * tokens;
  const float team_stages = (float)((stages + (1U << tiling->team_shift) - 1) >> tiling->team_shift);
  const float lone = rounds * (cost->lone + cost->lone_token * tokens) * team_stages;
  const float stage = fp4_larger(fp4_larger(issue, shared) * STAGE_WGMMAS, cost->loader);
  return fp4_larger(stage * (float)stages, lone * STAGE_WGMMAS) +
         (cost->round + cost->round_token * tokens) * (rounds - 1);
}

static float estimate(const problem *p, const fp4_mid_kernel *kernel, const fp4_mid_tiling *tiling, uint32_t tiles) {
  const struct fp4_mid_costs *cost = p->cost;
  const float rounds = tiling->share <= kernel->groups ? 1 : (float)fp4_cuda_ceil_div(tiling->share, kernel->groups);
  const uint32_t stages = fp4_cuda_ceil_div(p->stages, tiling->split);
  const float share = (float)tiling->share;
  const float tokens = (float)tiling->tokens;
  const float groups_an_sm = (float)(p->groups * tiling->split) * p->per_sm;
  const float start = cost->start + cost->first_token * tokens + cost->crowd * groups_an_sm * (float)tiles / share +
                      (cost->first_stage * share + cost->first_memory * groups_an_sm) / rounds +
                      p->gathering * share * (float)stages;
  const float senders = (float)((tiling->split << tiling->team_shift) - 1);
  return start + overlap(multiplying(p, tiling, rounds, stages), p->memory, cost->contention) +
         (cost->parcel * tokens * share / (float)tiling->split + cost->rank) * senders;
}

/* With the split given, clusters may come in many waves. Single blocks get the shares that fill the first few. */
static float tile_invariantly(const problem *p, const fp4_job *job, const fp4_cuda_gpu *gpu,
                              const fp4_mid_kernel *kernel, fp4_mid_tiling *tiling) {
  const uint32_t m = (uint32_t)job->gemm.m;
  const uint32_t split = fp4_mid_invariant_split(job, gpu);
  const uint32_t at_once = fp4_cuda_cluster_capacity(gpu, split);
  const uint32_t fewest = fp4_cuda_ceil_div(m, kernel->most_tokens);
  float least = INFINITY;
  for (uint32_t wanted = fewest; wanted <= fewest + MORE_TOKEN_TILES; wanted++) {
    fp4_mid_tiling next = {.tokens = fp4_mid_width(kernel, fp4_cuda_ceil_div(m, wanted)), .split = split};
    const uint32_t tiles = fp4_cuda_ceil_div(m, next.tokens);
    for (uint32_t turn = 1; turn <= kernel->groups; turn++) {
      const uint32_t shares = (tiles / at_once + turn) * at_once / tiles;
      next.share = split > 1 ? turn : fp4_cuda_ceil_div(p->groups, shares);
      const uint32_t waves = fp4_cuda_ceil_div(tiles * fp4_cuda_ceil_div(p->groups, next.share), at_once);
      problem wave = *p;
      wave.memory /= (float)waves;
      wave.per_sm /= (float)waves;
      const float time = (float)waves * estimate(&wave, kernel, &next, tiles);
      if (time < least) {
        least = time;
        *tiling = next;
      }
    }
  }
  /* Narrow tiles expand the weights more often, which costs a long product clock speed. */
  const struct fp4_sm90_costs *power = &gpu->costs->sm90;
  return least * (1 + (least > power->hot ? power->hot_loss * (float)(WIDEST_TOKENS - kernel->most_tokens) : 0));
}

/* For each count of token tiles and each split, the blocks get the least share that keeps them to one wave.
 * Only a small partition has fewer SMs than token tiles. */
float fp4_mid_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_mid_kernel *kernel, fp4_mid_tiling *tiling) {
  const uint32_t m = (uint32_t)job->gemm.m;
  const float weights = (float)(job->gemm.n << job->gated) * (float)job->gemm.k;
  const struct fp4_mid_costs *cost = &gpu->costs->mid;
  const problem p = {.cost = cost,
                     .groups = fp4_cuda_ceil_div((uint32_t)fp4_cuda_side_rows(job, 0), GROUP_POSITIONS),
                     .stages = fp4_cuda_ceil_div((uint32_t)job->gemm.k, STAGE_COLUMNS),
                     .per_sm = 1 / (float)gpu->sm_count,
                     .memory = weights * fp4_weight_bytes(job->gemm.b.type) * cost->byte,
                     .turning = kernel->quantizes ? cost->quantizing : cost->turning,
                     .gathering =
                         fp4_mid_gathers_scales(job) ? cost->gathering / (float)fp4_block_length(job->gemm.b.type) : 0};
  if (job->gemm.flags & FP4_BATCH_INVARIANT)
    return tile_invariantly(&p, job, gpu, kernel, tiling);
  const uint32_t fewest = fp4_cuda_ceil_div(m, kernel->most_tokens);
  float least = INFINITY;
  for (uint32_t tiles = fewest; tiles <= fewest + MORE_TOKEN_TILES; tiles++) {
    fp4_mid_tiling next = {.tokens = fp4_mid_width(kernel, fp4_cuda_ceil_div(m, tiles))};
    for (next.split = 1; (tiles - 1) * next.tokens < m && next.split <= MOST_CLUSTER_BLOCKS; next.split++) {
      const uint32_t shares = fp4_cuda_cluster_capacity(gpu, next.split) / tiles;
      if (next.split > 1 && shares * kernel->groups < p.groups)
        break;
      next.share = fp4_cuda_ceil_div(p.groups, shares ? shares : 1);
      const float waves = shares ? 1 : (float)fp4_cuda_ceil_div(tiles, (uint32_t)gpu->sm_count);
      for (next.team_shift = 0; fp4_mid_fits(job, kernel, &next); next.team_shift++) {
        const float time = waves * estimate(&p, kernel, &next, tiles);
        if (time < least) {
          least = time;
          *tiling = next;
        }
      }
    }
  }
  const float heat = least < HOT_MICROSECONDS ? least / HOT_MICROSECONDS : 1;
  return least * (1 + cost->throttling * heat) + (job->staging ? cost->staged : 0) +
         (p.gathering > 0 ? cost->gathered : 0);
}
