/* usage: filling [--list]
 * On real GPUs' SM counts and shared memory, no product of a dense or MoE layer leaves most SMs idle. */
#include "tests/core/support/idle_driver.h"

#include <stdio.h>
#include <string.h>

static const idle_gpu gpus[] = {
    {80, 108},  /* A100 */
    {80, 56},   /* A30 */
    {86, 82},   /* RTX 3090 */
    {86, 28},   /* RTX 3060 */
    {87, 16},   /* AGX Orin */
    {87, 8},    /* Orin Nano */
    {89, 142},  /* L40S */
    {89, 128},  /* RTX 4090 */
    {89, 58},   /* L4 */
    {100, 148}, /* B200 */
    {103, 160}, /* B300 */
    {110, 20},  /* Thor */
    {120, 188}, /* RTX PRO 6000 */
    {120, 170}, /* RTX 5090 */
    {120, 84},  /* RTX 5080 */
    {121, 48},  /* DGX Spark */
};

typedef struct layer {
  int64_t n, k;
  fp4_type format;
  bool gated;
  int64_t experts, top_k;
  int64_t tokens[12]; /* up to a 0 */
} layer;

/* Not here: a megabyte of weights, such as 1 x 2048 x 1024, which takes little longer than a launch. The fastest kernel
 * for that on an H100 has 64 blocks. */
static const layer layers[] = {
    {25600, 5120, FP4_NVFP4, true, 0, 1, {1, 24, 96, 1536}},
    {5120, 25600, FP4_NVFP4, false, 0, 1, {1, 24, 96, 1536}},
    {2560, 9728, FP4_NVFP4, false, 0, 1, {8}},
    {3840, 2560, FP4_NVFP4, false, 0, 1, {48}},
    {12288, 6144, FP4_MXFP4, false, 0, 1, {4, 40, 192, 768, 3072}},
    {4096, 14336, FP4_NVFP4, false, 0, 1, {16, 17, 32, 33, 64, 65, 128, 129, 256}},
    {4096, 4096, FP4_MXFP4, false, 0, 1, {16, 17, 32, 33, 64, 65, 128, 129, 256}},
    {768, 2048, FP4_NVFP4, true, 128, 8, {1, 8, 64, 1024, 8192}},
    {2048, 768, FP4_NVFP4, false, 128, 8, {1, 8, 64, 1024, 8192}},
    {2880, 2880, FP4_MXFP4, true, 128, 4, {1, 32, 512, 4096}},
    {2880, 2880, FP4_MXFP4, false, 128, 4, {1, 32, 512, 4096}},
    {256, 7168, FP4_NVFP4, true, 256, 8, {1, 48, 2048}},
    {7168, 256, FP4_NVFP4, false, 256, 8, {1, 48, 2048}},
};

static bool is_listed;

/* An MoE launch has spare blocks only where rows outnumber the experts. Even routing then gives work to a block of
 * each expert, and those alone are over half of any GPU's SMs. */
static void expect_filled(const layer *of, int64_t tokens, fp4_type a_type) {
  fp4_gemm_desc gemm = {FP4_INIT(gemm),
                        .m = tokens * of->top_k,
                        .n = of->n,
                        .k = of->k,
                        .a = idle_matrix(a_type, 1),
                        .b = idle_matrix(of->format, 2),
                        .c = idle_matrix(FP4_BF16, 3)};
  if (of->gated)
    gemm.b2 = idle_matrix(of->format, 4);
  const fp4_routing routing = {FP4_INIT(routing), .experts = of->experts, .offsets = idle_address(5)};
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(of->experts ? fp4_moe_plan(idle.device, &gemm, &routing, &plan, &error)
                   : fp4_gemm_plan(idle.device, &gemm, &plan, &error));
  gemm.workspace = idle_address(9);
  gemm.workspace_size = plan.workspace_size;
  idle.watched = plan.kernel;
  idle.watched_blocks = 0;
  MUST(of->experts ? fp4_moe(idle.device, &gemm, &routing, NULL, &error) : fp4_gemm(idle.device, &gemm, NULL, &error));

  char line[160];
  snprintf(line, sizeof line, "sm_%d with %d SMs, %lld x %lld x %lld, %lld experts, %s: %s in %lld blocks",
           idle.capability, idle.sm_count, (long long)tokens, (long long)of->n, (long long)of->k,
           (long long)of->experts, a_type == FP4_BF16 ? "bf16" : "FP4", plan.kernel, (long long)idle.watched_blocks);
  if (is_listed)
    puts(line);
  EXPECT_THAT(2 * idle.watched_blocks >= idle.sm_count, "%s", line);
}

/* Release 0.1.0 asked for no workspace here. */
static void runs_without_workspace(void) {
  const fp4_gemm_desc gemm = {FP4_INIT(gemm),
                              .m = 32,
                              .n = 512,
                              .k = 14336,
                              .a = idle_matrix(FP4_BF16, 1),
                              .b = idle_matrix(FP4_NVFP4, 2),
                              .c = idle_matrix(FP4_BF16, 3)};
  idle.launches = 0;
  MUST(fp4_gemm(idle.device, &gemm, NULL, &error));
  EXPECT(idle.launches == 1);
}

static void test_gpu(void) {
  for (const layer *of = layers; of < layers + COUNT_OF(layers); of++)
    for (const int64_t *tokens = of->tokens; *tokens; tokens++) {
      expect_filled(of, *tokens, FP4_BF16);
      if (idle.capability >= 100)
        expect_filled(of, *tokens, of->format);
    }
  runs_without_workspace();
}

int main(int count, char **words) {
  is_listed = count > 1;
  if (is_listed && (count > 2 || strcmp(words[1], "--list") != 0))
    die("usage: filling [--list]");
  return test_idle_gpus(gpus, COUNT_OF(gpus), test_gpu);
}
