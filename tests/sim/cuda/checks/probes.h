/* The probes' launch, and their argument block. */
#ifndef SIM_CHECKS_PROBES_H
#define SIM_CHECKS_PROBES_H

#define THREADS 128
#define TILE_BYTES 16384 /* of dynamic shared memory, and of each buffer */
#define BOX_BYTES 1024

#define ARGUMENT_DATA 128
#define ARGUMENT_FRESH 136
#define ARGUMENT_FAULTY 144
#define ARGUMENT_BYTES 192

#ifndef __ASSEMBLER__
#include "gpu.h"
#include "ptx/common/constants.h"

typedef struct probe_arguments {
  fp4_cuda_tensor_map map; /* of `data`, in swizzled boxes of 8 rows of 128 bytes */
  void *data;              /* zeros */
  void *fresh;             /* unwritten */
  uint32_t faulty;
} probe_arguments;

ASSERT_OFFSET(probe_arguments, data, ARGUMENT_DATA);
ASSERT_OFFSET(probe_arguments, fresh, ARGUMENT_FRESH);
ASSERT_OFFSET(probe_arguments, faulty, ARGUMENT_FAULTY);
_Static_assert(sizeof(probe_arguments) == ARGUMENT_BYTES, "the argument block");
#endif

#endif
