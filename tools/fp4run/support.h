/* Failing, memory, time, random numbers and text. */
#ifndef FP4RUN_SUPPORT_H
#define FP4RUN_SUPPORT_H

#include "fp4.h"

#include <stdbool.h>
#include <stdio.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { EXIT_USAGE = 2 };

/* These print "fp4run: " and the message, escaped, and end the program. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void die_of_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory, never NULL. */
void *allocate(size_t count, size_t size);
double seconds_now(void);

static inline int64_t smaller(int64_t left, int64_t right) {
  return left < right ? left : right;
}

static inline int64_t larger(int64_t left, int64_t right) {
  return left > right ? left : right;
}

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

static inline int64_t random_below(uint64_t *state, int64_t limit) {
  return (int64_t)(random_next(state) % (uint64_t)limit);
}

/* Prints text from a file or a user with control characters and bad UTF-8 escaped; returns its length in characters.
 * With a NULL `out` it only measures. */
int print_escaped(FILE *out, const char *text);
/* These print `"key": value` and then `after`. NULL text and a number that is not finite become null. */
void print_json_text(const char *key, const char *text, const char *after);
void print_json_number(const char *key, double value, const char *after);
void print_json_count(const char *key, int64_t count, const char *after); /* null if negative */

/* A list of words ends with a NULL text. */
typedef struct word {
  const char *text;
  int value;
} word;

extern const word float_words[], layout_words[], precision_words[], quantizer_words[];

/* Matches in any letter case. Dies, naming `what` and the valid words, where none does. */
int word_value(const word *words, const char *text, const char *what, void (*complain)(const char *format, ...));
const char *word_text(const word *words, int value);
/* Dies unless `text` is a whole number from `least` to `most`. */
int64_t whole_number(const char *text, int64_t least, int64_t most, const char *what);

#endif
