#include "access.h"

#include "global.h"

#include <inttypes.h>

location resolve_generic(uint64_t address) {
  static const state_space windowed[] = {SHARED_CLUSTER, LOCAL, PARAM, CONSTANT};
  for (size_t i = 0; i < COUNT(windowed); i++)
    if (address >> 32 == window(windowed[i]) >> 32)
      return (location){windowed[i], (uint32_t)address};
  return (location){GLOBAL, address};
}

void check_alignment(const accessor *by, uint64_t address, uint32_t alignment, const char *what) {
  if (address & (alignment - 1))
    fault(by->warp, by->lane, "misaligned: %s 0x%" PRIx64 " is not a multiple of %u", what, address, alignment);
}

shared_place find_shared(const accessor *by, location at, uint32_t size) {
  const warp *w = by->warp;
  if (at.space != SHARED && at.space != SHARED_CLUSTER)
    fault(w, by->lane, "0x%" PRIx64 " is not an address in shared memory", at.address);
  uint32_t rank = (uint32_t)at.address >> RANK_SHIFT;
  uint32_t offset = (uint32_t)at.address % (1U << RANK_SHIFT);
  if (rank >= w->cluster->block_count || (at.space == SHARED && rank != w->block->rank))
    fault(w, by->lane, "out of bounds: shared address 0x%" PRIx64 " is not in this %s", at.address,
          at.space == SHARED ? "block" : "cluster");
  block *b = &w->cluster->blocks[rank];
  if (offset < RESERVED_SHARED || (uint64_t)offset + size > b->shared_end)
    fault(w, by->lane, "out of bounds: %u bytes at 0x%x of shared memory, which spans 0x%x to 0x%x", size, offset,
          RESERVED_SHARED, b->shared_end);
  if (!b->live_warps)
    fault(w, by->lane, "the block of cluster rank %u has exited before this access to its shared memory", rank);
  return (shared_place){b, offset};
}

uint8_t *touch_shared(const accessor *by, shared_place place, uint32_t size, access_kind kind) {
  const shadow *memory = &place.block->shared_shadow;
  for (uint32_t at = place.offset, end = at + size; at < end;) {
    uint32_t room = GRANULE - at % GRANULE;
    uint32_t count = end - at < room ? end - at : room;
    uint16_t bytes = (uint16_t)(((1U << count) - 1) << at % GRANULE);
    if (kind != STORE)
      record_read(by, memory, at / GRANULE, bytes);
    if (kind == STORE || kind == UPDATE)
      record_write(by, memory, at / GRANULE, bytes);
    at += count;
  }
  if (kind == STORE || kind == UPDATE)
    memset(memory->writer_lanes + place.offset, by->lane, size);
  return place.block->shared + place.offset;
}

_Noreturn static void global_out_of_bounds(const accessor *by, uint64_t address, uint64_t size) {
  const allocation *near = allocation_near(address);
  if (!near)
    fault(by->warp, by->lane, "out of bounds: global address 0x%" PRIx64 " is in no allocation", address);
  fault(by->warp, by->lane, "out of bounds: %" PRIu64 " bytes at offset %" PRId64 " of an allocation of %" PRIu64, size,
        (int64_t)(address - near->address), near->size);
}

void check_global_bounds(const accessor *by, uint64_t address, uint64_t size) {
  if (!find_allocation(address, size))
    global_out_of_bounds(by, address, size);
}

__attribute__((cold)) static void explain_states(const accessor *by, const allocation *memory, uint64_t offset,
                                                 uint8_t required, uint8_t forbidden) {
  while ((memory->states[offset] & (required | forbidden)) == required)
    offset++;
  uint8_t found = memory->states[offset] & forbidden;
  const char *problem = !found                ? "read of unwritten global memory"
                        : found & WRITTEN_NOW ? "read-only load of global memory that this kernel writes"
                                              : "race with the previous kernel, before griddepcontrol.wait,";
  fault(by->warp, by->lane, "%s at offset %" PRIu64 " of an allocation of %" PRIu64, problem, offset, memory->size);
}

