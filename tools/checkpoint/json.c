#include "json.h"

#include "utf8.h"

#include <ctype.h>
#include <string.h>

static int peek(const json *in) {
  return in->at < in->end ? *in->at : -1;
}

static bool take_any(json *in, const char *characters) {
  bool found = peek(in) > 0 && strchr(characters, peek(in));
  in->at += found;
  return found;
}

static void skip_space(json *in) {
  while (take_any(in, " \t\r\n"))
    continue;
}

static bool expected(const json *in, const char *what) {
  return FAIL(in->why, "expected %s at byte %td of the JSON%s", what, in->at - in->start,
              in->at == in->end ? ", which ends there" : "");
}

bool json_accept(json *in, const char *token) {
  skip_space(in);
  size_t length = strlen(token);
  if ((size_t)(in->end - in->at) < length || memcmp(in->at, token, length) != 0)
    return false;
  in->at += length;
  return true;
}

bool json_finish(json *in) {
  skip_space(in);
  return in->at == in->end || expected(in, "nothing more");
}

/* NUL takes the two-byte form, so that the result is a C string. */
static void put_character(json *in, uint32_t character) {
  static const uint8_t lead[] = {0, 0xC0, 0xE0, 0xF0};
  int more = (character == 0 || character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  *in->strings++ = (char)(lead[more] | character >> 6 * more);
  while (more--)
    *in->strings++ = (char)(0x80 | (character >> 6 * more & 0x3F));
}

static bool read_code_unit(json *in, uint32_t *unit) {
  *unit = 0;
  for (int i = 0; i < 4; i++, in->at++) {
    if (!isxdigit(peek(in)))
      return expected(in, "four hexadecimal digits");
    *unit = *unit * 16 + (uint32_t)(isdigit(*in->at) ? *in->at - '0' : tolower(*in->at) - 'a' + 10);
  }
  return true;
}

static bool read_escape(json *in, uint32_t *character) {
  static const char letters[] = "\"\\/bfnrt";
  if (take_any(in, letters)) {
    *character = (uint8_t) "\"\\/\b\f\n\r\t"[strchr(letters, in->at[-1]) - letters];
    return true;
  }
  if (!take_any(in, "u"))
    return expected(in, "a valid escape");
  if (!read_code_unit(in, character))
    return false;
  if (*character < 0xD800 || *character > 0xDFFF)
    return true;
  uint32_t low = 0;
  if (*character > 0xDBFF || !take_any(in, "\\") || !take_any(in, "u") || !read_code_unit(in, &low) || low < 0xDC00 ||
      low > 0xDFFF)
    return expected(in, "both halves of a surrogate pair");
  *character = 0x10000 + ((*character - 0xD800) << 10) + (low - 0xDC00);
  return true;
}

static bool read_character(json *in, uint32_t *character) {
  if (peek(in) < ' ')
    return expected(in, "a closing quote");
  if (take_any(in, "\\"))
    return read_escape(in, character);
  int length = utf8_decode(in->at, (size_t)(in->end - in->at), character);
  in->at += length;
  return length || expected(in, "valid UTF-8");
}

bool json_string(json *in, const char **text) {
  if (!json_accept(in, "\""))
    return expected(in, "a string");
  *text = in->strings;
  while (!take_any(in, "\"")) {
    uint32_t character = 0;
    if (!read_character(in, &character))
      return false;
    put_character(in, character);
  }
  *in->strings++ = '\0';
  return true;
}

static bool skip_digits(json *in) {
  const uint8_t *first = in->at;
  while (isdigit(peek(in)))
    in->at++;
  return in->at > first;
}

static bool skip_integer(json *in) {
  return take_any(in, "0") || skip_digits(in);
}

bool json_unsigned(json *in, uint64_t *value) {
  skip_space(in);
  const uint8_t *digit = in->at;
  if (!skip_integer(in) || take_any(in, ".eE0123456789"))
    return expected(in, "a whole number from 0 up");
  for (*value = 0; digit < in->at; digit++)
    if (__builtin_mul_overflow(*value, 10, value) || __builtin_add_overflow(*value, *digit - '0', value))
      return FAIL(in->why, "the number at byte %td of the JSON overflows 64 bits", digit - in->start);
  return true;
}

bool json_skip_number(json *in) {
  take_any(in, "-");
  if (!skip_integer(in))
    return expected(in, "a value");
  if (take_any(in, ".") && !skip_digits(in))
    return expected(in, "a digit");
  if (!take_any(in, "eE"))
    return true;
  take_any(in, "+-");
  return skip_digits(in) || expected(in, "a digit");
}

bool json_object(json *in, bool (*visit)(json *in, const char *key, void *user), void *user) {
  if (!json_accept(in, "{"))
    return expected(in, "an object");
  if (json_accept(in, "}"))
    return true;
  do {
    const char *key = NULL;
    if (!json_string(in, &key) || !(json_accept(in, ":") || expected(in, "':'")) || !visit(in, key, user))
      return false;
  } while (json_accept(in, ","));
  return json_accept(in, "}") || expected(in, "',' or '}'");
}

bool json_array(json *in, bool (*visit)(json *in, void *user), void *user) {
  if (!json_accept(in, "["))
    return expected(in, "an array");
  if (json_accept(in, "]"))
    return true;
  do {
    if (!visit(in, user))
      return false;
  } while (json_accept(in, ","));
  return json_accept(in, "]") || expected(in, "',' or ']'");
}

static bool skip_value(json *in, void *outer_depth);

static bool skip_member(json *in, const char *key, void *depth) {
  (void)key;
  return skip_value(in, depth);
}

static bool skip_value(json *in, void *outer_depth) {
  int depth = *(int *)outer_depth + 1;
  if (depth > JSON_MAX_DEPTH)
    return FAIL(in->why, "the JSON is nested too deeply: over %d levels", JSON_MAX_DEPTH);
  if (json_accept(in, "true") || json_accept(in, "false") || json_accept(in, "null"))
    return true;
  const char *text;
  switch (peek(in)) {
  case '{': return json_object(in, skip_member, &depth);
  case '[': return json_array(in, skip_value, &depth);
  case '"': return json_string(in, &text);
  default: return json_skip_number(in);
  }
}

bool json_skip(json *in) {
  int depth = 0;
  return skip_value(in, &depth);
}
