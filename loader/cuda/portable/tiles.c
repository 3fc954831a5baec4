/* Fills the tiled kernels' arguments and launches them. A grouped call's problems go to a table in the workspace,
 * TILE_MOST_PROBLEMS to a launch; the stream's order lets the next launch use the same one. */
#include "tiles.h"

#include "api/layouts.h"
#include "loader/cuda/frame/frame.h"

#define MAX_BLOCKS INT32_MAX

/* The problems of one launch. */
typedef struct batch {
  const fp4_cuda_call *call;
  const fp4_job *job;
  const fp4_tile_family *family;
  int kernel, k_share, whole_columns, walk;
  uint32_t count, blocks;
  fp4_upload_args upload;
  union {
    fp4_tile_problem problems[TILE_MOST_PROBLEMS];
    char room[UPLOAD_MOST_BYTES];
  };
} batch;

_Static_assert(TILE_MOST_PROBLEMS * sizeof(fp4_tile_problem) <= UPLOAD_MOST_BYTES, "one upload holds the table");

static void describe_operands(const fp4_job *job, const fp4_gemm_desc *gemm, fp4_tile_problem *problem) {
  const int64_t entries = fp4_weight_entries(job, gemm);
  fp4_fill_view(&problem->a, &gemm->a, gemm->k, gemm->batch);
  fp4_fill_view(&problem->b, &gemm->b, gemm->k, entries);
  fp4_fill_view(&problem->b2, job->gated ? &gemm->b2 : &gemm->b, gemm->k, entries);
  problem->b.alignment = (uint8_t)fp4_min(problem->b.alignment, problem->b2.alignment);
  problem->b.scale_alignment = (uint8_t)fp4_min(problem->b.scale_alignment, problem->b2.scale_alignment);
  /* Only the sm_120 families are given activations with scales, and they expand nothing. */
  fp4_fill_finish(&problem->finish, job, gemm, fp4_has_scales(gemm->a.type) ? 1 : fp4_cuda_unscale(gemm));
  const fp4_reals_args *c = &problem->finish.c;
  const uint64_t c_bits = (uintptr_t)c->data | (uint64_t)c->stride | (uint64_t)c->entry_stride;
  problem->c_quads = c_bits % (4 * (uint64_t)fp4_element_size(gemm->c.type)) == 0;
  problem->m = (uint32_t)gemm->m;
  problem->n = (uint32_t)gemm->n;
  problem->k = (uint32_t)gemm->k;
  problem->a_rows = problem->finish.a_rows;
  /* The direct copies count an activation matrix's 16-byte chunks in 32 bits. */
  if (problem->a.pitch < 0 || (double)problem->a.pitch * problem->a_rows >= 0x1p35)
    problem->a.alignment = (uint8_t)fp4_min(problem->a.alignment, 8);
}

/* Enough token tiles for the whole batch, or for any routing: each expert that has rows may end in a tile of one. */
static int64_t token_slots(const fp4_job *job, const fp4_tile_problem *problem, int tokens) {
  if (job->kind == FP4_JOB_MOE)
    return (problem->m + fp4_min(job->routing.experts, problem->m) * (tokens - 1)) / tokens;
  return problem->token_tiles * (job->kind == FP4_JOB_GEMM ? job->gemm.batch : 1);
}

static fp4_status add_problem(batch *work, const fp4_gemm_desc *gemm) {
  const fp4_tile_shape *shape = &work->family->shapes[work->kernel];
  fp4_tile_problem *problem = &work->problems[work->count++];
  describe_operands(work->job, gemm, problem);
  problem->token_tiles = (uint32_t)fp4_ceil_div(gemm->m, shape->tokens);
  problem->tile_tokens =
      (uint32_t)(work->job->kind == FP4_JOB_MOE ? shape->tokens : fp4_tiles_even_share(shape, gemm->m));
  problem->column_tiles = (uint32_t)fp4_ceil_div(gemm->n, (int64_t)(shape->rows >> work->job->gated) * work->walk);
  const int64_t slots = token_slots(work->job, problem, shape->tokens);
  if (slots > MAX_BLOCKS || slots * problem->column_tiles > MAX_BLOCKS - work->blocks)
    return fp4_fail(work->call->error, FP4_ERROR_ARGUMENT, "the output has more than %d tiles; split the call",
                    MAX_BLOCKS);
  problem->first_tile = work->blocks;
  work->blocks += (uint32_t)slots * problem->column_tiles;
  problem->end_tile = work->blocks;
  return FP4_OK;
}

