/* Fills the arguments of the kernels that prepare Hopper's activations, and launches them. */
#include "builder.h"

#include <string.h>

#define FEW_WARPS 12 /* for each SM, at a step each */
#define MANY_WARPS 80

static uint32_t read_of(const fp4_gemm_desc *gemm) {
  if (gemm->quantize)
    return READ_AND_ROUND_MX;
  if (fp4_is_packed(gemm->a.type))
    return gemm->a.type == FP4_MXFP4 ? READ_MXFP4 : READ_NVFP4;
  return READ_16_BIT;
}

void fp4_sm90_start_preparing(fp4_sm90_builder *build) {
  const fp4_job *job = build->job;
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_sm90_prepare_args *prepare = &build->prepare;
  memset(prepare, 0, offsetof(fp4_sm90_prepare_args, sources));
  prepare->read = read_of(gemm);
  prepare->sides = job->gated ? 2 : 1;
  prepare->split = (uint32_t)build->choice->detail[SM90_SPLIT] + (build->choice->detail[SM90_ASSISTANTS] != 0);
  prepare->per_split = fp4_cuda_ceil_div(1U << 31, prepare->split);
  prepare->step_blocks = STEP_COLUMNS / fp4_block_length(gemm->b.type);
  prepare->grouped = job->kind == FP4_JOB_GROUPED;
  if (job->kind == FP4_JOB_MOE) {
    prepare->offsets = job->routing.offsets;
    prepare->segments = gemm->workspace;
    prepare->experts = (uint32_t)job->routing.experts;
    prepare->tile_tokens = (uint32_t)build->choice->detail[SM90_TOKENS];
    prepare->segment_room = (uint32_t)fp4_sm90_segment_room(job, build->choice->detail[SM90_TOKENS]);
  }
}

/* The assistants start as one more rank would. */
static uint32_t first_rank_steps(const fp4_sm90_builder *build, const fp4_sm90_problem *problem) {
  const int *detail = build->choice->detail;
  return detail[SM90_ASSISTANTS] ? (uint32_t)detail[SM90_ASSISTED_RANK_STEPS] : problem->rank_steps;
}

/* The rows of each side whose first stage is worth prefetching: about those of the first wave of tiles. */
static uint32_t rows_to_prefetch(const fp4_sm90_builder *build, const fp4_gemm_desc *gemm,
                                 const fp4_sm90_problem *problem) {
  const uint32_t last_rank_start = (build->prepare.split - 1) * first_rank_steps(build, problem);
  if (build->job->kind == FP4_JOB_MOE || gemm->b.data_layout != FP4_LINEAR ||
      (last_rank_start + STEPS_PER_WEIGHT_STAGE) * STEP_COLUMNS > problem->k)
    return 0;
  const uint32_t wave_rows = (uint32_t)(build->call->gpu->sm_count * build->tile->rows) / (build->job->gated ? 2 : 1);
  const bool grouped = build->job->kind == FP4_JOB_GROUPED;
  return at_most(problem->n, grouped ? wave_rows / (uint32_t)build->job->group_count : 2 * wave_rows);
}

void fp4_sm90_describe_source(fp4_sm90_builder *build, const fp4_gemm_desc *gemm, const fp4_sm90_problem *problem) {
  fp4_sm90_source *source = &build->prepare.sources[build->pending];
  const bool linear_scales = gemm->b.scale_layout == FP4_LINEAR;
  *source = (fp4_sm90_source){
      .x = problem->x,
      .entries = (uint32_t)gemm->batch,
      .m = (uint32_t)gemm->m,
      .k = problem->k,
      .x_rows = problem->x_rows,
      .weights = {gemm->b.data, gemm->b2.data},
      .weight_scales = {linear_scales ? gemm->b.scales : NULL, linear_scales ? gemm->b2.scales : NULL},
      .weight_pitch = problem->code_pitch,
      .weight_scale_pitch = problem->scale_pitch,
      .weight_rows = rows_to_prefetch(build, gemm, problem),
      .rank_steps = first_rank_steps(build, problem)};
  fp4_fill_input(&source->input, build->job, gemm);
}

/* What the product leaves of an SM, for each thread of one block that prepares. */
static uint32_t spare_registers(const fp4_sm90_builder *build) {
  return SM_REGISTERS / PREPARE_THREADS - (build->tile->warpgroups + 1) * build->tile->registers;
}

/* Gives each source its warps, and returns their count. With MoE, the first block lists the segments. */
static uint32_t share_out_warps(fp4_sm90_builder *build, uint32_t steps, fp4_sm90_early_part early) {
  fp4_sm90_prepare_args *prepare = &build->prepare;
  uint32_t warps = build->job->kind == FP4_JOB_MOE ? PREPARE_WARPS : 0;
  for (fp4_sm90_source *source = prepare->sources; source < prepare->sources + build->pending; source++) {
    const uint32_t columns = early.columns ? early.columns : (uint32_t)fp4_round_up(source->k, 2 * STEP_COLUMNS);
    source->chunks = fp4_cuda_ceil_div(columns, steps * STEP_COLUMNS);
    source->per_chunks = UINT32_MAX / source->chunks;
    source->octets = early.octets ? early.octets : fp4_cuda_ceil_div(source->m, PREPARE_ROWS);
    source->per_octets = UINT32_MAX / source->octets;
    source->warp_begin = warps;
    const uint32_t prefetching = fp4_cuda_ceil_div(source->weight_rows * prepare->sides * prepare->split, 32);
    source->warps = at_least(source->entries * source->octets * source->chunks, prefetching);
    warps += source->warps;
  }
  for (int i = 0; i < MOST_PROBLEMS; i++)
    prepare->warp_ends[i] = i + 1 < build->pending ? prepare->sources[i + 1].warp_begin : UINT32_MAX;
  return warps;
}

/* Few steps for each warp keep the kernel short while there are SMs to spare, and more save instructions. */
static uint32_t warp_steps(fp4_sm90_builder *build, fp4_sm90_early_part early) {
  if (build->job->kind == FP4_JOB_MOE)
    return ROUTED_PREPARE_STEPS;
  const uint32_t on_each_sm = share_out_warps(build, 1, early) / (uint32_t)build->call->gpu->sm_count;
  if (on_each_sm < FEW_WARPS)
    return 1;
  return build->prepare.read < READ_16_BIT && on_each_sm >= MANY_WARPS ? 4 : MOST_16_BIT_STEPS;
}

fp4_status fp4_sm90_launch_preparing(fp4_sm90_builder *build) {
  const fp4_cuda_gpu *gpu = build->call->gpu;
  const fp4_sm90_early_part early = fp4_sm90_leave_rest(build);
  const uint32_t steps = warp_steps(build, early);
  const uint32_t blocks = fp4_cuda_ceil_div(share_out_warps(build, steps, early), PREPARE_WARPS);
  const uint32_t on_each_sm = fp4_cuda_ceil_div(blocks, (uint32_t)gpu->sm_count);
  /* The product starts beside a small first kernel, and not after it. */
  const bool both_fit = on_each_sm <= spare_registers(build) / PREPARE_REGISTERS;
  const uint32_t bytes = PREPARE_SHARED_BYTES(steps);
  build->prepare_room = both_fit ? on_each_sm * (bytes + SHARED_RESERVED_PER_BLOCK) : 0;
  const fp4_cuda_launch launch = {
      .kernel = SM90_PRODUCT_COUNT + (int)steps / 2,
      .grid = {blocks},
      .shared_bytes = bytes,
      .overlap = true,
      .arguments = &build->prepare,
  };
  return fp4_cuda_run(build->call, &launch);
}
