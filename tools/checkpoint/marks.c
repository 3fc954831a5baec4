/* What config.json, a file's header and a layer's marker say about formats and layouts. They outrank tensors' names. */
#include "finding.h"

#include <stdlib.h>
#include <string.h>

static const char *text_at(const node *root, const char *path) {
  return node_at(root, path)->text;
}

/* ---- Quantisation settings ---- */

static unsigned fp4_types_in_text(const char *text) {
  unsigned types =
      (mentions(text, "nvfp4") ? TYPE_BIT(FP4_NVFP4) : 0) | (mentions(text, "mxfp4") ? TYPE_BIT(FP4_MXFP4) : 0);
  return !types && mentions(text, "fp4 e2m1 nv_fp mx_fp") ? FP4_BITS : types;
}

/* Each writer has its own tree of schemes and exceptions, but a model with FP4 layers names their format somewhere. */
static unsigned fp4_types_in(const node *settings) {
  bool is_scheme = strcmp(text_at(settings, "dtype"), "fp4") == 0 ||
                   (node_at(settings, "num_bits")->number == 4 && strcmp(text_at(settings, "type"), "float") == 0);
  double group_size = node_at(settings, "group_size")->number;
  if (is_scheme && (group_size == 16 || group_size == 32))
    return TYPE_BIT(group_size == 16 ? FP4_NVFP4 : FP4_MXFP4);
  unsigned types = is_scheme ? FP4_BITS : fp4_types_in_text(settings->text);
  for (size_t i = 0; i < settings->count; i++)
    types |= fp4_types_in(&settings->items[i]);
  return types;
}

/* Whether some member `key`, at any depth, is one of `words`. */
static bool holds(const node *settings, const char *key, const char *words) {
  for (size_t i = 0; i < settings->count; i++)
    if (holds(&settings->items[i], key, words))
      return true;
  return strcmp(settings->key, key) == 0 && is_one_of(settings->text, words);
}

static const char *writer_in(const node *settings) {
  const char *method = text_at(settings, "quant_method");
  if (mentions(method, "modelopt") || (!*method && node_at(settings, "quant_algo")->type))
    return "ModelOpt";
  if (mentions(method, "compressed-tensors"))
    return "compressed-tensors";
  return mentions(method, "quark") ? "Quark" : NULL;
}

static const char *statement_in(const node *settings) {
  static const char *const keys[] = {"quant_algo", "mode", "format", "quant_method"};
  for (size_t i = 0; i < LENGTH_OF(keys); i++)
    if (*text_at(settings, keys[i]))
      return text_at(settings, keys[i]);
  return NULL;
}

static bool has_key(const node *settings, const char *keys) {
  for (size_t i = 0; i < settings->count; i++)
    if (has_key(&settings->items[i], keys))
      return true;
  return settings->type && is_one_of(settings->key, keys);
}

/* A toolkit's name, or the word "mixed", rules out no format until schemes go with it. */
static bool names_formats(const node *settings, const char *statement) {
  return !mentions(statement, "modelopt compressed-tensors quark torchao mixed") || fp4_types_in(settings) ||
         has_key(settings, "num_bits dtype quant_type quantized_layers");
}

/* The two keys are SGLang's, for ModelOpt's names. */
static bool read_orders(const node *settings, const char *source, marks *said, failure *why) {
  const node *swapped = node_at(settings, "swap_weight_nibbles");
  const node *layout = node_at(settings, "checkpoint_weight_scale_layout");
  if (swapped->type && swapped->type != FP4_SETTING_BOOLEAN)
    return FAIL(why, "%s: swap_weight_nibbles must be true or false", source);
  if (layout->type && !is_one_of(layout->text, "linear swizzled"))
    return FAIL(why, "%s: checkpoint_weight_scale_layout is '%.100s'; linear and swizzled are read", source,
                layout->text);
  if (swapped->type)
    said->nibbles = swapped->number != 0 ? FP4_HIGH_NIBBLE_FIRST : FP4_LOW_NIBBLE_FIRST;
  if (layout->type)
    said->scales = strcmp(layout->text, "linear") == 0 ? FP4_SCALES_LINEAR : FP4_SCALES_TILED;
  return true;
}

