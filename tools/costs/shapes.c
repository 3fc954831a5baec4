#include "survey.h"

#include <math.h>

/* Larger products only repeat the waves of smaller ones, and take long to time. */
#define MOST_OPERATIONS 4e11
#define MOST_WEIGHTS 1.6e9

typedef struct model {
  int hidden, feed_forward; /* an expert's, where there are any */
  int projected, attended;  /* the widths before and after attention */
  int experts, top;
} model;

static const model models[] = {
    {2048, 8192, 3072, 2048, 0, 1},     /* Llama 3.2 1B */
    {3072, 8192, 5120, 3072, 0, 1},     /* Llama 3.2 3B */
    {4096, 14336, 6144, 4096, 0, 1},    /* Llama 3 8B */
    {8192, 28672, 10240, 8192, 0, 1},   /* Llama 3 70B */
    {3584, 18944, 4608, 3584, 0, 1},    /* Qwen2.5 7B */
    {1024, 3072, 4096, 2048, 0, 1},     /* Qwen3 0.6B */
    {2560, 9728, 6144, 4096, 0, 1},     /* Qwen3 4B */
    {4096, 12288, 6144, 4096, 0, 1},    /* Qwen3 8B */
    {5120, 17408, 7168, 5120, 0, 1},    /* Qwen3 14B */
    {5120, 25600, 10240, 8192, 0, 1},   /* Qwen3 32B */
    {3840, 15360, 8192, 4096, 0, 1},    /* Gemma 3 12B */
    {5376, 21504, 8192, 4096, 0, 1},    /* Gemma 3 27B */
    {5120, 32768, 6144, 4096, 0, 1},    /* Mistral Small 24B */
    {5120, 17920, 7680, 5120, 0, 1},    /* Phi-4 */
    {4096, 14336, 6144, 4096, 8, 2},    /* Mixtral 8x7B */
    {5120, 8192, 7168, 5120, 16, 1},    /* Llama 4 Scout */
    {2880, 2880, 5120, 4096, 32, 4},    /* gpt-oss-20b */
    {2880, 2880, 5120, 4096, 128, 4},   /* gpt-oss-120b */
    {2048, 768, 5120, 4096, 128, 8},    /* Qwen3 30B-A3B */
    {4096, 1536, 9216, 8192, 128, 8},   /* Qwen3 235B-A22B */
    {4096, 1408, 14336, 12288, 128, 8}, /* GLM-4.5-Air */
    {7168, 2048, 2112, 16384, 256, 8},  /* DeepSeek-V3 */
};

/* Each is listed as often as it should be drawn. */
static const int shard_counts[] = {1, 1, 1, 2, 4, 8};
static const char *const types[] = {"a=bf16", "a=bf16",       "a=bf16",        "a=bf16",
                                    "a=bf16", "a=bf16,mxfp4", "a=bf16,mxfp4",  "a=bf16,mxfp4",
                                    "a=f16",  "a=fp4",        "quantize=even", "quantize=nvfp4"};

#define DRAW(random, list) (list)[random_below(random, COUNT(list))]

/* False where the draw is too large, or the layer does not divide among the shards. */
static bool draw_text(uint64_t *random, char *text, size_t size) {
  const model *from = &DRAW(random, models);
  const int shards = DRAW(random, shard_counts);
  const bool feeds_forward = random_below(random, 3) > 0;
  const bool widens = random_below(random, 2) > 0;
  const int inner = feeds_forward ? from->feed_forward : widens ? from->projected : from->attended;
  const int n = widens ? inner / shards : from->hidden;
  const int k = widens ? from->hidden : inner / shards;
  const bool gated = feeds_forward && widens;
  const bool routed = feeds_forward && from->experts;
  const int m = (int)pow(random_below(random, 3) ? 512 : 8192, random_fraction(random));

  char experts[40] = "";
  if (routed)
    snprintf(experts, sizeof experts, ",experts=%d,top=%d", from->experts, from->top);
  snprintf(text, size, "%d,%d,%d,%s%s%s", m, n, k, DRAW(random, types), gated ? ",gated" : "", experts);
  const double weights = (double)n * k * (1 + gated);
  return inner % (32 * shards) == 0 && 2 * weights * m * (routed ? from->top : 1) <= MOST_OPERATIONS &&
         weights * (routed ? from->experts : 1) <= MOST_WEIGHTS;
}

shape *draw_shape(survey *all, uint64_t *random) {
  for (char text[sizeof all->shapes->text];;)
    if (draw_text(random, text, sizeof text))
      return add_shape(all, text);
}
