/* The burst family: which products it takes, with which kernel, and its launch. */
#include "ptx/decode/burst.h"
#include "loader/cuda/family.h"

#define MOST_TOKENS 4096
#define MOST_COLUMNS (1 << 24)
#define MOST_SPAN (1LL << 31) /* of an operand, in bytes */

typedef struct variant {
  fp4_type weight_type;
  uint32_t tokens;
} variant;

#define SHARED_BYTES(slices, tokens) ((slices) * (tokens) * (BURST_TOKEN_PITCH + 2 * PARCEL_BYTES / 8))
#define KERNEL(name, type, tokens) {#name, 64 * BURST_MOST_SLICES, SHARED_BYTES(BURST_MOST_SLICES, tokens)},
#define VARIANT(name, ...) {__VA_ARGS__},
static const fp4_cuda_kernel kernels[] = {BURST_KERNELS(KERNEL)};
static const variant variants[] = {BURST_KERNELS(VARIANT)};
enum { KERNEL_COUNT = sizeof kernels / sizeof *kernels };

static bool has_near_rows(const void *first, int64_t stride, int64_t rows, uintptr_t alignment) {
  return (((uintptr_t)first | (uintptr_t)stride) & (alignment - 1)) == 0 && (uint64_t)stride < MOST_SPAN &&
         stride * rows < MOST_SPAN;
}

static bool takes_weights(const fp4_matrix *b, int64_t n) {
  return b->data_layout == FP4_LINEAR && b->scale_layout == FP4_LINEAR &&
         has_near_rows(b->data, b->row_stride, n, 16) &&
         has_near_rows(b->scales, b->scale_row_stride, n, b->type == FP4_NVFP4 ? 2 : 1);
}

static uint32_t position_bytes(const fp4_job *job) {
  return (job->gemm.c.type == FP4_F32 ? 4U : 2U) << !job->gated;
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  if (gemm->k > BURST_MOST_SLICES * BURST_SLICE_K || gemm->k == 0 || gemm->k % 32 || job->kind != FP4_JOB_GEMM ||
      gemm->batch != 1 || gemm->m > MOST_TOKENS || gemm->n > MOST_COLUMNS || gemm->a.type != FP4_BF16 ||
      gemm->quantize == FP4_QUANTIZE_NVFP4 || !has_near_rows(gemm->a.data, gemm->a.row_stride, gemm->m, 16) ||
      !takes_weights(&gemm->b, gemm->n) ||
      !has_near_rows(gemm->c.data, gemm->c.row_stride, gemm->m, position_bytes(job)))
    return false;
  if (!job->gated)
    return gemm->n % 2 == 0 && gemm->bias.stride >= INT32_MIN / 2 && gemm->bias.stride <= INT32_MAX / 2;
  return takes_weights(&gemm->b2, gemm->n) && gemm->b2.row_stride == gemm->b.row_stride &&
         gemm->b2.scale_row_stride == gemm->b.scale_row_stride;
}

static uint32_t slices_of(const fp4_job *job) {
  return (uint32_t)fp4_round_up(job->gemm.k, 2 * BURST_SLICE_K) / BURST_SLICE_K;
}

/* The kernel with the fewest tokens that hold the rows, or else with the most; -1 if none has the weights' type. */
static int pick_kernel(const fp4_gemm_desc *gemm) {
  int best = -1;
  for (int kernel = 0; kernel < KERNEL_COUNT; kernel++)
    if (variants[kernel].weight_type == gemm->b.type && (best < 0 || variants[best].tokens < gemm->m))
      best = kernel;
  return best;
}

