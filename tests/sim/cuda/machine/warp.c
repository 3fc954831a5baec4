/* Runs a warp. Each lane has its own program counter; the lanes with the lowest run together, which rejoins them. */
#include "machine.h"

enum { QUANTUM = 4096 };
#define INSTRUCTION_LIMIT UINT64_C(200000000)

void blend_words(uint32_t *restrict to, const uint32_t *restrict from, uint32_t lanes) {
  for (uint32_t lane = 0; lane < LANES; lane++) {
    uint32_t taken = -(lanes >> lane & 1);
    to[lane] = (from[lane] & taken) | (to[lane] & ~taken);
  }
}

void get_values(const warp *w, const operand *o, ptx_type type, uint64_t values[restrict LANES]) {
  const uint32_t *words = row(w, o);
  int bits = type_bits[type];
  if (bits == 64) {
    const uint32_t *high = o->bits == 64 ? words + LANES : w->bank[CONSTANT_BANK];
    for (int lane = 0; lane < LANES; lane++)
      values[lane] = words[lane] | (uint64_t)high[lane] << 32;
    return;
  }
  uint32_t mask = UINT32_MAX >> (32 - bits);
  uint64_t sign = is_signed(type) ? UINT64_C(1) << (bits - 1) : 0;
  for (int lane = 0; lane < LANES; lane++)
    values[lane] = ((words[lane] & mask) ^ sign) - sign;
}

void put_values(const warp *w, const operand *o, const uint64_t values[LANES]) {
  uint32_t words[2][LANES];
  for (int lane = 0; lane < LANES; lane++) {
    words[0][lane] = (uint32_t)values[lane];
    words[1][lane] = (uint32_t)(values[lane] >> 32);
  }
  put_words(w, o, words[0]);
  if (o->bits == 64)
    put_words(w, &(operand){.bank = o->bank, .row = o->row + 1}, words[1]);
}

uint64_t uniform_value(const warp *w, const operand *o, const char *what) {
  uint64_t value = lane_value(w, o, (uint32_t)__builtin_ctz(w->active));
  FOR_LANES (lane, o->kind == IMMEDIATE ? 0 : w->active)
    if (lane_value(w, o, lane) != value)
      fault(w, (int)lane, "%s differs between the threads of a warp", what);
  return value;
}

static void leave_path(warp *w, uint32_t lanes, uint32_t pc) {
  FOR_LANES (lane, lanes) {
    w->pc[lane] = pc;
    w->waiting_at[lane] = w->instruction;
  }
  w->path &= ~lanes;
  w->interrupted = true;
}

void jump(warp *w, uint32_t target) {
  if (w->active == w->path)
    w->next = target;
  else
    leave_path(w, w->active, target);
}

void block_lanes(warp *w, uint32_t lanes) {
  leave_path(w, lanes, w->next);
  w->blocked |= lanes;
}

void sleep_lanes(warp *w, uint32_t lanes) {
  leave_path(w, lanes, w->next);
  w->sleeping |= lanes;
}

void retry_later(warp *w) {
  leave_path(w, w->active, w->next - 1);
  w->sleeping |= w->active;
}

void poll(warp *w) {
  w->cluster->polls++;
  w->launch->idle_polls++;
  w->yielded = true;
  /* A spinning lane must not starve the lanes of its own warp. */
  if (w->path != w->alive)
    sleep_lanes(w, w->path);
  w->interrupted = true;
}

void wake_block(block *b) {
  for (uint32_t i = 0; i < b->warp_count; i++)
    b->warps[i].sleeping = 0;
}

void exit_lanes(warp *w) {
  uint32_t lanes = w->active;
  leave_path(w, lanes, w->next);
  w->alive &= ~lanes;
  w->parked = 0;
  w->cluster->stalls = 0;
  w->block->live_warps -= !w->alive;
  leave_barriers(w, lanes);
  if (w->block->live_warps)
    return;
  check_bulk_copies_at_exit(w->block);
  check_tensor_memory_at_exit(w);
  w->cluster->live_blocks--;
  w->launch->holds_dependents |= w->block->waited_for_grid && !w->block->released_early;
}

static uint32_t lanes_at(const warp *w, uint32_t pc) {
  uint32_t lanes = 0;
  for (uint32_t lane = 0; lane < LANES; lane++)
    lanes |= (uint32_t)(w->pc[lane] == pc) << lane;
  return lanes & w->alive & ~w->blocked & ~w->sleeping;
}

static uint32_t lowest_pc(const warp *w, uint32_t lanes) {
  uint32_t lowest = UINT32_MAX;
  for (uint32_t lane = 0; lane < LANES; lane++) {
    uint32_t pc = w->pc[lane] | ((lanes >> lane & 1) - 1);
    lowest = pc < lowest ? pc : lowest;
  }
  return lowest;
}

