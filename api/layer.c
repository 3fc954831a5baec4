/* The call for a whole feed-forward layer, and its plan. */
#include "compose.h"
#include "numbers.h"
#include "overlap.h"

#define KNOWN_FLAGS (FP4_CONSTANT_WEIGHTS | FP4_BATCH_INVARIANT | FP4_ALLOW_8_BITS)

/* ---- The router ---- */

static fp4_status check_given_choices(const fp4_router *router, fp4_error *error) {
  const char *idle = NULL;
  if (router->choice_bias)
    idle = "choice_bias";
  else if (router->scoring || router->flags)
    idle = router->scoring ? "scoring" : "flags";
  else if (router->scale != 1 || router->groups != 1)
    idle = router->scale != 1 ? "scale" : "groups";
  FP4_REQUIRE(!idle, "router.%s is set, but router.choices and their weights are used as they are", idle);
  return FP4_OK;
}

static fp4_status check_rule(const fp4_router *router, fp4_error *error) {
  FP4_REQUIRE((unsigned)router->scoring <= FP4_SQRT_SOFTPLUS, "router.scoring is %d, which is no fp4_scoring",
              (int)router->scoring);
  FP4_REQUIRE(router->flags <= FP4_UNNORMALIZED, "router.flags has unknown bits");
  FP4_REQUIRE(fp4_is_finite(router->scale), "router.scale must be finite");
  FP4_CHECK(fp4_check_range("router.groups", router->groups, 1, FP4_MAX_EXPERT_GROUPS, error));
  FP4_REQUIRE(router->experts % router->groups == 0, "router.groups is %d, which does not divide the %lld experts",
              (int)router->groups, (long long)router->experts);
  FP4_CHECK(fp4_check_range("router.top_groups", router->top_groups, 1, router->groups, error));
  return fp4_check_range("router.top_k", router->top_k, 1, router->experts / router->groups * router->top_groups,
                         error);
}

static fp4_status prepare_router_matrix(fp4_router *router, const fp4_layer_desc *layer, fp4_error *error) {
  fp4_matrix *matrix = &router->matrix;
  const fp4_matrix *a = &layer->a;
  if (!matrix->data && !matrix->type) {
    FP4_REQUIRE(!router->bias.data, "router.bias is set, but there is no router.matrix");
    return FP4_OK;
  }
  FP4_REQUIRE(!matrix->type || matrix->type == FP4_BF16, "router.matrix.type is %d (%s); it must be FP4_BF16",
              (int)matrix->type, fp4_type_label(matrix->type));
  matrix->type = FP4_BF16;
  FP4_CHECK(fp4_check_matrix(matrix, &(fp4_operand){"router.matrix", router->experts, layer->k, 1, 0}, error));
  FP4_CHECK(fp4_check_no_global("router.matrix", matrix, error));
  fp4_complete_matrix(matrix, router->experts, layer->k);
  if (!router->bias.type)
    router->bias.type = FP4_F32;
  FP4_CHECK(fp4_check_bias("router.bias", &router->bias, router->experts, 1, error));
  if (!router->bias.stride)
    router->bias.stride = (int32_t)fp4_element_size(router->bias.type);
  FP4_CHECK(fp4_check_type("with a router.matrix, a.type", a->type, FP4_FLOAT_TYPES, error));
  bool has_global = layer->quantize != FP4_QUANTIZE_NVFP4 && (a->global_ptr || (a->global != 0 && a->global != 1));
  FP4_REQUIRE(!has_global && !a->row_globals, "a.%s is set, but a router.matrix takes a as it is",
              has_global ? "global or a.global_ptr" : "row_globals");
  return FP4_OK;
}

