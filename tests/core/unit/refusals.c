/* Each way to get a call wrong gives FP4_ERROR_ARGUMENT and a sentence that names the cause, and writes nothing. */
#include "tests/core/support/support.h"

#include <math.h>
#include <string.h>

#define HUGE_STRIDE ((int64_t)1 << 62)

static fp4_device *cpu;
static _Alignas(16) const uint8_t in[8192];
static _Alignas(16) uint8_t out[8192];

/* Valid descriptors, which each case spoils in one way. */
static fp4_gemm_desc gemm, groups[2];
static fp4_grouped_desc grouped;
static fp4_routing routing;
static fp4_convert_desc convert;
static fp4_moe_route_desc route;
static fp4_moe_sum_desc sum;
static fp4_layer_desc layer;
static fp4_router router;

static const fp4_matrix packed_in = {.type = FP4_MXFP4, .data = in, .scales = in + 4096};
static const fp4_matrix packed_out = {.type = FP4_MXFP4, .data = out, .scales = out + 4096};
static const fp4_matrix half_in = {.type = FP4_BF16, .data = in};
static const fp4_matrix half_out = {.type = FP4_BF16, .data = out};
static const float floats_in[64];

typedef fp4_status call_under_test(fp4_error *error);

static fp4_status call_gemm(fp4_error *error) {
  return fp4_gemm(cpu, &gemm, NULL, error);
}

static fp4_status call_grouped(fp4_error *error) {
  return fp4_grouped(cpu, &grouped, NULL, error);
}

static fp4_status call_moe(fp4_error *error) {
  return fp4_moe(cpu, &gemm, &routing, NULL, error);
}

static fp4_status call_layer(fp4_error *error) {
  return fp4_layer(cpu, &layer, &router, NULL, error);
}

static fp4_status call_route(fp4_error *error) {
  return fp4_moe_route(cpu, &route, NULL, error);
}

static fp4_status call_sum(fp4_error *error) {
  return fp4_moe_sum(cpu, &sum, NULL, error);
}

static fp4_status call_quantize(fp4_error *error) {
  return fp4_quantize(cpu, &convert, NULL, error);
}

static fp4_status call_relayout(fp4_error *error) {
  return fp4_relayout(cpu, &convert, NULL, error);
}

static fp4_status call_dequantize(fp4_error *error) {
  return fp4_host_dequantize(&convert, error);
}

static fp4_status call_gguf(fp4_error *error) {
  return fp4_host_from_gguf(&convert, error);
}

static void reset(call_under_test *call) {
  static const int32_t offsets[3] = {0, 1, 4};
  int32_t *words = (int32_t *)(void *)out;
  gemm = (fp4_gemm_desc){FP4_INIT(gemm), .m = 4, .n = 16, .k = 64, .a = half_in, .b = packed_in, .c = half_out};
  groups[0] = groups[1] = gemm;
  groups[1].c.data = out + 1024;
  grouped = (fp4_grouped_desc){FP4_INIT(grouped), .count = 2, .groups = groups};
  routing = (fp4_routing){FP4_INIT(routing), .experts = 2, .offsets = offsets};
  route = (fp4_moe_route_desc){FP4_INIT(route), 1, 2, 2, offsets, words, words + 8, words + 16};
  sum = (fp4_moe_sum_desc){FP4_INIT(sum), 1, 2, 2, 8, offsets, NULL, half_in, half_out, {0}};
  convert = (fp4_convert_desc){FP4_INIT(convert), .rows = 16, .columns = 64, .from = packed_in, .to = packed_out};
  layer = (fp4_layer_desc){FP4_INIT(layer),
                           .m = 4,
                           .n = 32,
                           .k = 64,
                           .a = half_in,
                           .b = packed_in,
                           .down = packed_in,
                           .c = half_out,
                           .workspace = out + 4096,
                           .workspace_size = 4096};
  router = (fp4_router){FP4_INIT(router), .experts = 4, .top_k = 2, .logits = floats_in};
  if (call == call_quantize)
    convert.from = half_in;
  if (call == call_dequantize)
    convert.to = half_out;
  if (call == call_gguf)
    convert.from.scales = NULL;
  EXPECT(call(NULL) == FP4_OK);
  memset(out, 0xEE, sizeof out);
}

