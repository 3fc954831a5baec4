/* An mbarrier's state is kept aside; its eight bytes hold a mark, so that overwriting them shows. */
#include "mbarrier.h"

#include "forms.h"

#include <stdio.h>

enum { MBARRIER_BYTES = 8, COUNT_LIMIT = (1 << 20) - 1 };

static const char mark[MBARRIER_BYTES] = {'m', 'b', 'a', 'r', 'r', 'i', 'e', 'r'};

static shared_place place_of(const accessor *by, location at) {
  check_alignment(by, at.address, MBARRIER_BYTES, "the mbarrier's address");
  return find_shared(by, at, MBARRIER_BYTES);
}

mbarrier *find_mbarrier(const accessor *by, location at) {
  shared_place place = place_of(by, at);
  block *b = place.block;
  mbarrier *barrier = b->mbarriers ? b->mbarriers[place.offset / MBARRIER_BYTES] : NULL;
  if (!barrier || memcmp(b->shared + place.offset, mark, sizeof mark) != 0)
    fault(by->warp, by->lane, "the mbarrier at 0x%x of cluster rank %u %s", place.offset, b->rank,
          barrier ? "has been overwritten or invalidated" : "is not initialised");
  accessor plain = *by;
  plain.view = SEEN;
  check_read(&plain, &b->shared_shadow, place.offset / GRANULE, (uint16_t)(0xff << place.offset % GRANULE));
  return barrier;
}

static void settle(const accessor *by, mbarrier *barrier) {
  cluster *c = by->warp->cluster;
  c->stalls = 0;
  if (barrier->pending || barrier->bytes)
    return;
  barrier->phase++;
  barrier->pending = barrier->expected;
  observe(barrier->arriving, FENCED, barrier->current);
  copy_clock(c, barrier->completed, barrier->arriving);
  advance(by->warp, &barrier->current);
  wake_block(barrier->block);
}

void arrive(const accessor *by, mbarrier *barrier, int32_t count) {
  if (count < 1 || count > barrier->pending)
    fault(by->warp, by->lane, "%d arrivals at an mbarrier whose phase %u awaits %d", count, barrier->phase,
          barrier->pending);
  barrier->pending -= count;
  settle(by, barrier);
}

static void add_bytes(const accessor *by, mbarrier *barrier, int64_t bytes) {
  bytes += barrier->bytes;
  if (bytes > COUNT_LIMIT || bytes < -COUNT_LIMIT)
    fault(by->warp, by->lane, "the mbarrier's transaction count reaches %lld, beyond 2^20 - 1", (long long)bytes);
  barrier->bytes = (int32_t)bytes;
}

void complete_bytes(const accessor *by, mbarrier *barrier, int64_t bytes) {
  add_bytes(by, barrier, -bytes);
  settle(by, barrier);
}

uint32_t multicast_mask(const warp *w, const operand *mask, uint32_t lane) {
  uint32_t ranks = (uint16_t)lane_value(w, mask, lane);
  if (!ranks || ranks >> w->cluster->block_count)
    fault(w, (int)lane, "the multicast mask 0x%x does not fit a cluster of %u", ranks, w->cluster->block_count);
  return ranks;
}

static mbarrier *make_mbarrier(warp *w, shared_place place) {
  block *b = place.block;
  if (!b->mbarriers)
    b->mbarriers = arena_zeroed(w->cluster->storage, b->shared_end / MBARRIER_BYTES * sizeof(mbarrier *));
  mbarrier **slot = &b->mbarriers[place.offset / MBARRIER_BYTES];
  if (!*slot) {
    *slot = arena_take(w->cluster->storage, sizeof(mbarrier));
    **slot = (mbarrier){.block = b, .arriving = new_clock(w->cluster), .completed = new_clock(w->cluster)};
    (*slot)->current = new_agent(w, "completing on an mbarrier made by warp");
  }
  advance(w, &(*slot)->current);
  return *slot;
}

static void initialise(warp *w, const instruction *in) {
  FOR_LANES (lane, w->active) {
    accessor by = by_thread(w, lane);
    shared_place place = place_of(&by, locate(w, &in->operands[0], in->space[0], lane));
    uint32_t count = (uint32_t)lane_value(w, &in->operands[1], lane);
    if (count < 1 || count > COUNT_LIMIT)
      fault(w, (int)lane, "an mbarrier cannot count %u arrivals", count);
    memcpy(touch_shared(&by, place, MBARRIER_BYTES, STORE), mark, sizeof mark);
    mbarrier *barrier = make_mbarrier(w, place);
    barrier->expected = (int32_t)count;
    barrier->pending = (int32_t)count;
    barrier->bytes = 0;
    barrier->phase = 0;
  }
}

