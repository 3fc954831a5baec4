/* Products. Each back end may be off by the documented accuracy, so two may differ by twice that. */
#include "verify.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define POISON 0xFF
#define F16_OVERFLOW 65520
#define LARGEST_FLUSHED_TERM 0x1p-123 /* a weight below float32's normal range, times an activation below 8 */
#define STEEPEST_GATE 1.2             /* no gate function's slope is above it */

verifier verifier_open(device *on, int64_t parts, int64_t rows, int64_t columns) {
  fp4_device_desc cpu = device_named("cpu");
  return (verifier){on, device_open(&cpu), parts, rows, columns};
}

void verifier_close(verifier *with) {
  device_close(with->cpu);
}

sample spread_sample(int64_t length, int64_t most) {
  sample chosen = {.count = smaller(length, most)};
  chosen.at = allocate((size_t)chosen.count, sizeof *chosen.at);
  uint64_t random = (uint64_t)length;
  for (int64_t i = 1; i < chosen.count; i++) {
    int64_t first = i * length / chosen.count;
    chosen.at[i] =
        i + 1 == chosen.count ? length - 1 : first + random_below(&random, (i + 1) * length / chosen.count - first);
  }
  return chosen;
}

void poison(device *on, const void *memory, size_t bytes) {
  void *marks = memset(allocate(bytes, 1), POISON, bytes);
  device_write(on, memory, marks, bytes);
  free(marks);
}

void count_wrong(verdict *result, const char *format, ...) {
  if (result->wrong++)
    return;
  va_list values;
  va_start(values, format);
  vsnprintf(result->first, sizeof result->first, format, values);
  va_end(values);
}

/* Rows that meet one weight matrix: a group's, an expert's or a batch entry's. */
typedef struct part {
  const product *call;
  const fp4_gemm_desc *gemm;
  int64_t number, entry, first_row, row_count;
} part;

static part part_of(const product *call, const int32_t *offsets, int64_t number) {
  if (offsets)
    return (part){call, call->gemms, number, number, offsets[number], offsets[number + 1] - offsets[number]};
  if (call->kind == PRODUCT_GROUPED)
    return (part){call, &call->gemms[number], number, 0, 0, call->gemms[number].m};
  return (part){call, call->gemms, number, number, 0, call->gemms->m};
}

/* Lists the parts that have rows. */
static part *list_parts(const verifier *with, const product *call, int64_t *count) {
  bool is_moe = call->kind == PRODUCT_MOE;
  int64_t all = is_moe ? call->routing.experts : larger(call->count, call->gemms->batch);
  int32_t *offsets = is_moe ? host_copy_of(with->on, call->routing.offsets, (size_t)(all + 1) * sizeof *offsets) : NULL;
  part *parts = allocate((size_t)all, sizeof *parts);
  *count = 0;
  for (int64_t number = 0; number < all; number++) {
    part next = part_of(call, offsets, number);
    if (next.row_count > 0 && next.first_row >= 0 && next.first_row + next.row_count <= next.gemm->m)
      parts[(*count)++] = next;
  }
  free(offsets);
  return parts;
}

static source output_of(const part *piece) {
  return (source){&piece->gemm->c, piece->call->kind == PRODUCT_MOE ? 0 : piece->entry, piece->gemm->m, piece->gemm->n};
}

typedef void part_visitor(const verifier *with, const part *piece, sample rows, verdict *result);

static void visit_parts(const verifier *with, const product *call, part_visitor *visit, verdict *result) {
  int64_t count;
  part *parts = list_parts(with, call, &count);
  sample chosen = spread_sample(count, with->parts);
  for (int64_t i = 0; i < chosen.count; i++) {
    const part *piece = &parts[chosen.at[i]];
    sample rows = spread_sample(piece->row_count, with->rows);
    for (int64_t j = 0; j < rows.count; j++)
      rows.at[j] += piece->first_row;
    visit(with, piece, rows, result);
    free(rows.at);
  }
  free(chosen.at);
  free(parts);
}

static void poison_part(const verifier *with, const part *piece, sample rows, verdict *unused) {
  (void)unused;
  source c = output_of(piece);
  for (int64_t i = 0; i < rows.count; i++)
    poison(with->on, row_address(&c, rows.at[i]), fp4_data_size(c.stack->type, 1, c.columns));
}

void poison_product(const verifier *with, const product *call) {
  visit_parts(with, call, poison_part, NULL);
}

static fp4_matrix gather_activations(const verifier *with, const part *piece, sample rows) {
  const fp4_routing *routing = &piece->call->routing;
  source a = output_of(piece);
  a.stack = &piece->gemm->a;
  a.columns = piece->gemm->k;
  sample read = {allocate((size_t)rows.count, sizeof *read.at), rows.count};
  for (int64_t i = 0; i < rows.count; i++) {
    int32_t row = (int32_t)rows.at[i];
    if (routing->row_index)
      device_read(with->on, &row, routing->row_index + row, sizeof row);
    read.at[i] = routing->row_index ? larger(smaller(row, routing->a_rows - 1), 0) : row; /* verify_route judges it */
  }
  fp4_matrix gathered = gather_rows(with->on, with->cpu, &a, read);
  free(read.at);
  return gathered;
}

