/* Chooses the cases, runs them and reports. */
#define _POSIX_C_SOURCE 200809L
#include "options.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHOOSER "default"
#define MAX_FAILURES_PER_KERNEL 3
/* How many declined cases show that a kernel does not take an operation; and, if it took none, before giving up. */
#define QUICK_DRAWS 3000
#define THOROUGH_DRAWS 200000

typedef struct tally {
  int passed[OP_COUNT];
  int total, failed;
} tally;

static const char *program;
static options chosen;

/* The case in progress, for whatever ends the program during it: a simulator's verdict, a fault or a time limit. */
static struct {
  uint64_t seed;
  const trial *test;
  case_printer *print;
  const void *details;
  char repeat_line[1024];
} current;

static void report_current(const char *fault) {
  const trial *test = current.test;
  printf("FAIL %s, %s: %s\n", test->kernel ? test->kernel : CHOOSER, operation_names[test->op], fault);
  current.print(test, current.details);
  fputs(current.repeat_line, stdout);
}

static void report_at_exit(void) {
  if (current.test)
    report_current("the program ended during this case");
}

static void report_signal(int number) {
  if (current.test && write(STDOUT_FILENO, current.repeat_line, strlen(current.repeat_line)) < 0)
    _exit(EXIT_FAILURE);
  signal(number, SIG_DFL);
  raise(number);
}

void announce(const trial *test, case_printer *print, const void *details) {
  const case_limits *limits = test->limits;
  char shape[160] = "";
  if (limits->shape[1])
    snprintf(shape, sizeof shape, " --shape %" PRId64 ",%" PRId64 ",%" PRId64, limits->shape[0], limits->shape[1],
             limits->shape[2]);
  if (limits->experts)
    snprintf(shape + strlen(shape), sizeof shape / 2, " --experts %" PRId64 ",%" PRId64, limits->experts,
             limits->top_k);
  if (chosen.sm_count)
    snprintf(shape + strlen(shape), sizeof shape / 8, " --sms %d", chosen.sm_count);
  snprintf(current.repeat_line, sizeof current.repeat_line,
           "  repeat: %s --device %s --kernel %s --op %s --max-work %" PRId64
           "%s%s%s --align %s --repeat %d --case 0x%" PRIx64 "\n",
           program, chosen.device, test->kernel ? test->kernel : CHOOSER, operation_names[test->op], limits->max_work,
           shape, chosen.busy ? " --busy" : "", limits->invariant ? " --invariant" : "", alignment_names[limits->align],
           limits->repeat, current.seed);
  current.test = test;
  current.print = print;
  current.details = details;
  if (chosen.verbose || chosen.one_case) {
    fputs(current.repeat_line, stdout);
    print(test, details);
  }
}

void run_on_device(const trial *test, case_call *call, const void *details) {
  arena_upload(&test->memory);
  MUST(call(test, details, SIDE_DEVICE, &error));
  MUST(fp4_wait(test->memory.device, NULL, &error));
  arena_download(&test->memory);
}

bool repeats_agree(trial *test, case_call *call, const void *details) {
  for (int run = 2; run <= test->limits->repeat; run++) {
    char difference[FAULT_SIZE];
    arena_reset_outputs(&test->memory);
    stir_neighbour();
    MUST(call(test, details, SIDE_DEVICE, &error));
    if (!arena_outputs_repeat(&test->memory, difference)) {
      snprintf(test->fault, FAULT_SIZE, "run %d differs from the first: %.300s", run, difference);
      return false;
    }
  }
  return true;
}

static outcome run_case(trial *test, uint64_t seed) {
  current.seed = seed;
  test->random = (generator){seed};
  test->align = test->limits->align;
  if (test->align == ALIGN_ANY)
    test->align = (alignment)random_between(&test->random, ALIGN_DENSE, ALIGN_ODD);
  test->slice_turn = WHOLE_CASE;
  outcome (*run)(trial *) = test->op == OP_LAYER ? run_layer_case : run_utility_case;
  outcome result = test->op < PRODUCT_OP_COUNT ? run_product_case(test) : run(test);
  if (result == OUTCOME_FAILED)
    report_current(test->fault);
  current.test = NULL;
  arena_destroy(&test->memory);
  return result;
}

/* Draws until the kernel takes a case, and says whether it did. */
static bool run_accepted_case(trial *test, generator *seeds, int draws, tally *counts) {
  for (int draw = 0; draw < draws; draw++) {
    outcome result = run_case(test, chosen.one_case ? chosen.case_seed : random_bits(seeds));
    if (result == OUTCOME_DECLINED)
      continue;
    counts->total++;
    counts->passed[test->op] += result == OUTCOME_PASSED;
    counts->failed += result == OUTCOME_FAILED;
    return true;
  }
  return false;
}

