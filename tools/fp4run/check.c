/* fp4run check: a model's FP4 layers on the device, held against the C back end and timed. */
#include "listing.h"
#include "measure.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define SAMPLED_COLUMNS 64

typedef struct outcome {
  char kernel[160];
  double seconds, bytes;
  verdict result;
} outcome;

/* Returns the experts' multipliers, on the device. */
static float *upload_layer(device *on, const layer *subject, const fp4_matrix *to) {
  int64_t code_bytes = (int64_t)fp4_data_size(subject->format, subject->n, subject->k);
  int64_t scale_bytes = (int64_t)fp4_scale_size(subject->format, FP4_LINEAR, subject->n, subject->k);
  float multipliers[FP4_MAX_EXPERTS];
  for (int64_t expert = 0; expert < subject->experts; expert++) {
    layer_weights weights;
    failure why;
    if (!layer_load(subject, expert, &weights, &why))
      die("%s: %s", subject->name, why.text);
    device_write(on, offset_by(to->data, expert * code_bytes), weights.matrix.data, (size_t)code_bytes);
    device_write(on, offset_by(to->scales, expert * scale_bytes), weights.matrix.scales, (size_t)scale_bytes);
    multipliers[expert] = layer_multiplier(subject, subject->global, expert);
    free(weights.converted);
  }
  return device_copy_of(on, multipliers, (size_t)subject->experts * sizeof *multipliers);
}

/* Puts the layer in place of every turn's random weights, so that the timed calls read it from cold memory. */
static float *install_layer(const workload *work, const layer *subject) {
  device *on = work->on;
  for (int64_t i = 0; i < work->turn_count; i++)
    work->gemms[i].b.global = 0;
  fp4_convert_desc copy = {FP4_INIT(copy), .rows = subject->n, .columns = subject->k, .batch = subject->experts,
                           .from = work->gemms->b};
  float *multipliers = upload_layer(on, subject, &copy.from);
  float input_scale = layer_multiplier(subject, subject->input_global, 0);
  for (int64_t i = 0; i < work->turn_count; i++) {
    fp4_gemm_desc *gemm = &work->gemms[i];
    copy.to = gemm->b;
    if (i > 0)
      require(on, fp4_relayout(on->handle, &copy, on->stream, &on->error));
    gemm->b.global_ptr = multipliers;
    if (gemm->quantize == FP4_QUANTIZE_NVFP4 && isnormal(input_scale) && input_scale > 0)
      gemm->a.global = input_scale;
  }
  return multipliers;
}

static void run_layer(testbed *bed, const options *given, const layer *subject, outcome *out) {
  if (subject->experts > FP4_MAX_EXPERTS) {
    count_wrong(&out->result, "it has over %d experts", FP4_MAX_EXPERTS);
    return;
  }
  spec of = layer_spec(given, subject);
  bed->on->activity = subject->name;
  workload work = testbed_workload(bed, &of);
  float *multipliers = install_layer(&work, subject);
  if (workload_choose(&work, NULL, 0) == FP4_OK) {
    snprintf(out->kernel, sizeof out->kernel, "%s", work.kernel);
    out->seconds = measure(bed, &work, &out->result).seconds;
    out->bytes = work.bytes;
  } else {
    count_wrong(&out->result, "%s", bed->on->error.message);
  }
  device_free(bed->on, multipliers);
  workload_free(&work);
  bed->on->activity = NULL;
}

static void print_outcome(const outcome *out, bool as_json) {
  const verdict *result = &out->result;
  if (as_json) {
    print_json_text("kernel", *out->kernel ? out->kernel : NULL, ", ");
    print_json_number("us", out->seconds * 1e6, ", ");
    print_json_number("gb_per_s", out->bytes / out->seconds / 1e9, ", ");
    print_json_count("checked", result->checked, ", ");
    print_json_text("mismatch", result->wrong ? result->first : NULL, ", ");
    return;
  }
  if (isnan(out->seconds))
    printf("not run");
  else
    printf("%-7s %10.2f %6.0f  %s", result->wrong ? "WRONG" : "ok", out->seconds * 1e6, out->bytes / out->seconds / 1e9,
           out->kernel);
  if (result->wrong)
    printf("\n  FAILED: %s", result->first);
}

static bool has_fatal(const layer_faults *faults) {
  for (int i = 0; i < faults->count; i++)
    if (faults->items[i].fatal)
      return true;
  return false;
}

int check_command(const options *given) {
  listing list = listing_open(given);
  if (list.count == 0)
    die("%s has no FP4 layer to check", given->arguments[0]);
  testbed bed = testbed_open(&given->device, given->quick ? EFFORT_QUICK : EFFORT_FULL);
  bed.judge.parts = EVERY;
  bed.judge.columns = given->argument_count > 1 ? EVERY : SAMPLED_COLUMNS;
  listing_begin(&list, bed.on, "result          us   GB/s  kernel");
  size_t failed = 0;
  for (size_t i = 0; i < list.count; i++) {
    const layer *subject = list.layers[i];
    listing_progress(&list);
    layer_faults faults = layer_examine(subject);
    outcome out = {.seconds = NAN};
    if (!has_fatal(&faults))
      run_layer(&bed, given, subject, &out);
    listing_begin_row(&list, subject);
    print_outcome(&out, given->json);
    listing_end_row(&list, subject, &faults);
    failed += faults.count > 0 || out.result.wrong > 0;
  }
  testbed_close(&bed);
  return listing_close(&list, failed, "failed");
}
