/* The few-rows chooser, on descriptions of real GPUs. Needs no driver.
 */
#include "loader/cuda/few_rows/main_loops.h"
#include "loader/cuda/few_rows/resident_tiling.h"
#include "loader/cuda/few_rows/tiling.h"
#include "loader/cuda/state.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <math.h>
#include <string.h>

extern const fp4_cuda_family fp4_cuda_few_rows_family, fp4_cuda_sm_90_family;

enum { DRAWS = 5000, LONG = 24 /* microseconds */ };

static const fp4_cuda_gpu orin_nano = {87, 8, 166912, 167936, 1, &fp4_h100_costs};
static const fp4_cuda_gpu rtx_4090 = {89, 128, 101376, 102400, 1, &fp4_h100_costs};
static const fp4_cuda_gpu h100 = {90, 132, 232448, 233472, 8, &fp4_h100_costs};
static const fp4_cuda_gpu rtx_5090 = {120, 170, 101376, 102400, 8, &fp4_h100_costs};

static fp4_job layer(int64_t m, int64_t n, int64_t k, fp4_type type) {
  const fp4_matrix a = {.type = FP4_BF16, .row_stride = 2 * k};
  const fp4_matrix b = {.type = type, .row_stride = k / 2, .scale_row_stride = k / fp4_block_length(type)};
  return (fp4_job){.gemm = {.m = m, .n = n, .k = k, .batch = 1, .a = a, .b = b, .b2 = b}};
}

/* Whether the few-rows family gets the job. */
static bool wins(const fp4_cuda_gpu *gpu, const fp4_job *job, fp4_cuda_choice *choice) {
  const fp4_cuda_module modules[] = {{.family = &fp4_cuda_utility_family},
                                     {.family = &fp4_cuda_few_rows_family},
                                     {.family = gpu->capability == 90 ? &fp4_cuda_sm_90_family : NULL},
                                     {0}};
  return fp4_cuda_choose(modules, job, gpu, choice) == 1;
}

/* The tiling of a tma_ring or lookahead kernel, or one with no tokens where neither gets the job. The rows of c are
 * misaligned, which keeps the other main loops out. */
static fp4_few_rows_tiling chosen(const fp4_cuda_gpu *gpu, const fp4_job *job) {
  fp4_few_rows_tiling tiling = {0};
  fp4_cuda_choice choice = {0};
  fp4_job odd = *job;
  odd.gemm.c.row_stride = 1;
  if (wins(gpu, &odd, &choice) && choice.kernel >= FIRST_TMA_RING)
    memcpy(&tiling, choice.detail, sizeof tiling);
  return tiling;
}

static int64_t any_magnitude(generator *source, int most_bits) {
  return random_between(source, 1, ((int64_t)1 << random_between(source, 1, most_bits)) - 1);
}

/* Whether a lookahead kernel would take long, or leave most SMs idle with no clusters to share K. */
static bool suits_the_tiles(const fp4_cuda_gpu *gpu, const fp4_job *job) {
  for (int kernel = FIRST_LOOKAHEAD; kernel < FIRST_WIDE_RING && gpu->capability != 90; kernel++) {
    fp4_cuda_choice choice = {0};
    fp4_few_rows_tiling tiling;
    if (!fp4_cuda_few_rows_family.choose(job, gpu, kernel, &choice))
      continue;
    memcpy(&tiling, choice.detail, sizeof tiling);
    const fp4_few_rows_geometry geometry = fp4_few_rows_measure(job, &tiling);
    if (choice.microseconds >= LONG ||
        (gpu->capability < 90 && 2 * geometry.column_tiles * geometry.token_tiles < gpu->sm_count))
      return true;
  }
  return false;
}

static void takes_few_rows_within_the_limits(const fp4_cuda_gpu *gpu) {
  generator source = {(uint64_t)gpu->capability};
  bool holds = true;
  for (int i = 0; holds && i < DRAWS; i++) {
    /* Hopper passes on large products whose scales do not end on a granule. */
    const int64_t n = any_magnitude(&source, 17) * (gpu == &h100 ? 8 : 1);
    const int64_t k = 32 * any_magnitude(&source, 10);
    fp4_job job = layer(1, n, k, (fp4_type)RANDOM_CHOICE(&source, FP4_NVFP4, FP4_MXFP4));
    job.gemm.m = random_between(&source, 1, 16);
    job.gated = one_in(&source, 2);
    if (one_in(&source, 2)) {
      job.kind = FP4_JOB_MOE;
      job.routing = (fp4_routing){.experts = any_magnitude(&source, 10), .a_rows = job.gemm.m};
    }
    const fp4_few_rows_tiling tiling = chosen(gpu, &job);
    if (tiling.tokens > 0) {
      const fp4_few_rows_geometry geometry = fp4_few_rows_measure(&job, &tiling);
      holds = fp4_few_rows_fits(&job, gpu, &tiling, &geometry);
    } else {
      holds = suits_the_tiles(gpu, &job);
    }
  }
  EXPECT_THAT(holds, "a job on sm_%d is declined, or passes a limit", gpu->capability);
}

