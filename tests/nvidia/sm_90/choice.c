/* The Hopper family's chooser. Needs no driver. */
#include "loader/cuda/sm_90/sm_90.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

enum { DRAWS = 20000, SPARE_WORKSPACE = 16 << 20 };

static const fp4_cuda_gpu h100 = {90, 132, 232448, 233472, 8, &fp4_h100_costs};
static const fp4_cuda_gpu h100_pcie = {90, 114, 232448, 233472, 8, &fp4_h100_costs};
static const fp4_cuda_gpu small_partition = {90, 16, 232448, 233472, 8, &fp4_h100_costs};

static fp4_job gemm_job(int64_t m, int64_t n, int64_t k, fp4_type type) {
  const fp4_matrix b = {.type = type, .row_stride = k / 2, .scale_row_stride = k / fp4_block_length(type)};
  return (fp4_job){.gemm = {.m = m, .n = n, .k = k, .batch = 1, .a.type = FP4_BF16, .b = b, .b2 = b}};
}

static int64_t any_magnitude(generator *source, int most_bits) {
  return random_between(source, 1, ((int64_t)1 << random_between(source, 1, most_bits)) - 1);
}

static int64_t tiles_of(const fp4_job *job, const fp4_cuda_choice *choice) {
  const int64_t row_tiles = fp4_ceil_div(job->gemm.n * (job->gated ? 2 : 1), fp4_sm90_tiles[choice->kernel].rows);
  return row_tiles * fp4_ceil_div(job->gemm.m, choice->detail[SM90_TOKENS]);
}

static int64_t blocks_of(const fp4_job *job, const fp4_cuda_choice *choice) {
  return (tiles_of(job, choice) + choice->detail[SM90_ASSISTANTS]) * choice->detail[SM90_SPLIT];
}

static bool can_launch(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice) {
  const int tokens = choice->detail[SM90_TOKENS];
  const int split = choice->detail[SM90_SPLIT];
  const int64_t steps = fp4_sm90_steps(job->gemm.k);
  return tokens >= 8 && tokens % 8 == 0 && (uint32_t)tokens <= fp4_sm90_tiles[choice->kernel].most_tokens &&
         (split - 1) * fp4_sm90_rank_steps(steps, split) < steps &&
         (split == 1 || blocks_of(job, choice) <= gpu->sm_count);
}

/* The last wave and its assistants are resident at once, and no part of the end of K is empty. */
static bool can_assist(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice) {
  if (!choice->detail[SM90_ASSISTANTS])
    return true;
  const int split = choice->detail[SM90_SPLIT];
  const int parts = choice->detail[SM90_ASSISTED_PARTS];
  const int64_t rank_steps = choice->detail[SM90_ASSISTED_RANK_STEPS];
  const int64_t left = fp4_sm90_steps(job->gemm.k) - split * rank_steps;
  const int64_t last_wave = tiles_of(job, choice) % gpu->sm_count;
  return last_wave > 0 && (last_wave + choice->detail[SM90_ASSISTANTS]) * split <= gpu->sm_count &&
         parts * last_wave < gpu->sm_count && left > (parts - 1) * fp4_sm90_rank_steps(left, parts) && rank_steps > 0 &&
         rank_steps % STEPS_PER_WEIGHT_STAGE == 0 && choice->detail[SM90_PAIR] == 1;
}

static void every_choice_can_be_launched(const fp4_cuda_gpu *gpu) {
  generator source = {(uint64_t)gpu->sm_count};
  bool holds = true;
  for (int i = 0; holds && i < DRAWS; i++) {
    fp4_job job =
        gemm_job(any_magnitude(&source, 15), 8 * any_magnitude(&source, 14), 64 + 64 * any_magnitude(&source, 10),
                 (fp4_type)RANDOM_CHOICE(&source, FP4_NVFP4, FP4_MXFP4));
    job.gated = one_in(&source, 2);
    fp4_cuda_choice choice;
    holds = fp4_sm90_choose(&job, gpu, FP4_CUDA_ANY_KERNEL, &choice) && can_launch(&job, gpu, &choice) &&
            can_assist(&job, gpu, &choice);
    job.gemm.m += any_magnitude(&source, 4) - 1;
    const size_t bound = fp4_sm90_workspace_bound(&job, gpu);
    holds = holds && choice.workspace <= bound && bound <= (size_t)(2 * job.gemm.m * job.gemm.k) + SPARE_WORKSPACE;
  }
  EXPECT_THAT(holds, "a job on %d SMs is declined, or passes a limit", gpu->sm_count);
}

