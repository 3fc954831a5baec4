/* Which tcgen05 kernel takes a job: the one that a model of an SM expects to finish first. */
#include "ptx/sm_100/sm_100.h"
#include "loader/cuda/persistent/persistent.h"

/* Microseconds, from the B200's published rates. None has been measured. */
#define CYCLE 0x1p-11F          /* about 2 GHz; a power of two keeps equal counts of cycles equal */
#define MMA_TOKEN (2 * CYCLE)   /* for one product and one step */
#define SHARED_ROW CYCLE        /* a step's 128 bytes of a row, as the MMAs read them */
#define FETCH_ROW (3 * CYCLE)   /* those bytes and their scales from L2 */
#define RECEIVE_ROW CYCLE       /* the same from the other CTA's multicast */
#define STORE_TOKEN (8 * CYCLE) /* the epilogue, for one product */
#define EXCHANGE_TOKEN (8 * CYCLE)
#define CLUSTER_BARRIERS (600 * CYCLE)

#define MAX_SPLIT 4
#define FEW_ROWS 16

#define THREADS (32 * (FIXED_WARPS + MAX_SCALE_WARPS))
#define KERNEL(name, products, width, team) {"sm100_" #name, THREADS, SM100_SHARED_BYTES},
#define EIGHT_KERNEL(name, ...) {"sm100_eight_" #name, THREADS, SM100_SHARED_BYTES},
#define SHAPE(name, products, width, team)                                                                             \
  {products, width, TILE_COLUMNS, team, FIXED_WARPS, MAX_SCALE_WARPS, MAX_SCALE_TURNS, SM100_SHARED_BYTES},

/* Each shape has a second name, under which it takes MXFP8 tokens. A step of those costs about as much, for half the K.
 */
// clang-format off
static const fp4_cuda_kernel kernels[] = {
    SM100_SHAPES(KERNEL)
    SM100_SHAPES(EIGHT_KERNEL)
};
// clang-format on

static const fp4_persistent_shape shapes[] = {SM100_SHAPES(SHAPE)};
enum { SHAPE_COUNT = sizeof shapes / sizeof *shapes };

/* A job as one shape would cut it. A unit is what one cluster covers at a time. */
typedef struct cut {
  int64_t most_units;       /* whatever the routing */
  float units, steps, rows; /* as expected: the last two are summed over the units, and rows over their steps too */
} cut;

typedef struct survey {
  int64_t problems;
  cut cuts[SHAPE_COUNT];
} survey;

/* Sizes are below 2^31, and a 32-bit division is the quicker. */
static int64_t pieces(int64_t size, int piece) {
  return (uint32_t)(size + piece - 1) / (uint32_t)piece;
}

static void add_to_cut(const fp4_job *job, const fp4_gemm_desc *part, const fp4_persistent_shape *shape, cut *sum) {
  const int unit_tokens = shape->team == TEAM_WEIGHTS ? 2 * shape->width : shape->width;
  const int64_t across = pieces(part->n, shape->team == TEAM_TOKENS ? 2 * TILE_COLUMNS : TILE_COLUMNS);
  int64_t matrices = part->batch;
  int64_t down = pieces(part->m, unit_tokens);
  int64_t most_down = matrices * down;
  if (job->kind == FP4_JOB_MOE) {
    /* The routing is on the device. Each expert may end in a ragged unit, and is taken to have a little over its share.
     */
    matrices = job->routing.experts < part->m ? job->routing.experts : part->m;
    most_down += matrices - 1;
    const int64_t share = pieces(part->m, (int)matrices);
    down = pieces(share + share / 4, unit_tokens);
  }
  sum->most_units += most_down < FP4_PERSISTENT_MOST_TILES ? most_down * across : FP4_PERSISTENT_MOST_TILES;
  const float units = (float)matrices * (float)down * (float)across;
  const float steps = (float)pieces(part->k, fp4_persistent_step_k(job));
  sum->units += units;
  sum->steps += units * steps;
  sum->rows += (float)part->m * (float)part->batch * (float)across * steps;
}

static bool suits(const fp4_job *job, const fp4_persistent_shape *shape) {
  return shape->products == 1 + job->gated &&
         (shape->team != TEAM_SPLIT || (job->kind == FP4_JOB_GEMM && !(job->gemm.flags & FP4_BATCH_INVARIANT)));
}

/* False where the family cannot read an operand. */
static bool survey_job(const fp4_job *job, survey *found) {
  for (int64_t index = 0; index < fp4_persistent_part_count(job); index++) {
    fp4_gemm_desc storage;
    const fp4_gemm_desc *part = fp4_persistent_part(job, index, &storage);
    if (!part)
      continue;
    if (!fp4_persistent_can_read(job, part))
      return false;
    found->problems++;
    for (int shape = 0; shape < SHAPE_COUNT; shape++)
      if (suits(job, &shapes[shape]) && found->cuts[shape].most_units < FP4_PERSISTENT_MOST_TILES)
        add_to_cut(job, part, &shapes[shape], &found->cuts[shape]);
  }
  return true;
}

/* The slowest of the tensor cores, shared memory and the way in from L2, for a tile that has this many tokens. */
static float step_time(const fp4_persistent_shape *shape, float tokens) {
  const float products = (float)shape->products;
  const float weights = products * TILE_COLUMNS;
  const float width = (float)shape->width;
  float received = 0;
  if (shape->team == TEAM_TOKENS || shape->team == TEAM_WEIGHTS)
    received = (shape->team == TEAM_TOKENS ? width : weights) / 2;
  const float issued = fp4_larger(tokens, 64);
  const float multiply = products * issued * MMA_TOKEN;
  const float read = (weights + products * issued) * SHARED_ROW;
  const float fill = (weights + width - received) * FETCH_ROW + received * RECEIVE_ROW;
  return fp4_larger(fp4_larger(multiply, read), fill);
}

