/* Plans, runs and prints one layer case. */
#include "layer.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct layer_run {
  layer_case made;
  const char *kernel;
} layer_run;

static void slice_layer(fp4_layer_desc *layer, fp4_router *router, row_slice part) {
  skip_rows(&layer->a, layer->m, layer->k, part.first);
  skip_rows(&layer->c, layer->m, layer->k, part.first);
  skip_rows(&layer->addend, layer->m, layer->k, part.first);
  layer->m = part.count;
  if (router->choices)
    router->choices += part.first * router->top_k;
  if (router->weights)
    router->weights += part.first * router->top_k;
  if (router->logits)
    router->logits += part.first * router->experts;
}

static fp4_status call_layer(const trial *test, const void *details, memory_side side, fp4_error *error) {
  const arena *memory = &test->memory;
  fp4_layer_desc layer = ((const layer_run *)details)->made.layer;
  fp4_router router = ((const layer_run *)details)->made.router;
  fp4_matrix *views[] = {&layer.a, &layer.b, &layer.b2, &layer.down, &layer.c, &layer.addend, &router.matrix};
  for (int i = 0; i < COUNT_OF(views); i++)
    *views[i] = locate_matrix(memory, views[i], side);
  fp4_bias *biases[] = {&layer.bias, &layer.bias2, &layer.down_bias, &router.bias};
  for (int i = 0; i < COUNT_OF(biases); i++)
    biases[i]->data = locate(memory, biases[i]->data, side);
  layer.norm.weight = locate(memory, layer.norm.weight, side);
  layer.down_input_global_ptr = locate(memory, layer.down_input_global_ptr, side);
  layer.kernel = test->kernel;
  layer.workspace = locate(memory, layer.workspace, side);
  router.choices = locate(memory, router.choices, side);
  router.weights = locate(memory, router.weights, side);
  router.logits = locate(memory, router.logits, side);
  router.choice_bias = locate(memory, router.choice_bias, side);
  if (test->slice_turn != WHOLE_CASE)
    slice_layer(&layer, &router, slice_of(layer.m, test->slice_turn));
  return fp4_layer(memory->device, &layer, router.experts ? &router : NULL, NULL, error);
}

static void print_layer(const trial *test, const void *details) {
  (void)test;
  const layer_run *run = details;
  const fp4_layer_desc *layer = &run->made.layer;
  const fp4_router *router = &run->made.router;
  printf("  kernel %s, workspace %zu, quantize %d, flags %u\n", run->kernel, layer->workspace_size,
         (int)layer->quantize, layer->flags);
  printf("  m %lld, n %lld, k %lld, %lld experts, top %lld%s%s%s\n", (long long)layer->m, (long long)layer->n,
         (long long)layer->k, (long long)router->experts, (long long)router->top_k,
         router->choices ? ", given choices" : "", layer->a.data == layer->c.data ? ", a is c" : "",
         layer->addend.data == layer->c.data ? ", the addend is c" : "");
  if (router->logits || router->matrix.type)
    printf("  scoring %d, %d of %d groups, scale %g, router flags %d%s\n", (int)router->scoring, router->top_groups,
           router->groups, router->scale, (int)router->flags, router->choice_bias ? ", choice_bias" : "");
  describe_options(&layer->gate, &layer->norm, &run->made.input);
  describe_view("a", &layer->a);
  describe_view("b", &layer->b);
  describe_view("b2", &layer->b2);
  describe_view("down", &layer->down);
  describe_view("c", &layer->c);
  describe_view("addend", &layer->addend);
  describe_view("router", &router->matrix);
  describe_bias("bias", &layer->bias);
  describe_bias("bias2", &layer->bias2);
  describe_bias("down_bias", &layer->down_bias);
  describe_bias("router.bias", &router->bias);
}

/* Half of the cases take the workspace of a plan for more tokens, made before the rows have addresses.
 * False where the kernel declines. */
static bool plan_layer(trial *test, layer_run *run) {
  fp4_layer_desc layer = run->made.layer;
  fp4_router router = run->made.router;
  fp4_plan plan = {FP4_INIT(plan)};
  layer.kernel = test->kernel;
  if (test->kernel &&
      fp4_layer_plan(test->memory.device, &layer, router.experts ? &router : NULL, &plan, NULL) == FP4_ERROR_KERNEL)
    return false;
  MUST(fp4_layer_plan(test->memory.device, &layer, router.experts ? &router : NULL, &plan, &error));
  run->kernel = plan.kernel;
  if (one_in(&test->random, 2)) {
    layer.m += draw_size(&test->random, 3 * layer.m + 20);
    layer.a.data = layer.c.data = layer.addend.data = router.matrix.data = NULL;
    layer.a.global_ptr = layer.down_input_global_ptr = router.logits = router.weights = NULL;
    router.choices = NULL;
    layer.kernel = NULL;
    MUST(fp4_layer_plan(test->memory.device, &layer, router.experts ? &router : NULL, &plan, &error));
  }
  run->made.layer.workspace_size = plan.workspace_size;
  run->made.layer.workspace = place_workspace(test, plan.workspace_size);
  return true;
}

outcome run_layer_case(trial *test) {
  static layer_run run;
  const fp4_layer_desc *layer = &run.made.layer;
  draw_layer(test, &run.made);
  if (!plan_layer(test, &run))
    return OUTCOME_DECLINED;
  arena_create(&test->memory);
  fill_layer(test, &run.made);
  announce(test, print_layer, &run);
  run_on_device(test, call_layer, &run);
  bool passed = verify_layer(test, &run.made) && arena_matches(&test->memory, test->fault) &&
                repeats_agree(test, call_layer, &run) &&
                (!(layer->flags & FP4_BATCH_INVARIANT) || slices_agree(test, call_layer, &run));
  free(run.made.routes);
  return passed ? OUTCOME_PASSED : OUTCOME_FAILED;
}
