/* Decoding the vector ALU's encodings into one form: operands with a bit range, a sign and an absolute value. */
#include "instruction.h"

enum { VOP2_BASE = 0x100, VOP1_BASE = 0x140, SDWA = 249, DPP = 250, LITERAL = 255, SDWA_DWORD = 6 };
enum { VOP3P_PREFIX = 0x1a7, LOAD_SCALE = 0x2c, FORMAT_FP4 = 4 };

static char type_of(const instruction *in, int index) {
  if (index >= (int)strlen(in->op->operands))
    return '-';
  return in->op->operands[index];
}

static bool is_16_bits(char type) {
  return type == 's' || type == 'h';
}

static void select_bits(operand *it, uint32_t index, uint32_t width) {
  it->shift = (uint8_t)(index * width);
  it->width = (uint8_t)width;
}

static void set_operands(instruction *in, uint32_t destination, const uint32_t codes[3], const uint32_t *literal) {
  const char type = type_of(in, 0);
  const bool scalar_result = type == 'm' || (in->flags & LANE_ACCESS && !(in->flags & ACCUMULATES));
  const uint32_t file = scalar_result ? 0 : in->flags & WRITES_AGPR ? A0 : V0;
  refuse_if(in, scalar_result && destination >= SCALAR_COUNT, "writes to a constant");
  in->dst[0] = decode_source(in, file + destination, type, NULL);
  for (int i = 0; i < 3; i++)
    in->src[i] = decode_source(in, codes[i], type_of(in, i + 1), literal);
  if (in->flags & ACCUMULATES)
    in->src[2] = decode_source(in, V0 + destination, type, NULL);
  if (in->flags & READS_VCC)
    in->src[3] = decode_source(in, VCC, 'm', NULL);
  if (in->flags & READS_AGPR)
    in->src[0].reg += A0 - V0;
  if (in->flags & SWAPS) {
    refuse_if(in, !is_vector(&in->src[0]), "swaps with something other than a VGPR");
    in->dst[1] = in->src[0];
    in->src[1] = in->dst[0];
  }
}

/* Returns the bits of op_sel that the opcode gives a meaning. */
static uint32_t select_source(const instruction *in, operand *source, int index, uint32_t op_sel) {
  if (source->type == 'b') {
    select_bits(source, op_sel & 3, 8);
    return 3;
  }
  if (source->type == 'w' || (in->flags & OP_SEL && is_16_bits(source->type))) {
    select_bits(source, field(op_sel, index, 1), 16);
    return 1U << index;
  }
  return 0;
}

static void apply_op_sel(instruction *in, uint32_t op_sel) {
  uint32_t meaningful = 0;
  for (int i = 0; i < 3; i++)
    meaningful |= select_source(in, &in->src[i], i, op_sel);
  operand *result = &in->dst[0];
  if (result->type == 'b') {
    select_bits(result, op_sel >> 2, 8);
    meaningful |= 12;
  } else {
    meaningful |= select_source(in, result, 3, op_sel);
  }
  if (result->width)
    in->other_bits = KEEP_OTHERS;
  refuse_if(in, op_sel & ~meaningful, "has an op_sel bit that is not modelled");
}

static void set_sign(instruction *in, int index, bool negate, bool absolute) {
  operand *source = &in->src[index];
  const bool selects = type_of(in, 3) == 'm' && !(in->flags & CARRY_OUT);
  refuse_if(in, (negate || absolute) && source->type != 'f' && source->type != 'h' && !selects,
            "negates an operand that is no float");
  source->negate = negate;
  source->absolute = absolute;
}

static void set_output(instruction *in, bool clamp, uint32_t multiplier) {
  in->clamp = clamp;
  refuse_if(in, clamp && type_of(in, 0) != 'f' && !(in->flags & SATURATES), "clamps, which is not modelled for it");
  refuse_if(in, multiplier, "has an output multiplier, which is not modelled");
}

static void select_sdwa(instruction *in, operand *it, uint32_t select) {
  refuse_if(in, select > SDWA_DWORD, "has a reserved SDWA selection");
  if (select < 4)
    select_bits(it, select, 8);
  else if (select < SDWA_DWORD)
    select_bits(it, select - 4, 16);
}

