/* The grid and the arguments of the single kernels. */
#include "experts.h"
#include "loader/cuda/frame/norm.h"

#define MOST_ROWS 1024
#define MOST_PREFETCHED_BYTES (128 << 10) /* of a block's codes: L2 must keep all blocks' */
#define STEPS_BESIDE_NEXT 3
#define STAGES_BYTES (SINGLE_WARPS * STEPS_AHEAD * 2 * STEP_POSITIONS * STAGE_ROW_BYTES)

enum { DETAIL_BLOCKS, DETAIL_SHARED_BYTES };

static int64_t team_count(const fp4_single_links *links) {
  return links && links->sums_choices ? links->top_k : 1;
}

static int64_t row_bytes(const fp4_job *job) {
  return fp4_experts_stages(job) * STAGE_COLUMNS * 2;
}

static int64_t team_bytes(int64_t shared_bytes, int64_t teams) {
  return (shared_bytes - STAGES_BYTES) / teams / 16 * 16;
}

/* A team has a thread for each position, and room for their steps' sums. */
static int64_t most_positions(const fp4_job *job, int64_t shared_bytes, int64_t teams) {
  const int64_t room = team_bytes(shared_bytes, teams) - row_bytes(job);
  return fp4_min(room / (fp4_experts_stages(job) * STEP_SUM_BYTES) * STEP_POSITIONS, SINGLE_WARPS / teams * 32);
}

/* A block takes half an SM, so that the next product can start beside it, unless its rows need more. Every SM gets as
 * many blocks, which leaves the next one's no room to crowd together. */
bool fp4_experts_plan_single(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_single_links *links,
                             fp4_cuda_choice *choice) {
  const int64_t teams = team_count(links);
  if (job->kind != FP4_JOB_MOE || job->gemm.m > MOST_ROWS || teams > SINGLE_WARPS || !fp4_experts_take_operands(job, 4))
    return false;
  int64_t shared_bytes = gpu->shared_per_sm / 2 - SHARED_RESERVED_PER_BLOCK;
  if (most_positions(job, shared_bytes, teams) < 2 * STEP_POSITIONS)
    shared_bytes = gpu->shared_per_block;
  const int64_t most = most_positions(job, shared_bytes, teams);
  if (most <= 0)
    return false;
  const int64_t positions = fp4_experts_positions(job);
  const int64_t blocks = fp4_round_up(job->gemm.m / teams * fp4_ceil_div(positions, most), gpu->sm_count);
  choice->detail[DETAIL_BLOCKS] = (int)blocks;
  choice->detail[DETAIL_SHARED_BYTES] = (int)shared_bytes;
  choice->norms = teams == 1 && fp4_cuda_can_norm(job, SINGLE_WARPS, ROW_ROUNDS);
  return blocks * positions <= INT32_MAX;
}

/* A product that does not gather follows another with the same routing, so its offsets are usually final already. */
static bool prefetches(const fp4_job *job, const fp4_single_links *links) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return !job->gated && (links ? links->sums_choices : !job->routing.row_index) && gemm->b.row_stride == gemm->k / 2 &&
         gemm->b.scale_row_stride == gemm->k / fp4_block_length(gemm->b.type);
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
      .steps = (uint32_t)fp4_experts_stages(job),
      .n = (uint32_t)gemm->n,
      .experts = (uint32_t)job->routing.experts,
      .prefetch_bytes = prefetches(job, links) ? (uint32_t)(MOST_PREFETCHED_BYTES / teams) : 0,
      .norms = job->normed,
      .norm = fp4_cuda_describe_norm(job, SINGLE_WARPS, 0),
      .releases_at = STEPS_BESIDE_NEXT,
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
