/* usage: defaults DEVICE
 * Products whose right value is known, where a careless default or kernel gives another: on the library's choice and on
 * every kernel that takes them. The base case is ones times weights of 1, which gives k. */
#include "api/layouts.h"
#include "api/numbers.h"
#include "tests/core/support/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 32, ONE_AND_ONE = 0x22, UNIT_SCALE = 0x38, MOST_BUFFERS = 16 };

static fp4_device *device;
static void *buffers[MOST_BUFFERS];
static int buffer_count;

static void *copy_of(const void *host, size_t bytes) {
  void **copy = &buffers[buffer_count++];
  MUST(fp4_alloc(device, bytes, copy, &error));
  if (host)
    MUST(fp4_upload(device, *copy, host, bytes, NULL, &error));
  return *copy;
}

static void free_buffers(void) {
  while (buffer_count)
    MUST(fp4_free(device, buffers[--buffer_count], &error));
}

static void *filled(int byte, int64_t count) {
  void *host = memset(allocate((size_t)count), byte, (size_t)count);
  void *copy = copy_of(host, (size_t)count);
  free(host);
  return copy;
}

static fp4_matrix fp4_ones(fp4_type type, int64_t rows, int64_t k, int scale_byte) {
  return (fp4_matrix){.type = type,
                      .data = filled(ONE_AND_ONE, rows * k / 2),
                      .scales = filled(scale_byte, rows * fp4_block_count(type, k))};
}

/* Each row is `first`, then `early` up to its middle, then `late`. */
static fp4_matrix rows_of(fp4_type type, int64_t rows, int64_t k, float first, float early, float late) {
  size_t bytes = fp4_data_size(type, rows, k);
  uint8_t *host = allocate(bytes);
  for (int64_t at = 0; at < rows * k; at++)
    fp4_store_float(type, host + at * fp4_element_size(type), at % k == 0 ? first : (at % k < k / 2 ? early : late));
  fp4_matrix made = {.type = type, .data = copy_of(host, bytes)};
  free(host);
  return made;
}

static fp4_gemm_desc base_case(int64_t m, int64_t k, fp4_type type, float value) {
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = m, .n = N, .k = k, .b = fp4_ones(FP4_NVFP4, N, k, UNIT_SCALE)};
  gemm.a = fp4_is_packed(type) ? fp4_ones(type, m, k, UNIT_SCALE) : rows_of(type, m, k, value, value, value);
  return gemm;
}

/* `wanted` has a value for each batch entry or expert, which have equal shares of c. */
static bool try_kernel(const char *what, fp4_gemm_desc gemm, const fp4_routing *routing, const double *wanted,
                       double slack) {
  fp4_plan plan = {FP4_INIT(plan)};
  int64_t entries = routing ? routing->experts : most_of(gemm.batch, 1);
  int64_t count = gemm.m * gemm.n * most_of(gemm.batch, 1);
  gemm.c = (fp4_matrix){.type = FP4_F32};
  if (routing ? fp4_moe_plan(device, &gemm, routing, &plan, NULL) : fp4_gemm_plan(device, &gemm, &plan, NULL))
    return false;
  gemm.c.data = filled(0xFF, 4 * count);
  gemm.workspace = copy_of(NULL, plan.workspace_size);
  gemm.workspace_size = plan.workspace_size;
  MUST(routing ? fp4_moe(device, &gemm, routing, NULL, &error) : fp4_gemm(device, &gemm, NULL, &error));
  float *got = allocate(4 * (size_t)count);
  MUST(fp4_download(device, got, gemm.c.data, 4 * (size_t)count, NULL, &error));
  int64_t at = 0;
  while (at < count - 1 && fabs(got[at] - wanted[at * entries / count]) <= slack)
    at++;
  double want = wanted[at * entries / count];
  EXPECT_THAT(fabs(got[at] - want) <= slack, "%s: %s gives %.9g for %.9g, with m %lld, k %lld and types %d x %d", what,
              plan.kernel, got[at], want, (long long)gemm.m, (long long)gemm.k, (int)gemm.a.type, (int)gemm.b.type);
  free(got);
  for (int i = 0; i < 2; i++)
    MUST(fp4_free(device, buffers[--buffer_count], &error));
  return true;
}

