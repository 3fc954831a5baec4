/* The resident kernels' list, tile constants and argument block, for C and for PTX. resident.ptx.m4 explains the terms.
 */
#ifndef FP4_PTX_FEW_ROWS_RESIDENT_H
#define FP4_PTX_FEW_ROWS_RESIDENT_H

#include "ptx/few_rows/paired.h"

/* X(name, weight type, operand type) */
#define RESIDENT_KERNELS(X)                                                                                            \
  X(resident_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16)                                                                        \
  X(resident_nvfp4_f16, TYPE_NVFP4, TYPE_F16)                                                                          \
  X(resident_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16)

#define RESIDENT_REGISTERS 128
#define RESIDENT_POSITIONS 8
#define RESIDENT_SLOTS 16
#define RESIDENT_SLICE_K 256
#define RESIDENT_LEAST_SLICES 4 /* give a thread to each position of each slot */
#define RESIDENT_MOST_SLICES 16
#define RESIDENT_SLICE_BYTES 7168
#define RESIDENT_SUMS_BYTES 1024
#define RESIDENT_BARRIER_BYTES 8
#define RESIDENT_SQUARES_BYTES 64 /* of a slice: a float for each slot */

typedef struct RESIDENT {
  fp4_paired_arguments common;
  uint32_t token_shift; /* log2 of the slots of one chunk */
  uint32_t used_slots;
  uint32_t series_tiles;
  uint32_t series;      /* the most that a block takes */
  uint32_t inbox_bytes; /* 0 without a cluster */
  uint32_t mail_bytes;  /* that come to each inbox */
  uint32_t squares_at;  /* in shared memory */
  float epsilon;
  const void *norm; /* its weights: bf16, and aligned to 16 bytes */
} fp4_resident_arguments;

#endif
