/* Recognises each writer's FP4 layers by their tensors' names, types and shapes. No configuration file is read. */
#define _POSIX_C_SOURCE 200809L
#include "reader.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SUFFIX_LENGTH 32

/* A layer's tensors are named by a common stem and these suffixes. */
typedef struct convention {
  const char *nvfp4_writer, *mxfp4_writer;
  const char *codes, *container, *scales;
  const char *global, *input_global; /* NVFP4 only */
  global_meaning meaning;
  bool needs_global;
  bool blocked;     /* the codes' last two dimensions are [K/32, 16] */
  bool distinctive; /* such codes are FP4 even where their scales are missing */
} convention;

static const convention conventions[] = {
    {"compressed-tensors", "compressed-tensors", "weight_packed", "U8", "weight_scale", "weight_global_scale",
     "input_global_scale", GLOBAL_DIVISOR, .needs_global = true, .distinctive = true},
    {"ModelOpt", "Quark", "weight", "U8", "weight_scale", "weight_scale_2", "input_scale", .needs_global = true},
    {"ModelOpt", "ModelOpt", "", "U8", "_weight_scale", "_weight_scale_2", "_input_scale", .needs_global = true},
    {NULL, "gpt-oss", "blocks", "U8", "scales", .blocked = true, .distinctive = true},
    {NULL, "DeepSeek-V4", "weight", "I8", "scale", .meaning = GLOBAL_MULTIPLIER},
    {"MLX", "MLX", "weight", "U32", "scales", "global_scale", .meaning = GLOBAL_AMAX},
};

/* The tensors that share a stem. */
typedef struct family {
  const checkpoint *model;
  char *name; /* the stem, with room for a suffix */
  size_t stem_length;
} family;

static const tensor *member(const family *kin, const char *suffix) {
  if (!suffix)
    return NULL;
  memcpy(kin->name + kin->stem_length, suffix, strlen(suffix) + 1);
  return tensor_find(kin->model->tensors, kin->model->tensor_count, kin->name);
}

static bool has_suffix(family *kin, const tensor *codes, const char *suffix) {
  if (!ends_with(codes->name, suffix))
    return false;
  kin->stem_length = strlen(codes->name) - strlen(suffix);
  memcpy(kin->name, codes->name, kin->stem_length);
  return !*suffix || kin->stem_length == 0 || strchr("._", codes->name[kin->stem_length - 1]);
}

static bool check_size(const layer *found, failure *why) {
  int64_t sizes[] = {found->experts, found->n, found->k};
  for (int i = 0; i < 3; i++)
    if (sizes[i] < 1 || sizes[i] > INT32_MAX)
      return FAIL(why, "its codes have the shape %s; a size must be from 1 to 2^31 - 1",
                  shape_to_text(found->codes->rank, found->codes->shape).text);
  return true;
}

static bool check_global(const layer *found, const tensor *global, failure *why) {
  if (!global)
    return true;
  bool is_float = tensor_is(global, "F32") || tensor_is(global, "BF16") || tensor_is(global, "F16");
  return (is_float && (global->elements == 1 || global->elements == found->experts)) ||
         FAIL(why, "'%.200s' is %s of shape %s, but a global scale is one float, or one for each expert", global->name,
              global->dtype, shape_to_text(global->rank, global->shape).text);
}

static bool check_layer(const layer *found, failure *why) {
  return check_size(found, why) && check_global(found, found->global, why) &&
         check_global(found, found->input_global, why);
}

/* The bytes of codes that share a scale along `axis`, counted from the innermost; 0 where the shapes do not fit. */
static int64_t bytes_per_scale(const layer *found, const convention *style, int axis) {
  const tensor *codes = found->codes;
  const tensor *scales = found->scales;
  int rank = codes->rank - style->blocked;
  if (rank < 2 || rank > 3 || scales->rank != rank || scales->elements == 0)
    return 0;
  for (int i = 0; i < rank; i++)
    if (codes->shape[i] != scales->shape[i] && (style->blocked || i != rank - 1 - axis))
      return 0;
  return (int64_t)codes->bytes % scales->elements ? 0 : (int64_t)codes->bytes / scales->elements;
}

static bool is_scale_type(const tensor *scales, const convention *style) {
  return tensor_is(scales, "U8") || tensor_is(scales, "F8_E8M0") ||
         (tensor_is(scales, "F8_E4M3") && style->nvfp4_writer);
}

typedef enum match { MATCH_NONE, MATCH_SOUND, MATCH_MALFORMED } match;

static match read_geometry(layer *found, const convention *style, failure *why) {
  const tensor *scales = found->scales;
  int64_t share = bytes_per_scale(found, style, 0);
  if (share == 0 && scales->rank == 3 && tensor_is(found->codes, "U8") && !style->blocked) {
    share = bytes_per_scale(found, style, 1);
    found->storage = STORED_TRANSPOSED;
  }
  bool is_e4m3 = tensor_is(scales, "F8_E4M3") || (share == 8 && tensor_is(scales, "U8") && style->nvfp4_writer);
  if (!is_e4m3 && (share == 24 || share == 32)) /* MXFP6 and MXFP8 */
    return MATCH_NONE;
  found->format = is_e4m3 ? FP4_NVFP4 : FP4_MXFP4;
  if (share != (is_e4m3 ? 8 : 16)) {
    failure_set(why, "its codes, %s of shape %s, do not fit its scales, %s of shape %s", found->codes->dtype,
                shape_to_text(found->codes->rank, found->codes->shape).text, scales->dtype,
                shape_to_text(scales->rank, scales->shape).text);
    return MATCH_MALFORMED;
  }
  bool transposed = found->storage == STORED_TRANSPOSED;
  found->stacked = scales->rank == 3;
  found->experts = found->stacked ? scales->shape[0] : 1;
  found->n = scales->shape[scales->rank - 2 + transposed];
  found->k = scales->shape[scales->rank - 1 - transposed] * share * 2;
  return MATCH_SOUND;
}

