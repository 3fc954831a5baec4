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

/* F16, BF16 or F32 values, if `data` is not NULL. The stride is from row to row, or in a vector from value to value. */
typedef struct REALS {
  const void *data;
  int64_t stride, entry_stride;
} fp4_reals_args;

/* What belongs to b, or to b2. */
typedef struct SIDE {
  fp4_global_args global;
  fp4_reals_args bias;
} fp4_side_args;

/* fp4_finish_args.options. With none, c is the sums times multipliers[0]. */
#define FINISH_F16 1 /* c's type; with neither, bf16 */
#define FINISH_F32 2
#define FINISH_GATED 4
#define FINISH_LOADS_GLOBALS 8 /* `multipliers` is not the whole of them, or they leave float32's normal range */
#define FINISH_BIASED 16
#define FINISH_SHAPED 32 /* the gate has more to it than x * sigmoid(alpha * x) * u */

/* From float32 sums to c. Without a gate, the second side repeats the first. */
typedef struct FINISH {
  _Alignas(16) fp4_reals_args c;
  uint32_t options;
  float unscale; /* a power of two, by which the kernel's sums are too small */
  /* The gate is g / (1 + 2^(linear * g + cubic * g^3)) * (clamp(u, -limit, limit) + offset), where g = min(x, limit).
   */
  float linear, cubic;
  float multipliers[2]; /* for each side: unscale, and the globals' values */
  float limit, offset;
  uint8_t bias_types[2];
  fp4_global_args a_global;
  fp4_side_args sides[2];
} fp4_finish_args;

#endif
