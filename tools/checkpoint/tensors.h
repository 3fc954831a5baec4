/* A safetensors or GGUF file, mapped and indexed. Every size and offset has been checked against the file. */
#ifndef CHECKPOINT_TENSORS_H
#define CHECKPOINT_TENSORS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Why a function returned false. The text may quote the file, so escape it before it reaches a terminal. */
typedef struct failure {
  char text[1024];
} failure;

void failure_set(failure *why, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Puts "`place`: " before the text. */
void failure_locate(failure *why, const char *place);
#define FAIL(why, ...) (failure_set(why, __VA_ARGS__), false)
#define OUT_OF_MEMORY "out of memory"

#define TENSOR_KEPT_RANK 8

typedef struct tensor {
  const char *name;  /* a NUL in it is stored as the bytes C0 80 */
  const char *dtype; /* as safetensors spells it; GGUF's FP4 blocks are "MXFP4" and "NVFP4" */
  int rank;
  int64_t shape[TENSOR_KEPT_RANK]; /* outermost first; any further dimensions count only in `elements` */
  int64_t elements;
  uint64_t offset, bytes;
  const uint8_t *data; /* not aligned */
  size_t file;         /* in a model: the number of its file, */
  const char *owner;   /* and the name of the layer that it belongs to, or NULL */
} tensor;

typedef struct metadata_entry {
  const char *key, *value;
} metadata_entry;

/* A file's bytes, and which file it is, under any name. */
typedef struct mapping {
  void *bytes; /* NULL for an empty file */
  size_t size;
  uint64_t device, inode;
} mapping;

typedef struct tensor_file {
  bool is_gguf;
  struct {
    uint64_t number, count, tensors; /* GGUF's split.no, split.count and split.tensors.count; 0 where absent */
  } split;
  tensor *tensors; /* sorted by name */
  size_t count;
  metadata_entry *metadata; /* safetensors only */
  size_t metadata_count;
  char *strings;
  mapping mapped;
} tensor_file;

/* Close the file whether or not these succeed. Parsing borrows `bytes`. */
bool tensor_file_open(tensor_file *file, const char *path, failure *why);
bool tensor_file_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why);
void tensor_file_close(tensor_file *file);

/* NULL where there is none. `tensors` is sorted by name. */
const tensor *tensor_find(const tensor *tensors, size_t count, const char *name);
/* Sorts by name, and fails on a name that occurs twice. */
bool tensors_sort(tensor *tensors, size_t count, failure *why);
bool tensor_is(const tensor *subject, const char *dtype);
bool tensor_has_shape(const tensor *subject, int rank, const int64_t *shape);

typedef struct shape_text {
  char text[24 * TENSOR_KEPT_RANK];
} shape_text;

shape_text shape_to_text(int rank, const int64_t *shape);

/* Replaces `path` in one step, or leaves it as it was. */
bool safetensors_write(const char *path, const tensor *tensors, size_t count, failure *why);

/* Gives the bytes of tensor `index` from `offset` on, as many as suits it. They last until its next call. */
typedef bool tensor_source(void *user, size_t index, uint64_t offset, const void **bytes, size_t *size, failure *why);
/* The same, for tensors that do not fit in memory. */
bool safetensors_stream(const char *path, const tensor *tensors, size_t count, tensor_source *source, void *user,
                        failure *why);

#endif
