/* Recognises each writer's layers by their tensors' names and types, and holds that against what the files say. */
#include "finding.h"

#include <stdlib.h>
#include <string.h>

#define MOST_SPELLINGS 3

/* A layer's tensors are named by a common stem and these suffixes. */
typedef struct convention {
  const char *nvfp4_writer, *other_writer;
  const char *codes, *containers;
  const char *scales[MOST_SPELLINGS];
  const char *global[MOST_SPELLINGS], *input_global[MOST_SPELLINGS];
  global_meaning meaning;
  bool needs_global; /* where it is NVFP4 */
  bool blocked;
} convention;

// clang-format off
static const convention conventions[] = {
    {"compressed-tensors", "compressed-tensors", "weight_packed", "U8 F4", {"weight_scale"},
     {"weight_global_scale"}, {"input_global_scale"}, GLOBAL_DIVISOR, .needs_global = true},
    {"ModelOpt", "Quark", "weight", "U8 F4", {"weight_scale"},
     {"weight_scale_2"}, {"input_scale_2", "input_scale"}, .needs_global = true},
    {NULL, NULL, "weight", "F8_E4M3", {"weight_scale", "weight_scale_inv", "scale_weight"},
     .input_global = {"input_scale", "scale_input"}},
    {NULL, "DeepSeek-V4", "weight", "I8 F4 F8_E4M3", .scales = {"scale", "weight_scale_inv"}},
    {"MLX", "MLX", "weight", "U32 F4", {"scales"}, {"global_scale"}, .meaning = GLOBAL_AMAX},
    {"torchao", "torchao", "qdata", "U8 F4 F8_E4M3", {"scale"},
     {"per_tensor_scale"}, .input_global = {"act_per_tensor_scale"}},
    {NULL, "gpt-oss", "blocks", "U8", {"scales"}, .blocked = true},
    {"ModelOpt", "ModelOpt", "", "U8 F4 F8_E4M3", {"_weight_scale"},
     {"_weight_scale_2"}, {"_input_scale"}, .needs_global = true},
    {NULL, NULL, "", "F8_E4M3", .scales = {"_scale_inv", "_scale"}}};
// clang-format on

typedef enum open_order { ORDER_SETTLED, ORDER_UNMARKED, ORDER_UNRECORDED } open_order;

typedef struct finder {
  checkpoint *model;
  model_marks marks;
  /* By layer, where scales fit both layouts and only the other layers can tell. */
  open_order *open;
  bool saw_linear, saw_tiled, saw_comfy;
} finder;

/* ---- Names ---- */

static bool has_suffix(const tensor *codes, const char *suffix, span *stem) {
  if (!ends_with(codes->name, suffix))
    return false;
  *stem = (span){codes->name, strlen(codes->name) - strlen(suffix)};
  return !*suffix || stem->length == 0 || strchr("._", codes->name[stem->length - 1]);
}

static const tensor *member(const checkpoint *model, span stem, const char *const spellings[MOST_SPELLINGS]) {
  const tensor *found = NULL;
  for (int i = 0; !found && i < MOST_SPELLINGS && spellings[i]; i++)
    found = model_tensor(model, stem, spellings[i]);
  return found;
}

static const char *name_of(checkpoint *model, const tensor *codes, span stem) {
  span module = module_of(codes->name);
  const char *leaf = leaf_of(codes->name);
  if (module.length && *leaf == '_' && ends_with(leaf, "_qdata") && strlen(leaf) > strlen("_qdata")) {
    if (strcmp(leaf, "_weight_qdata") == 0)
      return arena_print(&model->pool, "%.*s", (int)module.length - 1, module.text);
    return arena_print(&model->pool, "%.*s%.*s", (int)module.length, module.text,
                       (int)(strlen(leaf) - strlen("__qdata")), leaf + 1);
  }
  if (stem.length <= 1 || !codes->name[stem.length])
    return codes->name;
  return arena_print(&model->pool, "%.*s", (int)stem.length - 1, stem.text);
}

