/* What the harness's random cases do not reach: strides past 4 GiB, more problems than one launch takes, and every
 * 16-bit value and scale byte. Sums are exact in float32, so short of a gate the GPU must match the C back end. */
#include "api/layouts.h"
#include "api/numbers.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CPU, GPU, SIDES };
enum { MAX_BUFFERS = 512, WORKSPACE_BYTES = 1 << 20, FAR_SLOT = 4096 };

#define FAR_STRIDE ((INT64_C(1) << 32) + 65536)

/* Rows that are dense on the CPU, and on the GPU either dense or FAR_STRIDE apart. */
typedef struct buffer {
  uint8_t *at[SIDES];
  int64_t stride[SIDES];
  int64_t rows;
} buffer;

static fp4_device *devices[SIDES];
static generator source = {1};
static buffer buffers[MAX_BUFFERS];
static int buffer_count;
static uint8_t *far_memory;
static void *workspace;

static buffer *new_buffer(int64_t rows, int64_t row_bytes, bool far) {
  buffer *made = &buffers[buffer_count];
  *made = (buffer){{allocate((size_t)(rows * row_bytes))}, {row_bytes, far ? FAR_STRIDE : row_bytes}, rows};
  if (far)
    made->at[GPU] = far_memory + (ptrdiff_t)buffer_count * FAR_SLOT;
  else
    MUST(fp4_alloc(devices[GPU], (size_t)(rows * row_bytes), (void **)&made->at[GPU], &error));
  buffer_count++;
  return made;
}

static void free_buffers(void) {
  while (buffer_count > 0) {
    buffer *old = &buffers[--buffer_count];
    free(old->at[CPU]);
    if (old->stride[GPU] != FAR_STRIDE)
      MUST(fp4_free(devices[GPU], old->at[GPU], &error));
  }
}

/* A dense buffer moves in one piece. */
static int64_t piece_count(const buffer *rows) {
  return rows->stride[GPU] == FAR_STRIDE ? rows->rows : 1;
}

static size_t piece_size(const buffer *rows) {
  return (size_t)(rows->stride[CPU] * rows->rows / piece_count(rows));
}

static buffer *upload(buffer *rows) {
  for (int64_t piece = 0; piece < piece_count(rows); piece++)
    MUST(fp4_upload(devices[GPU], rows->at[GPU] + piece * rows->stride[GPU], rows->at[CPU] + piece * rows->stride[CPU],
                    piece_size(rows), NULL, &error));
  return rows;
}

/* Floats are equal where both are NaN, and where both are zero. */
static bool same_floats(const float *one, const float *other, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (one[i] != other[i] && !(isnan(one[i]) && isnan(other[i])))
      return false;
  return true;
}

static void expect_same(const buffer *rows, bool floats, const char *what) {
  size_t size = piece_size(rows);
  void *got = allocate(size);
  for (int64_t piece = 0; piece < piece_count(rows); piece++) {
    const void *wanted = rows->at[CPU] + piece * rows->stride[CPU];
    MUST(fp4_download(devices[GPU], got, rows->at[GPU] + piece * rows->stride[GPU], size, NULL, &error));
    EXPECT_THAT(floats ? same_floats(got, wanted, size / sizeof(float)) : memcmp(got, wanted, size) == 0,
                "%s differs from the C back end's", what);
  }
  free(got);
}

static buffer *random_bytes(int64_t rows, int64_t row_bytes, int least, int most, bool far) {
  buffer *made = new_buffer(rows, row_bytes, far);
  for (int64_t i = 0; i < rows * row_bytes; i++)
    made->at[CPU][i] = (uint8_t)random_between(&source, least, most);
  return upload(made);
}

static buffer *small_integers(fp4_type type, int64_t rows, int64_t columns, bool far) {
  int64_t size = fp4_element_size(type);
  buffer *made = new_buffer(rows, columns * size, far);
  for (int64_t i = 0; i < rows * columns; i++)
    fp4_store_float(type, made->at[CPU] + i * size, (float)random_between(&source, -6, 6));
  return upload(made);
}

