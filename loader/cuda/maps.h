/* Tensor maps of a job's operands, as they lie. */
#ifndef FP4_CUDA_MAPS_H
#define FP4_CUDA_MAPS_H

#include "family.h"

#define FP4_CUDA_MOST_PITCH (INT64_C(1) << 32)

static inline bool fp4_cuda_can_map(const void *first, int64_t pitch) {
  return (((uintptr_t)first | (uintptr_t)pitch) & 15) == 0 && pitch > 0 && pitch < FP4_CUDA_MOST_PITCH;
}

static inline bool fp4_cuda_can_map_values(const fp4_matrix *matrix) {
  return matrix->data_layout == FP4_LINEAR && fp4_cuda_can_map(matrix->data, matrix->row_stride);
}

/* The two sides of the weights are b and b2, or b's even and odd rows. */
static inline int64_t fp4_cuda_side_rows(const fp4_job *job, int side) {
  return job->gated ? job->gemm.n : (job->gemm.n + 1 - side) / 2;
}

/* What one copy takes. An element is a 16-bit value, or else a byte. */
typedef struct fp4_cuda_box {
  uint32_t elements, rows;
  int swizzle_bytes;
  bool of_scales;     /* in place of the values */
  bool stacked;       /* a third coordinate picks the batch entry or expert */
  bool fills_sectors; /* L2 fetches no more than is asked for */
  bool fills_pairs;   /* L2 fetches two lines at once, for copies that go on along their rows */
} fp4_cuda_box;

fp4_status fp4_cuda_map_sides(const fp4_cuda_call *call, const fp4_job *job, fp4_cuda_box box,
                              fp4_cuda_tensor_map maps[2]);

/* Of an unbatched a. */
fp4_status fp4_cuda_map_tokens(const fp4_cuda_call *call, const fp4_gemm_desc *gemm, fp4_cuda_box box,
                               fp4_cuda_tensor_map *map);

#endif