static fp4_status prepare_router(const fp4_router *given, const fp4_layer_desc *layer, bool needs_data,
                                 fp4_router *router, fp4_error *error) {
  FP4_CHECK(fp4_read_descriptor("router", given, router, sizeof *router, error));
  FP4_CHECK(fp4_check_range("router.experts", router->experts, 1, FP4_MAX_EXPERTS, error));
  if (router->scale == 0)
    router->scale = 1;
  if (router->groups == 0)
    router->groups = 1;
  if (router->groups == 1 && router->top_groups == 0)
    router->top_groups = 1;
  FP4_CHECK(router->choices ? check_given_choices(router, error) : check_rule(router, error));
  FP4_CHECK(fp4_check_range("router.top_k", router->top_k, 1, FP4_MAX_EXPERTS, error));
  FP4_CHECK(fp4_check_range("m * router.top_k", layer->m * router->top_k, 0, FP4_MAX_DIMENSION, error));
  FP4_CHECK(prepare_router_matrix(router, layer, error));
  int sources = (router->choices != NULL) + (router->logits != NULL) + (router->matrix.type != FP4_TYPE_DEFAULT);
  FP4_REQUIRE(sources == 1 || (sources == 0 && !needs_data),
              "the router has %d of router.choices, router.logits and router.matrix; it needs exactly one", sources);
  FP4_REQUIRE(!router->weights || router->choices || !sources, "router.weights is set, but router.choices is NULL");
  FP4_CHECK(fp4_check_words("router.choices", router->choices, false, error));
  FP4_CHECK(fp4_check_words("router.weights", router->weights, false, error));
  FP4_CHECK(fp4_check_words("router.logits", router->logits, false, error));
  return fp4_check_words("router.choice_bias", router->choice_bias, false, error);
}

/* ---- The products ---- */

static fp4_type hidden_type(const fp4_layer_desc *layer) {
  return layer->a.type == FP4_F16 ? FP4_F16 : FP4_BF16;
}

