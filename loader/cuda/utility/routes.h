/* The arguments and grids of the sort and the sum, for a family whose own kernels include them. */
#ifndef FP4_CUDA_UTILITY_ROUTES_H
#define FP4_CUDA_UTILITY_ROUTES_H

#include "loader/cuda/family.h"
#include "ptx/utility/routes.h"

/* Returns the threads of a block. */
unsigned fp4_cuda_plan_sort(const fp4_moe_route_desc *route, unsigned least_threads, fp4_route_arguments *arguments);
/* Fills all of `launch` but its kernel. Returns whether that is to take vectors. */
bool fp4_cuda_plan_sum(const fp4_moe_sum_desc *sum, fp4_sum_arguments *arguments, fp4_cuda_launch *launch);

#endif
