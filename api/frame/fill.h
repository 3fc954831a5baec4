/* Fills the frame's arguments. `gemm` is the job's own, or one of its groups. */
#ifndef FP4_FRAME_FILL_H
#define FP4_FRAME_FILL_H

#include "api/backend.h"
#include "arguments.h"

static inline int64_t fp4_data_pitch(const fp4_matrix *matrix, int64_t columns) {
  return matrix->data_layout == FP4_LINEAR ? matrix->row_stride : columns / 2;
}

static inline int64_t fp4_scale_pitch(const fp4_matrix *matrix, int64_t columns) {
  if (matrix->scale_layout == FP4_LINEAR)
    return matrix->scale_row_stride;
  return fp4_round_up(columns / fp4_block_length(matrix->type), matrix->scale_layout == FP4_TILED ? 4 : 8);
}

/* The matrices that the weights are a stack of. */
static inline int64_t fp4_weight_entries(const fp4_job *job, const fp4_gemm_desc *gemm) {
  return job->kind == FP4_JOB_MOE ? job->routing.experts : gemm->batch;
}

static inline fp4_reals_args fp4_row_multipliers(const fp4_matrix *matrix, int64_t entries) {
  return (fp4_reals_args){matrix->row_globals, matrix->row_global_stride,
                          entries > 1 ? matrix->row_global_batch_stride : 0};
}

void fp4_fill_view(fp4_view_args *view, const fp4_matrix *matrix, int64_t columns, int64_t entries);
void fp4_fill_input(fp4_input_args *input, const fp4_job *job, const fp4_gemm_desc *gemm);
void fp4_fill_finish(fp4_finish_args *finish, const fp4_job *job, const fp4_gemm_desc *gemm, float unscale);

#endif
