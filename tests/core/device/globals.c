/* usage: globals DEVICE
 * Global scales at the ends of float32's range that cancel one another. They are powers of two, so every kernel must
 * give the very bits that it gives without them. */
#include "api/backend.h"
#include "api/numbers.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <string.h>

enum { M = 8, N = 32, K = 256, VALUES = M * N, WORKSPACE_BYTES = 1 << 24 };

/* As exponents of two. */
typedef struct scaling {
  int a, a_pointed, b, b_pointed;
} scaling;

static const scaling scalings[] = {{126, 0, -126, 0},      {-126, 0, 126, 0},     {0, 126, 0, -126},
                                   {0, -126, 0, 126},      {126, 0, 0, -126},     {0, -126, 126, 0},
                                   {100, -100, 100, -100}, {-100, 100, -100, 100}};

static fp4_device *device;
static generator source = {1};
static struct { void *bytes, *nvfp4_scales, *mxfp4_scales, *factors, *c, *workspace; } memory;

static void *random_bytes(int least, int most) {
  uint8_t bytes[N * K];
  for (size_t i = 0; i < sizeof bytes; i++)
    bytes[i] = (uint8_t)random_between(&source, least, most);
  void *copy = allocate_on(device, sizeof bytes);
  MUST(fp4_upload(device, copy, bytes, sizeof bytes, NULL, &error));
  return copy;
}

static fp4_matrix matrix_of(fp4_type type) {
  fp4_matrix matrix = {.type = type, .data = memory.bytes};
  if (fp4_is_packed(type))
    matrix.scales = type == FP4_NVFP4 ? memory.nvfp4_scales : memory.mxfp4_scales;
  return matrix;
}

static void multiply(fp4_gemm_desc gemm, scaling by, float *results) {
  const float factors[] = {fp4_power_of_two(by.a_pointed), fp4_power_of_two(by.b_pointed)};
  MUST(fp4_upload(device, memory.factors, factors, sizeof factors, NULL, &error));
  gemm.a.global = fp4_power_of_two(by.a);
  gemm.a.global_ptr = memory.factors;
  gemm.b.global = fp4_power_of_two(by.b);
  gemm.b.global_ptr = gemm.a.global_ptr + 1;
  if (gemm.b2.type)
    gemm.b2 = gemm.b;
  MUST(fp4_gemm(device, &gemm, NULL, &error));
  MUST(fp4_download(device, results, memory.c, VALUES * sizeof *results, NULL, &error));
}

static void try_scalings(const fp4_gemm_desc *gemm) {
  float want[VALUES];
  float got[VALUES];
  multiply(*gemm, (scaling){0}, want);
  for (const scaling *by = scalings; by < scalings + COUNT_OF(scalings); by++) {
    multiply(*gemm, *by, got);
    int at = 0;
    while (at < VALUES - 1 && got[at] == want[at])
      at++;
    EXPECT_THAT(got[at] == want[at], "%s, types %d x %d, exponents %d %d and %d %d: got %g, want %g", gemm->kernel,
                (int)gemm->a.type, (int)gemm->b.type, by->a, by->a_pointed, by->b, by->b_pointed, got[at], want[at]);
  }
}

/* The first product that the kernel takes. NVFP4 leads, since kernels rescale it on its way to 16 bits. */
static bool find_product(const char *kernel, fp4_gemm_desc *gemm) {
  static const fp4_type types[][2] = {{FP4_NVFP4, FP4_NVFP4}, {FP4_F16, FP4_NVFP4}, {FP4_BF16, FP4_NVFP4},
                                      {FP4_MXFP4, FP4_MXFP4}, {FP4_F16, FP4_MXFP4}, {FP4_BF16, FP4_MXFP4}};
  for (int i = 0; i < 2 * COUNT_OF(types); i++) {
    *gemm = (fp4_gemm_desc){FP4_INIT(*gemm), .m = M, .n = N, .k = K, .kernel = kernel};
    gemm->flags = strstr(kernel, "eight_") ? FP4_ALLOW_8_BITS : 0;
    gemm->a = matrix_of(types[i / 2][0]);
    gemm->b = matrix_of(types[i / 2][1]);
    if (i % 2)
      gemm->b2 = gemm->b;
    gemm->c = (fp4_matrix){.type = FP4_F32, .data = memory.c};
    gemm->workspace = memory.workspace;
    gemm->workspace_size = WORKSPACE_BYTES;
    fp4_plan plan = {FP4_INIT(plan)};
    if (fp4_gemm_plan(device, gemm, &plan, NULL) == FP4_OK)
      return true;
  }
  return false;
}

int main(int argc, char **argv) {
  if (argc != 2)
    die("usage: globals DEVICE");
  device = open_device(argv[1]);
  memory.bytes = random_bytes(0x30, 0x3F); /* as codes, F16 and BF16 alike, these are positive and modest */
  memory.nvfp4_scales = random_bytes(0x28, 0x38);
  memory.mxfp4_scales = random_bytes(125, 127);
  memory.factors = allocate_on(device, 2 * sizeof(float));
  memory.c = allocate_on(device, VALUES * sizeof(float));
  memory.workspace = allocate_on(device, WORKSPACE_BYTES);
  int tried = 0;
  for (size_t i = 0; fp4_kernel_name(device, i); i++) {
    fp4_gemm_desc gemm;
    if (find_product(fp4_kernel_name(device, i), &gemm)) {
      try_scalings(&gemm);
      tried++;
    }
  }
  EXPECT(tried > 0);
  close_device(device);
  return finish_expectations();
}
