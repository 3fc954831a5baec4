/* From the names in a load to the rows that it takes. */
#include "select.h"
#include "reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool find_subject(const checkpoint *model, const char *name, layer *subject, failure *why) {
  const layer *found = checkpoint_layer(model, name);
  const tensor *plain = found ? NULL : tensor_find(model->tensors, model->tensor_count, name);
  const layer *owner = plain && plain->owner ? checkpoint_layer(model, plain->owner) : NULL;
  if (found || (owner && owner->codes == plain)) {
    *subject = found ? *found : *owner;
    return true;
  }
  if (!plain)
    return FAIL(why, "the model has no layer or tensor '%.200s'", name);
  if (!tensor_float_type(plain) || plain->elements == 0 || plain->rank > TENSOR_KEPT_RANK)
    return FAIL(why, "'%.200s' is %s of shape %s: neither a layer nor F16, BF16 or F32 values", name, plain->dtype,
                shape_to_text(plain->rank, plain->shape).text);
  int64_t k = plain->rank ? plain->shape[plain->rank - 1] : 1;
  *subject = (layer){plain->name,    .format = plain->dtype,   .type = tensor_float_type(plain),
                     .experts = 1,   .n = plain->elements / k, .k = k,
                     .codes = plain, .global_parts = 1};
  return true;
}

static bool find_expert(const checkpoint *model, const char *pattern, int64_t expert, layer *subject, failure *why) {
  const char *star = strchr(pattern, '*');
  arena scratch = {0};
  const char *name = arena_print(&scratch, "%.*s%" PRId64 "%s", (int)(star - pattern), pattern, expert, star + 1);
  bool found = name ? find_subject(model, name, subject, why) : FAIL(why, OUT_OF_MEMORY);
  arena_free(&scratch);
  return found && (!subject->stacked || FAIL(why, "layer '%.200s' is a stack already", subject->name));
}

/* One past the highest number that the model's names or its settings give, so that a gap is found and refused. */
static int64_t count_experts(const checkpoint *model, const char *pattern) {
  static const char *const keys[] = {"num_experts", "num_local_experts", "n_routed_experts"};
  const char *tail = strchr(pattern, '*') + 1;
  span head = {pattern, (size_t)(tail - 1 - pattern)};
  int64_t count = 0;
  size_t at = tensor_place(model->tensors, model->tensor_count, head, "");
  for (; at < model->tensor_count && starts_with(model->tensors[at].name, head); at++) {
    const tensor *next = &model->tensors[at];
    const char *number = next->name + head.length;
    size_t digits = strspn(number, "0123456789");
    bool matches = strcmp(number + digits, tail) == 0 || (next->owner && strlen(next->owner) >= head.length + digits &&
                                                          strcmp(next->owner + head.length + digits, tail) == 0);
    if (digits > 0 && digits < 10 && matches && strtoll(number, NULL, 10) >= count)
      count = strtoll(number, NULL, 10) + 1;
  }
  for (size_t i = 0; count && mentions(pattern, "experts.*") && i < LENGTH_OF(keys); i++) {
    double promised = text_setting(model, keys[i])->number;
    count = promised > (double)count && promised <= INT32_MAX ? (int64_t)promised : count;
  }
  return count;
}

/* `total` is 0 for a single matrix. */
static bool count_stack(const checkpoint *model, const char *name, int64_t *total, failure *why) {
  layer subject;
  if (strchr(name, '*')) {
    *total = count_experts(model, name);
    return *total || FAIL(why, "the model has no layer or tensor '%.200s', with a number for the *", name);
  }
  if (!find_subject(model, name, &subject, why))
    return false;
  *total = subject.stacked ? subject.experts : 0;
  return !(subject.malformed || subject.foreign) || layer_admit(model, &subject, 0, 0, why);
}

static bool choose_experts(const checkpoint *model, const fp4_load_desc *load, selection *chosen, failure *why) {
  int64_t total = 0;
  for (int64_t i = 0; i < chosen->names; i++) {
    int64_t own = 0;
    if (!count_stack(model, load->names[i], &own, why))
      return false;
    if (i > 0 && own != total)
      return FAIL(why, "'%.100s' has %" PRId64 " experts and '%.100s' %" PRId64 ", so they cannot be joined",
                  load->names[0], total, load->names[i], own);
    total = own;
  }
  chosen->stacked = total > 0;
  if (!chosen->stacked) {
    chosen->experts = 1;
    return (!load->first_expert && !load->experts) || FAIL(why, "'%.200s' is no stack of experts", load->names[0]);
  }
  if (load->first_expert < 0 || load->first_expert >= total || load->experts < 0 ||
      load->experts > total - load->first_expert)
    return FAIL(why, "first_expert is %" PRId64 " and experts %" PRId64 ", but '%.200s' has %" PRId64,
                load->first_expert, load->experts, load->names[0], total);
  chosen->experts = load->experts ? load->experts : total - load->first_expert;
  return true;
}

