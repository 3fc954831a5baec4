/* Fills a product's inputs. What the product may not use, such as an empty expert, keeps its poison. */
#include "api/numbers.h"
#include "harness.h"

/* Every busy expert costs whole tiles, so a case with little work has few. */
static int64_t draw_busy_count(trial *test, const fp4_gemm_desc *gemm, int64_t experts) {
  int64_t affordable = most_of(3, test->limits->max_work / (16 * most_of(gemm->n, 64) * most_of(gemm->k, 256)));
  return random_between(&test->random, 1, least_of(affordable, 2 * experts));
}

static void fill_rising_offsets(trial *test, const fp4_gemm_desc *gemm, int32_t *offsets, int64_t experts) {
  generator *random = &test->random;
  memset(offsets, 0, (size_t)(experts + 1) * sizeof *offsets);
  int64_t left = one_in(random, 2) ? gemm->m : random_between(random, 0, gemm->m);
  if (one_in(random, 8)) {
    offsets[0] = (int32_t)random_between(random, 0, left / 2);
    left -= offsets[0];
  }
  for (int64_t busy = draw_busy_count(test, gemm, experts); busy > 0; busy--) {
    int64_t rows = busy == 1 ? left : random_between(random, 0, least_of(left, 2 * left / busy + 1));
    offsets[one_in(random, 8) ? experts : random_between(random, 1, experts)] += (int32_t)rows;
    left -= rows;
  }
  for (int64_t expert = 0; expert < experts; expert++)
    offsets[expert + 1] += offsets[expert];
}

static void fill_offsets(trial *test, product_case *product) {
  generator *random = &test->random;
  int64_t experts = product->routing.experts;
  int64_t m = product->gemms[0].m;
  int32_t *offsets = locate(&test->memory, product->routing.offsets, SIDE_EXPECTED);
  fill_rising_offsets(test, &product->gemms[0], offsets, experts);
  if (one_in(random, 6)) { /* still rising, and so still defined once clamped */
    offsets[0] = RANDOM_CHOICE(random, -1, -77, INT32_MIN);
    offsets[experts] = RANDOM_CHOICE(random, (int)m + 1, (int)m + 300, INT32_MAX);
  }
  product->falling_offsets = one_in(random, 10);
  for (int spoiled = 0; product->falling_offsets && spoiled < 4; spoiled++) {
    int32_t stray = one_in(random, 2) ? draw_stray_index(random, m) : (int32_t)random_between(random, 0, m);
    offsets[random_between(random, 0, experts)] = stray;
  }
}

static void fill_row_index(trial *test, const product_case *product) {
  int32_t *row_index = locate(&test->memory, product->routing.row_index, SIDE_EXPECTED);
  int64_t a_rows = product->routing.a_rows;
  bool with_strays = one_in(&test->random, 3);
  for (int64_t row = 0; row_index && row < product->gemms[0].m; row++)
    row_index[row] = with_strays && one_in(&test->random, 6) ? draw_stray_index(&test->random, a_rows)
                                                             : (int32_t)random_between(&test->random, 0, a_rows - 1);
}

static bool is_idle_expert(const trial *test, const product_case *product, int64_t expert) {
  const int32_t *offsets = locate(&test->memory, product->routing.offsets, SIDE_EXPECTED);
  int64_t m = product->gemms[0].m;
  return offsets && clamp_to(offsets[expert], 0, m) >= clamp_to(offsets[expert + 1], 0, m);
}

static void fill_gemm(trial *test, const product_case *product, const fp4_gemm_desc *gemm) {
  for (int64_t index = 0; index < most_of(gemm->batch, 1); index++) {
    fill_input(test, &gemm->a, activation_rows(product, gemm), gemm->k, index, &gemm->norm, &product->input,
               &product->a_range);
    fill_entry(test, &gemm->addend, gemm->m, gemm->n, index, &(value_range){0});
  }
  for (int64_t index = 0; index < stack_size(test, product); index++) {
    if (is_idle_expert(test, product, index))
      continue;
    fill_input_scale(test, &gemm->a, index, gemm->quantize);
    fill_entry(test, &gemm->b, gemm->n, gemm->k, index, &product->b_range);
    fill_entry(test, &gemm->b2, gemm->n, gemm->k, index, &product->b_range);
    fill_bias(test, &gemm->bias, gemm->n, index);
    fill_bias(test, &gemm->bias2, gemm->n, index);
  }
}

void fill_product(trial *test, product_case *product) {
  if (test->op == OP_MOE) {
    fill_offsets(test, product);
    fill_row_index(test, product);
  }
  for (int i = 0; i < product->count; i++)
    if (product->gemms[i].m > 0)
      fill_gemm(test, product, &product->gemms[i]);
}
