/* A survey has thousands of tilings, so each gets a few milliseconds. One plain call finds the hopeless. The others
 * become graphs, which take turns: a warm replay and a timed one. The card rests as long as it works, since under long
 * load it lowers its clock. */
#include "stopwatch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

#define ROTATED_BYTES 200e6
#define MOST_OPERATIONS 6e11 /* in a graph: where arithmetic sets the time, fewer weights rotate */
#define ROUNDS 3
#define LEAST_REST 1e-3 /* seconds; shorter ones add up first */
#define CLOSE 1.15      /* only a tiling that starts this near the best gets further rounds */
#define HOPELESS 1.6
#define LAUNCH_MICROSECONDS 80  /* at most, by which a plain call looks slower */
#define HICCUP_MICROSECONDS 500 /* a plain call under this may have lost by chance, and gets a second try */

typedef struct entrant {
  testbed *bed;
  const workload *work;
  double *rested_at; /* when the card will have rested from all its work so far */
  int64_t turn;      /* for a plain call */
  void *graph;
  double times[ROUNDS];
  int rounds;
} entrant;

static fp4_cuda_state *state_of(const device *on) {
  return (fp4_cuda_state *)on->handle->state;
}

testbed stopwatch_open(const fp4_device_desc *desc, survey *all) {
  if (desc->backend != FP4_CUDA)
    die("only NVIDIA GPUs have costs to refit");
  testbed bed = testbed_open(desc, EFFORT_FULL);
  bed.judge.parts = 1;
  bed.judge.rows = 2;
  bed.judge.columns = 4;
  memcpy(all->gpu_name, bed.on->info.name, sizeof all->gpu_name);
  memcpy(all->target, bed.on->info.target, sizeof all->target);
  all->gpu = state_of(bed.on)->gpu;
  all->modules = state_of(bed.on)->target->modules;
  return bed;
}

static fp4_status enqueue(void *user, fp4_error *error) {
  const entrant *one = user;
  const device *on = one->bed->on;
  if (!one->graph)
    return workload_enqueue(one->work, one->turn);
  return fp4_graph_replay(on->handle, one->graph, on->stream, error);
}

/* In microseconds a call. The warm replay also hides the timed one's launch. */
static double take_time(entrant *one) {
  device *on = one->bed->on;
  double seconds = 0;
  const double rest = *one->rested_at - seconds_now();
  if (rest > LEAST_REST)
    (void)thrd_sleep(&(struct timespec){.tv_nsec = (long)(fmin(rest, 0.5) * 1e9)}, NULL);
  const double start = fmax(*one->rested_at, seconds_now());
  if (one->graph)
    require(on, enqueue(one, &on->error));
  require(on, fp4_time(on->handle, enqueue, one, on->stream, &seconds, &on->error));
  *one->rested_at = start + 2 * seconds * (one->graph ? 2 : 1);
  return 1e6 * seconds / (one->graph ? (double)one->work->turn_count : 1);
}

static fp4_status enqueue_every_turn(void *user, fp4_error *error) {
  (void)error; /* it is the device's own */
  const workload *work = ((const entrant *)user)->work;
  fp4_status status = FP4_OK;
  for (int64_t index = 0; status == FP4_OK && index < work->turn_count; index++)
    status = workload_enqueue(work, index);
  return status;
}

static void capture(entrant *one) {
  device *on = one->bed->on;
  require(on, fp4_graph_capture(on->handle, enqueue_every_turn, one, on->stream, &one->graph, &on->error));
}

/* Its first timing, whose result is checked. */
static void enter(entrant *one, double best) {
  const product *last = last_turn(one->work)->products;
  verdict result = {0};
  const double hopeless = HOPELESS * best + LAUNCH_MICROSECONDS;
  one->times[one->rounds++] = take_time(one);
  if (one->times[0] > hopeless && one->times[0] < HICCUP_MICROSECONDS)
    one->times[0] = fmin(one->times[0], take_time(one));
  if (one->times[0] > hopeless)
    return;
  capture(one);
  poison_product(&one->bed->judge, last);
  one->times[0] = take_time(one);
  verify_product(&one->bed->judge, last, &result);
  if (result.wrong)
    die("%s: %s", one->bed->on->activity, result.first);
}

static double rotated_bytes(const spec *of) {
  const double rows = (double)(of->m[0] * of->top);
  const double rows_on_each = fmax(rows / (double)larger(of->experts, 1), 1);
  return fmin(ROTATED_BYTES, MOST_OPERATIONS / (4 * rows_on_each)); /* a byte holds two weights */
}

void stopwatch_time(void *user, const survey *all, shape *of, int first) {
  testbed *bed = user;
  const spec wanted = spec_of(of->text);
  workload work = workload_make(&bed->operands, &wanted, rotated_bytes(&wanted));
  tiling *tilings = of->tilings + first;
  const int count = of->count - first;
  entrant *entrants = allocate((size_t)count, sizeof *entrants);
  double best = first ? fastest_tiling(of, NULL)->microseconds : INFINITY;
  double rested_at = 0;
  char activity[256];
  bed->on->activity = activity;
  /* The graphs share one workspace, so it must have its last size before the first is captured. */
  for (int capturing = 0; capturing < 2; capturing++)
    for (int i = 0; i < count; i++) {
      const char *name = kernel_name(all, &tilings[i].picked);
      snprintf(activity, sizeof activity, "%s with %s", of->text, name);
      state_of(bed->on)->gpu.costs = &tilings[i].cause.named;
      require(bed->on, workload_choose(&work, tilings[i].is_named ? name : NULL, 0));
      if (strcmp(work.kernel, name) != 0)
        die("%s: the call would run %s", activity, work.kernel);
      if (!capturing)
        continue;
      entrants[i] = (entrant){bed, &work, &rested_at, .turn = i % work.turn_count};
      enter(&entrants[i], best);
      best = fmin(best, entrants[i].times[0]);
    }
  state_of(bed->on)->gpu.costs = all->gpu.costs;
  bed->on->activity = of->text;
  for (int round = 1; round < ROUNDS; round++)
    for (entrant *next = entrants; next < entrants + count; next++)
      if (next->graph && next->times[0] <= CLOSE * best)
        next->times[next->rounds++] = take_time(next);
  for (int i = 0; i < count; i++) {
    tilings[i].microseconds = (float)sort_for_median(entrants[i].times, entrants[i].rounds);
    require(bed->on, fp4_graph_free(bed->on->handle, entrants[i].graph, &bed->on->error));
  }
  bed->on->activity = NULL;
  free(entrants);
  workload_free(&work);
}