static void expect_refusal(int line, call_under_test *call, const char *sentence) {
  fp4_error error = {0};
  bool refused =
      call(&error) == FP4_ERROR_ARGUMENT && error.status == FP4_ERROR_ARGUMENT && call(NULL) == FP4_ERROR_ARGUMENT;
  expect_at(refused && strstr(error.message, sentence), __FILE__, line, "wanted '%s', got '%s'", sentence,
            error.message);
  expect_at(out[0] == 0xEE && !memcmp(out, out + 1, sizeof out - 1), __FILE__, line, "a refused call wrote");
}

#define REFUSED(call, sentence, ...) (reset(call), (__VA_ARGS__), expect_refusal(__LINE__, call, sentence))
#define GEMM(...) REFUSED(call_gemm, __VA_ARGS__)
#define LAYER(...) REFUSED(call_layer, __VA_ARGS__)
#define GATED(sentence, ...) REFUSED(call_gemm, sentence, gemm.b2 = packed_in, __VA_ARGS__)

static void test_sizes_and_types(void) {
  GEMM("gemm.size is 0; set it to the structure's size", gemm.size = 0);
  GEMM("gemm.size is 100", gemm.size = 100);
  GEMM("gemm.size is 1048576", gemm.size = 1 << 20);
  GEMM("m is -1; it must be from 0 to 2147483647", gemm.m = -1);
  GEMM("m is 2147483648", gemm.m = 1LL << 31);
  GEMM("n is 0; it must be from 1", gemm.n = 0);
  GEMM("k is 0", gemm.k = 0);
  GEMM("k is 48; with FP4_MXFP4 it must be a multiple of 32", gemm.k = 48);
  GEMM("k is 24; with FP4_NVFP4 it must be a multiple of 16", gemm.k = 24, gemm.b.type = FP4_NVFP4);
  GEMM("batch is -2", gemm.batch = -2);
  GEMM("flags has the unknown bits 0x10", gemm.flags = 0x11);
  GEMM("b.type is 0 (not set); it must be FP4_NVFP4, FP4_MXFP4, FP4_FP8,", gemm.b.type = FP4_TYPE_DEFAULT);
  GEMM("b.type is 5 (FP4_F32)", gemm.b.type = FP4_F32);
  GEMM("b.type is 77 (unknown)", gemm.b.type = (fp4_type)77);
  GEMM("a.type is 1 (FP4_NVFP4); where b.type is FP4_MXFP4 it must be that,", gemm.a.type = FP4_NVFP4);
  GEMM("a.type is 2 (FP4_MXFP4); where b.type is FP4_MXFP8", gemm.a = packed_in, gemm.b.type = FP4_MXFP8);
  GEMM("a.type is 3 (FP4_F16); where b.type is FP4_BF16", gemm.a.type = FP4_F16, gemm.b = half_in);
  GEMM("a.type is 4 (FP4_BF16); where b.type is FP4_F16", gemm.b = half_in, gemm.b.type = FP4_F16);
  GEMM("k is 24; with FP4_BF16 it must be a multiple of 16", gemm.k = 24, gemm.b = half_in);
  GEMM("k is 48; with FP4_MXFP8", gemm.k = 48, gemm.a = packed_in, gemm.a.type = FP4_MXFP8, gemm.b = half_in);
  GEMM("b is FP4_FP8, which has no scales", gemm.b.type = FP4_FP8);
  GEMM("b.scales is NULL", gemm.b = half_in, gemm.b.type = FP4_MXFP8);
  GEMM("b.scale_layout is 2", gemm.b.type = FP4_MXFP8, gemm.b.scale_layout = FP4_AITER);
  GEMM("quantize is set, but b.type is FP4_MXFP8", gemm.b.type = FP4_MXFP8, gemm.quantize = FP4_QUANTIZE_MX_EVEN);
  GEMM("quantize is set, but a.type is FP4_FP8", gemm.a.type = FP4_FP8, gemm.quantize = FP4_QUANTIZE_MX_EVEN);
  GEMM("no default where a.type is FP4_FP8", gemm.a.type = FP4_FP8, gemm.c.type = FP4_TYPE_DEFAULT);
  LAYER("down.type is FP4_F16, but where a.type is FP4_BF16", layer.down = half_in, layer.down.type = FP4_F16);
  GEMM("c.type is not set, and has no default where a.type is FP4_BF16", gemm.c.type = FP4_TYPE_DEFAULT);
  GEMM("c.type is not set", gemm.a.type = FP4_F32, gemm.c.type = FP4_TYPE_DEFAULT);
  GEMM("c.type is 2 (FP4_MXFP4); it must be FP4_F16, FP4_BF16 or FP4_F32", gemm.c.type = FP4_MXFP4);
  GEMM("quantize is set, but a.type is FP4_MXFP4", gemm.a = packed_in, gemm.quantize = FP4_QUANTIZE_MX_EVEN);
  GEMM("quantize is 1; FP4_MXFP4 takes", gemm.quantize = FP4_QUANTIZE_NVFP4);
  GEMM("quantize is 9; FP4_NVFP4 takes", gemm.b.type = FP4_NVFP4, gemm.quantize = (fp4_quantizer)9);
}