static void spreads_real_layers_over_most_of_hopper(void) {
  static const int64_t shapes[][2] = {{6144, 4096}, {4096, 14336}, {28672, 4096}, {8192, 28672}, {5760, 2880}};
  for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
    const fp4_job job = layer(16, shapes[i / 2][0], shapes[i / 2][1], i % 2 ? FP4_MXFP4 : FP4_NVFP4);
    const fp4_few_rows_tiling tiling = chosen(&h100, &job);
    EXPECT(tiling.has_ring && tiling.tokens == 16);
    if (tiling.tokens)
      EXPECT(fp4_few_rows_measure(&job, &tiling).column_tiles << tiling.split_shift >= 2 * h100.sm_count / 3);
  }
}

static int tokens_chosen(int64_t m, int64_t n, int64_t k) {
  const fp4_job job = layer(m, n, k, FP4_NVFP4);
  return chosen(&h100, &job).tokens;
}

static void takes_more_rows_where_that_beats_wgmma(void) {
  EXPECT(tokens_chosen(19, 4096, 11008) == 24);
  EXPECT(tokens_chosen(37, 2048, 5120) == 40);
  EXPECT(tokens_chosen(37, 13824, 5120) == 0);
  /* Narrow weights: two tiles fill the SMs, unless one has clusters of four. */
  EXPECT(tokens_chosen(28, 1024, 8192) == 16);
  EXPECT(tokens_chosen(44, 1536, 4096) == 24);
  EXPECT(tokens_chosen(28, 512, 4096) == 40);
}

static void cuts_rows_into_even_tiles(void) {
  const fp4_few_rows_tiling tiling = {.has_ring = true, .tokens = 40, .groups = 1, .slice_shift = 1, .stages = 2};
  int faults = 0;
  for (int64_t m = tiling.tokens; m <= 2000; m++) {
    const fp4_job job = layer(m, 1024, 1024, FP4_NVFP4);
    const fp4_few_rows_geometry geometry = fp4_few_rows_measure(&job, &tiling);
    const int64_t spare = geometry.token_tiles * geometry.tile_tokens - m;
    faults += geometry.tile_tokens > tiling.tokens || spare < 0 || spare >= geometry.token_tiles ||
              spare >= geometry.tile_tokens;
  }
  EXPECT_THAT(faults == 0, "%d counts of rows are cut unevenly, or leave a tile empty", faults);
}

static void declines_what_others_must_do(void) {
  fp4_job job = layer(512, 4096, 4096, FP4_NVFP4);
  EXPECT(chosen(&h100, &job).tokens == 0);
  job = layer(1, 4096, 4112, FP4_NVFP4);
  EXPECT(chosen(&h100, &job).tokens == 0);
  job = layer(1, 4096, 4096, FP4_MXFP4);
  job.gemm.a.type = FP4_F16;
  EXPECT(chosen(&h100, &job).tokens == 0);
}

static bool takes(const char *main_loop, const fp4_cuda_gpu *gpu, fp4_job job) {
  fp4_cuda_choice choice;
  job.gemm.c = (fp4_matrix){.type = FP4_BF16, .row_stride = 2 * job.gemm.n};
  return wins(gpu, &job, &choice) && strstr(fp4_cuda_few_rows_family.kernels[choice.kernel].name, main_loop);
}

static bool goes_direct(fp4_job job) {
  return takes("direct", &h100, job);
}

static void goes_direct_only_what_is_resident_at_once(void) {
  EXPECT(goes_direct(layer(3, 1536, 768, FP4_NVFP4)));
  EXPECT(goes_direct(layer(100, 1024, 512, FP4_MXFP4)));
  EXPECT(!goes_direct(layer(100, 8192, 512, FP4_MXFP4)));
  EXPECT(!goes_direct(layer(3, 1536, 4096, FP4_MXFP4)));
  EXPECT(!goes_direct(layer(3, 1535, 768, FP4_MXFP4)));
}

