/* What the file readers share among themselves. */
#ifndef CHECKPOINT_READER_H
#define CHECKPOINT_READER_H

#include "checkpoint.h"

bool safetensors_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why);
bool gguf_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why);

/* Maps a regular file for reading. An empty one gives NULL. */
bool map_file(const char *path, void **mapping, size_t *size, failure *why);
void unmap_file(void *mapping, size_t size);
/* Refuses what a failed download leaves in a file's place. */
bool check_content(const uint8_t *bytes, size_t size, failure *why);

/* Returns `items`, moved if need be so that it has room for item number `count`; NULL when memory runs out. */
void *make_room(void *items, size_t count, size_t item_size);
/* A zeroed tensor at the end of the file's list; NULL when memory runs out. */
tensor *add_tensor(tensor_file *file);
/* Appends an inner dimension. Start `elements` at 1. */
bool add_dimension(tensor *subject, uint64_t length, failure *why);
/* Gives each tensor its address in `data`, if all lie apart and inside it; `dense` also forbids unused bytes. */
bool place_tensors(tensor_file *file, const uint8_t *data, uint64_t size, bool dense, failure *why);

/* Fills model->layers from model->tensors. */
bool find_layers(checkpoint *model, failure *why);

uint64_t little_endian(const uint8_t *bytes, int count);
bool ends_with(const char *text, const char *suffix);
/* The first `length` bytes of `head`, then `tail`, in new memory; NULL when that runs out. */
char *joined(const char *head, size_t length, const char *tail);

#endif