static void test_views(void) {
  GEMM("a.data is NULL", gemm.a.data = NULL);
  GEMM("b.scales is NULL", gemm.b.scales = NULL);
  GEMM("c.data is NULL", gemm.c.data = NULL);
  GEMM("c.data overlaps a.data", gemm.a.data = out);
  GEMM("a.data is not aligned to 2 bytes", gemm.a.data = in + 1);
  GEMM("c.data is not aligned to 4 bytes", gemm.c.type = FP4_F32, gemm.c.data = out + 2);
  GEMM("a is FP4_BF16, which has no scales", gemm.a.scales = in);
  GEMM("c is FP4_BF16, which has no scales", gemm.c.scale_layout = FP4_TILED);
  GEMM("a.row_stride is 64, but a row takes 128 bytes", gemm.a.row_stride = 64);
  GEMM("b.row_stride is -32", gemm.b.row_stride = -32);
  GEMM("b.scale_row_stride is 1, but a row takes 2 bytes", gemm.b.scale_row_stride = 1);
  GEMM("c.row_stride is 33; it must be a multiple of 2 bytes", gemm.c.row_stride = 33);
  GEMM("a.batch_stride is 1025; it must be a multiple of 2", gemm.a.batch_stride = 1025);
  GEMM("b.scale_batch_stride is -2; the only negative one is FP4_BROADCAST", gemm.b.scale_batch_stride = -2);
  GEMM("c.batch_stride is -1, so the matrices written would overlap", gemm.batch = 2,
       gemm.c.batch_stride = FP4_BROADCAST);
  GEMM("c.batch_stride is 126, so", gemm.batch = 2, gemm.c.batch_stride = 126);
  GEMM("c.batch_stride is 32, so", gemm.batch = 3, gemm.c.batch_stride = 32, gemm.c.row_stride = 64);
  GEMM("b is too large: 16 rows with a row_stride of 4611686018427387904", gemm.b.row_stride = HUGE_STRIDE);
  GEMM("a is too large: 4 matrices", gemm.batch = 4, gemm.a.batch_stride = HUGE_STRIDE);
  GEMM("c is too large", gemm.m = gemm.n = INT32_MAX, gemm.c.type = FP4_F32);
  GEMM("a is too large", gemm.m = gemm.batch = INT32_MAX);
}

static void test_layouts_and_globals(void) {
  GEMM("a.data_layout is 2; it must be FP4_LINEAR", gemm.a = packed_in, gemm.m = 16, gemm.a.data_layout = FP4_AITER);
  GEMM("b.data_layout is 1", gemm.b.data_layout = FP4_TILED);
  GEMM("c.data_layout is 2", gemm.c.data_layout = FP4_AITER);
  GEMM("b has 15 rows; a data_layout of FP4_AITER needs a multiple of 16", gemm.n = 15, gemm.b.data_layout = FP4_AITER);
  GEMM("b.scale_layout is 2", gemm.b.type = FP4_NVFP4, gemm.b.scale_layout = FP4_AITER);
  GEMM("b.scale_layout is 3", gemm.b.scale_layout = (fp4_layout)3);
  GEMM("b.scale_row_stride is 4, but only a linear layout has one", gemm.b.scale_layout = FP4_TILED,
       gemm.b.scale_row_stride = 4);
  GEMM("b.global is NaN", gemm.b.global = NAN);
  GEMM("a.global is infinite", gemm.a.global = INFINITY);
  GEMM("a.global is negative", gemm.b.type = FP4_NVFP4, gemm.quantize = FP4_QUANTIZE_NVFP4, gemm.a.global = -1);
  GEMM("b.global_ptr is not aligned", gemm.b.global_ptr = (const void *)(in + 2));
  GEMM("applies no global scale to c", gemm.c.global = 2);
}