static buffer *words(const void *values, int64_t count) {
  buffer *made = new_buffer(1, count * 4, false);
  memcpy(made->at[CPU], values, (size_t)count * 4);
  return upload(made);
}

typedef struct operand {
  fp4_type type;
  buffer *data, *scales;
} operand;

static operand random_operand(fp4_type type, int64_t rows, int64_t columns, bool far) {
  if (!fp4_is_packed(type))
    return (operand){type, small_integers(type, rows, columns, far), NULL};
  int one = type == FP4_NVFP4 ? 0x38 : 127;
  buffer *codes = random_bytes(rows, columns / 2, 0, 255, far);
  return (operand){type, codes, random_bytes(rows, fp4_block_count(type, columns), one, one + 1, far)};
}

/* As a stack, the operand's rows are matrices of one row each. */
static fp4_matrix view(operand values, int side, bool as_stack) {
  fp4_matrix matrix = {.type = values.type, .data = values.data->at[side]};
  *(as_stack ? &matrix.batch_stride : &matrix.row_stride) = values.data->stride[side];
  if (values.scales) {
    matrix.scales = values.scales->at[side];
    *(as_stack ? &matrix.scale_batch_stride : &matrix.scale_row_stride) = values.scales->stride[side];
  }
  return matrix;
}

static fp4_gemm_desc product_of(operand a, operand b, operand c, int64_t k, int side) {
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = a.data->rows, .n = b.data->rows, .k = k};
  gemm.a = view(a, side, false);
  gemm.b = view(b, side, false);
  gemm.c = view(c, side, false);
  return gemm;
}

/* ---- Strides past 4 GiB ---- */

typedef enum far_kind { FAR_ROWS, FAR_BATCH, FAR_EXPERTS, FAR_KINDS } far_kind;

static void test_far_product(const char *kernel, fp4_type a_type, fp4_type b_type, far_kind kind) {
  const int64_t k = 160;
  int64_t n = kind == FAR_ROWS ? 2 : 1;
  operand a = random_operand(a_type, 2, k, true);
  operand b = random_operand(b_type, 2, k, true);
  operand c = {FP4_F32, new_buffer(2, n * 4, true), NULL};
  buffer *bias = small_integers(FP4_F32, 2, 2, true);
  buffer *offsets = words((const int32_t[]){0, 1, 2}, 3);
  buffer *row_index = words((const int32_t[]){1, 0}, 2);
  for (int side = 0; side < SIDES; side++) {
    fp4_gemm_desc gemm = {FP4_INIT(gemm),
                          .m = kind == FAR_BATCH ? 1 : 2,
                          .n = n,
                          .k = k,
                          .batch = kind == FAR_BATCH ? 2 : 1,
                          .a = view(a, side, kind == FAR_BATCH),
                          .b = view(b, side, kind != FAR_ROWS),
                          .c = view(c, side, kind == FAR_BATCH),
                          .bias = {.data = bias->at[side], .batch_stride = bias->stride[side]},
                          .kernel = side == GPU ? kernel : NULL};
    fp4_routing routing = {FP4_INIT(routing), 2, (void *)offsets->at[side], (void *)row_index->at[side], 2};
    MUST(kind == FAR_EXPERTS ? fp4_moe(devices[side], &gemm, &routing, NULL, &error)
                             : fp4_gemm(devices[side], &gemm, NULL, &error));
  }
  expect_same(c.data, true, kernel);
  free_buffers();
}

static void quantize_on_both(operand from, operand to, int64_t columns, fp4_quantizer rule, float global) {
  for (int side = 0; side < SIDES; side++) {
    fp4_convert_desc convert = {FP4_INIT(convert), .rows = from.data->rows,     .columns = columns,
                                .quantize = rule,  .to = view(to, side, false), .from = view(from, side, false)};
    convert.to.global = global;
    MUST(fp4_quantize(devices[side], &convert, NULL, &error));
  }
  expect_same(to.data, false, "the quantiser's codes");
  expect_same(to.scales, false, "the quantiser's scales");
}

static void test_far_quantizer(void) {
  operand from = random_operand(FP4_BF16, 2, 64, true);
  quantize_on_both(from, random_operand(FP4_MXFP4, 2, 64, true), 64, FP4_QUANTIZE_MX_EVEN, 0);
  free_buffers();
}

