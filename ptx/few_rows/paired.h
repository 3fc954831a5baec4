/* The argument block that the direct and resident kernels share, for C and for PTX. paired.m4 explains the terms. */
#ifndef FP4_PTX_FEW_ROWS_PAIRED_H
#define FP4_PTX_FEW_ROWS_PAIRED_H

#include "ptx/common/epilogue.h"

#define PAIRED_QUANTIZE 1
#define PAIRED_LOAD_FACTORS 2 /* there is a bias or a global scale on the device */
#define PAIRED_GATED 4
#define PAIRED_F16 8 /* of c */
#define PAIRED_F32 16
#define PAIRED_BIAS 32

#define FACTORS_GLOBAL_PTR 0
#define FACTORS_BIAS 8
#define FACTORS_GLOBAL 16
#define FACTORS_BIAS_STRIDE 20
#define FACTORS_BIAS_TYPE 24
#define FACTORS_BYTES 32

#define PAIRED_CODES 0
#define PAIRED_SCALES 16
#define PAIRED_CODE_STRIDE 32
#define PAIRED_SCALE_STRIDE 36
#define PAIRED_LAST_POSITION 40
#define PAIRED_LAST_BLOCK 44
#define PAIRED_A 48
#define PAIRED_A_STRIDE 56
#define PAIRED_LAST_TOKEN 60
#define PAIRED_CARRY 64
#define PAIRED_OPTIONS 68
#define PAIRED_C 72
#define PAIRED_C_STRIDE 80
#define PAIRED_C_POSITION_BYTES 84
#define PAIRED_MULTIPLIERS 88
#define PAIRED_SLICES 96
#define PAIRED_A_GLOBAL 100
#define PAIRED_A_GLOBAL_PTR 104
#define PAIRED_GATE 112
#define PAIRED_FACTORS 128
#define PAIRED_SIZE 192

#ifndef __ASSEMBLER__
typedef struct fp4_paired_factors {
  const float *global_ptr;
  const void *bias;
  float global;
  int32_t bias_stride;
  uint32_t bias_type;
} fp4_paired_factors;

/* Arrays are of the two sides, and the weights' strides are from one position to the next. Each 64 bytes cost a cache
 * miss, so the fields stand in the order of their use. */
typedef struct fp4_paired_arguments {
  const void *codes[2], *scales[2];
  uint32_t code_stride, scale_stride, last_position;
  uint32_t last_block; /* of 32 values */
  const void *a;
  uint32_t a_stride, last_token;
  uint32_t carry; /* what the quantiser's rule adds to a pair of peaks */
  uint32_t options;
  const void *c;
  uint32_t c_stride, c_position_bytes;
  float multipliers[2]; /* where no factors are loaded */
  uint32_t slices;      /* of a direct block */
  float a_global;
  const float *a_global_ptr;
  fp4_gate_args gate;
  fp4_paired_factors factors[2];
} fp4_paired_arguments;

ASSERT_OFFSET(fp4_paired_factors, global_ptr, FACTORS_GLOBAL_PTR);
ASSERT_OFFSET(fp4_paired_factors, bias, FACTORS_BIAS);
ASSERT_OFFSET(fp4_paired_factors, global, FACTORS_GLOBAL);
ASSERT_OFFSET(fp4_paired_factors, bias_stride, FACTORS_BIAS_STRIDE);
ASSERT_OFFSET(fp4_paired_factors, bias_type, FACTORS_BIAS_TYPE);
ASSERT_OFFSET(fp4_paired_arguments, codes, PAIRED_CODES);
ASSERT_OFFSET(fp4_paired_arguments, scales, PAIRED_SCALES);
ASSERT_OFFSET(fp4_paired_arguments, code_stride, PAIRED_CODE_STRIDE);
ASSERT_OFFSET(fp4_paired_arguments, scale_stride, PAIRED_SCALE_STRIDE);
ASSERT_OFFSET(fp4_paired_arguments, last_position, PAIRED_LAST_POSITION);
ASSERT_OFFSET(fp4_paired_arguments, last_block, PAIRED_LAST_BLOCK);
ASSERT_OFFSET(fp4_paired_arguments, a, PAIRED_A);
ASSERT_OFFSET(fp4_paired_arguments, a_stride, PAIRED_A_STRIDE);
ASSERT_OFFSET(fp4_paired_arguments, last_token, PAIRED_LAST_TOKEN);
ASSERT_OFFSET(fp4_paired_arguments, carry, PAIRED_CARRY);
ASSERT_OFFSET(fp4_paired_arguments, options, PAIRED_OPTIONS);
ASSERT_OFFSET(fp4_paired_arguments, c, PAIRED_C);
ASSERT_OFFSET(fp4_paired_arguments, c_stride, PAIRED_C_STRIDE);
ASSERT_OFFSET(fp4_paired_arguments, c_position_bytes, PAIRED_C_POSITION_BYTES);
ASSERT_OFFSET(fp4_paired_arguments, multipliers, PAIRED_MULTIPLIERS);
ASSERT_OFFSET(fp4_paired_arguments, slices, PAIRED_SLICES);
ASSERT_OFFSET(fp4_paired_arguments, a_global, PAIRED_A_GLOBAL);
ASSERT_OFFSET(fp4_paired_arguments, a_global_ptr, PAIRED_A_GLOBAL_PTR);
ASSERT_OFFSET(fp4_paired_arguments, gate, PAIRED_GATE);
ASSERT_OFFSET(fp4_paired_arguments, factors, PAIRED_FACTORS);
_Static_assert(sizeof(fp4_paired_factors) == FACTORS_BYTES && sizeof(fp4_paired_arguments) == PAIRED_SIZE,
               "record sizes");
#endif

#endif