/* The first release of gpt-oss has mlp1_bias beside mlp1_weight.blocks. */
static void find_addends(const checkpoint *model, layer *found) {
  span name = whole(found->name);
  span role = {name.text, name.length - (ends_with(name.text, "_weight") ? strlen("_weight") : 0)};
  found->bias = model_tensor(model, name, ".bias");
  if (!found->bias)
    found->bias = span_is(name, "weight") ? model_tensor(model, whole("bias"), "") : model_tensor(model, role, "_bias");
  found->pre_quant_scale = model_tensor(model, name, ".pre_quant_scale");
}

static const char *format_of(const layer *found) {
  static const char *const names[] = {
      [FP4_NVFP4] = "nvfp4", [FP4_MXFP4] = "mxfp4", [FP4_F16] = "f16",    [FP4_BF16] = "bf16",
      [FP4_F32] = "f32",     [FP4_FP8] = "fp8",     [FP4_MXFP8] = "mxfp8"};
  return found->type == FP4_FP8 && found->scales ? "fp8-block" : names[found->type];
}

bool add_layer(checkpoint *model, const layer *found, failure *why) {
  layer *layers = found->name ? make_room(model->layers, model->layer_count, sizeof *layers) : NULL;
  if (!layers)
    return FAIL(why, OUT_OF_MEMORY);
  model->layers = layers;
  layer *added = &layers[model->layer_count++];
  *added = *found;
  if (!added->format)
    added->format = format_of(found);
  const tensor *members[] = {found->codes,        found->scales, found->global,
                             found->input_global, found->bias,   found->pre_quant_scale};
  for (size_t i = 0; i < LENGTH_OF(members); i++)
    claim(model, members[i], found->name);
  return true;
}

static bool add_checked(checkpoint *model, layer *found, bool is_sound, const failure *flaw, failure *why) {
  if (!is_sound) {
    found->foreign = NULL;
    found->malformed = arena_print(&model->pool, "%s", flaw->text);
  }
  return is_sound || found->malformed ? add_layer(model, found, why) : FAIL(why, OUT_OF_MEMORY);
}

/* ---- Layers with scales beside their codes ---- */

static const char *scale_word(fp4_scale_order order) {
  return order == FP4_SCALES_TILED ? "tiled" : "linear";
}

static bool apply_options(const fp4_checkpoint_desc *options, candidate *next, failure *why) {
  marks *said = &next->said;
  if (options->scales && said->scales && options->scales != said->scales)
    return FAIL(why, "its scales were given as %s, but its files say that they are %s", scale_word(options->scales),
                scale_word(said->scales));
  if (options->nibbles && said->nibbles && options->nibbles != said->nibbles)
    return FAIL(why, "its files give another order of nibbles than was asked for");
  said->scales = options->scales ? options->scales : said->scales;
  said->nibbles = options->nibbles ? options->nibbles : said->nibbles;
  return true;
}

static bool check_statement(const candidate *next, const convention *style, failure *why) {
  const layer *found = &next->found;
  const marks *said = &next->said;
  if (said->excluded & TYPE_BIT(found->type))
    return FAIL(why, "its tensors look like %s, but %s says '%.100s'", format_of(found), said->source, said->statement);
  bool names_divide = style->meaning == GLOBAL_DIVISOR;
  bool writer_divides = said->writer && strcmp(said->writer, "compressed-tensors") == 0;
  if (found->type == FP4_NVFP4 && found->global && said->writer && names_divide != writer_divides)
    return FAIL(why, "'%.200s' is named as a %s, but the model is marked as %s's, whose global scale is not",
                found->global->name, names_divide ? "divisor" : "multiplier", said->writer);
  return true;
}

static bool settle_orders(candidate *next, const convention *style, failure *why) {
  layer *found = &next->found;
  marks *said = &next->said;
  if (!found->scales || found->grid.rows_each > 1)
    return true;
  fp4_scale_order stored = found->grid.layout == FP4_TILED ? FP4_SCALES_TILED : FP4_SCALES_LINEAR;
  if (said->scales && said->scales != stored)
    return FAIL(why, "its scales are said to be %s, but their shape, %s, is that of %s ones", scale_word(said->scales),
                shape_to_text(found->scales->rank, found->scales->shape).text, scale_word(stored));
  found->high_nibble_first = layer_is_fp4(found) && said->nibbles == FP4_HIGH_NIBBLE_FIRST;
  bool is_known = said->nibbles || said->writer || strcmp(style->codes, "qdata") == 0;
  if (layer_is_fp4(found) && stored == FP4_SCALES_TILED && !is_known)
    return FAIL(why, "its scales are tiled, and no mark tells ComfyUI's order of nibbles from ModelOpt's: give "
                     "--nibbles high or low (fp4_checkpoint_desc.nibbles)");
  return true;
}