static void test_biases_and_gates(void) {
  GEMM("bias.type is 1 (FP4_NVFP4)", gemm.bias = (fp4_bias){.data = in, .type = FP4_NVFP4});
  GEMM("bias.data is not aligned to 2", gemm.bias.data = in + 1);
  GEMM("bias.stride is 1; it must be a positive multiple of 2 bytes", gemm.bias = (fp4_bias){.data = in, .stride = 1});
  GEMM("bias.stride is -2", gemm.bias = (fp4_bias){.data = in, .stride = -2});
  GEMM("bias.batch_stride is 3", gemm.bias = (fp4_bias){.data = in, .batch_stride = 3});
  GEMM("bias is too large", gemm.bias = (fp4_bias){.data = in, .batch_stride = HUGE_STRIDE});
  GEMM("bias.reserved must be zero", gemm.bias.reserved = 1);
  GEMM("bias2 is set, but there is no b2", gemm.bias2.data = in);
  GEMM("gate is set, but there is no b2", gemm.gate.activation = FP4_GELU_TANH);
  GEMM("b2.scales is set, but b2.data is NULL", gemm.b2.scales = in);
  GEMM("b2.data is NULL", gemm.b2.type = FP4_MXFP4);
  GEMM("gate.reserved must be zero", gemm.gate.reserved[0] = 1);
  GATED("b2.type is 1 (FP4_NVFP4); it must be b's (FP4_MXFP4)", gemm.b2.type = FP4_NVFP4);
  GATED("b2.data_layout is 0; it must be b's (2)", gemm.b.data_layout = FP4_AITER);
  GATED("b2.scale_layout is 1; it must be b's (0)", gemm.b2.scale_layout = FP4_TILED);
  GATED("b2.row_stride is 8", gemm.b2.row_stride = 8);
  GATED("bias2.stride is 3", gemm.bias2 = (fp4_bias){.data = in, .stride = 3});
  GATED("gate.activation is 6", gemm.gate.activation = (fp4_activation)6);
  GATED("gate.alpha must be finite", gemm.gate.alpha = NAN);
  GATED("gate.limit must be positive", gemm.gate.limit = -7);
  GATED("gate.limit must be positive", gemm.gate.limit = NAN);
  GATED("gate.offset must be finite", gemm.gate.offset = INFINITY);
}

static void test_multipliers(void) {
  GEMM("b.global_stride is 0 in a stack of 2", gemm.batch = 2, gemm.b.global_ptr = floats_in);
  GEMM("a.global_stride is 0 in a stack", gemm.batch = 2, gemm.a = packed_in, gemm.a.global_ptr = floats_in);
  REFUSED(call_moe, "b.global_stride is 0 in a stack", gemm.b.global_ptr = floats_in,
          gemm.b.batch_stride = FP4_BROADCAST);
  REFUSED(call_dequantize, "from.global_stride is 0 in a stack", convert.batch = 2,
          convert.from.global_ptr = floats_in);
  REFUSED(call_quantize, "to.global_stride is 0 in a stack", convert.batch = 2, convert.to.type = FP4_NVFP4,
          convert.to.global_ptr = floats_in);
  GEMM("b.global_stride is 1; it must be a positive multiple of 4", gemm.b.global_stride = 1);
  GEMM("a.row_globals is not aligned", gemm.a.row_globals = (const void *)(in + 2));
  GEMM("b.row_global_stride is -1", gemm.b.row_globals = floats_in, gemm.b.row_global_stride = -1);
  GEMM("b.row_global_batch_stride is 6", gemm.b.row_globals = floats_in, gemm.b.row_global_batch_stride = 6);
  GEMM("b.row_globals is too large", gemm.b.row_globals = floats_in, gemm.n = 1 << 30, gemm.batch = 2);
  GEMM("applies no multiplier to c", gemm.c.row_globals = floats_in);
  GEMM("b2.row_globals is set, but b2.data is NULL", gemm.b2.row_globals = floats_in);
  REFUSED(call_quantize, "NVFP4 needs a global scale", convert.to.type = FP4_NVFP4);
  REFUSED(call_quantize, "to.global is subnormal", convert.to.type = FP4_NVFP4, convert.to.global = 1e-40F);
  REFUSED(call_quantize, "to.row_globals is set", convert.to.type = FP4_NVFP4, convert.to.row_globals = floats_in);
  REFUSED(call_quantize, "to.global_ptr is NULL", convert.to.type = FP4_NVFP4, convert.flags = FP4_COMPUTE_GLOBAL);
  REFUSED(call_quantize, "MXFP4 is quantised with no global scale", convert.flags = FP4_COMPUTE_GLOBAL);
}

