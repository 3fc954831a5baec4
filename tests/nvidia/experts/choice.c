/* The experts family's chooser. Needs no driver. */
#include "loader/cuda/experts/experts.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

enum { DRAWS = 20000, SPARE_WORKSPACE = 16 << 20, DECLINED = -1 };

static const fp4_cuda_gpu h100 = {90, 132, 232448, 233472, 8, &fp4_h100_costs};
static const fp4_cuda_gpu small_partition = {90, 8, 232448, 233472, 1, &fp4_h100_costs};

static fp4_job up_job(int64_t tokens, int64_t top_k, int64_t experts, int64_t n, int64_t k, fp4_type type) {
  const int64_t scale_row = k / fp4_block_length(type);
  const fp4_matrix b = {.type = type,
                        .row_stride = k / 2,
                        .scale_row_stride = scale_row,
                        .batch_stride = n * k / 2,
                        .scale_batch_stride = n * scale_row};
  return (fp4_job){.kind = FP4_JOB_MOE,
                   .gated = true,
                   .gemm = {.m = tokens * top_k, .n = n, .k = k, .batch = 1, .a.type = FP4_BF16, .b = b, .b2 = b},
                   .routing = {.experts = experts, .a_rows = tokens}};
}

static int64_t any_magnitude(generator *source, int most_bits) {
  return random_between(source, 1, ((int64_t)1 << random_between(source, 1, most_bits)) - 1);
}

static void plans_cover_fewer_rows(const fp4_cuda_gpu *gpu) {
  generator source = {(uint64_t)gpu->sm_count};
  int taken = 0;
  bool holds = true;
  for (int i = 0; holds && i < DRAWS; i++) {
    fp4_job job = up_job(any_magnitude(&source, 13), any_magnitude(&source, 4), any_magnitude(&source, 10),
                         8 * any_magnitude(&source, 11), 64 * any_magnitude(&source, 9),
                         (fp4_type)RANDOM_CHOICE(&source, FP4_NVFP4, FP4_MXFP4));
    job.gated = one_in(&source, 2);
    fp4_cuda_choice choice;
    if (!fp4_cuda_experts_family.choose(&job, gpu, fp4_experts_kernel_for(&job, FIRST_WIDE_KERNEL), &choice))
      continue;
    taken++;
    job.gemm.m += any_magnitude(&source, 12) - 1;
    const size_t bound = fp4_cuda_experts_family.workspace_bound(&job, gpu);
    holds = choice.workspace <= bound && bound <= (size_t)(2 * job.gemm.m * job.gemm.k) + SPARE_WORKSPACE;
  }
  EXPECT_THAT(holds && taken > DRAWS / 2, "on %d SMs, %d jobs are taken, or one passes a limit", gpu->sm_count, taken);
}

static int kernel_for(fp4_job job) {
  fp4_cuda_choice choice;
  const int kernel = fp4_experts_kernel_for(&job, fp4_experts_has_few_rows(&job) ? 0 : FIRST_WIDE_KERNEL);
  return fp4_cuda_experts_family.choose(&job, &h100, kernel, &choice) ? choice.kernel : DECLINED;
}

static void takes_published_layers(void) {
  EXPECT(kernel_for(up_job(1, 8, 128, 768, 2048, FP4_NVFP4)) == KERNEL_SINGLE_nvfp4_bf16);
  EXPECT(kernel_for(up_job(8, 8, 128, 768, 2048, FP4_NVFP4)) == KERNEL_SINGLE_nvfp4_bf16);
  EXPECT(kernel_for(up_job(16, 4, 128, 2880, 2880, FP4_MXFP4)) == KERNEL_WIDE_mxfp4_bf16);
  EXPECT(kernel_for(up_job(64, 10, 512, 512, 2048, FP4_NVFP4)) == KERNEL_WIDE_nvfp4_bf16);
  /* Alternating gate and up rows, whose scales start and end off a word but for the tensor that holds both. */
  static _Alignas(16) const char scales[92];
  for (int64_t tokens = 1; tokens <= 512; tokens *= 512) {
    fp4_job job = up_job(tokens, 4, 128, 5760, 2880, FP4_MXFP4);
    job.gemm.n = 2880;
    job.gemm.b.scales = scales;
    job.gemm.b.scale_row_stride = 180;
    job.gemm.b2 = job.gemm.b;
    job.gemm.b2.scales = scales + 90;
    EXPECT(kernel_for(job) == (tokens == 1 ? KERNEL_SINGLE_mxfp4_bf16 : KERNEL_WIDE_mxfp4_bf16));
  }
}

static int chosen_for(fp4_job job) {
  fp4_cuda_choice choice;
  return fp4_cuda_experts_family.choose(&job, &h100, FP4_CUDA_ANY_KERNEL, &choice) ? choice.kernel : DECLINED;
}

static void chooses_by_rows_and_width(void) {
  EXPECT(chosen_for(up_job(2, 2, 8, 14336, 4096, FP4_NVFP4)) == KERNEL_SINGLE_nvfp4_bf16);
  /* These rows share their experts, which the single kernels would read once for each. */
  EXPECT(chosen_for(up_job(8, 2, 8, 14336, 4096, FP4_NVFP4)) == KERNEL_WIDE_nvfp4_bf16);
  EXPECT(chosen_for(up_job(400, 2, 8, 14336, 4096, FP4_NVFP4)) == KERNEL_WIDE_nvfp4_bf16);
  EXPECT(chosen_for(up_job(2048, 2, 8, 14336, 4096, FP4_NVFP4)) == DECLINED);
  EXPECT(chosen_for(up_job(1000, 8, 64, 1536, 4096, FP4_NVFP4)) == KERNEL_WIDE_nvfp4_bf16_m192);
  EXPECT(chosen_for(up_job(2000, 8, 64, 1536, 4096, FP4_NVFP4)) == KERNEL_WIDE_nvfp4_bf16);
  EXPECT(chosen_for(up_job(4000, 8, 64, 1536, 4096, FP4_NVFP4)) == KERNEL_WIDE_nvfp4_bf16_m192);
  EXPECT(chosen_for(up_job(500, 8, 64, 1536, 4096, FP4_NVFP4)) == KERNEL_WIDE_nvfp4_bf16);
}

static bool shares_turns(fp4_job job) {
  fp4_cuda_choice choice = {.kernel = KERNEL_WIDE_nvfp4_bf16};
  EXPECT(fp4_experts_plan_wide(&job, &h100, &choice));
  return fp4_experts_can_share_turns(&job, &h100, &choice);
}

static void layers_fit_their_counter(void) {
  EXPECT(shares_turns(up_job(65536, 8, 384, 2048, 7168, FP4_NVFP4)));
  EXPECT(!shares_turns(up_job(65536, 8, 16, 65536, 1024, FP4_NVFP4)));
}

static void leaves_the_rest_to_other_families(void) {
  EXPECT(kernel_for(up_job(64, 8, 128, 768, 2064, FP4_NVFP4)) == DECLINED);
  /* A copy of the last scales would pass their end. */
  EXPECT(kernel_for(up_job(64, 2, 3, 5, 2880, FP4_MXFP4)) == DECLINED);
  fp4_job job = up_job(64, 8, 128, 768, 2048, FP4_MXFP4);
  job.gemm.a.type = FP4_F16;
  EXPECT(kernel_for(job) == DECLINED);
}

int main(void) {
  plans_cover_fewer_rows(&h100);
  plans_cover_fewer_rows(&small_partition);
  takes_published_layers();
  chooses_by_rows_and_width();
  layers_fit_their_counter();
  leaves_the_rest_to_other_families();
  return finish_expectations();
}
