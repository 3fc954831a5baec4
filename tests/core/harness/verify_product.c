/* Holds a product's results to the accuracy rule of docs/formats.md.
 *
 * The output is cut into patches, which threads share. For each, the C back end multiplies dense copies of the operands
 * twice: as they are, and without their signs, which gives the sum of magnitudes that the rule needs. Batches, groups,
 * routing, multipliers, biases, the gate and the addend are applied here, so that the C back end's own are checked too.
 */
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

/* ---- Dense copies ---- */

static fp4_matrix dense_matrix(fp4_type type, int64_t rows, int64_t columns) {
  fp4_matrix dense = {.type = type, .data = allocate(fp4_data_size(type, rows, columns))};
  if (fp4_has_scales(type))
    dense.scales = allocate(fp4_scale_size(type, FP4_LINEAR, rows, columns));
  fp4_complete_matrix(&dense, rows, columns);
  return dense;
}

static void free_dense(const fp4_matrix *dense) {
  free((void *)dense->data);
  free((void *)dense->scales);
}

static void copy_row(const fp4_matrix *from, int64_t from_row, const fp4_matrix *to, int64_t to_row, int64_t columns) {
  int64_t length = fp4_has_scales(from->type) ? fp4_block_length(from->type) : columns;
  for (int64_t block = 0; block < columns / length; block++) {
    memcpy(fp4_data_at(to, columns, to_row, block * length), fp4_data_at(from, columns, from_row, block * length),
           (size_t)fp4_row_size(from->type, length));
    if (from->scales)
      *fp4_scale_at(to, columns, to_row, block) = *fp4_scale_at(from, columns, from_row, block);
  }
}

fp4_matrix gather_rows(const fp4_matrix *from, int64_t from_rows, int64_t columns, const int32_t *row_index,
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
  uint32_t *words = (uint32_t *)dense->data;
  uint32_t float_mask = dense->type == FP4_F32 ? 0x7FFFFFFF : 0x7FFF7FFF;
  if (fp4_is_fp8(dense->type))
    float_mask = 0x7F7F7F7F;
  for (int64_t i = 0; i < dense->batch_stride / 4; i++)
    words[i] &= fp4_is_packed(dense->type) ? 0x77777777 : float_mask;
}

/* ---- What a patch should hold ---- */

static double row_global(const fp4_matrix *matrix, int64_t row) {
  return matrix->row_globals ? matrix->row_globals[row * matrix->row_global_stride / 4] : 1;
}

static double whole_global(const fp4_matrix *matrix, int64_t expert) {
  return (double)matrix->global * (matrix->global_ptr ? matrix->global_ptr[expert * matrix->global_stride / 4] : 1);
}

static void multiply_dense(const trial *test, fp4_gemm_desc *dense, void *sums) {
  dense->c = (fp4_matrix){.type = FP4_F32, .data = sums};
  MUST(fp4_gemm(test->cpu, dense, NULL, &error));
}

/* How much of the terms' magnitudes a sum may be off by. */
static double share_of_magnitudes(const product_case *product, const fp4_gemm_desc *gemm) {
  if (product->input.is_exact || (gemm->a.type != FP4_F32 && !gemm->norm.type))
    return 0x1p-17;
  return 0x1p-17 + (gemm->a.type == FP4_F16 ? 0x1p-11 : 0x1p-8);
}

static estimate *estimate_linear(const verification *all, const patch *part, bool second) {
  const trial *test = all->test;
  const fp4_gemm_desc *gemm = &all->product->gemms[part->group];
  int64_t expert = test->op == OP_MOE ? part->entry : 0;
  int64_t a_rows = activation_rows(all->product, gemm);
  fp4_matrix a = select_entry(test, &gemm->a, a_rows, gemm->k, part->entry - expert, SIDE_EXPECTED);
  fp4_matrix b = select_entry(test, second ? &gemm->b2 : &gemm->b, gemm->n, gemm->k, part->entry, SIDE_EXPECTED);
  const int32_t *row_index = locate(&test->memory, all->product->routing.row_index, SIDE_EXPECTED);
  bool divides = gemm->quantize == FP4_QUANTIZE_NVFP4;

  fp4_gemm_desc dense = {
      FP4_INIT(dense),   .m = part->rows, .n = part->columns, .k = gemm->k, .quantize = gemm->quantize,
      .norm = gemm->norm};
  fp4_matrix norm = {.type = gemm->norm.type, .data = locate(&test->memory, gemm->norm.weight, SIDE_EXPECTED)};
  if (norm.data)
    norm = gather_rows(&norm, 1, gemm->k, NULL, 0, 1);
  dense.norm.weight = norm.data;
  dense.a = gather_rows(&a, a_rows, gemm->k, row_index, part->first_row, part->rows);
  dense.a.global = divides ? input_scale(test, &gemm->a, part->entry) : 1;
  dense.b = gather_rows(&b, gemm->n, gemm->k, NULL, part->first_column, part->columns);
  float *sums = allocate((size_t)(dense.m * dense.n) * sizeof *sums);
  float *magnitudes = allocate((size_t)(dense.m * dense.n) * sizeof *magnitudes);
  if (rounds_to_8_bits(all->product->kernel)) {
    multiply_in_8_bits(all->product->kernel, &dense, sums, magnitudes);
  } else {
    multiply_dense(test, &dense, sums);
    drop_signs(&dense.a);
    drop_signs(&dense.b);
    drop_signs(&norm);
    multiply_dense(test, &dense, magnitudes);
  }

  double globals = (divides ? 1 : whole_global(&a, expert)) * whole_global(&b, 0);
  double share = share_of_magnitudes(all->product, gemm);
  estimate *estimates = allocate((size_t)(part->rows * part->columns) * sizeof *estimates);
  for (int64_t at = 0; at < part->rows * part->columns; at++) {
    int64_t row = part->first_row + at / part->columns;
    int64_t source = row_index ? row_index[row] : row;
    int64_t column = part->first_column + at % part->columns;
    double multiplier =
        globals * (source >= 0 && source < a_rows ? row_global(&a, source) : 1) * row_global(&b, column);
    double shift = bias_value(test, second ? &gemm->bias2 : &gemm->bias, gemm->n, part->entry, column);
    double sum = sums[at] * multiplier;
    estimates[at].value = sum + shift;
    estimates[at].slack = 0x1p-14 * fabs(sum) + share * fabs(magnitudes[at] * multiplier) + 0x1p-22 * fabs(shift);
  }
  free(sums);
  free(magnitudes);
  free_dense(&dense.a);
  free_dense(&dense.b);
  free_dense(&norm);
  return estimates;
}

