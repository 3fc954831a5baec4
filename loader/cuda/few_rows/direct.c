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

/* The kernel with the fewest tokens that hold the rows, or else with the most; -1 if none has the weights' type. */
static int pick_kernel(const fp4_gemm_desc *gemm) {
  int best = -1;
  for (int kernel = FIRST_DIRECT; kernel < FIRST_RESIDENT; kernel++)
    if (variants[kernel].weight_type == gemm->b.type && (best < 0 || variants[best].tokens < gemm->m))
      best = kernel;
  return best;
}

/* On an H100 these kernels beat all others as long as the whole grid is resident at once. No other GPU was timed. */
static bool is_fastest(const fp4_job *job, const fp4_cuda_gpu *gpu, const variant *tile) {
  const int64_t blocks =
      fp4_ceil_div(job->gemm.n << job->gated, 2 * DIRECT_POSITIONS) * fp4_ceil_div(job->gemm.m, tile->tokens);
  return blocks <= (int64_t)gpu->sm_count * (SM_REGISTERS / (64 * slices_of(job) * DIRECT_REGISTERS));
}

bool fp4_direct_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  if (!takes(job))
    return false;
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  choice->kernel = forced ? wanted : pick_kernel(&job->gemm);
  return choice->kernel >= 0 && variants[choice->kernel].weight_type == job->gemm.b.type &&
         (forced || is_fastest(job, gpu, &variants[choice->kernel]));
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
