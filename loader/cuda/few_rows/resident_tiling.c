/* Chooses a resident tiling by its expected time. */
#include "resident_tiling.h"
#include "launch.h"

#include <math.h>

#define MOST_SPLIT 4

static int at_most(int value, int limit) {
  return value < limit ? value : limit;
}

/* Equal chunks, as few as will do, and the fewest clusters that take no more rounds than all resident ones would.
 * False where the tokens' chunks do not fit the slots, or a cluster's blocks would not have an SM each. */
static bool cut(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_resident_tiling *tiling) {
  const int most_slices = at_most(gpu->shared_per_block / RESIDENT_SLICE_BYTES, RESIDENT_MOST_SLICES);
  const int64_t own_slices = fp4_ceil_div(job->gemm.k, (int64_t)RESIDENT_SLICE_K * tiling->split);
  const int64_t chunks = fp4_ceil_div(own_slices, most_slices);
  if (chunks << tiling->token_shift > RESIDENT_SLOTS || (tiling->split > 1 && 2 * own_slices <= most_slices))
    return false;
  const int slices = own_slices < RESIDENT_LEAST_SLICES ? RESIDENT_LEAST_SLICES : (int)fp4_ceil_div(own_slices, chunks);
  const int on_each_sm = at_most(RESIDENT_MOST_SLICES / slices,
                                 gpu->shared_per_sm / (slices * (RESIDENT_SLICE_BYTES + RESIDENT_SQUARES_BYTES) +
                                                       RESIDENT_BARRIER_BYTES + SHARED_RESERVED_PER_BLOCK));
  const int64_t resident = (int64_t)on_each_sm * fp4_cuda_cluster_capacity(gpu, (uint32_t)tiling->split);
  if (resident == 0)
    return false;
  const int64_t tiles = fp4_ceil_div(fp4_resident_positions(job), RESIDENT_POSITIONS);
  tiling->slices = slices;
  tiling->chunks = (int16_t)chunks;
  tiling->rounds = (int)fp4_ceil_div(tiles, resident);
  tiling->clusters = (int)fp4_ceil_div(tiles, tiling->rounds);
  tiling->series_tiles = at_most(32 * slices / RESIDENT_POSITIONS >> tiling->token_shift, tiling->rounds);
  return fp4_resident_shared_bytes(tiling) <= gpu->shared_per_block;
}

float fp4_resident_copy_time(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return gpu->costs->resident.copy_fixed + gpu->costs->resident.byte * fp4_bytes_per_sm(job, gpu);
}

static float estimate(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_resident_tiling *tiling) {
  const struct fp4_resident_costs *cost = &gpu->costs->resident;
  const int64_t warps = tiling->slices * fp4_ceil_div((int64_t)tiling->clusters * tiling->split, gpu->sm_count);
  const float slice = cost->slice +
                      (tiling->chunks << tiling->token_shift > RESIDENT_SLOTS / 2 ? cost->second_tile : 0) +
                      (job->gemm.b.type == FP4_MXFP4 ? cost->mxfp4_scales : 0);
  const float step = cost->step + slice * (float)fp4_ceil_div(warps, SCHEDULERS);
  const float round = (float)tiling->chunks * step + (tiling->split > 1 ? cost->cluster : 0);
  const float filled = (float)(warps * tiling->chunks * job->gemm.m) / (RESIDENT_MOST_SLICES * RESIDENT_SLOTS);
  return fp4_larger(cost->fixed + cost->tokens * filled + (float)tiling->rounds * round,
                    fp4_resident_copy_time(job, gpu));
}

float fp4_resident_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_resident_tiling *tiling) {
  fp4_resident_tiling candidate = {0};
  while (1 << candidate.token_shift < job->gemm.m)
    candidate.token_shift++;
  float least = INFINITY;
  for (candidate.split = 1; candidate.split <= at_most(gpu->most_cluster_blocks, MOST_SPLIT); candidate.split++) {
    const float time = cut(job, gpu, &candidate) ? estimate(job, gpu, &candidate) : INFINITY;
    if (time < least) {
      least = time;
      *tiling = candidate;
    }
  }
  return least;
}
