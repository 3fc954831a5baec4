/* A plan made with no pointers gives enough workspace for the call at any addresses, and with any smaller m. */
#include "api/backend.h"
#include "tests/core/support/idle_driver.h"
#include "tests/core/support/random.h"

#define CASES 10000
#define MOST_GROUPS 256

static generator source;

/* Evenly spread over the powers of two. */
static int64_t draw_count(int most_bits) {
  return random_between(&source, 1, (int64_t)1 << random_between(&source, 0, most_bits));
}

static fp4_gemm_desc draw_gemm(void) {
  fp4_type type = one_in(&source, 2) ? FP4_NVFP4 : FP4_MXFP4;
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = draw_count(14), .n = draw_count(12), .k = draw_count(9)};
  gemm.n *= RANDOM_CHOICE(&source, 1, 16, 128);
  gemm.k *= RANDOM_CHOICE(&source, type == FP4_NVFP4 ? 16 : 32, 32, 256);
  gemm.a.type = (fp4_type)RANDOM_CHOICE(&source, type, FP4_F16, FP4_BF16);
  gemm.b = (fp4_matrix){.type = type, .scale_layout = one_in(&source, 2) ? FP4_LINEAR : FP4_TILED};
  gemm.c.type = FP4_BF16;
  gemm.a.global = one_in(&source, 2) ? 0 : 1;
  if (gemm.a.type != type && one_in(&source, 6))
    gemm.a.type = FP4_F32;
  if (gemm.a.type != type && one_in(&source, 4))
    gemm.norm.epsilon = 1e-5F;
  if (one_in(&source, 4))
    gemm.addend.type = FP4_BF16;
  /* At other sizes there may be too many rows for invariance. */
  if (one_in(&source, 6) && gemm.k % 64 == 0 && most_of(gemm.n, gemm.k) <= 1 << 14)
    gemm.flags = FP4_BATCH_INVARIANT;
  if (one_in(&source, 3))
    gemm.b2 = gemm.b;
  if (gemm.a.type != type && one_in(&source, 2))
    gemm.quantize = type == FP4_NVFP4 ? FP4_QUANTIZE_NVFP4 : FP4_QUANTIZE_MX_EVEN;
  if (one_in(&source, 4))
    gemm.flags |= FP4_ALLOW_8_BITS;
  return gemm;
}

static void place(fp4_matrix *matrix, uintptr_t index, bool oddly) {
  fp4_matrix aligned = idle_matrix(matrix->type, index);
  if (matrix->type)
    matrix->data = (const char *)aligned.data +
                   (oddly && one_in(&source, 2) ? (matrix->type == FP4_F32 ? 4 : 2) * draw_count(3) : 0);
  if (aligned.scales)
    matrix->scales = (const char *)aligned.scales + (oddly && one_in(&source, 2) ? draw_count(3) : 0);
}

static void realise(fp4_gemm_desc *gemm, bool oddly) {
  place(&gemm->a, 1, oddly);
  place(&gemm->b, 2, oddly);
  place(&gemm->b2, 3, oddly);
  place(&gemm->c, 4, oddly);
  place(&gemm->addend, 5, oddly);
  if (gemm->norm.epsilon != 0)
    gemm->norm.weight = idle_address(8);
  else if (one_in(&source, 4))
    gemm->a.row_globals = idle_address(8);
  if (gemm->quantize == FP4_QUANTIZE_NVFP4 && one_in(&source, 2))
    gemm->a.global_ptr = idle_address(8);
  if (one_in(&source, 2))
    gemm->m = one_in(&source, 2) ? random_between(&source, 0, gemm->m) : least_of(gemm->m, draw_count(8));
}

static void *any_workspace(void) {
  return (char *)idle_address(9) + draw_count(8);
}

static fp4_status try_gemm(fp4_gemm_desc gemm, fp4_plan *plan, fp4_error *failure) {
  gemm.batch = one_in(&source, 4) ? draw_count(5) : 1;
  MUST(fp4_gemm_plan(idle.device, &gemm, plan, &error));
  realise(&gemm, one_in(&source, 2));
  gemm.workspace = any_workspace();
  gemm.workspace_size = plan->workspace_size;
  return fp4_gemm(idle.device, &gemm, NULL, failure);
}

