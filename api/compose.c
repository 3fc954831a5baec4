/* The workspace holds the routes, the hidden rows, the experts' outputs, and then the products' own workspace. */
#include "compose.h"

#include "check.h"

static size_t offsets_size(const fp4_layer_job *job) {
  return fp4_workspace_part(4 * (job->router.experts + 1));
}

/* Of a word for each choice. */
static size_t list_size(const fp4_layer_job *job) {
  return fp4_workspace_part(4 * job->tokens * job->router.top_k);
}

size_t fp4_routes_size(const fp4_layer_job *job) {
  if (!job->router.experts)
    return 0;
  size_t logits = job->router.matrix.type ? fp4_workspace_part(4 * job->tokens * job->router.experts) : 0;
  return offsets_size(job) + 4 * list_size(job) + logits;
}

static size_t output_size(const fp4_job *product) {
  return fp4_workspace_part(product->gemm.m * product->gemm.c.row_stride);
}

static size_t own_size(const fp4_layer_job *job) {
  return fp4_routes_size(job) + output_size(&job->up) + (job->router.experts ? output_size(&job->down) : 0);
}

fp4_status fp4_plan_composition(const fp4_device *device, const fp4_layer_job *job, size_t *bytes, fp4_error *error) {
  fp4_plan up = {FP4_INIT(up)};
  fp4_plan down = {FP4_INIT(down)};
  FP4_CHECK(device->ops->plan(device, &job->up, &up, error));
  FP4_CHECK(device->ops->plan(device, &job->down, &down, error));
  *bytes = own_size(job) + (up.workspace_size > down.workspace_size ? up.workspace_size : down.workspace_size);
  return FP4_OK;
}

static void *take(char **next, size_t bytes) {
  *next += bytes;
  return *next - bytes;
}

fp4_status fp4_choose_experts(fp4_device *device, const fp4_layer_job *job, fp4_routes *routes, void *stream,
                              fp4_error *error) {
  const fp4_router *router = &job->router;
  char *next = job->workspace;
  *routes = (fp4_routes){{FP4_INIT(routes->route), .tokens = job->tokens, .top_k = router->top_k,
                          .experts = router->experts, .choices = router->choices},
                         router->weights};
  routes->route.offsets = take(&next, offsets_size(job));
  routes->route.row_index = take(&next, list_size(job));
  routes->route.slots = take(&next, list_size(job));
  if (router->choices)
    return FP4_OK;
  const fp4_gemm_desc *up = &job->up.gemm;
  fp4_choice_job choice = {
      .tokens = job->tokens, .k = up->k, .a = &up->a, .norm = &up->norm, .router = router, .flags = job->flags};
  routes->route.choices = choice.choices = take(&next, list_size(job));
  routes->weights = choice.weights = take(&next, list_size(job));
  choice.logits = router->matrix.type ? (void *)next : NULL;
  return device->ops->moe_choose(device, &choice, stream, error);
}

/* A call's first kernel waits for all earlier work that may write the weights, and none of its own kernels does. So
 * each later one may fetch them early. */
static fp4_status multiply(fp4_device *device, fp4_layer_job *job, void *stream, fp4_error *error) {
  char *next = (char *)job->workspace + fp4_routes_size(job);
  fp4_gemm_desc *up = &job->up.gemm;
  fp4_gemm_desc *down = &job->down.gemm;
  up->c.data = down->a.data = take(&next, output_size(&job->up));
  if (job->router.experts) {
    down->c.data = take(&next, output_size(&job->down));
    up->flags |= FP4_CONSTANT_WEIGHTS;
  }
  down->flags |= FP4_CONSTANT_WEIGHTS;
  up->workspace = down->workspace = next;
  up->workspace_size = down->workspace_size = job->workspace_size - own_size(job);
  FP4_CHECK(device->ops->multiply(device, &job->up, stream, error));
  return device->ops->multiply(device, &job->down, stream, error);
}

static fp4_status run_steps(fp4_device *device, fp4_layer_job *job, void *stream, fp4_error *error) {
  FP4_CHECK(fp4_require_room(job->workspace_size, own_size(job), error));
  if (!job->router.experts)
    return multiply(device, job, stream, error);
  fp4_routes routes;
  FP4_CHECK(fp4_choose_experts(device, job, &routes, stream, error));
  FP4_CHECK(device->ops->moe_route(device, &routes.route, stream, error));
  job->up.routing.offsets = job->down.routing.offsets = routes.route.offsets;
  job->up.routing.row_index = routes.route.row_index;
  FP4_CHECK(multiply(device, job, stream, error));
  const fp4_gemm_desc *down = &job->down.gemm;
  fp4_moe_sum_desc sum = {FP4_INIT(sum), .tokens = job->tokens,       .top_k = job->router.top_k, .rows = down->m,
                          .n = down->n,  .slots = routes.route.slots, .weights = routes.weights,  .in = down->c,
                          .out = job->c, .addend = job->addend};
  return device->ops->moe_sum(device, &sum, stream, error);
}

/* Only the last step writes outside the workspace, so a product that finds too little of it has spoilt nothing. */
fp4_status fp4_compose_layer(fp4_device *device, fp4_layer_job *job, void *stream, fp4_error *error) {
  fp4_status status = run_steps(device, job, stream, error);
  size_t needed = 0;
  if (status == FP4_ERROR_WORKSPACE && fp4_plan_composition(device, job, &needed, NULL) == FP4_OK)
    fp4_require_room(job->workspace_size, needed, error);
  return status;
}
