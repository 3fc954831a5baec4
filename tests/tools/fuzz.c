/* usage: fuzz [ROUNDS [SEED]]
 * Damages good safetensors and GGUF files, settings and indexes, and holds the reader to its promises. Each file in
 * memory has an allocation of its own size, so that a sanitizer sees any read past it. With -DLIBFUZZER this is a
 * target for clang's -fsanitize=fuzzer. */
#define _POSIX_C_SOURCE 200809L
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"
#include "tools/checkpoint/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void insist(bool holds, const char *promise) {
  if (!holds) {
    fprintf(stderr, "broken: %s\n", promise);
    abort();
  }
}

static void check_tensors(const checkpoint *model, const uint8_t *bytes, size_t size) {
  uint64_t total = 0;
  for (const tensor *next = model->tensors; next < model->tensors + model->tensor_count; next++) {
    insist(next->data >= bytes && next->data <= bytes + size, "a tensor starts inside the file");
    insist(next->bytes <= (uint64_t)(bytes + size - next->data), "a tensor ends inside the file");
    insist(tensor_find(model->tensors, model->tensor_count, next->name) == next, "a tensor is found by its name");
    total += next->bytes;
  }
  insist(total <= size, "tensors do not overlap");
}

/* The library must make of the loaded views what the reader's own dequantiser makes of the file. */
static void compare_with_library(const fp4_weights *packed, const fp4_weights *floats) {
  int64_t experts = packed->experts ? packed->experts : 1;
  size_t count = (size_t)(experts * packed->n * packed->k);
  float *values = malloc(count * sizeof *values);
  insist(values, "there is memory");
  fp4_convert_desc convert = {FP4_INIT(convert), packed->n, packed->k, experts, .from = packed->matrix};
  convert.to = (fp4_matrix){FP4_F32, .data = values};
  bool taken = fp4_host_dequantize(&convert, NULL) == FP4_OK;
  insist(taken, "the library takes the views of a sound layer");
  for (size_t i = 0; i < count; i++)
    insist(values[i] == ((const float *)floats->matrix.data)[i], "the views hold the layer's values");
  free(values);
}

static fp4_weights *try_load(const checkpoint *model, fp4_load_desc load) {
  fp4_weights *weights;
  fp4_status status;
  failure why = {""};
  insist(checkpoint_load(model, &load, &weights, &status, &why) ? weights != NULL : *why.text, "a load says why not");
  return weights;
}

static void check_layer(checkpoint *model, const layer *subject) {
  insist(checkpoint_layer(model, subject->name) == subject, "a layer is found by its name");
  layer_faults faults = layer_examine(subject, 0, subject->experts);
  insist(!subject->malformed || (faults.count == 1 && faults.items[0].fatal), "a malformed layer has a fatal fault");
  if (strchr(subject->name, '*'))
    return;
  fp4_load_desc load = {.names = {subject->name}, .flags = FP4_LOAD_PRE_QUANT_SCALE};
  fp4_weights *stored = try_load(model, load);
  load.type = FP4_F32;
  fp4_weights *floats = try_load(model, load);
  insist(!stored || floats, "what loads as stored loads as floats");
  insist(!floats || faults.count == 0 || faults.items[0].harmless, "a faulty layer does not load");
  if (stored && layer_is_fp4(subject))
    compare_with_library(stored, floats);
  fp4_weights_free(stored);
  fp4_weights_free(floats);
  model->options.flags = FP4_CHECKPOINT_ALLOW_FAULTS;
  fp4_weights_free(try_load(model, (fp4_load_desc){.names = {subject->name, subject->name}, .part = FP4_UP_ROWS}));
  fp4_weights_free(try_load(model, (fp4_load_desc){.names = {subject->name}, .part = FP4_GATE_ROWS, .type = FP4_F16}));
  model->options.flags = 0;
}

