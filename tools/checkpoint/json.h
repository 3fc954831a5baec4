/* A strict JSON reader that builds no tree: the caller asks for what it expects next. */
#ifndef CHECKPOINT_JSON_H
#define CHECKPOINT_JSON_H

#include "tensors.h"

#define JSON_MAX_DEPTH 128

typedef struct json {
  const uint8_t *start, *at, *end;
  char *strings; /* where the next decoded string goes; all of them fit in the text's size plus 1 */
  failure *why;
} json;

/* These call `visit` with the reader at each value, which `visit` consumes. */
bool json_object(json *in, bool (*visit)(json *in, const char *key, void *user), void *user);
bool json_array(json *in, bool (*visit)(json *in, void *user), void *user);

bool json_string(json *in, const char **text);
bool json_unsigned(json *in, uint64_t *value);
bool json_skip(json *in);
/* Passes a number, whose text then ends at in->at. */
bool json_skip_number(json *in);
/* Consumes `token` if it comes next. */
bool json_accept(json *in, const char *token);
/* Fails unless only white space remains. */
bool json_finish(json *in);

#endif
