/* Prints a hash of each kernel's float32 results on seeded products, to compare a GPU with its simulation.
 * No product is gated: the simulator does not reproduce the bits of approximate instructions. */
#include "api/numbers.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ROWS = 70, N = 136, K = 1280, WORKSPACE_BYTES = 32 << 20 };

static fp4_device *device;
static generator source = {1};

static void *upload(const void *host, size_t bytes) {
  void *memory = NULL;
  MUST(fp4_alloc(device, bytes, &memory, &error));
  if (host)
    MUST(fp4_upload(device, memory, host, bytes, NULL, &error));
  return memory;
}

static void *random_bytes(size_t count, int least, int most) {
  static uint8_t bytes[N * K];
  for (size_t i = 0; i < count; i++)
    bytes[i] = (uint8_t)random_between(&source, least, most);
  return upload(bytes, count);
}

static fp4_matrix random_matrix(fp4_type type, size_t rows) {
  static uint16_t values[MOST_ROWS * K];
  if (type == FP4_F16 || type == FP4_BF16) {
    for (size_t i = 0; i < rows * K; i++)
      fp4_store_float(type, &values[i], random_bell(&source));
    return (fp4_matrix){.type = type, .data = upload(values, rows * K * sizeof *values)};
  }
  fp4_matrix matrix = {.type = type, .data = random_bytes(rows * K / 2, 0, 255)};
  matrix.scales = type == FP4_NVFP4 ? random_bytes(rows * K / 16, 0, 0x7e) : random_bytes(rows * K / 32, 118, 134);
  return matrix;
}

static uint64_t hash_of_result(const fp4_gemm_desc *gemm) {
  static uint32_t results[MOST_ROWS * N];
  size_t count = (size_t)gemm->m * N;
  MUST(fp4_download(device, results, gemm->c.data, count * sizeof *results, NULL, &error));
  generator mixer = {0};
  for (size_t i = 0; i < count; i++)
    mixer.state = random_bits(&mixer) ^ results[i];
  return random_bits(&mixer);
}

static void run_every_kernel(fp4_gemm_desc gemm) {
  for (size_t i = 0; (gemm.kernel = fp4_kernel_name(device, i)); i++) {
    fp4_error error;
    fp4_status status = fp4_gemm(device, &gemm, NULL, &error);
    if (status == FP4_OK)
      printf("%016" PRIx64 " %s, m %d, types %d and %d\n", hash_of_result(&gemm), gemm.kernel, (int)gemm.m,
             (int)gemm.a.type, (int)gemm.b.type);
    else if (status != FP4_ERROR_KERNEL)
      die("%s", error.message);
  }
}

int main(void) {
  static const fp4_type types[][2] = {{FP4_NVFP4, FP4_NVFP4}, {FP4_MXFP4, FP4_MXFP4}, {FP4_F16, FP4_NVFP4},
                                      {FP4_BF16, FP4_NVFP4},  {FP4_F16, FP4_MXFP4},   {FP4_BF16, FP4_MXFP4}};
  device = open_device("cuda");
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .n = N, .k = K, .workspace_size = WORKSPACE_BYTES};
  gemm.c = (fp4_matrix){.type = FP4_F32, .data = upload(NULL, sizeof(float[MOST_ROWS][N]))};
  gemm.workspace = upload(NULL, WORKSPACE_BYTES);
  for (int i = 0; i < COUNT_OF(types); i++) {
    gemm.a = random_matrix(types[i][0], MOST_ROWS);
    gemm.b = random_matrix(types[i][1], N);
    for (gemm.m = 7; gemm.m <= MOST_ROWS; gemm.m *= 10)
      run_every_kernel(gemm);
  }
  close_device(device);
  return 0;
}
