/* Draws sizes, layouts, addresses and strides. */
#include "api/numbers.h"
#include "harness.h"

#include <stdio.h>

int64_t draw_size(generator *random, int64_t most) {
  int64_t size = random_between(random, 1, most);
  switch (random_between(random, 0, 4)) {
  case 0: return least_of(most, random_between(random, 1, 16));
  case 1: return most_of(1, size >> random_between(random, 1, 4));
  case 2: return clamp_to(fp4_round_up(size, 64) + random_between(random, -1, 1), 1, most);
  default: return size;
  }
}

int64_t draw_multiple(generator *random, int64_t size, int64_t least_step) {
  int64_t step = most_of(least_step, RANDOM_CHOICE(random, 1, 1, 1, 8, 16, 64, 128, 256));
  return most_of(size / step, 1) * step;
}

fp4_layout draw_scale_layout(generator *random, fp4_type type) {
  if (!fp4_has_scales(type) || one_in(random, 2))
    return FP4_LINEAR;
  return type == FP4_MXFP4 && one_in(random, 2) ? FP4_AITER : FP4_TILED;
}

fp4_type draw_weight_type(generator *random, bool fits_mx) {
  if (one_in(random, 4))
    return (fp4_type)RANDOM_CHOICE(random, FP4_F16, FP4_BF16, FP4_FP8, fits_mx ? FP4_MXFP8 : FP4_FP8);
  return !fits_mx || one_in(random, 2) ? FP4_NVFP4 : FP4_MXFP4;
}

fp4_type draw_real_input_type(generator *random, fp4_type weights) {
  if (weights == FP4_F16)
    return FP4_F16;
  if (one_in(random, 6))
    return FP4_F32;
  return weights == FP4_BF16 || !one_in(random, 3) ? FP4_BF16 : FP4_F16;
}

fp4_quantizer draw_quantizer(generator *random, fp4_type type) {
  if (type == FP4_NVFP4)
    return FP4_QUANTIZE_NVFP4;
  return (fp4_quantizer)random_between(random, FP4_QUANTIZE_MX_FLOOR, FP4_QUANTIZE_MX_CEIL);
}

int64_t draw_gap(trial *test, int64_t element_size) {
  if (test->align == ALIGN_DENSE || one_in(&test->random, 3))
    return 0;
  if (test->align == ALIGN_ODD && one_in(&test->random, 2))
    return most_of(element_size, RANDOM_CHOICE(&test->random, 1, 2, 4, 8)) * random_between(&test->random, 1, 3);
  return 16 * random_between(&test->random, 1, 8);
}

/* A view's data or scales. */
typedef struct plane {
  int64_t rows, row_size, element_size;
  bool linear;
  uint8_t poison;
  int64_t row_stride, batch_stride; /* as the descriptor has them */
} plane;

static int64_t draw_stride(trial *test, int64_t least, int64_t element_size) {
  bool rounded = test->align != ALIGN_ODD || one_in(&test->random, 2);
  return (rounded ? fp4_round_up(least, 16) : least) + draw_gap(test, element_size);
}

static void draw_strides(trial *test, plane *part, const view_shape *shape) {
  if (test->align == ALIGN_DENSE)
    return;
  if (part->linear)
    part->row_stride = draw_stride(test, part->row_size, part->element_size);
  int64_t pitch = part->linear ? part->row_stride : part->row_size;
  if (shape->count == 1 || one_in(&test->random, 3))
    return;
  if (part->linear && one_in(&test->random, 5)) { /* side by side, as attention heads are */
    part->batch_stride = pitch;
    part->row_stride = pitch * shape->count;
    return;
  }
  part->batch_stride = draw_stride(test, part->rows * pitch, part->element_size);
}

/* Spreads the entries of a stack, or the rows of a lone matrix. Two such planes in a case take 10 GiB. */
static void spread_plane(trial *test, plane *part, int64_t count, int64_t step) {
  if (arena_spread_count(&test->memory) == 2 || part->rows == 0 || one_in(&test->random, 2))
    return;
  if (count > 1 && step > part->row_stride)
    part->batch_stride = arena_spread(&test->memory, step, count);
  else if (count == 1 && part->linear && part->rows > 1)
    part->row_stride = arena_spread(&test->memory, part->row_stride, part->rows);
}

static const uint8_t *place_plane(trial *test, const char *name, plane *part, const view_shape *shape, bool broadcast) {
  draw_strides(test, part, shape);
  if (broadcast)
    part->batch_stride = FP4_BROADCAST;
  int64_t pitch = part->row_stride ? part->row_stride : part->row_size;
  int64_t step = fp4_batch_stride(part->batch_stride, part->rows * pitch);
  int64_t size = part->rows ? (shape->count - 1) * step + (part->rows - 1) * pitch + part->row_size : 0;
  const uint8_t *address =
      arena_add(&test->memory, name, shape->role, size, draw_gap(test, part->element_size), part->poison);
  if (test->align == ALIGN_FAR)
    spread_plane(test, part, shape->count, step);
  return address;
}

