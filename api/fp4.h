/* libfp4: matrix products on block-scaled 4-bit floats (NVFP4, MXFP4). docs/interface.md is the manual.
 *
 * Rules that hold throughout:
 *  - A descriptor starts with its own size (write FP4_INIT), and a field left zero takes its default.
 *  - A call returns FP4_OK or a failure, and then fills `error`, if that is not NULL, with a sentence naming the cause.
 *    A call that refuses its arguments has written nothing.
 *  - Pointers in descriptors are the device's, unless marked "host". Strides are in bytes.
 *  - `stream` is the back end's: a CUstream, a hipStream_t or an hsa_queue_t *. NULL is the default stream, or the
 *    library's own HSA queue. A program that has HIP streams must open FP4_HIP.
 *  - Compute calls only enqueue work. They never allocate or wait, can be captured in a CUDA or HIP graph, and can be
 *    made from several threads at once. On the CPU they finish before they return. */
#ifndef FP4_H
#define FP4_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define FP4_API __attribute__((visibility("default")))
#else
#define FP4_API
#endif

#define FP4_VERSION_MAJOR 0
#define FP4_VERSION_MINOR 2
#define FP4_VERSION_PATCH 0

/* The first initialiser of a descriptor: `fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = 1, ...};`. */
#define FP4_INIT(descriptor) .size = sizeof(descriptor)

/* The linked library's version, as "major.minor.patch". */
FP4_API const char *fp4_version(void);

/* ---- Errors ---- */

typedef enum fp4_status {
  FP4_OK = 0,
  FP4_ERROR_ARGUMENT = 1,
  FP4_ERROR_WORKSPACE = 2,  /* missing or too small */
  FP4_ERROR_KERNEL = 3,     /* the kernel asked for by name does not exist, or cannot take this problem */
  FP4_ERROR_NO_DRIVER = 4,  /* none is installed */
  FP4_ERROR_OLD_DRIVER = 5, /* it is too old */
  FP4_ERROR_NO_DEVICE = 6,  /* the driver has no such device */
  FP4_ERROR_UNKNOWN_GPU = 7,
  FP4_ERROR_TARGET_LEFT_OUT = 8, /* a known GPU whose code was not built or linked */
  FP4_ERROR_OUT_OF_MEMORY = 9,
  FP4_ERROR_DRIVER = 10 /* a driver call failed */
} fp4_status;

typedef struct fp4_error {
  fp4_status status;
  char message[252];
} fp4_error;

/* A general phrase for a status, for callers that pass no fp4_error. */
FP4_API const char *fp4_status_text(fp4_status status);

/* ---- Devices ---- */

typedef enum fp4_backend {
  FP4_AUTO = 0, /* CUDA, then HSA; the CPU only where the machine has no GPU. A GPU that cannot be used is an error */
  FP4_CPU = 1,  /* plain C: the definition of every result, and slow */
  FP4_CUDA = 2,
  FP4_HSA = 3, /* an AMD GPU, with nothing but ROCm's lowest layer */
  FP4_HIP = 4  /* the same GPU and kernels in a HIP program: its devices, streams and graphs */
} fp4_backend;

typedef struct fp4_device fp4_device;

typedef struct fp4_device_desc {
  size_t size;
  fp4_backend backend;
  /* Which of the back end's GPUs; not used where the context or agent decides. On HIP, 0 is the thread's current device
   * unless a flag says otherwise. HSA's numbers ignore HIP_VISIBLE_DEVICES. */
  int32_t index;
  /* CUDA: the CUcontext to work in. Default: the thread's current context, if `index` is 0 and no flag says otherwise
   * or if it is on GPU `index`; else that GPU's primary context. */
  void *cuda_context;
  uint64_t hsa_agent; /* HSA: the handle of the hsa_agent_t to work on */
  /* Finds the driver's functions by their exported names, in place of dlopen. `backend` must then be set. */
  void *(*resolve)(void *user, const char *symbol);
  void *resolve_user;
  uint64_t flags;
} fp4_device_desc;

