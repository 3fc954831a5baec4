/* A running kernel: its clusters, blocks and warps, and what instruction handlers may do to them. */
#ifndef SIM_MACHINE_H
#define SIM_MACHINE_H

#include "../ptx/program.h"
#include "order.h"

#include <setjmp.h>
#include <string.h>

#define ALL_LANES UINT32_C(0xffffffff)
#define POISON UINT32_C(0x7fff7fbd) /* NaN as f32 and in either half; what unwritten registers hold */

enum {
  WHOLE_WARP = -1,
  NAMED_BARRIERS = 16,
  GROUP_HISTORY = 32,
  RANK_SHIFT = 24,
  TENSOR_COLUMNS = 512,
  EVENT_PAYLOAD = 1024,
  ACQUIRED_MAPS = 256
};

typedef struct launch {
  const kernel *kernel;
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t cluster[3];
  bool explicit_cluster;
  uint32_t dynamic_shared;
  bool overlaps;       /* programmatic dependent launch */
  uint8_t *parameters; /* indexed by their addresses */
  uint32_t resident_clusters;

  bool holds_dependents; /* until its own predecessors have ended: one block that waits before it releases is enough */
  uint64_t random;
  uint64_t instructions;
  uint64_t idle_polls; /* since anything that a poll could be waiting for */
  jmp_buf *failed;
} launch;

/* Asynchronous operations that a thread commits in groups and waits for. */
typedef struct queue {
  stamp issued; /* 0 until first used */
  stamp completed;
  uint32_t group_count[LANES];
  stamp group_end[GROUP_HISTORY][LANES];
} queue;

typedef struct register_use {
  stamp busy_until; /* the asynchronous instruction that holds it */
  uint32_t fence;   /* the count of wgmma.fence at its last ordinary use, plus one */
  const instruction *user;
} register_use;

typedef struct warp {
  uint32_t *bank[2];
  const instruction *instruction;
  uint32_t path;   /* the lanes that are running together */
  uint32_t active; /* those of them whose guard is true */
  uint32_t next;   /* their next instruction */
  bool interrupted;
  bool yielded;
  uint32_t carry;

  uint32_t alive;
  uint32_t parked;   /* waiting for other lanes of this warp */
  uint32_t blocked;  /* at a barrier */
  uint32_t sleeping; /* until something changes in the block */
  uint32_t pc[LANES];
  const instruction *waiting_at[LANES];
  uint64_t instructions;

  launch *launch;
  struct cluster *cluster;
  struct block *block;
  uint32_t index;
  uint8_t *local;

  stamp now;
  vector_clock *clock;
  stamp stores_shared; /* the last stores and copies that its lanes have shown one another */
  stamp copies_shared;
  queue *copies;
  queue *bulk_copies;
  queue *matrix_products;

  uint32_t at_warp_barrier;
  uint32_t at_block_barrier;
  uint32_t at_cluster_barrier; /* arrived, and not yet waited */
  uint32_t cluster_phase[LANES];

  register_use *register_uses;
  stamp registers_free; /* asynchronous instructions up to this one have let go of their registers */
  uint32_t fence_count;
  int register_count;
  struct tensor_queues *tensor;
} warp;

typedef struct named_barrier {
  uint32_t expected; /* threads; 0 for the whole block */
  uint32_t arrived_warps;
  uint32_t waiting_warps;
  uint32_t votes;
  uint32_t voters;
  vector_clock *clock;
} named_barrier;

typedef struct block {
  uint32_t id[3];
  uint32_t rank;
  warp *warps;
  uint32_t warp_count;
  uint32_t live_warps;

  uint8_t *shared;
  uint32_t dynamic_begin;
  uint32_t shared_end;
  shadow shared_shadow;

  named_barrier barriers[NAMED_BARRIERS];
  struct mbarrier **mbarriers; /* by address / 8; NULL until one is made */
  struct warpgroup *warpgroups;
  struct tensor_memory *tensor_memory;
  int spare_registers;
  bool waited_for_grid, released_early;
  uint64_t acquired_maps[ACQUIRED_MAPS]; /* the latest tensor maps in global memory that it has fenced */
  uint32_t acquired_map_count;
} block;

/* The late half of an asynchronous operation. */
typedef struct event {
  struct event *next;
  void (*complete)(struct event *e);
  warp *warp;
  const instruction *instruction;
  int lane;
  bool in_order;       /* with the warp's other such events */
  vector_clock *clock; /* the warp's, at issue */
  _Alignas(8) uint8_t payload[EVENT_PAYLOAD];
} event;

