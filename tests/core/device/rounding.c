/* usage: rounding DEVICE
 * Quantising bf16 to MXFP4 within a product. The weights are the identity, so every kernel must give the very values of
 * the C back end: for each bf16 number near each peak at which a rule turns, at both ends of the range and between. */
#include "tests/core/support/support.h"

#include <float.h>
#include <math.h>

enum {
  K = 32,
  STEPS = 128,                /* of bf16 in a binade */
  ROWS_PER_PEAK = 25,         /* hold six binades, past which every value rounds to zero */
  LARGEST_SAFE_PEAK = 0x7F40, /* 6 * 2^125: a larger one may round to infinity */
  WORKSPACE_BYTES = 1 << 24,
};

static const int exponents[] = {1, 2, 3, 127, 239, 240, 254};
static const int fractions[] = {0, 0x40, 0x41, 0x5F, 0x60, 0x7F};
enum { M = COUNT_OF(exponents) * COUNT_OF(fractions) * ROWS_PER_PEAK, VALUES = M * K };

static void fill_activations(uint16_t *a) {
  for (int row = 0; row < M; row++) {
    const int number = row / ROWS_PER_PEAK;
    const int peak = (int)least_of(
        exponents[number / COUNT_OF(fractions)] * STEPS + fractions[number % COUNT_OF(fractions)], LARGEST_SAFE_PEAK);
    for (int i = 0; i < K; i++) {
      const int magnitude = i ? (int)most_of(peak - row % ROWS_PER_PEAK * (K - 1) - i, 0) : peak;
      a[row * K + (row + i) % K] = (uint16_t)(magnitude | (row + i / 2) % 2 << 15);
    }
  }
}

static void *copy_to(fp4_device *device, const void *host, size_t bytes) {
  void *copy = NULL;
  MUST(fp4_alloc(device, bytes, &copy, &error));
  if (host)
    MUST(fp4_upload(device, copy, host, bytes, NULL, &error));
  return copy;
}

static fp4_gemm_desc make_product(fp4_device *device) {
  static uint16_t a[VALUES];
  uint8_t codes[K][K / 2] = {{0}};
  uint8_t scales[K][4]; /* rows of a word, which more kernels take */
  fill_activations(a);
  for (int row = 0; row < K; row++) {
    codes[row][row / 2] = (uint8_t)(2 << row % 2 * 4);
    for (int i = 0; i < 4; i++)
      scales[row][i] = 127;
  }
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = M, .n = K, .k = K, .workspace_size = WORKSPACE_BYTES};
  gemm.a = (fp4_matrix){.type = FP4_BF16, .data = copy_to(device, a, sizeof a)};
  gemm.b = (fp4_matrix){.type = FP4_MXFP4, .data = copy_to(device, codes, sizeof codes), .scale_row_stride = 4};
  gemm.b.scales = copy_to(device, scales, sizeof scales);
  gemm.c = (fp4_matrix){.type = FP4_F32, .data = copy_to(device, NULL, VALUES * sizeof(float))};
  gemm.workspace = copy_to(device, NULL, WORKSPACE_BYTES);
  return gemm;
}

static void release(fp4_device *device, const fp4_gemm_desc *gemm) {
  const void *parts[] = {gemm->a.data, gemm->b.data, gemm->b.scales, gemm->c.data, gemm->workspace};
  for (int i = 0; i < COUNT_OF(parts); i++)
    MUST(fp4_free(device, (void *)parts[i], &error));
  close_device(device);
}

static void multiply(fp4_device *device, const fp4_gemm_desc *gemm, float *results) {
  MUST(fp4_gemm(device, gemm, NULL, &error));
  MUST(fp4_download(device, results, gemm->c.data, VALUES * sizeof *results, NULL, &error));
}

/* Values below float32's normal range may be flushed. */
static bool agrees(float got, float want) {
  return got == want || (got == 0 && fabsf(want) < FLT_MIN);
}

int main(int argc, char **argv) {
  static const fp4_quantizer rules[] = {FP4_QUANTIZE_MX_FLOOR, FP4_QUANTIZE_MX_EVEN, FP4_QUANTIZE_MX_CEIL};
  static float want[VALUES];
  static float got[VALUES];
  if (argc != 2)
    die("usage: rounding DEVICE");
  fp4_device *cpu = open_device("cpu");
  fp4_device *device = open_device(argv[1]);
  fp4_gemm_desc reference = make_product(cpu);
  fp4_gemm_desc gemm = make_product(device);
  int tried = 0;
  for (int rule = 0; rule < COUNT_OF(rules); rule++) {
    reference.quantize = gemm.quantize = rules[rule];
    multiply(cpu, &reference, want);
    for (size_t i = 0; (gemm.kernel = fp4_kernel_name(device, i)); i++) {
      fp4_plan plan = {FP4_INIT(plan)};
      if (fp4_gemm_plan(device, &gemm, &plan, NULL) != FP4_OK)
        continue;
      multiply(device, &gemm, got);
      int at = 0;
      while (at < VALUES - 1 && agrees(got[at], want[at]))
        at++;
      EXPECT_THAT(agrees(got[at], want[at]), "%s, rule %d, row %d, column %d: got %g, want %g", gemm.kernel,
                  (int)rules[rule], at / K, at % K, got[at], want[at]);
      tried++;
    }
  }
  EXPECT(tried > 0);
  release(cpu, &reference);
  release(device, &gemm);
  return finish_expectations();
}
