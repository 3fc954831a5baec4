/* Checked access to each state space. Every function faults rather than return something invalid. */
#ifndef SIM_ACCESS_H
#define SIM_ACCESS_H

#include "machine.h"

typedef enum access_kind { LOAD, STORE, UPDATE, LOAD_READ_ONLY, LOAD_RELAXED } access_kind;

/* Where a space other than global lies among generic addresses. */
static inline uint64_t window(state_space space) {
  if (space == GENERIC || space == GLOBAL)
    return 0;
  return (UINT64_C(0x5100) + (space == SHARED_CLUSTER ? SHARED : space)) << 32;
}

typedef struct location {
  state_space space;
  uint64_t address;
} location;

typedef struct shared_place {
  block *block;
  uint32_t offset;
} shared_place;

location resolve_generic(uint64_t address);

static inline location locate(const warp *w, const operand *o, state_space space, uint32_t lane) {
  uint64_t address = lane_value(w, o, lane) + (uint64_t)o->value;
  if (space == GENERIC)
    return resolve_generic(address + window(o->space));
  return (location){space, space == GLOBAL ? address : (uint32_t)address};
}

static inline accessor by_thread(warp *w, uint32_t lane) {
  return (accessor){.warp = w, .lane = (int)lane, .clock = w->clock, .view = SEEN, .when = w->now};
}

void check_alignment(const accessor *by, uint64_t address, uint32_t alignment, const char *what);

void check_global_bounds(const accessor *by, uint64_t address, uint64_t size);

/* Bounds and ownership only. */
shared_place find_shared(const accessor *by, location at, uint32_t size);
/* Records an access to a range that find_shared has passed. */
uint8_t *touch_shared(const accessor *by, shared_place place, uint32_t size, access_kind kind);
uint8_t *touch_global(const accessor *by, uint64_t address, uint64_t size, access_kind kind);
uint8_t *touch(const accessor *by, location at, uint32_t size, access_kind kind);

/* The swizzles of TMA and of matrix descriptors: rows of `span` bytes, with 16-byte chunks permuted by address bits. */
static inline uint32_t swizzle(uint32_t offset, uint32_t span) {
  return span > GRANULE ? offset ^ (offset >> 3 & (span - GRANULE)) : offset;
}

#endif
