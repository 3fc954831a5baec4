/* Chooses the decode kernels' tiling. */
#include "ptx/decode/arguments.h"
#include "tiling.h"

#include <math.h>

float fp4_decode_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_decode_tiling *tiling) {
  tiling->groups = 2;
  tiling->slice_shift = 2;
  for (tiling->stages = 4; tiling->stages >= 2; tiling->stages--) {
    const fp4_decode_geometry geometry = fp4_decode_measure(job, tiling);
    if (fp4_decode_fits(job, gpu, tiling, &geometry))
      return 1.0F / (float)tiling->tokens + (float)geometry.token_tiles;
  }
  return INFINITY;
}
