/* The portable family, which takes every job: picks the arithmetic from the types, and the tile by estimated time. */
#include "tiles.h"

#include "ptx/portable/portable.h"

typedef enum arithmetic {
  ARITHMETIC_f16,
  ARITHMETIC_bf16,
  ARITHMETIC_split,
  ARITHMETIC_plain,
  ARITHMETIC_fp8_bf16,
  ARITHMETIC_fp8_split
} arithmetic;

#define SHAPE(kind, ...) {ARITHMETIC_##kind, __VA_ARGS__},
static const fp4_tile_shape shapes[] = {PORTABLE_KERNELS(SHAPE)};

#define PRODUCT_KERNEL(kind, ...) FP4_TILE_KERNEL("portable_" #kind, __VA_ARGS__),
static const fp4_cuda_kernel kernels[] = {PORTABLE_KERNELS(PRODUCT_KERNEL) FP4_TILE_REDUCE_KERNEL("portable")};
enum { SHAPE_COUNT = sizeof shapes / sizeof *shapes };

/* f16 holds every NVFP4 value and is the cheaper to expand to; only bf16 has MXFP4's range. */
static fp4_stage_form form(const fp4_job *job) {
  if (fp4_has_fp4_activations(job))
    return (fp4_stage_form){.type = job->gemm.b.type == FP4_NVFP4 ? FP4_F16 : FP4_BF16};
  return fp4_must_stage(job) ? fp4_sixteen_bits(job) : (fp4_stage_form){0};
}

static arithmetic arithmetic_of(const fp4_job *job) {
  if (fp4_is_fp8(job->gemm.b.type))
    return job->gemm.a.type == FP4_BF16 ? ARITHMETIC_fp8_bf16 : ARITHMETIC_fp8_split;
  if (!fp4_is_packed(job->gemm.b.type))
    return ARITHMETIC_plain;
  if (job->gemm.a.type == FP4_BF16)
    return ARITHMETIC_bf16;
  return job->gemm.b.type == FP4_NVFP4 ? ARITHMETIC_f16 : ARITHMETIC_split;
}

/* Not measured: the H100's 1300 multiply-adds a cycle in one SM, over an older or smaller GPU's published rate. */
static float tensor_slowness(int capability) {
  if (capability == 86 || capability == 89 || capability >= 120)
    return 1300.0F / 256;
  return capability < 90 ? 1300.0F / 1024 : 1;
}

/* On an H100, an mma overlaps with no other instruction of its scheduler. */
static fp4_tile_costs stage_costs(const fp4_tile_shape *shape, float tokens, const fp4_cuda_gpu *gpu) {
  const struct fp4_tiled_costs *cost = &gpu->costs->tiled;
  const float rows = (float)shape->rows;
  const float multiplying = tokens * rows * PORTABLE_SLICE_K * cost->multiply_add * tensor_slowness(gpu->capability);
  const float reading = 8 * tokens / (float)shape->run * (float)shape->row_warps * cost->run;
  const float slice = multiplying + reading + rows * cost->expand + (float)shape->tokens * cost->copy;
  const int warps = shape->row_warps * shape->slices;
  const float busy = slice * (float)(shape->slices * shape->depth) + (float)warps * cost->step;
  const float bytes = (2 * tokens + rows / 2) * (float)(PORTABLE_SLICE_K * shape->slices * shape->depth);
  return (fp4_tile_costs){.busy = busy,
                          .serial = busy * (1 + cost->lone_warp * 16 / (float)(warps * warps)) + cost->barrier,
                          .fetch = bytes * cost->l2_byte};
}

static const fp4_tile_family tiles = {shapes, SHAPE_COUNT, SHAPE_COUNT, PORTABLE_SLICE_K, 2 * PORTABLE_SLICE_K,
                                      false,  stage_costs};

static bool fits(int kernel, const fp4_cuda_gpu *gpu) {
  return fp4_tiles_fit(&tiles, &shapes[kernel], gpu).resident > 0;
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  return fp4_tiles_choose(&tiles, job, gpu, (int)arithmetic_of(job), kernel, choice);
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  return fp4_tiles_launch(&tiles, call, job, choice);
}

const fp4_cuda_family fp4_cuda_portable_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = SHAPE_COUNT,
    .fits = fits,
    .can_be_invariant = true,
    .takes_wide_weights = true,
    .form = form,
    .choose = choose,
    .workspace_bound = fp4_tiles_workspace_bound,
    .launch = launch,
};
