/* The direct kernels' list and tile constants, for C and for PTX. direct.ptx.m4 explains the terms. */
#ifndef FP4_PTX_FEW_ROWS_DIRECT_H
#define FP4_PTX_FEW_ROWS_DIRECT_H

#include "ptx/few_rows/paired.h"

/* X(name, weight type, tokens), by rising tokens */
#define DIRECT_KERNELS(X)                                                                                              \
  X(direct_mxfp4_m8, TYPE_MXFP4, 8)                                                                                    \
  X(direct_mxfp4_m16, TYPE_MXFP4, 16)                                                                                  \
  X(direct_nvfp4_m16, TYPE_NVFP4, 16)

#define DIRECT_REGISTERS 64
#define DIRECT_POSITIONS 16
#define DIRECT_SLICE_K 128
#define DIRECT_MOST_SLICES 8
#define DIRECT_TOKEN_PITCH 320 /* 256 bytes, padded so that no eight lanes meet in a bank */
#define PARCEL_BYTES 512

#endif
