#define _POSIX_C_SOURCE 200809L
#include "model.h"

#include "kernels.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NAME_SIZE 96
#define MOST_JOINED 3

/* The model is walked twice: to survey it, and to load it. */
typedef struct loader {
  const fp4_checkpoint *file;
  fp4_type quantize;
  bool is_surveying, has_quantized;
  double bytes, total_bytes, scratch_bytes;
  int percent_shown;
  uint32_t seed;
  char prefix[32];
} loader;

/* A matrix, a stack of them, or with no `rows` a vector. */
typedef struct request {
  const char *names[MOST_JOINED]; /* after the loader's prefix */
  int64_t rows[MOST_JOINED], k, experts;
  fp4_part part;
  fp4_type type;  /* default: as stored, where the library multiplies bf16 by that, and else BF16 */
  bool quantizes; /* under --quantize */
  bool has_bias;  /* if random */
  bool is_unit;   /* if random: values about as large as 1, where a product's are smaller */
} request;

static int64_t matrices_of(const request *wanted) {
  return wanted->experts ? wanted->experts : 1;
}

static int64_t rows_of(const request *wanted) {
  return wanted->rows[0] ? wanted->rows[0] + wanted->rows[1] + wanted->rows[2] : 1;
}

/* ---- Stored weights ---- */

/* For a name with a `*`, the first expert's. */
static const fp4_stored_layer *find_layer(const loader *from, const char *name) {
  char whole[NAME_SIZE];
  snprintf(whole, sizeof whole, "%s%s", from->prefix, name);
  char *star = strchr(whole, '*');
  if (star)
    *star = '0';
  return fp4_checkpoint_layer(from->file, whole);
}

static bool is_float(fp4_type type) {
  return type == FP4_F16 || type == FP4_BF16 || type == FP4_F32;
}

/* The type that all the layers have, or 0. */
static fp4_type stored_type(const loader *from, const request *wanted) {
  fp4_type common = FP4_BF16;
  for (int i = 0; from->file && i < MOST_JOINED && wanted->rows[i]; i++) {
    const fp4_stored_layer *found = find_layer(from, wanted->names[i]);
    if (!found)
      die("the model has no layer %s%s", from->prefix, wanted->names[i]);
    int64_t n = wanted->rows[i] * (wanted->part == FP4_WHOLE ? 1 : 2);
    if (found->type && (found->n != n || found->k != wanted->k))
      die("%s is %lld x %lld, but config.json makes it %lld x %lld", found->name, (long long)found->n,
          (long long)found->k, (long long)n, (long long)wanted->k);
    common = i == 0 || found->type == common ? found->type : 0;
  }
  return common;
}

static fp4_weights *read_weights(const loader *from, const request *wanted, fp4_type type, fp4_device *device) {
  char names[MOST_JOINED][NAME_SIZE];
  fp4_load_desc load = {FP4_INIT(load), .device = device, .stream = device ? machine.stream : NULL,
                        .part = wanted->part, .type = is_float(type) ? type : 0};
  for (int i = 0; i < MOST_JOINED && wanted->names[i]; i++) {
    snprintf(names[i], NAME_SIZE, "%s%s", from->prefix, wanted->names[i]);
    load.names[i] = names[i];
  }
  fp4_weights *got;
  check(fp4_checkpoint_load(from->file, &load, &got, &machine.error));
  if (got->experts != wanted->experts || got->n != rows_of(wanted) || got->k != wanted->k)
    die("%s is %lld x %lld with %lld experts, but config.json makes it %lld x %lld with %lld", load.names[0],
        (long long)got->n, (long long)got->k, (long long)got->experts, (long long)rows_of(wanted), (long long)wanted->k,
        (long long)wanted->experts);
  return got;
}

/* ---- Random weights ---- */

/* Two bf16 values make a float that is nearly the second. */
static void *randomize(loader *from, void *values, size_t bytes, float centre, float spread) {
  fill(&(fill_args){values, bytes / sizeof(uint16_t), ++from->seed * FILL_STEP, centre, spread});
  return values;
}

/* A layer adds less than the embedding brings, so each token has a direction of its own, and with it its experts. */
static void randomize_values(loader *from, const request *wanted, void *values, size_t bytes) {
  if (wanted->rows[0])
    randomize(from, values, bytes, 0, wanted->is_unit ? 1 : 0.5F / sqrtf((float)wanted->k));
  else
    randomize(from, values, bytes, 1, 0.25F);
}

static fp4_bias random_bias(loader *from, const request *wanted) {
  size_t bytes = (size_t)(matrices_of(wanted) * rows_of(wanted)) * sizeof(float);
  return wanted->has_bias ? (fp4_bias){randomize(from, device_memory(bytes), bytes, 0, 0.01F), .type = FP4_F32}
                          : (fp4_bias){0};
}

/* ---- Either ---- */

