/* The burst kernels' list and tile constants, for C and for PTX. burst.ptx.m4 explains the terms. */
#ifndef FP4_PTX_DECODE_BURST_H
#define FP4_PTX_DECODE_BURST_H

#include "ptx/decode/paired.h"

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

#endif