static void expect_chosen(const char *what, fp4_gemm_desc gemm, const fp4_routing *routing, const double *wanted,
                          double slack) {
  EXPECT_THAT(try_kernel(what, gemm, routing, wanted, slack), "%s: refused", what);
}

static void expect_everywhere(const char *what, fp4_gemm_desc gemm, double want, double slack) {
  expect_chosen(what, gemm, NULL, &want, slack);
  for (size_t i = 0; (gemm.kernel = fp4_kernel_name(device, i)); i++)
    try_kernel(what, gemm, NULL, &want, slack);
  free_buffers();
}

static void test_derived_scales(void) {
  static const float values[] = {0.005F, 1e4F, 0, 0x1p-100F, 0x1p100F};
  static const float dead[] = {0, -1, INFINITY, NAN};
  for (int i = 0; i < COUNT_OF(values); i++) {
    double want = 32.0 * fp4_bf16_to_float(fp4_float_to_bf16(values[i]));
    fp4_gemm_desc gemm = base_case(1, 32, FP4_BF16, values[i]);
    gemm.quantize = FP4_QUANTIZE_NVFP4;
    expect_chosen("no input scale", gemm, NULL, &want, 1e-6 * want);
    gemm.a.global_ptr = copy_of(&dead[i % COUNT_OF(dead)], sizeof *dead);
    expect_everywhere("a dead input scale", gemm, want, 1e-6 * want);
  }
}

/* Two matrices of ones, with the global scales 1 and 10. */
static void test_one_view_in_every_call(void) {
  fp4_gemm_desc gemm = base_case(2, 32, FP4_BF16, 1);
  fp4_routing routing = {FP4_INIT(routing), .experts = 2, .offsets = copy_of((int32_t[]){0, 1, 2}, 12)};
  gemm.b = fp4_ones(FP4_NVFP4, 2L * N, 32, UNIT_SCALE);
  gemm.b.global_ptr = copy_of((float[]){1, 10}, 8);
  expect_chosen("experts' scales by default", gemm, &routing, (double[]){32, 320}, 0);
  for (int each = 0; each < 2; each++) {
    gemm.b.global_stride = each ? 4 : FP4_BROADCAST;
    const double wanted[] = {32, each ? 320 : 32};
    expect_chosen("experts' scales", gemm, &routing, wanted, 0);
    fp4_gemm_desc batched = gemm;
    batched.m = 1;
    batched.batch = 2;
    expect_chosen("a batch's scales", batched, NULL, wanted, 0);
  }
  /* Sixties are exact under either scale. */
  fp4_convert_desc convert = {FP4_INIT(convert), N, 32, 2, rows_of(FP4_F32, 2L * N, 32, 60, 60, 60), .to = gemm.b};
  MUST(fp4_quantize(device, &convert, NULL, &error));
  expect_chosen("quantised experts", gemm, &routing, (double[]){1920, 1920}, 0);
  free_buffers();
}

static void test_computed_globals(void) {
  static const float values[] = {0.005F, 1e4F, 0};
  for (int i = 0; i < COUNT_OF(values); i++) {
    fp4_gemm_desc gemm = base_case(1, 32, FP4_BF16, 1);
    gemm.b.global_ptr = filled(0xFF, 4);
    fp4_convert_desc convert = {FP4_INIT(convert), N, 32, .to = gemm.b, .flags = FP4_COMPUTE_GLOBAL};
    convert.from = rows_of(FP4_F32, N, 32, values[i], values[i], values[i]);
    MUST(fp4_quantize(device, &convert, NULL, &error));
    expect_chosen("a computed global scale", gemm, NULL, &(double){32.0 * values[i]}, 3.2e-5 * values[i]);
    free_buffers();
  }
}

