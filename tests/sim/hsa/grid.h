/* Running one dispatch: its workgroups one after another, and their waves in turns, both in a seeded order. */
#ifndef SIM_HSA_GRID_H
#define SIM_HSA_GRID_H

#include "kernel.h"
#include "memory.h"

typedef struct grid {
  kernel *kernel;
  uint32_t size[3]; /* in work-items */
  uint32_t group_size[3];
  uint32_t lds_bytes;
  argument_block arguments;
} grid;

/* Faults where the hardware could not run it. */
void check_grid(const grid *it);
/* Returns the number of instructions executed. */
uint64_t run_grid(const grid *it, uint32_t unordered_since);

#endif
