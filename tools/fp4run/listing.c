#define _POSIX_C_SOURCE 200809L
#include "listing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WIDEST_NAME 72 /* a longer one pushes its own row out */

/* `wanted` is a layer's name, its codes' name, or whole leading parts of a name. */
static bool is_wanted(const layer *subject, const char *wanted) {
  size_t length = strlen(wanted);
  bool leads = strncmp(subject->name, wanted, length) == 0 && (!subject->name[length] || subject->name[length] == '.');
  return leads || strcmp(subject->codes->name, wanted) == 0;
}

static bool is_listed(const options *given, const layer *subject, const char *wanted) {
  if (wanted && !is_wanted(subject, wanted))
    return false;
  if (layer_is_fp4(subject) || given->all_layers)
    return true;
  return layer_examine(subject, 0, subject->experts).count > 0;
}

listing listing_open(const options *given) {
  listing list = {.given = given, .name_width = (int)strlen("layer")};
  failure why;
  if (!checkpoint_open(&list.model, given->arguments[0], &given->model, &why))
    die("%s", why.text);
  const char *wanted = given->argument_count > 1 ? given->arguments[1] : NULL;
  list.layers = allocate(list.model.layer_count, sizeof(const layer *));
  for (size_t i = 0; i < list.model.layer_count; i++) {
    const layer *next = &list.model.layers[i];
    if (!is_listed(given, next, wanted))
      continue;
    list.layers[list.count++] = next;
    list.name_width = (int)larger(list.name_width, smaller(print_escaped(NULL, next->name), WIDEST_NAME));
  }
  if (wanted && list.count == 0)
    die("%s has no %slayer '%.200s'; `fp4run inspect` lists them", given->arguments[0], given->all_layers ? "" : "FP4 ",
        wanted);
  return list;
}

void listing_free(listing *list) {
  free(list->layers);
  checkpoint_close(&list->model);
}

void listing_begin(const listing *list, const device *on, const char *columns) {
  const options *given = list->given;
  if (given->json) {
    putchar('{');
    print_device_json(on);
    printf(", \"tokens\": %" PRId64 ", \"activations\": \"%s\", \"layers\": [", given->tokens,
           given->fp4_activations ? "fp4" : "bf16");
    return;
  }
  print_device(on);
  printf("Each matrix meets %" PRId64 " row%s of bf16 activations%s.\n", given->tokens, given->tokens > 1 ? "s" : "",
         given->fp4_activations ? ", quantised in the call" : "");
  if (list->count)
    printf("\n%-*s  %-18s  %-6s  %-18s  %s\n", list->name_width, "layer", "writer", "format", "[experts x] N x K",
           columns);
}

/* JSON leaves the cursor in mid-line, where progress would overwrite it. */
static bool shows_progress(const listing *list) {
  return isatty(STDERR_FILENO) && !(list->given->json && isatty(STDOUT_FILENO));
}

void listing_progress(const listing *list) {
  if (shows_progress(list))
    fprintf(stderr, "layer %zu of %zu\r", list->printed + 1, list->count);
}

void listing_clear_progress(const listing *list) {
  if (shows_progress(list))
    fprintf(stderr, "%*s\r", 40, "");
}

static void begin_json_row(const layer *subject) {
  bool sound = !subject->malformed;
  printf("\n {");
  print_json_text("name", subject->name, ", ");
  print_json_text("writer", subject->writer, ", ");
  print_json_text("format", subject->format, ", ");
  print_json_count("experts", sound && subject->stacked ? subject->experts : -1, ", ");
  print_json_count("n", sound ? subject->n : -1, ", ");
  print_json_count("k", sound ? subject->k : -1, ", ");
  print_json_text("pre_quant_scale", subject->pre_quant_scale ? subject->pre_quant_scale->name : NULL, ", ");
}

void listing_begin_row(listing *list, const layer *subject) {
  listing_clear_progress(list);
  if (list->printed++ && list->given->json)
    putchar(',');
  if (list->given->json) {
    begin_json_row(subject);
    return;
  }
  char shape[80] = "?";
  int used =
      subject->stacked && !subject->malformed ? snprintf(shape, sizeof shape, "%" PRId64 " x ", subject->experts) : 0;
  if (!subject->malformed)
    snprintf(shape + used, sizeof shape - (size_t)used, "%" PRId64 " x %" PRId64, subject->n, subject->k);
  int padding = (int)larger(list->name_width - print_escaped(stdout, subject->name), 0);
  printf("%*s  %-18s  %-6s  %-18s  ", padding, "", subject->writer ? subject->writer : "-",
         subject->format ? subject->format : "?", shape);
}

