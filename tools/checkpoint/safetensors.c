/* Reads safetensors: a 64-bit length, that much JSON, then data that the tensors cover exactly. */
#include "json.h"
#include "reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_HEADER_SIZE 100000000 /* the format's own limit */
#define MAX_METADATA_ENTRIES (1 << 20)

static const struct {
  const char *name;
  int bits;
} dtypes[] = {{"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
              {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"U16", 16},
              {"I16", 16},    {"F16", 16},    {"BF16", 16},   {"U32", 32},        {"I32", 32},        {"F32", 32},
              {"U64", 64},    {"I64", 64},    {"F64", 64},    {"C64", 64}};

enum { FIELD_DTYPE, FIELD_SHAPE, FIELD_OFFSETS, FIELD_COUNT };
static const char *const field_names[FIELD_COUNT] = {"dtype", "shape", "data_offsets"};

typedef struct entry {
  tensor *subject;
  bool seen[FIELD_COUNT];
  uint64_t offsets[2];
  int offset_count;
} entry;

typedef struct header {
  tensor_file *file;
  bool has_metadata;
} header;

static bool read_dimension(json *in, void *subject) {
  uint64_t length = 0;
  return json_unsigned(in, &length) && add_dimension(subject, length, in->why);
}

static bool read_offset(json *in, void *user) {
  entry *fields = user;
  if (fields->offset_count == 2)
    return FAIL(in->why, "data_offsets has more than two numbers");
  return json_unsigned(in, &fields->offsets[fields->offset_count++]);
}

static bool read_field(json *in, const char *key, void *user) {
  entry *fields = user;
  int field = 0;
  while (field < FIELD_COUNT && strcmp(key, field_names[field]) != 0)
    field++;
  if (field == FIELD_COUNT)
    return json_skip(in);
  if (fields->seen[field])
    return FAIL(in->why, "%s is given twice", key);
  fields->seen[field] = true;
  if (field == FIELD_DTYPE)
    return json_string(in, &fields->subject->dtype);
  return field == FIELD_SHAPE ? json_array(in, read_dimension, fields->subject) : json_array(in, read_offset, fields);
}

static int bits_of(const tensor *subject) {
  for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
    if (tensor_is(subject, dtypes[i].name))
      return dtypes[i].bits;
  return 0;
}

static bool finish_entry(const entry *fields, failure *why) {
  for (int field = 0; field < FIELD_COUNT; field++)
    if (!fields->seen[field])
      return FAIL(why, "it has no %s", field_names[field]);
  if (fields->offset_count != 2 || fields->offsets[1] < fields->offsets[0])
    return FAIL(why, "data_offsets must be [begin, end], with end not before begin");
  tensor *subject = fields->subject;
  subject->offset = fields->offsets[0];
  subject->bytes = fields->offsets[1] - fields->offsets[0];
  if (!bits_of(subject))
    return FAIL(why, "'%.40s' is not a safetensors dtype", subject->dtype);
  uint64_t bits = (uint64_t)subject->elements * (uint64_t)bits_of(subject);
  shape_text shape = shape_to_text(subject->rank, subject->shape);
  if (bits % 8)
    return FAIL(why, "%s of shape %s is not a whole number of bytes", subject->dtype, shape.text);
  if (bits / 8 != subject->bytes)
    return FAIL(why, "%s of shape %s takes %" PRIu64 " bytes, but its data_offsets span %" PRIu64, subject->dtype,
                shape.text, bits / 8, subject->bytes);
  return true;
}

static bool read_tensor(json *in, const char *name, tensor_file *file) {
  entry fields = {.subject = add_tensor(file)};
  if (!fields.subject)
    return FAIL(in->why, OUT_OF_MEMORY);
  fields.subject->name = name;
  if (json_object(in, read_field, &fields) && finish_entry(&fields, in->why))
    return true;
  failure cause = *in->why;
  return FAIL(in->why, "tensor '%.200s': %s", name, cause.text);
}

static bool read_metadata_entry(json *in, const char *key, void *user) {
  tensor_file *file = user;
  if (file->metadata_count == MAX_METADATA_ENTRIES)
    return FAIL(in->why, "the metadata has over %d entries", MAX_METADATA_ENTRIES);
  metadata_entry *entries = make_room(file->metadata, file->metadata_count, sizeof *entries);
  if (!entries)
    return FAIL(in->why, OUT_OF_MEMORY);
  file->metadata = entries;
  metadata_entry *added = &entries[file->metadata_count++];
  *added = (metadata_entry){key, ""};
  if (json_string(in, &added->value))
    return true;
  failure cause = *in->why;
  return FAIL(in->why, "metadata '%.200s': %s", key, cause.text);
}

static int by_key(const void *left, const void *right) {
  return strcmp(((const metadata_entry *)left)->key, ((const metadata_entry *)right)->key);
}

static bool read_metadata(json *in, tensor_file *file) {
  if (!json_accept(in, "null") && !json_object(in, read_metadata_entry, file))
    return false;
  if (file->metadata_count)
    qsort(file->metadata, file->metadata_count, sizeof *file->metadata, by_key);
  for (size_t i = 1; i < file->metadata_count; i++)
    if (by_key(&file->metadata[i - 1], &file->metadata[i]) == 0)
      return FAIL(in->why, "the metadata key '%.200s' occurs twice", file->metadata[i].key);
  return true;
}

static bool read_member(json *in, const char *key, void *user) {
  header *top = user;
  if (strcmp(key, "__metadata__") != 0)
    return read_tensor(in, key, top->file);
  if (top->has_metadata)
    return FAIL(in->why, "__metadata__ occurs twice");
  top->has_metadata = true;
  return read_metadata(in, top->file);
}

bool safetensors_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why) {
  if (size < 8)
    return FAIL(why, "the file is truncated: %zu bytes cannot hold a header", size);
  uint64_t length = little_endian(bytes, 8);
  if (length > MAX_HEADER_SIZE)
    return FAIL(why, "its header is too large: the limit is %d bytes", MAX_HEADER_SIZE);
  if (length > size - 8)
    return FAIL(why, "the file is truncated: its header takes %" PRIu64 " bytes, and only %zu follow", length,
                size - 8);
  file->strings = malloc(length + 1);
  if (!file->strings)
    return FAIL(why, OUT_OF_MEMORY);
  const uint8_t *data = bytes + 8 + length;
  json in = {bytes + 8, bytes + 8, data, file->strings, why};
  header top = {.file = file};
  return json_object(&in, read_member, &top) && json_finish(&in) &&
         place_tensors(file, data, size - 8 - length, true, why);
}