/* Rows of `in` lie far apart. With many tokens, they are more than a grid's y counts. */
static void test_sum(int64_t tokens) {
  operand in = random_operand(FP4_BF16, 2, 3, true);
  operand out = {FP4_F32, new_buffer(tokens, 12, tokens == 2), NULL};
  buffer *slots = new_buffer(tokens, 4, false);
  for (int64_t token = 0; token < tokens; token++)
    slots->at[CPU][token * 4] = (uint8_t)((token + 1) % 7);
  upload(slots);
  for (int side = 0; side < SIDES; side++) {
    fp4_moe_sum_desc sum = {FP4_INIT(sum), .tokens = tokens, .top_k = 1, .rows = 2, .n = 3};
    sum.slots = (void *)slots->at[side];
    sum.in = view(in, side, false);
    sum.out = view(out, side, false);
    MUST(fp4_moe_sum(devices[side], &sum, NULL, &error));
  }
  expect_same(out.data, true, "moe_sum");
  free_buffers();
}

/* ---- More groups than a launch takes ---- */

static void test_many_groups(void) {
  enum { GROUPS = 75 };
  static fp4_gemm_desc groups[SIDES][GROUPS];
  buffer *outputs[GROUPS];
  for (int index = 0; index < GROUPS; index++) {
    int64_t m = 1 + index % 3 * 9;
    int64_t n = 1 + index % 40;
    int64_t k = INT64_C(16) * (1 + index % 5);
    operand a = random_operand(FP4_F16, m, k, false);
    operand b = random_operand(FP4_NVFP4, n, k, false);
    operand c = {FP4_F32, outputs[index] = new_buffer(m, n * 4, false), NULL};
    for (int side = 0; side < SIDES; side++) {
      groups[side][index] = product_of(a, b, c, k, side);
      groups[side][index].quantize = FP4_QUANTIZE_NVFP4;
      groups[side][index].a.global = 1;
    }
  }
  for (int side = 0; side < SIDES; side++) {
    fp4_grouped_desc grouped = {FP4_INIT(grouped), GROUPS, groups[side], .workspace = side == GPU ? workspace : NULL,
                                .workspace_size = side == GPU ? WORKSPACE_BYTES : 0};
    MUST(fp4_grouped(devices[side], &grouped, NULL, &error));
  }
  for (int index = 0; index < GROUPS; index++)
    expect_same(outputs[index], true, "a group");
  free_buffers();
}

/* ---- Every value ---- */

/* With a multiplier of 1 a block holds neighbouring values, and with 37 they span nine binades of BF16. */
static operand every_half(fp4_type type, unsigned multiplier) {
  buffer *made = new_buffer(64, 2048, false);
  for (size_t i = 0; i < 65536; i++)
    memcpy(made->at[CPU] + 2 * i, &(uint16_t){(uint16_t)(i * multiplier)}, 2);
  return (operand){type, upload(made), NULL};
}

static void test_quantizer(fp4_type type, fp4_quantizer rule, float global) {
  operand to = random_operand(rule == FP4_QUANTIZE_NVFP4 ? FP4_NVFP4 : FP4_MXFP4, 64, 1024, false);
  quantize_on_both(every_half(type, 1), to, 1024, rule, global);
  quantize_on_both(every_half(type, 37), to, 1024, rule, global);
  free_buffers();
}

/* Row r of the weights has the scale byte r. Codes are those that keep MXFP4 values in float32's normal range. */
static operand every_scale(fp4_type type) {
  int64_t rows = type == FP4_NVFP4 ? 128 : 256;
  int64_t blocks = fp4_block_count(type, 32);
  operand b = {type, random_bytes(rows, 16, 0, 255, false), new_buffer(rows, blocks, false)};
  for (int64_t row = 0; row < rows; row++) {
    memset(b.scales->at[CPU] + row * blocks, (int)row, (size_t)blocks);
    for (uint8_t *code = b.data->at[CPU] + 16 * row; code < b.data->at[CPU] + 16 * (row + 1); code++)
      *code = row < 2 ? *code | 0x44 : *code & (row > 252 ? 0xBB : 0xFF);
  }
  upload(b.data);
  upload(b.scales);
  return b;
}

