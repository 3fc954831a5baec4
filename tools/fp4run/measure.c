#include "measure.h"

#include <math.h>
#include <stdlib.h>
#include <threads.h>

#define LEAST_ROTATED_BYTES 200e6
#define MOST_ROTATED_BYTES 1e9
#define MOST_ROTATED_ROWS 256
#define LEAST_CALLS 16
#define WARM_REPLAYS 3
#define TIMED_REPLAYS 9
/* A slower call gets a shorter burst: a card under long load lowers its clock. */
#define SLOW_CALL 400e-6
#define SLOW_WARM_REPLAYS 1
#define SLOW_TIMED_REPLAYS 3
/* The card rests this many times as long as it worked, so that a case does not inherit a lowered clock. */
#define REST_PER_WORK 4

testbed testbed_open(const fp4_device_desc *desc, effort wanted) {
  device *on = device_open(desc);
  testbed bed = {.on = on, .operands = {.on = on}, .judge = verifier_open(on, 3, 6, 24), .effort = wanted};
  if (wanted == EFFORT_FULL && on->info.backend == FP4_CPU)
    bed.effort = EFFORT_ONCE;
  if (bed.effort != EFFORT_ONCE)
    require(on, fp4_stream_create(on->handle, &on->stream, &on->error));
  return bed;
}

void testbed_close(testbed *bed) {
  verifier_close(&bed->judge);
  device_close(bed->on);
}

/* A kernel that marks most of its weights to leave L2 first lets the others stay, even through 200 MB. That shows where
 * few rows meet each weight; with many, a longer round would only lower the clock. */
static double rotated_bytes(const spec *of) {
  int64_t rows = 0;
  for (int64_t i = 0; i < of->groups; i++)
    rows += of->m[i] * of->top;
  const double rows_each = (double)rows / (double)larger(of->groups, of->experts);
  return fmax(MOST_ROTATED_BYTES * fmin(MOST_ROTATED_ROWS / rows_each, 1), LEAST_ROTATED_BYTES);
}

workload testbed_workload(testbed *bed, const spec *of) {
  return workload_make(&bed->operands, of, bed->effort == EFFORT_FULL ? rotated_bytes(of) : 0);
}

/* Calls that go round the turns and end with the last. */
typedef struct burst {
  const workload *work;
  int64_t calls;
  void *graph;
} burst;

static fp4_status enqueue_burst(void *user, fp4_error *error) {
  const burst *run = user;
  if (run->graph)
    return fp4_graph_replay(run->work->on->handle, run->graph, run->work->on->stream, error);
  int64_t turns = run->work->turn_count;
  fp4_status status = FP4_OK;
  for (int64_t left = run->calls; status == FP4_OK && left > 0; left--)
    status = workload_enqueue(run->work, turns - 1 - (left - 1) % turns);
  return status;
}

static fp4_status time_burst(burst *run, double *seconds) {
  device *on = run->work->on;
  return fp4_time(on->handle, enqueue_burst, run, on->stream, seconds, &on->error);
}

static int ascending(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

double sort_for_median(double *seconds, int count) {
  qsort(seconds, (size_t)count, sizeof *seconds, ascending);
  return seconds[count / 2];
}

static void rest_after(const double *seconds, int count) {
  double rest = 0;
  for (int i = 0; i < count; i++)
    rest += REST_PER_WORK * seconds[i];
  (void)thrd_sleep(&(struct timespec){.tv_sec = (time_t)rest, .tv_nsec = (long)(fmod(rest, 1) * 1e9)}, NULL);
}

static measurement replay(const testbed *bed, const workload *work, int64_t calls, int warm, int timed) {
  burst run = {.work = work, .calls = calls};
  device *on = bed->on;
  if (on->stream)
    require(on, fp4_graph_capture(on->handle, enqueue_burst, &run, on->stream, &run.graph, &on->error));
  double seconds[WARM_REPLAYS + TIMED_REPLAYS];
  for (int i = 0; i < warm + timed; i++)
    require(on, time_burst(&run, &seconds[i]));
  require(on, fp4_graph_free(on->handle, run.graph, &on->error));
  if (bed->effort == EFFORT_FULL)
    rest_after(seconds, warm + timed);
  return (measurement){sort_for_median(seconds + warm, timed) / (double)calls, calls, timed};
}

static int64_t whole_rounds(const workload *work, int64_t calls) {
  return (calls + work->turn_count - 1) / work->turn_count * work->turn_count;
}

static void poison_outputs(const testbed *bed, const workload *work) {
  for (int i = 0; !is_one_call_layer(work->of) && i < work->product_count; i++)
    poison_product(&bed->judge, &last_turn(work)->products[i]);
  if (work->of->layer)
    poison_sum(&bed->judge, &last_turn(work)->sum);
}

static void verify_outputs(const testbed *bed, const workload *work, verdict *result) {
  const turn *last = last_turn(work);
  if (is_one_call_layer(work->of)) {
    verify_layer(&bed->judge, &last->layer, router_of(last), result);
    return;
  }
  if (work->of->experts)
    verify_route(&bed->judge, &last->route, result);
  for (int i = 0; i < work->product_count; i++)
    verify_product(&bed->judge, &last->products[i], result);
  if (work->of->layer)
    verify_sum(&bed->judge, &last->sum, result);
}

static measurement measure_burst(const testbed *bed, const workload *work, double one_call) {
  if (bed->effort == EFFORT_FULL && one_call > SLOW_CALL) /* a first call may also have loaded its kernel */
    require(bed->on, time_burst(&(burst){.work = work, .calls = 1}, &one_call));
  poison_outputs(bed, work);
  if (bed->effort == EFFORT_QUICK)
    return replay(bed, work, 2, 0, 1);
  if (one_call <= SLOW_CALL)
    return replay(bed, work, whole_rounds(work, LEAST_CALLS), WARM_REPLAYS, TIMED_REPLAYS);
  int64_t calls = (int64_t)ceil(LEAST_CALLS * SLOW_CALL / one_call);
  return replay(bed, work, whole_rounds(work, calls), SLOW_WARM_REPLAYS, SLOW_TIMED_REPLAYS);
}

measurement measure(testbed *bed, const workload *work, verdict *result) {
  measurement taken = {.calls = 1, .replays = 1};
  if (bed->effort == EFFORT_ONCE)
    poison_outputs(bed, work);
  if (time_burst(&(burst){.work = work, .calls = 1}, &taken.seconds) != FP4_OK) {
    count_wrong(result, "%s", bed->on->error.message);
    require(bed->on, fp4_wait(bed->on->handle, bed->on->stream, &bed->on->error)); /* is the device still there? */
    return (measurement){.seconds = NAN};
  }
  if (bed->effort != EFFORT_ONCE)
    taken = measure_burst(bed, work, taken.seconds);
  verify_outputs(bed, work, result);
  return taken;
}
