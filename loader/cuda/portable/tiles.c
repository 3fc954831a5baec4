/* Fills the tiled kernels' arguments and launches them.
 *
 * The workspace holds a grouped call's table of problems, then each problem's staged activations. Groups go
 * PREPARE_MAX_PROBLEMS to a launch; the stream's order lets the next launch use the same workspace. */
#include "tiles.h"

#include "api/layouts.h"
#include "loader/cuda/pitch.h"
#include "ptx/common/tile/args.h"

#define MAX_BLOCKS INT32_MAX
#define MAX_GRID_SIDE 65535
#define TABLE_BYTES 32768
_Static_assert(TABLE_BYTES >= PREPARE_MAX_PROBLEMS * PROBLEM_BYTES, "the table holds a launch's problems");
#define CAPACITY(problems) (problems)
_Static_assert(PREPARE_SMALL_KERNEL(CAPACITY) == PREPARE_FEW_PROBLEMS, "the small first kernel holds what it is given");

/* The problems of one launch. */
typedef struct batch {
  const fp4_cuda_call *call;
  const fp4_job *job;
  const fp4_tile_family *family;
  int kernel;
  fp4_type staged;
  fp4_prepare_args args;
  uint32_t count, blocks;
  uint32_t most_rows, most_columns;
  size_t workspace_used;
} batch;

static int64_t smaller(int64_t one, int64_t other) {
  return one < other ? one : other;
}

/* ---- The workspace ---- */

static int64_t staged_data_pitch(fp4_type staged, int64_t k) {
  return fp4_round_up(fp4_row_size(staged, k), 16);
}

static int64_t staged_scale_pitch(fp4_type staged, int64_t k) {
  return fp4_is_packed(staged) ? fp4_round_up(fp4_block_count(staged, k), 4) : 0;
}

static size_t staged_size(fp4_type staged, int64_t rows, int64_t k) {
  if (!staged)
    return 0;
  return (size_t)fp4_round_up(rows * (staged_data_pitch(staged, k) + staged_scale_pitch(staged, k)), 16);
}

static int64_t activation_rows(const fp4_job *job, const fp4_gemm_desc *gemm) {
  return job->kind == FP4_JOB_MOE ? job->routing.a_rows : gemm->m;
}

static int64_t activation_matrices(const fp4_job *job, const fp4_gemm_desc *gemm) {
  const bool shared = !gemm->a.batch_stride && (!fp4_is_packed(gemm->a.type) || !gemm->a.scale_batch_stride);
  return job->kind != FP4_JOB_GEMM || shared ? 1 : gemm->batch;
}

size_t fp4_tiles_workspace(const fp4_job *job, fp4_type staged) {
  const fp4_gemm_desc *gemm = &job->gemm;
  if (job->kind != FP4_JOB_GROUPED)
    return staged_size(staged, activation_matrices(job, gemm) * activation_rows(job, gemm), gemm->k);
  size_t size = TABLE_BYTES;
  for (int64_t i = 0; staged && i < job->group_count; i++) {
    const fp4_gemm_desc *group = fp4_group_sizes(job, i);
    size += staged_size(staged, group->m, group->k);
  }
  return size;
}

/* ---- One problem ---- */

/* The largest power of two up to 16 that divides an address and its strides. */
static uint8_t common_alignment(const void *address, int64_t row_stride, int64_t batch_stride) {
  const uint64_t bits = (uintptr_t)address | (uint64_t)row_stride | (uint64_t)batch_stride | 16U;
  return (uint8_t)(bits & (0 - bits));
}

static fp4_tile_view make_view(const fp4_matrix *matrix, int64_t k, bool stacked) {
  fp4_tile_view view = {
      .data = matrix->data,
      .scales = matrix->scales,
      .row_stride = fp4_data_pitch(matrix, k),
      .scale_row_stride = fp4_scale_pitch(matrix, k),
      .batch_stride = stacked ? matrix->batch_stride : 0,
      .scale_batch_stride = stacked ? matrix->scale_batch_stride : 0,
      .global_ptr = matrix->global_ptr,
      .global = matrix->global,
      .data_layout = (uint8_t)matrix->data_layout,
      .scale_layout = (uint8_t)matrix->scale_layout,
  };
  view.alignment = common_alignment(view.data, view.row_stride, view.batch_stride);
  view.scale_words = matrix->scale_layout != FP4_AITER &&
                     common_alignment(view.scales, view.scale_row_stride, view.scale_batch_stride) >= 4;
  return view;
}

