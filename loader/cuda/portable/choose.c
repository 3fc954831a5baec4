/* Picks the tile with the shortest estimated time. */
#include "tiles.h"

#include <math.h>

#define SHARED_RESERVED_PER_BLOCK 1024
#define LOAD_LATENCY 900.0F  /* cycles from a copy's start to its data */
#define START_CYCLES 2500.0F /* finding the tile, and filling the pipeline */
#define CYCLES_PER_SUM 0.12F /* storing the tile */

static float larger(float one, float other) {
  return one > other ? one : other;
}

/* How rows fall to groups or experts is not looked at: each that has any is taken to end in a half-full tile. */
static float token_tiles(const fp4_job *job, int tokens) {
  const uint32_t step = (uint32_t)tokens;
  if (job->kind == FP4_JOB_GEMM) {
    const uint32_t tiles = ((uint32_t)job->gemm.m + step - 1) / step;
    return (float)tiles * (float)job->gemm.batch;
  }
  const int64_t parts = job->kind == FP4_JOB_MOE ? job->routing.experts : job->group_count;
  const float used = (float)(parts < job->gemm.m ? parts : job->gemm.m);
  return larger(used, (float)job->gemm.m / (float)tokens + used / 2);
}

static float rounded_up(float value) {
  if (value >= 0x1p24F)
    return value;
  const float whole = (float)(int32_t)value;
  return whole < value ? whole + 1 : whole;
}

static float estimated_cycles(const fp4_tile_family *family, const fp4_tile_shape *shape, const fp4_job *job,
                              const fp4_cuda_gpu *gpu) {
  const fp4_tile_costs costs = family->stage_costs(shape, gpu);
  const int fitting = gpu->shared_per_sm / (shape->shared_bytes + SHARED_RESERVED_PER_BLOCK);
  const float resident = larger(1, (float)(fitting < shape->resident ? fitting : shape->resident));
  const uint32_t columns = (uint32_t)(job->gated ? shape->rows / 2 : shape->rows);
  const uint32_t column_tiles = ((uint32_t)job->gemm.n + columns - 1) / columns;
  const float blocks = rounded_up(token_tiles(job, shape->tokens) * (float)column_tiles / (float)gpu->sm_count);
  const float stages = rounded_up((float)job->gemm.k / (float)(family->slice_k * shape->slices));
  const float store = CYCLES_PER_SUM * (float)(shape->tokens * shape->rows);

  /* The busiest SM works through its blocks, `resident` at a time; the last few may leave it waiting. */
  const float full_rounds = rounded_up(blocks / resident) - 1;
  const float last_blocks = blocks - full_rounds * resident;
  const float alone = START_CYCLES + store + stages * larger(costs.serial, LOAD_LATENCY / (float)(shape->stages - 2));
  const float share = store + stages * costs.busy;
  return full_rounds * larger(alone, resident * share) + larger(alone, START_CYCLES + last_blocks * share);
}

bool fp4_tiles_choose(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_tile_need need,
                      int kernel, fp4_cuda_choice *choice) {
  int fastest = FP4_CUDA_ANY_KERNEL;
  float shortest = INFINITY;
  for (int i = 0; i < family->shape_count; i++) {
    const fp4_tile_shape *shape = &family->shapes[i];
    const bool allowed = kernel == FP4_CUDA_ANY_KERNEL || kernel == i;
    if (!allowed || shape->kind != need.kind || shape->shared_bytes > gpu->shared_per_block)
      continue;
    const float cycles = estimated_cycles(family, shape, job, gpu);
    if (cycles <= shortest) {
      fastest = i;
      shortest = cycles;
    }
  }
  if (fastest == FP4_CUDA_ANY_KERNEL)
    return false;
  *choice = (fp4_cuda_choice){.kernel = fastest, .workspace = fp4_tiles_workspace(job, need.staged)};
  return true;
}
