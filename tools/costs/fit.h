/* Fits the costs to a survey's times, and judges costs by them. */
#ifndef FP4_COSTS_FIT_H
#define FP4_COSTS_FIT_H

#include "survey.h"

typedef struct fitted {
  costs values;
  bool is_measured[COST_COUNT]; /* some time bears on it; the others are as they were */
} fitted;

/* Held-out shapes play no part. With a timer, what the new costs pick gets timed too, and is fitted in turn. */
fitted refit(survey *all, const costs *old, const timer *with);

/* How much longer a shape's chosen tiling took than its fastest; negative where that one was never timed. */
double loss_on(const survey *all, const shape *of, const costs *under);

typedef struct score {
  int shapes, untimed; /* the figures leave out the untimed */
  double mean_loss, worst_loss;
  double mean_error; /* of the chosen kernels' estimates */
} score;

score score_of(const survey *all, const costs *under, bool held_out);

#endif
