/* Loads a layer from a checkpoint, multiplies a row of ones by it, and prints the result: the sums of its rows.
 * Further names join their layers to the first, as for Q, K and V.
 *
 *   load_layer MODEL model.layers.0.mlp.down_proj
 */
#include <fp4_checkpoint.h>
#include <stdio.h>
#include <stdlib.h>

static fp4_error error;

static void require(int condition, const char *message) {
  if (!condition) {
    fprintf(stderr, "%s\n", message);
    exit(1);
  }
}

static void check(fp4_status status) {
  require(status == FP4_OK, error.message);
}

int main(int argc, char **argv) {
  require(argc >= 3 && argc <= 2 + FP4_MAX_JOINED, "usage: load_layer MODEL LAYER...");
  static _Alignas(max_align_t) char storage[FP4_DEVICE_MAX_SIZE];
  fp4_device *device = (fp4_device *)storage;
  check(fp4_open(device, sizeof storage, NULL, &error));

  fp4_checkpoint *model;
  fp4_weights *weights;
  fp4_load_desc load = {FP4_INIT(load), .device = device};
  for (int i = 2; i < argc; i++)
    load.names[i - 2] = argv[i];
  check(fp4_checkpoint_open(&model, argv[1], NULL, &error));
  check(fp4_checkpoint_load(model, &load, &weights, &error));
  fp4_checkpoint_close(model);
  require(weights->experts == 0, "this is a stack of experts, which fp4_moe multiplies");

  size_t x_size = fp4_data_size(FP4_BF16, 1, weights->k);
  size_t y_size = fp4_data_size(FP4_F32, 1, weights->n);
  uint16_t *x = malloc(x_size);
  float *y = malloc(y_size);
  require(x && y, "out of memory");
  for (int64_t i = 0; i < weights->k; i++)
    x[i] = 0x3F80; /* 1 in bfloat16 */
  void *a;
  void *c;
  check(fp4_alloc(device, x_size, &a, &error));
  check(fp4_alloc(device, y_size, &c, &error));
  check(fp4_upload(device, a, x, x_size, NULL, &error));

  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = 1, .n = weights->n, .k = weights->k, .b = weights->matrix};
  gemm.a = (fp4_matrix){FP4_BF16, .data = a};
  gemm.c = (fp4_matrix){FP4_F32, .data = c};
  gemm.bias = weights->bias;
  fp4_plan plan = {FP4_INIT(plan)};
  check(fp4_gemm_plan(device, &gemm, &plan, &error));
  check(fp4_alloc(device, plan.workspace_size, &gemm.workspace, &error));
  gemm.workspace_size = plan.workspace_size;
  check(fp4_gemm(device, &gemm, NULL, &error));
  check(fp4_download(device, y, c, y_size, NULL, &error));
  for (int64_t i = 0; i < weights->n; i++)
    printf("%.9g\n", y[i]);

  free(x);
  free(y);
  check(fp4_free(device, gemm.workspace, &error));
  check(fp4_free(device, a, &error));
  check(fp4_free(device, c, &error));
  fp4_weights_free(weights);
  fp4_close(device);
}