/* A cluster lies within one GPC, whose SMs seldom number a multiple of four. */
static int resident_clusters(const fp4_cuda_gpu *gpu, int cluster_size) {
  const int usable = cluster_size > 2 ? gpu->sm_count - gpu->sm_count / 8 : gpu->sm_count;
  return usable >= cluster_size ? usable / cluster_size : 1;
}

static float job_time(const fp4_persistent_shape *shape, const cut *sum, int cluster_size, int resident) {
  const float waves = (float)fp4_ceil_div((int64_t)sum->units, resident);
  const float steps = sum->steps / sum->units;
  const float tokens = sum->rows / sum->steps / (shape->team == TEAM_WEIGHTS ? 2.0F : 1.0F);
  const float step = step_time(shape, tokens);
  const float sums = tokens * (float)shape->products;
  const float store = sums * STORE_TOKEN;
  if (shape->team == TEAM_SPLIT) {
    const float share = (float)pieces((int64_t)steps, cluster_size);
    return waves * (share * step + sums * EXCHANGE_TOKEN + store / (float)cluster_size + 2 * CLUSTER_BARRIERS);
  }
  /* Each epilogue but the last runs beside the next tile. */
  const float barriers = cluster_size > 1 ? CLUSTER_BARRIERS : 0.0F;
  return steps * step + (waves - 1) * fp4_larger(steps * step, store) + store + barriers;
}

/* Makes `kernel` the choice if, at some cluster size, it takes less time than `best`, which is 0 at first. */
static void consider(const fp4_job *job, const fp4_cuda_gpu *gpu, const survey *found, int kernel, float *best,
                     fp4_cuda_choice *choice) {
  const fp4_persistent_shape *shape = &shapes[kernel];
  const cut *sum = &found->cuts[kernel];
  if (!suits(job, shape) || sum->most_units >= FP4_PERSISTENT_MOST_TILES / MAX_SPLIT)
    return;
  const bool splits = shape->team == TEAM_SPLIT;
  const int smallest = shape->team == TEAM_SOLO ? 1 : 2;
  const int64_t largest = splits ? pieces(job->gemm.k, fp4_persistent_step_k(job)) : smallest;
  for (int size = smallest; size <= largest && size <= MAX_SPLIT && size <= gpu->most_cluster_blocks; size *= 2) {
    const int resident = resident_clusters(gpu, size);
    const float time = found->problems ? job_time(shape, sum, size, resident) : 1;
    if (*best > 0 && time >= *best)
      continue;
    *best = time;
    choice->kernel = kernel;
    choice->detail[FP4_PERSISTENT_CLUSTER_SIZE] = size;
    choice->detail[FP4_PERSISTENT_CLUSTERS] = splits || sum->most_units < resident ? (int)sum->most_units : resident;
  }
}

/* A tensor map cannot gather. */
static fp4_stage_form form(const fp4_job *job) {
  const bool gathers = job->kind == FP4_JOB_MOE && job->routing.row_index;
  if (fp4_may_round_to_mxfp8(job) && (gathers || job->gemm.a.type != FP4_MXFP8))
    return fp4_persistent_form(job, FP4_MXFP8);
  const bool staged = job->gemm.quantize || (gathers && fp4_is_packed(job->gemm.a.type));
  return staged ? fp4_persistent_form(job, job->gemm.b.type) : (fp4_stage_form){0};
}

/* An expert's K is never split here. The few-rows family splits it, and is about half as fast on each SM. */
static bool leaves_most_idle(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice) {
  return job->kind == FP4_JOB_MOE && job->gemm.m <= FEW_ROWS && !(job->gemm.flags & FP4_BATCH_INVARIANT) &&
         2 * choice->detail[FP4_PERSISTENT_CLUSTERS] * choice->detail[FP4_PERSISTENT_CLUSTER_SIZE] < gpu->sm_count;
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  survey found = {0};
  const bool in_8_bits =
      fp4_may_round_to_mxfp8(job) && (kernel != FP4_CUDA_ANY_KERNEL || fp4_cuda_mxfp8_pays(job, gpu));
  if (!(in_8_bits || fp4_is_packed(job->gemm.a.type)) || gpu->shared_per_block < SM100_SHARED_BYTES ||
      !survey_job(job, &found))
    return false;
  choice->workspace = fp4_persistent_table_bytes(found.problems);
  choice->detail[FP4_PERSISTENT_PROBLEMS] = (int)found.problems;

  const int first = in_8_bits ? SHAPE_COUNT : 0;
  float best = 0;
  for (int candidate = 0; candidate < SHAPE_COUNT; candidate++)
    if (kernel == FP4_CUDA_ANY_KERNEL || kernel == first + candidate)
      consider(job, gpu, &found, candidate, &best, choice);
  choice->kernel += first;
  return best > 0 && (kernel != FP4_CUDA_ANY_KERNEL || !leaves_most_idle(job, gpu, choice));
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  return fp4_persistent_launch(call, job, &shapes[choice->kernel % SHAPE_COUNT], choice);
}

const fp4_cuda_family fp4_cuda_sm_100_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = 2 * SHAPE_COUNT,
    .entry_count = SHAPE_COUNT,
    .starts_beside_stage = true,
    .can_be_invariant = true,
    .form = form,
    .choose = choose,
    .workspace_bound = fp4_persistent_workspace_bound,
    .launch = launch,
};
