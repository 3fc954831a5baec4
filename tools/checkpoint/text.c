#include "text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

span whole(const char *text) {
  return (span){text, strlen(text)};
}

const char *leaf_of(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot ? dot + 1 : name;
}

span module_of(const char *name) {
  return (span){name, (size_t)(leaf_of(name) - name)};
}

bool span_is(span part, const char *text) {
  return strlen(text) == part.length && memcmp(part.text, text, part.length) == 0;
}

int compare_joined(const char *text, span head, const char *tail) {
  int order = strncmp(text, head.text, head.length);
  return order ? order : strcmp(text + head.length, tail);
}

bool starts_with(const char *text, span head) {
  return strncmp(text, head.text, head.length) == 0;
}

bool ends_with(const char *text, const char *suffix) {
  return strlen(text) >= strlen(suffix) && strcmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

static span next_word(const char **words) {
  span word = {*words, strcspn(*words, " ")};
  *words += word.length + ((*words)[word.length] == ' ');
  return word;
}

/* Not strncasecmp, which follows the program's locale. */
static bool starts_with_any_case(const char *text, span word) {
  for (size_t i = 0; i < word.length; i++)
    if ((text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]) != word.text[i])
      return false;
  return true;
}

bool mentions(const char *text, const char *words) {
  while (*words) {
    span word = next_word(&words);
    for (const char *at = text; *at; at++)
      if (starts_with_any_case(at, word))
        return true;
  }
  return false;
}

bool is_one_of(const char *text, const char *words) {
  while (*words)
    if (span_is(next_word(&words), text))
      return true;
  return false;
}

void *make_room(void *items, size_t count, size_t item_size) {
  bool full = (count & (count - 1)) == 0; /* the capacity is the next power of two */
  return full ? realloc(items, (count ? 2 * count : 1) * item_size) : items;
}

void *arena_adopt(arena *pool, void *memory) {
  void **blocks = memory ? make_room(pool->blocks, pool->count, sizeof *blocks) : NULL;
  if (!blocks) {
    free(memory);
    return NULL;
  }
  pool->blocks = blocks;
  return blocks[pool->count++] = memory;
}

char *arena_print(arena *pool, const char *format, ...) {
  va_list values;
  va_start(values, format);
  int length = vsnprintf(NULL, 0, format, values);
  va_end(values);
  char *text = length < 0 ? NULL : arena_adopt(pool, malloc((size_t)length + 1));
  if (!text)
    return NULL;
  va_start(values, format);
  vsnprintf(text, (size_t)length + 1, format, values);
  va_end(values);
  return text;
}

void arena_free(arena *pool) {
  for (size_t i = 0; i < pool->count; i++)
    free(pool->blocks[i]);
  free(pool->blocks);
  *pool = (arena){0};
}
