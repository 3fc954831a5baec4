/* The chain family: which batch-invariant products it takes over from the sm_90 family, and its launch. */
#include "loader/cuda/experts/experts.h"
#include "loader/cuda/few_rows/paired.h"
#include "loader/cuda/sm_90/sm_90.h"
#include "ptx/sm_90_chain/arguments.h"

#define MOST_EXPERT_ROWS 32
#define MOST_GRID_SIDE 65535
#define MOST_WAVES 2
#define ANY_SHARED_BYTES (227 << 10)

enum { SPLIT, WARPS }; /* in fp4_cuda_choice.detail */

#define KERNEL(name, ...) {#name, 32 * CHAIN_MOST_WARPS, ANY_SHARED_BYTES},
static const fp4_cuda_kernel kernels[] = {CHAIN_KERNELS(KERNEL)};
enum { CHAIN_COUNT = sizeof kernels / sizeof *kernels };

#define TYPES(name, ...) {__VA_ARGS__},
static const struct { uint8_t weights, operands; } types[] = {CHAIN_KERNELS(TYPES)};

extern const fp4_cuda_family fp4_cuda_sm_90_family;

static int tile_tokens(const fp4_job *job) {
  return job->kind == FP4_JOB_MOE ? 1 : (int)job->gemm.m;
}

static int64_t row_tiles(const fp4_job *job) {
  return job->kind == FP4_JOB_MOE ? job->gemm.m : 1;
}

static int64_t position_tiles(const fp4_job *job) {
  return fp4_ceil_div(fp4_experts_positions(job), RESIDENT_POSITIONS);
}

static int warp_bytes(const fp4_job *job, int split) {
  return CHAIN_STAGES * (CHAIN_WEIGHT_BYTES + 4 * CHAIN_LANE_BYTES * tile_tokens(job)) + CHAIN_BARRIER_BYTES +
         CHAIN_PART_BYTES * (split - 1);
}

static int kernel_for(const fp4_gemm_desc *gemm) {
  for (int kernel = 0; kernel < CHAIN_COUNT; kernel++)
    if (types[kernel].weights == gemm->b.type && types[kernel].operands == gemm->a.type)
      return kernel;
  return -1;
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  if (job->kind == FP4_JOB_GROUPED || gemm->m > (job->kind == FP4_JOB_MOE ? MOST_EXPERT_ROWS : CHAIN_TOKENS))
    return false;
  fp4_job one_expert = *job;
  one_expert.kind = FP4_JOB_GEMM;
  const bool quantizes = (job->staging ? job->staging->source : job)->gemm.quantize;
  return !quantizes && fp4_paired_takes(&one_expert) && fp4_experts_take_operands(job, 4) &&
         gemm->k <= 32 * (int64_t)UINT16_MAX && fp4_experts_positions(job) >= RESIDENT_POSITIONS &&
         position_tiles(job) <= MOST_GRID_SIDE;
}

/* An SM takes one block. A GEMM whose warps mostly fill the SMs anyway is faster with a block for each warp. */
static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  if ((!forced && !(job->gemm.flags & FP4_BATCH_INVARIANT)) || !takes(job))
    return false;
  fp4_job invariant = *job;
  invariant.gemm.flags |= FP4_BATCH_INVARIANT;
  fp4_cuda_choice model;
  const int kernel = kernel_for(&job->gemm);
  if (kernel < 0 || (forced && wanted != kernel) || !fp4_sm90_choose(&invariant, gpu, FP4_CUDA_ANY_KERNEL, &model))
    return false;
  const int split = model.detail[SM90_SPLIT];
  const int64_t at_once = fp4_max(fp4_cuda_cluster_capacity(gpu, (uint32_t)split), 1);
  const int64_t most_warps = fp4_min(gpu->shared_per_block / warp_bytes(job, split), CHAIN_MOST_WARPS);
  const int64_t rows = fp4_max(row_tiles(job), 1);
  const int64_t waves = fp4_ceil_div(rows * fp4_ceil_div(position_tiles(job), most_warps), at_once);
  const int64_t warps = fp4_ceil_div(position_tiles(job), waves * at_once / rows);
  const bool is_dense = job->kind == FP4_JOB_GEMM;
  const bool singly = is_dense && (waves > 1 || warps > CHAIN_MOST_WARPS / 2);
  *choice = (fp4_cuda_choice){.kernel = kernel, .detail = {[SPLIT] = split, [WARPS] = singly ? 1 : (int)warps}};
  return forced || waves <= (is_dense ? MOST_WAVES : 1);
}

/* Blocks that start beside another kernel's crowd onto the SMs that fall free first, unless they take over half of one.
 * A GEMM's smallest blocks lose nothing by it. */
static int shared_bytes(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice) {
  const int bytes = choice->detail[WARPS] * warp_bytes(job, choice->detail[SPLIT]);
  return job->kind == FP4_JOB_GEMM && choice->detail[WARPS] <= 2 ? bytes : (int)fp4_max(bytes, gpu->shared_per_sm / 2);
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const fp4_matrix *second = job->gated ? &gemm->b2 : &gemm->b;
  const int split = choice->detail[SPLIT];
  fp4_chain_arguments arguments = {
      .rank_steps = (uint32_t)(fp4_sm90_rank_steps(fp4_sm90_steps(gemm->k), split) * STEP_COLUMNS / RESIDENT_SLICE_K),
      .warp_bytes = (uint32_t)warp_bytes(job, split),
      .tile_tokens = (uint32_t)tile_tokens(job),
      .m = (uint32_t)gemm->m,
      .experts = (uint32_t)job->routing.experts,
      .offsets = job->routing.offsets,
      .entry_strides = {gemm->b.batch_stride, second->batch_stride, gemm->b.scale_batch_stride,
                        second->scale_batch_stride}};
  fp4_paired_describe(job, &arguments.common);
  return fp4_cuda_run(
      call,
      &(fp4_cuda_launch){.kernel = choice->kernel,
                         .grid = {(unsigned)split, (unsigned)fp4_ceil_div(position_tiles(job), choice->detail[WARPS]),
                                  (unsigned)row_tiles(job)},
                         .cluster = {split > 1 ? (unsigned)split : 0},
                         .threads = 32U * (unsigned)choice->detail[WARPS],
                         .shared_bytes = (unsigned)shared_bytes(job, call->gpu, choice),
                         .overlap = true,
                         .arguments = &arguments});
}

const fp4_cuda_family fp4_cuda_sm_90_chain_family = {
    .kernels = kernels,
    .kernel_count = CHAIN_COUNT,
    .product_count = CHAIN_COUNT,
    .starts_beside_helpers = true,
    .has_no_costs = true,
    .can_be_invariant = true,
    .adds_like = &fp4_cuda_sm_90_family,
    .choose = choose,
    .launch = launch,
};
