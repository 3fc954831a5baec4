/* The chain family: which batch-invariant products it takes over from the wgmma families, and its launch. */
#include "chain.h"

#include "loader/cuda/experts/experts.h"
#include "loader/cuda/few_rows/paired.h"
#include "loader/cuda/sm_90/sm_90.h"
#include "loader/cuda/sm_90_mid/invariance.h"
#include "ptx/sm_90_chain/arguments.h"

#define MOST_TILES_BESIDE 14 /* whose registers fit beside a first product's */
#define MOST_EXPERT_ROWS 32
#define MOST_WARPS_BESIDE_MID 8
#define MOST_TOKENS_BESIDE_MID 4
#define MOST_TOKEN_WARPS 4 /* that a block gets to prepare the tokens */
#define STEPS_FOR_WARP 2   /* of one token, which it prepares at once */
#define MOST_PAIRS 2
#define MOST_GRID_SIDE 65535
#define ANY_SHARED_BYTES (227 << 10)
#define STAGES_ON_SM 24 /* more arrive out of order */

enum { SPLIT, RANK_STEPS, LONG_RANKS, TILES, STAGES }; /* in fp4_cuda_choice.detail */

#define KERNEL(name, weights, operands, routed, in_pairs, warps) {#name, 32 * (warps), ANY_SHARED_BYTES},
static const fp4_cuda_kernel kernels[] = {CHAIN_KERNELS(KERNEL)};
enum { CHAIN_COUNT = sizeof kernels / sizeof *kernels };

#define TYPES(name, ...) {__VA_ARGS__},
static const struct { uint8_t weights, operands, routed, in_pairs, warps; } types[] = {CHAIN_KERNELS(TYPES)};

extern const fp4_cuda_family fp4_cuda_sm_90_family;

static bool is_routed(const fp4_job *job) {
  return job->kind == FP4_JOB_MOE;
}

static int64_t position_tiles(const fp4_job *job) {
  return fp4_ceil_div(fp4_cuda_side_rows(job, 0), RESIDENT_POSITIONS);
}

static int most_steps(const fp4_cuda_choice *choice) {
  return choice->detail[RANK_STEPS] + (choice->detail[LONG_RANKS] > 0);
}

static int in_pairs(const fp4_cuda_choice *choice) {
  return types[choice->kernel].in_pairs;
}

static int busy_warps(const fp4_cuda_choice *choice) {
  return choice->detail[TILES] << in_pairs(choice);
}

static int warp_steps(const fp4_cuda_choice *choice) {
  return (int)fp4_ceil_div(most_steps(choice), 1 + in_pairs(choice));
}

static int ring_bytes(const fp4_cuda_choice *choice) {
  return (int)fp4_min(choice->detail[STAGES], warp_steps(choice)) * CHAIN_WEIGHT_BYTES;
}

static int warp_bytes(const fp4_cuda_choice *choice) {
  return ring_bytes(choice) + CHAIN_BARRIER_BYTES + CHAIN_PART_BYTES * (choice->detail[SPLIT] - 1 + in_pairs(choice));
}

static int64_t block_tokens(const fp4_job *job) {
  return is_routed(job) ? 1 : job->gemm.m;
}

static int64_t block_warps(const fp4_job *job, const fp4_cuda_choice *choice) {
  const int64_t preparing = fp4_ceil_div(block_tokens(job) * most_steps(choice), STEPS_FOR_WARP);
  return fp4_max(busy_warps(choice), fp4_min(preparing, MOST_TOKEN_WARPS));
}

static int64_t used_bytes(const fp4_job *job, const fp4_cuda_choice *choice) {
  const int64_t token_bytes = most_steps(choice) * 2 * (int64_t)RESIDENT_SLICE_K + CHAIN_TOKEN_PADDING;
  return (int64_t)busy_warps(choice) * warp_bytes(choice) + block_tokens(job) * token_bytes;
}

