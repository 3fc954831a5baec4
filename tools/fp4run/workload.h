/* A spec made real: calls on random device operands, each with weights of its own. */
#ifndef FP4RUN_WORKLOAD_H
#define FP4RUN_WORKLOAD_H

#include "pools.h"
#include "product.h"
#include "spec.h"

/* One product, or a layer: as its route, two products and sum, and as the one call made of the same operands. */
typedef struct turn {
  product products[2];
  fp4_moe_route_desc route;
  fp4_moe_sum_desc sum;
  fp4_layer_desc layer;
  fp4_router router;
} turn;

typedef struct workload {
  device *on;
  const spec *of;
  int product_count;
  int64_t turn_count;
  turn *turns; /* they share activations, outputs and workspace */
  fp4_gemm_desc *gemms;
  void *workspace;
  size_t workspace_size;
  double operations, bytes; /* of one turn: its arithmetic, and the least that it must read and write */
  char kernel[160];         /* what the turns run now */
} workload;

/* Makes enough turns to read `rotated_bytes` of distinct weights, and at least one. It rewinds the pools. */
workload workload_make(pools *from, const spec *of, double rotated_bytes);
void workload_free(workload *work);
/* Forces a kernel, or with NULL leaves the choice to the library. A failure is described in the device's error. */
fp4_status workload_choose(workload *work, const char *kernel, uint32_t flags);
fp4_status workload_enqueue(const workload *work, int64_t turn_index);

static inline bool is_one_call_layer(const spec *of) {
  return of->layer && !of->steps;
}

static inline const fp4_router *router_of(const turn *next) {
  return next->router.experts ? &next->router : NULL;
}

static inline turn *last_turn(const workload *work) {
  return &work->turns[work->turn_count - 1];
}

#endif
