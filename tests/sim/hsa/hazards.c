/* The wait states that the hardware needs and does not check (CDNA4 ISA guide, 4.5 and 7.6). Where the guide and LLVM
 * differ, the stricter of the two holds. */
#include "kernel.h"

#define LONGEST_ALU_WAIT 5

bool llvm_wait_states_suffice;

typedef struct demand {
  int wait_states;
  const char *rule;
} demand;

static void need(demand *most, bool applies, int wait_states, const char *rule) {
  if (applies && wait_states > most->wait_states)
    *most = (demand){wait_states, rule};
}

static bool is_mfma(const instruction *in) {
  return in->op->encoding == MFMA;
}

static bool is_valu(const instruction *in) {
  return in->op->encoding == VOP || in->op->encoding == VOP3P || is_mfma(in);
}

static bool is_vector_memory(const instruction *in) {
  return in->op->encoding == GLOBAL || in->op->encoding == MUBUF;
}

static bool overlap(const operand *left, const operand *right) {
  return is_register(left) && is_register(right) && left->reg < right->reg + right->count &&
         right->reg < left->reg + left->count;
}

static bool writes(const instruction *in, const operand *it) {
  return overlap(&in->dst[0], it) || overlap(&in->dst[1], it);
}

static bool keeps_destination(const instruction *in) {
  return in->dpp || (in->dst[0].width && in->other_bits == KEEP_OTHERS);
}

static bool reads(const instruction *in, const operand *it) {
  for (int i = 0; i < SOURCE_COUNT; i++)
    if (overlap(&in->src[i], it))
      return true;
  return keeps_destination(in) && overlap(&in->dst[0], it);
}

static bool writes_exec(const instruction *in) {
  const operand exec = registers(EXEC, 2);
  return in->flags & WRITES_EXEC || writes(in, &exec);
}

static void after_mfma(const instruction *first, const instruction *second, demand *most) {
  const operand *result = &first->dst[0];
  const int passes = first->passes;
  if (!is_mfma(second)) {
    need(most, reads(second, result) || writes(second, result), passes + 4, "an MFMA's result is touched");
    need(most, writes(second, &first->src[MATRIX_C]), passes - 1, "an MFMA's addend is overwritten");
    return;
  }
  const operand *addend = &second->src[MATRIX_C];
  const bool chained = addend->reg == result->reg && addend->count == result->count;
  need(most, overlap(addend, result) && !(chained && passes == second->passes), passes + 2,
       "an MFMA's result is part of another's addend");
  for (int i = 0; i < SOURCE_COUNT; i++)
    need(most, i != MATRIX_C && overlap(&second->src[i], result), passes + 4, "an MFMA's result is another's factor");
}

static void after_vector_result(const instruction *first, const operand *result, const instruction *second,
                                demand *most) {
  const bool read = reads(second, result);
  need(most, read && is_mfma(second), 2, "a VALU result is read by an MFMA");
  need(most, read && second->flags & PERMUTES, 2, "a VALU result is read by v_permlane");
  need(most, second->flags & LANE_ACCESS && overlap(&second->src[0], result), 1, "a VALU result is read by v_readlane");
  need(most, read && is_valu(second) && first->flags & TRANSCENDENTAL && !(second->flags & TRANSCENDENTAL), 1,
       "a transcendental's result is read");
  const bool touched = is_valu(second) && (read || writes(second, result));
  /* The guide does not ask for this one. */
  need(most, touched && first->packed && first->half_select[1] & 1, 1, "a packed result is touched");
  const bool excused = llvm_wait_states_suffice && !result->shift && !first->sdwa;
  need(most, touched && result->width && !excused, 1, "a register that was written in part is touched");
}

static void after_scalar_result(const operand *result, const instruction *second, demand *most) {
  const bool read = reads(second, result);
  need(most, read && is_valu(second), 2, "a VALU's scalar result is read by a VALU");
  need(most, read && is_vector_memory(second), 5, "a VALU's scalar result is read by a memory instruction");
  need(most, second->flags & LANE_ACCESS && overlap(&second->src[1], result), 4, "a VALU's scalar result picks a lane");
  need(most, second->flags & READS_VCC && overlap(&second->src[3], result), 4, "a VALU's VCC is read by v_div_fmas");
}