/* A requantised model often keeps its original's settings beside its own, so a format that any of them names is in. */
static bool add_settings(const node *settings, const char *source, marks *said, failure *why) {
  const char *statement = statement_in(settings);
  const char *writer = writer_in(settings);
  said->is_quantized |= statement != NULL;
  if (statement && names_formats(settings, statement)) {
    unsigned types = fp4_types_in(settings);
    if (holds(settings, "dtype", "fp8_e5m3")) { /* Quark's block scales of another type, in NVFP4's shapes */
      types &= ~TYPE_BIT(FP4_NVFP4);
      statement = "fp8_e5m3";
    }
    said->excluded = (said->statement ? said->excluded : FP4_BITS) & ~types;
    said->source = source;
    said->statement = statement;
  }
  said->writer = writer ? writer : said->writer;
  if (node_at(settings, "group_size")->number == 32)
    said->group_size = 32;
  const node *sides = node_at(settings, "weight_block_size");
  for (size_t i = 0; i < sides->count; i++)
    said->odd_blocks |= !is_block_side(sides->items[i].number);
  said->rotated |= holds(node_at(settings, "transform_config"), "location", "input output");
  return read_orders(settings, source, said, why);
}

static bool read_settings(const checkpoint *model, marks *said, failure *why) {
  static const char *const places[] = {"text_config.quantization_config", "compression_config", "quantization_config",
                                       "quantization"};
  for (size_t i = 0; i < LENGTH_OF(places); i++)
    if (!add_settings(node_at(&model->config, places[i]), "config.json", said, why))
      return false;
  /* DeepSeek-V4's method is fp8, and its experts are MXFP4 unless it says otherwise. */
  const node *experts = node_at(&model->config, "expert_dtype");
  if (experts->type ? fp4_types_in(experts) != 0 : said->statement && strcmp(said->statement, "fp8") == 0)
    said->excluded &= ~TYPE_BIT(FP4_MXFP4);
  const node *nested = node_at(&model->quant_config, "quantization");
  return add_settings(nested->type ? nested : &model->quant_config, "hf_quant_config.json", said, why);
}

/* ---- Headers ---- */

static int by_key(const void *key, const void *entry) {
  return strcmp(key, ((const metadata_entry *)entry)->key);
}

static const char *metadata_text(const tensor_file *file, const char *key) {
  const metadata_entry *found =
      file->metadata_count ? bsearch(key, file->metadata, file->metadata_count, sizeof *found, by_key) : NULL;
  return found ? found->value : NULL;
}

static bool parse_metadata(const tensor_file *file, const char *key, arena *pool, node *root, failure *why) {
  const char *text = metadata_text(file, key);
  *root = absent_node;
  if (!text || document_parse(root, pool, text, strlen(text), why))
    return true;
  failure cause = *why;
  return FAIL(why, "metadata '%.200s': %s", key, cause.text);
}

/* ComfyUI may leave out a common start of the names, such as "model.diffusion_model.". */
static const node *listed_layer(const node *layers, span name) {
  for (int dropped = 0; layers->count && dropped < 4; dropped++) {
    const node *entry = node_member(layers, name, "");
    const char *dot = memchr(name.text, '.', name.length);
    if (entry != &absent_node || !dot)
      return entry;
    name = (span){dot + 1, (size_t)(name.text + name.length - dot - 1)};
  }
  return &absent_node;
}

static bool check_listed_layers(const checkpoint *model, const node *layers, failure *why) {
  if (layers->type != FP4_SETTING_OBJECT)
    return true;
  bool *present = calloc(layers->count + 1, sizeof *present);
  if (!present)
    return FAIL(why, OUT_OF_MEMORY);
  for (size_t i = 0; i < model->tensor_count; i++) {
    span module = module_of(model->tensors[i].name);
    const node *entry = module.length ? listed_layer(layers, (span){module.text, module.length - 1}) : &absent_node;
    if (entry != &absent_node)
      present[entry - layers->items] = true;
  }
  size_t missing = 0;
  while (present[missing])
    missing++;
  free(present);
  return missing == layers->count ||
         FAIL(why, "the model is incomplete: _quantization_metadata promises the layer '%.200s', which is missing",
              layers->items[missing].key);
}

/* torchao stores the parts of a.weight as a._weight_qdata, a._weight_scale and so on. */
static bool check_torchao_tensor(const checkpoint *model, const tensor_file *file, const char *name, arena *scratch,
                                 failure *why) {
  node about;
  if (!parse_metadata(file, name, scratch, &about, why))
    return false;
  const node *parts = node_at(&about, "_tensor_data_names");
  bool may_be_tied = mentions(name, "lm_head embed"); /* transformers drops those after torchao has listed them */
  const char *missing = about.type && !parts->count && !may_be_tied && !model_tensor(model, whole(name), "") ? name : 0;
  for (size_t i = 0; i < parts->count && !missing; i++) {
    const char *part =
        arena_print(scratch, "%.*s_%s_%s", (int)module_of(name).length, name, leaf_of(name), parts->items[i].text);
    if (!part)
      return FAIL(why, OUT_OF_MEMORY);
    missing = model_tensor(model, whole(part), "") ? NULL : part;
  }
  return !missing ||
         FAIL(why, "the model is incomplete: its metadata promises the tensor '%.200s', which is missing", missing);
}

