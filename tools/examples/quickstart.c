/* Quantises a matrix to NVFP4, multiplies by it and prints the result: on the GPU if there is one, else on the CPU. */
#include <fp4.h>
#include <stdio.h>
#include <stdlib.h>

static fp4_error error;

static void check(fp4_status status) {
  if (status != FP4_OK) {
    fprintf(stderr, "%s\n", error.message);
    exit(1);
  }
}

static void *allocate(fp4_device *device, size_t bytes) {
  void *memory;
  check(fp4_alloc(device, bytes, &memory, &error));
  return memory;
}

int main(void) {
  static _Alignas(max_align_t) char storage[FP4_DEVICE_MAX_SIZE];
  fp4_device *device = (fp4_device *)storage;
  check(fp4_open(device, sizeof storage, NULL, &error));

  enum { N = 2, K = 32 };
  uint16_t rows[N][K] = {{0x40C0, 0x3F80}, {0x3FC0, 0x4040}}; /* bfloat16: 6, 1, 0, ... and 1.5, 3, 0, ... */
  fp4_matrix x = {FP4_BF16, .data = allocate(device, sizeof rows)};
  fp4_matrix w = {FP4_NVFP4, .data = allocate(device, N * K / 2), .scales = allocate(device, N * K / 16)};
  w.global_ptr = allocate(device, sizeof(float)); /* where fp4_quantize puts the scale that it computes */
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = N, .columns = K,
                              .from = x,         .to = w,   .flags = FP4_COMPUTE_GLOBAL};
  check(fp4_upload(device, (void *)x.data, rows, sizeof rows, NULL, &error));
  check(fp4_quantize(device, &convert, NULL, &error));

  float y[N][N];
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = N, .n = N, .k = K, .a = x, .b = w};
  gemm.c = (fp4_matrix){FP4_F32, .data = allocate(device, sizeof y)};
  fp4_plan plan = {FP4_INIT(plan)};
  check(fp4_gemm_plan(device, &gemm, &plan, &error));
  gemm.workspace = allocate(device, plan.workspace_size);
  gemm.workspace_size = plan.workspace_size;
  check(fp4_gemm(device, &gemm, NULL, &error));
  check(fp4_download(device, y, gemm.c.data, sizeof y, NULL, &error));
  printf("%g %g\n%g %g\n", y[0][0], y[0][1], y[1][0], y[1][1]); /* 37 12, 12 11.25 */
}
