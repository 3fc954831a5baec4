#include "config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define REQUIRED NAN
#define MOST_SIZE (1 << 24)
#define MOST_HEADS 256
#define MOST_CONTEXT (1 << 22) /* the kernels number the cache's rows in 32 bits */
#define TURN 6.283185307179586

/* With the values that transformers gives to missing keys. */
static const struct {
  const char *model_type;
  double head_size, epsilon, theta, context, window;
} families[] = {[LLAMA] = {"llama", 0, 1e-6, 1e4, 2048, 0},
                [QWEN3] = {"qwen3", 128, 1e-6, 1e4, 32768, 4096},
                [QWEN3_MOE] = {"qwen3_moe", 0, 1e-6, 1e4, 32768, 4096},
                [GPT_OSS] = {"gpt_oss", 64, 1e-5, 15e4, 131072, 128}};

static bool has(const fp4_checkpoint *file, const char *key) {
  return fp4_checkpoint_setting(file, key).type != FP4_SETTING_ABSENT;
}

static const char *spelling(const fp4_checkpoint *file, const char *key, const char *other_key) {
  return has(file, key) || !has(file, other_key) ? key : other_key;
}

static double number(const fp4_checkpoint *file, const char *key, double otherwise) {
  fp4_setting setting = fp4_checkpoint_setting(file, key);
  if (setting.type == FP4_SETTING_ABSENT && isnan(otherwise))
    die("config.json lacks %s", key);
  if (setting.type == FP4_SETTING_ABSENT)
    return otherwise;
  if (setting.type > FP4_SETTING_NUMBER || !isfinite((float)setting.number))
    die("config.json's %s is not a finite number", key);
  return setting.number;
}

static double positive(const fp4_checkpoint *file, const char *key, double otherwise) {
  double value = number(file, key, otherwise);
  if ((float)value <= 0)
    die("config.json's %s is %g; it must be positive", key, value);
  return value;
}

static int32_t whole(const fp4_checkpoint *file, const char *key, double otherwise, int32_t most) {
  double value = number(file, key, otherwise);
  if (value < 1 || value > most || value != floor(value))
    die("config.json's %s is %.10g; it must be a whole number from 1 to %d", key, value, most);
  return (int32_t)value;
}

static fp4_setting item(const fp4_checkpoint *file, const char *list, size_t index) {
  char key[64];
  snprintf(key, sizeof key, "%s.%zu", list, index);
  return fp4_checkpoint_setting(file, key);
}

/* ---- RoPE ---- */

/* Its settings are in rope_parameters; older files have them in rope_scaling, or at the top. */
static const char *rope_key(const fp4_checkpoint *file, const char *name) {
  static char key[96];
  snprintf(key, sizeof key, "%s.%s", spelling(file, "rope_scaling", "rope_parameters"), name);
  return spelling(file, key, name);
}

static double rope_setting(const fp4_checkpoint *file, const char *name, double otherwise) {
  return positive(file, rope_key(file, name), otherwise);
}

/* A pair's frequency is divided by the factor to the extent `slowed`, from 0 to 1. */
static void slow_down(config *of, int pair, double factor, double slowed) {
  slowed = fmin(fmax(slowed, 0), 1);
  of->frequencies[pair] = (float)(of->frequencies[pair] * (1 - slowed + slowed / factor));
}

static void apply_llama3(const fp4_checkpoint *file, config *of, double factor, double trained) {
  double low = rope_setting(file, "low_freq_factor", REQUIRED);
  double high = rope_setting(file, "high_freq_factor", REQUIRED);
  for (int pair = 0; pair < of->head_size / 2; pair++)
    slow_down(of, pair, factor, (high - trained * of->frequencies[pair] / TURN) / (high - low));
}

