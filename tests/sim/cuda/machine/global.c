#define _DEFAULT_SOURCE
#include "global.h"

#include "../base/arena.h"
#include "../base/settings.h"

#include <stdlib.h>
#include <sys/mman.h>

/* Each allocation has slots of its own, used in rotation so that a stale pointer stays invalid for long. */
enum { SLOT_BITS = 33, FIRST_SLOT = 128, SLOT_COUNT = 10240, ALIGNMENT = 256, MAPPED_FROM = 1 << 20 };

static allocation *slots[SLOT_COUNT];
static allocation *allocations;
static uint64_t next_slot = FIRST_SLOT;
static uint64_t bytes_in_use;

static uint64_t host_bytes(uint64_t size) {
  return 2 * round_up(size, PAGE_BYTES) + size / PAGE_BYTES + 1;
}

static uint8_t *reserve(uint64_t size) {
  if (size < MAPPED_FROM)
    return must_allocate(host_bytes(size));
  void *memory =
      mmap(NULL, host_bytes(size), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

static uint64_t find_free_slots(uint64_t count) {
  uint64_t run = 0;
  for (int tried = 0; tried < 2 * SLOT_COUNT; tried++) {
    if (next_slot == SLOT_COUNT) {
      next_slot = FIRST_SLOT;
      run = 0;
    }
    run = slots[next_slot++] ? 0 : run + 1;
    if (run == count)
      return next_slot - count;
  }
  return 0;
}

static void assign_slots(const allocation *memory, allocation *owner) {
  for (uint64_t slot = memory->address >> SLOT_BITS; slot <= (memory->address + memory->size) >> SLOT_BITS; slot++)
    slots[slot] = owner;
}

allocation *allocate_global(uint64_t size) {
  /* It straddles a multiple of 4 GiB, so that a lost carry shows, and is aligned no better than the driver promises. */
  uint64_t below = (size / 2 % (1U << 31)) / ALIGNMENT * ALIGNMENT | ALIGNMENT;
  uint64_t offset = (UINT64_C(1) << 32) - below;
  uint64_t slot = find_free_slots(((offset + size) >> SLOT_BITS) + 1);
  uint8_t *bytes = slot ? reserve(size) : NULL;
  if (!bytes)
    return NULL;
  allocation *memory = must_allocate(sizeof *memory);
  *memory = (allocation){.next = allocations,
                         .address = (slot << SLOT_BITS) + offset,
                         .size = size,
                         .bytes = bytes,
                         .states = bytes + round_up(size, PAGE_BYTES),
                         .touched_pages = bytes + 2 * round_up(size, PAGE_BYTES)};
  allocations = memory;
  assign_slots(memory, memory);
  bytes_in_use += size;
  return memory;
}

void free_global(allocation *memory) {
  allocation **link = &allocations;
  while (*link != memory)
    link = &(*link)->next;
  *link = memory->next;
  assign_slots(memory, NULL);
  bytes_in_use -= memory->size;
  if (memory->size < MAPPED_FROM)
    free(memory->bytes);
  else
    munmap(memory->bytes, host_bytes(memory->size));
  free(memory);
}

uint64_t global_bytes_in_use(void) {
  return bytes_in_use;
}

allocation *allocation_near(uint64_t address) {
  return address >> SLOT_BITS < SLOT_COUNT ? slots[address >> SLOT_BITS] : NULL;
}

allocation *find_allocation(uint64_t address, uint64_t size) {
  allocation *memory = allocation_near(address);
  return memory && size <= memory->size && address - memory->address <= memory->size - size ? memory : NULL;
}

static void age_page(uint8_t *states, uint8_t kept, uint8_t moved) {
  for (int i = 0; i < PAGE_BYTES; i++)
    states[i] = (uint8_t)((states[i] & kept) | (states[i] & moved) << 2);
}

void age_global_states(bool overlapped, bool chained) {
  uint8_t kept = WRITTEN | (overlapped && chained ? READ_BEFORE | WRITTEN_BEFORE : 0);
  uint8_t moved = overlapped ? READ_NOW | WRITTEN_NOW : 0;
  for (allocation *memory = allocations; memory; memory = memory->next) {
    for (uint64_t page = 0; memory->touched && page * PAGE_BYTES < memory->size; page++) {
      if (memory->touched_pages[page]) {
        age_page(memory->states + page * PAGE_BYTES, kept, moved);
        memory->touched_pages[page] = overlapped;
      }
    }
    memory->touched &= overlapped;
  }
}
