#include "files.h"
#include "stopwatch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define WORST_SHOWN 12
#define SHAPES_PER_NOTE 50

static const char usage[] =
    "usage: refit COSTS.def [OPTION VALUE]...\n"
    "Times every kernel on shapes of published models, fits the choosers' costs to three quarters of the layers,\n"
    "reports the time that the choice loses on the others, and writes the costs.\n"
    "  --shapes N     how many to draw; default 1000\n"
    "  --seconds N    draws no more after this long; fitting follows\n"
    "  --seed N       draws others\n"
    "  --kernel TEXT  only kernels whose name holds TEXT compete, such as portable_\n"
    "  --device NAME  cuda[:N]\n"
    "  --save FILE    keeps the times\n"
    "  --load FILE    fits to kept times, with no GPU\n";

enum { SHAPES, SECONDS, SEED, KERNEL, DEVICE, SAVE, LOAD, OPTION_COUNT };
static const word option_words[] = {
    {"--shapes", SHAPES}, {"--seconds", SECONDS}, {"--seed", SEED}, {"--kernel", KERNEL},
    {"--device", DEVICE}, {"--save", SAVE},       {"--load", LOAD}, {NULL, 0}};

/* A file is written under another name first, so that a failure leaves the old one. */
typedef struct output {
  const char *path;
  char partial[4096];
  FILE *file;
} output;

static FILE *open_file(const char *path, const char *mode) {
  FILE *file = fopen(path, mode);
  if (!file)
    die("%s: %s", path, strerror(errno));
  return file;
}

static output begin_output(const char *path) {
  output out = {.path = path};
  snprintf(out.partial, sizeof out.partial, "%s.partial", path);
  out.file = open_file(out.partial, "w");
  return out;
}

static void end_output(const output *out) {
  const bool failed = ferror(out->file);
  if (fclose(out->file) || failed || rename(out->partial, out->path))
    die("%s: %s", out->path, strerror(errno));
}

/* Before any GPU time is spent. */
static void try_output(const char *path) {
  const output out = begin_output(path);
  fclose(out.file);
  remove(out.partial);
}

static void note_progress(const survey *all, const char *stage, double start, const char *save) {
  int tilings = 0;
  for (int i = 0; i < all->count; i++)
    tilings += all->shapes[i].count;
  fprintf(stderr, "%5.1f s: %s; %d tilings of %d shapes have times\n", seconds_now() - start, stage, tilings,
          all->count);
  if (!tilings)
    die("no kernel%s%s takes any of the shapes", all->only ? " whose name holds " : "", all->only ? all->only : "");
  if (save) {
    const output out = begin_output(save);
    write_times(out.file, all);
    end_output(&out);
  }
}

static void print_score(const char *label, score of) {
  printf("%-20s %6d %7d %8.2f%% %9.1f%% %13.1f%%\n", label, of.shapes, of.untimed, 100 * of.mean_loss,
         100 * of.worst_loss, 100 * of.mean_error);
}

static void print_worst(const survey *all, const costs *under) {
  double *losses = allocate((size_t)all->count, sizeof *losses);
  for (int i = 0; i < all->count; i++)
    losses[i] = loss_on(all, &all->shapes[i], under);
  for (int shown = 0; shown < WORST_SHOWN; shown++) {
    int worst = 0;
    for (int i = 0; i < all->count; i++)
      worst = losses[i] > losses[worst] ? i : worst;
    const shape *of = &all->shapes[worst];
    pick chosen;
    if (losses[worst] <= 0 || !pick_kernel(all, of, under, &chosen))
      break;
    const tiling *best = fastest_tiling(of, NULL);
    printf("%5.1f%% on %s%s: %s, where %s takes %.2f us\n", 100 * losses[worst], of->text,
           of->is_held_out ? " (held out)" : "", kernel_name(all, &chosen),
           best == fastest_tiling(of, &chosen) ? "another tiling" : kernel_name(all, &best->picked),
           best->microseconds);
    losses[worst] = 0;
  }
  free(losses);
}

static void report(const survey *all, const costs *old, const costs *new) {
  printf("%-20s %6s %7s %9s %10s %14s\n", "", "shapes", "untimed", "mean loss", "worst loss", "estimate error");
  print_score("fitted, old costs", score_of(all, old, false));
  print_score("fitted, new costs", score_of(all, new, false));
  print_score("held out, old costs", score_of(all, old, true));
  print_score("held out, new costs", score_of(all, new, true));
  if (score_of(all, new, true).mean_loss > score_of(all, old, true).mean_loss)
    puts("The old costs choose better on the held-out shapes: keep them, or draw more shapes.");
  puts("\nThe new costs' largest losses:");
  print_worst(all, new);
}

static fitted measure_and_fit(survey *all, const char *const *given) {
  const double start = seconds_now();
  const int count = (int)whole_number(given[SHAPES], 1, 100000, "--shapes");
  const double most_seconds = (double)whole_number(given[SECONDS], 1, INT32_MAX, "--seconds");
  uint64_t random = (uint64_t)whole_number(given[SEED], 0, INT32_MAX, "--seed");
  const fp4_device_desc desc = device_named(given[DEVICE]);
  testbed bed = stopwatch_open(&desc, all);
  print_device(bed.on);
  const timer stopwatch = {stopwatch_time, &bed};
  const costs old = {*all->gpu.costs};
  for (bool more = true; more;) {
    time_widely(all, draw_shape(all, &random), &old, &stopwatch);
    more = all->count < count && seconds_now() - start < most_seconds;
    if (!more || all->count % SHAPES_PER_NOTE == 0)
      note_progress(all, "timing", start, given[SAVE]);
  }
  const fitted result = refit(all, &old, &stopwatch);
  note_progress(all, "fitted", start, given[SAVE]);
  testbed_close(&bed);
  return result;
}

static fitted load_and_fit(survey *all, const char *const *given) {
  FILE *file = open_file(given[LOAD], "r");
  read_times(file, all);
  fclose(file);
  note_progress(all, "loaded", seconds_now(), given[SAVE]);
  return refit(all, &(costs){*all->gpu.costs}, NULL);
}

int main(int count, char **words) {
  const char *given[OPTION_COUNT] = {[SHAPES] = "1000", [SECONDS] = "3600", [SEED] = "0", [DEVICE] = "cuda"};
  if (count % 2 || words[1][0] == '-') {
    fputs(usage, stderr);
    return EXIT_USAGE;
  }
  for (int i = 2; i < count; i += 2)
    given[word_value(option_words, words[i], "option", die)] = words[i + 1];
  try_output(words[1]);
  if (given[SAVE])
    try_output(given[SAVE]);
  survey all = {.only = given[KERNEL]};
  const fitted result = given[LOAD] ? load_and_fit(&all, given) : measure_and_fit(&all, given);
  const output out = begin_output(words[1]);
  write_costs(out.file, all.gpu_name, &result);
  end_output(&out);
  report(&all, &(costs){*all.gpu.costs}, &result.values);
  survey_free(&all);
  return 0;
}
