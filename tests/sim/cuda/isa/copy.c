/* cp.async and st.async. A cp.async moves its bytes at once, but they stay out of everyone's reach until its wait. */
#include "forms.h"
#include "mbarrier.h"
#include "memory.h"

static uint32_t source_size(const warp *w, const instruction *in, uint32_t lane) {
  uint32_t size = (uint32_t)in->operands[2].value;
  const operand *limit = &in->operands[3];
  if (in->operand_count - has(in, CACHE_HINT) < 4)
    return size;
  if (limit->bits == 1)
    return get_predicate(w, limit) >> lane & 1 ? 0 : size;
  uint32_t wanted = (uint32_t)lane_value(w, limit, lane);
  if (wanted > size)
    fault(w, (int)lane, "the source size %u exceeds the copy size %u", wanted, size);
  return wanted;
}

static void copy_async(warp *w, const instruction *in) {
  uint32_t size = (uint32_t)in->operands[2].value;
  stamp when = issue(w, &w->copies, "a cp.async of warp");
  FOR_LANES (lane, w->active) {
    accessor by = by_thread(w, lane);
    by.when = when;
    location to = locate(w, &in->operands[0], SHARED, lane);
    location from = locate(w, &in->operands[1], GLOBAL, lane);
    uint32_t taken = source_size(w, in, lane);
    uint8_t bytes[GRANULE] = {0};
    check_alignment(&by, to.address, size, "the destination");
    if (taken) {
      check_alignment(&by, from.address, size, "the source");
      memcpy(bytes, touch_global(&by, from.address, taken, LOAD), taken);
    }
    shared_place place = find_shared(&by, to, size);
    by.same_value = memcmp(place.block->shared + place.offset, bytes, size) == 0;
    memcpy(touch_shared(&by, place, size, STORE), bytes, size);
  }
}

static void commit_copies(warp *w, const instruction *in) {
  (void)in;
  commit_group(w, &w->copies);
}

static void wait_for_copies(warp *w, const instruction *in) {
  observe(w->clock, SEEN, group_horizon(w, w->copies, (uint32_t)in->operands[0].value));
}

static void wait_for_all_copies(warp *w, const instruction *in) {
  commit_copies(w, in);
  wait_for_copies(w, in);
}

typedef struct copy_arrival {
  stamp copies;
  uint32_t lanes;
  location barriers[LANES];
} copy_arrival;

static void complete_arrival(event *e) {
  copy_arrival arrival;
  memcpy(&arrival, e->payload, sizeof arrival);
  accessor by = by_event(e);
  FOR_LANES (lane, e->warp->block->live_warps ? arrival.lanes : 0) {
    by.lane = (int)lane;
    mbarrier *barrier = find_mbarrier(&by, arrival.barriers[lane]);
    observe(barrier->arriving, SEEN, arrival.copies);
    arrive(&by, barrier, 1);
  }
}

static void arrive_after_copies(warp *w, const instruction *in) {
  copy_arrival arrival = {.copies = w->copies ? w->copies->issued : 0, .lanes = w->active};
  FOR_LANES (lane, w->active) {
    accessor by = by_thread(w, lane);
    arrival.barriers[lane] = locate(w, &in->operands[0], in->space[0], lane);
    find_mbarrier(&by, arrival.barriers[lane])->pending += !has(in, NOINC);
  }
  event *e = defer(w, WHOLE_WARP, complete_arrival);
  e->in_order = true;
  memcpy(e->payload, &arrival, sizeof arrival);
}

typedef struct remote_store {
  uint32_t lanes;
  uint32_t size;
  uint32_t destinations[LANES];
  uint32_t barriers[LANES];
  uint8_t bytes[LANES][GRANULE];
} remote_store;

_Static_assert(sizeof(remote_store) <= EVENT_PAYLOAD && sizeof(copy_arrival) <= EVENT_PAYLOAD, "payloads");

static void complete_remote_store(event *e) {
  remote_store store;
  memcpy(&store, e->payload, sizeof store);
  accessor by = by_event(e);
  FOR_LANES (lane, store.lanes) {
    by.lane = (int)lane;
    mbarrier *barrier = find_mbarrier(&by, (location){SHARED_CLUSTER, store.barriers[lane]});
    shared_place place = find_shared(&by, (location){SHARED_CLUSTER, store.destinations[lane]}, store.size);
    if (place.block != barrier->block)
      fault(e->warp, by.lane, "the destination and its mbarrier are in different blocks");
    by.when = barrier->current;
    memcpy(touch_shared(&by, place, store.size, STORE), store.bytes[lane], store.size);
    /* Its complete-tx has release semantics. */
    join_clock(e->warp->cluster, barrier->arriving, e->clock);
    complete_bytes(&by, barrier, store.size);
  }
}

static void store_async(warp *w, const instruction *in) {
  remote_store store = {.lanes = w->active};
  FOR_LANES (lane, w->active) {
    accessor by = by_thread(w, lane);
    store.size = gather_elements(w, in, &in->operands[1], lane, store.bytes[lane]);
    store.destinations[lane] = (uint32_t)locate(w, &in->operands[0], in->space[0], lane).address;
    store.barriers[lane] = (uint32_t)locate(w, &in->operands[2], in->space[0], lane).address;
    check_alignment(&by, store.destinations[lane], store.size, "the address");
  }
  memcpy(defer(w, WHOLE_WARP, complete_remote_store)->payload, &store, sizeof store);
}

const form copy_forms[] = {
    {"cp.async.global", UNTYPED, "shared shared::cta" CACHE_HINTS, copy_async, 0},
    {"cp.async.commit_group", UNTYPED, "", commit_copies, 0},
    {"cp.async.wait_group", UNTYPED, "", wait_for_copies, 0},
    {"cp.async.wait_all", UNTYPED, "", wait_for_all_copies, 0},
    {"cp.async.mbarrier.arrive", OF(B64), "noinc shared shared::cta", arrive_after_copies, 0},
    {"st.async.mbarrier::complete_tx::bytes", ANY_TYPE, "weak cluster shared::cluster v#", store_async, 0},
    {0},
};
