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

#define RESIDENT_TOKEN_SHIFT 192
#define RESIDENT_USED_SLOTS 196
#define RESIDENT_ROUNDS 200
#define RESIDENT_INBOX_BYTES 204
#define RESIDENT_MAIL_BYTES 208
#define RESIDENT_SIZE 224

#ifndef __ASSEMBLER__
typedef struct fp4_resident_arguments {
  fp4_paired_arguments common;
  uint32_t token_shift; /* log2 of the slots of one chunk */
  uint32_t used_slots;
  uint32_t rounds;      /* the most tiles that a block takes */
  uint32_t inbox_bytes; /* 0 without a cluster */
  uint32_t mail_bytes;  /* that come to each inbox */
} fp4_resident_arguments;

ASSERT_OFFSET(fp4_resident_arguments, token_shift, RESIDENT_TOKEN_SHIFT);
ASSERT_OFFSET(fp4_resident_arguments, used_slots, RESIDENT_USED_SLOTS);
ASSERT_OFFSET(fp4_resident_arguments, rounds, RESIDENT_ROUNDS);
ASSERT_OFFSET(fp4_resident_arguments, inbox_bytes, RESIDENT_INBOX_BYTES);
ASSERT_OFFSET(fp4_resident_arguments, mail_bytes, RESIDENT_MAIL_BYTES);
_Static_assert(sizeof(fp4_resident_arguments) == RESIDENT_SIZE, "fp4_resident_arguments");
#endif

#endif
