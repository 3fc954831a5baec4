/* A layer's rows as the library takes them, or as floats, however they are stored. */
#include "checkpoint.h"
#include "reader.h"

#include "api/layouts.h"
#include "api/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define NVFP4_LARGEST 2688.0F /* code 6 times scale 448 */
#define TRANSPOSED_COLUMNS 64 /* at a time, so that their cache lines stay */

static int64_t block_length(fp4_type type) {
  return fp4_has_scales(type) ? fp4_block_length(type) : 0;
}

int64_t scale_row_size(fp4_type type, int64_t k) {
  return fp4_has_scales(type) ? fp4_block_count(type, k) : 0;
}

static uint8_t *allocate_rows(row_range range, int64_t row_size) {
  return calloc((size_t)(range.count * row_size) + 1, 1);
}

/* ---- Data ---- */

static void transpose(uint8_t *to, const uint8_t *from, row_range range, int64_t n, int64_t row_size, int64_t unit) {
  for (int64_t start = 0; start < row_size; start += TRANSPOSED_COLUMNS * unit)
    for (int64_t row = 0; row < range.count; row++)
      for (int64_t at = start; at < row_size && at < start + TRANSPOSED_COLUMNS * unit; at += unit)
        for (int64_t byte = 0; byte < unit; byte++)
          to[row * row_size + at + byte] = from[at * n + (range.first + row * range.step) * unit + byte];
}

static bool read_data(const layer *subject, row_range range, layer_rows *rows) {
  int64_t row_size = fp4_row_size(subject->type, subject->k);
  const uint8_t *matrix = subject->codes->data + range.expert * subject->n * row_size;
  if (subject->storage == STORED_LINEAR && range.step == 1 && !subject->high_nibble_first) {
    rows->data = matrix + range.first * row_size;
    return true;
  }
  uint8_t *to = rows->converted[0] = allocate_rows(range, row_size);
  if (!to)
    return false;
  if (subject->storage == STORED_TRANSPOSED)
    transpose(to, matrix, range, subject->n, row_size, fp4_is_float(subject->type) ? row_size / subject->k : 1);
  for (int64_t row = 0; subject->storage == STORED_LINEAR && row < range.count; row++)
    memcpy(to + row * row_size, matrix + (range.first + row * range.step) * row_size, (size_t)row_size);
  for (int64_t i = 0; subject->high_nibble_first && i < range.count * row_size; i++)
    to[i] = (uint8_t)(to[i] << 4 | to[i] >> 4);
  rows->data = to;
  return true;
}

/* ---- Block scales ---- */

static int64_t scale_index(const layer *subject, int64_t expert, int64_t row, int64_t column) {
  const scale_grid *grid = &subject->grid;
  row /= grid->rows_each;
  column /= grid->run_each;
  if (subject->storage == STORED_TRANSPOSED)
    return (expert * grid->width + column) * grid->expert_rows + row;
  return fp4_scale_offset(grid->layout, grid->width, grid->width, expert * grid->expert_rows + row, column);
}

float layer_block_scale(const layer *subject, int64_t expert, int64_t row, int64_t column) {
  int64_t index = scale_index(subject, expert, row, column);
  const tensor *scales = subject->scales;
  return tensor_float_type(scales) ? tensor_float(scales, index) : fp4_e8m0_to_float(scales->data[index]);
}

/* Undoes a cast, keeping a sign and a NaN for the faults to find. MXFP8's floats are known to be powers of two. */
static bool narrow_scale(fp4_type type, float scale, uint8_t *byte) {
  if (type == FP4_MXFP8) {
    *byte = (uint8_t)(fp4_float_bits(scale) >> 23);
    return true;
  }
  uint8_t magnitude = fp4_float_to_e4m3(scale);
  *byte = (uint8_t)(magnitude | (scale < 0 ? 0x80 : 0));
  return fp4_is_nan(scale) || fp4_e4m3_to_float(magnitude) == fp4_bits_float(fp4_magnitude_bits(scale));
}

static bool read_scales(const layer *subject, row_range range, layer_rows *rows, failure *why) {
  const scale_grid *grid = &subject->grid;
  int64_t length = block_length(subject->type);
  int64_t blocks = subject->k / length;
  fp4_type cast = tensor_float_type(subject->scales);
  if (subject->storage == STORED_LINEAR && grid->layout == FP4_LINEAR && range.step == 1 && !cast &&
      grid->width == blocks && grid->rows_each == 1 && grid->run_each == length) {
    rows->scales = subject->scales->data + scale_index(subject, range.expert, range.first, 0);
    return true;
  }
  uint8_t *to = rows->converted[1] = allocate_rows(range, blocks);
  if (!to)
    return FAIL(why, OUT_OF_MEMORY);
  rows->scales = to;
  for (int64_t row = range.first; row < range.first + range.count * range.step; row += range.step)
    for (int64_t block = 0; block < blocks; block++, to++) {
      int64_t index = scale_index(subject, range.expert, row, block * length);
      if (!cast) {
        *to = subject->scales->data[index];
        continue;
      }
      float scale = fp4_load_float(cast, subject->scales->data + index * fp4_element_size(cast));
      if (!narrow_scale(subject->type, scale, to))
        return FAIL(why, "its scales are %s, and the one at row %" PRId64 ", block %" PRId64 ", %g, is no E4M3 value",
                    subject->scales->dtype, row, block, scale);
    }
  return true;
}