static bool choose_rows(source *next, fp4_part part, int64_t expert, failure *why) {
  const layer *subject = &next->subject;
  next->rows = (row_range){expert, 0, 1, subject->n};
  if (part == FP4_WHOLE)
    return true;
  if (subject->n % 2)
    return FAIL(why, "layer '%.200s' has %" PRId64 " rows, so it does not fuse gate and up", subject->name, subject->n);
  if (subject->fusion == FUSED_EITHER_WAY)
    return FAIL(why, "layer '%.200s': only config.json's model_type tells whether its gate and up rows alternate",
                subject->name);
  bool alternate = subject->fusion == FUSED_ALTERNATING;
  next->rows.count = subject->n / 2;
  next->rows.step = alternate ? 2 : 1;
  if (part == FP4_UP_ROWS)
    next->rows.first = alternate ? 1 : subject->n / 2;
  return true;
}

static bool same_tensor(const tensor *first, const tensor *second) {
  return first == second || (first && second && tensor_is(first, second->dtype) && first->bytes == second->bytes &&
                             memcmp(first->data, second->data, first->bytes) == 0);
}

/* Writers that pad the rows to a multiple of 16 leave the bias as it was. */
static bool check_addends(const layer *subject, const fp4_load_desc *load, failure *why) {
  const tensor *bias = subject->bias;
  const tensor *smoothing = subject->pre_quant_scale;
  int64_t lacking = bias ? subject->experts * subject->n - bias->elements : 0;
  bool is_padded = !subject->stacked && !tensor_float_type(subject->codes) && subject->n % 16 == 0 && lacking / 16 == 0;
  if (bias && (!tensor_float_type(bias) || lacking < 0 || (lacking && !is_padded)))
    return FAIL(why, "layer '%.200s' has %" PRId64 " rows, but its bias is %s of shape %s", subject->name, subject->n,
                bias->dtype, shape_to_text(bias->rank, bias->shape).text);
  if (smoothing && !(load->flags & FP4_LOAD_PRE_QUANT_SCALE))
    return FAIL(why,
                "layer '%.200s' needs its activations multiplied by its pre_quant_scale: do so, and set "
                "FP4_LOAD_PRE_QUANT_SCALE",
                subject->name);
  if (smoothing && (!tensor_float_type(smoothing) || smoothing->elements != subject->k))
    return FAIL(why, "layer '%.200s' has %" PRId64 " columns, but its pre_quant_scale is %s of shape %s", subject->name,
                subject->k, smoothing->dtype, shape_to_text(smoothing->rank, smoothing->shape).text);
  return true;
}

/* `above` is the same name's source for the first expert. */
static bool check_source(const fp4_load_desc *load, const source *first, const source *above, const source *next,
                         failure *why) {
  const layer *lead = &first->subject;
  const layer *subject = &next->subject;
  if (!load->type && subject->type == FP4_FP8 && subject->scales)
    return FAIL(why, "layer '%.200s': " FLOATS_ONLY, subject->name);
  if (subject->k != lead->k || next->rows.count != above->rows.count)
    return FAIL(why, "layer '%.100s' is %" PRId64 " x %" PRId64 ", which does not fit '%.100s'", subject->name,
                subject->n, subject->k, subject->k != lead->k ? lead->name : above->subject.name);
  if (!load->type && subject->type != lead->type)
    return FAIL(why, "layer '%.100s' is %s and '%.100s' is %s, so load them apart", lead->name, lead->format,
                subject->name, subject->format);
  if (!check_addends(subject, load, why))
    return false;
  return same_tensor(subject->pre_quant_scale, lead->pre_quant_scale) ||
         FAIL(why, "layers '%.100s' and '%.100s' differ in pre_quant_scale, so load them apart", lead->name,
              subject->name);
}

/* The list grows as layers are found, since a name or a setting may promise any number of them. */
static bool add_source(const checkpoint *model, const fp4_load_desc *load, selection *chosen, int64_t index,
                       failure *why) {
  source *sources = make_room(chosen->sources, (size_t)index, sizeof *sources);
  if (!sources)
    return FAIL(why, OUT_OF_MEMORY);
  chosen->sources = sources;
  source *next = &sources[index];
  const char *name = load->names[index % chosen->names];
  int64_t expert = load->first_expert + index / chosen->names;
  bool is_numbered = strchr(name, '*');
  if (!(is_numbered ? find_expert(model, name, expert, &next->subject, why)
                    : find_subject(model, name, &next->subject, why)))
    return false;
  return layer_admit(model, &next->subject, is_numbered ? 0 : expert, 1, why) &&
         choose_rows(next, load->part, is_numbered ? 0 : expert, why) &&
         check_source(load, sources, &sources[index % chosen->names], next, why);
}

bool select_sources(const checkpoint *model, const fp4_load_desc *load, selection *chosen, failure *why) {
  *chosen = (selection){0};
  while (chosen->names < FP4_MAX_JOINED && load->names[chosen->names])
    chosen->names++;
  for (int64_t i = chosen->names; i < FP4_MAX_JOINED; i++)
    if (load->names[i] || i == 0)
      return FAIL(why, "load.names[%" PRId64 "] is NULL", chosen->names);
  if (!choose_experts(model, load, chosen, why))
    return false;
  for (int64_t index = 0; index < chosen->experts * chosen->names; index++) {
    if (!add_source(model, load, chosen, index, why))
      return false;
    const source *added = &chosen->sources[index];
    chosen->n += index < chosen->names ? added->rows.count : 0;
    chosen->k = added->subject.k;
    chosen->type = load->type ? load->type : added->subject.type;
  }
  return true;
}
