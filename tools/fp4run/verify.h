/* Holds what a device computed against the C back end, on evenly spread rows and columns or on all. */
#ifndef FP4RUN_VERIFY_H
#define FP4RUN_VERIFY_H

#include "gather.h"

#define EVERY INT64_MAX

typedef struct verifier {
  device *on, *cpu;
  int64_t parts, rows, columns; /* the most to look at: groups, experts or batch entries, and in each of them */
} verifier;

typedef struct verdict {
  int64_t checked, wrong;
  char first[200]; /* describes the first wrong value */
} verdict;

verifier verifier_open(device *on, int64_t parts, int64_t rows, int64_t columns);
void verifier_close(verifier *with);

/* Before the call: marks the output rows that will be looked at as unwritten. An MoE's routing must be in place. */
void poison_product(const verifier *with, const product *call);
void poison_sum(const verifier *with, const fp4_moe_sum_desc *sum);

/* After it: these add to the verdict. Inputs are read back from the device. */
void verify_product(const verifier *with, const product *call, verdict *result);
void verify_route(const verifier *with, const fp4_moe_route_desc *route, verdict *result);
void verify_sum(const verifier *with, const fp4_moe_sum_desc *sum, verdict *result);
/* `router` is NULL for a dense layer. */
void verify_layer(const verifier *with, const fp4_layer_desc *layer, const fp4_router *router, verdict *result);
void verify_bytes(const verifier *with, const char *name, const void *on_device, const void *wanted, size_t size,
                  verdict *result);

/* For the verify files. The first and last of `length` are always in a sample; free its `at`. */
sample spread_sample(int64_t length, int64_t most);
void poison(device *on, const void *memory, size_t bytes);
void count_wrong(verdict *result, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
