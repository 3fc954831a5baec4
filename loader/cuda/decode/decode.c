/* The decode family: which products it takes, and its launch. */
#include "loader/cuda/pitch.h"
#include "ptx/decode/arguments.h"
#include "tiling.h"

#include <math.h>
#include <string.h>

#define MAX_BATCH 0xFFFF
#define MAX_STRIDE (1 << 24) /* 128 rows' strides fit 32 bits */
#define MAX_K (1 << 24)
#define MAX_SHARED_BYTES (227 * 1024)
#define NVFP4_UNSCALE 128.0F /* see ptx/decode/expand.m4 */

typedef struct variant {
  fp4_type weight_type, operand_type;
  int tokens, registers;
} variant;

#define KERNEL(name, weight_type, operand_type, tokens, registers) {#name, DECODE_MAX_THREADS, MAX_SHARED_BYTES},
#define VARIANT(name, weight_type, operand_type, tokens, registers) {weight_type, operand_type, tokens, registers},
static const fp4_cuda_kernel kernels[] = {DECODE_KERNELS(KERNEL)};
static const variant variants[] = {DECODE_KERNELS(VARIANT)};
enum { KERNEL_COUNT = sizeof kernels / sizeof kernels[0] };

_Static_assert(sizeof(fp4_decode_tiling) <= sizeof((fp4_cuda_choice){0}.detail), "a choice holds a tiling");

static unsigned input_of(const fp4_gemm_desc *gemm) {
  if (fp4_is_packed(gemm->a.type))
    return INPUT_FP4;
  if (gemm->quantize == FP4_QUANTIZE_NONE)
    return INPUT_PLAIN;
  return gemm->a.type == FP4_BF16 && gemm->b.type == FP4_MXFP4 ? INPUT_QUANTIZE_FAST : INPUT_QUANTIZE;
}

static bool data_is_aligned(const fp4_matrix *matrix, unsigned bytes) {
  return ((uintptr_t)matrix->data | (uint64_t)matrix->row_stride | (uint64_t)matrix->batch_stride) % bytes == 0 &&
         (uint64_t)matrix->row_stride < MAX_STRIDE;
}

static bool scales_are_aligned(const fp4_matrix *matrix, unsigned bytes) {
  const uint64_t strides = (uint64_t)matrix->scale_row_stride | (uint64_t)matrix->scale_batch_stride;
  return ((uintptr_t)matrix->scales | strides) % bytes == 0;
}

/* Scales are read as aligned words, the first of which must not start before memory that is known to be the caller's:
 * `weights` are aligned themselves, or are rows that alternate with those of `first`. */
static bool takes_weights(const fp4_matrix *weights, const fp4_matrix *first) {
  if (!data_is_aligned(weights, 16) || (uint64_t)weights->scale_row_stride >= MAX_STRIDE)
    return false;
  if (weights->scale_layout != FP4_LINEAR)
    return scales_are_aligned(weights, 4);
  const uintptr_t past_first = (uintptr_t)weights->scales - (uintptr_t)first->scales;
  const bool alternates = past_first > 0 && past_first < (uint64_t)first->scale_row_stride;
  return scales_are_aligned(weights, weights->type == FP4_NVFP4 ? 2 : 1) &&
         ((uintptr_t)weights->scales % 4 == 0 || alternates);
}

static bool takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  if (job->kind == FP4_JOB_GROUPED || gemm->k == 0 || gemm->k % 32 || gemm->k >= MAX_K || gemm->batch > MAX_BATCH)
    return false;
  const bool packed = fp4_is_packed(gemm->a.type);
  if (!data_is_aligned(&gemm->a, packed ? 4 : 16) || (packed && (uintptr_t)gemm->a.scales % 4))
    return false;
  return takes_weights(&gemm->b, &gemm->b) && (!job->gated || takes_weights(&gemm->b2, &gemm->b));
}

/* Beyond this many rows, of the product or of the average expert, the families with larger tiles are faster. */
static bool has_few_rows(const fp4_job *job) {
  const int64_t experts = job->kind == FP4_JOB_MOE ? job->routing.experts : 1;
  return job->gemm.m <= 32 * experts;
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  if ((wanted == FP4_CUDA_ANY_KERNEL && !has_few_rows(job)) || !takes(job))
    return false;
  const fp4_type operand_type = input_of(&job->gemm) == INPUT_PLAIN ? job->gemm.a.type : FP4_BF16;
  float least = INFINITY;
  for (int kernel = 0; kernel < KERNEL_COUNT; kernel++) {
    const variant *candidate = &variants[kernel];
    if ((wanted != FP4_CUDA_ANY_KERNEL && kernel != wanted) || candidate->weight_type != job->gemm.b.type ||
        candidate->operand_type != operand_type)
      continue;
    fp4_decode_tiling tiling = {.tokens = candidate->tokens, .registers = candidate->registers};
    const float time = fp4_decode_tile(job, gpu, &tiling);
    if (time < least) {
      least = time;
      choice->kernel = kernel;
      memcpy(choice->detail, &tiling, sizeof tiling);
    }
  }
  return least < INFINITY;
}

