/* What a stage of a tile costs on sm_120. A shape's kind is the type of its tokens. */
#ifndef FP4_CUDA_SM_120_COSTS_H
#define FP4_CUDA_SM_120_COSTS_H

#include "loader/cuda/portable/tiles.h"
#include "ptx/sm_120/sm_120.h"

fp4_tile_costs fp4_sm120_stage_costs(const fp4_tile_shape *shape, float tokens, const fp4_cuda_gpu *gpu);

#endif