static void end_json_row(const layer_faults *faults) {
  printf("\"faults\": [");
  for (int i = 0; i < faults->count; i++) {
    const layer_fault *fault = &faults->items[i];
    printf("%s{", i ? ", " : "");
    print_json_text("kind", fault->kind, ", ");
    print_json_count("count", fault->count, ", ");
    print_json_count("expert", fault->expert, ", ");
    print_json_count("row", fault->row, ", ");
    print_json_count("block", fault->block, ", ");
    print_json_text("text", fault->text, "}");
  }
  printf("]}");
}

void listing_end_row(const listing *list, const layer *subject, const layer_faults *faults) {
  if (list->given->json) {
    end_json_row(faults);
    return;
  }
  putchar('\n');
  if (subject->pre_quant_scale)
    puts("  note: multiply its activations by its pre_quant_scale first");
  for (int i = 0; i < faults->count; i++) {
    printf("  FAULT: ");
    print_escaped(stdout, faults->items[i].text);
    putchar('\n');
  }
}

/* Counts the layers that are not FP4 by their format, in the order of first appearance. */
static void print_other_layers(const listing *list) {
  const checkpoint *model = &list->model;
  bool as_json = list->given->json;
  bool *counted = allocate(model->layer_count, sizeof *counted);
  int formats = 0;
  for (size_t i = 0; i < model->layer_count; i++) {
    const layer *first = &model->layers[i];
    if (counted[i] || layer_is_fp4(first) || first->malformed)
      continue;
    size_t count = 0;
    for (size_t j = i; j < model->layer_count; j++) {
      const layer *next = &model->layers[j];
      bool is_alike = !next->malformed && !next->foreign == !first->foreign && strcmp(next->format, first->format) == 0;
      counted[j] |= is_alike;
      count += is_alike;
    }
    fputs(formats++ ? ", " : as_json ? "" : "Other layers: ", stdout);
    if (as_json)
      printf("{\"format\": \"%s\", \"count\": %zu, \"loads\": %s}", first->format, count,
             first->foreign ? "false" : "true");
    else
      printf("%zu %s%s", count, first->format, first->foreign ? " (cannot be loaded)" : "");
  }
  if (formats && !as_json)
    puts(".");
  free(counted);
}

static void print_unlisted(const checkpoint *model) {
  printf("Files that the index leaves out: %zu, such as ", model->unlisted_count);
  print_escaped(stdout, model->first_unlisted);
  puts(".");
}

int listing_close(listing *list, size_t bad, const char *adjective) {
  const checkpoint *model = &list->model;
  size_t fp4_count = 0;
  for (size_t i = 0; i < list->count; i++)
    fp4_count += layer_is_fp4(list->layers[i]);
  if (list->given->json)
    printf("],\n \"other_layers\": [");
  else
    printf("\nFP4 layers: %zu, %s: %zu. Tensors: %zu, files: %zu.\n", fp4_count, adjective, bad, model->tensor_count,
           model->file_count);
  print_other_layers(list);
  if (list->given->json)
    printf("],\n \"files\": %zu, \"unlisted_files\": %zu, \"tensors\": %zu, \"%s\": %zu}\n", model->file_count,
           model->unlisted_count, model->tensor_count, adjective, bad);
  else if (model->unlisted_count)
    print_unlisted(model);
  if (bad)
    fprintf(stderr, "fp4run: %s layers: %zu of %zu\n", adjective, bad, list->count);
  listing_free(list);
  return bad > 0;
}

spec layer_spec(const options *given, const layer *subject) {
  spec of = {
      .groups = 1, .m = {given->tokens * subject->experts}, .n = subject->n, .k = subject->k, .batch = 1, .top = 1};
  of.experts = subject->stacked ? subject->experts : 0;
  of.even_routing = true;
  of.format = subject->type;
  of.a = of.out = FP4_BF16;
  if (given->fp4_activations)
    of.quantize = subject->type == FP4_NVFP4 ? FP4_QUANTIZE_NVFP4 : FP4_QUANTIZE_MX_EVEN;
  return of;
}
