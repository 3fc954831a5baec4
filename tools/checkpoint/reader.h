/* What the file readers share among themselves. */
#ifndef CHECKPOINT_READER_H
#define CHECKPOINT_READER_H

#include "tensors.h"

bool safetensors_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why);
bool gguf_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why);

/* Maps a regular file for reading. An empty one gives NULL. */
bool map_file(const char *path, void **mapping, size_t *size, failure *why);
void unmap_file(void *mapping, size_t size);

/* Returns `items`, moved if need be so that it has room for item number `count`; NULL when memory runs out. */
void *make_room(void *items, size_t count, size_t item_size);
/* A zeroed tensor at the end of the file's list; NULL when memory runs out. */
tensor *add_tensor(tensor_file *file);
/* Appends an inner dimension. Start `elements` at 1. */
bool add_dimension(tensor *subject, uint64_t length, failure *why);
/* Gives each tensor its address in `data`, if all lie apart and inside it; `dense` also forbids unused bytes. */
bool place_tensors(tensor_file *file, const uint8_t *data, uint64_t size, bool dense, failure *why);

uint64_t little_endian(const uint8_t *bytes, int count);

#endif