static fp4_bias gather_bias(const verifier *with, const part *piece, const fp4_bias *bias, sample columns) {
  if (!bias->data)
    return (fp4_bias){0};
  fp4_matrix column = {.type = bias->type, .data = bias->data, .row_stride = bias->stride};
  source from = {&column, piece->call->kind == PRODUCT_MOE ? piece->entry : 0, piece->gemm->n, 1};
  return (fp4_bias){.data = gather_rows(with->on, with->cpu, &from, columns).data, .type = bias->type};
}

/* The sampled rows and columns as a small problem of their own, on the host. */
static fp4_gemm_desc gather_problem(const verifier *with, const part *piece, sample rows, sample columns) {
  const fp4_gemm_desc *gemm = piece->gemm;
  fp4_gemm_desc small = {FP4_INIT(small), .m = rows.count,    .n = columns.count,
                         .k = gemm->k,    .gate = gemm->gate, .quantize = gemm->quantize};
  small.flags = gemm->flags & FP4_ALLOW_8_BITS;
  small.a = gather_activations(with, piece, rows);
  small.norm = gemm->norm;
  if (gemm->norm.weight)
    small.norm.weight = host_copy_of(with->on, gemm->norm.weight, fp4_data_size(gemm->norm.type, 1, gemm->k));
  small.b = gather_rows(with->on, with->cpu, &(source){&gemm->b, piece->entry, gemm->n, gemm->k}, columns);
  if (gemm->b2.data)
    small.b2 = gather_rows(with->on, with->cpu, &(source){&gemm->b2, piece->entry, gemm->n, gemm->k}, columns);
  small.bias = gather_bias(with, piece, &gemm->bias, columns);
  small.bias2 = gather_bias(with, piece, &gemm->bias2, columns);
  return small;
}

static void free_problem(const fp4_gemm_desc *small) {
  free_gathered(&small->a);
  free_gathered(&small->b);
  free_gathered(&small->b2);
  free((void *)small->norm.weight);
  free((void *)small->bias.data);
  free((void *)small->bias2.data);
}

static float *compute(device *cpu, fp4_gemm_desc gemm) {
  float *values = allocate((size_t)(gemm.m * gemm.n), sizeof *values);
  gemm.c = (fp4_matrix){.type = FP4_F32, .data = values};
  fp4_plan plan = {FP4_INIT(plan)};
  require(cpu, fp4_gemm_plan(cpu->handle, &gemm, &plan, &cpu->error));
  gemm.workspace = allocate(plan.workspace_size, 1);
  gemm.workspace_size = plan.workspace_size;
  require(cpu, fp4_gemm(cpu->handle, &gemm, NULL, &cpu->error));
  free(gemm.workspace);
  return values;
}

/* `gemm` without its gate: the product with b or with b2. */
static fp4_gemm_desc one_side(const fp4_gemm_desc *gemm, int side, bool with_bias) {
  fp4_gemm_desc plain = {FP4_INIT(plain),
                         .m = gemm->m,
                         .n = gemm->n,
                         .k = gemm->k,
                         .a = gemm->a,
                         .b = side ? gemm->b2 : gemm->b,
                         .quantize = gemm->quantize,
                         .norm = gemm->norm};
  if (with_bias)
    plain.bias = side ? gemm->bias2 : gemm->bias;
  return plain;
}

static void clear_signs(const fp4_matrix *gathered, int64_t rows, int64_t columns) {
  uint32_t *values = (uint32_t *)gathered->data;
  size_t count = values ? fp4_data_size(gathered->type, rows, columns) / sizeof *values : 0;
  uint32_t float_mask = gathered->type == FP4_F32 ? 0x7FFFFFFF : 0x7FFF7FFF;
  if (is_fp8(gathered->type))
    float_mask = 0x7F7F7F7F;
  uint32_t mask = is_fp4(gathered->type) ? 0x77777777 : float_mask;
  for (size_t i = 0; i < count; i++)
    values[i] &= mask;
}

/* Per value of the small problem: the result, each side's sum, and the sum of its terms' magnitudes. */
typedef struct reference {
  int sides;
  float *result, *sums[2], *magnitudes[2];
} reference;

/* Spoils the small problem's signs. */
static reference compute_reference(device *cpu, const fp4_gemm_desc *small) {
  reference made = {.sides = small->b2.data ? 2 : 1};
  for (int side = 0; side < made.sides; side++)
    made.sums[side] = compute(cpu, one_side(small, side, true));
  made.result = made.sides == 2 ? compute(cpu, *small) : made.sums[0];
  clear_signs(&small->a, small->m, small->k);
  clear_signs(&(fp4_matrix){.type = small->norm.type, .data = small->norm.weight}, 1, small->k);
  clear_signs(&small->b, small->n, small->k);
  clear_signs(&small->b2, small->n, small->k);
  for (int side = 0; side < made.sides; side++)
    made.magnitudes[side] = compute(cpu, one_side(small, side, false));
  return made;
}

