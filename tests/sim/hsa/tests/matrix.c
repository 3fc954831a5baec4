/* The matrix instructions against a plain product. Operands are placed by the ISA guide's general formulas (7.1.4), and
 * every sum is exact in f32. */
#include "api/numbers.h"
#include "tests/core/support/random.h"
#include "workshop.h"

#include <math.h>

/* A lane's words in memory, and in v8 and up. */
enum { A_AT = 0, B_AT = 8, SCALES_AT = 16, C_AT = 20, LANE_WORDS = 36 };

typedef struct matrix_case {
  int side, depth;
  const char *format;
  int scale_byte[2]; /* -1: an instruction without scales */
  bool agprs, zero_addend;
  bool in_fp8[2];
} matrix_case;

static int element_bits(const matrix_case *it, int factor) {
  return strcmp(it->format, "f8f6f4") == 0 ? 4 << it->in_fp8[factor] : 16;
}

static int input_words(const matrix_case *it, int factor) {
  return it->side * it->depth * element_bits(it, factor) / 32 / LANES;
}

static void format_mfma(char *text, size_t size, const matrix_case *it) {
  const char file = it->agprs ? 'a' : 'v';
  const bool scaled = it->scale_byte[0] >= 0;
  char result[16];
  char scales[96] = "";
  char formats[32] = "";
  if (element_bits(it, 0) < 16)
    (void)snprintf(formats, sizeof formats, " cbsz:%d blgp:%d", it->in_fp8[0] ? 0 : 4, it->in_fp8[1] ? 0 : 4);
  (void)snprintf(result, sizeof result, "%c[28:%d]", file, 27 + it->side * it->side / LANES);
  if (scaled)
    (void)snprintf(scales, sizeof scales, ", v24, v25 op_sel:[%d,%d,0] op_sel_hi:[%d,%d,0]", it->scale_byte[0] % 2,
                   it->scale_byte[1] % 2, it->scale_byte[0] / 2, it->scale_byte[1] / 2);
  (void)snprintf(text, size, "v_mfma%s_f32_%dx%dx%d_%s %s, %c[8:%d], v[16:%d], %s%s%s", scaled ? "_scale" : "",
                 it->side, it->side, it->depth, it->format, result, file, 7 + input_words(it, 0),
                 15 + input_words(it, 1), it->zero_addend ? "0" : result, scales, formats);
}

/* The MFMA runs with half of EXEC off, which it must ignore. */
static void write_case(FILE *text, int number, const matrix_case *it) {
  char mfma[256];
  format_mfma(mfma, sizeof mfma, it);
  static const char load[] =
      "s_load_dwordx2 s[4:5], s[0:1], 0; v_mul_u32_u24 v0, 144, v0; s_waitcnt 0; .irp i,0,4,8,12,16,20,24,28,32;"
      "global_load_dwordx4 v[8+\\i:11+\\i], v0, s[4:5] offset:4*\\i;"
      "global_load_dwordx4 a[8+\\i:11+\\i], v0, s[4:5] offset:4*\\i; .endr; s_waitcnt 0; s_mov_b32 exec_lo, 0";
  const char *store = it->agprs ? "global_store_dwordx4 v0, a[8+\\i:11+\\i], s[4:5] offset:4*\\i"
                                : "global_store_dwordx4 v0, v[8+\\i:11+\\i], s[4:5] offset:4*\\i";
  const char *const pieces[] = {
      load, mfma, "s_mov_b64 exec, -1; s_nop 15; s_nop 3; .irp i,20,24,28,32", store, ".endr; s_endpgm", NULL};
  write_kernel(text, number, ".amdhsa_next_free_vgpr 96; .amdhsa_accum_offset 48; .amdhsa_next_free_sgpr 8", pieces);
}

static uint32_t lanes[LANES][LANE_WORDS];

