/* fp4run: tries, times and checks libfp4. docs/fp4run.md is the manual. */
#define _POSIX_C_SOURCE 200809L
#include "commands.h"
#include "device.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "usage: fp4run [COMMAND] [--device auto|cpu|cuda[:N]|hsa[:N]|hip[:N]]\n"
    "\n"
    "  (no command)          run every operation against the C back end\n"
    "  info                  describe the device and list its kernels\n"
    "  run CASE -o OUT       compute one case, from safetensors to safetensors\n"
    "  bench [CASE...]       time suites or shapes, and check what was timed\n"
    "  inspect PATH          list the FP4 layers of a safetensors file, model folder or GGUF file\n"
    "  check PATH [LAYER]    run those layers against the C back end, and time them\n"
    "  dequantize PATH [LAYER] -o OUT\n"
    "                        write those layers to a safetensors file as float32\n"
    "  --help, --version\n"
    "\n"
    "  --json                info, bench, inspect, check: print JSON\n"
    "  --tokens M            inspect, check: rows of activations (default 1)\n"
    "  --activations TYPE    inspect, check: bf16 (the default), or fp4 to quantise them in the call\n"
    "  --quick               bench, check: time two calls once, for simulators\n"
    "  --scales ORDER        inspect, check, dequantize: linear or tiled, where the files leave it open\n"
    "  --nibbles FIRST       the same for the nibble that holds a byte's first value: low or high\n"
    "  --all                 inspect, dequantize: take the wider layers too\n"
    "  --allow-faults        dequantize: write layers that have bad scales or unexplained tensors\n"
    "\n"
    "A bench CASE is a suite (dual, gemm, grouped, mxq, decode, moe, wide, sweep) or M,N,K; M1+M2,N,K is grouped.\n"
    "Words may follow either, after commas:\n"
    "  nvfp4|mxfp4  b=bf16|f16|fp8|mxfp8  a=fp4|f16|bf16|f32|fp8|mxfp8\n"
    "  quantize=nvfp4|floor|even|ceil  out=f16|bf16|f32  layout=LAYOUT\n"
    "  gated[=silu|gelu_tanh|gpt-oss]  bias  batch=L  experts=E  top=K  uneven\n"
    "  norm  addend  rows  derived  invariant  precision=8  layer  routing=choices|logits|router  relu2  steps\n"
    "\n"
    "  --layout LAYOUT       linear (the default), tiled or aiter\n"
    "  --kernel TEXT         time each kernel whose name holds TEXT\n"
    "  --all-kernels         time every kernel that accepts the case; * marks the library's choice\n"
    "  --rounds N            time those kernels N times in turn; give each one's median and spread\n"
    "  --no-overlap          leave out the figure with FP4_CONSTANT_WEIGHTS\n"
    "  --once                make one plain call and check it, for profilers\n"
    "\n"
    "  fp4run bench dual decode,mxfp4 16,4096,4096,a=bf16,gated\n"
    "\n"
    "Exit status: 0 on success; 1 on a failure, a mismatch or a faulty layer; 2 on a wrong command line.\n";

static const word activation_words[] = {{"bf16", false}, {"fp4", true}, {NULL, 0}};
static const word scale_words[] = {{"linear", FP4_SCALES_LINEAR}, {"tiled", FP4_SCALES_TILED}, {NULL, 0}};
static const word nibble_words[] = {{"low", FP4_LOW_NIBBLE_FIRST}, {"high", FP4_HIGH_NIBBLE_FIRST}, {NULL, 0}};

typedef struct command {
  const char *name;
  int (*run)(const options *given);
  int least_arguments, most_arguments;
  const char *needs;   /* its first argument */
  const char *options; /* beside --device; each between spaces */
} command;

static const command commands[] = {
    {"", smoke_command, 0, 0, "", ""},
    {"info", info_command, 0, 0, "", " --json "},
    {"run", run_command, 1, 1, "a case file", " -o --output "},
    {"bench", bench_command, 0, INT_MAX, "",
     " --json --layout --kernel --all-kernels --rounds --no-overlap --once --quick "},
    {"inspect", inspect_command, 1, 1, "a file or a model folder",
     " --json --tokens --activations --scales --nibbles --all "},
    {"check", check_command, 1, 2, "a file or a model folder",
     " --json --tokens --activations --quick --scales --nibbles "},
    {"dequantize", dequantize_command, 1, 2, "a file or a model folder",
     " -o --output --scales --nibbles --all --allow-faults "},
};

typedef struct option {
  const char *name;
  bool *flag;         /* one of */
  const char **value; /* these two is set */
  bool seen;
} option;