static int kernel_for(const fp4_job *job, bool pairs) {
  for (int kernel = 0; kernel < CHAIN_COUNT; kernel++)
    if (types[kernel].weights == job->gemm.b.type && types[kernel].operands == job->gemm.a.type &&
        types[kernel].routed == is_routed(job) && types[kernel].in_pairs == pairs)
      return kernel;
  return -1;
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  if (job->kind == FP4_JOB_GROUPED || gemm->m > (is_routed(job) ? MOST_EXPERT_ROWS : CHAIN_TOKENS))
    return false;
  fp4_job one_expert = *job;
  one_expert.kind = FP4_JOB_GEMM;
  const bool quantizes = (job->staging ? job->staging->source : job)->gemm.quantize;
  return !quantizes && fp4_paired_takes(&one_expert) && fp4_experts_take_operands(job, 4) &&
         gemm->k <= 32 * (int64_t)UINT16_MAX && fp4_cuda_side_rows(job, 0) >= RESIDENT_POSITIONS &&
         position_tiles(job) <= MOST_GRID_SIDE;
}

/* Asks the families in the target's order which would take the job, and how that would cut K. */
static bool find_order(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_cuda_choice *choice) {
  fp4_job invariant = *job;
  invariant.gemm.flags |= FP4_BATCH_INVARIANT;
  const int steps = (int)fp4_ceil_div(job->gemm.k, RESIDENT_SLICE_K);
  int *detail = choice->detail;
  fp4_cuda_choice model;
  choice->adds_like = is_routed(job) ? &fp4_cuda_experts_family : &fp4_cuda_sm_90_mid_family;
  if (choice->adds_like->choose(&invariant, gpu, FP4_CUDA_ANY_KERNEL, &model)) {
    detail[SPLIT] = is_routed(job) ? 1 : (int)fp4_mid_invariant_split(job, gpu);
    detail[RANK_STEPS] = steps / detail[SPLIT];
    detail[LONG_RANKS] = steps % detail[SPLIT];
    return true;
  }
  choice->adds_like = &fp4_cuda_sm_90_family;
  if (is_routed(job) || !fp4_sm90_choose(&invariant, gpu, FP4_CUDA_ANY_KERNEL, &model))
    return false;
  detail[SPLIT] = model.detail[SM90_SPLIT];
  detail[RANK_STEPS] = (int)fp4_sm90_rank_steps(fp4_sm90_steps(job->gemm.k), detail[SPLIT]) / STEPS_PER_WEIGHT_STAGE;
  return true;
}

/* An SM takes one block. What does not fit one wave of them is left to the wgmma kernels, and so is a GEMM that the mid
 * kernels are expected to finish sooner. */
static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  if ((!forced && !(job->gemm.flags & FP4_BATCH_INVARIANT)) || !takes(job))
    return false;
  *choice = (fp4_cuda_choice){.detail = {[STAGES] = CHAIN_MOST_STAGES}};
  if (!find_order(job, gpu, choice))
    return false;
  const int64_t rows = is_routed(job) ? fp4_max(job->gemm.m, 1) : 1;
  const int64_t blocks = fp4_max(fp4_cuda_cluster_capacity(gpu, (uint32_t)choice->detail[SPLIT]) / rows, 1);
  const int64_t warps = fp4_ceil_div(position_tiles(job), blocks);
  const int kernel = kernel_for(job, forced ? types[wanted].in_pairs : warps <= MOST_PAIRS);
  if (kernel < 0 || (forced && wanted != kernel))
    return false;
  choice->kernel = kernel;
  choice->detail[TILES] = (int)fp4_min(warps, in_pairs(choice) ? MOST_PAIRS : types[kernel].warps);
  while (choice->detail[STAGES] > 2 &&
         (choice->detail[STAGES] * busy_warps(choice) > STAGES_ON_SM ||
          choice->detail[STAGES] >= 2 * warp_steps(choice) || used_bytes(job, choice) > gpu->shared_per_block))
    choice->detail[STAGES] /= 2;
  const bool mid_is_faster = choice->adds_like == &fp4_cuda_sm_90_mid_family &&
                             (warps > MOST_WARPS_BESIDE_MID || job->gemm.m > MOST_TOKENS_BESIDE_MID);
  return used_bytes(job, choice) <= gpu->shared_per_block &&
         (forced || (warps <= types[kernel].warps && !mid_is_faster));
}

