/* Stands in for the estimate of the rest warps' pace when linked into the harness, so that small products use them too.
 */
#include "loader/cuda/sm_90/builder.h"
#include "tests/core/support/random.h"

uint32_t fp4_sm90_early_slabs(const fp4_sm90_builder *build, uint32_t bands, uint32_t walked, uint32_t writers) {
  (void)writers;
  const fp4_gemm_desc *gemm = &build->job->gemm;
  generator source = {(uint64_t)(gemm->m * 1000003 + gemm->n * 1009 + gemm->k) + (uint64_t)gemm->c.type * 101 + walked};
  return one_in(&source, 2) ? 1
                            : (uint32_t)random_between(&source, 1, (bands * build->product.rest.band_slabs + 1) / 2);
}
