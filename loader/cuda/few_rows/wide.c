/* The wide main loop: which products it takes, with which kernel and tiling, and its launch. */
#include "main_loops.h"

#include "api/layouts.h"
#include "loader/cuda/frame/norm.h"

#define MOST_GRID_SIDE 65535
#define MOST_ROWS (1 << 24)
#define SM_WARPS (SM_REGISTERS / (32 * WIDE_REGISTERS))
#define FEWEST_WARPS 4 /* as many as the largest tile has parcels */
#define FEWEST_POSITIONS 2
#define MOST_CROWDED_TILES 4 /* of 16 tokens, for each SM */

enum { POSITIONS, WARPS }; /* in fp4_cuda_choice.detail */

typedef struct variant {
  int bits, tokens, depth;
} variant;

#define VARIANT(name, ...) {__VA_ARGS__},
static const variant variants[] = {[FIRST_WIDE] = WIDE_KERNELS(VARIANT)};

static bool is_aligned(const fp4_matrix *matrix) {
  return (((uintptr_t)matrix->data | (uintptr_t)matrix->row_stride | (uintptr_t)matrix->batch_stride) & 15) == 0;
}

static int64_t position_count(const fp4_job *job) {
  return job->gated ? job->gemm.n : fp4_ceil_div(job->gemm.n, 2);
}

static int64_t step_count(const fp4_gemm_desc *gemm) {
  return fp4_row_size(gemm->b.type, gemm->k) / WIDE_STEP_BYTES;
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->kind != FP4_JOB_GROUPED && gemm->m <= MOST_ROWS && gemm->batch <= MOST_GRID_SIDE &&
         position_count(job) <= INT64_C(8) * MOST_GRID_SIDE &&
         fp4_row_size(gemm->b.type, gemm->k) % WIDE_STEP_BYTES == 0 && gemm->b.scale_layout == FP4_LINEAR &&
         is_aligned(&gemm->a) && is_aligned(&gemm->b) && (!job->gated || is_aligned(&gemm->b2));
}

static bool has_types(int kernel, const fp4_gemm_desc *gemm) {
  return variants[kernel].bits == 8 * fp4_element_size(gemm->b.type) &&
         (gemm->b.type != FP4_MXFP8 || gemm->a.type == FP4_BF16);
}

/* The batch entries, or the experts that may have rows. */
static int64_t busy_entries(const fp4_job *job) {
  return job->kind == FP4_JOB_MOE ? fp4_min(job->routing.experts, fp4_max(job->gemm.m, 1)) : job->gemm.batch;
}

/* Of a product, or of an expert with twice its share. */
static int64_t busy_rows(const fp4_job *job) {
  return job->kind == FP4_JOB_MOE ? fp4_min(job->gemm.m, 2 * job->gemm.m / busy_entries(job)) : job->gemm.m;
}

static int64_t token_tiles(const fp4_job *job, int tokens) {
  return busy_entries(job) * fp4_ceil_div(fp4_max(busy_rows(job), 1), tokens);
}

/* Each 16 tokens read the weights again, which beats the later families only where those would leave most SMs idle.
 * Narrow weights take the smaller tile, to use more SMs. */
static int pick_kernel(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const int64_t large_tiles = token_tiles(job, 16) * fp4_ceil_div(position_count(job), 16);
  if (busy_rows(job) > 16 && large_tiles > (int64_t)MOST_CROWDED_TILES * gpu->sm_count)
    return -1;
  for (int kernel = FIRST_WIDE; kernel < FEW_ROWS_KERNEL_COUNT; kernel += 2)
    if (has_types(kernel, &job->gemm))
      return kernel + (busy_rows(job) > 8 && 4 * large_tiles > gpu->sm_count);
  return -1;
}

static int64_t own_bytes(const fp4_cuda_choice *choice) {
  return (int64_t)WIDE_SHARED_BYTES(choice->detail[WARPS], variants[choice->kernel].tokens);
}

/* Each block would norm the rows again, which pays only where all are resident at once. */
static bool norms_itself(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice, int64_t on_sm) {
  const variant *kernel = &variants[choice->kernel];
  return job->kind == FP4_JOB_GEMM && kernel->bits == 16 && kernel->tokens == 8 && job->gemm.m <= kernel->tokens &&
         on_sm * choice->detail[WARPS] <= SM_WARPS &&
         fp4_cuda_can_norm_in(job, choice->detail[WARPS] / fp4_max(job->gemm.m, 1), NORM_ROW_VECTORS) &&
         fp4_cuda_blocks_fit(gpu, on_sm, fp4_cuda_with_normed_rows(job, own_bytes(choice)));
}

/* Positions that fit one wave are spread evenly over all SMs. Blocks then get as many warps as lets them all be
 * resident at once. */