/* Blocks that start beside another kernel's crowd onto the SMs that fall free first, unless they take over half of one.
 * A GEMM's smallest blocks lose nothing by it, and a layer's second product is to start beside the first. */
static int64_t shared_bytes(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice, bool follows) {
  const int64_t used = used_bytes(job, choice);
  if (follows)
    return fp4_max(used, gpu->shared_per_sm / 3);
  return !is_routed(job) && choice->detail[TILES] <= 2 ? used : fp4_max(used, gpu->shared_per_sm / 2);
}

/* A second product's block that would fill its SM goes in quarters, of which most start early. */
fp4_status fp4_chain_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *chosen,
                            const fp4_chain_links *links) {
  const bool follows = links && links->slots;
  const bool in_quarters = follows && chosen->detail[TILES] > MOST_TILES_BESIDE;
  fp4_cuda_choice quartered = *chosen;
  quartered.detail[TILES] = (int)fp4_ceil_div(chosen->detail[TILES], 4);
  const fp4_cuda_choice *choice = in_quarters ? &quartered : chosen;
  const fp4_gemm_desc *gemm = &job->gemm;
  const fp4_matrix *second = job->gated ? &gemm->b2 : &gemm->b;
  const unsigned split = (unsigned)choice->detail[SPLIT];
  const bool like_mid = choice->adds_like == &fp4_cuda_sm_90_mid_family;
  fp4_chain_arguments arguments = {.rank_steps = (uint32_t)choice->detail[RANK_STEPS],
                                   .long_ranks = (uint32_t)choice->detail[LONG_RANKS],
                                   .lane_span = like_mid ? 32 : 16,
                                   .unit_gap = like_mid ? 16 : 64,
                                   .folds = like_mid && split == 4,
                                   .warps = (uint32_t)busy_warps(choice),
                                   .stages = (uint32_t)choice->detail[STAGES],
                                   .ring_bytes = (uint32_t)ring_bytes(choice),
                                   .warp_bytes = (uint32_t)warp_bytes(choice),
                                   .tokens_at = (uint32_t)(busy_warps(choice) * warp_bytes(choice)),
                                   .m = (uint32_t)gemm->m,
                                   .experts = (uint32_t)job->routing.experts,
                                   .offsets = job->routing.offsets,
                                   .entry_strides = {gemm->b.batch_stride, second->batch_stride,
                                                     gemm->b.scale_batch_stride, second->scale_batch_stride}};
  fp4_paired_describe(job, &arguments.common);
  if (is_routed(job)) /* only then are the experts known early */
    arguments.common.constant_weights = follows;
  if (links) {
    arguments.choices = links->choices;
    arguments.rows_in_token = (uint32_t)links->rows_in_token;
    arguments.slots = links->slots;
  }
  return fp4_cuda_run_of(
      &fp4_cuda_sm_90_chain_family, call,
      &(fp4_cuda_launch){.kernel = choice->kernel,
                         .grid = {split, (unsigned)fp4_ceil_div(position_tiles(job), choice->detail[TILES]),
                                  is_routed(job) ? (unsigned)gemm->m : 1},
                         .cluster = {split > 1 ? split : 0},
                         .threads = 32U * (unsigned)block_warps(job, choice),
                         .shared_bytes = (unsigned)(in_quarters ? used_bytes(job, choice)
                                                                : shared_bytes(job, call->gpu, choice, follows)),
                         .overlap = true,
                         .arguments = &arguments});
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  return fp4_chain_launch(call, job, choice, NULL);
}

const fp4_cuda_family fp4_cuda_sm_90_chain_family = {
    .kernels = kernels,
    .kernel_count = CHAIN_COUNT,
    .product_count = CHAIN_COUNT,
    .starts_beside_helpers = true,
    .has_no_costs = true,
    .can_be_invariant = true,
    .choose = choose,
    .launch = launch,
};
