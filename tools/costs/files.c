#include "files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TIMES_HEADING "libfp4 times 1"

typedef struct row {
  const char *name, *note;
} row;

#define MODEL(name, ...) {#name, NULL}, __VA_ARGS__
#define COST(name, value, note) {#name, note},
static const row rows[] = {
#include "loader/cuda/costs/h100.def"
};

#define NVIDIA(name, ...) &fp4_target_##name,
#define SERVED(...)
#define AMD(...)
static const fp4_target *const targets[] = {
#include "loader/targets.def"
};

void write_costs(FILE *to, const char *gpu_name, const fitted *result) {
  fprintf(to,
          "/* The choosers' costs on an %s, in microseconds. A note that starts with \"of\" marks a ratio.\n"
          " * tools/costs measures them, and rewrites this file. */",
          gpu_name);
  int index = 0;
  for (size_t i = 0; i < COUNT(rows); i++) {
    if (!rows[i].note) {
      fprintf(to, "%s\nMODEL(%s,", i ? ")" : "", rows[i].name);
      continue;
    }
    fprintf(to, "\n  COST(%s, %.6g, \"%s\")", rows[i].name, result->values.each[index], rows[i].note);
    if (!result->is_measured[index++])
      fputs(" /* carried over */", to);
  }
  fputs(")\n", to);
}

void write_times(FILE *to, const survey *all) {
  const fp4_cuda_gpu *gpu = &all->gpu;
  fprintf(to, TIMES_HEADING "\n%s\n%s %d %d %d %d %d\n", all->gpu_name, all->target, gpu->capability, gpu->sm_count,
          gpu->shared_per_block, gpu->shared_per_sm, gpu->most_cluster_blocks);
  for (const shape *of = all->shapes; of < all->shapes + all->count; of++)
    for (int i = 0; i < of->count; i++) {
      const tiling *next = &of->tilings[i];
      fprintf(to, "%s %s %.9g", of->text, kernel_name(all, &next->picked), next->microseconds);
      for (size_t j = 0; j < COUNT(next->picked.choice.detail); j++)
        fprintf(to, " %u", (unsigned)next->picked.choice.detail[j]);
      fputc('\n', to);
    }
}

/* Of the line that strtok has begun, or of `line`. */
static char *next_word(char *line) {
  char *found = strtok(line, " \r\n");
  if (!found)
    die("a line of the times is cut short");
  return found;
}

static int next_number(int64_t least) {
  return (int)whole_number(next_word(NULL), least, UINT32_MAX, "a number in the times");
}

static void read_heading(FILE *from, survey *all) {
  char line[256];
  if (!fgets(line, sizeof line, from) || strncmp(line, TIMES_HEADING, strlen(TIMES_HEADING)) != 0 ||
      !fgets(all->gpu_name, sizeof all->gpu_name, from) || !fgets(line, sizeof line, from))
    die("the times do not start as --save writes them");
  all->gpu_name[strcspn(all->gpu_name, "\r\n")] = '\0';
  snprintf(all->target, sizeof all->target, "%s", next_word(line));
  for (size_t i = 0; i < COUNT(targets); i++)
    if (strcmp(targets[i]->name, all->target) == 0)
      all->modules = ((const fp4_cuda_target *)targets[i]->code)->modules;
  if (!all->modules)
    die("the times are of an unknown target, %s", all->target);
  fp4_cuda_gpu *gpu = &all->gpu;
  int *const fields[] = {&gpu->capability, &gpu->sm_count, &gpu->shared_per_block, &gpu->shared_per_sm,
                         &gpu->most_cluster_blocks};
  for (size_t i = 0; i < COUNT(fields); i++)
    *fields[i] = next_number(1);
  gpu->costs = &fp4_h100_costs;
}

static bool find_kernel(const survey *all, const char *name, pick *found) {
  for (*found = (pick){0}; next_kernel(all, found);)
    if (strcmp(kernel_name(all, found), name) == 0)
      return true;
  if (!all->only || strstr(name, all->only))
    die("the times are of another build: this one has no kernel %s", name);
  return false;
}

void read_times(FILE *from, survey *all) {
  read_heading(from, all);
  shape *last = NULL;
  for (char line[512]; fgets(line, sizeof line, from);) {
    const char *text = next_word(line);
    pick picked;
    if (!find_kernel(all, next_word(NULL), &picked))
      continue;
    char *end = NULL;
    const float microseconds = strtof(next_word(NULL), &end);
    if (*end || !isfinite(microseconds) || microseconds <= 0)
      die("a time of %s is not a positive number", text);
    for (size_t i = 0; i < COUNT(picked.choice.detail); i++)
      picked.choice.detail[i] = next_number(0);
    if (!last || strcmp(last->text, text) != 0)
      last = add_shape(all, text);
    add_tiling(last, &picked)->microseconds = microseconds;
  }
}