/* A stack under a bare name lies as its model's code multiplies it. */
static void orient(const checkpoint *model, layer *found) {
  if (found->codes->rank == 3 && strcmp(found->name, found->codes->name) == 0 && !orient_stack(model, found))
    found->foreign = "only config.json tells whether this stack is [E, N, K] or [E, K, N]";
}

static bool measure(const checkpoint *model, candidate *next, const convention *style, failure *why) {
  layer *found = &next->found;
  const marks *said = &next->said;
  bool holds_fp8 = tensor_is(found->codes, "F8_E4M3") ||
                   (tensor_is(found->codes, "U8") && (~said->excluded & FP8_BITS) && !(~said->excluded & FP4_BITS) &&
                    said->writer && strcmp(said->writer, "ComfyUI") == 0);
  if (holds_fp8) {
    found->global = NULL;
    orient(model, found);
    return measure_fp8(next, why);
  }
  next->types = TYPE_BIT(FP4_MXFP4) | (style->nvfp4_writer ? TYPE_BIT(FP4_NVFP4) : 0) |
                (tensor_is(found->codes, "U32") ? TYPE_BIT(FP4_MXFP8) : 0);
  if (measure_packed(next, why))
    return true;
  failure cause = *why;
  return said->statement ? FAIL(why, "%.700s; %s says '%.100s'", cause.text, said->source, said->statement) : false;
}

static bool read_scaled(finder *job, candidate *next, const convention *style, span stem, failure *why) {
  checkpoint *model = job->model;
  layer *found = &next->found;
  if (!read_layer_marks(model, &job->marks, found->codes, found->name, &next->said, why) ||
      !apply_options(&model->options, next, why) || !measure(model, next, style, why))
    return false;
  if (found->type == FP4_MXFP4 || found->type == FP4_MXFP8)
    found->global = found->input_global = NULL;
  if (found->type == FP4_NVFP4 && style->needs_global && !found->global)
    return FAIL(why, "its global scale, '%.*s%s', is missing", (int)(stem.length < 200 ? stem.length : 200), stem.text,
                style->global[0]);
  if (next->said.rotated)
    found->unexplained =
        "its model rotates the activations of some layers at run time, which the reader cannot express";
  found->fusion = fusion_of(model, found);
  return check_statement(next, style, why) && settle_orders(next, style, why) && measure_globals(found, why);
}

/* ModelOpt tiles all of a model's NVFP4 matrices or none, so a shape that fits only one layout speaks for the rest. */
static void note_order(finder *job, const candidate *next, const convention *style) {
  const layer *found = &next->found;
  if (found->type != FP4_NVFP4 || found->stacked || strcmp(style->codes, "weight") != 0 || !style->needs_global)
    return;
  if (found->writer && strcmp(found->writer, "ComfyUI") == 0) {
    job->saw_comfy = true;
  } else if (next->shape_decided) {
    job->saw_tiled |= found->grid.layout == FP4_TILED;
    job->saw_linear |= found->grid.layout == FP4_LINEAR;
  }
  if (next->may_be_tiled && !found->malformed)
    job->open[job->model->layer_count - 1] = next->said.postprocessed ? ORDER_UNRECORDED : ORDER_UNMARKED;
}