static void apply_sdwa(instruction *in, uint32_t word) {
  in->sdwa = true;
  for (int i = 0; i < 2 && in->src[i].count; i++) {
    const uint32_t bits = field(word, 16 + 8 * i, 8);
    select_sdwa(in, &in->src[i], bits & 7);
    in->src[i].sign_extend = field(bits, 3, 1);
    set_sign(in, i, field(bits, 4, 1), field(bits, 5, 1));
  }
  if (in->dst[0].type == 'm') {
    in->dst[0].reg = field(word, 15, 1) ? (uint16_t)field(word, 8, 7) : VCC;
  } else if (in->dst[0].count == 1 && in->src[0].type != 'b') { /* FP8 conversions ignore these fields */
    select_sdwa(in, &in->dst[0], field(word, 8, 3));
    in->other_bits = (other_bits)field(word, 11, 2);
    refuse_if(in, in->other_bits > KEEP_OTHERS, "has a reserved dst_unused");
    set_output(in, field(word, 13, 1), field(word, 14, 2));
  }
}

static void apply_dpp(instruction *in, uint32_t word) {
  in->dpp = true;
  in->dpp_control = (uint16_t)field(word, 8, 9);
  in->dpp_zero_fill = field(word, 19, 1);
  refuse_if(in, dpp_source_lane(in->dpp_control, 0) == DPP_RESERVED, "has a reserved DPP control");
  refuse_if(in, in->src[0].count != 1 || !in->op->vector || in->dst[0].type == 'm', "is not modelled with DPP");
  for (int i = 0; i < 2; i++)
    set_sign(in, i, field(word, 20 + 2 * i, 1), field(word, 21 + 2 * i, 1));
  for (int lane = 0; lane < LANES; lane++)
    if (field(word, 28 + lane / 16, 1) && field(word, 24 + lane / 4 % 4, 1))
      in->dpp_lanes |= 1ULL << lane;
}

/* VOP1, VOP2 and VOPC, with a literal, SDWA or DPP in a second word. */
static void decode_short(const uint32_t *words, instruction *in) {
  const uint32_t word = words[0];
  const uint32_t group = field(word, 25, 6);
  const uint32_t form = field(word, 0, 9);
  const bool compares = group == 0x3e;
  const uint32_t code = compares        ? field(word, 17, 8)
                        : group == 0x3f ? VOP1_BASE + field(word, 9, 8)
                                        : VOP2_BASE + group;
  uint32_t codes[3] = {form, V0 + field(word, 9, 8), VCC};
  if (form == SDWA || form == DPP || form == LITERAL)
    in->size = 8;
  if (!find_opcode(in, VOP, code))
    return;
  if (form == SDWA || form == DPP)
    codes[0] = field(words[1], 0, 8) + (form == SDWA && field(words[1], 23, 1) ? 0 : V0);
  if (form == SDWA && field(words[1], 31, 1))
    codes[1] -= V0;
  if (in->flags & LITERAL_TERM)
    codes[2] = LITERAL;
  if (in->flags & LITERAL_FACTOR) {
    codes[2] = codes[1];
    codes[1] = LITERAL;
  }
  set_operands(in, compares ? VCC : field(word, 17, 8), codes, &words[1]);
  if (in->flags & CARRY_OUT)
    in->dst[1] = registers(VCC, 2);
  if (form == SDWA)
    apply_sdwa(in, words[1]);
  if (form == DPP)
    apply_dpp(in, words[1]);
}

static void set_long_operands(instruction *in, uint64_t word) {
  const uint32_t codes[3] = {field(word, 32, 9), field(word, 41, 9), field(word, 50, 9)};
  set_operands(in, field(word, 0, 8), codes, NULL);
}

static void decode_vop3(uint64_t word, instruction *in) {
  if (!find_opcode(in, VOP, field(word, 16, 10)))
    return;
  set_long_operands(in, word);
  const bool carries = in->flags & CARRY_OUT;
  if (carries)
    in->dst[1] = registers(field(word, 8, 7), 2);
  else
    apply_op_sel(in, field(word, 11, 4));
  if (in->flags & TRUTH_TABLE) {
    in->immediate = (int32_t)(field(word, 59, 2) << 6 | field(word, 8, 3) << 3 | field(word, 61, 3));
    return;
  }
  for (int i = 0; i < 3; i++)
    set_sign(in, i, field(word, 61 + i, 1), !carries && field(word, 8 + i, 1));
  set_output(in, field(word, 15, 1), field(word, 59, 2));
}

