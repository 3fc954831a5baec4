/* Hopper's family for wide weights: which products it takes, and their tiling by estimated time. */
#include "wide.h"

#include <math.h>
#include <string.h>

#define MOST_SIZE (1 << 23) /* of n and k */
#define MOST_M (1 << 30)
#define MOST_TILES (1 << 30)
#define FEWEST_PART_STEPS 3

typedef fp4_sm90_wide_tiling tiling;
_Static_assert(sizeof(tiling) <= sizeof((fp4_cuda_choice){0}.detail), "a choice holds a tiling");

typedef struct variant {
  fp4_type weight_type, operand_type;
  uint32_t groups, passes;
} variant;

#define VARIANT(name, ...) {__VA_ARGS__},
static const variant variants[] = {GEMM_KERNELS(VARIANT)};
#define ENTRY(name, weights, operands, groups, passes) {#name, 128 * ((groups) + 1), MOST_SHARED_BYTES},
static const fp4_cuda_kernel kernels[] = {GEMM_KERNELS(ENTRY)};
enum { KERNEL_COUNT = sizeof kernels / sizeof *kernels };

static int64_t tile_count(const fp4_job *job, uint32_t tokens, uint32_t positions) {
  return fp4_ceil_div(job->gemm.m, tokens) * fp4_ceil_div(fp4_cuda_side_rows(job, 0), positions);
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->kind == FP4_JOB_GEMM && gemm->batch == 1 && gemm->m > 0 && gemm->m <= MOST_M && gemm->n <= MOST_SIZE &&
         gemm->k > 0 && gemm->k <= MOST_SIZE && fp4_cuda_side_rows(job, 1) > 0 &&
         tile_count(job, 8, WARP_POSITIONS) <= MOST_TILES && gemm->b.scale_layout == FP4_LINEAR &&
         gemm->c.row_stride < FP4_CUDA_MOST_PITCH && fp4_cuda_can_map_values(&gemm->a) &&
         fp4_cuda_can_map_values(&gemm->b) && (!job->gated || fp4_cuda_can_map_values(&gemm->b2));
}

static float step_lines(const fp4_job *job, const tiling *of) {
  return (float)fp4_sm90_wide_side_bytes(job, of) * 2 / STEP_BYTES + (float)of->tokens;
}

static float step_time(const struct fp4_sm90_wide_costs *cost, const fp4_job *job, const tiling *of) {
  const float width = (float)of->tokens;
  const float groups = (float)fp4_ceil_div(of->positions, GROUP_POSITIONS);
  const float expanding = fp4_is_fp8(job->gemm.b.type) ? groups * (cost->expand + cost->expand_token * width) : 0;
  const float arithmetic =
      fp4_larger(groups * cost->token * width, cost->chain + fp4_larger(cost->chain_token * width, expanding));
  return fp4_larger(arithmetic, step_lines(job, of) * cost->line);
}

static float reading_time(const struct fp4_sm90_wide_costs *cost, const fp4_job *job, uint32_t tokens) {
  return (float)((job->gemm.n << job->gated) * fp4_row_size(job->gemm.b.type, job->gemm.k)) * cost->memory_byte *
         (job->gemm.m > tokens ? cost->reread : 1);
}

static float estimate(const struct fp4_sm90_wide_costs *cost, const fp4_job *job, const tiling *of, int64_t waves) {
  const float all_steps = (float)(tile_count(job, of->tokens, of->positions) * fp4_sm90_wide_steps(job));
  const float storing = of->split > 1 || of->positions > TRAYS * GROUP_POSITIONS ? cost->direct_sum : cost->tray_sum;
  const float split = (float)of->split;
  const float sums = 2 * (float)(of->positions * of->tokens) / split;
  const float steps = (float)fp4_ceil_div(fp4_sm90_wide_steps(job), of->split);
  const float working = (float)waves * (steps * step_time(cost, job, of) + cost->tile + storing * sums);
  const float reading = reading_time(cost, job, of->tokens);
  const float longer = fp4_larger(working, reading);
  const float overlap = (working + reading) / longer - 1;
  const float adding =
      of->split > 1 ? cost->split + cost->further_part * (split - 2) + cost->sent_sum * sums * (split - 1) : 0;
  return cost->start + longer * (1 + cost->contention * overlap * overlap * overlap * overlap) + adding +
         all_steps * step_lines(job, of) * cost->traffic;
}

/* Every part gets some of K. */
static bool can_split(const fp4_job *job, uint32_t split) {
  const int64_t part_steps = fp4_ceil_div(fp4_sm90_wide_steps(job), split);
  return !(job->gemm.flags & FP4_BATCH_INVARIANT) && part_steps >= FEWEST_PART_STEPS &&
         (split - 1) * part_steps < fp4_sm90_wide_steps(job);
}

