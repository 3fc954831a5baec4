/* The stand-in driver's binary interface and shared state. Work runs as it is submitted, under one lock. */
#ifndef SIM_DRIVER_H
#define SIM_DRIVER_H

#include "../machine/global.h"
#include "../machine/machine.h"

typedef enum result {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_PTX = 218,
  INVALID_HANDLE = 400,
  ILLEGAL_STATE = 401,
  NOT_FOUND = 500,
  LAUNCH_OUT_OF_RESOURCES = 701,
  LAUNCH_FAILED = 719,
  COOPERATIVE_LAUNCH_TOO_LARGE = 720,
  NOT_SUPPORTED = 801,
  STREAM_CAPTURE_UNSUPPORTED = 900,
  STREAM_CAPTURE_INVALIDATED = 901,
  INVALID_CLUSTER_SIZE = 912,
} result;

enum { SHARED_WITHOUT_OPT_IN = 48 * 1024, PORTABLE_CLUSTER = 8 };

typedef struct context {
  int device;
  int references;
  bool primary;
  result failure; /* sticky, as a real fault is */
  /* Of a green context: the primary one whose modules and streams it shares, its SMs, and how many of them lie
   * together. */
  struct context *parent;
  int sm_count, coscheduled;
} context;

static inline const context *whole_of(const context *c) {
  return c->parent ? c->parent : c;
}

/* What a stream does, or a graph remembers. */
typedef struct work {
  struct work *next;
  result (*run)(const struct work *item);
  launch launch;
  uint64_t to;
  uint64_t from;
  void *host;
  uint64_t bytes;
  uint32_t pattern;
  uint32_t pattern_bytes;
} work;

typedef struct stream {
  context *owner;
  bool capturing;
  bool invalidated;
  work *captured;
  work **captured_end;
} stream;

/* The entry points are declared by their definitions: callers find them with dlsym. */
#define EXPORT(name, parameters)                                                                                       \
  __attribute__((visibility("default"))) result name parameters;                                                       \
  result name parameters

bool lock_driver(void);
void unlock_driver(const bool *held);
#define LOCK_DRIVER __attribute__((cleanup(unlock_driver), unused)) const bool driver_locked = lock_driver()

/* Prints why a call is refused, since the real driver's bare code would leave one guessing. */
result refuse(result code, const char *format, ...) __attribute__((format(printf, 2, 3)));

result cuDevicePrimaryCtxRetain(context **out, int device);
result cuDevicePrimaryCtxRelease_v2(int device);
context *current_context(void);
const context *context_of(const stream *s); /* in which its work runs */
result check_context(void);                 /* that one is current, and has not faulted */
result check_not_capturing(void);           /* for calls that a capture on this thread forbids */
result submit(stream *s, const work *item);
context *owner_of(const kernel *function);

typedef struct cubin {
  const uint8_t *bytes;
  size_t size;
  int target;
  int oldest_driver; /* that is promised to load its assembler's output */
} cubin;

/* Its cubin; the image itself if it is no fat binary; or NULL if it is one of another kind. */
const void *unpack_fat_binary(arena *storage, const void *image);
bool read_cubin(const void *image, cubin *out);
/* Fills in the kernel's registers and static shared memory. False if it is not there. */
bool read_resources(const cubin *image, kernel *k);

static inline int shared_per_block(void) {
  return settings.gpu.shared_per_sm - RESERVED_SHARED;
}

#endif
