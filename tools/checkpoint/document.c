#define _POSIX_C_SOURCE 200809L
#include "document.h"

#include "json.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SIZE 100000000
#define MAX_VALUES (1 << 22)

const node absent_node = {.key = "", .text = ""};

typedef struct builder {
  arena *pool;
  size_t values;
  int depth;
} builder;

typedef struct container {
  builder *tree;
  node *items;
  size_t count;
} container;

static bool read_value(json *in, builder *tree, node *out);

static bool read_member(json *in, const char *key, void *user) {
  container *list = user;
  if (++list->tree->values > MAX_VALUES)
    return FAIL(in->why, "the JSON has over %d values", MAX_VALUES);
  node *items = make_room(list->items, list->count, sizeof *items);
  if (!items)
    return FAIL(in->why, OUT_OF_MEMORY);
  list->items = items;
  items[list->count] = (node){.key = key, .text = ""};
  return read_value(in, list->tree, &items[list->count++]);
}

static bool read_item(json *in, void *list) {
  return read_member(in, "", list);
}

/* Keys lie in memory in the text's order. */
static int by_key_then_place(const void *left, const void *right) {
  const char *first = ((const node *)left)->key;
  const char *second = ((const node *)right)->key;
  int order = strcmp(first, second);
  return order ? order : (first > second) - (first < second);
}

static void sort_members(container *list) {
  qsort(list->items, list->count, sizeof *list->items, by_key_then_place);
  size_t kept = 0;
  for (size_t i = 0; i < list->count; i++)
    if (i + 1 == list->count || strcmp(list->items[i].key, list->items[i + 1].key) != 0)
      list->items[kept++] = list->items[i];
  list->count = kept;
}

static bool read_container(json *in, builder *tree, node *out) {
  if (++tree->depth > JSON_MAX_DEPTH)
    return FAIL(in->why, "the JSON is nested too deeply: over %d levels", JSON_MAX_DEPTH);
  container list = {.tree = tree};
  out->type = *in->at == '{' ? FP4_SETTING_OBJECT : FP4_SETTING_LIST;
  bool read = *in->at == '{' ? json_object(in, read_member, &list) : json_array(in, read_item, &list);
  tree->depth--;
  if (!list.items)
    return read;
  if (out->type == FP4_SETTING_OBJECT)
    sort_members(&list);
  out->count = list.count;
  out->items = arena_adopt(tree->pool, list.items);
  return read && (out->items || FAIL(in->why, OUT_OF_MEMORY));
}

static bool read_number(json *in, node *out) {
  const uint8_t *first = in->at;
  if (!json_skip_number(in))
    return false;
  memcpy(in->strings, first, (size_t)(in->at - first));
  in->strings[in->at - first] = '\0';
  out->type = FP4_SETTING_NUMBER;
  out->number = strtod(in->strings, NULL);
  return true;
}

static bool read_value(json *in, builder *tree, node *out) {
  /* Python writes the last three, and published configurations hold them. */
  static const struct {
    const char *text;
    fp4_setting_type type;
    double number;
  } literals[] = {{"null", FP4_SETTING_ABSENT, 0},
                  {"true", FP4_SETTING_BOOLEAN, 1},
                  {"false", FP4_SETTING_BOOLEAN, 0},
                  {"Infinity", FP4_SETTING_NUMBER, INFINITY},
                  {"-Infinity", FP4_SETTING_NUMBER, -INFINITY},
                  {"NaN", FP4_SETTING_NUMBER, NAN}};
  for (size_t i = 0; i < LENGTH_OF(literals); i++)
    if (json_accept(in, literals[i].text)) {
      out->type = literals[i].type;
      out->number = literals[i].number;
      return true;
    }
  int next = in->at < in->end ? *in->at : 0;
  if (next == '{' || next == '[')
    return read_container(in, tree, out);
  if (next != '"')
    return read_number(in, out);
  out->type = FP4_SETTING_TEXT;
  return json_string(in, &out->text);
}

/* These files are edited by hand, so give the line, and name the usual slips. */
static void locate_slip(const json *in) {
  size_t line = 1;
  int last = 0; /* before the white space */
  for (const uint8_t *at = in->start; at < in->at; at++) {
    line += *at == '\n';
    last = *at > ' ' ? *at : last;
  }
  int next = in->at < in->end ? *in->at : 0;
  const char *slip = "";
  if (next == '/' || next == '#')
    slip = "; JSON has no comments";
  else if (next == '`')
    slip = "; remove the Markdown fence";
  else if (last == ',' && (next == '}' || next == ']'))
    slip = "; JSON has no comma after the last item";
  failure cause = *in->why;
  failure_set(in->why, "line %zu: %.900s%s", line, cause.text, slip);
}

bool document_parse(node *root, arena *pool, const void *bytes, size_t size, failure *why) {
  *root = absent_node;
  if (size > MAX_SIZE)
    return FAIL(why, "JSON takes at most %d bytes", MAX_SIZE);
  json in = {bytes, bytes, (const uint8_t *)bytes + size, arena_adopt(pool, malloc(size + 1)), why};
  locale_t plain = in.strings ? newlocale(LC_ALL_MASK, "C", (locale_t)0) : (locale_t)0;
  if (!plain)
    return FAIL(why, OUT_OF_MEMORY);
  locale_t theirs = uselocale(plain); /* strtod must not follow the program's decimal comma */
  json_accept(&in, "\xEF\xBB\xBF");
  bool parsed = read_value(&in, &(builder){.pool = pool}, root) && json_finish(&in);
  uselocale(theirs);
  freelocale(plain);
  if (parsed)
    return true;
  *root = absent_node;
  locate_slip(&in);
  return false;
}

const node *node_member(const node *object, span head, const char *tail) {
  size_t first = 0;
  size_t end = object->type == FP4_SETTING_OBJECT ? object->count : 0;
  while (first < end) {
    size_t middle = first + (end - first) / 2;
    int order = compare_joined(object->items[middle].key, head, tail);
    if (order == 0)
      return &object->items[middle];
    if (order < 0)
      first = middle + 1;
    else
      end = middle;
  }
  return &absent_node;
}

static const node *list_item(const node *list, span number) {
  if (number.length == 0 || strspn(number.text, "0123456789") != number.length)
    return &absent_node;
  unsigned long long index = strtoull(number.text, NULL, 10);
  return index < list->count ? &list->items[index] : &absent_node;
}

const node *node_at(const node *root, const char *path) {
  span part = {path, strcspn(path, ".")};
  const node *inner = root->type == FP4_SETTING_LIST ? list_item(root, part) : node_member(root, part, "");
  return path[part.length] ? node_at(inner, path + part.length + 1) : inner;
}
