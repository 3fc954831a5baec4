/* Which jobs the Hopper kernels take, and the workspace that they need. */
#include "sm_90.h"

#define WORKSPACE_ALLOWANCE (15 << 20) /* beyond the activations' 16-bit size */
#define MOST_GRID_SIDE 65535
#define MOST_PITCH (1 << 23) /* distances within a tile stay 32 bits wide */
#define MOST_COUNT (1 << 30) /* and so do counts of rows and tiles */

static bool aligned(const void *address, int64_t row_stride, int64_t batch_stride, uintptr_t alignment) {
  return (((uintptr_t)address | (uintptr_t)row_stride | (uintptr_t)batch_stride) & (alignment - 1)) == 0;
}

/* Scales are copied by the word. A copy can be cut short, but memcheck counts all four bytes. */
static bool scales_end_on_word(const fp4_matrix *b, const fp4_gemm_desc *gemm, int64_t stacked) {
  const int64_t end =
      (stacked - 1) * b->scale_batch_stride + (gemm->n - 1) * b->scale_row_stride + gemm->k / fp4_block_length(b->type);
  return b->scale_layout != FP4_LINEAR || end % 4 == 0;
}

static bool takes_weights(const fp4_matrix *b, const fp4_gemm_desc *gemm, int64_t stacked) {
  const bool any_scale_rows = b->type == FP4_MXFP4 && b->scale_layout == FP4_LINEAR;
  return scales_end_on_word(b, gemm, stacked) && aligned(b->data, b->row_stride, b->batch_stride, 16) &&
         (any_scale_rows ? aligned(b->scales, 0, 0, 4)
                         : aligned(b->scales, b->scale_row_stride, b->scale_batch_stride, 4)) &&
         (uint64_t)b->row_stride < MOST_PITCH && (uint64_t)b->scale_row_stride < MOST_PITCH;
}

static bool takes_product(const fp4_job *job, const fp4_gemm_desc *gemm) {
  const int64_t stacked = job->kind == FP4_JOB_MOE ? job->routing.experts : gemm->batch;
  const fp4_matrix *a = &gemm->a;
  if (gemm->k == 0 || gemm->k % 32 || gemm->k >= MOST_PITCH || gemm->n >= MOST_COUNT ||
      (uint64_t)gemm->c.row_stride > UINT32_MAX || gemm->m > PREPARE_ROWS * (int64_t)(MOST_GRID_SIDE / 2) ||
      gemm->batch > MOST_GRID_SIDE || fp4_sm90_x_rows(gemm) >= MOST_COUNT)
    return false;
  if (!aligned(a->data, a->row_stride, a->batch_stride, fp4_is_packed(a->type) ? 8 : 16) ||
      !takes_weights(&gemm->b, gemm, stacked))
    return false;
  return !job->gated || (takes_weights(&gemm->b2, gemm, stacked) && gemm->b2.row_stride == gemm->b.row_stride &&
                         gemm->b2.scale_row_stride == gemm->b.scale_row_stride);
}

typedef struct totals {
  bool taken;
  int64_t problems, rows, activation_bytes;
  size_t x_bytes;
  double row_columns, products; /* sums of m * n and of m * n * steps */
  int64_t fewest_steps, most_steps;
} totals;

static void add_product(totals *sum, const fp4_job *job, const fp4_gemm_desc *gemm) {
  if (gemm->m == 0)
    return;
  const int64_t steps = fp4_sm90_steps(gemm->k);
  const int64_t rows = gemm->m * gemm->batch;
  sum->taken = sum->taken && takes_product(job, gemm);
  sum->problems += gemm->batch;
  sum->rows += rows;
  sum->activation_bytes += 2 * rows * gemm->k;
  sum->x_bytes += fp4_sm90_x_bytes(gemm);
  sum->row_columns += (double)rows * (double)gemm->n;
  sum->products += (double)rows * (double)gemm->n * (double)steps;
  sum->fewest_steps = steps < sum->fewest_steps ? steps : sum->fewest_steps;
  sum->most_steps = steps > sum->most_steps ? steps : sum->most_steps;
}

static totals add_up(const fp4_job *job) {
  totals sum = {.taken = true, .fewest_steps = INT64_MAX};
  if (job->kind != FP4_JOB_GROUPED)
    add_product(&sum, job, &job->gemm);
  for (int64_t i = 0; job->kind == FP4_JOB_GROUPED && i < job->group_count; i++) {
    fp4_gemm_desc group;
    fp4_job_group(job, i, &group);
    add_product(&sum, job, &group);
  }
  return sum;
}

/* f16 cannot hold MXFP4's range, and wgmma cannot mix it with bf16. */
static bool takes_types(const fp4_gemm_desc *gemm) {
  return gemm->b.type != FP4_MXFP4 || gemm->a.type != FP4_F16 || gemm->quantize != FP4_QUANTIZE_NONE;
}

bool fp4_sm90_summarize(const fp4_job *job, fp4_sm90_summary *summary) {
  const totals sum = add_up(job);
  const size_t workspace = sum.x_bytes + fp4_sm90_list_bytes(job);
  if (!sum.taken || !sum.rows || !takes_types(&job->gemm) ||
      workspace > (size_t)sum.activation_bytes + WORKSPACE_ALLOWANCE)
    return false;
  *summary = (fp4_sm90_summary){.count = sum.problems,
                                .m = job->gemm.m,
                                .weight_rows = job->gemm.n,
                                .steps = sum.most_steps,
                                .fewest_steps = sum.fewest_steps,
                                .most_steps = sum.most_steps,
                                .workspace = workspace};
  if (job->kind == FP4_JOB_MOE)
    summary->count = job->routing.experts < sum.rows ? job->routing.experts : sum.rows;
  if (job->kind != FP4_JOB_GEMM) {
    summary->m = fp4_ceil_div(sum.rows, summary->count);
    summary->weight_rows = (int64_t)(sum.row_columns / (double)sum.rows + 0.5);
    summary->steps = (int64_t)(sum.products / sum.row_columns + 0.5);
  }
  summary->weight_rows *= job->gated ? 2 : 1;
  const double smallest_tiles = ((double)sum.rows / 8 + 2.0 * (double)summary->count) * ((double)job->gemm.n / 32 + 1);
  return smallest_tiles < MOST_COUNT;
}

size_t fp4_sm90_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  (void)gpu;
  if (!takes_types(&job->gemm))
    return 0;
  const totals sum = add_up(job);
  const size_t wanted = sum.x_bytes + fp4_sm90_list_bytes(job);
  const size_t allowed = (size_t)sum.activation_bytes + WORKSPACE_ALLOWANCE;
  return wanted < allowed ? wanted : allowed;
}