static void decode_packed(uint64_t word, instruction *in) {
  set_long_operands(in, word);
  if (in->flags & (READS_AGPR | WRITES_AGPR))
    return;
  in->packed = true;
  in->half_select[0] = (uint8_t)field(word, 11, 3);
  in->half_select[1] = in->flags & MOVES_PAIR ? 0 : (uint8_t)(field(word, 59, 2) | field(word, 14, 1) << 2);
  in->half_negate[0] = (uint8_t)field(word, 61, 3);
  in->half_negate[1] = (uint8_t)field(word, 8, 3);
  set_output(in, field(word, 15, 1), 0);
  refuse_if(in, !strchr("fh", in->dst[0].type) && (in->half_negate[0] || in->half_negate[1]), "negates an integer");
  if (is_16_bits(in->dst[0].type))
    return;
  /* Pairs of 32-bit values. A source whose second register is not picked does not read it. */
  in->dst[0].count = 2;
  for (int i = 0; i < 3 && in->src[i].count; i++) {
    operand *source = &in->src[i];
    source->count = field(in->half_select[0] | in->half_select[1], i, 1) ? 2 : 1;
    refuse_if(in, source->count == 2 && source->constant, "takes the high half of a constant, which is not modelled");
  }
}

static void decode_mfma(uint64_t word, instruction *in, bool scaled) {
  if (!find_opcode(in, MFMA, field(word, 16, 7)))
    return;
  const opcode *op = in->op;
  const bool four_bits = op->depth * op->side == 32 * LANES;
  const uint32_t formats[] = {[MATRIX_A] = field(word, 8, 3), [MATRIX_B] = field(word, 61, 3)};
  refuse_if(in, (formats[MATRIX_A] | formats[MATRIX_B]) & ~(four_bits ? FORMAT_FP4 : 0U),
            four_bits ? "is modelled for FP4 and E4M3 only" : "broadcasts, which is not modelled");
  in->passes = (uint8_t)(op->passes << (four_bits && !(formats[MATRIX_A] && formats[MATRIX_B])));
  refuse_if(in, field(word, 11, 4) != scaled || (scaled && !four_bits), "has an abid that is not modelled");
  const uint32_t output_words = (uint32_t)op->side * op->side / LANES;
  const uint32_t output_file = field(word, 15, 1) ? A0 : V0;
  for (int i = MATRIX_A; i <= MATRIX_B; i++) {
    const uint32_t input_words = !four_bits ? op->depth * op->side / LANES / 2U : formats[i] ? 4 : 8;
    refuse_if(in, field(word, 32 + 9 * i, 9) < V0, "multiplies something other than vector registers");
    in->src[i] = registers(field(word, 32 + 9 * i, 8) + (field(word, 59 + i, 1) ? A0 : V0), input_words);
  }
  const uint32_t addend = field(word, 50, 9);
  refuse_if(in, addend < SCALAR_COUNT, "adds a scalar register");
  in->src[MATRIX_C] =
      addend < V0 ? decode_source(in, addend, 'f', NULL) : registers(addend - V0 + output_file, output_words);
  in->dst[0] = registers(output_file + field(word, 0, 8), output_words);
}

/* The first two words load the scales, and the other two are an MFMA. */
static void decode_scaled_mfma(uint64_t word, const uint32_t *rest, instruction *in) {
  in->size = 16;
  if (rest[0] >> 23 != VOP3P_PREFIX)
    return;
  decode_mfma(rest[0] | (uint64_t)rest[1] << 32, in, true);
  for (int i = 0; i < 2; i++) {
    operand *scale = &in->src[SCALE_A + i];
    *scale = decode_source(in, field(word, 32 + 9 * i, 9), 'i', NULL);
    refuse_if(in, !is_vector(scale), "takes a scale from something other than a VGPR");
    select_bits(scale, field(word, 11 + i, 1) + 2 * field(word, 59 + i, 1), 8);
  }
}

void decode_vector(const uint32_t *words, instruction *in) {
  const uint64_t word = words[0] | (uint64_t)words[1] << 32;
  if (words[0] >> 31 == 0)
    decode_short(words, in);
  else if (words[0] >> 23 != VOP3P_PREFIX)
    decode_vop3(word, in);
  else if (field(word, 16, 7) == LOAD_SCALE)
    decode_scaled_mfma(word, &words[2], in);
  else if (find_opcode(in, VOP3P, field(word, 16, 7)))
    decode_packed(word, in);
  else
    decode_mfma(word, in, false);
}
