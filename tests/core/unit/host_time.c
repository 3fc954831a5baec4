/* A compute call's own host time, measured through a resolver whose CUDA driver does nothing. */
#define _POSIX_C_SOURCE 200809L
#include "tests/core/support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LIMIT_NS 1000
#define LIMIT_PER_GROUP_NS 400 /* a grouped call reads and checks a whole descriptor for each */
#define GROUPS 8
/* The best of many short rounds is little affected by other work on the machine. A slow call gets more of them. */
#define CALLS_PER_ROUND 50
#define LEAST_ROUNDS 50
#define MOST_ROUNDS 10000

/* ---- The driver ---- */

static int capability;
static long launches;

static int succeed(void) {
  return 0;
}

static int count_launch(void) {
  launches++;
  return 0;
}

static int give_version(int *version) {
  *version = 13000;
  return 0;
}

static int give_one(int *count) {
  *count = 1;
  return 0;
}

static int give_handle(void **handle) {
  *handle = &capability;
  return 0;
}

/* The library has its own values for the attributes that this leaves at zero. */
static int give_attribute(int *value, int attribute) {
  enum { SM_COUNT = 16, MAJOR = 75, MINOR = 76 };
  if (attribute == MAJOR || attribute == MINOR)
    *value = attribute == MAJOR ? capability / 10 : capability % 10;
  else
    *value = attribute == SM_COUNT ? 132 : 0;
  return 0;
}

typedef void any_function(void);

static void *resolve_idle(void *user, const char *symbol) {
  static const struct {
    const char *symbol;
    any_function *function;
  } special[] = {
      {"cuDriverGetVersion", (any_function *)give_version},     {"cuDeviceGetCount", (any_function *)give_one},
      {"cuDeviceGetAttribute", (any_function *)give_attribute}, {"cuCtxGetCurrent", (any_function *)give_handle},
      {"cuModuleLoadData", (any_function *)give_handle},        {"cuModuleGetFunction", (any_function *)give_handle},
      {"cuLaunchKernelEx", (any_function *)count_launch}};
  (void)user;
  any_function *function = (any_function *)succeed;
  for (int i = 0; i < COUNT_OF(special); i++)
    if (strcmp(symbol, special[i].symbol) == 0)
      function = special[i].function;
  void *address;
  memcpy(&address, &function, sizeof address);
  return address;
}

/* ---- The calls. Nothing reads their addresses ---- */

static fp4_device *device;
static fp4_gemm_desc gemm, groups[GROUPS];

static void *address(uintptr_t index) {
  return (void *)(index << 32);
}

static fp4_matrix matrix(fp4_type type, uintptr_t index) {
  bool packed = type == FP4_NVFP4 || type == FP4_MXFP4;
  return (fp4_matrix){.type = type, .data = address(index), .scales = packed ? address(index + 10) : NULL};
}

static fp4_gemm_desc product(int64_t m, fp4_type a_type, fp4_type b_type) {
  return (fp4_gemm_desc){
      FP4_INIT(fp4_gemm_desc), .m = m, .n = 4096, .k = 7168, .a = matrix(a_type, 1), .b = matrix(b_type, 2),
      .c = matrix(FP4_BF16, 3)};
}

static fp4_status call_gemm(fp4_error *error) {
  return fp4_gemm(device, &gemm, NULL, error);
}

static fp4_status call_moe(fp4_error *error) {
  fp4_routing routing = {FP4_INIT(routing), .experts = 32, .offsets = address(5), .row_index = address(6),
                         .a_rows = 64};
  return fp4_moe(device, &gemm, &routing, NULL, error);
}

static fp4_status call_grouped(fp4_error *error) {
  fp4_grouped_desc grouped = {FP4_INIT(grouped), GROUPS, groups, gemm.workspace, gemm.workspace_size, NULL};
  return fp4_grouped(device, &grouped, NULL, error);
}

static fp4_status call_quantize(fp4_error *error) {
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = 256, .columns = 4096, .from = matrix(FP4_BF16, 1),
                              .to = matrix(FP4_NVFP4, 2)};
  return fp4_quantize(device, &convert, NULL, error);
}

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

static void time_call(const char *name, fp4_status (*call)(fp4_error *), double limit_ns) {
  gemm.workspace = address(9);
  gemm.workspace_size = (size_t)1 << 30;
  launches = 0;
  MUST(call(&error));
  EXPECT_THAT(launches >= 1 && launches <= 3, "sm_%d, %s: %ld launches", capability, name, launches);
  double best = 1e9;
  for (int round = 0; round < (best < limit_ns ? LEAST_ROUNDS : MOST_ROUNDS); round++) {
    double start = now_ns();
    for (int i = 0; i < CALLS_PER_ROUND; i++)
      call(NULL);
    double each = (now_ns() - start) / CALLS_PER_ROUND;
    best = each < best ? each : best;
  }
  printf("sm_%-3d %-24s %5.0f ns\n", capability, name, best);
  EXPECT_THAT(best < limit_ns, "sm_%d, %s: %.0f ns; the limit is %.0f", capability, name, best, limit_ns);
}

static void time_calls(void) {
  gemm = product(1, FP4_BF16, FP4_NVFP4);
  time_call("decode", call_gemm, LIMIT_NS);
  gemm = product(512, FP4_BF16, FP4_MXFP4);
  time_call("prefill", call_gemm, LIMIT_NS);
  gemm.quantize = FP4_QUANTIZE_MX_EVEN;
  time_call("quantise and multiply", call_gemm, LIMIT_NS);
  gemm = product(256, FP4_NVFP4, FP4_NVFP4);
  gemm.b2 = matrix(FP4_NVFP4, 4);
  time_call("gated FP4", call_gemm, LIMIT_NS);
  gemm = product(256, FP4_BF16, FP4_MXFP4);
  gemm.b2 = matrix(FP4_MXFP4, 4);
  gemm.bias.data = address(7);
  gemm.bias2.data = address(8);
  time_call("gated MoE", call_moe, LIMIT_NS);
  time_call("quantise", call_quantize, LIMIT_NS);
  for (int i = 0; i < GROUPS; i++)
    groups[i] = product(40 + 24 * i, FP4_NVFP4, FP4_NVFP4);
  time_call("8 groups", call_grouped, LIMIT_NS + GROUPS * LIMIT_PER_GROUP_NS);
}

int main(void) {
#ifdef __SANITIZE_ADDRESS__
  puts("skipped: a sanitizer's times mean nothing");
  return EXIT_SKIPPED;
#endif
  static const int capabilities[] = {80, 90, 100, 120};
  int opened = 0;
  device = allocate(fp4_device_size());
  for (int i = 0; i < COUNT_OF(capabilities); i++) {
    capability = capabilities[i];
    fp4_device_desc desc = {FP4_INIT(desc), .backend = FP4_CUDA, .resolve = resolve_idle};
    fp4_error error;
    if (fp4_open(device, fp4_device_size(), &desc, &error) == FP4_OK) {
      opened++;
      time_calls();
      fp4_close(device);
    } else if (error.status != FP4_ERROR_TARGET_LEFT_OUT) {
      die("%s", error.message);
    }
  }
  free(device);
  if (opened)
    return finish_expectations();
  puts("skipped: no NVIDIA target is built");
  return EXIT_SKIPPED;
}
