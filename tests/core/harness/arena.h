/* The buffers of one case. Each is an allocation of its own, so that a simulator or memcheck sees any overrun.
 *
 * A case is drawn with stand-in addresses, which have the real ones' alignment and cost nothing: most cases drawn for
 * a specialised kernel are declined by its plan. arena_create then makes the buffers, and `locate` translates. */
#ifndef FP4_HARNESS_ARENA_H
#define FP4_HARNESS_ARENA_H

#include "api/layouts.h"
#include "tests/core/support/support.h"

#define MAX_BUFFERS 4096
#define GUARD_SIZE 1024
#define FAULT_SIZE 400

typedef enum buffer_role { ROLE_INPUT, ROLE_OUTPUT, ROLE_SCRATCH } buffer_role;

typedef enum memory_side {
  SIDE_EXPECTED, /* on the host: what was uploaded, then what the device should hold */
  SIDE_DEVICE,
  SIDE_RESULT, /* on the host: what the device held after the call */
  SIDE_COUNT
} memory_side;

typedef struct buffer {
  const char *name;
  buffer_role role;
  uint8_t poison; /* every byte that the case does not set */
  size_t before, size, after;
  uint8_t *memory[SIDE_COUNT];
  /* Of a buffer that is spread out on the device: pieces lie `piece` apart on the host, and `far_step` apart there. */
  size_t piece, far_step;
} buffer;

typedef struct arena {
  fp4_device *device;
  int count;
  buffer buffers[MAX_BUFFERS];
} arena;

/* Gives the stand-in address of `size` bytes that start `skew` past a multiple of 256. What is written has guard bands;
 * an input ends where its allocation does. */
uint8_t *arena_add(arena *memory, const char *name, buffer_role role, int64_t size, int64_t skew, uint8_t poison);
/* Spreads the last buffer added past 4 GiB on the device, and gives the stride for its descriptor. Its views get
 * `piece` back in that stride's place on the host. */
int64_t arena_spread(arena *memory, int64_t piece, int64_t pieces);
int arena_spread_count(const arena *memory);
void *locate(const arena *memory, const void *stand_in, memory_side side);
fp4_matrix locate_matrix(const arena *memory, const fp4_matrix *matrix, memory_side side);
/* The same, with its defaults filled in. */
fp4_matrix locate_completed(const arena *memory, const fp4_matrix *matrix, int64_t rows, int64_t columns,
                            memory_side side);

void arena_create(arena *memory);
void arena_upload(const arena *memory);
void arena_download(const arena *memory);
/* Whether the result equals what is expected, scratch aside; if not, `fault` says where. */
bool arena_matches(const arena *memory, char *fault);
/* Poisons the device's outputs again, and leaves the scratch as the last call left it. */
void arena_reset_outputs(const arena *memory);
bool arena_outputs_repeat(const arena *memory, char *fault);
void arena_destroy(arena *memory);

#endif
