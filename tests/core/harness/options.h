/* The harness's command line. */
#ifndef FP4_HARNESS_OPTIONS_H
#define FP4_HARNESS_OPTIONS_H

#include "harness.h"

typedef struct options {
  const char *device;
  const char *kernel; /* NULL for all */
  unsigned ops;       /* a bit for each operation */
  uint64_t seed;
  bool one_case;
  uint64_t case_seed;
  int cases;
  int shard, shard_count;
  int sm_count; /* 0 for all */
  bool busy, verbose, list;
  case_limits limits;
} options;

extern const char *const operation_names[OP_COUNT];
extern const char *const alignment_names[ALIGN_COUNT];

options parse_options(int count, char **arguments);

#endif
