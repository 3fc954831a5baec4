/* How the resident kernels share out a product. ptx/few_rows/resident.ptx.m4 explains the terms. */
#ifndef FP4_CUDA_FEW_ROWS_RESIDENT_TILING_H
#define FP4_CUDA_FEW_ROWS_RESIDENT_TILING_H

#include "loader/cuda/family.h"
#include "ptx/few_rows/resident.h"

typedef struct fp4_resident_tiling {
  int16_t split;     /* blocks in a cluster */
  int16_t desk_rows; /* of each slice, where the kernel quantises to NVFP4 */
  int16_t slots, slices;
  int clusters, rounds;
  int16_t chunks, token_shift;
  int series_tiles;
} fp4_resident_tiling;

static inline int64_t fp4_resident_positions(const fp4_job *job) {
  return job->gemm.n >> !job->gated;
}

static inline int fp4_resident_slots(const fp4_gemm_desc *gemm) {
  return gemm->m <= RESIDENT_SLOTS ? RESIDENT_SLOTS : gemm->b.type == FP4_NVFP4 ? 24 : 32;
}

/* Its ring, two sets of sums, and any guests. */
static inline int fp4_resident_slice_bytes(const fp4_resident_tiling *tiling) {
  const int slots = tiling->slots;
  return RESIDENT_RING_BYTES + 2 * slots * RESIDENT_SLOT_BYTES + (slots > RESIDENT_SLOTS ? 8 * RESIDENT_ROW_BYTES : 0);
}

static inline int64_t fp4_resident_series(const fp4_resident_tiling *tiling) {
  return fp4_ceil_div(tiling->rounds, tiling->series_tiles);
}

/* What the other blocks of a cluster send for a series of that many tokens. */
static inline int fp4_resident_mail_bytes(const fp4_resident_tiling *tiling, int tokens) {
  return (tiling->split - 1) * tiling->series_tiles * tokens * RESIDENT_SLOT_BYTES;
}

static inline int fp4_resident_inbox_bytes(const fp4_resident_tiling *tiling) {
  return tiling->split > 1 ? RESIDENT_BARRIER_BYTES + fp4_resident_mail_bytes(tiling, 1 << tiling->token_shift) : 0;
}

static inline int64_t fp4_resident_squares_at(const fp4_resident_tiling *tiling) {
  return (int64_t)tiling->slices * fp4_resident_slice_bytes(tiling) +
         fp4_resident_series(tiling) * fp4_resident_inbox_bytes(tiling) + RESIDENT_BARRIER_BYTES;
}

static inline int64_t fp4_resident_desks_at(const fp4_resident_tiling *tiling) {
  return fp4_round_up(
      fp4_resident_squares_at(tiling) + (int64_t)tiling->split * tiling->slices * RESIDENT_SQUARES_BYTES, 16);
}

static inline int64_t fp4_resident_shared_bytes(const fp4_resident_tiling *tiling) {
  /* With guests there is nothing more, and a further KiB would halve L1. */
  if (tiling->slots > RESIDENT_SLOTS)
    return (int64_t)tiling->slices * fp4_resident_slice_bytes(tiling);
  return fp4_resident_desks_at(tiling) + (int64_t)tiling->slices * tiling->desk_rows * RESIDENT_ROW_BYTES;
}

/* Sets the fastest tiling. Gives the expected microseconds, or infinity if none fits. */
float fp4_resident_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_resident_tiling *tiling);

/* The expected microseconds of a tiling that keeps up with memory. */
float fp4_resident_copy_time(const fp4_job *job, const fp4_cuda_gpu *gpu);

#endif
