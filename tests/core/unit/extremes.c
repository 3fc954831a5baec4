/* The host code at sizes that no simulator could run, and on descriptors of random bytes. Sanitizers find the rest. */
#include "api/layouts.h"
#include "tests/core/support/idle_driver.h"
#include "tests/core/support/random.h"

#include <stdio.h>
#include <string.h>

#define CASES 20000
#define GPU_MEMORY 2.5e11
/* A workspace may take what the activations would as 16-bit values, and this much more. */
#define WORKSPACE_MARGIN (16 << 20)

static generator source;

/* Evenly spread over the powers of two, and often just beside one. */
static int64_t draw_extreme(int most_bits) {
  int64_t power = (int64_t)1 << random_between(&source, 0, most_bits);
  return clamp_to(one_in(&source, 2) ? power + random_between(&source, -1, 1) : random_between(&source, 1, power), 1,
                  INT32_MAX);
}

static fp4_gemm_desc draw_gemm(void) {
  fp4_type type = one_in(&source, 2) ? FP4_NVFP4 : FP4_MXFP4;
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = draw_extreme(31), .n = draw_extreme(31), .batch = 1};
  gemm.k = most_of(draw_extreme(31) / fp4_block_length(type), 1) * fp4_block_length(type);
  gemm.a = idle_matrix((fp4_type)RANDOM_CHOICE(&source, type, FP4_F16, FP4_BF16), 1);
  gemm.b = idle_matrix(type, 2);
  gemm.b.scale_layout = one_in(&source, 2) ? FP4_LINEAR : FP4_TILED;
  gemm.c = idle_matrix(FP4_BF16, 3);
  gemm.a.global = 1;
  if (one_in(&source, 3))
    gemm.b2 = gemm.b;
  if (gemm.a.type != type && one_in(&source, 3))
    gemm.quantize = type == FP4_NVFP4 ? FP4_QUANTIZE_NVFP4 : FP4_QUANTIZE_MX_EVEN;
  if (one_in(&source, 3))
    gemm.flags = FP4_ALLOW_8_BITS;
  return gemm;
}

static void try_product(fp4_gemm_desc *gemm, const fp4_routing *routing) {
  fp4_error error = {0};
  fp4_plan plan = {FP4_INIT(plan), .kernel = "no kernel"};
  fp4_status status = routing ? fp4_moe_plan(idle.device, gemm, routing, &plan, &error)
                              : fp4_gemm_plan(idle.device, gemm, &plan, &error);
  char label[200];
  snprintf(label, sizeof label,
           "sm_%d, %s, m %lld, n %lld, k %lld, batch %lld, experts %lld, types %d x %d, quantize %d", idle.capability,
           plan.kernel, (long long)gemm->m, (long long)gemm->n, (long long)gemm->k, (long long)gemm->batch,
           routing ? (long long)routing->experts : 0, (int)gemm->a.type, (int)gemm->b.type, (int)gemm->quantize);
  /* The activations in 16 bits, a multiplier for each row, and their FP4 where they are quantised. */
  double row_bytes = (gemm->quantize ? 2.5625 : 2.0) * (double)gemm->k + (gemm->quantize ? 24 : 4);
  /* Hopper's 8-bit kernels round FP4 rows from a 16-bit copy. */
  if (gemm->flags & FP4_ALLOW_8_BITS && (gemm->quantize || gemm->a.type == gemm->b.type))
    row_bytes += 2.0 * (double)gemm->k;
  double allowed = row_bytes * (double)gemm->m * (double)gemm->batch + WORKSPACE_MARGIN;
  EXPECT_THAT((double)plan.workspace_size <= allowed, "%s: %zu bytes of workspace", label, plan.workspace_size);

  gemm->workspace = idle_address(9);
  gemm->workspace_size = plan.workspace_size;
  idle.launches = idle.invalid = 0;
  if (status == FP4_OK)
    status = routing ? fp4_moe(idle.device, gemm, routing, NULL, &error) : fp4_gemm(idle.device, gemm, NULL, &error);
  if (EXPECT_THAT(status == FP4_OK, "%s: %s", label, error.message))
    EXPECT_THAT(idle.launches > 0 && !idle.invalid, "%s: a driver would refuse its launch or tensor map", label);
}

