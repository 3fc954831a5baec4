/* The sm_120 family: FP4 x FP4, quantised in the call or not, with the tile picked by estimated time. */
#include "ptx/sm_120/sm_120.h"
#include "loader/cuda/portable/tiles.h"

/* Microseconds, from published rates. None has been measured. */
#define CYCLE (1 / 1560.0F)         /* as on the H100, whose other costs these are weighed against */
#define MULTIPLY_ADD (CYCLE / 2048) /* of FP4, on one SM */
#define SHARED_BYTE (CYCLE / 128)
#define BARRIER (100 * CYCLE)

#define FEW_ROWS 16

enum { KIND_nvfp4 = FP4_NVFP4, KIND_mxfp4 = FP4_MXFP4 };

#define SHAPE(format, ...) {KIND_##format, __VA_ARGS__},
static const fp4_tile_shape shapes[] = {SM120_KERNELS(SHAPE)};

#define PRODUCT_KERNEL(format, ...) FP4_TILE_KERNEL("sm120_" #format, __VA_ARGS__),
#define FIRST_KERNEL(problems) {"sm120_prepare_" #problems, 32 * PREPARE_WARPS, 0},
static const fp4_cuda_kernel kernels[] = {SM120_KERNELS(PRODUCT_KERNEL) PREPARE_KERNELS(FIRST_KERNEL)};

/* A row is written to shared memory once, and read by each warp that needs it; its scales add half as much again. */
static fp4_tile_costs stage_costs(const fp4_tile_shape *shape, const fp4_cuda_gpu *gpu) {
  (void)gpu;
  const float multiplying = (float)(shape->tokens * shape->rows * SM120_SLICE_K) * MULTIPLY_ADD;
  const int row_passes = shape->tokens * (1 + shape->row_warps) + shape->rows * (1 + shape->token_warps);
  const float moving = 1.5F * (float)row_passes * (SM120_SLICE_K / 2.0F) * SHARED_BYTE;
  const float busy = multiplying > moving ? multiplying : moving;
  return (fp4_tile_costs){.busy = busy, .serial = busy + BARRIER};
}

static const fp4_tile_family tiles = {shapes, sizeof shapes / sizeof *shapes, SM120_SLICE_K, SM120_SLICE_K / 2,
                                      stage_costs};

static fp4_type staged_type(const fp4_job *job) {
  return job->gemm.quantize ? job->gemm.b.type : FP4_TYPE_DEFAULT;
}

/* The few-rows family quantises so few rows and multiplies them in one launch, where this one needs two. */
static bool has_few_rows(const fp4_job *job) {
  return job->gemm.quantize && job->kind != FP4_JOB_GROUPED && job->gemm.m <= FEW_ROWS;
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  if (!fp4_has_fp4_activations(job) || (kernel == FP4_CUDA_ANY_KERNEL && has_few_rows(job)))
    return false;
  return fp4_tiles_choose(&tiles, job, gpu, (fp4_tile_need){(int)job->gemm.b.type, staged_type(job)}, kernel, choice);
}

static size_t workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  (void)gpu;
  return fp4_tiles_workspace(job, staged_type(job));
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  return fp4_tiles_launch(&tiles, call, job, choice->kernel, staged_type(job));
}

const fp4_cuda_family fp4_cuda_sm_120_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = sizeof shapes / sizeof *shapes,
    .choose = choose,
    .workspace_bound = workspace_bound,
    .launch = launch,
};