/* Weighs the lowest tile that takes no more than so many waves. False if the kernel has none. */
static bool offer(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, tiling of, int64_t waves,
                  fp4_cuda_choice *choice) {
  const int64_t columns = waves * fp4_cuda_cluster_capacity(gpu, of.split) / fp4_ceil_div(job->gemm.m, of.tokens);
  const int64_t positions = fp4_round_up(fp4_ceil_div(fp4_cuda_side_rows(job, 0), fp4_max(columns, 1)), WARP_POSITIONS);
  if (!columns || positions > (int64_t)variants[kernel].groups * GROUP_POSITIONS)
    return false;
  of.positions = (uint32_t)positions;
  const float time =
      fp4_sm90_wide_sent_bytes(&of) <= WIDE_ROOM ? estimate(&gpu->costs->sm90_wide, job, &of, waves) : INFINITY;
  if (time < choice->microseconds) {
    *choice = (fp4_cuda_choice){.kernel = kernel, .microseconds = time};
    memcpy(choice->detail, &of, sizeof of);
  }
  return true;
}

static uint32_t width_for(int64_t tokens) {
  return (uint32_t)fp4_round_up(tokens, tokens > FINE_TOKENS ? 16 : 8);
}

/* No tile of this width beats the tallest ones, spread evenly over the SMs. It saves most of the host's time. */
static float least_time(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, uint32_t tokens) {
  const struct fp4_sm90_wide_costs *cost = &gpu->costs->sm90_wide;
  const tiling tallest = {tokens, variants[kernel].groups * GROUP_POSITIONS, 1};
  const float rows = (float)fp4_cuda_side_rows(job, 0) / (float)tallest.positions;
  const float all_steps = rows * (float)(fp4_ceil_div(job->gemm.m, tokens) * fp4_sm90_wide_steps(job));
  const float working = all_steps * step_time(cost, job, &tallest) / (float)gpu->sm_count;
  return cost->start + fp4_larger(working, reading_time(cost, job, tokens)) +
         all_steps * step_lines(job, &tallest) * cost->traffic;
}

static void offer_heights(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, uint32_t tokens,
                          fp4_cuda_choice *choice) {
  tiling of = {tokens, 0, 1};
  for (uint32_t groups = variants[kernel].groups; groups > 0; groups--)
    offer(job, gpu, kernel, of, fp4_ceil_div(tile_count(job, tokens, groups * GROUP_POSITIONS), gpu->sm_count), choice);
  for (of.split = 2; of.split <= MOST_CLUSTER_BLOCKS; of.split++)
    if (can_split(job, of.split) && !offer(job, gpu, kernel, of, 1, choice))
      break;
}

/* Tries each count of token tiles, with the narrowest width that gives it. */
static void tile(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  const int64_t m = job->gemm.m;
  for (uint32_t most = variants[kernel].passes * PASS_TOKENS; most > 0;) {
    const uint32_t tokens = width_for(fp4_ceil_div(m, fp4_ceil_div(m, most)));
    if (least_time(job, gpu, kernel, tokens) < choice->microseconds)
      offer_heights(job, gpu, kernel, tokens, choice);
    most = tokens - (tokens > FINE_TOKENS ? 16 : 8);
  }
}

/* A tall kernel has no trays, so it gains only in a single wave. */
static bool may_win(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel) {
  const variant *of = &variants[kernel];
  return of->groups <= TRAYS ||
         tile_count(job, of->passes * PASS_TOKENS, of->groups * GROUP_POSITIONS) <= gpu->sm_count;
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  *choice = (fp4_cuda_choice){.microseconds = INFINITY};
  for (int kernel = 0; kernel < KERNEL_COUNT; kernel++)
    if (variants[kernel].weight_type == job->gemm.b.type && variants[kernel].operand_type == job->gemm.a.type &&
        (wanted == FP4_CUDA_ANY_KERNEL ? may_win(job, gpu, kernel) : wanted == kernel) &&
        gpu->shared_per_block >= MOST_SHARED_BYTES && takes(job))
      tile(job, gpu, kernel, choice);
  return choice->microseconds < INFINITY;
}

const fp4_cuda_family fp4_cuda_sm_90_wide_family = {
    .kernels = kernels,
    .kernel_count = KERNEL_COUNT,
    .product_count = KERNEL_COUNT,
    .can_be_invariant = true,
    .takes_wide_weights = true,
    .choose = choose,
    .launch = fp4_sm90_wide_launch,
};
