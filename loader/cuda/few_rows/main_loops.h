/* What each main loop gives the few-rows family: fp4_cuda_family's choose and launch, for its part of the kernels. */
#ifndef FP4_CUDA_FEW_ROWS_MAIN_LOOPS_H
#define FP4_CUDA_FEW_ROWS_MAIN_LOOPS_H

#include "loader/cuda/family.h"
#include "ptx/few_rows/few_rows.h"

#define ONE_MORE(...) +1 // NOLINT(bugprone-macro-parentheses): a term of a sum
enum {
  FIRST_DIRECT = 0,
  FIRST_RESIDENT = FIRST_DIRECT DIRECT_KERNELS(ONE_MORE),
  FIRST_TMA_RING = FIRST_RESIDENT RESIDENT_KERNELS(ONE_MORE),
  FIRST_LOOKAHEAD = FIRST_TMA_RING TMA_RING_KERNELS(ONE_MORE),
  FIRST_WIDE_RING = FIRST_LOOKAHEAD LOOKAHEAD_KERNELS(ONE_MORE),
  FIRST_WIDE = FIRST_WIDE_RING WIDE_RING_KERNELS(ONE_MORE),
  FEW_ROWS_KERNEL_COUNT = FIRST_WIDE WIDE_KERNELS(ONE_MORE)
};

#define DIRECT_SHARED_BYTES(slices, tokens) ((slices) * (tokens) * (DIRECT_TOKEN_PITCH + 2 * PARCEL_BYTES / 8))
#define WIDE_SHARED_BYTES(warps, tokens) ((warps) * ((tokens) / 8) * ((tokens) / 8) * WIDE_PARCEL_BYTES)

bool fp4_resident_fits(int kernel, const fp4_cuda_gpu *gpu);

bool fp4_direct_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice);
bool fp4_resident_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice);
bool fp4_tma_ring_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice);
bool fp4_lookahead_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice);
bool fp4_wide_ring_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice);
bool fp4_wide_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice);

fp4_status fp4_direct_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);
fp4_status fp4_resident_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);
fp4_status fp4_wide_ring_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);
fp4_status fp4_wide_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);

#endif