/* A kernel's cases depend on its name, and not on which other kernels run. */
static generator seeds_for(const char *name) {
  generator seeds = {chosen.seed};
  for (; *name; name++)
    seeds.state = random_bits(&seeds) + (unsigned char)*name;
  return seeds;
}

/* Takes turns among the operations that the kernel accepts. */
static void run_turns(trial *test, unsigned ops, int cases, int draws, tally *counts) {
  generator seeds = seeds_for(test->kernel ? test->kernel : CHOOSER);
  int turn = (int)random_between(&seeds, 0, PRODUCT_OP_COUNT - 1);
  while (ops && counts->total < cases && counts->failed < MAX_FAILURES_PER_KERNEL) {
    test->op = (operation)(turn++ % OP_COUNT);
    if (ops >> test->op & 1 && !run_accepted_case(test, &seeds, draws, counts))
      ops &= ~(1U << test->op);
  }
}

static void print_tally(const char *name, const tally *counts) {
  printf("%-4s %-44s", counts->failed ? "FAIL" : "ok", name);
  for (int op = 0; op < OP_COUNT; op++)
    if (counts->passed[op])
      printf(" %s %d", operation_names[op], counts->passed[op]);
  puts(counts->total ? "" : " took none of the cases drawn");
}

static tally run_kernel(trial *test, const char *name) {
  const unsigned product_ops = (1U << PRODUCT_OP_COUNT) - 1;
  tally counts = {0};
  test->kernel = strcmp(name, CHOOSER) == 0 ? NULL : name;
  const unsigned named_ops = chosen.ops == 1U << OP_LAYER ? chosen.ops : chosen.ops & product_ops;
  unsigned ops = test->kernel ? named_ops : chosen.ops;
  if (!ops)
    return counts;
  int cases = test->kernel ? chosen.cases : chosen.cases * __builtin_popcount(ops);
  run_turns(test, ops, chosen.one_case ? 1 : cases, chosen.one_case ? 1 : QUICK_DRAWS, &counts);
  bool narrowed = ops != product_ops || chosen.one_case || chosen.limits.shape[1] || chosen.limits.align;
  if (counts.total == 0 && !narrowed) {
    run_turns(test, ops, cases, THOROUGH_DRAWS, &counts);
    counts.failed += counts.total == 0;
  }
  print_tally(name, &counts);
  return counts;
}

/* The device's kernels, with the chooser before them. */
static const char *name_at(const fp4_device *device, size_t index) {
  return index ? fp4_kernel_name(device, index - 1) : CHOOSER;
}

static bool is_selected(const fp4_device *device, const char *name) {
  if (!chosen.kernel)
    return true;
  for (size_t index = 0; name_at(device, index); index++)
    if (strcmp(name_at(device, index), chosen.kernel) == 0)
      return strcmp(name, chosen.kernel) == 0;
  return strstr(name, chosen.kernel) != NULL;
}

static int run_kernels(trial *test) {
  const fp4_device *device = test->memory.device;
  int total = 0;
  int failed = 0;
  int selected = 0;
  for (size_t index = 0; name_at(device, index); index++) {
    const char *name = name_at(device, index);
    if (!is_selected(device, name) || selected++ % chosen.shard_count != chosen.shard)
      continue;
    tally counts = run_kernel(test, name);
    total += counts.total;
    failed += counts.failed;
  }
  if (!selected)
    die("harness: no kernel's name holds '%s'; --list prints them", chosen.kernel);
  printf("%d cases, %d failed\n", total, failed);
  return failed || (!total && chosen.shard < selected) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int list_kernels(const fp4_device *device) {
  for (size_t index = 0; fp4_kernel_name(device, index); index++)
    puts(fp4_kernel_name(device, index));
  return EXIT_SUCCESS;
}

int main(int count, char **arguments) {
  static trial test;
  program = arguments[0];
  chosen = parse_options(count, arguments);
  setvbuf(stdout, NULL, _IOLBF, 0);
  atexit(report_at_exit);
  const int fatal_signals[] = {SIGABRT, SIGINT, SIGTERM};
  for (int i = 0; i < COUNT_OF(fatal_signals); i++)
    signal(fatal_signals[i], report_signal);

  test.limits = &chosen.limits;
  test.cpu = open_device("cpu");
  test.memory.device = chosen.sm_count ? open_on_few_sms(chosen.sm_count) : open_device(chosen.device);
  if (chosen.busy)
    start_neighbour(test.memory.device);
  int status = chosen.list ? list_kernels(test.memory.device) : run_kernels(&test);
  stop_neighbour();
  close_device(test.memory.device);
  close_device(test.cpu);
  return status;
}