/* Returns the number of sound layers. */
static int check_layers(checkpoint *model) {
  int sound = 0;
  for (size_t i = 0; i < model->layer_count; i++) {
    check_layer(model, &model->layers[i]);
    sound += layer_examine(&model->layers[i], 0, model->layers[i].experts).count == 0;
  }
  for (const tensor *next = model->tensors; next < model->tensors + model->tensor_count; next++) {
    insist(!next->owner || checkpoint_layer(model, next->owner), "a tensor's owner is a layer");
    bool is_fp4 = tensor_is(next, "NVFP4") || tensor_is(next, "MXFP4") ||
                  (tensor_is(next, "U8") && next->rank > 1 && strcmp(leaf_of(next->name), "weight") == 0);
    insist(!is_fp4 || next->owner, "no packed weights are passed over");
  }
  fp4_weights_free(try_load(model, (fp4_load_desc){.names = {"x.*"}}));
  return sound;
}

/* Returns the number of sound layers, or -1 for a refusal. */
static int read_all(const uint8_t *bytes, size_t size, const char *config) {
  checkpoint model;
  failure why = {""};
  int sound = -1;
  if (checkpoint_parse(&model, bytes, size, config, &why)) {
    check_tensors(&model, bytes, size);
    sound = check_layers(&model);
  }
  insist(sound >= 0 || *why.text, "a refusal has a cause");
  checkpoint_close(&model);
  return sound;
}

#ifdef LIBFUZZER

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  read_all(bytes, size, NULL);
  return 0;
}

#else

typedef struct file {
  uint8_t bytes[8192];
  size_t size;
} file;

static void put(file *to, const void *bytes, size_t count) {
  memcpy(to->bytes + to->size, bytes, count);
  to->size += count;
}

static void put_number(file *to, uint64_t value, int size) {
  for (int i = 0; i < size; i++)
    to->bytes[to->size++] = (uint8_t)(value >> 8 * i);
}

static void put_string(file *to, const char *text) {
  put_number(to, strlen(text), 8);
  put(to, text, strlen(text));
}

typedef struct entry {
  const char *name, *dtype, *shape;
  int bytes;
  const char *contents; /* or else bytes that are sound codes, scales and floats */
} entry;

/* A safetensors file, its settings, and the number of its layers. */
typedef struct seed {
  const char *metadata, *config;
  int layers;
  entry entries[14];
} seed;

// clang-format off
static const seed seeds[] = {
    {"\"k\":\"\\u00e9\\ud83d\\ude42\\n\"", "{}", 4, {
        {"a.weight", "U8", "[2,16]", 32, NULL},
        {"a.weight_scale", "F8_E4M3", "[2,2]", 4, NULL},
        {"a.weight_scale_2", "F32", "[],\"x\":[{\"y\":-1.5e+3},null]", 4, NULL},
        {"b_blocks", "U8", "[2,1,2,16]", 64, NULL},
        {"b_scales", "U8", "[2,1,2]", 4, NULL},
        {"c", "U8", "[2,8,4]", 64, NULL},
        {"c_weight_scale", "F8_E4M3", "[2,1,4]", 8, NULL},
        {"c_weight_scale_2", "F32", "[2,2]", 16, NULL},
        {"c_input_scale", "F32", "[2]", 8, NULL},
        {"d.weight", "U32", "[2,4]", 32, NULL},
        {"d.scales", "U8", "[2,2]", 4, NULL}}},
    {"\"_quantization_metadata\":\"{\\\"layers\\\":{\\\"b\\\":{\\\"format\\\":\\\"mxfp8\\\"}}}\","
     "\"tensor_names\":\"[\\\"c.weight\\\"]\",\"c.weight\":\"{\\\"_type\\\":\\\"NVFP4Tensor\\\",\\\"_data\\\":"
     "{\\\"is_swizzled_scales\\\":true},\\\"_tensor_data_names\\\":[\\\"qdata\\\",\\\"scale\\\"]}\"", "{}", 3, {
        {"a.comfy_quant", "U8", "[18]", 18, "{\"format\":\"nvfp4\"}"},
        {"a.weight", "U8", "[2,16]", 32, NULL},
        {"a.weight_scale_2", "F32", "[]", 4, NULL},
        {"a.pre_quant_scale", "BF16", "[32]", 64, NULL},
        {"a.weight_scale", "F8_E4M3", "[128,4]", 512, NULL},
        {"b.weight", "F8_E4M3", "[2,32]", 64, NULL},
        {"b.weight_scale", "U8", "[128,4]", 512, NULL},
        {"c._weight_qdata", "U8", "[4,8]", 32, NULL},
        {"c._weight_scale", "F8_E4M3", "[32,16]", 512, NULL}}},
    {"\"quantization_config\":\"{\\\"quant_algo\\\":\\\"NVFP4\\\"}\"",
     "{\"model_type\":\"gpt_oss\",\"hidden_size\":4,\"num_experts\":2,\"x\":[Infinity,-1e9],\"quantization_config\":"
     "{\"quant_method\":\"modelopt\",\"swap_weight_nibbles\":true,\"quantized_layers\":{\"f\":{\"quant_algo\":\"FP8\"}}}}", 5, {
        {"e.up_proj", "BF16", "[2,4,6]", 96, NULL},
        {"e.up_proj_bias", "F16", "[2,6]", 24, NULL},
        {"f.weight", "F8_E4M3", "[4,2]", 8, NULL},
        {"f.weight_scale", "F32", "[4,1]", 16, NULL},
        {"g.weight", "F8_E4M3", "[2,160]", 320, NULL},
        {"g.weight_scale_inv", "F32", "[1,2]", 8, NULL},
        {"x.0.weight", "U8", "[2,16]", 32, NULL},
        {"x.0.weight_scale", "BF16", "[2,2]", 8, "\x80\x3F\x20\x40\x10\x41\x40\x3F"},
        {"x.0.weight_scale_2", "F32", "[1]", 4, NULL},
        {"x.1.weight", "U8", "[2,16]", 32, NULL},
        {"x.1.weight_scale", "F8_E4M3", "[2,16]", 32, NULL},
        {"x.1.weight_scale_2", "F32", "[]", 4, NULL}}}};
