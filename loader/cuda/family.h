/* A family is the kernels of one folder of ptx/, with the host code that chooses among them and fills their arguments.
 * A target (loader/targets.def) lists its families, strongest first; the first that accepts a job runs it, unless it
 * leaves its choice open and a later one expects to be faster. */
#ifndef FP4_CUDA_FAMILY_H
#define FP4_CUDA_FAMILY_H

#include "api/frame/stage.h"
#include "costs/costs.h"
#include "ptx/frame/tensor_map.h"

#define SM_REGISTERS 65536
#define SHARED_RESERVED_PER_BLOCK 1024 /* by the driver */

/* All that kernel choice may know of the device. */
typedef struct fp4_cuda_gpu {
  int capability;       /* 90 for sm_90 */
  int sm_count;         /* of the context, which may have only some of the GPU's */
  int shared_per_block; /* with opt-in */
  int shared_per_sm;
  int most_cluster_blocks; /* 1 where there are no clusters */
  const fp4_cuda_costs *costs;
} fp4_cuda_gpu;

/* The choosers divide often, and 32 bits are faster. */
static inline uint32_t fp4_cuda_ceil_div(uint32_t value, uint32_t divisor) {
  return (value + divisor - 1) / divisor;
}

#define MOST_CLUSTER_BLOCKS 8

/* How many clusters run at once, with one block on each SM. As on an H100, where a cluster lies within one group of 16
 * or 18 SMs, and a few groups are smaller. */
static inline uint32_t fp4_cuda_cluster_capacity(const fp4_cuda_gpu *gpu, uint32_t blocks) {
  static const uint8_t on_132_sms[MOST_CLUSTER_BLOCKS + 1] = {0, 132, 66, 39, 30, 22, 17, 15, 15};
  return blocks > (uint32_t)gpu->most_cluster_blocks ? 0 : (uint32_t)gpu->sm_count * on_132_sms[blocks] / 132;
}

static inline bool fp4_cuda_blocks_fit(const fp4_cuda_gpu *gpu, int64_t blocks_on_sm, int64_t shared_bytes) {
  return shared_bytes <= gpu->shared_per_block &&
         blocks_on_sm * (shared_bytes + SHARED_RESERVED_PER_BLOCK) <= gpu->shared_per_sm;
}

/* The microseconds for a byte to reach an SM while that many blocks read. Not measured: L2 is taken to keep two thirds
 * of the SMs at their own limit. */
static inline float fp4_cuda_l2_byte(const fp4_cuda_gpu *gpu, int64_t blocks) {
  return gpu->costs->sm90.l2_byte * fp4_larger(1, 1.5F * (float)fp4_min(blocks, gpu->sm_count) / (float)gpu->sm_count);
}

typedef struct fp4_cuda_kernel {
  const char *name; /* the PTX entry, and the name that users see */
  int threads;
  int shared_bytes; /* the most dynamic shared memory that it is launched with; the device's limit caps it */
} fp4_cuda_kernel;

#define FP4_CUDA_ANY_KERNEL (-1)

typedef struct fp4_cuda_choice {
  int kernel;         /* index into the family's kernels */
  size_t workspace;   /* the bytes that this launch uses */
  int detail[6];      /* the family's own: a split, a stage count */
  float microseconds; /* expected; 0 for no estimate. tools/costs fits those of kernels that are asked for by index */
  bool is_open;       /* the next family to accept the job gets it, if it expects to be faster */
  bool norms;         /* the kernel norms or quantises itself, and is launched with the job as it was before staging */
  /* Under FP4_BATCH_INVARIANT, another family whose bits the kernel gives. Or NULL. */
  const struct fp4_cuda_family *adds_like;
} fp4_cuda_choice;

#define FP4_CUDA_NO_CHOICE ((fp4_cuda_choice){.kernel = -1, .is_open = true})

/* Weighs an open choice against the next offer, which closes it unless it is open too. True if the offer replaces it.
 */