/* On an H100 these kernels beat all others as long as the whole grid is resident at once. No other GPU was timed. */
static bool is_fastest(const fp4_job *job, const fp4_cuda_gpu *gpu, const variant *tile) {
  const int64_t blocks =
      fp4_ceil_div(job->gemm.n << job->gated, 2 * BURST_POSITIONS) * fp4_ceil_div(job->gemm.m, tile->tokens);
  return blocks <= (int64_t)gpu->sm_count * (SM_REGISTERS / (64 * slices_of(job) * BURST_REGISTERS));
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  if (!takes(job))
    return false;
  const bool forced = wanted != FP4_CUDA_ANY_KERNEL;
  choice->kernel = forced ? wanted : pick_kernel(&job->gemm);
  return choice->kernel >= 0 && variants[choice->kernel].weight_type == job->gemm.b.type &&
         (forced || is_fastest(job, gpu, &variants[choice->kernel]));
}

static const void *offset_by(const void *address, int64_t bytes) {
  return address ? (const char *)address + bytes : NULL;
}

/* The two sides are b and b2, or b's even and odd rows. */
static void set_sides(fp4_burst_arguments *arguments, const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int rows_apart = job->gated ? 1 : 2;
  for (int side = 0; side < 2; side++) {
    const bool up = side && job->gated;
    const fp4_matrix *b = up ? &gemm->b2 : &gemm->b;
    const fp4_bias *bias = up ? &gemm->bias2 : &gemm->bias;
    const int64_t row = side && !job->gated;
    arguments->codes[side] = offset_by(b->data, row * b->row_stride);
    arguments->scales[side] = offset_by(b->scales, row * b->scale_row_stride);
    arguments->multipliers[side] = b->global * gemm->a.global;
    arguments->factors[side] = (fp4_burst_factors){.global_ptr = b->global_ptr,
                                                   .bias = offset_by(bias->data, row * bias->stride),
                                                   .global = b->global,
                                                   .bias_stride = rows_apart * bias->stride,
                                                   .bias_type = bias->type};
    if (b->global_ptr || bias->data || gemm->a.global_ptr)
      arguments->options |= BURST_LOAD_FACTORS;
  }
  arguments->code_stride = (uint32_t)(rows_apart * gemm->b.row_stride);
  arguments->scale_stride = (uint32_t)(rows_apart * gemm->b.scale_row_stride);
  arguments->last_position = (uint32_t)(gemm->n / rows_apart - 1);
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const variant *tile = &variants[choice->kernel];
  fp4_burst_arguments arguments = {
      .last_block = (uint32_t)gemm->k / 32 - 1,
      .a = gemm->a.data,
      .a_stride = (uint32_t)gemm->a.row_stride,
      .last_token = (uint32_t)gemm->m - 1,
      .carry = (fp4_mx_carry(gemm->quantize) >> 16) * 0x10001, /* for a pair of bf16 */
      .options = (gemm->quantize ? BURST_QUANTIZE : 0) | (job->gated ? BURST_GATED : 0) |
                 (gemm->c.type == FP4_F16 ? BURST_F16 : 0) | (gemm->c.type == FP4_F32 ? BURST_F32 : 0),
      .c = gemm->c.data,
      .c_stride = (uint32_t)gemm->c.row_stride,
      .c_position_bytes = position_bytes(job),
      .slices = slices_of(job),
      .a_global = gemm->a.global,
      .a_global_ptr = gemm->a.global_ptr,
      .gate = fp4_make_gate_args(&gemm->gate),
  };
  set_sides(&arguments, job);
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {arguments.last_position / BURST_POSITIONS + 1, arguments.last_token / tile->tokens + 1},
      .threads = 64 * arguments.slices,
      .shared_bytes = SHARED_BYTES(arguments.slices, tile->tokens),
      .overlap = gemm->flags & FP4_CONSTANT_WEIGHTS,
      .arguments = &arguments,
  };
  return fp4_cuda_run(call, &settings);
}

const fp4_cuda_family fp4_cuda_burst_family = {
    .kernels = kernels,
    .kernel_count = KERNEL_COUNT,
    .product_count = KERNEL_COUNT,
    .choose = choose,
    .launch = launch,
};
