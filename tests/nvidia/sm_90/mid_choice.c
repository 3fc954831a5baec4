/* The chooser of Hopper's kernels for some dozens of rows. Needs no driver. */
#include "loader/cuda/sm_90_mid/mid.h"
#include "loader/cuda/state.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <string.h>

extern const fp4_cuda_family fp4_cuda_few_rows_family, fp4_cuda_sm_90_family;

enum { DRAWS = 20000, MID = 1, FEW_ROWS, MANY_ROWS };

static const fp4_cuda_gpu h100 = {90, 132, 232448, 233472, 8, &fp4_h100_costs};
static const fp4_cuda_gpu small_partition = {90, 8, 232448, 233472, 2, &fp4_h100_costs};

static fp4_job layer(int64_t m, int64_t n, int64_t k, fp4_type type, bool gated) {
  const fp4_matrix a = {.type = FP4_BF16, .row_stride = 2 * k};
  const fp4_matrix b = {.type = type, .row_stride = k / 2, .scale_row_stride = k / fp4_block_length(type)};
  const fp4_matrix c = {.type = FP4_BF16, .row_stride = 2 * n};
  return (fp4_job){.gemm = {.m = m, .n = n, .k = k, .batch = 1, .a = a, .b = b, .b2 = b, .c = c}, .gated = gated};
}

static int64_t any_magnitude(generator *source, int most_bits) {
  return random_between(source, 1, ((int64_t)1 << random_between(source, 1, most_bits)) - 1);
}

static bool can_launch(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice) {
  const fp4_mid_kernel *kernel = &fp4_mid_kernels[choice->kernel];
  fp4_mid_tiling tiling;
  memcpy(&tiling, choice->detail, sizeof tiling);
  const int64_t clusters = fp4_ceil_div(job->gemm.m, tiling.tokens) *
                           fp4_ceil_div(fp4_cuda_side_rows(job, 0), (int64_t)tiling.share * GROUP_POSITIONS);
  return tiling.tokens == fp4_mid_width(kernel, tiling.tokens) && tiling.tokens <= kernel->most_tokens &&
         fp4_mid_fits(job, kernel, &tiling) && choice->workspace == 0 &&
         kernel->quantizes == (job->gemm.quantize != 0) &&
         (tiling.split == 1 || clusters <= fp4_cuda_cluster_capacity(gpu, tiling.split));
}

static void every_choice_can_be_launched(const fp4_cuda_gpu *gpu) {
  generator source = {(uint64_t)gpu->sm_count};
  int faults = 0;
  for (int i = 0; i < DRAWS; i++) {
    /* A short K may end anywhere, since there is room to gather its scales. */
    const int64_t k = one_in(&source, 3) ? 64 * random_between(&source, 1, 48) : 1024 + 512 * any_magnitude(&source, 7);
    fp4_job job = layer(16 + any_magnitude(&source, 8), 1 + any_magnitude(&source, 18), k,
                        (fp4_type)RANDOM_CHOICE(&source, FP4_NVFP4, FP4_MXFP4), one_in(&source, 2));
    if (job.gemm.b.type == FP4_MXFP4 && one_in(&source, 3))
      job.gemm.quantize = FP4_QUANTIZE_MX_EVEN;
    fp4_cuda_choice choice;
    faults +=
        !fp4_cuda_sm_90_mid_family.choose(&job, gpu, FP4_CUDA_ANY_KERNEL, &choice) || !can_launch(&job, gpu, &choice);
  }
  EXPECT_THAT(faults == 0, "%d jobs on %d SMs are declined, or pass a limit", faults, gpu->sm_count);
}

static void keeps_one_split_under_batch_invariance(const fp4_cuda_gpu *gpu) {
  generator source = {(uint64_t)gpu->sm_count};
  int faults = 0;
  for (int i = 0; i < DRAWS; i++) {
    fp4_job job = layer(1, 1 + any_magnitude(&source, 18), 512 * any_magnitude(&source, 7), FP4_MXFP4, false);
    job.gemm.flags = FP4_BATCH_INVARIANT;
    const uint32_t split = fp4_mid_invariant_split(&job, gpu);
    job.gemm.m = any_magnitude(&source, 18);
    fp4_cuda_choice choice = {0};
    fp4_mid_tiling tiling;
    faults += !fp4_cuda_sm_90_mid_family.choose(&job, gpu, FP4_CUDA_ANY_KERNEL, &choice) || choice.is_open;
    memcpy(&tiling, choice.detail, sizeof tiling);
    faults +=
        tiling.split != split || tiling.team_shift || !fp4_mid_fits(&job, &fp4_mid_kernels[choice.kernel], &tiling);
  }
  EXPECT_THAT(faults == 0, "%d invariant jobs on %d SMs are declined, or cut otherwise", faults, gpu->sm_count);
}

static void counts_the_waves_of_a_small_partition(void) {
  const fp4_job one_wave = layer(192 * (int64_t)small_partition.sm_count, 192, 2048, FP4_MXFP4, false);
  fp4_job two_waves = one_wave;
  two_waves.gemm.m *= 2;
  fp4_cuda_choice shorter = {0};
  fp4_cuda_choice longer = {0};
  EXPECT(fp4_cuda_sm_90_mid_family.choose(&one_wave, &small_partition, FP4_CUDA_ANY_KERNEL, &shorter));
  EXPECT(fp4_cuda_sm_90_mid_family.choose(&two_waves, &small_partition, FP4_CUDA_ANY_KERNEL, &longer));
  EXPECT(longer.microseconds > 1.5F * shorter.microseconds);
}

static int family_of(fp4_job job) {
  const fp4_cuda_module modules[] = {{.family = &fp4_cuda_utility_family},
                                     [MID] = {.family = &fp4_cuda_sm_90_mid_family},
                                     [FEW_ROWS] = {.family = &fp4_cuda_few_rows_family},
                                     [MANY_ROWS] = {.family = &fp4_cuda_sm_90_family},
                                     {0}};
  fp4_cuda_choice choice;
  return fp4_cuda_choose(modules, &job, &h100, &choice);
}

static void competes_with_both_neighbours(void) {
  EXPECT(family_of(layer(1, 4096, 4096, FP4_NVFP4, false)) == FEW_ROWS);
  EXPECT(family_of(layer(30, 1024, 512, FP4_NVFP4, false)) == FEW_ROWS);
  EXPECT(family_of(layer(20, 17408, 5120, FP4_NVFP4, true)) == MID);
  EXPECT(family_of(layer(38, 10240, 8192, FP4_MXFP4, false)) == MID);
  EXPECT(family_of(layer(500, 8192, 28672, FP4_NVFP4, false)) == MANY_ROWS);
  /* Rows of 90 scales are gathered, but not rows of 91. */
  EXPECT(family_of(layer(38, 10240, 2880, FP4_MXFP4, false)) == MID);
  EXPECT(family_of(layer(38, 10240, 2912, FP4_MXFP4, false)) != MID);
  fp4_job quantizing = layer(48, 5120, 2048, FP4_MXFP4, false);
  quantizing.gemm.quantize = FP4_QUANTIZE_MX_EVEN;
  EXPECT(family_of(quantizing) == MID);
}

int main(void) {
  every_choice_can_be_launched(&h100);
  every_choice_can_be_launched(&small_partition);
  keeps_one_split_under_batch_invariance(&h100);
  keeps_one_split_under_batch_invariance(&small_partition);
  counts_the_waves_of_a_small_partition();
  competes_with_both_neighbours();
  return finish_expectations();
}