static void apply_yarn(const fp4_checkpoint *file, config *of, double factor, double trained, double theta) {
  double pairs_per_log = of->head_size / (2 * log(theta));
  double first = pairs_per_log * log(trained / (TURN * rope_setting(file, "beta_fast", 32)));
  double last = pairs_per_log * log(trained / (TURN * rope_setting(file, "beta_slow", 1)));
  bool truncates = number(file, rope_key(file, "truncate"), 1) != 0;
  first = fmax(truncates ? floor(first) : first, 0);
  last = fmin(truncates ? ceil(last) : last, of->head_size - 1);
  for (int pair = 0; pair < of->head_size / 2; pair++)
    slow_down(of, pair, factor, (pair - first) / (first == last ? 0.001 : last - first));

  double growth = 0.1 * log(fmax(factor, 1));
  double above = number(file, rope_key(file, "mscale"), 0);
  double below = number(file, rope_key(file, "mscale_all_dim"), 0);
  double gain = above != 0 && below != 0 ? (1 + growth * above) / (1 + growth * below) : 1 + growth;
  of->rope_gain = (float)rope_setting(file, "attention_factor", gain);
  of->context_limit = (int32_t)fmin(fmax(of->context_limit, factor * trained), MOST_CONTEXT);
}

static void read_rope(const fp4_checkpoint *file, config *of) {
  if (rope_setting(file, "partial_rotary_factor", 1) != 1 || has(file, rope_key(file, "full_attention")))
    die("RoPE that covers part of a head, or differs between layers, is not supported");
  double theta = rope_setting(file, "rope_theta", families[of->kind].theta);
  for (int pair = 0; pair < of->head_size / 2; pair++)
    of->frequencies[pair] = (float)pow(theta, -2.0 * pair / of->head_size);
  of->rope_gain = 1;

  const char *type = fp4_checkpoint_setting(file, rope_key(file, "rope_type")).text;
  type = *type ? type : fp4_checkpoint_setting(file, rope_key(file, "type")).text;
  if (!*type && of->kind == GPT_OSS)
    die("config.json lacks rope_scaling.rope_type");
  if (!*type || strcmp(type, "default") == 0)
    return;
  double trained = rope_setting(file, "original_max_position_embeddings", of->context_limit);
  if (strcmp(type, "yarn") == 0)
    apply_yarn(file, of, rope_setting(file, "factor", of->context_limit / trained), trained, theta);
  else if (strcmp(type, "llama3") == 0)
    apply_llama3(file, of, rope_setting(file, "factor", REQUIRED), trained);
  else if (strcmp(type, "linear") == 0)
    for (int pair = 0; pair < of->head_size / 2; pair++)
      slow_down(of, pair, rope_setting(file, "factor", REQUIRED), 1);
  else
    die("RoPE of type '%.60s' is not supported; default, linear, llama3 and yarn are", type);
}

/* ---- Layers ---- */

static bool slides(const fp4_checkpoint *file, architecture kind, int layer) {
  if (kind == LLAMA || (kind != GPT_OSS && number(file, "use_sliding_window", 0) == 0))
    return false;
  if (kind == QWEN3_MOE)
    return true;
  if (!has(file, "layer_types"))
    return kind == GPT_OSS ? layer % 2 == 0 : layer >= number(file, "max_window_layers", 28);
  const char *type = item(file, "layer_types", (size_t)layer).text;
  if (strcmp(type, "sliding_attention") != 0 && strcmp(type, "full_attention") != 0)
    die("config.json's layer_types has '%.60s' for layer %d; it must be full_attention or sliding_attention", type,
        layer);
  return strcmp(type, "sliding_attention") == 0;
}

static bool has_experts(const fp4_checkpoint *file, architecture kind, int layer) {
  if (kind != QWEN3_MOE)
    return kind == GPT_OSS;
  for (size_t i = 0; i < fp4_checkpoint_setting(file, "mlp_only_layers").count; i++)
    if (item(file, "mlp_only_layers", i).number == layer)
      return false;
  return (layer + 1) % whole(file, "decoder_sparse_step", 1, MOST_LAYERS) == 0;
}

