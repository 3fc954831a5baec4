/* fp4_checkpoint.h: checks its callers' arguments, and describes the model in its public structures. */
#include "checkpoint.h"
#include "reader.h"

#include "api/layouts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DESCRIPTOR_SIZE 4096
#define KEPT_HEAD 60 /* of a message that is too long; its cause is at the end */

struct fp4_checkpoint {
  checkpoint inner;
  fp4_stored_layer *layers; /* in the order of the inner lists */
  fp4_stored_tensor *tensors;
};

static fp4_status report(fp4_status status, const failure *why, fp4_error *error) {
  if (status == FP4_ERROR_ARGUMENT && ends_with(why->text, OUT_OF_MEMORY))
    status = FP4_ERROR_OUT_OF_MEMORY;
  if (!error)
    return status;
  error->status = status;
  size_t length = strlen(why->text);
  size_t room = sizeof error->message - 1;
  memcpy(error->message, why->text, (length < room ? length : room) + 1);
  if (length > room) {
    memcpy(error->message + KEPT_HEAD, "...", 3);
    memcpy(error->message + KEPT_HEAD + 3, why->text + length - (room - KEPT_HEAD - 3), room - KEPT_HEAD - 2);
  }
  for (char *at = error->message; *at; at++) /* names come from the file, and messages go to terminals */
    if ((unsigned char)*at < ' ' || *at == 0x7F)
      *at = '?';
  return status;
}

/* Takes the descriptor of an earlier or a later release, as the library does. */
static bool read_descriptor(const char *name, const void *theirs, void *ours, size_t size, failure *why) {
  size_t stated = 0;
  memcpy(&stated, theirs, sizeof stated);
  if (stated == 0 || stated > MAX_DESCRIPTOR_SIZE || stated % sizeof stated)
    return FAIL(why, "%s.size is %zu; set it to the structure's size, as FP4_INIT does", name, stated);
  for (size_t at = size; at < stated; at++)
    if (((const char *)theirs)[at])
      return FAIL(why, "%s sets a field at byte %zu, which this release does not know", name, at);
  memcpy(ours, theirs, stated < size ? stated : size);
  return true;
}

static bool check_range(const char *name, unsigned number, unsigned most, failure *why) {
  return number <= most || FAIL(why, "%s is %u, which this release does not know", name, number);
}

/* ---- Models ---- */

static fp4_stored_layer describe_layer(const layer *subject) {
  fp4_stored_layer about = {subject->name, subject->writer, subject->format, subject->type,
                            .problem = subject->unexplained};
  if (subject->type == FP4_FP8 && subject->scales)
    about.problem = FLOATS_ONLY;
  if (subject->malformed || subject->foreign)
    about.problem = subject->malformed ? subject->malformed : subject->foreign;
  if (about.problem)
    about.type = FP4_TYPE_DEFAULT;
  if (!subject->malformed) {
    about.experts = subject->stacked ? subject->experts : 0;
    about.n = subject->n;
    about.k = subject->k;
  }
  return about;
}

static bool describe_model(fp4_checkpoint *model, failure *why) {
  checkpoint *inner = &model->inner;
  model->layers = arena_adopt(&inner->pool, calloc(inner->layer_count + 1, sizeof *model->layers));
  model->tensors = arena_adopt(&inner->pool, calloc(inner->tensor_count + 1, sizeof *model->tensors));
  if (!model->layers || !model->tensors)
    return FAIL(why, OUT_OF_MEMORY);
  for (size_t i = 0; i < inner->layer_count; i++)
    model->layers[i] = describe_layer(&inner->layers[i]);
  for (size_t i = 0; i < inner->tensor_count; i++) {
    const tensor *next = &inner->tensors[i];
    model->tensors[i] = (fp4_stored_tensor){next->name,
                                            next->dtype,
                                            next->rank,
                                            next->shape,
                                            next->data,
                                            next->bytes,
                                            fp4_checkpoint_layer(model, next->owner)};
  }
  return true;
}

