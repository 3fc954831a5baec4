/* Streams, capture into graphs, and events. */
#define _POSIX_C_SOURCE 200809L
#include "driver.h"

#include <stdlib.h>
#include <time.h>

enum { LAST_DEFAULT_STREAM = 2, RELAXED_CAPTURE = 2, DISABLE_TIMING = 2 };

typedef struct graph {
  work *items;
} graph;

typedef struct timer {
  bool timed;
  bool recorded;
  double milliseconds;
} timer;

static _Thread_local stream *strict_capture;
static const stream *last_stream;
static bool last_releases_early;

static bool is_default(const stream *s) {
  return (uintptr_t)s <= LAST_DEFAULT_STREAM;
}

const context *context_of(const stream *s) {
  return is_default(s) ? current_context() : s->owner;
}

static result check_stream(const stream *s) {
  result status = check_context();
  if (!status && !is_default(s) && whole_of(s->owner) != whole_of(current_context()))
    return refuse(INVALID_HANDLE, "the stream belongs to a context that is not current");
  return status;
}

static result invalidate(stream *s) {
  s->invalidated = true;
  return refuse(STREAM_CAPTURE_UNSUPPORTED, "an allocation or a wait during stream capture");
}

result check_not_capturing(void) {
  return strict_capture ? invalidate(strict_capture) : SUCCESS;
}

static work *copy_work(const work *item) {
  work *copy = must_allocate(sizeof *copy);
  *copy = *item;
  copy->next = NULL;
  if (item->launch.kernel) {
    size_t size = item->launch.kernel->parameter_end;
    copy->launch.parameters = memcpy(must_allocate(size), item->launch.parameters, size);
  }
  return copy;
}

static void free_work(work *item) {
  while (item) {
    work *next = item->next;
    free(item->launch.parameters);
    free(item);
    item = next;
  }
}

static result run_kernel(const launch *described) {
  static uint64_t launches;
  launch l = *described;
  l.random = scramble(settings.seed) + scramble(++launches);
  if (!run_launch(&l))
    current_context()->failure = LAUNCH_FAILED;
  if (settings.trace)
    refuse(SUCCESS, "%s: grid (%u,%u,%u), cluster of %u, %u threads, %u bytes shared, %llu warp instructions",
           l.kernel->name, l.grid[0], l.grid[1], l.grid[2], product(l.cluster), product(l.block), l.dynamic_shared,
           (unsigned long long)l.instructions);
  last_releases_early = !l.holds_dependents;
  return SUCCESS;
}

result submit(stream *s, const work *item) {
  result status = check_stream(s);
  if (status)
    return status;
  if (!is_default(s) && s->capturing) {
    *s->captured_end = copy_work(item);
    s->captured_end = &(*s->captured_end)->next;
    return s->invalidated ? STREAM_CAPTURE_INVALIDATED : SUCCESS;
  }
  age_global_states(item->launch.overlaps && s == last_stream, last_releases_early);
  last_stream = s;
  return item->launch.kernel ? run_kernel(&item->launch) : item->run(item);
}

EXPORT(cuStreamCreate, (stream * *out, unsigned flags)) {
  LOCK_DRIVER;
  (void)flags;
  result status = check_context();
  if (status)
    return status;
  *out = must_allocate(sizeof **out);
  (*out)->owner = current_context();
  return SUCCESS;
}

EXPORT(cuStreamDestroy_v2, (stream * s)) {
  if (is_default(s))
    return INVALID_HANDLE;
  strict_capture = strict_capture == s ? NULL : strict_capture;
  free_work(s->captured);
  free(s);
  return SUCCESS;
}

EXPORT(cuStreamSynchronize, (stream * s)) {
  LOCK_DRIVER;
  if (!is_default(s) && s->capturing)
    return invalidate(s);
  if (s == last_stream)
    age_global_states(false, false);
  return is_default(s) ? check_context() : s->owner->failure;
}

EXPORT(cuStreamBeginCapture_v2, (stream * s, int mode)) {
  LOCK_DRIVER;
  if (is_default(s))
    return refuse(STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  if (s->capturing)
    return ILLEGAL_STATE;
  *s = (stream){.owner = s->owner, .capturing = true, .captured_end = &s->captured};
  strict_capture = mode == RELAXED_CAPTURE ? strict_capture : s;
  return SUCCESS;
}

EXPORT(cuStreamEndCapture, (stream * s, graph **out)) {
  LOCK_DRIVER;
  if (is_default(s) || !s->capturing)
    return ILLEGAL_STATE;
  stream ended = *s;
  *s = (stream){.owner = s->owner};
  strict_capture = strict_capture == s ? NULL : strict_capture;
  *out = NULL;
  if (ended.invalidated) {
    free_work(ended.captured);
    return STREAM_CAPTURE_INVALIDATED;
  }
  *out = must_allocate(sizeof **out);
  (*out)->items = ended.captured;
  return SUCCESS;
}

EXPORT(cuGraphInstantiateWithFlags, (graph * *out, const graph *source, unsigned long long flags)) {
  (void)flags;
  if (!source)
    return INVALID_VALUE;
  *out = must_allocate(sizeof **out);
  work **end = &(*out)->items;
  for (const work *item = source->items; item; item = item->next) {
    *end = copy_work(item);
    end = &(*end)->next;
  }
  return SUCCESS;
}

EXPORT(cuGraphLaunch, (const graph *g, stream *s)) {
  LOCK_DRIVER;
  result status = g ? SUCCESS : INVALID_VALUE;
  for (const work *item = g ? g->items : NULL; item && !status; item = item->next)
    status = submit(s, item);
  return status;
}

EXPORT(cuGraphDestroy, (graph * g)) {
  if (!g)
    return INVALID_VALUE;
  free_work(g->items);
  free(g);
  return SUCCESS;
}

EXPORT(cuGraphExecDestroy, (graph * g)) {
  return cuGraphDestroy(g);
}

EXPORT(cuEventCreate, (timer * *out, unsigned flags)) {
  LOCK_DRIVER;
  result status = check_context();
  if (status)
    return status;
  *out = must_allocate(sizeof **out);
  (*out)->timed = !(flags & DISABLE_TIMING);
  return SUCCESS;
}

EXPORT(cuEventDestroy_v2, (timer * t)) {
  result status = t ? SUCCESS : INVALID_HANDLE;
  free(t);
  return status;
}

/* The time is the host's: it says how long simulating took, and nothing about a GPU. */
EXPORT(cuEventRecord, (timer * t, stream *s)) {
  LOCK_DRIVER;
  result status = t ? check_stream(s) : INVALID_HANDLE;
  if (status)
    return status;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  t->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
  t->recorded = is_default(s) || !s->capturing;
  return SUCCESS;
}

EXPORT(cuEventSynchronize, (const timer *t)) {
  LOCK_DRIVER;
  if (!t)
    return INVALID_HANDLE;
  return current_context() && current_context()->failure ? LAUNCH_FAILED : check_not_capturing();
}

EXPORT(cuEventElapsedTime, (float *milliseconds, const timer *start, const timer *end)) {
  if (!start || !end || !start->timed || !end->timed || !start->recorded || !end->recorded)
    return INVALID_HANDLE;
  *milliseconds = (float)(end->milliseconds - start->milliseconds);
  return SUCCESS;
}
