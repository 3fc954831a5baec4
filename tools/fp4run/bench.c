/* fp4run bench: a table of times for suites and shapes. */
#include "commands.h"
#include "measure.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define COMPOSED "composed" /* the layer that any device has */

typedef struct row {
  char kernel[160];
  const char *forced; /* NULL for the library's choice */
  measurement plain;
  double overlapped; /* seconds with FP4_CONSTANT_WEIGHTS; NaN where not measured */
  double spread;     /* by which the slowest round exceeds the fastest */
  double plain_rounds[MOST_ROUNDS], overlapped_rounds[MOST_ROUNDS];
  int rounds;
  verdict result;
} row;

/* Sums of logarithms over a suite's cases; NaN once a case lacks the figure. */
typedef struct means {
  double chosen, overlapped, best;
  int cases;
} means;

typedef struct bench {
  const options *given;
  testbed bed;
  row *rows; /* room for every kernel, a composed layer and the library's choice */
  size_t row_count;
  bool failed, has_printed;
} bench;

static bool compares_kernels(const options *given) {
  return given->all_kernels || given->kernel;
}

static row *add_row(bench *state, const char *kernel, const char *forced) {
  row *added = &state->rows[state->row_count++];
  *added = (row){.forced = forced, .plain.seconds = NAN, .overlapped = NAN, .spread = NAN};
  snprintf(added->kernel, sizeof added->kernel, "%s", kernel);
  return added;
}

static void offer_row(bench *state, workload *work, const char *name, const char *choice) {
  const char *wanted = state->given->kernel;
  if ((!wanted || strstr(name, wanted)) && strcmp(name, choice) != 0 && workload_choose(work, name, 0) == FP4_OK)
    add_row(state, work->kernel, name);
}

static void list_rows(bench *state, workload *work) {
  const char *wanted = state->given->kernel ? state->given->kernel : "";
  char choice[sizeof work->kernel] = "";
  state->row_count = 0;
  if (workload_choose(work, NULL, 0) != FP4_OK) {
    count_wrong(&add_row(state, "none", NULL)->result, "%s", work->on->error.message);
  } else if (strstr(work->kernel, wanted)) {
    memcpy(choice, work->kernel, sizeof choice);
    add_row(state, work->kernel, NULL);
  }
  const char *name;
  for (size_t i = 0; compares_kernels(state->given) && (name = fp4_kernel_name(work->on->handle, i)); i++)
    offer_row(state, work, name, choice);
  if (compares_kernels(state->given) && is_one_call_layer(work->of))
    offer_row(state, work, COMPOSED, choice);
}

static void time_row(bench *state, workload *work, row *next) {
  char activity[256];
  snprintf(activity, sizeof activity, "%s with %s", work->of->shape, next->kernel);
  work->on->activity = activity;
  require(work->on, workload_choose(work, next->forced, 0));
  next->plain = measure(&state->bed, work, &next->result);
  next->overlapped = NAN;
  if (state->bed.effort != EFFORT_ONCE && !state->given->no_overlap && !next->result.wrong) {
    require(work->on, workload_choose(work, next->forced, FP4_CONSTANT_WEIGHTS));
    next->overlapped = measure(&state->bed, work, &next->result).seconds;
  }
  work->on->activity = NULL;
  next->plain_rounds[next->rounds] = next->plain.seconds;
  next->overlapped_rounds[next->rounds++] = next->overlapped;
}

/* A row that went wrong keeps the figures of that round. */
static void take_medians(row *next) {
  if (next->result.wrong)
    return;
  next->plain.seconds = sort_for_median(next->plain_rounds, next->rounds);
  next->overlapped = sort_for_median(next->overlapped_rounds, next->rounds);
  next->spread = next->plain_rounds[next->rounds - 1] / next->plain_rounds[0] - 1;
}

static int by_time(const void *left, const void *right) {
  double first = fmin(((const row *)left)->plain.seconds, INFINITY); /* NaN goes last */
  double second = fmin(((const row *)right)->plain.seconds, INFINITY);
  return (first > second) - (first < second);
}

/* The rows take turns, so that a change in the card's clock falls on all alike. */
static void measure_case(bench *state, workload *work) {
  list_rows(state, work);
  for (int64_t round = 0; round < state->given->rounds; round++)
    for (row *next = state->rows; next < state->rows + state->row_count; next++)
      if (!next->result.wrong)
        time_row(state, work, next);
  for (row *next = state->rows; next < state->rows + state->row_count; next++) {
    take_medians(next);
    state->failed |= next->result.wrong > 0;
  }
  qsort(state->rows, state->row_count, sizeof *state->rows, by_time);
}

static void print_figure(int width, int decimals, double value) {
  if (isfinite(value))
    printf(" %*.*f", width, decimals, value);
  else
    printf(" %*s", width, "-");
}

static void print_row(const bench *state, const workload *work, const row *next) {
  printf("%-20s", work->of->shape);
  print_figure(10, 2, next->plain.seconds * 1e6);
  print_figure(10, 2, next->overlapped * 1e6);
  print_figure(8, 1, work->operations / next->plain.seconds / 1e12);
  print_figure(6, 0, work->bytes / next->plain.seconds / 1e9);
  printf(" %c%s", !next->forced && compares_kernels(state->given) ? '*' : ' ', next->kernel);
  if (next->rounds > 1 && !next->result.wrong)
    printf("  spread %.1f%%", 100 * next->spread);
  if (next->result.checked && next->result.wrong)
    printf("  MISMATCH in %" PRId64 " of %" PRId64, next->result.wrong, next->result.checked);
  if (next->result.wrong)
    printf("%s: %s", next->result.checked ? "" : "  FAILED", next->result.first);
  putchar('\n');
}