#define FP4_DEVICE_BY_INDEX 1U /* use GPU `index` even where it is 0 and the current context or device is another */

/* A device lives in the caller's storage: fp4_device_size() bytes, aligned like malloc's, not moved while it is open.
 * No release will need more than FP4_DEVICE_MAX_SIZE, so static storage will do. `desc` may be NULL. */
#define FP4_DEVICE_MAX_SIZE 32768
FP4_API size_t fp4_device_size(void);
FP4_API fp4_status fp4_open(fp4_device *device, size_t device_size, const fp4_device_desc *desc, fp4_error *error);

/* fp4_open links the GPU code of every target. A program that calls this instead links only those that it lists. */
typedef struct fp4_target fp4_target;
FP4_API fp4_status fp4_open_targets(fp4_device *device, size_t device_size, const fp4_device_desc *desc,
                                    const fp4_target *const *targets, size_t target_count, fp4_error *error);
FP4_API extern const fp4_target fp4_target_sm_80;
FP4_API extern const fp4_target fp4_target_sm_86; /* the same code as sm_80 */
FP4_API extern const fp4_target fp4_target_sm_87;
FP4_API extern const fp4_target fp4_target_sm_89; /* the same code as sm_80 */
FP4_API extern const fp4_target fp4_target_sm_90;
FP4_API extern const fp4_target fp4_target_sm_100;
FP4_API extern const fp4_target fp4_target_sm_103; /* the same code as sm_100 */
FP4_API extern const fp4_target fp4_target_sm_110;
FP4_API extern const fp4_target fp4_target_sm_120;
FP4_API extern const fp4_target fp4_target_sm_121; /* the same code as sm_120 */
FP4_API extern const fp4_target fp4_target_gfx950;

/* The device's work must have finished. Harmless on a device that is closed or failed to open. */
FP4_API void fp4_close(fp4_device *device);

typedef struct fp4_device_info {
  size_t size;
  fp4_backend backend;
  int32_t index;
  char name[128];
  char architecture[16]; /* "sm_89", "gfx950", "cpu" */
  char target[16];       /* the code that runs on it: "sm_80" */
  char driver[32];       /* "CUDA 13.0" */
  int64_t compute_units;
  int64_t shared_memory; /* the most that one thread block can have */
  int64_t memory;        /* 0 where unknown */
  void *cuda_context;
  uint64_t hsa_agent;
} fp4_device_info;

FP4_API fp4_status fp4_describe(const fp4_device *device, fp4_device_info *info, fp4_error *error);

/* The names that fp4_gemm_desc.kernel takes on this device, then NULL. They differ between releases. */
FP4_API const char *fp4_kernel_name(const fp4_device *device, size_t index);

/* ---- Helpers for a program with no GPU code of its own ---- */

FP4_API fp4_status fp4_alloc(fp4_device *device, size_t bytes, void **memory, fp4_error *error);
FP4_API fp4_status fp4_free(fp4_device *device, void *memory, fp4_error *error);
/* The copies follow the stream's earlier work, and are complete when they return. */
FP4_API fp4_status fp4_upload(fp4_device *device, void *to, const void *from_host, size_t bytes, void *stream,
                              fp4_error *error);
FP4_API fp4_status fp4_download(fp4_device *device, void *to_host, const void *from, size_t bytes, void *stream,
                                fp4_error *error);
FP4_API fp4_status fp4_wait(fp4_device *device, void *stream, fp4_error *error);
/* Calls `enqueue`, waits for the work that it put on the stream, and gives that work's time on the device's clock. */
FP4_API fp4_status fp4_time(fp4_device *device, fp4_status (*enqueue)(void *user, fp4_error *error), void *user,
                            void *stream, double *seconds, fp4_error *error);

/* ---- Streams, graphs and kernels, for a program with no vendor's toolkit ---- */

/* A stream that does not wait for the default one. It is NULL on the CPU and on HSA. */
FP4_API fp4_status fp4_stream_create(fp4_device *device, void **stream, fp4_error *error);
FP4_API fp4_status fp4_stream_free(fp4_device *device, void *stream, fp4_error *error); /* harmless on NULL */

