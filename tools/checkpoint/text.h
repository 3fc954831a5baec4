/* Parts of names, and memory that is freed all at once. */
#ifndef CHECKPOINT_TEXT_H
#define CHECKPOINT_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#define LENGTH_OF(array) (sizeof(array) / sizeof *(array))

typedef struct span {
  const char *text;
  size_t length;
} span;

span whole(const char *text);
/* "a.b." of "a.b.c", and nothing of "c". */
span module_of(const char *name);
/* "c" of "a.b.c". */
const char *leaf_of(const char *name);
bool span_is(span part, const char *text);
/* As strcmp(text, head followed by tail). */
int compare_joined(const char *text, span head, const char *tail);
bool starts_with(const char *text, span head);
bool ends_with(const char *text, const char *suffix);
/* `words` are lower case, with spaces between them. The first of these ignores the case of `text`. */
bool mentions(const char *text, const char *words);
bool is_one_of(const char *text, const char *words);

/* Returns `items`, moved if need be so that it has room for item number `count`; NULL when memory runs out. */
void *make_room(void *items, size_t count, size_t item_size);

typedef struct arena {
  void **blocks;
  size_t count;
} arena;

/* These return NULL when memory runs out. The first takes over memory from malloc, even then. */
void *arena_adopt(arena *pool, void *memory);
char *arena_print(arena *pool, const char *format, ...) __attribute__((format(printf, 2, 3)));
void arena_free(arena *pool);

#endif
