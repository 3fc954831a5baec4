/* A compute call's own host time, measured through a resolver whose CUDA driver does nothing. */
#define _POSIX_C_SOURCE 200809L
#include "tests/core/support/idle_driver.h"

#include <stdio.h>
#include <time.h>

#define LIMIT_NS 1000
#define LIMIT_PER_GROUP_NS 400 /* a grouped call reads and checks a whole descriptor for each */
#define GROUPS 8
/* The best of many short rounds counts. A busy neighbour can halve a core's speed for seconds, so a call that is over
 * its limit is tried for longer. */
#define CALLS_PER_ROUND 50
#define USUAL_NS 4e7
#define PATIENCE_NS 15e9

static fp4_gemm_desc gemm, groups[GROUPS];

static fp4_gemm_desc product(int64_t m, fp4_type a_type, fp4_type b_type) {
  return (fp4_gemm_desc){FP4_INIT(fp4_gemm_desc),
                         .m = m,
                         .n = 4096,
                         .k = 7168,
                         .a = idle_matrix(a_type, 1),
                         .b = idle_matrix(b_type, 2),
                         .c = idle_matrix(FP4_BF16, 3)};
}

static fp4_status call_gemm(fp4_error *error) {
  return fp4_gemm(idle.device, &gemm, NULL, error);
}

static fp4_status call_moe(fp4_error *error) {
  fp4_routing routing = {FP4_INIT(routing), .experts = 32, .offsets = idle_address(5), .row_index = idle_address(6),
                         .a_rows = 64};
  return fp4_moe(idle.device, &gemm, &routing, NULL, error);
}

static fp4_status call_grouped(fp4_error *error) {
  fp4_grouped_desc grouped = {FP4_INIT(grouped), GROUPS, groups, gemm.workspace, gemm.workspace_size, NULL};
  return fp4_grouped(idle.device, &grouped, NULL, error);
}

static fp4_status call_quantize(fp4_error *error) {
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = 256, .columns = 4096, .from = idle_matrix(FP4_BF16, 1),
                              .to = idle_matrix(FP4_NVFP4, 2)};
  convert.to.global = 1;
  return fp4_quantize(idle.device, &convert, NULL, error);
}

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

static void time_call(const char *name, fp4_status (*call)(fp4_error *), double limit_ns) {
  gemm.workspace = idle_address(9);
  gemm.workspace_size = (size_t)1 << 30;
  idle.launches = 0;
  MUST(call(&error));
  EXPECT_THAT(idle.launches >= 1 && idle.launches <= 3, "sm_%d, %s: %ld launches", idle.capability, name,
              idle.launches);
  double best = 1e9;
  double began = now_ns();
  while (now_ns() - began < (best < limit_ns ? USUAL_NS : PATIENCE_NS)) {
    double start = now_ns();
    for (int i = 0; i < CALLS_PER_ROUND; i++)
      call(NULL);
    double each = (now_ns() - start) / CALLS_PER_ROUND;
    best = each < best ? each : best;
  }
  printf("sm_%-3d %-24s %5.0f ns\n", idle.capability, name, best);
  EXPECT_THAT(best < limit_ns, "sm_%d, %s: %.0f ns; the limit is %.0f", idle.capability, name, best, limit_ns);
}

static void time_calls(void) {
  gemm = product(1, FP4_BF16, FP4_NVFP4);
  time_call("decode", call_gemm, LIMIT_NS);
  gemm = product(24, FP4_BF16, FP4_NVFP4);
  time_call("small batch", call_gemm, LIMIT_NS);
  gemm = product(48, FP4_BF16, FP4_NVFP4);
  time_call("between families", call_gemm, LIMIT_NS);
  gemm = product(512, FP4_BF16, FP4_MXFP4);
  time_call("prefill", call_gemm, LIMIT_NS);
  gemm.quantize = FP4_QUANTIZE_MX_EVEN;
  time_call("quantise and multiply", call_gemm, LIMIT_NS);
  gemm = product(256, FP4_NVFP4, FP4_NVFP4);
  gemm.b2 = idle_matrix(FP4_NVFP4, 4);
  time_call("gated FP4", call_gemm, LIMIT_NS);
  gemm = product(256, FP4_BF16, FP4_MXFP4);
  gemm.b2 = idle_matrix(FP4_MXFP4, 4);
  gemm.bias.data = idle_address(7);
  gemm.bias2.data = idle_address(8);
  time_call("gated MoE", call_moe, LIMIT_NS);
  time_call("quantise", call_quantize, LIMIT_NS);
  for (int i = 0; i < GROUPS; i++) {
    groups[i] = product(40 + 24 * i, FP4_NVFP4, FP4_NVFP4);
    groups[i].c.data = idle_address(20 + (uintptr_t)i);
  }
  time_call("8 groups", call_grouped, LIMIT_NS + GROUPS * LIMIT_PER_GROUP_NS);
}

int main(void) {
#ifdef __SANITIZE_ADDRESS__
  puts("skipped: a sanitizer's times mean nothing");
  return EXIT_SKIPPED;
#endif
  return test_idle_targets(time_calls);
}