static void invalidate(warp *w, const instruction *in) {
  FOR_LANES (lane, w->active) {
    accessor by = by_thread(w, lane);
    location at = locate(w, &in->operands[0], in->space[0], lane);
    find_mbarrier(&by, at)->block->shared[place_of(&by, at).offset] = 0;
  }
}

static void expect_bytes(warp *w, const instruction *in) {
  FOR_LANES (lane, w->active) {
    accessor by = by_thread(w, lane);
    mbarrier *barrier = find_mbarrier(&by, locate(w, &in->operands[0], in->space[0], lane));
    int64_t bytes = (uint32_t)lane_value(w, &in->operands[1], lane);
    complete_bytes(&by, barrier, has(in, EXPECT_TX) ? -bytes : bytes);
  }
}

static void arrive_lanes(warp *w, const instruction *in) {
  const mbarrier *last = NULL;
  FOR_LANES (lane, w->active) {
    accessor by = by_thread(w, lane);
    mbarrier *barrier = find_mbarrier(&by, locate(w, &in->operands[1], in->space[0], lane));
    uint32_t amount = (uint32_t)lane_value(w, &in->operands[2], lane);
    int32_t count = in->operand_count == 3 && !has(in, EXPECT_TX) ? (int32_t)amount : 1;
    if (has(in, EXPECT_TX))
      add_bytes(&by, barrier, amount);
    if (barrier != last)
      join_clock(w->cluster, barrier->arriving, w->clock);
    last = barrier;
    set_lane(w, &in->operands[0], lane, barrier->phase);
    barrier->expected -= has(in, DROP) ? count : 0;
    arrive(&by, barrier, count);
  }
  start_epoch(w);
}

/* A lane that is refused sleeps until something changes, instead of spinning. */
static void test_phase(warp *w, const instruction *in) {
  uint32_t passed = 0;
  const mbarrier *barrier = NULL;
  const mbarrier *acquired = NULL;
  uint64_t last_address = 0;
  FOR_LANES (lane, w->active) {
    location at = locate(w, &in->operands[1], in->space[0], lane);
    if (!barrier || at.address != last_address) {
      accessor by = by_thread(w, lane);
      barrier = find_mbarrier(&by, at);
      last_address = at.address;
    }
    uint32_t awaited = (uint32_t)lane_value(w, &in->operands[2], lane);
    if (barrier->block != w->block || (has(in, PARITY) && awaited > 1))
      fault(w, (int)lane,
            barrier->block != w->block ? "a wait on another block's mbarrier" : "the parity is not 0 or 1");
    if (awaited % 2 == barrier->phase % 2)
      continue;
    passed |= 1U << lane;
    if (barrier != acquired)
      acquire(w, barrier->completed);
    acquired = barrier;
  }
  put_predicate(w, &in->operands[0], passed);
  if (passed != w->active)
    sleep_lanes(w, w->path);
}

void describe_mbarriers(const block *b) {
  for (uint32_t i = 0; b->mbarriers && b->live_warps && i < b->shared_end / MBARRIER_BYTES; i++) {
    const mbarrier *barrier = b->mbarriers[i];
    if (barrier)
      fprintf(stderr, "    mbarrier 0x%x: phase %u awaits %d of %d arrivals and %d bytes\n", i * MBARRIER_BYTES,
              barrier->phase, barrier->pending, barrier->expected, barrier->bytes);
  }
}

#define QUALIFIERS SHARED_SPACES SCOPES ORDERS

const form mbarrier_forms[] = {
    {"mbarrier.init", OF(B64), SHARED_SPACES, initialise, 0},
    {"mbarrier.inval", OF(B64), SHARED_SPACES, invalidate, 0},
    {"mbarrier.arrive", OF(B64), "expect_tx noComplete" QUALIFIERS, arrive_lanes, 0},
    {"mbarrier.arrive_drop", OF(B64), "expect_tx noComplete" QUALIFIERS, arrive_lanes, 0},
    {"mbarrier.expect_tx", OF(B64), QUALIFIERS, expect_bytes, 0},
    {"mbarrier.complete_tx", OF(B64), QUALIFIERS, expect_bytes, 0},
    {"mbarrier.try_wait", OF(B64), "parity" QUALIFIERS, test_phase, 0},
    {"mbarrier.test_wait", OF(B64), "parity" QUALIFIERS, test_phase, 0},
    {0},
};
