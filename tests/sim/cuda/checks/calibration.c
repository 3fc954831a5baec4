/* usage: calibration CUBIN ENTRY TILE_COLUMNS STAGES CLUSTER K
 * Runs a gated dual GEMM that others wrote, and that passed on a B200, and compares it with the C back end. */
#include "api/numbers.h"
#include "gpu.h"
#include "tests/core/support/random.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 256, N = 256, TILE_ROWS = 128, TILE_K = 256, THREADS = 192, SCALE_TILE_BYTES = 2048 };
enum { PACKED_NIBBLES = 13, SWIZZLE_128 = 3 };

typedef struct operand {
  fp4_cuda_tensor_map map;
  void *device_scales;
  fp4_matrix host;
} operand;

static void make_operand(operand *made, generator *source, uint64_t rows, uint64_t k, uint32_t box_rows) {
  uint8_t *codes = allocate(rows * k / 2);
  uint8_t *scales = allocate(rows * k / 16);
  for (size_t i = 0; i < rows * k / 2; i++)
    codes[i] = (uint8_t)random_bits(source);
  for (size_t i = 0; i < rows * k / 16; i++)
    scales[i] = (uint8_t)random_between(source, 0, 0x2f);
  made->host = (fp4_matrix){.type = FP4_NVFP4, .data = codes, .scales = scales, .scale_layout = FP4_TILED};
  made->device_scales = to_device(scales, rows * k / 16);
  check(driver.encode_tiled(&made->map, PACKED_NIBBLES, 3, to_device(codes, rows * k / 2),
                            (uint64_t[]){TILE_K, rows, k / TILE_K}, (uint64_t[]){k / 2, TILE_K / 2},
                            (uint32_t[]){TILE_K, box_rows, 1}, (uint32_t[]){1, 1, 1}, 0, SWIZZLE_128, 0, 0),
        "encode a tensor map");
}

static int count_wrong(const operand operands[3], int k, const uint16_t *got) {
  static float expected[M * N];
  fp4_gemm_desc gemm = {FP4_INIT(gemm),
                        .m = M,
                        .n = N,
                        .k = k,
                        .a = operands[0].host,
                        .b = operands[1].host,
                        .b2 = operands[2].host,
                        .c = {.type = FP4_F32, .data = expected}};
  fp4_device *cpu = open_device("cpu");
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  close_device(cpu);
  int wrong = 0;
  for (int i = 0; i < M * N; i++)
    wrong += !(fabsf(fp4_f16_to_float(got[i]) - expected[i]) <= 1e-3F + 1e-3F * fabsf(expected[i]));
  return wrong;
}

int main(int argc, char **argv) {
  if (argc != 7)
    die("usage: calibration CUBIN ENTRY TILE_COLUMNS STAGES CLUSTER K");
  unsigned columns = (unsigned)strtoul(argv[3], NULL, 10);
  unsigned stages = (unsigned)strtoul(argv[4], NULL, 10);
  int sizes[] = {M, N, (int)strtol(argv[6], NULL, 10)};
  static operand operands[3];
  generator source = {1};
  start_gpu();
  for (int i = 0; i < 3; i++)
    make_operand(&operands[i], &source, i ? N : M, (uint64_t)sizes[2], i ? columns : TILE_ROWS);
  static uint16_t got[M * N];
  void *c = to_device(NULL, sizeof got);
  fp4_cuda_launch shape = {.grid = {N / columns, M / TILE_ROWS},
                           .cluster = {(unsigned)strtoul(argv[5], NULL, 10)},
                           .threads = THREADS,
                           .shared_bytes = stages * ((TILE_ROWS + 2 * columns) * TILE_K / 2 + 3 * SCALE_TILE_BYTES)};
  run_kernel(load_kernel(argv[1], argv[2]), &shape,
             (void *[]){&operands[0].map, &operands[1].map, &operands[2].map, &operands[0].device_scales,
                        &operands[1].device_scales, &operands[2].device_scales, &c, &sizes[0], &sizes[1], &sizes[2]});
  check(driver.download(got, c, sizeof got, NULL), "run the kernel");
  int wrong = count_wrong(operands, sizes[2], got);
  printf("%s, K = %d: %d of %d results are wrong\n", argv[1], sizes[2], wrong, M * N);
  return wrong != 0;
}
