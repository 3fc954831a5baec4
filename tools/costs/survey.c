#include "survey.h"

#include "api/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define HELD_OUT_ONE_IN 4
#define NO_CHANCE 4 /* a kernel that expects to take this many times as long as the chosen one is not timed */
#define ALTERNATIVES 16
#define SHAKE 0.7 /* each cost of an alternative is off by a factor of up to e to this power */

static void *with_one_more(void *items, int count, size_t size) {
  char *grown = realloc(items, ((size_t)count + 1) * size);
  if (!grown)
    die("out of memory");
  memset(grown + (size_t)count * size, 0, size);
  return grown;
}

spec spec_of(const char *text) {
  const spec_list list = specs_from(text, FP4_LINEAR);
  const spec first = list.items[0];
  free(list.items);
  if (list.count > 1 || first.groups > 1 || first.layer)
    die("%s is not one plain or MoE product", text);
  return first;
}

static fp4_job job_of(const spec *of) {
  const fp4_gemm_desc gemm = {FP4_INIT(gemm),       .m = of->m[0] * of->top,
                              .n = of->n,           .k = of->k,
                              .batch = of->batch,   .a = {.type = of->a, .global = 1},
                              .b.type = of->format, .b2.type = of->gated ? of->format : FP4_TYPE_DEFAULT,
                              .c.type = of->out,    .quantize = of->quantize};
  const fp4_routing routing = {FP4_INIT(routing), .experts = of->experts, .a_rows = of->m[0]};
  fp4_job job;
  fp4_error error;
  if (of->experts ? fp4_prepare_moe(&gemm, &routing, true, &job, &error) : fp4_prepare_gemm(&gemm, true, &job, &error))
    die("%s: %s", of->shape, error.message);
  return job;
}

shape *add_shape(survey *all, const char *text) {
  const spec of = spec_of(text);
  uint64_t layer = (uint64_t)of.n << 32 | (uint64_t)of.k;
  all->shapes = with_one_more(all->shapes, all->count, sizeof *all->shapes);
  shape *added = &all->shapes[all->count++];
  snprintf(added->text, sizeof added->text, "%s", text);
  added->job = job_of(&of);
  added->is_held_out = random_below(&layer, HELD_OUT_ONE_IN) == 0;
  return added;
}

tiling *add_tiling(shape *to, const pick *picked) {
  to->tilings = with_one_more(to->tilings, to->count, sizeof *to->tilings);
  to->tilings[to->count].picked = *picked;
  return &to->tilings[to->count++];
}

void survey_free(survey *all) {
  for (int i = 0; i < all->count; i++)
    free(all->shapes[i].tilings);
  free(all->shapes);
}

const char *kernel_name(const survey *all, const pick *picked) {
  return all->modules[picked->module].family->kernels[picked->choice.kernel].name;
}

bool next_kernel(const survey *all, pick *at) {
  for (const fp4_cuda_family *family; (family = all->modules[at->module].family);) {
    if (++at->choice.kernel >= family->product_count)
      *at = (pick){at->module + 1, {.kernel = -1}};
    else if (fp4_cuda_has_kernel(family, at->choice.kernel, &all->gpu) &&
             (!all->only || strstr(kernel_name(all, at), all->only)))
      return true;
  }
  return false;
}

static fp4_cuda_gpu gpu_with(const survey *all, const costs *under) {
  fp4_cuda_gpu gpu = all->gpu;
  gpu.costs = &under->named;
  return gpu;
}

bool pick_tiling(const survey *all, const shape *of, const costs *under, pick *kernel) {
  const fp4_cuda_gpu gpu = gpu_with(all, under);
  fp4_cuda_choice choice = {0};
  if (!fp4_cuda_accepts(all->modules[kernel->module].family, &of->job, &gpu, kernel->choice.kernel, &choice))
    return false;
  kernel->choice = choice;
  return true;
}

bool pick_kernel(const survey *all, const shape *of, const costs *under, pick *chosen) {
  const fp4_cuda_gpu gpu = gpu_with(all, under);
  chosen->module = all->only ? -1 : fp4_cuda_choose(all->modules, &of->job, &gpu, &chosen->choice);
  for (pick at = {0}; all->only && next_kernel(all, &at);)
    if (pick_tiling(all, of, under, &at) &&
        (chosen->module < 0 || at.choice.microseconds < chosen->choice.microseconds))
      *chosen = at;
  return chosen->module >= 0;
}

static bool is_same_kernel(const pick *one, const pick *other) {
  return one->module == other->module && one->choice.kernel == other->choice.kernel;
}

const tiling *find_tiling(const shape *of, const pick *picked) {
  for (int i = 0; i < of->count; i++) {
    const pick *known = &of->tilings[i].picked;
    if (is_same_kernel(known, picked) &&
        !memcmp(known->choice.detail, picked->choice.detail, sizeof known->choice.detail))
      return &of->tilings[i];
  }
  return NULL;
}

const tiling *fastest_tiling(const shape *of, const pick *kernel) {
  const tiling *fastest = NULL;
  for (int i = 0; i < of->count; i++) {
    const tiling *next = &of->tilings[i];
    if (next->microseconds > 0 && (!kernel || is_same_kernel(&next->picked, kernel)) &&
        (!fastest || next->microseconds < fastest->microseconds))
      fastest = next;
  }
  return fastest;
}

static void add_if_new(shape *to, const pick *picked, const costs *cause, bool is_named) {
  if (find_tiling(to, picked))
    return;
  tiling *added = add_tiling(to, picked);
  added->cause = *cause;
  added->is_named = is_named;
}

/* The call's own pick comes first, so that a timer knows early what is hopeless. */
static void add_picks(const survey *all, shape *to, const costs *under) {
  pick chosen;
  if (!pick_kernel(all, to, under, &chosen))
    return;
  add_if_new(to, &chosen, under, all->only != NULL);
  const float most_expected = chosen.choice.microseconds > 0 ? NO_CHANCE * chosen.choice.microseconds : INFINITY;
  for (pick at = {0}; next_kernel(all, &at);) {
    if (!all->only && all->modules[at.module].family->has_no_costs)
      continue;
    const tiling *own_best = fastest_tiling(to, &at);
    const bool is_out = own_best && own_best->microseconds > CONTENDER * fastest_tiling(to, NULL)->microseconds;
    if (!is_out && pick_tiling(all, to, under, &at) && at.choice.microseconds < most_expected)
      add_if_new(to, &at, under, true);
  }
}

static void time_under(const survey *all, shape *of, const costs *sets, int set_count, const timer *with) {
  const int first = of->count;
  for (int set = 0; set < set_count; set++)
    add_picks(all, of, &sets[set]);
  if (of->count > first)
    with->time(with->user, all, of, first);
}

void time_picks(const survey *all, shape *of, const costs *under, const timer *with) {
  time_under(all, of, under, 1, with);
}

void time_widely(const survey *all, shape *of, const costs *around, const timer *with) {
  costs shaken[ALTERNATIVES];
  uint64_t random = (uint64_t)(of - all->shapes);
  for (int set = 0; set < ALTERNATIVES; set++)
    for (int i = 0; i < COST_COUNT; i++)
      shaken[set].each[i] = around->each[i] * (float)exp(SHAKE * (2 * random_fraction(&random) - 1));
  time_picks(all, of, around, with);
  time_under(all, of, shaken, ALTERNATIVES, with);
}