static bool check_torchao_tensors(const checkpoint *model, const tensor_file *file, failure *why) {
  const char *list = metadata_text(file, "tensor_names");
  const char *last_list = file > model->files ? metadata_text(file - 1, "tensor_names") : NULL;
  if (!list || *list != '[' || (last_list && strcmp(list, last_list) == 0)) /* each shard repeats it */
    return true;
  arena pool = {0};
  node names;
  bool whole_model = parse_metadata(file, "tensor_names", &pool, &names, why);
  for (size_t i = 0; whole_model && i < names.count; i++) {
    arena scratch = {0};
    whole_model = check_torchao_tensor(model, file, names.items[i].text, &scratch, why);
    arena_free(&scratch);
  }
  arena_free(&pool);
  return whole_model;
}

static bool read_header(checkpoint *model, const tensor_file *file, file_marks *own, marks *common, failure *why) {
  node listing;
  if (!parse_metadata(file, "quantization_config", &model->pool, &own->quantization_config, why) ||
      !parse_metadata(file, "_quantization_metadata", &model->pool, &listing, why))
    return false;
  own->layers = *node_at(&listing, "layers");
  if (listing.type && own->layers.type != FP4_SETTING_OBJECT)
    return FAIL(why, "metadata '_quantization_metadata': it has no object 'layers'");
  common->postprocessed |= own->quantization_config.type != FP4_SETTING_ABSENT;
  return add_settings(&own->quantization_config, "the header's quantization_config", common, why) &&
         check_listed_layers(model, &own->layers, why) && check_torchao_tensors(model, file, why);
}

bool read_model_marks(checkpoint *model, model_marks *all, failure *why) {
  *all = (model_marks){.files = arena_adopt(&model->pool, calloc(model->file_count + 1, sizeof *all->files))};
  bool read = all->files ? read_settings(model, &all->common, why) : FAIL(why, OUT_OF_MEMORY);
  for (size_t i = 0; read && i < model->file_count; i++)
    read = read_header(model, &model->files[i], &all->files[i], &all->common, why);
  return read;
}

/* ---- Single layers ---- */

static void state_format(marks *said, const char *source, const char *format) {
  unsigned types = fp4_types_in_text(format);
  if (!types && mentions(format, "mxfp8"))
    types = TYPE_BIT(FP4_MXFP8);
  else if (!types && mentions(format, "fp8 float8"))
    types = FP8_BITS;
  else if (!types && mentions(format, "int8 w8a") && !mentions(format, "w4 w6"))
    types = INT8_BIT;
  said->source = source;
  said->statement = format;
  said->excluded = ~types;
  said->is_quantized = true;
}

/* Padded tiles have one shape for several block sizes, so only the marker can rule one out. */
static void state_block_size(marks *said, const node *size) {
  double usual = said->excluded & TYPE_BIT(FP4_NVFP4) ? 32 : 16;
  if (size->type != FP4_SETTING_NUMBER || size->number == usual || !(said->excluded & TYPE_BIT(FP4_FP8)))
    return;
  said->excluded |= FP4_BITS | FP8_BITS;
  said->statement = "another block size";
}

/* comfy-kitchen has one layout: tiled scales, and the even value in the high nibble. */
static bool read_comfy_marker(const node *marker, const char *source, marks *said, failure *why) {
  if (said->scales == FP4_SCALES_LINEAR || said->nibbles == FP4_LOW_NIBBLE_FIRST)
    return FAIL(why, "%s stands for ComfyUI's layout, but the model's settings give another", source);
  *said = (marks){.writer = "ComfyUI", .scales = FP4_SCALES_TILED, .nibbles = FP4_HIGH_NIBBLE_FIRST};
  state_format(said, source, *marker->text ? marker->text : text_at(marker, "format"));
  said->excluded |= TYPE_BIT(FP4_MXFP4);
  said->rotated = node_at(marker, "convrot")->number != 0 || node_at(marker, "params.convrot")->number != 0;
  state_block_size(said, node_at(marker, "group_size"));
  return true;
}

