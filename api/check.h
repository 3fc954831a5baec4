/* The argument checks that the calls share. */
#ifndef FP4_CHECK_H
#define FP4_CHECK_H

#include "layouts.h"

#define FP4_MAX_DIMENSION INT32_MAX
/* No operand spans more bytes, so a back end's address arithmetic cannot overflow 64 bits. */
#define FP4_MAX_SPAN ((int64_t)1 << 48)

#define FP4_CHECK(call)                                                                                                \
  do {                                                                                                                 \
    fp4_status checked_status = (call);                                                                                \
    if (checked_status != FP4_OK)                                                                                      \
      return checked_status;                                                                                           \
  } while (0)

/* Returns FP4_ERROR_ARGUMENT from a function with an `error` parameter, with the sentence given, unless `holds`. */
#define FP4_REQUIRE(holds, ...)                                                                                        \
  do {                                                                                                                 \
    if (__builtin_expect(!(holds), 0)) {                                                                               \
      fp4_fail(error, FP4_ERROR_ARGUMENT, __VA_ARGS__);                                                                \
      return FP4_ERROR_ARGUMENT;                                                                                       \
    }                                                                                                                  \
  } while (0)

/* ---- Descriptors of any release ---- */

/* Copies the caller's descriptor into this release's, of `size` bytes. */
fp4_status fp4_read_descriptor(const char *name, const void *theirs, void *ours, size_t size, fp4_error *error);
/* The same, for one that has passed fp4_read_descriptor before. */
void fp4_copy_descriptor(const void *theirs, void *ours, size_t size);
/* For a structure that a call fills: check it first, and write it last. */
fp4_status fp4_check_descriptor_size(const char *name, const void *theirs, fp4_error *error);
void fp4_write_descriptor(void *theirs, const void *ours, size_t size);

/* ---- Fields ---- */

const char *fp4_type_label(fp4_type type);
fp4_status fp4_check_device(const fp4_device *device, fp4_error *error);

static inline fp4_status fp4_check_range(const char *name, int64_t value, int64_t least, int64_t most,
                                         fp4_error *error) {
  FP4_REQUIRE(value >= least && value <= most, "%s is %lld; it must be from %lld to %lld", name, (long long)value,
              (long long)least, (long long)most);
  return FP4_OK;
}

typedef enum fp4_type_set {
  FP4_PACKED_TYPES,
  FP4_FLOAT_TYPES,
  FP4_WEIGHT_TYPES,
} fp4_type_set;

fp4_status fp4_check_type(const char *name, fp4_type type, fp4_type_set allowed, fp4_error *error);
fp4_status fp4_check_whole_blocks(const char *name, int64_t columns, fp4_type type, fp4_error *error);
/* Whether weights of `type` multiply activations of `a_type`. */
fp4_status fp4_check_pairing(fp4_type type, fp4_type a_type, fp4_error *error);
/* `rule` must be one that gives `type`. */
fp4_status fp4_check_quantizer(fp4_quantizer rule, fp4_type type, fp4_error *error);
/* An array of 32-bit values. */
fp4_status fp4_check_words(const char *name, const void *words, bool required, fp4_error *error);

/* ---- Matrices ---- */

enum {
  FP4_NEEDS_DATA = 1,
  FP4_NEEDS_SCALES = 2, /* where the type has them */
  FP4_NEEDS_BOTH = FP4_NEEDS_DATA | FP4_NEEDS_SCALES,
  FP4_IS_WRITTEN = 4,
};

/* How a call uses a matrix. The sizes are already checked. */
typedef struct fp4_operand {
  const char *name;
  int64_t rows, columns, count;
  unsigned use;
} fp4_operand;

