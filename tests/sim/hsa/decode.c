/* Decoding: operands, and the scalar and memory encodings (CDNA4 ISA guide, chapter 13). */
#include "instruction.h"
#include "numbers.h"

#include <stdio.h>

enum { FIRST_INTEGER = 128, LAST_POSITIVE = 192, LAST_INTEGER = 208, FIRST_FLOAT = 240, LITERAL = 255, NO_BASE = 0x7f };

const opcode *const opcode_tables[] = {scalar_opcodes, control_opcodes, vector_opcodes, lane_opcodes,
                                       matrix_opcodes, memory_opcodes,  lds_opcodes,    NULL};

static const opcode unknown = {.encoding = UNKNOWN, .name = "an instruction", .operands = "-"};

void refuse_if(instruction *in, bool condition, const char *problem) {
  if (condition && !in->problem)
    in->problem = problem;
}

bool find_opcode(instruction *in, encoding family, uint32_t code) {
  for (const opcode *const *table = opcode_tables; *table; table++)
    for (const opcode *op = *table; op->name; op++)
      if (op->code == code && op->encoding == family) {
        in->op = op;
        in->flags = op->flags;
        return true;
      }
  return false;
}

register_name name_register(int reg) {
  register_name name;
  if (reg >= V0)
    (void)snprintf(name.text, sizeof name.text, "%c%d", reg >= A0 ? 'a' : 'v', reg % 256);
  else if (reg < SGPR_COUNT)
    (void)snprintf(name.text, sizeof name.text, "s%d", reg);
  else
    (void)snprintf(name.text, sizeof name.text, "%s", reg == M0 ? "m0" : reg < M0 ? "vcc" : "exec");
  return name;
}

static uint32_t words_of(char type) {
  return type == 'l' || type == 'm' ? 2 : 1;
}

static uint64_t inline_float(instruction *in, uint32_t code, char type) {
  static const float values[] = {0.5F, -0.5F, 1, -1, 2, -2, 4, -4, 0.15915494F};
  if (code < FIRST_FLOAT || code >= FIRST_FLOAT + COUNT(values) || words_of(type) == 2) {
    refuse_if(in, true, "has a special operand that is not modelled");
    return 0;
  }
  return type == 'h' ? to_f16(values[code - FIRST_FLOAT]) : as_bits(values[code - FIRST_FLOAT]);
}

/* `literal` is NULL in the encodings that have none. */
operand decode_source(instruction *in, uint32_t code, char type, const uint32_t *literal) {
  operand source = {.reg = CONSTANT, .count = (uint8_t)words_of(type), .type = type};
  if (!type || type == '-') {
    source.count = 0;
  } else if (code < SCALAR_COUNT || code >= V0) {
    source.reg = (uint16_t)code;
  } else if (code <= LAST_INTEGER) {
    source.constant = code <= LAST_POSITIVE ? code - FIRST_INTEGER : LAST_POSITIVE - (uint64_t)code;
  } else if (code == LITERAL && literal) {
    refuse_if(in, source.count == 2 && *literal & SIGN_BIT, "widens a negative literal, which is not modelled");
    source.constant = *literal;
    in->size = 8;
  } else {
    source.constant = inline_float(in, code, type);
  }
  return source;
}

static void decode_scalar(const uint32_t *words, instruction *in, encoding family, uint32_t code) {
  if (!find_opcode(in, family, code))
    return;
  const char *types = in->op->operands;
  const uint32_t destination = field(words[0], 16, 7);
  const uint32_t codes[2] = {family == SOPK ? destination : field(words[0], 0, 8), field(words[0], 8, 8)};
  in->immediate = signed_field(words[0], 0, 16);
  if (in->flags & IS_NOP)
    in->wait_states += field(words[0], 0, 4);
  in->dst[0] = decode_source(in, destination, types[0], NULL);
  for (int i = 0; i < 2 && types[i + 1]; i++) {
    const char type = types[i + 1];
    const uint32_t immediate = type == 'k' ? (uint32_t)in->immediate : field(words[0], 0, 16);
    if (type == 'k' || type == 'u')
      in->src[i] = (operand){.reg = CONSTANT, .count = 1, .constant = immediate};
    else
      in->src[i] = decode_source(in, family == SOPP ? VCC : codes[i], type, &words[1]);
  }
  if (in->flags & SAVES_EXEC)
    in->src[1] = registers(EXEC, 2);
  if (in->flags & ACCUMULATES)
    in->src[1] = in->dst[0];
}

static uint32_t data_words(const opcode *op) {
  return (op->bytes + 3U) / 4;
}

static void decode_scalar_memory(uint64_t word, instruction *in) {
  if (!find_opcode(in, SMEM, field(word, 18, 8)))
    return;
  const bool has_immediate = field(word, 17, 1);
  const bool has_register = field(word, 14, 1);
  in->dst[0] = registers(field(word, 6, 7), data_words(in->op));
  in->src[BASE] = registers(field(word, 0, 6) * 2, 2);
  in->immediate = has_immediate ? signed_field(word, 32, 21) : 0;
  if (has_register || !has_immediate)
    in->src[SCALAR_OFFSET] = registers(field(word, has_register ? 57 : 32, 7), 1);
}

