/* Tokens, constant expressions and variable declarations, read straight from text without comments. */
#ifndef SIM_SCANNER_H
#define SIM_SCANNER_H

#include "program.h"

#include <setjmp.h>

typedef struct scanner {
  const char *at;
  int line;
  ptx_module *module;
  jmp_buf failed;
} scanner;

typedef struct word {
  const char *text;
  size_t length;
} word;

typedef struct constant {
  bool real;
  bool single; /* written as 0f...: `integer` holds its bits */
  int64_t integer;
  double value;
} constant;

_Noreturn void syntax_error(scanner *s, const char *format, ...) __attribute__((format(printf, 2, 3)));
void blank_comments(char *text);

char peek(scanner *s);
bool accept(scanner *s, char symbol);
void expect(scanner *s, char symbol);
void skip_line(scanner *s);
void skip_braces(scanner *s); /* to just past the } that matches the next { */

/* A name, a directive or an opcode with its modifiers. */
word read_word(scanner *s);
word read_directive(scanner *s); /* stops at the next dot */
bool starts_name(char first);
bool word_is(word w, const char *text);

constant read_constant(scanner *s);
int64_t read_integer(scanner *s);
uint64_t constant_bits(constant c, bool wide);

/* What follows a state space: attributes, type, name, dimensions and initialiser. */
variable read_variable(scanner *s, state_space space);

#endif
