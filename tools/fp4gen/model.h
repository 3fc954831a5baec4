/* A model's weights on the device. */
#ifndef FP4GEN_MODEL_H
#define FP4GEN_MODEL_H

#include "config.h"

typedef struct layer {
  fp4_norm attention_norm, feed_norm;
  fp4_weights qkv, output, router, gate, up, down;
  const float *query_norm, *key_norm, *sinks; /* where the architecture has them */
} layer;

typedef struct model {
  const config *of;
  fp4_weights embedding, head;
  fp4_norm final_norm;
  layer *layers;
} model;

/* A NULL file gives random weights. `quantize` is 0 for none. Before anything is loaded, every shape is checked, and
 * that the weights fit beside `other_bytes`. */
model load_model(const fp4_checkpoint *file, const config *of, fp4_type quantize, double other_bytes);

#endif
