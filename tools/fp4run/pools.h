/* Device memory filled with random operands once, from which every case is carved. */
#ifndef FP4RUN_POOLS_H
#define FP4RUN_POOLS_H

#include "device.h"

typedef enum pool_kind {
  POOL_CODES,
  POOL_SMALL_CODES, /* magnitudes up to 1.5 */
  POOL_E4M3,        /* from 1/8 to 2 */
  POOL_SMALL_E4M3,  /* drawn evenly from 0 to 1 */
  POOL_E8M0,        /* from 1/16 to 1 */
  POOL_FP8,         /* about normally distributed */
  POOL_F16,         /* likewise */
  POOL_BF16,        /* likewise; pairs of them also read as such float32s */
  POOL_SMALL_BF16,  /* a 64th of those */
  POOL_SCRATCH,     /* not filled */
  POOL_COUNT
} pool_kind;

typedef struct pools {
  device *on;
  struct {
    char *memory;
    size_t size, used;
  } of[POOL_COUNT];
} pools;

/* To carve a case: rewind, take its pieces, and start again if the pools then had to grow. */
void pools_rewind(pools *all);
void *pools_take(pools *all, pool_kind kind, size_t bytes);
bool pools_grow(pools *all);

pool_kind pool_of_floats(fp4_type type);

#endif
