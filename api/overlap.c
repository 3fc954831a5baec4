#include "overlap.h"

/* ---- Two regions ----
 * They share a byte if some choice of a matrix and a row in each brings two runs together. With one region's indices
 * counted backwards, that asks whether a sum of at most four terms, each a multiple of a stride, can fall in a range.
 */

/* No real view takes so many steps. Past them, nothing is proven. */
#define MAX_STEPS 65536

typedef struct term {
  int64_t stride, most;
} term;

typedef struct search {
  term terms[4]; /* by falling stride */
  int count, steps;
} search;

static void add_term(search *sum, int64_t stride, int64_t count) {
  if (stride == 0 || count == 1)
    return;
  for (int i = 0; i < sum->count; i++)
    if (sum->terms[i].stride == stride) {
      sum->terms[i].most += count - 1;
      return;
    }
  int at = sum->count++;
  for (; at > 0 && sum->terms[at - 1].stride < stride; at--)
    sum->terms[at] = sum->terms[at - 1];
  sum->terms[at] = (term){stride, count - 1};
}

static int64_t common_divisor(int64_t one, int64_t other) {
  while (other) {
    int64_t rest = one % other;
    one = other;
    other = rest;
  }
  return one;
}

/* Whether the terms from `first` on can add up to something from `low` to `high`, which is not negative. */
// NOLINTNEXTLINE(misc-no-recursion): one level for each term
static bool can_reach(search *sum, int first, int64_t low, int64_t high) {
  if (low <= 0 || first == sum->count)
    return low <= 0;
  term own = sum->terms[first];
  int64_t rest = 0;
  int64_t divisor = own.stride;
  for (int i = first + 1; i < sum->count; i++) {
    rest += sum->terms[i].stride * sum->terms[i].most;
    divisor = common_divisor(divisor, sum->terms[i].stride);
  }
  if (high / divisor * divisor < low)
    return false;
  for (int64_t times = low > rest ? fp4_ceil_div(low - rest, own.stride) : 0;
       times <= own.most && times * own.stride <= high && sum->steps++ < MAX_STEPS; times++)
    if (can_reach(sum, first + 1, low - times * own.stride, high - times * own.stride))
      return true;
  return false;
}

static bool spans_meet(const fp4_region *one, const fp4_region *other) {
  return one->start < other->end && other->start < one->end;
}

bool fp4_regions_meet(const fp4_region *one, const fp4_region *other) {
  if (!spans_meet(one, other))
    return false;
  search sum = {0};
  add_term(&sum, one->batch_stride, one->count);
  add_term(&sum, one->row_stride, one->rows);
  add_term(&sum, other->batch_stride, other->count);
  add_term(&sum, other->row_stride, other->rows);
  int64_t distance = (int64_t)(other->end - 1 - one->start);
  return can_reach(&sum, 0, distance - (one->width - 1) - (other->width - 1), distance);
}

fp4_status fp4_check_apart(const fp4_footprint *all, fp4_error *error) {
  const fp4_region *end = all->regions + all->count;
  for (const fp4_region *output = all->regions; output < all->regions + all->output_count; output++)
    for (const fp4_region *other = output + 1; other < end; other++)
      FP4_REQUIRE(!spans_meet(output, other) || !fp4_regions_meet(output, other),
                  "%s%s overlaps %s%s; what a call writes may overlap nothing else that it uses", output->name,
                  output->field, other->name, other->field);
  return FP4_OK;
}

/* ---- Views ---- */

void fp4_add_values(fp4_footprint *all, const char *name, const fp4_matrix *view, int64_t rows, int64_t columns,
                    int64_t count) {
  int64_t width = fp4_row_size(view->type, columns);
  fp4_add_region(all, name, ".data", view->data, width, rows, view->row_stride ? view->row_stride : width, count,
                 view->batch_stride);
  if (!view->scales)
    return;
  width = fp4_padded_blocks(view->scale_layout, fp4_block_count(view->type, columns));
  fp4_add_region(all, name, ".scales", view->scales, width, fp4_padded_rows(view->scale_layout, rows),
                 view->scale_row_stride ? view->scale_row_stride : width, count, view->scale_batch_stride);
}

void fp4_add_view(fp4_footprint *all, const char *name, const fp4_matrix *view, int64_t rows, int64_t columns,
                  int64_t count) {
  fp4_add_values(all, name, view, rows, columns, count);
  fp4_add_region(all, name, ".global_ptr", view->global_ptr, 4, 1, 0, count, view->global_stride);
  fp4_add_region(all, name, ".row_globals", view->row_globals, 4, rows, view->row_global_stride, count,
                 view->row_global_batch_stride);
}

/* ---- Products ---- */

void fp4_add_product_constants(fp4_footprint *all, const fp4_gemm_desc *gemm, int64_t a_rows, int64_t stack) {
  const fp4_matrix *a = &gemm->a;
  fp4_add_region(all, "a", ".global_ptr", a->global_ptr, 4, 1, 0, stack, a->global_stride);
  fp4_add_region(all, "a", ".row_globals", a->row_globals, 4, a_rows, a->row_global_stride, gemm->batch,
                 a->row_global_batch_stride);
  fp4_add_view(all, "b", &gemm->b, gemm->n, gemm->k, stack);
  if (gemm->b2.data)
    fp4_add_view(all, "b2", &gemm->b2, gemm->n, gemm->k, stack);
  fp4_add_bias(all, "bias", &gemm->bias, gemm->n, stack);
  fp4_add_bias(all, "bias2", &gemm->bias2, gemm->n, stack);
  fp4_add_bytes(all, "norm.weight", gemm->norm.weight, (size_t)(gemm->k * fp4_element_size(gemm->norm.type)));
}

