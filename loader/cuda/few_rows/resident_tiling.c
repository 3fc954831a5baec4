/* Chooses a resident tiling by its expected time. */
#include "resident_tiling.h"
#include "launch.h"

#include <math.h>

#define MOST_SPLIT 4
#define FEWEST_HALVED_ROUNDS 8
#define MOST_HALVED_SPLIT 2 /* clusters of four took nearly twice their estimate */

static int at_most(int value, int limit) {
  return value < limit ? value : limit;
}

/* Equal chunks, as few as will do, and the fewest clusters that take no more rounds than all resident ones would.
 * False where the tokens' chunks do not fit the slots, or a cluster's blocks would not have an SM each.
 * `halved` blocks take more chunks, so that an SM has two, for long products. */
static bool cut(const fp4_job *job, const fp4_cuda_gpu *gpu, bool halved, fp4_resident_tiling *tiling) {
  const int slots = fp4_resident_slots(job->gemm.m);
  const int slice_bytes = fp4_resident_slice_bytes(tiling);
  const int warps_on_sm = slots > RESIDENT_SLOTS ? RESIDENT_MOST_SLICES_WITH_GUESTS : RESIDENT_MOST_SLICES;
  const int most_slices = at_most(gpu->shared_per_block / slice_bytes, warps_on_sm) >> halved;
  const int64_t own_slices = fp4_ceil_div(job->gemm.k, (int64_t)RESIDENT_SLICE_K * tiling->split);
  const int64_t chunks = fp4_ceil_div(own_slices, most_slices);
  if (chunks << tiling->token_shift > slots || (tiling->split > 1 && 2 * own_slices <= most_slices))
    return false;
  const int adding_slots = slots > RESIDENT_SLOTS ? (int)fp4_round_up(job->gemm.m, 8) : 1 << tiling->token_shift;
  const int slices = (int)fp4_max(fp4_ceil_div(own_slices, chunks), fp4_max(adding_slots / 4, RESIDENT_LEAST_SLICES));
  const int on_each_sm =
      at_most(warps_on_sm / slices, gpu->shared_per_sm / (slices * (slice_bytes + RESIDENT_SQUARES_BYTES) +
                                                          RESIDENT_BARRIER_BYTES + SHARED_RESERVED_PER_BLOCK));
  const int64_t resident = (int64_t)on_each_sm * fp4_cuda_cluster_capacity(gpu, (uint32_t)tiling->split);
  if (resident == 0)
    return false;
  const int64_t tiles = fp4_ceil_div(fp4_resident_positions(job), RESIDENT_POSITIONS);
  tiling->slices = slices;
  tiling->chunks = (int16_t)chunks;
  tiling->rounds = (int)fp4_ceil_div(tiles, resident);
  tiling->clusters = (int)fp4_ceil_div(tiles, tiling->rounds);
  tiling->series_tiles = at_most(32 * slices / RESIDENT_POSITIONS / adding_slots, tiling->rounds);
  return fp4_resident_shared_bytes(tiling) <= gpu->shared_per_block &&
         (!halved || (on_each_sm > 1 && tiling->split <= MOST_HALVED_SPLIT && tiling->rounds >= FEWEST_HALVED_ROUNDS));
}

float fp4_resident_copy_time(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return gpu->costs->resident.copy_fixed + gpu->costs->resident.byte * fp4_bytes_per_sm(job, gpu);
}

static float estimate(const fp4_job *job, const fp4_cuda_gpu *gpu, bool halved, const fp4_resident_tiling *tiling) {
  const struct fp4_resident_costs *cost = &gpu->costs->resident;
  const int64_t warps = tiling->slices * fp4_ceil_div((int64_t)tiling->clusters * tiling->split, gpu->sm_count);
  const float slice = cost->slice +
                      (tiling->chunks << tiling->token_shift > RESIDENT_SLOTS / 2 ? cost->second_tile : 0) +
                      cost->further_tile * (float)fp4_max(fp4_ceil_div(job->gemm.m, 8) - 2, 0) +
                      (job->gemm.b.type == FP4_MXFP4 ? cost->mxfp4_scales : 0);
  const float step = cost->step / (halved ? 2.0F : 1.0F) + slice * (float)fp4_ceil_div(warps, SCHEDULERS);
  const float round = (float)tiling->chunks * step + (tiling->split > 1 ? cost->cluster : 0);
  const float filled = (float)(warps * tiling->chunks * job->gemm.m) / (RESIDENT_MOST_SLICES * RESIDENT_SLOTS);
  const float filling = (cost->tokens + (job->gemm.quantize ? cost->quantizing : 0)) * filled;
  return fp4_larger(cost->fixed + filling + (float)tiling->rounds * round,
                    fp4_resident_copy_time(job, gpu) * (1 + (halved ? cost->halved_loss : 0)));
}

float fp4_resident_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_resident_tiling *tiling) {
  fp4_resident_tiling candidate = {0};
  while (1 << candidate.token_shift < job->gemm.m)
    candidate.token_shift++;
  float least = INFINITY;
  const int most_split = job->gemm.m > RESIDENT_SLOTS ? 1 : at_most(gpu->most_cluster_blocks, MOST_SPLIT);
  for (int turn = 0; turn < 2 * most_split; turn++) {
    const bool halved = turn >= most_split;
    candidate.split = halved ? turn + 1 - most_split : turn + 1;
    if (halved && (least == INFINITY || tiling->slices % SCHEDULERS == 0))
      break;
    const float time = cut(job, gpu, halved, &candidate) ? estimate(job, gpu, halved, &candidate) : INFINITY;
    if (time < least) {
      least = time;
      *tiling = candidate;
    }
  }
  return least;
}
