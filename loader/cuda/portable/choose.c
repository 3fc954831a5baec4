/* Picks the tile, and the parts of K, with the shortest estimated time. */
#include "tiles.h"

#include "ptx/frame/frame.h"

#define ENOUGH_WARPS 8
#define MOST_PARTS 16
#define PARTS_BYTES_PER_SM (96 << 10) /* the sums of three blocks of 64 x 128 */
#define MOST_PARTS_BYTES (12 << 20)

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

/* One shape on one job, whatever the parts. */
typedef struct tiling {
  const struct fp4_tiled_costs *cost;
  fp4_tile_fit fit;
  fp4_tile_costs stage;
  float tiles_per_sm, store;
  int stage_k;
} tiling;

static float estimated_time(const tiling *of, int64_t k_share, int parts) {
  const struct fp4_tiled_costs *cost = of->cost;
  const float resident = (float)of->fit.resident;
  const float mean_blocks = of->tiles_per_sm * (float)parts;
  const float blocks = fp4_larger(1, rounded_up(mean_blocks));
  const float stages = tiles_covering(k_share, of->stage_k);

  /* The busiest SM works through its blocks, `resident` at a time; the last few may leave it waiting. */
  const float full_rounds = rounded_up(blocks / resident) - 1;
  const float last_blocks = blocks - full_rounds * resident;
  const float alone =
      cost->start + of->store + stages * fp4_larger(of->stage.serial, cost->load_latency / (float)(of->fit.stages - 2));
  const float share = of->store + stages * of->stage.busy;
  const float working =
      full_rounds * fp4_larger(alone, resident * share) + fp4_larger(alone, cost->start + last_blocks * share);
  /* L2 serves all SMs, so an idle one leaves its share to the others. */
  const float multiplying = fp4_larger(working, cost->start + of->store + mean_blocks * stages * of->stage.fetch);
  /* The second kernel starts as the first does, and reads each sum in the time that it took to store. */
  return parts > 1 ? multiplying + cost->start + mean_blocks * of->store : multiplying;
}

/* The bytes of one part; MOST_PARTS_BYTES stands for any more. */
static int64_t part_bytes(const fp4_job *job) {
  const int64_t rows = fp4_min(job->gemm.m * job->gemm.batch, MOST_PARTS_BYTES);
  return fp4_min(rows * fp4_tiles_part_row_bytes(job), MOST_PARTS_BYTES);
}

/* The most workspace that parts may take. They change the order of the sum with m. Hopper, where they have not been
 * timed, has them only for a kernel that is named. */
static int64_t parts_room(const fp4_job *job, const fp4_cuda_gpu *gpu, bool named) {
  const int64_t parts = fp4_min(job->gemm.k / TILE_SHARE_UNIT, MOST_PARTS);
  if (parts < 2 || job->kind == FP4_JOB_GROUPED || (job->gemm.flags & FP4_BATCH_INVARIANT) ||
      (gpu->capability == 90 && !named))
    return 0;
  return fp4_min(parts * part_bytes(job), fp4_min((int64_t)gpu->sm_count * PARTS_BYTES_PER_SM, MOST_PARTS_BYTES));
}

static size_t table_bytes(const fp4_job *job) {
  return job->kind == FP4_JOB_GROUPED ? UPLOAD_MOST_BYTES : 0;
}

size_t fp4_tiles_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return table_bytes(job) + (size_t)parts_room(job, gpu, job->gemm.kernel);
}

static void offer(fp4_cuda_choice *best, int kernel, int64_t k_share, float time) {
  if (best->kernel < 0 || time < best->microseconds)
    *best = (fp4_cuda_choice){.kernel = kernel, .detail[FP4_TILES_K_SHARE] = (int)k_share, .microseconds = time};
}

/* K whole, and in as many parts as give each SM one block, two, and so on while it has room. */
static void offer_parts(fp4_cuda_choice *best, int kernel, const tiling *of, int64_t k, int most_parts) {
  offer(best, kernel, 0, estimated_time(of, k, 1));
  int tried = 1;
  for (int blocks = 1; blocks <= of->fit.resident && tried < most_parts; blocks++) {
    const bool all_fit = (float)most_parts * of->tiles_per_sm <= (float)blocks;
    const int parts = all_fit ? most_parts : (int)((float)blocks / of->tiles_per_sm);
    if (parts <= tried)
      continue;
    tried = parts;
    const int64_t share = (int64_t)tiles_covering(k, parts * TILE_SHARE_UNIT) * TILE_SHARE_UNIT;
    offer(best, kernel, share, estimated_time(of, share, (int)tiles_covering(k, (int)share)));
  }
}

static fp4_cuda_choice fastest(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, int kind,
                               int kernel, int64_t room) {
  const int most_parts = room ? (int)(room / part_bytes(job)) : 1;
  fp4_cuda_choice best = FP4_CUDA_NO_CHOICE;
  for (int i = 0; i < family->shape_count; i++) {
    const fp4_tile_shape *shape = &family->shapes[i];
    const bool allowed = kernel == FP4_CUDA_ANY_KERNEL || kernel == i;
    const bool reorders = shape->slices > 1 && (job->gemm.flags & FP4_BATCH_INVARIANT); /* the sum over k */
    if (!allowed || reorders || shape->kind != kind)
      continue;
    const float column_tiles = tiles_covering(job->gemm.n, job->gated ? shape->rows / 2 : shape->rows);
    const tiling candidate = {.cost = &gpu->costs->tiled,
                              .fit = fp4_tiles_fit(family, shape, gpu),
                              .stage = family->stage_costs(shape, gpu),
                              .tiles_per_sm = token_tiles(job, shape->tokens) * column_tiles / (float)gpu->sm_count,
                              .store = gpu->costs->tiled.sum * (float)(shape->tokens * shape->rows),
                              .stage_k = family->slice_k * shape->slices};
    if (candidate.fit.resident)
      offer_parts(&best, i, &candidate, job->gemm.k, most_parts);
  }
  return best;
}

bool fp4_tiles_choose(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, int kind, int kernel,
                      fp4_cuda_choice *choice) {
  const bool named = kernel != FP4_CUDA_ANY_KERNEL;
  *choice = fastest(family, job, gpu, kind, kernel, parts_room(job, gpu, named));
  choice->workspace = table_bytes(job);
  /* The time leaves out launches and memory, so it is not offered against another family's. */
  if (!named)
    choice->microseconds = 0;
  return choice->kernel >= 0;
}

fp4_cuda_choice fp4_tiles_settle(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu,
                                 const fp4_cuda_choice *choice) {
  const int share = choice->detail[FP4_TILES_K_SHARE];
  if (!share || (size_t)(fp4_ceil_div(job->gemm.k, share) * part_bytes(job)) <= job->gemm.workspace_size)
    return *choice;
  return fastest(family, job, gpu, family->shapes[choice->kernel].kind,
                 job->gemm.kernel ? choice->kernel : FP4_CUDA_ANY_KERNEL, (int64_t)job->gemm.workspace_size);
}
