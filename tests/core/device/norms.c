/* usage: norms DEVICE
 * A norm of few long rows, which some kernels apply themselves. A quarter of each row is one power of two, small or
 * huge, and the rest is zero. So that quarter becomes twice the norm's weights, and weights of 1 add it up exactly. */
#include "api/numbers.h"
#include "tests/core/support/support.h"

#include <math.h>
#include <string.h>

enum { MOST_M = 5, N = 32, MOST_K = 16384, EXPERTS = 2, WORKSPACE_BYTES = 1 << 24 };

typedef struct weights {
  fp4_type type, a_type;
  uint16_t ones;
  uint8_t unit_scale;
} weights;

static fp4_device *device;
static struct { void *a, *norm, *b, *scales, *c, *router, *offsets, *workspace; } memory;
static uint16_t halves[N * MOST_K];

static void upload_halves(void *to, int64_t count) {
  MUST(fp4_upload(device, to, halves, 2 * (size_t)count, NULL, &error));
}

static void fill(void *to, uint16_t bits) {
  for (int i = 0; i < COUNT_OF(halves); i++)
    halves[i] = bits;
  upload_halves(to, COUNT_OF(halves));
}

static float norm_weight(int64_t column) {
  return (float)(1 + column % 7);
}

static bool is_in_quarter(int64_t row, int64_t column, int64_t k) {
  return 4 * column / k == 3 - row % 4;
}

static void fill_rows(fp4_type type, int64_t m, int64_t k) {
  static const int exponents[MOST_M] = {120, 0, -40, 64, 7};
  for (int64_t i = 0; i < m * k; i++) {
    const int exponent = type == FP4_F16 ? exponents[i / k] / 8 : exponents[i / k];
    fp4_store_float(type, &halves[i], is_in_quarter(i / k, i % k, k) ? ldexpf(1, exponent) : 0);
  }
  upload_halves(memory.a, m * k);
  for (int64_t i = 0; i < k; i++)
    fp4_store_float(type, &halves[i], norm_weight(i));
  upload_halves(memory.norm, k);
}

static float row_sum(int64_t row, int64_t k) {
  float sum = 0;
  for (int64_t i = 0; i < k; i++)
    sum += is_in_quarter(row, i, k) ? 2 * norm_weight(i) : 0;
  return sum;
}

static fp4_matrix ones(fp4_type type) {
  return (fp4_matrix){.type = type, .data = memory.b, .scales = fp4_is_packed(type) ? memory.scales : NULL};
}

static void check_product(const weights *of, int64_t m, int64_t k, bool routed) {
  const int32_t offsets[] = {0, (int32_t)m};
  const fp4_routing routing = {FP4_INIT(routing), .experts = 1, .offsets = memory.offsets};
  const fp4_gemm_desc gemm = {FP4_INIT(gemm),
                              .m = m,
                              .n = N,
                              .k = k,
                              .a = {.type = of->a_type, .data = memory.a},
                              .b = ones(of->type),
                              .c = {.type = FP4_F32, .data = memory.c},
                              .norm = {.weight = memory.norm, .epsilon = 1e-37F},
                              .workspace = memory.workspace,
                              .workspace_size = WORKSPACE_BYTES};
  float c[MOST_M * N];
  fill(memory.c, 0xFFFF);
  MUST(fp4_upload(device, memory.offsets, offsets, sizeof offsets, NULL, &error));
  MUST(routed ? fp4_moe(device, &gemm, &routing, NULL, &error) : fp4_gemm(device, &gemm, NULL, &error));
  MUST(fp4_download(device, c, memory.c, sizeof c, NULL, &error));
  int64_t at = 0;
  while (at < m * N - 1 && fabsf(c[at] / row_sum(at / N, k) - 1) < 1e-6F)
    at++;
  EXPECT_THAT(fabsf(c[at] / row_sum(at / N, k) - 1) < 1e-6F, "%d x %d by type %d: row %d gives %g for %g", (int)m,
              (int)k, (int)of->type, (int)(at / N), (double)c[at], (double)row_sum(at / N, k));
}

/* Both experts are equal, and each is weighed by the root of its logit. Batch invariance takes another kernel. */
static void check_router(uint64_t flags) {
  enum { M = 4, K = 256 };
  fill(memory.b, 0x2222);
  fill(memory.scales, 0x3838);
  fill(memory.router, 0x4180);
  fill_rows(FP4_BF16, M, K);
  const fp4_layer_desc layer = {FP4_INIT(layer),
                                .m = M,
                                .n = 64,
                                .k = K,
                                .a = {.type = FP4_BF16, .data = memory.a},
                                .b = ones(FP4_NVFP4),
                                .b2 = ones(FP4_NVFP4),
                                .down = ones(FP4_NVFP4),
                                .c = {.type = FP4_F32, .data = memory.c},
                                .norm = {.weight = memory.norm, .epsilon = 1e-37F},
                                .flags = flags,
                                .workspace = memory.workspace,
                                .workspace_size = WORKSPACE_BYTES};
  const fp4_router router = {FP4_INIT(router),
                             .experts = EXPERTS,
                             .top_k = EXPERTS,
                             .matrix = {.type = FP4_BF16, .data = memory.router},
                             .scoring = FP4_SQRT_SOFTPLUS,
                             .flags = FP4_UNNORMALIZED};
  float c[M][K];
  MUST(fp4_layer(device, &layer, &router, NULL, &error));
  MUST(fp4_download(device, c, memory.c, sizeof c, NULL, &error));
  for (int row = 0; row < M; row++) {
    const float expected = EXPERTS * sqrtf(16 * row_sum(row, K)) * (float)layer.n * row_sum(row, K) * row_sum(row, K);
    EXPECT_THAT(fabsf(c[row][K - 1] / expected - 1) < 0.01F, "the layer's row %d gives %g for %g", row,
                (double)c[row][K - 1], (double)expected);
  }
}

int main(int argc, char **argv) {
  static const weights kinds[] = {{FP4_NVFP4, FP4_BF16, 0x2222, 0x38},
                                  {FP4_NVFP4, FP4_F16, 0x2222, 0x38},
                                  {FP4_MXFP4, FP4_BF16, 0x2222, 127},
                                  {FP4_BF16, FP4_BF16, 0x3F80, 0},
                                  {FP4_FP8, FP4_F16, 0x3838, 0}};
  static const int64_t shapes[][2] = {{1, 2880}, {1, MOST_K},    {2, 7168},       {3, 1280},
                                      {4, 4096}, {MOST_M, 4096}, {MOST_M, MOST_K}};
  if (argc != 2)
    die("usage: norms DEVICE");
  device = open_device(argv[1]);
  void **buffers[] = {&memory.a, &memory.norm, &memory.b, &memory.scales, &memory.c, &memory.router, &memory.offsets};
  for (int i = 0; i < COUNT_OF(buffers); i++)
    *buffers[i] = allocate_on(device, sizeof halves);
  memory.workspace = allocate_on(device, WORKSPACE_BYTES);
  for (const weights *of = kinds; of < kinds + COUNT_OF(kinds); of++) {
    fill(memory.b, of->ones);
    fill(memory.scales, (uint16_t)(of->unit_scale * 0x101));
    for (int i = 0; i < COUNT_OF(shapes); i++) {
      fill_rows(of->a_type, shapes[i][0], shapes[i][1]);
      check_product(of, shapes[i][0], shapes[i][1], false);
      check_product(of, shapes[i][0], shapes[i][1], true);
    }
  }
  check_router(0);
  check_router(FP4_BATCH_INVARIANT);
  close_device(device);
  return finish_expectations();
}
