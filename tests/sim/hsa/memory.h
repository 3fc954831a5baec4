/* The memory that the GPU can reach: who may touch each byte, whether it was written, and by whom. */
#ifndef SIM_HSA_MEMORY_H
#define SIM_HSA_MEMORY_H

#include "sim.h"

typedef enum memory_kind {
  DEVICE_MEMORY,  /* its addresses fault on the host */
  HOST_MEMORY,    /* the GPU needs hsa_amd_agents_allow_access */
  KERNARG_MEMORY, /* likewise; or device memory that the CPU was allowed to reach */
  CODE_MEMORY
} memory_kind;

/* NULL where the host has no room. */
void *map_memory(memory_kind kind, size_t size);
bool unmap_memory(void *base);
bool allow_gpu_access(const void *base);
bool allow_cpu_access(const void *base);
/* hsa_memory_copy: either side may be mapped memory, or any other memory of the host's. */
void copy_memory(void *to, const void *from, size_t size);

/* Fences of system scope. A kernel may read what a copy wrote only after an acquire, and a copy what a kernel wrote
 * only after a release. */
void acquire_from_system(void);
void release_to_system(void);

/* The runtime's part in an access to no memory. It returns only if that ends the process. */
void raise_exception(uint64_t address);

/* A dispatch's kernel arguments, as they were when its doorbell rang. */
typedef struct argument_block {
  uint64_t address;
  size_t size;
  uint8_t *copy;
} argument_block;

argument_block copy_arguments(const void *address, size_t size);

/* Time passes in epochs: a new one starts with each workgroup and at each of its barriers. */
uint32_t next_epoch(void);
/* Writes from epoch `unordered_since` on may still be under way when this dispatch runs. */
void begin_dispatch(const argument_block *arguments, uint32_t unordered_since);
void begin_workgroup(void);

enum { SCALAR_CACHE = -1 }; /* in place of a wave: it sees no store of the running dispatch */
const uint8_t *load_bytes(int wave_index, uint64_t address, size_t size);
void store_bytes(int wave_index, uint64_t address, const uint8_t *bytes, size_t size);
void raise_word(int wave_index, uint64_t address, uint32_t value); /* an atomic maximum */

#endif
