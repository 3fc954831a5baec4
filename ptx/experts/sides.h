/* Linear weights as two sides: b and b2 where gated, else b's even and odd rows. A position is a row of each. */
#ifndef FP4_PTX_EXPERTS_SIDES_H
#define FP4_PTX_EXPERTS_SIDES_H

#include "api/frame/arguments.h"

#define STAGE_COLUMNS 256
#define STAGE_ROW_BYTES 144 /* 128 of codes, and 16 that hold their scales */

/* The codes, or the scales. */
typedef struct PLANE {
  uint32_t pitch, row_bytes; /* from position to position, and of a row's own */
  const void *origins[2];
  int64_t entry_strides[2];
} fp4_plane_args;

typedef struct SIDES {
  uint32_t positions[2];
  fp4_plane_args codes, scales;
  uint32_t scale_alignment; /* of every row's start and end, up to 16 */
} fp4_sides_args;

#endif
