/* Picks the tile, and the parts of K, with the shortest estimated time. */
#include "tiles.h"

#include "api/layouts.h"
#include "ptx/frame/frame.h"

#define ENOUGH_WARPS 8
#define MOST_PARTS 16
#define PARTS_BYTES_PER_SM (96 << 10) /* the sums of three blocks of 64 x 128 */
#define MOST_PARTS_BYTES (12 << 20)
#define MOST_WAVES 16 /* after more, a last one that is short of tiles costs little */
#define LONGEST_WALK 4
#define ROUNDS_OF_WALKS 6 /* at least, for an SM: with fewer, the last one leaves too many idle */

static int warps_of(const fp4_tile_shape *shape) {
  return shape->token_warps * shape->row_warps * shape->slices;
}

static int stage_k(const fp4_tile_family *family, const fp4_tile_shape *shape) {
  return family->slice_k * shape->slices * shape->depth;
}

static int resident_blocks(const fp4_tile_shape *shape, int shared_bytes, const fp4_cuda_gpu *gpu) {
  int blocks = shape->resident;
  while (blocks && !fp4_cuda_blocks_fit(gpu, blocks, shared_bytes))
    blocks--;
  return blocks;
}

/* Stages are given up where that lets another block cover the waits of an SM's few warps. */
fp4_tile_fit fp4_tiles_fit(const fp4_tile_family *family, const fp4_tile_shape *shape, const fp4_cuda_gpu *gpu) {
  const fp4_tile_fit deep = {shape->stages, shape->shared_bytes, resident_blocks(shape, shape->shared_bytes, gpu)};
  if (deep.resident * warps_of(shape) >= ENOUGH_WARPS)
    return deep;
  const int stages = TILE_LEAST_STAGES + family->reads_ahead;
  const int slice_bytes = shape->tokens * family->token_bytes + shape->rows * family->slice_k / 2;
  const int shared_bytes = shape->shared_bytes - (shape->stages - stages) * shape->slices * shape->depth * slice_bytes;
  const fp4_tile_fit shallow = {stages, shared_bytes, resident_blocks(shape, shared_bytes, gpu)};
  return shallow.resident > deep.resident ? shallow : deep;
}

static float tiles_covering(int64_t size, int step) {
  const uint32_t tiles = ((uint32_t)size + (uint32_t)step - 1) / (uint32_t)step;
  return (float)tiles;
}

static float rounded_up(float value) {
  if (value >= 0x1p24F)
    return value;
  const float whole = (float)(int32_t)value;
  return whole < value ? whole + 1 : whole;
}

/* A job's rows, as tiles of its full n and k; a smaller group counts in proportion. */
typedef struct row_tiles {
  float matrices, count;
  float tokens; /* that one multiplies */
} row_tiles;

static row_tiles share_rows(const fp4_job *job, const fp4_tile_shape *shape) {
  const float m = (float)job->gemm.m;
  const float tokens = (float)shape->tokens;
  if (job->kind == FP4_JOB_GEMM)
    return (row_tiles){(float)job->gemm.batch, tiles_covering(job->gemm.m, shape->tokens) * (float)job->gemm.batch,
                       (float)fp4_tiles_even_share(shape, fp4_max(job->gemm.m, 1))};
  row_tiles tiles = {0};
  float rows = m;
  if (job->kind == FP4_JOB_MOE) {
    /* The routing is not known here. Rows are taken to fall at random, and each expert to end in a half-full tile. */
    const float experts = (float)job->routing.experts;
    tiles.matrices = m / fp4_larger(1, m / experts + 1 / (1 + m / experts / 2 + m * m / (experts * experts) / 4));
    tiles.count = fp4_larger(tiles.matrices, m / tokens + tiles.matrices / 2);
  } else {
    rows = 0;
    for (int64_t i = 0; i < job->group_count; i++) {
      const fp4_gemm_desc *group = fp4_group_sizes(job, i);
      const float share = (float)(group->n * group->k) / fp4_larger(1, (float)(job->gemm.n * job->gemm.k));
      tiles.matrices += group->m ? share : 0;
      tiles.count += tiles_covering(group->m, shape->tokens) * share;
      rows += (float)group->m * share;
    }
  }
  const float run = (float)shape->run;
  const float multiplied = fp4_larger(run, rows / fp4_larger(tiles.count, 1) + run / 2);
  tiles.tokens = multiplied < tokens ? multiplied : tokens;
  return tiles;
}

