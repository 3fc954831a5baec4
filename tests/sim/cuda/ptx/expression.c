/* Constant expressions, with C's operators and precedence. */
#include "scanner.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct binary_operator {
  char text[3];
  char code;
  int precedence;
} binary_operator;

/* Longer spellings come first. */
static const binary_operator operators[] = {
    {"||", 'o', 1}, {"&&", 'a', 2}, {"==", '=', 6}, {"!=", '!', 6}, {"<=", 'l', 7}, {">=", 'g', 7},
    {"<<", 'L', 8}, {">>", 'R', 8}, {"|", '|', 3},  {"^", '^', 4},  {"&", '&', 5},  {"<", '<', 7},
    {">", '>', 7},  {"+", '+', 9},  {"-", '-', 9},  {"*", '*', 10}, {"/", '/', 10}, {"%", '%', 10},
};

static constant whole(uint64_t value) {
  return (constant){.integer = (int64_t)value, .value = (double)(int64_t)value};
}

static constant real(double value) {
  return (constant){.real = true, .value = value};
}

static constant from_bits(uint64_t bits, bool single) {
  constant c = {.real = true, .single = single, .integer = (int64_t)bits};
  float narrow = 0;
  memcpy(&narrow, &bits, sizeof narrow);
  memcpy(&c.value, &bits, sizeof c.value);
  c.value = single ? narrow : c.value;
  return c;
}

static constant read_literal(scanner *s) {
  const char *start = s->at;
  char *end = NULL;
  int prefix = start[0] == '0' ? tolower((unsigned char)start[1]) : 0;
  int after_digits = tolower((unsigned char)start[strspn(start, "0123456789")]);
  constant c;
  if (prefix == 'f' || prefix == 'd')
    c = from_bits(strtoull(start + 2, &end, 16), prefix == 'f');
  else if (prefix == 'b')
    c = whole(strtoull(start + 2, &end, 2));
  else if (after_digits == '.' || after_digits == 'e')
    c = real(strtod(start, &end));
  else
    c = whole(strtoull(start, &end, 0));
  s->at = end + (*end == 'U');
  return c;
}

static constant read_unary(scanner *s) {
  if (accept(s, '+'))
    return read_unary(s);
  if (accept(s, '-')) {
    constant c = read_unary(s);
    return c.real ? real(-c.value) : whole(-(uint64_t)c.integer);
  }
  if (accept(s, '~'))
    return whole(~(uint64_t)read_unary(s).integer);
  if (accept(s, '!'))
    return whole(!read_unary(s).integer);
  if (accept(s, '(')) {
    constant c = read_constant(s);
    expect(s, ')');
    return c;
  }
  if (isdigit((unsigned char)peek(s)))
    return read_literal(s);
  word name = read_word(s);
  if (!word_is(name, "WARP_SZ"))
    syntax_error(s, "%.*s is not a constant", (int)name.length, name.text);
  return whole(LANES);
}

static constant apply_real(scanner *s, char code, double a, double b) {
  switch (code) {
  case '+': return real(a + b);
  case '-': return real(a - b);
  case '*': return real(a * b);
  case '/': return real(a / b);
  default: syntax_error(s, "this operator is not supported on floating-point constants");
  }
}

static uint64_t apply_whole(scanner *s, char code, int64_t a, int64_t b) {
  if ((code == '/' || code == '%') && b == 0)
    syntax_error(s, "a constant is divided by zero");
  switch (code) {
  case 'o': return a || b;
  case 'a': return a && b;
  case '=': return a == b;
  case '!': return a != b;
  case 'l': return a <= b;
  case 'g': return a >= b;
  case '<': return a < b;
  case '>': return a > b;
  case 'L': return (uint64_t)a << (b & 63);
  case 'R': return (uint64_t)(a >> (b & 63));
  case '|': return (uint64_t)(a | b);
  case '^': return (uint64_t)(a ^ b);
  case '&': return (uint64_t)(a & b);
  case '+': return (uint64_t)a + (uint64_t)b;
  case '-': return (uint64_t)a - (uint64_t)b;
  case '*': return (uint64_t)a * (uint64_t)b;
  case '/': return (uint64_t)(a / b);
  default: return (uint64_t)a % (uint64_t)b;
  }
}

static const binary_operator *peek_operator(scanner *s) {
  char first = peek(s);
  for (size_t i = 0; i < COUNT(operators); i++)
    if (operators[i].text[0] == first && (!operators[i].text[1] || operators[i].text[1] == s->at[1]))
      return &operators[i];
  return NULL;
}

static constant read_binary(scanner *s, int least_precedence) {
  constant left = read_unary(s);
  for (;;) {
    const binary_operator *next = peek_operator(s);
    if (!next || next->precedence < least_precedence)
      return left;
    s->at += strlen(next->text);
    constant right = read_binary(s, next->precedence + 1);
    if (left.real || right.real)
      left = apply_real(s, next->code, left.value, right.value);
    else
      left = whole(apply_whole(s, next->code, left.integer, right.integer));
  }
}

constant read_constant(scanner *s) {
  constant condition = read_binary(s, 1);
  if (!accept(s, '?'))
    return condition;
  constant chosen = read_constant(s);
  expect(s, ':');
  constant otherwise = read_constant(s);
  return condition.integer ? chosen : otherwise;
}

int64_t read_integer(scanner *s) {
  constant c = read_constant(s);
  if (c.real)
    syntax_error(s, "expected an integer");
  return c.integer;
}

uint64_t constant_bits(constant c, bool wide) {
  if (!c.real || (c.single && !wide))
    return (uint64_t)c.integer;
  uint64_t bits = 0;
  float narrow = (float)c.value;
  if (wide)
    memcpy(&bits, &c.value, sizeof c.value);
  else
    memcpy(&bits, &narrow, sizeof narrow);
  return bits;
}
