/* A feed-forward layer from a back end's own operations: choose, route, two products and the sum. */
#ifndef FP4_COMPOSE_H
#define FP4_COMPOSE_H

#include "backend.h"

#define FP4_COMPOSED "composed" /* its name as a kernel */

/* The workspace that it needs, also with any fewer tokens. */
fp4_status fp4_plan_composition(const fp4_device *device, const fp4_layer_job *job, size_t *bytes, fp4_error *error);
/* Fills in the job's products' pointers, and runs it. */
fp4_status fp4_compose_layer(fp4_device *device, fp4_layer_job *job, void *stream, fp4_error *error);

/* Its first steps, which a back end's own layer may share. They use the first fp4_routes_size bytes of the workspace.
 */
typedef struct fp4_routes {
  fp4_moe_route_desc route; /* ready for the back end's moe_route */
  const float *weights;     /* NULL for ones */
} fp4_routes;

size_t fp4_routes_size(const fp4_layer_job *job);
/* Enqueues the choice of experts, unless the caller made it. */
fp4_status fp4_choose_experts(fp4_device *device, const fp4_layer_job *job, fp4_routes *routes, void *stream,
                              fp4_error *error);

/* The room for that many bytes, which keeps the next part of a workspace aligned. */
static inline size_t fp4_workspace_part(int64_t bytes) {
  return (size_t)fp4_round_up(bytes, FP4_WORKSPACE_ALIGNMENT);
}

#endif
