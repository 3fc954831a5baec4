/* The number formats and layouts, against their published values and against slow, separate definitions. */
#include "api/blocks.h"
#include "api/layouts.h"
#include "tests/core/support/support.h"

#include <math.h>
#include <stdlib.h>

typedef struct small_format {
  const char *name;
  int mantissa_bits, bias;
  unsigned largest, overflow; /* the last finite code, and what lies past it */
  unsigned (*encode)(float);
  float (*decode)(unsigned);
} small_format;

static unsigned encode_e2m1(float value) {
  return fp4_float_to_e2m1(value);
}

static unsigned encode_e4m3(float value) {
  return fp4_float_to_e4m3(value);
}

static unsigned encode_f16(float value) {
  return fp4_float_to_f16(value);
}

static unsigned encode_bf16(float value) {
  return fp4_float_to_bf16(value);
}

static float decode_e4m3(unsigned code) {
  return fp4_e4m3_to_float((uint8_t)code);
}

static float decode_f16(unsigned code) {
  return fp4_f16_to_float((uint16_t)code);
}

static float decode_bf16(unsigned code) {
  return fp4_bf16_to_float((uint16_t)code);
}

static double textbook_value(const small_format *format, unsigned code) {
  int exponent = (int)(code >> format->mantissa_bits);
  double fraction = ldexp(code % (1U << format->mantissa_bits), -format->mantissa_bits);
  return exponent ? ldexp(1 + fraction, exponent - format->bias) : ldexp(fraction, 1 - format->bias);
}

/* Every value, every midpoint, and the floats on both sides of each midpoint. */
static void test_format(const small_format *format) {
  for (unsigned code = 0; code <= format->largest; code++) {
    double value = textbook_value(format, code);
    float middle = (float)((value + textbook_value(format, code + 1)) / 2);
    unsigned next = code < format->largest ? code + 1 : format->overflow;
    bool right = format->decode(code) == value && format->encode((float)value) == code &&
                 format->encode(nextafterf(middle, 0)) == code && format->encode(middle) == (code % 2 ? next : code) &&
                 format->encode(nextafterf(middle, INFINITY)) == next;
    EXPECT_THAT(right, "%s at code 0x%x", format->name, code);
  }
  EXPECT(format->encode(INFINITY) == format->overflow);
}

static void test_special_values(void) {
  EXPECT(fp4_float_to_e2m1(-0.1F) == 8 && fp4_float_to_e2m1(-100) == 15 && fp4_e2m1_to_float(13) == -3);
  EXPECT(fp4_e4m3_to_float(0x38) == 1 && fp4_e4m3_to_float(0x7E) == 448 && fp4_e4m3_to_float(0xB8) == -1);
  EXPECT(isnan(fp4_e4m3_to_float(0x7F)) && isnan(fp4_e4m3_to_float(0xFF)) && fp4_float_to_e4m3(NAN) == 0x7F);
  for (int byte = 0; byte < 255; byte++)
    EXPECT(fp4_e8m0_to_float((uint8_t)byte) == ldexp(1, byte - 127));
  EXPECT(isnan(fp4_e8m0_to_float(255)));
  EXPECT(fp4_float_to_f16(-2) == 0xC000 && fp4_f16_to_float(0xFC00) == -INFINITY && signbit(fp4_f16_to_float(0x8000)));
  EXPECT(fp4_float_to_bf16(-2) == 0xC000 && isnan(fp4_f16_to_float(0x7C01)));
  float stubborn_nan = fp4_bits_float(0x7FFFFFFF); /* rounding would carry it into zero */
  EXPECT(isnan(fp4_f16_to_float(fp4_float_to_f16(stubborn_nan))) &&
         isnan(fp4_bf16_to_float(fp4_float_to_bf16(stubborn_nan))));
}

static int scale_for(fp4_quantizer rule, float global, float largest) {
  float values[FP4_MAX_BLOCK_LENGTH] = {[5] = -largest};
  uint8_t codes[FP4_MAX_BLOCK_LENGTH / 2];
  return fp4_encode_block(rule, global, values, codes);
}

static void test_scale_rules(void) {
  static const struct {
    float largest;
    int floor, even, ceil;
  } cases[] = {{4, 127, 127, 127},
               {6, 127, 127, 127},
               {6.5F, 127, 127, 128},
               {7, 127, 128, 128},
               {0, 0, 0, 0},
               {0x1p-126F, 0, 0, 0},
               {0x1p-124F, 1, 1, 1},
               {0x1.FEp127F, 252, 253, 253},
               {INFINITY, 255, 255, 255},
               {NAN, 255, 255, 255}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    EXPECT(scale_for(FP4_QUANTIZE_MX_FLOOR, 1, cases[i].largest) == cases[i].floor);
    EXPECT(scale_for(FP4_QUANTIZE_MX_EVEN, 1, cases[i].largest) == cases[i].even);
    EXPECT(scale_for(FP4_QUANTIZE_MX_CEIL, 1, cases[i].largest) == cases[i].ceil);
  }
  EXPECT(scale_for(FP4_QUANTIZE_NVFP4, 1, 6) == 0x38);
  EXPECT(scale_for(FP4_QUANTIZE_NVFP4, 0.5F, 6) == 0x40);
  EXPECT(scale_for(FP4_QUANTIZE_NVFP4, 1, 1e9F) == 0x7E);
  EXPECT(scale_for(FP4_QUANTIZE_NVFP4, 1, 6 * 0x1p-10F) == 0);
  EXPECT(scale_for(FP4_QUANTIZE_NVFP4, 1, 6 * 0x1p-9F) == 1);
  EXPECT(scale_for(FP4_QUANTIZE_NVFP4, 1, INFINITY) == 0x7F);
}

