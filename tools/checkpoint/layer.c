/* A layer's values as the library takes them, and the faults among its scales. */
#include "checkpoint.h"

#include "api/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define NVFP4_LARGEST 2688.0F /* code 6 times scale 448 */

static const uint8_t *share_of(const layer *subject, const tensor *stack, int64_t expert) {
  return stack->data + stack->bytes / (uint64_t)subject->experts * (uint64_t)expert;
}

/* `from` has `rows` columns. */
static void transpose(uint8_t *to, const uint8_t *from, size_t bytes, size_t rows) {
  size_t row_size = bytes / rows;
  for (size_t row = 0; row < rows; row++)
    for (size_t column = 0; column < row_size; column++)
      to[row * row_size + column] = from[column * rows + row];
}

bool layer_load(const layer *subject, int64_t expert, layer_weights *weights, failure *why) {
  *weights = (layer_weights){.matrix = {.type = subject->format}};
  if (subject->malformed)
    return FAIL(why, "%s", subject->malformed);
  const uint8_t *codes = share_of(subject, subject->codes, expert);
  if (subject->storage == STORED_LINEAR) {
    weights->matrix.data = codes;
    weights->matrix.scales = share_of(subject, subject->scales, expert);
    return true;
  }
  size_t code_bytes = fp4_data_size(subject->format, subject->n, subject->k);
  size_t scale_bytes = fp4_scale_size(subject->format, FP4_LINEAR, subject->n, subject->k);
  uint8_t *memory = weights->converted = malloc(code_bytes + scale_bytes);
  if (!memory)
    return FAIL(why, "out of memory");
  weights->matrix.data = memory;
  weights->matrix.scales = memory + code_bytes;
  if (subject->storage == STORED_TRANSPOSED) {
    transpose(memory, codes, code_bytes, (size_t)subject->n);
    transpose(memory + code_bytes, share_of(subject, subject->scales, expert), scale_bytes, (size_t)subject->n);
    return true;
  }
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = subject->n, .columns = subject->k, .from = {.data = codes},
                              .to = weights->matrix};
  fp4_error error;
  return fp4_host_from_gguf(&convert, &error) == FP4_OK || FAIL(why, "%s", error.message);
}

static float stored_value(const tensor *global, int64_t expert) {
  const uint8_t *value =
      global->data + global->bytes / (uint64_t)global->elements * (uint64_t)(expert % global->elements);
  if (tensor_is(global, "F32"))
    return fp4_load_float(FP4_F32, value);
  return fp4_load_float(tensor_is(global, "F16") ? FP4_F16 : FP4_BF16, value);
}

float layer_multiplier(const layer *subject, const tensor *global, int64_t expert) {
  if (!global)
    return 1;
  float value = stored_value(global, expert);
  if (subject->meaning == GLOBAL_DIVISOR)
    return 1 / value;
  return subject->meaning == GLOBAL_AMAX ? value / NVFP4_LARGEST : value;
}

static layer_fault *add_fault(layer_faults *faults, const char *kind, int64_t count, bool fatal) {
  faults->items[faults->count] = (layer_fault){kind, count, .expert = -1, .row = -1, .block = -1, .fatal = fatal};
  return &faults->items[faults->count++];
}

static bool add_expert_report(const layer *subject, int64_t expert, fp4_scale_report *total, failure *why) {
  layer_weights weights;
  fp4_scale_report report = {FP4_INIT(report)};
  fp4_error error;
  bool read = layer_load(subject, expert, &weights, why) &&
              (fp4_host_check_scales(&weights.matrix, subject->n, subject->k, 1, &report, &error) == FP4_OK ||
               FAIL(why, "%s", error.message));
  free(weights.converted);
  if (total->nan_count + total->negative_count == 0) {
    total->first_batch = expert;
    total->first_row = report.first_row;
    total->first_block = report.first_block;
  }
  total->nan_count += report.nan_count;
  total->negative_count += report.negative_count;
  return read;
}

static void report_scales(const layer *subject, const fp4_scale_report *total, layer_faults *faults) {
  int64_t count = total->nan_count + total->negative_count;
  if (count == 0)
    return;
  layer_fault *fault =
      add_fault(faults, total->nan_count ? "nan_scale" : "negative_scale", count, total->negative_count > 0);
  fault->expert = subject->stacked ? total->first_batch : -1;
  fault->row = total->first_row;
  fault->block = total->first_block;
  char expert[40] = "";
  if (subject->stacked)
    snprintf(expert, sizeof expert, "expert %" PRId64 ", ", fault->expert);
  const char *what = total->nan_count ? "NaN" : "negative";
  snprintf(fault->text, sizeof fault->text, "%" PRId64 " %s%s scale byte%s at %srow %" PRId64 ", block %" PRId64, count,
           what, total->nan_count && total->negative_count ? " or negative" : "", count > 1 ? "s, the first" : "",
           expert, fault->row, fault->block);
}

static void examine_global(const layer *subject, const tensor *global, layer_faults *faults) {
  layer_fault *fault = NULL;
  for (int64_t expert = 0; global && expert < global->elements; expert++) {
    float multiplier = layer_multiplier(subject, global, expert);
    if (isnormal(multiplier) && multiplier > 0)
      continue;
    bool is_input = global == subject->input_global;
    if (!fault) {
      fault = add_fault(faults, is_input ? "input_scale" : "global_scale", 0, !is_input);
      fault->expert = global->elements > 1 ? expert : -1;
    }
    fault->count++;
  }
  if (!fault)
    return;
  char where[80] = "";
  if (fault->expert >= 0)
    snprintf(where, sizeof where, " for expert %" PRId64 " (%" PRId64 " bad in all)", fault->expert, fault->count);
  snprintf(fault->text, sizeof fault->text,
           "'%.200s' is %g%s; a global scale must be positive, finite and not subnormal", global->name,
           stored_value(global, fault->expert < 0 ? 0 : fault->expert), where);
}

layer_faults layer_examine(const layer *subject) {
  layer_faults faults = {0};
  fp4_scale_report total = {0};
  failure why;
  bool read = !subject->malformed || FAIL(&why, "%s", subject->malformed);
  for (int64_t expert = 0; read && expert < subject->experts; expert++)
    read = add_expert_report(subject, expert, &total, &why);
  if (!read) {
    layer_fault *fault = add_fault(&faults, "malformed", 1, true);
    snprintf(fault->text, sizeof fault->text, "%.500s", why.text);
    return faults;
  }
  report_scales(subject, &total, &faults);
  examine_global(subject, subject->global, &faults);
  examine_global(subject, subject->input_global, &faults);
  return faults;
}