static void test_signed_scales(void) {
  static const fp4_type types[] = {FP4_NVFP4, FP4_F16, FP4_BF16};
  for (int i = 0; i < COUNT_OF(types); i++) {
    fp4_gemm_desc gemm = base_case(8, 256, types[i], 1);
    gemm.b = fp4_ones(FP4_NVFP4, N, gemm.k, UNIT_SCALE | 0x80);
    expect_everywhere("signs in the weights' scales", gemm, 256, 0);
  }
  fp4_gemm_desc gemm = base_case(8, 256, FP4_NVFP4, 1);
  gemm.a = fp4_ones(FP4_NVFP4, gemm.m, gemm.k, UNIT_SCALE | 0x80);
  expect_everywhere("signs in the activations' scales", gemm, 256, 0);
}

static void test_far_globals(void) {
  static const int powers[] = {122, 127, -122, -126};
  for (int i = 0; i < 2 * COUNT_OF(powers); i++) {
    int power = powers[i / 2];
    int a_power = power > 0 ? -100 : 100;
    fp4_gemm_desc gemm = base_case(8, 256, FP4_BF16, ldexpf(1, a_power));
    if (i % 2)
      gemm.b = fp4_ones(FP4_MXFP4, N, gemm.k, 127);
    float global = ldexpf(1.5F, power);
    if (i / 2 % 2)
      gemm.b.global_ptr = copy_of(&global, sizeof global);
    else
      gemm.b.global = global;
    expect_everywhere("a far global scale", gemm, ldexp(1.5 * 256, power + a_power), 0);
  }
  for (fp4_type type = FP4_NVFP4; type <= FP4_F16; type += FP4_F16 - FP4_NVFP4) {
    fp4_gemm_desc gemm = base_case(8, 256, type, 1);
    gemm.b = fp4_ones(FP4_NVFP4, N, gemm.k, 0x01); /* 2^-9 */
    gemm.b.global = 0x1p127F;
    expect_everywhere("the largest global scale", gemm, 0x1p126, 0);
  }
}

/* Tensor cores cut each term off below the running sum's last bits, so the errors of terms of one sign add up. */
static void test_long_sums(void) {
  enum { K = 28672 };
  const float third = fp4_bf16_to_float(fp4_float_to_bf16(1.0F / 3));
  const float rows[][3] = {{third, third, third}, {third, third, -third}, {1, 0x1.FEp-26F, 0x1.FEp-26F}};
  for (int i = 0; i < COUNT_OF(rows); i++) {
    fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = 1, .n = 16, .k = K, .b = fp4_ones(FP4_NVFP4, 16, K, UNIT_SCALE + 7)};
    gemm.a = rows_of(FP4_BF16, 1, K, rows[i][0], rows[i][1], rows[i][2]);
    double early = rows[i][0] + (0.5 * K - 1) * rows[i][1];
    double late = 0.5 * K * rows[i][2];
    double want = 1.875 * (early + late);
    double slack = 0x1p-14 * fabs(want) + (0x1p-17 + K * 0x1p-23) * 1.875 * (early + fabs(late));
    gemm.flags = FP4_BATCH_INVARIANT; /* which keeps the sum in fewer pieces */
    expect_chosen("a long sum", gemm, NULL, &want, slack);
    gemm.flags = 0;
    expect_chosen("a long sum", gemm, NULL, &want, slack);
    free_buffers();
  }
}

int main(int argc, char **argv) {
  if (argc != 2)
    die("usage: defaults DEVICE");
  device = open_device(argv[1]);
  test_derived_scales();
  test_one_view_in_every_call();
  test_computed_globals();
  test_signed_scales();
  test_far_globals();
  test_long_sums();
  close_device(device);
  return finish_expectations();
}
