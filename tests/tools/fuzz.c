/* usage: fuzz [ROUNDS [SEED]]
 * Damages good safetensors and GGUF files, and holds the readers to their promises. Each input has an allocation of its
 * own size, so that a sanitizer sees any read past it. With -DLIBFUZZER this is a target for clang's -fsanitize=fuzzer.
 */
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"
#include "tools/checkpoint/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static void check_layer(const layer *subject) {
  layer_faults faults = layer_examine(subject);
  insist(!subject->malformed || (faults.count == 1 && faults.items[0].fatal), "a malformed layer has a fatal fault");
  if (subject->malformed)
    return;
  uint64_t stored = subject->codes->bytes + (subject->scales ? subject->scales->bytes : 0);
  uint64_t needed = fp4_data_size(subject->format, subject->n, subject->k) +
                    fp4_scale_size(subject->format, FP4_LINEAR, subject->n, subject->k);
  insist(needed > 0 && stored == needed * (uint64_t)subject->experts, "a layer's shape accounts for its bytes");
}

/* Returns the number of sound layers, or -1 for a refusal. */
static int read_all(const uint8_t *bytes, size_t size) {
  checkpoint model;
  failure why = {""};
  int sound = -1;
  if (checkpoint_parse(&model, bytes, size, &why)) {
    check_tensors(&model, bytes, size);
    sound = 0;
    for (size_t i = 0; i < model.layer_count; i++) {
      check_layer(&model.layers[i]);
      sound += !model.layers[i].malformed;
    }
  }
  insist(sound >= 0 || *why.text, "a refusal has a cause");
  checkpoint_close(&model);
  return sound;
}

#ifdef LIBFUZZER

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  read_all(bytes, size);
  return 0;
}

#else

typedef struct file {
  uint8_t bytes[4096];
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

#define ENTRY(name, dtype, shape, offsets)                                                                             \
  ",\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"
#define DATA_SIZE 224

/* Four layers; the data follows once the header is damaged. */
static file safetensors_header(void) {
  // clang-format off
  static const char text[] = "{\"__metadata__\":{\"k\":\"\\u00e9\\ud83d\\ude42\\n\"}"
      ENTRY("a.weight", "U8", "[2,16]", "[0,32]")
      ENTRY("a.weight_scale", "F8_E4M3", "[2,2]", "[32,36]")
      ENTRY("a.weight_scale_2", "F32", "[],\"x\":[{\"y\":-1.5e+3},null]", "[36,40]")
      ENTRY("b_blocks", "U8", "[2,1,2,16]", "[40,104]")
      ENTRY("b_scales", "U8", "[2,1,2]", "[104,108]")
      ENTRY("c", "U8", "[2,8,4]", "[108,172]")
      ENTRY("c_weight_scale", "F8_E4M3", "[2,1,4]", "[172,180]")
      ENTRY("c_weight_scale_2", "F32", "[2]", "[180,188]")
      ENTRY("d.weight", "U32", "[2,4]", "[188,220]")
      ENTRY("d.scales", "U8", "[2,2]", "[220,224]") "}";
  // clang-format on
  file made = {0};
  put(&made, text, strlen(text));
  return made;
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

/* Two layers, after an alignment and an array of strings. */
static file gguf_header(void) {
  file made = {0};
  put(&made, "GGUF\3\0\0", 8);
  put_number(&made, 3, 8);
  put_number(&made, 2, 8);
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
      "0", "1", "2", "4294967296", "18446744073709551615", ",1", ",0", "[", "{", "\"", "\\", "\\u0", "F4", "-", " "};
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

static int try_file(bool is_safetensors, int damages, generator *source) {
  file header = is_safetensors ? safetensors_header() : gguf_header();
  for (int i = 0; i < damages; i++)
    damage(&header, is_safetensors, source);
  file whole = {0};
  if (is_safetensors)
    put_number(&whole, header.size, 8);
  put(&whole, header.bytes, header.size);
  for (int i = 0; i < DATA_SIZE; i += 8)
    put_number(&whole, random_bits(source), 8);
  size_t size = damages && one_in(source, 8) ? (size_t)random_between(source, 1, (int64_t)whole.size) : whole.size;
  uint8_t *exact = malloc(size);
  insist(exact, "there is memory");
  int sound = read_all(memcpy(exact, whole.bytes, size), size);
  free(exact);
  return sound;
}

int main(int argc, char **argv) {
  long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 30000;
  generator source = {argc > 2 ? strtoull(argv[2], NULL, 10) : 1};
  EXPECT(try_file(true, 0, &source) == 4);
  EXPECT(try_file(false, 0, &source) == 2);
  for (int is_safetensors = 0; is_safetensors < 2; is_safetensors++) {
    long accepted = 0;
    for (long round = 0; round < rounds; round++)
      accepted += try_file(is_safetensors, (int)random_between(&source, 1, 3), &source) >= 0;
    printf("%s: %ld of %ld accepted\n", is_safetensors ? "safetensors" : "GGUF", accepted, rounds);
    EXPECT(accepted > rounds / 50 && accepted < rounds / 2); /* the damage reaches both sides of the checks */
  }
  return finish_expectations();
}

#endif
