/* A decoded instruction, and the tables that say what each opcode means. */
#ifndef SIM_HSA_INSTRUCTION_H
#define SIM_HSA_INSTRUCTION_H

#include "sim.h"

/* One numbering for all registers; up to V0 + 255 it is the encoding's. */
enum {
  SGPR_COUNT = 102,
  VCC = 106,
  M0 = 124,
  EXEC = 126,
  SCALAR_COUNT = 128,
  CONSTANT = 255,
  V0 = 256,
  A0 = 512,
  REGISTER_COUNT = 768
};

/* VOP holds VOPC, VOP2, VOP1 and VOP3 under VOP3's numbers. */
typedef enum encoding { SOP2, SOPK, SOP1, SOPC, SOPP, SMEM, VOP, VOP3P, MFMA, DS, GLOBAL, MUBUF, UNKNOWN } encoding;

enum {
  /* Scalar */
  READS_SCC = 1 << 0,
  SETS_SCC = 1 << 1,
  SCC_IF_NONZERO = 1 << 2,
  SAVES_EXEC = 1 << 3, /* the second source and the result are EXEC; the destination gets the old EXEC */
  /* Control */
  BRANCHES = 1 << 4,
  JUMPS_INDIRECTLY = 1 << 5,
  NO_FALL_THROUGH = 1 << 6,
  IS_NOP = 1 << 7,
  /* Vector */
  CARRY_OUT = 1 << 8,
  ACCUMULATES = 1 << 9, /* the destination is also the last source */
  READS_VCC = 1 << 10,  /* as a fourth source */
  WRITES_EXEC = 1 << 11,
  TRANSCENDENTAL = 1 << 12,
  OP_SEL = 1 << 13,      /* op_sel picks the halves of 16-bit operands */
  TRUTH_TABLE = 1 << 14, /* in place of the modifiers */
  LANE_ACCESS = 1 << 15, /* v_readlane and its kin */
  SWAPS = 1 << 16,       /* both operands are read and written */
  PERMUTES = 1 << 17,
  READS_AGPR = 1 << 18,
  WRITES_AGPR = 1 << 19,
  LITERAL_FACTOR = 1 << 20,
  LITERAL_TERM = 1 << 21,
  SATURATES = 1 << 22, /* an integer operation whose function reads the clamp bit */
  /* Memory */
  STORES = 1 << 23,
  SIGN_EXTENDS = 1 << 24,
  HIGH_HALF = 1 << 25,
  TWO_ADDRESSES = 1 << 26,
  STRIDE_64 = 1 << 27,
  TO_LDS = 1 << 28,
  MOVES_PAIR = 1 << 29 /* v_pk_mov_b32, which has no use for op_sel_hi */
};

typedef struct wave wave;
typedef struct instruction instruction;
typedef struct alu alu;
typedef void executor(wave *self, const instruction *in);

typedef struct opcode {
  encoding encoding;
  uint16_t code;
  const char *name;
  /* A letter for the destination, then one for each source:
   *   - none   i 32 bits   l 64 bits   s 16 bits   f f32   h f16   m a bit for each lane
   *   b, w  the byte or the half that op_sel picks     k, u  the signed or unsigned immediate */
  const char *operands;
  uint32_t flags;
  executor *execute;
  uint64_t (*scalar)(uint64_t a, uint64_t b, bool *scc);
  void (*vector)(alu *io);
  uint8_t bytes;       /* memory: of one access by one lane */
  uint8_t side, depth; /* MFMA: M = N, and K */
  uint8_t passes;      /* MFMA: its time, in fours of cycles */
  float (*element)(uint32_t bits);
} opcode;

/* A table ends with a row that has no name. */
extern const opcode scalar_opcodes[], control_opcodes[], vector_opcodes[], lane_opcodes[], matrix_opcodes[],
    memory_opcodes[], lds_opcodes[];
extern const opcode *const opcode_tables[]; /* all of them, then NULL */

typedef struct operand {
  uint16_t reg;  /* the first register, or CONSTANT */
  uint8_t count; /* of 32-bit words; 0 where there is no such operand */
  char type;
  uint8_t shift, width; /* the bits meant; a width of 0 means all */
  bool sign_extend, negate, absolute;
  uint64_t constant;
} operand;

/* Memory instructions keep their sources in these places. */
enum { ADDRESS, DATA, BASE, SCALAR_OFFSET, LDS_BASE, SOURCE_COUNT, SECOND_DATA = BASE };
enum { MATRIX_A, MATRIX_B, MATRIX_C, SCALE_A, SCALE_B };

typedef enum other_bits { ZERO_OTHERS, EXTEND_SIGN, KEEP_OTHERS } other_bits;

struct instruction {
  const opcode *op;
  uint32_t address;
  uint8_t size;
  uint8_t wait_states; /* that it puts between its neighbours */
  uint32_t flags;      /* the opcode's, and what the encoding adds */
  const char *problem; /* why it cannot run, or NULL */
  operand dst[2], src[SOURCE_COUNT];
  int32_t immediate;
  int32_t target; /* of a branch: an index into the kernel's instructions */

  other_bits other_bits; /* of a destination that is written in part */
  uint8_t passes;        /* MFMA: the opcode's, or twice that with FP8 */
  bool sdwa, clamp;
  bool packed; /* two halves at once; these pick each source's half and sign, for the low and the high result */
  uint8_t half_select[2], half_negate[2];
  bool dpp, dpp_zero_fill;
  uint16_t dpp_control;
  uint64_t dpp_lanes;
};

static inline bool is_register(const operand *it) {
  return it->count && it->reg != CONSTANT;
}

static inline bool is_scalar(const operand *it) {
  return it->count && it->reg < SCALAR_COUNT;
}

static inline bool is_vector(const operand *it) {
  return it->count && it->reg >= V0;
}

static inline operand registers(uint32_t first, uint32_t count) {
  return (operand){.reg = (uint16_t)first, .count = (uint8_t)count};
}

/* Decodes the instruction at `words`, of which four can be read. One that is not modelled gets a `problem`. */
void decode(const uint32_t *words, uint32_t address, instruction *in);

/* The decoder's parts. */
bool find_opcode(instruction *in, encoding family, uint32_t code);
void refuse_if(instruction *in, bool condition, const char *problem);
operand decode_source(instruction *in, uint32_t code, char type, const uint32_t *literal);
void decode_vector(const uint32_t *words, instruction *in);

/* The lane that `lane` reads under a DPP control; negative where there is none, or the control is reserved. */
enum { DPP_NO_LANE = -1, DPP_RESERVED = -2 };
int dpp_source_lane(int control, int lane);

typedef struct register_name {
  char text[16];
} register_name;

register_name name_register(int reg);

#endif
