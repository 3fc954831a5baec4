/* fp4run dequantize: a model's layers as float32, a few rows at a time. */
#include "listing.h"

#include <stdlib.h>
#include <string.h>

#define VALUES_AT_A_TIME (1 << 20)

typedef struct job {
  listing list;
  float *values;
} job;

static int64_t rows_at_a_time(const layer *subject) {
  return smaller(subject->n, VALUES_AT_A_TIME / subject->k + 1);
}

static bool next_rows(void *user, size_t index, uint64_t offset, const void **bytes, size_t *size, failure *why) {
  job *work = user;
  const layer *subject = work->list.layers[index];
  if (offset == 0) {
    work->list.printed = index;
    listing_progress(&work->list);
  }
  int64_t row = (int64_t)(offset / sizeof(float)) / subject->k;
  row_range range = {row / subject->n, row % subject->n, 1,
                     smaller(rows_at_a_time(subject), subject->n - row % subject->n)};
  *bytes = work->values;
  *size = (size_t)(range.count * subject->k) * sizeof(float);
  if (layer_dequantize(subject, range, FP4_F32, work->values, why))
    return true;
  failure_locate(why, subject->name);
  return false;
}

static tensor describe(const checkpoint *model, const layer *subject) {
  failure why;
  if (!layer_admit(model, subject, 0, subject->experts, &why))
    die("%s", why.text);
  if (strcmp(subject->name, "__metadata__") == 0)
    die("a safetensors file cannot hold a tensor named __metadata__");
  int64_t shape[] = {subject->experts, subject->n, subject->k};
  tensor result = {subject->name, "F32", 2 + subject->stacked, .bytes = sizeof(float)};
  for (int i = 0; i < result.rank; i++) {
    result.shape[i] = shape[i + !subject->stacked];
    result.bytes *= (uint64_t)result.shape[i];
  }
  return result;
}

int dequantize_command(const options *given) {
  if (!given->output)
    die_of_usage("dequantize needs -o OUT.safetensors");
  job work = {listing_open(given), NULL};
  const listing *list = &work.list;
  if (checkpoint_has_file(&list->model, given->output))
    die("%s is one of the model's own files", given->output);
  if (list->count == 0)
    die("%s has no %slayer to dequantise", given->arguments[0], given->all_layers ? "" : "FP4 ");
  tensor *results = allocate(list->count, sizeof *results);
  int64_t most_values = 0;
  for (size_t i = 0; i < list->count; i++) {
    results[i] = describe(&list->model, list->layers[i]);
    most_values = larger(most_values, rows_at_a_time(list->layers[i]) * list->layers[i]->k);
  }
  work.values = allocate((size_t)most_values, sizeof *work.values);
  failure why;
  bool written = safetensors_stream(given->output, results, list->count, next_rows, &work, &why);
  listing_clear_progress(list);
  if (!written)
    die("%s", why.text);
  free(work.values);
  free(results);
  listing_free(&work.list);
  return 0;
}
