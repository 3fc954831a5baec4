/* The cost model that picks a Hopper tile, its tokens and a split of K. Times are in SM cycles. */
#include "sm_90.h"

#define MOST_SPLIT 4

typedef struct candidate {
  int kernel, tokens, split;
  float cycles;
} candidate;

static float larger(float a, float b) {
  return a > b ? a : b;
}

static uint32_t ceil_div(uint32_t value, uint32_t divisor) {
  return (value + divisor - 1) / divisor;
}

static float step_cycles(const fp4_sm90_tile *tile, int tokens) {
  const float tensor = (float)(tile->rows * tokens) / 32;
  const float expansion = larger((float)tile->rows * 1.7F, 300);
  const float traffic = (float)(tokens * STEP_BYTES + tile->rows * 36) / 45;
  return larger(tensor, larger(expansion, traffic));
}

static bool can_split(const fp4_job *job, const fp4_sm90_summary *summary, int split) {
  if (job->kind == FP4_JOB_MOE || (split > 2 && summary->fewest_steps != summary->most_steps))
    return false;
  return (split - 1) * fp4_sm90_rank_steps(summary->fewest_steps, split) < summary->fewest_steps;
}

static bool partials_fit(const fp4_sm90_tile *tile, int tokens, int split) {
  const uint32_t passes = ceil_div((uint32_t)tokens, PASS_TOKENS);
  return ceil_div(passes, split) * (split - 1) * tile->rows * PASS_TOKENS * 4 <= fp4_sm90_stage_room(tile);
}

static void consider(const fp4_job *job, const fp4_sm90_summary *summary, const fp4_cuda_gpu *gpu, int kernel,
                     candidate *best) {
  const fp4_sm90_tile *tile = &fp4_sm90_tiles[kernel];
  const uint32_t columns = ceil_div((uint32_t)summary->weight_rows, tile->rows) * (uint32_t)summary->count;
  const uint32_t fewest = ceil_div((uint32_t)summary->m, tile->most_tokens);
  for (int split = 1; split <= MOST_SPLIT; split++) {
    if (split > 1 && !can_split(job, summary, split))
      continue;
    const uint32_t clusters = (uint32_t)gpu->sm_count / split ? (uint32_t)gpu->sm_count / split : 1;
    const uint32_t waves = ceil_div(columns * fewest, clusters);
    const uint32_t token_tiles = waves * clusters / columns;
    const int tokens = (int)ceil_div((uint32_t)summary->m, 8 * token_tiles) * 8;
    if (split > 1 && (waves > 1 || !partials_fit(tile, tokens, split)))
      break;
    const float steps = (float)(split > 1 ? fp4_sm90_rank_steps(summary->steps, split) : summary->steps);
    const float sums = (float)(tile->rows * tokens);
    const float cycles =
        (float)waves * (steps * step_cycles(tile, tokens) + 600 + sums / 16) + (split > 1 ? 800 + sums / 6 : 0);
    if (best->kernel < 0 || cycles < best->cycles)
      *best = (candidate){kernel, tokens, split, cycles};
  }
}

bool fp4_sm90_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  fp4_sm90_summary summary;
  if (gpu->shared_per_block < SHARED_BYTES || !fp4_sm90_summarize(job, &summary))
    return false;
  candidate best = {.kernel = -1};
  const int first = fp4_sm90_mode(&job->gemm) * KERNELS_PER_MODE;
  for (int i = first; i < first + KERNELS_PER_MODE; i++)
    if (kernel == FP4_CUDA_ANY_KERNEL || kernel == i)
      consider(job, &summary, gpu, i, &best);
  if (best.kernel < 0)
    return false;
  if (job->kind != FP4_JOB_GEMM && best.split == 1)
    best.tokens = fp4_sm90_tiles[best.kernel].most_tokens;
  const size_t warps = summary.workspace / (PREPARE_ROWS * STEP_BYTES) / (size_t)gpu->sm_count;
  *choice = (fp4_cuda_choice){.kernel = best.kernel,
                              .workspace = summary.workspace,
                              .detail = {[SM90_TOKENS] = best.tokens,
                                         [SM90_SPLIT] = best.split,
                                         [SM90_PREPARE_STEPS] = warps < 12   ? 1
                                                                : warps < 24 ? 2
                                                                             : 4}};
  return true;
}
