/* Static checks of a gfx950 code object, on every path of every kernel.
 *
 *   inspect check FILE   instructions, register limits and wait states; prints what each kernel takes
 *   inspect nops FILE    the same, and then that each s_nop is needed in full (for a compiler's output)
 *   inspect list FILE    the address, name and kernel of each instruction that can be reached
 *   inspect opcodes      an encoding and the name of each opcode in the tables, for a disassembler to confirm */
#include "tests/host.h"

#include <stdio.h>
#include <stdlib.h>

static bool print_resources(kernel *it) {
  require_wait_states(it);
  const int registers_taken = it->vgpr_limit + it->agpr_limit;
  printf("%s: %d instructions, %d vector registers (%d waves a SIMD), %u bytes of fixed LDS\n", it->name, it->padding,
         registers_taken, registers_taken < 64 ? 8 : 512 / registers_taken, it->descriptor.lds_bytes);
  return true;
}

static int nop_count;

static bool check_nops(kernel *it) {
  llvm_wait_states_suffice = true;
  hazard found;
  if (find_hazard(it, &found)) {
    printf("%s: %s at 0x%x has %d of %d wait states: %s\n", it->name, found.second->op->name, found.second->address,
           found.found, found.needed, found.rule);
    return false;
  }
  bool passed = true;
  for (instruction *in = it->code; in < it->code + it->length; in++) {
    if (!(in->flags & IS_NOP) || in->problem)
      continue;
    in->wait_states--;
    if (!find_hazard(it, &found)) {
      printf("%s: no rule needs all %d wait states at 0x%x, between %s and %s\n", it->name, in->wait_states + 1,
             in->address, in[-1].op->name, in[1].op->name);
      passed = false;
    }
    in->wait_states++;
    nop_count++;
  }
  return passed;
}

static bool list(kernel *it) {
  for (const instruction *in = it->code; in < it->code + it->length; in++)
    if (!in->problem)
      printf("%X %s %s\n", in->address, in->op->name, it->name);
  return true;
}

/* Operands are register 0 of their kind; a mask is s[0:1]. */
static uint64_t vector_operands(const opcode *op) {
  uint64_t word = 0;
  for (int i = 0; op->operands[i + 1]; i++) {
    const bool scalar = op->operands[i + 1] == 'm' || (op->flags & LANE_ACCESS && (i || op->flags & ACCUMULATES));
    word |= (uint64_t)(scalar ? 0 : V0) << (32 + 9 * i);
  }
  return word;
}

static uint64_t encode_vector(const opcode *op) {
  const uint64_t code = op->code;
  if (code >= 0x140 && code < 0x1c0)
    return 0x7e000000 | (code - 0x140) << 9 | (op->operands[1] ? V0 : 0);
  return code >= 0x100 && code < 0x140 ? (code - 0x100) << 25 | V0 : 0xd0000000 | code << 16 | vector_operands(op);
}

static uint64_t encode(const opcode *op) {
  const uint64_t code = op->code;
  switch (op->encoding) {
  case SOP2: return 0x80000000 | code << 23;
  case SOPK: return 0xb0000000 | code << 23;
  case SOP1: return 0xbe800000 | code << 8;
  case SOPC: return 0xbf000000 | code << 16;
  case SOPP: return 0xbf800000 | code << 16;
  case SMEM: return 0xc0020000 | code << 18;
  case VOP: return encode_vector(op);
  case VOP3P: return 0x18000000d3804000 | code << 16 | vector_operands(op);
  case MFMA: return 0x00000000d3800000 | code << 16 | (uint64_t)(V0 | V0 << 9 | V0 << 18) << 32;
  case DS: return 0xd8000000 | code << 17;
  case GLOBAL: return 0xdc008000 | code << 18;
  default: return 0xe0000000 | code << 18;
  }
}

static void print_opcodes(void) {
  for (const opcode *const *table = opcode_tables; *table; table++)
    for (const opcode *op = *table; op->name; op++) {
      const uint64_t word = encode(op);
      instruction in;
      decode((const uint32_t[4]){(uint32_t)word, (uint32_t)(word >> 32)}, 0, &in);
      REQUIRE(in.op == op);
      printf("%s", op->name);
      for (int i = 0; i < in.size; i++)
        printf(" 0x%02x", field(word, 8 * i, 8));
      printf("\n");
    }
}

static bool for_each_kernel(const char *path, bool (*action)(kernel *)) {
  size_t size = 0;
  uint8_t *bytes = read_input(path, &size);
  code_object object;
  if (!read_code_object(&object, bytes, size) || !object.kernel_count)
    fault("%s is not a linked gfx950 code object with a kernel in it", path);
  bool passed = true;
  for (int i = 0; i < object.kernel_count; i++) {
    prepare_kernel(&object.kernels[i]);
    passed &= action(&object.kernels[i]);
  }
  if (action == check_nops)
    printf("%d kernels, %d s_nop\n", object.kernel_count, nop_count);
  free_code_object(&object);
  free(bytes);
  return passed;
}

int main(int count, char **arguments) {
  static const struct {
    const char *name;
    bool (*action)(kernel *);
  } commands[] = {{"check", print_resources}, {"nops", check_nops}, {"list", list}};
  if (count == 2 && strcmp(arguments[1], "opcodes") == 0) {
    print_opcodes();
    return 0;
  }
  for (size_t i = 0; count == 3 && i < COUNT(commands); i++)
    if (strcmp(arguments[1], commands[i].name) == 0)
      return !for_each_kernel(arguments[2], commands[i].action);
  (void)fputs("usage: inspect check|nops|list FILE.hsaco, or inspect opcodes\n", stderr);
  return 2;
}
