/* Shapes, the tilings that the choosers can be made to pick for them, and how long each took. */
#ifndef FP4_COSTS_SURVEY_H
#define FP4_COSTS_SURVEY_H

#include "loader/cuda/state.h"
#include "tools/fp4run/spec.h"

/* fp4_cuda_costs is floats and nothing else. */
enum { COST_COUNT = sizeof(fp4_cuda_costs) / sizeof(float) };

typedef union costs {
  fp4_cuda_costs named;
  float each[COST_COUNT];
} costs;

/* A kernel, and what its chooser made of a shape. */
typedef struct pick {
  int module;
  fp4_cuda_choice choice;
} pick;

typedef struct tiling {
  pick picked;
  /* A call runs it under these costs, with or without naming the kernel. */
  costs cause;
  bool is_named;
  float microseconds; /* as measured; 0 until then */
} tiling;

typedef struct shape {
  char text[80]; /* as `fp4run bench` takes it */
  fp4_job job;
  bool is_held_out; /* from the fit; so are all shapes of the same N and K */
  tiling *tilings;
  int count;
} shape;

typedef struct survey {
  char gpu_name[128], target[16];
  fp4_cuda_gpu gpu;
  const fp4_cuda_module *modules;
  const char *only; /* if set, only kernels with this in their name compete, by their estimates alone */
  shape *shapes;
  int count;
} survey;

/* Gives a time to each of the shape's tilings from `first` on. */
typedef struct timer {
  void (*time)(void *user, const survey *all, shape *of, int first);
  void *user;
} timer;

#define CONTENDER 1.4F /* a kernel that is this much slower than a shape's best does not matter to it */

static inline double random_fraction(uint64_t *state) {
  return (double)(random_next(state) >> 11) * 0x1p-53;
}

spec spec_of(const char *text);
shape *add_shape(survey *all, const char *text);
tiling *add_tiling(shape *to, const pick *picked);
void survey_free(survey *all);

const char *kernel_name(const survey *all, const pick *picked);
/* Steps through the kernels that compete; start from a pick of zeros. */
bool next_kernel(const survey *all, pick *at);
/* Completes the pick of one kernel. False where that does not take the shape. */
bool pick_tiling(const survey *all, const shape *of, const costs *under, pick *kernel);
/* What a call would run. */
bool pick_kernel(const survey *all, const shape *of, const costs *under, pick *chosen);

/* These give NULL where there is none. With a NULL `kernel`, all count. */
const tiling *find_tiling(const shape *of, const pick *picked);
const tiling *fastest_tiling(const shape *of, const pick *kernel);

/* Times what these costs pick that has no time yet: each kernel that has a chance, and contenders' further tilings. */
void time_picks(const survey *all, shape *of, const costs *under, const timer *with);
/* That, and then the same under many other costs: a kernel's best tiling need not be the one that `around` picks. */
void time_widely(const survey *all, shape *of, const costs *around, const timer *with);

/* shapes.c: adds a product of a published model, whole or as a tensor-parallel shard. */
shape *draw_shape(survey *all, uint64_t *random);

#endif
