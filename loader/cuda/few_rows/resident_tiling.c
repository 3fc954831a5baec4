/* Chooses a resident tiling by its expected time. */
#include "resident_tiling.h"
#include "launch.h"

#include <math.h>

#define MOST_SPLIT 4
#define FEWEST_HALVED_ROUNDS 8
#define MOST_HALVED_SPLIT 2      /* clusters of four took nearly twice their estimate */
#define MOST_HALVED_SPLIT_ROWS 4 /* and pairs with more tokens up to a sixth over it */

static int at_most(int value, int limit) {
  return value < limit ? value : limit;
}

static bool has_desks(const fp4_job *job) {
  return job->gemm.quantize == FP4_QUANTIZE_NVFP4;
}

/* Equal chunks, as few as will do, and the fewest clusters that take no more rounds than all resident ones would.
 * False where the tokens' chunks do not fit the slots, or a cluster's blocks would not have an SM each.
 * `halved` blocks take more chunks, so that an SM has two, for long products. */
static bool cut(const fp4_job *job, const fp4_cuda_gpu *gpu, bool halved, fp4_resident_tiling *tiling) {
  const int slots = tiling->slots;
  const int slice_bytes = fp4_resident_slice_bytes(tiling);
  const int warps_on_sm = slots == 32 ? RESIDENT_MOST_SLICES_OF_32 : RESIDENT_MOST_SLICES;
  const int most_slices = at_most(gpu->shared_per_block / slice_bytes, warps_on_sm) >> halved;
  const int64_t own_slices = fp4_ceil_div(job->gemm.k, (int64_t)RESIDENT_SLICE_K * tiling->split);
  const int64_t chunks = fp4_ceil_div(own_slices, most_slices);
  const int64_t used_slots = chunks << tiling->token_shift;
  if (used_slots > (has_desks(job) ? RESIDENT_DESK_SLOTS : fp4_round_up(slots, RESIDENT_SLOTS)) ||
      (tiling->split > 1 && 2 * own_slices <= most_slices))
    return false;
  tiling->desk_rows = (int16_t)(has_desks(job) ? used_slots + chunks * job->normed : 0);
  const int adding_slots = slots > RESIDENT_SLOTS ? (int)fp4_round_up(job->gemm.m, 8) : 1 << tiling->token_shift;
  const int slices = (int)fp4_max(fp4_ceil_div(own_slices, chunks), fp4_max(adding_slots / 4, RESIDENT_LEAST_SLICES));
  const int block_bytes = slices * (slice_bytes + RESIDENT_SQUARES_BYTES + tiling->desk_rows * RESIDENT_ROW_BYTES) +
                          2 * RESIDENT_BARRIER_BYTES;
  const int on_each_sm = at_most(warps_on_sm / slices, gpu->shared_per_sm / (block_bytes + SHARED_RESERVED_PER_BLOCK));
  const int64_t resident = (int64_t)on_each_sm * fp4_cuda_cluster_capacity(gpu, (uint32_t)tiling->split);
  if (resident == 0)
    return false;
  const int64_t tiles = fp4_ceil_div(fp4_resident_positions(job), RESIDENT_POSITIONS);
  tiling->slices = (int16_t)slices;
  tiling->chunks = (int16_t)chunks;
  tiling->rounds = (int)fp4_ceil_div(tiles, resident);
  tiling->clusters = (int)fp4_ceil_div(tiles, tiling->rounds);
  tiling->series_tiles = at_most(32 * slices / RESIDENT_POSITIONS / adding_slots, tiling->rounds);
  const int most_halved_split = job->gemm.m <= MOST_HALVED_SPLIT_ROWS ? MOST_HALVED_SPLIT : 1;
  return fp4_resident_shared_bytes(tiling) <= gpu->shared_per_block &&
         (!halved || (on_each_sm > 1 && tiling->split <= most_halved_split && tiling->rounds >= FEWEST_HALVED_ROUNDS));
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
  const float preparing = has_desks(job) ? 0 : job->gemm.quantize ? cost->quantizing : job->normed ? cost->norming : 0;
  const bool has_guests = job->gemm.m > fp4_max(tiling->slots - 8, RESIDENT_SLOTS);
  const float start = cost->fixed + (has_guests ? cost->guests : 0) + (tiling->split > 1 ? cost->cluster_fixed : 0) +
                      (cost->tokens + preparing) * filled;
  const float copying = fp4_resident_copy_time(job, gpu) * (1 + (halved ? cost->halved_loss : 0));
  const float ragged = cost->ragged * fp4_raggedness(job->gemm.k) * cost->byte * fp4_bytes_per_sm(job, gpu);
  const float at_desks = has_desks(job) ? cost->desks * filled * (1 + fp4_cuda_early_passes(job)) : 0;
  return fp4_larger(start + (float)tiling->rounds * round, copying) + ragged + at_desks;
}

float fp4_resident_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_resident_tiling *tiling) {
  fp4_resident_tiling candidate = {.slots = (int16_t)fp4_resident_slots(&job->gemm)};
  while (1 << candidate.token_shift < job->gemm.m)
    candidate.token_shift++;
  float least = INFINITY;
  const bool needs_whole_rows = job->gemm.m > RESIDENT_SLOTS || (has_desks(job) && (job->normed || job->may_derive));
  const int most_split = needs_whole_rows ? 1 : at_most(gpu->most_cluster_blocks, MOST_SPLIT);
  for (int turn = 0; turn < 2 * most_split; turn++) {
    const bool halved = turn >= most_split;
    candidate.split = (int16_t)(halved ? turn + 1 - most_split : turn + 1);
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
