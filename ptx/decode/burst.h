/* The burst kernels' list, tile constants and argument block, for C and for PTX. burst.ptx.m4 explains the terms. */
#ifndef FP4_PTX_DECODE_BURST_H
#define FP4_PTX_DECODE_BURST_H

#include "ptx/common/epilogue.h"

/* X(name, weight type, tokens), by rising tokens */
#define BURST_KERNELS(X)                                                                                               \
  X(burst_mxfp4_m8, TYPE_MXFP4, 8)                                                                                     \
  X(burst_mxfp4_m16, TYPE_MXFP4, 16)                                                                                   \
  X(burst_nvfp4_m16, TYPE_NVFP4, 16)

#define BURST_REGISTERS 64
#define BURST_POSITIONS 16
#define BURST_SLICE_K 128
#define BURST_MOST_SLICES 8
#define BURST_TOKEN_PITCH 320 /* 256 bytes, padded so that no eight lanes meet in a bank */
#define PARCEL_BYTES 512

#define BURST_QUANTIZE 1
#define BURST_LOAD_FACTORS 2 /* there is a bias or a global scale on the device */
#define BURST_GATED 4
#define BURST_F16 8 /* of c */
#define BURST_F32 16

#define FACTORS_GLOBAL_PTR 0
#define FACTORS_BIAS 8
#define FACTORS_GLOBAL 16
#define FACTORS_BIAS_STRIDE 20
#define FACTORS_BIAS_TYPE 24
#define FACTORS_BYTES 32

#define BURST_CODES 0
#define BURST_SCALES 16
#define BURST_CODE_STRIDE 32
#define BURST_SCALE_STRIDE 36
#define BURST_LAST_POSITION 40
#define BURST_LAST_BLOCK 44
#define BURST_A 48
#define BURST_A_STRIDE 56
#define BURST_LAST_TOKEN 60
#define BURST_CARRY 64
#define BURST_OPTIONS 68
#define BURST_C 72
#define BURST_C_STRIDE 80
#define BURST_C_POSITION_BYTES 84
#define BURST_MULTIPLIERS 88
#define BURST_SLICES 96
#define BURST_A_GLOBAL 100
#define BURST_A_GLOBAL_PTR 104
#define BURST_GATE 112
#define BURST_FACTORS 128
#define BURST_SIZE 192

#ifndef __ASSEMBLER__
typedef struct fp4_burst_factors {
  const float *global_ptr;
  const void *bias;
  float global;
  int32_t bias_stride;
  uint32_t bias_type;
} fp4_burst_factors;

/* Arrays are of the two sides, and the weights' strides are from one position to the next. Each 64 bytes cost a cache
 * miss, so the fields stand in the order of their use. */
typedef struct fp4_burst_arguments {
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
  uint32_t slices;
  float a_global;
  const float *a_global_ptr;
  fp4_gate_args gate;
  fp4_burst_factors factors[2];
} fp4_burst_arguments;

ASSERT_OFFSET(fp4_burst_factors, global_ptr, FACTORS_GLOBAL_PTR);
ASSERT_OFFSET(fp4_burst_factors, bias, FACTORS_BIAS);
ASSERT_OFFSET(fp4_burst_factors, global, FACTORS_GLOBAL);
ASSERT_OFFSET(fp4_burst_factors, bias_stride, FACTORS_BIAS_STRIDE);
ASSERT_OFFSET(fp4_burst_factors, bias_type, FACTORS_BIAS_TYPE);
ASSERT_OFFSET(fp4_burst_arguments, codes, BURST_CODES);
ASSERT_OFFSET(fp4_burst_arguments, scales, BURST_SCALES);
ASSERT_OFFSET(fp4_burst_arguments, code_stride, BURST_CODE_STRIDE);
ASSERT_OFFSET(fp4_burst_arguments, scale_stride, BURST_SCALE_STRIDE);
ASSERT_OFFSET(fp4_burst_arguments, last_position, BURST_LAST_POSITION);
ASSERT_OFFSET(fp4_burst_arguments, last_block, BURST_LAST_BLOCK);
ASSERT_OFFSET(fp4_burst_arguments, a, BURST_A);
ASSERT_OFFSET(fp4_burst_arguments, a_stride, BURST_A_STRIDE);
ASSERT_OFFSET(fp4_burst_arguments, last_token, BURST_LAST_TOKEN);
ASSERT_OFFSET(fp4_burst_arguments, carry, BURST_CARRY);
ASSERT_OFFSET(fp4_burst_arguments, options, BURST_OPTIONS);
ASSERT_OFFSET(fp4_burst_arguments, c, BURST_C);
ASSERT_OFFSET(fp4_burst_arguments, c_stride, BURST_C_STRIDE);
ASSERT_OFFSET(fp4_burst_arguments, c_position_bytes, BURST_C_POSITION_BYTES);
ASSERT_OFFSET(fp4_burst_arguments, multipliers, BURST_MULTIPLIERS);
ASSERT_OFFSET(fp4_burst_arguments, slices, BURST_SLICES);
ASSERT_OFFSET(fp4_burst_arguments, a_global, BURST_A_GLOBAL);
ASSERT_OFFSET(fp4_burst_arguments, a_global_ptr, BURST_A_GLOBAL_PTR);
ASSERT_OFFSET(fp4_burst_arguments, gate, BURST_GATE);
ASSERT_OFFSET(fp4_burst_arguments, factors, BURST_FACTORS);
_Static_assert(sizeof(fp4_burst_factors) == FACTORS_BYTES && sizeof(fp4_burst_arguments) == BURST_SIZE, "record sizes");
#endif

#endif