static void tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_cuda_choice *choice) {
  const variant *kernel = &variants[choice->kernel];
  const int64_t tiles = token_tiles(job, kernel->tokens);
  const int64_t fewest_on_sm = fp4_ceil_div(tiles * fp4_ceil_div(position_count(job), kernel->tokens), gpu->sm_count);
  const int64_t places = gpu->sm_count * (fewest_on_sm <= SM_WARPS / FEWEST_WARPS ? fewest_on_sm : 1);
  const int64_t spread = fp4_ceil_div(position_count(job), fp4_max(places / tiles, 1));
  const int64_t positions = fp4_min(fp4_max(spread, FEWEST_POSITIONS), kernel->tokens);
  const int64_t blocks_on_sm = fp4_ceil_div(tiles * fp4_ceil_div(position_count(job), positions), gpu->sm_count);
  const int64_t runs = fp4_ceil_div(step_count(&job->gemm), kernel->depth);
  choice->detail[POSITIONS] = (int)positions;
  choice->detail[WARPS] = (int)fp4_max(fp4_min(SM_WARPS / blocks_on_sm, runs), FEWEST_WARPS);
  choice->norms = norms_itself(job, gpu, choice, blocks_on_sm);
}

/* With several tiles of tokens, the pace is set by what the busiest SM fetches from L2. Hopper's next family
 * keeps memory busier, by about a third of the time that the weights take. */
static float crowded_time(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice) {
  const int tokens = variants[choice->kernel].tokens;
  const int64_t blocks = token_tiles(job, tokens) * fp4_ceil_div(position_count(job), choice->detail[POSITIONS]);
  const int64_t bytes =
      fp4_row_size(job->gemm.b.type, job->gemm.k) * 2 * choice->detail[POSITIONS] + job->gemm.k * 2 * tokens;
  const float weights = (float)((job->gemm.n << job->gated) * fp4_row_size(job->gemm.b.type, job->gemm.k));
  const float idling = gpu->capability == 90 && job->kind == FP4_JOB_GEMM && job->gemm.batch == 1
                           ? weights * gpu->costs->sm90.memory_byte / 3
                           : 0;
  return gpu->costs->sm90.start + idling +
         (float)fp4_ceil_div(blocks, gpu->sm_count) * (float)bytes * fp4_cuda_l2_byte(gpu, blocks);
}

bool fp4_wide_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  if (!takes(job))
    return false;
  choice->kernel = wanted == FP4_CUDA_ANY_KERNEL ? pick_kernel(job, gpu) : wanted;
  if (choice->kernel < 0 || !has_types(choice->kernel, &job->gemm))
    return false;
  tile(job, gpu, choice);
  choice->is_open = wanted == FP4_CUDA_ANY_KERNEL && busy_rows(job) > 16;
  choice->microseconds = choice->is_open ? crowded_time(job, gpu, choice) : 0;
  return true;
}

fp4_status fp4_wide_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int tokens = variants[choice->kernel].tokens;
  fp4_wide_arguments arguments = {.positions = (uint32_t)choice->detail[POSITIONS],
                                  .steps = (uint32_t)step_count(gemm),
                                  .n = (uint32_t)gemm->n,
                                  .m = (uint32_t)gemm->m,
                                  .offsets = job->routing.offsets,
                                  .experts = (uint32_t)job->routing.experts,
                                  .rows_apart = job->gated ? 1 : 2,
                                  .constant_weights = gemm->flags & FP4_CONSTANT_WEIGHTS,
                                  .norms = job->normed,
                                  .norm =
                                      fp4_cuda_describe_norm(job, choice->detail[WARPS] / gemm->m, own_bytes(choice))};
  fp4_fill_view(&arguments.sides[0], &gemm->b, gemm->k, fp4_weight_entries(job, gemm));
  fp4_fill_view(&arguments.sides[1], job->gated ? &gemm->b2 : &gemm->b, gemm->k, fp4_weight_entries(job, gemm));
  fp4_fill_input(&arguments.input, job, gemm);
  fp4_fill_finish(&arguments.finish, job, gemm, 1);
  /* Each expert that has rows may end in a tile of one. */
  const int64_t slots = (gemm->m + (job->kind == FP4_JOB_MOE ? busy_entries(job) : 1) * (tokens - 1)) / tokens;
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {(unsigned)slots, (unsigned)fp4_ceil_div(position_count(job), arguments.positions),
               (unsigned)gemm->batch},
      .threads = 32U * (unsigned)choice->detail[WARPS],
      .shared_bytes = (unsigned)(job->normed ? fp4_cuda_with_normed_rows(job, own_bytes(choice)) : own_bytes(choice)),
      .overlap = true,
      .arguments = &arguments,
  };
  return fp4_cuda_run(call, &settings);
}
