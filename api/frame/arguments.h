/* What the host and both vendors' kernels agree on: the arguments of a product's input and finish.
 *
 * A struct whose tag is in capitals is known to the assemblers, as TAG_FIELD and TAG_BYTES (tools/build/offsets.sh).
 * Each 64 bytes that a kernel touches cost it a cache miss, so fields stand in the order of their first use.
 * An entry is one of a batch, or an expert. Strides are in bytes, and 0 where all entries share the data. */
#ifndef FP4_FRAME_ARGUMENTS_H
#define FP4_FRAME_ARGUMENTS_H

#include <stdint.h>

/* The public enumerations. */
#define TYPE_NVFP4 1
#define TYPE_MXFP4 2
#define TYPE_F16 3
#define TYPE_BF16 4
#define TYPE_F32 5
#define TYPE_FP8 6
#define TYPE_MXFP8 7

#define LAYOUT_LINEAR 0
#define LAYOUT_TILED 1
#define LAYOUT_AITER 2

#define QUANTIZE_NONE 0
#define QUANTIZE_NVFP4 1

/* A stack of matrices. A pitch is the row stride of a linear layout, and else the padded bytes of a row. */
typedef struct VIEW {
  const void *data;
  int64_t pitch, entry_stride;
  const void *scales;
  int64_t scale_pitch, scale_entry_stride;
  uint8_t type, data_layout, scale_layout;
  uint8_t alignment, scale_alignment; /* of every row: powers of two up to 16 */
} fp4_view_args;

/* A global scale: `value`, times the float at `at` + entry * entry_stride unless `at` is NULL. */
typedef struct GLOBAL {
  const float *at;
  float value;
  uint32_t entry_stride;
} fp4_global_args;

/* The activations as the caller has them. */
typedef struct INPUT {
  _Alignas(16) fp4_view_args a;
  const int32_t *row_index; /* or NULL */
  uint32_t rows;            /* that a has */
  uint32_t rule;            /* an fp4_quantizer */
  uint32_t carry;           /* what an MXFP4 rule adds to the float32 bits of a block's peak */
  uint32_t pair_carry;      /* and to a pair of bf16 peaks */
  fp4_global_args global;   /* NVFP4's */
} fp4_input_args;

#define NORM_MOST_WARPS 16
#define NORM_SUMS_BYTES 128
#define NORM_ROW_VECTORS 4 /* of 8 values, that a thread holds on their way to shared memory */

/* A norm that each block of a product applies itself. Rows and weights are bf16, and aligned to 16 bytes. */
typedef struct NORM {
  const void *weights;
  uint32_t k, sweep; /* a row's warps hold `sweep` values in a vector each */
  float epsilon;
  uint32_t shared_at;
} fp4_norm_args;

/* F16, BF16 or F32 values, if `data` is not NULL. The stride is from row to row, or in a vector from value to value. */
typedef struct REALS {
  const void *data;
  int64_t stride, entry_stride;
} fp4_reals_args;

/* What belongs to b, or to b2. */
typedef struct SIDE {
  fp4_global_args global;
  fp4_reals_args bias, multipliers;
} fp4_side_args;

/* An expansion to 16 bits leaves NVFP4 values this many times too small. */
#define NVFP4_UNSCALE 128

/* fp4_finish_args.options. With none, c is the sums times multipliers[0]. */
#define FINISH_F16 1 /* c's type; with neither, bf16 */
#define FINISH_F32 2
#define FINISH_GATED 4
#define FINISH_LOADS_GLOBALS 8 /* `multipliers` lacks those on the device */
#define FINISH_BIASED 16
#define FINISH_MULTIPLIES_ROWS 32 /* of a, b or b2 */
#define FINISH_ADDS 64
#define FINISH_SHAPED 128 /* there is an activation, other than the gate x * sigmoid(alpha * x) * u */
#define FINISH_RELU2 256
#define FINISH_SITU 512

/* From float32 sums to c = f(x) * (clamp(u, -up_limit, up_limit) + offset) + addend. With g = min(x, limit), f is
 *   min(g / (1 + 2^(linear * g + cubic * g^3)), ceiling), or under
 *   FINISH_RELU2, max(g, 0)^2, or under
 *   FINISH_SITU, limit * tanh(x / limit) / (1 + 2^(linear * x)), and u is first up_limit * tanh(u / up_limit).
 * Without a gate there is no u, and the second side repeats the first. */
typedef struct FINISH {
  _Alignas(16) fp4_reals_args c;
  uint32_t options;
  float unscale;        /* a power of two, by which the kernel's sums are too small */
  float multipliers[2]; /* for each side, unscale times the globals; NaN where that leaves float32's normal range */
  float up_limit, offset, linear, cubic, limit, ceiling;
  fp4_global_args a_global;
  fp4_side_args sides[2];
  fp4_reals_args addend;
  fp4_reals_args a_multipliers;
  const int32_t *row_index; /* and a_rows: as in the input, for a's multipliers */
  uint32_t a_rows;
  uint8_t bias_types[2];
} fp4_finish_args;

#define RELEASE_AT_ONCE 1
#define RELEASE_IN_TURN 2 /* once the kernel before has ended */

/* A first kernel, which makes of a's rows what a main loop reads: gathered, normed, quantised, and then FP4 or 16 bits.
 */
typedef struct STAGING {
  fp4_input_args input;
  uint32_t rows, units;               /* to write; a unit is 16 values */
  uint32_t padded_rows, padded_units; /* of the scales, whose padding is set to zero */
  fp4_view_args to;
  uint32_t entries;
  float epsilon;
  const void *norm; /* its weights, or NULL */
  /* Unless NULL: for each row and entry, its multiplier in a_multipliers times the NVFP4 scale that it is given. That
   * is the input's global scale if it is a positive normal number, and else derived from the row. */
  float *multipliers;
  fp4_reals_args a_multipliers;
  const int32_t *offsets; /* unless NULL, the entry of the input's global scale is the row's expert */
  uint32_t experts;
  uint8_t norm_type;
  uint8_t release;    /* RELEASE_...: when the next kernel may start, if before this one ends */
  uint8_t part_shift; /* log2 of the blocks that share out the writing of a row */
} fp4_stage_args;

#endif
