/* The state of decoding one kernel: its names, their scopes and its operands. */
#ifndef SIM_DECODER_H
#define SIM_DECODER_H

#include "scanner.h"

enum { SYMBOL_BUCKETS = 1 << 14, SINK_ROW = 0, FIRST_ROW = 2 };

typedef struct scope {
  const struct scope *outer;
} scope;

typedef enum symbol_kind {
  REGISTER_NAME,
  VARIABLE_NAME,
  LABEL_NAME,
  TARGETS_NAME,
  OPCODE_NAME,
  CONSTANT_NAME
} symbol_kind;

typedef struct symbol {
  struct symbol *next;
  const scope *scope;
  word name;
  symbol_kind kind;
  uint8_t bits;
  uint32_t index; /* a row (0 until first used), or an instruction */
  variable variable;
  bool placed;
  operand targets; /* a .branchtargets list, as a vector of labels */
} symbol;

typedef struct label_use {
  operand *operand;
  const scope *scope;
  word name;
  int line;
} label_use;

typedef struct decoder {
  scanner scan;
  kernel *kernel;
  arena *storage;
  arena scratch;
  const scope *scope;
  symbol *buckets[SYMBOL_BUCKETS];
  label_use *label_uses;
  uint32_t label_use_count;
  bool unknown_opcodes;
} decoder;

/* `name` must outlive the decoder. */
symbol *define_symbol(decoder *d, const scope *in, word name, symbol_kind kind);
symbol *find_symbol(decoder *d, const scope *from, word name);

operand read_register(decoder *d);
operand read_branch_targets(decoder *d);
void read_operands(decoder *d, instruction *in);
uint32_t constant_row(decoder *d, uint64_t bits);

#endif
