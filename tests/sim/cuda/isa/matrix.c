/* A warp's matrix instructions: ldmatrix, stmatrix, movmatrix and mma.sync. */
#include "../machine/access.h"
#include "forms.h"
#include "product.h"

enum { SIDE = 8 };

/* A register of all 32 lanes is an 8 x 8 matrix of 16-bit elements, row after row. */
static void transpose(uint32_t words[LANES]) {
  uint16_t before[SIDE][SIDE];
  uint16_t after[SIDE][SIDE];
  memcpy(before, words, sizeof before);
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++)
      after[i][j] = before[j][i];
  memcpy(words, after, sizeof after);
}

static uint8_t *matrix_row(warp *w, const operand *address, uint32_t lane, access_kind kind) {
  accessor by = by_thread(w, lane);
  location at = locate(w, address, w->instruction->space[0], lane);
  check_alignment(&by, at.address, GRANULE, "the row's address");
  return touch_shared(&by, find_shared(&by, at, GRANULE), GRANULE, kind);
}

static void load_matrices(warp *w, const instruction *in) {
  require_whole_warp(w);
  uint32_t words[4][LANES];
  uint32_t count = in->number[0];
  for (uint32_t lane = 0; lane < count * SIDE; lane++)
    memcpy(&words[lane / SIDE][(size_t)lane % SIDE * 4], matrix_row(w, &in->operands[1], lane, LOAD), GRANULE);
  for (uint32_t i = 0; i < count; i++) {
    if (has(in, TRANS))
      transpose(words[i]);
    put_words(w, element(&in->operands[0], i), words[i]);
  }
}

static void store_matrices(warp *w, const instruction *in) {
  require_whole_warp(w);
  for (uint32_t i = 0; i < in->number[0]; i++) {
    uint32_t words[LANES];
    memcpy(words, row(w, element(&in->operands[1], i)), sizeof words);
    if (has(in, TRANS))
      transpose(words);
    for (uint32_t r = 0; r < SIDE; r++)
      memcpy(matrix_row(w, &in->operands[0], i * SIDE + r, STORE), &words[(size_t)r * 4], GRANULE);
  }
}

static void move_matrix(warp *w, const instruction *in) {
  require_whole_warp(w);
  uint32_t words[LANES];
  memcpy(words, row(w, &in->operands[1]), sizeof words);
  transpose(words);
  put_words(w, &in->operands[0], words);
}

/* m16n8k16, and m16n8k8 as the same with zeros for the rest. */
static void multiply_16_bit(warp *w, const instruction *in) {
  require_whole_warp(w);
  const operand *o = in->operands;
  operand a_registers[4] = {{0}};
  memcpy(a_registers, o[1].elements, o[1].count * sizeof(operand));
  uint16_t a_codes[TILE_ROWS * HALF_K];
  uint16_t b_codes[HALF_K * TILE_COLUMNS] = {0};
  gather_a_fragment(w, a_registers, a_codes);
  for (size_t i = 0; i < o[1].count / 2U; i++) {
    uint32_t words[LANES];
    memcpy(words, row(w, element(&o[2], (uint32_t)i)), sizeof words);
    transpose(words);
    memcpy(&b_codes[i * SIDE * SIDE], words, sizeof words);
  }
  half_tile a;
  half_tile b;
  float sums[TILE_ROWS][TILE_COLUMNS];
  decode_halves(a_codes, (int)COUNT(a_codes), in->type[1], false, &a);
  decode_halves(b_codes, (int)COUNT(b_codes), in->type[2], false, &b);
  gather_accumulators(w, o[3].elements, sums);
  multiply_halves(&a, &b, sums);
  scatter_accumulators(w, o[0].elements, sums);
}

/* `o` is a scale word and its {byte, thread} selector. The word comes from `lane` plus the thread times `step`. */
static double selected_scale(const warp *w, const operand *o, uint32_t lane, uint32_t step, int group) {
  const instruction *in = w->instruction;
  bool four = has(in, SCALE_4X);
  uint32_t byte = row(w, &o[1].elements[0])[lane] & 0xffff;
  uint32_t thread = row(w, &o[1].elements[1])[lane] & 0xffff;
  if ((byte != 0 && (four || byte != 2)) || thread >= 4 / step)
    fault(w, (int)lane, "the scale selector {%u, %u} is not valid", byte, thread);
  double scale = 0;
  if (!decode_scale(row(w, &o[0])[lane + thread * step], in->type[4], four, byte, group, &scale))
    fault(w, (int)(lane + thread * step), "a ue4m3 scale has its top bit set, which the ISA leaves undefined");
  return scale;
}

static float nibble(const warp *w, const operand *from, uint32_t quad, uint32_t k) {
  return e2m1_values[row(w, from)[4 * quad + k % 32 / 8] >> k % 8 * 4 & 15];
}

static void multiply_block_scaled(warp *w, const instruction *in) {
  require_whole_warp(w);
  const operand *o = in->operands;
  fp4_columns b;
  for (uint32_t n = 0; n < TILE_COLUMNS; n++) {
    for (uint32_t k = 0; k < FP4_K; k++)
      b.value[k][n] = nibble(w, &o[2].elements[k / 32], n, k);
    for (int g = 0; g < SCALE_GROUPS; g++)
      b.scale[g][n] = selected_scale(w, &o[6], 4 * n, 1, g);
  }
  float sums[TILE_ROWS][TILE_COLUMNS];
  gather_accumulators(w, o[3].elements, sums);
  for (uint32_t m = 0; m < TILE_ROWS; m++) {
    fp4_row a;
    for (uint32_t k = 0; k < FP4_K; k++)
      a.value[k] = nibble(w, &o[1].elements[k / 32 * 2 + m / 8], m % 8, k);
    for (int g = 0; g < SCALE_GROUPS; g++)
      a.scale[g] = selected_scale(w, &o[4], 4 * (m % 8) + m / 8, 2, g);
    multiply_fp4(&a, &b, sums[m]);
  }
  scatter_accumulators(w, o[0].elements, sums);
}

const form matrix_forms[] = {
    {"ldmatrix.sync.aligned.m8n8.x#", OF(B16), "trans shared shared::cta", load_matrices, ALIGNED},
    {"stmatrix.sync.aligned.m8n8.x#", OF(B16), "trans shared shared::cta", store_matrices, ALIGNED},
    {"movmatrix.sync.aligned.m8n8.trans", OF(B16), "", move_matrix, ALIGNED},
    {"mma.sync.aligned.row.col", OF(F32), "m16n8k16 m16n8k8", multiply_16_bit, ALIGNED},
    {"mma.sync.aligned.m16n8k64.row.col.block_scale", OF(F32), "kind::mxf4 kind::mxf4nvf4 scale_vec::2X scale_vec::4X",
     multiply_block_scaled, ALIGNED},
    {0},
};
