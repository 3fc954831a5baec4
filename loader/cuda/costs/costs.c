#include "costs.h"

#define MODEL(name, ...) {__VA_ARGS__},
#define COST(name, value, note) .name = (float)(value),
const fp4_cuda_costs fp4_h100_costs = {
#include "h100.def"
};