/* Each matrix of a stack gets its own global scale. */
static fp4_matrix quantized(const request *wanted, const void *values, fp4_type type) {
  size_t count = (size_t)matrices_of(wanted);
  int64_t n = rows_of(wanted);
  fp4_convert_desc convert = {FP4_INIT(convert), n, wanted->k, (int64_t)count, .from = {FP4_BF16, .data = values}};
  convert.to = (fp4_matrix){type, .data = device_memory(count * fp4_data_size(type, n, wanted->k)),
                            .scales = device_memory(count * fp4_scale_size(type, FP4_LINEAR, n, wanted->k))};
  if (type == FP4_NVFP4) {
    convert.to.global_ptr = device_memory(count * sizeof(float));
    convert.to.global_stride = wanted->experts ? (int16_t)sizeof(float) : 0;
    convert.flags = FP4_COMPUTE_GLOBAL;
  }
  check(fp4_quantize(machine.device, &convert, machine.stream, &machine.error));
  check(fp4_wait(machine.device, machine.stream, &machine.error));
  return convert.to;
}

static fp4_weights load_quantized(loader *from, const request *wanted, size_t float_bytes) {
  fp4_weights result = {wanted->experts, rows_of(wanted), .k = wanted->k};
  void *values;
  check(fp4_alloc(machine.device, float_bytes, &values, &machine.error));
  if (from->file) {
    fp4_weights *host = read_weights(from, wanted, FP4_BF16, NULL);
    upload(values, host->matrix.data, float_bytes);
    result.bias = host->bias;
    if (host->bias.data)
      result.bias.data = device_copy(host->bias.data, (size_t)(matrices_of(wanted) * result.n) * sizeof(float));
    fp4_weights_free(host);
  } else {
    randomize_values(from, wanted, values, float_bytes);
    result.bias = random_bias(from, wanted);
  }
  result.matrix = quantized(wanted, values, from->quantize);
  check(fp4_free(machine.device, values, &machine.error));
  return result;
}

static void show_progress(loader *from) {
  int percent = (int)(100 * from->bytes / from->total_bytes);
  if (from->is_surveying || percent == from->percent_shown)
    return;
  if (isatty(STDERR_FILENO))
    fprintf(stderr, "\rloading %.2f GB: %d%%\033[K", from->total_bytes * 1e-9, percent);
  else if (from->total_bytes > 1e9 && percent / 25 > from->percent_shown / 25)
    fprintf(stderr, "loading %.2f GB: %d%%\n", from->total_bytes * 1e-9, percent);
  from->percent_shown = percent;
}

static fp4_weights load(loader *from, request wanted) {
  fp4_type stored = stored_type(from, &wanted);
  bool quantizes = from->quantize && wanted.quantizes && is_float(stored);
  fp4_type type = wanted.type                   ? wanted.type
                  : quantizes                   ? from->quantize
                  : stored && !is_float(stored) ? stored
                                                : FP4_BF16;
  int64_t n = rows_of(&wanted);
  int multiple = type == FP4_MXFP4 ? 32 : 16;
  if (wanted.rows[0] && wanted.k % multiple)
    die("%s%s has %lld columns, which is no multiple of %d", from->prefix, wanted.names[0], (long long)wanted.k,
        multiple);
  size_t count = (size_t)matrices_of(&wanted);
  size_t data_bytes = count * fp4_data_size(type, n, wanted.k);
  size_t float_bytes = count * fp4_data_size(FP4_BF16, n, wanted.k);
  show_progress(from);
  from->bytes += (double)(data_bytes + count * fp4_scale_size(type, FP4_LINEAR, n, wanted.k));
  from->scratch_bytes = fmax(from->scratch_bytes, quantizes ? (double)float_bytes : 0);
  from->has_quantized |= quantizes;

  fp4_weights result = {wanted.experts, n, wanted.k, .matrix = {.type = type}};
  if (from->is_surveying)
    return result;
  if (quantizes)
    return load_quantized(from, &wanted, float_bytes);
  if (from->file)
    return keep_weights(read_weights(from, &wanted, type, machine.device));
  void *values = device_memory(data_bytes);
  randomize_values(from, &wanted, values, data_bytes);
  result.matrix.data = values;
  result.bias = random_bias(from, &wanted);
  return result;
}

static const float *load_floats(loader *from, const char *name, int64_t count) {
  return load(from, (request){{name}, .k = count, .type = FP4_F32}).matrix.data;
}

static fp4_norm load_norm(loader *from, const config *of, const char *name) {
  fp4_weights weights = load(from, (request){{name}, .k = of->hidden});
  return (fp4_norm){weights.matrix.data, weights.matrix.type, .epsilon = of->epsilon};
}

/* ---- The architectures ---- */

