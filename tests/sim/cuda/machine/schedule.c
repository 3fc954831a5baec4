/* The seeded schedule. Clusters run one at a time in a shuffled order, and give way only when they poll global memory.
 * Within one, the warp of highest priority runs for as long as it can, so some get far ahead of others, and events
 * mostly wait until no warp can run. */
#include "machine.h"

enum {
  RESHUFFLE_ODDS = 24,
  STALL_LIMIT = 64, /* times that sleepers are woken in vain; a try_wait may be a mere look */
  POLL_SLICE = 64,  /* polls before another cluster gets a turn */
  IDLE_POLL_LIMIT = 2000000,
  MAX_RESIDENT = 8192,
};

/* Kept between launches: fresh pages cost more than a small kernel does. */
static arena arenas[MAX_RESIDENT];
static cluster *resident[MAX_RESIDENT];

__attribute__((destructor)) static void free_arenas(void) {
  for (int i = 0; i < MAX_RESIDENT; i++)
    arena_free(&arenas[i]);
}

event *defer(warp *w, int lane, void (*complete)(event *e)) {
  cluster *c = w->cluster;
  event *e = c->spare_events;
  if (e) {
    c->spare_events = e->next;
  } else {
    e = arena_take(c->storage, sizeof *e);
    e->clock = new_clock(c);
  }
  e->next = c->events;
  e->complete = complete;
  e->warp = w;
  e->instruction = w->instruction;
  e->lane = lane;
  e->in_order = false;
  copy_clock(c, e->clock, w->clock);
  start_epoch(w);
  c->events = e;
  c->event_count++;
  return e;
}

static event **choose_event(cluster *c) {
  event **link = &c->events;
  for (uint32_t skipped = random_below(&c->launch->random, c->event_count); skipped; skipped--)
    link = &(*link)->next;
  for (event **older = link; (*link)->in_order && *older; older = &(*older)->next)
    if ((*older)->in_order && (*older)->warp == (*link)->warp)
      link = older;
  return link;
}

static void complete_event(cluster *c) {
  event **link = choose_event(c);
  event *e = *link;
  *link = e->next;
  c->event_count--;
  const instruction *current = e->warp->instruction;
  e->warp->instruction = e->instruction;
  e->complete(e);
  e->warp->instruction = current;
  e->next = c->spare_events;
  c->spare_events = e;
}

static void reshuffle(cluster *c) {
  static const uint32_t event_odds[] = {0, 0, 4, 48};
  c->event_odds = event_odds[random_below(&c->launch->random, COUNT(event_odds))];
  for (uint32_t i = c->warp_count; i > 1; i--) {
    uint32_t other = random_below(&c->launch->random, i);
    warp *moved = c->by_priority[other];
    c->by_priority[other] = c->by_priority[i - 1];
    c->by_priority[i - 1] = moved;
  }
}

static warp *first_runnable(const cluster *c) {
  for (uint32_t i = 0; i < c->warp_count; i++) {
    warp *w = c->by_priority[i];
    if (w->alive & ~(w->blocked | w->sleeping | w->parked))
      return w;
  }
  return NULL;
}

static void wake_cluster(cluster *c) {
  for (uint32_t i = 0; i < c->block_count; i++)
    wake_block(&c->blocks[i]);
}

static void step(cluster *c) {
  uint64_t *random = &c->launch->random;
  warp *w = first_runnable(c);
  if (c->events && (!w || random_below(random, 64) < c->event_odds)) {
    complete_event(c);
  } else if (w) {
    run_warp(w);
    if (w->yielded || random_below(random, RESHUFFLE_ODDS) == 0)
      reshuffle(c);
  } else if (++c->stalls < STALL_LIMIT) {
    wake_cluster(c);
  } else {
    report_deadlock(c, "no thread can run");
  }
}

/* True once it has finished. */
static bool run_slice(cluster *c) {
  c->polls = 0;
  reshuffle(c);
  while (c->live_blocks || c->events) {
    uint32_t polls = c->polls;
    step(c);
    c->stalls = c->polls == polls ? c->stalls : 0;
    if (c->launch->idle_polls > IDLE_POLL_LIMIT)
      report_deadlock(c, "threads poll memory that no resident block changes");
    if (c->polls >= POLL_SLICE) {
      wake_cluster(c);
      return false;
    }
  }
  c->launch->idle_polls = 0;
  return true;
}

/* Hardware starts blocks roughly in order, and kernels that wait for earlier blocks rely on that. So the order is
 * changed only within a wave of resident clusters: reversed in some waves. */
static uint64_t cluster_in_turn(uint64_t turn, uint64_t total, uint64_t wave, uint64_t salt) {
  uint64_t first = turn / wave * wave;
  uint64_t size = total - first < wave ? total - first : wave;
  return scramble(salt + first) & 1 ? first + size - 1 - (turn - first) : turn;
}

static void run_clusters(launch *l) {
  uint64_t total = (uint64_t)l->grid[0] * l->grid[1] * l->grid[2] / product(l->cluster);
  uint32_t capacity = l->resident_clusters < MAX_RESIDENT ? l->resident_clusters : MAX_RESIDENT;
  uint64_t salt = l->random;
  uint64_t started = 0;
  uint64_t finished = 0;
  memset(resident, 0, capacity * sizeof(cluster *));
  for (uint32_t slot = 0; finished < total;) {
    if (!resident[slot] && started < total) {
      arena_reset(&arenas[slot]);
      resident[slot] = start_cluster(l, &arenas[slot], cluster_in_turn(started++, total, capacity, salt));
    }
    if (resident[slot] && run_slice(resident[slot])) {
      resident[slot] = NULL;
      finished++;
    } else {
      slot = (slot + 1) % capacity;
    }
  }
}

bool run_launch(launch *l) {
  jmp_buf failed;
  l->failed = &failed;
  bool faulted = false;
  if (setjmp(failed))
    faulted = true;
  else
    run_clusters(l);
  l->failed = NULL;
  return !faulted;
}
