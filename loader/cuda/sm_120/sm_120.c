/* The sm_120 family: FP4 x FP4, quantised in the call or not, with the tile picked by estimated time. */
#include "costs.h"

/* Microseconds, from published rates. None has been measured. */
#define CYCLE (1 / 1560.0F)         /* as on the H100, whose other costs these are weighed against */
#define MULTIPLY_ADD (CYCLE / 2048) /* of FP4, on one SM */
#define SHARED_BYTE (CYCLE / 128)
#define L2_BYTE (CYCLE / 16) /* for each SM, when all fetch: 6.5 TB/s on an RTX 5090 at its rated clock */
#define BARRIER (100 * CYCLE)

#define FEW_ROWS 16

enum { KIND_nvfp4 = FP4_NVFP4, KIND_mxfp4 = FP4_MXFP4 };

#define SHAPE(format, tokens, ...) {KIND_##format, tokens, __VA_ARGS__, .depth = 1, .run = (tokens)},
static const fp4_tile_shape shapes[] = {SM120_KERNELS(SHAPE)};

#define PRODUCT_KERNEL(format, ...) FP4_TILE_KERNEL("sm120_" #format, __VA_ARGS__),
static const fp4_cuda_kernel kernels[] = {SM120_KERNELS(PRODUCT_KERNEL) FP4_TILE_REDUCE_KERNEL("sm120")};
enum { SHAPE_COUNT = sizeof shapes / sizeof *shapes };

/* A row is written to shared memory once, and read by each warp that needs it; its scales add half as much again. */
fp4_tile_costs fp4_sm120_stage_costs(const fp4_tile_shape *shape, float tokens, const fp4_cuda_gpu *gpu) {
  (void)tokens; /* a tile takes as long with few */
  (void)gpu;
  const int wide_tokens = shape->kind == FP4_MXFP8 ? 2 * shape->tokens : shape->tokens; /* in bytes, and in time */
  const float multiplying = (float)(wide_tokens * shape->rows * SM120_SLICE_K) * MULTIPLY_ADD;
  const int row_passes = wide_tokens * (1 + shape->row_warps) + shape->rows * (1 + shape->token_warps);
  const float moving = 1.5F * (float)row_passes * (SM120_SLICE_K / 2.0F) * SHARED_BYTE;
  const float busy = multiplying > moving ? multiplying : moving;
  const int row_bytes = SM120_SLICE_K / 2 + SM120_SLICE_K / fp4_block_length((fp4_type)shape->kind);
  const float fetch = (float)((wide_tokens + shape->rows) * row_bytes) * L2_BYTE;
  return (fp4_tile_costs){.busy = busy, .serial = busy + BARRIER, .fetch = fetch};
}

static const fp4_tile_family tiles = {shapes, SHAPE_COUNT,          SHAPE_COUNT, SM120_SLICE_K, SM120_SLICE_K / 2,
                                      true,   fp4_sm120_stage_costs};

static fp4_stage_form form(const fp4_job *job) {
  return (fp4_stage_form){.type = job->gemm.quantize ? job->gemm.b.type : FP4_TYPE_DEFAULT};
}

/* The few-rows family quantises so few rows and multiplies them in one launch, where this one needs two. */
static bool is_better_fused(const fp4_job *job) {
  return job->staging && !fp4_must_stage(job->staging->source) && job->kind != FP4_JOB_GROUPED &&
         job->gemm.m <= FEW_ROWS && !(job->gemm.flags & FP4_BATCH_INVARIANT);
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  if (!fp4_is_packed(job->gemm.a.type) || (kernel == FP4_CUDA_ANY_KERNEL && is_better_fused(job)))
    return false;
  return fp4_tiles_choose(&tiles, job, gpu, (int)job->gemm.b.type, kernel, choice);
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  return fp4_tiles_launch(&tiles, call, job, choice);
}

const fp4_cuda_family fp4_cuda_sm_120_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = SHAPE_COUNT,
    .can_be_invariant = true,
    .form = form,
    .choose = choose,
    .workspace_bound = fp4_tiles_workspace_bound,
    .launch = launch,
};