static void load_attention(loader *from, const config *of, layer *into) {
  int64_t queries = of->heads * of->head_size;
  int64_t keys = of->kv_heads * of->head_size;
  bool quantizes = of->kind != GPT_OSS;
  into->attention_norm = load_norm(from, of, "input_layernorm.weight");
  into->qkv = load(from, (request){{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                                   {queries, keys, keys},
                                   of->hidden,
                                   .quantizes = quantizes,
                                   .has_bias = of->has_attention_bias});
  into->output = load(
      from,
      (request){
          {"self_attn.o_proj"}, {of->hidden}, queries, .quantizes = quantizes, .has_bias = of->has_attention_bias});
  if (of->kind == QWEN3 || of->kind == QWEN3_MOE) {
    into->query_norm = load_floats(from, "self_attn.q_norm.weight", of->head_size);
    into->key_norm = load_floats(from, "self_attn.k_norm.weight", of->head_size);
  }
  if (of->kind == GPT_OSS)
    into->sinks = load_floats(from, "self_attn.sinks", of->heads);
}

/* The names of gate, up and down. */
static const char *const *feed_names(const loader *from, bool has_experts) {
  static const char *const dense[] = {"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"};
  static const char *const layouts[][3] = {
      {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj", "mlp.experts.*.down_proj"},
      {"mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj", "mlp.experts.down_proj"},
      {"mlp.experts.gate_proj", "mlp.experts.up_proj", "mlp.experts.down_proj"},
      {"mlp.switch_mlp.gate_proj", "mlp.switch_mlp.up_proj", "mlp.switch_mlp.down_proj"}};
  for (size_t i = 0; has_experts && from->file && i < sizeof layouts / sizeof *layouts; i++)
    if (find_layer(from, layouts[i][0]))
      return layouts[i];
  return has_experts ? layouts[0] : dense;
}

static void load_feed_forward(loader *from, const config *of, const layer_config *shape, layer *into) {
  bool has_bias = of->kind == GPT_OSS;
  into->feed_norm = load_norm(from, of, "post_attention_layernorm.weight");
  if (shape->experts)
    into->router = load(from, (request){{of->kind == GPT_OSS ? "mlp.router" : "mlp.gate"},
                                        {shape->experts},
                                        of->hidden,
                                        .type = FP4_BF16,
                                        .has_bias = has_bias});
  const char *const *names = feed_names(from, shape->experts);
  bool is_fused = strcmp(names[0], names[1]) == 0;
  request side = {
      {names[0]},        {shape->width},      of->hidden, shape->experts, is_fused ? FP4_GATE_ROWS : FP4_WHOLE,
      .quantizes = true, .has_bias = has_bias};
  into->gate = load(from, side);
  side.names[0] = names[1];
  side.part = is_fused ? FP4_UP_ROWS : FP4_WHOLE;
  into->up = load(from, side);
  into->down = load(
      from, (request){{names[2]}, {of->hidden}, shape->width, shape->experts, .quantizes = true, .has_bias = has_bias});
}

static void walk(loader *from, model *into) {
  const config *of = into->of;
  for (int i = 0; i < of->layer_count; i++) {
    snprintf(from->prefix, sizeof from->prefix, "model.layers.%d.", i);
    load_attention(from, of, &into->layers[i]);
    load_feed_forward(from, of, &of->layers[i], &into->layers[i]);
  }
  snprintf(from->prefix, sizeof from->prefix, "model.layers.%d.", of->layer_count);
  if (from->file && find_layer(from, "self_attn.q_proj"))
    die("the model has more layers than config.json's num_hidden_layers, %d", of->layer_count);
  from->prefix[0] = '\0';
  into->final_norm = load_norm(from, of, "model.norm.weight");
  into->embedding =
      load(from, (request){{"model.embed_tokens"}, {of->vocabulary}, of->hidden, .type = FP4_BF16, .is_unit = true});
  bool is_tied = of->is_tied && !(from->file && find_layer(from, "lm_head"));
  into->head = is_tied ? into->embedding : load(from, (request){{"lm_head"}, {of->vocabulary}, .k = of->hidden});
}

model load_model(const fp4_checkpoint *file, const config *of, fp4_type quantize, double other_bytes) {
  model loaded = {of, .layers = host_memory((size_t)of->layer_count, sizeof(layer))};
  loader survey = {file, quantize, .is_surveying = true, .total_bytes = INFINITY};
  walk(&survey, &loaded);
  if (quantize && !survey.has_quantized)
    die("--quantize has nothing to do: the layers that it would take are quantised already");
  require_memory(survey.bytes + fmax(survey.scratch_bytes, other_bytes));
  walk(&(loader){file, quantize, .total_bytes = survey.bytes}, &loaded);
  check(fp4_wait(machine.device, machine.stream, &machine.error));
  if (isatty(STDERR_FILENO))
    fputs("\r\033[K", stderr);
  return loaded;
}
