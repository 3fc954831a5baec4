/* usage: load MODEL [WORD...]
 * Drives the installed reader for test_reader.py, and prints what it gives as JSON. The words are names to load,
 * OPTION=NUMBER for the two descriptors' fields, setting=KEY, and `list`. */
#include "tools/checkpoint/fp4_checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static fp4_error error;

static void check(fp4_status status) {
  if (status != FP4_OK) {
    fprintf(stderr, "%s\n", error.message);
    _Exit(1);
  }
}

static void print_floats(const char *key, const float *values, int64_t count) {
  printf(", \"%s\": %s", key, values ? "[" : "null");
  for (int64_t i = 0; values && i < count; i++)
    printf("%.17g%s", values[i], i + 1 < count ? ", " : "]");
}

static void print_bytes(const char *key, const uint8_t *bytes, int64_t count) {
  printf(", \"%s\": \"", key);
  for (int64_t i = 0; bytes && i < count; i++)
    printf("%02x", bytes[i]);
  putchar('"');
}

/* Each expert meets the identity matrix, so the product is the transposed weights plus the bias. */
static void print_product(fp4_device *device, const fp4_weights *weights) {
  int64_t experts = weights->experts ? weights->experts : 1;
  int64_t rows = experts * weights->k;
  uint16_t *a = calloc((size_t)(rows * weights->k), sizeof *a);
  float *c = calloc((size_t)(rows * weights->n), sizeof *c);
  int32_t offsets[FP4_MAX_EXPERTS + 1];
  fp4_type a_type = weights->matrix.type == FP4_F16 ? FP4_F16 : FP4_BF16;
  for (int64_t row = 0; row < rows; row++)
    a[row * weights->k + row % weights->k] = a_type == FP4_F16 ? 0x3C00 : 0x3F80;
  for (int64_t expert = 0; expert <= experts; expert++)
    offsets[expert] = (int32_t)(expert * weights->k);
  fp4_gemm_desc gemm = {FP4_INIT(gemm), rows, weights->n, weights->k, .b = weights->matrix, .bias = weights->bias};
  gemm.a = (fp4_matrix){a_type, .data = a};
  gemm.c = (fp4_matrix){FP4_F32, .data = c};
  fp4_routing routing = {FP4_INIT(routing), .experts = experts, .offsets = offsets};
  check(weights->experts ? fp4_moe(device, &gemm, &routing, NULL, &error) : fp4_gemm(device, &gemm, NULL, &error));
  print_floats("product", c, rows * weights->n);
  free(a);
  free(c);
}

static int is_mapped(const fp4_checkpoint *model, const void *data) {
  const fp4_stored_tensor *next;
  for (size_t i = 0; (next = fp4_checkpoint_tensor_at(model, i)); i++)
    if ((uintptr_t)data - (uintptr_t)next->data < next->bytes)
      return 1;
  return 0;
}

static void print_weights(fp4_device *device, const fp4_checkpoint *model, const fp4_load_desc *load) {
  fp4_weights *weights;
  check(fp4_checkpoint_load(model, load, &weights, &error));
  const fp4_matrix *matrix = &weights->matrix;
  int64_t experts = weights->experts ? weights->experts : 1;
  int64_t rows = experts * weights->n;
  printf("{\"shape\": [%" PRId64 ", %" PRId64 ", %" PRId64 "], \"type\": %d, \"mapped\": %d", weights->experts,
         weights->n, weights->k, (int)matrix->type, is_mapped(model, matrix->data));
  printf(", \"global\": %.17g, \"input_global\": %.17g", matrix->global, weights->input_global);
  print_floats("global_ptr", matrix->global_ptr, experts);
  print_floats("row_globals", matrix->row_globals, rows);
  print_floats("bias", weights->bias.data, rows);
  print_floats("input_globals", weights->input_globals, experts);
  print_floats("pre_quant_scale", weights->pre_quant_scale, weights->k);
  if (matrix->type != FP4_F32 && weights->k % 16 == 0)
    print_product(device, weights);
  if (matrix->type != FP4_NVFP4 && matrix->type != FP4_MXFP4) {
    print_bytes("data", matrix->data, (int64_t)fp4_data_size(matrix->type, rows, weights->k));
    print_bytes("scales", matrix->scales, rows * weights->k / 32);
  }
  puts("}");
  fp4_weights_free(weights);
}

static void print_list(const fp4_checkpoint *model) {
  const fp4_stored_layer *layer;
  const fp4_stored_tensor *tensor;
  printf("{\"layers\": {");
  for (size_t i = 0; (layer = fp4_checkpoint_layer_at(model, i)); i++)
    printf("%s\"%s\": [\"%s\", %d, %" PRId64 ", %" PRId64 ", %" PRId64 ", %d]", i ? ", " : "", layer->name,
           layer->format ? layer->format : "", (int)layer->type, layer->experts, layer->n, layer->k, !!layer->problem);
  printf("}, \"owners\": {");
  for (size_t i = 0; (tensor = fp4_checkpoint_tensor_at(model, i)); i++)
    printf("%s\"%s\": \"%s\"", i ? ", " : "", fp4_checkpoint_tensor(model, tensor->name)->name,
           tensor->layer ? tensor->layer->name : "");
  puts("}}");
}

static int64_t option(char **words, const char *name) {
  for (; *words; words++)
    if (strncmp(*words, name, strlen(name)) == 0)
      return strtoll(*words + strlen(name), NULL, 10);
  return 0;
}

int main(int argc, char **argv) {
  static _Alignas(max_align_t) char storage[FP4_DEVICE_MAX_SIZE];
  fp4_device *device = (fp4_device *)storage;
  check(fp4_open(device, sizeof storage, &(fp4_device_desc){FP4_INIT(fp4_device_desc), FP4_CPU}, &error));
  fp4_checkpoint_desc desc = {FP4_INIT(desc), (uint32_t)option(argv, "open_flags="),
                              (fp4_scale_order)option(argv, "scales="), (fp4_nibble_order)option(argv, "nibbles=")};
  fp4_load_desc load = {FP4_INIT(load),
                        .device = option(argv, "device=") ? device : NULL,
                        .part = (fp4_part)option(argv, "part="),
                        .type = (fp4_type)option(argv, "type="),
                        .first_expert = option(argv, "first_expert="),
                        .experts = option(argv, "experts="),
                        .flags = (uint32_t)option(argv, "flags=")};
  fp4_checkpoint *model;
  check(fp4_checkpoint_open(&model, argv[1], &desc, &error));
  int names = 0;
  for (int i = 2; i < argc; i++) {
    if (strncmp(argv[i], "setting=", 8) == 0) {
      fp4_setting found = fp4_checkpoint_setting(model, argv[i] + 8);
      printf("[%d, \"%g\", \"%s\", %zu]\n", (int)found.type, found.number, found.text, found.count);
    } else if (strcmp(argv[i], "list") == 0) {
      print_list(model);
    } else if (!strchr(argv[i], '=') && names < FP4_MAX_JOINED) {
      load.names[names++] = argv[i];
    }
  }
  if (names)
    print_weights(device, model, &load);
  fp4_checkpoint_close(model);
  fp4_close(device);
}
