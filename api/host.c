/* The functions for loading checkpoints, which work on host memory with no device. */
#include "blocks.h"
#include "check.h"
#include "cpu/cpu.h"

/* ---- Dequantising ---- */

static void dequantize_matrix(const fp4_matrix *from, const fp4_matrix *to, int64_t rows, int64_t columns) {
  int length = fp4_block_length(from->type);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column += length) {
      double multiplier = fp4_cpu_multiplier(from, 0, row);
      float values[FP4_MAX_BLOCK_LENGTH];
      fp4_cpu_read_values(from, columns, row, column, length, values);
      for (int i = 0; i < length; i++)
        fp4_store_float(to->type, fp4_data_at(to, columns, row, column + i), (float)(values[i] * multiplier));
    }
}

fp4_status fp4_host_dequantize(const fp4_convert_desc *convert, fp4_error *error) {
  fp4_convert_desc desc;
  FP4_CHECK(fp4_read_convert(convert, 0, &desc, error));
  FP4_CHECK(fp4_check_type("from.type", desc.from.type, FP4_PACKED_TYPES, error));
  FP4_CHECK(fp4_check_type("to.type", desc.to.type, FP4_FLOAT_TYPES, error));
  FP4_REQUIRE(!desc.quantize, "quantize is set, but only fp4_quantize takes it");
  FP4_CHECK(fp4_check_global("from", &desc.from, false, error));
  FP4_CHECK(fp4_check_global_stride("from", &desc.from, desc.batch, error));
  FP4_CHECK(fp4_check_no_global("to", &desc.to, error));
  FP4_CHECK(fp4_prepare_side(&desc, "from", &desc.from, FP4_NEEDS_BOTH, error));
  FP4_CHECK(fp4_prepare_side(&desc, "to", &desc.to, FP4_NEEDS_DATA | FP4_IS_WRITTEN, error));
  FP4_CHECK(fp4_check_sides_apart(&desc, 0, error));
  fp4_cpu_each_entry(&desc, dequantize_matrix);
  return FP4_OK;
}

/* ---- GGUF ---- */

/* A GGUF record is its blocks' scales, then their codes: one MXFP4 block, or four NVFP4 blocks. */
static int64_t blocks_in_record(fp4_type type) {
  return type == FP4_NVFP4 ? 4 : 1;
}

/* GGUF keeps a block's first half in the low nibbles and its second half in the high ones. */
static void reorder_nibbles(const uint8_t *from, int64_t bytes, uint8_t *to) {
  for (int64_t pair = 0; pair < bytes / 2; pair++) {
    unsigned even = from[2 * pair];
    unsigned odd = from[2 * pair + 1];
    to[pair] = (uint8_t)((even & 0x0F) | odd << 4);
    to[bytes / 2 + pair] = (uint8_t)(even >> 4 | (odd & 0xF0));
  }
}

static void convert_gguf_matrix(const fp4_matrix *from, const fp4_matrix *to, int64_t rows, int64_t columns) {
  int64_t per_record = blocks_in_record(to->type);
  int64_t code_bytes = fp4_block_length(to->type) / 2;
  fp4_cpu_clear_scale_padding(to, rows, columns);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t block = 0; block < fp4_block_count(to->type, columns); block++) {
      int64_t within = block % per_record;
      const uint8_t *record =
          (const uint8_t *)from->data + row * from->row_stride + (block - within) * (1 + code_bytes);
      /* GGUF reads the byte that is NaN elsewhere as zero. */
      bool means_zero = to->type == FP4_NVFP4 && record[within] == FP4_E4M3_NAN;
      *fp4_scale_at(to, columns, row, block) = means_zero ? 0 : record[within];
      reorder_nibbles(record + per_record + within * code_bytes, code_bytes,
                      fp4_data_at(to, columns, row, block * code_bytes * 2));
    }
}

