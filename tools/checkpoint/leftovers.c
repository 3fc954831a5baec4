/* Nothing that may be quantised weights, or may change their meaning, is passed over in silence. */
#include "finding.h"

#include <stdlib.h>
#include <string.h>

#define SCALE_WORDS "scal amax absmax global zero factor multiplier exponent alpha _sf sf_"
/* Of the activations, the KV cache and the router, or of no meaning. */
#define HARMLESS_NAMES                                                                                                 \
  "input_scale input_scale_2 input_global_scale input_zero_point q_scale k_scale v_scale kv_scale k_bias v_bias "      \
  "k_zero_point v_zero_point weight_shape e_score_correction_bias tid2eid"
#define NEIGHBOURS 64 /* on each side, by name: where packed bytes look for their scales */

static bool is_scale_like(const tensor *subject, const char *role) {
  bool is_modulation = mentions(role, "scale_shift"); /* diffusion models have such tables */
  return (mentions(role, SCALE_WORDS) && !is_modulation) || is_one_of(role, "sf s gs") || tensor_is(subject, "F8_E8M0");
}

static bool is_harmless(const layer *owner, const tensor *subject, const char *role) {
  if (is_one_of(role, "output_scale output_zero_point")) /* Quark's names for the KV cache's */
    return is_one_of(leaf_of(owner->name), "q_proj k_proj v_proj qkv_proj");
  if (strcmp(role, "weight_zero_point") != 0)
    return is_one_of(role, HARMLESS_NAMES);
  for (uint64_t i = 0; i < subject->bytes; i++) /* symmetric schemes may store zeros */
    if (subject->data[i])
      return false;
  return true;
}

/* ---- Beside a layer ---- */

/* A quantised layer's module holds nothing but its parts. Other modules hold anything, even a `scale`. */
static bool may_change(const layer *subject, const tensor *stray, char separator, const char *role) {
  bool is_of_weight = starts_with(role, whole("weight")) || starts_with(role, whole("_weight"));
  if (separator == '_' && strchr(role, '.'))
    return false;
  if (tensor_float_type(subject->codes))
    return (is_of_weight && is_scale_like(stray, role)) || is_one_of(role, "scale_weight comfy_quant weight_packed") ||
           (is_one_of(role, "scale scales") && is_one_of(stray->dtype, "U8 F8_E8M0 F8_E4M3"));
  bool is_own = separator == '.' && (!strchr(role, '.') || is_of_weight);
  return is_own || is_scale_like(stray, role);
}

static bool look_beside(checkpoint *model, layer *subject, span base, failure *why) {
  size_t at = tensor_place(model->tensors, model->tensor_count, base, "");
  for (; at < model->tensor_count && starts_with(model->tensors[at].name, base); at++) {
    const tensor *stray = &model->tensors[at];
    char separator = (char)(base.length ? stray->name[base.length] : '.');
    const char *role = stray->name + base.length + (base.length > 0);
    if (stray->owner || (separator != '.' && separator != '_'))
      continue;
    if (base.length == 0 && !is_scale_like(stray, role))
      continue;
    bool harmless = is_harmless(subject, stray, role);
    if (!may_change(subject, stray, separator, role) || (harmless && tensor_float_type(subject->codes)))
      continue;
    if (!harmless || !is_one_of(role, "e_score_correction_bias tid2eid"))
      claim(model, stray, subject->name);
    if (harmless || subject->unexplained || subject->foreign)
      continue;
    subject->unexplained = arena_print(&model->pool, "'%.200s', %s of shape %s, lies beside it and is not understood",
                                       stray->name, stray->dtype, shape_to_text(stray->rank, stray->shape).text);
    if (!subject->unexplained)
      return FAIL(why, OUT_OF_MEMORY);
  }
  return true;
}

static bool look_beside_layer(checkpoint *model, layer *subject, failure *why) {
  const char *codes = subject->codes->name;
  if (!strchr(codes, '.') && is_one_of(codes, "weight weight_packed blocks")) /* a lone module, saved with no prefix */
    return look_beside(model, subject, whole(""), why);
  if (ends_with(codes, "_qdata") && !look_beside(model, subject, (span){codes, strlen(codes) - strlen("_qdata")}, why))
    return false;
  return look_beside(model, subject, whole(subject->name), why);
}

/* ---- Tensors that belong to no layer ---- */

static bool may_be_packed(const tensor *subject) {
  const char *role = leaf_of(subject->name);
  return is_one_of(subject->dtype, "U8 I8 U16 I16 U32 I32 U64 I64 F4 F6_E2M3 F6_E3M2 F8_E4M3") &&
         !is_scale_like(subject, role) && !mentions(role, "bias mask _ids index scale_shift") &&
         !is_one_of(role, HARMLESS_NAMES) && (subject->rank > 1 || mentions(role, "weight packed data codes"));
}