/* CUDA and HIP only. Calls `enqueue` once, and records the work that it puts on the stream, which is not the default
 * one. None of it runs. `enqueue` may not allocate, copy or wait. A graph is a CUgraphExec or a hipGraphExec_t. */
FP4_API fp4_status fp4_graph_capture(fp4_device *device, fp4_status (*enqueue)(void *user, fp4_error *error),
                                     void *user, void *stream, void **graph, fp4_error *error);
FP4_API fp4_status fp4_graph_replay(fp4_device *device, void *graph, void *stream, fp4_error *error);
FP4_API fp4_status fp4_graph_free(fp4_device *device, void *graph, fp4_error *error); /* harmless on NULL */

/* CUDA only. Loads a cubin or fat binary (host), and gives `count` of its kernels by name. A module is a CUmodule, and
 * a kernel a CUfunction. */
FP4_API fp4_status fp4_module_load(fp4_device *device, const void *image, const char *const *names, size_t count,
                                   void **module, void **kernels, fp4_error *error);
FP4_API fp4_status fp4_module_free(fp4_device *device, void *module, fp4_error *error); /* harmless on NULL */

/* From sm_90 on, the kernel may start while its predecessor runs. It must then execute griddepcontrol.wait, before it
 * touches memory that earlier work may use. */
#define FP4_OVERLAP 1U

typedef struct fp4_launch_desc {
  size_t size;
  void *kernel;
  uint32_t grid[3], block[3]; /* 0 means 1 */
  uint32_t shared_bytes;      /* dynamic; with the static, at most 48 KiB */
  uint32_t flags;
  void *const *arguments; /* host: the address of each of the kernel's parameters */
} fp4_launch_desc;

FP4_API fp4_status fp4_launch(fp4_device *device, const fp4_launch_desc *launch, void *stream, fp4_error *error);

/* ---- Matrices ---- */

typedef enum fp4_type {
  FP4_TYPE_DEFAULT = 0,
  FP4_NVFP4 = 1, /* E2M1 codes, the even element in the low nibble; an E4M3 scale for each 16 */
  FP4_MXFP4 = 2, /* the same codes; an E8M0 scale for each 32 */
  FP4_F16 = 3,
  FP4_BF16 = 4,
  FP4_F32 = 5,
  FP4_FP8 = 6,  /* E4M3 values */
  FP4_MXFP8 = 7 /* the same values; an E8M0 scale for each 32 */
} fp4_type;

typedef enum fp4_layout {
  FP4_LINEAR = 0, /* row-major, as checkpoints store it */
  FP4_TILED = 1,  /* scales only: the 128x4 tiles of cuBLASLt and CUTLASS */
  FP4_AITER = 2   /* MXFP4 only: AITER's shuffles. Shuffled codes need rows % 16 = 0 and columns % 32 = 0 */
} fp4_layout;

#define FP4_BROADCAST (-1) /* as a batch stride: every batch entry or expert reads the same data */

/* A view of rows of values, or of a stack of such matrices. An FP4 value is code * scale, and every value is then
 * multiplied by global, *global_ptr and its row's row_globals. Codes, FP8 and scales may lie at any address; other
 * types are aligned to their element. A destination is written through pointers that are const, so that one view can
 * describe it and then feed the next call. */
typedef struct fp4_matrix {
  fp4_type type;
  /* A multiplier for the whole matrix. 0 is the default and means 1, so a checkpoint's value, which may be a faulty
   * zero, is better passed by global_ptr, where 0 is 0. */
  float global;
  const void *data;
  const void *scales;      /* FP4 types and MXFP8 only */
  const float *global_ptr; /* a further multiplier, read on the device; see global_stride */
  fp4_layout data_layout;
  fp4_layout scale_layout;
  int64_t row_stride; /* linear layouts only; default: dense */
  int64_t scale_row_stride;
  int64_t batch_stride; /* between batch entries or experts; default: each follows the last one's rows */
  int64_t scale_batch_stride;
  const float *row_globals; /* optional: a multiplier for each row */
  /* Between the global_ptr values of batch entries or experts: sizeof(float) for one each, or FP4_BROADCAST for one in
   * all. Experts' weights have one each by default, and a's rows one for all experts. Any other stack of FP4, FP8 or
   * weights must say which. */
  int16_t global_stride;
  int16_t row_global_stride;       /* default: dense */
  int32_t row_global_batch_stride; /* default: each matrix's follow the last one's */
} fp4_matrix;

