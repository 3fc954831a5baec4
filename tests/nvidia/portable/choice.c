/* The portable family's chooser, on descriptions of real GPUs. Needs no driver. */
#include "loader/cuda/portable/tiles.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <string.h>

extern const fp4_cuda_family fp4_cuda_portable_family;

enum { DRAWS = 20000, SPARE_WORKSPACE = 16 << 20 };

static const fp4_cuda_gpu a100 = {80, 108, 166912, 167936, 1, &fp4_h100_costs};
static const fp4_cuda_gpu orin_nano = {87, 8, 166912, 167936, 1, &fp4_h100_costs};
static const fp4_cuda_gpu rtx_3050 = {86, 20, 101376, 102400, 1, &fp4_h100_costs};
static const fp4_cuda_gpu rtx_4090 = {89, 128, 101376, 102400, 1, &fp4_h100_costs};
static const fp4_cuda_gpu h100 = {90, 132, 232448, 233472, 8, &fp4_h100_costs};
static const fp4_cuda_gpu rtx_5090 = {120, 170, 101376, 102400, 8, &fp4_h100_costs};

static fp4_job gemm_job(int64_t m, int64_t n, int64_t k) {
  return (fp4_job){.gemm = {.m = m, .n = n, .k = k, .batch = 1, .a.type = FP4_NVFP4, .b.type = FP4_NVFP4}};
}

static int64_t any_magnitude(generator *source, int most_bits) {
  return random_between(source, 1, ((int64_t)1 << random_between(source, 1, most_bits)) - 1);
}

static fp4_job random_job(generator *source) {
  fp4_job job = gemm_job(any_magnitude(source, 31), any_magnitude(source, 31), 32 * any_magnitude(source, 20));
  job.gemm.b.type = (fp4_type)RANDOM_CHOICE(source, FP4_NVFP4, FP4_MXFP4);
  job.gemm.a.type = (fp4_type)RANDOM_CHOICE(source, (int)job.gemm.b.type, FP4_F16, FP4_BF16);
  if (!fp4_is_packed(job.gemm.a.type) && one_in(source, 2))
    job.gemm.quantize = job.gemm.b.type == FP4_NVFP4 ? FP4_QUANTIZE_NVFP4 : FP4_QUANTIZE_MX_EVEN;
  job.gated = one_in(source, 2);
  if (one_in(source, 2)) {
    job.kind = FP4_JOB_MOE;
    job.routing = (fp4_routing){.experts = any_magnitude(source, 10), .a_rows = job.gemm.m};
  }
  return job;
}

static void takes_every_job_within_the_limits(const fp4_cuda_family *family, const fp4_cuda_gpu *gpu) {
  generator source = {(uint64_t)gpu->capability};
  bool holds = true;
  for (int i = 0; holds && i < DRAWS; i++) {
    const fp4_job job = random_job(&source);
    const size_t allowed = gpu->capability == 90 ? 0 : SPARE_WORKSPACE;
    fp4_cuda_choice choice;
    holds = family->choose(&job, gpu, FP4_CUDA_ANY_KERNEL, &choice) && family->fits(choice.kernel, gpu) &&
            choice.workspace <= family->workspace_bound(&job, gpu) && family->workspace_bound(&job, gpu) <= allowed;
  }
  EXPECT_THAT(holds, "a job on sm_%d is declined, or passes a limit", gpu->capability);
}

static bool chooses(const fp4_cuda_gpu *gpu, fp4_job job, const char *tile) {
  fp4_cuda_choice choice;
  return fp4_cuda_portable_family.choose(&job, gpu, FP4_CUDA_ANY_KERNEL, &choice) &&
         strstr(fp4_cuda_portable_family.kernels[choice.kernel].name, tile);
}

static void follows_the_device_and_the_routing(void) {
  /* Sixteen large tiles fill a small GPU, and would leave most of a large one idle. */
  EXPECT(chooses(&orin_nano, gemm_job(192, 1024, 4096), "_96x128"));
  EXPECT(chooses(&a100, gemm_job(192, 1024, 256), "x64"));
  /* With 99 KiB of shared memory, an SM would hold only one of those. */
  EXPECT(chooses(&rtx_3050, gemm_job(1920, 1024, 4096), "_64x128"));
  /* Rows that many experts share are few to each. */
  fp4_job job = gemm_job(1024, 4096, 4096);
  EXPECT(!chooses(&a100, job, "_16x") && !chooses(&a100, job, "_32x"));
  job.kind = FP4_JOB_MOE;
  job.routing = (fp4_routing){.experts = 256, .a_rows = job.gemm.m};
  EXPECT(chooses(&a100, job, "_16x"));
}

/* In every column. */
static bool is_in_parts(const fp4_cuda_gpu *gpu, fp4_job job) {
  fp4_cuda_choice choice;
  return fp4_cuda_portable_family.choose(&job, gpu, FP4_CUDA_ANY_KERNEL, &choice) && choice.detail[FP4_TILES_K_SHARE] &&
         !choice.detail[FP4_TILES_WHOLE_COLUMNS];
}

static void takes_k_in_parts_only_to_fill_the_gpu(void) {
  fp4_job job = gemm_job(32, 4096, 14336);
  EXPECT(is_in_parts(&a100, job) && is_in_parts(&rtx_5090, job));
  EXPECT(!is_in_parts(&orin_nano, job) && !is_in_parts(&h100, job));
  EXPECT(!is_in_parts(&a100, gemm_job(4096, 4096, 14336)));
  job.gemm.flags = FP4_BATCH_INVARIANT;
  EXPECT(!is_in_parts(&a100, job));
}

/* A few tiles more than fill the SMs would else take a whole wave. */
static void shares_out_a_short_last_wave(void) {
  const int64_t filling = INT64_C(256) * a100.sm_count;
  const fp4_job job = gemm_job(128, filling + 1024, 8192);
  fp4_cuda_choice choice;
  EXPECT(fp4_cuda_portable_family.choose(&job, &a100, FP4_CUDA_ANY_KERNEL, &choice));
  EXPECT(choice.detail[FP4_TILES_K_SHARE] && choice.detail[FP4_TILES_WHOLE_COLUMNS] == filling);
}

int main(void) {
  const fp4_cuda_gpu *gpus[] = {&a100, &orin_nano, &rtx_3050, &rtx_4090, &h100, &rtx_5090};
  for (int i = 0; i < COUNT_OF(gpus); i++)
    takes_every_job_within_the_limits(&fp4_cuda_portable_family, gpus[i]);
  follows_the_device_and_the_routing();
  takes_k_in_parts_only_to_fill_the_gpu();
  shares_out_a_short_last_wave();
  return finish_expectations();
}
