/* Tensor memory, and the order of the tcgen05 instructions that use it. */
#ifndef SIM_TENSOR_MEMORY_H
#define SIM_TENSOR_MEMORY_H

#include "../machine/access.h"

enum { TENSOR_LANES = 128, QUARTERS = TENSOR_LANES / LANES, ALLOCATION_UNIT = 32 };

/* A shadow cell is one column of a quarter, with a bit for every two lanes. */
typedef struct tensor_memory {
  uint32_t words[TENSOR_LANES][TENSOR_COLUMNS];
  shadow shadow;
  uint32_t allocated; /* a bit for each unit */
  uint32_t last_request;
  bool relinquished;
} tensor_memory;

/* A warp's accesses to tensor memory are checked against `view`, which follows its clock only at a fence. */
typedef struct tensor_queues {
  vector_clock *view;
  stamp products;
  stamp copies;
  stamp loads;
  stamp stores;
  stamp loads_done;
  stamp stores_done;
} tensor_queues;

tensor_queues *tensor_queues_of(warp *w);

/* Starts the next operation of a queue. */
accessor issue_tensor_access(warp *w, int lane, stamp *queue_time, const char *kind);

/* Whole columns of `lane_count` lanes, 16 or a multiple of 32, from an address. */
void touch_tensor(const accessor *by, uint32_t address, uint32_t lane_count, uint32_t column_count, access_kind kind);

static inline uint32_t *tensor_word(const warp *w, uint32_t address, uint32_t lane, uint32_t column) {
  return &w->block->tensor_memory->words[(address >> 16) + lane][(address & 0xffff) + column];
}

static inline uint32_t tensor_address(const warp *w, const operand *o, uint32_t lane) {
  return (uint32_t)(lane_value(w, o, lane) + (uint64_t)o->value);
}

#endif
