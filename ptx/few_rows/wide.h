/* The wide kernels' list and argument block, for C and for PTX. wide.ptx.m4 explains the terms. */
#ifndef FP4_PTX_FEW_ROWS_WIDE_H
#define FP4_PTX_FEW_ROWS_WIDE_H

#include "api/frame/arguments.h"

/* X(name, bits of a weight, tokens, steps in flight). Each with 16 tokens follows its twin with 8. */
#define WIDE_KERNELS(X)                                                                                                \
  X(wide_16bit_m8, 16, 8, 6)                                                                                           \
  X(wide_16bit_m16, 16, 16, 2)                                                                                         \
  X(wide_8bit_m8, 8, 8, 4)                                                                                             \
  X(wide_8bit_m16, 8, 16, 2)

#define WIDE_REGISTERS 128
#define WIDE_MOST_WARPS 16
#define WIDE_STEP_BYTES 64 /* of a weight row */
#define WIDE_PARCEL_BYTES 512

/* Without a gate, the second side repeats the first. */
typedef struct WIDE {
  uint32_t positions; /* of a block */
  uint32_t steps, n, m;
  const int32_t *offsets; /* MoE only */
  uint32_t experts;
  uint8_t rows_apart; /* from one position to the next: 1 with a gate, else 2 */
  uint8_t constant_weights, norms;
  fp4_view_args sides[2];
  fp4_input_args input;
  fp4_finish_args finish;
  fp4_norm_args norm;
} fp4_wide_arguments;

#endif
