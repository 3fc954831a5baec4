/* The C back end against results worked out by hand, and the gate against Python's math module. */
#include "tests/core/support/support.h"

#include <math.h>
#include <string.h>

static fp4_device *cpu;

static bool same_bits(const void *one, size_t size, const void *other, size_t other_size) {
  return size == other_size && memcmp(one, other, size) == 0;
}

#define EXPECT_ARRAY(array, type, ...)                                                                                 \
  EXPECT_THAT(same_bits(array, sizeof(array), (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})), "%s is not {%s}", \
              #array, #__VA_ARGS__)

/* Two NVFP4 rows of two blocks. With their scales they are
 *   0.5, 1, 6, -6, 0 ... | 8, 0 ...            (scales 1 and 2)
 *   -0.75, 0 ...         | 0 ... 0, 3 * 2^-9   (scales 0.5 and the least subnormal) */
static const uint8_t nv_codes[2][16] = {{0x21, 0xF7, [8] = 0x06}, {0x0B, [15] = 0x50}};
static const uint8_t nv_scales[2][2] = {{0x38, 0x40}, {0x30, 0x01}};
#define NV_ROWS ((fp4_matrix){.type = FP4_NVFP4, .data = nv_codes, .scales = nv_scales})

/* MXFP4 rows whose first value is 1, 2 and -4, the rest being zero. */
static const uint8_t mx_codes[3][16] = {{0x02}, {0x01}, {0x0E}};
static const uint8_t mx_scales[3] = {127, 129, 127};
#define MX_ROWS ((fp4_matrix){.type = FP4_MXFP4, .data = mx_codes, .scales = mx_scales})

/* bf16 rows whose first value is 3, 5 and 7. */
static const uint16_t tokens[3][32] = {{0x4040}, {0x40A0}, {0x40E0}};
#define TOKEN_ROWS ((fp4_matrix){.type = FP4_BF16, .data = tokens})

static void test_gemm(void) {
  float c[4];
  fp4_gemm_desc gemm = {
      FP4_INIT(gemm), .m = 2, .n = 2, .k = 32, .a = NV_ROWS, .b = NV_ROWS, .c = {.type = FP4_F32, .data = c}};
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, float, 137.25F, -0.375F, -0.375F, 0.5625F + 9 * 0x1p-18F);

  const float bias[4] = {100, NAN, -1, NAN};
  gemm.m = 1;
  gemm.a.global = 4;
  gemm.b.global = -0.25F;
  gemm.b.global_ptr = &(float){2};
  gemm.bias = (fp4_bias){.data = bias, .stride = 8};
  c[2] = c[3] = 9;
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, float, -174.5F, -0.25F, 9, 9);
}

static void test_output_types(void) {
  uint16_t c[2];
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = 1, .n = 2, .k = 32, .a = NV_ROWS, .b = NV_ROWS, .c = {.data = c}};
  gemm.a.type = FP4_TYPE_DEFAULT;
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, uint16_t, 0x584A, 0xB600); /* fp16 by default */
  gemm.b.global = 1000;
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, uint16_t, 0x7C00, 0xDDDC); /* infinity, -375 */
  gemm.b.global = 0;
  gemm.c.type = FP4_BF16;
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, uint16_t, 0x4309, 0xBEC0); /* 137.25 rounds to 137 */
}

static void test_extreme_scales(void) {
  const uint8_t codes[16] = {0x04}; /* 2 */
  const uint8_t b_scales[3] = {0, 1, 255};
  float c[3];
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = 1, .n = 1, .k = 32, .batch = 3, .c = {.type = FP4_F32, .data = c}};
  gemm.a = (fp4_matrix){
      .data = codes, .scales = &(uint8_t){253}, .batch_stride = FP4_BROADCAST, .scale_batch_stride = FP4_BROADCAST};
  gemm.b = (fp4_matrix){.type = FP4_MXFP4, .data = codes, .scales = b_scales, .batch_stride = FP4_BROADCAST};
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT(c[0] == 2 && c[1] == 4 && isnan(c[2]));
}

static void test_quantized_activations(void) {
  float c[3];
  fp4_gemm_desc gemm = {
      FP4_INIT(gemm), .m = 3, .n = 1, .k = 32, .a = TOKEN_ROWS, .b = MX_ROWS, .c = {.type = FP4_F32, .data = c}};
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, float, 3, 5, 7);
  gemm.quantize = FP4_QUANTIZE_MX_FLOOR; /* 5 ties down to 4, and 7 clips */
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, float, 3, 4, 6);
  gemm.quantize = FP4_QUANTIZE_MX_EVEN; /* 7 / 2 ties up to 4 */
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, float, 3, 4, 8);
  /* Under a global scale of 0.5 the scales are 1, 1.625 and 2.25, each code is 6, and b's value is 0.5. */
  gemm.quantize = FP4_QUANTIZE_NVFP4;
  gemm.a.global = 0.5F;
  gemm.b = NV_ROWS;
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, float, 1.5F, 2.4375F, 3.375F);
}