static void read_torchao_marker(const node *marker, marks *said) {
  const node *swizzled = node_at(marker, "_data.is_swizzled_scales");
  const char *elements = text_at(marker, "_data.elem_dtype._data");
  const char *format = text_at(marker, "_type");
  if (strcmp(format, "MXTensor") == 0)
    format = mentions(elements, "e2m1") ? "mxfp4" : mentions(elements, "float8") ? "mxfp8" : format;
  *said = (marks){.writer = "torchao", .nibbles = FP4_LOW_NIBBLE_FIRST};
  state_format(said, "its metadata", format);
  state_block_size(said, node_at(marker, "_data.block_size"));
  if (swizzled->type)
    said->scales = swizzled->number != 0 ? FP4_SCALES_TILED : FP4_SCALES_LINEAR;
}

/* ModelOpt's and MLX's settings list the layers of a mixed model. */
static void read_exception(const checkpoint *model, const char *name, marks *said) {
  const node *lists[] = {node_at(&model->config, "quantization"),
                         node_at(&model->config, "quantization_config.quantized_layers"),
                         node_at(&model->quant_config, "quantization.quantized_layers")};
  for (size_t i = 0; i < LENGTH_OF(lists); i++) {
    const node *entry = node_member(lists[i], whole(name), "");
    if (!statement_in(entry))
      continue;
    state_format(said, i < 2 ? "config.json" : "hf_quant_config.json", statement_in(entry));
    said->group_size = node_at(entry, "group_size")->number == 32 ? 32 : 0;
  }
}

bool read_layer_marks(checkpoint *model, const model_marks *all, const tensor *codes, const char *name, marks *said,
                      failure *why) {
  *said = all->common;
  read_exception(model, name, said);
  node marker;
  const tensor *inline_marker = model_tensor(model, module_of(codes->name), "comfy_quant");
  if (inline_marker) {
    claim(model, inline_marker, name);
    if (!document_parse(&marker, &model->pool, inline_marker->data, inline_marker->bytes, why)) {
      failure_locate(why, "its comfy_quant");
      return false;
    }
    return read_comfy_marker(&marker, "its comfy_quant", said, why);
  }
  const char *parameter = name;
  if (ends_with(codes->name, "_weight_qdata") && !(parameter = arena_print(&model->pool, "%s.weight", name)))
    return FAIL(why, OUT_OF_MEMORY);
  for (size_t i = 0; i < model->file_count; i++) {
    size_t file = (codes->file + i) % model->file_count; /* its own file counts most */
    const node *entry = listed_layer(&all->files[file].layers, whole(name));
    /* ModelOpt writes the same list, but never without its quantization_config. */
    if (entry->type && !all->files[file].quantization_config.type)
      return read_comfy_marker(entry, "_quantization_metadata", said, why);
    if (ends_with(codes->name, "_qdata") && metadata_text(&model->files[file], parameter)) {
      bool parsed = parse_metadata(&model->files[file], parameter, &model->pool, &marker, why);
      read_torchao_marker(&marker, said);
      return parsed;
    }
  }
  return true;
}

/* ---- What only the architecture tells ---- */

const node *text_setting(const checkpoint *model, const char *key) {
  const node *nested = node_at(node_at(&model->config, "text_config"), key);
  return nested->type ? nested : node_at(&model->config, key);
}

/* The hidden size is down's N and the others' K. Where both sides have it, only two families are transposed. */
bool orient_stack(const checkpoint *model, layer *found) {
  const char *family = text_setting(model, "model_type")->text;
  double hidden = text_setting(model, "hidden_size")->number;
  int hidden_axis = mentions(leaf_of(found->name), "down") ? 1 : 2;
  bool fits = (double)found->codes->shape[hidden_axis] == hidden;
  bool fits_transposed = (double)found->codes->shape[3 - hidden_axis] == hidden;
  bool transposed = fits == fits_transposed ? mentions(family, "gpt_oss llama4") : fits_transposed;
  found->storage = transposed ? STORED_TRANSPOSED : STORED_LINEAR;
  return fits != fits_transposed || *family;
}

layer_fusion fusion_of(const checkpoint *model, const layer *found) {
  const char *family = text_setting(model, "model_type")->text;
  if (mentions(family, "gpt_oss"))
    return FUSED_ALTERNATING;
  if (*family)
    return FUSED_HALVES;
  if (ends_with(found->codes->name, "blocks"))
    return FUSED_ALTERNATING;
  return found->stacked && found->bias ? FUSED_EITHER_WAY : FUSED_HALVES; /* gpt-oss's experts have biases */
}
