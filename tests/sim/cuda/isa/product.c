#include "product.h"

#include "../machine/machine.h"
#include "numbers.h"

/* A step adds 16 exact products and the accumulator, each cut off this many bits below the largest exponent. */
enum { KEPT_BITS = 25, NO_EXPONENT = -400 };

const float e2m1_values[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};

static inline int32_t exponent_of(float value, int32_t least) {
  int32_t exponent = (int32_t)(float_bits(value) >> 23 & 0xff) - 127;
  return value == 0 ? NO_EXPONENT : exponent < least ? least : exponent;
}

void decode_halves(const uint16_t *restrict codes, int count, ptx_type type, bool negate, half_tile *restrict tile) {
  uint32_t sign = negate ? 0x8000 : 0;
  int32_t least = type == F16 ? -14 : -126;
  for (int i = 0; i < count; i++) {
    float value = type == F16 ? from_f16(codes[i] ^ sign) : from_bf16(codes[i] ^ sign);
    tile->value[i] = value;
    tile->exponent[i] = exponent_of(value, least);
  }
}

/* The sums are rounded toward zero, but overflow to infinity. */
static inline float truncated(double sum) {
  float nearest = (float)sum;
  uint32_t bits = float_bits(nearest) - ((fabs((double)nearest) > fabs(sum)) & (fabs(sum) < 0x1p128));
  return isnan(nearest) ? as_float(CANONICAL_NAN) : as_float(bits);
}

static inline double power_of_two(int64_t exponent) {
  return as_double((uint64_t)(exponent + 1023) << 52);
}

static void multiply_row(const double *restrict a, const int32_t *restrict a_exponent, const half_tile *restrict b,
                         float *restrict sums) {
  int32_t top[TILE_COLUMNS];
  double scale[TILE_COLUMNS];
  double total[TILE_COLUMNS];
  for (int n = 0; n < TILE_COLUMNS; n++)
    top[n] = exponent_of(sums[n], -126);
  for (int k = 0; k < HALF_K; k++) {
#pragma GCC unroll 1
    for (int n = 0; n < TILE_COLUMNS; n++) {
      int32_t exponent = a_exponent[k] + b->exponent[k * TILE_COLUMNS + n];
      top[n] = exponent > top[n] ? exponent : top[n];
    }
  }
  for (int n = 0; n < TILE_COLUMNS; n++) {
    scale[n] = power_of_two(KEPT_BITS - top[n]);
    total[n] = trunc(sums[n] * scale[n]);
  }
  for (int k = 0; k < HALF_K; k++) {
#pragma GCC unroll 1
    for (int n = 0; n < TILE_COLUMNS; n++)
      total[n] += trunc(a[k] * b->value[k * TILE_COLUMNS + n] * scale[n]);
  }
  for (int n = 0; n < TILE_COLUMNS; n++)
    sums[n] = truncated((total[n] + 0.0) * power_of_two(top[n] - KEPT_BITS));
}

void multiply_halves(const half_tile *a, const half_tile *b, float sums[TILE_ROWS][TILE_COLUMNS]) {
  for (size_t m = 0; m < TILE_ROWS; m++)
    multiply_row(&a->value[m * HALF_K], &a->exponent[m * HALF_K], b, sums[m]);
}

bool decode_scale(uint32_t word, ptx_type type, bool four, uint32_t first_byte, int group, double *scale) {
  uint32_t code = word >> 8 * (four ? (uint32_t)group : first_byte + (uint32_t)group / 2) & 0xff;
  *scale = type == UE8M0 ? decode_ue8m0(code) : decode_real(format_of(UE4M3), code & 0x7f);
  return type == UE8M0 || code < 0x80;
}

/* Each group's sum is exact in f32, and its scaled value in f64. */
void multiply_fp4(const fp4_row *restrict a, const fp4_columns *restrict b, float sums[restrict TILE_COLUMNS]) {
  float partial[SCALE_GROUPS][TILE_COLUMNS] = {{0}};
  for (int k = 0; k < GROUP_K; k++) {
#pragma GCC unroll 4
    for (int g = 0; g < SCALE_GROUPS; g++) {
#pragma GCC unroll 1
      for (int n = 0; n < TILE_COLUMNS; n++)
        partial[g][n] += a->value[g * GROUP_K + k] * b->value[g * GROUP_K + k][n];
    }
  }
  for (int n = 0; n < TILE_COLUMNS; n++) {
    double total = sums[n];
#pragma GCC unroll 4
    for (int g = 0; g < SCALE_GROUPS; g++)
      total += partial[g][n] * (a->scale[g] * b->scale[g][n]);
    sums[n] = truncated(total);
  }
}

void gather_a_fragment(const warp *w, const operand *registers, uint16_t codes[TILE_ROWS * HALF_K]) {
  for (size_t i = 0; i < 4; i++)
    for (size_t group = 0; group < 8; group++)
      memcpy(&codes[(group + i % 2 * 8) * HALF_K + i / 2 * 8], row(w, &registers[i]) + group * 4, GRANULE);
}

void gather_accumulators(const warp *w, const operand *registers, float sums[TILE_ROWS][TILE_COLUMNS]) {
  for (size_t half = 0; half < 2; half++) {
    const uint32_t *even = row(w, &registers[2 * half]);
    const uint32_t *odd = row(w, &registers[2 * half + 1]);
    uint64_t pairs[LANES];
    for (int lane = 0; lane < LANES; lane++)
      pairs[lane] = even[lane] | (uint64_t)odd[lane] << 32;
    memcpy(sums + 8 * half, pairs, sizeof pairs);
  }
}

void scatter_accumulators(const warp *w, const operand *registers, float sums[TILE_ROWS][TILE_COLUMNS]) {
  for (size_t i = 0; i < 4; i++) {
    uint64_t pairs[LANES];
    memcpy(pairs, sums + 8 * (i / 2), sizeof pairs);
    uint32_t *words = row(w, &registers[i]);
    for (int lane = 0; lane < LANES; lane++)
      words[lane] = (uint32_t)(pairs[lane] >> i % 2 * 32);
  }
}
