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

/* Puts the layer in place of every turn's random weights, so that the timed calls read it from cold memory. */
static void install_layer(const workload *work, const fp4_weights *weights) {
  device *on = work->on;
  fp4_convert_desc copy = {FP4_INIT(copy), .rows = weights->n, .columns = weights->k, .batch = weights->experts};
  copy.from = (fp4_matrix){weights->matrix.type, .data = weights->matrix.data, .scales = weights->matrix.scales};
  for (int64_t i = 0; i < work->turn_count; i++) {
    fp4_gemm_desc *gemm = &work->gemms[i];
    copy.to = (fp4_matrix){copy.from.type, .data = gemm->b.data, .scales = gemm->b.scales};
    require(on, fp4_relayout(on->handle, &copy, on->stream, &on->error));
    gemm->b = weights->matrix;
    gemm->b.data = copy.to.data;
    gemm->b.scales = copy.to.scales;
    if (gemm->quantize == FP4_QUANTIZE_NVFP4 && weights->input_global > 0)
      gemm->a.global = weights->input_global;
  }
}

static void run_layer(testbed *bed, const listing *list, const layer *subject, outcome *out) {
  if (subject->experts > FP4_MAX_EXPERTS) {
    count_wrong(&out->result, "it has over %d experts", FP4_MAX_EXPERTS);
    return;
  }
  fp4_load_desc load = {.names = {subject->name}, bed->on->handle, bed->on->stream, .flags = FP4_LOAD_PRE_QUANT_SCALE};
  fp4_weights *weights;
  fp4_status status;
  failure why;
  if (!checkpoint_load(&list->model, &load, &weights, &status, &why)) {
    count_wrong(&out->result, "%s", why.text);
    return;
  }
  spec of = layer_spec(list->given, subject);
  bed->on->activity = subject->name;
  workload work = testbed_workload(bed, &of);
  install_layer(&work, weights);
  if (workload_choose(&work, NULL, 0) == FP4_OK) {
    snprintf(out->kernel, sizeof out->kernel, "%s", work.kernel);
    out->seconds = measure(bed, &work, &out->result).seconds;
    out->bytes = work.bytes;
  } else {
    count_wrong(&out->result, "%s", bed->on->error.message);
  }
  fp4_weights_free(weights);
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
  if (result->wrong) {
    printf("\n  FAILED: ");
    print_escaped(stdout, result->first);
  }
}

static bool has_fatal(const layer_faults *faults) {
  for (int i = 0; i < faults->count; i++)
    if (faults->items[i].fatal)
      return true;
  return false;
}

int check_command(const options *given) {
  listing list = listing_open(given);
  list.model.options.flags |= FP4_CHECKPOINT_ALLOW_FAULTS; /* NaN scales have a defined result */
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
    layer_faults faults = layer_examine(subject, 0, subject->experts);
    outcome out = {.seconds = NAN};
    if (layer_is_fp4(subject) && !has_fatal(&faults))
      run_layer(&bed, &list, subject, &out);
    listing_begin_row(&list, subject);
    print_outcome(&out, given->json);
    listing_end_row(&list, subject, &faults);
    failed += faults.count > 0 || out.result.wrong > 0;
  }
  testbed_close(&bed);
  return listing_close(&list, failed, "failed");
}
