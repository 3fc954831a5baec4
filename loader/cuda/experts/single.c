/* The grid and the arguments of the single kernels. */
#include "experts.h"
#include "loader/cuda/frame/norm.h"

#define MOST_ROWS 1024
#define STEPS_BESIDE_NEXT 3
#define FEWEST_POSITIONS 8
#define SHARED_GRAIN 1024
#define STAGES_BYTES (SINGLE_WARPS * STEPS_AHEAD * 2 * STEP_UNITS * STAGE_ROW_BYTES)

enum { DETAIL_BLOCKS, DETAIL_SHARED_BYTES };

static int64_t team_count(const fp4_single_links *links) {
  return links && links->sums_choices ? links->top_k : 1;
}

static int64_t row_bytes(const fp4_job *job) {
  return fp4_experts_stages(job) * SPAN_PITCH;
}

static int64_t team_bytes(int64_t shared_bytes, int64_t teams) {
  return (shared_bytes - STAGES_BYTES) / teams / 16 * 16;
}

/* A team has a thread for each position, and room for their units' sums. */
static int64_t most_positions(const fp4_job *job, int64_t shared_bytes, int64_t teams) {
  const int64_t room = team_bytes(shared_bytes, teams) - row_bytes(job);
  return fp4_min(room / ((fp4_experts_stages(job) + 1) * UNIT_SUM_BYTES) - 1, SINGLE_WARPS / teams * 32);
}

/* A product that does not gather follows another with the same routing. */
static bool follows_product(const fp4_job *job, const fp4_single_links *links) {
  return links ? links->sums_choices : !job->gated && !job->routing.row_index;
}

/* A block takes a little under half an SM, so that the next product can start beside it, unless its rows need more.
 * Every SM gets as many blocks. Where that is one, a first product's take a little over half: they start beside small
 * kernels, and would else crowd together on the SMs that those leave free. */
bool fp4_experts_plan_single(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_single_links *links,
                             fp4_cuda_choice *choice) {
  const int64_t teams = team_count(links);
  if (job->kind != FP4_JOB_MOE || job->gemm.m > MOST_ROWS || teams > SINGLE_WARPS || !fp4_experts_take_operands(job, 4))
    return false;
  int64_t shared_bytes = gpu->shared_per_sm / 2 - SHARED_RESERVED_PER_BLOCK - SHARED_GRAIN;
  if (most_positions(job, shared_bytes, teams) < FEWEST_POSITIONS)
    shared_bytes = gpu->shared_per_block;
  const int64_t most = most_positions(job, shared_bytes, teams);
  if (most <= 0)
    return false;
  const int64_t positions = fp4_cuda_side_rows(job, 0);
  int64_t blocks = fp4_round_up(job->gemm.m / teams * fp4_ceil_div(positions, most), gpu->sm_count);
  /* With under three blocks to a row, some of the first product's end long before the rest, and leave room for two. */
  if (blocks == gpu->sm_count && follows_product(job, links) && 3 * job->gemm.m > gpu->sm_count)
    blocks *= 2;
  if (blocks == gpu->sm_count && !follows_product(job, links) && shared_bytes < gpu->shared_per_block)
    shared_bytes += 2 * SHARED_GRAIN;
  choice->detail[DETAIL_BLOCKS] = (int)blocks;
  choice->detail[DETAIL_SHARED_BYTES] = (int)shared_bytes;
  choice->norms = teams == 1 && fp4_cuda_can_norm_in(job, SINGLE_WARPS, SINGLE_NORM_VECTORS);
  return blocks * positions <= INT32_MAX;
}

/* Shortly before the largest shares end: any sooner, and the next kernel's first weights would hold these up. */
static uint32_t release_unit(const fp4_job *job, int64_t teams, int64_t blocks) {
  const int64_t positions = fp4_cuda_side_rows(job, 0) / (blocks / (job->gemm.m / teams));
  const int64_t beside_next = (int64_t)STEPS_BESIDE_NEXT * STEP_UNITS * (SINGLE_WARPS / teams);
  return (uint32_t)fp4_max(positions * fp4_experts_stages(job) - beside_next, 0);
}

fp4_status fp4_experts_launch_single(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice,
                                     const fp4_single_links *links) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int64_t teams = team_count(links);
  fp4_single_args arguments = {
      .lines = (uint32_t)(gemm->m / teams),
      .teams = (uint32_t)teams,
      .members = (uint32_t)(SINGLE_WARPS / teams),
      .team_bytes = (uint32_t)team_bytes(choice->detail[DETAIL_SHARED_BYTES], teams),
      .sums_at = (uint32_t)(STAGES_BYTES + row_bytes(job)),
      .k = (uint32_t)gemm->k,
      .spans = (uint32_t)fp4_experts_stages(job),
      .span_inverse = (uint32_t)((INT64_C(1) << 31) / fp4_experts_stages(job) + 1),
      .n = (uint32_t)gemm->n,
      .experts = (uint32_t)job->routing.experts,
      .norms = job->normed,
      .norm = fp4_cuda_describe_norm(job, SINGLE_WARPS, 0),
      .releases_at = release_unit(job, teams, choice->detail[DETAIL_BLOCKS]),
      .offsets = job->routing.offsets,
  };
  fp4_experts_fill_sides(&arguments.sides, job);
  fp4_fill_input(&arguments.input, job, gemm);
  fp4_fill_finish(&arguments.finish, job, gemm, fp4_cuda_unscale(gemm));
  if (links) {
    arguments.choices = links->choices;
    arguments.weights = links->weights;
    arguments.sums_teams = links->sums_choices;
    arguments.rows_in_token = links->sums_choices ? 1 : (uint32_t)links->top_k;
    arguments.finish.options &= ~(uint32_t)FINISH_ADDS; /* it belongs to the sum, and to no one choice */
  }
  return fp4_cuda_run(call, &(fp4_cuda_launch){.kernel = choice->kernel,
                                               .grid = {(unsigned)choice->detail[DETAIL_BLOCKS]},
                                               .threads = 32 * arguments.teams * arguments.members,
                                               .shared_bytes = (unsigned)choice->detail[DETAIL_SHARED_BYTES],
                                               .overlap = true,
                                               .arguments = &arguments});
}
