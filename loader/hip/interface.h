/* The HIP runtime's binary interface, as far as the loader uses it, so that building needs no ROCm. */
#ifndef FP4_HIP_INTERFACE_H
#define FP4_HIP_INTERFACE_H

#include <stddef.h>
#include <stdint.h>

enum {
#define HIP_CONSTANT(name, value) name = (value),
#include "interface.def"
};

typedef uint32_t hipError_t, hipMemcpyKind, hipStreamCaptureMode;
typedef void *hipModule_t, *hipFunction_t, *hipStream_t, *hipEvent_t, *hipGraph_t, *hipGraphExec_t;

typedef struct hipDeviceProp_tR0600 {
  char name[256];
  char unread0[32];
  size_t totalGlobalMem;
  char unread1[92];
  int multiProcessorCount;
  char unread2[768];
  char gcnArchName[256]; /* "gfx950:sramecc+:xnack-" */
  char unread3[56];
} hipDeviceProp_tR0600;

#endif
