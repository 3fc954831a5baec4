/* How the mid kernels cut K under batch invariance. The chain kernels follow it. */
#ifndef FP4_CUDA_SM_90_MID_INVARIANCE_H
#define FP4_CUDA_SM_90_MID_INVARIANCE_H

#include "loader/cuda/family.h"

extern const fp4_cuda_family fp4_cuda_sm_90_mid_family;

/* The blocks of a cluster, from N and K alone: 1, 2 or 4, whose sums do not depend on who adds them. */
uint32_t fp4_mid_invariant_split(const fp4_job *job, const fp4_cuda_gpu *gpu);

#endif
