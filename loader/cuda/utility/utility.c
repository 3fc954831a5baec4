/* Launches the kernels that are no products: quantiser, layout conversion, and the routing and sum of an MoE layer. */
#include "ptx/utility/arguments.h"
#include "routes.h"

enum {
  KERNEL_QUANTIZE_NVFP4,
  KERNEL_QUANTIZE_MXFP4,
  KERNEL_RESET_GLOBALS,
  KERNEL_RAISE_GLOBALS,
  KERNEL_RELAYOUT,
  KERNEL_LOGIT,
  KERNEL_LOGITS_FEW,
  KERNEL_LOGITS_MANY,
  KERNEL_CHOOSE,
  KERNEL_ROUTE,
  KERNEL_SUM_VECTOR,
  KERNEL_SUM_SCALAR
};

#define MAX_GRID_X 0x7FFFFFFF
#define MAX_GRID_Y 0xFFFF
#define CHOICES_PER_WARP 128 /* what a warp reads in one step */
#define LOGITS_SHARED_BYTES(tiles) (16 * LOGITS_MOST_THREADS * ((tiles) + 1))
#define MOST_LOGITS_PER_SM 4     /* with a block for each */
#define MOST_FEW_BLOCKS_PER_SM 2 /* past that, the wide tiling's fewer reads of each row win */

_Static_assert(CHOOSE_MOST_EXPERTS == FP4_MAX_EXPERTS && FP4_MAX_EXPERT_GROUPS <= 32, "a lane for each group");
_Static_assert(SCORING_SOFTMAX == FP4_SOFTMAX && SCORING_SIGMOID == FP4_SIGMOID, "scoring rules");

static const fp4_cuda_kernel kernels[] = {
    [KERNEL_QUANTIZE_NVFP4] = {"quantize_nvfp4", UTILITY_THREADS, 0},
    [KERNEL_QUANTIZE_MXFP4] = {"quantize_mxfp4", UTILITY_THREADS, 0},
    [KERNEL_RESET_GLOBALS] = {"reset_globals", 1, 0},
    [KERNEL_RAISE_GLOBALS] = {"raise_globals", UTILITY_THREADS, 0},
    [KERNEL_RELAYOUT] = {"relayout", UTILITY_THREADS, 0},
    [KERNEL_LOGIT] = {"router_logit", LOGITS_MOST_THREADS, 0},
    [KERNEL_LOGITS_FEW] = {"router_logits_few", LOGITS_MOST_THREADS, LOGITS_SHARED_BYTES(1)},
    [KERNEL_LOGITS_MANY] = {"router_logits_many", LOGITS_MOST_THREADS, LOGITS_SHARED_BYTES(LOGITS_MANY_TILES)},
    [KERNEL_CHOOSE] = {"moe_choose", 32 * CHOOSE_WARPS, 0},
    [KERNEL_ROUTE] = {"moe_route", ROUTE_MAX_THREADS, 0},
    [KERNEL_SUM_VECTOR] = {"moe_sum_vector", SUM_MAX_THREADS, 0},
    [KERNEL_SUM_SCALAR] = {"moe_sum_scalar", SUM_MAX_THREADS, 0},
};

const fp4_cuda_family fp4_cuda_utility_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof kernels[0],
};

static unsigned at_most(int64_t value, int64_t limit) {
  return (unsigned)(value < limit ? value : limit);
}

/* The call may be another family's. */
static fp4_status run(const fp4_cuda_call *call, const fp4_cuda_launch *launch) {
  fp4_cuda_call own = *call;
  own.module = FP4_CUDA_UTILITY_MODULE;
  return fp4_cuda_run(&own, launch);
}

