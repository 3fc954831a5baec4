/* Work for tests of the loader: a chain in which each dispatch needs the two before it and has arguments of its own.
 * x[i + 2] = 2 x[i + 1] - x[i], so x[i] = i. */
#ifndef SIM_HSA_TESTS_CHAIN_H
#define SIM_HSA_TESTS_CHAIN_H

#include "driver.h"

#define LONG_CHAIN 1500 /* longer than the ring and the library's queue */

typedef struct chain {
  int length;
  void *stream;
  float *values;
} chain;

/* Opens `device`, and gives it the chains' constants. */
void open_device(fp4_device_desc desc, replacement *replacements);
void *to_device(const void *bytes, size_t size, size_t room);

chain make_chain(int length, void *stream);
fp4_status enqueue_chain(void *user, fp4_error *failure);
/* Also frees it. */
void check_chain(const chain *it);
void *run_chain(void *stream);

#endif