static fp4_status try_moe(fp4_gemm_desc gemm, fp4_plan *plan, fp4_error *failure) {
  fp4_routing routing = {FP4_INIT(routing), .experts = draw_count(10)};
  routing.a_rows = one_in(&source, 2) ? draw_count(14) : 0;
  MUST(fp4_moe_plan(idle.device, &gemm, &routing, plan, &error));
  bool may_lack_index = !routing.a_rows || routing.a_rows >= gemm.m;
  realise(&gemm, one_in(&source, 2));
  routing.offsets = idle_address(6);
  if (!may_lack_index || (routing.a_rows && one_in(&source, 2))) {
    routing.row_index = idle_address(7);
    routing.a_rows = random_between(&source, 1, routing.a_rows);
  }
  gemm.workspace = any_workspace();
  gemm.workspace_size = plan->workspace_size;
  return fp4_moe(idle.device, &gemm, &routing, NULL, failure);
}

static fp4_status try_grouped(fp4_gemm_desc gemm, fp4_plan *plan, fp4_error *failure) {
  static fp4_gemm_desc groups[MOST_GROUPS];
  fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = draw_count(one_in(&source, 20) ? 8 : 4), .groups = groups};
  for (int64_t i = 0; i < grouped.count; i++) {
    groups[i] = gemm;
    groups[i].m = one_in(&source, 5) ? 0 : draw_count(10);
    groups[i].k = one_in(&source, 3) ? 32 * draw_count(8) : gemm.k;
  }
  MUST(fp4_grouped_plan(idle.device, &grouped, plan, &error));
  bool oddly = one_in(&source, 3);
  for (int64_t i = 0; i < grouped.count; i++) {
    realise(&groups[i], oddly);
    groups[i].c.data = (const char *)groups[i].c.data + (i << 32);
  }
  grouped.workspace = any_workspace();
  grouped.workspace_size = plan->workspace_size;
  return fp4_grouped(idle.device, &grouped, NULL, failure);
}

static fp4_status try_layer(fp4_gemm_desc up, fp4_plan *plan, fp4_error *failure) {
  fp4_layer_desc layer = {FP4_INIT(layer),
                          .m = up.m,
                          .n = fp4_round_up(least_of(up.n, 1 << 14), up.flags ? 64 : 32),
                          .k = up.k,
                          .a = {.type = FP4_BF16, .global = up.a.global},
                          .b = up.b,
                          .b2 = up.b,
                          .down = up.b,
                          .c = up.c,
                          .addend = up.addend,
                          .norm = up.norm,
                          .quantize = up.quantize,
                          .flags = up.flags};
  layer.down_input_global = up.quantize == FP4_QUANTIZE_NVFP4 ? up.a.global : 0;
  fp4_router router = {FP4_INIT(router), .experts = draw_count(10)};
  router.top_k = least_of(draw_count(4), router.experts);
  if (layer.flags & FP4_BATCH_INVARIANT) /* as many rows as a product may have above */
    layer.m = least_of(layer.m, (1 << 14) / router.top_k);
  if (one_in(&source, 3))
    router.matrix.type = FP4_BF16;
  const fp4_router *routed = one_in(&source, 4) ? NULL : &router;
  MUST(fp4_layer_plan(idle.device, &layer, routed, plan, &error));
  bool oddly = one_in(&source, 3);
  fp4_matrix *views[] = {&layer.a, &layer.b, &layer.b2, &layer.c, &layer.addend, &layer.down, &router.matrix};
  for (int i = 0; i < COUNT_OF(views); i++)
    place(views[i], (uintptr_t)i + 1, oddly);
  layer.norm.weight = layer.norm.epsilon != 0 ? idle_address(8) : NULL;
  if (!router.matrix.type && one_in(&source, 2))
    router.logits = idle_address(7);
  else if (!router.matrix.type)
    router.choices = idle_address(7);
  layer.m = least_of(layer.m, draw_count(14));
  layer.workspace = any_workspace();
  layer.workspace_size = plan->workspace_size;
  return fp4_layer(idle.device, &layer, routed, NULL, failure);
}

static void test_target(void) {
  fp4_status (*const kinds[])(fp4_gemm_desc, fp4_plan *, fp4_error *) = {try_gemm, try_moe, try_grouped, try_layer};
  source = (generator){1};
  for (int i = 0; i < CASES * COUNT_OF(kinds); i++) {
    fp4_plan plan = {FP4_INIT(plan)};
    fp4_error failure = {0};
    fp4_status status = kinds[i % COUNT_OF(kinds)](draw_gemm(), &plan, &failure);
    EXPECT_THAT(status == FP4_OK, "sm_%d, case %d, planned for %s: %s", idle.capability, i, plan.kernel,
                failure.message);
  }
}

int main(void) {
  return test_idle_targets(test_target);
}
