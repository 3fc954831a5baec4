/* The sizes of matrices, and the checks of a view. */
#include "check.h"
#include "numbers.h"

/* A view's data or its scales. */
typedef struct plane {
  const char *prefix; /* of its strides' names */
  fp4_layout layout;
  int64_t rows, row_size; /* as stored, padding included */
  int64_t alignment;
  int64_t row_stride, batch_stride;
} plane;

static bool is_shape(fp4_type type, int64_t rows, int64_t columns) {
  if (rows < 0 || rows > FP4_MAX_DIMENSION || columns < 0 || columns > FP4_MAX_DIMENSION)
    return false;
  return fp4_is_float(type) || type == FP4_FP8 || (fp4_has_scales(type) && columns % fp4_block_length(type) == 0);
}

static bool is_scale_layout(fp4_type type, fp4_layout layout) {
  return layout == FP4_LINEAR || layout == FP4_TILED || (layout == FP4_AITER && type == FP4_MXFP4);
}

size_t fp4_data_size(fp4_type type, int64_t rows, int64_t columns) {
  if (!is_shape(type, rows, columns) || !fp4_span_fits(rows, fp4_row_size(type, columns)))
    return 0;
  return (size_t)(rows * fp4_row_size(type, columns));
}

size_t fp4_scale_size(fp4_type type, fp4_layout layout, int64_t rows, int64_t columns) {
  if (!fp4_has_scales(type) || !is_scale_layout(type, layout) || !fp4_data_size(type, rows, columns))
    return 0;
  return (size_t)(fp4_padded_rows(layout, rows) * fp4_padded_blocks(layout, fp4_block_count(type, columns)));
}

/* The matrices of a stack lie one after another, or side by side within each row. */
static bool entries_are_apart(const plane *part, int64_t count, int64_t row_stride, int64_t batch_stride) {
  if (batch_stride >= (part->rows - 1) * row_stride + part->row_size)
    return true;
  return batch_stride >= part->row_size && row_stride >= (count - 1) * batch_stride + part->row_size;
}

static fp4_status check_strides(plane part, const fp4_operand *operand, fp4_error *error) {
  const char *name = operand->name;
  long long row_stride = part.row_stride ? part.row_stride : part.row_size;
  FP4_REQUIRE(!part.row_stride || part.layout == FP4_LINEAR,
              "%s.%srow_stride is %lld, but only a linear layout has one", name, part.prefix, row_stride);
  FP4_REQUIRE(row_stride >= part.row_size, "%s.%srow_stride is %lld, but a row takes %lld bytes", name, part.prefix,
              row_stride, (long long)part.row_size);
  FP4_REQUIRE((row_stride & (part.alignment - 1)) == 0, "%s.%srow_stride is %lld; it must be a multiple of %d bytes",
              name, part.prefix, row_stride, (int)part.alignment);
  FP4_REQUIRE(fp4_span_fits(part.rows, row_stride),
              "%s is too large: %lld rows with a %srow_stride of %lld pass 2^48 bytes", name, (long long)part.rows,
              part.prefix, row_stride);

  long long batch_stride = fp4_batch_stride(part.batch_stride, part.rows * row_stride);
  FP4_REQUIRE(batch_stride >= 0, "%s.%sbatch_stride is %lld; the only negative one is FP4_BROADCAST", name, part.prefix,
              batch_stride);
  FP4_REQUIRE((batch_stride & (part.alignment - 1)) == 0,
              "%s.%sbatch_stride is %lld; it must be a multiple of %d bytes", name, part.prefix, batch_stride,
              (int)part.alignment);
  FP4_REQUIRE(fp4_span_fits(operand->count, batch_stride),
              "%s is too large: %lld matrices with a %sbatch_stride of %lld pass 2^48 bytes", name,
              (long long)operand->count, part.prefix, batch_stride);
  if (operand->use & FP4_IS_WRITTEN && operand->count > 1 && part.rows > 0)
    FP4_REQUIRE(entries_are_apart(&part, operand->count, row_stride, batch_stride),
                "%s.%sbatch_stride is %lld, so the matrices written would overlap", name, part.prefix,
                (long long)part.batch_stride);
  return FP4_OK;
}

