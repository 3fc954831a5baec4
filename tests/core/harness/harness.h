/* The harness: seeded random cases on a device, checked against the C back end. docs/testing.md describes it. */
#ifndef FP4_HARNESS_H
#define FP4_HARNESS_H

#include "arena.h"
#include "tests/core/support/random.h"

#include <string.h>

#define MAX_GROUPS 160
#define NAN_BYTE 0xFF /* NaN in every float type and in E8M0, and -1 as an integer */

typedef enum operation {
  OP_GEMM,
  OP_GATED,
  OP_BATCHED, /* this and the next two are gated in some cases */
  OP_GROUPED,
  OP_MOE,
  OP_QUANTIZE,
  OP_RELAYOUT,
  OP_ROUTE,
  OP_SUM,
  OP_LAYER,
  OP_COUNT
} operation;

#define PRODUCT_OP_COUNT (OP_MOE + 1)

typedef enum alignment {
  ALIGN_ANY,
  ALIGN_DENSE,  /* default strides, and addresses as an allocator gives them */
  ALIGN_PADDED, /* strides and addresses are multiples of 16 */
  ALIGN_ODD,    /* whatever the interface allows */
  ALIGN_FAR,    /* padded, with some operands spread past 4 GiB; never drawn unasked */
  ALIGN_COUNT
} alignment;

/* What the user asks of the cases. */
typedef struct case_limits {
  int64_t max_work;       /* multiply-adds */
  int64_t shape[3];       /* m, n and k where they are fixed; else n is 0 */
  int64_t experts, top_k; /* of a layer, where they are fixed; else 0 */
  alignment align;
  int repeat;
  bool invariant; /* every case, and not only some */
} case_limits;

/* One case of any operation. Its seed and limits decide all of it. */
typedef struct trial {
  const case_limits *limits;
  fp4_device *cpu;
  operation op;
  const char *kernel; /* NULL leaves it to the chooser */
  generator random;
  alignment align;
  int slice_turn; /* WHOLE_CASE, but while slices_agree runs */
  arena memory;
  char fault[FAULT_SIZE];
} trial;

typedef enum outcome { OUTCOME_PASSED, OUTCOME_FAILED, OUTCOME_DECLINED } outcome;

static inline bool has_experts(const trial *test) {
  return test->op == OP_MOE || test->op == OP_LAYER;
}

/* ---- views.c: where operands lie ---- */

typedef struct view_shape {
  const char *name, *scale_name;
  buffer_role role;
  int64_t rows, columns, count;
} view_shape;

/* From 1 to `most`, favouring small sizes and those round a tile's edge. */
int64_t draw_size(generator *random, int64_t most);
/* Rounds a size up to a multiple of `least_step`, and often of a larger power of two. */
int64_t draw_multiple(generator *random, int64_t size, int64_t least_step);
fp4_layout draw_scale_layout(generator *random, fp4_type type);
fp4_type draw_weight_type(generator *random, bool fits_mx);
/* F16, BF16 or F32, as the weights allow. */
fp4_type draw_real_input_type(generator *random, fp4_type weights);
fp4_quantizer draw_quantizer(generator *random, fp4_type type);
/* The bytes by which to skew an address or pad a stride. */
int64_t draw_gap(trial *test, int64_t element_size);
/* Gives a view, whose type and layouts are set, its buffers and strides. */
void place_view(trial *test, fp4_matrix *view, const view_shape *shape);
/* Gate and up as the halves, or the alternating rows, of one linear matrix. */
void place_view_pair(trial *test, fp4_matrix *gate, fp4_matrix *up, const view_shape *shape);
void *place_words(trial *test, const char *name, buffer_role role, int64_t count);
void *place_workspace(trial *test, size_t size);
/* One matrix of a stack, with its defaults filled in. */
fp4_matrix select_entry(const trial *test, const fp4_matrix *view, int64_t rows, int64_t columns, int64_t entry,
                        memory_side side);
void describe_view(const char *name, const fp4_matrix *view);
void describe_bias(const char *name, const fp4_bias *bias);

/* ---- values.c: what they hold ---- */

/* The spread of an operand's values. */
typedef struct value_range {
  int least_scale, most_scale; /* the scale bytes */
  int exponent, spread;        /* values lie round 2^exponent; 16-bit blocks up to 2^spread lower */
  bool with_nans;
  bool with_signs;    /* in NVFP4's scale bytes */
  bool fits_bf16;     /* F32 values */
  bool has_exact_rms; /* small whole numbers, times a power of two that is the row's root mean square */
} value_range;

/* Scales of 2^exponent and a little less. */
value_range band_below(fp4_type type, int exponent);

/* These take one matrix on the host, with its defaults filled in. */
void fill_matrix(generator *random, const fp4_matrix *matrix, int64_t rows, int64_t columns, const value_range *range);
/* Values at the quantisers' edges: ties, zeros, subnormals, the largest values. */
void fill_edge_values(generator *random, const fp4_matrix *matrix, int64_t rows, int64_t columns, int exponent);

/* ---- draw_options.c and fill_operands.c: what products and layers share ---- */

/* F32 and normed rows may be rounded to 16 bits. Exact ones lose nothing by that, and get the strict accuracy rule. */
typedef struct input_style {
  bool is_exact;
  int exponent; /* of a's values before a norm; its weights then give the rows their size */
} input_style;

