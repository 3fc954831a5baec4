/* A warp's matrix instructions: ldmatrix, stmatrix, movmatrix and mma.sync. */
#include "../machine/access.h"
#include "forms.h"
#include "numbers.h"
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
  if (byte >= 4 || byte % (four ? 4 : has(in, IN_BYTES) ? 1 : 2) || thread >= 4 / step)
    fault(w, (int)lane, "the scale selector {%u, %u} is not valid", byte, thread);
  double scale = 0;
  if (!decode_scale(row(w, &o[0])[lane + thread * step], in->type[4], four, byte, group, &scale))
    fault(w, (int)(lane + thread * step), "a ue4m3 scale has its top bit set, which the ISA leaves undefined");
  return scale;
}

/* Element k of the half of K that one register of a quad holds. In a byte, E2M1 has bits 2 to 5. */
static float element_of(const warp *w, const operand *from, ptx_type type, uint32_t quad, uint32_t k) {
  if (!has(w->instruction, IN_BYTES))
    return e2m1_values[row(w, from)[4 * quad + k / 8] >> k % 8 * 4 & 15];
  uint32_t lane = 4 * quad + k / 4;
  uint32_t byte = row(w, from)[lane] >> k % 4 * 8 & 0xff;
  if (type != E2M1)
    return (float)decode_real(format_of(type), byte);
  if (byte & 0xc3)
    fault(w, (int)lane, "the padding of an e2m1 element is not zero");
  return e2m1_values[byte >> 2];
}

static void multiply_block_scaled(warp *w, const instruction *in) {
  require_whole_warp(w);
  const operand *o = in->operands;
  const bool in_bytes = has(in, IN_BYTES);
  const uint32_t half = (in_bytes ? BYTE_K : FP4_K) / 2;
  const int groups = in_bytes ? 1 : SCALE_GROUPS;
  fp4_columns b;
  for (uint32_t n = 0; n < TILE_COLUMNS; n++) {
    for (uint32_t k = 0; k < 2 * half; k++)
      b.value[k][n] = element_of(w, &o[2].elements[k / half], in->type[2], n, k % half);
    for (int g = 0; g < groups; g++)
      b.scale[g][n] = selected_scale(w, &o[6], 4 * n, 1, g);
  }
  float sums[TILE_ROWS][TILE_COLUMNS];
  gather_accumulators(w, o[3].elements, sums);
  for (uint32_t m = 0; m < TILE_ROWS; m++) {
    fp4_row a;
    for (uint32_t k = 0; k < 2 * half; k++)
      a.value[k] = element_of(w, &o[1].elements[k / half * 2 + m / 8], in->type[1], m % 8, k % half);
    for (int g = 0; g < groups; g++)
      a.scale[g] = selected_scale(w, &o[4], 4 * (m % 8) + m / 8, 2, g);
    (in_bytes ? multiply_one_block : multiply_fp4)(&a, &b, sums[m]);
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
    {"mma.sync.aligned.m16n8k32.row.col.block_scale.kind::mxf8f6f4", OF(F32), "scale_vec::1X", multiply_block_scaled,
     ALIGNED},
    {0},
};
