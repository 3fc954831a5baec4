/* usage: dequantize MODEL OUT.safetensors
 * Writes each FP4 layer as float32, the way a runtime would load it, for tests to hold against other readers. */
#include "tools/checkpoint/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>

static failure why;

static void require(bool condition, const char *message) {
  if (!condition) {
    fprintf(stderr, "%s\n", message);
    _Exit(1);
  }
}

static tensor dequantize(const layer *subject) {
  size_t count = (size_t)(subject->n * subject->k);
  size_t bytes = (size_t)subject->experts * count * sizeof(float);
  float *values = malloc(bytes + 1);
  require(values, "out of memory");
  for (int64_t expert = 0; expert < subject->experts; expert++) {
    layer_weights weights;
    require(layer_load(subject, expert, &weights, &why), why.text);
    fp4_convert_desc convert = {FP4_INIT(convert), .rows = subject->n, .columns = subject->k, .from = weights.matrix};
    convert.from.global = layer_multiplier(subject, subject->global, expert);
    convert.to = (fp4_matrix){FP4_F32, .data = values + (size_t)expert * count};
    fp4_error error;
    require(fp4_host_dequantize(&convert, &error) == FP4_OK, error.message);
    free(weights.converted);
  }
  return (tensor){
      subject->name, "F32", 3, {subject->experts, subject->n, subject->k}, .bytes = bytes, .data = (uint8_t *)values};
}

int main(int argc, char **argv) {
  require(argc == 3, "usage: dequantize MODEL OUT.safetensors");
  checkpoint model;
  require(checkpoint_open(&model, argv[1], &why), why.text);
  tensor *results = calloc(model.layer_count + 1, sizeof *results);
  require(results, "out of memory");
  for (size_t i = 0; i < model.layer_count; i++)
    results[i] = dequantize(&model.layers[i]);
  require(safetensors_write(argv[2], results, model.layer_count, &why), why.text);
  for (size_t i = 0; i < model.layer_count; i++)
    free((void *)results[i].data);
  free(results);
  checkpoint_close(&model);
}
