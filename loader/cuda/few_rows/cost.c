/* Chooses a tiling by its expected time. The constants, in microseconds, were fitted to an H100; on other GPUs they
 * only rank the tilings. A step is one warp's product of a group and a slice. */
#include "launch.h"

#include <math.h>

#define FIXED 1.58F           /* the launch, the first weights' way from memory, and the results' way back */
#define FIXED_PER_TILE 0.097F /* for each 8 tokens */
#define MXFP4_FIXED 0.23F
#define ROUTING 1.33F /* to find the expert */
#define PACE 0.833F   /* scales the terms below, which rank the tilings, to a call's time */

#define CLUSTER 0.32F          /* for each doubling of the cluster */
#define STEP 0.247F            /* with the scheduler kept busy */
#define STEP_PER_TILE 0.054F   /* for each 8 tokens */
#define LONE_WARP 0.7F         /* of a step, lost by a scheduler that has one warp */
#define UNEVEN 0.83F           /* of what the busiest scheduler has above the mean */
#define LATENCY 0.25F          /* to refill a stage, beside REFILL */
#define REFILL 1.97F           /* of a round of steps */
#define SUMMING 1.1F           /* of a round of steps, to add up a block's sums */
#define STORING 0.093F         /* and for each group and 8 tokens of them */
#define WAVE 2.45F             /* between blocks that follow each other on an SM with room for one */
#define TAIL 0.96F             /* of a round of steps, which remains when the last weights have come */
#define DISORDER 0.3F          /* of the time that the bytes in flight take: they do not come in order */
#define NARROW 0.234F          /* of memory's time, lost where a step reads one slice of each row */
#define CONTENTION 0.195F      /* how far copies and arithmetic that take equally long fail to overlap */
#define MXFP4_SAVING 0.015F    /* on a step, whose scales need less work */
#define GATHER 0.04F           /* for the loader to copy 256 values of one token without a tensor map */
#define LOOKAHEAD_LATENCY 0.8F /* the lookahead kernels look one step ahead */

#define LONG_PRODUCT 8.0F

/* STEP_PER_TILE is multiplied by these, unless plain tokens wait in a tma_ring kernel's ring. */
static const float input_weights[] = {
    [INPUT_PLAIN] = 2, [INPUT_QUANTIZE_FAST] = 2.52F, [INPUT_QUANTIZE] = 10, [INPUT_FP4] = 2};

static const struct {
  int16_t groups, slice_shift;
} shapes[] = {{1, 2}, {1, 3}, {2, 1}, {2, 2}, {2, 3}, {3, 2}, {4, 1}, {4, 2}, {5, 1}, {7, 1}, {8, 1}};

/* What the tiling does not change. */
typedef struct problem {
  const fp4_job *job;
  const fp4_cuda_gpu *gpu;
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
  const float per_scheduler = mean + UNEVEN * (whole_count(mean) - mean);
  return p->step * (per_scheduler + LONE_WARP / per_scheduler);
}

static float copying_time(const problem *p, const fp4_few_rows_tiling *tiling, float round) {
  return p->memory * (1 + NARROW / (float)(1 << tiling->slice_shift)) + TAIL * round;
}

/* The time of arithmetic and copies side by side. It grows with each, which least_time relies on. */
static float overlap(const fp4_few_rows_tiling *tiling, float work, float copying) {
  const float shorter = smaller(work, copying);
  const float longer = fp4_larger(work, copying);
  return CLUSTER * (float)tiling->split_shift + longer + CONTENTION * shorter * shorter / longer;
}

static float estimate(const problem *p, const fp4_few_rows_tiling *tiling, const fp4_few_rows_geometry *geometry,
                      float blocks, float resident) {
  const float together = smaller(whole_count(blocks), resident);
  const float warps = (float)(tiling->groups << tiling->slice_shift) * together;
  const float round = round_time(p, warps);
  const float stages = (float)(tiling->stages < geometry->steps ? tiling->stages : geometry->steps);
  const float gather = p->gather * (float)(1 << tiling->slice_shift) / 2;
  const float refill = tiling->has_ring ? fp4_larger((LATENCY + REFILL * round) / stages, gather) : LOOKAHEAD_LATENCY;
  const float pace = geometry->steps > tiling->stages ? fp4_larger(round, refill) : round;
  const float rounds = (float)geometry->k_share / (float)(SLICE_K << tiling->slice_shift);
  const float waves = blocks > resident ? (blocks / resident + whole_count(blocks / resident)) / 2 : 1;
  const float storing = STORING * (float)tiling->groups * together * p->tiles;
  const float work = waves * (rounds * pace + SUMMING * round) + storing + WAVE * (waves - 1) / together;

  const float in_flight = smaller(stages * warps * p->step_bytes / SM_BYTES, p->memory);
  return overlap(tiling, work, copying_time(p, tiling, round) + DISORDER * in_flight);
}

/* Never above the estimate, and much cheaper on the host: as if every block had room at once, and never waited. */
static float least_time(const problem *p, const fp4_few_rows_tiling *tiling, float unsplit) {
  const float blocks = unsplit * (float)(1 << tiling->split_shift);
  const float workers = (float)(tiling->groups << tiling->slice_shift);
  const float round = round_time(p, workers * fp4_larger(blocks, 1));
  const float rounds = (float)(p->job->gemm.k >> (tiling->split_shift + tiling->slice_shift)) / SLICE_K;
  const float work = (rounds + SUMMING) * round + STORING * (float)tiling->groups * p->tiles;
  return overlap(tiling, work, copying_time(p, tiling, p->step * workers / SCHEDULERS));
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
  if ((p->job->gemm.flags & FP4_CONSTANT_WEIGHTS) && p->memory > LONG_PRODUCT && blocks <= resident)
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
  const unsigned input = fp4_few_rows_input(gemm);
  const float input_weight = tiling->has_ring && input == INPUT_PLAIN ? 1 : input_weights[input];
  return (problem){
      .job = job,
      .gpu = gpu,
      .blocks_per_tile = load.matrices * whole_count(load.rows / tokens) / (float)gpu->sm_count,
      .tiles = tiles,
      .step = STEP + STEP_PER_TILE * input_weight * tiles - (gemm->b.type == FP4_MXFP4 ? MXFP4_SAVING : 0),
      .gather = job->kind == FP4_JOB_MOE || gemm->k % PANEL_K ? GATHER * rows : 0,
      .step_bytes = GROUP_ROWS * SLICE_K * fp4_weight_bytes(gemm->b.type),
      .memory = load.matrices * fp4_read_time(job, gpu),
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
  const float fixed = FIXED + FIXED_PER_TILE * p.tiles + (job->gemm.b.type == FP4_MXFP4 ? MXFP4_FIXED : 0);
  return fixed + (job->kind == FP4_JOB_MOE ? ROUTING : 0) + PACE * least;
}