static void read_layer(const fp4_checkpoint *file, config *of, int index) {
  layer_config *layer = &of->layers[index];
  layer->window = INT32_MAX;
  if (slides(file, of->kind, index))
    layer->window = whole(file, "sliding_window", families[of->kind].window, INT32_MAX);
  if (has_experts(file, of->kind, index)) {
    layer->experts = whole(file, spelling(file, "num_experts", "num_local_experts"), REQUIRED, FP4_MAX_EXPERTS);
    of->top_k = whole(file, spelling(file, "num_experts_per_tok", "experts_per_token"), REQUIRED, layer->experts);
  }
  bool is_narrow = layer->experts && of->kind == QWEN3_MOE;
  layer->width = whole(file, is_narrow ? "moe_intermediate_size" : "intermediate_size", REQUIRED, MOST_SIZE);
}

/* ---- The model ---- */

static architecture read_architecture(const fp4_checkpoint *file) {
  const char *type = fp4_checkpoint_setting(file, "model_type").text;
  for (architecture kind = LLAMA; kind <= GPT_OSS; kind++)
    if (strcmp(type, families[kind].model_type) == 0)
      return kind;
  if (!*type)
    die("the model has no config.json with a model_type");
  die("the architecture '%.60s' is not supported; llama, qwen3, qwen3_moe and gpt_oss are", type);
}

static void read_heads(const fp4_checkpoint *file, config *of) {
  of->heads = whole(file, "num_attention_heads", REQUIRED, MOST_HEADS);
  of->kv_heads = whole(file, "num_key_value_heads", of->heads, of->heads);
  if (of->heads % of->kv_heads)
    die("num_attention_heads is %d, no multiple of num_key_value_heads, %d", of->heads, of->kv_heads);
  double usual = families[of->kind].head_size;
  of->head_size = whole(file, "head_dim", usual != 0 ? usual : floor((double)of->hidden / of->heads), MOST_SIZE);
  if (of->head_size != 64 && of->head_size != 128)
    die("the model's heads have %d dimensions; there are attention kernels for 64 and 128", of->head_size);
}

void read_stop_ids(const fp4_checkpoint *file, config *of) {
  fp4_setting ids = fp4_checkpoint_setting(file, "eos_token_id");
  for (size_t i = 0; i < (ids.type == FP4_SETTING_LIST ? ids.count : 1); i++) {
    fp4_setting id = ids.type == FP4_SETTING_LIST ? item(file, "eos_token_id", i) : ids;
    if (of->stop_id_count == MOST_STOP_IDS)
      die("eos_token_id has more than %d ids", MOST_STOP_IDS);
    if (id.type == FP4_SETTING_NUMBER && id.number >= 0 && id.number < of->vocabulary)
      of->stop_ids[of->stop_id_count++] = (int32_t)id.number;
  }
}

void read_config(const fp4_checkpoint *file, config *of) {
  of->kind = read_architecture(file);
  const char *activation = fp4_checkpoint_setting(file, "hidden_act").text;
  if (*activation && strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
    die("hidden_act is '%.60s'; only silu is supported", activation);
  of->vocabulary = whole(file, "vocab_size", REQUIRED, MOST_SIZE);
  of->hidden = whole(file, "hidden_size", REQUIRED, MOST_SIZE);
  of->context_limit =
      smaller(whole(file, "max_position_embeddings", families[of->kind].context, INT32_MAX), MOST_CONTEXT);
  of->epsilon = (float)positive(file, "rms_norm_eps", families[of->kind].epsilon);
  of->is_tied = number(file, "tie_word_embeddings", 0) != 0;
  of->has_attention_bias = number(file, "attention_bias", of->kind == GPT_OSS) != 0;
  of->normalizes_top_k = of->kind == GPT_OSS || number(file, "norm_topk_prob", 0) != 0;
  if (of->kind == GPT_OSS)
    of->gate = (fp4_gate){FP4_SILU, (float)positive(file, "swiglu_alpha", 1.702),
                          (float)positive(file, "swiglu_limit", 7), .offset = 1};
  read_heads(file, of);
  read_rope(file, of);
  read_stop_ids(file, of);
  of->layer_count = whole(file, "num_hidden_layers", REQUIRED, MOST_LAYERS);
  for (int i = 0; i < of->layer_count; i++)
    read_layer(file, of, i);
}
