/* What the families that are asked before this one need to know of it. */
#ifndef FP4_CUDA_SM_90_ESTIMATE_H
#define FP4_CUDA_SM_90_ESTIMATE_H

#include "loader/cuda/family.h"

/* The microseconds that a job of few rows would take; infinity where the kernels cannot take it. */
float fp4_sm90_time(const fp4_job *job, const fp4_cuda_gpu *gpu);

#endif