static void print_row_json(bench *state, const workload *work, const row *next) {
  printf("%s\n  {", state->has_printed ? "," : "");
  state->has_printed = true;
  print_json_text("case", work->of->shape, ", ");
  for (int64_t i = 0; i < work->of->groups; i++)
    printf("%s%" PRId64, i ? ", " : "\"m\": [", work->of->m[i]);
  printf("], ");
  print_json_text("kernel", next->kernel, ", ");
  printf("\"chosen\": %s, ", next->forced ? "false" : "true");
  print_json_number("us", next->plain.seconds * 1e6, ", ");
  print_json_number("overlapped_us", next->overlapped * 1e6, ", ");
  print_json_number("tflop_per_s", work->operations / next->plain.seconds / 1e12, ", ");
  print_json_number("gb_per_s", work->bytes / next->plain.seconds / 1e9, ", ");
  print_json_count("calls", next->plain.calls, ", ");
  print_json_count("replays", next->plain.replays, ", ");
  print_json_count("rounds", next->rounds, ", ");
  print_json_number("spread", next->spread, ", ");
  print_json_count("checked", next->result.checked, ", ");
  print_json_text("fault", next->result.wrong ? next->result.first : NULL, "}");
}

/* A wrong result has no time. */
static void add_to_means(const bench *state, means *sums) {
  double chosen = NAN;
  double overlapped = NAN;
  double best = NAN;
  for (const row *next = state->rows; next < state->rows + state->row_count; next++) {
    if (next->result.wrong)
      continue;
    best = fmin(best, next->plain.seconds);
    chosen = next->forced ? chosen : next->plain.seconds;
    overlapped = next->forced ? overlapped : next->overlapped;
  }
  *sums =
      (means){sums->chosen + log(chosen), sums->overlapped + log(overlapped), sums->best + log(best), sums->cases + 1};
}

static void print_means(const bench *state, const means *sums) {
  double chosen = 1e6 * exp(sums->chosen / sums->cases);
  double overlapped = 1e6 * exp(sums->overlapped / sums->cases);
  double best = 1e6 * exp(sums->best / sums->cases);
  if (state->given->json) {
    printf("],\n  ");
    print_json_number("geomean_us", chosen, ", ");
    print_json_number("geomean_overlapped_us", overlapped, ", ");
    print_json_number("geomean_best_us", best, "}");
  } else if (sums->cases > 1) {
    printf("%-20s", "geometric mean");
    print_figure(10, 2, chosen);
    print_figure(10, 2, overlapped);
    if (compares_kernels(state->given) && isfinite(best))
      printf("  with each case's fastest kernel: %.2f", best);
    putchar('\n');
  }
}

static void run_case(bench *state, const spec *of, means *sums) {
  workload work = testbed_workload(&state->bed, of);
  measure_case(state, &work);
  for (size_t i = 0; i < state->row_count; i++) {
    if (state->given->json)
      print_row_json(state, &work, &state->rows[i]);
    else
      print_row(state, &work, &state->rows[i]);
  }
  if (state->row_count == 0 && !state->given->json)
    printf("%-20s no such kernel takes this case\n", of->shape);
  add_to_means(state, sums);
  workload_free(&work);
}

static void run_suite(bench *state, const char *name, spec_list cases, bool is_first) {
  if (state->given->json) {
    printf("%s\n {", is_first ? "" : ",");
    print_json_text("suite", name, ", \"cases\": [");
  } else {
    printf("\n%s\n", name);
  }
  state->has_printed = false;
  means sums = {0};
  for (size_t i = 0; i < cases.count; i++)
    run_case(state, &cases.items[i], &sums);
  print_means(state, &sums);
}

static size_t count_kernels(const device *on, const char *wanted) {
  size_t count = 0;
  bool found = !wanted || strstr(COMPOSED, wanted);
  for (const char *name; (name = fp4_kernel_name(on->handle, count)); count++)
    found = found || strstr(name, wanted);
  if (!found)
    die("no kernel's name holds '%.100s'; `fp4run info` lists them", wanted);
  return count;
}

static void print_heading(const bench *state) {
  if (state->given->json) {
    putchar('{');
    print_device_json(state->bed.on);
    printf(", \"suites\": [");
    return;
  }
  print_device(state->bed.on);
  if (state->bed.effort != EFFORT_FULL)
    puts("These times come from a single run on warm caches.");
  printf("%-20s %10s %10s %8s %6s  kernel\n", "M,N,K", "us", "overlapped", "TFLOP/s", "GB/s");
}

int bench_command(const options *given) {
  static const char *const usual[] = {"dual", "gemm", "grouped", "mxq", "decode", "moe"};
  const char *const *names = given->argument_count ? (const char *const *)given->arguments : usual;
  size_t count = given->argument_count ? (size_t)given->argument_count : COUNT(usual);
  fp4_layout layout = given->layout ? word_value(layout_words, given->layout, "layout", die_of_usage) : FP4_LINEAR;
  spec_list *suites = allocate(count, sizeof *suites);
  for (size_t i = 0; i < count; i++)
    suites[i] = specs_from(names[i], layout);

  effort timed = given->quick ? EFFORT_QUICK : EFFORT_FULL;
  bench state = {.given = given, .bed = testbed_open(&given->device, given->once ? EFFORT_ONCE : timed)};
  state.rows = allocate(count_kernels(state.bed.on, given->kernel) + 2, sizeof *state.rows);
  print_heading(&state);
  for (size_t i = 0; i < count; i++) {
    run_suite(&state, names[i], suites[i], i == 0);
    free(suites[i].items);
  }
  if (given->json)
    puts("]}");
  testbed_close(&state.bed);
  free(state.rows);
  free(suites);
  if (state.failed)
    fputs("fp4run: some cases failed or gave wrong results\n", stderr);
  return state.failed;
}