static void test_norms_addends_and_activations(void) {
  const fp4_norm norm = {.weight = in, .epsilon = 1e-5F};
  GEMM("norm.epsilon must be positive", gemm.norm.weight = in);
  GEMM("norm.weight is NULL", gemm.norm.epsilon = 1);
  GEMM("norm.weight is not aligned to 2", gemm.norm = norm, gemm.norm.weight = in + 1);
  GEMM("norm.type is 1", gemm.norm = norm, gemm.norm.type = FP4_NVFP4);
  GEMM("norm.reserved must be zero", gemm.norm.reserved = 1);
  GEMM("norm is set, but a.type is FP4_MXFP4", gemm.norm = norm, gemm.a = packed_in);
  GEMM("a norm would cancel it", gemm.norm = norm, gemm.a.global = 2);
  GEMM("addend.type is 5 (FP4_F32); it must be the output's", gemm.addend.type = FP4_F32);
  GEMM("addend.data is NULL", gemm.addend.type = FP4_BF16);
  GEMM("applies no global scale to addend", gemm.addend = half_in, gemm.addend.global = 2);
  GEMM("FP4_ACTIVATE in flags applies the activation alone", gemm.gate.activation = FP4_RELU2);
  GEMM("gate.offset is set, but there is no b2", gemm.flags = FP4_ACTIVATE, gemm.gate.offset = 1);
  GATED("FP4_ACTIVATE, which is for a product without b2", gemm.flags = FP4_ACTIVATE);
  GATED("FP4_NO_ACTIVATION, but there is a b2", gemm.gate.activation = FP4_NO_ACTIVATION);
  GATED("gate.alpha is set, but this activation has none", gemm.gate = (fp4_gate){FP4_RELU2, .alpha = 2});
  GATED("FP4_SITU needs one", gemm.gate.activation = FP4_SITU);
  GATED("only FP4_SITU has one", gemm.gate.up_limit = 1);
  REFUSED(call_grouped, "norm.type or norm.epsilon differs", groups[1].norm = norm);
}

static void test_overlaps(void) {
  const void *last_value = out + 126;
  GEMM("c.data overlaps b.data", gemm.b.data = out);
  GEMM("c.data overlaps b.scales", gemm.b.scales = last_value);
  GEMM("c.data overlaps workspace", gemm.workspace = out + 127, gemm.workspace_size = 1);
  GEMM("workspace overlaps a.data", gemm.workspace = (void *)(in + 511), gemm.workspace_size = 1);
  GEMM("c.data overlaps bias.data", gemm.bias.data = last_value);
  GEMM("c.data overlaps norm.weight", gemm.norm = (fp4_norm){.weight = last_value, .epsilon = 1});
  GEMM("c.data overlaps b.global_ptr", gemm.b.global_ptr = (const void *)out);
  GEMM("c.data overlaps a.row_globals", gemm.a.row_globals = (const void *)out);
  GEMM("c.data overlaps addend.data", gemm.addend.data = out + 2);
  GEMM("c.data overlaps addend.data", gemm.addend.data = out, gemm.addend.row_stride = 64);
  GATED("c.data overlaps b2.data", gemm.b2.data = out);
  REFUSED(call_moe, "c.data overlaps routing.offsets", routing.offsets = (const void *)out);
  REFUSED(call_grouped, "c.data overlaps groups[0].c.data", groups[1].c.data = last_value);
  REFUSED(call_grouped, "groups[0].c.data overlaps groups[1].a.data", groups[1].a.data = out);
  REFUSED(call_grouped, "groups[1].c.data overlaps workspace", grouped.workspace = out + 1024,
          grouped.workspace_size = 8);
  REFUSED(call_grouped, "workspace overlaps groups[0].a.data", grouped.workspace = (void *)in,
          grouped.workspace_size = 8);
  REFUSED(call_route, "offsets overlaps row_index", route.row_index = route.offsets + 2);
  REFUSED(call_sum, "out.data overlaps weights", sum.weights = (const void *)out);
  REFUSED(call_quantize, "to.data overlaps to.scales", convert.to.scales = out + 511);
  REFUSED(call_dequantize, "to.data overlaps from.scales", convert.from.scales = out + 100);
  REFUSED(call_gguf, "to.data overlaps from.data", convert.from.data = out + 1024, convert.to.data = out + 1024 + 543);
  REFUSED(call_layer, "c.data overlaps a.data", layer.a.data = out + 2);
  REFUSED(call_layer, "c.data overlaps down.scales", layer.down.scales = out);
  REFUSED(call_layer, "workspace overlaps router.logits", router.logits = layer.workspace);
}