static void test_large_products(void) {
  for (int tried = 0; tried < CASES;) {
    fp4_gemm_desc gemm = draw_gemm();
    fp4_routing routing = {FP4_INIT(routing), .experts = least_of(draw_extreme(10), FP4_MAX_EXPERTS),
                           .offsets = idle_address(5)};
    bool moe = one_in(&source, 3);
    if (!moe && one_in(&source, 2))
      gemm.batch = draw_extreme(20);
    double m = (double)gemm.m * (double)gemm.batch;
    double n = (double)fp4_padded_rows(gemm.b.scale_layout, gemm.n) * (double)(moe ? routing.experts : gemm.batch);
    if ((2 * m + n) * (double)gemm.k + 2 * m * (double)gemm.n > GPU_MEMORY)
      continue;
    try_product(&gemm, moe ? &routing : NULL);
    tried++;
  }
}

/* Overwrites a few 32-bit words of a descriptor, its size aside. */
static void scramble(void *descriptor, size_t size) {
  for (int64_t left = random_between(&source, 1, 3); left > 0; left--) {
    uint32_t word = (uint32_t)(one_in(&source, 2) ? random_bits(&source)
                                                  : (uint64_t)RANDOM_CHOICE(&source, 0, 1, 2, 3, -1, INT32_MIN));
    memcpy((char *)descriptor + 4 * random_between(&source, 2, (int64_t)size / 4 - 1), &word, sizeof word);
  }
}

static void test_scrambled_descriptors(void) {
  int accepted = 0;
  for (int i = 0; i < CASES; i++) {
    fp4_gemm_desc gemm = draw_gemm();
    fp4_routing routing = {FP4_INIT(routing), .experts = 8};
    fp4_plan plan = {FP4_INIT(plan)};
    fp4_error error = {0};
    scramble(&gemm, sizeof gemm);
    gemm.kernel = NULL;
    if (one_in(&source, 4))
      scramble(&routing, sizeof routing);
    fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = 1, .groups = &gemm};
    fp4_status status = i % 3 == 0   ? fp4_gemm_plan(idle.device, &gemm, &plan, &error)
                        : i % 3 == 1 ? fp4_grouped_plan(idle.device, &grouped, &plan, &error)
                                     : fp4_moe_plan(idle.device, &gemm, &routing, &plan, &error);
    accepted += status == FP4_OK;
    EXPECT(status == FP4_OK ? plan.kernel != NULL : error.status == status && error.message[0]);
  }
  EXPECT(accepted > CASES / 10 && accepted < CASES * 9 / 10);
}

/* Whole calls, so that the overlap checks meet the random strides too. The driver reads nothing. */
static void test_scrambled_layers(void) {
  int accepted = 0;
  for (int i = 0; i < CASES; i++) {
    fp4_layer_desc layer = {FP4_INIT(layer),
                            .m = draw_extreme(12),
                            .n = 256,
                            .k = 512,
                            .a = idle_matrix(FP4_BF16, 1),
                            .b = idle_matrix(FP4_NVFP4, 2),
                            .down = idle_matrix(FP4_NVFP4, 3),
                            .c = idle_matrix(FP4_BF16, 4),
                            .workspace = idle_address(9),
                            .workspace_size = (size_t)1 << 40};
    fp4_router router = {FP4_INIT(router), .experts = 8, .top_k = 2, .matrix = idle_matrix(FP4_BF16, 5)};
    fp4_error error = {0};
    if (i % 2)
      scramble(&layer, offsetof(fp4_layer_desc, kernel));
    else
      scramble(&router, sizeof router);
    idle.launches = 0;
    fp4_status status = fp4_layer(idle.device, &layer, i % 3 ? &router : NULL, NULL, &error);
    accepted += status == FP4_OK;
    EXPECT_THAT(status != FP4_ERROR_ARGUMENT || (error.message[0] && !idle.launches), "%s", error.message);
  }
  EXPECT(accepted > CASES / 10 && accepted < CASES * 9 / 10);
}

static void test_target(void) {
  source = (generator){1};
  test_large_products();
  test_scrambled_descriptors();
  test_scrambled_layers();
}

int main(void) {
  return test_idle_targets(test_target);
}
