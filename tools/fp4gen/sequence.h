/* One sequence of tokens going through a model. */
#ifndef FP4GEN_SEQUENCE_H
#define FP4GEN_SEQUENCE_H

#include "kernels.h"
#include "model.h"

#include <stdio.h>

typedef struct sequence_shape {
  int32_t capacity; /* positions that go through the model */
  int32_t batch;    /* the most in one pass */
  bool has_all_logits;
} sequence_shape;

typedef struct sequence {
  const model *net;
  sequence_shape shape;
  uint32_t flags;   /* of the library's calls */
  int32_t position; /* where the device's cursor will be once the stream's work is done */
  void *step_graph;
  int32_t graph_splits;

  /* On the device. */
  cursor *at;
  token *tokens;
  uint16_t *residual, *projected, *queries, *mixed, *cache;
  float *angles, *parts, *logits;
  void *workspace;
  size_t workspace_size;
} sequence;

/* What its largest buffers take. */
double sequence_bytes(const config *of, sequence_shape shape);
sequence open_sequence(const model *net, sequence_shape shape, uint32_t flags);
void close_sequence(sequence *run);

/* Starts again with these tokens, and picks the next. `logits`, if not NULL, gets a row of floats for each. */
void enqueue_prompt(sequence *run, const token *prompt, int32_t count, FILE *logits);
/* Takes the last token that was picked, and picks the next. */
void enqueue_step(sequence *run);
/* Waits for the last `count` tokens that were picked. */
void read_picks(const sequence *run, token *picks, int32_t count);

#endif