/* The bytes that one dense matrix's data and scales take, padding included; 0 for arguments that make no sense. */
FP4_API size_t fp4_data_size(fp4_type type, int64_t rows, int64_t columns);
FP4_API size_t fp4_scale_size(fp4_type type, fp4_layout layout, int64_t rows, int64_t columns);

/* The layouts in which this device multiplies weights of `type` fastest, by activations of `activation_type` (the same
 * FP4 type where they are quantised in the call). Every other layout works too. */
FP4_API fp4_status fp4_best_layout(const fp4_device *device, fp4_type type, fp4_type activation_type,
                                   fp4_layout *data_layout, fp4_layout *scale_layout, fp4_error *error);

/* How F16, BF16 or F32 values become FP4. docs/formats.md gives the arithmetic. */
typedef enum fp4_quantizer {
  FP4_QUANTIZE_NONE = 0,
  FP4_QUANTIZE_NVFP4 = 1,
  FP4_QUANTIZE_MX_FLOOR = 2, /* the OCP rule */
  FP4_QUANTIZE_MX_EVEN = 3,  /* Quark's and AITER's */
  FP4_QUANTIZE_MX_CEIL = 4   /* never clips */
} fp4_quantizer;

/* ---- Products ---- */

typedef struct fp4_bias {
  const void *data;     /* n values; NULL for none */
  fp4_type type;        /* F16, BF16 or F32; default: the output's */
  int32_t stride;       /* between values; default: dense */
  int64_t batch_stride; /* default: one bias for a whole batch, and one after another for experts */
  uint64_t reserved;
} fp4_bias;

/* With x from b and u from b2, c = f(x) * (clamp(u, -limit, limit) + offset). Below, g = min(x, limit). */
typedef enum fp4_activation {
  FP4_SILU = 0,            /* f = g * sigmoid(alpha * g) */
  FP4_GELU_TANH = 1,       /* f = tanh-GELU(g) */
  FP4_RELU2 = 2,           /* f = max(g, 0)^2 */
  FP4_SILU_THEN_LIMIT = 3, /* f = min(x * sigmoid(alpha * x), limit) */
  FP4_SITU = 4,            /* f = limit * tanh(x / limit) * sigmoid(x), and c = f * up_limit * tanh(u / up_limit) */
  FP4_NO_ACTIVATION = 5    /* f = x; without b2 only */
} fp4_activation;

/* The default is SwiGLU. gpt-oss is {FP4_SILU, 1.702f, 7, 1}. */
typedef struct fp4_gate {
  fp4_activation activation;
  float alpha; /* 0 means 1 */
  float limit; /* 0 means no limit; FP4_SITU needs one */
  float offset;
  float up_limit; /* FP4_SITU only; default: limit */
  uint32_t reserved[3];
} fp4_gate;

/* RMSNorm: a row of a becomes a * weight / sqrt(mean(a^2) + epsilon). */
typedef struct fp4_norm {
  const void *weight; /* k values; NULL for no norm */
  fp4_type type;      /* F16, BF16 or F32; default: a's */
  float epsilon;      /* the model's; it has no default */
  uint64_t reserved;
} fp4_norm;

/* No earlier work on the stream that may still be running writes the weights (b, b2, and a layer's down and router), so
 * the call may fetch them while that work ends. */
