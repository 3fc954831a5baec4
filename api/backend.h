/* What the interface asks of a back end. Everything that reaches one has been checked, and has its defaults filled in:
 *  - types, batch, global (1), gate.alpha (1), gate.limit (infinity), the quantiser and bias types are explicit;
 *  - every stride is explicit, and FP4_BROADCAST has become 0. Row strides of other layouts than linear are 0;
 *  - the workspace is aligned to FP4_WORKSPACE_ALIGNMENT, and its size is what remains;
 *  - there is something to do: a call with no output never gets here, though a plan may, and single groups may be
 *    empty. */
#ifndef FP4_BACKEND_H
#define FP4_BACKEND_H

#include "fp4.h"

#include <stdbool.h>

#define FP4_WORKSPACE_ALIGNMENT 256

typedef enum fp4_job_kind { FP4_JOB_GEMM, FP4_JOB_GROUPED, FP4_JOB_MOE } fp4_job_kind;

/* One product call of any kind. */
typedef struct fp4_job {
  fp4_job_kind kind;
  bool gated;
  /* Of a grouped job: what the groups share, the workspace and kernel, m summed over them, and their largest n and k.
   * Its pointers and strides then mean nothing. */
  fp4_gemm_desc gemm;
  fp4_routing routing;         /* MoE only; a_rows is m where there is no row_index */
  const fp4_gemm_desc *groups; /* as the caller wrote them: read them with fp4_job_group */
  int64_t group_count;
  const fp4_gemm_desc *first_groups; /* fp4_job_group's own: the first few, as the checks completed them */
} fp4_job;

/* Group `index` of a grouped job, with its defaults filled in. */
void fp4_job_group(const fp4_job *job, int64_t index, fp4_gemm_desc *group);

typedef struct fp4_backend_ops {
  fp4_backend backend;
  /* Fills device->info and device->state, using one of the targets that are this back end's. Undoes itself on failure.
   * NO_DRIVER and NO_DEVICE mean that the machine has no such GPU. */
  fp4_status (*open)(fp4_device *device, const fp4_device_desc *desc, const fp4_target *const *targets,
                     size_t target_count, fp4_error *error);
  void (*close)(fp4_device *device);
  const char *(*kernel_name)(const fp4_device *device, size_t index);
  void (*best_layout)(const fp4_device *device, fp4_type type, fp4_type activation_type, fp4_layout *data_layout,
                      fp4_layout *scale_layout);

  fp4_status (*alloc)(fp4_device *device, size_t bytes, void **memory, fp4_error *error);
  fp4_status (*free)(fp4_device *device, void *memory, fp4_error *error);
  fp4_status (*copy)(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream,
                     fp4_error *error);
  fp4_status (*wait)(fp4_device *device, void *stream, fp4_error *error);
  fp4_status (*time)(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                     double *seconds, fp4_error *error);

  /* Sets plan->kernel and plan->workspace_size; the interface adds the room for aligning a workspace. */
  fp4_status (*plan)(const fp4_device *device, const fp4_job *job, fp4_plan *plan, fp4_error *error);
  fp4_status (*multiply)(fp4_device *device, const fp4_job *job, void *stream, fp4_error *error);
  fp4_status (*quantize)(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error);
  fp4_status (*relayout)(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error);
  /* Also called with no tokens, to write the offsets. */
  fp4_status (*moe_route)(fp4_device *device, const fp4_moe_route_desc *route, void *stream, fp4_error *error);
  fp4_status (*moe_sum)(fp4_device *device, const fp4_moe_sum_desc *sum, void *stream, fp4_error *error);
} fp4_backend_ops;

struct fp4_target {
  const char *name;
  const fp4_backend_ops *ops;
  const void *code; /* the back end's own description of the blobs */
};

#define FP4_BACKEND_STATE_SIZE 16384

struct fp4_device {
  uint64_t open_mark; /* tells an open device from stray storage */
  const fp4_backend_ops *ops;
  fp4_device_info info;
  _Alignas(16) unsigned char state[FP4_BACKEND_STATE_SIZE]; /* the back end's; zero when `open` is called */
};

/* Fills `error`, which may be NULL, and returns `status`. The format knows %s, %d, %x, %lld and %zu. */
fp4_status fp4_fail(fp4_error *error, fp4_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* The same formatting into any buffer; the text is cut to fit. */
void fp4_format(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* FP4_OK where the job's workspace holds `needed` bytes, else the error that says so. */
fp4_status fp4_require_workspace(const fp4_job *job, size_t needed, fp4_error *error);

static inline bool fp4_is_packed(fp4_type type) {
  return type == FP4_NVFP4 || type == FP4_MXFP4;
}

static inline int fp4_block_length(fp4_type type) {
  return type == FP4_NVFP4 ? 16 : 32;
}

/* Added to the float32 bits of a block's peak, this carries into the exponent where the rule rounds up. */
static inline uint32_t fp4_mx_carry(fp4_quantizer rule) {
  switch (rule) {
  case FP4_QUANTIZE_MX_EVEN: return 1U << 21;
  case FP4_QUANTIZE_MX_CEIL: return (1U << 22) - 1;
  default: return 0;
  }
}

static inline float fp4_larger(float a, float b) {
  return a > b ? a : b;
}

static inline int64_t fp4_ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

static inline int64_t fp4_round_up(int64_t value, int64_t multiple) {
  return fp4_ceil_div(value, multiple) * multiple;
}

#endif