static void test_layer(void) {
  const int32_t *choices = (const void *)in;
  LAYER("layer.size is 0", layer.size = 0);
  LAYER("router.size is 0", router.size = 0);
  LAYER("n is 48; with FP4_MXFP4 it must be a multiple of 32", layer.n = 48);
  LAYER("k is 48", layer.k = 48);
  LAYER("flags has the bits 0x4", layer.flags = FP4_ACTIVATE);
  LAYER("c.type is not set", layer.c.type = FP4_TYPE_DEFAULT);
  LAYER("c.row_stride is 64", layer.c.row_stride = 64);
  LAYER("down.type is 77", layer.down.type = (fp4_type)77);
  LAYER("down.scales is NULL", layer.down.scales = NULL);
  LAYER("down.row_stride is 8", layer.down.row_stride = 8);
  LAYER("down_bias.stride is 3", layer.down_bias = (fp4_bias){.data = in, .stride = 3});
  LAYER("b2.data is NULL", layer.b2.type = FP4_MXFP4);
  LAYER("norm.weight is NULL", layer.norm.epsilon = 1);
  LAYER("addend.type is 3", layer.addend.type = FP4_F16);
  LAYER("quantize is not FP4_QUANTIZE_NVFP4", layer.down_input_global = 2);
  LAYER("down_input_global_stride is 2", layer.down_input_global_stride = 2);
  LAYER("router.experts is 1025", router.experts = 1025);
  LAYER("router.top_k is 5; it must be from 1 to 4", router.top_k = 5);
  LAYER("m * router.top_k is 4294967294", layer.m = INT32_MAX);
  LAYER("router.groups is 3, which does not divide", router.groups = 3);
  LAYER("router.top_groups is 0", router.groups = 2);
  LAYER("router.top_k is 2; it must be from 1 to 1", router.groups = 4, router.top_groups = 1);
  LAYER("router.scoring is 3", router.scoring = (fp4_scoring)3);
  LAYER("router.scale must be finite", router.scale = NAN);
  LAYER("router.flags has unknown bits", router.flags = 2);
  LAYER("the router has 0 of", router.logits = NULL);
  LAYER("the router has 2 of", router.choices = choices);
  LAYER("router.weights is set, but router.choices is NULL", router.weights = floats_in);
  LAYER("router.bias is set, but there is no router.matrix", router.bias.data = in);
  LAYER("router.scale is set, but router.choices", router.logits = NULL, router.choices = choices, router.scale = 2);
  LAYER("router.matrix.type is 3", router.logits = NULL, router.matrix.type = FP4_F16);
  LAYER("router.matrix.data is NULL", router.logits = NULL, router.matrix.type = FP4_BF16);
  LAYER("router.matrix takes a as it is", router.logits = NULL, router.matrix = half_in, layer.a.global = 2);
  LAYER("router.logits is not aligned", router.logits = (const void *)(in + 2));

  reset(call_layer);
  layer.workspace_size = 1024;
  EXPECT(call_layer(NULL) == FP4_ERROR_WORKSPACE && out[0] == 0xEE && !memcmp(out, out + 1, sizeof out - 1));
  layer.kernel = "cpu_reference";
  EXPECT(call_layer(NULL) == FP4_ERROR_KERNEL);
}