/* `u` counts only where there is a b2. */
static double gate_value(const fp4_gemm_desc *gemm, double x, double u) {
  const fp4_gate *gate = &gemm->gate;
  double limit = gate->limit != 0 ? gate->limit : INFINITY;
  double up_limit = gate->up_limit != 0 ? gate->up_limit : limit;
  double g = fmin(x, limit);
  double slope = gate->alpha != 0 ? gate->alpha : 1;
  double up = gemm->b2.type ? fmax(-limit, fmin(u, limit)) + gate->offset : 1;
  switch (gate->activation) {
  case FP4_GELU_TANH: return g / (1 + exp(-sqrt(8 / acos(-1)) * (g + 0.044715 * g * g * g))) * up;
  case FP4_RELU2: return pow(fmax(g, 0), 2) * up;
  case FP4_SILU_THEN_LIMIT: return fmin(x / (1 + exp(-slope * x)), limit) * up;
  case FP4_SITU: return limit * tanh(x / limit) / (1 + exp(-x)) * (gemm->b2.type ? up_limit * tanh(u / up_limit) : 1);
  default: return g / (1 + exp(-slope * g)) * up;
  }
}

/* The slack of the two sums is carried through the gate by trying their extremes. */
static estimate estimate_gate(const fp4_gemm_desc *gemm, estimate x, estimate u) {
  if (isnan(x.value) || isnan(u.value))
    return (estimate){NAN, 0};
  estimate c = {gate_value(gemm, x.value, u.value), 0};
  for (int x_side = -1; x_side <= 1; x_side++)
    for (int u_side = -1; u_side <= 1; u_side += 2)
      c.slack = fmax(c.slack, fabs(gate_value(gemm, x.value + x_side * x.slack, u.value + u_side * u.slack) - c.value));
  c.slack += (gemm->gate.activation == FP4_SITU ? 0x1p-9 : 0x1p-15) * fabs(c.value) + 1e-30 * fabs(x.value * u.value);
  return c;
}

static void add_addend(const verification *all, const patch *part, estimate *wanted) {
  const fp4_gemm_desc *gemm = &all->product->gemms[part->group];
  int64_t entry = all->test->op == OP_MOE ? 0 : part->entry;
  fp4_matrix addend = select_entry(all->test, &gemm->addend, gemm->m, gemm->n, entry, SIDE_EXPECTED);
  for (int64_t at = 0; at < part->rows * part->columns; at++) {
    double added = fp4_load_float(addend.type, fp4_data_at(&addend, gemm->n, part->first_row + at / part->columns,
                                                           part->first_column + at % part->columns));
    wanted[at].slack += 0x1p-22 * (fabs(wanted[at].value) + fabs(added));
    wanted[at].value += added;
  }
}

/* ---- Comparing ---- */

double allowance(fp4_type type, estimate want) {
  double size = fabs(want.value) + want.slack;
  if (type == FP4_F16)
    return want.slack + 0x1p-11 * size + 0x1p-25;
  return want.slack + (type == FP4_BF16 ? 0x1p-8 : 0x1p-24) * size + 1e-37;
}

bool is_acceptable(fp4_type type, double got, estimate want) {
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
  if (wanted && (gemm->b2.type || gemm->flags & FP4_ACTIVATE)) {
    estimate *up = gemm->b2.type ? estimate_linear(all, part, true) : NULL;
    for (int64_t at = 0; at < part->rows * part->columns; at++)
      wanted[at] = estimate_gate(gemm, wanted[at], up ? up[at] : (estimate){1, 0});
    free(up);
  }
  if (wanted && gemm->addend.data)
    add_addend(all, part, wanted);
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
