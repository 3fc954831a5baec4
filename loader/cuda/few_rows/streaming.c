/* The tma_ring and lookahead main loops: which products they take, and with which kernel. */
#include "launch.h"
#include "loader/cuda/frame/norm.h"
#include "main_loops.h"

#include <math.h>
#include <string.h>

#define MAX_BATCH 0xFFFF
#define MAX_STRIDE (1 << 24) /* 128 rows' strides fit 32 bits */
#define MAX_MAP_STRIDE (1ULL << 40)
#define MAX_K (1 << 24)
#define FEW_ROWS 16
#define MOST_ROWS 80
#define NARROW_ROWS_PER_SM INT64_C(8) /* of weights: so few leave most SMs without a wgmma tile */
#define WORTH_A_LAUNCH 8              /* microseconds */

/* The microseconds from which the portable tiles are faster: without experts; with many rows or a short K; with any. */
#define LONG_DENSE 24.0F
#define LONG_FOR_SOME 40.0F
#define LONG_FOR_ANY 200.0F
#define SHORT_K 1536

typedef struct variant {
  fp4_type weight_type, operand_type;
  int16_t tokens, registers;
  uint8_t input; /* this and the next are of a tma_ring kernel */
  bool spares_tile;
} variant;

#define LOOKAHEAD_VARIANT(name, ...) {__VA_ARGS__, INPUT_PLAIN, false},
#define TMA_RING_VARIANT(name, ...) {__VA_ARGS__},
static const variant variants[] = {[FIRST_TMA_RING] =
                                       TMA_RING_KERNELS(TMA_RING_VARIANT) LOOKAHEAD_KERNELS(LOOKAHEAD_VARIANT)};

_Static_assert(sizeof(fp4_few_rows_tiling) <= sizeof((fp4_cuda_choice){0}.detail), "a choice holds a tiling");

static bool is_aligned(const fp4_matrix *matrix) {
  const uint64_t row_strides = (uint64_t)matrix->row_stride | (uint64_t)matrix->scale_row_stride;
  return ((uintptr_t)matrix->data | (uint64_t)matrix->row_stride | (uint64_t)matrix->batch_stride) % 16 == 0 &&
         row_strides < MAX_STRIDE && (matrix->type != FP4_NVFP4 || fp4_scales_are_aligned(matrix, 2));
}

static bool lookahead_takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->kind != FP4_JOB_GROUPED && gemm->k > 0 && gemm->k % 32 == 0 && gemm->k < MAX_K &&
         gemm->batch <= MAX_BATCH && is_aligned(&gemm->a) && is_aligned(&gemm->b) &&
         (!job->gated || is_aligned(&gemm->b2));
}

static bool can_be_mapped(const fp4_matrix *matrix) {
  return matrix->data_layout == FP4_LINEAR && matrix->scale_layout == FP4_LINEAR && matrix->row_stride > 0 &&
         (uint64_t)matrix->batch_stride < MAX_MAP_STRIDE;
}

static uintptr_t end_of_scales(const fp4_job *job, const fp4_matrix *weights) {
  const int64_t entries = fp4_weight_entries(job, &job->gemm);
  return (uintptr_t)weights->scales + (uintptr_t)(entries - 1) * (uintptr_t)weights->scale_batch_stride +
         (uintptr_t)((job->gemm.n - 1) * weights->scale_row_stride + job->gemm.k / fp4_block_length(weights->type));
}

bool fp4_scales_fill_granules(const fp4_job *job, unsigned granule) {
  const fp4_matrix *b = &job->gemm.b;
  const fp4_matrix *b2 = job->gated ? &job->gemm.b2 : b;
  const uintptr_t first = (uintptr_t)b->scales;
  const uintptr_t second = (uintptr_t)b2->scales;
  const uintptr_t first_end = end_of_scales(job, b);
  const uintptr_t second_end = end_of_scales(job, b2);
  const bool alternate = first <= second && second <= first_end && first_end <= second_end;
  return (first | second_end | (alternate ? 0 : first_end | second)) % granule == 0;
}

