/* Products of 8-bit and 16-bit weights at full size, on a driver that does nothing but judge the launches. */
#include "tests/core/support/idle_driver.h"
#include "tests/core/support/random.h"

#include <string.h>

enum { DRAWS = 3000 };

static fp4_gemm_desc product(fp4_type type, int64_t m, int64_t n, int64_t k) {
  fp4_gemm_desc gemm = {
      FP4_INIT(gemm), .m = m, .n = n, .k = k, .b = idle_matrix(type, 2), .c = idle_matrix(FP4_F32, 3)};
  gemm.a = idle_matrix(type == FP4_F16 ? FP4_F16 : FP4_BF16, 1);
  gemm.b.scales = type == FP4_MXFP8 ? idle_address(4) : NULL;
  return gemm;
}

/* Returns the kernel's name, and leaves its grid in idle.watched_blocks. */
static const char *run(fp4_gemm_desc gemm) {
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_gemm_plan(idle.device, &gemm, &plan, &error));
  gemm.workspace = idle_address(5);
  gemm.workspace_size = plan.workspace_size;
  idle.watched = plan.kernel;
  MUST(fp4_gemm(idle.device, &gemm, NULL, &error));
  return plan.kernel;
}

static void heads_and_attention_fill_the_gpu(fp4_type type) {
  static const int64_t layers[][2] = {{201088, 2880}, {5120, 2880}, {2880, 4096}, {128256, 4096}};
  for (int i = 0; i < COUNT_OF(layers); i++)
    for (int64_t m = 1; m <= (idle.capability == 90 ? 4096 : 16); m *= 4) {
      const char *kernel = run(product(type, m, layers[i][0], layers[i][1]));
      const char *family = m <= 16 ? "wide_" : "wgmma_";
      EXPECT_THAT(strncmp(kernel, family, strlen(family)) == 0 && 2 * idle.watched_blocks >= idle.sm_count,
                  "%lld,%lld,%lld gets %lld blocks of %s", (long long)m, (long long)layers[i][0],
                  (long long)layers[i][1], (long long)idle.watched_blocks, kernel);
    }
}

static int64_t any_magnitude(generator *source, int most_bits) {
  return random_between(source, 1, (int64_t)1 << random_between(source, 0, most_bits));
}

static void any_size_launches(fp4_type type) {
  generator source = {type};
  for (int i = 0; i < DRAWS; i++) {
    const int bits = (int)random_between(&source, 0, 30);
    fp4_gemm_desc gemm =
        product(type, any_magnitude(&source, bits), any_magnitude(&source, 30 - bits), 32 * any_magnitude(&source, 9));
    if (one_in(&source, 3))
      gemm.b2 = gemm.b;
    gemm.flags = one_in(&source, 4) ? FP4_BATCH_INVARIANT : 0;
    run(gemm);
  }
  EXPECT(idle.invalid == 0);
}

static void test_target(void) {
  const fp4_type types[] = {FP4_F16, FP4_BF16, FP4_FP8, FP4_MXFP8};
  for (int i = 0; i < COUNT_OF(types); i++) {
    heads_and_attention_fill_the_gpu(types[i]);
    any_size_launches(types[i]);
  }
}

int main(void) {
  return test_idle_targets(test_target);
}