static inline bool fp4_cuda_weigh_offer(fp4_cuda_choice *choice, const fp4_cuda_choice *offer) {
  const bool wins = choice->kernel < 0 || (offer->microseconds > 0 && offer->microseconds <= choice->microseconds);
  choice->is_open = offer->is_open;
  if (wins)
    *choice = *offer;
  return wins;
}

/* One call in progress, seen from one family: the device, its functions and the stream. The context is current. */
typedef struct fp4_cuda_call {
  const struct fp4_cuda_state *state;
  const fp4_cuda_gpu *gpu;
  int module;
  void *stream;
  fp4_error *error;
} fp4_cuda_call;

typedef struct fp4_cuda_family {
  const fp4_cuda_kernel *kernels; /* the product kernels, then the helpers that they launch */
  int kernel_count;
  int product_count; /* how many of them can be asked for by name */
  int entry_count;   /* if not 0, the kernels from here on are second names for the first ones' PTX entries */
  /* The products start beside the helpers, and take most of an SM's shared memory. Two kernels share an SM only if they
   * divide it alike between that and L1. */
  bool starts_beside_helpers;
  bool starts_beside_stage; /* the same of the frame's kernels */
  /* Whether the device can run a product kernel at all; only those are loaded and listed. NULL means that it can. */
  bool (*fits)(int kernel, const fp4_cuda_gpu *gpu);
  bool has_no_costs;       /* it is chosen by rules, so tools/costs times it only where it is */
  bool can_be_invariant;   /* `choose` heeds FP4_BATCH_INVARIANT; other families are not asked under it */
  bool takes_wide_weights; /* `choose` heeds b.type; other families are asked only about FP4 weights */
  /* The form in which the family wants a job's activations. The hooks below see the job as it is once staged. NULL
   * means as they are, or 16 bits where they must be staged. */
  fp4_stage_form (*form)(const fp4_job *job);
  /* Pure and quick. With FP4_CUDA_ANY_KERNEL it may decline a job that a later family does better; with an index it
   * accepts whatever that kernel computes correctly. NULL pointers count as aligned. NULL if it has no products. */
  bool (*choose)(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice);
  /* At least what any choice for this job needs, at any addresses and with any smaller m. NULL means none. */
  size_t (*workspace_bound)(const fp4_job *job, const fp4_cuda_gpu *gpu);
  fp4_status (*launch)(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);
  /* The back end's operations of these names, in one family of a target at most. */
  void (*plan_layer)(const fp4_layer_job *job, const fp4_cuda_gpu *gpu, fp4_plan *plan);
  fp4_status (*layer)(const fp4_cuda_call *call, fp4_device *device, const fp4_layer_job *job, bool *taken);
} fp4_cuda_family;

/* How often a row is read before it can be written: for its norm, and for a scale that is sure to be derived. */
static inline float fp4_cuda_early_passes(const fp4_job *job) {
  const fp4_job *source = job->staging ? job->staging->source : job;
  return (float)(source->normed + (source->may_derive && !source->gemm.a.global_ptr));
}

/* The microseconds of the frame's first kernel. */
static inline float fp4_cuda_stage_time(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const struct fp4_stage_costs *cost = &gpu->costs->stage;
  return cost->fixed +
         (cost->value * (float)job->gemm.m + cost->pass * fp4_cuda_early_passes(job)) * (float)job->gemm.k;
}

/* A choice's microseconds, with those of the staging that it needs. */
static inline float fp4_cuda_call_time(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice) {
  const bool adds_stage = job->staging && !choice->norms && choice->microseconds > 0;
  return choice->microseconds + (adds_stage ? fp4_cuda_stage_time(job, gpu) : 0);
}

/* What a kernel that expands its operands to 16 bits leaves to the finish. */
static inline float fp4_cuda_unscale(const fp4_gemm_desc *gemm) {
  return (gemm->b.type == FP4_NVFP4 ? NVFP4_UNSCALE : 1.0F) * (gemm->a.type == FP4_NVFP4 ? NVFP4_UNSCALE : 1.0F);
}