static bool is_scale_of(const tensor *codes, const tensor *other) {
  span module = module_of(codes->name);
  if (other == codes || other->owner || !starts_with(other->name, module))
    return false;
  const char *role = other->name + module.length;
  if (strchr(role, '.') && !starts_with(other->name, whole(codes->name)))
    return false;
  uint64_t count = (uint64_t)other->elements;
  bool one_for_each_block =
      is_one_of(codes->dtype, "U8 I8 U32 F4") && count > 1 && (codes->bytes == count * 8 || codes->bytes == count * 16);
  bool has_scale_type = tensor_is(other, "F8_E4M3") && !tensor_is(codes, "F8_E4M3");
  return !is_one_of(role, HARMLESS_NAMES) &&
         (is_scale_like(other, role) || ((has_scale_type || one_for_each_block) && !mentions(role, "bias")));
}

static const tensor *scales_near(const checkpoint *model, size_t at) {
  for (size_t distance = 1; distance <= NEIGHBOURS; distance++) {
    if (at + distance < model->tensor_count && is_scale_of(&model->tensors[at], &model->tensors[at + distance]))
      return &model->tensors[at + distance];
    if (distance <= at && is_scale_of(&model->tensors[at], &model->tensors[at - distance]))
      return &model->tensors[at - distance];
  }
  return NULL;
}

/* The name that its scales should have, for codes that mean nothing without; else NULL. */
static const char *missing_scales(const tensor *codes) {
  const char *role = leaf_of(codes->name);
  if (ends_with(role, "weight_packed") || (ends_with(role, "weight") && tensor_is(codes, "U8")))
    return "weight_scale";
  if ((ends_with(role, "blocks") && tensor_is(codes, "U8")) || (ends_with(role, "weight") && tensor_is(codes, "U32")))
    return "scales";
  if (ends_with(role, "_qdata") || (ends_with(role, "weight") && tensor_is(codes, "I8")))
    return "scale";
  return starts_with(codes->dtype, whole("F4")) || starts_with(codes->dtype, whole("F6")) ? "weight_scale" : NULL;
}

/* Names the layer after the module, where the tensor has one of the usual names in it. */
static bool add_report(checkpoint *model, const tensor *subject, const tensor *other, const char *text, failure *why) {
  span module = module_of(subject->name);
  const char *role = leaf_of(subject->name);
  bool is_usual = starts_with(role + (*role == '_'), whole("weight")) ||
                  is_one_of(role, "qweight blocks scale scales scale_weight comfy_quant");
  layer found = {.name = subject->name, .codes = subject, .scales = other, .malformed = text};
  if (is_usual && module.length > 1)
    found.name = arena_print(&model->pool, "%.*s", (int)module.length - 1, module.text);
  if (!text)
    return FAIL(why, OUT_OF_MEMORY);
  return add_layer(model, &found, why) && look_beside_layer(model, &model->layers[model->layer_count - 1], why);
}

static bool explain_packed(checkpoint *model, size_t at, const marks *said, failure *why) {
  const tensor *codes = &model->tensors[at];
  const tensor *scales = scales_near(model, at);
  const char *missing = missing_scales(codes);
  shape_text shape = shape_to_text(codes->rank, codes->shape);
  failure text;
  if (missing && (!scales || scales->elements == 1))
    failure_set(&text, "'%.200s' is %s of shape %s, and its scales, '%s', are missing", codes->name, codes->dtype,
                shape.text, missing);
  else if (scales)
    failure_set(&text, "'%.200s', %s of shape %s, with '%.200s', %s of shape %s, is in no format that is read",
                codes->name, codes->dtype, shape.text, scales->name, scales->dtype,
                shape_to_text(scales->rank, scales->shape).text);
  else
    return true;
  if (said->statement) {
    failure cause = text;
    failure_set(&text, "%.800s; %s says '%.100s'", cause.text, said->source, said->statement);
  }
  return add_report(model, codes, scales, arena_print(&model->pool, "%s", text.text), why);
}

static bool is_orphaned_scale(const tensor *subject) {
  const char *role = leaf_of(subject->name);
  return (mentions(role, "weight") && mentions(role, "scale") && !mentions(role, "norm expert_weight")) ||
         ends_with(subject->name, ".weight.scale") || strcmp(role, "comfy_quant") == 0 ||
         (is_one_of(subject->dtype, "U8 F8_E4M3 F8_E8M0") && subject->rank > 1 && is_scale_like(subject, role));
}

bool explain_leftovers(checkpoint *model, const marks *said, failure *why) {
  bool done = true;
  for (size_t i = 0; done && i < model->layer_count; i++)
    done = look_beside_layer(model, &model->layers[i], why);
  for (size_t i = 0; done && i < model->tensor_count; i++)
    if (!model->tensors[i].owner && may_be_packed(&model->tensors[i]))
      done = explain_packed(model, i, said, why);
  for (const tensor *next = model->tensors; done && next < model->tensors + model->tensor_count; next++)
    if (!next->owner && is_orphaned_scale(next))
      done = add_report(model, next, NULL,
                        arena_print(&model->pool,
                                    "'%.200s' has no codes beside it: they are missing, or in no format "
                                    "that is read",
                                    next->name),
                        why);
  return done;
}