typedef struct cluster {
  arena *storage;
  launch *launch;
  uint32_t id[3];
  block *blocks;
  uint32_t block_count;
  uint32_t live_blocks;
  warp **by_priority;
  uint32_t warp_count;
  uint32_t event_odds; /* in 64, that a step completes an event though a warp could run */
  uint32_t stalls;
  uint32_t polls;

  event *events;
  uint32_t event_count;
  event *spare_events;

  agent *agents;
  uint32_t agent_count;
  vector_clock *clocks;
  vector_clock *flag_clock; /* carried by atomic and volatile accesses to shared memory */
  stamp earlier_grids;      /* seen through griddepcontrol.wait */

  uint32_t live_threads;
  uint32_t arrived_threads;
  uint32_t barrier_phase;
  vector_clock *arriving;
  vector_clock *arrived;
} cluster;

extern const char tensor_memory_name[];

/* False, after a message, if the kernel faults. */
bool run_launch(launch *l);

_Noreturn void fault(const warp *w, int lane, const char *format, ...) __attribute__((format(printf, 3, 4)));
_Noreturn void report_deadlock(const cluster *c, const char *cause);

cluster *start_cluster(launch *l, arena *storage, uint64_t index);
void run_warp(warp *w);
void start_epoch(warp *w);
void require_whole_warp(const warp *w);
/* Keeps other instructions off a vector's registers until `registers_free` reaches `until`. */
void hold_registers(warp *w, const operand *vector, stamp until);

/* Ways for the active lanes to leave the running path. */
void jump(warp *w, uint32_t target);
void block_lanes(warp *w, uint32_t lanes);
void sleep_lanes(warp *w, uint32_t lanes);
void retry_later(warp *w); /* sleeps, then repeats the instruction */
void exit_lanes(warp *w);
void poll(warp *w); /* lets other warps, and in time other clusters, run */
void wake_block(block *b);

/* What must be settled or checked when threads exit. */
void leave_barriers(warp *w, uint32_t lanes);
void check_bulk_copies_at_exit(const block *b);
void check_tensor_memory_at_exit(const warp *last);
void describe_mbarriers(const block *b);

event *defer(warp *w, int lane, void (*complete)(event *e));

stamp issue(warp *w, queue **q, const char *kind);
void commit_group(warp *w, queue **q);
/* The last operation of all but the active lanes' `pending` latest groups, or 0. */
stamp group_horizon(const warp *w, const queue *q, uint32_t pending);

static inline uint32_t product(const uint32_t extent[3]) {
  return extent[0] * extent[1] * extent[2];
}

#define FOR_LANES(lane, mask)                                                                                          \
  for (uint32_t rest_##lane = (mask), lane; rest_##lane && (lane = (uint32_t)__builtin_ctz(rest_##lane), true);        \
       rest_##lane &= rest_##lane - 1)

static inline uint32_t *row(const warp *w, const operand *o) {
  return w->bank[o->bank] + (size_t)o->row * LANES;
}

/* A scalar counts as a vector of one. */
static inline const operand *element(const operand *o, uint32_t index) {
  return o->kind == VECTOR ? &o->elements[index] : o;
}

static inline uint64_t lane_value(const warp *w, const operand *o, uint32_t lane) {
  const uint32_t *words = row(w, o);
  return o->bits == 64 ? words[lane] | (uint64_t)words[LANES + lane] << 32 : words[lane];
}

static inline void set_lane(const warp *w, const operand *o, uint32_t lane, uint64_t value) {
  uint32_t *words = row(w, o);
  words[lane] = (uint32_t)value;
  if (o->bits == 64)
    words[LANES + lane] = (uint32_t)(value >> 32);
}

static inline uint64_t extend(uint64_t value, ptx_type type) {
  int spare = 64 - type_bits[type];
  return is_signed(type) ? (uint64_t)((int64_t)(value << spare) >> spare) : value << spare >> spare;
}

static inline uint32_t get_predicate(const warp *w, const operand *o) {
  if (o->kind == IMMEDIATE)
    return o->value ? ALL_LANES : 0;
  return o->negated ? ~*row(w, o) : *row(w, o);
}

static inline void put_predicate(const warp *w, const operand *o, uint32_t mask) {
  *row(w, o) = (*row(w, o) & ~w->active) | (mask & w->active);
}

void blend_words(uint32_t *to, const uint32_t *from, uint32_t lanes);

static inline void put_words(const warp *w, const operand *o, const uint32_t words[LANES]) {
  if (w->active == ALL_LANES)
    memcpy(row(w, o), words, sizeof(uint32_t[LANES]));
  else
    blend_words(row(w, o), words, w->active);
}

/* Any width, extended to 64 bits as `type` says. */
void get_values(const warp *w, const operand *o, ptx_type type, uint64_t values[LANES]);
void put_values(const warp *w, const operand *o, const uint64_t values[LANES]);
/* Faults unless the active lanes agree. */
uint64_t uniform_value(const warp *w, const operand *o, const char *what);

#endif
