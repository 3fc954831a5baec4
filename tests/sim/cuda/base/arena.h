/* Storage that is released all at once, so that a fault may unwind without leaking. */
#ifndef SIM_ARENA_H
#define SIM_ARENA_H

#include <stddef.h>

typedef struct arena {
  struct arena_chunk *first;
  struct arena_chunk *current;
  size_t used;
} arena;

void *arena_take(arena *from, size_t bytes); /* aligned to 64, contents unspecified */
void *arena_zeroed(arena *from, size_t bytes);
char *arena_string(arena *from, const char *text, size_t length);
void arena_reset(arena *from); /* keeps the chunks for reuse */
void arena_free(arena *from);

/* An array of `count` items with room for one more. Its capacity is implied by the count. */
void *arena_grow(arena *from, void *items, size_t count, size_t item_bytes);

/* calloc that ends the process when the host is out of memory. */
void *must_allocate(size_t bytes);

#endif
