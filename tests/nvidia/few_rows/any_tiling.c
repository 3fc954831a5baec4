/* Stands in for the cost model when linked into the harness, so that every tiling that fits gets run. */
#include "loader/cuda/few_rows/tiling.h"
#include "ptx/few_rows/arguments.h"
#include "tests/core/support/random.h"

#include <math.h>

enum { DRAWS = 200 };

float fp4_few_rows_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_few_rows_tiling *tiling) {
  /* A plan and its launch must draw alike. */
  generator source = {(uint64_t)(job->gemm.m * 1000003 + job->gemm.n * 1009 + job->gemm.k + tiling->tokens)};
  for (int i = 0; i < DRAWS; i++) {
    tiling->groups = (int16_t)random_between(&source, 1, 8);
    tiling->slice_shift = (int16_t)random_between(&source, 1, 3);
    tiling->split_shift = (int16_t)random_between(&source, 0, 2);
    tiling->stages = (int16_t)random_between(&source, 1, TMA_RING_MAX_STAGES);
    const fp4_few_rows_geometry geometry = fp4_few_rows_measure(job, tiling);
    if (fp4_few_rows_fits(job, gpu, tiling, &geometry))
      return 1;
  }
  return INFINITY;
}
