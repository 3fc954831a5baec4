#include "decoder.h"

#include <string.h>

enum { MAX_OPERANDS = 16, MIN_OPERANDS = 5, MAX_ELEMENTS = 256 };

static symbol **bucket(decoder *d, const scope *in, word name) {
  uint64_t hash = (uintptr_t)in;
  for (size_t i = 0; i < name.length; i++)
    hash = hash * 131 + (unsigned char)name.text[i];
  return &d->buckets[scramble(hash) % SYMBOL_BUCKETS];
}

symbol *define_symbol(decoder *d, const scope *in, word name, symbol_kind kind) {
  symbol **first = bucket(d, in, name);
  symbol *made = arena_take(&d->scratch, sizeof *made);
  *made = (symbol){.next = *first, .scope = in, .name = name, .kind = kind};
  *first = made;
  return made;
}

symbol *find_symbol(decoder *d, const scope *from, word name) {
  for (; from; from = from->outer)
    for (symbol *at = *bucket(d, from, name); at; at = at->next)
      if (at->scope == from && at->name.length == name.length && memcmp(at->name.text, name.text, name.length) == 0)
        return at;
  return NULL;
}

uint32_t constant_row(decoder *d, uint64_t bits) {
  static const scope constants;
  kernel *k = d->kernel;
  symbol *known = find_symbol(d, &constants, (word){(const char *)&bits, sizeof bits});
  if (known)
    return known->index;
  word name = {arena_string(&d->scratch, (const char *)&bits, sizeof bits), sizeof bits};
  uint32_t row = 2 * k->constant_count;
  k->constants = arena_grow(d->storage, k->constants, k->constant_count++, sizeof(uint32_t[2][LANES]));
  for (uint32_t lane = 0; lane < LANES; lane++) {
    k->constants[row * LANES + lane] = (uint32_t)bits;
    k->constants[(row + 1) * LANES + lane] = (uint32_t)(bits >> 32);
  }
  define_symbol(d, &constants, name, CONSTANT_NAME)->index = row;
  return row;
}

static operand immediate(decoder *d, uint64_t bits) {
  return (operand){.kind = IMMEDIATE, .bits = 64, .row = constant_row(d, bits), .value = (int64_t)bits};
}

static operand preset_operand(decoder *d, int source, uint32_t addend) {
  kernel *k = d->kernel;
  uint32_t i = 0;
  while (i < k->preset_count && (k->presets[i].source != source || k->presets[i].addend != addend))
    i++;
  if (i == k->preset_count) {
    k->presets = arena_grow(d->storage, k->presets, k->preset_count++, sizeof *k->presets);
    k->presets[i] = (preset){source, k->row_count, addend};
    k->row_count += 2;
  }
  return (operand){.kind = REGISTER, .bank = WARP_BANK, .bits = 64, .row = k->presets[i].row};
}

static operand register_operand(decoder *d, symbol *named) {
  if (!named->index) {
    named->index = d->kernel->row_count;
    d->kernel->row_count += named->bits == 64 ? 2 : 1;
  }
  return (operand){.kind = REGISTER, .bank = WARP_BANK, .bits = named->bits, .row = named->index};
}

/* Like ptxas, gives room only to the variables that a kernel uses. */
static void place_variable(kernel *k, variable *v) {
  if (v->space == SHARED && v->external) {
    k->dynamic_alignment = v->alignment > k->dynamic_alignment ? v->alignment : k->dynamic_alignment;
  } else if (v->space == SHARED || v->space == LOCAL) {
    uint32_t *end = v->space == SHARED ? &k->shared_end : &k->local_bytes;
    v->address = round_up(*end, v->alignment);
    *end = (uint32_t)v->address + v->bytes;
  }
}

static operand variable_operand(decoder *d, symbol *named, int64_t offset) {
  variable *v = &named->variable;
  if (!named->placed)
    place_variable(d->kernel, v);
  named->placed = true;
  uint64_t address = v->address + (uint64_t)offset;
  int base = v->external ? DYNAMIC_SHARED_BASE : STATIC_SHARED_BASE;
  operand result = v->space == SHARED ? preset_operand(d, base, (uint32_t)address) : immediate(d, address);
  result.space = (uint8_t)v->space;
  return result;
}

static int64_t read_offset(decoder *d) {
  if (accept(&d->scan, '+') || peek(&d->scan) == '-')
    return read_integer(&d->scan);
  return 0;
}