static bool states_allow(const uint8_t *states, uint64_t size, uint8_t required, uint8_t forbidden) {
  const uint32_t each_byte = 0x01010101;
  uint32_t wrong = 0;
  uint64_t i = 0;
  for (uint32_t four = 0; i + sizeof four <= size; i += sizeof four) {
    memcpy(&four, states + i, sizeof four);
    wrong |= (four & (required | forbidden) * each_byte) ^ required * each_byte;
  }
  for (; i < size; i++)
    wrong |= (states[i] & (required | forbidden)) ^ required;
  return !wrong;
}

static void add_states(uint8_t *states, uint64_t size, uint8_t added) {
  uint64_t i = 0;
  for (uint32_t four = 0; i + sizeof four <= size; i += sizeof four) {
    memcpy(&four, states + i, sizeof four);
    four |= added * 0x01010101U;
    memcpy(states + i, &four, sizeof four);
  }
  for (; i < size; i++)
    states[i] |= added;
}

/* A relaxed load may run ahead of the kernel that writes its bytes, and then finds anything at all. */
static uint8_t *arbitrary_bytes(const accessor *by, uint64_t address) {
  static _Thread_local uint8_t of_lanes[LANES][2 * GRANULE];
  uint64_t random = address + settings.seed;
  for (size_t i = 0; i < sizeof *of_lanes; i++)
    of_lanes[by->lane][i] = (uint8_t)random_below(&random, UINT8_MAX + 1);
  return of_lanes[by->lane];
}

uint8_t *touch_global(const accessor *by, uint64_t address, uint64_t size, access_kind kind) {
  allocation *memory = find_allocation(address, size);
  if (!memory)
    global_out_of_bounds(by, address, size);
  uint64_t offset = address - memory->address;
  bool writes = kind == STORE || kind == UPDATE;
  uint8_t required = kind == STORE || waived(WAIVE_UNWRITTEN) ? 0 : WRITTEN;
  uint8_t forbidden = kind == LOAD_READ_ONLY ? WRITTEN_NOW : 0;
  if (!has_seen(by->clock, SEEN, by->warp->cluster->earlier_grids))
    forbidden |= WRITTEN_BEFORE | (writes ? READ_BEFORE : 0);
  if (!states_allow(memory->states + offset, size, required, forbidden)) {
    if (kind == LOAD_RELAXED && forbidden)
      return arbitrary_bytes(by, address);
    explain_states(by, memory, offset, required, forbidden);
  }
  add_states(memory->states + offset, size, writes ? WRITTEN | WRITTEN_NOW : READ_NOW);
  for (uint64_t page = offset / PAGE_BYTES; page * PAGE_BYTES < offset + size; page++)
    memory->touched_pages[page] = true;
  memory->touched = true;
  return memory->bytes + offset;
}

static uint8_t *within(const accessor *by, location at, uint32_t size, uint8_t *base, uint32_t begin, uint32_t end) {
  if (at.address < begin || at.address + size > end)
    fault(by->warp, by->lane, "out of bounds: %u bytes at offset %" PRId64 " of the %u bytes of %s", size,
          (int64_t)(at.address - begin), end - begin,
          at.space == PARAM   ? "parameters"
          : at.space == LOCAL ? "local memory"
                              : "constants");
  return base + at.address;
}

uint8_t *touch(const accessor *by, location at, uint32_t size, access_kind kind) {
  const warp *w = by->warp;
  const kernel *k = w->launch->kernel;
  if (at.space == GLOBAL)
    return touch_global(by, at.address, size, kind);
  if (at.space == SHARED || at.space == SHARED_CLUSTER)
    return touch_shared(by, find_shared(by, at, size), size, kind);
  if (at.space == LOCAL)
    return within(by, at, size, w->local + (size_t)by->lane * k->local_bytes, 0, k->local_bytes);
  if (kind == STORE || kind == UPDATE)
    fault(w, by->lane, "a store to parameters or constants");
  if (at.space == PARAM)
    return within(by, at, size, w->launch->parameters, k->parameter_begin, k->parameter_end);
  return within(by, at, size, k->module->constant_bank, 0, k->module->constant_bytes);
}
