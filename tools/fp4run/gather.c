#include "gather.h"

#include "api/numbers.h"

#include <stdlib.h>
#include <string.h>

/* Each layout keeps a band of so many rows in one run of bytes. */
#define TILED_BAND 128
#define AITER_SCALE_BAND 32
#define AITER_CODE_BAND 16
#define WHOLE_BANDS 256 /* rows that no layout pads */

static int64_t or_default(int64_t stride, int64_t dense) {
  return stride ? stride : dense;
}

const void *row_address(const source *from, int64_t row) {
  const fp4_matrix *stack = from->stack;
  int64_t row_stride = or_default(stack->row_stride, (int64_t)fp4_data_size(stack->type, 1, from->columns));
  return offset_by(stack->data,
                   from->entry * or_default(stack->batch_stride, from->rows * row_stride) + row * row_stride);
}

static const void *scale_address(const source *from, int64_t row) {
  const fp4_matrix *stack = from->stack;
  int64_t dense_row =
      (int64_t)fp4_scale_size(stack->type, stack->scale_layout, WHOLE_BANDS, from->columns) / WHOLE_BANDS;
  int64_t row_stride = or_default(stack->scale_row_stride, dense_row);
  int64_t size = stack->scale_layout == FP4_LINEAR
                     ? from->rows * row_stride
                     : (int64_t)fp4_scale_size(stack->type, stack->scale_layout, from->rows, from->columns);
  return offset_by(stack->scales, from->entry * or_default(stack->scale_batch_stride, size) + row * row_stride);
}

/* The codes or the scales of a matrix. */
typedef struct half {
  bool is_scales;
  fp4_layout layout;
  int64_t band;     /* rows */
  size_t row_bytes; /* once linear */
  const void *(*address)(const source *from, int64_t row);
} half;

static void read_band(device *on, device *cpu, const source *from, const half *part, int64_t first, void *linear) {
  const char *start = part->address(from, first);
  size_t bytes = (size_t)((const char *)part->address(from, first + part->band) - start);
  void *laid_out = allocate(WHOLE_BANDS / (size_t)part->band, bytes);
  device_read(on, laid_out, start, bytes);
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = part->band, .columns = from->columns};
  /* MXFP8's scales lie as MXFP4's do. */
  convert.from.type = convert.to.type = from->stack->type == FP4_MXFP8 ? FP4_MXFP4 : from->stack->type;
  if (part->is_scales) {
    convert.from.scales = laid_out;
    convert.from.scale_layout = part->layout;
    convert.to.scales = linear;
  } else {
    convert.from.data = laid_out;
    convert.from.data_layout = part->layout;
    convert.to.data = linear;
  }
  require(cpu, fp4_relayout(cpu->handle, &convert, NULL, &cpu->error));
  free(laid_out);
}

static void *gather_half(device *on, device *cpu, const source *from, const half *part, sample rows) {
  char *gathered = allocate((size_t)rows.count, part->row_bytes);
  char *band = allocate((size_t)part->band, part->row_bytes);
  int64_t held = -1;
  for (int64_t i = 0; i < rows.count; i++) {
    int64_t within = rows.at[i] % part->band;
    int64_t first = rows.at[i] - within;
    if (part->layout == FP4_LINEAR)
      device_read(on, band, part->address(from, first), part->row_bytes);
    else if (first != held)
      read_band(on, cpu, from, part, first, band);
    held = first;
    memcpy(gathered + (size_t)i * part->row_bytes, band + (size_t)within * part->row_bytes, part->row_bytes);
  }
  free(band);
  return gathered;
}

fp4_matrix gather_rows(device *on, device *cpu, const source *from, sample rows) {
  static const int64_t scale_bands[] = {[FP4_LINEAR] = 1, [FP4_TILED] = TILED_BAND, [FP4_AITER] = AITER_SCALE_BAND};
  const fp4_matrix *stack = from->stack;
  half data = {false, stack->data_layout, stack->data_layout == FP4_AITER ? AITER_CODE_BAND : 1,
               fp4_data_size(stack->type, 1, from->columns), row_address};
  fp4_matrix gathered = {.type = stack->type, .global = stack->global, .data = gather_half(on, cpu, from, &data, rows)};
  if (has_scales(stack->type)) {
    half scales = {true, stack->scale_layout, scale_bands[stack->scale_layout],
                   fp4_scale_size(stack->type, FP4_LINEAR, 1, from->columns), scale_address};
    gathered.scales = gather_half(on, cpu, from, &scales, rows);
  }
  if (stack->global_ptr) {
    device_read(on, &gathered.global, stack->global_ptr + from->entry, sizeof gathered.global);
    gathered.global *= stack->global == 0 ? 1 : stack->global;
  }
  if (stack->row_globals) {
    fp4_matrix column = {.type = FP4_F32, .data = stack->row_globals, .row_stride = stack->row_global_stride};
    half words = {false, FP4_LINEAR, 1, sizeof(float), row_address};
    gathered.row_globals = gather_half(on, cpu, &(source){&column, from->entry, from->rows, 1}, &words, rows);
  }
  return gathered;
}

void free_gathered(const fp4_matrix *gathered) {
  free((void *)gathered->row_globals);
  free((void *)gathered->data);
  free((void *)gathered->scales);
}

double value_at(fp4_type type, const void *values, int64_t index) {
  return fp4_load_float(type, offset_by(values, index * (type == FP4_F32 ? 4 : 2)));
}
