/* Where each byte of a matrix lies, in every layout. docs/formats.md gives the same formulas. */
#ifndef FP4_LAYOUTS_H
#define FP4_LAYOUTS_H

#include "backend.h"

#define FP4_MAX_BLOCK_LENGTH 32

static inline bool fp4_is_half(fp4_type type) {
  return type == FP4_F16 || type == FP4_BF16;
}

static inline bool fp4_is_float(fp4_type type) {
  return fp4_is_half(type) || type == FP4_F32;
}

/* Also the alignment that the type's data needs: 1 for FP4, whose bytes hold two values. */
static inline int64_t fp4_element_size(fp4_type type) {
  if (fp4_is_packed(type) || fp4_is_fp8(type))
    return 1;
  return type == FP4_F32 ? 4 : 2;
}

static inline int64_t fp4_row_size(fp4_type type, int64_t columns) {
  return fp4_is_packed(type) ? columns / 2 : columns * fp4_element_size(type);
}

/* The scales in a row of a type that has them. */
static inline int64_t fp4_block_count(fp4_type type, int64_t columns) {
  return type == FP4_NVFP4 ? columns / 16 : columns / 32;
}

/* The rows and blocks that a scale layout stores, padding included. */
static inline int64_t fp4_padded_rows(fp4_layout layout, int64_t rows) {
  if (layout == FP4_LINEAR)
    return rows;
  return layout == FP4_TILED ? fp4_round_up(rows, 128) : fp4_round_up(rows, 256);
}

static inline int64_t fp4_padded_blocks(fp4_layout layout, int64_t blocks) {
  if (layout == FP4_LINEAR)
    return blocks;
  return layout == FP4_TILED ? fp4_round_up(blocks, 4) : fp4_round_up(blocks, 8);
}

/* `blocks` is the number in a row. `row_stride` counts in the linear layout only. */
static inline int64_t fp4_scale_offset(fp4_layout layout, int64_t row_stride, int64_t blocks, int64_t row,
                                       int64_t block) {
  if (layout == FP4_LINEAR)
    return row * row_stride + block;
  int64_t width = fp4_padded_blocks(layout, blocks);
  if (layout == FP4_TILED)
    return row / 128 * 128 * width + block / 4 * 512 + row % 32 * 16 + row % 128 / 32 * 4 + block % 4;
  return row / 32 * 32 * width + block / 8 * 256 + block % 4 * 64 + row % 16 * 4 + block % 8 / 4 * 2 + row % 32 / 16;
}

/* `row_size` is a dense row's bytes. A block's codes are contiguous in both layouts. */
static inline int64_t fp4_data_offset(fp4_layout layout, int64_t row_stride, int64_t row_size, int64_t row,
                                      int64_t byte) {
  if (layout == FP4_LINEAR)
    return row * row_stride + byte;
  return row / 16 * 16 * row_size + byte / 16 * 256 + row % 16 * 16 + byte % 16;
}

/* What follows takes views whose defaults are filled in, as fp4_complete_matrix leaves them. */

static inline uint8_t *fp4_data_at(const fp4_matrix *matrix, int64_t columns, int64_t row, int64_t column) {
  int64_t row_size = fp4_row_size(matrix->type, columns);
  int64_t byte = fp4_row_size(matrix->type, column);
  return (uint8_t *)matrix->data + fp4_data_offset(matrix->data_layout, matrix->row_stride, row_size, row, byte);
}

static inline uint8_t *fp4_scale_at(const fp4_matrix *matrix, int64_t columns, int64_t row, int64_t block) {
  int64_t blocks = fp4_block_count(matrix->type, columns);
  return (uint8_t *)matrix->scales +
         fp4_scale_offset(matrix->scale_layout, matrix->scale_row_stride, blocks, row, block);
}

/* The value of global_ptr, or 1, for a batch entry or an expert. On the host only. */
static inline float fp4_pointed_global(const fp4_matrix *matrix, int64_t index) {
  return matrix->global_ptr ? matrix->global_ptr[index * matrix->global_stride / 4] : 1;
}

static inline float fp4_row_global(const fp4_matrix *matrix, int64_t row) {
  return matrix->row_globals ? matrix->row_globals[row * matrix->row_global_stride / 4] : 1;
}

/* One matrix of a stack. */
static inline fp4_matrix fp4_stack_entry(const fp4_matrix *stack, int64_t index) {
  fp4_matrix entry = *stack;
  if (entry.data)
    entry.data = (const uint8_t *)entry.data + index * entry.batch_stride;
  if (entry.scales)
    entry.scales = (const uint8_t *)entry.scales + index * entry.scale_batch_stride;
  if (entry.global_ptr)
    entry.global_ptr += index * entry.global_stride / 4;
  if (entry.row_globals)
    entry.row_globals += index * entry.row_global_batch_stride / 4;
  return entry;
}

static inline int64_t fp4_batch_stride(int64_t given, int64_t by_default) {
  if (given == FP4_BROADCAST)
    return 0;
  return given ? given : by_default;
}

/* Fills in the global scale and strides of a valid view whose type is set. Once only: FP4_BROADCAST becomes 0. */
static inline void fp4_complete_matrix(fp4_matrix *matrix, int64_t rows, int64_t columns) {
  if (matrix->global == 0)
    matrix->global = 1;
  if (matrix->global_stride == FP4_BROADCAST)
    matrix->global_stride = 0;
  if (matrix->row_globals) {
    if (matrix->row_global_stride == 0)
      matrix->row_global_stride = sizeof(float);
    /* The default can pass 31 bits only for a lone matrix, which has no use for it. */
    int64_t step = fp4_batch_stride(matrix->row_global_batch_stride, rows * matrix->row_global_stride);
    matrix->row_global_batch_stride = step <= INT32_MAX ? (int32_t)step : 0;
  }
  int64_t row_pitch = matrix->row_stride ? matrix->row_stride : fp4_row_size(matrix->type, columns);
  matrix->row_stride = matrix->data_layout == FP4_LINEAR ? row_pitch : 0;
  matrix->batch_stride = fp4_batch_stride(matrix->batch_stride, rows * row_pitch);
  if (!fp4_has_scales(matrix->type))
    return;
  fp4_layout layout = matrix->scale_layout;
  int64_t blocks = fp4_padded_blocks(layout, fp4_block_count(matrix->type, columns));
  int64_t scale_pitch = matrix->scale_row_stride ? matrix->scale_row_stride : blocks;
  matrix->scale_row_stride = layout == FP4_LINEAR ? scale_pitch : 0;
  matrix->scale_batch_stride =
      fp4_batch_stride(matrix->scale_batch_stride, fp4_padded_rows(layout, rows) * scale_pitch);
}

#endif
