/* Launches a product of any kind, and where the choice calls for them the quantiser before it and the sum of its slices
 * after it. */
#include "kernels.h"

/* Walks a job's problems: its groups that have rows, or else its one descriptor. */
typedef struct walk {
  const fp4_job *job;
  int64_t next;
  char *workspace; /* the part that later problems may use */
  fp4_gemm_desc group;
} walk;

static void begin_walk(walk *problems, const fp4_job *job) {
  problems->job = job;
  problems->next = 0;
  problems->workspace = job->gemm.workspace;
}

static const fp4_gemm_desc *next_problem(walk *problems) {
  const fp4_job *job = problems->job;
  if (job->kind != FP4_JOB_GROUPED)
    return problems->next++ == 0 ? &job->gemm : NULL;
  while (problems->next < job->group_count) {
    fp4_job_group(job, problems->next++, &problems->group);
    if (problems->group.m > 0)
      return &problems->group;
  }
  return NULL;
}

/* The view of a problem's quantised activations, in the next part of the workspace. */
static fp4_matrix take_quantized(walk *problems, const fp4_gemm_desc *gemm) {
  int64_t rows = fp4_gfx_a_rows(problems->job, gemm);
  fp4_matrix view = {.type = gemm->b.type,
                     .global = gemm->a.global,
                     .global_ptr = gemm->a.global_ptr,
                     .data = problems->workspace,
                     .scales = problems->workspace + gemm->batch * rows * (gemm->k / 2)};
  fp4_complete_matrix(&view, rows, gemm->k);
  problems->workspace += fp4_gfx_quantized_size(view.type, gemm->batch * rows, gemm->k);
  return view;
}

static fp4_status quantize_activations(const fp4_hsa_call *call, const fp4_job *job, fp4_gfx_batch *batch) {
  fp4_gfx_begin(batch, fp4_gfx_quantizer(job->gemm.b.type), job->gemm.batch);
  walk problems;
  begin_walk(&problems, job);
  fp4_status status = FP4_OK;
  for (const fp4_gemm_desc *gemm; status == FP4_OK && (gemm = next_problem(&problems));)
    status = fp4_gfx_add_conversion(call, batch,
                                    &(fp4_convert_desc){.rows = fp4_gfx_a_rows(job, gemm),
                                                        .columns = gemm->k,
                                                        .batch = gemm->batch,
                                                        .from = gemm->a,
                                                        .to = take_quantized(&problems, gemm),
                                                        .quantize = gemm->quantize});
  return status == FP4_OK ? fp4_gfx_flush(call, batch) : status;
}

static void begin_products(fp4_gfx_batch *batch, int kernel, const fp4_job *job, const fp4_gfx_choice *choice) {
  fp4_gfx_begin(batch, kernel, job->gemm.batch);
  batch->arguments.header = (fp4_gfx_launch){.offsets = job->routing.offsets,
                                             .experts = (uint32_t)job->routing.experts,
                                             .waves = (uint32_t)choice->waves,
                                             .slices = (uint32_t)choice->slices,
                                             .slice_steps = (uint32_t)choice->slice_steps};
  if (kernel == choice->kernel) {
    batch->launch.grid[2] = (uint32_t)choice->slices;
    batch->launch.threads = (uint32_t)(choice->waves * WAVE_LANES);
    batch->launch.dynamic_lds = fp4_gfx_dynamic_lds(&fp4_gfx_variants[kernel], choice->waves);
  }
}

/* For MoE, the most that any offsets can need: each expert with rows may waste all but one row of a tile. */
static int64_t row_tile_count(const fp4_job *job, int64_t m, int tile_rows) {
  if (job->kind != FP4_JOB_MOE)
    return fp4_gfx_tiles(m, tile_rows);
  return (m + fp4_gfx_min(job->routing.experts, m) * (tile_rows - 1)) / tile_rows;
}

static void fill_product(fp4_gfx_product *record, const fp4_job *job, const fp4_gemm_desc *gemm, const fp4_matrix *a) {
  record->extent = (fp4_gfx_extent){.rows = (uint32_t)gemm->m, .columns = (uint32_t)gemm->n, .k = (uint32_t)gemm->k};
  fp4_fill_input(&record->input, job, gemm);
  fp4_fill_view(&record->input.a, a, gemm->k, gemm->batch);
  fp4_fill_view(&record->b, &gemm->b, gemm->k, fp4_weight_entries(job, gemm));
  fp4_fill_view(&record->b2, job->gated ? &gemm->b2 : &gemm->b, gemm->k, fp4_weight_entries(job, gemm));
  fp4_fill_finish(&record->finish, job, gemm, 1);
}

/* Returns the bytes that they take. */
static size_t place_slices(fp4_gfx_slices *slices, void *data, int count, const fp4_job *job,
                           const fp4_gemm_desc *gemm) {
  uint32_t stride = (uint32_t)fp4_gfx_slice_stride(job, gemm);
  uint32_t matrix = stride * (uint32_t)gemm->m;
  *slices = (fp4_gfx_slices){data, stride, gemm->batch > 1 ? matrix : 0, matrix * (uint32_t)gemm->batch};
  return (size_t)slices->slice_stride * (size_t)count;
}

/* `kernel` is the choice's, or add_slices. */
static fp4_status launch_products(const fp4_hsa_call *call, int kernel, const fp4_job *job,
                                  const fp4_gfx_choice *choice, fp4_gfx_batch *batch) {
  static const fp4_gfx_variant one_patch = {.rows = FRAGMENT_ROWS, .columns = PATCH_COLUMNS};
  const fp4_gfx_variant *tile = kernel == choice->kernel ? &fp4_gfx_variants[kernel] : &one_patch;
  begin_products(batch, kernel, job, choice);
  walk problems;
  begin_walk(&problems, job);
  size_t used = choice->needed_size;
  fp4_status status = FP4_OK;
  for (const fp4_gemm_desc *gemm; status == FP4_OK && (gemm = next_problem(&problems));) {
    fp4_gfx_product *record = &batch->arguments.products[batch->arguments.header.problem_count];
    fp4_matrix a = choice->quantizes_first ? take_quantized(&problems, gemm) : gemm->a;
    fill_product(record, job, gemm, &a);
    if (choice->slices > 1)
      used += place_slices(&record->slices, (char *)job->gemm.workspace + used, choice->slices, job, gemm);
    status = fp4_gfx_add(call, batch, &record->extent, row_tile_count(job, gemm->m, tile->rows),
                         fp4_gfx_tiles(gemm->n, job->gated ? tile->columns / 2 : tile->columns));
  }
  return status == FP4_OK ? fp4_gfx_flush(call, batch) : status;
}

fp4_status fp4_hsa_multiply(const fp4_hsa_call *call, const fp4_job *job) {
  fp4_gfx_choice choice;
  fp4_gfx_batch batch;
  fp4_status status = fp4_gfx_choose(call->gpu, job, job->gemm.workspace_size, &choice, call->error);
  if (status == FP4_OK)
    status = fp4_require_workspace(job, choice.needed_size, call->error);
  if (status == FP4_OK && choice.quantizes_first)
    status = quantize_activations(call, job, &batch);
  if (status == FP4_OK)
    status = launch_products(call, choice.kernel, job, &choice, &batch);
  if (status == FP4_OK && choice.slices > 1)
    status = launch_products(call, FP4_GFX_add_slices, job, &choice, &batch);
  return status;
}