/* Default strides are right unless the operand is too large, and most calls have no others. */
static inline fp4_status check_plane(plane part, const fp4_operand *operand, fp4_error *error) {
  if (!part.row_stride && !part.batch_stride && fp4_span_fits(part.rows * operand->count, part.row_size))
    return FP4_OK;
  return check_strides(part, operand, error);
}

static fp4_status check_data_layout(const fp4_matrix *matrix, const fp4_operand *operand, fp4_error *error) {
  if (matrix->data_layout == FP4_LINEAR)
    return FP4_OK;
  FP4_REQUIRE(matrix->data_layout == FP4_AITER && matrix->type == FP4_MXFP4,
              "%s.data_layout is %d; it must be FP4_LINEAR, or FP4_AITER with FP4_MXFP4", operand->name,
              (int)matrix->data_layout);
  FP4_REQUIRE(operand->rows % 16 == 0, "%s has %lld rows; a data_layout of FP4_AITER needs a multiple of 16",
              operand->name, (long long)operand->rows);
  return FP4_OK;
}

static fp4_status check_data(const fp4_matrix *matrix, const fp4_operand *operand, fp4_error *error) {
  plane data = {.prefix = "",
                .layout = matrix->data_layout,
                .rows = operand->rows,
                .row_size = fp4_row_size(matrix->type, operand->columns),
                .alignment = fp4_element_size(matrix->type),
                .row_stride = matrix->row_stride,
                .batch_stride = matrix->batch_stride};
  FP4_CHECK(check_data_layout(matrix, operand, error));
  FP4_REQUIRE(matrix->data || !(operand->use & FP4_NEEDS_DATA), "%s.data is NULL", operand->name);
  FP4_REQUIRE(((uintptr_t)matrix->data & (uintptr_t)(data.alignment - 1)) == 0, "%s.data is not aligned to %d bytes",
              operand->name, (int)data.alignment);
  return check_plane(data, operand, error);
}

static fp4_status check_scales(const fp4_matrix *matrix, const fp4_operand *operand, fp4_error *error) {
  fp4_layout layout = matrix->scale_layout;
  if (!fp4_has_scales(matrix->type)) {
    FP4_REQUIRE(!matrix->scales && !layout && !matrix->scale_row_stride && !matrix->scale_batch_stride,
                "%s is %s, which has no scales; leave scales, scale_layout and the scale strides zero", operand->name,
                fp4_type_label(matrix->type));
    return FP4_OK;
  }
  FP4_REQUIRE(is_scale_layout(matrix->type, layout),
              "%s.scale_layout is %d; it must be FP4_LINEAR, FP4_TILED, or FP4_AITER with FP4_MXFP4", operand->name,
              (int)layout);
  FP4_REQUIRE(matrix->scales || !(operand->use & FP4_NEEDS_SCALES), "%s.scales is NULL", operand->name);
  plane scales = {.prefix = "scale_",
                  .layout = layout,
                  .rows = fp4_padded_rows(layout, operand->rows),
                  .row_size = fp4_padded_blocks(layout, fp4_block_count(matrix->type, operand->columns)),
                  .alignment = 1,
                  .row_stride = matrix->scale_row_stride,
                  .batch_stride = matrix->scale_batch_stride};
  return check_plane(scales, operand, error);
}

static bool is_float_stride(int64_t stride) {
  return stride == FP4_BROADCAST || (stride >= 0 && stride % 4 == 0);
}

