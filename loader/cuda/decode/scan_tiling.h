/* How the scan kernels share out a product. ptx/decode/scan.ptx.m4 explains the terms. */
#ifndef FP4_CUDA_DECODE_SCAN_TILING_H
#define FP4_CUDA_DECODE_SCAN_TILING_H

#include "loader/cuda/family.h"
#include "ptx/decode/scan.h"

typedef struct fp4_scan_tiling {
  int split; /* blocks in a cluster */
  int slices, chunks, token_shift;
  int clusters, rounds;
} fp4_scan_tiling;

static inline int64_t fp4_scan_positions(const fp4_job *job) {
  return job->gemm.n >> !job->gated;
}

static inline int fp4_scan_inbox_bytes(const fp4_scan_tiling *tiling) {
  return tiling->split > 1 ? SCAN_BARRIER_BYTES + (tiling->split - 1) * SCAN_SUMS_BYTES : 0;
}

static inline int64_t fp4_scan_shared_bytes(const fp4_scan_tiling *tiling) {
  return (int64_t)tiling->slices * SCAN_SLICE_BYTES + (int64_t)tiling->rounds * fp4_scan_inbox_bytes(tiling);
}

/* Sets the fastest tiling. Gives the expected microseconds, or infinity if none fits. */
float fp4_scan_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_scan_tiling *tiling);

/* The expected microseconds of a tiling that keeps up with memory. */
float fp4_scan_copy_time(const fp4_job *job, const fp4_cuda_gpu *gpu);

#endif