static void test_grouped(void) {
  REFUSED(call_grouped, "grouped.size is 0", grouped.size = 0);
  REFUSED(call_grouped, "count is -1", grouped.count = -1);
  REFUSED(call_grouped, "groups is NULL", grouped.groups = NULL);
  REFUSED(call_grouped, "groups[0]: gemm.size is 0", groups[0].size = 0);
  REFUSED(call_grouped, "groups[1]: size is 0, but the first group's is", groups[1].size = 0);
  REFUSED(call_grouped, "groups[1]: k is 16", groups[1].k = 16);
  REFUSED(call_grouped, "groups[1]: batch is 2, but a group has none", groups[1].batch = 2);
  REFUSED(call_grouped, "groups[0]: workspace or kernel is set", groups[0].kernel = "cpu_reference");
  REFUSED(call_grouped, "groups[1]: m brings the groups' rows to 2147483651", groups[1].m = INT32_MAX);
  REFUSED(call_grouped, "groups[1]: a.type differs from an earlier group's", groups[1].a.type = FP4_F16);
  REFUSED(call_grouped, "b.type differs", groups[1].b.type = FP4_NVFP4);
  REFUSED(call_grouped, "b2 differs", groups[1].b2 = packed_in);
  REFUSED(call_grouped, "c.type differs", groups[1].c.type = FP4_F32);
  REFUSED(call_grouped, "a.scale_layout differs", groups[0].a = groups[1].a = packed_in,
          groups[1].a.scale_layout = FP4_TILED);
  REFUSED(call_grouped, "b.data_layout differs", groups[1].b.data_layout = FP4_AITER);
  REFUSED(call_grouped, "b.scale_layout differs", groups[1].b.scale_layout = FP4_TILED);
  REFUSED(call_grouped, "bias.type differs", groups[0].bias.data = groups[1].bias.data = in,
          groups[1].bias.type = FP4_F32);
  REFUSED(call_grouped, "gate differs", groups[0].b2 = groups[1].b2 = packed_in, groups[1].gate.limit = 7);
  REFUSED(call_grouped, "quantize differs", groups[1].quantize = FP4_QUANTIZE_MX_CEIL);
  REFUSED(call_grouped, "flags differs", groups[1].flags = FP4_CONSTANT_WEIGHTS);
}

static void test_moe(void) {
  REFUSED(call_moe, "routing.size is 0", routing.size = 0);
  REFUSED(call_moe, "routing.experts is 1025; it must be from 1 to 1024", routing.experts = 1025);
  REFUSED(call_moe, "routing.offsets is NULL", routing.offsets = NULL);
  REFUSED(call_moe, "routing.row_index is not aligned", routing.row_index = (const void *)(in + 1));
  REFUSED(call_moe, "routing.a_rows is 0; it must be from 1", routing.row_index = routing.offsets);
  REFUSED(call_moe, "routing.a_rows is 3, less than m (4), but row_index is NULL", routing.a_rows = 3);
  REFUSED(call_moe, "batch is 2, but a mixture of experts has none", gemm.batch = 2);
  REFUSED(call_moe, "a mixture of experts needs FP4_LINEAR", gemm.a = packed_in, gemm.a.scale_layout = FP4_TILED);
  REFUSED(call_moe, "b is too large: 2 matrices", gemm.b.batch_stride = (int64_t)1 << 48);

  REFUSED(call_route, "tokens is -1", route.tokens = -1);
  REFUSED(call_route, "top_k is 0", route.top_k = 0);
  REFUSED(call_route, "tokens * top_k is 4294967294", route.tokens = INT32_MAX);
  REFUSED(call_route, "experts is 0", route.experts = 0);
  REFUSED(call_route, "choices is NULL", route.choices = NULL);
  REFUSED(call_route, "offsets is NULL", route.tokens = 0, route.offsets = NULL);
  REFUSED(call_route, "row_index is NULL", route.row_index = NULL);
  REFUSED(call_route, "slots is NULL", route.slots = NULL);
  REFUSED(call_route, "slots overlaps choices", route.choices = route.slots);

  REFUSED(call_sum, "rows is -1", sum.rows = -1);
  REFUSED(call_sum, "n is 0", sum.n = 0);
  REFUSED(call_sum, "slots is NULL", sum.slots = NULL);
  REFUSED(call_sum, "weights is not aligned", sum.weights = (const void *)(in + 2));
  REFUSED(call_sum, "in.type is 0 (not set)", sum.in.type = FP4_TYPE_DEFAULT);
  REFUSED(call_sum, "out.type is 1", sum.out.type = FP4_NVFP4);
  REFUSED(call_sum, "out.row_stride is 8", sum.out.row_stride = 8);
  REFUSED(call_sum, "applies no global scale to in", sum.in.global = 3);
  REFUSED(call_sum, "out.data overlaps in.data", sum.in.data = out);
}

