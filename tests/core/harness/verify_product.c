/* Holds a product's results to the accuracy rule of docs/formats.md.
 *
 * The output is cut into patches, which threads share. For each, the C back end multiplies dense copies of the operands
 * twice: as they are, and without their signs, which gives the sum of magnitudes that the rule needs. Batches, groups,
 * routing, global scales, biases and the gate are applied here, so that the C back end's own are checked too. */
#define _POSIX_C_SOURCE 200809L
#include "api/numbers.h"
#include "harness.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PATCH_ROWS = 128, PATCH_COLUMNS = 128, MAX_THREADS = 64, WORK_PER_THREAD = 1 << 25 };

typedef struct patch {
  int group;
  int64_t entry; /* batch entry or expert */
  int64_t first_row, rows, first_column, columns;
  int64_t wrong_count; /* the rest describes the first wrong element */
  int64_t row, column;
  double got, want, allowed;
} patch;

typedef struct verification {
  const trial *test;
  const product_case *product;
  patch *patches;
  int64_t count, capacity, work;
  atomic_llong next;
} verification;

/* A value before rounding, and how far from it a result may lie. */
typedef struct estimate {
  double value, slack;
} estimate;

/* ---- Dense copies ---- */

static fp4_matrix dense_matrix(fp4_type type, int64_t rows, int64_t columns) {
  fp4_matrix dense = {.type = type, .data = allocate(fp4_data_size(type, rows, columns))};
  if (fp4_is_packed(type))
    dense.scales = allocate(fp4_scale_size(type, FP4_LINEAR, rows, columns));
  fp4_complete_matrix(&dense, rows, columns);
  return dense;
}

static void free_dense(const fp4_matrix *dense) {
  free((void *)dense->data);
  free((void *)dense->scales);
}

static void copy_row(const fp4_matrix *from, int64_t from_row, const fp4_matrix *to, int64_t to_row, int64_t columns) {
  int64_t length = fp4_is_packed(from->type) ? fp4_block_length(from->type) : columns;
  for (int64_t block = 0; block < columns / length; block++) {
    memcpy(fp4_data_at(to, columns, to_row, block * length), fp4_data_at(from, columns, from_row, block * length),
           (size_t)fp4_row_size(from->type, length));
    if (from->scales)
      *fp4_scale_at(to, columns, to_row, block) = *fp4_scale_at(from, columns, from_row, block);
  }
}

/* Rows from `first`, looked up in `row_index` if there is one. */
static fp4_matrix gather_rows(const fp4_matrix *from, int64_t from_rows, int64_t columns, const int32_t *row_index,
                              int64_t first, int64_t count) {
  fp4_matrix dense = dense_matrix(from->type, count, columns);
  for (int64_t row = 0; row < count; row++) {
    int64_t source = row_index ? row_index[first + row] : first + row;
    if (source >= 0 && source < from_rows)
      copy_row(from, source, &dense, row, columns);
  }
  return dense;
}

static void drop_signs(const fp4_matrix *dense) {
  uint16_t *words = (uint16_t *)dense->data;
  uint16_t mask = fp4_is_packed(dense->type) ? 0x7777 : 0x7FFF;
  for (int64_t i = 0; i < dense->batch_stride / 2; i++)
    words[i] &= mask;
}

/* ---- What a patch should hold ---- */

static fp4_matrix select_entry(const trial *test, const fp4_matrix *view, int64_t rows, int64_t columns, int64_t entry,
                               memory_side side) {
  fp4_matrix stack = locate_completed(&test->memory, view, rows, columns, side);
  return fp4_stack_entry(&stack, entry);
}

static float whole_global(const fp4_matrix *matrix, int64_t expert) {
  return matrix->global * (matrix->global_ptr ? matrix->global_ptr[expert] : 1);
}

static float *multiply_dense(const trial *test, fp4_gemm_desc *dense) {
  float *sums = allocate((size_t)(dense->m * dense->n) * sizeof *sums);
  dense->c = (fp4_matrix){.type = FP4_F32, .data = sums};
  MUST(fp4_gemm(test->cpu, dense, NULL, &error));
  return sums;
}

