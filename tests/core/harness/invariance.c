/* FP4_BATCH_INVARIANT: some of a case's rows, run alone, must get the bits that they had among the others. */
#include "harness.h"

#include <stdio.h>

row_slice slice_of(int64_t rows, int turn) {
  if (rows == 0)
    return (row_slice){0, 0};
  int64_t firsts[SLICE_COUNT] = {rows - 1, rows / 3, least_of(rows / 5 + 1, rows - 1)};
  int64_t counts[SLICE_COUNT] = {1, 3 + rows % 15, rows};
  return (row_slice){firsts[turn], least_of(counts[turn], rows - firsts[turn])};
}

static int64_t as_stated(int64_t stride) {
  return stride ? stride : FP4_BROADCAST;
}

void skip_rows(fp4_matrix *view, int64_t rows, int64_t columns, int64_t first) {
  if (!view->data)
    return;
  fp4_matrix whole = *view;
  fp4_complete_matrix(&whole, rows, columns);
  view->data = fp4_data_at(&whole, columns, first, 0);
  view->batch_stride = as_stated(whole.batch_stride);
  if (view->scales) {
    view->scales = fp4_scale_at(&whole, columns, first, 0);
    view->scale_batch_stride = as_stated(whole.scale_batch_stride);
  }
  if (view->row_globals) {
    view->row_globals += first * whole.row_global_stride / 4;
    view->row_global_batch_stride = (int32_t)as_stated(whole.row_global_batch_stride);
  }
}

/* A slice writes over the rows that the whole case left, so any other bit shows. */
bool slices_agree(trial *test, case_call *call, const void *details) {
  bool agree = true;
  for (test->slice_turn = 0; agree && test->slice_turn < SLICE_COUNT; test->slice_turn++) {
    fp4_error error;
    char difference[FAULT_SIZE];
    fp4_status status = call(test, details, SIDE_DEVICE, &error);
    if (status != FP4_OK && !(status == FP4_ERROR_KERNEL && test->kernel))
      die("%s", error.message);
    agree = arena_outputs_repeat(&test->memory, difference);
    if (!agree)
      snprintf(test->fault, FAULT_SIZE, "slice %d of the rows has other bits alone: %.300s", test->slice_turn,
               difference);
  }
  test->slice_turn = WHOLE_CASE;
  return agree;
}