static void test_conversions(void) {
  REFUSED(call_quantize, "convert.size is 0", convert.size = 0);
  REFUSED(call_quantize, "rows is -1", convert.rows = -1);
  REFUSED(call_quantize, "columns is 48; with FP4_MXFP4", convert.columns = 48);
  REFUSED(call_quantize, "batch is -1", convert.batch = -1);
  REFUSED(call_quantize, "flags has the unknown bits 0x2", convert.flags = 2);
  REFUSED(call_quantize, "from.type is 2 (FP4_MXFP4); it must be FP4_F16", convert.from = packed_in);
  REFUSED(call_quantize, "to.type is 3", convert.to.type = FP4_F16);
  REFUSED(call_quantize, "quantize is 1", convert.quantize = FP4_QUANTIZE_NVFP4);
  REFUSED(call_quantize, "to.scales is NULL", convert.to.scales = NULL);
  REFUSED(call_quantize, "applies no global scale to from", convert.from.global = 2);
  REFUSED(call_quantize, "applies no global scale to to", convert.to.global = 2);
  REFUSED(call_quantize, "to.global is negative", convert.to.type = FP4_NVFP4, convert.to.global = -2);
  REFUSED(call_quantize, "to.scale_batch_stride is 500, so", convert.batch = 2, convert.to.scale_layout = FP4_TILED,
          convert.to.scale_batch_stride = 500);

  REFUSED(call_relayout, "to.type is 1 (FP4_NVFP4); it must be from's", convert.to.type = FP4_NVFP4);
  REFUSED(call_relayout, "only fp4_quantize takes it", convert.quantize = FP4_QUANTIZE_MX_EVEN);
  REFUSED(call_relayout, "from.data is NULL", convert.from.data = NULL);
  REFUSED(call_relayout, "to.scales is NULL", convert.to.scales = NULL);
  REFUSED(call_relayout, "neither data nor scales", convert.from = convert.to = (fp4_matrix){.type = FP4_MXFP4});
  REFUSED(call_relayout, "to.data overlaps from.data", convert.from.data = out);
  REFUSED(call_relayout, "to.scales overlaps from.scales", convert.from.scales = convert.to.scales);

  REFUSED(call_dequantize, "from.type is 4", convert.from = half_in);
  REFUSED(call_dequantize, "to.type is 0 (not set)", convert.to.type = FP4_TYPE_DEFAULT);
  REFUSED(call_dequantize, "from.global is NaN", convert.from.global = NAN);
  REFUSED(call_gguf, "columns is 32; GGUF's NVFP4 needs a multiple of 64", convert.to.type = FP4_NVFP4,
          convert.columns = 32);
  REFUSED(call_gguf, "from.type is 1", convert.from.type = FP4_NVFP4);
  REFUSED(call_gguf, "from has scales or a layout", convert.from.scales = in);
  REFUSED(call_gguf, "from.row_stride is 32, but a row takes 34 bytes", convert.from.row_stride = 32);
  REFUSED(call_gguf, "from.data is NULL", convert.from.data = NULL);
}

int main(void) {
  cpu = open_device("cpu");
  test_sizes_and_types();
  test_views();
  test_layouts_and_globals();
  test_biases_and_gates();
  test_multipliers();
  test_norms_addends_and_activations();
  test_overlaps();
  test_layer();
  test_grouped();
  test_moe();
  test_conversions();
  close_device(cpu);
  return finish_expectations();
}