/* As in a program that was linked with -ffast-math. */
static void test_flushing_caller(void) {
#ifdef __SSE__
  const unsigned flush_subnormals = 0x8040;
  const unsigned before = __builtin_ia32_stmxcsr();
  static volatile float smallest = 0x1p-126F;
  uint8_t codes[16];
  __builtin_ia32_ldmxcsr(before | flush_subnormals);
  const float values[32] = {smallest};
  volatile uint8_t scale = fp4_encode_block(FP4_QUANTIZE_MX_EVEN, 1, values, codes);
  volatile uint8_t first_pair = codes[0];
  __builtin_ia32_ldmxcsr(before);
  EXPECT(scale == 0 && first_pair == 0x04); /* 2, then 0 */
#endif
}

static void test_layout_is_one_to_one(fp4_layout layout, int64_t rows, int64_t blocks) {
  size_t size = fp4_scale_size(FP4_MXFP4, layout, rows, 32 * blocks);
  uint8_t *hits = allocate(size);
  size_t distinct = 0;
  for (int64_t row = 0; row < fp4_padded_rows(layout, rows); row++)
    for (int64_t block = 0; block < fp4_padded_blocks(layout, blocks); block++) {
      size_t at = (size_t)fp4_scale_offset(layout, blocks, blocks, row, block);
      distinct += at < size && !hits[at]++;
    }
  EXPECT(size > 0 && distinct == size);
  free(hits);
}

static void test_layouts(void) {
  EXPECT(fp4_scale_size(FP4_MXFP4, FP4_TILED, 200, 2880) == 23552);
  EXPECT(fp4_scale_offset(FP4_TILED, 0, 90, 161, 89) == 23061);
  /* AITER views scales as [rows / 32][2][16][blocks / 8][2][4] and stores the axes in the order 0, 3, 5, 2, 4, 1. */
  EXPECT(fp4_scale_size(FP4_MXFP4, FP4_AITER, 33, 32 * 9) == 4096);
  EXPECT(fp4_scale_offset(FP4_AITER, 0, 16, 32 + 16 + 3, 8 + 4 + 2) ==
         ((((1 * 2 + 1) * 4 + 2) * 16 + 3) * 2 + 1) * 2 + 1);
  EXPECT(fp4_data_offset(FP4_AITER, 0, 48, 16 + 5, 32 + 7) == ((1 * 3 + 2) * 16 + 5) * 16 + 7);
  for (fp4_layout layout = FP4_LINEAR; layout <= FP4_AITER; layout++)
    test_layout_is_one_to_one(layout, 300, 11);

  EXPECT(fp4_data_size(FP4_NVFP4, 3, 48) == 72 && fp4_data_size(FP4_BF16, 3, 5) == 30 &&
         fp4_data_size(FP4_F32, 3, 5) == 60);
  EXPECT(fp4_data_size(FP4_MXFP4, 1 << 20, 1 << 20) == (size_t)1 << 39);
  EXPECT(!fp4_data_size(FP4_MXFP4, 3, 48) && !fp4_data_size(FP4_F16, -1, 4) && !fp4_data_size((fp4_type)9, 1, 32));
  EXPECT(!fp4_data_size(FP4_F32, INT32_MAX, INT32_MAX) && !fp4_data_size(FP4_F32, INT64_MAX, 2));
  EXPECT(!fp4_scale_size(FP4_F16, FP4_LINEAR, 4, 32) && !fp4_scale_size(FP4_NVFP4, FP4_AITER, 16, 32));
  EXPECT(!fp4_scale_size(FP4_NVFP4, FP4_TILED, 0, 32) && !fp4_scale_size(FP4_NVFP4, (fp4_layout)3, 1, 32));
}

int main(void) {
  static const small_format formats[] = {{"E2M1", 1, 1, 7, 7, encode_e2m1, fp4_e2m1_to_float},
                                         {"E4M3", 3, 7, 0x7E, 0x7E, encode_e4m3, decode_e4m3},
                                         {"fp16", 10, 15, 0x7BFF, 0x7C00, encode_f16, decode_f16},
                                         {"bf16", 7, 127, 0x7F7F, 0x7F80, encode_bf16, decode_bf16}};
  for (int i = 0; i < COUNT_OF(formats); i++)
    test_format(&formats[i]);
  test_special_values();
  test_scale_rules();
  test_flushing_caller();
  test_layouts();
  return finish_expectations();
}
