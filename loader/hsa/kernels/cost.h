/* Between the choice of a product kernel and the estimate of its time. */
#ifndef FP4_HSA_COST_H
#define FP4_HSA_COST_H

#include "kernels.h"

/* A job as `count` like problems, with what its addresses allow. */
typedef struct fp4_gfx_survey {
  int64_t count, m, n, steps;
  int64_t a_fragments; /* all that staging would cover */
  double slice_size;   /* of all problems' sums for one slice of K */
  bool a_aligned, weights_aligned;
} fp4_gfx_survey;

static inline double fp4_gfx_tile_count(const fp4_gfx_variant *variant, const fp4_gfx_survey *job) {
  return (double)job->count * (double)fp4_gfx_tiles(job->m, variant->rows) *
         (double)fp4_gfx_tiles(job->n, variant->columns);
}

double fp4_gfx_microseconds(const fp4_hsa_gpu *gpu, const fp4_gfx_choice *choice, const fp4_gfx_survey *job);

#endif