static fp4_status run_conversion(const fp4_cuda_call *call, const fp4_convert_desc *convert, int kernel) {
  const fp4_matrix *to = &convert->to;
  const int64_t units = convert->columns / CONVERT_UNIT;
  const int block_shift = to->type == FP4_MXFP4;
  int64_t padded_rows = convert->rows;
  int64_t padded_units = units;
  if (to->scales && to->scale_layout != FP4_LINEAR) {
    padded_rows = fp4_round_up(convert->rows, to->scale_layout == FP4_TILED ? 128 : 256);
    padded_units = fp4_scale_pitch(to, convert->columns) << block_shift;
  }
  const int64_t column_tiles = fp4_ceil_div(padded_units, 32);
  const int64_t row_tiles = fp4_ceil_div(padded_rows, CONVERT_TILE_ROWS);
  const int64_t tiles = column_tiles * row_tiles;
  if (tiles == 0)
    return FP4_OK;
  if (convert->batch > MAX_GRID_X / tiles)
    return fp4_fail(call->error, FP4_ERROR_ARGUMENT, "one call converts fewer than 2^31 tiles of 8 rows by 512 values");
  fp4_convert_arguments arguments = {
      .global = {.at = to->global_ptr, .value = to->global, .entry_stride = (uint32_t)to->global_stride},
      .column_tiles = (uint32_t)column_tiles,
      .row_tiles = (uint32_t)row_tiles,
      .rows = (uint32_t)convert->rows,
      .units = (uint32_t)units,
      .padded_rows = (uint32_t)padded_rows,
      .padded_units = (uint32_t)padded_units,
      .carry = fp4_mx_carry(convert->quantize),
      .block_shift = (uint32_t)block_shift,
  };
  fp4_fill_view(&arguments.from, &convert->from, convert->columns, convert->batch);
  fp4_fill_view(&arguments.to, to, convert->columns, convert->batch);
  const int64_t blocks = convert->batch * (kernel == KERNEL_RESET_GLOBALS ? 1 : tiles);
  return run(call, &(fp4_cuda_launch){.kernel = kernel, .grid = {(unsigned)blocks}, .arguments = &arguments});
}

fp4_status fp4_cuda_quantize(const fp4_cuda_call *call, const fp4_convert_desc *convert) {
  fp4_status status = FP4_OK;
  if (convert->flags & FP4_COMPUTE_GLOBAL) {
    status = run_conversion(call, convert, KERNEL_RESET_GLOBALS);
    if (!status)
      status = run_conversion(call, convert, KERNEL_RAISE_GLOBALS);
  }
  const int kernel = convert->to.type == FP4_NVFP4 ? KERNEL_QUANTIZE_NVFP4 : KERNEL_QUANTIZE_MXFP4;
  return status ? status : run_conversion(call, convert, kernel);
}

fp4_status fp4_cuda_relayout(const fp4_cuda_call *call, const fp4_convert_desc *convert) {
  return run_conversion(call, convert, KERNEL_RELAYOUT);
}

static fp4_status run_logits(const fp4_cuda_call *call, const fp4_choice_job *job) {
  const fp4_router *router = job->router;
  const fp4_logits_arguments arguments = {
      .matrix = {.data = router->matrix.data, .stride = router->matrix.row_stride},
      .a = {.data = job->a->data, .stride = job->a->row_stride},
      .norm = job->norm->weight,
      .tokens = (uint32_t)job->tokens,
      .experts = (uint32_t)router->experts,
      .units = (uint32_t)(job->k / 16),
      .a_type = (uint8_t)job->a->type,
      .norm_type = (uint8_t)job->norm->type,
      .bias_type = (uint8_t)router->bias.type,
      .out = job->logits,
      .bias = {.data = router->bias.data, .stride = router->bias.stride},
      .epsilon = job->norm->epsilon,
  };
  const int64_t token_tiles = fp4_ceil_div(job->tokens, 16);
  const int64_t expert_tiles = fp4_ceil_div(router->experts, 8);
  fp4_cuda_launch launch = {.kernel = KERNEL_LOGITS_FEW,
                            .grid = {(unsigned)token_tiles, (unsigned)expert_tiles},
                            .overlap = true,
                            .arguments = &arguments};
  if (token_tiles * expert_tiles > (int64_t)MOST_FEW_BLOCKS_PER_SM * call->gpu->sm_count) {
    launch.kernel = KERNEL_LOGITS_MANY;
    launch.grid[0] = (unsigned)fp4_ceil_div(token_tiles, LOGITS_MANY_TOKEN_WARPS);
    launch.grid[1] = (unsigned)fp4_ceil_div(expert_tiles, LOGITS_MANY_TILES);
  } else if (job->flags & FP4_BATCH_INVARIANT) { /* as many slices of K as the other tiling has */
    launch.threads = LOGITS_MOST_THREADS / LOGITS_MANY_TOKEN_WARPS;
  } else if (job->tokens * router->experts <= (int64_t)MOST_LOGITS_PER_SM * call->gpu->sm_count) {
    launch.kernel = KERNEL_LOGIT;
    launch.grid[0] = (unsigned)router->experts;
    launch.grid[1] = (unsigned)job->tokens;
    launch.threads = at_most(fp4_round_up(arguments.units, 32), LOGITS_MOST_THREADS);
  }
  launch.shared_bytes = (unsigned)kernels[launch.kernel].shared_bytes;
  return run(call, &launch);
}

