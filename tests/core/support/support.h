/* What the test programs share. */
#ifndef FP4_TESTS_SUPPORT_H
#define FP4_TESTS_SUPPORT_H

#include "fp4.h"

#include <stdbool.h>

#define EXIT_SKIPPED 77
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Ends the program unless a library call succeeds. The call passes `&error`, which this declares. */
#define MUST(call)                                                                                                     \
  do {                                                                                                                 \
    fp4_error error = {0};                                                                                             \
    if ((call) != FP4_OK)                                                                                              \
      die("%s:%d: %s", __FILE__, __LINE__, error.message);                                                             \
  } while (0)

/* Reports a failure, and goes on. */
#define EXPECT(holds) expect_at(holds, __FILE__, __LINE__, "%s", #holds)
#define EXPECT_THAT(holds, ...) expect_at(holds, __FILE__, __LINE__, __VA_ARGS__)
bool expect_at(bool holds, const char *file, int line, const char *format, ...) __attribute__((format(printf, 4, 5)));
/* Prints the tally, and gives the exit status. */
int finish_expectations(void);

/* Zeroed, aligned to 256 bytes, and freed with free. */
void *allocate(size_t bytes);

/* `name` is auto, cpu, cuda[:N], hsa[:N] or hip[:N]. */
fp4_device *open_device(const char *name);
void close_device(fp4_device *device);
void *allocate_on(fp4_device *device, size_t bytes);

static inline int64_t least_of(int64_t one, int64_t other) {
  return one < other ? one : other;
}

static inline int64_t most_of(int64_t one, int64_t other) {
  return one > other ? one : other;
}

static inline int64_t clamp_to(int64_t value, int64_t least, int64_t most) {
  return least_of(most_of(value, least), most);
}

#endif
