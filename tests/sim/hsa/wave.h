/* The state of a running workgroup and its waves.
 *
 * A memory instruction takes effect when it is issued, and stays in its wave's queue until an s_waitcnt covers it.
 * Whatever depends on it before then is a fault, so the latest possible completion is always the one tried. */
#ifndef SIM_HSA_WAVE_H
#define SIM_HSA_WAVE_H

#include "kernel.h"

#define MAX_WAVES 16
#define MAX_LDS_BYTES (160 * 1024)
#define MAX_PENDING 256

/* VECTOR_MEMORY is vmcnt; the other two share lgkmcnt. */
typedef enum counter { VECTOR_MEMORY, LDS, SCALAR_MEMORY, COUNTER_COUNT } counter;

typedef struct pending_access {
  const instruction *in;
  uint32_t time;
} pending_access;

typedef struct pending_queue {
  pending_access entries[MAX_PENDING];
  uint32_t issued, retired;
} pending_queue;

typedef enum wave_state { RUNNING, AT_BARRIER, ENDED } wave_state;

struct wave {
  _Alignas(64) uint32_t vector[REGISTER_COUNT - V0][LANES];
  uint32_t scalar[SCALAR_COUNT];
  uint64_t written[REGISTER_COUNT]; /* the lanes of each register that hold a value */
  uint16_t loading[REGISTER_COUNT]; /* how many unfinished loads target it */
  uint8_t loader[REGISTER_COUNT];   /* and their counter */
  bool scc, scc_written;

  struct workgroup *group;
  int index;
  wave_state state;
  const instruction *now, *next;
  uint64_t steps;
  pending_queue pending[COUNTER_COUNT];
  uint32_t published[COUNTER_COUNT]; /* its accesses before this time had finished at the last barrier */
};

typedef struct workgroup {
  const kernel *kernel;
  uint32_t id[3];
  uint32_t lds_bytes;
  uint32_t time; /* counts memory instructions */
  int wave_count;
  wave waves[MAX_WAVES];
} workgroup;

extern const wave *running_wave;

/* Runs until a barrier or the end. */
void run_wave(wave *self);

/* Queues the running memory instruction, and returns its time. */
uint32_t issue(wave *self, counter kind);
void retire(wave *self, counter kind, uint32_t left_pending);
/* The wave's accesses of this kind before the time returned have finished. */
uint32_t finished_before(const wave *self, counter kind);

void require_written(const wave *self, int reg, uint64_t lanes);
uint64_t read_scalar(const wave *self, const operand *source);
void write_scalar(wave *self, const operand *destination, uint64_t value);
void write_lanes(wave *self, int reg, const uint32_t *values, uint64_t lanes);

static inline uint64_t exec_of(const wave *self) {
  return self->scalar[EXEC] | (uint64_t)self->scalar[EXEC + 1] << 32;
}

static inline uint32_t *lanes_of(wave *self, int reg) {
  return self->vector[reg - V0];
}

/* One lane's bytes of a memory instruction, to and from its registers. */
void gather_data(wave *self, const operand *data, int lane, uint8_t *bytes);
void scatter_data(wave *self, int reg, int lane, const uint8_t *bytes);

/* banks.c: the cycles that an LDS access of `size` bytes at each lane's address loses. */
uint32_t count_bank_conflicts(const uint32_t *addresses, uint64_t lanes, uint32_t size, bool reads);

/* lds.c */
void clear_lds(const workgroup *group);
void load_into_lds(wave *self, uint32_t time, uint32_t address, const uint8_t *bytes, uint32_t size);

/* What a vector operation's function sees: each operand's low words for all lanes, then its high words. */
struct alu {
  const uint32_t *a, *b, *c, *d;
  _Alignas(64) uint32_t result[2 * LANES];
  uint64_t carry;
  uint64_t unconfirmed; /* lanes whose inputs the ISA guide gives no result for */
  const instruction *in;
  bool ieee_mode;
};

executor execute_vector;

#endif
