/* The sm_120_eight family: MXFP8 x MXFP4, where 8 bits are allowed. */
#include "ptx/sm_120_eight/sm_120_eight.h"
#include "loader/cuda/portable/tiles.h"
#include "loader/cuda/sm_120/costs.h"

#define SHAPE(tokens, ...) {FP4_MXFP8, tokens, __VA_ARGS__, .depth = 1, .run = (tokens)},
static const fp4_tile_shape shapes[] = {SM120_EIGHT_KERNELS(SHAPE)};

#define PRODUCT_KERNEL(...) FP4_TILE_KERNEL("sm120_eight", __VA_ARGS__),
static const fp4_cuda_kernel kernels[] = {SM120_EIGHT_KERNELS(PRODUCT_KERNEL) FP4_TILE_REDUCE_KERNEL("sm120_eight")};
enum { SHAPE_COUNT = sizeof shapes / sizeof *shapes };

_Static_assert(SM120_EIGHT_SLICE_K == SM120_SLICE_K, "the costs are those of the sm_120 family's stages");
static const fp4_tile_family tiles = {shapes,        SHAPE_COUNT, SHAPE_COUNT,          SM120_SLICE_K,
                                      SM120_SLICE_K, true,        fp4_sm120_stage_costs};

static fp4_stage_form form(const fp4_job *job) {
  const bool rounds = fp4_may_round_to_mxfp8(job) && job->gemm.a.type != FP4_MXFP8;
  return (fp4_stage_form){.type = rounds ? FP4_MXFP8 : FP4_TYPE_DEFAULT};
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  return fp4_may_round_to_mxfp8(job) && (kernel != FP4_CUDA_ANY_KERNEL || fp4_cuda_mxfp8_pays(job, gpu)) &&
         fp4_tiles_choose(&tiles, job, gpu, FP4_MXFP8, kernel, choice);
}

static size_t workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return fp4_may_round_to_mxfp8(job) ? fp4_tiles_workspace_bound(job, gpu) : 0;
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  return fp4_tiles_launch(&tiles, call, job, choice);
}

const fp4_cuda_family fp4_cuda_sm_120_eight_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = SHAPE_COUNT,
    .form = form,
    .choose = choose,
    .workspace_bound = workspace_bound,
    .launch = launch,
};
