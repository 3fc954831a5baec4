/* Which products get tcgen05 kernels, which are left to other families, and how much workspace they ask for. */
#include "tests/core/support/support.h"

#include <string.h>

#define MAX_GROUPS 8
#define SPARE_WORKSPACE ((size_t)16 << 20)

typedef struct shape {
  int64_t m, n, k;
} shape;

static fp4_device *device;

static fp4_gemm_desc product(shape size, fp4_type type, fp4_layout scales) {
  return (fp4_gemm_desc){.size = sizeof(fp4_gemm_desc),
                         .m = size.m,
                         .n = size.n,
                         .k = size.k,
                         .a = {.type = type, .scale_layout = scales},
                         .b = {.type = type, .scale_layout = scales},
                         .c = {.type = FP4_BF16}};
}

static bool is_tcgen05(const fp4_plan *plan) {
  return strncmp(plan->kernel, "sm100_", strlen("sm100_")) == 0;
}

static fp4_plan plan_gemm(const fp4_gemm_desc *gemm) {
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_gemm_plan(device, gemm, &plan, &error));
  return plan;
}

static void expect_tcgen05(const fp4_plan *plan, shape size) {
  const long long m = size.m;
  const long long n = size.n;
  const long long k = size.k;
  EXPECT_THAT(is_tcgen05(plan), "%lld,%lld,%lld gets %s", m, n, k, plan->kernel);
  EXPECT_THAT(plan->workspace_size <= 2 * (size_t)(m * k) + SPARE_WORKSPACE, "%lld,%lld,%lld asks for %zu bytes", m, n,
              k, plan->workspace_size);
}

static void check_gemms(fp4_layout scales) {
  static const shape gated[] = {{256, 4096, 7168}, {512, 4096, 7168}, {256, 3072, 4096}, {512, 3072, 7168}};
  static const shape plain[] = {{128, 7168, 16384}, {128, 4096, 7168}, {128, 7168, 2048}, {4096, 4096, 4096}};
  for (int i = 0; i < COUNT_OF(gated) + COUNT_OF(plain); i++) {
    const bool is_gated = i < COUNT_OF(gated);
    const shape size = is_gated ? gated[i] : plain[i - COUNT_OF(gated)];
    fp4_gemm_desc gemm = product(size, FP4_NVFP4, scales);
    if (is_gated)
      gemm.b2 = gemm.b;
    const fp4_plan plan = plan_gemm(&gemm);
    expect_tcgen05(&plan, size);
  }
}

static void check_groups(fp4_layout scales) {
  static const struct {
    int64_t m[MAX_GROUPS], n, k;
  } cases[] = {{{80, 176, 128, 72, 64, 248, 96, 160}, 4096, 7168},
               {{40, 76, 168, 72, 164, 148, 196, 160}, 7168, 2048},
               {{192, 320}, 3072, 4096},
               {{128, 384}, 4096, 1536}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    fp4_gemm_desc groups[MAX_GROUPS];
    fp4_grouped_desc grouped = {FP4_INIT(grouped), .groups = groups};
    shape whole = {0, cases[i].n, cases[i].k};
    for (; grouped.count < MAX_GROUPS && cases[i].m[grouped.count]; grouped.count++) {
      groups[grouped.count] = product((shape){cases[i].m[grouped.count], whole.n, whole.k}, FP4_NVFP4, scales);
      whole.m += cases[i].m[grouped.count];
    }
    fp4_plan plan = {FP4_INIT(plan)};
    MUST(fp4_grouped_plan(device, &grouped, &plan, &error));
    expect_tcgen05(&plan, whole);
  }
}

static void check_quantized(fp4_layout layout) {
  static const shape sizes[] = {{4, 2880, 512},  {16, 2112, 7168}, {32, 4096, 512},
                                {32, 2880, 512}, {64, 7168, 2048}, {256, 3072, 1536}};
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    fp4_gemm_desc gemm = product(sizes[i], FP4_MXFP4, layout);
    gemm.a = (fp4_matrix){.type = FP4_BF16};
    gemm.b.data_layout = layout;
    gemm.quantize = FP4_QUANTIZE_MX_EVEN;
    const fp4_plan plan = plan_gemm(&gemm);
    expect_tcgen05(&plan, sizes[i]);
  }
}

/* gpt-oss as its checkpoint lies: rows of 90 scales, and far more scales than the workspace could hold. */
static void check_experts(void) {
  const shape size = {4096, 2880, 2880};
  fp4_gemm_desc gemm = product(size, FP4_MXFP4, FP4_LINEAR);
  gemm.b2 = gemm.b;
  const fp4_routing routing = {FP4_INIT(routing), .experts = 128};
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_moe_plan(device, &gemm, &routing, &plan, &error));
  expect_tcgen05(&plan, size);
}

static void check_declined(void) {
  fp4_gemm_desc wide = product((shape){256, 4096, 4096}, FP4_NVFP4, FP4_LINEAR);
  wide.a = (fp4_matrix){.type = FP4_BF16};
  fp4_plan plan = plan_gemm(&wide);
  EXPECT(!is_tcgen05(&plan));

  fp4_gemm_desc unaligned = product((shape){256, 4096, 3696}, FP4_NVFP4, FP4_LINEAR);
  plan = plan_gemm(&unaligned);
  EXPECT(!is_tcgen05(&plan));
  unaligned.a.row_stride = 1856;
  unaligned.b.row_stride = 1856;
  plan = plan_gemm(&unaligned);
  EXPECT(is_tcgen05(&plan));
}

static bool rounds_to_8_bits(shape size, fp4_type weights, uint32_t flags) {
  fp4_gemm_desc gemm = product(size, weights, FP4_LINEAR);
  gemm.a.type = FP4_BF16;
  gemm.flags = flags;
  return strstr(plan_gemm(&gemm).kernel, "sm100_eight_");
}

static void check_8_bits(void) {
  const shape large = {4096, 2880, 2880};
  EXPECT(rounds_to_8_bits(large, FP4_MXFP4, FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits(large, FP4_MXFP4, 0));
  EXPECT(!rounds_to_8_bits(large, FP4_MXFP4, FP4_ALLOW_8_BITS | FP4_BATCH_INVARIANT));
  EXPECT(!rounds_to_8_bits(large, FP4_NVFP4, FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits((shape){16, 8192, 8192}, FP4_MXFP4, FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits((shape){4096, 2880, 2848}, FP4_MXFP4, FP4_ALLOW_8_BITS));
}

int main(void) {
  device = open_device("cuda");
  check_gemms(FP4_LINEAR);
  check_gemms(FP4_TILED);
  check_groups(FP4_LINEAR);
  check_groups(FP4_TILED);
  check_quantized(FP4_LINEAR);
  check_quantized(FP4_AITER);
  check_experts();
  check_declined();
  check_8_bits();
  close_device(device);
  return finish_expectations();
}
