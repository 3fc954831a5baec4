/* A problem's part of the workspace holds its scales, its rows' multipliers, and then its rows. */
#include "stage.h"

#include "api/layouts.h"

#define UNIT 16
#define PART_ALIGNMENT 128

typedef struct extent {
  int64_t entries, rows, k;
} extent;

static int64_t aligned(int64_t bytes) {
  return fp4_round_up(bytes, PART_ALIGNMENT);
}

static int64_t padded_rows(const fp4_stage_form *form, int64_t rows) {
  return form->scale_layout == FP4_TILED ? fp4_round_up(rows, 128) : rows;
}

static int64_t scale_pitch(const fp4_stage_form *form, int64_t k) {
  return fp4_has_scales(form->type) ? fp4_round_up(k / fp4_block_length(form->type), 4) : 0;
}

/* The staged view, for a part that starts at `at`. Returns where the part ends. */
static uintptr_t lay_out(const fp4_stage_form *form, extent size, uintptr_t at, fp4_matrix *view) {
  const int64_t pitch = fp4_round_up(fp4_row_size(form->type, size.k), 16);
  const int64_t scale_bytes = padded_rows(form, size.rows) * scale_pitch(form, size.k);
  const uintptr_t multipliers = at + (uintptr_t)aligned(size.entries * scale_bytes);
  const uintptr_t data = multipliers + (uintptr_t)aligned(size.entries * size.rows * (int64_t)sizeof(float));
  const bool stacked = size.entries > 1;
  *view = (fp4_matrix){.type = form->type,
                       .global = 1,
                       .data = (const void *)data,
                       .scales = scale_bytes ? (const void *)at : NULL,
                       .scale_layout = form->scale_layout,
                       .row_stride = pitch,
                       .scale_row_stride = form->scale_layout == FP4_LINEAR ? scale_pitch(form, size.k) : 0,
                       .batch_stride = stacked ? size.rows * pitch : 0,
                       .scale_batch_stride = stacked ? scale_bytes : 0,
                       .row_globals = (const float *)multipliers,
                       .row_global_stride = sizeof(float),
                       .row_global_batch_stride = stacked ? (int32_t)(size.rows * (int64_t)sizeof(float)) : 0};
  return data + (uintptr_t)aligned(size.entries * size.rows * pitch);
}

static extent extent_of(const fp4_staging *staging, const fp4_gemm_desc *gemm) {
  const fp4_job *job = staging->source;
  const bool shared = !gemm->a.batch_stride && !gemm->a.scale_batch_stride && gemm->quantize != FP4_QUANTIZE_NVFP4;
  const bool keeps_index = job->kind == FP4_JOB_MOE && !staging->form.gathers;
  return (extent){shared ? 1 : gemm->batch, keeps_index ? job->routing.a_rows : gemm->m, gemm->k};
}

static size_t part_bytes(const fp4_staging *staging, extent size) {
  fp4_matrix view;
  return lay_out(&staging->form, size, 0, &view);
}

static size_t group_start(fp4_staging *staging, int64_t index) {
  if (index < staging->next_group) {
    staging->next_group = 0;
    staging->next_at = 0;
  }
  for (; staging->next_group < index; staging->next_group++) {
    const fp4_gemm_desc *sizes = fp4_group_sizes(staging->source, staging->next_group);
    staging->next_at += part_bytes(staging, (extent){1, sizes->m, sizes->k});
  }
  return staging->next_at;
}

void fp4_stage_group(fp4_staging *staging, int64_t index, fp4_gemm_desc *group) {
  const fp4_matrix a = group->a;
  const uintptr_t at = (uintptr_t)staging->source->gemm.workspace + group_start(staging, index);
  lay_out(&staging->form, extent_of(staging, group), at, &group->a);
  if (!staging->multiplies) {
    group->a.row_globals = a.row_globals;
    group->a.row_global_stride = a.row_global_stride;
    group->a.row_global_batch_stride = a.row_global_batch_stride;
  }
  if (!staging->multiplies || group->quantize != FP4_QUANTIZE_NVFP4) {
    group->a.global = a.global;
    group->a.global_ptr = a.global_ptr;
    group->a.global_stride = a.global_stride;
  }
  group->quantize = FP4_QUANTIZE_NONE;
  group->norm = (fp4_norm){0};
}

