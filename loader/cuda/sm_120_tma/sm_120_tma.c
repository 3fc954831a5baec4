/* The sm_120_tma family: FP4 x FP4 products that give each SM several full tiles. */
#include "ptx/sm_120_tma/sm_120_tma.h"
#include "loader/cuda/persistent/persistent.h"

/* Neither has been measured. With less, the sm_120 family's smaller tiles and parts of K should be the faster. */
#define LEAST_WAVES 2
#define LEAST_FULLNESS 0.75F /* of a tile's tokens */

#define SCALE_WARPS(products) (1 + (products))
#define KERNEL(name, products, columns)                                                                                \
  {"sm120_tma_" #name, 32 * (FIXED_WARPS + SCALE_WARPS(products)), SM120_TMA_SHARED_BYTES},
#define SHAPE(name, products, columns)                                                                                 \
  {products,    SM120_TMA_TOKENS,      columns,         TEAM_SOLO,                                                     \
   FIXED_WARPS, SCALE_WARPS(products), MAX_SCALE_TURNS, SM120_TMA_SHARED_BYTES},

/* A job's kernel is number job->gated. */
static const fp4_cuda_kernel kernels[] = {SM120_TMA_SHAPES(KERNEL)};
static const fp4_persistent_shape shapes[] = {SM120_TMA_SHAPES(SHAPE)};

typedef struct survey {
  int64_t problems;
  int64_t most_tiles;     /* whatever the routing */
  float tiles, full_ones; /* as expected, and as they would be if rows filled every one */
} survey;

static void add_part(const fp4_job *job, const fp4_gemm_desc *part, survey *found) {
  const int64_t across = fp4_ceil_div(part->n, shapes[job->gated].columns);
  const int64_t down = fp4_ceil_div(part->m, SM120_TMA_TOKENS) * part->batch;
  /* Each expert may end in a ragged tile, which is taken to be half full. */
  const int64_t ragged = job->kind == FP4_JOB_MOE ? fp4_min(job->routing.experts, part->m) - 1 : 0;
  found->problems++;
  found->most_tiles += fp4_min(down + ragged, FP4_PERSISTENT_MOST_TILES) * across;
  found->tiles += ((float)down + (float)ragged / 2) * (float)across;
  found->full_ones += (float)part->m * (float)part->batch / SM120_TMA_TOKENS * (float)across;
}

/* False where the kernels cannot take the job. */
static bool survey_job(const fp4_job *job, survey *found) {
  if (!fp4_is_packed(job->gemm.a.type) || (job->kind == FP4_JOB_MOE && job->routing.row_index))
    return false;
  for (int64_t index = 0; index < fp4_persistent_part_count(job); index++) {
    fp4_gemm_desc storage;
    const fp4_gemm_desc *part = fp4_persistent_part(job, index, &storage);
    if (!part)
      continue;
    add_part(job, part, found);
    if (part->b.data_layout != FP4_LINEAR || !fp4_persistent_can_read(job, part) ||
        found->most_tiles >= FP4_PERSISTENT_MOST_TILES)
      return false;
  }
  return true;
}

static fp4_stage_form form(const fp4_job *job) {
  return job->gemm.quantize ? fp4_persistent_form(job, job->gemm.b.type) : (fp4_stage_form){0};
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  survey found = {0};
  const bool named = kernel != FP4_CUDA_ANY_KERNEL;
  if ((named && kernel != job->gated) || !survey_job(job, &found))
    return false;
  *choice = (fp4_cuda_choice){.kernel = job->gated,
                              .workspace = fp4_persistent_table_bytes(found.problems),
                              .detail = {[FP4_PERSISTENT_CLUSTERS] = (int)fp4_min(found.most_tiles, gpu->sm_count),
                                         [FP4_PERSISTENT_CLUSTER_SIZE] = 1,
                                         [FP4_PERSISTENT_PROBLEMS] = (int)found.problems}};
  return named ||
         (found.tiles >= (float)(LEAST_WAVES * gpu->sm_count) && found.full_ones >= LEAST_FULLNESS * found.tiles);
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  return fp4_persistent_launch(call, job, &shapes[choice->kernel], choice);
}

const fp4_cuda_family fp4_cuda_sm_120_tma_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = sizeof kernels / sizeof *kernels,
    .starts_beside_stage = true,
    .form = form,
    .choose = choose,
    .workspace_bound = fp4_persistent_workspace_bound,
    .launch = launch,
};