static uint32_t required_lanes(const warp *w, const instruction *in) {
  if (in->flags & ALIGNED)
    return w->alive;
  const uint32_t *masks = row(w, &in->operands[in->operand_count - 1]);
  uint32_t required = 0;
  FOR_LANES (lane, w->active) {
    if (!(masks[lane] >> lane & 1))
      fault(w, (int)lane, "the thread is not in its member mask 0x%x", masks[lane]);
    required |= masks[lane];
  }
  return required & w->alive;
}

/* False if the path has to wait for more lanes. */
static bool converge(warp *w, const instruction *in) {
  uint32_t required = required_lanes(w, in);
  if (required & w->path & ~w->active)
    fault(w, __builtin_ctz(required & w->path & ~w->active), "the guard is false in a thread that must take part");
  if (!(required & ~w->path))
    return true;
  uint32_t path = w->path;
  leave_path(w, path, w->next - 1);
  if (required & ~lanes_at(w, w->next - 1))
    w->parked |= path;
  return false;
}

static void check_registers(warp *w, const operand *list, uint32_t count) {
  for (const operand *o = list; o != list + count; o++) {
    if (o->count)
      check_registers(w, o->elements, o->count);
    if (o->bank != WARP_BANK || !w->launch->kernel->watched[o->row])
      continue;
    register_use *use = &w->register_uses[o->row];
    if (use->busy_until > w->registers_free)
      fault(w, WHOLE_WARP, "a register of line %d, %s, is used before that has been waited for", use->user->line,
            use->user->opcode);
    use->fence = w->fence_count + 1;
    use->user = w->instruction;
  }
}

void hold_registers(warp *w, const operand *vector, stamp until) {
  for (uint32_t i = 0; i < vector->count; i++) {
    register_use *use = &w->register_uses[vector->elements[i].bank == WARP_BANK ? vector->elements[i].row : 0];
    use->busy_until = until;
    use->user = w->instruction;
  }
}

void require_whole_warp(const warp *w) {
  if (w->active != ALL_LANES)
    fault(w, WHOLE_WARP, "needs all 32 threads, but only lanes %08x are left", w->active);
}

static bool may_execute(warp *w, const instruction *in) {
  if ((in->flags & (ALIGNED | MEMBERS)) && !converge(w, in))
    return false;
  if (in->flags & WATCHED)
    check_registers(w, in->operands, in->operand_count);
  return true;
}

/* Until the path splits, waits, or reaches `limit`, where other lanes are. */
static uint32_t run_path(warp *w, uint32_t limit, uint32_t budget) {
  const instruction *code = w->launch->kernel->code;
  const uint32_t *registers = w->bank[WARP_BANK];
  uint32_t executed = 0;
  w->interrupted = false;
  do {
    const instruction *in = &code[w->next++];
    w->instruction = in;
    w->active = w->path;
    if (in->guard)
      w->active &= registers[(size_t)in->guard * LANES] ^ -(uint32_t)in->guard_negated;
    if (w->active && (!in->flags || may_execute(w, in)))
      in->run(w, in);
  } while (++executed < budget && !w->interrupted && w->next < limit);
  for (uint32_t lane = 0; lane < LANES; lane++)
    w->pc[lane] = w->path >> lane & 1 ? w->next : w->pc[lane];
  return executed;
}

void run_warp(warp *w) {
  uint32_t executed = 0;
  w->yielded = false;
  while (executed < QUANTUM && !w->yielded) {
    uint32_t runnable = w->alive & ~(w->blocked | w->sleeping | w->parked);
    if (!runnable)
      break;
    w->next = lowest_pc(w, runnable);
    w->path = lanes_at(w, w->next);
    w->parked &= ~w->path;
    executed += run_path(w, lowest_pc(w, runnable & ~w->path), QUANTUM - executed);
  }
  w->launch->instructions += executed;
  w->instructions += executed;
  if (w->instructions > INSTRUCTION_LIMIT)
    fault(w, WHOLE_WARP, "the warp has run %llu instructions: an endless loop?", (unsigned long long)w->instructions);
}

static queue *need_queue(warp *w, queue **q) {
  if (!*q)
    *q = arena_zeroed(w->cluster->storage, sizeof **q);
  return *q;
}

stamp issue(warp *w, queue **q, const char *kind) {
  queue *own = need_queue(w, q);
  if (!own->issued)
    own->issued = new_agent(w, kind);
  advance(w, &own->issued);
  return own->issued;
}

void commit_group(warp *w, queue **q) {
  queue *own = need_queue(w, q);
  FOR_LANES (lane, w->active)
    own->group_end[own->group_count[lane]++ % GROUP_HISTORY][lane] = own->issued;
}

stamp group_horizon(const warp *w, const queue *q, uint32_t pending) {
  if (pending >= GROUP_HISTORY)
    fault(w, WHOLE_WARP, "the simulator remembers only %d groups", GROUP_HISTORY);
  stamp horizon = 0;
  FOR_LANES (lane, q ? w->active : 0) {
    stamp end =
        q->group_count[lane] > pending ? q->group_end[(q->group_count[lane] - 1 - pending) % GROUP_HISTORY][lane] : 0;
    horizon = end > horizon ? end : horizon;
  }
  return horizon;
}
