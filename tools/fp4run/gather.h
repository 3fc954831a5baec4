/* Brings chosen rows of a device matrix, in any layout, to the host as a dense linear one. */
#ifndef FP4RUN_GATHER_H
#define FP4RUN_GATHER_H

#include "product.h"

typedef struct sample {
  int64_t *at;
  int64_t count;
} sample;

/* One matrix of a device stack. */
typedef struct source {
  const fp4_matrix *stack;
  int64_t entry, rows, columns;
} source;

const void *row_address(const source *from, int64_t row);
/* `cpu` undoes the layouts. A `global_ptr`, which has a value for each entry, is folded into `global`. */
fp4_matrix gather_rows(device *on, device *cpu, const source *from, sample rows);
void free_gathered(const fp4_matrix *gathered);

/* Value `index` of a host array of F16, BF16 or F32. */
double value_at(fp4_type type, const void *values, int64_t index);

#endif
