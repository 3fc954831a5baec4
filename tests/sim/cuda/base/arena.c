#include "arena.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, CHUNK_BYTES = 1 << 21, FIRST_CAPACITY = 16 };

typedef struct arena_chunk {
  struct arena_chunk *next;
  size_t size;
  char *bytes;
} arena_chunk;

void *must_allocate(size_t bytes) {
  void *memory = calloc(1, bytes ? bytes : 1);
  if (!memory) {
    fprintf(stderr, "simulator: the host has no room for %zu bytes\n", bytes);
    abort();
  }
  return memory;
}

static arena_chunk *new_chunk(size_t bytes) {
  size_t size = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
  arena_chunk *chunk = must_allocate(sizeof *chunk + ALIGNMENT + size);
  char *start = (char *)(chunk + 1);
  chunk->size = size;
  chunk->bytes = start + (ALIGNMENT - (uintptr_t)start % ALIGNMENT);
  return chunk;
}

void *arena_take(arena *from, size_t bytes) {
  bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  while (!from->current || from->used + bytes > from->current->size) {
    arena_chunk **next = from->current ? &from->current->next : &from->first;
    if (!*next)
      *next = new_chunk(bytes);
    from->current = *next;
    from->used = 0;
  }
  from->used += bytes;
  return from->current->bytes + from->used - bytes;
}

void *arena_zeroed(arena *from, size_t bytes) {
  return memset(arena_take(from, bytes), 0, bytes);
}

char *arena_string(arena *from, const char *text, size_t length) {
  return memcpy(arena_zeroed(from, length + 1), text, length);
}

void *arena_grow(arena *from, void *items, size_t count, size_t item_bytes) {
  if (count == 0)
    return arena_take(from, FIRST_CAPACITY * item_bytes);
  if (count < FIRST_CAPACITY || (count & (count - 1)))
    return items;
  return memcpy(arena_take(from, 2 * count * item_bytes), items, count * item_bytes);
}

void arena_reset(arena *from) {
  from->current = NULL;
}

void arena_free(arena *from) {
  while (from->first) {
    arena_chunk *next = from->first->next;
    free(from->first);
    from->first = next;
  }
  from->current = NULL;
}