static match read_globals(layer *found, const family *kin, const convention *style, failure *why) {
  found->pre_quant_scale = member(kin, "pre_quant_scale");
  found->meaning = style->meaning;
  if (found->format == FP4_NVFP4) {
    found->input_global = member(kin, style->input_global);
    found->global = member(kin, style->global);
    if (style->needs_global && !found->global) {
      failure_set(why, "its global scale, '%.200s', is missing", kin->name);
      return MATCH_MALFORMED;
    }
  }
  return check_layer(found, why) ? MATCH_SOUND : MATCH_MALFORMED;
}

static match match_convention(layer *found, family *kin, const convention *style, failure *why) {
  const tensor *codes = found->codes;
  bool holds_codes = tensor_is(codes, style->container) || (tensor_is(codes, "F4") && !style->blocked);
  if (!holds_codes || !has_suffix(kin, codes, style->codes))
    return MATCH_NONE;
  bool has_global = style->needs_global && member(kin, style->global);
  found->scales = member(kin, style->scales);
  match result = MATCH_NONE;
  if (found->scales && is_scale_type(found->scales, style)) {
    result = read_geometry(found, style, why);
  } else if (!found->scales && (style->distinctive || has_global)) {
    failure_set(why, "its scales, '%.200s', are missing; if this is one shard, name the model's folder", kin->name);
    found->format = has_global ? FP4_NVFP4 : FP4_TYPE_DEFAULT;
    result = MATCH_MALFORMED;
  } else if (style->distinctive && has_global) {
    failure_set(why, "its scales, '%.200s', are %s, but NVFP4's are F8_E4M3", kin->name, found->scales->dtype);
    found->format = FP4_NVFP4;
    result = MATCH_MALFORMED;
  }
  found->writer = found->format == FP4_NVFP4 ? style->nvfp4_writer : style->mxfp4_writer;
  return result == MATCH_SOUND ? read_globals(found, kin, style, why) : result;
}

static match match_gguf(layer *found, family *kin, failure *why) {
  const tensor *codes = found->codes; /* its rows are whole blocks, so it has a dimension */
  found->writer = "GGUF";
  found->format = tensor_is(codes, "NVFP4") ? FP4_NVFP4 : FP4_MXFP4;
  found->storage = STORED_GGUF;
  found->stacked = codes->rank > 2;
  found->k = codes->shape[codes->rank - 1];
  found->n = codes->rank > 1 ? codes->shape[codes->rank - 2] : 1;
  found->experts = codes->elements ? codes->elements / found->k / found->n : 0;
  bool is_weight = has_suffix(kin, codes, "weight") || !has_suffix(kin, codes, "");
  if (found->format == FP4_NVFP4) {
    found->global = member(kin, is_weight ? "scale" : ".scale");
    found->input_global = member(kin, is_weight ? "input_scale" : ".input_scale");
  }
  return check_layer(found, why) ? MATCH_SOUND : MATCH_MALFORMED;
}

static match match_any(layer *found, family *kin, const tensor *codes, failure *why) {
  *found = (layer){.codes = codes};
  if (tensor_is(codes, "NVFP4") || tensor_is(codes, "MXFP4"))
    return match_gguf(found, kin, why);
  for (size_t i = 0; i < sizeof conventions / sizeof *conventions; i++) {
    *found = (layer){.codes = codes};
    match result = match_convention(found, kin, &conventions[i], why);
    if (result != MATCH_NONE)
      return result;
  }
  return MATCH_NONE;
}

static bool add_layer(checkpoint *model, layer found, size_t stem_length, const failure *flaw) {
  layer *layers = make_room(model->layers, model->layer_count, sizeof *layers);
  if (!layers)
    return false;
  const char *name = found.codes->name;
  found.name = joined(name, stem_length > 1 && name[stem_length] ? stem_length - 1 : strlen(name), "");
  found.malformed = flaw ? strdup(flaw->text) : NULL;
  model->layers = layers;
  layers[model->layer_count++] = found;
  return found.name && (found.malformed || !flaw);
}

static bool consider(checkpoint *model, const tensor *codes) {
  family kin = {.model = model, .name = malloc(strlen(codes->name) + MAX_SUFFIX_LENGTH)};
  if (!kin.name)
    return false;
  layer found;
  failure flaw;
  match result = match_any(&found, &kin, codes, &flaw);
  free(kin.name);
  return result == MATCH_NONE || add_layer(model, found, kin.stem_length, result == MATCH_MALFORMED ? &flaw : NULL);
}

/* Puts layer 2 before layer 10: of two runs of digits, the shorter comes first. */
static int in_natural_order(const void *left, const void *right) {
  const char *first = ((const layer *)left)->name;
  const char *second = ((const layer *)right)->name;
  size_t at = 0;
  while (first[at] && first[at] == second[at])
    at++;
  size_t first_digits = strspn(first + at, "0123456789");
  size_t second_digits = strspn(second + at, "0123456789");
  bool in_number = (first_digits && second_digits) || (at && isdigit((unsigned char)first[at - 1]));
  if (in_number && first_digits != second_digits)
    return first_digits < second_digits ? -1 : 1;
  return strcmp(first + at, second + at);
}

bool find_layers(checkpoint *model, failure *why) {
  for (size_t i = 0; i < model->tensor_count; i++)
    if (!consider(model, &model->tensors[i]))
      return FAIL(why, "out of memory");
  if (model->layer_count)
    qsort(model->layers, model->layer_count, sizeof *model->layers, in_natural_order);
  return true;
}