/* One shape on one job, whatever the parts. */
typedef struct tiling {
  const struct fp4_tiled_costs *cost;
  fp4_tile_costs stage;
  float resident, stage_wait; /* what a block that has the SM to itself adds to each stage */
  float column_tiles, row_tiles_per_sm;
  float ends, sums; /* of a block: the SM's time for its start and its stores, and how many these are */
  float memory;
  int64_t k;
  int stage_k, columns;
  bool can_walk;
} tiling;

static float weight_bytes(fp4_type type) {
  return fp4_is_packed(type) ? 0.5F + 1 / (float)fp4_block_length(type) : (float)fp4_element_size(type);
}

static tiling describe(const fp4_tile_family *family, const fp4_tile_shape *shape, const fp4_job *job,
                       const fp4_cuda_gpu *gpu) {
  const struct fp4_tiled_costs *cost = &gpu->costs->tiled;
  const fp4_tile_fit fit = fp4_tiles_fit(family, shape, gpu);
  const row_tiles rows = share_rows(job, shape);
  const fp4_tile_costs stage = family->stage_costs(shape, rows.tokens, gpu);
  const float in_flight = (float)(fit.stages - 1 - family->reads_ahead);
  const float sums = rows.tokens * (float)shape->rows;
  const float weights = rows.matrices * (float)(job->gemm.n << job->gated) * (float)job->gemm.k;
  return (tiling){
      .cost = cost,
      .stage = stage,
      .resident = (float)fit.resident,
      .stage_wait = fp4_larger(stage.serial, cost->load_latency / in_flight) - stage.busy,
      .column_tiles = tiles_covering(job->gemm.n, shape->rows >> job->gated),
      .row_tiles_per_sm = rows.count / (float)gpu->sm_count,
      .ends = cost->warp * (float)warps_of(shape) + cost->sum * sums,
      .sums = sums,
      .memory = weights * weight_bytes(job->gemm.b.type) * cost->byte / (float)gpu->sm_count,
      .k = job->gemm.k,
      .stage_k = stage_k(family, shape),
      .columns = shape->rows >> job->gated,
      .can_walk = job->kind == FP4_JOB_MOE && shape->tokens <= TILE_WALKING_TOKENS,
  };
}

/* A block's own work, and what it spends waiting if it is alone. */
typedef struct block {
  float busy, idle;
} block;

static block block_over(const tiling *of, int64_t k) {
  const float stages = tiles_covering(k, of->stage_k);
  return (block){of->ends + stages * of->stage.busy, of->cost->start + stages * of->stage_wait};
}

/* The work of the SM's other blocks fills a part of one block's waits. */
static float beside(const tiling *of, block one, float others) {
  return one.busy + others + one.idle * one.idle / (one.idle + of->cost->filling * others);
}

/* An SM works through so many blocks, `resident` at a time. Shorter ones follow, and join a last round that has room.
 */
static float working_time(const tiling *of, block first, float count, block last, float last_count) {
  const float rounds = rounded_up(count / of->resident) - 1;
  const float left = count - rounds * of->resident;
  const float full = rounds * beside(of, first, (of->resident - 1) * first.busy);
  if (left < of->resident || last_count == 0)
    return full + beside(of, first, (left - 1) * first.busy + last_count * last.busy);
  return full + beside(of, first, (left - 1) * first.busy) + beside(of, last, (last_count - 1) * last.busy);
}

