/* The CUDA driver as a test's own code reaches it, and green contexts: parts of GPU 0 with a few of its SMs. */
#ifndef FP4_TESTS_GREEN_H
#define FP4_TESTS_GREEN_H

enum { IGNORE_COSCHEDULING = 1, NON_BLOCKING = 1 };

/* Skips the test where the driver has no such function. */
void *find_in_cuda(const char *name);
void check_cuda(int result, const char *name);
#define CUDA(name, parameters, ...) check_cuda(((int(*) parameters)find_in_cuda(#name))(__VA_ARGS__), #name)

typedef struct partition {
  void *green, *context, *stream;
  unsigned sm_count;
} partition;

partition make_partition(unsigned sm_count, unsigned flags);

#endif
