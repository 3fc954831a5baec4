/* Between the two halves of the AMD loader. The runtime half, HSA's or HIP's, opens the driver, loads the code object
 * and launches; the kernel half lists the kernels, chooses among them and fills their arguments. */
#ifndef FP4_HSA_DISPATCH_H
#define FP4_HSA_DISPATCH_H

#include "api/backend.h"

#include <string.h>

#define FP4_HSA_MAX_KERNELS 192
#define FP4_HSA_MAX_ARGUMENTS 16384 /* bytes in one argument block */

/* All that kernel choice may know of the device. */
typedef struct fp4_hsa_gpu {
  int cu_count;
  int lds_bytes; /* the most that one workgroup can have */
} fp4_hsa_gpu;

typedef struct fp4_hsa_kernel {
  const char *name; /* the symbol without ".kd", and the name that users see */
  int threads;
  uint32_t argument_bytes; /* as the kernel declares. HIP copies that many on every launch, whatever it is given */
} fp4_hsa_kernel;

typedef struct fp4_hsa_launch {
  int kernel;            /* index into fp4_hsa_kernels */
  uint32_t grid[3];      /* in workgroups; 0 means 1. grid[0] * threads stays below 2^32 */
  uint32_t threads;      /* along x; 0 means the kernel's */
  uint32_t dynamic_lds;  /* bytes beyond the descriptor's fixed size */
  const void *arguments; /* copied before the dispatch returns */
  size_t argument_size;  /* the rest of the kernel's argument_bytes is unspecified */
  bool continues;        /* it is more of the previous launch's grid, and may run beside that */
} fp4_hsa_launch;

/* One call in progress. */
typedef struct fp4_hsa_call {
  const fp4_hsa_gpu *gpu;
  fp4_error *error;
  /* The runtime half's own. A launch gets there with its defaults filled in. */
  fp4_status (*enqueue)(void *runtime, const fp4_hsa_launch *launch, fp4_error *error);
  void *runtime;
} fp4_hsa_call;

/* ---- The runtime half ---- */

/* Enqueues one kernel. It starts when all earlier work on the queue has ended, the launches that it continues aside,
 * and sees what that work wrote. */
fp4_status fp4_hsa_dispatch(const fp4_hsa_call *call, const fp4_hsa_launch *launch);

/* ---- The kernel half. Jobs and descriptors arrive as api/backend.h says ---- */

/* The code object; empty where the build left the target out. */
extern const unsigned char fp4_blob_gfx950[], fp4_blob_gfx950_end[];

/* The product kernels, then the helpers. Each is looked up by name when a device is opened. */
extern const fp4_hsa_kernel fp4_hsa_kernels[];
extern const int fp4_hsa_kernel_count;
extern const int fp4_hsa_product_count; /* how many of them can be asked for by name */

/* The index of the product kernel with this name, or -1. */
static inline int fp4_hsa_find_kernel(const char *name) {
  for (int index = 0; index < fp4_hsa_product_count; index++)
    if (strcmp(fp4_hsa_kernels[index].name, name) == 0)
      return index;
  return -1;
}

void fp4_hsa_best_layout(fp4_type type, fp4_type activation_type, fp4_layout *data_layout, fp4_layout *scale_layout);
fp4_status fp4_hsa_plan(const fp4_hsa_gpu *gpu, const fp4_job *job, fp4_plan *plan, fp4_error *error);
fp4_status fp4_hsa_multiply(const fp4_hsa_call *call, const fp4_job *job);
fp4_status fp4_hsa_quantize(const fp4_hsa_call *call, const fp4_convert_desc *convert);
fp4_status fp4_hsa_relayout(const fp4_hsa_call *call, const fp4_convert_desc *convert);
fp4_status fp4_hsa_moe_choose(const fp4_hsa_call *call, const fp4_choice_job *job);
fp4_status fp4_hsa_moe_route(const fp4_hsa_call *call, const fp4_moe_route_desc *route);
fp4_status fp4_hsa_moe_sum(const fp4_hsa_call *call, const fp4_moe_sum_desc *sum);

#endif
