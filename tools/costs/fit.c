/* A chooser takes minima and rounds up, so its loss has no useful gradient: the fit moves one cost at a time. Three
 * things count, all as logarithms: the time that the choice loses, the time that each contender's tiling loses, and the
 * error of each contender's estimate. The last two give a slope where the choice stays the same. */
#include "fit.h"

#include <math.h>
#include <stdlib.h>

#define LARGE_LOSS 0.1    /* from here on, a choice's loss counts more than twice */
#define NOISE 0.02        /* smaller errors hardly count */
#define UNTIMED 1.05      /* a tiling with no time is taken to be this much slower than its kernel's best */
#define RELUCTANCE 0.1    /* moving a cost by a factor of e must gain this much, summed over the shapes */
#define FARTHEST_MOVE 1.4 /* and no cost moves by more than e to this power */
#define FIRST_STEP 0.2
#define LAST_STEP 0.004
#define MOST_SWEEPS 30
#define PASSES 2

typedef struct contender {
  const shape *of;
  const tiling *best; /* of one kernel */
  double weight;
} contender;

typedef struct problem {
  const survey *all;
  const costs *old;
  contender *contenders;
  int count;
} problem;

static problem find_contenders(const survey *all, const costs *old) {
  size_t room = 1;
  for (int i = 0; i < all->count; i++)
    room += (size_t)all->shapes[i].count;
  problem found = {all, old, allocate(room, sizeof(contender)), 0};
  for (const shape *next = all->shapes; next < all->shapes + all->count; next++) {
    const int first = found.count;
    for (pick at = {0}; !next->is_held_out && next_kernel(all, &at);) {
      const tiling *best = fastest_tiling(next, &at);
      if (best && best->microseconds <= CONTENDER * fastest_tiling(next, NULL)->microseconds)
        found.contenders[found.count++] = (contender){next, best, 0};
    }
    for (int i = first; i < found.count; i++)
      found.contenders[i].weight = 1.0 / (found.count - first);
  }
  return found;
}

static double likely_time(const shape *of, const pick *picked) {
  const tiling *timed = find_tiling(of, picked);
  if (timed)
    return timed->microseconds;
  const tiling *best = fastest_tiling(of, picked);
  return best ? UNTIMED * best->microseconds : CONTENDER * fastest_tiling(of, NULL)->microseconds;
}

static double contender_misfit(const survey *all, const contender *one, const costs *under) {
  pick picked = one->best->picked;
  if (!pick_tiling(all, one->of, under, &picked) || picked.choice.microseconds == 0)
    return 0;
  const double time = likely_time(one->of, &picked);
  const double error = log(fmax(picked.choice.microseconds / time, 0.01));
  return one->weight * (log(time / one->best->microseconds) + sqrt(error * error + NOISE * NOISE));
}

static double misfit(const problem *p, const costs *under) {
  double total = 0;
  for (int i = 0; i < p->count; i++) {
    const shape *of = p->contenders[i].of;
    pick chosen;
    total += contender_misfit(p->all, &p->contenders[i], under);
    if ((i == 0 || of != p->contenders[i - 1].of) && pick_kernel(p->all, of, under, &chosen)) {
      const double loss = log(likely_time(of, &chosen) / fastest_tiling(of, NULL)->microseconds);
      total += loss * (1 + loss / LARGE_LOSS);
    }
  }
  return total;
}

static double move_of(const problem *p, const costs *now, int index) {
  return log((double)now->each[index] / p->old->each[index]);
}

/* Multiplies one cost by e to the power of `step`, if that lowers the misfit by more than the reluctance rises. */
static bool try_step(const problem *p, fitted *result, double *least, int index, double step) {
  costs trial = result->values;
  trial.each[index] *= (float)exp(step);
  const double before = move_of(p, &result->values, index);
  const double after = move_of(p, &trial, index);
  if (fabs(after) > FARTHEST_MOVE)
    return false;
  const double reached = misfit(p, &trial);
  result->is_measured[index] |= reached != *least;
  if (reached + RELUCTANCE * after * after >= *least + RELUCTANCE * before * before)
    return false;
  result->values = trial;
  *least = reached;
  return true;
}

static void fit(const survey *all, const costs *old, fitted *result) {
  const problem p = find_contenders(all, old);
  double least = misfit(&p, &result->values);
  double steps[COST_COUNT];
  for (int i = 0; i < COST_COUNT; i++)
    steps[i] = FIRST_STEP;
  for (int sweep = 0; sweep < MOST_SWEEPS; sweep++)
    for (int i = 0; i < COST_COUNT; i++) {
      if (fabs(steps[i]) < LAST_STEP)
        continue;
      if (try_step(&p, result, &least, i, steps[i]))
        steps[i] *= 1.5;
      else
        steps[i] *= try_step(&p, result, &least, i, -steps[i]) ? -1 : 0.6;
    }
  free(p.contenders);
}

fitted refit(survey *all, const costs *old, const timer *with) {
  fitted result = {.values = *old};
  for (int pass = 0; pass < PASSES; pass++) {
    fit(all, old, &result);
    for (int i = 0; with && i < all->count; i++)
      time_picks(all, &all->shapes[i], &result.values, with);
  }
  return result;
}

double loss_on(const survey *all, const shape *of, const costs *under) {
  pick chosen;
  const tiling *timed = pick_kernel(all, of, under, &chosen) ? find_tiling(of, &chosen) : NULL;
  return timed ? (double)timed->microseconds / fastest_tiling(of, NULL)->microseconds - 1 : -1;
}

score score_of(const survey *all, const costs *under, bool held_out) {
  score sums = {0};
  int estimates = 0;
  for (const shape *next = all->shapes; next < all->shapes + all->count; next++) {
    pick chosen;
    if (next->is_held_out != held_out || !pick_kernel(all, next, under, &chosen))
      continue;
    const double loss = loss_on(all, next, under);
    sums.shapes++;
    sums.untimed += loss < 0;
    sums.mean_loss += fmax(loss, 0);
    sums.worst_loss = fmax(sums.worst_loss, loss);
    if (loss >= 0 && chosen.choice.microseconds != 0) {
      sums.mean_error += fabs(chosen.choice.microseconds / likely_time(next, &chosen) - 1);
      estimates++;
    }
  }
  sums.mean_loss /= fmax(sums.shapes - sums.untimed, 1);
  sums.mean_error /= fmax(estimates, 1);
  return sums;
}
