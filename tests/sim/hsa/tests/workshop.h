/* Kernels that a test writes, builds with LLVM and then runs; and running something that must fault. */
#ifndef SIM_HSA_TESTS_WORKSHOP_H
#define SIM_HSA_TESTS_WORKSHOP_H

#include "host.h"

#include <stdio.h>

typedef struct source_file {
  FILE *text;
  char path[512];
} source_file;

/* `name` ends in .s or .ll. */
source_file begin_source(const char *name);
/* Returns the code object's path, or ends the test as skipped. */
const char *build_source(source_file *source);

/* One kernel in assembly, whose pieces end with NULL; a semicolon separates instructions. It starts with the kernarg
 * pointer in s[0:1] and its workgroup in s2. `directives` add to the descriptor, and replace the usual register counts.
 */
void write_kernel(FILE *text, int number, const char *directives, const char *const *pieces);

hsa_kernel_dispatch_packet_t numbered_packet(const host *gpu, int number, uint32_t groups, uint32_t threads,
                                             const void *arguments, size_t size);
void run_numbered(const host *gpu, int number, uint32_t groups, uint32_t threads, const void *arguments, size_t size);

/* Runs `action` in a child process, and returns its exit status and the start of its standard error. */
typedef struct outcome {
  int status;
  char message[512];
} outcome;

outcome run_apart(void (*action)(const void *), const void *argument);
/* Prints and returns whether the simulator stopped it with a message that contains `expected`. */
bool was_caught(const outcome *result, const char *expected);

#endif