// clang-format on

static void put_text(file *to, const char *text) {
  put(to, text, strlen(text));
}

static void put_sound_bytes(file *to, int count, generator *source) {
  while (count--)
    put_number(to, (uint64_t)random_between(source, 0x30, 0x47), 1);
}

static void make_safetensors(const seed *from, file *header, file *data, generator *source) {
  put_text(header, "{\"__metadata__\":{");
  put_text(header, from->metadata);
  put_text(header, "}");
  for (const entry *next = from->entries; next->name; next++) {
    char text[200];
    snprintf(text, sizeof text, ",\"%s\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}", next->name,
             next->dtype, next->shape, data->size, data->size + (size_t)next->bytes);
    put_text(header, text);
    if (next->contents)
      put(data, next->contents, (size_t)next->bytes);
    else
      put_sound_bytes(data, next->bytes, source);
  }
  put_text(header, "}");
}

static void put_description(file *to, const char *name, int type, int rows, int columns, int offset) {
  put_string(to, name);
  put_number(to, 3, 4);
  put_number(to, (uint64_t)columns, 8);
  put_number(to, (uint64_t)rows, 8);
  put_number(to, 2, 8);
  put_number(to, (uint64_t)type, 4);
  put_number(to, (uint64_t)offset, 8);
}

/* Two layers, after an alignment, a split's count and an array of strings. */
static file gguf_header(void) {
  file made = {0};
  put(&made, "GGUF\3\0\0", 8);
  put_number(&made, 3, 8);
  put_number(&made, 3, 8);
  put_string(&made, "split.count");
  put(&made, "\2\0\0\0\1", 6);
  put_string(&made, "general.alignment");
  put(&made, "\4\0\0\0\10\0\0", 8);
  put_string(&made, "words");
  put(&made, "\11\0\0\0\10\0\0", 8);
  put_number(&made, 1, 8);
  put_string(&made, "one");
  put_description(&made, "a.weight", 39, 2, 32, 0);
  put_description(&made, "b.weight", 40, 1, 64, 72);
  put_description(&made, "b.scale", 0, 1, 1, 144);
  return made;
}

static void splice(file *subject, size_t at, size_t removed, const void *bytes, size_t count) {
  file rest = {0};
  put(&rest, bytes, count);
  if (at + removed < subject->size)
    put(&rest, subject->bytes + at + removed, subject->size - at - removed);
  subject->size = at;
  put(subject, rest.bytes, rest.size);
}