static void settle_open_orders(const finder *job) {
  for (size_t i = 0; i < job->model->layer_count; i++) {
    layer *found = &job->model->layers[i];
    if (job->open[i] == ORDER_UNMARKED && (job->saw_tiled || job->saw_comfy))
      found->malformed = "it has no mark, while other layers have tiled scales: give --scales linear or tiled, and "
                         "--nibbles low or high (fp4_checkpoint_desc.scales and .nibbles)";
    if (job->open[i] == ORDER_UNRECORDED && job->saw_tiled == job->saw_linear)
      found->malformed = "ModelOpt's header does not record whether enable_swizzle_layout tiled its scales, and their "
                         "shape fits both: give --scales linear or tiled (fp4_checkpoint_desc.scales)";
    else if (job->open[i] == ORDER_UNRECORDED && job->saw_tiled)
      found->grid.layout = FP4_TILED;
  }
}

static bool add_scaled(finder *job, const tensor *codes, const convention *style, span stem, failure *why) {
  checkpoint *model = job->model;
  candidate next = {.blocked = style->blocked, .tiles_as_one = strcmp(style->codes, "qdata") == 0};
  layer *found = &next.found;
  *found = (layer){.name = name_of(model, codes, stem), .codes = codes, .meaning = style->meaning};
  if (!found->name)
    return FAIL(why, OUT_OF_MEMORY);
  found->scales = member(model, stem, style->scales);
  found->global = member(model, stem, style->global);
  found->input_global = member(model, stem, style->input_global);
  find_addends(model, found);
  failure flaw;
  bool is_sound = read_scaled(job, &next, style, stem, &flaw);
  found->writer = found->type == FP4_NVFP4 ? style->nvfp4_writer : style->other_writer;
  if (next.said.writer || !found->type)
    found->writer = next.said.writer;
  if (!add_checked(model, found, is_sound, &flaw, why))
    return false;
  note_order(job, &next, style);
  return true;
}

/* ---- Other layers ---- */

static bool add_gguf(checkpoint *model, const tensor *codes, failure *why) {
  static const char *const global_names[MOST_SPELLINGS] = {".scale", ".weight.scale", ".weight_scale_2"};
  static const char *const input_names[MOST_SPELLINGS] = {".input_scale", ".weight.input_scale"};
  span stem;
  if (!has_suffix(codes, "weight", &stem))
    stem = whole(codes->name);
  layer found = {.name = name_of(model, codes, stem), .writer = "GGUF", .codes = codes, .stacked = codes->rank > 2};
  if (!found.name)
    return FAIL(why, OUT_OF_MEMORY);
  found.k = codes->shape[codes->rank - 1];
  found.n = codes->rank > 1 ? codes->shape[codes->rank - 2] : 1;
  found.experts = codes->elements ? codes->elements / found.k / found.n : 0;
  found.type = tensor_float_type(codes);
  if (tensor_is(codes, "NVFP4") || tensor_is(codes, "MXFP4")) {
    found.type = tensor_is(codes, "NVFP4") ? FP4_NVFP4 : FP4_MXFP4;
    found.storage = STORED_GGUF;
  } else if (!found.type) {
    found.format = codes->dtype;
    found.foreign = "of GGUF's quantised types, only NVFP4 and MXFP4 are read";
  }
  /* llama.cpp multiplies by a scale whatever the type. Gemma's router has a vector of that name, which is no global. */
  found.global = member(model, whole(found.name), global_names);
  if (found.global && !layer_is_fp4(&found) && found.global->elements != 1 && found.global->elements != found.experts)
    found.global = NULL;
  found.input_global = layer_is_fp4(&found) ? member(model, whole(found.name), input_names) : NULL;
  find_addends(model, &found);
  failure flaw;
  bool is_sound = (found.experts >= 1 && found.experts <= INT32_MAX && found.n <= INT32_MAX && found.k <= INT32_MAX) ||
                  FAIL(&flaw, "its codes have the shape %s; a size must be from 1 to 2^31 - 1",
                       shape_to_text(codes->rank, codes->shape).text);
  if (layer_is_fp4(&found) && (model->options.scales || model->options.nibbles))
    is_sound = FAIL(&flaw, "an order of scales or nibbles was given, but GGUF has its own");
  return add_checked(model, &found, is_sound && measure_globals(&found, &flaw), &flaw, why);
}