static fp4_tile_bias make_bias(const fp4_bias *bias) {
  return (fp4_tile_bias){bias->data, bias->batch_stride, bias->stride, (int32_t)bias->type};
}

/* Points the problem's `a` at the workspace. */
static void stage_activations(batch *work, fp4_tile_problem *problem) {
  const fp4_type staged = work->staged;
  const char *data = (const char *)work->job->gemm.workspace + work->workspace_used;
  const int64_t rows = (int64_t)problem->a_batch * problem->a_rows;
  const int64_t rows_apart = problem->a_batch > 1 ? problem->a_rows : 0;
  const int64_t data_pitch = staged_data_pitch(staged, problem->k);
  const int64_t scale_pitch = staged_scale_pitch(staged, problem->k);
  problem->a = (fp4_tile_view){
      .data = data,
      .scales = data + rows * data_pitch,
      .row_stride = data_pitch,
      .scale_row_stride = scale_pitch,
      .batch_stride = rows_apart * data_pitch,
      .scale_batch_stride = rows_apart * scale_pitch,
      .global_ptr = problem->source.global_ptr,
      .global = problem->source.global,
      .alignment = 16,
      .scale_words = true,
  };
  work->workspace_used += staged_size(staged, rows, problem->k);
}

static void describe_operands(const fp4_job *job, const fp4_gemm_desc *gemm, fp4_tile_problem *problem) {
  const bool batched = job->kind == FP4_JOB_GEMM && gemm->batch > 1;
  const bool stacked = batched || job->kind == FP4_JOB_MOE;
  problem->source = make_view(&gemm->a, gemm->k, batched);
  problem->a = problem->source;
  problem->b = make_view(&gemm->b, gemm->k, stacked);
  problem->b2 = job->gated ? make_view(&gemm->b2, gemm->k, stacked) : problem->b;
  problem->b.alignment = (uint8_t)smaller(problem->b.alignment, problem->b2.alignment);
  problem->b.scale_words &= problem->b2.scale_words;
  problem->bias = make_bias(&gemm->bias);
  problem->bias2 = make_bias(&gemm->bias2);
  problem->c = gemm->c.data;
  problem->c_row_stride = gemm->c.row_stride;
  problem->c_batch_stride = batched ? gemm->c.batch_stride : 0;
  problem->c_type = (uint16_t)gemm->c.type;
  problem->c_quads = common_alignment(problem->c, problem->c_row_stride, problem->c_batch_stride) >=
                     4 * fp4_element_size(gemm->c.type);
  problem->m = (uint32_t)gemm->m;
  problem->n = (uint32_t)gemm->n;
  problem->k = (uint32_t)gemm->k;
  problem->a_rows = (uint32_t)activation_rows(job, gemm);
  problem->a_batch = (uint32_t)activation_matrices(job, gemm);
}

/* The kernels' direct copies count an activation matrix's 16-byte chunks in 32 bits. */
static bool within_direct_reach(const fp4_tile_problem *problem) {
  return problem->a.row_stride >= 0 && (double)problem->a.row_stride * problem->a_rows < 0x1p35;
}

/* Enough token tiles for the whole batch, or for any routing: each expert that has rows may end in a tile of one. */
static int64_t token_slots(const fp4_job *job, const fp4_tile_problem *problem, int tokens) {
  if (job->kind == FP4_JOB_MOE)
    return (problem->m + smaller(job->routing.experts, problem->m) * (tokens - 1)) / tokens;
  return problem->token_tiles * (job->kind == FP4_JOB_GEMM ? job->gemm.batch : 1);
}