static estimate *estimate_linear(const verification *all, const patch *part, bool second) {
  const trial *test = all->test;
  const fp4_gemm_desc *gemm = &all->product->gemms[part->group];
  const fp4_bias *bias = second ? &gemm->bias2 : &gemm->bias;
  bool moe = test->op == OP_MOE;
  int64_t a_rows = activation_rows(all->product, gemm);
  fp4_matrix a = select_entry(test, &gemm->a, a_rows, gemm->k, moe ? 0 : part->entry, SIDE_EXPECTED);
  fp4_matrix b = select_entry(test, second ? &gemm->b2 : &gemm->b, gemm->n, gemm->k, part->entry, SIDE_EXPECTED);
  const int32_t *row_index = locate(&test->memory, all->product->routing.row_index, SIDE_EXPECTED);

  fp4_gemm_desc dense = {FP4_INIT(dense), .m = part->rows, .n = part->columns, .k = gemm->k,
                         .quantize = gemm->quantize};
  dense.a = gather_rows(&a, a_rows, gemm->k, row_index, part->first_row, part->rows);
  dense.a.global = whole_global(&a, 0);
  dense.b = gather_rows(&b, gemm->n, gemm->k, NULL, part->first_column, part->columns);
  float *sums = multiply_dense(test, &dense);
  drop_signs(&dense.a);
  drop_signs(&dense.b);
  float *magnitudes = multiply_dense(test, &dense);

  double multiplier = whole_global(&b, 0);
  estimate *estimates = allocate((size_t)(part->rows * part->columns) * sizeof *estimates);
  for (int64_t at = 0; at < part->rows * part->columns; at++) {
    int64_t column = part->first_column + at % part->columns;
    double shift = bias->data ? fp4_load_float(bias->type, locate_bias(test, bias, gemm->n, part->entry, column)) : 0;
    double sum = sums[at] * multiplier;
    estimates[at].value = sum + shift;
    estimates[at].slack = 0x1p-14 * fabs(sum) + 0x1p-17 * fabs(magnitudes[at] * multiplier) + 0x1p-22 * fabs(shift);
  }
  free(sums);
  free(magnitudes);
  free_dense(&dense.a);
  free_dense(&dense.b);
  return estimates;
}

static double gate_value(const fp4_gate *gate, double x, double u) {
  double limit = gate->limit != 0 ? gate->limit : INFINITY;
  double g = fmin(x, limit);
  double slope = gate->alpha != 0 ? gate->alpha : 1;
  if (gate->activation == FP4_GELU_TANH)
    slope = sqrt(8 / acos(-1)) * (1 + 0.044715 * g * g);
  return g / (1 + exp(-slope * g)) * (fmax(-limit, fmin(u, limit)) + gate->offset);
}

/* The slack of the two sums is carried through the gate by trying their extremes. */
static estimate estimate_gate(const fp4_gate *gate, estimate x, estimate u) {
  if (isnan(x.value) || isnan(u.value))
    return (estimate){NAN, 0};
  estimate c = {gate_value(gate, x.value, u.value), 0};
  for (int x_side = -1; x_side <= 1; x_side++)
    for (int u_side = -1; u_side <= 1; u_side += 2)
      c.slack = fmax(c.slack, fabs(gate_value(gate, x.value + x_side * x.slack, u.value + u_side * u.slack) - c.value));
  c.slack += 0x1p-15 * fabs(c.value) + 1e-30 * fabs(x.value * u.value);
  return c;
}

/* ---- Comparing ---- */

static double allowance(fp4_type type, estimate want) {
  double size = fabs(want.value) + want.slack;
  if (type == FP4_F16)
    return want.slack + 0x1p-11 * size + 0x1p-25;
  return want.slack + (type == FP4_BF16 ? 0x1p-8 : 0x1p-24) * size + 1e-37;
}

static bool is_acceptable(fp4_type type, double got, estimate want) {
  if (isnan(want.value))
    return isnan(got);
  if (isinf(got))
    return (got > 0 ? want.value : -want.value) + want.slack >= (type == FP4_F16 ? 65520 : 0x1.FFp127);
  return fabs(got - want.value) <= allowance(type, want);
}

static void compare_patch(const verification *all, patch *part, const estimate *wanted) {
  const fp4_gemm_desc *gemm = &all->product->gemms[part->group];
  int64_t entry = all->test->op == OP_MOE ? 0 : part->entry;
  fp4_matrix result = select_entry(all->test, &gemm->c, gemm->m, gemm->n, entry, SIDE_RESULT);
  fp4_matrix expected = select_entry(all->test, &gemm->c, gemm->m, gemm->n, entry, SIDE_EXPECTED);
  for (int64_t at = 0; at < part->rows * part->columns; at++) {
    int64_t row = part->first_row + at / part->columns;
    int64_t column = part->first_column + at % part->columns;
    const uint8_t *element = fp4_data_at(&result, gemm->n, row, column);
    memcpy(fp4_data_at(&expected, gemm->n, row, column), element, (size_t)fp4_element_size(result.type));
    double got = fp4_load_float(result.type, element);
    if (!wanted || is_acceptable(result.type, got, wanted[at]) || part->wrong_count++)
      continue;
    part->row = row;
    part->column = column;
    part->got = got;
    part->want = wanted[at].value;
    part->allowed = allowance(result.type, wanted[at]);
  }
}

