/* Whether a call's outputs share a byte with anything else that it touches. Views that only interleave do not. */
#ifndef FP4_OVERLAP_H
#define FP4_OVERLAP_H

#include "check.h"

/* `count` matrices of `rows` runs of `width` bytes. */
typedef struct fp4_region {
  uintptr_t start, end;
  int64_t width, rows, row_stride, count, batch_stride;
  const char *name, *field; /* "b" and ".scales" */
} fp4_region;

#define FP4_MAX_REGIONS 32 /* a layer has at most 30 */

/* All that a call touches. Add the outputs first, then call fp4_end_outputs. Views have their defaults filled in. */
typedef struct fp4_footprint {
  int count, output_count;
  fp4_region regions[FP4_MAX_REGIONS];
} fp4_footprint;

static inline void fp4_add_region(fp4_footprint *all, const char *name, const char *field, const void *start,
                                  int64_t width, int64_t rows, int64_t row_stride, int64_t count,
                                  int64_t batch_stride) {
  if (!start || !width || !rows)
    return;
  uintptr_t end = (uintptr_t)start + (uintptr_t)((count - 1) * batch_stride + (rows - 1) * row_stride + width);
  all->regions[all->count++] =
      (fp4_region){(uintptr_t)start, end, width, rows, row_stride, count, batch_stride, name, field};
}

static inline void fp4_add_bytes(fp4_footprint *all, const char *name, const void *start, size_t bytes) {
  fp4_add_region(all, name, "", start, bytes < FP4_MAX_SPAN ? (int64_t)bytes : FP4_MAX_SPAN, 1, 0, 1, 0);
}

static inline void fp4_add_words(fp4_footprint *all, const char *name, const void *start, int64_t count) {
  fp4_add_bytes(all, name, start, (size_t)count * 4);
}

static inline void fp4_add_bias(fp4_footprint *all, const char *name, const fp4_bias *bias, int64_t n, int64_t count) {
  fp4_add_region(all, name, ".data", bias->data, fp4_element_size(bias->type), n, bias->stride, count,
                 bias->batch_stride);
}

static inline void fp4_end_outputs(fp4_footprint *all) {
  all->output_count = all->count;
}

/* A view's data and scales. */
void fp4_add_values(fp4_footprint *all, const char *name, const fp4_matrix *view, int64_t rows, int64_t columns,
                    int64_t count);
/* Those, and its multipliers. */
void fp4_add_view(fp4_footprint *all, const char *name, const fp4_matrix *view, int64_t rows, int64_t columns,
                  int64_t count);
/* What a product reads besides a's values, the addend and the routing. `stack` counts batch entries or experts. */
void fp4_add_product_constants(fp4_footprint *all, const fp4_gemm_desc *gemm, int64_t a_rows, int64_t stack);

/* Whether two views of one size and type are the same bytes in the same order, as in a call that works in place. */
static inline bool fp4_is_same_view(const fp4_matrix *one, const fp4_matrix *other, int64_t rows, int64_t count) {
  return one->data == other->data && one->type == other->type && (rows == 1 || one->row_stride == other->row_stride) &&
         (count == 1 || one->batch_stride == other->batch_stride);
}

bool fp4_regions_meet(const fp4_region *one, const fp4_region *other);
fp4_status fp4_check_apart(const fp4_footprint *all, fp4_error *error);
/* Checks a whole job, whose workspace is still as the caller gave it. */
fp4_status fp4_check_job_apart(const fp4_job *job, fp4_error *error);

#endif
