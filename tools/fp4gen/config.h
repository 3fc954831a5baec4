/* What config.json says of a model. */
#ifndef FP4GEN_CONFIG_H
#define FP4GEN_CONFIG_H

#include "machine.h"

#define MOST_LAYERS 1024
#define MOST_HEAD_SIZE 128
#define MOST_STOP_IDS 64

typedef enum architecture { LLAMA, QWEN3, QWEN3_MOE, GPT_OSS } architecture;

typedef struct layer_config {
  int32_t window;  /* INT32_MAX where attention is full */
  int32_t experts; /* 0 in a dense layer */
  int32_t width;   /* of the feed-forward layer, or of one expert */
} layer_config;

typedef struct config {
  architecture kind;
  int32_t vocabulary, hidden, heads, kv_heads, head_size, top_k, context_limit;
  float epsilon;
  bool is_tied, has_attention_bias, normalizes_top_k;
  fp4_gate gate;
  float frequencies[MOST_HEAD_SIZE / 2]; /* RoPE's, in radians a position */
  float rope_gain;
  int32_t stop_id_count, stop_ids[MOST_STOP_IDS];
  int32_t layer_count;
  layer_config layers[MOST_LAYERS];
} config;

void read_config(const fp4_checkpoint *file, config *of);
/* Adds a file's eos_token_id. */
void read_stop_ids(const fp4_checkpoint *file, config *of);

#endif
