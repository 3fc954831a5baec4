/* What the choosers know of a GPU's speed. Each GPU that was measured has a file of the same rows in this folder; the
 * others borrow the H100's, which then only rank the choices. */
#ifndef FP4_CUDA_COSTS_H
#define FP4_CUDA_COSTS_H

// clang-format off
#define MODEL(name, costs) struct fp4_##name##_costs { costs } name;
// clang-format on
#define COST(name, value, note) float name;
typedef struct fp4_cuda_costs {
#include "h100.def"
} fp4_cuda_costs;
#undef MODEL
#undef COST

extern const fp4_cuda_costs fp4_h100_costs;

#endif
