/* Fills the arguments of the kernels that prepare Hopper's activations, and launches them. */
#include "builder.h"

#include <string.h>

#define REST_KERNEL (SM90_PRODUCT_COUNT + 3)
#define LEAST_REST_BYTES 60000 /* for each SM, to repay its launch */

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
  prepare->split = (uint32_t)build->choice->detail[SM90_SPLIT];
  prepare->per_split = fp4_sm90_ceil_div(1U << 31, prepare->split);
  prepare->step_blocks = STEP_COLUMNS / fp4_block_length(gemm->b.type);
  prepare->grouped = job->kind == FP4_JOB_GROUPED;
  if (job->kind == FP4_JOB_MOE) {
    prepare->offsets = job->routing.offsets;
    prepare->segments = gemm->workspace;
    prepare->experts = (uint32_t)job->routing.experts;
    prepare->tile_tokens = (uint32_t)build->choice->detail[SM90_TOKENS];
    prepare->segment_room = (uint32_t)fp4_sm90_segment_room(job, build->choice->detail[SM90_TOKENS]);
  }
  if (build->choice->detail[SM90_ASSISTANTS])
    prepare->count = (char *)gemm->workspace + fp4_sm90_x_bytes(gemm);
}

/* The rows of each side whose first stage is worth prefetching: about those of the first wave of tiles. */
static uint32_t rows_to_prefetch(const fp4_sm90_builder *build, const fp4_gemm_desc *gemm,
                                 const fp4_sm90_problem *problem) {
  const uint32_t last_rank_start = (build->product.split - 1) * problem->rank_steps;
  if (build->job->kind == FP4_JOB_MOE || gemm->b.data_layout != FP4_LINEAR ||
      (last_rank_start + STEPS_PER_WEIGHT_STAGE) * STEP_COLUMNS > problem->k)
    return 0;
  const uint32_t wave_rows = (uint32_t)(build->call->gpu->sm_count * build->tile->rows) / (build->job->gated ? 2 : 1);
  return at_most(problem->n,
                 wave_rows / (uint32_t)(build->job->kind == FP4_JOB_GROUPED ? build->job->group_count : 1) * 2);
}

void fp4_sm90_describe_source(fp4_sm90_builder *build, const fp4_gemm_desc *gemm, const fp4_sm90_problem *problem) {
  fp4_sm90_source *source = &build->prepare.sources[build->pending];
  const bool linear_scales = gemm->b.scale_layout == FP4_LINEAR;
  *source = (fp4_sm90_source){
      .x = problem->x,
      .m = (uint32_t)gemm->m,
      .k = problem->k,
      .x_rows = problem->x_rows,
      .weights = {gemm->b.data, gemm->b2.data},
      .weight_scales = {linear_scales ? gemm->b.scales : NULL, linear_scales ? gemm->b2.scales : NULL},
      .weight_pitch = problem->code_pitch,
      .weight_scale_pitch = problem->scale_pitch,
      .weight_rows = rows_to_prefetch(build, gemm, problem),
      .rank_steps = problem->rank_steps};
  fp4_fill_input(&source->input, build->job, gemm);
}

static uint32_t column_blocks(uint32_t k, uint32_t steps) {
  return fp4_sm90_ceil_div((uint32_t)fp4_round_up(k, 2 * STEP_COLUMNS), PREPARE_WARPS * STEP_COLUMNS * steps);
}

/* What the product leaves of an SM, for each thread of one block that prepares. */
static uint32_t spare_registers(const fp4_sm90_builder *build) {
  return SM_REGISTERS / PREPARE_THREADS - (build->tile->warpgroups + 1) * build->tile->registers;
}

/* The rows of blocks that only help. Where the kernel quantises, the others prefetch too. */
static uint32_t helper_rows(const fp4_sm90_builder *build, uint32_t weight_rows, uint32_t columns) {
  if (build->job->kind == FP4_JOB_MOE)
    return 1;
  const fp4_sm90_prepare_args *prepare = &build->prepare;
  const uint32_t rows = fp4_sm90_ceil_div(weight_rows * prepare->sides * prepare->split, columns * PREPARE_THREADS);
  if (!build->job->gemm.quantize)
    return rows;
  const uint32_t all_rows = at_least(rows, (uint32_t)build->call->gpu->sm_count / columns);
  return all_rows - at_most(prepare->converting_rows, all_rows);
}