static fp4_status add_problem(batch *work, const fp4_gemm_desc *gemm) {
  const fp4_tile_shape *shape = &work->family->shapes[work->kernel];
  const uint32_t tokens = (uint32_t)shape->tokens;
  const uint32_t columns = (uint32_t)(work->job->gated ? shape->rows / 2 : shape->rows);
  fp4_tile_problem *problem = &work->args.problems[work->count++];
  describe_operands(work->job, gemm, problem);
  if (work->staged)
    stage_activations(work, problem);
  if (!within_direct_reach(problem))
    problem->a.alignment = (uint8_t)smaller(problem->a.alignment, 8);
  problem->token_tiles = (problem->m + tokens - 1) / tokens;
  problem->column_tiles = (problem->n + columns - 1) / columns;
  const int64_t slots = token_slots(work->job, problem, shape->tokens);
  if (slots > MAX_BLOCKS || slots * problem->column_tiles > MAX_BLOCKS - work->blocks)
    return fp4_fail(work->call->error, FP4_ERROR_ARGUMENT, "the output has more than %d tiles; split the call",
                    MAX_BLOCKS);
  problem->first_tile = work->blocks;
  work->blocks += (uint32_t)slots * problem->column_tiles;
  problem->end_tile = work->blocks;
  if (problem->a_rows > work->most_rows)
    work->most_rows = problem->a_rows;
  if (problem->k > work->most_columns)
    work->most_columns = problem->k;
  return FP4_OK;
}

/* ---- Launching ---- */

static int prepare_kernel(const batch *work) {
  return work->family->shape_count + (work->count > PREPARE_FEW_PROBLEMS);
}

static fp4_status run_prepare(const batch *work) {
  fp4_cuda_launch launch = {.kernel = prepare_kernel(work), .arguments = &work->args};
  if (work->staged) {
    launch.grid[0] = (unsigned)smaller(fp4_ceil_div(work->most_rows, PREPARE_WARPS), MAX_GRID_SIDE);
    launch.grid[1] = (unsigned)smaller(fp4_ceil_div(work->most_columns, PREPARE_SPAN), MAX_GRID_SIDE);
  }
  launch.grid[2] = work->args.table ? work->count : (unsigned)smaller(work->args.problems[0].a_batch, MAX_GRID_SIDE);
  return fp4_cuda_run(work->call, &launch);
}

static fp4_status run_problems(const batch *work) {
  const fp4_job *job = work->job;
  const bool routed = job->kind == FP4_JOB_MOE;
  const bool prepared = work->staged || work->args.table;
  const fp4_status status = prepared ? run_prepare(work) : FP4_OK;
  if (status)
    return status;
  const fp4_tile_shape *shape = &work->family->shapes[work->kernel];
  const fp4_tile_fit fit = fp4_tiles_fit(work->family, shape, work->call->gpu);
  const fp4_tile_args args = {
      .gate = fp4_make_gate_args(&job->gemm.gate),
      .groups = work->args.table,
      .offsets = routed ? job->routing.offsets : NULL,
      .row_index = routed ? job->routing.row_index : NULL,
      .count = routed ? (uint32_t)job->routing.experts : work->count,
      .gated = job->gated,
      .format = job->gemm.b.type,
      .shallow = fit.stages < shape->stages,
      .problem = work->args.problems[0],
  };
  return fp4_cuda_run(work->call, &(fp4_cuda_launch){.kernel = work->kernel,
                                                     .grid = {work->blocks},
                                                     .shared_bytes = (unsigned)fit.shared_bytes,
                                                     .overlap = prepared,
                                                     .arguments = &args});
}

static void start_batch(batch *work) {
  work->count = work->blocks = 0;
  work->most_rows = work->most_columns = 0;
  work->workspace_used = work->args.table ? TABLE_BYTES : 0;
}

static fp4_status run_groups(batch *work) {
  fp4_status status = FP4_OK;
  for (int64_t i = 0; !status && i < work->job->group_count; i++) {
    fp4_gemm_desc group;
    fp4_job_group(work->job, i, &group);
    if (group.m && group.n)
      status = add_problem(work, &group);
    if (!status && work->count == PREPARE_MAX_PROBLEMS) {
      status = run_problems(work);
      start_batch(work);
    }
  }
  return status;
}

fp4_status fp4_tiles_launch(const fp4_tile_family *family, const fp4_cuda_call *call, const fp4_job *job, int kernel,
                            fp4_type staged) {
  const bool grouped = job->kind == FP4_JOB_GROUPED;
  batch work; /* not cleared, as most of it is seldom used */
  work.call = call;
  work.job = job;
  work.family = family;
  work.kernel = kernel;
  work.staged = staged;
  work.args.table = grouped ? job->gemm.workspace : NULL;
  work.args.format = job->gemm.b.type;
  work.args.source_type = job->gemm.a.type;
  work.args.staged_type = staged;
  work.args.quantizer = job->gemm.quantize;
  start_batch(&work);
  const fp4_status status = grouped ? run_groups(&work) : add_problem(&work, &job->gemm);
  return status || !work.count ? status : run_problems(&work);
}