/* The rows' root mean squares, with epsilon, are 1 and 2. */
static void test_norm_and_addend(void) {
  const float rows[2][32] = {{4}, {-8, 4, 4, 4}};
  const float weights[32] = {3};
  float c[2] = {100, 200};
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = 2, .n = 1, .k = 32, .a = {.type = FP4_F32, .data = rows}, .b = MX_ROWS};
  gemm.b.row_globals = &(float){0.5F};
  gemm.norm = (fp4_norm){.weight = weights, .epsilon = 0.5F};
  gemm.c = gemm.addend = (fp4_matrix){.type = FP4_F32, .data = c};
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  EXPECT_ARRAY(c, float, 106, 194);
}

/* The biases alone give x and u, since the activations are zero. */
static float gated(fp4_gate gate, float x, float u) {
  static const uint16_t zeros[32];
  float c;
  fp4_gemm_desc gemm = {FP4_INIT(gemm),
                        .m = 1,
                        .n = 1,
                        .k = 32,
                        .a = {.type = FP4_F16, .data = zeros},
                        .b = MX_ROWS,
                        .b2 = MX_ROWS,
                        .c = {.type = FP4_F32, .data = &c},
                        .bias = {.data = &x},
                        .bias2 = {.data = &u},
                        .gate = gate};
  MUST(fp4_gemm(cpu, &gemm, NULL, &error));
  return c;
}

static bool is_near(float got, double want) {
  return fabs(got - want) <= 1e-6 * fabs(want);
}

static void test_gates(void) {
  const fp4_gate silu = {.activation = FP4_SILU};
  const fp4_gate gelu = {.activation = FP4_GELU_TANH};
  const fp4_gate gpt_oss = {.alpha = 1.702F, .limit = 7, .offset = 1};
  EXPECT(is_near(gated(silu, 1.5F, -2), -2.45272343));
  EXPECT(is_near(gated(silu, -3, 4), -0.569110478));
  EXPECT(is_near(gated(gelu, 1.5F, -2), -2.79914315));
  EXPECT(is_near(gated(gelu, -3, 4), -0.0145495683));
  EXPECT(is_near(gated(gpt_oss, 9, -20), -41.9997188));
  EXPECT(is_near(gated(gpt_oss, -8, 3), -3.90657155e-05));
  EXPECT(is_near(gated(silu, -80, 1), -1.44388111e-33));
  EXPECT(gated((fp4_gate){.activation = FP4_RELU2}, 3, -2) == -18 &&
         gated((fp4_gate){.activation = FP4_RELU2}, -3, 2) == 0);
  EXPECT(gated((fp4_gate){FP4_SILU_THEN_LIMIT, .limit = 3}, 4, -9) == -9);
  EXPECT(is_near(gated((fp4_gate){FP4_SILU_THEN_LIMIT, .limit = 3}, 3.125F, 1), 2.99347585));
  EXPECT(is_near(gated((fp4_gate){FP4_SITU, .limit = 4, .up_limit = 25}, 5, -30), -70.2442544));
  EXPECT(gated(silu, 1e30F, 1) == 1e30F && gated(silu, -1e30F, 1) == 0);
  EXPECT(gated(gelu, 1e30F, 1) == 1e30F && gated(gelu, -1e30F, 1) == 0);
  EXPECT(isnan(gated(gpt_oss, NAN, 1)) && isnan(gated(gpt_oss, 1, NAN)));
}

static void test_grouped(void) {
  float first[3];
  float last[2];
  const fp4_gemm_desc groups[3] = {{FP4_INIT(groups[0]), .m = 1, .n = 3, .k = 32, .a = TOKEN_ROWS, .b = MX_ROWS,
                                    .c = {.type = FP4_F32, .data = first}},
                                   {FP4_INIT(groups[0]), .m = 0, .n = 9, .k = 64, .a = {.type = FP4_BF16},
                                    .b = {.type = FP4_MXFP4}, .c = {.type = FP4_F32}},
                                   {FP4_INIT(groups[0]), .m = 2, .n = 1, .k = 32, .a = TOKEN_ROWS, .b = MX_ROWS,
                                    .c = {.type = FP4_F32, .data = last},
                                    .bias = {.data = &(uint16_t){0x3C00}, .type = FP4_F16}}};
  fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = 3, .groups = groups};
  MUST(fp4_grouped(cpu, &grouped, NULL, &error));
  EXPECT_ARRAY(first, float, 3, 6, -12);
  EXPECT_ARRAY(last, float, 4, 6);
}

