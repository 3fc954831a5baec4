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
    return gemm->n % 2 == 0;
  return takes_weights(&gemm->b2, gemm->n) && gemm->b2.row_stride == gemm->b.row_stride &&
         gemm->b2.scale_row_stride == gemm->b.scale_row_stride;
}

/* The two sides are b and b2, or b's even and odd rows. */
void fp4_paired_describe(const fp4_job *job, fp4_paired_arguments *arguments) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const fp4_matrix *b = &gemm->b;
  const int rows_apart = job->gated ? 1 : 2;
  arguments->codes[0] = b->data;
  arguments->codes[1] = job->gated ? gemm->b2.data : (const char *)b->data + b->row_stride;
  arguments->scales[0] = b->scales;
  arguments->scales[1] = job->gated ? gemm->b2.scales : (const char *)b->scales + b->scale_row_stride;
  arguments->code_stride = (uint32_t)(rows_apart * b->row_stride);
  arguments->scale_stride = (uint32_t)(rows_apart * b->scale_row_stride);
  arguments->last_position = (uint32_t)(gemm->n / rows_apart - 1);
  arguments->last_block = (uint16_t)(gemm->k / 32 - 1);
  arguments->constant_weights = gemm->flags & FP4_CONSTANT_WEIGHTS;
  arguments->norms = job->normed;
  fp4_fill_input(&arguments->input, job, gemm);
  fp4_fill_finish(&arguments->finish, job, gemm, fp4_cuda_unscale(gemm));
}
