/* A code object, and the kernels in it. */
#ifndef SIM_HSA_KERNEL_H
#define SIM_HSA_KERNEL_H

#include "instruction.h"

/* The 64 bytes that the symbol NAME.kd points at. */
typedef struct kernel_descriptor {
  uint32_t lds_bytes, scratch_bytes, argument_bytes;
  uint8_t reserved0[4];
  int64_t entry_offset;
  uint8_t reserved1[20];
  uint32_t resource3, resource1, resource2;
  uint16_t properties, preload;
  uint8_t reserved2[4];
} kernel_descriptor;

typedef struct kernel {
  const char *name;
  const struct code_object *object;
  uint32_t descriptor_address;
  uint32_t entry, end; /* its code runs up to the next kernel's */
  kernel_descriptor descriptor;

  /* Set by prepare_kernel. */
  instruction *code;
  int length;
  int padding; /* the index after the last instruction that ends a path */
  int sgpr_limit, vgpr_limit, agpr_limit;
  bool keeps_f32_denormals, ieee_mode;
} kernel;

typedef struct code_object {
  uint8_t *image; /* the segments at their addresses */
  size_t image_size;
  uint64_t base;   /* where the GPU sees the image */
  bool may_replay; /* it can be loaded with XNACK on */
  kernel *kernels;
  int kernel_count;
} code_object;

/* False for anything but a linked gfx950 code object. */
bool read_code_object(code_object *object, const uint8_t *bytes, size_t size);
void free_code_object(code_object *object);

/* Reads the descriptor and decodes the code, once. Faults on whatever cannot run, wait states aside. */
void prepare_kernel(kernel *it);

/* The index of the instruction at an address in the image, or -1. */
int instruction_at(const kernel *it, uint64_t address);

/* Calls `visit` for each instruction that can follow instruction `index`. */
void visit_successors(const kernel *it, int index, void (*visit)(void *, int), void *user);

typedef struct hazard {
  const instruction *first, *second;
  int needed, found;
  const char *rule;
} hazard;

/* LLVM puts no wait state after a conversion into a register's lowest byte or half, though the guide asks for one.
 * Tests of a compiler's output set this to drop that rule. */
extern bool llvm_wait_states_suffice;

/* Looks along every path for two instructions with too few wait states between them. */
bool find_hazard(const kernel *it, hazard *found);
void require_wait_states(const kernel *it);

#endif
