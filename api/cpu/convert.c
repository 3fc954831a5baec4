/* Reading, quantising and rearranging matrices. */
#include "api/blocks.h"
#include "api/layouts.h"
#include "cpu.h"

static void read_fp8(const fp4_matrix *matrix, int64_t columns, int64_t row, int64_t first, int64_t count,
                     float *values) {
  const uint8_t *data = fp4_data_at(matrix, columns, row, first);
  for (int64_t i = 0; i < count; i++)
    values[i] = fp4_e4m3_to_float(data[i]);
  for (int64_t done = 0; matrix->type == FP4_MXFP8 && done < count; done += 32) {
    float scale = fp4_e8m0_to_float(*fp4_scale_at(matrix, columns, row, (first + done) / 32));
    for (int64_t i = done; i < done + 32; i++)
      values[i] *= scale;
  }
}

void fp4_cpu_read_values(const fp4_matrix *matrix, int64_t columns, int64_t row, int64_t first, int64_t count,
                         float *values) {
  fp4_type type = matrix->type;
  if (fp4_is_fp8(type)) {
    read_fp8(matrix, columns, row, first, count, values);
    return;
  }
  if (!fp4_is_packed(type)) {
    const uint8_t *data = fp4_data_at(matrix, columns, row, first);
    for (int64_t i = 0; i < count; i++)
      values[i] = fp4_load_float(type, data + i * fp4_element_size(type));
    return;
  }
  for (int64_t done = 0; done < count; done += fp4_block_length(type)) {
    uint8_t scale = *fp4_scale_at(matrix, columns, row, fp4_block_count(type, first + done));
    fp4_decode_block(type, fp4_data_at(matrix, columns, row, first + done), scale, values + done);
  }
}

void fp4_cpu_clear_scale_padding(const fp4_matrix *matrix, int64_t rows, int64_t columns) {
  if (matrix->scale_layout != FP4_LINEAR)
    memset((void *)matrix->scales, 0, fp4_scale_size(matrix->type, matrix->scale_layout, rows, columns));
}

void fp4_cpu_each_entry(const fp4_convert_desc *convert, fp4_cpu_conversion *conversion) {
  for (int64_t index = 0; convert->rows > 0 && index < convert->batch; index++) {
    fp4_matrix from = fp4_stack_entry(&convert->from, index);
    fp4_matrix to = fp4_stack_entry(&convert->to, index);
    conversion(&from, &to, convert->rows, convert->columns);
  }
}

float fp4_cpu_peak(const float *values, int64_t count, float peak) {
  for (int64_t i = 0; i < count; i++)
    if (fp4_is_finite(values[i]))
      peak = fp4_larger(peak, __builtin_fabsf(values[i]));
  return peak;
}

static void reset_global(const fp4_matrix *from, const fp4_matrix *to, int64_t rows, int64_t columns) {
  (void)from;
  (void)rows;
  (void)columns;
  *(float *)to->global_ptr = 0;
}

/* Matrices may share a global scale, so each can only raise it. */
static void raise_global(const fp4_matrix *from, const fp4_matrix *to, int64_t rows, int64_t columns) {
  float peak = 0;
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column += 16) {
      float values[16];
      fp4_cpu_read_values(from, columns, row, column, 16, values);
      peak = fp4_cpu_peak(values, 16, peak);
    }
  *(float *)to->global_ptr = fp4_larger(*to->global_ptr, fp4_derived_global(peak));
}

static void quantize_row(const fp4_matrix *from, const fp4_matrix *to, int64_t columns, int64_t row,
                         fp4_quantizer rule) {
  float global = fp4_cpu_global(to, 0);
  int length = fp4_block_length(to->type);
  for (int64_t block = 0; block < fp4_block_count(to->type, columns); block++) {
    float values[FP4_MAX_BLOCK_LENGTH] = {0};
    fp4_cpu_read_values(from, columns, row, block * length, length, values);
    *fp4_scale_at(to, columns, row, block) =
        fp4_encode_block(rule, global, values, fp4_data_at(to, columns, row, block * length));
  }
}

void fp4_cpu_quantize(const fp4_convert_desc *convert) {
  if (convert->flags & FP4_COMPUTE_GLOBAL) {
    fp4_cpu_each_entry(convert, reset_global);
    fp4_cpu_each_entry(convert, raise_global);
  }
  for (int64_t index = 0; index < convert->batch; index++) {
    fp4_matrix from = fp4_stack_entry(&convert->from, index);
    fp4_matrix to = fp4_stack_entry(&convert->to, index);
    fp4_cpu_clear_scale_padding(&to, convert->rows, convert->columns);
    for (int64_t row = 0; row < convert->rows; row++)
      quantize_row(&from, &to, convert->columns, row, convert->quantize);
  }
}

static void move_codes(const fp4_matrix *from, const fp4_matrix *to, int64_t rows, int64_t columns) {
  int length = fp4_block_length(to->type);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column += length)
      memcpy(fp4_data_at(to, columns, row, column), fp4_data_at(from, columns, row, column), (size_t)length / 2);
}

static void move_scales(const fp4_matrix *from, const fp4_matrix *to, int64_t rows, int64_t columns) {
  fp4_cpu_clear_scale_padding(to, rows, columns);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t block = 0; block < fp4_block_count(to->type, columns); block++)
      *fp4_scale_at(to, columns, row, block) = *fp4_scale_at(from, columns, row, block);
}

void fp4_cpu_relayout(const fp4_convert_desc *convert) {
  if (convert->to.data)
    fp4_cpu_each_entry(convert, move_codes);
  if (convert->to.scales)
    fp4_cpu_each_entry(convert, move_scales);
}
