/* The command line. */
#ifndef FP4GEN_OPTIONS_H
#define FP4GEN_OPTIONS_H

#include "kernels.h"
#include "machine.h"

typedef struct options {
  const char *model, *logits;
  token *prompt;
  int32_t prompt_count;
  int32_t steps, batch; /* -1 where not given */
  fp4_type quantize;
  uint32_t flags; /* for the prompt's calls */
  fp4_device_desc device;
  bool is_random, benches;
} options;

options read_options(int argc, char **argv);

#endif
