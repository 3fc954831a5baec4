/* The wide ring kernels' list and argument block, for C and for PTX. wide_ring.ptx.m4 explains the terms. */
#ifndef FP4_PTX_FEW_ROWS_WIDE_RING_H
#define FP4_PTX_FEW_ROWS_WIDE_RING_H

#include "api/frame/arguments.h"
#include "ptx/frame/tensor_map.h"

/* X(name, weight type, operand type) */
#define WIDE_RING_KERNELS(X)                                                                                           \
  X(wide_ring_bf16, TYPE_BF16, TYPE_BF16)                                                                              \
  X(wide_ring_f16, TYPE_F16, TYPE_F16)                                                                                 \
  X(wide_ring_fp8_bf16, TYPE_FP8, TYPE_BF16)                                                                           \
  X(wide_ring_fp8_f16, TYPE_FP8, TYPE_F16)

#define WIDE_RING_WORKERS 8
#define WIDE_RING_MOST_STAGES 4
#define WIDE_RING_THREADS 384
#define WIDE_RING_MOST_K 4096
#define WIDE_RING_STEP_COLUMNS 64
#define WIDE_RING_TOKENS 16
#define WIDE_RING_TILE_POSITIONS 4

#define WIDE_RING_FULL 0
#define WIDE_RING_SUMMED 32
#define WIDE_RING_ARRIVED 64
#define WIDE_RING_PARCELS 1024
#define WIDE_RING_SLOTS 17408

typedef struct WIDE_RING {
  uint32_t tiles, steps, n, m;
  uint32_t slot_bytes, first_stage, stages;
  uint32_t row_bytes, pitch; /* of a row in a stage */
  uint32_t rows_apart;       /* from one position to the next: 1 with a gate, else 2 */
  uint32_t constant_weights, prefetched_tiles;
  fp4_reals_args sides[2]; /* without a gate, the second side repeats the first */
  fp4_finish_args finish;
  fp4_cuda_tensor_map a;
} fp4_wide_ring_arguments;

#endif