static void verify_patch(const verification *all, patch *part) {
  const fp4_gemm_desc *gemm = &all->product->gemms[part->group];
  estimate *wanted = all->product->falling_offsets ? NULL : estimate_linear(all, part, false);
  if (wanted && gemm->b2.type) {
    estimate *up = estimate_linear(all, part, true);
    for (int64_t at = 0; at < part->rows * part->columns; at++)
      wanted[at] = estimate_gate(&gemm->gate, wanted[at], up[at]);
    free(up);
  }
  compare_patch(all, part, wanted);
  free(wanted);
}

/* ---- Sharing out the patches ---- */

static void add_patch(verification *all, patch part) {
  if (all->count == all->capacity) {
    all->capacity = 2 * all->capacity + 16;
    patch *grown = realloc(all->patches, (size_t)all->capacity * sizeof *grown);
    if (!grown)
      die("no host memory for the patches");
    all->patches = grown;
  }
  all->patches[all->count++] = part;
  all->work += most_of(part.rows, 16) * part.columns * all->product->gemms[part.group].k;
}

static void add_rows(verification *all, int group, int64_t entry, int64_t first_row, int64_t end_row) {
  int64_t n = all->product->gemms[group].n;
  for (int64_t row = first_row; row < end_row; row += PATCH_ROWS)
    for (int64_t column = 0; column < n; column += PATCH_COLUMNS)
      add_patch(all, (patch){.group = group,
                             .entry = entry,
                             .first_row = row,
                             .rows = least_of(PATCH_ROWS, end_row - row),
                             .first_column = column,
                             .columns = least_of(PATCH_COLUMNS, n - column)});
}

static void add_patches(verification *all) {
  const product_case *product = all->product;
  const int32_t *offsets = locate(&all->test->memory, product->routing.offsets, SIDE_EXPECTED);
  int64_t entries = product->falling_offsets ? 1 : stack_size(all->test, product);
  for (int group = 0; group < product->count; group++)
    for (int64_t entry = 0; entry < entries; entry++) {
      int64_t m = product->gemms[group].m;
      if (offsets && !product->falling_offsets)
        add_rows(all, group, entry, clamp_to(offsets[entry], 0, m), clamp_to(offsets[entry + 1], 0, m));
      else
        add_rows(all, group, entry, 0, m);
    }
}

static void *take_patches(void *shared) {
  verification *all = shared;
  for (int64_t index = all->next++; index < all->count; index = all->next++)
    verify_patch(all, &all->patches[index]);
  return NULL;
}

static void verify_patches(verification *all) {
  pthread_t helpers[MAX_THREADS];
  int64_t wanted = least_of(least_of(sysconf(_SC_NPROCESSORS_ONLN) - 1, MAX_THREADS), all->work / WORK_PER_THREAD);
  int started = 0;
  while (started < wanted && pthread_create(&helpers[started], NULL, take_patches, all) == 0)
    started++;
  take_patches(all);
  while (started > 0)
    pthread_join(helpers[--started], NULL);
}

bool verify_product(trial *test, const product_case *product) {
  verification all = {.test = test, .product = product};
  add_patches(&all);
  if (!all.patches)
    return true;
  verify_patches(&all);
  long long wrong = 0;
  long long total = 0;
  const patch *first = NULL;
  for (int64_t i = 0; i < all.count; i++) {
    wrong += all.patches[i].wrong_count;
    total += all.patches[i].rows * all.patches[i].columns;
    if (!first && wrong)
      first = &all.patches[i];
  }
  if (first)
    snprintf(
        test->fault, FAULT_SIZE,
        "%lld of %lld wrong; first in group %d, %s %lld, at row %lld, column %lld: got %.9g, want %.9g within %.3g",
        wrong, total, first->group, test->op == OP_MOE ? "expert" : "batch entry", (long long)first->entry,
        (long long)first->row, (long long)first->column, first->got, first->want, first->allowed);
  free(all.patches);
  return wrong == 0;
}