static int64_t blocks_chosen(const fp4_cuda_gpu *gpu, fp4_job job) {
  fp4_cuda_choice choice;
  return fp4_sm90_choose(&job, gpu, FP4_CUDA_ANY_KERNEL, &choice) ? blocks_of(&job, &choice) : 0;
}

static void fills_the_device(void) {
  /* Few tiles and a long K: only a split keeps most SMs busy. */
  EXPECT(blocks_chosen(&h100, gemm_job(64, 1024, 8192, FP4_NVFP4)) >= 80);
  EXPECT(blocks_chosen(&h100, gemm_job(300, 5120, 5120, FP4_NVFP4)) >= 110);
  /* 80 tiles, which no split can spread. */
  EXPECT(blocks_chosen(&h100, gemm_job(100, 10240, 8192, FP4_NVFP4)) >= 120);
  /* Scale rows of 90 bytes stay on this family. */
  EXPECT(blocks_chosen(&h100, gemm_job(512, 5760, 2880, FP4_MXFP4)) >= 110);
  /* So do alternating gate and up rows, where up's scales start off a word. */
  static _Alignas(16) const char scales[92];
  fp4_job job = gemm_job(512, 2880, 2880, FP4_MXFP4);
  job.gated = true;
  job.gemm.b.scales = scales;
  job.gemm.b.scale_row_stride = 180;
  job.gemm.b2 = job.gemm.b;
  job.gemm.b2.scales = scales + 90;
  EXPECT(blocks_chosen(&h100, job) >= 110);
}

static bool takes_tile(fp4_job job, uint32_t rows, uint32_t most_tokens) {
  fp4_cuda_choice choice;
  return fp4_sm90_choose(&job, &h100, FP4_CUDA_ANY_KERNEL, &choice) && fp4_sm90_tiles[choice.kernel].rows == rows &&
         fp4_sm90_tiles[choice.kernel].most_tokens == most_tokens;
}

/* Two tiles have close estimates here. At the power limit, as for N = 57344, the faster one depends on the card. */
static void tells_close_tiles_apart(void) {
  EXPECT(takes_tile(gemm_job(256, 8192, 28672, FP4_NVFP4), 128, 256));
  EXPECT(takes_tile(gemm_job(256, 57344, 8192, FP4_NVFP4), 128, 256));
  EXPECT(takes_tile(gemm_job(129, 5120, 5120, FP4_NVFP4), 128, 160));
  EXPECT(takes_tile(gemm_job(300, 6656, 6656, FP4_MXFP4), 128, 160));
  fp4_job experts = gemm_job(16384, 2880, 2880, FP4_MXFP4);
  experts.kind = FP4_JOB_MOE;
  experts.gated = true;
  experts.routing = (fp4_routing){.experts = 32, .a_rows = 4096};
  EXPECT(takes_tile(experts, 128, 256));
}

static fp4_cuda_choice choice_for(fp4_job job) {
  fp4_cuda_choice choice = {0};
  job.gemm.a.row_stride = 2 * job.gemm.k;
  EXPECT(fp4_sm90_choose(&job, &h100, FP4_CUDA_ANY_KERNEL, &choice));
  return choice;
}

static void reads_in_place_where_wide_tiles_pay_for_it(void) {
  fp4_job long_rows = gemm_job(1536, 5120, 25600, FP4_NVFP4);
  EXPECT(fp4_sm90_tiles[choice_for(long_rows).kernel].in_place);
  EXPECT(!fp4_sm90_tiles[choice_for(gemm_job(192, 12288, 6144, FP4_MXFP4)).kernel].in_place);
  /* Its second wave has narrower tiles. */
  EXPECT(fp4_sm90_tiles[choice_for(gemm_job(1000, 7168, 2048, FP4_NVFP4)).kernel].in_place);
  long_rows.gemm.flags = FP4_BATCH_INVARIANT;
  EXPECT(!fp4_sm90_tiles[choice_for(long_rows).kernel].in_place);
}