static void damage(file *subject, bool is_text, generator *source) {
  static const char *const words[] = {
      "0", "1", "2", "4294967296", "18446744073709551615", ",1", ",0", "[", "{", "\"", "\\", "\\u0", "F4", "-", " ",
      "_", ".", "*", "null"};
  static const uint64_t edges[] = {0,  1,  2,         4,          9,          32,         39,
                                   40, 64, INT32_MAX, 1ULL << 32, 1ULL << 56, 1ULL << 63, UINT64_MAX};
  size_t at = (size_t)random_between(source, 0, (int64_t)subject->size);
  size_t run = (size_t)random_between(source, 0, least_of(40, (int64_t)(subject->size - at)));
  const char *word = words[random_between(source, 0, COUNT_OF(words) - 1)];
  size_t width = (size_t)RANDOM_CHOICE(source, 1, 4, 8);
  uint8_t noise = (uint8_t)random_bits(source);
  switch (random_between(source, 0, 7)) {
  case 0: splice(subject, at, 1, &noise, 1); break;
  case 1: splice(subject, at, run, "", 0); break;
  case 2:
    splice(subject, (size_t)random_between(source, 0, (int64_t)subject->size), 0, subject->bytes + at, run);
    break;
  default:
    if (is_text)
      splice(subject, at, one_in(source, 2), word, strlen(word));
    else
      splice(subject, at, width, &edges[random_between(source, 0, COUNT_OF(edges) - 1)], width);
  }
}

/* Damage to the text rarely leaves sizes that add up, so this keeps them: it moves a shape's factor, or changes a
 * type for one as wide. */
static void reshape(file *header, generator *source) {
  static const char *const swaps[][2] = {{"[2,16]", "[4,8]"},
                                         {"[2,16]", "[32]"},
                                         {"[2,16]", "[2,2,8]"},
                                         {"[2,2]", "[4,1]"},
                                         {"[2,2]", "[4]"},
                                         {"[2,2]", "[2,2,1]"},
                                         {"[2,2]", "[1,4]"},
                                         {"[128,4]", "[32,16]"},
                                         {"[128,4]", "[512]"},
                                         {"[32,16]", "[1,128,4]"},
                                         {"[4,8]", "[1,4,8]"},
                                         {"[2,8,4]", "[2,4,8]"},
                                         {"[2,1,4]", "[2,4,1]"},
                                         {"[2,4,6]", "[2,6,4]"},
                                         {"[4,1]", "[2,2]"},
                                         {"[1,2]", "[2,1]"},
                                         {"[1,2]", "[1,1,2,1]"},
                                         {"[2,160]", "[2,1,160]"},
                                         {"[2,160]", "[160,2]"},
                                         {"[]", "[1,1]"},
                                         {"\"U8\"", "\"I8\""},
                                         {"\"U8\"", "\"F8_E4M3\""},
                                         {"F8_E4M3", "U8"},
                                         {"F8_E4M3", "F8_E8M0"},
                                         {"F32", "U32"},
                                         {"BF16", "F16"},
                                         {"weight_scale\"", "scale\""},
                                         {"true", "false"},
                                         {"_weight_scale_2", "_bias"},
                                         {"weight\"", "weight_packed\""},
                                         {"mxfp8", "fp8"},
                                         {"x.1.", "x.2."}};
  header->bytes[header->size] = '\0';
  const char *const *swap = swaps[random_between(source, 0, COUNT_OF(swaps) - 1)];
  const char *text = (const char *)header->bytes;
  const char *found = strstr(text + random_between(source, 0, (int64_t)header->size), swap[0]);
  if (found || (found = strstr(text, swap[0])))
    splice(header, (size_t)(found - text), strlen(swap[0]), swap[1], strlen(swap[1]));
}

static file joined(const file *header, const file *data, bool is_safetensors) {
  file whole_file = {0};
  if (is_safetensors)
    put_number(&whole_file, header->size, 8);
  put(&whole_file, header->bytes, header->size);
  put(&whole_file, data->bytes, data->size);
  return whole_file;
}