static void free_reference(const reference *made) {
  for (int side = 0; side < made->sides; side++) {
    free(made->sums[side]);
    free(made->magnitudes[side]);
  }
  if (made->sides == 2)
    free(made->result);
}

/* F32 and normed rows may be rounded to 16 bits, which may also change an FP4 code, and under the flag any to 8. Such
 * errors are independent, so their share of the terms' magnitudes falls with the root of k. */
static double rounding_share(const fp4_gemm_desc *small) {
  double share = small->flags & FP4_ALLOW_8_BITS ? 0.5 : 0;
  if (small->a.type == FP4_F32 || small->norm.weight)
    share += small->quantize ? 1 : 0x1p-5;
  return share / sqrt((double)small->k);
}

static double sum_slack(const fp4_gemm_desc *small, const reference *made, int side, int64_t index) {
  const fp4_bias *bias = side ? &small->bias2 : &small->bias;
  double shift = bias->data ? value_at(bias->type, bias->data, index % small->n) : 0;
  double flushed = (double)small->k * LARGEST_FLUSHED_TERM;
  return flushed +
         2 * (0x1p-14 * fabs(made->sums[side][index] - shift) +
              (0x1p-17 + rounding_share(small) / 2) * fabsf(made->magnitudes[side][index]) + 0x1p-22 * fabs(shift));
}

static double slack_of(const fp4_gemm_desc *small, const reference *made, int64_t index) {
  double x_slack = sum_slack(small, made, 0, index);
  if (made->sides == 1)
    return x_slack;
  double limit = small->gate.limit > 0 ? small->gate.limit : INFINITY;
  double u_slack = sum_slack(small, made, 1, index);
  double g = fabs(fmin(made->sums[0][index], limit));
  double u = fabs(fmax(fmin(made->sums[1][index], limit), -limit) + small->gate.offset);
  return STEEPEST_GATE * x_slack * (u + u_slack) + g * u_slack + 0x1p-14 * fabsf(made->result[index]);
}

static bool close_enough(fp4_type type, double got, double want, double slack) {
  static const double half_ulp[] = {[FP4_F16] = 0x1p-11, [FP4_BF16] = 0x1p-8, [FP4_F32] = 0x1p-24};
  if (isnan(want) || got == want)
    return isnan(want) == isnan(got);
  if (isinf(got))
    return type == FP4_F16 && got * want > 0 && fabs(want) + slack >= F16_OVERFLOW;
  return fabs(got - want) <= slack + half_ulp[type] * (fabs(want) + slack) + (type == FP4_F16 ? 0x1p-25 : 1e-37);
}

static void check_written(const part *piece, const fp4_matrix *got, sample rows, verdict *result) {
  static const uint8_t mark[] = {POISON, POISON, POISON, POISON};
  size_t size = fp4_data_size(got->type, 1, 1);
  int64_t n = piece->gemm->n;
  for (int64_t i = 0; i < rows.count * n; i++)
    if (memcmp((const char *)got->data + (size_t)i * size, mark, size) == 0)
      count_wrong(result, "part %" PRId64 ", row %" PRId64 ", column %" PRId64 " was not written", piece->number,
                  rows.at[i / n], i % n);
}

static void verify_part(const verifier *with, const part *piece, sample rows, verdict *result) {
  source c = output_of(piece);
  sample columns = spread_sample(c.columns, with->columns);
  fp4_matrix got = gather_rows(with->on, with->cpu, &c, rows);
  fp4_gemm_desc small = gather_problem(with, piece, rows, columns);
  reference made = compute_reference(with->cpu, &small);
  fp4_matrix addend = {0};
  if (piece->gemm->addend.data)
    addend = gather_rows(with->on, with->cpu, &(source){&piece->gemm->addend, c.entry, c.rows, c.columns}, rows);
  for (int64_t i = 0; i < small.m * small.n; i++) {
    int64_t column = columns.at[i % small.n];
    int64_t at = i / small.n * c.columns + column;
    double value = value_at(got.type, got.data, at);
    double added = addend.data ? value_at(addend.type, addend.data, at) : 0;
    if (!close_enough(got.type, value, made.result[i] + added, slack_of(&small, &made, i) + 0x1p-22 * fabs(added)))
      count_wrong(result, "part %" PRId64 ", row %" PRId64 ", column %" PRId64 " is %.7g, not %.7g", piece->number,
                  rows.at[i / small.n], column, value, made.result[i] + added);
  }
  result->checked += small.m * small.n;
  if (!result->wrong)
    check_written(piece, &got, rows, result);
  free_reference(&made);
  free_problem(&small);
  free_gathered(&addend);
  free_gathered(&got);
  free(columns.at);
}

void verify_product(const verifier *with, const product *call, verdict *result) {
  visit_parts(with, call, verify_part, result);
}
