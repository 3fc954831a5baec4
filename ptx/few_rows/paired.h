/* The argument block that the direct and resident kernels share, for C and for PTX. paired.m4 explains the terms. */
#ifndef FP4_PTX_FEW_ROWS_PAIRED_H
#define FP4_PTX_FEW_ROWS_PAIRED_H

#include "api/frame/arguments.h"

/* Arrays are of the two sides, and the strides are from one position to the next. */
typedef struct PAIRED {
  const void *codes[2], *scales[2];
  uint32_t code_stride, scale_stride, last_position;
  uint16_t last_block; /* of 32 values */
  uint8_t constant_weights;
  uint8_t norms; /* only a resident kernel does */
  fp4_input_args input;
  fp4_finish_args finish;
} fp4_paired_arguments;

#endif
