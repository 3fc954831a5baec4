/* Chooses a tiling by its expected time. A step is one warp's product of a group and a slice. */
#include "launch.h"

#include <math.h>

#define LONG_PRODUCT 6.664F /* microseconds of reading weights */

static const struct {
  int16_t groups, slice_shift;
} shapes[] = {{1, 2}, {1, 3}, {2, 1}, {2, 2}, {2, 3}, {3, 2}, {4, 1}, {4, 2}, {5, 1}, {7, 1}, {8, 1}};

/* What the tiling does not change. */
typedef struct problem {
  const fp4_job *job;
  const fp4_cuda_gpu *gpu;
  const struct fp4_streaming_costs *cost;
  float blocks_per_tile; /* of columns, on each SM */
  float tiles;           /* of 8 tokens, in a block */
  float step, gather, step_bytes, memory;
} problem;

static float smaller(float a, float b) {
  return a < b ? a : b;
}

/* Without libm. */
static float whole_count(float value) {
  const float bounded = smaller(value, 1e9F);
  const float below = (float)(int32_t)bounded;
  return below < bounded ? below + 1 : value;
}

/* One step of each of an SM's warps. */
static float round_time(const problem *p, float warps) {
  const float mean = fp4_larger(warps / SCHEDULERS, 1);
  const float per_scheduler = mean + p->cost->uneven * (whole_count(mean) - mean);
  return p->step * per_scheduler + p->cost->lone_warp / per_scheduler;
}

static float copying_time(const problem *p, const fp4_few_rows_tiling *tiling, float round) {
  return p->memory * (1 + p->cost->narrow / (float)(1 << tiling->slice_shift)) + p->cost->tail * round;
}

/* The time of arithmetic and copies side by side. It grows with each, which least_time relies on. */
static float overlap(const problem *p, const fp4_few_rows_tiling *tiling, float work, float copying) {
  const float shorter = smaller(work, copying);
  const float longer = fp4_larger(work, copying);
  return p->cost->cluster * (float)tiling->split_shift + longer + p->cost->contention * shorter * shorter / longer;
}

static float estimate(const problem *p, const fp4_few_rows_tiling *tiling, const fp4_few_rows_geometry *geometry,
                      float blocks, float resident) {
  const float together = smaller(whole_count(blocks), resident);
  const float warps = (float)(tiling->groups << tiling->slice_shift) * together;
  const float round = round_time(p, warps);
  const float stages = (float)(tiling->stages < geometry->steps ? tiling->stages : geometry->steps);
  const float gather = p->gather * (float)(1 << tiling->slice_shift) / 2;
  const float refill = tiling->has_ring ? fp4_larger((p->cost->latency + p->cost->refill * round) / stages, gather)
                                        : p->cost->lookahead_latency;
  const float pace = geometry->steps > tiling->stages ? fp4_larger(round, refill) : round;
  const float rounds = (float)geometry->k_share / (float)(SLICE_K << tiling->slice_shift);
  const float waves = blocks > resident ? (blocks / resident + whole_count(blocks / resident)) / 2 : 1;
  const float storing = p->cost->storing * (float)tiling->groups * together * p->tiles;
  const float work = waves * (rounds * pace + p->cost->summing * p->step * warps / SCHEDULERS) + storing +
                     p->cost->wave * (waves - 1) / together;

  const float in_flight = smaller(stages * warps * p->step_bytes * p->cost->byte, p->memory);
  return overlap(p, tiling, work, copying_time(p, tiling, round) + p->cost->disorder * in_flight);
}

/* Never above the estimate, and much cheaper on the host: as if every block had room at once, and never waited. */
static float least_time(const problem *p, const fp4_few_rows_tiling *tiling, float unsplit) {
  const float blocks = unsplit * (float)(1 << tiling->split_shift);
  const float workers = (float)(tiling->groups << tiling->slice_shift);
  const float round = round_time(p, workers * fp4_larger(blocks, 1));
  const float rounds = (float)(p->job->gemm.k >> (tiling->split_shift + tiling->slice_shift)) / SLICE_K;
  const float work = rounds * round + p->cost->summing * p->step * workers / SCHEDULERS +
                     p->cost->storing * (float)tiling->groups * p->tiles;
  return overlap(p, tiling, work, copying_time(p, tiling, p->step * workers / SCHEDULERS));
}

/* Enough to keep about 64 KB of weights on their way to an SM. More arrive out of order, and delay the first step.
 * That hardly matters over many waves, where a third stage covers the gathering of tokens. */
static int wanted_stages(const problem *p, const fp4_few_rows_tiling *tiling, int together, float blocks) {
  const int workers = tiling->groups << tiling->slice_shift;
  const bool long_and_light = p->memory > LONG_PRODUCT && p->gather == 0 && p->job->gemm.m <= 16;
  const bool split_and_wide = tiling->split_shift && p->tiles > 3; /* few steps, whose tokens outweigh the weights */
  const bool shallow = (workers >= 16 && long_and_light) || (workers >= 12 && split_and_wide);
  if (together == 1)
    return workers < 8 ? 4 : shallow ? 2 : 3;
  const bool gathers_for_long = p->gather > 0 && blocks > (float)(2 * together);
  return workers * together >= 12 && !gathers_for_long ? 2 : 3;
}

