/* fp4gen's own kernels. The PTX reads its offsets from this file. Rows of activations and the cache are bf16. */
#ifndef FP4GEN_KERNELS_H
#define FP4GEN_KERNELS_H

#include <stdint.h>

#define WARPS 8
#define THREADS (32 * WARPS)
#define PICK_THREADS 1024
#define PART_TAIL 4 /* floats after a part's values: its largest score, its sum of weights, and padding */

typedef struct TOKEN {
  int32_t id;
  float logit; /* of a token that was picked */
} token;

/* Only `pick` writes it, as the last kernel of a pass, so the others read it without waiting. */
typedef struct CURSOR {
  uint64_t best;     /* pick's own; 0 between launches */
  uint32_t arrivals; /* likewise */
  int32_t position;  /* of the pass's first token */
} cursor;

/* rows = the table's rows for the pass's tokens. */
typedef struct EMBED {
  const cursor *at;
  const token *tokens;
  const uint16_t *table;
  uint16_t *rows;
  int32_t count, width;
} embed_args;

/* Norms and rotates the queries and keys, adds keys and values to the cache, and attends. */
typedef struct ATTEND {
  const cursor *at;
  const uint16_t *projected;          /* count x (heads + 2 kv_heads) x head_size: queries, keys, values */
  const float *angles;                /* capacity x head_size / 2 x (cosine, sine) */
  const float *query_norm, *key_norm; /* head_size each; optional */
  const float *sinks;                 /* a score for each head, with no value; optional */
  uint16_t *cache;                    /* 2 kv_heads x capacity x head_size: keys, then values */
  uint16_t *queries;                  /* scratch: count x heads x head_size */
  float *parts;                       /* scratch: heads x splits x (head_size + PART_TAIL) */
  uint16_t *mixed;                    /* out: count x heads x head_size */
  int32_t count, heads, kv_heads, group, head_size, capacity;
  int32_t window; /* a token sees this many, itself included */
  int32_t splits; /* blocks that share out one token's keys: 1, or a multiple of WARPS */
  float epsilon, scale;
} attend_args;

/* Moves the position on by `count`, and puts the first of the largest logits there. NaN counts as the largest. */
typedef struct PICK {
  cursor *at;
  token *tokens;
  const float *logits;
  int32_t count, vocabulary;
} pick_args;

/* Values that are uniform within `spread` of `centre`. */
typedef struct FILL {
  uint16_t *values;
  uint64_t count;
  uint32_t seed;
  float centre, spread;
} fill_args;

#define FILL_STEP 0x9E3779B1
#define FILL_MIXER 0x85EBCA6B

/* These enqueue the work on a GPU, and call the twin on the CPU. */
void load_kernels(int32_t head_size);
void free_kernels(void);
void embed(const embed_args *args);
void attend(const attend_args *args);
void pick(const pick_args *args);
void fill(const fill_args *args);

void embed_twin(const embed_args *args);
void attend_twin(const attend_args *args);
void pick_twin(const pick_args *args);
void fill_twin(const fill_args *args);

#endif
