/* Which jobs the Hopper kernels take, and the workspace that they need. */
#include "sm_90.h"

#include <string.h>

#define WORKSPACE_ALLOWANCE (15 << 20) /* beyond the activations' 16-bit size */
#define MOST_GRID_SIDE 65535
#define MOST_PITCH (1 << 23) /* distances within a tile stay 32 bits wide */
#define MOST_COUNT (1 << 30) /* and so do counts of rows and tiles */

static bool aligned(const void *address, int64_t row_stride, int64_t batch_stride, uintptr_t alignment) {
  return (((uintptr_t)address | (uintptr_t)row_stride | (uintptr_t)batch_stride) & (alignment - 1)) == 0;
}

static bool takes_weights(const fp4_matrix *b) {
  /* The word that ends one row must not reach past the next. */
  const bool any_scale_rows = b->type == FP4_MXFP4 && b->scale_layout == FP4_LINEAR && b->scale_row_stride >= 4;
  return aligned(b->data, b->row_stride, b->batch_stride, 16) &&
         (any_scale_rows || aligned(b->scales, b->scale_row_stride, b->scale_batch_stride, 4)) &&
         (uint64_t)b->row_stride < MOST_PITCH && (uint64_t)b->scale_row_stride < MOST_PITCH;
}

static bool takes_product(const fp4_job *job, const fp4_gemm_desc *gemm) {
  const fp4_matrix *a = &gemm->a;
  if (gemm->k == 0 || gemm->k % 32 || gemm->k >= MOST_PITCH || gemm->n >= MOST_COUNT ||
      (uint64_t)gemm->c.row_stride > UINT32_MAX || gemm->m > PREPARE_ROWS * (int64_t)(MOST_GRID_SIDE / 2) ||
      gemm->batch > MOST_GRID_SIDE || fp4_sm90_x_rows(gemm) >= MOST_COUNT)
    return false;
  if (!aligned(a->data, a->row_stride, a->batch_stride, fp4_is_packed(a->type) ? 8 : 16) || !takes_weights(&gemm->b))
    return false;
  return !job->gated || (takes_weights(&gemm->b2) && gemm->b2.row_stride == gemm->b.row_stride &&
                         gemm->b2.scale_row_stride == gemm->b.scale_row_stride);
}

typedef struct totals {
  bool taken;
  size_t x_bytes, activation_bytes;
  double smallest_tiles;
} totals;

static void add_shape(fp4_sm90_summary *summary, const fp4_job *job, const fp4_gemm_desc *gemm) {
  fp4_sm90_shape shape = {(uint32_t)gemm->batch, (uint32_t)gemm->m, (uint32_t)gemm->n * (job->gated ? 2 : 1),
                          (uint32_t)fp4_sm90_steps(gemm->k)};
  if (job->kind == FP4_JOB_MOE) {
    shape.copies = (uint32_t)(job->routing.experts < gemm->m ? job->routing.experts : gemm->m);
    shape.m = (shape.m + shape.copies - 1) / shape.copies;
  }
  summary->most_m = shape.m > summary->most_m ? shape.m : summary->most_m;
  summary->fewest_steps = shape.steps < summary->fewest_steps ? shape.steps : summary->fewest_steps;
  summary->most_steps = shape.steps > summary->most_steps ? shape.steps : summary->most_steps;
  if (summary->shape_count < MOST_PROBLEMS)
    summary->shapes[summary->shape_count++] = shape;
  else
    summary->many_launches = true;
}

static void add_product(totals *sum, fp4_sm90_summary *summary, const fp4_job *job, const fp4_gemm_desc *gemm) {
  if (gemm->m == 0)
    return;
  sum->taken = sum->taken && takes_product(job, gemm);
  sum->activation_bytes += 2 * (size_t)(gemm->m * gemm->batch) * (size_t)gemm->k;
  sum->x_bytes += fp4_sm90_x_bytes(gemm);
  sum->smallest_tiles +=
      ((double)fp4_sm90_x_rows(gemm) / 8 + 2 * (double)job->routing.experts) * ((double)gemm->n / 32 + 1);
  add_shape(summary, job, gemm);
}

static totals add_up(const fp4_job *job, fp4_sm90_summary *summary) {
  totals sum = {.taken = true};
  memset(summary, 0, offsetof(fp4_sm90_summary, shapes));
  summary->fewest_steps = UINT32_MAX;
  if (job->kind != FP4_JOB_GROUPED)
    add_product(&sum, summary, job, &job->gemm);
  for (int64_t i = 0; job->kind == FP4_JOB_GROUPED && i < job->group_count; i++) {
    fp4_gemm_desc group;
    fp4_job_group(job, i, &group);
    add_product(&sum, summary, job, &group);
  }
  summary->workspace = sum.x_bytes + fp4_sm90_list_bytes(job) + REST_COUNT_BYTES;
  return sum;
}

bool fp4_sm90_summarize(const fp4_job *job, fp4_sm90_summary *summary) {
  const totals sum = add_up(job, summary);
  summary->spare_workspace = sum.activation_bytes + WORKSPACE_ALLOWANCE - summary->workspace;
  return sum.taken && summary->shape_count > 0 && sum.smallest_tiles < MOST_COUNT &&
         summary->workspace <= sum.activation_bytes + WORKSPACE_ALLOWANCE;
}

/* The assistants' pieces are fewer than the SMs. */
static size_t assistance_bound(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_sm90_summary *summary) {
  const uint32_t tokens = (uint32_t)fp4_round_up(fp4_min(summary->most_m, REST_TILE_TOKENS), 8);
  return fp4_sm90_may_be_assisted(job, summary) ? fp4_sm90_assistance_bytes((uint32_t)gpu->sm_count, tokens) : 0;
}

size_t fp4_sm90_x_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  fp4_sm90_summary summary;
  const size_t allowed = add_up(job, &summary).activation_bytes + WORKSPACE_ALLOWANCE;
  const size_t wanted = summary.workspace + assistance_bound(job, gpu, &summary);
  return wanted < allowed ? wanted : allowed;
}

size_t fp4_sm90_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return fp4_sm90_has_mode(&job->gemm) ? fp4_sm90_x_bound(job, gpu) : 0;
}