/* Convolutions have three dimensions too, and some writers' scales are called scale_weight. */
static bool is_named_as_matrix(const tensor *codes, span *stem) {
  if (codes->elements == 0 || mentions(leaf_of(codes->name), "scale"))
    return false;
  if (has_suffix(codes, "weight", stem) || has_suffix(codes, "qdata", stem))
    return codes->rank == 2 || (codes->rank == 3 && mentions(codes->name, "experts exps moe switch_mlp mlp1 mlp2"));
  *stem = whole(codes->name);
  return codes->rank == 3 && ends_with(codes->name, "_proj");
}

/* Eight bits hold one value, so with a float for each tensor, expert or row they are sound INT8, and not packed. */
static bool is_int8(const checkpoint *model, const tensor *codes, span stem) {
  static const char *const names[MOST_SPELLINGS] = {"weight_scale", "scale", "SCB"};
  const tensor *scales = member(model, stem, names);
  if (!tensor_is(codes, "I8") || !scales || !tensor_float_type(scales))
    return false;
  int64_t row_length = codes->shape[codes->rank - 1];
  return scales->elements == 1 || (row_length > 16 && scales->elements == codes->elements / row_length);
}

static bool add_unscaled(finder *job, const tensor *codes, span stem, failure *why) {
  checkpoint *model = job->model;
  layer found = {.name = name_of(model, codes, stem), .codes = codes, .global_parts = 1};
  if (!found.name)
    return FAIL(why, OUT_OF_MEMORY);
  find_addends(model, &found);
  orient(model, &found);
  found.type = tensor_is(codes, "F8_E4M3") ? FP4_FP8 : tensor_float_type(codes);
  if (!found.type) {
    found.format = tensor_is(codes, "I8") ? "int8" : codes->dtype;
    found.foreign = "of 8-bit types, only E4M3 is read";
  }
  failure flaw;
  marks said = {0};
  bool is_sound = measure_plain(&found, &flaw) &&
                  (found.type != FP4_FP8 || read_layer_marks(model, &job->marks, codes, found.name, &said, &flaw));
  if (is_sound && found.type == FP4_FP8 && (said.is_quantized || model_tensor(model, stem, "input_scale")))
    is_sound = FAIL(&flaw, "it is FP8 in a quantised model, and its scale is missing");
  found.fusion = fusion_of(model, &found);
  return add_checked(model, &found, is_sound, &flaw, why);
}

static bool consider(finder *job, const tensor *codes, failure *why) {
  checkpoint *model = job->model;
  span stem;
  bool is_matrix = is_named_as_matrix(codes, &stem);
  if (model->files[codes->file].is_gguf) {
    bool is_packed = !tensor_float_type(codes) && !is_one_of(codes->dtype, "I8 I16 I32 I64 F64") && codes->rank > 1;
    bool is_layer = is_one_of(codes->dtype, "NVFP4 MXFP4") || is_packed || (is_matrix && tensor_float_type(codes));
    return !is_layer || add_gguf(model, codes, why);
  }
  if (is_matrix && is_int8(model, codes, stem))
    return add_unscaled(job, codes, stem, why);
  for (size_t i = 0; i < LENGTH_OF(conventions); i++) {
    const convention *style = &conventions[i];
    span their_stem;
    if (is_one_of(codes->dtype, style->containers) && has_suffix(codes, style->codes, &their_stem) &&
        member(model, their_stem, style->scales))
      return add_scaled(job, codes, style, their_stem, why);
  }
  bool is_plain = tensor_float_type(codes) || is_one_of(codes->dtype, "F8_E4M3 F8_E5M2 F8_E4M3FNUZ F8_E5M2FNUZ");
  return !is_matrix || !is_plain || add_unscaled(job, codes, stem, why);
}

bool find_layers(checkpoint *model, failure *why) {
  finder job = {model, .open = calloc(model->tensor_count + 1, sizeof *job.open)};
  bool found = job.open ? read_model_marks(model, &job.marks, why) : FAIL(why, OUT_OF_MEMORY);
  for (size_t i = 0; found && i < model->tensor_count; i++)
    found = model->tensors[i].owner || consider(&job, &model->tensors[i], why);
  if (found)
    settle_open_orders(&job);
  free(job.open);
  return found && explain_leftovers(model, &job.marks.common, why);
}
