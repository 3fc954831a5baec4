/* The frame's own kernels and their argument blocks. */
#ifndef FP4_PTX_FRAME_H
#define FP4_PTX_FRAME_H

#include "api/frame/arguments.h"

/* Each comes in two sizes, since a small argument block launches faster. A block may have 32764 bytes. */
#define STAGE_KERNELS(X) X(1) X(16) /* problems */
#define STAGE_MOST_PROBLEMS 16
#define STAGE_MOST_THREADS 512
#define UPLOAD_KERNELS(X) X(3968) X(32256) /* bytes */
#define UPLOAD_FEW_BYTES 3968
#define UPLOAD_MOST_BYTES 32256
#define UPLOAD_THREADS 256

/* The bytes to copy follow it. */
typedef struct UPLOAD {
  _Alignas(128) void *to;
  uint32_t pieces; /* of 16 bytes */
} fp4_upload_args;

#endif
