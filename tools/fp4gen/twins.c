/* The kernels in plain C, for the CPU. */
#include "config.h"
#include "kernels.h"

#include <math.h>
#include <string.h>

static float widened(uint16_t half) {
  uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint16_t rounded(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? 0x7FFF : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

void embed_twin(const embed_args *args) {
  for (int64_t row = 0; row < args->count; row++)
    memcpy(args->rows + row * args->width,
           args->table + (int64_t)args->tokens[args->at->position + row].id * args->width,
           (size_t)args->width * sizeof *args->rows);
}

static uint16_t *cached(const attend_args *args, int64_t cache_head, int64_t position) {
  return args->cache + (cache_head * args->capacity + position) * args->head_size;
}

static void rotate(const attend_args *args, const uint16_t *from, const float *norm, int64_t position, uint16_t *to) {
  int pairs = args->head_size / 2;
  float squares = 0;
  for (int i = 0; i < args->head_size; i++)
    squares += widened(from[i]) * widened(from[i]);
  float inverse_rms = 1 / sqrtf(squares / (float)args->head_size + args->epsilon);
  for (int i = 0; i < pairs; i++) {
    const float *angle = args->angles + 2 * (position * pairs + i);
    float low = widened(from[i]) * (norm ? inverse_rms * norm[i] : 1);
    float high = widened(from[i + pairs]) * (norm ? inverse_rms * norm[i + pairs] : 1);
    to[i] = rounded(low * angle[0] - high * angle[1]);
    to[i + pairs] = rounded(high * angle[0] + low * angle[1]);
  }
}

/* The weights are relative to the largest score so far. */
static void attend_head(const attend_args *args, const uint16_t *query, int head, int64_t position, uint16_t *to) {
  float mix[MOST_HEAD_SIZE] = {0};
  float top = args->sinks ? args->sinks[head] : -INFINITY;
  float total = args->sinks ? 1 : 0;
  for (int64_t seen = position < args->window ? 0 : position - args->window + 1; seen <= position; seen++) {
    const uint16_t *key = cached(args, head / args->group, seen);
    const uint16_t *value = cached(args, args->kv_heads + head / args->group, seen);
    float score = 0;
    for (int i = 0; i < args->head_size; i++)
      score += widened(query[i]) * widened(key[i]);
    score *= args->scale;
    float fading = expf(top - fmaxf(top, score));
    top = fmaxf(top, score);
    float weight = expf(score - top);
    total = total * fading + weight;
    for (int i = 0; i < args->head_size; i++)
      mix[i] = mix[i] * fading + weight * widened(value[i]);
  }
  for (int i = 0; i < args->head_size; i++)
    to[i] = rounded(mix[i] / total);
}

void attend_twin(const attend_args *args) {
  int64_t size = args->head_size;
  for (int64_t row = 0; row < args->count; row++) {
    int64_t position = args->at->position + row;
    const uint16_t *queries = args->projected + row * (args->heads + 2 * args->kv_heads) * size;
    const uint16_t *keys = queries + args->heads * size;
    for (int head = 0; head < args->kv_heads; head++) {
      int value_head = args->kv_heads + head;
      rotate(args, keys + head * size, args->key_norm, position, cached(args, head, position));
      memcpy(cached(args, value_head, position), keys + value_head * size, (size_t)size * sizeof *keys);
    }
    for (int head = 0; head < args->heads; head++) {
      rotate(args, queries + head * size, args->query_norm, position, args->queries);
      attend_head(args, args->queries, head, position, args->mixed + (row * args->heads + head) * size);
    }
  }
}

void pick_twin(const pick_args *args) {
  int32_t best = 0;
  for (int32_t id = 1; id < args->vocabulary && !isnan(args->logits[best]); id++)
    if (isnan(args->logits[id]) || args->logits[id] > args->logits[best])
      best = id;
  args->at->position += args->count;
  args->tokens[args->at->position] = (token){best, args->logits[best]};
}

void fill_twin(const fill_args *args) {
  for (uint64_t index = 0; index < args->count; index++) {
    uint32_t hash = (uint32_t)index * FILL_STEP;
    for (int round = 0; round < 3; round++)
      hash = (hash ^ hash >> 15) * FILL_MIXER + args->seed;
    args->values[index] = rounded(fmaf((float)(int32_t)hash * 0x1p-31F, args->spread, args->centre));
  }
}
