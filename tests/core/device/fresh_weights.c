/* usage: fresh_weights DEVICE
 * A call starts while the kernel before it ends. Without FP4_CONSTANT_WEIGHTS that kernel may be writing the weights,
 * and every product kernel must give the bits that it gives once they are settled. */
#include "api/backend.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <string.h>

/* The quantiser writes enough codes to serve as weights of 16 bits. */
enum { M = 8, N = 32, K = 256, SOURCE_ROWS = 4 * N, WORKSPACE_BYTES = 1 << 24 };

typedef struct product {
  fp4_gemm_desc gemm;
  bool routed;
} product;

static fp4_device *device;
static generator source = {1};
static fp4_routing routing = {FP4_INIT(routing), .experts = 1};
static struct { void *a, *source, *codes, *scales, *c, *workspace; } memory;

/* As bf16 these are positive and modest. */
static void fill(void *values, size_t count) {
  static uint8_t bytes[2 * SOURCE_ROWS * K];
  for (size_t i = 0; i < 2 * count; i++)
    bytes[i] = (uint8_t)random_between(&source, 0x3C, 0x3F);
  MUST(fp4_upload(device, values, bytes, 2 * count, NULL, &error));
}

static void multiply(const product *what, uint32_t result[M * N]) {
  MUST(what->routed ? fp4_moe(device, &what->gemm, &routing, NULL, &error)
                    : fp4_gemm(device, &what->gemm, NULL, &error));
  MUST(fp4_download(device, result, memory.c, sizeof *result * M * N, NULL, &error));
}

static bool try_product(const product *what) {
  const fp4_gemm_desc *gemm = &what->gemm;
  fp4_plan plan = {FP4_INIT(plan)};
  if (what->routed ? fp4_moe_plan(device, gemm, &routing, &plan, NULL) : fp4_gemm_plan(device, gemm, &plan, NULL))
    return false;
  const fp4_type format = gemm->b.type == FP4_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
  const fp4_convert_desc convert = {FP4_INIT(convert), .rows = SOURCE_ROWS, .columns = K,
                                    .from = {.type = FP4_BF16, .data = memory.source},
                                    .to = {.type = format, .global = 1, .data = memory.codes, .scales = memory.scales}};
  uint32_t fresh[M * N];
  uint32_t settled[M * N];
  fill(memory.source, (size_t)SOURCE_ROWS * K);
  MUST(fp4_quantize(device, &convert, NULL, &error));
  multiply(what, fresh);
  multiply(what, settled);
  EXPECT_THAT(memcmp(fresh, settled, sizeof fresh) == 0, "%s read weights of type %d too early", gemm->kernel,
              (int)gemm->b.type);
  return true;
}

static int try_kernel(const char *kernel) {
  static const fp4_gemm_desc kinds[] = {
      {.a.type = FP4_BF16, .b.type = FP4_NVFP4},
      {.a.type = FP4_F16, .b.type = FP4_NVFP4},
      {.a.type = FP4_BF16, .b.type = FP4_MXFP4},
      {.a.type = FP4_BF16, .b.type = FP4_MXFP4, .quantize = FP4_QUANTIZE_MX_EVEN},
      {.a.type = FP4_BF16, .b.type = FP4_NVFP4, .quantize = FP4_QUANTIZE_NVFP4},
      {.a.type = FP4_BF16, .b.type = FP4_MXFP4, .flags = FP4_ALLOW_8_BITS},
      {.a.type = FP4_BF16, .b.type = FP4_FP8},
      {.a.type = FP4_BF16, .b.type = FP4_BF16},
  };
  int taken = 0;
  for (int i = 0; i < 2 * COUNT_OF(kinds); i++) {
    product what = {kinds[i / 2], i % 2};
    fp4_gemm_desc *gemm = &what.gemm;
    gemm->size = sizeof *gemm;
    gemm->m = M;
    gemm->n = N;
    gemm->k = K;
    gemm->a.data = memory.a;
    gemm->b.data = memory.codes;
    gemm->b.scales = fp4_is_packed(gemm->b.type) ? memory.scales : NULL;
    gemm->c = (fp4_matrix){.type = FP4_F32, .data = memory.c};
    gemm->workspace = memory.workspace;
    gemm->workspace_size = WORKSPACE_BYTES;
    gemm->kernel = kernel;
    taken += try_product(&what);
  }
  return taken;
}

int main(int argc, char **argv) {
  if (argc != 2)
    die("usage: fresh_weights DEVICE");
  device = open_device(argv[1]);
  memory.a = allocate_on(device, (size_t)2 * M * K);
  memory.source = allocate_on(device, (size_t)2 * SOURCE_ROWS * K);
  memory.codes = allocate_on(device, SOURCE_ROWS * K / 2);
  memory.scales = allocate_on(device, SOURCE_ROWS * K / 16);
  memory.c = allocate_on(device, sizeof(float) * M * N);
  memory.workspace = allocate_on(device, WORKSPACE_BYTES);
  const int32_t offsets[] = {0, M};
  routing.offsets = allocate_on(device, sizeof offsets);
  MUST(fp4_upload(device, (void *)routing.offsets, offsets, sizeof offsets, NULL, &error));
  fill(memory.a, (size_t)M * K);
  int taken = 0;
  for (size_t i = 0; fp4_kernel_name(device, i); i++)
    taken += try_kernel(fp4_kernel_name(device, i));
  EXPECT(taken > 0);
  close_device(device);
  return finish_expectations();
}
