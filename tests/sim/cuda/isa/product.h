/* The tensor cores' arithmetic, on tiles of 8 columns. */
#ifndef SIM_PRODUCT_H
#define SIM_PRODUCT_H

#include "../ptx/program.h"

enum { TILE_ROWS = 16, TILE_COLUMNS = 8, HALF_K = 16, FP4_K = 64, SCALE_GROUPS = 4, GROUP_K = FP4_K / SCALE_GROUPS };

/* Elements of f16 or bf16: an A tile as [row][k], or a B tile as [k][column]. */
typedef struct half_tile {
  double value[TILE_ROWS * HALF_K];
  int32_t exponent[TILE_ROWS * HALF_K];
} half_tile;

void decode_halves(const uint16_t *codes, int count, ptx_type type, bool negate, half_tile *tile);
void multiply_halves(const half_tile *a, const half_tile *b, float sums[TILE_ROWS][TILE_COLUMNS]);

/* Elements of E4M3 or E5M2, as [row of A or column of B][k]. */
enum { BYTE_K = 32 };
typedef struct byte_tile {
  float value[TILE_ROWS][BYTE_K];
  int32_t exponent[TILE_ROWS][BYTE_K];
} byte_tile;

void decode_bytes(const void *codes, int rows, ptx_type type, bool negate, byte_tile *tile);
void multiply_bytes(const byte_tile *a, const byte_tile *b, float sums[TILE_ROWS][TILE_COLUMNS]);

/* A row of A, and 8 columns of B, with a scale for each 16 elements. */
typedef struct fp4_row {
  float value[FP4_K];
  double scale[SCALE_GROUPS];
} fp4_row;

typedef struct fp4_columns {
  float value[FP4_K][TILE_COLUMNS];
  double scale[SCALE_GROUPS][TILE_COLUMNS];
} fp4_columns;

extern const float e2m1_values[16];

/* The scale of a group of 16, from the word that holds four, or two from `first_byte` on. False if it is invalid. */
bool decode_scale(uint32_t word, ptx_type type, bool four, uint32_t first_byte, int group, double *scale);
void multiply_fp4(const fp4_row *a, const fp4_columns *b, float sums[TILE_COLUMNS]);
/* kind::mxf8f6f4: the first BYTE_K values, under the first scale. */
void multiply_one_block(const fp4_row *a, const fp4_columns *b, float sums[TILE_COLUMNS]);

struct warp;

/* The four registers of a 16 x 16 fragment of A. */
void gather_a_fragment(const struct warp *w, const operand *registers, uint16_t codes[TILE_ROWS * HALF_K]);

/* Four f32 registers: lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. */
void gather_accumulators(const struct warp *w, const operand *registers, float sums[TILE_ROWS][TILE_COLUMNS]);
void scatter_accumulators(const struct warp *w, const operand *registers, float sums[TILE_ROWS][TILE_COLUMNS]);

#endif
