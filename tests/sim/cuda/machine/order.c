#include "machine.h"

#include <stdio.h>

/* Clocks are zeroed for this many agents at a time, as they come to be needed. */
enum { AGENT_BATCH = 64 };

stamp new_agent(warp *owner, const char *kind) {
  cluster *c = owner->cluster;
  if (c->agent_count == MAX_AGENTS)
    fault(owner, WHOLE_WARP, "the simulator tracks at most %d warps, queues and mbarriers in a cluster", MAX_AGENTS);
  uint32_t index = c->agent_count++;
  c->agents[index] = (agent){kind, owner};
  for (vector_clock *clock = c->clocks; clock && index % AGENT_BATCH == 0; clock = clock->next)
    memset(clock->latest + index, 0, AGENT_BATCH * sizeof clock->latest[0]);
  return index << TIME_BITS;
}

void advance(const warp *w, stamp *time) {
  if (++*time % (1U << TIME_BITS) == 0)
    fault(w, WHOLE_WARP, "more than 2^%d synchronisations: an endless loop?", TIME_BITS);
}

vector_clock *new_clock(cluster *c) {
  vector_clock *clock = arena_take(c->storage, sizeof *clock);
  clock->next = c->clocks;
  c->clocks = clock;
  clear_clock(c, clock);
  return clock;
}

void clear_clock(const cluster *c, vector_clock *clock) {
  memset(clock->latest, 0, round_up(c->agent_count, AGENT_BATCH) * sizeof clock->latest[0]);
}

void copy_clock(const cluster *c, vector_clock *to, const vector_clock *from) {
  memcpy(to->latest, from->latest, c->agent_count * sizeof to->latest[0]);
}

void join_clock(const cluster *c, vector_clock *restrict to, const vector_clock *restrict from) {
  size_t count = c->agent_count;
  for (size_t i = 0; i < count; i++)
    for (int v = SEEN; v <= FENCED; v++)
      to->latest[i][v] = from->latest[i][v] > to->latest[i][v] ? from->latest[i][v] : to->latest[i][v];
}

void start_epoch(warp *w) {
  advance(w, &w->now);
  observe(w->clock, SEEN, w->now);
}

void release(warp *w, vector_clock *to) {
  join_clock(w->cluster, to, w->clock);
  start_epoch(w);
}

void acquire(warp *w, const vector_clock *from) {
  join_clock(w->cluster, w->clock, from);
  synchronise_lanes(w);
}

void synchronise_lanes(warp *w) {
  w->stores_shared = w->now;
  if (w->copies)
    w->copies_shared = w->clock->latest[w->copies->issued >> TIME_BITS][SEEN];
  start_epoch(w);
}

void fence_proxy(warp *w) {
  for (uint32_t i = 0; i < w->cluster->agent_count; i++)
    w->clock->latest[i][FENCED] = w->clock->latest[i][SEEN];
  start_epoch(w);
}

static void describe_place(char *text, size_t size, const shadow *memory, uint32_t cell, uint16_t bytes) {
  if (memory->name == tensor_memory_name)
    snprintf(text, size, "column %u, lane %u of %s", cell % TENSOR_COLUMNS,
             cell / TENSOR_COLUMNS * LANES + 2 * (unsigned)__builtin_ctz(bytes), memory->name);
  else
    snprintf(text, size, "byte 0x%x of %s", cell * GRANULE + (unsigned)__builtin_ctz(bytes), memory->name);
}

__attribute__((cold)) static void conflict(const accessor *by, const char *action, const shadow *memory, uint32_t cell,
                                           const access_record *earlier, const char *earlier_action) {
  bool lacks_proxy_fence = has_seen(by->clock, SEEN, earlier->when);
  bool lacks_tensor_fence =
      !lacks_proxy_fence && has_seen(by->warp->clock, SEEN, earlier->when) && memory->name == tensor_memory_name;
  if (waived(WAIVE_RACES) || (lacks_proxy_fence && waived(WAIVE_PROXY_FENCE)))
    return;
  const char *problem = lacks_proxy_fence    ? "missing fence.proxy.async"
                        : lacks_tensor_fence ? "missing tcgen05.fence::after_thread_sync"
                                             : "race";
  const agent *other = &by->warp->cluster->agents[earlier->when >> TIME_BITS];
  const instruction *in = &by->warp->launch->kernel->code[earlier->instruction];
  char place[80];
  describe_place(place, sizeof place, memory, cell, earlier->bytes);
  fault(by->warp, by->lane, "%s: this %s of %s is not ordered after the %s by line %d, %s (%s %u of cluster rank %u)",
        problem, action, place, earlier_action, in->line, in->opcode, other->kind, other->warp->index,
        other->warp->block->rank);
}