/* Takes the view as the caller wrote it, but with a valid type. The global scale's value is for the next two. */
fp4_status fp4_check_matrix(const fp4_matrix *matrix, const fp4_operand *operand, fp4_error *error);
/* `divides` where values are quantised under it, which takes a positive one. */
fp4_status fp4_check_global(const char *name, const fp4_matrix *matrix, bool divides, fp4_error *error);
fp4_status fp4_check_no_global(const char *name, const fp4_matrix *matrix, fp4_error *error);
/* Refuses a stack that does not say whether its global_ptr holds one value or one for each matrix. */
fp4_status fp4_check_global_stride(const char *name, const fp4_matrix *matrix, int64_t count, fp4_error *error);
/* Checks an optional addend to an output of `type`, and fills in its defaults. Its type stays 0 if absent. */
fp4_status fp4_prepare_addend(fp4_matrix *addend, fp4_type type, const fp4_operand *operand, fp4_error *error);
/* Whether `count` items, `stride` apart, stay within FP4_MAX_SPAN. */
static inline bool fp4_span_fits(int64_t count, int64_t stride) {
  int64_t span;
  return stride <= FP4_MAX_SPAN && !__builtin_mul_overflow(count, stride, &span) && span <= FP4_MAX_SPAN;
}

/* Gives c.type its default, where it has one, and checks it. */
fp4_status fp4_settle_output_type(fp4_type *type, fp4_type a_type, fp4_error *error);
fp4_status fp4_check_bias(const char *name, const fp4_bias *bias, int64_t n, int64_t count, fp4_error *error);

/* ---- Whole calls ---- */

/* What surrounds one fp4_gemm_desc in its call. */
typedef struct fp4_setting {
  const fp4_routing *routing; /* NULL but for MoE */
  bool planning;              /* which lets the pointers be NULL */
  bool is_down;               /* a layer's second product, whose b and bias the caller knows as down and down_bias */
} fp4_setting;

/* Checks one product, overlaps aside, and fills in its defaults. */
fp4_status fp4_prepare_product(fp4_gemm_desc *gemm, const fp4_setting *call, fp4_error *error);
/* The defaults alone, for a product that has passed before. */
void fp4_complete_product(fp4_gemm_desc *gemm);

/* Reads a conversion and checks its sizes, batch and flags. */
fp4_status fp4_read_convert(const fp4_convert_desc *given, uint32_t known_flags, fp4_convert_desc *convert,
                            fp4_error *error);
/* Checks one side of a conversion, and fills in its defaults. */
fp4_status fp4_prepare_side(const fp4_convert_desc *convert, const char *name, fp4_matrix *side, unsigned use,
                            fp4_error *error);
/* Takes a conversion with both sides prepared. `from_row_size` is for a source with rows of its own size; else 0. */
fp4_status fp4_check_sides_apart(const fp4_convert_desc *convert, int64_t from_row_size, fp4_error *error);

/* A back end goes over the groups several times, so the first few are kept once completed. */
#define FP4_KEPT_GROUPS 16
typedef struct fp4_grouped_job {
  fp4_job job;
  fp4_gemm_desc kept[FP4_KEPT_GROUPS];
} fp4_grouped_job;

/* These check a product and make its job. `planning` lets the pointers be NULL. */
fp4_status fp4_prepare_gemm(const fp4_gemm_desc *gemm, bool planning, fp4_job *job, fp4_error *error);
fp4_status fp4_prepare_grouped(const fp4_grouped_desc *grouped, bool planning, fp4_grouped_job *storage,
                               fp4_error *error);
fp4_status fp4_prepare_moe(const fp4_gemm_desc *gemm, const fp4_routing *routing, bool planning, fp4_job *job,
                           fp4_error *error);
/* Makes a job of job->gemm, one of a layer's products. Its pointers may be NULL. `gathered_rows` is 0 for no row index.
 */
fp4_status fp4_prepare_step(fp4_job *job, int64_t experts, int64_t gathered_rows, bool is_down, fp4_error *error);
void fp4_align_workspace(void **workspace, size_t *size);

#endif
