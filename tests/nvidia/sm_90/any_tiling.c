/* Stands in for the mid kernels' cost model when linked into the harness, so that every tiling that fits gets run. */
#include "loader/cuda/sm_90_mid/mid.h"
#include "tests/core/support/random.h"

#include <math.h>

enum { MOST_SHARE = 11, MOST_DRAWS = 1000 };

float fp4_mid_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_mid_kernel *kernel, fp4_mid_tiling *tiling) {
  /* A plan and its launch must draw alike, and cases of one shape differ in these. */
  const fp4_gemm_desc *gemm = &job->gemm;
  generator source = {(uint64_t)(gemm->m * 1000003 + gemm->n * 1009 + gemm->k) + (uint64_t)gemm->c.type * 101 +
                      (uint64_t)gemm->gate.activation * 11 + job->gated};
  for (int draw = 0; draw < MOST_DRAWS; draw++) {
    const bool in_rounds = one_in(&source, 4);
    *tiling = (fp4_mid_tiling){
        .tokens = fp4_mid_width(kernel, (uint32_t)random_between(&source, 1, kernel->most_tokens)),
        .share = (uint32_t)random_between(&source, 1, in_rounds ? MOST_SHARE : kernel->groups),
        .split = in_rounds || one_in(&source, 3) ? 1 : (uint32_t)random_between(&source, 1, gpu->most_cluster_blocks),
        .team_shift = in_rounds ? 0 : (uint32_t)random_between(&source, 0, 2)};
    if (gemm->flags & FP4_BATCH_INVARIANT) {
      tiling->split = fp4_mid_invariant_split(job, gpu);
      tiling->team_shift = 0;
    }
    if (fp4_mid_fits(job, kernel, tiling))
      return 1;
  }
  return INFINITY;
}
