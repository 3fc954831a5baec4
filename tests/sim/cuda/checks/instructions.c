/* usage: instructions CUBIN PTX [DUMP]
 * Runs each case of instructions.ptx.m4 on seeded inputs, and prints a hash of its results beside it. */
#include "instructions.h"
#include "gpu.h"

#include "tests/core/support/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = THREADS * BLOCKS, WORDS = SAMPLES * INPUT_BYTES / 4, MAX_CASES = 512 };
enum { TENSOR_BYTES = 200, TENSOR_ROWS = 21, TENSOR_PITCH = 256 };

static const char marker[] = "// case: ";

static uint32_t edge_half(generator *source) {
  int magnitude = RANDOM_CHOICE(source, 0, 1, 0x7f, 0x80, 0x3ff, 0x400, 0x3800, 0x3c00, 0x3c01, 0x3f80, 0x3f81, 0x7bff,
                                0x7c00, 0x7e00, 0x7f7f, 0x7f80, 0x7fff);
  return (uint32_t)magnitude | (one_in(source, 2) ? 0x8000 : 0);
}

static uint32_t draw_word(generator *source) {
  uint32_t bits = (uint32_t)random_bits(source);
  uint32_t moderate = (bits & 0x807fffff) | (uint32_t)random_between(source, 100, 145) << 23;
  uint32_t edge = edge_half(source) << 16;
  switch (random_between(source, 0, 7)) {
  case 0: return (uint32_t)random_between(source, -4, 70);
  case 1: return edge | edge_half(source);
  case 2: return edge | (bits & 1 ? 0xffff : 0);
  case 3: return moderate;
  case 4: return moderate & UINT32_MAX << random_between(source, 11, 23); /* often a tie for a narrower type */
  case 5: return bits & 0xfff0fff0;
  default: return bits;
  }
}

static uint64_t hash(const uint64_t *results) {
  generator mixer = {0};
  for (int i = 0; i < SAMPLES; i++)
    mixer.state = random_bits(&mixer) ^ results[i];
  return random_bits(&mixer);
}

static void print_cases(const char *ptx_path, const uint64_t *results) {
  char *ptx = read_whole_file(ptx_path);
  for (const char *at = strstr(ptx, marker); at; at = strstr(at, marker), results += SAMPLES) {
    at += strlen(marker);
    printf("%016" PRIx64 " %.*s\n", hash(results), (int)strcspn(at, "\n"), at);
  }
  free(ptx);
}

int main(int argc, char **argv) {
  if (argc < 3)
    die("usage: instructions CUBIN PTX [DUMP]");
  static uint32_t inputs[WORDS];
  static uint64_t results[MAX_CASES * SAMPLES];
  generator source = {1};
  for (int i = 0; i < WORDS; i++)
    inputs[i] = draw_word(&source);
  start_gpu();
  instruction_arguments arguments = {.inputs = to_device(inputs, sizeof inputs),
                                     .results = to_device(results, sizeof results)};
  for (int i = 0; i < MAP_COUNT; i++)
    check(driver.encode_tiled(&arguments.maps[i], CU_TENSOR_U8, 2, arguments.inputs,
                              (uint64_t[]){TENSOR_BYTES, TENSOR_ROWS}, (uint64_t[]){TENSOR_PITCH},
                              (uint32_t[]){i ? 16U << i : 128, i ? BOX_ROWS * 8U >> i : BOX_ROWS}, (uint32_t[]){1, 1},
                              0, i, 0, 0),
          "encode a tensor map");
  run_kernel(load_kernel(argv[1], "instructions"), &(fp4_cuda_launch){.grid = {BLOCKS}, .threads = THREADS},
             (void *[]){&arguments});
  check(driver.download(results, arguments.results, sizeof results, NULL), "run the kernel");
  print_cases(argv[2], results);
  FILE *dump = argc > 3 ? fopen(argv[3], "wb") : NULL;
  if (argc > 3 && (!dump || !fwrite(inputs, sizeof inputs, 1, dump) || !fwrite(results, sizeof results, 1, dump) ||
                   fclose(dump) != 0))
    die("cannot write %s", argv[3]);
  return 0;
}