#define FP4_CONSTANT_WEIGHTS 1U
/* A row's bits depend neither on m, nor on its place, nor on the other rows. It costs some speed. */
#define FP4_BATCH_INVARIANT 2U
/* There is no b2, and c is the gate's f(x) alone. */
#define FP4_ACTIVATE 4U
/* Activations, and NVFP4 weights, may be rounded to 8-bit floats where that is expected to be faster. It costs about 3%
 * of a result's size; docs/formats.md says where it applies, and gives the arithmetic. */
#define FP4_ALLOW_8_BITS 8U

/* c = a * transpose(b) + bias; with b2, the gated product of that and a * transpose(b2) + bias2. The addend comes last.
 * Products are exact, sums are float32, and the result is rounded once. F32 and normed rows may be rounded to 16 bits
 * first. */
typedef struct fp4_gemm_desc {
  size_t size;
  int64_t m, n, k; /* m from 0, n from 1, k a multiple of 16, or of 32 with an MX type; each below 2^31 */
  int64_t batch;   /* default 1 */
  fp4_matrix a;    /* m x k: b's type (the default), F16, BF16, F32, FP8 or MXFP8. Its data is linear */
  fp4_matrix b;    /* n x k: any type but F32. F16 takes only an F16 a, and BF16 takes none */
  fp4_matrix b2;   /* optional; b's type (the default) and layouts */
  fp4_matrix c;    /* m x n: F16 (the default where a is FP4 or F16), BF16 or F32. It overlaps no input */
  fp4_bias bias, bias2;
  fp4_gate gate;
  /* Turns an F16, BF16 or F32 `a` into b's FP4 type first. With NVFP4, a's global scale is that of the quantised
   * values; where none is given, or the one on the device is not a positive normal number, each row derives its own. */
  fp4_quantizer quantize;
  uint32_t flags;
  void *workspace; /* any alignment and contents; calls that may run at once each need their own */
  size_t workspace_size;
  const char *kernel; /* host; for tests and tuning: use this kernel of fp4_kernel_name. Default: the fastest */
  fp4_norm norm;      /* optional; a is then F16, BF16 or F32, with no multiplier but an NVFP4 quantiser's */
  fp4_matrix addend;  /* optional; m x n of c's type (the default). It may be c itself */
} fp4_gemm_desc;

/* Products of different sizes, scheduled together. */
typedef struct fp4_grouped_desc {
  size_t size;
  int64_t count;
  /* Host, and read only during the call. They share types, layouts, gate, quantiser, flags and a norm's epsilon, and
   * have no batch, workspace or kernel of their own. */
  const fp4_gemm_desc *groups;
  void *workspace;
  size_t workspace_size;
  const char *kernel;
} fp4_grouped_desc;

#define FP4_MAX_EXPERTS 1024

/* Makes a GEMM a mixture of experts: b, b2 and the biases are stacks, and rows offsets[e] to offsets[e + 1] meet expert
 * e. Other rows of c are not written. a's scales are linear. Offsets are clamped to 0..m; should they fall, the rows
 * concerned are unspecified, but nothing outside the operands is touched. */
typedef struct fp4_routing {
  size_t size;
  int64_t experts;
  const int32_t *offsets; /* experts + 1 of them */
  /* Optional, m of them: row r of the product reads row row_index[r] of a, or zeros where that is out of range. */
  const int32_t *row_index;
  int64_t a_rows; /* the rows that a has; required with row_index */
} fp4_routing;

typedef struct fp4_plan {
  size_t size;
  /* Enough for this problem at any addresses, and with any smaller m. May be 0. */
  size_t workspace_size;
  const char *kernel; /* the name of the kernel that would run */
} fp4_plan;

/* A plan reads no operand, so pointers may still be NULL. A gated product then needs b2.type set, a norm its epsilon,
 * an addend its type, and a row index a_rows. */
FP4_API fp4_status fp4_gemm_plan(const fp4_device *device, const fp4_gemm_desc *gemm, fp4_plan *plan, fp4_error *error);
FP4_API fp4_status fp4_grouped_plan(const fp4_device *device, const fp4_grouped_desc *grouped, fp4_plan *plan,
                                    fp4_error *error);