static bool tma_ring_takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return lookahead_takes(job) && can_be_mapped(&gemm->a) && can_be_mapped(&gemm->b) &&
         (!job->gated || can_be_mapped(&gemm->b2)) && fp4_scales_fill_granules(job, fp4_scale_granule(gemm->b.type));
}

static bool ring_can_norm(const fp4_job *job) {
  return fp4_cuda_can_norm(job) && job->kind == FP4_JOB_GEMM && job->gemm.k % PANEL_K == 0 &&
         tma_ring_takes(job->staging->source);
}

static bool suits(const variant *kernel, const fp4_gemm_desc *gemm, bool has_ring, bool norms) {
  const unsigned input = fp4_few_rows_input(gemm);
  if (has_ring && kernel->input != (norms ? INPUT_NORM : input))
    return false;
  return kernel->weight_type == gemm->b.type &&
         kernel->operand_type == (input == INPUT_PLAIN ? gemm->a.type : FP4_BF16);
}

/* The kernel that suits the job with the fewest tokens that hold `rows`, or else with the most; -1 if none does. */
static int smallest_holding(const fp4_job *job, bool has_ring, float rows) {
  const int end = has_ring ? FIRST_LOOKAHEAD : FIRST_WIDE_RING;
  int best = -1;
  for (int kernel = has_ring ? FIRST_TMA_RING : FIRST_LOOKAHEAD; kernel < end; kernel++) {
    if (!suits(&variants[kernel], &job->gemm, has_ring, false))
      continue;
    const int tokens = variants[kernel].tokens;
    if (best < 0 || (tokens < variants[best].tokens ? (float)tokens >= rows : (float)variants[best].tokens < rows))
      best = kernel;
  }
  return best;
}

/* The smallest kernel that takes the rows in as few tiles as the largest would; -1 if none suits the job. Narrow
 * weights take more tiles, as many as fill the SMs in clusters of two, unless one tile can have clusters of four. */
static int pick_kernel(const fp4_job *job, const fp4_cuda_gpu *gpu, bool has_ring, fp4_few_rows_load load) {
  const int kernel = smallest_holding(job, has_ring, load.rows);
  if (kernel < 0 || !has_ring)
    return kernel;
  const int tokens = variants[kernel].tokens;
  const float blocks = load.matrices * (float)fp4_ceil_div(job->gemm.n, GROUP_ROWS) / (float)gpu->sm_count;
  if (load.rows <= (float)tokens && (4 * blocks < MOST_IN_QUARTERS || 4 * blocks > 1))
    return kernel;
  const int room_for_tiles = (int)(1 / (2 * blocks));
  const float rows =
      room_for_tiles > 1 ? load.rows / (float)room_for_tiles : (float)fp4_few_rows_tile_tokens(job, tokens);
  return smallest_holding(job, has_ring, rows);
}

/* The tma_ring kernel that also applies the job's norm, if there is one. */
static int with_norm(const fp4_job *job, int plain) {
  if (plain < 0 || plain >= FIRST_LOOKAHEAD || !ring_can_norm(job))
    return plain;
  for (int kernel = FIRST_TMA_RING; kernel < FIRST_LOOKAHEAD; kernel++)
    if (variants[kernel].tokens == variants[plain].tokens && suits(&variants[kernel], &job->gemm, true, true))
      return kernel;
  return plain;
}

/* On Hopper the estimates decide. Elsewhere, quantising in the same launch is worth a second pass over the weights,
 * and so is the early start of a short product. */
static float most_rows(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const bool is_narrow = job->kind == FP4_JOB_GEMM && job->gemm.n << job->gated <= NARROW_ROWS_PER_SM * gpu->sm_count;
  if (gpu->capability == 90)
    return is_narrow ? 2 * MOST_ROWS : MOST_ROWS;
  const bool is_plain = job->kind == FP4_JOB_GEMM && fp4_few_rows_input(&job->gemm) == INPUT_PLAIN;
  return is_plain || job->gemm.quantize != FP4_QUANTIZE_NONE ? 2 * FEW_ROWS : FEW_ROWS;
}

