#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const operation_names[OP_COUNT] = {"gemm",     "gated",    "batched", "grouped", "moe",
                                               "quantize", "relayout", "route",   "sum",     "layer"};
const char *const alignment_names[ALIGN_COUNT] = {"any", "dense", "padded", "odd", "far"};

static const char usage[] =
    "usage: harness [OPTION...]\n"
    "Runs seeded random cases on every kernel of a device, and checks them against the C back end.\n"
    "  --device D      auto (the default), cpu, cuda[:N], hsa[:N] or hip[:N]\n"
    "  --kernel TEXT   the kernel of that name, or else those whose names hold TEXT; 'default' is the chooser\n"
    "  --op A,B        of gemm, gated, batched, grouped, moe, quantize, relayout, route, sum, layer\n"
    "                  (default: all, or the first five with --kernel, which also takes layer alone)\n"
    "  --cases N       for each kernel, and for each operation under the chooser (default 5)\n"
    "  --seed S        (default 1)\n"
    "  --max-work W    about the most multiply-adds in a case (default 4e6)\n"
    "  --shape M,N,K   in place of random sizes\n"
    "  --experts E,T   a layer's experts, and how many each token takes\n"
    "  --align A       any (the default) of dense, padded and odd; or far, with strides past 4 GiB\n"
    "  --repeat R      run each case R times, and require identical bits\n"
    "  --invariant     give every case FP4_BATCH_INVARIANT\n"
    "  --busy          beside products on another stream (CUDA)\n"
    "  --sms N         in a green context of N SMs (CUDA)\n"
    "  --shard I/N     take every Nth kernel, from the Ith (counting from 0)\n"
    "  --case X        only the case that a failure's report names\n"
    "  --verbose       print each case before it runs\n"
    "  --list          print the kernels' names\n";

static int find_name(const char *option, const char *text, size_t length, const char *const *names, int count) {
  for (int i = 0; i < count; i++)
    if (strlen(names[i]) == length && strncmp(names[i], text, length) == 0)
      return i;
  die("harness: %s has no value '%.*s'\n%s", option, (int)length, text, usage);
}

static unsigned parse_operations(const char *text) {
  unsigned ops = 0;
  do {
    size_t length = strcspn(text, ",");
    ops |= 1U << find_name("--op", text, length, operation_names, OP_COUNT);
    text += length;
  } while (*text++);
  return ops;
}

/* Reads a number, which `ending` must follow, and moves past both. */
static int64_t take_number(const char *option, const char **text, char ending, double least, double most) {
  char *end;
  double value = strtod(*text, &end);
  if (end == *text || *end != ending || !(value >= least && value <= most))
    die("harness: %s needs a number from %.0f to %.0f at '%s'\n%s", option, least, most, *text, usage);
  *text = end + 1;
  return (int64_t)value;
}

static uint64_t parse_seed(const char *option, const char *text) {
  char *end;
  uint64_t seed = strtoull(text, &end, 0);
  if (end == text || *end)
    die("harness: %s needs a whole number, not '%s'", option, text);
  return seed;
}

static bool parse_limit(case_limits *limits, const char *option, const char *value) {
  if (strcmp(option, "--max-work") == 0) {
    limits->max_work = take_number(option, &value, '\0', 1, 1e13);
  } else if (strcmp(option, "--repeat") == 0) {
    limits->repeat = (int)take_number(option, &value, '\0', 1, 1e9);
  } else if (strcmp(option, "--align") == 0) {
    limits->align = (alignment)find_name(option, value, strlen(value), alignment_names, ALIGN_COUNT);
  } else if (strcmp(option, "--experts") == 0) {
    limits->experts = take_number(option, &value, ',', 1, FP4_MAX_EXPERTS);
    limits->top_k = take_number(option, &value, '\0', 1, (double)limits->experts);
  } else if (strcmp(option, "--shape") == 0) {
    for (int i = 0; i < 3; i++)
      limits->shape[i] = take_number(option, &value, i < 2 ? ',' : '\0', 1, INT32_MAX);
    if (limits->shape[2] % 16)
      die("harness: --shape needs a K that is a multiple of 16");
  } else {
    return false;
  }
  return true;
}

static void parse_value(options *chosen, const char *option, const char *value) {
  if (strcmp(option, "--device") == 0) {
    chosen->device = value;
  } else if (strcmp(option, "--kernel") == 0) {
    chosen->kernel = value;
  } else if (strcmp(option, "--op") == 0) {
    chosen->ops = parse_operations(value);
  } else if (strcmp(option, "--cases") == 0) {
    chosen->cases = (int)take_number(option, &value, '\0', 1, 1e9);
  } else if (strcmp(option, "--sms") == 0) {
    chosen->sm_count = (int)take_number(option, &value, '\0', 1, 1e3);
  } else if (strcmp(option, "--seed") == 0) {
    chosen->seed = parse_seed(option, value);
  } else if (strcmp(option, "--case") == 0) {
    chosen->one_case = true;
    chosen->case_seed = parse_seed(option, value);
  } else if (strcmp(option, "--shard") == 0) {
    chosen->shard = (int)take_number(option, &value, '/', 0, 1e6);
    chosen->shard_count = (int)take_number(option, &value, '\0', chosen->shard + 1, 1e6);
  } else if (!parse_limit(&chosen->limits, option, value)) {
    die("harness: unknown option '%s'\n%s", option, usage);
  }
}

options parse_options(int count, char **arguments) {
  options chosen = {
      .device = "auto", .seed = 1, .cases = 5, .shard_count = 1, .limits = {.max_work = 4000000, .repeat = 1}};
  for (int i = 1; i < count; i++) {
    const char *option = arguments[i];
    if (strcmp(option, "--help") == 0) {
      fputs(usage, stdout);
      exit(EXIT_SUCCESS);
    }
    if (strcmp(option, "--verbose") == 0)
      chosen.verbose = true;
    else if (strcmp(option, "--invariant") == 0)
      chosen.limits.invariant = true;
    else if (strcmp(option, "--busy") == 0)
      chosen.busy = true;
    else if (strcmp(option, "--list") == 0)
      chosen.list = true;
    else
      parse_value(&chosen, option, i + 1 < count ? arguments[++i] : "");
  }
  if (!chosen.ops)
    chosen.ops = (1U << (chosen.kernel ? PRODUCT_OP_COUNT : OP_COUNT)) - 1;
  return chosen;
}
