/* What the direct and resident main loops both ask of a product, and the arguments that they share. */
#include "paired.h"

#define MOST_TOKENS 4096
#define MOST_COLUMNS (1 << 24)
#define MOST_SPAN (1LL << 31) /* of an operand, in bytes */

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

bool fp4_paired_takes(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  if (gemm->k == 0 || gemm->k % 32 || job->kind != FP4_JOB_GEMM || gemm->batch != 1 || gemm->m > MOST_TOKENS ||
      gemm->n > MOST_COLUMNS || !has_near_rows(gemm->a.data, gemm->a.row_stride, gemm->m, 16) ||
      !takes_weights(&gemm->b, gemm->n) ||
      !has_near_rows(gemm->c.data, gemm->c.row_stride, gemm->m, position_bytes(job)))
    return false;
  if (!job->gated)
    return gemm->n % 2 == 0 && gemm->bias.stride >= INT32_MIN / 2 && gemm->bias.stride <= INT32_MAX / 2;
  return takes_weights(&gemm->b2, gemm->n) && gemm->b2.row_stride == gemm->b.row_stride &&
         gemm->b2.scale_row_stride == gemm->b.scale_row_stride;
}

static const void *offset_by(const void *address, int64_t bytes) {
  return address ? (const char *)address + bytes : NULL;
}

/* The two sides are b and b2, or b's even and odd rows. */
static void set_sides(fp4_paired_arguments *arguments, const fp4_job *job) {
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
    arguments->factors[side] = (fp4_paired_factors){.global_ptr = b->global_ptr,
                                                    .bias = offset_by(bias->data, row * bias->stride),
                                                    .global = b->global,
                                                    .bias_stride = rows_apart * bias->stride,
                                                    .bias_type = bias->type};
    if (b->global_ptr || bias->data || gemm->a.global_ptr)
      arguments->options |= PAIRED_LOAD_FACTORS;
    if (bias->data)
      arguments->options |= PAIRED_BIAS;
  }
  arguments->code_stride = (uint32_t)(rows_apart * gemm->b.row_stride);
  arguments->scale_stride = (uint32_t)(rows_apart * gemm->b.scale_row_stride);
  arguments->last_position = (uint32_t)(gemm->n / rows_apart - 1);
}

void fp4_paired_describe(const fp4_job *job, fp4_paired_arguments *arguments) {
  const fp4_gemm_desc *gemm = &job->gemm;
  *arguments = (fp4_paired_arguments){
      .last_block = (uint32_t)gemm->k / 32 - 1,
      .a = gemm->a.data,
      .a_stride = (uint32_t)gemm->a.row_stride,
      .last_token = (uint32_t)gemm->m - 1,
      .carry = (fp4_mx_carry(gemm->quantize) >> 16) * 0x10001, /* for a pair of bf16 */
      .options = (gemm->quantize ? PAIRED_QUANTIZE : 0) | (job->gated ? PAIRED_GATED : 0) |
                 (gemm->c.type == FP4_F16 ? PAIRED_F16 : 0) | (gemm->c.type == FP4_F32 ? PAIRED_F32 : 0),
      .c = gemm->c.data,
      .c_stride = (uint32_t)gemm->c.row_stride,
      .c_position_bytes = position_bytes(job),
      .a_global = gemm->a.global,
      .a_global_ptr = gemm->a.global_ptr,
      .gate = fp4_make_gate_args(&gemm->gate),
  };
  set_sides(arguments, job);
}
