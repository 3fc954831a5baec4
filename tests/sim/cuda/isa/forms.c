/* Matches an opcode and its modifiers against the tables. */
#include "forms.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define AS_SPELLING(name, spelling) [name] = (spelling),
#define AS_TYPE_SPELLING(name, spelling, bits) [name] = (spelling),
#define AS_BITS(name, spelling, bits) [name] = (bits),

static const form *const tables[] = {
    integer_forms, float_forms,   half_forms,       compare_forms,       convert_forms,    move_forms,
    memory_forms,  control_forms, collective_forms, barrier_forms,       mbarrier_forms,   copy_forms,
    matrix_forms,  bulk_forms,    wgmma_forms,      tensor_memory_forms, tensor_mma_forms,
};

const uint8_t type_bits[TYPE_COUNT] = {PTX_TYPES(AS_BITS)};
static const char *const type_spellings[TYPE_COUNT] = {PTX_TYPES(AS_TYPE_SPELLING)};
static const char *const modifier_spellings[MODIFIER_COUNT] = {PTX_MODIFIERS(AS_SPELLING)};

static const struct {
  const char *spelling;
  state_space space;
} spaces[] = {{"global", GLOBAL}, {"shared", SHARED}, {"shared::cta", SHARED}, {"shared::cluster", SHARED_CLUSTER},
              {"local", LOCAL},   {"param", PARAM},   {"param::entry", PARAM}, {"const", CONSTANT}};

static bool spelled(const char *text, size_t length, const char *spelling) {
  return strncmp(text, spelling, length) == 0 && !spelling[length];
}

ptx_type find_type(const char *name, size_t length) {
  for (int type = NO_TYPE + 1; type < TYPE_COUNT; type++)
    if (spelled(name, length, type_spellings[type]))
      return (ptx_type)type;
  return NO_TYPE;
}

/* Both are parts of lists, ended by a dot, a space or the string's end. */
static bool matches(const char *pattern, const char *text, uint16_t number[3]) {
  uint16_t found[3];
  size_t count = 0;
  for (; *pattern && *pattern != ' ' && *pattern != '.'; pattern++) {
    if (*pattern == '#' && isdigit((unsigned char)*text) && count < COUNT(found)) {
      char *end = NULL;
      found[count++] = (uint16_t)strtoul(text, &end, 10);
      text = end;
    } else if (*pattern != *text++) {
      return false;
    }
  }
  if (*text && *text != '.')
    return false;
  memcpy(number, found, count * sizeof *found);
  return true;
}

static const char *next_part(const char *list) {
  list += strcspn(list, ". ");
  return list + strspn(list, ". ");
}

static bool listed(const char *patterns, const char *text, uint16_t number[3]) {
  for (; *patterns; patterns = next_part(patterns))
    if (matches(patterns, text, number))
      return true;
  return false;
}

static bool present(const char *pattern, const char *opcode, uint16_t number[3]) {
  for (const char *part = next_part(opcode); *part; part = next_part(part))
    if (matches(pattern, part, number))
      return true;
  return false;
}

static bool fits(const form *f, instruction *in) {
  memset(in->number, 0, sizeof in->number);
  if (!matches(f->name, in->opcode, in->number) || !(f->types & OF(in->type[0])))
    return false;
  for (const char *required = next_part(f->name); *required; required = next_part(required))
    if (!present(required, in->opcode, in->number))
      return false;
  for (const char *part = next_part(in->opcode); *part; part = next_part(part))
    if (!find_type(part, strcspn(part, ".")) && !listed(f->name, part, in->number) &&
        !listed(f->optional, part, in->number))
      return false;
  return true;
}

static void read_modifiers(instruction *in) {
  size_t type_count = 0;
  size_t space_count = 0;
  for (const char *part = next_part(in->opcode); *part; part = next_part(part)) {
    size_t length = strcspn(part, ".");
    ptx_type type = find_type(part, length);
    if (type && type_count < COUNT(in->type))
      in->type[type_count++] = (uint8_t)type;
    for (size_t i = 0; i < COUNT(spaces); i++)
      if (spelled(part, length, spaces[i].spelling) && space_count < COUNT(in->space))
        in->space[space_count++] = (uint8_t)spaces[i].space;
    for (size_t i = 0; i < MODIFIER_COUNT; i++)
      if (spelled(part, length, modifier_spellings[i]))
        in->modifiers[i / 64] |= UINT64_C(1) << (i % 64);
  }
}

bool decode_opcode(instruction *in) {
  read_modifiers(in);
  for (size_t i = 0; i < COUNT(tables); i++) {
    for (const form *f = tables[i]; f->name; f++) {
      if (fits(f, in)) {
        in->run = f->run;
        in->flags = f->flags;
        return true;
      }
    }
  }
  return false;
}

void no_effect(warp *w, const instruction *in) {
  (void)w;
  (void)in;
}