__attribute__((cold)) static void unwritten(const accessor *by, const shadow *memory, uint32_t cell, uint16_t bytes) {
  if (waived(WAIVE_UNWRITTEN))
    return;
  char place[80];
  describe_place(place, sizeof place, memory, cell, bytes);
  fault(by->warp, by->lane, "read of unwritten %s (never written, or the copy was not waited for)", place);
}

static access_record record_of(const accessor *by, uint16_t bytes) {
  return (access_record){by->when, bytes, (uint16_t)(by->warp->instruction - by->warp->launch->kernel->code)};
}

static bool is_private_to_its_lane(const warp *w, stamp when) {
  if (when > w->stores_shared && when <= w->now)
    return true;
  return w->copies && when > w->copies_shared && when >> TIME_BITS == w->copies->issued >> TIME_BITS;
}

static void check_writer_lanes(const accessor *by, const shadow *memory, uint32_t cell, const access_record *write,
                               uint16_t bytes) {
  for (uint32_t i = 0; i < GRANULE; i++) {
    unsigned writer = memory->writer_lanes[cell * GRANULE + i];
    if ((bytes >> i & 1) && writer != (unsigned)by->lane && !waived(WAIVE_RACES))
      fault(by->warp, by->lane, "missing bar.warp.sync: lane %u wrote byte 0x%x of %s at line %d", writer,
            cell * GRANULE + i, memory->name, by->warp->launch->kernel->code[write->instruction].line);
  }
}

void check_read(const accessor *by, const shadow *memory, uint32_t cell, uint16_t bytes) {
  if (bytes & ~memory->written[cell])
    unwritten(by, memory, cell, bytes & ~memory->written[cell]);
  const access_record *writes = memory->cells[cell].writes;
  for (const access_record *write = writes; write < writes + RECORDS; write++) {
    if (!(write->bytes & bytes))
      continue;
    if (!has_seen(by->clock, by->view, write->when))
      conflict(by, "read", memory, cell, write, "write");
    else if (memory->writer_lanes && is_private_to_its_lane(by->warp, write->when))
      check_writer_lanes(by, memory, cell, write, write->bytes & bytes);
  }
}

void record_read(const accessor *by, const shadow *memory, uint32_t cell, uint16_t bytes) {
  check_read(by, memory, cell, bytes);
  /* Which readers share a slot varies by cell, so that a tile as a whole remembers them all. */
  uint32_t slot = ((by->when >> TIME_BITS) + 1) * ((2 * cell + 1) * 0x9e3779b1U) >> 30;
  access_record *read = &memory->cells[cell].reads[slot];
  *read = record_of(by, read->when == by->when ? read->bytes | bytes : bytes);
}

/* An H100 lets a bulk copy overtake an ordinary read that only an mbarrier has ordered before it. */
static bool follows_read(const accessor *by, const access_record *read) {
  const char *opcode = by->warp->launch->kernel->code[read->instruction].opcode;
  const bool crosses_proxies = by->view == FENCED && strncmp(opcode, "ld", 2) == 0;
  return has_seen(by->clock, crosses_proxies ? FENCED : SEEN, read->when);
}

void record_write(const accessor *by, const shadow *memory, uint32_t cell, uint16_t bytes) {
  shadow_cell *history = &memory->cells[cell];
  access_record *slot = &history->writes[RECORDS - 1];
  uint16_t kept = 0;
  for (int i = RECORDS - 1; i >= 0; i--) {
    access_record *read = &history->reads[i];
    access_record *write = &history->writes[i];
    if ((read->bytes & bytes) && !follows_read(by, read))
      conflict(by, "write", memory, cell, read, "read");
    read->bytes &= (uint16_t)~bytes;
    bool unordered = (write->bytes & bytes) && write->when != by->when && !has_seen(by->clock, by->view, write->when);
    if (unordered && !(by->same_value && (memory->written[cell] & bytes) == bytes))
      conflict(by, "write", memory, cell, write, "write");
    if (!unordered || !by->same_value)
      write->bytes &= (uint16_t)~bytes;
    if (write->when == by->when) {
      kept |= write->bytes;
      write->bytes = 0;
    }
    slot = write->bytes ? slot : write;
  }
  *slot = record_of(by, kept | bytes);
  memory->written[cell] |= bytes;
}
