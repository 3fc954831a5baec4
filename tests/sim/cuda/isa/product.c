#include "product.h"

#include "../machine/machine.h"
#include "numbers.h"

/* An H100 adds 16 exact products and the accumulator, each cut off 25 bits below the largest exponent, or below 2^-133
 * if that is larger. A product's exponent is the sum of its factors'. */
enum { KEPT_BITS = 25, LEAST_TOP = -133, NO_EXPONENT = -400 };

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

/* Left rolled up, the loop becomes vector instructions; unrolled first, it often does not. */
#define FOR_COLUMNS(n) _Pragma("GCC unroll 1") for (size_t n = 0; n < TILE_COLUMNS; n++)

/* The sums are rounded toward zero, but overflow to infinity. */
static inline float truncated(double sum) {
  float nearest = (float)sum;
  uint64_t magnitude = double_bits(fabs(sum));
  /* Differences of bit patterns, since comparisons of mixed widths do not vectorise. */
  uint64_t too_far = (magnitude - double_bits(fabsf(nearest))) & (magnitude - double_bits(0x1p128));
  return as_float(isnan(nearest) ? CANONICAL_NAN : float_bits(nearest) - (uint32_t)(too_far >> 63));
}

static inline double power_of_two(int64_t exponent) {
  return as_double((uint64_t)(exponent + 1023) << 52);
}

static void raise_to_products(const int32_t *restrict a, const int32_t *restrict b, int32_t *restrict top) {
  FOR_COLUMNS (n) {
#pragma GCC unroll 16
    for (size_t k = 0; k < HALF_K; k++) {
      int32_t exponent = a[k] + b[k * TILE_COLUMNS + n];
      top[n] = exponent > top[n] ? exponent : top[n];
    }
  }
}

static void add_products(const double *restrict a, const double *restrict b, const double *restrict scale,
                         double *restrict total) {
  FOR_COLUMNS (n) {
#pragma GCC unroll 16
    for (size_t k = 0; k < HALF_K; k++)
      total[n] += trunc(a[k] * b[k * TILE_COLUMNS + n] * scale[n]);
  }
}

void multiply_halves(const half_tile *a, const half_tile *b, float sums[TILE_ROWS][TILE_COLUMNS]) {
  enum { CELLS = TILE_ROWS * TILE_COLUMNS };
  float flat[CELLS];
  int32_t top[CELLS];
  double scale[CELLS];
  double total[CELLS];
  memcpy(flat, sums, sizeof flat);
  for (size_t i = 0; i < CELLS; i++)
    top[i] = flat[i] == 0 ? LEAST_TOP : exponent_of(flat[i], -126);
  for (size_t m = 0; m < TILE_ROWS; m++)
    raise_to_products(&a->exponent[m * HALF_K], b->exponent, &top[m * TILE_COLUMNS]);
  for (size_t i = 0; i < CELLS; i++) {
    scale[i] = power_of_two(KEPT_BITS - top[i]);
    total[i] = trunc(flat[i] * scale[i]);
  }
  for (size_t m = 0; m < TILE_ROWS; m++)
    add_products(&a->value[m * HALF_K], b->value, &scale[m * TILE_COLUMNS], &total[m * TILE_COLUMNS]);
  for (size_t i = 0; i < CELLS; i++)
    flat[i] = truncated((total[i] + 0.0) * power_of_two(top[i] - KEPT_BITS));
  memcpy(sums, flat, sizeof flat);
}

void decode_bytes(const void *codes, int rows, ptx_type type, bool negate, byte_tile *tile) {
  for (int i = 0; i < rows * BYTE_K; i++) {
    float value = (float)decode_real(format_of(type), ((const uint8_t *)codes)[i] ^ (negate ? 0x80U : 0));
    tile->value[i / BYTE_K][i % BYTE_K] = value;
    tile->exponent[i / BYTE_K][i % BYTE_K] = exponent_of(value, type == E4M3 ? -6 : -14);
  }
}

/* wgmma adds 32 products of 8-bit floats in the same way, but keeps only this many bits, also of the result. */
enum { NARROW_BITS = 13 };

void multiply_bytes(const byte_tile *a, const byte_tile *b, float sums[TILE_ROWS][TILE_COLUMNS]) {
  for (size_t m = 0; m < TILE_ROWS; m++)
    for (size_t n = 0; n < TILE_COLUMNS; n++) {
      int32_t top = sums[m][n] == 0 ? LEAST_TOP : exponent_of(sums[m][n], -126);
      for (size_t k = 0; k < BYTE_K; k++) {
        int32_t exponent = a->exponent[m][k] + b->exponent[n][k];
        top = exponent > top ? exponent : top;
      }
      double scale = power_of_two(NARROW_BITS - top);
      double total = trunc(sums[m][n] * scale);
      for (size_t k = 0; k < BYTE_K; k++)
        total += trunc((double)(a->value[m][k] * b->value[n][k]) * scale);
      sums[m][n] = as_float(float_bits(truncated((total + 0.0) / scale)) & ~0U << (23 - NARROW_BITS));
    }
}

bool decode_scale(uint32_t word, ptx_type type, bool four, uint32_t first_byte, int group, double *scale) {
  uint32_t code = word >> 8 * (four ? (uint32_t)group : first_byte + (uint32_t)group / 2) & 0xff;
  *scale = type == UE8M0 ? decode_ue8m0(code) : decode_real(format_of(UE4M3), code & 0x7f);
  return type == UE8M0 || code < 0x80;
}

/* Each group's sum is exact in f32, and its scaled value in f64. */
void multiply_fp4(const fp4_row *restrict a, const fp4_columns *restrict b, float sums[restrict TILE_COLUMNS]) {
  float partial[SCALE_GROUPS][TILE_COLUMNS];
  for (size_t g = 0; g < SCALE_GROUPS; g++) {
    FOR_COLUMNS (n) {
      float sum = 0;
#pragma GCC unroll 16
      for (size_t k = 0; k < GROUP_K; k++)
        sum += a->value[g * GROUP_K + k] * b->value[g * GROUP_K + k][n];
      partial[g][n] = sum;
    }
  }
  FOR_COLUMNS (n) {
    double total = sums[n];
#pragma GCC unroll 4
    for (size_t g = 0; g < SCALE_GROUPS; g++)
      total += partial[g][n] * (a->scale[g] * b->scale[g][n]);
    sums[n] = truncated(total);
  }
}

void multiply_one_block(const fp4_row *restrict a, const fp4_columns *restrict b, float sums[restrict TILE_COLUMNS]) {
  FOR_COLUMNS (n) {
    double sum = 0;
#pragma GCC unroll 32
    for (size_t k = 0; k < BYTE_K; k++)
      sum += a->value[k] * b->value[k][n];
    sums[n] = truncated(sums[n] + sum * (a->scale[0] * b->scale[0][n]));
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