static fp4_decode_weights describe_weights(const fp4_matrix *matrix, const fp4_bias *bias, int64_t k) {
  const uint32_t code_pitch = (uint32_t)fp4_data_pitch(matrix, k);
  const uint32_t scale_pitch = (uint32_t)fp4_scale_pitch(matrix, k);
  const uint32_t scale_row_strides[] = {[FP4_LINEAR] = scale_pitch, [FP4_TILED] = 16, [FP4_AITER] = 4};
  return (fp4_decode_weights){
      .codes = matrix->data,
      .scales = matrix->scales,
      .code_batch_stride = matrix->batch_stride,
      .scale_batch_stride = matrix->scale_batch_stride,
      .code_stride_1 = matrix->data_layout == FP4_AITER ? 16 : code_pitch,
      .code_stride_16 = 16 * code_pitch,
      .scale_stride_1 = scale_row_strides[matrix->scale_layout],
      .scale_stride_32 = matrix->scale_layout == FP4_TILED ? 4 : 32 * scale_pitch,
      .scale_stride_128 = 128 * scale_pitch,
      .global = matrix->global,
      .global_ptr = matrix->global_ptr,
      .bias = bias->data,
      .bias_batch_stride = bias->batch_stride,
      .bias_stride = bias->stride,
      .bias_type = bias->type,
  };
}

static void set_weights(fp4_decode_arguments *arguments, const fp4_job *job) {
  static const uint32_t word_strides[] = {[FP4_LINEAR] = 4, [FP4_TILED] = 512, [FP4_AITER] = 128};
  const fp4_gemm_desc *gemm = &job->gemm;
  arguments->weights[0] = describe_weights(&gemm->b, &gemm->bias, gemm->k);
  if (job->gated) {
    arguments->weights[1] = describe_weights(&gemm->b2, &gemm->bias2, gemm->k);
    arguments->gate = fp4_make_gate_args(&gemm->gate);
  }
  arguments->code_chunk_stride = gemm->b.data_layout == FP4_AITER ? 256 : 16;
  arguments->scale_word_stride = word_strides[gemm->b.scale_layout];
  arguments->last_column = (uint32_t)gemm->n - 1;
  arguments->last_scale_row = arguments->last_column;
  if (gemm->b.scale_layout == FP4_AITER) {
    arguments->scale_form = SCALES_AITER;
    arguments->last_scale_row |= GROUP_ROWS - 1;
  } else if (!scales_are_aligned(&gemm->b, 4) || (job->gated && !scales_are_aligned(&gemm->b2, 4))) {
    arguments->scale_form = SCALES_UNALIGNED;
  }
}

static void set_activations(fp4_decode_arguments *arguments, const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const fp4_matrix *a = &gemm->a;
  arguments->a = a->data;
  arguments->a_stride = (uint32_t)a->row_stride;
  arguments->a_batch_stride = a->batch_stride;
  arguments->a_type = a->type;
  arguments->a_rows = (uint32_t)gemm->m;
  arguments->a_global = a->global;
  arguments->a_global_ptr = a->global_ptr;
  arguments->input = input_of(gemm);
  arguments->rule = gemm->quantize;
  arguments->unscale = 1;
  if (gemm->b.type == FP4_NVFP4)
    arguments->unscale = arguments->input == INPUT_PLAIN ? NVFP4_UNSCALE : NVFP4_UNSCALE * NVFP4_UNSCALE;
  if (arguments->input == INPUT_FP4) {
    arguments->a_scales = a->scales;
    arguments->a_scale_pitch = fp4_scale_pitch(a, gemm->k);
    arguments->a_scale_batch_stride = a->scale_batch_stride;
    arguments->a_scale_layout = a->scale_layout;
  }
  if (job->kind == FP4_JOB_MOE) {
    arguments->offsets = job->routing.offsets;
    arguments->experts = (uint32_t)job->routing.experts;
    arguments->row_index = job->routing.row_index;
    arguments->a_rows = (uint32_t)job->routing.a_rows;
  }
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_decode_tiling tiling;
  memcpy(&tiling, choice->detail, sizeof tiling);
  const fp4_decode_geometry geometry = fp4_decode_measure(job, &tiling);
  const bool overlap = gemm->flags & FP4_CONSTANT_WEIGHTS;
  fp4_decode_arguments arguments = {
      .m = (uint32_t)gemm->m,
      .k = (uint32_t)gemm->k,
      .k_share = geometry.k_share,
      .split_shift = tiling.split_shift,
      .slice_shift = tiling.slice_shift,
      .groups = tiling.groups,
      .column_groups = tiling.groups >> job->gated,
      .stages = tiling.stages,
      .stage_bytes = geometry.stage_bytes,
      .tokens_at = geometry.tokens_at,
      .scales_at = geometry.scales_at,
      .slice_bytes = geometry.slice_bytes,
      .inbox_at = geometry.inbox_at,
      .part_bytes = geometry.part_bytes,
      .c = gemm->c.data,
      .c_stride = gemm->c.row_stride,
      .c_batch_stride = gemm->c.batch_stride,
      .c_type = gemm->c.type,
  };
  set_weights(&arguments, job);
  set_activations(&arguments, job);
  /* A row index delays the first activations, and the first weights need not wait for it. */
  arguments.early_steps = arguments.offsets ? arguments.row_index != NULL : overlap * (tiling.stages - 1);
  const unsigned split = 1U << tiling.split_shift;
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {(unsigned)geometry.column_tiles * split, (unsigned)geometry.token_tiles, (unsigned)gemm->batch},
      .cluster = {split > 1 ? split : 0},
      .threads = geometry.threads,
      .shared_bytes = geometry.shared_bytes,
      .overlap = overlap,
      .arguments = &arguments,
  };
  return fp4_cuda_run(call, &settings);
}

const fp4_cuda_family fp4_cuda_decode_family = {
    .kernels = kernels,
    .kernel_count = KERNEL_COUNT,
    .product_count = KERNEL_COUNT,
    .choose = choose,
    .launch = launch,
};
