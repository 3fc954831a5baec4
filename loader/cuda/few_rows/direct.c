/* The direct main loop: which products it takes, with which kernel, and its launch. */
#include "main_loops.h"
#include "paired.h"

typedef struct variant {
  fp4_type weight_type;
  uint32_t tokens;
} variant;

#define VARIANT(name, ...) {__VA_ARGS__},
static const variant variants[] = {[FIRST_DIRECT] = DIRECT_KERNELS(VARIANT)};

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return gemm->k <= DIRECT_MOST_SLICES * DIRECT_SLICE_K && gemm->a.type == FP4_BF16 && fp4_paired_takes(job);
}

static uint32_t slices_of(const fp4_job *job) {
  return (uint32_t)fp4_round_up(job->gemm.k, 2 * DIRECT_SLICE_K) / DIRECT_SLICE_K;
}

static int64_t blocks_on_each_sm(const fp4_job *job, const fp4_cuda_gpu *gpu, const variant *tile) {
  const int64_t columns = fp4_ceil_div(job->gemm.n << job->gated, 2 * DIRECT_POSITIONS);
  return fp4_ceil_div(columns * fp4_ceil_div(job->gemm.m, tile->tokens), gpu->sm_count);
}

/* The kernel with the fewest tokens that hold the rows or leave each block an SM, or else with the most; -1 if none has
 * the weights' type. */
static int pick_kernel(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  int best = -1;
  for (int kernel = FIRST_DIRECT; kernel < FIRST_RESIDENT; kernel++)
    if (variants[kernel].weight_type == job->gemm.b.type &&
        (best < 0 || (variants[best].tokens < job->gemm.m && blocks_on_each_sm(job, gpu, &variants[best]) > 1)))
      best = kernel;
  return best;
}

/* The whole grid must be resident at once. With one block on each SM, nothing on an H100 is faster. */
bool fp4_direct_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  if (!takes(job))
    return false;
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  choice->kernel = forced ? wanted : pick_kernel(job, gpu);
  if (choice->kernel < 0 || variants[choice->kernel].weight_type != job->gemm.b.type)
    return false;
  const struct fp4_direct_costs *cost = &gpu->costs->direct;
  const int64_t blocks = blocks_on_each_sm(job, gpu, &variants[choice->kernel]);
  const int64_t slices = blocks * slices_of(job);
  choice->microseconds = cost->fixed + (cost->slice + (job->gemm.quantize ? cost->quantizing : 0)) * (float)slices;
  choice->is_open = gpu->capability == 90 && blocks > 1;
  return forced || 64 * slices * DIRECT_REGISTERS <= SM_REGISTERS;
}

fp4_status fp4_direct_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const variant *tile = &variants[choice->kernel];
  fp4_paired_arguments arguments;
  fp4_paired_describe(job, &arguments);
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {arguments.last_position / DIRECT_POSITIONS + 1, (unsigned)fp4_ceil_div(gemm->m, tile->tokens)},
      .threads = 64 * slices_of(job),
      .shared_bytes = DIRECT_SHARED_BYTES(slices_of(job), tile->tokens),
      .overlap = true,
      .arguments = &arguments,
  };
  return fp4_cuda_run(call, &settings);
}
