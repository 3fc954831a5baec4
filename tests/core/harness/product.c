/* Plans, runs and prints one product case. */
#include "harness.h"

#include <stdio.h>

#define MAX_PRINTED_GROUPS 5

typedef struct product_run {
  product_case product;
  void *workspace;
  int32_t *slice_offsets;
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
    gemm->a.row_globals = gemm->b.row_globals = gemm->b2.row_globals = NULL;
    gemm->bias.data = gemm->bias2.data = gemm->addend.data = gemm->norm.weight = NULL;
  }
  larger.routing.offsets = larger.routing.row_index = NULL;
  fp4_plan plan;
  MUST(plan_product(test, &larger, &plan, &error));
  return plan.workspace_size;
}

/* Tiled scales cannot start at any row, so their slices start at the first. */
static row_slice slice_gemm(fp4_gemm_desc *gemm, bool gathers, int turn) {
  row_slice part = slice_of(gemm->m, turn);
  if (gemm->a.scale_layout != FP4_LINEAR)
    part.first = 0;
  if (!gathers)
    skip_rows(&gemm->a, gemm->m, gemm->k, part.first);
  skip_rows(&gemm->c, gemm->m, gemm->n, part.first);
  skip_rows(&gemm->addend, gemm->m, gemm->n, part.first);
  gemm->m = part.count;
  return part;
}

static void slice_routing(const trial *test, const product_run *run, row_slice part, fp4_routing *routing) {
  const int32_t *whole = locate(&test->memory, run->product.routing.offsets, SIDE_EXPECTED);
  int32_t offsets[FP4_MAX_EXPERTS + 1];
  for (int64_t i = 0; i <= routing->experts; i++)
    offsets[i] = (int32_t)clamp_to(whole[i] - part.first, 0, part.count);
  routing->offsets = locate(&test->memory, run->slice_offsets, SIDE_DEVICE);
  MUST(fp4_upload(test->memory.device, (void *)routing->offsets, offsets, 4 * (size_t)(routing->experts + 1), NULL,
                  &error));
  if (routing->row_index)
    routing->row_index += part.first;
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
    gemm->addend = locate_matrix(memory, &gemm->addend, side);
    gemm->norm.weight = locate(memory, gemm->norm.weight, side);
    gemm->bias.data = locate(memory, gemm->bias.data, side);
    gemm->bias2.data = locate(memory, gemm->bias2.data, side);
  }
  fp4_routing routing = run->product.routing;
  routing.offsets = locate(memory, routing.offsets, side);
  routing.row_index = locate(memory, routing.row_index, side);
  for (int i = 0; test->slice_turn != WHOLE_CASE && i < run->product.count; i++) {
    row_slice part = slice_gemm(&gemms[i], routing.row_index != NULL, test->slice_turn);
    if (test->op == OP_MOE)
      slice_routing(test, run, part, &routing);
  }
  fp4_grouped_desc grouped = {FP4_INIT(grouped),
                              .count = run->product.count,
                              .groups = gemms,
                              .workspace = locate(memory, run->workspace, side),
                              .workspace_size = run->plan.workspace_size,
                              .kernel = test->kernel};
  return submit(test, &grouped, &routing, NULL, error);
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
  describe_view(gemm->addend.data == gemm->c.data ? "addend, c itself," : "addend", &gemm->addend);
  describe_bias("bias", &gemm->bias);
  describe_bias("bias2", &gemm->bias2);
}

static void print_range(const char *name, fp4_type type, const value_range *range) {
  if (fp4_has_scales(type))
    printf("  %s: scale bytes %d to %d", name, range->least_scale, range->most_scale);
  else
    printf("  %s: values near 2^%d", name, range->exponent);
  printf("%s%s\n", range->with_nans ? ", some NaN" : "",
         range->with_signs && fp4_is_packed(type) ? ", some signed" : "");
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
  describe_options(&first->gate, &first->norm, &product->input);
  print_range("a", first->a.type, &product->a_range);
  print_range("b", first->b.type, &product->b_range);
  if (test->op == OP_MOE)
    print_routing(test, product);
  for (int i = 0; i < least_of(product->count, MAX_PRINTED_GROUPS); i++)
    print_gemm(&product->gemms[i]);
  if (product->count > MAX_PRINTED_GROUPS)
    printf("  and %d more groups\n", product->count - MAX_PRINTED_GROUPS);
}

static void size_workspace(trial *test, product_run *run) {
  if (!test->kernel && test->op != OP_BATCHED && one_in(&test->random, 2))
    run->plan.workspace_size = plan_ahead(test, &run->product);
  run->workspace = place_workspace(test, run->plan.workspace_size);
}

outcome run_product_case(trial *test) {
  static product_run run;
  draw_product(test, &run.product);
  fp4_status status = plan_product(test, &run.product, &run.plan, NULL);
  if (status == FP4_ERROR_KERNEL && test->kernel)
    return OUTCOME_DECLINED;
  run.product.kernel = run.plan.kernel;
  size_workspace(test, &run);
  bool is_invariant = run.product.gemms->flags & FP4_BATCH_INVARIANT;
  if (is_invariant && test->op == OP_MOE)
    run.slice_offsets = place_words(test, "a slice's offsets", ROLE_SCRATCH, run.product.routing.experts + 1);
  arena_create(&test->memory);
  fill_product(test, &run.product);
  announce(test, print_product, &run);
  if (status != FP4_OK)
    MUST(plan_product(test, &run.product, &run.plan, &error));
  run_on_device(test, call_product, &run);
  bool passed = verify_product(test, &run.product) && arena_matches(&test->memory, test->fault);
  if (passed && !run.product.falling_offsets)
    passed = repeats_agree(test, call_product, &run) && (!is_invariant || slices_agree(test, call_product, &run));
  return passed ? OUTCOME_PASSED : OUTCOME_FAILED;
}
