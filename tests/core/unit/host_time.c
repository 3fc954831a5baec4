/* usage: host_time [--once]
 * A benchmark of a compute call's own host time, through a resolver whose CUDA driver does nothing. It fails only if a
 * call is refused or takes too many launches, and with --once it does no more than check that. */
#define _POSIX_C_SOURCE 200809L
#include "tests/core/support/idle_driver.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define GROUPS 8
/* The best of many short rounds counts, since a busy neighbour can halve a core's speed. */
#define CALLS_PER_ROUND 50
#define NS_PER_CASE 2e8

static bool is_timed;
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

static fp4_status call_layer(fp4_error *error) {
  fp4_layer_desc layer = {FP4_INIT(layer),
                          .m = 8,
                          .n = 768,
                          .k = 2048,
                          .a = gemm.a,
                          .b = gemm.b,
                          .b2 = gemm.b2,
                          .down = idle_matrix(gemm.b.type, 5),
                          .c = gemm.c,
                          .workspace = gemm.workspace,
                          .workspace_size = gemm.workspace_size};
  fp4_router router = {FP4_INIT(router), .experts = 128, .top_k = 8, .choices = idle_address(6)};
  return fp4_layer(idle.device, &layer, &router, NULL, error);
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

static void time_call(const char *name, fp4_status (*call)(fp4_error *)) {
  gemm.workspace = idle_address(9);
  gemm.workspace_size = (size_t)1 << 30;
  idle.launches = 0;
  MUST(call(&error));
  EXPECT_THAT(idle.launches >= 1 && idle.launches <= (call == call_layer ? 6 : 3), "sm_%d, %s: %ld launches",
              idle.capability, name, idle.launches);
  if (!is_timed)
    return;
  double best = 1e9;
  double began = now_ns();
  while (now_ns() - began < NS_PER_CASE) {
    double start = now_ns();
    for (int i = 0; i < CALLS_PER_ROUND; i++)
      call(NULL);
    double each = (now_ns() - start) / CALLS_PER_ROUND;
    best = each < best ? each : best;
  }
  printf("sm_%-3d %-24s %5.0f ns\n", idle.capability, name, best);
}

static void time_calls(void) {
  gemm = product(1, FP4_BF16, FP4_NVFP4);
  time_call("decode", call_gemm);
  gemm = product(24, FP4_BF16, FP4_NVFP4);
  time_call("small batch", call_gemm);
  gemm = product(48, FP4_BF16, FP4_NVFP4);
  time_call("between families", call_gemm);
  gemm = product(512, FP4_BF16, FP4_MXFP4);
  time_call("prefill", call_gemm);
  gemm.quantize = FP4_QUANTIZE_MX_EVEN;
  time_call("quantise and multiply", call_gemm);
  gemm = product(512, FP4_BF16, FP4_BF16);
  time_call("bf16 weights", call_gemm);
  gemm = product(256, FP4_NVFP4, FP4_NVFP4);
  gemm.b2 = idle_matrix(FP4_NVFP4, 4);
  time_call("gated FP4", call_gemm);
  gemm = product(256, FP4_BF16, FP4_MXFP4);
  gemm.b2 = idle_matrix(FP4_MXFP4, 4);
  gemm.bias.data = idle_address(7);
  gemm.bias2.data = idle_address(8);
  time_call("gated MoE", call_moe);
  time_call("MoE layer", call_layer);
  time_call("quantise", call_quantize);
  for (int i = 0; i < GROUPS; i++) {
    groups[i] = product(40 + 24 * i, FP4_NVFP4, FP4_NVFP4);
    groups[i].c.data = idle_address(20 + (uintptr_t)i);
  }
  time_call("8 groups", call_grouped);
}

int main(int count, char **words) {
  is_timed = count == 1;
  if (!is_timed && (count > 2 || strcmp(words[1], "--once") != 0))
    die("usage: host_time [--once]");
  return test_idle_targets(time_calls);
}