static void pairs_long_products_where_that_costs_no_wave(void) {
  EXPECT(choice_for(gemm_job(3072, 12288, 6144, FP4_MXFP4)).detail[SM90_PAIR] == 2);
  EXPECT(choice_for(gemm_job(192, 12288, 6144, FP4_MXFP4)).detail[SM90_PAIR] == 1);
  /* 33 row tiles by 4 fill one wave exactly. */
  EXPECT(choice_for(gemm_job(1024, 4224, 25600, FP4_NVFP4)).detail[SM90_PAIR] == 1);
}

static void assists_a_last_wave_that_is_far_from_full(void) {
  /* 80 tiles of 200 tokens, and 448 of 136. */
  EXPECT(choice_for(gemm_job(193, 10240, 8192, FP4_NVFP4)).detail[SM90_ASSISTANTS] > 0);
  fp4_job waves = gemm_job(257, 28672, 4096, FP4_NVFP4);
  EXPECT(choice_for(waves).detail[SM90_ASSISTANTS] > 0);
  waves.gemm.flags = FP4_BATCH_INVARIANT;
  EXPECT(choice_for(waves).detail[SM90_ASSISTANTS] == 0);
  EXPECT(choice_for(gemm_job(4096, 4096, 4096, FP4_NVFP4)).detail[SM90_ASSISTANTS] == 0);
}

/* 320 tiles, of which the last 56 make a third wave. */
static void assists_groups(void) {
  static const int64_t rows[] = {80, 176, 128, 72, 64, 248, 96, 160};
  fp4_gemm_desc groups[COUNT_OF(rows)];
  fp4_job job = gemm_job(1024, 4096, 7168, FP4_NVFP4);
  for (int i = 0; i < COUNT_OF(rows); i++) {
    groups[i] = job.gemm;
    groups[i].size = sizeof *groups;
    groups[i].m = rows[i];
  }
  job.kind = FP4_JOB_GROUPED;
  job.groups = job.first_groups = groups;
  job.group_count = COUNT_OF(rows);
  EXPECT(choice_for(job).detail[SM90_ASSISTANTS] > 0);
}

static void counts_the_sums_that_a_wide_split_sends(void) {
  EXPECT(choice_for(gemm_job(162, 1536, 4480, FP4_NVFP4)).detail[SM90_SPLIT] <= 3);
  EXPECT(choice_for(gemm_job(244, 7168, 2048, FP4_NVFP4)).detail[SM90_SPLIT] == 1);
}

static void leaves_the_rest_to_the_portable_family(void) {
  EXPECT(blocks_chosen(&h100, gemm_job(64, 1024, 4112, FP4_NVFP4)) == 0);
  fp4_job job = gemm_job(64, 1024, 4096, FP4_MXFP4);
  job.gemm.a.type = FP4_F16;
  EXPECT(blocks_chosen(&h100, job) == 0);
}

extern const fp4_cuda_family fp4_cuda_sm_90_eight_family;

static bool rounds_to_8_bits(fp4_job job, uint32_t flags) {
  fp4_cuda_choice choice;
  job.gemm.flags = flags;
  return fp4_cuda_sm_90_eight_family.choose(&job, &h100, FP4_CUDA_ANY_KERNEL, &choice);
}

static void gives_up_precision_only_when_allowed_and_for_a_gain(void) {
  const fp4_job large = gemm_job(3072, 12288, 6144, FP4_MXFP4);
  EXPECT(rounds_to_8_bits(large, FP4_ALLOW_8_BITS));
  EXPECT(rounds_to_8_bits(gemm_job(1536, 5120, 25600, FP4_NVFP4), FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits(large, 0));
  EXPECT(!rounds_to_8_bits(large, FP4_ALLOW_8_BITS | FP4_BATCH_INVARIANT));
  EXPECT(!rounds_to_8_bits(gemm_job(48, 3840, 2560, FP4_NVFP4), FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits(gemm_job(64, 28672, 4096, FP4_NVFP4), FP4_ALLOW_8_BITS));
}

int main(void) {
  every_choice_can_be_launched(&h100);
  every_choice_can_be_launched(&h100_pcie);
  every_choice_can_be_launched(&small_partition);
  fills_the_device();
  tells_close_tiles_apart();
  reads_in_place_where_wide_tiles_pay_for_it();
  pairs_long_products_where_that_costs_no_wave();
  assists_a_last_wave_that_is_far_from_full();
  assists_groups();
  counts_the_sums_that_a_wide_split_sends();
  leaves_the_rest_to_the_portable_family();
  gives_up_precision_only_when_allowed_and_for_a_gain();
  return finish_expectations();
}
