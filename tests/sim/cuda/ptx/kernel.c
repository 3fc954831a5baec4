/* One kernel's parameters, directives and statements. */
#include "decoder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void define_variable(decoder *d, variable v) {
  define_symbol(d, d->scope, (word){v.name, strlen(v.name)}, VARIABLE_NAME)->variable = v;
}

static void enter_scope(decoder *d) {
  scope *inner = arena_take(&d->scratch, sizeof *inner);
  inner->outer = d->scope;
  d->scope = inner;
}

/* The block starts at its own alignment, so that it is aligned no better than it asks. */
static void read_parameters(decoder *d) {
  kernel *k = d->kernel;
  k->parameter_begin = 16;
  if (accept(&d->scan, '(')) {
    while (!accept(&d->scan, ')')) {
      read_directive(&d->scan);
      variable v = read_variable(&d->scan, PARAM);
      accept(&d->scan, ',');
      k->parameters = arena_grow(d->storage, k->parameters, k->parameter_count, sizeof v);
      k->parameters[k->parameter_count++] = v;
      k->parameter_begin = v.alignment > k->parameter_begin ? v.alignment : k->parameter_begin;
    }
  }
  k->parameter_end = k->parameter_begin;
  for (variable *v = k->parameters; v != k->parameters + k->parameter_count; v++) {
    v->address = round_up(k->parameter_end, v->alignment);
    k->parameter_end = (uint32_t)v->address + v->bytes;
    define_variable(d, *v);
  }
}

static uint32_t read_extent(scanner *s, uint32_t extent[3]) {
  for (int i = 0; i < 3; i++)
    extent[i] = i == 0 || accept(s, ',') ? (uint32_t)read_integer(s) : 1;
  return extent[0] * extent[1] * extent[2];
}

static void read_tuning_directive(decoder *d) {
  kernel *k = d->kernel;
  word directive = read_directive(&d->scan);
  uint32_t extent[3];
  if (word_is(directive, ".maxntid"))
    k->max_threads = read_extent(&d->scan, extent);
  else if (word_is(directive, ".reqntid"))
    k->max_threads = read_extent(&d->scan, k->required_block);
  else if (word_is(directive, ".reqnctapercluster"))
    read_extent(&d->scan, k->required_cluster);
  else if (word_is(directive, ".explicitcluster"))
    k->needs_cluster = true;
  else if (word_is(directive, ".minnctapersm") || word_is(directive, ".maxnreg") ||
           word_is(directive, ".maxclusterrank"))
    read_integer(&d->scan);
  else if (word_is(directive, ".pragma"))
    skip_line(&d->scan);
  else
    syntax_error(&d->scan, "unknown directive %.*s", (int)directive.length, directive.text);
}

static void define_numbered_registers(decoder *d, word stem, uint8_t bits) {
  /* A bare number: the > that follows is not an operator. */
  char *end = NULL;
  long count = strtol(d->scan.at, &end, 0);
  d->scan.at = end;
  expect(&d->scan, '>');
  for (long i = 0; i < count; i++) {
    size_t room = stem.length + sizeof "2147483647";
    char *text = arena_take(&d->scratch, room);
    int length = snprintf(text, room, "%.*s%ld", (int)stem.length, stem.text, i);
    define_symbol(d, d->scope, (word){text, (size_t)length}, REGISTER_NAME)->bits = bits;
  }
}

static void read_registers(decoder *d) {
  word spelling = read_directive(&d->scan);
  ptx_type type = find_type(spelling.text + 1, spelling.length - 1);
  if (!type)
    syntax_error(&d->scan, "registers of type %.*s are not supported", (int)spelling.length, spelling.text);
  do {
    word name = read_word(&d->scan);
    if (accept(&d->scan, '<'))
      define_numbered_registers(d, name, type_bits[type]);
    else
      define_symbol(d, d->scope, name, REGISTER_NAME)->bits = type_bits[type];
  } while (accept(&d->scan, ','));
}

static void read_declaration(decoder *d) {
  word directive = read_directive(&d->scan);
  if (word_is(directive, ".loc")) {
    skip_line(&d->scan);
    return;
  }
  if (word_is(directive, ".reg"))
    read_registers(d);
  else if (word_is(directive, ".shared"))
    define_variable(d, read_variable(&d->scan, SHARED));
  else if (word_is(directive, ".local"))
    define_variable(d, read_variable(&d->scan, LOCAL));
  else if (word_is(directive, ".pragma"))
    d->scan.at += strcspn(d->scan.at, ";");
  else
    syntax_error(&d->scan, "unknown directive %.*s", (int)directive.length, directive.text);
  expect(&d->scan, ';');
}

/* Each spelling is matched against the forms once. An unknown one is reported and decoding goes on, to list them all.
 */
