/* Opening a file of tensors, and the checks that hold whatever its container. */
#include "reader.h"

#include "api/numbers.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Keeps a count of elements, times 64 bits each, within 63 bits. */
#define MAX_ELEMENTS (INT64_C(1) << 56)

void failure_set(failure *why, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(why->text, sizeof why->text, format, values);
  va_end(values);
}

void failure_locate(failure *why, const char *place) {
  failure cause = *why;
  failure_set(why, "%.400s: %s", place, cause.text);
}

uint64_t little_endian(const uint8_t *bytes, int count) {
  uint64_t value = 0;
  while (count--)
    value = value << 8 | bytes[count];
  return value;
}

tensor *add_tensor(tensor_file *file) {
  tensor *tensors = make_room(file->tensors, file->count, sizeof *tensors);
  if (!tensors)
    return NULL;
  file->tensors = tensors;
  tensors[file->count] = (tensor){.elements = 1};
  return &tensors[file->count++];
}

bool add_dimension(tensor *subject, uint64_t length, failure *why) {
  if (length > INT64_MAX || (length && subject->elements > MAX_ELEMENTS / (int64_t)length))
    return FAIL(why, "its shape overflows: it has over 2^56 elements");
  if (subject->rank < TENSOR_KEPT_RANK)
    subject->shape[subject->rank] = (int64_t)length;
  subject->rank++;
  subject->elements *= (int64_t)length;
  return true;
}

static int by_name(const void *left, const void *right) {
  return strcmp(((const tensor *)left)->name, ((const tensor *)right)->name);
}

static int by_place(const void *left, const void *right) {
  const tensor *first = left;
  const tensor *second = right;
  if (first->offset != second->offset)
    return first->offset < second->offset ? -1 : 1;
  return (first->bytes > second->bytes) - (first->bytes < second->bytes);
}

bool tensors_sort(tensor *tensors, size_t count, failure *why) {
  if (count)
    qsort(tensors, count, sizeof *tensors, by_name);
  for (size_t i = 1; i < count; i++)
    if (by_name(&tensors[i - 1], &tensors[i]) == 0)
      return FAIL(why, "the tensor name '%.200s' occurs twice", tensors[i].name);
  return true;
}

size_t tensor_place(const tensor *tensors, size_t count, span head, const char *tail) {
  size_t first = 0;
  while (first < count) {
    size_t middle = first + (count - first) / 2;
    if (compare_joined(tensors[middle].name, head, tail) < 0)
      first = middle + 1;
    else
      count = middle;
  }
  return first;
}

const tensor *tensor_named(const tensor *tensors, size_t count, span head, const char *tail) {
  size_t at = tensor_place(tensors, count, head, tail);
  return at < count && compare_joined(tensors[at].name, head, tail) == 0 ? &tensors[at] : NULL;
}

const tensor *tensor_find(const tensor *tensors, size_t count, const char *name) {
  return tensor_named(tensors, count, whole(name), "");
}

bool place_tensors(tensor_file *file, const uint8_t *data, uint64_t size, bool dense, failure *why) {
  if (file->count)
    qsort(file->tensors, file->count, sizeof *file->tensors, by_place);
  uint64_t end = 0;
  for (size_t i = 0; i < file->count; i++) {
    tensor *next = &file->tensors[i];
    if (next->offset > size || next->bytes > size - next->offset)
      return FAIL(why,
                  "the file is truncated: tensor '%.200s' takes %" PRIu64 " bytes from byte %" PRIu64
                  " of the data, which has only %" PRIu64,
                  next->name, next->bytes, next->offset, size);
    if (next->offset < end)
      return FAIL(why, "tensors '%.200s' and '%.200s' overlap", next[-1].name, next->name);
    if (dense && next->offset > end)
      return FAIL(why, "there is a gap of %" PRIu64 " bytes before tensor '%.200s'", next->offset - end, next->name);
    next->data = data + next->offset;
    end = next->offset + next->bytes;
  }
  if (dense && end < size)
    return FAIL(why, "%" PRIu64 " bytes at the end of the file belong to no tensor", size - end);
  return true;
}

bool tensor_is(const tensor *subject, const char *dtype) {
  return strcmp(subject->dtype, dtype) == 0;
}

fp4_type tensor_float_type(const tensor *subject) {
  if (tensor_is(subject, "F32"))
    return FP4_F32;
  if (tensor_is(subject, "BF16"))
    return FP4_BF16;
  return tensor_is(subject, "F16") ? FP4_F16 : FP4_TYPE_DEFAULT;
}

float tensor_float(const tensor *subject, int64_t index) {
  fp4_type type = tensor_float_type(subject);
  return fp4_load_float(type, subject->data + index * (type == FP4_F32 ? 4 : 2));
}

bool tensor_has_shape(const tensor *subject, int rank, const int64_t *shape) {
  return subject->rank == rank && rank <= TENSOR_KEPT_RANK &&
         memcmp(subject->shape, shape, (size_t)rank * sizeof *shape) == 0;
}

shape_text shape_to_text(int rank, const int64_t *shape) {
  shape_text result = {"["};
  char *end = result.text + sizeof result.text;
  char *at = result.text + 1;
  for (int i = 0; i < rank && i < TENSOR_KEPT_RANK; i++)
    at += snprintf(at, (size_t)(end - at), "%s%" PRId64, i ? ", " : "", shape[i]);
  snprintf(at, (size_t)(end - at), "%s]", rank > TENSOR_KEPT_RANK ? ", ..." : "");
  return result;
}

bool tensor_file_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why) {
  *file = (tensor_file){.is_gguf = size >= 4 && memcmp(bytes, "GGUF", 4) == 0};
  if (!file->is_gguf && !check_safetensors_content(bytes, size, why))
    return false;
  bool parsed = file->is_gguf ? gguf_parse(file, bytes, size, why) : safetensors_parse(file, bytes, size, why);
  return parsed && tensors_sort(file->tensors, file->count, why);
}

bool tensor_file_open(tensor_file *file, const char *path, failure *why) {
  mapping mapped;
  *file = (tensor_file){0};
  bool opened = map_file(path, &mapped, why) && tensor_file_parse(file, mapped.bytes, mapped.size, why);
  file->mapped = mapped;
  if (!opened)
    failure_locate(why, path);
  return opened;
}

void tensor_file_close(tensor_file *file) {
  free(file->tensors);
  free(file->metadata);
  free(file->strings);
  unmap_file(&file->mapped);
  *file = (tensor_file){0};
}
