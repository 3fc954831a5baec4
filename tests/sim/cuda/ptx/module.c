/* The top level of a PTX file. */
#include "scanner.h"

#include <stdlib.h>
#include <string.h>

enum { CONSTANT_BANK_BYTES = 65536 };

static void read_target(scanner *s) {
  word name = read_word(s);
  char *end = NULL;
  s->module->target = (int)strtol(name.text + strlen("sm_"), &end, 10);
  if (*end == 'a' || *end == 'f')
    s->module->target_suffix = *end;
  skip_line(s);
}

static void locate_kernel(scanner *s) {
  ptx_module *m = s->module;
  word name = read_word(s);
  m->kernels = arena_grow(&m->storage, m->kernels, m->kernel_count, sizeof *m->kernels);
  m->kernels[m->kernel_count++] = (kernel){
      .module = m, .name = arena_string(&m->storage, name.text, name.length), .source = s->at, .line = s->line};
  skip_braces(s);
}

static void place_constant(scanner *s, variable *v) {
  ptx_module *m = s->module;
  if (!m->constant_bank)
    m->constant_bank = arena_zeroed(&m->storage, CONSTANT_BANK_BYTES);
  v->address = round_up(m->constant_bytes, v->alignment);
  m->constant_bytes = (uint32_t)v->address + v->bytes;
  if (m->constant_bytes > CONSTANT_BANK_BYTES)
    syntax_error(s, "the constant bank is full");
  if (v->initial)
    memcpy(m->constant_bank + v->address, v->initial, v->bytes);
}

static void declare(scanner *s, state_space space, bool external) {
  ptx_module *m = s->module;
  variable v = read_variable(s, space);
  expect(s, ';');
  v.external = external;
  if (space == CONSTANT)
    place_constant(s, &v);
  m->variables = arena_grow(&m->storage, m->variables, m->variable_count, sizeof v);
  m->variables[m->variable_count++] = v;
}

static void read_top_level(scanner *s) {
  word directive = read_directive(s);
  bool external = word_is(directive, ".extern");
  if (external || word_is(directive, ".visible") || word_is(directive, ".weak"))
    directive = read_directive(s);
  if (word_is(directive, ".version") || word_is(directive, ".address_size") || word_is(directive, ".file") ||
      word_is(directive, ".pragma"))
    skip_line(s);
  else if (word_is(directive, ".target"))
    read_target(s);
  else if (word_is(directive, ".section"))
    skip_braces(s);
  else if (word_is(directive, ".entry"))
    locate_kernel(s);
  else if (word_is(directive, ".shared"))
    declare(s, SHARED, external);
  else if (word_is(directive, ".global"))
    declare(s, GLOBAL, external);
  else if (word_is(directive, ".const"))
    declare(s, CONSTANT, external);
  else
    syntax_error(s, "unknown directive %.*s", (int)directive.length, directive.text);
}

bool parse_module(ptx_module *module, char *text) {
  blank_comments(text);
  scanner s = {.at = text, .line = 1, .module = module};
  if (setjmp(s.failed))
    return false;
  while (peek(&s))
    read_top_level(&s);
  return true;
}
