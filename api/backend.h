/* What the interface asks of a back end. Everything that reaches one has been checked, and has its defaults filled in:
 *  - types, batch, global (1), gate.alpha (1), gate.limit (infinity), gate.up_limit (limit), the quantiser and the bias
 *    and norm types are explicit. A plain product's gate.activation is FP4_NO_ACTIVATION;
 *  - every stride is explicit, and FP4_BROADCAST has become 0. Row strides of other layouts than linear are 0. Entry or
 *    expert e's global_ptr value lies e * global_stride bytes on, also for an MoE's a. Row r's multiplier lies
 *    e * row_global_batch_stride + r * row_global_stride bytes on; an MoE's a has one matrix of them, indexed as a is;
 *  - an NVFP4 quantiser's G is a.global times the global_ptr value, if any. Where G is not a positive normal number, a
 *    row takes fp4_derived_global of its values. a.global is 0 where the caller gave no scale at all;
 *  - no output overlaps anything, except that an addend may be exactly the output;
 *  - the workspace is aligned to FP4_WORKSPACE_ALIGNMENT, and its size is what remains;
 *  - there is something to do: a call with no output never gets here, though a plan may, and single groups may be
 *    empty. A plan may lack any pointer, so its workspace must allow for a global_ptr and row_globals. */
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
  bool normed;     /* a is then a float type, with no multiplier but an NVFP4 quantiser's. Of groups: all or none */
  bool has_addend; /* of groups: some; the others' addend.data is NULL */
  bool has_row_globals; /* in a, b or b2, of any group */
  bool may_derive;      /* an NVFP4 quantiser with no scale, or one on the device, in any group */
  /* Of a grouped job: what the groups share, the workspace and kernel, m summed over them, and their largest n and k.
   * Its pointers and strides then mean nothing. */
  fp4_gemm_desc gemm;
  fp4_routing routing;         /* MoE only; a_rows is m where there is no row_index */
  const fp4_gemm_desc *groups; /* as the caller wrote them: read them with fp4_job_group */
  int64_t group_count;
  const fp4_gemm_desc *first_groups; /* fp4_job_group's own: the first few, as the checks completed them */
  struct fp4_staging *staging;       /* where this is the product that follows a first kernel: see frame/stage.h */
} fp4_job;

/* Group `index` of a grouped job, with its defaults filled in. */
void fp4_job_group(const fp4_job *job, int64_t index, fp4_gemm_desc *group);

/* The same as the caller wrote it, which will do for its sizes. */
static inline const fp4_gemm_desc *fp4_group_sizes(const fp4_job *job, int64_t index) {
  return (const fp4_gemm_desc *)((const char *)job->groups + (size_t)index * job->groups->size);
}

/* For code that treats all kinds alike: a job's problems are its groups, or else its one product. */
static inline int64_t fp4_problem_count(const fp4_job *job) {
  return job->kind == FP4_JOB_GROUPED ? job->group_count : 1;
}

static inline const fp4_gemm_desc *fp4_problem(const fp4_job *job, int64_t index, fp4_gemm_desc *storage) {
  if (job->kind != FP4_JOB_GROUPED)
    return &job->gemm;
  fp4_job_group(job, index, storage);
  return storage;
}

/* From logits, or from a and the router's matrix, to each token's experts and their weights. A token with a NaN score
 * gets NaN weights, and any experts that exist. */
typedef struct fp4_choice_job {
  int64_t tokens, k;
  const fp4_matrix *a; /* with a matrix: F16, BF16 or F32, with no multiplier */
  const fp4_norm *norm;
  const fp4_router *router; /* scale (1), groups and top_groups (1) and the bias's type and stride are explicit */
  uint32_t flags;           /* the layer's */
  float *logits;            /* with a matrix: room for tokens x experts. Else read router->logits */
  int32_t *choices;         /* out: tokens x top_k */
  float *weights;           /* likewise */
} fp4_choice_job;

/* A whole feed-forward layer. */
typedef struct fp4_layer_job {
  int64_t tokens;
  fp4_router router; /* experts is 0 in a dense layer. matrix.type is 0 unless the logits come from it */
  /* The two products. Of a dense layer: GEMMs, of which `down` has c and the addend. Else MoE jobs of tokens * top_k
   * rows, of which `up` gathers, and `down` gives 16-bit rows to be summed. What lies in the workspace is still NULL:
   * up's c, down's a and (MoE) c, the offsets, and their own workspaces. up's row_index is a stand-in. */
  fp4_job up, down;
  fp4_matrix c, addend; /* addend.type is 0 where there is none. Either may be exactly up.gemm.a */
  uint32_t flags;
  void *workspace;
  size_t workspace_size;
  const char *kernel;
} fp4_layer_job;

