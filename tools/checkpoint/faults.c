/* The faults among a layer's scales, and the decision whether it may be loaded. */
#include "checkpoint.h"
#include "reader.h"

#include "api/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef struct tally {
  int64_t nans, negatives;
  int64_t expert, row, block; /* of the first */
} tally;

static layer_fault *add_fault(layer_faults *faults, const char *kind, int64_t count, const char *text) {
  layer_fault *fault = &faults->items[faults->count++];
  *fault = (layer_fault){kind, count, .expert = -1, .row = -1, .block = -1};
  snprintf(fault->text, sizeof fault->text, "%.511s", text);
  return fault;
}

static void count_bad(tally *total, bool is_nan, int64_t expert, int64_t row, int64_t block) {
  if (total->nans + total->negatives == 0)
    *total = (tally){.expert = expert, .row = row, .block = block};
  total->nans += is_nan;
  total->negatives += !is_nan;
}

static bool tally_bytes(const layer *subject, int64_t expert, tally *total, failure *why) {
  int64_t blocks = scale_row_size(subject->type, subject->k);
  uint8_t least_bad = subject->type == FP4_NVFP4 ? FP4_E4M3_NAN : FP4_E8M0_NAN;
  layer_rows rows;
  bool read = layer_read(subject, (row_range){expert, 0, 1, subject->n}, false, &rows, why);
  for (int64_t i = 0; read && i < subject->n * blocks; i++)
    if (rows.scales[i] >= least_bad)
      count_bad(total, (rows.scales[i] & least_bad) == least_bad, expert, i / blocks, i % blocks);
  layer_rows_free(&rows);
  return read;
}

/* FP8's block scales that no byte can hold. */
static void tally_floats(const layer *subject, int64_t expert, tally *total) {
  const scale_grid *grid = &subject->grid;
  for (int64_t row = 0; row < subject->n; row += grid->rows_each)
    for (int64_t block = 0; block < grid->width; block++) {
      float scale = layer_block_scale(subject, expert, row, block * grid->run_each);
      if (!isfinite(scale) || scale < 0)
        count_bad(total, !isfinite(scale), expert, row, block);
    }
}

static void report_scales(const layer *subject, const tally *total, layer_faults *faults) {
  int64_t count = total->nans + total->negatives;
  if (count == 0)
    return;
  layer_fault *fault = add_fault(faults, total->nans ? "nan_scale" : "negative_scale", count, "");
  fault->fatal = total->negatives > 0;
  fault->expert = subject->stacked ? total->expert : -1;
  fault->row = total->row;
  fault->block = total->block;
  char expert[40] = "";
  if (subject->stacked)
    snprintf(expert, sizeof expert, "expert %" PRId64 ", ", fault->expert);
  snprintf(fault->text, sizeof fault->text, "%" PRId64 " %s%s scale byte%s at %srow %" PRId64 ", block %" PRId64, count,
           total->nans ? "NaN" : "negative", total->nans && total->negatives ? " or negative" : "",
           count > 1 ? "s, the first" : "", expert, fault->row, fault->block);
}

static void examine_global(const layer *subject, const tensor *global, int64_t first_expert, int64_t experts,
                           layer_faults *faults) {
  if (!global)
    return;
  bool is_input = global == subject->input_global;
  bool is_shared = global->elements == 1;
  int64_t parts = is_shared ? 1 : global->elements / subject->experts;
  int64_t end = is_shared ? 1 : (first_expert + experts) * parts;
  int64_t first = -1;
  int64_t count = 0;
  for (int64_t i = is_shared ? 0 : first_expert * parts; i < end; i++) {
    float multiplier = layer_global(subject, global, i);
    bool is_empty_row = !is_input && parts > 2 && multiplier >= 0 && isfinite(multiplier);
    if (!is_empty_row && !(isnormal(multiplier) && multiplier > 0) && count++ == 0)
      first = i;
  }
  if (count == 0)
    return;
  layer_fault *fault = add_fault(faults, is_input ? "input_scale" : "global_scale", count, "");
  fault->fatal = !is_input;
  fault->harmless = is_input;
  fault->expert = subject->stacked && !is_shared ? first / parts : -1;
  char where[80] = "";
  if (!is_shared)
    snprintf(where, sizeof where, " %s %" PRId64 " (%" PRId64 " bad in all)",
             subject->stacked ? "for expert" : "at index", subject->stacked ? fault->expert : first, count);
  snprintf(fault->text, sizeof fault->text,
           "'%.200s' is %g%s; a global scale must be positive, finite and not subnormal", global->name,
           tensor_float(global, first), where);
}

static bool tally_scales(const layer *subject, int64_t first_expert, int64_t experts, tally *total, failure *why) {
  for (int64_t expert = first_expert; expert < first_expert + experts; expert++)
    if (subject->type == FP4_FP8 && subject->scales)
      tally_floats(subject, expert, total);
    else if (scale_row_size(subject->type, subject->k) && !tally_bytes(subject, expert, total, why))
      return false;
  return true;
}

layer_faults layer_examine(const layer *subject, int64_t first_expert, int64_t experts) {
  layer_faults faults = {0};
  tally total = {0};
  failure why;
  if (subject->foreign)
    return faults;
  if (subject->malformed || !tally_scales(subject, first_expert, experts, &total, &why)) {
    add_fault(&faults, "malformed", 1, subject->malformed ? subject->malformed : why.text)->fatal = true;
    return faults;
  }
  if (subject->unexplained)
    add_fault(&faults, "unexplained", 1, subject->unexplained)->fatal = true;
  report_scales(subject, &total, &faults);
  examine_global(subject, subject->global, first_expert, experts, &faults);
  examine_global(subject, subject->input_global, first_expert, experts, &faults);
  return faults;
}

bool layer_admit(const checkpoint *model, const layer *subject, int64_t first_expert, int64_t experts, failure *why) {
  if (subject->malformed || subject->foreign)
    return FAIL(why, "layer '%.200s': %s", subject->name, subject->malformed ? subject->malformed : subject->foreign);
  if (model->options.flags & FP4_CHECKPOINT_ALLOW_FAULTS)
    return true;
  layer_faults faults = layer_examine(subject, first_expert, experts);
  for (int i = 0; i < faults.count; i++)
    if (!faults.items[i].harmless)
      return FAIL(why, "layer '%.200s': %s", subject->name, faults.items[i].text);
  return true;
}
