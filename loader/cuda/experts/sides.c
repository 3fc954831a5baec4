/* The weights as both main loops see them. */
#include "experts.h"

#define MOST_PITCH (1 << 20) /* distances within a block's share stay 32 bits wide */
#define MOST_SIZE (1 << 22)

static uintptr_t all_bits(const void *address, int64_t row_stride, int64_t batch_stride) {
  return (uintptr_t)address | (uintptr_t)row_stride | (uintptr_t)batch_stride;
}

static uintptr_t scale_bits(const fp4_matrix *b) {
  return all_bits(b->scales, b->scale_row_stride, b->scale_batch_stride);
}

static bool takes_matrix(const fp4_matrix *b) {
  return b->data_layout == FP4_LINEAR && b->scale_layout == FP4_LINEAR &&
         all_bits(b->data, b->row_stride, b->batch_stride) % 16 == 0 && (uint64_t)b->row_stride < MOST_PITCH &&
         (uint64_t)b->scale_row_stride < MOST_PITCH && (b->type == FP4_MXFP4 || scale_bits(b) % 4 == 0);
}

typedef struct extent {
  uintptr_t begin, end;
} extent;

static extent scale_extent(const fp4_job *job, const fp4_matrix *b) {
  const int64_t entries = fp4_experts_count(job);
  const int64_t last_row = (entries - 1) * b->scale_batch_stride + (job->gemm.n - 1) * b->scale_row_stride;
  return (extent){(uintptr_t)b->scales,
                  (uintptr_t)b->scales + (uintptr_t)(last_row + job->gemm.k / fp4_block_length(b->type))};
}

/* A copy reads its whole unit, however few of the bytes it keeps. Gate and up may share one tensor. */
static bool scales_fill_units(const fp4_job *job, uintptr_t unit) {
  const extent first = scale_extent(job, &job->gemm.b);
  const extent second = job->gated ? scale_extent(job, &job->gemm.b2) : first;
  if (first.begin > second.end || second.begin > first.end)
    return (first.begin | first.end | second.begin | second.end) % unit == 0;
  return ((first.begin < second.begin ? first.begin : second.begin) |
          (first.end > second.end ? first.end : second.end)) %
             unit ==
         0;
}

bool fp4_experts_take_operands(const fp4_job *job, uintptr_t scale_unit) {
  const fp4_gemm_desc *gemm = &job->gemm;
  if (gemm->k == 0 || gemm->k % 32 || gemm->k >= MOST_SIZE || gemm->n >= MOST_SIZE || gemm->m >= MOST_SIZE ||
      all_bits(gemm->a.data, gemm->a.row_stride, 0) % 16 || !takes_matrix(&gemm->b))
    return false;
  if (job->gated && (!takes_matrix(&gemm->b2) || gemm->b2.row_stride != gemm->b.row_stride ||
                     gemm->b2.scale_row_stride != gemm->b.scale_row_stride))
    return false;
  return scales_fill_units(job, gemm->b.type == FP4_MXFP4 ? scale_unit : 4);
}

void fp4_experts_fill_sides(fp4_sides_args *sides, const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int64_t rows_in_position = job->gated ? 1 : 2;
  for (int side = 0; side < 2; side++) {
    const fp4_matrix *b = side && job->gated ? &gemm->b2 : &gemm->b;
    const int64_t first_row = job->gated ? 0 : side;
    sides->positions[side] = (uint32_t)fp4_ceil_div(gemm->n - first_row, rows_in_position);
    sides->codes.origins[side] = (const char *)b->data + first_row * b->row_stride;
    sides->scales.origins[side] = (const char *)b->scales + first_row * b->scale_row_stride;
    sides->codes.entry_strides[side] = b->batch_stride;
    sides->scales.entry_strides[side] = b->scale_batch_stride;
  }
  sides->codes.pitch = (uint32_t)(rows_in_position * gemm->b.row_stride);
  sides->scales.pitch = (uint32_t)(rows_in_position * gemm->b.scale_row_stride);
  sides->codes.row_bytes = (uint32_t)(gemm->k / 2);
  sides->scales.row_bytes = (uint32_t)(gemm->k / fp4_block_length(gemm->b.type));
  const uintptr_t bits = scale_bits(&gemm->b) | (job->gated ? scale_bits(&gemm->b2) : 0) | sides->scales.row_bytes | 16;
  sides->scale_alignment = (uint32_t)(bits & (0 - bits));
}