FP4_API fp4_status fp4_moe_plan(const fp4_device *device, const fp4_gemm_desc *gemm, const fp4_routing *routing,
                                fp4_plan *plan, fp4_error *error);

FP4_API fp4_status fp4_gemm(fp4_device *device, const fp4_gemm_desc *gemm, void *stream, fp4_error *error);
FP4_API fp4_status fp4_grouped(fp4_device *device, const fp4_grouped_desc *grouped, void *stream, fp4_error *error);
FP4_API fp4_status fp4_moe(fp4_device *device, const fp4_gemm_desc *gemm, const fp4_routing *routing, void *stream,
                           fp4_error *error);

/* ---- A feed-forward layer ---- */

/* c = addend + h * transpose(down) + down_bias, where h is the gated product of a, as in fp4_gemm_desc, or without b2
 * the activated one. With a router, each token sums that over its experts, times their weights; b, b2, down and the
 * biases are then stacks, as in fp4_moe. h and an expert's output may be rounded to 16 bits. */
typedef struct fp4_layer_desc {
  size_t size;
  int64_t m, n, k;  /* tokens, the width of h, and that of a and c; n and k are as a product's k */
  fp4_matrix a;     /* m x k */
  fp4_matrix b, b2; /* n x k; b2 is optional */
  fp4_matrix down;  /* k x n; default type: b's */
  fp4_matrix c;     /* m x k. It may be a, the addend or both */
  fp4_matrix addend;
  fp4_bias bias, bias2, down_bias;
  fp4_norm norm;
  fp4_gate gate;
  fp4_quantizer quantize; /* for both products */
  uint32_t flags;         /* FP4_CONSTANT_WEIGHTS, FP4_BATCH_INVARIANT, FP4_ALLOW_8_BITS */
  /* With FP4_QUANTIZE_NVFP4, these are to h what global, global_stride and global_ptr are to a. */
  float down_input_global;
  int32_t down_input_global_stride;
  const float *down_input_global_ptr;
  void *workspace;
  size_t workspace_size;
  const char *kernel; /* host; for tests and tuning: a name that a plan gave */
} fp4_layer_desc;

typedef enum fp4_scoring { FP4_SOFTMAX = 0, FP4_SIGMOID = 1, FP4_SQRT_SOFTPLUS = 2 } fp4_scoring;

#define FP4_MAX_EXPERT_GROUPS 32
#define FP4_UNNORMALIZED 1U /* the chosen scores are not divided by their sum */

/* Each token's experts, from exactly one of `choices`, `logits` and `matrix`. */
typedef struct fp4_router {
  size_t size;
  int64_t experts, top_k;
  const int32_t *choices; /* m x top_k. One outside 0..experts - 1 adds nothing */
  const float *weights;   /* m x top_k, with choices; default: ones */
  const float *logits;    /* m x experts */
  fp4_matrix matrix;      /* experts x k, BF16 (the default): the logits are a's normed row times this, plus `bias` */
  fp4_bias bias;          /* its default type is F32 */
  /* The rest turns logits into choices: the top_k best scores, a tie going to the lower number. */
  const float *choice_bias; /* optional, one for each expert: added to the scores to choose, but not to weigh */
  fp4_scoring scoring;
  float scale; /* multiplies the weights; 0 means 1 */
  /* Optional: the experts form equal groups, and only the top_groups whose two best scores sum highest may be chosen.
   */
  int32_t groups, top_groups;
  uint64_t flags;
} fp4_router;

/* `router` is NULL for a dense layer. A plan takes matrix.type as the sign of a matrix, and otherwise allows for both
 * choices and logits. */
FP4_API fp4_status fp4_layer_plan(const fp4_device *device, const fp4_layer_desc *layer, const fp4_router *router,
                                  fp4_plan *plan, fp4_error *error);
FP4_API fp4_status fp4_layer(fp4_device *device, const fp4_layer_desc *layer, const fp4_router *router, void *stream,
                             fp4_error *error);

