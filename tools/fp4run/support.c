#define _POSIX_C_SOURCE 200809L
#include "support.h"

#include "tools/checkpoint/utf8.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

const word float_words[] = {{"f16", FP4_F16}, {"bf16", FP4_BF16}, {"f32", FP4_F32}, {NULL, 0}};
const word layout_words[] = {
    {"linear", FP4_LINEAR}, {"tiled", FP4_TILED}, {"blocked", FP4_TILED}, {"aiter", FP4_AITER}, {NULL, 0}};
const word precision_words[] = {{"8", FP4_ALLOW_8_BITS}, {"16", 0}, {NULL, 0}};
const word quantizer_words[] = {{"nvfp4", FP4_QUANTIZE_NVFP4},
                                {"floor", FP4_QUANTIZE_MX_FLOOR},
                                {"even", FP4_QUANTIZE_MX_EVEN},
                                {"ceil", FP4_QUANTIZE_MX_CEIL},
                                {NULL, 0}};

/* Skips the exit handlers: a driver's may hang after a fault on the GPU. */
static _Noreturn void leave(int status, const char *format, va_list values) {
  char message[2048];
  vsnprintf(message, sizeof message, format, values);
  fflush(stdout);
  fputs("fp4run: ", stderr);
  print_escaped(stderr, message);
  fputs(status == EXIT_USAGE ? " (see fp4run --help)\n" : "\n", stderr);
  _Exit(status);
}

void die(const char *format, ...) {
  va_list values;
  va_start(values, format);
  leave(EXIT_FAILURE, format, values);
}

void die_of_usage(const char *format, ...) {
  va_list values;
  va_start(values, format);
  leave(EXIT_USAGE, format, values);
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size ? size : 1);
  if (!memory)
    die("out of memory for %zu items of %zu bytes", count, size);
  return memory;
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Control characters, and those that break a line or turn its direction. */
static bool steers_terminal(uint32_t character) {
  return character < 0x20 || (character >= 0x7F && character < 0xA0) || character == 0x61C || character == 0x200E ||
         character == 0x200F || (character >= 0x2028 && character <= 0x202E) ||
         (character >= 0x2066 && character <= 0x2069);
}

typedef struct glyph {
  char text[8];
  int width;
} glyph;

static glyph next_glyph(const char **text, bool for_json) {
  const uint8_t *bytes = (const uint8_t *)*text;
  uint32_t character = 0;
  bool is_nul = bytes[0] == 0xC0 && bytes[1] == 0x80; /* as the readers store it */
  int length = is_nul ? 2 : utf8_decode(bytes, strnlen(*text, 4), &character);
  glyph next = {.width = 1};
  if (length == 0)
    next.width = snprintf(next.text, sizeof next.text, for_json ? "\\\\x%02x" : "\\x%02x", bytes[0]);
  else if (steers_terminal(character))
    next.width = snprintf(next.text, sizeof next.text, "\\u%04x", character & 0xFFFF);
  else if (for_json && (character == '"' || character == '\\'))
    next.width = snprintf(next.text, sizeof next.text, "\\%c", bytes[0]);
  else
    memcpy(next.text, bytes, (size_t)length);
  *text += length ? length : 1;
  return next;
}

int print_escaped(FILE *out, const char *text) {
  int width = 0;
  while (*text) {
    glyph next = next_glyph(&text, false);
    if (out)
      fputs(next.text, out);
    width += next.width;
  }
  return width;
}

void print_json_text(const char *key, const char *text, const char *after) {
  printf("\"%s\": %s", key, text ? "\"" : "null");
  while (text && *text)
    fputs(next_glyph(&text, true).text, stdout);
  printf("%s%s", text ? "\"" : "", after);
}

void print_json_number(const char *key, double value, const char *after) {
  if (!isfinite(value))
    printf("\"%s\": null%s", key, after);
  else
    printf(value == floor(value) ? "\"%s\": %.17g%s" : "\"%s\": %.9g%s", key, value, after);
}

void print_json_count(const char *key, int64_t count, const char *after) {
  print_json_number(key, count < 0 ? NAN : (double)count, after);
}

int word_value(const word *words, const char *text, const char *what, void (*complain)(const char *format, ...)) {
  char valid[320] = "";
  for (const word *next = words; next->text; next++) {
    if (strcasecmp(next->text, text) == 0)
      return next->value;
    size_t used = strlen(valid);
    snprintf(valid + used, sizeof valid - used, "%s%s", used ? ", " : "", next->text);
  }
  complain("unknown %s '%.100s'; the valid ones are: %s", what, text, valid);
  abort();
}

const char *word_text(const word *words, int value) {
  while (words->text && words->value != value)
    words++;
  return words->text;
}

int64_t whole_number(const char *text, int64_t least, int64_t most, const char *what) {
  char *end = NULL;
  long long value = strtoll(text, &end, 10);
  if (!isdigit((unsigned char)*text) || *end || value < least || value > most)
    die_of_usage("%s must be a whole number from %" PRId64 " to %" PRId64 ", not '%.100s'", what, least, most, text);
  return value;
}