/* Also sets the stages and the least shared memory. */
static float try_tiling(const problem *p, fp4_few_rows_tiling *tiling) {
  tiling->stages = 2;
  tiling->least_shared_bytes = 0;
  fp4_few_rows_geometry geometry = fp4_few_rows_measure(p->job, tiling);
  const float blocks = (float)(geometry.column_tiles << tiling->split_shift) * p->blocks_per_tile;
  if (!fp4_few_rows_fits(p->job, p->gpu, tiling, &geometry))
    return INFINITY;
  const int by_registers = SM_REGISTERS / SCHEDULERS / (32 * tiling->registers) * SCHEDULERS * 32 / geometry.threads;
  const int by_memory = p->gpu->shared_per_sm / (geometry.shared_bytes + SHARED_RESERVED_PER_BLOCK);
  const float resident = fp4_larger(smaller((float)by_registers, (float)by_memory), 1);
  const int together = (int)smaller(whole_count(blocks), resident);
  const int wanted = tiling->has_ring ? wanted_stages(p, tiling, together, blocks) : 0;
  for (int bytes = geometry.shared_bytes + geometry.stage_bytes; tiling->stages < wanted;
       bytes += geometry.stage_bytes) {
    if (bytes > p->gpu->shared_per_block || (bytes + SHARED_RESERVED_PER_BLOCK) * together > p->gpu->shared_per_sm)
      break;
    tiling->stages++;
  }
  /* Blocks that start early crowd onto the SMs that fall idle first, which costs a long product more than it gains. */
  const bool gains_early = p->job->gemm.flags & FP4_CONSTANT_WEIGHTS;
  if (p->memory > (gains_early ? LONG_PRODUCT : LONG_PRODUCT / 2) && blocks <= resident)
    tiling->least_shared_bytes = p->gpu->shared_per_sm / (together + 1);
  return estimate(p, tiling, &geometry, blocks, resident);
}

/* Rules out, cheaply, tilings that never win: bit i stands for a split_shift of i. `blocks` is about the number on each
 * SM without a split. */
static unsigned promising_splits(int groups, int workers, bool gated, float blocks) {
  if (gated && groups % 2)
    return 0;
  const float least = groups > 1 + gated ? 0.7F : 0; /* below that, narrower blocks use more SMs */
  const bool whole = blocks >= least && (workers <= 8 || blocks <= 1);
  const bool halves = 2 * blocks >= least && 2 * blocks <= (workers <= 4 ? 2.0F : 1.0F);
  const bool quarters = 4 * blocks >= least && 4 * blocks < MOST_IN_QUARTERS;
  return (unsigned)whole | (unsigned)halves << 1 | (unsigned)quarters << 2;
}

static problem describe(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_few_rows_tiling *tiling) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const fp4_few_rows_load load = fp4_few_rows_expect(job);
  const float tokens = (float)tiling->tokens;
  const float rows = smaller(load.rows, (float)fp4_few_rows_tile_tokens(job, tiling->tokens));
  const float tiles = tokens / 8 - (tiling->spares_tile && rows <= tokens - 8 ? 1.0F : 0);
  const struct fp4_streaming_costs *cost = &gpu->costs->streaming;
  const float per_tile[] = {[INPUT_PLAIN] = tiling->has_ring ? cost->step_per_tile : cost->loaded_tile,
                            [INPUT_QUANTIZE_FAST] = cost->fast_quantized_tile,
                            [INPUT_FP4] = cost->loaded_tile,
                            [INPUT_NORM] = cost->step_per_tile + cost->normed_tile};
  return (problem){
      .job = job,
      .gpu = gpu,
      .cost = cost,
      .blocks_per_tile = load.matrices * whole_count(load.rows / tokens) / (float)gpu->sm_count,
      .tiles = tiles,
      .step = cost->step + per_tile[tiling->norms ? INPUT_NORM : fp4_few_rows_input(gemm)] * tiles -
              (gemm->b.type == FP4_MXFP4 ? cost->mxfp4_saving : 0),
      .gather = job->kind == FP4_JOB_MOE || gemm->k % PANEL_K ? cost->gather * rows : 0,
      .step_bytes = GROUP_ROWS * SLICE_K * fp4_weight_bytes(gemm->b.type),
      .memory = load.matrices * fp4_bytes_per_sm(job, gpu) * cost->byte,
  };
}

float fp4_few_rows_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_few_rows_tiling *tiling) {
  const problem p = describe(job, gpu, tiling);
  const float column_groups = (float)(job->gemm.n << job->gated) / GROUP_ROWS;
  fp4_few_rows_tiling candidate = *tiling;
  float least = INFINITY;
  for (size_t i = 0; i < sizeof shapes / sizeof shapes[0]; i++) {
    candidate.groups = shapes[i].groups;
    candidate.slice_shift = shapes[i].slice_shift;
    const float unsplit = column_groups / (float)candidate.groups * p.blocks_per_tile;
    const int workers = candidate.groups << candidate.slice_shift;
    unsigned splits = promising_splits(candidate.groups, workers, job->gated, unsplit);
    for (candidate.split_shift = 0; splits; candidate.split_shift++, splits >>= 1) {
      if (!(splits & 1) || (least < INFINITY && least_time(&p, &candidate, unsplit) >= least))
        continue;
      const float time = try_tiling(&p, &candidate);
      if (time < least) {
        least = time;
        *tiling = candidate;
      }
    }
  }
  const float fixed =
      p.cost->fixed + p.cost->fixed_per_tile * p.tiles + (job->gemm.b.type == FP4_MXFP4 ? p.cost->mxfp4_fixed : 0);
  if (job->kind == FP4_JOB_MOE)
    return fixed + p.cost->routing + least;
  const float input = tiling->norms ? p.cost->norm_fixed : job->staging ? p.cost->staged : 0;
  const float ring = p.cost->ragged * fp4_raggedness(job->gemm.k) * p.memory + p.cost->first_gather * p.gather + input;
  return fixed + (tiling->has_ring ? ring : 0) + least;
}