static instruction decoded_opcode(decoder *d, word opcode) {
  static const scope opcodes;
  symbol *known = find_symbol(d, &opcodes, opcode);
  if (known) {
    instruction in = d->kernel->code[known->index];
    in.operand_count = 0;
    in.second = NULL;
    return in;
  }
  define_symbol(d, &opcodes, opcode, OPCODE_NAME)->index = d->kernel->instruction_count;
  instruction in = {.opcode = arena_string(d->storage, opcode.text, opcode.length)};
  if (!decode_opcode(&in)) {
    fprintf(stderr, "simulator: %s:%d: kernel %s: unknown instruction %s\n", d->kernel->module->path, d->scan.line,
            d->kernel->name, in.opcode);
    d->unknown_opcodes = true;
  }
  return in;
}

static void append(decoder *d, instruction in) {
  kernel *k = d->kernel;
  k->code = arena_grow(d->storage, k->code, k->instruction_count, sizeof in);
  k->code[k->instruction_count++] = in;
}

static void define_label(decoder *d, word name) {
  static const char list[] = ".branchtargets";
  if (peek(&d->scan) == '.' && strncmp(d->scan.at, list, strlen(list)) == 0) {
    read_directive(&d->scan);
    define_symbol(d, d->scope, name, TARGETS_NAME)->targets = read_branch_targets(d);
  } else {
    define_symbol(d, d->scope, name, LABEL_NAME)->index = d->kernel->instruction_count;
  }
}

static void read_instruction_or_label(decoder *d) {
  operand guard = accept(&d->scan, '@') ? read_register(d) : (operand){0};
  word name = read_word(&d->scan);
  int line = d->scan.line;
  if (accept(&d->scan, ':')) {
    define_label(d, name);
    return;
  }
  instruction in = decoded_opcode(d, name);
  in.line = line;
  in.guard = guard.row;
  in.guard_negated = guard.negated;
  read_operands(d, &in);
  expect(&d->scan, ';');
  append(d, in);
}

static void read_body(decoder *d) {
  const scope *outside = d->scope;
  do {
    if (accept(&d->scan, '{'))
      enter_scope(d);
    else if (accept(&d->scan, '}'))
      d->scope = d->scope->outer;
    else if (peek(&d->scan) == '.')
      read_declaration(d);
    else if (!accept(&d->scan, ';'))
      read_instruction_or_label(d);
  } while (d->scope != outside);
  instruction last = {.opcode = "ret", .line = d->scan.line};
  decode_opcode(&last);
  append(d, last);
}

static void resolve_labels(decoder *d) {
  for (uint32_t i = 0; i < d->label_use_count; i++) {
    const label_use *use = &d->label_uses[i];
    const symbol *label = find_symbol(d, use->scope, use->name);
    d->scan.line = use->line;
    if (!label || label->kind != LABEL_NAME)
      syntax_error(&d->scan, "unknown label %.*s", (int)use->name.length, use->name.text);
    use->operand->value = label->index;
  }
}

static bool names_watched_row(const kernel *k, const operand *list, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    if ((list[i].bank == WARP_BANK && k->watched[list[i].row]) || names_watched_row(k, list[i].elements, list[i].count))
      return true;
  return false;
}

static void watch_vectors(decoder *d, const instruction *in) {
  kernel *k = d->kernel;
  if (!k->watched)
    k->watched = arena_zeroed(d->storage, k->row_count * sizeof *k->watched);
  for (const operand *list = in->operands; list < in->operands + in->operand_count; list++)
    for (uint32_t i = 0; i < list->count; i++)
      if (list->elements[i].kind == REGISTER)
        k->watched[list->elements[i].row] = true;
}

/* Only instructions that could collide with an asynchronous one pay for the check. */
static void watch_async_registers(decoder *d) {
  kernel *k = d->kernel;
  instruction *end = k->code + k->instruction_count;
  for (const instruction *in = k->code; in < end; in++)
    if (in->flags & ASYNC_REGISTERS)
      watch_vectors(d, in);
  for (instruction *in = k->code; k->watched && in < end; in++)
    if (!(in->flags & ASYNC_REGISTERS) && names_watched_row(k, in->operands, in->operand_count))
      in->flags |= WATCHED;
}

static bool read_kernel(decoder *d) {
  if (setjmp(d->scan.failed))
    return false;
  const ptx_module *module = d->kernel->module;
  constant_row(d, 0); /* what absent operands read */
  enter_scope(d);
  for (uint32_t i = 0; i < module->variable_count; i++)
    define_variable(d, module->variables[i]);
  read_parameters(d);
  while (peek(&d->scan) != '{')
    read_tuning_directive(d);
  read_body(d);
  resolve_labels(d);
  watch_async_registers(d);
  return !d->unknown_opcodes;
}

bool decode_kernel(kernel *k) {
  if (k->decoded)
    return true;
  kernel attempt = *k;
  attempt.row_count = FIRST_ROW;
  attempt.shared_end = RESERVED_SHARED;
  attempt.dynamic_alignment = 16;
  decoder *d = must_allocate(sizeof *d);
  d->scan = (scanner){.at = k->source, .line = k->line, .module = k->module};
  d->kernel = &attempt;
  d->storage = &k->module->storage;
  attempt.decoded = read_kernel(d);
  arena_free(&d->scratch);
  free(d);
  if (attempt.decoded)
    *k = attempt;
  return attempt.decoded;
}
