/* Launches a product of any kind, and where the choice calls for them the staging before it and the sum of its slices
 * after it. */
#include "kernels.h"

static int staging_kernel(fp4_type type) {
  if (fp4_is_packed(type))
    return type == FP4_NVFP4 ? FP4_GFX_stage_nv : FP4_GFX_stage_mx;
  return type == FP4_MXFP8 ? FP4_GFX_stage_mxfp8 : FP4_GFX_stage_16;
}

/* A row's totals have the same bits with any number of waves that gives no thread a second block. */
static fp4_status launch_staging(const fp4_hsa_call *call, fp4_staging *staging, fp4_gfx_batch *batch) {
  const fp4_job *job = staging->source;
  int block_values = fp4_block_length(staging->form.type);
  int64_t waves = fp4_min(fp4_gfx_tiles(job->gemm.k, block_values * WAVE_LANES), STAGE_WAVES);
  fp4_gfx_begin(batch, staging_kernel(staging->form.type), 1);
  batch->arguments.header.waves = (uint32_t)waves;
  batch->launch.threads = (uint32_t)(waves * WAVE_LANES);
  fp4_status status = FP4_OK;
  for (int64_t index = 0; index < fp4_problem_count(job) && status == FP4_OK; index++) {
    fp4_gfx_staging *record = &batch->arguments.stagings[batch->arguments.header.problem_count];
    if (!fp4_fill_stage(&record->staging, staging, index))
      continue;
    record->staging.offsets = staging->form.gathers ? job->routing.offsets : NULL;
    record->extent = (fp4_gfx_extent){.rows = record->staging.rows, .k = record->staging.units * UNIT_VALUES};
    batch->entries = record->staging.entries;
    status = fp4_gfx_add(call, batch, &record->extent, record->staging.rows, 1);
  }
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
  return (m + fp4_min(job->routing.experts, m) * (tile_rows - 1)) / tile_rows;
}

static void fill_product(fp4_gfx_product *record, const fp4_job *job, const fp4_gemm_desc *gemm) {
  record->extent = (fp4_gfx_extent){.rows = (uint32_t)gemm->m, .columns = (uint32_t)gemm->n, .k = (uint32_t)gemm->k};
  fp4_fill_input(&record->input, job, gemm);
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
  size_t used = choice->staged_type ? 0 : choice->needed_size;
  fp4_status status = FP4_OK;
  for (int64_t index = 0; index < fp4_problem_count(job) && status == FP4_OK; index++) {
    fp4_gemm_desc group;
    const fp4_gemm_desc *gemm = fp4_problem(job, index, &group);
    if (gemm->m == 0)
      continue;
    fp4_gfx_product *record = &batch->arguments.products[batch->arguments.header.problem_count];
    fill_product(record, job, gemm);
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
  if (status != FP4_OK)
    return status;
  fp4_staging staging;
  job = fp4_stage(&staging, job, (fp4_stage_form){.type = choice.staged_type});
  if (choice.staged_type)
    status = launch_staging(call, &staging, &batch);
  if (status == FP4_OK)
    status = launch_products(call, choice.kernel, job, &choice, &batch);
  if (status == FP4_OK && choice.slices > 1)
    status = launch_products(call, FP4_GFX_add_slices, job, &choice, &batch);
  return status;
}
