/* Plans, runs and prints one product case. */
#include "harness.h"

#include <stdio.h>

#define MAX_PRINTED_GROUPS 5

typedef struct product_run {
  product_case product;
  void *workspace;
  fp4_plan plan;
} product_run;

/* Plans the product, if `plan` is given, or else runs it. */
static fp4_status submit(const trial *test, const fp4_grouped_desc *grouped, const fp4_routing *routing, fp4_plan *plan,
                         fp4_error *error) {
  fp4_device *device = test->memory.device;
  if (test->op == OP_GROUPED)
    return plan ? fp4_grouped_plan(device, grouped, plan, error) : fp4_grouped(device, grouped, NULL, error);
  fp4_gemm_desc gemm = grouped->groups[0];
  gemm.workspace = grouped->workspace;
  gemm.workspace_size = grouped->workspace_size;
  gemm.kernel = grouped->kernel;
  if (test->op == OP_MOE)
    return plan ? fp4_moe_plan(device, &gemm, routing, plan, error) : fp4_moe(device, &gemm, routing, NULL, error);
  return plan ? fp4_gemm_plan(device, &gemm, plan, error) : fp4_gemm(device, &gemm, NULL, error);
}

static fp4_status plan_product(const trial *test, const product_case *product, fp4_plan *plan, fp4_error *error) {
  fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = product->count, .groups = product->gemms,
                              .kernel = test->kernel};
  *plan = (fp4_plan){FP4_INIT(*plan)};
  return submit(test, &grouped, &product->routing, plan, error);
}

/* A plan's workspace serves any addresses and any smaller m, so a runtime plans once, before it has its buffers. */
static size_t plan_ahead(trial *test, const product_case *product) {
  static product_case larger;
  larger = *product;
  for (fp4_gemm_desc *gemm = larger.gemms; gemm < larger.gemms + larger.count; gemm++) {
    gemm->m += draw_size(&test->random, 3 * gemm->m + 20);
    gemm->a.data = gemm->b.data = gemm->b2.data = gemm->c.data = NULL;
    gemm->a.scales = gemm->b.scales = gemm->b2.scales = NULL;
    gemm->a.global_ptr = gemm->b.global_ptr = gemm->b2.global_ptr = NULL;
    gemm->bias.data = gemm->bias2.data = NULL;
  }
  larger.routing.offsets = larger.routing.row_index = NULL;
  fp4_plan plan;
  MUST(plan_product(test, &larger, &plan, &error));
  return plan.workspace_size;
}

static fp4_status call_product(const trial *test, const void *details, memory_side side, fp4_error *error) {
  static fp4_gemm_desc gemms[MAX_GROUPS];
  const product_run *run = details;
  const arena *memory = &test->memory;
  for (int i = 0; i < run->product.count; i++) {
    fp4_gemm_desc *gemm = &gemms[i];
    *gemm = run->product.gemms[i];
    gemm->a = locate_matrix(memory, &gemm->a, side);
    gemm->b = locate_matrix(memory, &gemm->b, side);
    gemm->b2 = locate_matrix(memory, &gemm->b2, side);
    gemm->c = locate_matrix(memory, &gemm->c, side);
    gemm->bias.data = locate(memory, gemm->bias.data, side);
    gemm->bias2.data = locate(memory, gemm->bias2.data, side);
  }
  fp4_routing routing = run->product.routing;
  routing.offsets = locate(memory, routing.offsets, side);
  routing.row_index = locate(memory, routing.row_index, side);
  fp4_grouped_desc grouped = {FP4_INIT(grouped),
                              .count = run->product.count,
                              .groups = gemms,
                              .workspace = locate(memory, run->workspace, side),
                              .workspace_size = run->plan.workspace_size,
                              .kernel = test->kernel};
  return submit(test, &grouped, &routing, NULL, error);
}

static void print_bias(const char *name, const fp4_bias *bias) {
  if (bias->data)
    describe_view(name, &(fp4_matrix){.type = bias->type,
                                      .data = bias->data,
                                      .row_stride = bias->stride,
                                      .batch_stride = bias->batch_stride});
}