static void test_moe(void) {
  const float globals[3] = {10, NAN, 100};
  const float biases[3] = {0.5F, NAN, 0.25F};
  float c[5] = {9, 9, 9, 9, 9};
  fp4_gemm_desc gemm = {FP4_INIT(gemm),
                        .m = 5,
                        .n = 1,
                        .k = 32,
                        .a = TOKEN_ROWS,
                        .b = MX_ROWS,
                        .c = {.type = FP4_F32, .data = c},
                        .bias = {.data = biases}};
  gemm.b.global_ptr = globals;
  fp4_routing routing = {FP4_INIT(routing), .experts = 3, .offsets = (const int32_t[]){-4, 2, 2, 4},
                         .row_index = (const int32_t[]){2, 0, 3, 1, 0}, .a_rows = 3};
  MUST(fp4_moe(cpu, &gemm, &routing, NULL, &error));
  EXPECT_ARRAY(c, float, 70.5F, 30.5F, 0.25F, -1999.75F, 9);
}

static void test_route_and_sum(void) {
  int32_t offsets[5];
  int32_t row_index[6];
  int32_t slots[6];
  fp4_moe_route_desc route = {FP4_INIT(route), 3, 2, 4, (const int32_t[]){3, 0, 4, 3, 0, 1}, offsets, row_index, slots};
  MUST(fp4_moe_route(cpu, &route, NULL, &error));
  EXPECT_ARRAY(offsets, int32_t, 0, 2, 3, 3, 5);
  EXPECT_ARRAY(row_index, int32_t, 0, 2, 2, 0, 1, -1);
  EXPECT_ARRAY(slots, int32_t, 3, 0, -1, 4, 1, 2);

  const float rows[5] = {1, 2, 4, 8, 16};
  float out[3];
  fp4_moe_sum_desc sum = {
      FP4_INIT(sum), 3,  2, 5, 1, slots, (const float[]){0.5F, 3, NAN, 2, -1, 10}, {.type = FP4_F32, .data = rows},
      {.data = out}, {0}};
  MUST(fp4_moe_sum(cpu, &sum, NULL, &error));
  EXPECT_ARRAY(out, float, 7, 32, 38);
  sum.weights = NULL;
  MUST(fp4_moe_sum(cpu, &sum, NULL, &error));
  EXPECT_ARRAY(out, float, 9, 16, 6);

  route = (fp4_moe_route_desc){FP4_INIT(route), .top_k = 2, .experts = 4, .offsets = offsets};
  MUST(fp4_moe_route(cpu, &route, NULL, &error));
  EXPECT_ARRAY(offsets, int32_t, 0, 0, 0, 0, 0);
}

static void test_quantize_and_relayout(void) {
  /* fp16: 6 and the ties 0.25, 0.75, -1.25, 1.75, 2.5, -3.5, 5; -0.1; then a block with an infinity. */
  const uint16_t values[2][16] = {{0x4600, 0x3400, 0x3A00, 0xBD00, 0x3F00, 0x4100, 0xC300, 0x4500, 0xAE66},
                                  {0x3C00, 0xFC00}};
  uint8_t codes[16];
  uint8_t tiled[512];
  memset(tiled, 0xEE, sizeof tiled);
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = 2, .columns = 16, .from = {.type = FP4_F16, .data = values},
                              .to = {.type = FP4_NVFP4, .data = codes, .scales = tiled, .scale_layout = FP4_TILED}};
  convert.to.global = 1;
  MUST(fp4_quantize(cpu, &convert, NULL, &error));
  EXPECT_ARRAY(codes, uint8_t, 0x07, 0xA2, 0x44, 0x6E, 0x08, [15] = 0);
  EXPECT_ARRAY(tiled, uint8_t, 0x38, [16] = 0x7F, [511] = 0);

  uint8_t linear[3] = {9, 9, 9};
  convert.from = (fp4_matrix){.type = FP4_NVFP4, .scales = tiled, .scale_layout = FP4_TILED};
  convert.to = (fp4_matrix){.scales = linear, .scale_row_stride = 2};
  MUST(fp4_relayout(cpu, &convert, NULL, &error));
  EXPECT_ARRAY(linear, uint8_t, 0x38, 9, 0x7F);
}

