/* Vector operands as bytes in memory, and the operations of atomics. */
#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include "../machine/access.h"

enum { WIDEST_ACCESS = 32 };

/* A lane's elements of `source`, in the instruction's type. Returns their size. */
uint32_t gather_elements(const warp *w, const instruction *in, const operand *source, uint32_t lane, uint8_t *bytes);

/* What an atom or red leaves in memory. */
uint64_t reduce(const instruction *in, uint64_t old, uint64_t value);

#endif
