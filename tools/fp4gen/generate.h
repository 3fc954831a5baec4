/* The two things that fp4gen does with a sequence. */
#ifndef FP4GEN_GENERATE_H
#define FP4GEN_GENERATE_H

#include "sequence.h"

/* Prints up to `steps` ids, a line each, of which the first is picked already. A stop id is the last. */
void generate(sequence *run, int32_t steps);

#define BENCH_CAPACITY 2048
/* `started` is when the program did. */
void bench(sequence *run, double started);

#endif
