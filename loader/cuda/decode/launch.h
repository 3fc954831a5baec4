/* The launch that the decode and stream families share. */
#ifndef FP4_CUDA_DECODE_LAUNCH_H
#define FP4_CUDA_DECODE_LAUNCH_H

#include "ptx/decode/arguments.h"
#include "tiling.h"

/* The matrices of weights that a job is expected to read, and the rows that meet each. */
typedef struct fp4_decode_load {
  float matrices, rows;
} fp4_decode_load;

fp4_decode_load fp4_decode_expect(const fp4_job *job);

/* One of the INPUT_ kinds. */
unsigned fp4_decode_input(const fp4_gemm_desc *gemm);

static inline bool fp4_scales_are_aligned(const fp4_matrix *matrix, unsigned bytes) {
  const uint64_t strides = (uint64_t)matrix->scale_row_stride | (uint64_t)matrix->scale_batch_stride;
  return ((uintptr_t)matrix->scales | strides) % bytes == 0;
}

/* The aligned bytes in which the stream kernels copy scales. */
static inline unsigned fp4_scale_granule(fp4_type type) {
  return type == FP4_NVFP4 ? 16 : 8;
}

/* Whether the aligned granules that hold the weights' scales lie within memory that is known to be the caller's. */
bool fp4_scales_fill_granules(const fp4_job *job, unsigned granule);

/* The choice's detail is an fp4_decode_tiling. */
fp4_status fp4_decode_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);

#endif
