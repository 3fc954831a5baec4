/* usage: careful_porter DEVICE N
 * Global scales whose product is no normal float keep a tile's results from the porter, which only the kernel finds
 * out. The activations make up for them, so the results must be those that the porter stores otherwise. N should give
 * each SM several tiles of 128 rows. */
#include "api/numbers.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <stdlib.h>
#include <string.h>

enum { M = 8, K = 128, WORKSPACE_BYTES = 1 << 20 };

static fp4_device *device;

static void *random_bytes(size_t count, int least, int most) {
  static generator source = {1};
  uint8_t *bytes = allocate(count);
  for (size_t i = 0; i < count; i++)
    bytes[i] = (uint8_t)random_between(&source, least, most);
  void *copy = allocate_on(device, count);
  MUST(fp4_upload(device, copy, bytes, count, NULL, &error));
  free(bytes);
  return copy;
}

/* Both globals are 2^-shift, and the activations as much larger. */
static void *multiply(fp4_gemm_desc gemm, int shift) {
  const size_t bytes = (size_t)(M * gemm.n) * 2;
  uint16_t values[M * K];
  for (int i = 0; i < M * K; i++)
    values[i] = (uint16_t)(0x2000 + i % 251 + (2 * shift << 7));
  void *a = allocate_on(device, sizeof values);
  MUST(fp4_upload(device, a, values, sizeof values, NULL, &error));
  gemm.a = (fp4_matrix){.type = FP4_BF16, .data = a, .global = fp4_power_of_two(-shift)};
  gemm.b.global = gemm.a.global;
  gemm.c.data = random_bytes(bytes, 0, 255);
  MUST(fp4_gemm(device, &gemm, NULL, &error));
  void *results = allocate(bytes);
  MUST(fp4_download(device, results, gemm.c.data, bytes, NULL, &error));
  return results;
}

int main(int argc, char **argv) {
  static const char *const kernels[] = {"sm90_nvfp4_bf16_128x160", "sm90_nvfp4_bf16_128x256",
                                        "sm90_in_place_nvfp4_bf16_128x256"};
  if (argc != 3)
    die("usage: careful_porter DEVICE N");
  device = open_device(argv[1]);
  const size_t n = strtoul(argv[2], NULL, 10);
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = M, .n = (int64_t)n, .k = K, .c.type = FP4_BF16};
  gemm.b = (fp4_matrix){
      .type = FP4_NVFP4, .data = random_bytes(n * K / 2, 0, 255), .scales = random_bytes(n * K / 16, 0x28, 0x38)};
  gemm.workspace = allocate_on(device, WORKSPACE_BYTES);
  gemm.workspace_size = WORKSPACE_BYTES;
  for (int i = 0; i < COUNT_OF(kernels); i++) {
    gemm.kernel = kernels[i];
    void *want = multiply(gemm, 0);
    void *got = multiply(gemm, 64);
    EXPECT_THAT(!memcmp(got, want, M * n * 2), "%s gives other results", kernels[i]);
    free(want);
    free(got);
  }
  close_device(device);
  return finish_expectations();
}
