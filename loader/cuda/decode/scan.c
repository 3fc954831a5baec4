/* The scan family: which products it takes, how it cuts them, and its launch. */
#include "ptx/decode/scan.h"
#include "launch.h"
#include "paired.h"

#define WORD_BYTES 4
#define FEW_ROUNDS 3 /* of tiles, for each block */
#define MANY_ROUNDS 6

typedef struct variant {
  fp4_type weight_type, operand_type;
} variant;

#define KERNEL(name, ...) {#name, 32 * SCAN_MOST_SLICES, SCAN_MOST_SLICES * SCAN_SLICE_BYTES},
#define VARIANT(name, ...) {__VA_ARGS__},
static const fp4_cuda_kernel kernels[] = {SCAN_KERNELS(KERNEL)};
static const variant variants[] = {SCAN_KERNELS(VARIANT)};
enum { KERNEL_COUNT = sizeof kernels / sizeof *kernels };

/* Indices into fp4_cuda_choice.detail. */
enum { SLICES, CHUNKS, TOKEN_SHIFT, ROUNDS, BLOCKS };

static int64_t positions_of(const fp4_job *job) {
  return job->gemm.n >> !job->gated;
}

static bool has_rows_of_words(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return gemm->k / fp4_block_length(FP4_NVFP4) % WORD_BYTES == 0 && fp4_scales_are_aligned(&gemm->b, WORD_BYTES) &&
         (!job->gated || fp4_scales_are_aligned(&gemm->b2, WORD_BYTES));
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return gemm->m <= SCAN_SLOTS && !gemm->quantize && fp4_paired_takes(job) && positions_of(job) >= SCAN_POSITIONS &&
         fp4_scales_fill_granules(job, WORD_BYTES) && (gemm->b.type == FP4_MXFP4 || has_rows_of_words(job));
}

static int kernel_for(const fp4_gemm_desc *gemm) {
  for (int kernel = 0; kernel < KERNEL_COUNT; kernel++)
    if (variants[kernel].weight_type == gemm->b.type && variants[kernel].operand_type == gemm->a.type)
      return kernel;
  return -1;
}

static int at_most(int value, int limit) {
  return value < limit ? value : limit;
}

static int most_slices(const fp4_cuda_gpu *gpu) {
  return at_most(gpu->shared_per_block / SCAN_SLICE_BYTES, SCAN_MOST_SLICES);
}

/* Equal chunks, as few as will do, and the fewest blocks that take no more rounds than all resident ones would.
 * False where the tokens' chunks do not fit the slots. */
static bool cut(const fp4_job *job, const fp4_cuda_gpu *gpu, int *detail) {
  const int64_t all_slices = fp4_ceil_div(job->gemm.k, SCAN_SLICE_K);
  const int64_t chunks = fp4_ceil_div(all_slices, most_slices(gpu));
  int token_shift = 0;
  while (1 << token_shift < job->gemm.m)
    token_shift++;
  if (chunks << token_shift > SCAN_SLOTS)
    return false;
  const int slices = all_slices < SCAN_LEAST_SLICES ? SCAN_LEAST_SLICES : (int)fp4_ceil_div(all_slices, chunks);
  const int resident =
      at_most(SCAN_MOST_SLICES / slices, gpu->shared_per_sm / (slices * SCAN_SLICE_BYTES + SHARED_RESERVED_PER_BLOCK));
  const int64_t tiles = fp4_ceil_div(positions_of(job), SCAN_POSITIONS);
  detail[SLICES] = slices;
  detail[CHUNKS] = (int)chunks;
  detail[TOKEN_SHIFT] = token_shift;
  detail[ROUNDS] = (int)fp4_ceil_div(tiles, (int64_t)resident * gpu->sm_count);
  detail[BLOCKS] = (int)fp4_ceil_div(tiles, detail[ROUNDS]);
  return true;
}

/* Each SM gets one or two of the stream kernels' groups of rows, and hardly any fewer. */
static bool streams_evenly(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const int64_t groups = fp4_ceil_div(job->gemm.n << job->gated, GROUP_ROWS);
  const int64_t room = (int64_t)gpu->sm_count << (groups > gpu->sm_count);
  return groups <= room && 10 * groups >= 9 * room;
}

/* As measured on an H100. The stream kernels start sooner, and need less work for up to 8 tokens on aligned MXFP4. */
static bool beats_stream(const fp4_job *job, const fp4_cuda_gpu *gpu, const int *detail) {
  const fp4_matrix *b = &job->gemm.b;
  const bool one_chunk = detail[CHUNKS] == 1;
  if (b->type == FP4_MXFP4 && job->gemm.m <= SCAN_SLOTS / 2 && fp4_scales_are_aligned(b, fp4_scale_granule(b->type)))
    return one_chunk && detail[ROUNDS] >= MANY_ROUNDS;
  return !streams_evenly(job, gpu) || (one_chunk && detail[SLICES] < SCAN_MOST_SLICES);
}

/* With several chunks a tile is a large unit of work, so the tiles must be many, or keep most warps of the GPU busy. */
static bool is_fastest(const fp4_job *job, const fp4_cuda_gpu *gpu, const int *detail) {
  const bool fills = 6 * detail[BLOCKS] * detail[SLICES] >= 5 * gpu->sm_count * most_slices(gpu);
  const bool enough_work = detail[CHUNKS] == 1 ? job->gemm.k > (SCAN_LEAST_SLICES - 1) * SCAN_SLICE_K
                                               : detail[ROUNDS] >= (fills ? FEW_ROUNDS : MANY_ROUNDS);
  return enough_work && (gpu->capability != 90 || beats_stream(job, gpu, detail));
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  if (!takes(job))
    return false;
  choice->kernel = kernel_for(&job->gemm);
  if (choice->kernel < 0 || !cut(job, gpu, choice->detail))
    return false;
  return wanted == FP4_CUDA_ANY_KERNEL ? is_fastest(job, gpu, choice->detail) : wanted == choice->kernel;
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const uint32_t slices = (uint32_t)choice->detail[SLICES];
  fp4_scan_arguments arguments;
  fp4_paired_describe(job, &arguments.common);
  arguments.common.slices = slices;
  arguments.chunk_k = slices * SCAN_SLICE_K;
  arguments.token_shift = (uint32_t)choice->detail[TOKEN_SHIFT];
  arguments.used_slots = (uint32_t)choice->detail[CHUNKS] << arguments.token_shift;
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {(unsigned)choice->detail[BLOCKS]},
      .threads = 32 * slices,
      .shared_bytes = slices * SCAN_SLICE_BYTES,
      .overlap = job->gemm.flags & FP4_CONSTANT_WEIGHTS,
      .arguments = &arguments,
  };
  return fp4_cuda_run(call, &settings);
}

const fp4_cuda_family fp4_cuda_scan_family = {
    .kernels = kernels,
    .kernel_count = KERNEL_COUNT,
    .product_count = KERNEL_COUNT,
    .choose = choose,
    .launch = launch,
};
