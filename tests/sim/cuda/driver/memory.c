/* Allocation, copies and fills. */
#include "driver.h"

#include <inttypes.h>
#include <stdlib.h>

enum { UNWRITTEN_BYTE = 0xff };

static result check_may_allocate(void) {
  result status = check_context();
  return status ? status : check_not_capturing();
}

EXPORT(cuMemGetInfo_v2, (size_t * available, size_t *total)) {
  LOCK_DRIVER;
  *total = (size_t)settings.gpu.memory_gib << 30;
  *available = *total - global_bytes_in_use();
  return check_context();
}

EXPORT(cuMemAlloc_v2, (uint64_t * address, size_t bytes)) {
  LOCK_DRIVER;
  result status = check_may_allocate();
  if (status || !bytes)
    return status ? status : INVALID_VALUE;
  bool fits = bytes <= ((uint64_t)settings.gpu.memory_gib << 30) - global_bytes_in_use();
  allocation *memory = fits ? allocate_global(bytes) : NULL;
  if (!memory)
    return OUT_OF_MEMORY;
  *address = memory->address;
  return SUCCESS;
}

EXPORT(cuMemFree_v2, (uint64_t address)) {
  LOCK_DRIVER;
  result status = check_may_allocate();
  allocation *memory = allocation_near(address);
  if (!address || (status && status != LAUNCH_FAILED))
    return status;
  if (!memory || memory->address != address)
    return refuse(INVALID_VALUE, "cuMemFree of 0x%" PRIx64 ", which starts no allocation", address);
  free_global(memory);
  return status;
}

EXPORT(cuMemAllocHost_v2, (void **address, size_t bytes)) {
  LOCK_DRIVER;
  result status = check_may_allocate();
  *address = status ? NULL : malloc(bytes);
  return status ? status : *address ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT(cuMemFreeHost, (void *address)) {
  free(address);
  return SUCCESS;
}

typedef struct span {
  uint8_t *bytes;
  uint8_t *states;
} span;

static result find_span(uint64_t address, uint64_t size, span *out) {
  const allocation *memory = find_allocation(address, size);
  if (!memory) {
    refuse(INVALID_VALUE, "a copy or fill of %" PRIu64 " bytes at 0x%" PRIx64 " is out of bounds", size, address);
    return INVALID_VALUE;
  }
  *out = (span){memory->bytes + (address - memory->address), memory->states + (address - memory->address)};
  return SUCCESS;
}

static result upload(const work *item) {
  span to;
  result status = find_span(item->to, item->bytes, &to);
  if (status)
    return status;
  memcpy(to.bytes, item->host, item->bytes);
  memset(to.states, WRITTEN, item->bytes);
  return SUCCESS;
}

static result download(const work *item) {
  span from;
  result status = find_span(item->from, item->bytes, &from);
  uint8_t *to = item->host;
  for (uint64_t i = 0, size = status ? 0 : item->bytes; i < size; i++)
    to[i] = from.bytes[i] | (from.states[i] & WRITTEN ? 0 : UNWRITTEN_BYTE);
  return status;
}

static result copy_on_device(const work *item) {
  span to;
  span from;
  if (find_span(item->to, item->bytes, &to) || find_span(item->from, item->bytes, &from))
    return INVALID_VALUE;
  memmove(to.bytes, from.bytes, item->bytes);
  memmove(to.states, from.states, item->bytes);
  return SUCCESS;
}

static result fill(const work *item) {
  span to;
  if (find_span(item->to, item->bytes, &to) || item->to % item->pattern_bytes)
    return INVALID_VALUE;
  if (item->pattern_bytes == 1)
    memset(to.bytes, (int)item->pattern, item->bytes);
  for (uint64_t i = 0; item->pattern_bytes > 1 && i < item->bytes; i += item->pattern_bytes)
    memcpy(to.bytes + i, &item->pattern, item->pattern_bytes);
  memset(to.states, WRITTEN, item->bytes);
  return SUCCESS;
}

static result transfer(stream *s, work item) {
  LOCK_DRIVER;
  return item.bytes ? submit(s, &item) : check_context();
}

EXPORT(cuMemcpyHtoDAsync_v2, (uint64_t to, void *from, size_t bytes, stream *s)) {
  return transfer(s, (work){.run = upload, .to = to, .host = from, .bytes = bytes});
}

EXPORT(cuMemcpyDtoHAsync_v2, (void *to, uint64_t from, size_t bytes, stream *s)) {
  return transfer(s, (work){.run = download, .host = to, .from = from, .bytes = bytes});
}

EXPORT(cuMemcpyDtoDAsync_v2, (uint64_t to, uint64_t from, size_t bytes, stream *s)) {
  return transfer(s, (work){.run = copy_on_device, .to = to, .from = from, .bytes = bytes});
}

EXPORT(cuMemsetD8Async, (uint64_t to, unsigned char value, size_t count, stream *s)) {
  return transfer(s, (work){.run = fill, .to = to, .bytes = count, .pattern = value, .pattern_bytes = 1});
}

EXPORT(cuMemsetD32Async, (uint64_t to, unsigned value, size_t count, stream *s)) {
  return transfer(s, (work){.run = fill, .to = to, .bytes = 4 * count, .pattern = value, .pattern_bytes = 4});
}

EXPORT(cuMemcpyHtoD_v2, (uint64_t to, void *from, size_t bytes)) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, NULL);
}

EXPORT(cuMemcpyDtoH_v2, (void *to, uint64_t from, size_t bytes)) {
  return cuMemcpyDtoHAsync_v2(to, from, bytes, NULL);
}

EXPORT(cuMemcpyDtoD_v2, (uint64_t to, uint64_t from, size_t bytes)) {
  return cuMemcpyDtoDAsync_v2(to, from, bytes, NULL);
}

EXPORT(cuMemsetD8_v2, (uint64_t to, unsigned char value, size_t count)) {
  return cuMemsetD8Async(to, value, count, NULL);
}

EXPORT(cuMemsetD32_v2, (uint64_t to, unsigned value, size_t count)) {
  return cuMemsetD32Async(to, value, count, NULL);
}
