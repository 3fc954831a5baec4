/* The scan kernels' list, tile constants and argument block, for C and for PTX. scan.ptx.m4 explains the terms. */
#ifndef FP4_PTX_DECODE_SCAN_H
#define FP4_PTX_DECODE_SCAN_H

#include "ptx/decode/paired.h"

/* X(name, weight type, operand type) */
#define SCAN_KERNELS(X)                                                                                                \
  X(scan_nvfp4_bf16, TYPE_NVFP4, TYPE_BF16)                                                                            \
  X(scan_nvfp4_f16, TYPE_NVFP4, TYPE_F16)                                                                              \
  X(scan_mxfp4_bf16, TYPE_MXFP4, TYPE_BF16)

#define SCAN_REGISTERS 128
#define SCAN_POSITIONS 8
#define SCAN_SLOTS 16
#define SCAN_SLICE_K 256
#define SCAN_LEAST_SLICES 4 /* give a thread to each position of each slot */
#define SCAN_MOST_SLICES 16
#define SCAN_SLICE_BYTES 7168
#define SCAN_SUMS_BYTES 1024
#define SCAN_BARRIER_BYTES 8

#define SCAN_TOKEN_SHIFT 192
#define SCAN_USED_SLOTS 196
#define SCAN_ROUNDS 200
#define SCAN_INBOX_BYTES 204
#define SCAN_MAIL_BYTES 208
#define SCAN_SIZE 224

#ifndef __ASSEMBLER__
typedef struct fp4_scan_arguments {
  fp4_paired_arguments common;
  uint32_t token_shift; /* log2 of the slots of one chunk */
  uint32_t used_slots;
  uint32_t rounds;      /* the most tiles that a block takes */
  uint32_t inbox_bytes; /* 0 without a cluster */
  uint32_t mail_bytes;  /* that come to each inbox */
} fp4_scan_arguments;

ASSERT_OFFSET(fp4_scan_arguments, token_shift, SCAN_TOKEN_SHIFT);
ASSERT_OFFSET(fp4_scan_arguments, used_slots, SCAN_USED_SLOTS);
ASSERT_OFFSET(fp4_scan_arguments, rounds, SCAN_ROUNDS);
ASSERT_OFFSET(fp4_scan_arguments, inbox_bytes, SCAN_INBOX_BYTES);
ASSERT_OFFSET(fp4_scan_arguments, mail_bytes, SCAN_MAIL_BYTES);
_Static_assert(sizeof(fp4_scan_arguments) == SCAN_SIZE, "fp4_scan_arguments");
#endif

#endif
