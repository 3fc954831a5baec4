#include "scanner.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void syntax_error(scanner *s, const char *format, ...) {
  char message[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  fprintf(stderr, "simulator: %s:%d: %s\n", s->module->path, s->line, message);
  longjmp(s->failed, 1);
}

static char *blank_block_comment(char *at) {
  char *end = strstr(at + 2, "*/");
  end = end ? end + 2 : at + strlen(at);
  for (; at < end; at++)
    *at = *at == '\n' ? '\n' : ' ';
  return end;
}

void blank_comments(char *text) {
  for (char *at = strchr(text, '/'); at; at = strchr(at, '/')) {
    if (at[1] == '/')
      memset(at, ' ', strcspn(at, "\n"));
    else if (at[1] == '*')
      at = blank_block_comment(at);
    else
      at++;
  }
}

char peek(scanner *s) {
  for (; *s->at && *s->at <= ' '; s->at++)
    s->line += *s->at == '\n';
  return *s->at;
}

bool accept(scanner *s, char symbol) {
  bool found = peek(s) == symbol;
  s->at += found;
  return found;
}

void expect(scanner *s, char symbol) {
  if (!accept(s, symbol))
    syntax_error(s, "expected '%c' before '%.*s'", symbol, (int)strcspn(s->at, "\n"), s->at);
}

void skip_line(scanner *s) {
  s->at += strcspn(s->at, "\n");
}

void skip_braces(scanner *s) {
  int depth = 0;
  for (;;) {
    s->at += strcspn(s->at, "{}\n");
    char found = *s->at;
    if (!found)
      syntax_error(s, "a { is not closed");
    s->at++;
    s->line += found == '\n';
    depth += found == '{';
    if (found == '}' && --depth == 0)
      return;
  }
}

bool starts_name(char first) {
  return isalpha((unsigned char)first) || first == '_' || first == '%' || first == '$';
}

static word read_until(scanner *s, bool stop_at_dot) {
  char first = peek(s);
  if (!starts_name(first) && first != '.')
    syntax_error(s, "expected a name before '%.*s'", (int)strcspn(s->at, "\n"), s->at);
  const char *start = s->at++;
  for (;;) {
    char next = *s->at;
    if (next == ':' && s->at[1] == ':')
      s->at += 2;
    else if (isalnum((unsigned char)next) || next == '_' || next == '$' || (next == '.' && !stop_at_dot))
      s->at++;
    else
      return (word){start, (size_t)(s->at - start)};
  }
}

word read_word(scanner *s) {
  return read_until(s, false);
}

word read_directive(scanner *s) {
  return read_until(s, true);
}

bool word_is(word w, const char *text) {
  return strncmp(w.text, text, w.length) == 0 && !text[w.length];
}

static void read_initialiser(scanner *s, variable *v, uint32_t element_bytes) {
  uint32_t count = 0;
  uint64_t *values = NULL;
  while (peek(s) != ';') {
    if (accept(s, '{') || accept(s, '}') || accept(s, ','))
      continue;
    values = arena_grow(&s->module->storage, values, count, sizeof *values);
    values[count++] = constant_bits(read_constant(s), element_bytes == 8);
  }
  if (v->bytes < count * element_bytes)
    v->bytes = count * element_bytes;
  v->initial = arena_zeroed(&s->module->storage, v->bytes);
  for (size_t i = 0; i < count; i++)
    memcpy(v->initial + i * element_bytes, &values[i], element_bytes);
}

variable read_variable(scanner *s, state_space space) {
  variable v = {.space = space};
  uint32_t element_bytes = 0;
  bool pointer = false;
  while (peek(s) == '.') {
    word attribute = read_directive(s);
    ptx_type type = find_type(attribute.text + 1, attribute.length - 1);
    if (type) {
      element_bytes = type_bits[type] / 8;
    } else if (word_is(attribute, ".align")) {
      uint32_t alignment = (uint32_t)read_integer(s);
      v.alignment = pointer ? v.alignment : alignment;
    } else if (word_is(attribute, ".ptr") || pointer) {
      pointer = true;
    } else {
      syntax_error(s, "unknown attribute %.*s", (int)attribute.length, attribute.text);
    }
  }
  if (!element_bytes)
    syntax_error(s, "a variable has no type");
  word name = read_word(s);
  v.name = arena_string(&s->module->storage, name.text, name.length);
  v.alignment = v.alignment ? v.alignment : element_bytes;
  v.bytes = element_bytes;
  while (accept(s, '[')) {
    v.bytes *= peek(s) == ']' ? 0 : (uint32_t)read_integer(s);
    expect(s, ']');
  }
  if (accept(s, '='))
    read_initialiser(s, &v, element_bytes);
  return v;
}
