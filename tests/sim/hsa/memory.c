#define _DEFAULT_SOURCE
#include "memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#define GUARD_BYTES ((size_t)1 << 20)
#define WAVE_BITS 4

/* Everything is mapped lazily, so a huge allocation costs only the pages that are touched. */
typedef struct allocation {
  struct allocation *next;
  memory_kind kind;
  uint8_t *base; /* the address that programs see */
  size_t size;
  bool gpu_may_access;
  uint8_t *bytes;
  uint8_t *written;  /* device memory only: not 0 for each byte that holds a value */
  uint32_t *writers; /* the epoch and wave of each byte's last store by a kernel */
  uint32_t last_store_epoch;
  size_t copied_from, copied_to; /* the span of the copies into it since acquire number `copied_after` */
  uint64_t copied_after;
} allocation;

static allocation *allocations;
static uint32_t epoch, workgroup_epoch, dispatch_epoch, unordered_epoch, released_epoch;
static uint64_t acquires = 1;
static const argument_block *dispatch_arguments;

static void *reserve(size_t size, int protection) {
  void *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

static void release(allocation *it) {
  if (it->base)
    munmap(it->base, it->size + GUARD_BYTES);
  if (it->bytes && it->bytes != it->base)
    munmap(it->bytes, it->size);
  if (it->written)
    munmap(it->written, it->size);
  if (it->writers)
    munmap(it->writers, it->size * sizeof *it->writers);
  free(it);
}

void *map_memory(memory_kind kind, size_t size) {
  const int open = PROT_READ | PROT_WRITE;
  const bool on_device = kind == DEVICE_MEMORY;
  allocation *it = allocate_zeroed(1, sizeof *it);
  *it =
      (allocation){.next = allocations, .kind = kind, .size = size, .gpu_may_access = on_device || kind == CODE_MEMORY};
  it->base = reserve(size + GUARD_BYTES, on_device ? PROT_NONE : open);
  it->bytes = on_device ? reserve(size, open) : it->base;
  it->written = on_device ? reserve(size, open) : NULL;
  if (!it->base || !it->bytes || (on_device && !it->written)) {
    release(it);
    return NULL;
  }
  allocations = it;
  return it->base;
}

/* The allocation that holds an address or lies just below it. It moves to the front of the list. */
static allocation *find(uint64_t address) {
  for (allocation **link = &allocations; *link; link = &(*link)->next) {
    allocation *it = *link;
    if (address - (uintptr_t)it->base >= it->size + GUARD_BYTES)
      continue;
    if (it != allocations) {
      *link = it->next;
      it->next = allocations;
      allocations = it;
    }
    return it;
  }
  return NULL;
}

bool unmap_memory(void *base) {
  allocation *it = find((uintptr_t)base);
  if (!it || it->base != base)
    return false;
  allocations = it->next;
  release(it);
  return true;
}

bool allow_gpu_access(const void *base) {
  allocation *it = find((uintptr_t)base);
  if (it)
    it->gpu_may_access = true;
  return it && it->base == base;
}

/* Only kernel arguments are written this way. */
bool allow_cpu_access(const void *base) {
  allocation *it = find((uintptr_t)base);
  if (!it || it->base != base || it->kind != DEVICE_MEMORY || mprotect(it->base, it->size, PROT_READ | PROT_WRITE))
    return false;
  munmap(it->bytes, it->size);
  munmap(it->written, it->size);
  it->bytes = it->base;
  it->written = NULL;
  it->kind = KERNARG_MEMORY;
  return true;
}

void acquire_from_system(void) {
  acquires++;
}

void release_to_system(void) {
  released_epoch = epoch;
}

static void note_copy(allocation *target, size_t offset, size_t size) {
  const bool first = target->copied_after != acquires;
  if (first || offset < target->copied_from)
    target->copied_from = offset;
  if (first || offset + size > target->copied_to)
    target->copied_to = offset + size;
  target->copied_after = acquires;
}

static void require_released(const allocation *source, size_t offset, size_t size) {
  for (size_t at = offset; source->last_store_epoch > released_epoch && at < offset + size; at++)
    if (source->writers[at] >> WAVE_BITS > released_epoch)
      fault("a copy reads offset %zu of an allocation, which a kernel wrote, with no release of system scope", at);
}

static size_t offset_in(const allocation *it, uint64_t address, size_t size, const char *verb) {
  const size_t offset = address - (uintptr_t)it->base;
  if (offset > it->size || size > it->size - offset)
    fault("%s %zu bytes out of bounds, at offset %zu of an allocation of %zu", verb, size, offset, it->size);
  return offset;
}

void copy_memory(void *to, const void *from, size_t size) {
  allocation *target = find((uintptr_t)to);
  const allocation *source = find((uintptr_t)from);
  const size_t target_offset = target ? offset_in(target, (uintptr_t)to, size, "a copy writes") : 0;
  const size_t source_offset = source ? offset_in(source, (uintptr_t)from, size, "a copy reads") : 0;
  if (source)
    require_released(source, source_offset, size);
  if (target)
    note_copy(target, target_offset, size);
  uint8_t *bytes = target ? target->bytes + target_offset : to;
  const uint8_t *written = source && source->written ? source->written + source_offset : NULL;
  memmove(bytes, source ? source->bytes + source_offset : from, size);
  for (size_t i = 0; written && i < size; i++)
    bytes[i] = written[i] ? bytes[i] : POISON;
  if (target && target->written && written)
    memmove(target->written + target_offset, written, size);
  else if (target && target->written)
    memset(target->written + target_offset, 1, size);
}

argument_block copy_arguments(const void *address, size_t size) {
  argument_block block = {.address = (uintptr_t)address};
  if (!size)
    return block;
  const allocation *it = find(block.address);
  if (!it || it->kind != KERNARG_MEMORY || !it->gpu_may_access)
    fault("a packet's kernarg_address is not in kernarg memory that the GPU may access");
  if (block.address % 16)
    fault("a packet's kernarg_address is not aligned to 16 bytes");
  /* Compilers widen the last load of the arguments. */
  block.size = (size + 15) / 16 * 16;
  const size_t offset = offset_in(it, block.address, block.size, "a packet's kernel arguments take");
  block.copy = memcpy(allocate_zeroed(block.size, 1), it->bytes + offset, block.size);
  return block;
}

uint32_t next_epoch(void) {
  if (++epoch >> (32 - WAVE_BITS))
    fault("the process has passed more barriers than the simulator can order");
  return epoch;
}

void begin_dispatch(const argument_block *arguments, uint32_t unordered_since) {
  dispatch_arguments = arguments;
  unordered_epoch = unordered_since;
  dispatch_epoch = next_epoch();
}

void begin_workgroup(void) {
  workgroup_epoch = next_epoch();
}

static allocation *reach(uint64_t address, size_t size, const char *verb) {
  allocation *it = find(address);
  if (!it || !it->gpu_may_access)
    raise_exception(address);
  if (!it)
    fault("%s %zu bytes at 0x%" PRIx64 ", out of bounds of every allocation", verb, size, address);
  if (!it->gpu_may_access)
    fault("%s host memory without hsa_amd_agents_allow_access", verb);
  if (address % (size < 4 ? size : 4))
    fault("%s %zu bytes at 0x%" PRIx64 ", which is misaligned", verb, size, address);
  return it;
}

/* A workgroup's waves share a cache, so a barrier orders their accesses. Nothing orders those of two workgroups. */
static void require_order(uint32_t writer, int wave_index, size_t offset, const char *verb) {
  const uint32_t then = writer >> WAVE_BITS;
  const char *culprit = NULL;
  if (then < unordered_epoch)
    return;
  if (then < dispatch_epoch)
    culprit = "an earlier dispatch wrote, and this packet has no barrier bit";
  else if (then < workgroup_epoch)
    culprit = "another workgroup of this dispatch wrote";
  else if (wave_index == SCALAR_CACHE)
    culprit = "this dispatch wrote, and the scalar cache does not see that";
  else if (then == epoch && (int)field(writer, 0, WAVE_BITS) != wave_index)
    culprit = "another wave wrote since the last barrier";
  if (culprit)
    fault("memory race: %s offset %zu of an allocation, which %s", verb, offset, culprit);
}

static void check_arguments(uint64_t address, const uint8_t *bytes, size_t size) {
  const uint64_t offset = address - dispatch_arguments->address;
  if (offset > dispatch_arguments->size || size > dispatch_arguments->size - offset)
    fault("reads kernarg memory out of bounds of the descriptor's %zu bytes", dispatch_arguments->size);
  if (memcmp(bytes, dispatch_arguments->copy + offset, size) != 0)
    fault("its kernarg slot was reused before the dispatch completed: the bytes at %" PRIu64 " have changed", offset);
}

const uint8_t *load_bytes(int wave_index, uint64_t address, size_t size) {
  const allocation *it = reach(address, size, "reads");
  const size_t offset = offset_in(it, address, size, "reads");
  if (it->kind == KERNARG_MEMORY)
    check_arguments(address, it->bytes + offset, size);
  if (it->copied_after == acquires && offset < it->copied_to && offset + size > it->copied_from)
    fault("reads offset %zu of an allocation, which a copy wrote, with no acquire of system scope", offset);
  if (it->written && memchr(it->written + offset, 0, size))
    fault("reads %zu bytes at offset %zu of an allocation of %zu, not all of which were ever written", size, offset,
          it->size);
  if (it->writers && it->last_store_epoch >= unordered_epoch)
    for (size_t at = offset; at < offset + size; at++)
      require_order(it->writers[at], wave_index, at, "reads");
  return it->bytes + offset;
}

void store_bytes(int wave_index, uint64_t address, const uint8_t *bytes, size_t size) {
  allocation *it = reach(address, size, "writes");
  const size_t offset = offset_in(it, address, size, "writes");
  if (it->kind == KERNARG_MEMORY || it->kind == CODE_MEMORY)
    fault("writes to kernel arguments or code");
  if (!it->writers)
    it->writers = reserve(it->size * sizeof *it->writers, PROT_READ | PROT_WRITE);
  if (!it->writers)
    fault("the host is out of memory");
  for (size_t i = 0; i < size; i++) {
    /* Stores of the same value give the same result in any order. */
    if (it->bytes[offset + i] != bytes[i])
      require_order(it->writers[offset + i], wave_index, offset + i, "writes");
    it->writers[offset + i] = epoch << WAVE_BITS | (uint32_t)wave_index;
  }
  it->last_store_epoch = epoch;
  memcpy(it->bytes + offset, bytes, size);
  if (it->written)
    memset(it->written + offset, 1, size);
}

/* Atomics race with plain accesses, but not with each other. */
void raise_word(int wave_index, uint64_t address, uint32_t value) {
  enum { BY_ATOMIC = 2 };
  allocation *it = reach(address, sizeof value, "raises");
  const size_t offset = offset_in(it, address, sizeof value, "raises");
  if (!it->written)
    fault("uses an atomic on host memory, which is not modelled");
  if (it->writers && it->written[offset] == BY_ATOMIC)
    memset(&it->writers[offset], 0, sizeof value * sizeof *it->writers);
  uint32_t word = 0;
  memcpy(&word, load_bytes(wave_index, address, sizeof word), sizeof word);
  word = value > word ? value : word;
  store_bytes(wave_index, address, (const uint8_t *)&word, sizeof word);
  it->written[offset] = BY_ATOMIC;
}