fp4_type draw_float_type(generator *random);
fp4_gate draw_gate(trial *test, bool gated);
/* A quantiser's rows must be exact, since it would turn any rounding into other codes. */
void draw_input(trial *test, fp4_type type, bool must_be_exact, fp4_norm *norm, input_style *style);
int32_t draw_stray_index(generator *random, int64_t count);
void describe_options(const fp4_gate *gate, const fp4_norm *norm, const input_style *style);

void place_norm(trial *test, fp4_norm *norm, int64_t k);
void place_bias(trial *test, const char *name, fp4_bias *bias, int64_t n, int64_t count);
/* Gives a stack of `count` a global scale near `size`: a number, a pointer to values near 1, or both. */
void place_global(trial *test, fp4_matrix *matrix, float size, int64_t count, bool usually_each);
void place_row_globals(trial *test, fp4_matrix *matrix, int64_t rows, int64_t count);
void place_weights(trial *test, fp4_matrix *b, fp4_matrix *b2, int64_t n, int64_t k, int64_t stack);

/* These take one batch entry or expert. */
void fill_entry(trial *test, const fp4_matrix *view, int64_t rows, int64_t columns, int64_t index,
                const value_range *range);
void fill_input(trial *test, const fp4_matrix *a, int64_t rows, int64_t k, int64_t index, const fp4_norm *norm,
                const input_style *style, const value_range *range);
void fill_input_scale(trial *test, const fp4_matrix *a, int64_t index, fp4_quantizer rule);
void fill_bias(trial *test, const fp4_bias *bias, int64_t n, int64_t index);
/* An NVFP4 quantiser's global scale; 0 where each row derives its own. */
float input_scale(const trial *test, const fp4_matrix *a, int64_t index);
uint8_t *locate_bias(const trial *test, const fp4_bias *bias, int64_t n, int64_t index, int64_t column);
double bias_value(const trial *test, const fp4_bias *bias, int64_t n, int64_t index, int64_t column);

/* ---- Products ---- */

typedef struct product_case {
  int count; /* 1 unless grouped */
  fp4_gemm_desc gemms[MAX_GROUPS];
  fp4_routing routing;
  value_range a_range, b_range;
  input_style input;
  const char *kernel;   /* the plan's */
  bool falling_offsets; /* which leave the values of c unspecified */
} product_case;

static inline int64_t stack_size(const trial *test, const product_case *product) {
  return test->op == OP_MOE ? product->routing.experts : most_of(product->gemms[0].batch, 1);
}

static inline int64_t activation_rows(const product_case *product, const fp4_gemm_desc *gemm) {
  return product->routing.row_index ? product->routing.a_rows : gemm->m;
}

void draw_product(trial *test, product_case *product);
void fill_product(trial *test, product_case *product);
/* Checks the values of c, and copies those that may have been written to the expected side. */
bool verify_product(trial *test, const product_case *product);

/* eight_bits.c. Every other kernel is held to the usual rule, also under FP4_ALLOW_8_BITS. */
static inline bool rounds_to_8_bits(const char *kernel) {
  return kernel && strstr(kernel, "eight_");
}

/* A product of dense matrices, and the sums of its terms' magnitudes. */
void multiply_in_8_bits(const char *kernel, const fp4_gemm_desc *dense, float *sums, float *magnitudes);

/* A value before rounding, and how far from it a result may lie. */
typedef struct estimate {
  double value, slack;
} estimate;

/* The slack, and the last rounding to `type`. */
double allowance(fp4_type type, estimate want);
bool is_acceptable(fp4_type type, double got, estimate want);
/* A dense copy of rows from `first`, looked up in `row_index` if there is one. Free its data and scales. */
fp4_matrix gather_rows(const fp4_matrix *from, int64_t from_rows, int64_t columns, const int32_t *row_index,
                       int64_t first, int64_t count);

/* ---- Whole cases. `announce` is called once a case is sure to run, with a function that prints it ---- */

typedef void case_printer(const trial *test, const void *details);
void announce(const trial *test, case_printer *print, const void *details);

typedef fp4_status case_call(const trial *test, const void *details, memory_side side, fp4_error *error);
/* Makes the call on the device, and downloads the result. */
void run_on_device(const trial *test, case_call *call, const void *details);
/* Whether further runs give the bits of the first. */
bool repeats_agree(trial *test, case_call *call, const void *details);

/* crowd.c */
fp4_device *open_on_few_sms(int sm_count);
void start_neighbour(fp4_device *device);
void stir_neighbour(void);
void stop_neighbour(void);

/* A case that works in place cannot be run twice. */
static inline bool may_work_in_place(const trial *test, uint32_t flags) {
  return test->limits->repeat == 1 && !(flags & FP4_BATCH_INVARIANT);
}

/* invariance.c. While slices_agree runs, `call` takes only slice_of(its rows, test->slice_turn). */
enum { WHOLE_CASE = -1, SLICE_COUNT = 3 };
typedef struct row_slice {
  int64_t first, count;
} row_slice;

row_slice slice_of(int64_t rows, int turn);
/* Moves a view on by `first` rows, and states its strides so that they hold with fewer rows. */
void skip_rows(fp4_matrix *view, int64_t rows, int64_t columns, int64_t first);
bool slices_agree(trial *test, case_call *call, const void *details);

outcome run_product_case(trial *test);
outcome run_layer_case(trial *test);
outcome run_utility_case(trial *test);

#endif
