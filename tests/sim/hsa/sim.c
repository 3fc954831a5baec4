/* Faults and randomness. */
#include "wave.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const wave *running_wave;

static void print_place(const wave *at) {
  const workgroup *group = at->group;
  (void)fprintf(stderr, "kernel %s, %s at 0x%x, workgroup (%u, %u, %u), wave %d: ", group->kernel->name,
                at->now->op->name, at->now->address, group->id[0], group->id[1], group->id[2], at->index);
}

void fault(const char *format, ...) {
  (void)fflush(stdout);
  (void)fputs("gfx950 simulator: ", stderr);
  if (running_wave)
    print_place(running_wave);
  va_list values;
  va_start(values, format);
  (void)vfprintf(stderr, format, values); /* NOLINT(clang-analyzer-valist.Uninitialized) */
  va_end(values);
  (void)fputc('\n', stderr);
  _Exit(FAULT_EXIT_STATUS);
}

uint32_t random_below(uint32_t limit) {
  static uint64_t state;
  if (!state) {
    const char *seed = getenv("FP4_SIM_SEED");
    state = (seed ? strtoull(seed, NULL, 0) : 0) * 0x9e3779b97f4a7c16ULL + 1;
  }
  state = state * 6364136223846793005ULL + 1442695040888963407ULL;
  return (uint32_t)((state >> 32) * limit >> 32);
}

void *allocate_zeroed(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory)
    fault("the host is out of memory");
  return memory;
}
