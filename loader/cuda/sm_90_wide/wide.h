/* What the parts of Hopper's family for wide weights share. ptx/sm_90_wide/kernels.ptx.m4 explains the terms. */
#ifndef FP4_CUDA_SM_90_WIDE_H
#define FP4_CUDA_SM_90_WIDE_H

#include "api/layouts.h"
#include "loader/cuda/maps.h"
#include "ptx/sm_90_wide/arguments.h"

#define WIDE_ROOM (MOST_SHARED_BYTES - SHARED_STAGES)

/* A choice's detail. */
typedef struct fp4_sm90_wide_tiling {
  uint32_t tokens, positions, split;
} fp4_sm90_wide_tiling;

static inline uint32_t fp4_sm90_wide_steps(const fp4_job *job) {
  return (uint32_t)fp4_ceil_div(job->gemm.k, STEP_COLUMNS);
}

static inline uint32_t fp4_sm90_wide_side_bytes(const fp4_job *job, const fp4_sm90_wide_tiling *tiling) {
  return tiling->positions * (uint32_t)fp4_row_size(job->gemm.b.type, STEP_COLUMNS);
}

/* The most that a block of a split is sent. */
static inline uint32_t fp4_sm90_wide_sent_bytes(const fp4_sm90_wide_tiling *tiling) {
  const uint32_t passes = tiling->positions / WARP_POSITIONS * ((tiling->tokens + PASS_TOKENS - 1) / PASS_TOKENS);
  return (passes + tiling->split - 1) / tiling->split * (tiling->split - 1) * PASS_BYTES;
}

fp4_status fp4_sm90_wide_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);

#endif