/* Takes the columns past the whole ones from the problem, and gives the blocks of the launch. */
static uint32_t divide_into_parts(const batch *work, fp4_tile_args *args) {
  const fp4_job *job = work->job;
  args->parts.first_block = UINT32_MAX;
  if (!work->k_share)
    return work->blocks;
  fp4_tile_problem *problem = &args->problem;
  const uint32_t slots = work->blocks / problem->column_tiles;
  const uint32_t whole_tiles =
      (uint32_t)(work->whole_columns / (work->family->shapes[work->kernel].rows >> job->gated));
  const uint32_t row_bytes = (uint32_t)fp4_tiles_part_row_bytes(job, work->whole_columns);
  const uint32_t entry_bytes = row_bytes * (uint32_t)job->gemm.m;
  args->parts = (fp4_tile_parts){.sums = job->gemm.workspace,
                                 .first_block = slots * whole_tiles,
                                 .blocks_each = slots * (problem->column_tiles - whole_tiles),
                                 .first_column = (uint32_t)work->whole_columns,
                                 .column_tiles = problem->column_tiles - whole_tiles,
                                 .count = (uint32_t)fp4_ceil_div(job->gemm.k, work->k_share),
                                 .k_share = (uint32_t)work->k_share,
                                 .part_stride = entry_bytes * (uint32_t)job->gemm.batch,
                                 .entry_stride = job->kind == FP4_JOB_MOE ? 0 : entry_bytes,
                                 .row_stride = row_bytes,
                                 .side_stride = row_bytes / 2};
  problem->column_tiles = whole_tiles;
  return args->parts.first_block + args->parts.count * args->parts.blocks_each;
}

static fp4_status run_reduce(const batch *work, fp4_tile_args *args) {
  fp4_tile_problem *problem = &args->problem;
  fp4_tile_parts *parts = &args->parts;
  problem->token_tiles = (uint32_t)fp4_ceil_div(problem->m, REDUCE_TOKENS);
  problem->tile_tokens = REDUCE_TOKENS;
  parts->first_block = 0;
  parts->column_tiles = (uint32_t)fp4_ceil_div(problem->n - parts->first_column, REDUCE_COLUMNS);
  parts->blocks_each = (uint32_t)token_slots(work->job, problem, REDUCE_TOKENS) * parts->column_tiles;
  return fp4_cuda_run(work->call, &(fp4_cuda_launch){.kernel = work->family->reduce_kernel,
                                                     .grid = {parts->blocks_each},
                                                     .shared_bytes = sizeof *problem,
                                                     .overlap = true,
                                                     .arguments = args});
}

static fp4_status run_problems(batch *work) {
  const fp4_job *job = work->job;
  const bool routed = job->kind == FP4_JOB_MOE;
  void *table = job->kind == FP4_JOB_GROUPED ? job->gemm.workspace : NULL;
  fp4_status status =
      table ? fp4_cuda_upload(work->call, &work->upload, table, work->count * sizeof *work->problems, false) : FP4_OK;
  if (status)
    return status;
  const fp4_tile_shape *shape = &work->family->shapes[work->kernel];
  const fp4_tile_fit fit = fp4_tiles_fit(work->family, shape, work->call->gpu);
  fp4_tile_args args = {
      .groups = table,
      .offsets = routed ? job->routing.offsets : NULL,
      .row_index = routed ? job->routing.row_index : NULL,
      .count = routed ? (uint32_t)job->routing.experts : work->count,
      .gated = job->gated,
      .format = job->gemm.b.type,
      .shallow = fit.stages < shape->stages,
      .walk = (uint32_t)work->walk,
      .problem = work->problems[0],
  };
  const fp4_cuda_launch launch = {.kernel = work->kernel,
                                  .grid = {divide_into_parts(work, &args)},
                                  .shared_bytes = (unsigned)fit.shared_bytes,
                                  .overlap = true,
                                  .arguments = &args};
  work->count = work->blocks = 0;
  status = fp4_cuda_run(work->call, &launch);
  return status || !work->k_share ? status : run_reduce(work, &args);
}

static fp4_status run_groups(batch *work) {
  fp4_status status = FP4_OK;
  for (int64_t i = 0; !status && i < work->job->group_count; i++) {
    fp4_gemm_desc group;
    fp4_job_group(work->job, i, &group);
    if (group.m && group.n)
      status = add_problem(work, &group);
    if (!status && work->count == TILE_MOST_PROBLEMS)
      status = run_problems(work);
  }
  return status;
}

fp4_status fp4_tiles_launch(const fp4_tile_family *family, const fp4_cuda_call *call, const fp4_job *job,
                            const fp4_cuda_choice *choice) {
  const fp4_cuda_choice settled = fp4_tiles_settle(family, job, call->gpu, choice);
  batch work; /* not cleared, as most of it is seldom used */
  work.call = call;
  work.job = job;
  work.family = family;
  work.kernel = settled.kernel;
  work.k_share = settled.detail[FP4_TILES_K_SHARE];
  work.whole_columns = settled.detail[FP4_TILES_WHOLE_COLUMNS];
  work.walk = settled.detail[FP4_TILES_WALK];
  work.count = work.blocks = 0;
  const fp4_status status = job->kind == FP4_JOB_GROUPED ? run_groups(&work) : add_problem(&work, &job->gemm);
  return status || !work.count ? status : run_problems(&work);
}