/* Each row of a holds one value, so each result is one product. */
static void test_every_scale(const char *kernel, fp4_type a_type, fp4_type b_type) {
  const float values[] = {1, -1.9990234375F, 1027, 65504, INFINITY, -INFINITY, NAN, 0x1p-24F, 0x3FFp-24F, 0};
  const int64_t m = COUNT_OF(values);
  operand b = every_scale(b_type);
  operand a = {a_type, new_buffer(m, 64, false), NULL};
  for (int64_t row = 0; row < m; row++)
    fp4_store_float(a_type, a.data->at[CPU] + row * 64 + row * 6, values[row]);
  upload(a.data);
  int64_t n = b.data->rows;
  operand c = {FP4_F32, new_buffer(m, n * 4, false), NULL};
  for (int side = 0; side < SIDES; side++) {
    fp4_gemm_desc gemm = product_of(a, b, c, 32, side);
    gemm.kernel = side == GPU ? kernel : NULL;
    MUST(fp4_gemm(devices[side], &gemm, NULL, &error));
  }
  expect_same(c.data, true, kernel);
  free_buffers();
}

/* With zero activations the gate sees its biases. From -88 down the sigmoid is a denormal, but the result is not. */
static void test_tiny_sigmoid(void) {
  const float inputs[] = {-40, -45, -87, -89, -91};
  const int64_t n = COUNT_OF(inputs);
  operand a = {FP4_F16, random_bytes(1, 64, 0, 0, false), NULL};
  operand b = random_operand(FP4_NVFP4, n, 32, false);
  operand c = {FP4_F32, new_buffer(1, sizeof inputs, false), NULL};
  buffer *bias = words(inputs, n);
  for (int side = 0; side < SIDES; side++) {
    fp4_gemm_desc gemm = product_of(a, b, c, 32, side);
    gemm.b2 = gemm.b;
    gemm.bias.data = bias->at[side];
    gemm.gate.offset = 1;
    MUST(fp4_gemm(devices[side], &gemm, NULL, &error));
  }
  float got[COUNT_OF(inputs)];
  const float *wanted = (const void *)c.data->at[CPU];
  MUST(fp4_download(devices[GPU], got, c.data->at[GPU], sizeof got, NULL, &error));
  for (int i = 0; i < n; i++)
    EXPECT_THAT(fabsf(got[i] / wanted[i] - 1) < 0x1p-15F, "SiLU(%g) is %g, not %g", inputs[i], got[i], wanted[i]);
  free_buffers();
}

/* The squares of the first row overflow float32. With epsilon lost beside them, both rows become 1 and -1. */
static void test_norm_of_huge_row(void) {
  enum { K = 64 };
  operand a = {FP4_BF16, new_buffer(2, K * INT64_C(2), false), NULL};
  for (int64_t i = 0; i < 2 * (int64_t)K; i++)
    fp4_store_float(FP4_BF16, a.data->at[CPU] + 2 * i, (i % 3 ? 1.0F : -1.0F) * (i < K ? 0x1p120F : 0x1p20F));
  upload(a.data);
  operand b = random_operand(FP4_NVFP4, 4, K, false);
  operand c = {FP4_F32, new_buffer(2, 16, false), NULL};
  buffer *weight = small_integers(FP4_BF16, 1, K, false);
  for (int side = 0; side < SIDES; side++) {
    fp4_gemm_desc gemm = product_of(a, b, c, K, side);
    gemm.norm = (fp4_norm){.weight = weight->at[side], .epsilon = 1e-6F};
    gemm.workspace = side == GPU ? workspace : NULL;
    gemm.workspace_size = side == GPU ? WORKSPACE_BYTES : 0;
    MUST(fp4_gemm(devices[side], &gemm, NULL, &error));
  }
  expect_same(c.data, true, "a product with a norm");
  free_buffers();
}

/* ---- One order of K ---- */