const fp4_job *fp4_stage(fp4_staging *staging, const fp4_job *job, fp4_stage_form form) {
  staging->bytes = 0;
  if (!form.type)
    return job;
  const fp4_gemm_desc *gemm = &job->gemm;
  const bool indexed = job->kind == FP4_JOB_MOE && job->routing.row_index;
  const bool scales_by_expert = gemm->quantize == FP4_QUANTIZE_NVFP4 && gemm->a.global_stride;
  form.gathers = job->kind == FP4_JOB_MOE &&
                 (form.gathers || scales_by_expert || job->routing.a_rows >= gemm->m || !job->routing.a_rows);
  *staging = (fp4_staging){.job = *job,
                           .source = job,
                           .form = form,
                           .multiplies = job->may_derive || (indexed && form.gathers && gemm->a.row_globals)};
  fp4_job *staged = &staging->job;
  fp4_stage_group(staging, 0, &staged->gemm);
  staged->staging = staging;
  staged->normed = staged->may_derive = false;
  staged->has_row_globals |= staging->multiplies;
  staged->gemm.flags |= FP4_CONSTANT_WEIGHTS; /* the first kernel does not write them */
  if (form.gathers) {
    staged->routing.row_index = NULL;
    staged->routing.a_rows = gemm->m;
  }
  extent most = extent_of(staging, gemm);
  most.rows = gemm->m;
  const size_t bytes =
      job->kind == FP4_JOB_GROUPED ? group_start(staging, job->group_count) : part_bytes(staging, most);
  staging->bytes = (size_t)fp4_round_up((int64_t)bytes, FP4_WORKSPACE_ALIGNMENT);
  staged->gemm.workspace = (void *)((uintptr_t)gemm->workspace + staging->bytes);
  staged->gemm.workspace_size = gemm->workspace_size > staging->bytes ? gemm->workspace_size - staging->bytes : 0;
  return staged;
}

bool fp4_fill_stage(fp4_stage_args *arguments, fp4_staging *staging, int64_t index) {
  const fp4_job *job = staging->source;
  fp4_gemm_desc group;
  const fp4_gemm_desc *gemm = fp4_problem(job, index, &group);
  const fp4_stage_form *form = &staging->form;
  const extent size = extent_of(staging, gemm);
  fp4_matrix to;
  lay_out(form, size, (uintptr_t)job->gemm.workspace + group_start(staging, index), &to);
  const int64_t padded_k =
      fp4_has_scales(form->type) ? scale_pitch(form, size.k) * fp4_block_length(form->type) : size.k;
  const bool by_expert = job->kind == FP4_JOB_MOE && gemm->a.global_ptr && gemm->a.global_stride;
  *arguments = (fp4_stage_args){.rows = (uint32_t)size.rows,
                                .units = (uint32_t)(size.k / UNIT),
                                .padded_rows = (uint32_t)padded_rows(form, size.rows),
                                .padded_units = (uint32_t)(padded_k / UNIT),
                                .entries = (uint32_t)size.entries,
                                .epsilon = gemm->norm.epsilon,
                                .norm = gemm->norm.weight,
                                .norm_type = (uint8_t)gemm->norm.type,
                                .multipliers = staging->multiplies ? (float *)to.row_globals : NULL,
                                .a_multipliers = fp4_row_multipliers(&gemm->a, gemm->batch),
                                .offsets = by_expert ? job->routing.offsets : NULL,
                                .experts = (uint32_t)job->routing.experts};
  fp4_fill_input(&arguments->input, job, gemm);
  if (!form->gathers)
    arguments->input.row_index = NULL;
  fp4_fill_view(&arguments->to, &to, size.k, size.entries);
  return size.rows > 0;
}
