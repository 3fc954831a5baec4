/* The pitches that ptx/common/layout.m4 takes: the row stride of a linear layout, else the padded bytes of a row. */
#ifndef FP4_CUDA_PITCH_H
#define FP4_CUDA_PITCH_H

#include "api/backend.h"

static inline int64_t fp4_data_pitch(const fp4_matrix *matrix, int64_t columns) {
  return matrix->data_layout == FP4_LINEAR ? matrix->row_stride : columns / 2;
}

static inline int64_t fp4_scale_pitch(const fp4_matrix *matrix, int64_t columns) {
  if (matrix->scale_layout == FP4_LINEAR) {
    return matrix->scale_row_stride;
  }
  return fp4_round_up(columns / fp4_block_length(matrix->type), matrix->scale_layout == FP4_TILED ? 4 : 8);
}

#endif
