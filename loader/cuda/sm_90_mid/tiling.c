/* Chooses a tiling by its expected time. */
#include "mid.h"

#include <math.h>

#define WIDEST_TOKENS 192
#define MORE_TOKEN_TILES 3 /* than the fewest, are tried */

enum { STAGE_WGMMAS = STAGE_COLUMNS / 16 };

/* What the tiling does not change. */
typedef struct problem {
  const struct fp4_mid_costs *cost;
  uint32_t groups, stages;
  float per_sm, memory;
} problem;

static float estimate(const problem *p, const fp4_mid_kernel *kernel, const fp4_mid_tiling *tiling, uint32_t tiles) {
  const struct fp4_mid_costs *cost = p->cost;
  const uint32_t rounds = tiling->share <= kernel->groups ? 1 : fp4_cuda_ceil_div(tiling->share, kernel->groups);
  const float share = (float)tiling->share;
  const float tokens = (float)tiling->tokens;
  const float per_group = (float)rounds / share;
  const float per_warpgroup = per_group / (float)(1 << tiling->team_shift);
  const float issue = cost->issue + cost->token_issue * tokens + cost->lone * per_warpgroup * per_warpgroup;
  const float wgmma = fp4_larger(issue, cost->token * tokens) + cost->turning * tokens * per_group;
  const float stage = fp4_larger(wgmma * share * STAGE_WGMMAS, cost->loader);
  const float work = stage * (float)fp4_cuda_ceil_div(p->stages, tiling->split) + cost->round * (float)(rounds - 1);
  const float memory = p->memory * (1 + (tiling->team_shift ? cost->teams_loss : 0));
  const float longer = fp4_larger(work, memory);
  const float shorter = work + memory - longer;
  const float first_stage = cost->first_stage * (float)(p->groups * tiles * tiling->split) * p->per_sm / (float)rounds;
  const float own_sums = tokens * share / (float)tiling->split;
  const float ending = cost->storing * own_sums +
                       (cost->parcel * own_sums + cost->rank) * (float)((tiling->split << tiling->team_shift) - 1);
  return cost->start + first_stage + longer + cost->contention * shorter * shorter / longer + ending;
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

/* For each count of token tiles and each split, the blocks get the least share that keeps them to one wave. */
float fp4_mid_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_mid_kernel *kernel, fp4_mid_tiling *tiling) {
  const uint32_t m = (uint32_t)job->gemm.m;
  const float weights = (float)(job->gemm.n << job->gated) * (float)job->gemm.k;
  const problem p = {.cost = &gpu->costs->mid,
                     .groups = fp4_cuda_ceil_div((uint32_t)fp4_cuda_side_rows(job, 0), GROUP_POSITIONS),
                     .stages = fp4_cuda_ceil_div((uint32_t)job->gemm.k, STAGE_COLUMNS),
                     .per_sm = 1 / (float)gpu->sm_count,
                     .memory = weights * fp4_weight_bytes(job->gemm.b.type) * gpu->costs->mid.byte};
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
      for (next.team_shift = 0; fp4_mid_fits(job, kernel, &next); next.team_shift++) {
        const float time = estimate(&p, kernel, &next, tiles);
        if (time < least) {
          least = time;
          *tiling = next;
        }
      }
    }
  }
  return least + (job->staging ? p.cost->staged : 0);
}
