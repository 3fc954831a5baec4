#include "arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INDEX_SHIFT 40

static size_t total_size(const buffer *one) {
  return one->before + one->size + one->after;
}

uint8_t *arena_add(arena *memory, const char *name, buffer_role role, int64_t size, int64_t skew, uint8_t poison) {
  if (memory->count == MAX_BUFFERS)
    die("a case has more than %d buffers", MAX_BUFFERS);
  size_t guard = role != ROLE_INPUT || size == 0 ? GUARD_SIZE : 0;
  buffer *added = &memory->buffers[memory->count++];
  *added = (buffer){name, role, poison, guard + (size_t)skew, (size_t)size, guard, {NULL}};
  return (uint8_t *)(((uintptr_t)memory->count << INDEX_SHIFT) + added->before);
}

void *locate(const arena *memory, const void *stand_in, memory_side side) {
  uintptr_t number = (uintptr_t)stand_in >> INDEX_SHIFT;
  if (number == 0)
    return NULL;
  return memory->buffers[number - 1].memory[side] + ((uintptr_t)stand_in - (number << INDEX_SHIFT));
}

fp4_matrix locate_matrix(const arena *memory, const fp4_matrix *matrix, memory_side side) {
  fp4_matrix located = *matrix;
  located.data = locate(memory, matrix->data, side);
  located.scales = locate(memory, matrix->scales, side);
  located.global_ptr = locate(memory, matrix->global_ptr, side);
  return located;
}

fp4_matrix locate_completed(const arena *memory, const fp4_matrix *matrix, int64_t rows, int64_t columns,
                            memory_side side) {
  fp4_matrix located = locate_matrix(memory, matrix, side);
  fp4_complete_matrix(&located, rows, columns);
  return located;
}

void arena_create(arena *memory) {
  for (buffer *one = memory->buffers; one < memory->buffers + memory->count; one++) {
    if (one->memory[SIDE_DEVICE])
      continue;
    void *on_device;
    MUST(fp4_alloc(memory->device, total_size(one), &on_device, &error));
    one->memory[SIDE_DEVICE] = on_device;
    one->memory[SIDE_EXPECTED] = memset(allocate(total_size(one)), one->poison, total_size(one));
    one->memory[SIDE_RESULT] = allocate(total_size(one));
  }
}

static void upload(const arena *memory, const buffer *one, memory_side from) {
  MUST(fp4_upload(memory->device, one->memory[SIDE_DEVICE], one->memory[from], total_size(one), NULL, &error));
}

static void download(const arena *memory, const buffer *one, size_t at, size_t size) {
  MUST(fp4_download(memory->device, one->memory[SIDE_RESULT] + at, one->memory[SIDE_DEVICE] + at, size, NULL, &error));
}

void arena_upload(const arena *memory) {
  for (int i = 0; i < memory->count; i++)
    upload(memory, &memory->buffers[i], SIDE_EXPECTED);
}

void arena_download(const arena *memory) {
  for (const buffer *one = memory->buffers; one < memory->buffers + memory->count; one++) {
    if (one->role != ROLE_SCRATCH) {
      download(memory, one, 0, total_size(one));
      continue;
    }
    download(memory, one, 0, one->before);
    download(memory, one, one->before + one->size, one->after);
  }
}

static bool range_matches(const buffer *one, size_t first, size_t size, char *fault) {
  const uint8_t *expected = one->memory[SIDE_EXPECTED];
  const uint8_t *result = one->memory[SIDE_RESULT];
  if (memcmp(expected + first, result + first, size) == 0)
    return true;
  size_t at = first;
  while (expected[at] == result[at])
    at++;
  snprintf(fault, FAULT_SIZE, "byte %lld of %s (%zu bytes%s) is 0x%02x, not 0x%02x%s",
           (long long)at - (long long)one->before, one->name, one->size, one->role == ROLE_INPUT ? ", an input" : "",
           result[at], expected[at], expected[at] == one->poison ? ", which may mean that it must not be written" : "");
  return false;
}

static bool buffer_matches(const buffer *one, char *fault) {
  if (one->role != ROLE_SCRATCH)
    return range_matches(one, 0, total_size(one), fault);
  return range_matches(one, 0, one->before, fault) && range_matches(one, one->before + one->size, one->after, fault);
}

bool arena_matches(const arena *memory, char *fault) {
  for (int i = 0; i < memory->count; i++)
    if (!buffer_matches(&memory->buffers[i], fault))
      return false;
  return true;
}

void arena_reset_outputs(const arena *memory) {
  for (const buffer *one = memory->buffers; one < memory->buffers + memory->count; one++)
    if (one->role == ROLE_OUTPUT) {
      memset(one->memory[SIDE_RESULT], one->poison, total_size(one));
      upload(memory, one, SIDE_RESULT);
    }
}

bool arena_outputs_repeat(const arena *memory, char *fault) {
  for (const buffer *one = memory->buffers; one < memory->buffers + memory->count; one++)
    if (one->role == ROLE_OUTPUT) {
      download(memory, one, 0, total_size(one));
      if (!buffer_matches(one, fault))
        return false;
    }
  return true;
}

void arena_destroy(arena *memory) {
  for (buffer *one = memory->buffers; one < memory->buffers + memory->count; one++) {
    MUST(fp4_free(memory->device, one->memory[SIDE_DEVICE], &error));
    free(one->memory[SIDE_EXPECTED]);
    free(one->memory[SIDE_RESULT]);
  }
  memory->count = 0;
}
