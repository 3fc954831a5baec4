/* usage: extreme_rows DEVICE
 * The kernels that norm or quantise rows themselves, against the C back end, on rows whose squares or sums leave
 * float32's range. A row is one power of two with random signs, so that its norm is exact. */
#include "api/numbers.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <math.h>

enum { MOST_M = 11, N = 40, MOST_K = 4608, WORKSPACE_BYTES = 1 << 24 };

typedef struct operands {
  uint16_t a[MOST_M * MOST_K], gains[MOST_K];
  uint8_t codes[2][N * MOST_K / 2], scales[2][N * MOST_K / 16];
  float c[MOST_M * N];
} operands;

typedef struct trial {
  const char *kernel;
  fp4_type type;
  int m, k;
  bool normed;
  fp4_quantizer quantize;
} trial;

static operands drawn, got;

static void draw(const trial *of) {
  static const int exponents[] = {124, 0, -120, 64, -40};
  generator source = {(uint64_t)of->k};
  for (int i = 0; i < of->m * of->k; i++) {
    /* Quantised rows are kept to what has an exact norm and a finite product. */
    const int exponent = exponents[i / of->k % COUNT_OF(exponents)];
    const int kept = of->quantize ? (int)clamp_to(exponent, -40, 100) : exponent;
    fp4_store_float(FP4_BF16, &drawn.a[i], ldexpf(one_in(&source, 2) ? 1 : -1, kept));
  }
  for (int i = 0; i < of->k; i++)
    fp4_store_float(FP4_BF16, &drawn.gains[i], (float)random_between(&source, 1, 15));
  for (int side = 0; side < 2; side++) {
    for (int i = 0; i < COUNT_OF(drawn.codes[side]); i++)
      drawn.codes[side][i] = (uint8_t)random_bits(&source);
    for (int i = 0; i < COUNT_OF(drawn.scales[side]); i++)
      drawn.scales[side][i] = (uint8_t)(random_between(&source, -2, 2) + (of->type == FP4_NVFP4 ? 0x38 : 127));
  }
}

static void multiply(fp4_device *device, const trial *of, const char *kernel, bool gated, operands *in,
                     void *workspace) {
  fp4_gemm_desc gemm = {FP4_INIT(gemm),
                        .m = of->m,
                        .n = N,
                        .k = of->k,
                        .a = {.type = FP4_BF16, .data = in->a},
                        .b = {.type = of->type, .data = in->codes[0], .scales = in->scales[0]},
                        .c = {.type = FP4_F32, .data = in->c},
                        .quantize = of->quantize,
                        .kernel = kernel,
                        .workspace = workspace,
                        .workspace_size = workspace ? WORKSPACE_BYTES : 0};
  if (of->normed)
    gemm.norm = (fp4_norm){.weight = in->gains, .epsilon = 1e-37F};
  if (gated)
    gemm.b2 = (fp4_matrix){.type = of->type, .data = in->codes[1], .scales = in->scales[1]};
  MUST(fp4_gemm(device, &gemm, NULL, &error));
}

static void compare(const trial *of, bool gated) {
  for (int row = 0; row < of->m; row++) {
    float peak = 0;
    int wrong = 0;
    for (int i = row * N; i < row * N + N; i++)
      peak = fmaxf(peak, fabsf(drawn.c[i]));
    for (int i = row * N; i < row * N + N; i++)
      wrong += !(fabsf(got.c[i] - drawn.c[i]) <= 1e-4F * peak);
    EXPECT_THAT(wrong == 0 && peak > 0 && peak < INFINITY, "%s, %d x %d%s: %d wrong in row %d, which peaks at %g",
                of->kernel, of->m, of->k, gated ? ", gated" : "", wrong, row, (double)peak);
  }
}

int main(int argc, char **argv) {
  static const trial trials[] = {{"tma_ring_nvfp4_norm_m16", FP4_NVFP4, MOST_M, MOST_K, true, FP4_QUANTIZE_NONE},
                                 {"tma_ring_mxfp4_norm_m16", FP4_MXFP4, 5, 384, true, FP4_QUANTIZE_NONE},
                                 {"resident_nvfp4_bf16", FP4_NVFP4, MOST_M, MOST_K, true, FP4_QUANTIZE_NONE},
                                 {"resident_mxfp4_bf16", FP4_MXFP4, 5, 1056, true, FP4_QUANTIZE_NONE},
                                 {"resident_nvfp4_bf16", FP4_NVFP4, 4, MOST_K, true, FP4_QUANTIZE_NVFP4},
                                 {"resident_nvfp4_bf16", FP4_NVFP4, 1, 1088, true, FP4_QUANTIZE_NVFP4},
                                 {"resident_nvfp4_bf16", FP4_NVFP4, 5, 1088, false, FP4_QUANTIZE_NVFP4}};
  if (argc != 2)
    die("usage: extreme_rows DEVICE");
  fp4_device *device = open_device(argv[1]);
  fp4_device *cpu = open_device("cpu");
  operands *on_device = allocate_on(device, sizeof drawn);
  void *cpu_workspace = allocate_on(cpu, WORKSPACE_BYTES);
  for (const trial *of = trials; of < trials + COUNT_OF(trials); of++) {
    draw(of);
    for (int gated = 0; gated <= of->normed; gated++) {
      MUST(fp4_upload(device, on_device, &drawn, sizeof drawn, NULL, &error));
      multiply(device, of, of->kernel, gated, on_device, NULL); /* with no workspace, it cannot be staged */
      multiply(cpu, of, NULL, gated, &drawn, cpu_workspace);
      MUST(fp4_download(device, got.c, on_device->c, sizeof got.c, NULL, &error));
      compare(of, gated);
    }
  }
  close_device(cpu);
  close_device(device);
  return finish_expectations();
}
