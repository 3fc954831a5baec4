/* The scalar ALU and program control. */
#include "wave.h"

#define NO_VMCNT 63
#define NO_LGKMCNT 15

static uint64_t with_scc(bool *scc, uint64_t result, bool value) {
  *scc = value;
  return result;
}

static uint64_t with_overflow(bool *scc, int64_t result) {
  return with_scc(scc, (uint64_t)result, result != (int32_t)result);
}

static uint64_t extract(uint64_t shifted, uint64_t control, bool is_signed) {
  const uint32_t width = field(control, 16, 7);
  if (!width || width >= 64)
    return width ? shifted : 0;
  const uint64_t top = shifted << (64 - width);
  return is_signed ? (uint64_t)((int64_t)top >> (64 - width)) : top >> (64 - width);
}

#define A a
#define B b
#define IA ((int64_t)(int32_t)a)
#define IB ((int64_t)(int32_t)b)
#define SCALAR(family, number, mnemonic, types, traits, result)                                                        \
  static uint64_t mnemonic(uint64_t a, uint64_t b, bool *scc) {                                                        \
    (void)a, (void)b, (void)scc;                                                                                       \
    return (uint64_t)(result);                                                                                         \
  }
#include "scalar.def"

static void execute_scalar(wave *self, const instruction *in) {
  uint64_t result = in->op->scalar(read_scalar(self, &in->src[0]), read_scalar(self, &in->src[1]), &self->scc);
  if (in->dst[0].count == 1)
    result = (uint32_t)result;
  if (in->flags & SCC_IF_NONZERO)
    self->scc = result != 0;
  if (in->flags & (SCC_IF_NONZERO | SETS_SCC))
    self->scc_written = true;
  write_scalar(self, &in->dst[0], in->flags & SAVES_EXEC ? exec_of(self) : result);
  if (in->flags & SAVES_EXEC)
    write_scalar(self, &in->src[1], result);
}

const opcode scalar_opcodes[] = {
#define SCALAR(family, number, mnemonic, types, traits, result)                                                        \
  {family, number, #mnemonic, types, traits, execute_scalar, .scalar = (mnemonic)},
#include "scalar.def"
    {0}};

static void do_nothing(wave *self, const instruction *in) {
  (void)self;
  (void)in;
}

static void end_program(wave *self, const instruction *in) {
  (void)in;
  for (counter kind = 0; kind < COUNTER_COUNT; kind++)
    retire(self, kind, 0);
  self->state = ENDED;
}

static void arrive(wave *self, const instruction *in) {
  (void)in;
  self->state = AT_BARRIER;
}

/* Scalar loads return in any order, so only a count of 0 says anything about them. */
static void wait_for_counts(wave *self, const instruction *in) {
  const uint32_t counts = (uint32_t)in->immediate;
  const uint32_t vmcnt = field(counts, 0, 4) | field(counts, 14, 2) << 4;
  const uint32_t lgkmcnt = field(counts, 8, 4);
  if (vmcnt != NO_VMCNT)
    retire(self, VECTOR_MEMORY, vmcnt);
  if (lgkmcnt != NO_LGKMCNT)
    retire(self, LDS, lgkmcnt);
  if (lgkmcnt == 0)
    retire(self, SCALAR_MEMORY, 0);
}

static void save_next_address(wave *self, const instruction *in) {
  write_scalar(self, &in->dst[0], self->group->kernel->object->base + in->address + in->size);
}

static void branch(wave *self, const instruction *in) {
  save_next_address(self, in);
  self->next = &self->group->kernel->code[in->target];
}

/* Opcodes 4 to 9 test SCC, VCC and EXEC in turn; the odd ones branch on a value that is not zero. */
static void branch_if(wave *self, const instruction *in) {
  const uint64_t tested[3] = {self->scc, read_scalar(self, &in->src[0]), exec_of(self)};
  if ((tested[in->op->code / 2 - 2] != 0) == in->op->code % 2)
    branch(self, in);
}

static void jump(wave *self, const instruction *in) {
  const kernel *code = self->group->kernel;
  const int target = instruction_at(code, read_scalar(self, &in->src[0]) - code->object->base);
  if (target <= 0 || code->code[target].problem || !(code->code[target - 1].flags & NO_FALL_THROUGH))
    fault("jumps to neither the start of a routine of this kernel nor a return address");
  save_next_address(self, in);
  self->next = &code->code[target];
}

#define CONTROL(family, number, mnemonic, types, traits, function)                                                     \
  { family, number, #mnemonic, types, traits, .execute = (function) }
const opcode control_opcodes[] = {CONTROL(SOPP, 0, s_nop, "-", IS_NOP, do_nothing),
                                  CONTROL(SOPP, 1, s_endpgm, "-", NO_FALL_THROUGH, end_program),
                                  CONTROL(SOPP, 2, s_branch, "-", BRANCHES | NO_FALL_THROUGH, branch),
                                  CONTROL(SOPP, 4, s_cbranch_scc0, "-", BRANCHES | READS_SCC, branch_if),
                                  CONTROL(SOPP, 5, s_cbranch_scc1, "-", BRANCHES | READS_SCC, branch_if),
                                  CONTROL(SOPP, 6, s_cbranch_vccz, "-l", BRANCHES, branch_if),
                                  CONTROL(SOPP, 7, s_cbranch_vccnz, "-l", BRANCHES, branch_if),
                                  CONTROL(SOPP, 8, s_cbranch_execz, "-", BRANCHES, branch_if),
                                  CONTROL(SOPP, 9, s_cbranch_execnz, "-", BRANCHES, branch_if),
                                  CONTROL(SOPP, 10, s_barrier, "-", 0, arrive),
                                  CONTROL(SOPP, 12, s_waitcnt, "-", 0, wait_for_counts),
                                  CONTROL(SOPP, 14, s_sleep, "-", 0, do_nothing),
                                  CONTROL(SOPP, 15, s_setprio, "-", 0, do_nothing),
                                  CONTROL(SOPK, 21, s_call_b64, "l", BRANCHES | NO_FALL_THROUGH, branch),
                                  CONTROL(SOP1, 28, s_getpc_b64, "l", 0, save_next_address),
                                  CONTROL(SOP1, 29, s_setpc_b64, "-l", JUMPS_INDIRECTLY | NO_FALL_THROUGH, jump),
                                  CONTROL(SOP1, 30, s_swappc_b64, "ll", JUMPS_INDIRECTLY | NO_FALL_THROUGH, jump),
                                  CONTROL(VOP, 320, v_nop, "-", 0, do_nothing),
                                  {0}};