static fp4_status launch_first(fp4_sm90_builder *build) {
  const fp4_job *job = build->job;
  uint32_t m = 0;
  uint32_t k = 1;
  uint32_t weight_rows = 0;
  for (int i = 0; i < build->pending; i++) {
    m = at_least(m, build->prepare.sources[i].m);
    k = at_least(k, build->prepare.sources[i].k);
    weight_rows = at_least(weight_rows, build->prepare.sources[i].weight_rows);
  }
  const uint32_t steps = (uint32_t)build->choice->detail[SM90_PREPARE_STEPS];
  const uint32_t columns = column_blocks(k, steps);
  build->prepare.constant_weights = build->launched || (job->gemm.flags & FP4_CONSTANT_WEIGHTS);
  build->prepare.converting_rows =
      fp4_sm90_ceil_div(build->product.early_rows ? build->product.early_rows : m, PREPARE_ROWS);
  const fp4_cuda_launch launch = {
      .kernel = SM90_PRODUCT_COUNT + (int)steps / 2,
      .grid = {columns, build->prepare.converting_rows + helper_rows(build, weight_rows, columns),
               (unsigned)(job->kind == FP4_JOB_GROUPED ? build->pending : job->gemm.batch)},
      .shared_bytes = PREPARE_SHARED_BYTES(steps) + (job->gemm.quantize ? PREPARE_DUMP_BYTES : 0),
      .overlap = build->prepare.constant_weights || !job->gemm.quantize, /* an early quantiser is the slower */
      .arguments = &build->prepare,
  };
  /* The product starts beside a small first kernel, and not after it. */
  const uint32_t on_each_sm = fp4_sm90_ceil_div(columns * build->prepare.converting_rows * launch.grid[2],
                                                (uint32_t)build->call->gpu->sm_count);
  const bool both_fit = on_each_sm <= spare_registers(build) / PREPARE_REGISTERS;
  build->prepare_room = both_fit ? on_each_sm * (launch.shared_bytes + SHARED_RESERVED_PER_BLOCK) : 0;
  return fp4_cuda_run(build->call, &launch);
}

/* The rows of x that the first kernel must write, where the rest can follow while the product runs; else 0. Only the
 * widest tile has both the registers and the shared memory to spare. */
static uint32_t early_rows(const fp4_sm90_builder *build) {
  const fp4_sm90_problem *problem = &build->product.problems[0];
  const uint32_t sm_count = (uint32_t)build->call->gpu->sm_count;
  const uint32_t row_tiles = problem->row_tiles * build->product.pair;
  const uint32_t columns = column_blocks(problem->k, REST_STEPS);
  if (build->job->kind == FP4_JOB_GROUPED || build->job->gemm.batch != 1 ||
      problem->tile_end * build->product.pair <= sm_count || build->prepare.read > READ_16_BIT ||
      build->tile->batch_steps != 1 || spare_registers(build) < REST_REGISTERS || columns > sm_count)
    return 0;
  /* The rest should be complete before the product has used up the early rows. */
  const uint32_t rows_in_round = sm_count / columns * PREPARE_ROWS;
  const float rest_rows_in_wave =
      (float)rows_in_round * build->runs.of[0].time / build->call->gpu->costs->sm90.prepare_round;
  const uint32_t band = build->job->kind == FP4_JOB_MOE ? 1 : BAND_TILES;
  const uint32_t band_rows = band * problem->tile_tokens;
  const float rows_in_wave = (float)(sm_count * problem->tile_tokens) / (float)row_tiles;
  uint32_t waves = (uint32_t)((float)problem->m / (rest_rows_in_wave + rows_in_wave));
  uint32_t rows = fp4_sm90_ceil_div(waves * sm_count, band * row_tiles) * band_rows;
  if ((float)rows + (float)waves * rest_rows_in_wave < (float)problem->m)
    rows = fp4_sm90_ceil_div((waves + 1) * sm_count, band * row_tiles) * band_rows;
  return rows + LEAST_REST_BYTES / 2 * sm_count / problem->k < problem->m ? rows : 0;
}

/* It starts on an empty device, so that its blocks fall to different SMs. */
static fp4_status launch_rest(fp4_sm90_builder *build) {
  const uint32_t columns = column_blocks(build->prepare.sources[0].k, REST_STEPS);
  const fp4_cuda_launch launch = {
      .kernel = REST_KERNEL,
      .grid = {columns, (uint32_t)build->call->gpu->sm_count / columns},
      .shared_bytes = PREPARE_SHARED_BYTES(REST_STEPS),
      .arguments = &build->prepare,
  };
  build->prepare_room = launch.shared_bytes + SHARED_RESERVED_PER_BLOCK;
  return fp4_cuda_run(build->call, &launch);
}

fp4_status fp4_sm90_launch_preparing(fp4_sm90_builder *build) {
  build->product.early_rows = early_rows(build);
  const fp4_status status = launch_first(build);
  return !status && build->product.early_rows ? launch_rest(build) : status;
}