/* With no clusters to share K, a long and narrow product is left to the portable tiles, which take K in parts. */
static bool leaves_most_idle(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_few_rows_tiling *tiling,
                             float microseconds) {
  if (gpu->capability >= 90 || microseconds < WORTH_A_LAUNCH)
    return false;
  const fp4_few_rows_geometry geometry = fp4_few_rows_measure(job, tiling);
  return (float)geometry.column_tiles * (float)(geometry.token_tiles * job->gemm.batch) < (float)gpu->sm_count / 2;
}

/* The tiles start later, but keep more bytes in flight, share their tokens, and need no slices of a short K. */
static bool is_better_on_tiles(const fp4_job *job, const fp4_cuda_gpu *gpu, const variant *kernel, float microseconds) {
  if (gpu->capability == 90 || fp4_few_rows_input(&job->gemm) != INPUT_PLAIN)
    return false;
  if (job->kind == FP4_JOB_GEMM)
    return microseconds >= (job->gemm.m > FEW_ROWS ? (float)WORTH_A_LAUNCH : LONG_DENSE);
  return microseconds >= (kernel->tokens == FEW_ROWS || job->gemm.k <= SHORT_K ? LONG_FOR_SOME : LONG_FOR_ANY);
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice, bool has_ring) {
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  const fp4_few_rows_load load = fp4_few_rows_expect(job);
  if ((!forced && load.rows > most_rows(job, gpu)) || !(has_ring ? tma_ring_takes(job) : lookahead_takes(job)))
    return false;
  choice->kernel = forced ? wanted : with_norm(job, pick_kernel(job, gpu, has_ring, load));
  if (choice->kernel < 0)
    return false;
  const variant *kernel = &variants[choice->kernel];
  choice->norms = kernel->input == INPUT_NORM && ring_can_norm(job);
  if (!suits(kernel, &job->gemm, has_ring, choice->norms))
    return false;
  fp4_few_rows_tiling tiling = {.has_ring = has_ring,
                                .spares_tile = kernel->spares_tile,
                                .norms = choice->norms,
                                .tokens = kernel->tokens,
                                .registers = kernel->registers};
  choice->microseconds = fp4_few_rows_tile(job, gpu, &tiling);
  choice->is_open = gpu->capability == 90 && (!has_ring || load.rows > FEW_ROWS);
  memcpy(choice->detail, &tiling, sizeof tiling);
  return choice->microseconds < INFINITY && (forced || !(leaves_most_idle(job, gpu, &tiling, choice->microseconds) ||
                                                         is_better_on_tiles(job, gpu, kernel, choice->microseconds)));
}

bool fp4_lookahead_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  /* What the tma_ring kernels can take is slower here, unless they must gather the tokens of a GEMM. */
  const unsigned input = fp4_few_rows_input(&job->gemm);
  const bool ring_gathers = job->kind == FP4_JOB_GEMM && job->gemm.k % PANEL_K;
  if (wanted == FP4_CUDA_ANY_KERNEL && gpu->capability == 90 && !ring_gathers &&
      (input == INPUT_PLAIN || input == INPUT_QUANTIZE_FAST) && tma_ring_takes(job))
    return false;
  if (!choose(job, gpu, wanted, choice, false))
    return false;
  /* Narrow weights fill the SMs better with more tiles of fewer tokens. */
  const int smallest = smallest_holding(job, false, 1);
  fp4_cuda_choice narrower = {0};
  if (wanted == FP4_CUDA_ANY_KERNEL && gpu->capability == 90 && job->kind == FP4_JOB_GEMM &&
      smallest != choice->kernel && choose(job, gpu, smallest, &narrower, false) &&
      narrower.microseconds < choice->microseconds)
    *choice = narrower;
  return true;
}

bool fp4_tma_ring_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  return choose(job, gpu, wanted, choice, true);
}
