/* usage: choice TILED.ptx TMA.ptx
 * On an sm_120 or sm_121 device, every FP4 x FP4 product gets a kernel whose text in PTX has the block-scaled mma. */
#include "tests/core/support/support.h"

#include <stdio.h>
#include <string.h>

static fp4_device *device;
static char **ptx_paths;

static bool is_native(const char *kernel) {
  const char *ptx_path = ptx_paths[strstr(kernel, "_tma_") != NULL];
  FILE *ptx = fopen(ptx_path, "r");
  if (!ptx)
    die("cannot read %s", ptx_path);
  char entry[160];
  snprintf(entry, sizeof entry, ".entry %s(", kernel);
  bool inside = false;
  bool found = false;
  for (char line[512]; !found && fgets(line, sizeof line, ptx);) {
    if (strstr(line, ".entry "))
      inside = strstr(line, entry);
    found = inside && strstr(line, "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale");
  }
  fclose(ptx);
  return found;
}

static void expect_native(const fp4_plan *plan, const char *operation, const fp4_gemm_desc *gemm) {
  EXPECT_THAT(is_native(plan->kernel), "%s of %lld x %lld x %lld, types %d and %d, gets %s", operation,
              (long long)gemm->m, (long long)gemm->n, (long long)gemm->k, gemm->a.type, gemm->b.type, plan->kernel);
}

static void check_operations(fp4_gemm_desc gemm) {
  gemm.c.type = FP4_BF16;
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_gemm_plan(device, &gemm, &plan, &error));
  expect_native(&plan, "GEMM", &gemm);

  const fp4_gemm_desc groups[] = {gemm, gemm, gemm};
  const fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = COUNT_OF(groups), .groups = groups};
  MUST(fp4_grouped_plan(device, &grouped, &plan, &error));
  expect_native(&plan, "grouped GEMM", &gemm);

  gemm.b2.type = gemm.b.type;
  const fp4_routing routing = {FP4_INIT(routing), .experts = 8};
  MUST(fp4_moe_plan(device, &gemm, &routing, &plan, &error));
  expect_native(&plan, "gated MoE", &gemm);

  gemm.batch = 4;
  MUST(fp4_gemm_plan(device, &gemm, &plan, &error));
  expect_native(&plan, "batched gated GEMM", &gemm);
}

static bool gets_tile(int64_t m, int64_t n, int64_t k, fp4_type format, const char *tile) {
  const fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = m, .n = n, .k = k, .b.type = format};
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_gemm_plan(device, &gemm, &plan, &error));
  return strstr(plan.kernel, tile);
}

static void large_products_get_the_persistent_kernel(fp4_type format) {
  static const int64_t sides[] = {4096, 5120, 8192, 14336};
  for (int i = 0; i < COUNT_OF(sides); i++)
    for (int j = 0; j < COUNT_OF(sides); j++)
      EXPECT_THAT(gets_tile(sides[i], sides[j], 8192, format, "_tma_"), "%d x %d", (int)sides[i], (int)sides[j]);
  /* TMA cannot read these rows. Smaller tiles would even out the last wave, but fetch up to twice as much from L2. */
  EXPECT(format != FP4_NVFP4 || gets_tile(8192, 8192, 8208, format, "128x128"));
  EXPECT(gets_tile(32, 1024, 8192, format, "32x64"));
}

static bool rounds_to_8_bits(int64_t m, fp4_type weights, uint32_t flags) {
  const fp4_gemm_desc gemm = {FP4_INIT(gemm), m, 2880, 2880, .a.type = FP4_F16, .b.type = weights, .flags = flags};
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_gemm_plan(device, &gemm, &plan, &error));
  return strstr(plan.kernel, "sm120_eight_");
}

static void check_8_bits(void) {
  EXPECT(rounds_to_8_bits(256, FP4_MXFP4, FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits(256, FP4_MXFP4, 0));
  EXPECT(!rounds_to_8_bits(256, FP4_MXFP4, FP4_ALLOW_8_BITS | FP4_BATCH_INVARIANT));
  EXPECT(!rounds_to_8_bits(256, FP4_NVFP4, FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits(16, FP4_MXFP4, FP4_ALLOW_8_BITS));
}

int main(int argc, char **argv) {
  static const int64_t shapes[][3] = {{1, 4096, 4096}, {133, 201, 480}, {256, 4096, 7168}, {4096, 2880, 2880}};
  if (argc != 3)
    die("usage: choice TILED.ptx TMA.ptx");
  ptx_paths = argv + 1;
  device = open_device("cuda");
  for (int i = 0; i < COUNT_OF(shapes); i++)
    for (fp4_type format = FP4_NVFP4; format <= FP4_MXFP4; format++) {
      fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = shapes[i][0], .n = shapes[i][1], .k = shapes[i][2], .b.type = format};
      check_operations(gemm);
      /* A few tokens are better quantised by a kernel that also streams the weights, in one launch. */
      gemm.a.type = FP4_BF16;
      gemm.quantize = format == FP4_NVFP4 ? FP4_QUANTIZE_NVFP4 : FP4_QUANTIZE_MX_EVEN;
      if (gemm.m > 16)
        check_operations(gemm);
    }
  large_products_get_the_persistent_kernel(FP4_NVFP4);
  large_products_get_the_persistent_kernel(FP4_MXFP4);
  check_8_bits();
  close_device(device);
  return finish_expectations();
}