static void decode_lds(uint64_t word, instruction *in) {
  if (!find_opcode(in, DS, field(word, 17, 8)))
    return;
  const char *types = in->op->operands;
  const uint32_t file = field(word, 25, 1) ? A0 : V0;
  const uint32_t addresses = in->flags & TWO_ADDRESSES ? 2 : 1;
  refuse_if(in, field(word, 16, 1), "uses the global data share");
  in->immediate = (int32_t)field(word, 0, 16);
  in->src[ADDRESS] = registers(V0 + field(word, 32, 8), 1);
  if (types[0] != '-')
    in->dst[0] = registers(file + field(word, 56, 8), data_words(in->op) * addresses);
  if (types[1])
    in->src[DATA] = registers(file + field(word, 40, 8), data_words(in->op));
  if (types[1] && addresses == 2)
    in->src[SECOND_DATA] = registers(file + field(word, 48, 8), data_words(in->op));
}

static void set_memory_data(instruction *in, uint64_t word, int load_field) {
  const uint32_t file = field(word, 55, 1) ? A0 : V0;
  if (in->flags & TO_LDS)
    in->src[LDS_BASE] = registers(M0, 1);
  else if (in->flags & STORES)
    in->src[DATA] = registers(file + field(word, 40, 8), data_words(in->op));
  else
    in->dst[0] = registers(file + field(word, load_field, 8), data_words(in->op));
}

static void decode_global(uint64_t word, instruction *in) {
  if (field(word, 14, 2) != 2 || !find_opcode(in, GLOBAL, field(word, 18, 7)))
    return;
  const uint32_t base = field(word, 48, 7);
  refuse_if(in, field(word, 13, 1), "sets a reserved bit");
  refuse_if(in, strstr(in->op->name, "atomic") && field(word, 16, 1), "returns the old value, which is not modelled");
  in->immediate = signed_field(word, 0, 13);
  in->src[ADDRESS] = registers(V0 + field(word, 32, 8), base == NO_BASE ? 2 : 1);
  if (base != NO_BASE)
    in->src[BASE] = registers(base, 2);
  set_memory_data(in, word, 56);
}

static void decode_buffer(uint64_t word, instruction *in) {
  if (!find_opcode(in, MUBUF, field(word, 18, 7)))
    return;
  refuse_if(in, field(word, 13, 1), "indexes a structured buffer, which is not modelled");
  if (field(word, 16, 1))
    in->flags |= TO_LDS;
  refuse_if(in, in->flags & TO_LDS && (in->flags & STORES || in->op->bytes == 8), "cannot go straight to LDS");
  in->immediate = (int32_t)field(word, 0, 12);
  in->src[ADDRESS] = registers(V0 + field(word, 32, 8), field(word, 12, 1));
  in->src[BASE] = registers(field(word, 48, 5) * 4, 4);
  in->src[SCALAR_OFFSET] = decode_source(in, field(word, 56, 8), 'i', NULL);
  set_memory_data(in, word, 40);
}

static void decode_any_scalar(const uint32_t *words, instruction *in) {
  const uint32_t word = words[0];
  switch (word >> 23) {
  case 0x17d: decode_scalar(words, in, SOP1, field(word, 8, 8)); break;
  case 0x17e: decode_scalar(words, in, SOPC, field(word, 16, 7)); break;
  case 0x17f: decode_scalar(words, in, SOPP, field(word, 16, 7)); break;
  default:
    if (word >> 28 == 0xb)
      decode_scalar(words, in, SOPK, field(word, 23, 5));
    else
      decode_scalar(words, in, SOP2, field(word, 23, 7));
  }
}

static void decode_long(const uint32_t *words, instruction *in) {
  const uint64_t word = words[0] | (uint64_t)words[1] << 32;
  in->size = 8;
  switch (words[0] >> 26) {
  case 0x30: decode_scalar_memory(word, in); break;
  case 0x34: decode_vector(words, in); break;
  case 0x36: decode_lds(word, in); break;
  case 0x37: decode_global(word, in); break;
  case 0x38: decode_buffer(word, in); break;
  default: break;
  }
}

static void check_registers(instruction *in, const operand *it) {
  if (!is_register(it))
    return;
  const int end = it->reg + it->count;
  const int alignment = it->count == 1 ? 1 : it->count > 2 && is_scalar(it) ? 4 : 2;
  refuse_if(in, it->reg % alignment, "has a misaligned run of registers");
  const bool special =
      (it->reg >= VCC && end <= VCC + 2) || (it->reg == M0 && end == M0 + 1) || (it->reg >= EXEC && end <= EXEC + 2);
  const int file_end = it->reg < V0 ? SGPR_COUNT : it->reg < A0 ? A0 : REGISTER_COUNT;
  refuse_if(in, end > file_end && !special, "names a register that kernels may not use");
}

void decode(const uint32_t *words, uint32_t address, instruction *in) {
  *in = (instruction){.op = &unknown, .address = address, .size = 4, .wait_states = 1};
  if (words[0] >> 31 == 0)
    decode_vector(words, in);
  else if (words[0] >> 30 == 2)
    decode_any_scalar(words, in);
  else
    decode_long(words, in);
  refuse_if(in, in->op == &unknown, "is unknown to the simulator");
  for (size_t i = 0; i < COUNT(in->dst); i++)
    check_registers(in, &in->dst[i]);
  for (size_t i = 0; i < COUNT(in->src); i++)
    check_registers(in, &in->src[i]);
}