static void test_dequantize(void) {
  float values[64];
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = 2, .columns = 32, .from = NV_ROWS,
                              .to = {.type = FP4_F32, .data = values}};
  convert.from.global = 4;
  convert.from.global_ptr = &(float){0.5F};
  MUST(fp4_host_dequantize(&convert, &error));
  EXPECT_ARRAY(values, float, 1, 2, 12, -12, [16] = 16, [32] = -1.5F, [63] = 6 * 0x1p-9F);
  convert =
      (fp4_convert_desc){FP4_INIT(convert), .rows = 1, .columns = 32, .batch = 2, .from = NV_ROWS, .to = convert.to};
  convert.from.scales = (const uint8_t[]){0xB8, 0xC0, 0xB0, 0x81}; /* the same, with signs */
  convert.from.global_ptr = (const float[]){1, 10};
  convert.from.global_stride = sizeof(float);
  convert.from.row_globals = (const float[]){2, 1};
  MUST(fp4_host_dequantize(&convert, &error));
  EXPECT_ARRAY(values, float, 1, 2, 12, -12, [16] = 16, [32] = -7.5F, [63] = 30 * 0x1p-9F);
}

static void test_gguf(void) {
  const uint8_t mx_blocks[2][17] = {{130, 0xA1, 0xB2, [16] = 0xC3}, {99}};
  uint8_t codes[32];
  uint8_t two_scales[2];
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = 2, .columns = 32, .from = {.data = mx_blocks},
                              .to = {.type = FP4_MXFP4, .data = codes, .scales = two_scales}};
  MUST(fp4_host_from_gguf(&convert, &error));
  EXPECT_ARRAY(codes, uint8_t, 0x21, [7] = 0x30, [8] = 0xBA, [15] = 0xC0, [31] = 0);
  EXPECT_ARRAY(two_scales, uint8_t, 130, 99);

  const uint8_t nv_block[36] = {0x38, 0x39, 0x7F, 0x3B, 0xA1, 0xB2, [35] = 0xC3};
  uint8_t four_scales[4];
  convert = (fp4_convert_desc){FP4_INIT(convert), .rows = 1, .columns = 64, .from = {.data = nv_block},
                               .to = {.type = FP4_NVFP4, .data = codes, .scales = four_scales}};
  MUST(fp4_host_from_gguf(&convert, &error));
  EXPECT_ARRAY(codes, uint8_t, 0x21, [4] = 0xBA, [27] = 0x30, [31] = 0xC0);
  EXPECT_ARRAY(four_scales, uint8_t, 0x38, 0x39, 0, 0x3B);
}

static void test_scale_report(void) {
  const uint8_t scales[2][2][3] = {{{1, 2, 0x7F}, {3, 0x7E, 0xFF}}, {{0, 0x80, 0x7F}, {0x7F, 0xFF, 0x7F}}};
  fp4_matrix matrix = {.type = FP4_NVFP4, .scales = scales, .scale_row_stride = 3}; /* each third byte is padding */
  fp4_scale_report report = {FP4_INIT(report)};
  MUST(fp4_host_check_scales(&matrix, 2, 32, 1, &report, &error));
  EXPECT(!report.nan_count && !report.negative_count && report.first_row == -1 && !report.bad_global);
  MUST(fp4_host_check_scales(&matrix, 2, 32, 2, &report, &error));
  EXPECT(report.nan_count == 2 && report.negative_count == 1);
  EXPECT(report.first_batch == 1 && report.first_row == 0 && report.first_block == 1);
  matrix.type = FP4_MXFP4;
  matrix.global_stride = FP4_BROADCAST;
  const float bad_globals[] = {0, 1e-40F, INFINITY, NAN};
  for (int i = 0; i < COUNT_OF(bad_globals); i++) {
    matrix.global_ptr = &bad_globals[i];
    MUST(fp4_host_check_scales(&matrix, 2, 64, 2, &report, &error));
    EXPECT(report.nan_count == 1 && report.negative_count == 0 && report.bad_global == 1);
  }
}

int main(void) {
  cpu = open_device("cpu");
  test_gemm();
  test_output_types();
  test_extreme_scales();
  test_quantized_activations();
  test_norm_and_addend();
  test_gates();
  test_grouped();
  test_moe();
  test_route_and_sum();
  test_quantize_and_relayout();
  test_dequantize();
  test_gguf();
  test_scale_report();
  close_device(cpu);
  return finish_expectations();
}