static operand read_named(decoder *d, bool in_address) {
  word name = read_word(&d->scan);
  if (word_is(name, "_"))
    return (operand){.kind = SINK, .bank = WARP_BANK, .row = SINK_ROW};
  if (word_is(name, "WARP_SZ"))
    return immediate(d, LANES);
  symbol *named = find_symbol(d, d->scope, name);
  if (named && named->kind == REGISTER_NAME)
    return register_operand(d, named);
  if (named && named->kind == VARIABLE_NAME)
    return variable_operand(d, named, in_address ? 0 : read_offset(d));
  if (named && named->kind == TARGETS_NAME)
    return named->targets;
  int special = find_special_register(name.text, name.length);
  if (special < 0)
    syntax_error(&d->scan, "unknown name %.*s", (int)name.length, name.text);
  return preset_operand(d, special, 0);
}

operand read_register(decoder *d) {
  bool negated = accept(&d->scan, '!');
  operand result = read_named(d, false);
  result.negated = negated;
  return result;
}

static bool takes_doubles(const instruction *in) {
  ptx_type last = in->type[1] ? in->type[1] : in->type[0];
  return last == F64;
}

static operand read_scalar(decoder *d, const instruction *in) {
  char first = peek(&d->scan);
  if (starts_name(first) || (first == '!' && starts_name(d->scan.at[1])))
    return read_register(d);
  return immediate(d, constant_bits(read_constant(&d->scan), takes_doubles(in)));
}

static operand *copy_operands(decoder *d, const operand *from, size_t count) {
  return memcpy(arena_take(d->storage, count * sizeof *from), from, count * sizeof *from);
}

static void read_elements(decoder *d, const instruction *in, operand *list) {
  operand elements[MAX_ELEMENTS];
  expect(&d->scan, '{');
  do {
    if (list->count == MAX_ELEMENTS)
      syntax_error(&d->scan, "a vector is too long");
    elements[list->count++] = read_scalar(d, in);
  } while (accept(&d->scan, ','));
  expect(&d->scan, '}');
  list->elements = copy_operands(d, elements, list->count);
}

static operand read_address(decoder *d, const instruction *in) {
  operand address = starts_name(peek(&d->scan)) ? read_named(d, true) : read_scalar(d, in);
  address.kind = ADDRESS;
  address.value = read_offset(d);
  if (accept(&d->scan, ','))
    read_elements(d, in, &address);
  expect(&d->scan, ']');
  return address;
}

static operand read_operand(decoder *d, const instruction *in) {
  if (accept(&d->scan, '['))
    return read_address(d, in);
  if (peek(&d->scan) != '{')
    return read_scalar(d, in);
  operand vector = {.kind = VECTOR};
  read_elements(d, in, &vector);
  if (vector.count == 1) { /* braces around a scalar change nothing */
    vector.bank = vector.elements[0].bank;
    vector.row = vector.elements[0].row;
    vector.bits = vector.elements[0].bits;
  }
  return vector;
}

static void read_label(decoder *d, operand *label) {
  *label = (operand){.kind = LABEL};
  d->label_uses = arena_grow(&d->scratch, d->label_uses, d->label_use_count, sizeof *d->label_uses);
  d->label_uses[d->label_use_count++] = (label_use){label, d->scope, read_word(&d->scan), d->scan.line};
}

operand read_branch_targets(decoder *d) {
  operand list = {.kind = VECTOR, .elements = arena_take(d->storage, MAX_ELEMENTS * sizeof(operand))};
  do {
    if (list.count == MAX_ELEMENTS)
      syntax_error(&d->scan, "too many branch targets");
    read_label(d, &list.elements[list.count++]);
  } while (accept(&d->scan, ','));
  return list;
}

void read_operands(decoder *d, instruction *in) {
  if (strncmp(in->opcode, "bra", strlen("bra")) == 0) {
    in->operands = arena_zeroed(d->storage, MIN_OPERANDS * sizeof(operand));
    in->operand_count = 1;
    read_label(d, in->operands);
    return;
  }
  operand list[MAX_OPERANDS] = {{0}};
  while (peek(&d->scan) != ';') {
    if (in->operand_count == MAX_OPERANDS)
      syntax_error(&d->scan, "too many operands");
    if (in->operand_count)
      expect(&d->scan, ',');
    list[in->operand_count++] = read_operand(d, in);
    if (accept(&d->scan, '|')) {
      operand second = read_register(d);
      in->second = copy_operands(d, &second, 1);
    }
  }
  in->operands = copy_operands(d, list, in->operand_count > MIN_OPERANDS ? in->operand_count : MIN_OPERANDS);
}