static fp4_status prepare_gguf_source(fp4_convert_desc *convert, fp4_error *error) {
  fp4_matrix *from = &convert->from;
  fp4_type type = convert->to.type;
  long long row_size = fp4_row_size(type, convert->columns) + fp4_block_count(type, convert->columns);
  FP4_REQUIRE(type != FP4_NVFP4 || convert->columns % 64 == 0, "columns is %lld; GGUF's NVFP4 needs a multiple of 64",
              (long long)convert->columns);
  FP4_REQUIRE(!from->type || from->type == type, "from.type is %d (%s); leave it zero, or make it to's (%s)",
              (int)from->type, fp4_type_label(from->type), fp4_type_label(type));
  FP4_REQUIRE(!from->scales && !from->data_layout && !from->scale_layout,
              "from has scales or a layout, but GGUF's blocks hold their scales and have one order");
  FP4_REQUIRE(!from->row_stride || from->row_stride >= row_size, "from.row_stride is %lld, but a row takes %lld bytes",
              (long long)from->row_stride, row_size);
  from->type = type;
  if (!from->row_stride)
    from->row_stride = row_size;
  FP4_CHECK(fp4_prepare_side(convert, "from", from, FP4_NEEDS_DATA, error));
  return fp4_check_sides_apart(convert, row_size, error);
}

fp4_status fp4_host_from_gguf(const fp4_convert_desc *convert, fp4_error *error) {
  fp4_convert_desc desc;
  FP4_CHECK(fp4_read_convert(convert, 0, &desc, error));
  FP4_CHECK(fp4_check_type("to.type", desc.to.type, FP4_PACKED_TYPES, error));
  FP4_REQUIRE(!desc.quantize, "quantize is set, but only fp4_quantize takes it");
  FP4_CHECK(fp4_prepare_side(&desc, "to", &desc.to, FP4_NEEDS_BOTH | FP4_IS_WRITTEN, error));
  FP4_CHECK(prepare_gguf_source(&desc, error));
  fp4_cpu_each_entry(&desc, convert_gguf_matrix);
  return FP4_OK;
}

/* ---- Looking over scales ---- */

static void tally_scales(const fp4_matrix *matrix, int64_t rows, int64_t columns, int64_t entry,
                         fp4_scale_report *report) {
  for (int64_t row = 0; row < rows; row++)
    for (int64_t block = 0; block < fp4_block_count(matrix->type, columns); block++) {
      uint8_t byte = *fp4_scale_at(matrix, columns, row, block);
      if (byte < fp4_nan_scale(matrix->type))
        continue;
      if (fp4_is_nan(fp4_scale_to_float(matrix->type, byte)))
        report->nan_count++;
      else
        report->negative_count++;
      if (report->first_row < 0) {
        report->first_batch = entry;
        report->first_row = row;
        report->first_block = block;
      }
    }
}

static bool is_normal(float value) {
  return fp4_is_finite(value) && fp4_magnitude_bits(value) >= fp4_float_bits(fp4_power_of_two(-126));
}

fp4_status fp4_host_check_scales(const fp4_matrix *matrix, int64_t rows, int64_t columns, int64_t batch,
                                 fp4_scale_report *report, fp4_error *error) {
  FP4_REQUIRE(matrix, "matrix is NULL");
  FP4_CHECK(fp4_check_descriptor_size("report", report, error));
  FP4_CHECK(fp4_check_type("matrix.type", matrix->type, FP4_PACKED_TYPES, error));
  fp4_convert_desc given = {FP4_INIT(given), .rows = rows, .columns = columns, .batch = batch, .from = *matrix};
  fp4_convert_desc desc;
  FP4_CHECK(fp4_read_convert(&given, 0, &desc, error));
  FP4_CHECK(fp4_check_global_stride("matrix", matrix, desc.batch, error));
  FP4_CHECK(fp4_prepare_side(&desc, "matrix", &desc.from, FP4_NEEDS_SCALES, error));

  fp4_scale_report found = {FP4_INIT(found), .first_batch = -1, .first_row = -1, .first_block = -1};
  found.bad_global = !is_normal(fp4_cpu_global(&desc.from, 0));
  for (int64_t index = 0; rows > 0 && index < desc.batch; index++) {
    fp4_matrix entry = fp4_stack_entry(&desc.from, index);
    tally_scales(&entry, rows, columns, index, &found);
    found.bad_global |= !is_normal(fp4_cpu_global(&entry, 0));
  }
  fp4_write_descriptor(report, &found, sizeof found);
  return FP4_OK;
}