static bool read_options(const fp4_checkpoint_desc *desc, fp4_checkpoint_desc *options, failure *why) {
  return (!desc || read_descriptor("desc", desc, options, sizeof *options, why)) &&
         check_range("desc.flags", options->flags, FP4_CHECKPOINT_ALLOW_FAULTS | FP4_CHECKPOINT_SETTINGS_ONLY, why) &&
         check_range("desc.scales", options->scales, FP4_SCALES_TILED, why) &&
         check_range("desc.nibbles", options->nibbles, FP4_HIGH_NIBBLE_FIRST, why);
}

fp4_status fp4_checkpoint_open(fp4_checkpoint **model, const char *path, const fp4_checkpoint_desc *desc,
                               fp4_error *error) {
  failure why = {"model or path is NULL"};
  fp4_checkpoint_desc options = {0};
  if (model)
    *model = NULL;
  if (!model || !path || !read_options(desc, &options, &why))
    return report(FP4_ERROR_ARGUMENT, &why, error);
  fp4_checkpoint *opened = calloc(1, sizeof *opened);
  if (!opened)
    return report(FP4_ERROR_OUT_OF_MEMORY, &(failure){OUT_OF_MEMORY}, error);
  if (!checkpoint_open(&opened->inner, path, &options, &why) || !describe_model(opened, &why)) {
    fp4_checkpoint_close(opened);
    return report(FP4_ERROR_ARGUMENT, &why, error);
  }
  *model = opened;
  return FP4_OK;
}

void fp4_checkpoint_close(fp4_checkpoint *model) {
  if (model)
    checkpoint_close(&model->inner);
  free(model);
}

fp4_setting fp4_checkpoint_setting(const fp4_checkpoint *model, const char *key) {
  const node *found = model && key ? node_at(&model->inner.config, key) : &absent_node;
  return (fp4_setting){found->type, found->number, found->text, found->count};
}

const fp4_stored_layer *fp4_checkpoint_layer_at(const fp4_checkpoint *model, size_t index) {
  return model && index < model->inner.layer_count ? &model->layers[index] : NULL;
}

const fp4_stored_layer *fp4_checkpoint_layer(const fp4_checkpoint *model, const char *name) {
  const layer *found = model && name ? checkpoint_layer(&model->inner, name) : NULL;
  return found ? &model->layers[found - model->inner.layers] : NULL;
}

const fp4_stored_tensor *fp4_checkpoint_tensor_at(const fp4_checkpoint *model, size_t index) {
  return model && index < model->inner.tensor_count ? &model->tensors[index] : NULL;
}

const fp4_stored_tensor *fp4_checkpoint_tensor(const fp4_checkpoint *model, const char *name) {
  const tensor *found = model && name ? tensor_find(model->inner.tensors, model->inner.tensor_count, name) : NULL;
  return found ? &model->tensors[found - model->inner.tensors] : NULL;
}

/* ---- Loading ---- */

static bool read_load(const fp4_load_desc *theirs, fp4_load_desc *load, failure *why) {
  return read_descriptor("load", theirs, load, sizeof *load, why) &&
         check_range("load.part", load->part, FP4_UP_ROWS, why) &&
         check_range("load.flags", load->flags, FP4_LOAD_PRE_QUANT_SCALE, why) &&
         (!load->type || fp4_is_float(load->type) ||
          FAIL(why, "load.type is %d; leave it zero, or make it F16, BF16 or F32", (int)load->type));
}

fp4_status fp4_checkpoint_load(const fp4_checkpoint *model, const fp4_load_desc *load, fp4_weights **weights,
                               fp4_error *error) {
  failure why = {"model, load or weights is NULL"};
  fp4_load_desc checked = {0};
  fp4_status status = FP4_ERROR_ARGUMENT;
  if (weights)
    *weights = NULL;
  if (model && load && weights && read_load(load, &checked, &why) &&
      checkpoint_load(&model->inner, &checked, weights, &status, &why))
    return FP4_OK;
  return report(status, &why, error);
}
