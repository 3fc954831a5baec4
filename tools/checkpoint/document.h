/* JSON as Python reads it, as a tree: for indexes, settings and what writers put in a header. */
#ifndef CHECKPOINT_DOCUMENT_H
#define CHECKPOINT_DOCUMENT_H

#include "fp4_checkpoint.h"
#include "tensors.h"
#include "text.h"

typedef struct node {
  fp4_setting_type type;
  const char *key;  /* in an object */
  const char *text; /* never NULL */
  double number;
  const struct node *items; /* an object's are sorted by key, and of equal keys the last is kept */
  size_t count;
} node;

extern const node absent_node;

/* The tree lies in `pool`, and keeps nothing of `bytes`. */
bool document_parse(node *root, arena *pool, const void *bytes, size_t size, failure *why);

/* These give &absent_node where there is none. A path's parts are keys and numbers, with dots between. */
const node *node_member(const node *object, span head, const char *tail);
const node *node_at(const node *root, const char *path);

#endif