static void print_gemm(const fp4_gemm_desc *gemm) {
  printf("  m %lld, n %lld, k %lld, batch %lld\n", (long long)gemm->m, (long long)gemm->n, (long long)gemm->k,
         (long long)most_of(gemm->batch, 1));
  if (gemm->m == 0)
    return;
  describe_view("a", &gemm->a);
  describe_view("b", &gemm->b);
  describe_view("b2", &gemm->b2);
  describe_view("c", &gemm->c);
  print_bias("bias", &gemm->bias);
  print_bias("bias2", &gemm->bias2);
}

static void print_range(const char *name, fp4_type type, const value_range *range) {
  if (fp4_is_packed(type))
    printf("  %s: scale bytes %d to %d", name, range->least_scale, range->most_scale);
  else
    printf("  %s: values near 2^%d", name, range->exponent);
  puts(range->with_nans ? ", some NaN" : "");
}

static void print_routing(const trial *test, const product_case *product) {
  const fp4_routing *routing = &product->routing;
  const int32_t *offsets = locate(&test->memory, routing->offsets, SIDE_EXPECTED);
  printf("  %lld experts, %s %lld rows; offsets%s, where they change:", (long long)routing->experts,
         routing->row_index ? "row_index into" : "a has", (long long)activation_rows(product, product->gemms),
         product->falling_offsets ? " (falling)" : "");
  for (int expert = 0, printed = 0; expert <= routing->experts && printed < 24; expert++)
    if (expert == 0 || offsets[expert] != offsets[expert - 1]) {
      printf(" [%d]=%d", expert, (int)offsets[expert]);
      printed++;
    }
  putchar('\n');
}

static void print_product(const trial *test, const void *details) {
  const product_run *run = details;
  const product_case *product = &run->product;
  const fp4_gemm_desc *first = product->gemms;
  printf("  kernel %s, workspace %zu, quantize %d, flags %u\n", run->plan.kernel, run->plan.workspace_size,
         (int)first->quantize, first->flags);
  if (first->b2.type)
    printf("  gate %s, alpha %g, limit %g, offset %g\n", first->gate.activation ? "gelu_tanh" : "silu",
           first->gate.alpha, first->gate.limit, first->gate.offset);
  print_range("a", first->a.type, &product->a_range);
  print_range("b", first->b.type, &product->b_range);
  if (test->op == OP_MOE)
    print_routing(test, product);
  for (int i = 0; i < least_of(product->count, MAX_PRINTED_GROUPS); i++)
    print_gemm(&product->gemms[i]);
  if (product->count > MAX_PRINTED_GROUPS)
    printf("  and %d more groups\n", product->count - MAX_PRINTED_GROUPS);
}

static void place_workspace(trial *test, product_run *run) {
  if (!test->kernel && test->op != OP_BATCHED && one_in(&test->random, 2))
    run->plan.workspace_size = plan_ahead(test, &run->product);
  int64_t skew = draw_gap(test, 1);
  uint8_t poison = (uint8_t)RANDOM_CHOICE(&test->random, NAN_BYTE, NAN_BYTE, 0x7F, 0x01);
  run->workspace = NULL;
  if (run->plan.workspace_size)
    run->workspace =
        arena_add(&test->memory, "workspace", ROLE_SCRATCH, (int64_t)run->plan.workspace_size, skew, poison);
}

outcome run_product_case(trial *test) {
  static product_run run;
  draw_product(test, &run.product);
  fp4_status status = plan_product(test, &run.product, &run.plan, NULL);
  if (status == FP4_ERROR_KERNEL && test->kernel)
    return OUTCOME_DECLINED;
  place_workspace(test, &run);
  arena_create(&test->memory);
  fill_product(test, &run.product);
  announce(test, print_product, &run);
  if (status != FP4_OK)
    MUST(plan_product(test, &run.product, &run.plan, &error));
  run_on_device(test, call_product, &run);
  bool passed = verify_product(test, &run.product) && arena_matches(&test->memory, test->fault) &&
                (run.product.falling_offsets || repeats_agree(test, call_product, &run));
  return passed ? OUTCOME_PASSED : OUTCOME_FAILED;
}