/* For a back end that has streams and graphs. No handle that these are given is NULL, but a replay's stream. */
typedef struct fp4_graph_ops {
  fp4_status (*create_stream)(fp4_device *device, void **stream, fp4_error *error);
  fp4_status (*free_stream)(fp4_device *device, void *stream, fp4_error *error);
  fp4_status (*capture)(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                        void **graph, fp4_error *error);
  fp4_status (*replay)(fp4_device *device, void *graph, void *stream, fp4_error *error);
  fp4_status (*free_graph)(fp4_device *device, void *graph, fp4_error *error);
} fp4_graph_ops;

/* For one that runs a caller's kernels. A launch's grid and block are explicit. */
typedef struct fp4_module_ops {
  fp4_status (*load)(fp4_device *device, const void *image, const char *const *names, size_t count, void **module,
                     void **kernels, fp4_error *error);
  fp4_status (*free)(fp4_device *device, void *module, fp4_error *error);
  fp4_status (*launch)(fp4_device *device, const fp4_launch_desc *launch, void *stream, fp4_error *error);
} fp4_module_ops;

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
  const fp4_graph_ops *graphs;   /* optional */
  const fp4_module_ops *modules; /* optional */

  /* Sets plan->kernel and plan->workspace_size; the interface adds the room for aligning a workspace. */
  fp4_status (*plan)(const fp4_device *device, const fp4_job *job, fp4_plan *plan, fp4_error *error);
  fp4_status (*multiply)(fp4_device *device, const fp4_job *job, void *stream, fp4_error *error);
  fp4_status (*quantize)(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error);
  fp4_status (*relayout)(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error);
  /* Also called with no tokens, to write the offsets. */
  fp4_status (*moe_route)(fp4_device *device, const fp4_moe_route_desc *route, void *stream, fp4_error *error);
  fp4_status (*moe_sum)(fp4_device *device, const fp4_moe_sum_desc *sum, void *stream, fp4_error *error);
  fp4_status (*moe_choose)(fp4_device *device, const fp4_choice_job *job, void *stream, fp4_error *error);

  /* Optional, for a back end with kernels that take a whole layer; compose.h runs what they leave. plan_layer raises
   * plan->workspace_size to what they need for this layer at any addresses and with any fewer tokens, and sets
   * plan->kernel if they take it as it is. `layer` sets *taken if they do, and else does nothing. Where job->kernel is
   * set, only the kernel of that name may take it. */
  void (*plan_layer)(const fp4_device *device, const fp4_layer_job *job, fp4_plan *plan);
  fp4_status (*layer)(fp4_device *device, const fp4_layer_job *job, bool *taken, void *stream, fp4_error *error);
} fp4_backend_ops;

struct fp4_target {
  const char *name;
  const fp4_backend_ops *ops;
  const void *code;                 /* the back end's own description of the blobs */
  const fp4_backend_ops *other_ops; /* optional: a second back end that runs the same code */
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
fp4_status fp4_require_room(size_t workspace_size, size_t needed, fp4_error *error);
fp4_status fp4_require_workspace(const fp4_job *job, size_t needed, fp4_error *error);

static inline bool fp4_is_packed(fp4_type type) {
  return type == FP4_NVFP4 || type == FP4_MXFP4;
}

static inline bool fp4_is_fp8(fp4_type type) {
  return type == FP4_FP8 || type == FP4_MXFP8;
}

static inline bool fp4_has_scales(fp4_type type) {
  return fp4_is_packed(type) || type == FP4_MXFP8;
}

/* The values that share a scale. A product's k is a multiple of this, also for types that have none. */
static inline int fp4_block_length(fp4_type type) {
  return type == FP4_MXFP4 || type == FP4_MXFP8 ? 32 : 16;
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

/* Whether values can be quantised to NVFP4 under this global scale. */
static inline bool fp4_is_usable_global(float global) {
  return global >= 0x1p-126F && global <= 0x1.FFFFFEp127F;
}

/* The global scale for values whose largest finite magnitude is `peak`, which then gets the largest code and scale. */
static inline float fp4_derived_global(float peak) {
  return fp4_larger(peak / (6 * 448), 0x1p-126F);
}

static inline int64_t fp4_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t fp4_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static inline int64_t fp4_ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

static inline int64_t fp4_round_up(int64_t value, int64_t multiple) {
  return fp4_ceil_div(value, multiple) * multiple;
}

#endif
