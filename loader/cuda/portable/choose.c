/* Picks the tile with the shortest estimated time. */
#include "tiles.h"

#include "ptx/tiled/arguments.h"

#define ENOUGH_WARPS 8

static int resident_blocks(const fp4_tile_shape *shape, int shared_bytes, const fp4_cuda_gpu *gpu) {
  int blocks = shared_bytes > gpu->shared_per_block ? 0 : shape->resident;
  while (blocks > 1 && blocks * (shared_bytes + SHARED_RESERVED_PER_BLOCK) > gpu->shared_per_sm)
    blocks--;
  return blocks;
}

/* Stages are given up where that lets another block cover the waits of an SM's few warps. */
fp4_tile_fit fp4_tiles_fit(const fp4_tile_family *family, const fp4_tile_shape *shape, const fp4_cuda_gpu *gpu) {
  const fp4_tile_fit deep = {shape->stages, shape->shared_bytes, resident_blocks(shape, shape->shared_bytes, gpu)};
  if (deep.resident * shape->token_warps * shape->row_warps * shape->slices >= ENOUGH_WARPS)
    return deep;
  const int stage_bytes = shape->slices * (shape->tokens * family->token_bytes + shape->rows * family->slice_k / 2);
  const int shared_bytes = shape->shared_bytes - (shape->stages - TILE_LEAST_STAGES) * stage_bytes;
  const fp4_tile_fit shallow = {TILE_LEAST_STAGES, shared_bytes, resident_blocks(shape, shared_bytes, gpu)};
  return shallow.resident > deep.resident ? shallow : deep;
}

static float tiles_covering(int64_t size, int step) {
  const uint32_t tiles = ((uint32_t)size + (uint32_t)step - 1) / (uint32_t)step;
  return (float)tiles;
}

/* Token tiles of the job's full n and k; a smaller group counts in proportion. The routing is not known here, so each
 * expert that has rows is taken to end in a half-full tile. */
static float token_tiles(const fp4_job *job, int tokens) {
  if (job->kind == FP4_JOB_GEMM)
    return tiles_covering(job->gemm.m, tokens) * (float)job->gemm.batch;
  if (job->kind == FP4_JOB_MOE) {
    const float used = (float)(job->routing.experts < job->gemm.m ? job->routing.experts : job->gemm.m);
    return fp4_larger(used, (float)job->gemm.m / (float)tokens + used / 2);
  }
  float weights = 0;
  for (int64_t i = 0; i < job->group_count; i++) {
    const fp4_gemm_desc *group = fp4_group_sizes(job, i);
    weights += tiles_covering(group->m, tokens) * (float)(group->n * group->k);
  }
  return weights / fp4_larger(1, (float)(job->gemm.n * job->gemm.k));
}

static float rounded_up(float value) {
  if (value >= 0x1p24F)
    return value;
  const float whole = (float)(int32_t)value;
  return whole < value ? whole + 1 : whole;
}

static float estimated_time(const fp4_tile_family *family, const fp4_tile_shape *shape, const fp4_tile_fit *fit,
                            const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const struct fp4_tiled_costs *cost = &gpu->costs->tiled;
  const fp4_tile_costs stage = family->stage_costs(shape, gpu);
  const float resident = (float)fit->resident;
  const float column_tiles = tiles_covering(job->gemm.n, job->gated ? shape->rows / 2 : shape->rows);
  const float mean_blocks = token_tiles(job, shape->tokens) * column_tiles / (float)gpu->sm_count;
  const float blocks = fp4_larger(1, rounded_up(mean_blocks));
  const float stages = tiles_covering(job->gemm.k, family->slice_k * shape->slices);
  const float store = cost->sum * (float)(shape->tokens * shape->rows);

  /* The busiest SM works through its blocks, `resident` at a time; the last few may leave it waiting. */
  const float full_rounds = rounded_up(blocks / resident) - 1;
  const float last_blocks = blocks - full_rounds * resident;
  const float alone =
      cost->start + store + stages * fp4_larger(stage.serial, cost->load_latency / (float)(fit->stages - 2));
  const float share = store + stages * stage.busy;
  const float working =
      full_rounds * fp4_larger(alone, resident * share) + fp4_larger(alone, cost->start + last_blocks * share);
  /* L2 serves all SMs, so an idle one leaves its share to the others. */
  return fp4_larger(working, cost->start + store + mean_blocks * stages * stage.fetch);
}

bool fp4_tiles_choose(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, int kind, int kernel,
                      fp4_cuda_choice *choice) {
  int fastest = FP4_CUDA_ANY_KERNEL;
  float shortest = 0;
  for (int i = 0; i < family->shape_count; i++) {
    const fp4_tile_shape *shape = &family->shapes[i];
    const bool allowed = kernel == FP4_CUDA_ANY_KERNEL || kernel == i;
    const bool reorders = shape->slices > 1 && (job->gemm.flags & FP4_BATCH_INVARIANT); /* the sum over k */
    if (!allowed || reorders || shape->kind != kind)
      continue;
    const fp4_tile_fit fit = fp4_tiles_fit(family, shape, gpu);
    if (!fit.resident)
      continue;
    const float time = estimated_time(family, shape, &fit, job, gpu);
    if (fastest == FP4_CUDA_ANY_KERNEL || time < shortest) {
      fastest = i;
      shortest = time;
    }
  }
  if (fastest == FP4_CUDA_ANY_KERNEL)
    return false;
  /* The time leaves out launches and memory, so it is not offered against another family's. */
  *choice = (fp4_cuda_choice){
      .kernel = fastest, .microseconds = kernel == fastest ? shortest : 0, .workspace = fp4_tiles_workspace(job, gpu)};
  return true;
}