fp4_status fp4_cuda_moe_choose(const fp4_cuda_call *call, const fp4_choice_job *job) {
  const fp4_router *router = job->router;
  const fp4_status status = router->matrix.type ? run_logits(call, job) : FP4_OK;
  const fp4_choose_arguments arguments = {
      .logits = router->matrix.type ? job->logits : router->logits,
      .biases = router->choice_bias,
      .choices = job->choices,
      .weights = job->weights,
      .tokens = (uint32_t)job->tokens,
      .experts = (uint32_t)router->experts,
      .top_k = (uint32_t)router->top_k,
      .scoring = router->scoring,
      .group_count = (uint32_t)router->groups,
      .group_size = (uint32_t)(router->experts / router->groups),
      .top_groups = (uint32_t)router->top_groups,
      .normalizes = !(router->flags & FP4_UNNORMALIZED),
      .scale = router->scale,
  };
  const fp4_cuda_launch launch = {.kernel = KERNEL_CHOOSE,
                                  .grid = {(unsigned)fp4_ceil_div(job->tokens, CHOOSE_WARPS)},
                                  .overlap = true,
                                  .arguments = &arguments};
  return status ? status : run(call, &launch);
}

unsigned fp4_cuda_plan_sort(const fp4_moe_route_desc *route, unsigned least_threads, fp4_route_arguments *arguments) {
  const int64_t count = route->tokens * route->top_k;
  const unsigned warps =
      at_most(fp4_max(fp4_ceil_div(count, CHOICES_PER_WARP), least_threads / 32), ROUTE_MAX_THREADS / 32);
  *arguments = (fp4_route_arguments){
      .choices = route->choices,
      .offsets = route->offsets,
      .row_index = route->row_index,
      .slots = route->slots,
      .count = (uint32_t)count,
      .top_k = (uint32_t)route->top_k,
      .experts = (uint32_t)route->experts,
      .warp_share = (uint32_t)fp4_round_up(fp4_ceil_div(count, warps), 32),
  };
  return 32 * warps;
}

fp4_status fp4_cuda_moe_route(const fp4_cuda_call *call, const fp4_moe_route_desc *route) {
  fp4_route_arguments arguments;
  const unsigned threads = fp4_cuda_plan_sort(route, 32, &arguments);
  const fp4_cuda_launch launch = {.kernel = KERNEL_ROUTE,
                                  .grid = {arguments.experts + 1},
                                  .threads = threads,
                                  .overlap = true,
                                  .arguments = &arguments};
  return run(call, &launch);
}

static bool rows_align(const fp4_matrix *matrix, size_t bytes) {
  return ((uintptr_t)matrix->data | (uintptr_t)matrix->row_stride) % bytes == 0;
}

bool fp4_cuda_plan_sum(const fp4_moe_sum_desc *sum, fp4_sum_arguments *arguments, fp4_cuda_launch *launch) {
  const int64_t width = SUM_VECTOR_BYTES / (sum->in.type == FP4_F32 ? 4 : 2);
  const size_t quad_bytes = sum->out.type == FP4_F32 ? 16 : 8;
  const bool vectors = sum->n % width == 0 && rows_align(&sum->in, SUM_VECTOR_BYTES) &&
                       rows_align(&sum->out, quad_bytes) && (!sum->addend.data || rows_align(&sum->addend, quad_bytes));
  *arguments = (fp4_sum_arguments){
      .slots = sum->slots,
      .weights = sum->weights,
      .in = sum->in.data,
      .out = sum->out.data,
      .in_stride = sum->in.row_stride,
      .out_stride = sum->out.row_stride,
      .addend = sum->addend.data,
      .addend_stride = sum->addend.row_stride,
      .top_k = (uint32_t)sum->top_k,
      .rows = (uint32_t)sum->rows,
      .columns = (uint32_t)sum->n,
      .in_type = sum->in.type,
      .out_type = sum->out.type,
  };
  const int64_t threads_per_token = vectors ? sum->n / width : sum->n;
  const int64_t blocks = fp4_max(fp4_ceil_div(threads_per_token, SUM_MAX_THREADS), 1);
  *launch = (fp4_cuda_launch){
      .grid = {(unsigned)sum->tokens, at_most(blocks, MAX_GRID_Y)},
      .threads = (unsigned)fp4_round_up(fp4_ceil_div(threads_per_token, blocks), 32),
      .overlap = true,
      .arguments = arguments,
  };
  return vectors;
}

fp4_status fp4_cuda_moe_sum(const fp4_cuda_call *call, const fp4_moe_sum_desc *sum) {
  fp4_sum_arguments arguments;
  fp4_cuda_launch launch;
  const bool vectors = fp4_cuda_plan_sum(sum, &arguments, &launch);
  launch.kernel = vectors ? KERNEL_SUM_VECTOR : KERNEL_SUM_SCALAR;
  return run(call, &launch);
}
