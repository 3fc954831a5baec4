/* Device memory. Its addresses are not the host's, and each byte has a state that kernels' accesses are held to. */
#ifndef SIM_GLOBAL_H
#define SIM_GLOBAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum byte_state {
  WRITTEN = 1,
  READ_NOW = 2, /* by the kernel that is running */
  WRITTEN_NOW = 4,
  READ_BEFORE = 8, /* by a kernel that it may overlap */
  WRITTEN_BEFORE = 16,
};

enum { PAGE_BYTES = 4096 };

typedef struct allocation {
  struct allocation *next;
  uint64_t address;
  uint64_t size;
  uint8_t *bytes;
  uint8_t *states;
  uint8_t *touched_pages; /* those with states other than WRITTEN */
  bool touched;
} allocation;

allocation *allocate_global(uint64_t size); /* or NULL */
void free_global(allocation *memory);
uint64_t global_bytes_in_use(void);

allocation *allocation_near(uint64_t address);                /* the one that an address was probably meant for */
allocation *find_allocation(uint64_t address, uint64_t size); /* the one that holds the whole range, or NULL */

/* Between two pieces of work: `overlapped` if the next may start while the last runs, and `chained` if the last one's
 * own predecessors may still be running too. */
void age_global_states(bool overlapped, bool chained);

#endif
