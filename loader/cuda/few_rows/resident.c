/* The resident main loop: which products it takes, and its launch. */
#include "launch.h"
#include "loader/cuda/frame/norm.h"
#include "main_loops.h"
#include "paired.h"
#include "resident_tiling.h"

#include <math.h>
#include <string.h>

#define WORD_BYTES 4

typedef struct variant {
  fp4_type weight_type, operand_type;
  int slots;
} variant;

#define VARIANT(name, ...) {__VA_ARGS__},
static const variant variants[] = {[FIRST_RESIDENT] = RESIDENT_KERNELS(VARIANT)};

_Static_assert(sizeof(fp4_resident_tiling) <= sizeof((fp4_cuda_choice){0}.detail), "a choice holds a tiling");

static bool has_rows_of_words(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return gemm->k / fp4_block_length(FP4_NVFP4) % WORD_BYTES == 0 && fp4_scales_are_aligned(&gemm->b, WORD_BYTES) &&
         (!job->gated || fp4_scales_are_aligned(&gemm->b2, WORD_BYTES));
}

bool fp4_resident_fits(int kernel, const fp4_cuda_gpu *gpu) {
  return variants[kernel].slots == RESIDENT_SLOTS || gpu->capability == 90;
}

static bool takes(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const bool can_round =
      gpu->capability == 90 && gemm->m <= RESIDENT_SLOTS && fp4_few_rows_input(gemm) == INPUT_QUANTIZE_FAST;
  return gemm->m <= fp4_resident_slots(gemm) && (!gemm->quantize || can_round) && fp4_paired_takes(job) &&
         fp4_resident_positions(job) >= RESIDENT_POSITIONS && fp4_scales_fill_granules(job, WORD_BYTES) &&
         (gemm->b.type == FP4_MXFP4 || has_rows_of_words(job));
}

static int kernel_for(const fp4_gemm_desc *gemm, const fp4_cuda_gpu *gpu) {
  for (int kernel = FIRST_RESIDENT; kernel < FIRST_TMA_RING; kernel++)
    if (variants[kernel].weight_type == gemm->b.type && variants[kernel].operand_type == gemm->a.type &&
        variants[kernel].slots == fp4_resident_slots(gemm) && fp4_resident_fits(kernel, gpu))
      return kernel;
  return -1;
}

/* The job as it was before staging, if the kernel can apply its norm or quantise to NVFP4 itself. Or NULL. */
static const fp4_job *unstaged(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  if (!job->staging || job->gemm.m > RESIDENT_SLOTS)
    return NULL;
  const fp4_job *source = job->staging->source;
  const fp4_gemm_desc *gemm = &source->gemm;
  const bool takes_norm = !source->normed || fp4_cuda_can_read_norm(&gemm->norm);
  const bool quantizes = gemm->quantize == FP4_QUANTIZE_NVFP4 && gpu->capability == 90 && gemm->a.type == FP4_BF16;
  return fp4_cuda_can_norm(job) || (quantizes && takes_norm && fp4_paired_takes(source)) ? source : NULL;
}

bool fp4_resident_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  const bool all_warps_work = job->gemm.k > (RESIDENT_LEAST_SLICES - 1) * RESIDENT_SLICE_K;
  if (!takes(job, gpu))
    return false;
  choice->kernel = kernel_for(&job->gemm, gpu);
  if (choice->kernel < 0 || (forced ? wanted != choice->kernel : !all_warps_work))
    return false;
  fp4_resident_tiling tiling = {0};
  const fp4_job *source = unstaged(job, gpu);
  float time = source ? fp4_resident_tile(source, gpu, &tiling) : INFINITY;
  choice->norms = time < INFINITY;
  /* Every block quantises all the rows, which a first kernel does only once. */
  if (!source || source->gemm.quantize) {
    fp4_resident_tiling after_staging = {0};
    const float product = fp4_resident_tile(job, gpu, &after_staging);
    if (!choice->norms || (!forced && product + fp4_cuda_stage_time(job, gpu) < time)) {
      choice->norms = false;
      tiling = after_staging;
      time = product;
    }
  }
  memcpy(choice->detail, &tiling, sizeof tiling);
  choice->microseconds = time;
  choice->is_open = time > fp4_resident_copy_time(job, gpu); /* no kernel copies faster */
  return time < INFINITY;
}

/* The operands are expanded as NVFP4 activations are, and a scale that the host does not know is a row's multiplier. */
static void leave_input_to_desks(const fp4_job *job, fp4_paired_arguments *arguments) {
  fp4_gemm_desc gemm = job->gemm;
  gemm.a.type = FP4_NVFP4;
  if (job->may_derive) {
    gemm.a.global = 1;
    gemm.a.global_ptr = NULL;
  }
  fp4_fill_finish(&arguments->finish, job, &gemm, fp4_cuda_unscale(&gemm));
  arguments->finish.options |= job->may_derive ? FINISH_MULTIPLIES_ROWS : 0;
  arguments->norms = false;
  arguments->constant_weights = false; /* the tokens must lead */
}

/* Whether the warpgroups ask for the first step in turn, though the tokens lead. Where memory sets the pace of full
 * blocks, that gains up to 5% over some steps; a norm loses as much by the later start. */
static bool takes_turns(const fp4_job *job, const fp4_resident_tiling *tiling) {
  return tiling->slices == RESIDENT_MOST_SLICES && tiling->chunks << tiling->token_shift <= RESIDENT_SLOTS / 2 &&
         tiling->rounds * tiling->chunks > 2 && !job->normed;
}

fp4_status fp4_resident_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  fp4_resident_tiling tiling;
  memcpy(&tiling, choice->detail, sizeof tiling);
  fp4_resident_arguments arguments;
  fp4_paired_describe(job, &arguments.common);
  arguments.token_shift = tiling.token_shift;
  arguments.used_slots =
      job->gemm.m > RESIDENT_SLOTS ? (uint32_t)job->gemm.m : (uint32_t)tiling.chunks << tiling.token_shift;
  arguments.series_tiles = tiling.series_tiles;
  arguments.series = (uint32_t)fp4_resident_series(&tiling);
  arguments.inbox_bytes = fp4_resident_inbox_bytes(&tiling);
  arguments.mail_bytes = fp4_resident_mail_bytes(&tiling, (int)job->gemm.m);
  arguments.squares_at = (uint32_t)fp4_resident_squares_at(&tiling);
  arguments.quantizes = job->gemm.quantize != FP4_QUANTIZE_NONE;
  arguments.may_derive = job->may_derive;
  arguments.desk_rows = (uint32_t)tiling.desk_rows;
  arguments.desks_at = (uint32_t)fp4_resident_desks_at(&tiling);
  if (tiling.desk_rows)
    leave_input_to_desks(job, &arguments.common);
  arguments.epsilon = job->gemm.norm.epsilon;
  arguments.norm = job->gemm.norm.weight;
  arguments.takes_turns = !arguments.common.constant_weights && takes_turns(job, &tiling);
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {tiling.split, tiling.clusters},
      .cluster = {tiling.split > 1 ? tiling.split : 0},
      .threads = 32 * tiling.slices,
      .shared_bytes = (unsigned)fp4_resident_shared_bytes(&tiling),
      .overlap = true,
      .arguments = &arguments,
  };
  return fp4_cuda_run(call, &settings);
}
