/* Barriers of a warp, a block and a cluster. Threads that have exited count as having arrived. */
#include "forms.h"

static void settle_warp_barrier(warp *w) {
  uint32_t leaving = 0;
  FOR_LANES (lane, w->at_warp_barrier) {
    uint32_t members = row(w, &w->waiting_at[lane]->operands[0])[lane];
    leaving |= (uint32_t) !(members & w->alive & ~w->at_warp_barrier) << lane;
  }
  w->at_warp_barrier &= ~leaving;
  w->blocked &= ~leaving;
}

static void warp_barrier(warp *w, const instruction *in) {
  synchronise_lanes(w);
  if (w->active == w->alive && in->operands[0].kind == IMMEDIATE && (uint32_t)in->operands[0].value == ALL_LANES)
    return;
  FOR_LANES (lane, w->active)
    if (!(row(w, &in->operands[0])[lane] >> lane & 1))
      fault(w, (int)lane, "the thread is not in its member mask");
  w->at_warp_barrier |= w->active;
  block_lanes(w, w->active);
  settle_warp_barrier(w);
}

static void resume_from(warp *w, const named_barrier *barrier) {
  w->blocked = 0;
  acquire(w, barrier->clock);
  FOR_LANES (lane, w->alive) {
    const instruction *in = w->waiting_at[lane];
    if (!has(in, RED))
      continue;
    w->active = 1U << lane;
    bool truth = has(in, AND) ? barrier->votes == barrier->voters : barrier->votes != 0;
    if (has(in, POPC))
      set_lane(w, &in->operands[0], lane, barrier->votes);
    else
      put_predicate(w, &in->operands[0], truth ? ALL_LANES : 0);
  }
}

static void settle_block_barrier(block *b, named_barrier *barrier) {
  uint32_t expected = barrier->expected ? barrier->expected / LANES : b->live_warps;
  if (!barrier->arrived_warps || barrier->arrived_warps < expected)
    return;
  FOR_LANES (index, barrier->waiting_warps)
    resume_from(&b->warps[index], barrier);
  clear_clock(b->warps->cluster, barrier->clock);
  *barrier = (named_barrier){.clock = barrier->clock};
  b->warps->cluster->stalls = 0;
}

/* Once the last lane of a warp is there. */
static void warp_arrives(warp *w) {
  uint32_t lane = (uint32_t)__builtin_ctz(w->alive);
  const instruction *in = w->waiting_at[lane];
  const operand *o = &in->operands[has(in, RED)];
  uint32_t id = (uint32_t)lane_value(w, &o[0], lane);
  bool counted = in->operand_count == (has(in, RED) ? 4 : 2);
  uint32_t expected = counted ? (uint32_t)lane_value(w, &o[1], lane) : 0;
  if (id >= NAMED_BARRIERS || expected % LANES)
    fault(w, WHOLE_WARP, "barrier %u with %u threads is not valid", id, expected);
  named_barrier *barrier = &w->block->barriers[id];
  uint32_t everyone = w->block->warp_count * LANES;
  if (barrier->arrived_warps && (barrier->expected ? barrier->expected : everyone) != (expected ? expected : everyone))
    fault(w, WHOLE_WARP, "barrier %u is in use with another thread count, %u", id, barrier->expected);
  if (!barrier->clock)
    barrier->clock = new_clock(w->cluster);
  barrier->expected = expected;
  barrier->arrived_warps++;
  if (has(in, RED)) {
    barrier->votes += (uint32_t)__builtin_popcount(get_predicate(w, &in->operands[in->operand_count - 1]) & w->alive);
    barrier->voters += (uint32_t)__builtin_popcount(w->alive);
  }
  release(w, barrier->clock);
  w->at_block_barrier = 0;
  if (has(in, ARRIVE))
    w->blocked = 0;
  else
    barrier->waiting_warps |= 1U << w->index;
  settle_block_barrier(w->block, barrier);
}

static void block_barrier(warp *w, const instruction *in) {
  uniform_value(w, &in->operands[has(in, RED)], "the barrier's number");
  w->at_block_barrier |= w->active;
  block_lanes(w, w->active);
  if (w->at_block_barrier == w->alive)
    warp_arrives(w);
}

static void settle_cluster_barrier(cluster *c) {
  if (!c->arrived_threads || c->arrived_threads < c->live_threads)
    return;
  c->arrived_threads = 0;
  c->barrier_phase++;
  c->stalls = 0;
  copy_clock(c, c->arrived, c->arriving);
  for (uint32_t i = 0; i < c->block_count; i++)
    wake_block(&c->blocks[i]);
}

static void cluster_arrive(warp *w, const instruction *in) {
  (void)in;
  if (w->active & w->at_cluster_barrier)
    fault(w, __builtin_ctz(w->active & w->at_cluster_barrier), "a second arrival with no wait between");
  w->at_cluster_barrier |= w->active;
  FOR_LANES (lane, w->active)
    w->cluster_phase[lane] = w->cluster->barrier_phase;
  w->cluster->arrived_threads += (uint32_t)__builtin_popcount(w->active);
  release(w, w->cluster->arriving);
  settle_cluster_barrier(w->cluster);
}

static void cluster_wait(warp *w, const instruction *in) {
  (void)in;
  if (w->active & ~w->at_cluster_barrier)
    fault(w, __builtin_ctz(w->active & ~w->at_cluster_barrier), "a wait with no arrival before it");
  if (w->cluster_phase[__builtin_ctz(w->active)] == w->cluster->barrier_phase) {
    retry_later(w);
    return;
  }
  w->at_cluster_barrier &= ~w->active;
  acquire(w, w->cluster->arrived);
}

void leave_barriers(warp *w, uint32_t lanes) {
  cluster *c = w->cluster;
  settle_warp_barrier(w);
  if (w->alive && w->at_block_barrier == w->alive)
    warp_arrives(w);
  for (int id = 0; !w->alive && id < NAMED_BARRIERS; id++)
    settle_block_barrier(w->block, &w->block->barriers[id]);
  FOR_LANES (lane, lanes & w->at_cluster_barrier)
    c->arrived_threads -= w->cluster_phase[lane] == c->barrier_phase;
  c->live_threads -= (uint32_t)__builtin_popcount(lanes);
  settle_cluster_barrier(c);
}

#define BLOCK_BARRIER "cta sync arrive red popc and or"

const form barrier_forms[] = {
    {"bar.warp.sync", UNTYPED, "", warp_barrier, 0},
    {"bar", ANY_TYPE, BLOCK_BARRIER, block_barrier, ALIGNED},
    {"barrier.cluster.arrive.aligned", UNTYPED, "release relaxed", cluster_arrive, ALIGNED},
    {"barrier.cluster.arrive", UNTYPED, "release relaxed", cluster_arrive, 0},
    {"barrier.cluster.wait.aligned", UNTYPED, "acquire", cluster_wait, ALIGNED},
    {"barrier.cluster.wait", UNTYPED, "acquire", cluster_wait, 0},
    {"barrier.aligned", ANY_TYPE, BLOCK_BARRIER, block_barrier, ALIGNED},
    {"barrier", ANY_TYPE, BLOCK_BARRIER, block_barrier, 0},
    {0},
};