static void stays_resident_where_the_tokens_fit_registers(void) {
  const char *resident = "resident";
  EXPECT(takes(resident, &h100, layer(16, 18944, 3584, FP4_NVFP4)));
  EXPECT(takes(resident, &h100, layer(3, 5760, 2880, FP4_MXFP4)));
  EXPECT(takes(resident, &h100, layer(8, 10240, 8192, FP4_NVFP4)));
  EXPECT(takes(resident, &h100, layer(9, 10240, 8192, FP4_NVFP4)));
  EXPECT(!takes(resident, &h100, layer(9, 8192, 28672, FP4_NVFP4)));
  EXPECT(takes("resident_m24", &h100, layer(17, 18944, 3584, FP4_NVFP4)));
  EXPECT(!takes(resident, &h100, layer(25, 18944, 3584, FP4_NVFP4)));
  EXPECT(takes(resident, &h100, layer(3, 25600, 5120, FP4_NVFP4)));
  EXPECT(!takes(resident, &h100, layer(16, 4096, 11008, FP4_NVFP4)));
  EXPECT(!takes(resident, &h100, layer(12, 4096, 16384, FP4_NVFP4)));
  EXPECT(takes("resident_m32", &h100, layer(20, 5760, 2880, FP4_MXFP4)));
  EXPECT(!takes(resident, &rtx_5090, layer(20, 5760, 2880, FP4_MXFP4)));
  /* 99 KiB hold 14 slices. */
  EXPECT(takes(resident, &rtx_4090, layer(16, 18944, 3584, FP4_NVFP4)));
  EXPECT(!takes(resident, &rtx_4090, layer(16, 18944, 3840, FP4_NVFP4)));
}

static bool avoids_staging(const char *kernel, fp4_job job, bool normed, fp4_quantizer quantize) {
  job.normed = normed;
  job.gemm.norm.type = normed ? FP4_BF16 : FP4_TYPE_DEFAULT;
  job.gemm.quantize = quantize;
  job.gemm.c = (fp4_matrix){.type = FP4_BF16, .row_stride = 2 * job.gemm.n};
  fp4_cuda_choice choice;
  return takes(kernel, &h100, job) && wins(&h100, &job, &choice) && choice.norms && choice.workspace == 0;
}

static void norms_and_quantizes_few_rows_in_one_launch(void) {
  EXPECT(avoids_staging("resident", layer(16, 18944, 3584, FP4_NVFP4), true, FP4_QUANTIZE_NONE));
  EXPECT(avoids_staging("tma_ring_nvfp4_norm", layer(16, 3584, 18944, FP4_NVFP4), true, FP4_QUANTIZE_NONE));
  EXPECT(avoids_staging("resident", layer(1, 5120, 13824, FP4_NVFP4), false, FP4_QUANTIZE_NVFP4));
  EXPECT(avoids_staging("resident", layer(2, 18944, 3584, FP4_NVFP4), true, FP4_QUANTIZE_NVFP4));
  EXPECT(!avoids_staging("", layer(8, 18944, 3584, FP4_NVFP4), false, FP4_QUANTIZE_NVFP4));
}

static bool covers_within_the_limits(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_resident_tiling *tiling) {
  const bool covers = (int64_t)tiling->split * tiling->slices * tiling->chunks * RESIDENT_SLICE_K >= job->gemm.k &&
                      (int64_t)tiling->clusters * tiling->rounds * RESIDENT_POSITIONS >= fp4_resident_positions(job) &&
                      1 << tiling->token_shift >= job->gemm.m;
  const bool opens_inboxes =
      tiling->split == 1 || (gpu->capability >= 90 && fp4_resident_series(tiling) < 32 * tiling->slices);
  return covers && opens_inboxes && tiling->slices >= RESIDENT_LEAST_SLICES && tiling->slices <= RESIDENT_MOST_SLICES &&
         tiling->chunks << tiling->token_shift <= RESIDENT_SLOTS &&
         fp4_resident_shared_bytes(tiling) <= gpu->shared_per_block;
}

static void resident_tilings_keep_the_limits(const fp4_cuda_gpu *gpu) {
  generator source = {(uint64_t)gpu->capability};
  int faults = 0;
  int split = 0;
  for (int i = 0; i < DRAWS; i++) {
    const int64_t n = 16 * any_magnitude(&source, 16);
    const int64_t k = 64 * any_magnitude(&source, 12);
    const fp4_job job = layer(random_between(&source, 1, 16), n, k, FP4_NVFP4);
    fp4_resident_tiling tiling;
    if (fp4_resident_tile(&job, gpu, &tiling) < INFINITY) {
      faults += !covers_within_the_limits(&job, gpu, &tiling);
      split += tiling.split > 1;
    }
  }
  EXPECT_THAT(faults == 0, "%d resident tilings on sm_%d fall short, or pass a limit", faults, gpu->capability);
  EXPECT((split > 0) == (gpu->capability >= 90));
}

int main(void) {
  const fp4_cuda_gpu *gpus[] = {&orin_nano, &rtx_4090, &h100, &rtx_5090};
  for (int i = 0; i < COUNT_OF(gpus); i++) {
    takes_few_rows_within_the_limits(gpus[i]);
    resident_tilings_keep_the_limits(gpus[i]);
  }
  spreads_real_layers_over_most_of_hopper();
  takes_more_rows_where_that_beats_wgmma();
  cuts_rows_into_even_tiles();
  declines_what_others_must_do();
  goes_direct_only_what_is_resident_at_once();
  stays_resident_where_the_tokens_fit_registers();
  norms_and_quantizes_few_rows_in_one_launch();
  return finish_expectations();
}
