/* Error sentences, formatted without stdio. */
#include "backend.h"

#include <stdarg.h>
#include <string.h>

typedef struct writer {
  char *at, *last;
} writer;

static void put_char(writer *out, char character) {
  if (out->at < out->last)
    *out->at++ = character;
}

static void put_text(writer *out, const char *text) {
  for (text = text ? text : "(null)"; *text; text++)
    put_char(out, *text);
}

static void put_unsigned(writer *out, unsigned long long value, unsigned base) {
  char digits[20];
  int count = 0;
  do {
    digits[count++] = "0123456789abcdef"[value % base];
    value /= base;
  } while (value);
  while (count)
    put_char(out, digits[--count]);
}

static void put_signed(writer *out, long long value) {
  if (value < 0)
    put_char(out, '-');
  put_unsigned(out, value < 0 ? 0 - (unsigned long long)value : (unsigned long long)value, 10);
}

static bool consume(const char **format, const char *directive) {
  size_t length = strlen(directive);
  if (strncmp(*format, directive, length) != 0)
    return false;
  *format += length;
  return true;
}

static void format_list(char *text, size_t size, const char *format, va_list values) {
  writer out = {text, text + size - 1};
  while (*format) {
    if (consume(&format, "%s"))
      put_text(&out, va_arg(values, const char *));
    else if (consume(&format, "%d"))
      put_signed(&out, va_arg(values, int));
    else if (consume(&format, "%x"))
      put_unsigned(&out, va_arg(values, unsigned), 16);
    else if (consume(&format, "%lld"))
      put_signed(&out, va_arg(values, long long));
    else if (consume(&format, "%zu"))
      put_unsigned(&out, va_arg(values, size_t), 10);
    else if (consume(&format, "%%"))
      put_char(&out, '%');
    else
      put_char(&out, *format++);
  }
  *out.at = '\0';
}

void fp4_format(char *text, size_t size, const char *format, ...) {
  va_list values;
  va_start(values, format);
  format_list(text, size, format, values);
  va_end(values);
}

fp4_status fp4_fail(fp4_error *error, fp4_status status, const char *format, ...) {
  if (!error)
    return status;
  va_list values;
  va_start(values, format);
  error->status = status;
  format_list(error->message, sizeof error->message, format, values);
  va_end(values);
  return status;
}
