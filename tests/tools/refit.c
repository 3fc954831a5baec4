/* The fit of tools/costs, on a made-up Hopper whose true costs are hidden from it. */
#include "tools/costs/files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SHAPES 600    /* several for each cost: with fewer, the fit learns its shapes by heart */
#define FEW_SHAPES 40 /* enough that some held-out ones get a kernel with an estimate */

static int failures;

static void expect(bool holds, const char *what) {
  printf("%s  %s\n", holds ? "ok  " : "FAIL", what);
  failures += !holds;
}

typedef struct made_up {
  costs truth;
  uint64_t random;
  double held_out_noise;
} made_up;

/* A kernel takes what the true costs expect, and 8% more with another tiling than theirs. A family that declines
 * a shape by rule is right to, since no cost could make up for that. */
static void time_made_up(void *user, const survey *all, shape *of, int first) {
  made_up *gpu = user;
  for (int i = first; i < of->count; i++) {
    pick own = of->tilings[i].picked;
    pick_tiling(all, of, &gpu->truth, &own);
    double time = own.choice.microseconds > 0 ? own.choice.microseconds : 3;
    fp4_cuda_choice offer = {0};
    if (!fp4_cuda_accepts(all->modules[own.module].family, &of->job, &all->gpu, FP4_CUDA_ANY_KERNEL, &offer) ||
        strstr(kernel_name(all, &own), "portable_"))
      time = 30 * time + 200;
    const double noise = of->is_held_out ? gpu->held_out_noise : 0.01;
    uint64_t random = gpu->random + (uint64_t)(of - all->shapes) * 1000 + (uint64_t)i;
    time *= (find_tiling(of, &own) == &of->tilings[i] ? 1 : 1.08) * (1 + noise * random_fraction(&random));
    of->tilings[i].microseconds = (float)time;
  }
}

static survey timed_survey(int shapes, const costs *old, const timer *with) {
  survey all = {"imaginary GPU", "sm_90", .gpu = {90, 132, 232448, 233472, 8, &fp4_h100_costs},
                .modules = ((const fp4_cuda_target *)fp4_target_sm_90.code)->modules};
  for (uint64_t random = 1; all.count < shapes;)
    time_widely(&all, draw_shape(&all, &random), old, with);
  return all;
}

static bool are_equal(const costs *one, const costs *other) {
  int same = 0;
  for (int i = 0; i < COST_COUNT; i++)
    same += one->each[i] == other->each[i];
  return same == COST_COUNT;
}

static void recovers_the_truth(const costs *old, made_up *gpu) {
  const timer with = {time_made_up, gpu};
  survey all = timed_survey(SHAPES, old, &with);
  const fitted result = refit(&all, old, &with);
  const score before = score_of(&all, old, true);
  const score after = score_of(&all, &result.values, true);
  printf("      %d held out: loss %.4f to %.4f, error %.4f to %.4f\n", after.shapes, before.mean_loss, after.mean_loss,
         before.mean_error, after.mean_error);
  expect(after.shapes > SHAPES / 8 && after.shapes < SHAPES / 2, "about a quarter is held out");
  expect(before.untimed + after.untimed == 0, "whatever the old or new costs pick has been timed");
  expect(after.mean_loss < 0.6 * before.mean_loss, "the choice loses less on held-out shapes");
  expect(before.mean_error > 0.1 && after.mean_error < 0.04, "their estimates come near the truth");
  const struct fp4_sm90_costs *found = &result.values.named.sm90;
  const struct fp4_sm90_costs *truth = &gpu->truth.named.sm90;
  const float rate = found->pace * found->token / (truth->pace * truth->token); /* only the product shows in a time */
  expect(fabsf(rate - 1) < 0.05F, "the tensor cores' rate is found");
  const size_t unused = offsetof(fp4_cuda_costs, tiled.barrier) / sizeof(float);
  expect(!result.is_measured[unused] && result.values.each[unused] == old->each[unused],
         "a cost of kernels that never contend is carried over");
  survey_free(&all);
}

static void fits_only_what_it_may_see(const costs *old, made_up *gpu) {
  const timer with = {time_made_up, gpu};
  survey all = timed_survey(FEW_SHAPES, old, &with);
  gpu->held_out_noise = 1;
  survey disturbed = timed_survey(FEW_SHAPES, old, &with);
  FILE *file = tmpfile();
  write_times(file, &disturbed);
  rewind(file);
  survey loaded = {0};
  read_times(file, &loaded);
  fclose(file);
  const fitted first = refit(&all, old, NULL);
  const fitted second = refit(&loaded, old, NULL);
  expect(score_of(&loaded, old, true).mean_error != score_of(&all, old, true).mean_error &&
             are_equal(&first.values, &second.values) && !are_equal(&first.values, old),
         "saved times give the same fit, whatever the held-out ones are");
  survey_free(&all);
  survey_free(&disturbed);
  survey_free(&loaded);
}

static size_t read_all(FILE *file, char *text, size_t size) {
  rewind(file);
  const size_t length = fread(text, 1, size - 1, file);
  text[length] = '\0';
  fclose(file);
  return length;
}

static void writes_the_file_that_was_built(const costs *old) {
  static char written[1 << 16], built[1 << 16];
  fitted same = {.values = *old};
  FILE *source = fopen("loader/cuda/costs/h100.def", "r");
  if (!source)
    die("run this in the repository's root");
  read_all(source, built, sizeof built);
  const char *row = built;
  for (int i = 0; i < COST_COUNT && (row = strstr(row + 1, "COST(")); i++) {
    const char *mark = strstr(row, "carried over");
    same.is_measured[i] = !mark || mark > row + strcspn(row, "\n");
  }
  FILE *file = tmpfile();
  write_costs(file, "NVIDIA H100 80GB HBM3", &same);
  expect(read_all(file, written, sizeof written) > 0 && strcmp(written, built) == 0, "unchanged costs give h100.def");
}

int main(void) {
  const costs old = {fp4_h100_costs};
  made_up gpu = {.held_out_noise = 0.01};
  for (int i = 0; i < COST_COUNT; i++)
    gpu.truth.each[i] = old.each[i] * (float)exp(random_fraction(&gpu.random) - 0.4);
  /* As slow as a draw can be, or instruction issue might hide the tensor cores' rate in every time. */
  gpu.truth.named.sm90.token = old.named.sm90.token * expf(0.6F);
  recovers_the_truth(&old, &gpu);
  fits_only_what_it_may_see(&old, &gpu);
  writes_the_file_that_was_built(&old);
  return failures > 0;
}
