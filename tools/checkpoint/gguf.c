/* Reads GGUF, versions 2 and 3: counts, metadata, tensor descriptions, then aligned data. */
#include "reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TENSORS (1 << 20)
#define MAX_NAME_LENGTH 255 /* ggml itself stops at 63 */
#define MAX_RANK 4
#define MAX_ARRAY_DEPTH 16
#define LEAST_DESCRIPTION_SIZE 24

enum { VALUE_U32 = 4, VALUE_I32 = 5, VALUE_STRING = 8, VALUE_U64 = 10, VALUE_I64 = 11, VALUE_TYPE_COUNT = 13 };
static const uint8_t value_sizes[VALUE_TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/* By ggml's type number. */
static const struct {
  const char *name;
  int block_values, block_bytes;
} types[] = {
    [0] = {"F32", 1, 4},         [1] = {"F16", 1, 2},         [2] = {"Q4_0", 32, 18},     [3] = {"Q4_1", 32, 20},
    [6] = {"Q5_0", 32, 22},      [7] = {"Q5_1", 32, 24},      [8] = {"Q8_0", 32, 34},     [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},   [12] = {"Q4_K", 256, 144},   [13] = {"Q5_K", 256, 176},  [14] = {"Q6_K", 256, 210},
    [15] = {"Q8_K", 256, 292},   [16] = {"IQ2_XXS", 256, 66}, [17] = {"IQ2_XS", 256, 74}, [18] = {"IQ3_XXS", 256, 98},
    [19] = {"IQ1_S", 256, 50},   [20] = {"IQ4_NL", 32, 18},   [21] = {"IQ3_S", 256, 110}, [22] = {"IQ2_S", 256, 82},
    [23] = {"IQ4_XS", 256, 136}, [24] = {"I8", 1, 1},         [25] = {"I16", 1, 2},       [26] = {"I32", 1, 4},
    [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},        [29] = {"IQ1_M", 256, 56},  [30] = {"BF16", 1, 2},
    [34] = {"TQ1_0", 256, 54},   [35] = {"TQ2_0", 256, 66},   [39] = {"MXFP4", 32, 17},   [40] = {"NVFP4", 64, 36},
    [41] = {"Q1_0", 128, 18}};

typedef struct cursor {
  const uint8_t *at, *end;
  char *strings;
  uint64_t alignment;
  failure *why;
} cursor;

static uint64_t remaining(const cursor *in) {
  return (uint64_t)(in->end - in->at);
}

static bool skip(cursor *in, uint64_t count, uint64_t size) {
  if (count > remaining(in) / size)
    return FAIL(in->why, "the file is truncated: it ends inside its header");
  in->at += count * size;
  return true;
}

static bool read_number(cursor *in, int size, uint64_t *value) {
  if (!skip(in, 1, (uint64_t)size))
    return false;
  *value = little_endian(in->at - size, size);
  return true;
}

/* The text is the `length` bytes before the cursor. */
static bool read_string(cursor *in, uint64_t *length) {
  return read_number(in, 8, length) && skip(in, *length, 1);
}

static bool skip_values(cursor *in, uint64_t type, uint64_t count, int depth) {
  if (type >= VALUE_TYPE_COUNT)
    return FAIL(in->why, "a metadata value has the unknown type %" PRIu64, type);
  if (value_sizes[type])
    return skip(in, count, value_sizes[type]);
  if (depth > MAX_ARRAY_DEPTH)
    return FAIL(in->why, "metadata arrays are nested too deeply: over %d levels", MAX_ARRAY_DEPTH);
  bool skipped = true;
  for (; skipped && count; count--) {
    uint64_t inner = 0;
    uint64_t length = 0;
    if (type == VALUE_STRING)
      skipped = read_string(in, &length);
    else
      skipped = read_number(in, 4, &inner) && read_number(in, 8, &length) && skip_values(in, inner, length, depth + 1);
  }
  return skipped;
}

static bool read_alignment(cursor *in, uint64_t type) {
  if (!read_number(in, 4, &in->alignment))
    return false;
  if (type != VALUE_U32 || in->alignment == 0 || (in->alignment & (in->alignment - 1)))
    return FAIL(in->why, "general.alignment must be a 32-bit power of two");
  return true;
}

/* llama.cpp writes two of the three as 16 bits, and other tools do not. */
static bool read_split_number(cursor *in, uint64_t type, uint64_t *value) {
  if (type > VALUE_I32 && type != VALUE_U64 && type != VALUE_I64)
    return FAIL(in->why, "split.no, split.count and split.tensors.count must be integers");
  return read_number(in, value_sizes[type], value);
}

static bool read_metadata_entry(cursor *in, tensor_file *file) {
  uint64_t length = 0;
  uint64_t type = 0;
  if (!read_string(in, &length))
    return false;
  span key = {(const char *)in->at - length, length};
  if (!read_number(in, 4, &type))
    return false;
  if (span_is(key, "general.alignment"))
    return read_alignment(in, type);
  if (span_is(key, "split.no"))
    return read_split_number(in, type, &file->split.number);
  if (span_is(key, "split.count"))
    return read_split_number(in, type, &file->split.count);
  if (span_is(key, "split.tensors.count"))
    return read_split_number(in, type, &file->split.tensors);
  return skip_values(in, type, 1, 0);
}

static bool read_name(cursor *in, tensor *subject) {
  uint64_t length = 0;
  if (!read_string(in, &length))
    return false;
  if (length > MAX_NAME_LENGTH || memchr(in->at - length, 0, length))
    return FAIL(in->why, "a tensor's name holds a NUL or has over %d bytes", MAX_NAME_LENGTH);
  subject->name = memcpy(in->strings, in->at - length, length);
  in->strings[length] = '\0';
  in->strings += length + 1;
  return true;
}

static bool read_shape(cursor *in, tensor *subject) {
  uint64_t rank = 0;
  if (!read_number(in, 4, &rank))
    return false;
  if (rank > MAX_RANK)
    return FAIL(in->why, "it has %" PRIu64 " dimensions, and GGUF allows %d", rank, MAX_RANK);
  bool read = skip(in, rank, 8);
  for (uint64_t i = 1; read && i <= rank; i++) /* the file has the innermost first */
    read = add_dimension(subject, little_endian(in->at - 8 * i, 8), in->why);
  return read;
}

static bool read_storage(cursor *in, tensor *subject) {
  uint64_t type = 0;
  if (!read_number(in, 4, &type) || !read_number(in, 8, &subject->offset))
    return false;
  if (subject->offset % in->alignment)
    return FAIL(in->why, "its offset is not a multiple of the alignment, %" PRIu64, in->alignment);
  if (type >= sizeof types / sizeof *types || !types[type].name) {
    subject->dtype = "unknown"; /* ggml keeps adding types; such a tensor is never read, and counts as empty */
    return true;
  }
  subject->dtype = types[type].name;
  int64_t row = subject->rank ? subject->shape[subject->rank - 1] : 1;
  if (row % types[type].block_values)
    return FAIL(in->why, "its rows of %" PRId64 " values are not whole %s blocks of %d", row, subject->dtype,
                types[type].block_values);
  subject->bytes = (uint64_t)(subject->elements / types[type].block_values * types[type].block_bytes);
  return true;
}

static bool read_tensor(cursor *in, tensor_file *file) {
  tensor *subject = add_tensor(file);
  if (!subject)
    return FAIL(in->why, OUT_OF_MEMORY);
  if (!read_name(in, subject))
    return false;
  if (read_shape(in, subject) && read_storage(in, subject))
    return true;
  failure cause = *in->why;
  return FAIL(in->why, "tensor '%s': %s", subject->name, cause.text);
}

static bool read_version(cursor *in) {
  uint64_t version = 0;
  if (!skip(in, 4, 1) || !read_number(in, 4, &version))
    return false;
  if (version && version % 0x10000 == 0)
    return FAIL(in->why, "this GGUF file is big-endian; only little-endian ones are read");
  return version == 2 || version == 3 || FAIL(in->why, "this is GGUF version %" PRIu64 "; 2 and 3 are read", version);
}

bool gguf_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why) {
  cursor in = {.at = bytes, .end = bytes + size, .alignment = 32, .why = why};
  uint64_t tensors = 0;
  uint64_t entries = 0;
  if (!read_version(&in) || !read_number(&in, 8, &tensors) || !read_number(&in, 8, &entries))
    return false;
  if (tensors > MAX_TENSORS)
    return FAIL(why, "the header counts %" PRIu64 " tensors, and the limit is %d", tensors, MAX_TENSORS);
  for (; entries; entries--)
    if (!read_metadata_entry(&in, file))
      return false;
  if (tensors > remaining(&in) / LEAST_DESCRIPTION_SIZE)
    return FAIL(why, "the file is truncated: it is too short to describe %" PRIu64 " tensors", tensors);
  in.strings = file->strings = malloc(tensors * (MAX_NAME_LENGTH + 1) + 1);
  if (!file->strings)
    return FAIL(why, OUT_OF_MEMORY);
  for (; tensors; tensors--)
    if (!read_tensor(&in, file))
      return false;
  uint64_t padding = -(uint64_t)(in.at - bytes) % in.alignment;
  in.at += padding < remaining(&in) ? padding : remaining(&in);
  return place_tensors(file, in.at, remaining(&in), false, why);
}