void place_view(trial *test, fp4_matrix *view, const view_shape *shape) {
  bool broadcast =
      shape->role == ROLE_INPUT && shape->count > 1 && test->align != ALIGN_DENSE && one_in(&test->random, 6);
  plane data = {.rows = shape->rows,
                .row_size = fp4_row_size(view->type, shape->columns),
                .element_size = fp4_element_size(view->type),
                .linear = view->data_layout == FP4_LINEAR,
                .poison = NAN_BYTE};
  view->data = place_plane(test, shape->name, &data, shape, broadcast);
  view->row_stride = data.row_stride;
  view->batch_stride = data.batch_stride;
  if (!fp4_has_scales(view->type))
    return;
  plane scales = {.rows = fp4_padded_rows(view->scale_layout, shape->rows),
                  .row_size = fp4_padded_blocks(view->scale_layout, fp4_block_count(view->type, shape->columns)),
                  .element_size = 1,
                  .linear = view->scale_layout == FP4_LINEAR,
                  .poison = shape->role == ROLE_INPUT ? fp4_nan_scale(view->type) : 0xA5};
  view->scales = place_plane(test, shape->scale_name, &scales, shape, broadcast);
  view->scale_row_stride = scales.row_stride;
  view->scale_batch_stride = scales.batch_stride;
}

void place_view_pair(trial *test, fp4_matrix *gate, fp4_matrix *up, const view_shape *shape) {
  view_shape both = *shape;
  both.rows *= 2;
  place_view(test, gate, &both);
  fp4_matrix whole = *gate;
  fp4_complete_matrix(&whole, both.rows, both.columns);
  bool alternating = one_in(&test->random, 2);
  gate->row_stride = whole.row_stride * (alternating ? 2 : 1);
  gate->scale_row_stride = whole.scale_row_stride * (alternating ? 2 : 1);
  gate->batch_stride = whole.batch_stride ? whole.batch_stride : FP4_BROADCAST;
  if (gate->scales)
    gate->scale_batch_stride = whole.scale_batch_stride ? whole.scale_batch_stride : FP4_BROADCAST;
  *up = *gate;
  up->data = fp4_data_at(&whole, both.columns, alternating ? 1 : shape->rows, 0);
  if (gate->scales)
    up->scales = fp4_scale_at(&whole, both.columns, alternating ? 1 : shape->rows, 0);
}

void *place_words(trial *test, const char *name, buffer_role role, int64_t count) {
  return arena_add(&test->memory, name, role, 4 * count, draw_gap(test, 4), role == ROLE_INPUT ? NAN_BYTE : 0xA5);
}

void *place_workspace(trial *test, size_t size) {
  int64_t skew = draw_gap(test, 1);
  uint8_t poison = (uint8_t)RANDOM_CHOICE(&test->random, NAN_BYTE, NAN_BYTE, 0x7F, 0x01);
  return size ? arena_add(&test->memory, "workspace", ROLE_SCRATCH, (int64_t)size, skew, poison) : NULL;
}

fp4_matrix select_entry(const trial *test, const fp4_matrix *view, int64_t rows, int64_t columns, int64_t entry,
                        memory_side side) {
  fp4_matrix stack = locate_completed(&test->memory, view, rows, columns, side);
  return fp4_stack_entry(&stack, entry);
}

static void describe_plane(const char *name, const void *address, fp4_layout layout, int64_t row_stride,
                           int64_t batch_stride) {
  static const char *const layouts[] = {"linear", "tiled", "aiter"};
  if (address)
    printf("; %s %s at +%d, strides %lld/%lld", name, layouts[layout], (int)((uintptr_t)address % 256),
           (long long)row_stride, (long long)batch_stride);
}

void describe_view(const char *name, const fp4_matrix *view) {
  static const char *const types[] = {"", "nvfp4", "mxfp4", "f16", "bf16", "f32", "fp8", "mxfp8"};
  if (!view->type)
    return;
  printf("    %-4s %s", name, types[view->type]);
  describe_plane("data", view->data, view->data_layout, view->row_stride, view->batch_stride);
  describe_plane("scales", view->scales, view->scale_layout, view->scale_row_stride, view->scale_batch_stride);
  if (view->global != 0)
    printf("; global %g", view->global);
  if (view->global_ptr)
    printf("; global_ptr, stride %d", view->global_stride);
  if (view->row_globals)
    printf("; row_globals, strides %d/%d", view->row_global_stride, (int)view->row_global_batch_stride);
  putchar('\n');
}

void describe_bias(const char *name, const fp4_bias *bias) {
  if (bias->data)
    describe_view(name, &(fp4_matrix){.type = bias->type,
                                      .data = bias->data,
                                      .row_stride = bias->stride,
                                      .batch_stride = bias->batch_stride});
}

void describe_options(const fp4_gate *gate, const fp4_norm *norm, const input_style *style) {
  printf("  activation %d, alpha %g, limits %g and %g, offset %g\n", (int)gate->activation, gate->alpha, gate->limit,
         gate->up_limit, gate->offset);
  if (norm->type)
    printf("  a norm of type %d and epsilon %g, on %s rows near 2^%d\n", (int)norm->type, norm->epsilon,
           style->is_exact ? "exact" : "any", style->exponent);
}