/* Of one FP4 weight, with its share of a scale. */
static inline float fp4_weight_bytes(fp4_type type) {
  return 0.5F + 1 / (float)fp4_block_length(type);
}

/* Whether c is 16 bits wide, and its rows are whole, aligned pairs. */
static inline bool fp4_cuda_stores_pairs(const fp4_gemm_desc *gemm) {
  return gemm->c.type != FP4_F32 && gemm->n % 2 == 0 &&
         (((uintptr_t)gemm->c.data | (uintptr_t)gemm->c.row_stride) & 3) == 0;
}

/* Whether MXFP8 rows should beat 16-bit ones. Not measured: at the published rates, 16-bit tensor cores keep up with
 * memory to about 32 rows a matrix, and 2^20 multiply-adds on each SM take about as long as a launch. */
static inline bool fp4_cuda_mxfp8_pays(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const int64_t matrices = job->kind == FP4_JOB_MOE       ? job->routing.experts
                           : job->kind == FP4_JOB_GROUPED ? job->group_count
                                                          : 1;
  const float work = (float)gemm->m * (float)gemm->batch * (float)(gemm->n << job->gated) * (float)gemm->k;
  return gemm->m > 32 * matrices && work >= 0x1p20F * (float)gpu->sm_count;
}

typedef struct fp4_cuda_launch {
  int kernel;
  unsigned grid[3];    /* 0 means 1 */
  unsigned cluster[3]; /* all 0 for none */
  unsigned threads;    /* 0 means the kernel's */
  unsigned shared_bytes;
  /* Programmatic dependent launch, ignored before sm_90: the kernel may start while its predecessor runs, and executes
   * griddepcontrol.wait before it touches memory that the predecessor may use. Without FP4_CONSTANT_WEIGHTS, that
   * includes the weights. */
  bool overlap;
  const void *arguments; /* the kernel's one parameter, a block of bytes */
} fp4_cuda_launch;

fp4_status fp4_cuda_run(const fp4_cuda_call *call, const fp4_cuda_launch *launch);
/* The same with a kernel of another of the target's families. */
fp4_status fp4_cuda_run_of(const fp4_cuda_family *family, const fp4_cuda_call *call, const fp4_cuda_launch *launch);

/* A tiled tensor map of unsigned elements, innermost dimension first. What lies out of bounds loads as zero. */
typedef struct fp4_cuda_tensor {
  const void *base;
  int element_bytes; /* 1, 2, 4 or 8; or 0 for four bits, which land with 8 bytes of padding after each 16 */
  int rank;
  uint64_t size[5];
  uint64_t stride[4]; /* in bytes, of dimensions 1 and up */
  uint32_t box[5];
  int swizzle_bytes;   /* 0, 32, 64 or 128 */
  int promotion_bytes; /* of L2 fills: 0, 64, 128 or 256 */
} fp4_cuda_tensor;

fp4_status fp4_cuda_encode(const fp4_cuda_call *call, const fp4_cuda_tensor *tensor, fp4_cuda_tensor_map *map);

/* The utility family, which every target has. Other families may call these with their own `call`, as a first kernel;
 * the kernels let a dependent launch start early. Descriptors have their defaults filled in. */
extern const fp4_cuda_family fp4_cuda_utility_family;
#define FP4_CUDA_UTILITY_MODULE 0
fp4_status fp4_cuda_quantize(const fp4_cuda_call *call, const fp4_convert_desc *convert);
fp4_status fp4_cuda_relayout(const fp4_cuda_call *call, const fp4_convert_desc *convert);
fp4_status fp4_cuda_moe_choose(const fp4_cuda_call *call, const fp4_choice_job *job);
fp4_status fp4_cuda_moe_route(const fp4_cuda_call *call, const fp4_moe_route_desc *route);
fp4_status fp4_cuda_moe_sum(const fp4_cuda_call *call, const fp4_moe_sum_desc *sum);

#endif
