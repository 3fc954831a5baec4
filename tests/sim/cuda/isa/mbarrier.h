/* mbarriers, as the asynchronous instructions that signal them see them. */
#ifndef SIM_MBARRIER_H
#define SIM_MBARRIER_H

#include "../machine/access.h"

typedef struct mbarrier {
  block *block;
  int32_t expected;
  int32_t pending;
  int32_t bytes;
  uint32_t phase;
  stamp current; /* borne by the accesses that complete in this phase */
  vector_clock *arriving;
  vector_clock *completed;
} mbarrier;

/* Faults unless one was initialised there, before this access. */
mbarrier *find_mbarrier(const accessor *by, location at);
void arrive(const accessor *by, mbarrier *barrier, int32_t count);
void complete_bytes(const accessor *by, mbarrier *barrier, int64_t bytes);

/* The ranks that a multicast names. */
uint32_t multicast_mask(const warp *w, const operand *mask, uint32_t lane);

/* The same offset in another block of the cluster. */
static inline location in_rank(location at, uint32_t rank) {
  return (location){SHARED_CLUSTER, at.address % (1U << RANK_SHIFT) | (uint64_t)rank << RANK_SHIFT};
}

static inline accessor by_event(const event *e) {
  return (accessor){.warp = e->warp, .lane = e->lane, .clock = e->clock, .view = SEEN};
}

#endif
