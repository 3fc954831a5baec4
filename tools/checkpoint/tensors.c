/* Opening a file of tensors, and the checks that hold whatever its container. */
#define _POSIX_C_SOURCE 200809L
#include "reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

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

bool ends_with(const char *text, const char *suffix) {
  return strlen(text) >= strlen(suffix) && strcmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

char *joined(const char *head, size_t length, const char *tail) {
  char *text = malloc(length + strlen(tail) + 1);
  if (text)
    memcpy((char *)memcpy(text, head, length) + length, tail, strlen(tail) + 1);
  return text;
}

void *make_room(void *items, size_t count, size_t item_size) {
  bool full = (count & (count - 1)) == 0; /* the capacity is the next power of two */
  return full ? realloc(items, (count ? 2 * count : 1) * item_size) : items;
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

const tensor *tensor_find(const tensor *tensors, size_t count, const char *name) {
  tensor key = {.name = name};
  return count ? bsearch(&key, tensors, count, sizeof key, by_name) : NULL;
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

static bool map_descriptor(int descriptor, void **mapping, size_t *size, failure *why) {
  struct stat status;
  if (fstat(descriptor, &status) != 0)
    return FAIL(why, "%s", strerror(errno));
  if (!S_ISREG(status.st_mode))
    return FAIL(why, S_ISDIR(status.st_mode) ? "it is a folder, not a file" : "it is not a regular file");
  if (status.st_size == 0)
    return true;
  void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (bytes == MAP_FAILED)
    return FAIL(why, "it cannot be mapped: %s", strerror(errno));
  *mapping = bytes;
  *size = (size_t)status.st_size;
  return true;
}

bool map_file(const char *path, void **mapping, size_t *size, failure *why) {
  *mapping = NULL;
  *size = 0;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe with no writer must not hang us */
  if (descriptor < 0)
    return FAIL(why, "%s", strerror(errno));
  bool mapped = map_descriptor(descriptor, mapping, size, why);
  close(descriptor);
  return mapped;
}

void unmap_file(void *mapping, size_t size) {
  if (mapping)
    munmap(mapping, size);
}

static bool starts_with(const uint8_t *bytes, size_t size, const char *prefix) {
  return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

bool check_content(const uint8_t *bytes, size_t size, failure *why) {
  if (size == 0)
    return FAIL(why, "the file is empty");
  if (starts_with(bytes, size, "version https://git-lfs"))
    return FAIL(why, "this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  return true;
}

bool tensor_file_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why) {
  *file = (tensor_file){.is_gguf = starts_with(bytes, size, "GGUF")};
  if (!check_content(bytes, size, why))
    return false;
  bool parsed = file->is_gguf ? gguf_parse(file, bytes, size, why) : safetensors_parse(file, bytes, size, why);
  return parsed && tensors_sort(file->tensors, file->count, why);
}

bool tensor_file_open(tensor_file *file, const char *path, failure *why) {
  void *mapping;
  size_t size;
  *file = (tensor_file){0};
  bool opened = map_file(path, &mapping, &size, why) && tensor_file_parse(file, mapping, size, why);
  file->mapping = mapping;
  file->mapping_size = size;
  if (!opened)
    failure_locate(why, path);
  return opened;
}

void tensor_file_close(tensor_file *file) {
  free(file->tensors);
  free(file->metadata);
  free(file->strings);
  unmap_file(file->mapping, file->mapping_size);
  *file = (tensor_file){0};
}