/* c comes first. */
static void trace_product(fp4_footprint *all, const fp4_job *job, const fp4_gemm_desc *gemm) {
  all->count = 0;
  fp4_add_values(all, "c", &gemm->c, gemm->m, gemm->n, gemm->batch);
  fp4_add_bytes(all, "workspace", job->gemm.workspace, job->gemm.workspace_size);
  fp4_end_outputs(all);
  bool moe = job->kind == FP4_JOB_MOE;
  int64_t a_rows = moe ? job->routing.a_rows : gemm->m;
  fp4_add_values(all, "a", &gemm->a, a_rows, gemm->k, gemm->batch);
  fp4_add_product_constants(all, gemm, a_rows, moe ? job->routing.experts : gemm->batch);
  if (gemm->addend.data && !fp4_is_same_view(&gemm->addend, &gemm->c, gemm->m, gemm->batch))
    fp4_add_values(all, "addend", &gemm->addend, gemm->m, gemm->n, gemm->batch);
}

/* ---- Groups: the outputs of some are sorted, and all that any group touches is looked up among them ---- */

#define SORTED_GROUPS 128

typedef struct output {
  fp4_region region;
  uintptr_t reach; /* the highest end, of this one and those before it */
  int64_t group;
} output;

static const fp4_gemm_desc *group_of(const fp4_job *job, int64_t index, fp4_gemm_desc *storage) {
  if (index < FP4_KEPT_GROUPS)
    return &job->first_groups[index];
  fp4_job_group(job, index, storage);
  return storage;
}

static int sort_outputs(const fp4_job *job, int64_t first, output *sorted, fp4_footprint *scratch) {
  int count = 0;
  for (int64_t index = first; index < job->group_count && index < first + SORTED_GROUPS; index++) {
    fp4_gemm_desc storage;
    const fp4_gemm_desc *group = group_of(job, index, &storage);
    scratch->count = 0;
    fp4_add_values(scratch, "c", &group->c, group->m, group->n, 1);
    if (scratch->count == 0)
      continue;
    int at = count++;
    for (; at > 0 && sorted[at - 1].region.start > scratch->regions->start; at--)
      sorted[at] = sorted[at - 1];
    sorted[at] = (output){*scratch->regions, scratch->regions->end, index};
  }
  for (int i = 1; i < count; i++)
    if (sorted[i].reach < sorted[i - 1].reach)
      sorted[i].reach = sorted[i - 1].reach;
  return count;
}

/* `own` is the one output that the region may meet: itself. */
static const output *find_overlap(const output *sorted, int count, const fp4_region *region, int64_t own) {
  if (region->end <= sorted->region.start || region->start >= sorted[count - 1].reach)
    return NULL;
  int last = 0; /* that starts before the region ends */
  for (int left = count; left > 1; left -= left / 2)
    last += sorted[last + left / 2].region.start < region->end ? left / 2 : 0;
  for (; last >= 0 && sorted[last].reach > region->start; last--)
    if (sorted[last].group != own && fp4_regions_meet(&sorted[last].region, region))
      return &sorted[last];
  return NULL;
}

static fp4_status check_group(const fp4_footprint *all, int64_t index, const output *sorted, int count,
                              fp4_error *error) {
  for (int i = 0; i < all->count; i++) {
    const fp4_region *region = &all->regions[i];
    const output *found = find_overlap(sorted, count, region, i == 0 ? index : -1);
    if (found && i > 0 && i < all->output_count)
      return fp4_fail(error, FP4_ERROR_ARGUMENT, "groups[%lld].c.data overlaps workspace", (long long)found->group);
    FP4_REQUIRE(!found, "groups[%lld].c.data overlaps groups[%lld].%s%s", (long long)found->group, (long long)index,
                region->name, region->field);
    FP4_REQUIRE(i < 2 || all->output_count < 2 || !spans_meet(&all->regions[1], region) ||
                    !fp4_regions_meet(&all->regions[1], region),
                "workspace overlaps groups[%lld].%s%s", (long long)index, region->name, region->field);
  }
  return FP4_OK;
}

__attribute__((noinline)) static fp4_status check_groups(const fp4_job *job, fp4_footprint *all, fp4_error *error) {
  for (int64_t first = 0; first < job->group_count; first += SORTED_GROUPS) {
    output sorted[SORTED_GROUPS];
    int count = sort_outputs(job, first, sorted, all);
    for (int64_t index = 0; count > 0 && index < job->group_count; index++) {
      fp4_gemm_desc storage;
      const fp4_gemm_desc *group = group_of(job, index, &storage);
      if (group->m == 0)
        continue;
      trace_product(all, job, group);
      FP4_CHECK(check_group(all, index, sorted, count, error));
    }
  }
  return FP4_OK;
}

fp4_status fp4_check_job_apart(const fp4_job *job, fp4_error *error) {
  fp4_footprint all;
  if (job->kind == FP4_JOB_GROUPED)
    return check_groups(job, &all, error);
  trace_product(&all, job, &job->gemm);
  if (job->kind == FP4_JOB_MOE) {
    fp4_add_words(&all, "routing.offsets", job->routing.offsets, job->routing.experts + 1);
    fp4_add_words(&all, "routing.row_index", job->routing.row_index, job->gemm.m);
  }
  return fp4_check_apart(&all, error);
}