/* `from` is NULL for GGUF. */
static int try_file(const seed *from, int damages, generator *source) {
  file header = from ? (file){0} : gguf_header();
  file data = {0};
  file config = {0};
  if (from)
    make_safetensors(from, &header, &data, source);
  else
    put_sound_bytes(&data, 224, source);
  put_text(&config, from ? from->config : "{}");
  for (int i = 0; i < damages; i++) {
    int64_t kind = random_between(source, 0, 7);
    if (kind == 0)
      data.bytes[random_between(source, 0, least_of(300, (int64_t)data.size - 1))] = (uint8_t)random_bits(source);
    else if (kind == 1 && config.size > 2)
      damage(&config, true, source);
    else if (kind < 5 && from)
      reshape(&header, source);
    else
      damage(&header, from, source);
  }
  config.bytes[config.size] = '\0';
  file made = joined(&header, &data, from);
  size_t size = damages && one_in(source, 8) ? (size_t)random_between(source, 1, (int64_t)made.size) : made.size;
  uint8_t *exact = malloc(size);
  insist(exact, "there is memory");
  int sound = read_all(memcpy(exact, made.bytes, size), size, (const char *)config.bytes);
  free(exact);
  return sound;
}

/* ---- Folders, in the current one ---- */

#define INDEX_NAME "model.safetensors.index.json"
static const char *const piece_names[] = {"m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors"};

static void save(const char *name, const file *contents) {
  unlink(name);
  FILE *out = fopen(name, "wb");
  insist(out && fwrite(contents->bytes, 1, contents->size, out) == contents->size && fclose(out) == 0,
         "files are saved");
}

/* The second piece has a newer copy of a layer of the first. */
static void save_pieces(generator *source) {
  seed newer = {"", .entries = {seeds[0].entries[0], seeds[0].entries[1], seeds[0].entries[2]}};
  for (int i = 0; i < 2; i++) {
    file header = {0};
    file data = {0};
    make_safetensors(i ? &newer : &seeds[0], &header, &data, source);
    file made = joined(&header, &data, true);
    save(piece_names[i], &made);
  }
}

static int try_folder(int damages, generator *source) {
  file index = {0};
  put_text(
      &index,
      "\xEF\xBB\xBF{\"metadata\":{\"total_size\":1},\r\n\"weight_map\":{\"a.weight\":\"m-00002-of-00002.safetensors\","
      "\"d.weight\":\"m-00001-of-00002.safetensors\"}}");
  for (int i = 0; i < damages; i++)
    damage(&index, true, source);
  save(INDEX_NAME, &index);
  const char *paths[] = {".", INDEX_NAME, piece_names[0], piece_names[1]};
  checkpoint model;
  failure why = {""};
  bool opened = checkpoint_open(&model, paths[random_between(source, 0, 3)], &(fp4_checkpoint_desc){0}, &why);
  insist(opened ? model.file_count == 2 : *why.text, "a model is whole, or its refusal has a cause");
  int sound = opened ? check_layers(&model) : -1;
  checkpoint_close(&model);
  return sound;
}

static void expect_both_outcomes(const char *kind, long accepted, long rounds) {
  printf("%s: %ld of %ld accepted\n", kind, accepted, rounds);
  EXPECT(accepted > rounds / 50 && accepted < rounds * 2 / 3); /* the damage reaches both sides of the checks */
}

static void fuzz_folders(long rounds, generator *source) {
  char folder[] = "/tmp/fp4-fuzz-XXXXXX";
  insist(mkdtemp(folder) && chdir(folder) == 0, "there is a scratch folder");
  save_pieces(source);
  EXPECT(try_folder(0, source) == seeds[0].layers);
  long accepted = 0;
  for (long round = 0; round < rounds; round++)
    accepted += try_folder((int)random_between(source, 1, 2), source) >= 0;
  expect_both_outcomes("indexes", accepted, rounds);
  EXPECT(unlink(INDEX_NAME) == 0 && unlink(piece_names[0]) == 0 && unlink(piece_names[1]) == 0 && rmdir(folder) == 0);
}

int main(int argc, char **argv) {
  long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 10000;
  generator source = {argc > 2 ? strtoull(argv[2], NULL, 10) : 1};
  for (int kind = 0; kind <= COUNT_OF(seeds); kind++) {
    const seed *from = kind < COUNT_OF(seeds) ? &seeds[kind] : NULL;
    EXPECT(try_file(from, 0, &source) == (from ? from->layers : 2));
    long accepted = 0;
    for (long round = 0; round < rounds; round++)
      accepted += try_file(from, (int)random_between(&source, 1, 3), &source) >= 0;
    expect_both_outcomes(from ? "safetensors" : "GGUF", accepted, rounds);
  }
  fuzz_folders(rounds / 4, &source);
  return finish_expectations();
}

#endif
