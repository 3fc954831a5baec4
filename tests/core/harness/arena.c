#include "arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RESET_SCRATCH_BYTES ((size_t)1 << 20)
#define INDEX_SHIFT 40
#define FAR_SPAN ((int64_t)5 << 30)

static size_t total_size(const buffer *one) {
  return one->before + one->size + one->after;
}

uint8_t *arena_add(arena *memory, const char *name, buffer_role role, int64_t size, int64_t skew, uint8_t poison) {
  if (memory->count == MAX_BUFFERS)
    die("a case has more than %d buffers", MAX_BUFFERS);
  size_t guard = role != ROLE_INPUT || size == 0 ? GUARD_SIZE : 0;
  buffer *added = &memory->buffers[memory->count++];
  *added = (buffer){name, role, poison, guard + (size_t)skew, (size_t)size, guard, {NULL}, 0, 0};
  return (uint8_t *)(((uintptr_t)memory->count << INDEX_SHIFT) + added->before);
}

int64_t arena_spread(arena *memory, int64_t piece, int64_t pieces) {
  buffer *last = &memory->buffers[memory->count - 1];
  last->piece = (size_t)piece;
  last->far_step = (size_t)(fp4_round_up(FAR_SPAN / (pieces - 1), 256) + piece);
  return (int64_t)last->far_step;
}

int arena_spread_count(const arena *memory) {
  int count = 0;
  for (int i = 0; i < memory->count; i++)
    count += memory->buffers[i].piece != 0;
  return count;
}

/* Which piece holds a byte of the allocation. The guard bands go with the first and the last. */
static size_t piece_of(const buffer *one, size_t at) {
  if (!one->piece || at < one->before)
    return 0;
  return (size_t)least_of((int64_t)(at - one->before), (int64_t)one->size - 1) / one->piece;
}

static size_t device_offset(const buffer *one, size_t at) {
  return at + piece_of(one, at) * (one->far_step - one->piece);
}

static void gather_stride(const arena *memory, const void *stand_in, int64_t *stride) {
  if (!stand_in)
    return;
  const buffer *one = &memory->buffers[((uintptr_t)stand_in >> INDEX_SHIFT) - 1];
  if (one->piece && *stride == (int64_t)one->far_step)
    *stride = (int64_t)one->piece;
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
  located.row_globals = locate(memory, matrix->row_globals, side);
  if (side != SIDE_DEVICE) {
    gather_stride(memory, matrix->data, &located.row_stride);
    gather_stride(memory, matrix->data, &located.batch_stride);
    gather_stride(memory, matrix->scales, &located.scale_row_stride);
    gather_stride(memory, matrix->scales, &located.scale_batch_stride);
  }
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
    MUST(fp4_alloc(memory->device, device_offset(one, total_size(one)), &on_device, &error));
    one->memory[SIDE_DEVICE] = on_device;
    one->memory[SIDE_EXPECTED] = memset(allocate(total_size(one)), one->poison, total_size(one));
    one->memory[SIDE_RESULT] = allocate(total_size(one));
  }
}

/* The bytes from `at` that lie together on the device, up to `end`. */
static size_t run_length(const buffer *one, size_t at, size_t end) {
  size_t piece = piece_of(one, at);
  return (piece == piece_of(one, end) ? end : one->before + (piece + 1) * one->piece) - at;
}

static void upload(const arena *memory, const buffer *one, memory_side from, size_t end) {
  for (size_t at = 0; at < end; at += run_length(one, at, end)) {
    uint8_t *to = one->memory[SIDE_DEVICE] + device_offset(one, at);
    MUST(fp4_upload(memory->device, to, one->memory[from] + at, run_length(one, at, end), NULL, &error));
  }
}

static void download(const arena *memory, const buffer *one, size_t first, size_t size) {
  size_t end = first + size;
  for (size_t at = first; at < end; at += run_length(one, at, end)) {
    const uint8_t *from = one->memory[SIDE_DEVICE] + device_offset(one, at);
    MUST(fp4_download(memory->device, one->memory[SIDE_RESULT] + at, from, run_length(one, at, end), NULL, &error));
  }
}

void arena_upload(const arena *memory) {
  for (int i = 0; i < memory->count; i++)
    upload(memory, &memory->buffers[i], SIDE_EXPECTED, total_size(&memory->buffers[i]));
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
      upload(memory, one, SIDE_RESULT, total_size(one));
    } else if (one->role == ROLE_SCRATCH) { /* or a read that came too early would find the last run's values */
      upload(memory, one, SIDE_EXPECTED, total_size(one) < RESET_SCRATCH_BYTES ? total_size(one) : RESET_SCRATCH_BYTES);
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
