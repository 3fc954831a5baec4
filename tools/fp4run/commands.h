/* The command line, and the commands that it selects. Each returns the exit status. */
#ifndef FP4RUN_COMMANDS_H
#define FP4RUN_COMMANDS_H

#include "support.h"
#include "tools/checkpoint/fp4_checkpoint.h"

#define MOST_ROUNDS 99

typedef struct options {
  char **arguments; /* those after the command that are no options */
  int argument_count;
  fp4_device_desc device;
  fp4_checkpoint_desc model;
  const char *output, *layout, *kernel;
  int64_t tokens, rounds;
  bool fp4_activations, json, all_kernels, all_layers, once, quick, no_overlap;
} options;

int smoke_command(const options *given);
int info_command(const options *given);
int run_command(const options *given);
int bench_command(const options *given);
int inspect_command(const options *given);
int check_command(const options *given);
int dequantize_command(const options *given);

#endif
