/* Launches a product of any kind, and before it the quantiser where the choice calls for one. */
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

static bool is_full(const fp4_gfx_batch *batch) {
  return batch->arguments.header.problem_count == LAUNCH_MAX_PROBLEMS;
}

static fp4_status quantize_activations(const fp4_hsa_call *call, const fp4_job *job, fp4_gfx_batch *batch) {
  fp4_gfx_begin_quantizing(batch, job->gemm.quantize, job->gemm.a.type, job->gemm.batch);
  walk problems;
  begin_walk(&problems, job);
  fp4_status status = FP4_OK;
  for (const fp4_gemm_desc *gemm; status == FP4_OK && (gemm = next_problem(&problems));) {
    fp4_matrix quantized = take_quantized(&problems, gemm);
    fp4_gfx_add_conversion(batch, &gemm->a, &quantized, fp4_gfx_a_rows(job, gemm), gemm->k);
    if (is_full(batch))
      status = fp4_gfx_flush(call, batch, sizeof(fp4_gfx_conversion));
  }
  return status == FP4_OK ? fp4_gfx_flush(call, batch, sizeof(fp4_gfx_conversion)) : status;
}

static void begin_products(fp4_gfx_batch *batch, const fp4_job *job, const fp4_gfx_choice *choice) {
  const fp4_gfx_variant *variant = &fp4_gfx_variants[choice->kernel];
  fp4_gfx_begin(batch, choice->kernel, job->gemm.batch);
  batch->launch.threads = (uint32_t)(choice->waves * WAVE_LANES);
  batch->launch.dynamic_lds = fp4_gfx_dynamic_lds(variant, choice->waves);
  fp4_gfx_launch *header = &batch->arguments.header;
  header->offsets = job->routing.offsets;
  header->row_index = job->routing.row_index;
  header->experts = (uint32_t)job->routing.experts;
  header->a_rows = (uint32_t)job->routing.a_rows;
  header->source_type = job->gemm.a.type;
  header->round_carry = fp4_mx_carry(job->gemm.quantize);
  header->waves = (uint32_t)choice->waves;
  header->gated = job->gated;
}

static fp4_gfx_plane bias_plane(const fp4_bias *bias) {
  return (fp4_gfx_plane){.data = bias->data, .batch = bias->batch_stride, .stride = bias->stride, .type = bias->type};
}

/* For MoE, the most that any offsets can need: each expert with rows may waste all but one row of a tile. */
static int64_t row_tile_count(const fp4_job *job, int64_t m, int tile_rows) {
  if (job->kind != FP4_JOB_MOE)
    return fp4_gfx_tiles(m, tile_rows);
  return (m + fp4_gfx_min(job->routing.experts, m) * (tile_rows - 1)) / tile_rows;
}

static void add_product(fp4_gfx_batch *batch, const fp4_job *job, const fp4_gemm_desc *gemm, const fp4_matrix *a) {
  const fp4_gfx_variant *variant = &fp4_gfx_variants[batch->launch.kernel];
  fp4_gfx_product *record = &batch->arguments.products[batch->arguments.header.problem_count];
  record->extent = (fp4_gfx_extent){.rows = (uint32_t)gemm->m, .columns = (uint32_t)gemm->n, .k = (uint32_t)gemm->k};
  record->a = fp4_gfx_make_operand(a, gemm->k);
  record->b = fp4_gfx_make_operand(&gemm->b, gemm->k);
  record->b2 = job->gated ? fp4_gfx_make_operand(&gemm->b2, gemm->k) : record->b;
  record->c = fp4_gfx_make_plane(&gemm->c);
  record->bias = bias_plane(&gemm->bias);
  record->bias2 = job->gated ? bias_plane(&gemm->bias2) : record->bias;
  record->gate = fp4_make_gate_args(&gemm->gate);
  if (job->kind == FP4_JOB_MOE) {
    record->a.data_batch = 0;
    record->a.scale_batch = 0;
    record->c.batch = 0;
  }
  fp4_gfx_add(batch, &record->extent, row_tile_count(job, gemm->m, variant->rows),
              fp4_gfx_tiles(gemm->n, job->gated ? variant->columns / 2 : variant->columns));
}

static fp4_status launch_products(const fp4_hsa_call *call, const fp4_job *job, const fp4_gfx_choice *choice,
                                  fp4_gfx_batch *batch) {
  begin_products(batch, job, choice);
  walk problems;
  begin_walk(&problems, job);
  fp4_status status = FP4_OK;
  for (const fp4_gemm_desc *gemm; status == FP4_OK && (gemm = next_problem(&problems));) {
    fp4_matrix a = choice->quantizes_first ? take_quantized(&problems, gemm) : gemm->a;
    add_product(batch, job, gemm, &a);
    if (is_full(batch))
      status = fp4_gfx_flush(call, batch, sizeof(fp4_gfx_product));
  }
  return status == FP4_OK ? fp4_gfx_flush(call, batch, sizeof(fp4_gfx_product)) : status;
}

fp4_status fp4_hsa_multiply(const fp4_hsa_call *call, const fp4_job *job) {
  fp4_gfx_choice choice;
  fp4_gfx_batch batch;
  fp4_status status = fp4_gfx_choose(call->gpu, job, &choice, call->error);
  if (status == FP4_OK)
    status = fp4_require_workspace(job, choice.workspace_size, call->error);
  if (status == FP4_OK && choice.quantizes_first)
    status = quantize_activations(call, job, &batch);
  return status == FP4_OK ? launch_products(call, job, &choice, &batch) : status;
}