/* The column tiles past the whole ones take K in shares. */
static float estimated_time(const tiling *of, float whole_tiles, int64_t k_share) {
  const struct fp4_tiled_costs *cost = of->cost;
  const block whole = block_over(of, of->k);
  const block part = block_over(of, k_share);
  const float wholes = whole_tiles * of->row_tiles_per_sm;
  const float parts =
      k_share ? (of->column_tiles - whole_tiles) * of->row_tiles_per_sm * tiles_covering(of->k, (int)k_share) : 0;
  const float working = wholes > 0 ? working_time(of, whole, rounded_up(wholes), part, rounded_up(parts))
                                   : working_time(of, part, fp4_larger(1, rounded_up(parts)), part, 0);
  /* L2 and memory serve all SMs, so an idle one leaves its share to the others. */
  const float stages = of->column_tiles * of->row_tiles_per_sm * tiles_covering(of->k, of->stage_k);
  const float copying = cost->start + fp4_larger(of->memory, stages * of->stage.fetch);
  const float longer = fp4_larger(working, copying);
  const float shorter = working + copying - longer;
  const float adding = k_share ? cost->second_kernel + parts * of->sums * cost->part_sum : 0;
  return cost->launch + longer + cost->contention * shorter * shorter * shorter / (longer * longer) + adding;
}

/* The bytes of one part; MOST_PARTS_BYTES stands for any more. */
static int64_t part_bytes(const fp4_job *job, int64_t whole_columns) {
  const int64_t rows = fp4_min(job->gemm.m * job->gemm.batch, MOST_PARTS_BYTES);
  return fp4_min(rows * fp4_tiles_part_row_bytes(job, whole_columns), MOST_PARTS_BYTES);
}

static int64_t most_parts(const fp4_job *job) {
  return fp4_min(job->gemm.k / TILE_SHARE_UNIT, MOST_PARTS);
}

/* The most workspace that parts may take. They change the order of the sum with m. Hopper, where they have not been
 * timed on the odd jobs that come here, has them only for a kernel that is named. */
static int64_t parts_room(const fp4_job *job, const fp4_cuda_gpu *gpu, bool named) {
  if (most_parts(job) < 2 || job->kind == FP4_JOB_GROUPED || (job->gemm.flags & FP4_BATCH_INVARIANT) ||
      (gpu->capability == 90 && !named))
    return 0;
  return fp4_min(most_parts(job) * part_bytes(job, 0),
                 fp4_min((int64_t)gpu->sm_count * PARTS_BYTES_PER_SM, MOST_PARTS_BYTES));
}

static size_t table_bytes(const fp4_job *job) {
  return job->kind == FP4_JOB_GROUPED ? UPLOAD_MOST_BYTES : 0;
}

size_t fp4_tiles_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return table_bytes(job) + (size_t)parts_room(job, gpu, job->gemm.kernel);
}

static int walk_of(const tiling *of) {
  const float walk = of->can_walk ? of->column_tiles * of->row_tiles_per_sm / (of->resident * ROUNDS_OF_WALKS) : 1;
  return walk < LONGEST_WALK ? (int)fp4_larger(walk, 1) : LONGEST_WALK;
}

static void offer(fp4_cuda_choice *best, int kernel, const tiling *of, float whole_tiles, int64_t k_share) {
  const float time = estimated_time(of, whole_tiles, k_share);
  if (best->kernel < 0 || time < best->microseconds)
    *best = (fp4_cuda_choice){.kernel = kernel,
                              .detail = {[FP4_TILES_K_SHARE] = (int)k_share,
                                         [FP4_TILES_WHOLE_COLUMNS] = k_share ? (int)whole_tiles * of->columns : 0,
                                         [FP4_TILES_WALK] = k_share ? 1 : walk_of(of)},
                              .microseconds = time};
}

/* The column tiles past the whole ones, in as many parts as give each SM one block, two, and so on while it has room.
 */