/* ---- The steps of an MoE layer, for a caller that takes them one by one ---- */

/* Sorts each token's chosen experts into an fp4_routing, keeping the tokens' order within an expert.
 * A choice outside 0..experts - 1 is dropped: its slot is -1, and so is row_index past offsets[experts]. */
typedef struct fp4_moe_route_desc {
  size_t size;
  int64_t tokens, top_k, experts;
  const int32_t *choices; /* tokens x top_k expert numbers */
  int32_t *offsets;       /* out: experts + 1 */
  int32_t *row_index;     /* out: tokens * top_k; the token of each row */
  int32_t *slots;         /* out: tokens x top_k; the row of each choice */
} fp4_moe_route_desc;

FP4_API fp4_status fp4_moe_route(fp4_device *device, const fp4_moe_route_desc *route, void *stream, fp4_error *error);

/* out[t] = the sum, for j rising, of weights[t][j] * in[slots[t][j]]; each product and sum is rounded to float32.
 * A slot outside 0..rows - 1 adds nothing. */
typedef struct fp4_moe_sum_desc {
  size_t size;
  int64_t tokens, top_k, rows, n;
  const int32_t *slots; /* tokens x top_k */
  const float *weights; /* tokens x top_k; default: ones */
  fp4_matrix in;        /* rows x n: F16, BF16 or F32 */
  fp4_matrix out;       /* tokens x n: likewise; default: in's type */
  fp4_matrix addend;    /* optional; tokens x n of out's type (the default), added last. It may be out itself */
} fp4_moe_sum_desc;

FP4_API fp4_status fp4_moe_sum(fp4_device *device, const fp4_moe_sum_desc *sum, void *stream, fp4_error *error);

/* ---- Conversions ---- */

typedef struct fp4_convert_desc {
  size_t size;
  int64_t rows, columns;
  int64_t batch; /* default 1 */
  fp4_matrix from, to;
  fp4_quantizer quantize; /* fp4_quantize only; default: FP4_QUANTIZE_NVFP4 or FP4_QUANTIZE_MX_EVEN, by to.type */
  uint32_t flags;
} fp4_convert_desc;

/* fp4_quantize computes NVFP4's global scale from the values, and writes it to to.global_ptr. */
#define FP4_COMPUTE_GLOBAL 1U

/* F16, BF16 or F32 to FP4 in any layout. NVFP4 needs to's global scale, or FP4_COMPUTE_GLOBAL. Scale padding is set to
 * zero. */
FP4_API fp4_status fp4_quantize(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error);
/* FP4 from one layout to another. With NULL data, or NULL scales, on both sides, that half is skipped. Scale padding is
 * set to zero. */
FP4_API fp4_status fp4_relayout(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error);

/* ---- For loading checkpoints: host memory, no device ---- */

/* FP4, with its multipliers, to F16, BF16 or F32. */
FP4_API fp4_status fp4_host_dequantize(const fp4_convert_desc *convert, fp4_error *error);
/* GGUF's blocks of to.type, with their inline scales, at from.data (from.row_stride apart) to FP4 in any layout. */
FP4_API fp4_status fp4_host_from_gguf(const fp4_convert_desc *convert, fp4_error *error);

typedef struct fp4_scale_report {
  size_t size;
  int64_t nan_count;                           /* scale bytes that mean NaN */
  int64_t negative_count;                      /* NVFP4 scale bytes with the sign bit set, which is ignored */
  int64_t first_batch, first_row, first_block; /* of the first byte of either kind; -1 where there is none */
  int64_t bad_global;                          /* 1 where a global scale is zero, subnormal, infinite or NaN */
} fp4_scale_report;

/* Looks over a matrix's scales, padding aside. Faults are reported, and are no failure of the call. */
FP4_API fp4_status fp4_host_check_scales(const fp4_matrix *matrix, int64_t rows, int64_t columns, int64_t batch,
                                         fp4_scale_report *report, fp4_error *error);

#ifdef __cplusplus
}
#endif
#endif
