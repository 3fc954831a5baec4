/* The matrix instructions (CDNA4 ISA guide, 7.1.4, 7.1.5 and 7.2.1). The guide does not say how the hardware orders and
 * rounds the terms of a sum; here they are added as doubles, and rounded once. */
#include "numbers.h"
#include "wave.h"

#define MAX_SIDE 32
#define MAX_ELEMENTS 2048
#define COLUMN_GROUP 16

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_VECTORS
#endif

static double scale_of_lane(wave *self, const operand *scale, int lane) {
  if (!scale->count)
    return 1;
  const int exponent = (int)field(lanes_of(self, scale->reg)[lane], scale->shift, 8);
  return exponent == 255 ? NAN : power_of_two(exponent - 127);
}

/* Lane l holds consecutive k of row or column l % side; with FP8, of each half of K. The result is indexed [k * side +
 * row]. */
static void unpack(wave *self, const instruction *in, int which, double *values) {
  const opcode *op = in->op;
  const operand *source = &in->src[which];
  const int per_lane = op->depth * op->side / LANES;
  const int per_word = per_lane / source->count;
  const int bits = 32 / per_word;
  const int run = bits == 8 ? per_lane / 2 : per_lane;
  for (int lane = 0; lane < LANES; lane++)
    for (int word = 0; word < source->count; word++) {
      const int k = word * per_word / run * op->depth / 2 + lane / op->side * run + word * per_word % run;
      const double scale = scale_of_lane(self, &in->src[SCALE_A + which], k / per_lane * op->side + lane % op->side);
      double *to = &values[k * op->side + lane % op->side];
      uint32_t packed = lanes_of(self, source->reg + word)[lane];
      for (int i = 0; i < per_word; i++, packed >>= bits, to += op->side)
        *to = (bits == 4 ? from_fp4(packed) : bits == 8 ? from_fp8(packed) : op->element(packed)) * scale;
    }
}

WIDE_VECTORS static void add_products(size_t side, size_t depth, const double *a, const double *b, double *sums) {
  double local[COLUMN_GROUP];
  memcpy(local, sums, sizeof local);
  for (size_t k = 0; k < depth; k++)
    for (size_t column = 0; column < COLUMN_GROUP; column++)
      local[column] += a[k * side] * b[k * side + column];
  memcpy(sums, local, sizeof local);
}

/* Register r of lane l holds this row of column l % side. */
static int row_of(int side, int reg, int lane) {
  return reg / 4 * (4 * LANES / side) + lane / side * 4 + reg % 4;
}

static void multiply(wave *self, const instruction *in) {
  static double a[MAX_ELEMENTS];
  static double b[MAX_ELEMENTS];
  const int side = in->op->side;
  const operand *addend = &in->src[MATRIX_C];
  uint32_t results[MAX_SIDE * MAX_SIDE / LANES][LANES];
  unpack(self, in, MATRIX_A, a);
  unpack(self, in, MATRIX_B, b);
  for (int reg = 0; reg < in->dst[0].count; reg++)
    for (int first = 0; first < LANES; first += COLUMN_GROUP) {
      double sums[COLUMN_GROUP];
      for (int i = 0; i < COLUMN_GROUP; i++)
        sums[i] =
            as_float(is_vector(addend) ? lanes_of(self, addend->reg + reg)[first + i] : (uint32_t)addend->constant);
      add_products((size_t)side, in->op->depth, &a[row_of(side, reg, first)], &b[first % side], sums);
      for (int i = 0; i < COLUMN_GROUP; i++)
        results[reg][first + i] = as_bits((float)sums[i]);
    }
  for (int reg = 0; reg < in->dst[0].count; reg++)
    write_lanes(self, in->dst[0].reg + reg, results[reg], ALL_LANES);
}

#define PRODUCT(number, mnemonic, m, k, time, format)                                                                  \
  { MFMA, number, #mnemonic, "-", 0, multiply, .side = (m), .depth = (k), .passes = (time), .element = (format) }
const opcode matrix_opcodes[] = {PRODUCT(45, v_mfma_f32_16x16x128_f8f6f4, 16, 128, 4, from_fp4),
                                 PRODUCT(46, v_mfma_f32_32x32x64_f8f6f4, 32, 64, 8, from_fp4),
                                 PRODUCT(84, v_mfma_f32_16x16x32_f16, 16, 32, 4, from_f16),
                                 PRODUCT(53, v_mfma_f32_16x16x32_bf16, 16, 32, 4, from_bf16),
                                 PRODUCT(85, v_mfma_f32_32x32x16_f16, 32, 16, 8, from_f16),
                                 PRODUCT(55, v_mfma_f32_32x32x16_bf16, 32, 16, 8, from_bf16),
                                 PRODUCT(77, v_mfma_f32_16x16x16_f16, 16, 16, 4, from_f16),
                                 PRODUCT(97, v_mfma_f32_16x16x16_bf16, 16, 16, 4, from_bf16),
                                 PRODUCT(76, v_mfma_f32_32x32x8_f16, 32, 8, 8, from_f16),
                                 PRODUCT(96, v_mfma_f32_32x32x8_bf16, 32, 8, 8, from_bf16),
                                 {0}};
