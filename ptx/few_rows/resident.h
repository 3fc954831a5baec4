/* The resident kernels' list, tile constants and argument block, for C and for PTX. resident.ptx.m4 explains the terms.
 */
#ifndef FP4_PTX_FEW_ROWS_RESIDENT_H
#define FP4_PTX_FEW_ROWS_RESIDENT_H

#include "ptx/few_rows/paired.h"

/* X(name, weight type, operand type, slots). Only sm_90 has those of over 16. */
#define RESIDENT_KERNELS(X)                                                                                            \
  X(resident_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16, 16)                                                                    \
  X(resident_nvfp4_f16, TYPE_NVFP4, TYPE_F16, 16)                                                                      \
  X(resident_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16, 16)                                                                    \
  X(resident_m24_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16, 24)                                                                \
  X(resident_m32_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16, 32)

#define RESIDENT_POSITIONS 8
#define RESIDENT_SLOTS 16
#define RESIDENT_DESK_SLOTS 8 /* that it can quantise to NVFP4 */
#define RESIDENT_SLICE_K 256
#define RESIDENT_LEAST_SLICES 4 /* give a thread to each position of each slot */
#define RESIDENT_MOST_SLICES 16
#define RESIDENT_MOST_SLICES_OF_32 12 /* slots */
#define RESIDENT_RING_BYTES 5120      /* of a slice */
#define RESIDENT_SLOT_BYTES 64        /* of a slot's sums */
#define RESIDENT_ROW_BYTES 528        /* a slice of a token in shared memory, with padding that spreads the banks */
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
  uint8_t quantizes;    /* on sm_90 */
  uint8_t may_derive;   /* NVFP4's global scale is left to the kernel */
  uint8_t takes_turns;  /* though the tokens lead */
  uint32_t desk_rows, desks_at;
  float epsilon;
  const void *norm; /* its weights: bf16, and aligned to 16 bytes */
} fp4_resident_arguments;

#endif