/* Sums that round get the same bits from every kernel under FP4_BATCH_INVARIANT, and other bits from some without. */
static void test_invariance(fp4_type a_type, fp4_type b_type, const char *types) {
  enum { M = 3, N = 20, K = 2208 };
  operand a = random_operand(a_type, M, K, false);
  operand b = random_operand(b_type, N, K, false);
  b.scales = random_bytes(N, fp4_block_count(b_type, K), b_type == FP4_NVFP4 ? 1 : 110, 126, false);
  operand c = {FP4_F32, new_buffer(M, N * INT64_C(4), false), NULL};
  fp4_gemm_desc gemm = product_of(a, b, c, K, GPU);
  gemm.workspace = workspace;
  gemm.workspace_size = WORKSPACE_BYTES;
  int kernels = 0;
  int differing[2] = {0};
  float first[M * N];
  float got[M * N];
  for (size_t index = 0; (gemm.kernel = fp4_kernel_name(devices[GPU], index)); index++) {
    const char *rest = strchr(gemm.kernel, '_');
    if (strncmp(rest, types, strlen(types)) != 0 || isalpha((unsigned char)rest[strlen(types)]))
      continue;
    for (int plain = 0; plain < 2; plain++) {
      gemm.flags = plain ? 0 : FP4_BATCH_INVARIANT;
      MUST(fp4_gemm(devices[GPU], &gemm, NULL, &error));
      MUST(fp4_download(devices[GPU], got, c.data->at[GPU], sizeof got, NULL, &error));
      if (kernels == 0 && !plain)
        memcpy(first, got, sizeof got);
      differing[plain] += !same_floats(first, got, COUNT_OF(got));
    }
    kernels++;
  }
  EXPECT_THAT(kernels >= 5 && differing[0] == 0 && differing[1] > 0, "of %d %s kernels, %d and %d differ", kernels,
              types, differing[0], differing[1]);
  free_buffers();
}

int main(void) {
  devices[CPU] = open_device("cpu");
  devices[GPU] = open_device("hsa");
  MUST(fp4_alloc(devices[GPU], FAR_STRIDE + 65536, (void **)&far_memory, &error));
  MUST(fp4_alloc(devices[GPU], WORKSPACE_BYTES, &workspace, &error));

  for (far_kind kind = FAR_ROWS; kind < FAR_KINDS; kind++) {
    test_far_product("stream_mx_16x32", FP4_MXFP4, FP4_MXFP4, kind);
    test_far_product("tiled_nv_64x128", FP4_NVFP4, FP4_NVFP4, kind);
    test_far_product("bytewise_f16_mx", FP4_F16, FP4_MXFP4, kind);
  }
  test_far_quantizer();
  test_sum(2);
  test_sum(65535 + 3);
  test_many_groups();
  for (fp4_type type = FP4_F16; type <= FP4_BF16; type++) {
    for (fp4_quantizer rule = FP4_QUANTIZE_MX_FLOOR; rule <= FP4_QUANTIZE_MX_CEIL; rule++)
      test_quantizer(type, rule, 0);
    const float globals[] = {1, 0.37F, 3e-37F, 2e35F};
    for (int i = 0; i < COUNT_OF(globals); i++)
      test_quantizer(type, FP4_QUANTIZE_NVFP4, globals[i]);
  }
  test_every_scale("stream_f16_mx_16x32", FP4_F16, FP4_MXFP4);
  test_every_scale("stream_bf16_mx_16x32", FP4_BF16, FP4_MXFP4);
  test_every_scale("stream_f16_nv_16x32", FP4_F16, FP4_NVFP4);
  test_every_scale("stream_bf16_nv_16x32", FP4_BF16, FP4_NVFP4);
  test_tiny_sigmoid();
  test_norm_of_huge_row();
  test_invariance(FP4_MXFP4, FP4_MXFP4, "_mx");
  test_invariance(FP4_NVFP4, FP4_NVFP4, "_nv");
  test_invariance(FP4_BF16, FP4_NVFP4, "_bf16_nv");
  test_invariance(FP4_F16, FP4_MXFP4, "_f16_mx");

  MUST(fp4_free(devices[GPU], workspace, &error));
  MUST(fp4_free(devices[GPU], far_memory, &error));
  close_device(devices[GPU]);
  close_device(devices[CPU]);
  return finish_expectations();
}
