#define _POSIX_C_SOURCE 200809L
#include "options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_BATCH 16384
#define SEPARATORS ", \t\r\n"

static const char usage[] = "usage: fp4gen MODEL --ids 1,2,3 [OPTION...]\n"
                            "       fp4gen CONFIG.json --random --quantize FORMAT --bench\n"
                            "Continues token ids greedily with a Llama, Qwen3, Qwen3-MoE or gpt-oss folder.\n"
                            "  --ids LIST                the prompt; - reads it from standard input\n"
                            "  --steps N                 print at most N new ids; default 128\n"
                            "  --logits OUT              write the prompt's logits as safetensors\n"
                            "  --quantize nvfp4|mxfp4    quantise a float model's layers as they load\n"
                            "  --precision 8|16          8 allows 8-bit arithmetic for the prompt; default 16\n"
                            "  --batch N                 the most tokens of the prompt in one pass\n"
                            "  --device cpu|cuda[:N]     default: the first GPU, or the CPU if there is none\n"
                            "  --random                  random weights of the model's shapes\n"
                            "  --bench                   time prompts and decoding\n";

static int32_t whole_number(const char *text, const char *what, int32_t least, int32_t most) {
  char *end;
  long long value = strtoll(text, &end, 10);
  if (end == text || *end || value < least || value > most)
    die("%s is '%.40s'; it must be a whole number from %d to %d", what, text, least, most);
  return (int32_t)value;
}

static void read_ids(options *given, char *list) {
  char *input = NULL;
  size_t size = 0;
  if (strcmp(list, "-") == 0) {
    ssize_t length = getdelim(&input, &size, '\0', stdin);
    if (length > 0 && strlen(input) < (size_t)length)
      die("standard input has a zero byte; the ids must be ASCII or UTF-8 text");
    list = length > 0 ? input : list + 1;
  }
  given->prompt = host_memory(strlen(list) / 2 + 1, sizeof(token));
  given->prompt_count = 0;
  for (const char *id = strtok(list, SEPARATORS); id; id = strtok(NULL, SEPARATORS))
    given->prompt[given->prompt_count++].id = whole_number(id, "an id", 0, INT32_MAX);
  free(input);
  if (!given->prompt_count)
    die("--ids has no ids");
}

static fp4_device_desc device_named(const char *name) {
  static const char *const backends[] = {
      [FP4_AUTO] = "auto", [FP4_CPU] = "cpu", [FP4_CUDA] = "cuda", [FP4_HSA] = "hsa", [FP4_HIP] = "hip"};
  for (fp4_backend backend = FP4_AUTO; backend <= FP4_HIP; backend++) {
    size_t length = strlen(backends[backend]);
    fp4_device_desc desc = {FP4_INIT(desc), .backend = backend};
    if (strcmp(name, backends[backend]) == 0)
      return desc;
    if (backend >= FP4_CUDA && strncmp(name, backends[backend], length) == 0 && name[length] == ':') {
      desc.index = whole_number(name + length + 1, "the device's number", 0, INT32_MAX);
      return desc;
    }
  }
  die("--device is '%.40s'; it must be auto, cpu, cuda or cuda:N", name);
}

static fp4_type format_named(const char *name) {
  if (strcmp(name, "nvfp4") != 0 && strcmp(name, "mxfp4") != 0)
    die("--quantize is '%.40s'; it must be nvfp4 or mxfp4", name);
  return name[0] == 'n' ? FP4_NVFP4 : FP4_MXFP4;
}

static uint32_t flag_for_precision(const char *bits) {
  if (strcmp(bits, "8") != 0 && strcmp(bits, "16") != 0)
    die("--precision is '%.40s'; it must be 8 or 16", bits);
  return bits[0] == '8' ? FP4_ALLOW_8_BITS : 0;
}

options read_options(int argc, char **argv) {
  static const struct option known[] = {{"ids", 1, NULL, 'i'},
                                        {"steps", 1, NULL, 's'},
                                        {"logits", 1, NULL, 'l'},
                                        {"quantize", 1, NULL, 'q'},
                                        {"batch", 1, NULL, 'n'},
                                        {"device", 1, NULL, 'd'},
                                        {"random", 0, NULL, 'r'},
                                        {"bench", 0, NULL, 'b'},
                                        {"precision", 1, NULL, 'p'},
                                        {"help", 0, NULL, 'h'},
                                        {0}};
  options given = {.steps = -1, .batch = -1, .device = {FP4_INIT(given.device)}};
  for (int letter; (letter = getopt_long(argc, argv, ":h", known, NULL)) != -1;)
    switch (letter) {
    case 'i': read_ids(&given, optarg); break;
    case 's': given.steps = whole_number(optarg, "--steps", 0, INT32_MAX); break;
    case 'l': given.logits = optarg; break;
    case 'q': given.quantize = format_named(optarg); break;
    case 'p': given.flags = flag_for_precision(optarg); break;
    case 'n': given.batch = whole_number(optarg, "--batch", 1, MOST_BATCH); break;
    case 'd': given.device = device_named(optarg); break;
    case 'r': given.is_random = true; break;
    case 'b': given.benches = true; break;
    case 'h': fputs(usage, stdout), exit(0);
    case ':': die("%s needs a value", argv[optind - 1]);
    default: die("there is no option %.60s; --help lists them", argv[optind - 1]);
    }
  if (optind != argc - 1)
    die("give one model's folder; --help shows how");
  given.model = argv[optind];
  if (given.benches && (given.prompt || given.logits || given.steps >= 0))
    die("--bench has its own tokens, and takes no --ids, --steps or --logits");
  if (!given.benches && !given.prompt)
    die("give --ids or --bench");
  return given;
}