static void after_valu(const instruction *first, const instruction *second, demand *most) {
  for (size_t i = 0; i < COUNT(first->dst); i++) {
    if (is_vector(&first->dst[i]))
      after_vector_result(first, &first->dst[i], second, most);
    if (is_scalar(&first->dst[i]))
      after_scalar_result(&first->dst[i], second, most);
  }
  if (!writes_exec(first))
    return;
  const operand exec = registers(EXEC, 2);
  after_scalar_result(&exec, second, most);
  need(most, second->dpp || is_vector_memory(second), 5, "a VALU's EXEC governs DPP or a memory instruction");
  need(most, is_mfma(second) || second->flags & (LANE_ACCESS | PERMUTES), 4,
       "a VALU's EXEC precedes an MFMA or an access across lanes");
}

static demand wait_states_between(const instruction *first, const instruction *second) {
  demand most = {0};
  if (is_mfma(first))
    after_mfma(first, second, &most);
  else if (is_valu(first))
    after_valu(first, second, &most);
  for (size_t i = 0; second->dpp && i < COUNT(first->dst); i++)
    need(&most, is_vector(&first->dst[i]) && reads(second, &first->dst[i]), 2, "a result is read by DPP");
  const operand *stored = &first->src[DATA];
  need(&most,
       is_vector_memory(first) && stored->count > 2 && !is_register(&first->src[SCALAR_OFFSET]) && is_valu(second) &&
           writes(second, stored),
       2, "a wide store's data is overwritten");
  need(&most, second->flags & TO_LDS && writes(first, &second->src[LDS_BASE]), 1, "a new M0 places a load to LDS");
  return most;
}

typedef struct walk {
  const kernel *kernel;
  const instruction *first;
  int horizon, elapsed;
  hazard *found;
} walk;

static void step(void *user, int index) {
  const walk *state = user;
  const instruction *second = &state->kernel->code[index];
  if (state->found->rule)
    return;
  const demand most = wait_states_between(state->first, second);
  if (most.wait_states > state->elapsed) {
    *state->found = (hazard){state->first, second, most.wait_states, state->elapsed, most.rule};
    return;
  }
  walk next = *state;
  next.elapsed += second->wait_states;
  if (next.elapsed < next.horizon)
    visit_successors(state->kernel, index, step, &next);
}

static bool same_clause(const instruction *left, const instruction *right) {
  return !right->problem &&
         (is_vector_memory(left) ? is_vector_memory(right) : left->op->encoding == SMEM && right->op->encoding == SMEM);
}

/* With XNACK on, a page fault replays a whole run of memory instructions. So once the run has a load, no instruction of
 * it may write a register that one of them reads, or any memory. */
static void check_clause(const kernel *it, int last, hazard *found) {
  const instruction *second = &it->code[last];
  const instruction *load = NULL;
  bool conflict = second->flags & (STORES | TO_LDS) || reads(second, &second->dst[0]);
  for (int i = last - 1; i >= 0; i--) {
    const instruction *first = &it->code[i];
    if (!first->wait_states)
      continue;
    if (!same_clause(second, first))
      break;
    if (first->dst[0].count)
      load = first;
    conflict |= reads(first, &second->dst[0]) || reads(second, &first->dst[0]) || reads(first, &first->dst[0]);
  }
  if (load && conflict)
    *found = (hazard){load, second, 1, 0, "a run of memory instructions that XNACK may replay overwrites its inputs"};
}

bool find_hazard(const kernel *it, hazard *found) {
  *found = (hazard){0};
  for (int i = 0; i < it->length && !found->rule; i++) {
    const instruction *first = &it->code[i];
    walk state = {it, first, is_mfma(first) ? first->passes + 4 : LONGEST_ALU_WAIT, 0, found};
    visit_successors(it, i, step, &state);
    if (it->object->may_replay && !first->problem && !found->rule)
      check_clause(it, i, found);
  }
  return found->rule;
}

void require_wait_states(const kernel *it) {
  hazard found;
  if (find_hazard(it, &found))
    fault("kernel %s, %s at 0x%x: needs %d wait states after %s at 0x%x, and has %d: %s", it->name,
          found.second->op->name, found.second->address, found.needed, found.first->op->name, found.first->address,
          found.found, found.rule);
}
