/* What the readers of single files share, among themselves and with the rest of the reader. */
#ifndef CHECKPOINT_READER_H
#define CHECKPOINT_READER_H

#include "fp4.h"
#include "tensors.h"
#include "text.h"

bool safetensors_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why);
bool gguf_parse(tensor_file *file, const uint8_t *bytes, size_t size, failure *why);

/* Maps a regular file for reading. */
bool map_file(const char *path, mapping *mapped, failure *why);
void unmap_file(const mapping *mapped);
/* These refuse a file of another type, by that type's name. */
bool check_safetensors_content(const uint8_t *bytes, size_t size, failure *why);
bool check_json_content(const uint8_t *bytes, size_t size, failure *why);

/* A zeroed tensor at the end of the file's list; NULL when memory runs out. */
tensor *add_tensor(tensor_file *file);
/* Appends an inner dimension. Start `elements` at 1. */
bool add_dimension(tensor *subject, uint64_t length, failure *why);
/* Gives each tensor its address in `data`, if all lie apart and inside it; `dense` also forbids unused bytes. */
bool place_tensors(tensor_file *file, const uint8_t *data, uint64_t size, bool dense, failure *why);

/* Among tensors sorted by name: where the name `head` + `tail` is or would be, and the tensor that has it, or NULL. */
size_t tensor_place(const tensor *tensors, size_t count, span head, const char *tail);
const tensor *tensor_named(const tensor *tensors, size_t count, span head, const char *tail);
/* F16, BF16 or F32; 0 for other tensors, which tensor_float does not take. */
fp4_type tensor_float_type(const tensor *subject);
float tensor_float(const tensor *subject, int64_t index);

uint64_t little_endian(const uint8_t *bytes, int count);

#endif
