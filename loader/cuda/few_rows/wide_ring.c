/* The wide ring main loop: which products it takes, and its launch. */
#include "main_loops.h"

#include "api/layouts.h"
#include "loader/cuda/frame/norm.h"
#include "loader/cuda/maps.h"

#define MOST_N (1 << 30)
#define TILE_ROWS INT64_C(8)
#define SHORT_K 1024
#define BYTES_IN_FLIGHT 72000  /* for each SM: fewer leave memory idle, and more come out of order */
#define PREFETCHED_BYTES 48000 /* what memory delivers to an SM until the first copies land */
#define FEW_WAVES 8

#define TYPES(name, ...) {__VA_ARGS__},
static const struct { fp4_type weights, operands; } types[] = {WIDE_RING_KERNELS(TYPES)};

static int64_t row_bytes(const fp4_gemm_desc *gemm) {
  return fp4_row_size(gemm->b.type, gemm->k);
}

/* Neighbouring rows of a stage are read from different banks. */
static int64_t pitch(const fp4_gemm_desc *gemm) {
  return row_bytes(gemm) | (fp4_is_fp8(gemm->b.type) ? 64 : 16);
}

static int64_t slot_bytes(const fp4_gemm_desc *gemm) {
  return fp4_round_up(gemm->m, 8) * 2 * WIDE_RING_STEP_COLUMNS;
}

static int64_t first_stage(const fp4_gemm_desc *gemm) {
  return WIDE_RING_SLOTS + gemm->k / WIDE_RING_STEP_COLUMNS * slot_bytes(gemm);
}

static int64_t tile_count(const fp4_job *job) {
  return fp4_ceil_div(fp4_cuda_side_rows(job, 0), WIDE_RING_TILE_POSITIONS);
}

static int64_t stage_count(const fp4_gemm_desc *gemm, const fp4_cuda_gpu *gpu) {
  const int64_t bytes = TILE_ROWS * pitch(gemm);
  const int64_t wanted = fp4_min(fp4_max(BYTES_IN_FLIGHT / bytes, 2), WIDE_RING_MOST_STAGES);
  return fp4_min((gpu->shared_per_block - first_stage(gemm)) / bytes, wanted);
}

static bool takes(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->kind == FP4_JOB_GEMM && gemm->batch == 1 && gemm->m > 0 && gemm->m <= WIDE_RING_TOKENS && gemm->n > 0 &&
         gemm->n <= MOST_N && gemm->k > 0 && gemm->k <= WIDE_RING_MOST_K && gemm->k % WIDE_RING_STEP_COLUMNS == 0 &&
         stage_count(gemm, gpu) > 0 && fp4_cuda_can_map_values(&gemm->a) && fp4_cuda_can_map_values(&gemm->b) &&
         (!job->gated || fp4_cuda_can_map_values(&gemm->b2));
}

/* The wide kernels win with narrow weights, where this ring cannot keep memory busy, and where they save a norm's
 * launch. */
static bool suits(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int64_t waves = fp4_ceil_div(tile_count(job), gpu->sm_count);
  const int64_t stages = stage_count(gemm, gpu);
  const bool streams = stages > 1 && (waves <= FEW_WAVES || stages * TILE_ROWS * row_bytes(gemm) >= PREFETCHED_BYTES);
  fp4_cuda_choice other = {0};
  return 3 * tile_count(job) >= gpu->sm_count && gemm->k >= SHORT_K && (waves == 1 || streams) &&
         !(fp4_cuda_can_norm(job) && fp4_wide_choose(job, gpu, FP4_CUDA_ANY_KERNEL, &other) && other.norms);
}

bool fp4_wide_ring_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  for (int kernel = FIRST_WIDE_RING; kernel < FIRST_WIDE; kernel++)
    if (types[kernel - FIRST_WIDE_RING].weights == job->gemm.b.type &&
        types[kernel - FIRST_WIDE_RING].operands == job->gemm.a.type) {
      choice->kernel = kernel;
      return takes(job, gpu) && (wanted == FP4_CUDA_ANY_KERNEL ? suits(job, gpu) : wanted == kernel);
    }
  return false;
}

static fp4_reals_args rows_of(const fp4_matrix *matrix) {
  return (fp4_reals_args){.data = matrix->data, .stride = matrix->row_stride};
}

fp4_status fp4_wide_ring_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int64_t stages = stage_count(gemm, call->gpu);
  const int64_t stage_bytes = TILE_ROWS * pitch(gemm);
  fp4_wide_ring_arguments arguments = {
      .tiles = (uint32_t)tile_count(job),
      .steps = (uint32_t)(gemm->k / WIDE_RING_STEP_COLUMNS),
      .n = (uint32_t)gemm->n,
      .m = (uint32_t)gemm->m,
      .slot_bytes = (uint32_t)slot_bytes(gemm),
      .first_stage = (uint32_t)first_stage(gemm),
      .stages = (uint32_t)stages,
      .row_bytes = (uint32_t)row_bytes(gemm),
      .pitch = (uint32_t)pitch(gemm),
      .rows_apart = job->gated ? 1 : 2,
      .constant_weights = (gemm->flags & FP4_CONSTANT_WEIGHTS) != 0,
      .prefetched_tiles = (uint32_t)fp4_max(fp4_min(PREFETCHED_BYTES / stage_bytes, stages), 1),
      .sides = {rows_of(&gemm->b), rows_of(job->gated ? &gemm->b2 : &gemm->b)},
  };
  fp4_fill_finish(&arguments.finish, job, gemm, 1);
  const fp4_cuda_box box = {.elements = WIDE_RING_STEP_COLUMNS, .rows = arguments.m, .swizzle_bytes = 128};
  const fp4_status status = fp4_cuda_map_tokens(call, gemm, box, &arguments.a);
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {(unsigned)fp4_min(arguments.tiles, call->gpu->sm_count)},
      .shared_bytes = (unsigned)(first_stage(gemm) + stages * stage_bytes),
      .overlap = true,
      .arguments = &arguments,
  };
  return status ? status : fp4_cuda_run(call, &settings);
}