static void offer_parts(fp4_cuda_choice *best, int kernel, const tiling *of, const fp4_job *job, int whole_tiles,
                        int64_t room) {
  const float tiles_per_sm = (of->column_tiles - (float)whole_tiles) * of->row_tiles_per_sm;
  const int most = (int)fp4_min(room / part_bytes(job, (int64_t)whole_tiles * of->columns), most_parts(job));
  /* A grid that overflows the first round may put two whole tiles on one SM, and none on another. */
  const float wholes = rounded_up((float)whole_tiles * of->row_tiles_per_sm);
  const float free_places = wholes < of->resident ? of->resident - wholes : of->resident;
  int tried = 1;
  for (int blocks = 1; (float)blocks <= free_places && tried < most; blocks++) {
    const int parts = (float)most * tiles_per_sm <= (float)blocks ? most : (int)((float)blocks / tiles_per_sm);
    if (parts <= tried)
      continue;
    tried = parts;
    const int64_t share = (int64_t)tiles_covering(of->k, parts * TILE_SHARE_UNIT) * TILE_SHARE_UNIT;
    offer(best, kernel, of, (float)whole_tiles, share);
  }
}

/* K whole; in parts; and, where the tiles are known, in parts for just those of a last wave that leaves SMs idle. */
static void offer_tiling(fp4_cuda_choice *best, int kernel, const tiling *of, const fp4_job *job, int64_t room) {
  const float waves = of->column_tiles * of->row_tiles_per_sm;
  /* Sparing the host what cannot win: no SM does less than the mean, and parts cost a second kernel. */
  const float least = of->cost->launch + fp4_larger(waves * block_over(of, of->k).busy, of->cost->start + of->memory);
  if (best->kernel >= 0 && least >= best->microseconds)
    return;
  offer(best, kernel, of, of->column_tiles, 0);
  if (!room || least + of->cost->second_kernel >= best->microseconds)
    return;
  offer_parts(best, kernel, of, job, 0, room);
  if (job->kind != FP4_JOB_GEMM || waves <= 1 || waves >= MOST_WAVES)
    return;
  const int whole_tiles = (int)((float)(int)waves / of->row_tiles_per_sm);
  if (whole_tiles && (float)whole_tiles < of->column_tiles)
    offer_parts(best, kernel, of, job, whole_tiles, room);
}

static fp4_cuda_choice fastest(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, int kind,
                               int kernel, int64_t room) {
  fp4_cuda_choice best = FP4_CUDA_NO_CHOICE;
  for (int i = 0; i < family->shape_count; i++) {
    const fp4_tile_shape *shape = &family->shapes[i];
    const bool allowed = kernel == FP4_CUDA_ANY_KERNEL || kernel == i;
    const bool reorders = shape->slices > 1 && (job->gemm.flags & FP4_BATCH_INVARIANT); /* the sum over k */
    if (!allowed || reorders || shape->kind != kind)
      continue;
    const tiling candidate = describe(family, shape, job, gpu);
    if (candidate.resident > 0)
      offer_tiling(&best, i, &candidate, job, room);
  }
  return best;
}

bool fp4_tiles_choose(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, int kind, int kernel,
                      fp4_cuda_choice *choice) {
  const bool named = kernel != FP4_CUDA_ANY_KERNEL;
  *choice = fastest(family, job, gpu, kind, kernel, parts_room(job, gpu, named));
  choice->workspace = table_bytes(job);
  /* The costs were fitted to aligned FP4 weights, and Hopper sends only odd jobs here. */
  if (!named && (gpu->capability == 90 || !fp4_is_packed(job->gemm.b.type)))
    choice->microseconds = 0;
  return choice->kernel >= 0;
}

fp4_cuda_choice fp4_tiles_settle(const fp4_tile_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu,
                                 const fp4_cuda_choice *choice) {
  const int share = choice->detail[FP4_TILES_K_SHARE];
  const int64_t bytes = part_bytes(job, choice->detail[FP4_TILES_WHOLE_COLUMNS]);
  if (!share || (size_t)(fp4_ceil_div(job->gemm.k, share) * bytes) <= job->gemm.workspace_size)
    return *choice;
  return fastest(family, job, gpu, family->shapes[choice->kernel].kind,
                 job->gemm.kernel ? choice->kernel : FP4_CUDA_ANY_KERNEL, (int64_t)job->gemm.workspace_size);
}