static bool read_gguf(const layer *subject, row_range range, layer_rows *rows, failure *why) {
  int64_t sizes[] = {fp4_row_size(subject->type, subject->k), scale_row_size(subject->type, subject->k)};
  int64_t record_size = sizes[0] + sizes[1];
  rows->data = rows->converted[0] = allocate_rows(range, sizes[0]);
  rows->scales = rows->converted[1] = allocate_rows(range, sizes[1]);
  if (!rows->data || !rows->scales)
    return FAIL(why, OUT_OF_MEMORY);
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = range.count, .columns = subject->k};
  convert.from.data = subject->codes->data + (range.expert * subject->n + range.first) * record_size;
  convert.from.row_stride = range.step * record_size;
  convert.to = (fp4_matrix){subject->type, .data = rows->data, .scales = rows->scales};
  fp4_error error;
  return fp4_host_from_gguf(&convert, &error) == FP4_OK || FAIL(why, "%s", error.message);
}

bool layer_read(const layer *subject, row_range range, bool with_data, layer_rows *rows, failure *why) {
  *rows = (layer_rows){0};
  if (subject->storage == STORED_GGUF)
    return read_gguf(subject, range, rows, why);
  if (with_data && !read_data(subject, range, rows))
    return FAIL(why, OUT_OF_MEMORY);
  return !block_length(subject->type) || read_scales(subject, range, rows, why);
}

void layer_rows_free(layer_rows *rows) {
  free(rows->converted[0]);
  free(rows->converted[1]);
  *rows = (layer_rows){0};
}

/* ---- Global scales ---- */

float layer_global(const layer *subject, const tensor *global, int64_t index) {
  float stored = tensor_float(global, index);
  if (subject->meaning == GLOBAL_DIVISOR)
    return 1 / stored;
  return subject->meaning == GLOBAL_AMAX ? stored / NVFP4_LARGEST : stored;
}

float layer_multiplier(const layer *subject, int64_t expert, int64_t row) {
  if (!subject->global)
    return 1;
  int64_t parts = subject->global_parts;
  int64_t part = parts == 2 && subject->fusion == FUSED_ALTERNATING ? row % 2 : row * parts / subject->n;
  return layer_global(subject, subject->global, subject->global->elements == 1 ? 0 : expert * parts + part);
}

/* Fused layers keep one for each part, though the parts share their input: the largest clips none. */
float layer_input_multiplier(const layer *subject, int64_t expert) {
  const tensor *global = subject->input_global;
  if (!global)
    return 0;
  int64_t parts = global->elements == 1 ? 1 : global->elements / subject->experts;
  float largest = 0;
  for (int64_t part = 0; part < parts; part++) {
    float multiplier = layer_global(subject, global, global->elements == 1 ? 0 : expert * parts + part);
    largest = isnormal(multiplier) && multiplier > largest ? multiplier : largest;
  }
  return largest;
}

/* ---- Floats ---- */

static float fp8_value(uint8_t byte) {
  float magnitude = fp4_e4m3_to_float(byte & 0x7FU);
  return byte & 0x80U ? -magnitude : magnitude;
}

static float stored_value(fp4_type type, const uint8_t *row, int64_t column) {
  if (type == FP4_NVFP4 || type == FP4_MXFP4)
    return fp4_e2m1_to_float(row[column / 2] >> column % 2 * 4);
  return fp4_is_float(type) ? fp4_load_float(type, row + column * fp4_element_size(type)) : fp8_value(row[column]);
}

static void dequantize_row(const layer *subject, const layer_rows *one, row_range at, fp4_type type, uint8_t *to) {
  float multiplier = layer_multiplier(subject, at.expert, at.first);
  int64_t length = block_length(subject->type) ? block_length(subject->type) : 32;
  for (int64_t start = 0; start < subject->k; start += length) {
    float scale = 1;
    if (subject->type == FP4_NVFP4)
      scale = fp4_e4m3_to_float(one->scales[start / length] & 0x7FU);
    else if (one->scales)
      scale = fp4_e8m0_to_float(one->scales[start / length]);
    else if (subject->scales)
      scale = layer_block_scale(subject, at.expert, at.first, start);
    for (int64_t column = start; column < start + length && column < subject->k; column++)
      fp4_store_float(type, to + column * fp4_element_size(type),
                      stored_value(subject->type, one->data, column) * scale * multiplier);
  }
}

bool layer_dequantize(const layer *subject, row_range range, fp4_type type, void *values, failure *why) {
  layer_rows rows;
  bool read = layer_read(subject, range, true, &rows, why);
  for (int64_t i = 0; read && i < range.count; i++) {
    layer_rows one = {.data = rows.data + i * fp4_row_size(subject->type, subject->k)};
    one.scales = rows.scales ? rows.scales + i * scale_row_size(subject->type, subject->k) : NULL;
    dequantize_row(subject, &one, (row_range){range.expert, range.first + i * range.step, 1, 1}, type,
                   (uint8_t *)values + i * fp4_row_size(type, subject->k));
  }
  layer_rows_free(&rows);
  return read;
}
