/* The rows that a load takes. */
#ifndef CHECKPOINT_SELECT_H
#define CHECKPOINT_SELECT_H

#include "checkpoint.h"

/* One of the matrices that a load puts together. */
typedef struct source {
  layer subject; /* for a plain tensor, one made up */
  row_range rows;
} source;

/* Each expert's matrices, in the order of the names. */
typedef struct selection {
  source *sources;
  int64_t names, experts; /* experts is 1 unless stacked */
  bool stacked;
  int64_t n, k;
  fp4_type type;
} selection;

/* Finds what the names stand for, and checks that it has no fault and fits together. Free `sources` in any case. */
bool select_sources(const checkpoint *model, const fp4_load_desc *load, selection *chosen, failure *why);

#endif
