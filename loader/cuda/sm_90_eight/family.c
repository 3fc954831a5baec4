/* Hopper's 8-bit family. Tiles are chosen, and products launched, by the code of the 16-bit one. */
#include "loader/cuda/sm_90/builder.h"
#include "ptx/sm_90_eight/arguments.h"

#include <string.h>

#define STAGE_COLUMNS (STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS)
#define MOST_SHARE 0.9F /* of the 16-bit kernels' time, for precision to be worth giving up */

#define TILE(name, ...) {__VA_ARGS__, EIGHT_PLANE_STEPS, EIGHT_TABLE_BYTES},
static const fp4_sm90_tile tiles[] = {EIGHT_KERNELS(TILE)};
enum { PRODUCT_COUNT = sizeof tiles / sizeof *tiles };

static const fp4_cuda_kernel kernels[] = {
    EIGHT_KERNELS(SM90_PRODUCT_ENTRY){"sm90_eight_round", PREPARE_THREADS, PREPARE_WARPS * sizeof(uint32_t)}};

static fp4_stage_form form(const fp4_job *job) {
  const bool staged = fp4_must_stage(job) || fp4_has_fp4_activations(job);
  return fp4_allows_8_bits(job) && staged ? fp4_sixteen_bits(job) : (fp4_stage_form){0};
}

/* Each kernel before the product passes over the activations, and nothing hides that. */
static float input_time(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_sm90_summary *summary) {
  const struct fp4_sm90_costs *cost = &gpu->costs->sm90;
  const float pass = cost->tile + (float)summary->workspace * cost->memory_byte;
  return job->staging && fp4_has_fp4_activations(job->staging->source) ? 2 * pass : pass;
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  const int own = job->gemm.b.type == FP4_MXFP4;
  fp4_sm90_summary summary;
  /* x has the room of its 16-bit form, which holds the rows' multipliers too once K passes one plane. */
  if (!fp4_allows_8_bits(job) || (kernel != FP4_CUDA_ANY_KERNEL && kernel != own) ||
      !fp4_sm90_summarize(job, &summary) || summary.fewest_steps <= EIGHT_PLANE_STEPS ||
      !fp4_sm90_choose_tile(job, gpu, &summary, &tiles[own], choice))
    return false;
  choice->kernel = own;
  choice->microseconds += input_time(job, gpu, &summary);
  fp4_cuda_choice exact;
  return kernel == own || !fp4_sm90_choose(job, gpu, FP4_CUDA_ANY_KERNEL, &exact) ||
         choice->microseconds < MOST_SHARE * exact.microseconds;
}

static size_t workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return fp4_allows_8_bits(job) ? fp4_sm90_x_bound(job, gpu) : 0;
}

/* The first kernel takes over a's row multipliers, and gives the finish its own. */
static void describe(fp4_sm90_builder *build, const fp4_gemm_desc *gemm, fp4_sm90_problem *problem) {
  fp4_finish_args *finish = &problem->finish;
  fp4_fill_finish(finish, build->job, gemm, gemm->b.type == FP4_MXFP4 ? EIGHT_MX_UNSCALE : 1);
  build->a_multipliers[build->pending] = finish->a_multipliers;
  const int64_t entry_rows = gemm->batch > 1 ? fp4_round_up(gemm->m, 8) : 0;
  finish->a_multipliers = (fp4_reals_args){(char *)problem->x + problem->x_rows * fp4_round_up(gemm->k, STAGE_COLUMNS),
                                           sizeof(float), entry_rows * (int64_t)sizeof(float)};
  finish->options |= FINISH_MULTIPLIES_ROWS;
  finish->row_index = NULL;
  finish->a_rows = problem->m;
  fp4_sm90_describe_source(build, gemm, problem);
}

static fp4_status launch_rounding(fp4_sm90_builder *build) {
  const fp4_job *job = build->job;
  const size_t count = (size_t)build->pending;
  fp4_sm90_rounding_args args;
  memcpy(&args.prepare, &build->prepare, offsetof(fp4_sm90_prepare_args, sources) + count * sizeof(fp4_sm90_source));
  memcpy(args.a_multipliers, build->a_multipliers, count * sizeof *args.a_multipliers);
  uint32_t m = 0;
  for (size_t i = 0; i < count; i++)
    m = at_least(m, args.prepare.sources[i].m);
  build->product.early_rows = 0;
  const fp4_cuda_launch launch = {
      .kernel = PRODUCT_COUNT,
      .grid = {(unsigned)fp4_round_up(m, 8) + (job->kind == FP4_JOB_MOE),
               (unsigned)(job->kind == FP4_JOB_GROUPED ? build->pending : job->gemm.batch)},
      .shared_bytes = (unsigned)kernels[PRODUCT_COUNT].shared_bytes,
      .overlap = build->launched || (job->gemm.flags & FP4_CONSTANT_WEIGHTS),
      .arguments = &args,
  };
  return fp4_cuda_run(build->call, &launch);
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  static const fp4_sm90_input input = {describe, launch_rounding};
  return fp4_sm90_launch(call, job, choice, &tiles[choice->kernel], &input);
}

const fp4_cuda_family fp4_cuda_sm_90_eight_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = PRODUCT_COUNT,
    .form = form,
    .choose = choose,
    .workspace_bound = workspace_bound,
    .launch = launch,
};
