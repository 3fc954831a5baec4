/* How the resident kernels share out a product. ptx/few_rows/resident.ptx.m4 explains the terms. */
#ifndef FP4_CUDA_FEW_ROWS_RESIDENT_TILING_H
#define FP4_CUDA_FEW_ROWS_RESIDENT_TILING_H

#include "loader/cuda/family.h"
#include "ptx/few_rows/resident.h"

typedef struct fp4_resident_tiling {
  int split; /* blocks in a cluster */
  int slices, chunks, token_shift;
  int clusters, rounds;
} fp4_resident_tiling;

static inline int64_t fp4_resident_positions(const fp4_job *job) {
  return job->gemm.n >> !job->gated;
}

static inline int fp4_resident_inbox_bytes(const fp4_resident_tiling *tiling) {
  return tiling->split > 1 ? RESIDENT_BARRIER_BYTES + (tiling->split - 1) * RESIDENT_SUMS_BYTES : 0;
}

static inline int64_t fp4_resident_shared_bytes(const fp4_resident_tiling *tiling) {
  return (int64_t)tiling->slices * RESIDENT_SLICE_BYTES + (int64_t)tiling->rounds * fp4_resident_inbox_bytes(tiling);
}

/* Sets the fastest tiling. Gives the expected microseconds, or infinity if none fits. */
float fp4_resident_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_resident_tiling *tiling);

/* The expected microseconds of a tiling that keeps up with memory. */
float fp4_resident_copy_time(const fp4_job *job, const fp4_cuda_gpu *gpu);

#endif
