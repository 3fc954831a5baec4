/* Preparing a kernel to run: what its descriptor grants, its decoded code, and whether the two agree. */
#include "kernel.h"

#include <stdio.h>
#include <stdlib.h>

#define S_NOP_0 0xbf800000U
#define RESERVED_SGPRS 6 /* VCC, FLAT_SCRATCH and XNACK_MASK come out of a wave's share */

/* The bits that the simulator gives a meaning; all others must be zero. */
#define RESOURCE1_BITS 0x00af03ffU /* register counts, denormal modes, DX10_CLAMP, IEEE_MODE */
#define RESOURCE2_BITS 0x00001bbeU /* user SGPR count, workgroup and work-item ids */
#define RESOURCE3_BITS 0x0000003fU /* ACCUM_OFFSET */
#define KERNARG_POINTER 0x0008U

static bool all_zero(const uint8_t *bytes, size_t count) {
  return bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static void require_known_bits(const kernel *it, const char *word, uint32_t value, uint32_t known) {
  if (value & ~known)
    fault("kernel %s: the descriptor's %s sets bits 0x%x, which are not modelled", it->name, word, value & ~known);
}

static void read_descriptor(kernel *it) {
  const kernel_descriptor *descriptor = &it->descriptor;
  if (descriptor->scratch_bytes)
    fault("kernel %s: the descriptor asks for scratch memory", it->name);
  if (!all_zero(descriptor->reserved0, sizeof descriptor->reserved0) ||
      !all_zero(descriptor->reserved1, sizeof descriptor->reserved1) ||
      !all_zero(descriptor->reserved2, sizeof descriptor->reserved2))
    fault("kernel %s: the descriptor's reserved bytes are not zero", it->name);
  require_known_bits(it, "COMPUTE_PGM_RSRC1", descriptor->resource1, RESOURCE1_BITS);
  require_known_bits(it, "COMPUTE_PGM_RSRC2", descriptor->resource2, RESOURCE2_BITS);
  require_known_bits(it, "COMPUTE_PGM_RSRC3", descriptor->resource3, RESOURCE3_BITS);
  require_known_bits(it, "code properties", descriptor->properties, KERNARG_POINTER);
  require_known_bits(it, "kernarg preload", descriptor->preload, 0);
  const uint32_t f32_denormals = field(descriptor->resource1, 16, 2);
  if (f32_denormals % 3 || field(descriptor->resource1, 18, 2) != 3 || !field(descriptor->resource1, 21, 1))
    fault("kernel %s: the descriptor's denormal or clamp mode is not modelled", it->name);
  it->keeps_f32_denormals = f32_denormals;
  it->ieee_mode = field(descriptor->resource1, 23, 1);

  const int vector_registers = (int)(field(descriptor->resource1, 0, 6) + 1) * 8;
  it->sgpr_limit = (int)(field(descriptor->resource1, 6, 4) + 1) * 8 - RESERVED_SGPRS;
  it->vgpr_limit = (int)(field(descriptor->resource3, 0, 6) + 1) * 4;
  it->agpr_limit = vector_registers - it->vgpr_limit;
  if (it->agpr_limit < 0)
    fault("kernel %s: the descriptor's accum_offset lies beyond its %d registers", it->name, vector_registers);
}

int instruction_at(const kernel *it, uint64_t address) {
  int low = 0;
  for (int high = it->length; low < high;) {
    const int middle = (low + high) / 2;
    if (it->code[middle].address < address)
      low = middle + 1;
    else
      high = middle;
  }
  return low < it->length && it->code[low].address == address ? low : -1;
}

static void decode_all(kernel *it) {
  it->code = allocate_zeroed((it->end - it->entry) / 4, sizeof(instruction));
  for (uint32_t address = it->entry; address + 4 <= it->end; address += it->code[it->length++].size) {
    uint32_t words[4];
    memcpy(words, it->object->image + address, sizeof words);
    decode(words, address, &it->code[it->length]);
  }
  for (int i = 0; i < it->length; i++) {
    instruction *in = &it->code[i];
    if (in->flags & NO_FALL_THROUGH)
      it->padding = i + 1;
    if (in->flags & BRANCHES)
      in->target = instruction_at(it, (uint64_t)(in->address + 4 + (int64_t)in->immediate * 4));
    refuse_if(in, in->target < 0, "branches to no instruction of the kernel");
    refuse_if(in, i == it->length - 1 && !(in->flags & NO_FALL_THROUGH), "runs past the end of the kernel");
  }
}

/* FP4_SIM_DROP="KERNEL INSTRUCTION" plants a fault in the kernels whose names start so: such instructions do nothing,
 * and an s_nop takes no time either. */
static void drop_instructions(kernel *it) {
  const char *request = getenv("FP4_SIM_DROP");
  for (instruction *in = it->code; request && in < it->code + it->length; in++) {
    char text[256];
    (void)snprintf(text, sizeof text, "%.*s %s", (int)strcspn(request, " "), it->name, in->op->name);
    if (strcmp(text, request) != 0 || in->problem || in->flags & NO_FALL_THROUGH)
      continue;
    const bool was_nop = in->flags & IS_NOP;
    decode((const uint32_t[4]){S_NOP_0}, in->address, in);
    in->wait_states = !was_nop;
  }
}

/* An indirect jump may reach any instruction that nothing falls into: a routine's start, or a return address. */
void visit_successors(const kernel *it, int index, void (*visit)(void *, int), void *user) {
  const instruction *in = &it->code[index];
  if (in->problem)
    return;
  if (!(in->flags & NO_FALL_THROUGH))
    visit(user, index + 1);
  if (in->flags & BRANCHES)
    visit(user, in->target);
  for (int i = 1; in->flags & JUMPS_INDIRECTLY && i < it->length; i++)
    if (it->code[i - 1].flags & NO_FALL_THROUGH && i < it->padding)
      visit(user, i);
}

static void require_granted(const kernel *it, const instruction *in, const operand *used) {
  if (!is_register(used) || (used->reg >= SGPR_COUNT && used->reg < V0))
    return;
  const int last = used->reg + used->count - 1;
  const int limit = last >= A0 ? it->agpr_limit : last >= V0 ? it->vgpr_limit : it->sgpr_limit;
  if (last % 256 >= limit)
    fault("kernel %s, %s at 0x%x: uses %s, but the descriptor grants only %d such registers", it->name, in->op->name,
          in->address, name_register(last).text, limit);
}

static void require_runnable(const kernel *it, const instruction *in) {
  uint32_t word = 0;
  memcpy(&word, it->object->image + in->address, sizeof word);
  if (in->problem)
    fault("kernel %s, %s at 0x%x (%08x) %s", it->name, in->op->name, in->address, word, in->problem);
  for (size_t i = 0; i < COUNT(in->dst); i++)
    require_granted(it, in, &in->dst[i]);
  for (size_t i = 0; i < COUNT(in->src); i++)
    require_granted(it, in, &in->src[i]);
}

typedef struct search {
  bool *reached;
  int *stack;
  int depth;
} search;

static void reach(void *user, int index) {
  search *state = user;
  if (!state->reached[index])
    state->stack[state->depth++] = index;
  state->reached[index] = true;
}

void prepare_kernel(kernel *it) {
  if (it->code)
    return;
  read_descriptor(it);
  decode_all(it);
  drop_instructions(it);
  search state = {allocate_zeroed((size_t)it->length, sizeof(bool)), allocate_zeroed((size_t)it->length, sizeof(int)),
                  0};
  reach(&state, 0);
  while (state.depth) {
    const int index = state.stack[--state.depth];
    require_runnable(it, &it->code[index]);
    visit_successors(it, index, reach, &state);
  }
  for (int i = 0; i < it->length; i++)
    refuse_if(&it->code[i], !state.reached[i], "cannot be reached");
  free(state.reached);
  free(state.stack);
}
