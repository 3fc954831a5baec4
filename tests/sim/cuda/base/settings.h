/* The simulated GPU, and the options that the environment gives. */
#ifndef SIM_SETTINGS_H
#define SIM_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Checks that FP4_SIM_WAIVE turns off, for code that others wrote. */
typedef enum waiver {
  WAIVE_UNWRITTEN = 1,
  WAIVE_PROXY_FENCE = 2,
  WAIVE_TENSOR_FENCE = 4,
  WAIVE_MMA_THEN_COPY = 8,
  WAIVE_TENSOR_BASE = 16,
  WAIVE_RACES = 32,
  WAIVE_WAITS = 64,
} waiver;

typedef struct gpu_model {
  int capability;
  const char *name;
  int sm_count;
  int shared_per_sm;
  int threads_per_sm;
  int blocks_per_sm;
  int l2_bytes;
  int memory_gib;
  bool integrated;
} gpu_model;

typedef struct sim_settings {
  gpu_model gpu;
  int device_count;
  int mps_sm_count; /* 0 without MPS */
  int driver_version;
  int failing_attribute;
  uint64_t seed;
  unsigned waived;
  bool trace;
  const char *cubin_path;
} sim_settings;

/* What the system keeps of each block's shared memory. */
enum { RESERVED_SHARED = 1024 };

extern sim_settings settings;

/* False, after a message, if a variable is malformed. */
bool read_settings(void);

static inline bool waived(waiver check) {
  return settings.waived & check;
}

static inline uint64_t round_up(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

static inline uint64_t scramble(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9U;
  value = (value ^ value >> 27) * 0x94d049bb133111ebU;
  return value ^ value >> 31;
}

static inline uint32_t random_below(uint64_t *state, uint32_t limit) {
  *state += 0x9e3779b97f4a7c15U;
  return (uint32_t)((scramble(*state) >> 32) * limit >> 32);
}

#endif