static fp4_status check_layer(fp4_layer_desc *layer, fp4_error *error) {
  FP4_CHECK(fp4_check_range("m", layer->m, 0, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("n", layer->n, 1, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("k", layer->k, 1, FP4_MAX_DIMENSION, error));
  FP4_REQUIRE(!(layer->flags & ~KNOWN_FLAGS), "flags has the bits 0x%x, which a layer does not take",
              layer->flags & ~KNOWN_FLAGS);
  FP4_CHECK(fp4_check_type("b.type", layer->b.type, FP4_WEIGHT_TYPES, error));
  if (!layer->down.type)
    layer->down.type = layer->b.type;
  FP4_CHECK(fp4_check_type("down.type", layer->down.type, FP4_WEIGHT_TYPES, error));
  if (!layer->a.type)
    layer->a.type = layer->b.type;
  if (fp4_is_half(layer->down.type) && layer->down.type != hidden_type(layer))
    return fp4_fail(error, FP4_ERROR_ARGUMENT, "down.type is %s, but where a.type is %s the hidden rows are %s",
                    fp4_type_label(layer->down.type), fp4_type_label(layer->a.type),
                    fp4_type_label(hidden_type(layer)));
  FP4_REQUIRE(!layer->quantize || layer->down.type == layer->b.type,
              "down.type is %s; with quantize it must be b's (%s)", fp4_type_label(layer->down.type),
              fp4_type_label(layer->b.type));
  FP4_CHECK(fp4_check_whole_blocks("n", layer->n, layer->down.type, error));
  FP4_CHECK(fp4_settle_output_type(&layer->c.type, layer->a.type, error));
  fp4_bias *biases[] = {&layer->bias, &layer->bias2, &layer->down_bias};
  for (int i = 0; i < 3; i++)
    if (!biases[i]->type)
      biases[i]->type = layer->c.type;
  return FP4_OK;
}

static fp4_status check_down_input(const fp4_layer_desc *layer, fp4_error *error) {
  int stride = layer->down_input_global_stride;
  FP4_REQUIRE(layer->quantize == FP4_QUANTIZE_NVFP4 || (layer->down_input_global == 0 && !layer->down_input_global_ptr),
              "down_input_global or down_input_global_ptr is set, but quantize is not FP4_QUANTIZE_NVFP4");
  FP4_REQUIRE(layer->down_input_global >= 0 && fp4_is_finite(layer->down_input_global),
              "down_input_global must be positive and finite");
  FP4_REQUIRE(stride == FP4_BROADCAST || (stride >= 0 && stride <= INT16_MAX && stride % 4 == 0),
              "down_input_global_stride is %d; it must be a multiple of 4 bytes below 2^15, or FP4_BROADCAST", stride);
  return fp4_check_words("down_input_global_ptr", layer->down_input_global_ptr, false, error);
}

static fp4_status prepare_products(const fp4_layer_desc *layer, fp4_layer_job *job, fp4_error *error) {
  int64_t experts = job->router.experts;
  int64_t rows = experts ? layer->m * job->router.top_k : layer->m;
  fp4_matrix inner = {.type = hidden_type(layer)};
  bool gated = layer->b2.data || layer->b2.type;
  job->up.gemm = (fp4_gemm_desc){FP4_INIT(job->up.gemm),
                                 .m = rows,
                                 .n = layer->n,
                                 .k = layer->k,
                                 .a = layer->a,
                                 .b = layer->b,
                                 .b2 = layer->b2,
                                 .c = inner,
                                 .bias = layer->bias,
                                 .bias2 = layer->bias2,
                                 .gate = layer->gate,
                                 .quantize = layer->quantize,
                                 .flags = layer->flags | (gated ? 0 : FP4_ACTIVATE),
                                 .norm = layer->norm};
  FP4_CHECK(fp4_prepare_step(&job->up, experts, layer->m, false, error));
  fp4_gemm_desc *down = &job->down.gemm;
  *down = (fp4_gemm_desc){FP4_INIT(*down),
                          .m = rows,
                          .n = layer->k,
                          .k = layer->n,
                          .a = inner,
                          .b = layer->down,
                          .c = experts ? inner : layer->c,
                          .bias = layer->down_bias,
                          .quantize = layer->quantize,
                          .flags = layer->flags};
  down->a.global = layer->down_input_global;
  down->a.global_ptr = layer->down_input_global_ptr;
  down->a.global_stride = (int16_t)layer->down_input_global_stride;
  if (!experts)
    down->addend = layer->addend;
  return fp4_prepare_step(&job->down, experts, 0, true, error);
}

static fp4_status prepare_output(const fp4_layer_desc *layer, fp4_layer_job *job, fp4_error *error) {
  job->c = layer->c;
  job->addend = layer->addend;
  FP4_CHECK(fp4_check_matrix(&job->c, &(fp4_operand){"c", layer->m, layer->k, 1, FP4_IS_WRITTEN}, error));
  FP4_CHECK(fp4_check_no_global("c", &job->c, error));
  fp4_complete_matrix(&job->c, layer->m, layer->k);
  return fp4_prepare_addend(&job->addend, job->c.type, &(fp4_operand){"addend", layer->m, layer->k, 1, 0}, error);
}

/* ---- What only a call, and no plan, is held to ---- */

static fp4_status check_pointers(const fp4_layer_job *job, fp4_error *error) {
  const fp4_gemm_desc *up = &job->up.gemm;
  const struct {
    const char *name;
    const fp4_matrix *view;
  } views[] = {{"a", &up->a},
               {"b", &up->b},
               {"b2", &up->b2},
               {"down", &job->down.gemm.b},
               {"c", &job->c},
               {"addend", &job->addend},
               {"router.matrix", &job->router.matrix}};
  for (size_t i = 0; i < sizeof views / sizeof *views; i++) {
    FP4_REQUIRE(!views[i].view->type || views[i].view->data, "%s.data is NULL", views[i].name);
    FP4_REQUIRE(!fp4_has_scales(views[i].view->type) || views[i].view->scales, "%s.scales is NULL", views[i].name);
  }
  FP4_REQUIRE(!job->up.normed || up->norm.weight, "norm.weight is NULL");
  return FP4_OK;
}

static fp4_status check_apart(const fp4_layer_job *job, fp4_error *error) {
  const fp4_router *router = &job->router;
  const fp4_gemm_desc *up = &job->up.gemm;
  const fp4_gemm_desc *down = &job->down.gemm;
  int64_t stack = router->experts ? router->experts : 1;
  fp4_footprint all;
  all.count = 0;
  fp4_add_values(&all, "c", &job->c, job->tokens, up->k, 1);
  fp4_add_bytes(&all, "workspace", job->workspace, job->workspace_size);
  fp4_end_outputs(&all);
  if (!fp4_is_same_view(&up->a, &job->c, job->tokens, 1))
    fp4_add_values(&all, "a", &up->a, job->tokens, up->k, 1);
  if (job->addend.data && !fp4_is_same_view(&job->addend, &job->c, job->tokens, 1))
    fp4_add_values(&all, "addend", &job->addend, job->tokens, up->k, 1);
  fp4_add_product_constants(&all, up, job->tokens, stack);
  fp4_add_view(&all, "down", &down->b, down->n, down->k, stack);
  fp4_add_bias(&all, "down_bias", &down->bias, down->n, stack);
  fp4_add_region(&all, "down_input_global_ptr", "", down->a.global_ptr, 4, 1, 0, stack, down->a.global_stride);
  if (router->experts) {
    fp4_add_words(&all, "router.choices", router->choices, up->m);
    fp4_add_words(&all, "router.weights", router->weights, up->m);
    fp4_add_words(&all, "router.logits", router->logits, job->tokens * stack);
    fp4_add_words(&all, "router.choice_bias", router->choice_bias, stack);
    fp4_add_values(&all, "router.matrix", &router->matrix, stack, up->k, 1);
    fp4_add_bias(&all, "router.bias", &router->bias, stack, 1);
  }
  return fp4_check_apart(&all, error);
}

/* ---- The calls ---- */

static fp4_status prepare_layer(const fp4_device *device, const fp4_layer_desc *given, const fp4_router *router,
                                bool planning, fp4_layer_job *job, fp4_error *error) {
  fp4_layer_desc layer;
  FP4_CHECK(fp4_check_device(device, error));
  FP4_CHECK(fp4_read_descriptor("layer", given, &layer, sizeof layer, error));
  FP4_CHECK(check_layer(&layer, error));
  FP4_CHECK(check_down_input(&layer, error));
  bool needs_data = !planning && layer.m > 0;
  if (router)
    FP4_CHECK(prepare_router(router, &layer, needs_data, &job->router, error));
  else
    job->router = (fp4_router){0};
  FP4_CHECK(prepare_products(&layer, job, error));
  FP4_CHECK(prepare_output(&layer, job, error));
  job->tokens = layer.m;
  job->flags = layer.flags;
  job->workspace = layer.workspace;
  job->workspace_size = layer.workspace_size;
  job->kernel = layer.kernel;
  if (needs_data) {
    FP4_CHECK(check_pointers(job, error));
    FP4_CHECK(check_apart(job, error));
  }
  fp4_align_workspace(&job->workspace, &job->workspace_size);
  return FP4_OK;
}

static bool is_composed(const char *kernel) {
  return kernel && strcmp(kernel, FP4_COMPOSED) == 0;
}

static fp4_status check_may_compose(const char *kernel, fp4_error *error) {
  if (!kernel || is_composed(kernel))
    return FP4_OK;
  return fp4_fail(error, FP4_ERROR_KERNEL, "this device has no layer kernel named %s that takes this layer", kernel);
}

fp4_status fp4_layer_plan(const fp4_device *device, const fp4_layer_desc *layer, const fp4_router *router,
                          fp4_plan *plan, fp4_error *error) {
  fp4_layer_job job;
  fp4_plan result = {FP4_INIT(result)};
  FP4_CHECK(prepare_layer(device, layer, router, true, &job, error));
  FP4_CHECK(fp4_check_descriptor_size("plan", plan, error));
  FP4_CHECK(fp4_plan_composition(device, &job, &result.workspace_size, error));
  if (device->ops->plan_layer && !is_composed(job.kernel))
    device->ops->plan_layer(device, &job, &result);
  if (!result.kernel) {
    FP4_CHECK(check_may_compose(job.kernel, error));
    result.kernel = FP4_COMPOSED;
  }
  result.workspace_size += FP4_WORKSPACE_ALIGNMENT;
  fp4_write_descriptor(plan, &result, sizeof result);
  return FP4_OK;
}

fp4_status fp4_layer(fp4_device *device, const fp4_layer_desc *layer, const fp4_router *router, void *stream,
                     fp4_error *error) {
  fp4_layer_job job;
  FP4_CHECK(prepare_layer(device, layer, router, false, &job, error));
  bool is_done = job.tokens == 0;
  if (!is_done && device->ops->layer && !is_composed(job.kernel))
    FP4_CHECK(device->ops->layer(device, &job, &is_done, stream, error));
  if (is_done)
    return FP4_OK;
  FP4_CHECK(check_may_compose(job.kernel, error));
  return fp4_compose_layer(device, &job, stream, error);
}