/* Reads the option at **words, and its value, which follows '=' or is the next word. */
static void read_option(option *known, char ***words) {
  const char *text = **words;
  size_t length = strcspn(text, "=");
  while (known->name && (strlen(known->name) != length || strncmp(known->name, text, length) != 0))
    known++;
  if (!known->name)
    die_of_usage("unknown option '%.100s'", text);
  known->seen = true;
  if (known->flag && text[length])
    die_of_usage("%s takes no value", known->name);
  if (known->flag) {
    *known->flag = true;
    return;
  }
  *known->value = text[length] ? text + length + 1 : *++*words;
  if (!*known->value || !**known->value)
    die_of_usage("%s needs a value", known->name);
}

/* Moves the words that are no options to the front. */
static void read_words(option *known, char **words, options *given) {
  given->arguments = words;
  bool options_ended = false;
  for (; *words; words++) {
    if (options_ended || **words != '-')
      given->arguments[given->argument_count++] = *words;
    else if (strcmp(*words, "--") == 0)
      options_ended = true;
    else
      read_option(known, &words);
  }
}

static const command *take_command(options *given) {
  if (given->argument_count == 0)
    return &commands[0];
  const char *name = *given->arguments++;
  given->argument_count--;
  for (size_t i = 1; i < COUNT(commands); i++)
    if (strcmp(commands[i].name, name) == 0)
      return &commands[i];
  die_of_usage("unknown command '%.100s'; the commands are info, run, bench, inspect, check and dequantize", name);
}

static void check_usage(const command *chosen, const option *known, const options *given) {
  const char *name = *chosen->name ? chosen->name : "the smoke test";
  for (; known->name; known++) {
    char spaced[32];
    snprintf(spaced, sizeof spaced, " %s ", known->name);
    if (known->seen && strcmp(known->name, "--device") != 0 && !strstr(chosen->options, spaced))
      die_of_usage("%s does not take %s", name, known->name);
  }
  if (given->argument_count < chosen->least_arguments)
    die_of_usage("%s needs %s", name, chosen->needs);
  if (given->argument_count > chosen->most_arguments)
    die_of_usage("%s does not expect '%.100s'", name, given->arguments[chosen->most_arguments]);
}

static int dispatch(char **words) {
  options given = {0};
  bool wants_help = false;
  bool wants_version = false;
  const char *device_name = "auto";
  const char *tokens = "1";
  const char *rounds = "1";
  const char *activations = "bf16";
  const char *scales = NULL;
  const char *nibbles = NULL;
  bool allow_faults = false;
  option known[] = {{"--help", .flag = &wants_help},
                    {"-h", .flag = &wants_help},
                    {"--version", .flag = &wants_version},
                    {"--device", .value = &device_name},
                    {"--output", .value = &given.output},
                    {"-o", .value = &given.output},
                    {"--json", .flag = &given.json},
                    {"--tokens", .value = &tokens},
                    {"--activations", .value = &activations},
                    {"--layout", .value = &given.layout},
                    {"--kernel", .value = &given.kernel},
                    {"--all-kernels", .flag = &given.all_kernels},
                    {"--rounds", .value = &rounds},
                    {"--no-overlap", .flag = &given.no_overlap},
                    {"--once", .flag = &given.once},
                    {"--quick", .flag = &given.quick},
                    {"--scales", .value = &scales},
                    {"--nibbles", .value = &nibbles},
                    {"--all", .flag = &given.all_layers},
                    {"--allow-faults", .flag = &allow_faults},
                    {0}};
  read_words(known, words, &given);
  if (wants_help)
    return fputs(help, stdout) < 0;
  if (wants_version)
    return printf("fp4run %s\n", fp4_version()) < 0;
  const command *chosen = take_command(&given);
  check_usage(chosen, known, &given);
  given.device = device_named(device_name);
  given.tokens = whole_number(tokens, 1, 1 << 20, "--tokens");
  given.rounds = whole_number(rounds, 1, MOST_ROUNDS, "--rounds");
  given.fp4_activations = word_value(activation_words, activations, "type of activations", die_of_usage);
  given.model.scales = scales ? word_value(scale_words, scales, "order of scales", die_of_usage) : 0;
  given.model.nibbles = nibbles ? word_value(nibble_words, nibbles, "first nibble", die_of_usage) : 0;
  given.model.flags = allow_faults ? FP4_CHECKPOINT_ALLOW_FAULTS : 0;
  return chosen->run(&given);
}

int main(int argc, char **argv) {
  signal(SIGXFSZ, SIG_IGN);         /* a file size limit is then an error that we can report */
  setvbuf(stdout, NULL, _IOLBF, 0); /* what was found stays on record if a kernel then hangs */
  int status = dispatch(argv + (argc > 0));
  if (fflush(stdout) != 0 || ferror(stdout))
    die("cannot write to standard output: %s", strerror(errno));
  return status;
}
