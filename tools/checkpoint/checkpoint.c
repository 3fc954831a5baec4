/* Opening a model, and looking up its layers. */
#define _POSIX_C_SOURCE 200809L
#include "finding.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define DIGITS "0123456789"

/* Puts layer 2 before layer 10: of two runs of digits, the shorter comes first. */
static int in_natural_order(const void *left, const void *right) {
  const char *first = ((const layer *)left)->name;
  const char *second = ((const layer *)right)->name;
  size_t at = 0;
  while (first[at] && first[at] == second[at])
    at++;
  size_t first_digits = strspn(first + at, DIGITS);
  size_t second_digits = strspn(second + at, DIGITS);
  bool in_number = (first_digits && second_digits) || (at && strchr(DIGITS, first[at - 1]));
  if (in_number && first_digits != second_digits)
    return first_digits < second_digits ? -1 : 1;
  return strcmp(first + at, second + at);
}

/* Two sets of tensors that give one name become one faulty layer. */
static bool sort_layers(checkpoint *model, failure *why) {
  if (model->layer_count == 0)
    return true;
  qsort(model->layers, model->layer_count, sizeof *model->layers, in_natural_order);
  layer *last = model->layers;
  for (const layer *next = last + 1; next < model->layers + model->layer_count; next++) {
    if (strcmp(last->name, next->name) != 0) {
      *++last = *next;
      continue;
    }
    last->foreign = NULL;
    last->malformed = arena_print(&model->pool, "both '%.200s' and '%.200s' would be its weights", last->codes->name,
                                  next->codes->name);
    if (!last->malformed)
      return FAIL(why, OUT_OF_MEMORY);
  }
  model->layer_count = (size_t)(last + 1 - model->layers);
  return true;
}

bool checkpoint_open(checkpoint *model, const char *path, const fp4_checkpoint_desc *options, failure *why) {
  *model = (checkpoint){.options = *options, .config = absent_node, .quant_config = absent_node};
  if (!gather_files(model, path, why))
    return false;
  if (find_layers(model, why))
    return sort_layers(model, why);
  failure_locate(why, path);
  return false;
}

bool checkpoint_parse(checkpoint *model, const uint8_t *bytes, size_t size, const char *config, failure *why) {
  *model = (checkpoint){.config = absent_node, .quant_config = absent_node};
  return (!config || document_parse(&model->config, &model->pool, config, strlen(config), why)) &&
         gather_bytes(model, bytes, size, why) && find_layers(model, why) && sort_layers(model, why);
}

void checkpoint_close(checkpoint *model) {
  for (size_t i = 0; i < model->file_count; i++)
    tensor_file_close(&model->files[i]);
  free(model->layers);
  free(model->tensors);
  free(model->files);
  arena_free(&model->pool);
  *model = (checkpoint){0};
}

const layer *checkpoint_layer(const checkpoint *model, const char *name) {
  layer key = {.name = name};
  return model->layer_count ? bsearch(&key, model->layers, model->layer_count, sizeof key, in_natural_order) : NULL;
}

bool checkpoint_has_file(const checkpoint *model, const char *path) {
  struct stat status;
  if (stat(path, &status) != 0)
    return false;
  for (size_t i = 0; i < model->file_count + LENGTH_OF(model->json_files); i++) {
    const mapping *own = i < model->file_count ? &model->files[i].mapped : &model->json_files[i - model->file_count];
    if (own->device == status.st_dev && own->inode == status.st_ino)
      return true;
  }
  return false;
}