/* Places a random element [index][k] of A (operand 0) or transposed B (1), and returns its scaled value. */
static double place_element(const matrix_case *it, int factor, int index, int k, generator *source) {
  const int per_lane = it->depth / (LANES / it->side);
  const int bits = element_bits(it, factor);
  /* FP8 deals out each half of K by itself (7.1.5.1). A scale lies where FP4's does. */
  const int span = bits == 8 ? it->depth / 2 : it->depth;
  const int run = per_lane * span / it->depth;
  uint32_t *words = lanes[index + it->side * (k % span / run)];
  const uint32_t scales = lanes[index + it->side * (k / per_lane)][SCALES_AT + factor];
  const int bit = (k / span * run + k % run) * bits;
  const uint32_t code = (uint32_t)random_between(source, 0, 15);
  const float value = fp4_e2m1_to_float(code);
  const uint32_t stored = bits == 4              ? code
                          : bits == 8            ? fp4_float_to_e4m3(fabsf(value)) | (code & 8) << 4
                          : it->format[0] == 'b' ? fp4_float_to_bf16(value)
                                                 : fp4_float_to_f16(value);
  words[(factor ? B_AT : A_AT) + bit / 32] |= stored << bit % 32;
  if (it->scale_byte[0] < 0)
    return value;
  return value * fp4_e8m0_to_float((uint8_t)(scales >> 8 * it->scale_byte[factor]));
}

static uint32_t *output_word(const matrix_case *it, int row, int column) {
  const int rows_per_item = LANES / it->side;
  return &lanes[column + it->side * (row / 4 % rows_per_item)][C_AT + row % 4 + 4 * (row / (4 * rows_per_item))];
}

static void fill(const matrix_case *it, generator *source, float expected[32][32]) {
  static double values[2][32][128];
  memset(lanes, 0, sizeof lanes);
  for (int i = 0; i < LANES * 8; i++)
    lanes[i / 8][SCALES_AT + i / 4 % 2] |= (uint32_t)(one_in(source, 100) ? 255 : random_between(source, 126, 129))
                                           << i % 4 * 8;
  for (int i = 0; i < 2 * it->side * it->depth; i++)
    values[i % 2][i / 2 % it->side][i / 2 / it->side] =
        place_element(it, i % 2, i / 2 % it->side, i / 2 / it->side, source);
  for (int row = 0; row < it->side; row++)
    for (int column = 0; column < it->side; column++) {
      const float addend = (float)random_between(source, -99, 99);
      *output_word(it, row, column) = fp4_float_bits(addend);
      double sum = it->zero_addend ? 0 : addend;
      for (int k = 0; k < it->depth; k++)
        sum += values[0][row][k] * values[1][column][k];
      expected[row][column] = (float)sum;
    }
}

static bool run_case(const host *gpu, int number, const matrix_case *it) {
  float expected[32][32];
  fill(it, &(generator){(uint64_t)number}, expected);
  void *memory = upload(gpu, lanes, sizeof lanes);
  run_numbered(gpu, number, 1, LANES, &memory, sizeof memory);
  download(lanes, memory, sizeof lanes);
  for (int row = 0; row < it->side; row++)
    for (int column = 0; column < it->side; column++) {
      const float found = fp4_bits_float(*output_word(it, row, column));
      if (found != expected[row][column] && !(isnan(found) && isnan(expected[row][column]))) {
        printf("k%d: [%d][%d] is %g instead of %g\n", number, row, column, found, expected[row][column]);
        return false;
      }
    }
  return true;
}

static int list_cases(matrix_case *cases) {
  int count = 0;
  for (int side = 16; side <= 32; side += 16) {
    for (int i = 0; i < 16; i++)
      cases[count++] = (matrix_case){side, 2048 / side, "f8f6f4", {i % 4, i / 4}, i % 3 == 0, i % 5 == 0, {0}};
    for (int i = 1; i < 4; i++)
      cases[count++] = (matrix_case){side, 2048 / side, "f8f6f4", {i, 3 - i}, false, false, {i & 1, i & 2}};
    cases[count++] = (matrix_case){side, 2048 / side, "f8f6f4", {-1, -1}, false, false, {0}};
    for (int i = 0; i < 8; i++)
      cases[count++] =
          (matrix_case){side, (i & 1 ? 512 : 256) / side, i & 2 ? "bf16" : "f16", {-1, -1}, i & 4, i == 5, {0}};
  }
  return count;
}

int main(void) {
  matrix_case cases[64];
  const int count = list_cases(cases);
  source_file source = begin_source("matrix.s");
  for (int i = 0; i < count; i++)
    write_case(source.text, i, &cases[i]);
  const host gpu = open_host(build_source(&source));
  int failures = 0;
  for (int i = 0; i < count; i++)
    failures += !run_case(&gpu, i, &cases[i]);
  printf("%d kernels, %d failed\n", count, failures);
  return failures != 0;
}