static fp4_status check_multipliers(const fp4_matrix *matrix, const fp4_operand *operand, fp4_error *error) {
  const char *name = operand->name;
  FP4_REQUIRE((uintptr_t)matrix->global_ptr % 4 == 0, "%s.global_ptr is not aligned to 4 bytes", name);
  FP4_REQUIRE(is_float_stride(matrix->global_stride),
              "%s.global_stride is %d; it must be a positive multiple of 4 bytes, or FP4_BROADCAST", name,
              matrix->global_stride);
  if (!matrix->row_globals)
    return FP4_OK;
  FP4_REQUIRE((uintptr_t)matrix->row_globals % 4 == 0, "%s.row_globals is not aligned to 4 bytes", name);
  FP4_REQUIRE(matrix->row_global_stride >= 0 && matrix->row_global_stride % 4 == 0,
              "%s.row_global_stride is %d; it must be a positive multiple of 4 bytes", name, matrix->row_global_stride);
  FP4_REQUIRE(is_float_stride(matrix->row_global_batch_stride),
              "%s.row_global_batch_stride is %d; it must be a positive multiple of 4 bytes, or FP4_BROADCAST", name,
              (int)matrix->row_global_batch_stride);
  int64_t size = operand->rows * (matrix->row_global_stride ? matrix->row_global_stride : 4);
  int64_t step = fp4_batch_stride(matrix->row_global_batch_stride, size);
  FP4_REQUIRE(operand->count == 1 || (step <= INT32_MAX && fp4_span_fits(operand->count, step)),
              "%s.row_globals is too large: %lld matrices' lie %lld bytes apart", name, (long long)operand->count,
              (long long)step);
  return FP4_OK;
}

fp4_status fp4_check_matrix(const fp4_matrix *matrix, const fp4_operand *operand, fp4_error *error) {
  if (matrix->global_ptr || matrix->row_globals || matrix->global_stride)
    FP4_CHECK(check_multipliers(matrix, operand, error));
  FP4_CHECK(check_data(matrix, operand, error));
  return check_scales(matrix, operand, error);
}

fp4_status fp4_check_global(const char *name, const fp4_matrix *matrix, bool divides, fp4_error *error) {
  FP4_REQUIRE(fp4_is_finite(matrix->global), "%s.global is %s; it must be finite", name,
              fp4_is_nan(matrix->global) ? "NaN" : "infinite");
  FP4_REQUIRE(!divides || matrix->global >= 0, "%s.global is negative; quantising needs a positive one", name);
  return FP4_OK;
}

fp4_status fp4_check_no_global(const char *name, const fp4_matrix *matrix, fp4_error *error) {
  FP4_REQUIRE((matrix->global == 0 || matrix->global == 1) && !matrix->global_ptr,
              "%s.global or %s.global_ptr is set, but this call applies no global scale to %s", name, name, name);
  FP4_REQUIRE(!matrix->row_globals, "%s.row_globals is set, but this call applies no multiplier to %s", name, name);
  return FP4_OK;
}

fp4_status fp4_check_global_stride(const char *name, const fp4_matrix *matrix, int64_t count, fp4_error *error) {
  FP4_REQUIRE(!matrix->global_ptr || matrix->global_stride || count == 1,
              "%s.global_stride is 0 in a stack of %lld; set it to sizeof(float) if global_ptr holds a value for each, "
              "or to FP4_BROADCAST if it holds one",
              name, (long long)count);
  return FP4_OK;
}

fp4_status fp4_prepare_addend(fp4_matrix *addend, fp4_type type, const fp4_operand *operand, fp4_error *error) {
  if (!addend->data && !addend->type)
    return FP4_OK;
  FP4_REQUIRE(!addend->type || addend->type == type, "addend.type is %d (%s); it must be the output's (%s)",
              (int)addend->type, fp4_type_label(addend->type), fp4_type_label(type));
  addend->type = type;
  FP4_CHECK(fp4_check_matrix(addend, operand, error));
  FP4_CHECK(fp4_check_no_global("addend", addend, error));
  fp4_complete_matrix(addend, operand->rows, operand->columns);
  return FP4_OK;
}
