/* Launches the kernels that are no products: quantiser, layout conversion, and the routing and sum of an MoE layer. */
#include "loader/cuda/family.h"
#include "ptx/utility/arguments.h"

enum {
  KERNEL_QUANTIZE_NVFP4,
  KERNEL_QUANTIZE_MXFP4,
  KERNEL_RELAYOUT,
  KERNEL_ROUTE,
  KERNEL_SUM_VECTOR,
  KERNEL_SUM_SCALAR
};

#define MAX_GRID_X 0x7FFFFFFF
#define MAX_GRID_Y 0xFFFF
#define CHOICES_PER_WARP 128 /* what a warp reads in one step */

static const fp4_cuda_kernel kernels[] = {
    [KERNEL_QUANTIZE_NVFP4] = {"quantize_nvfp4", UTILITY_THREADS, 0},
    [KERNEL_QUANTIZE_MXFP4] = {"quantize_mxfp4", UTILITY_THREADS, 0},
    [KERNEL_RELAYOUT] = {"relayout", UTILITY_THREADS, 0},
    [KERNEL_ROUTE] = {"moe_route", ROUTE_MAX_THREADS, 0},
    [KERNEL_SUM_VECTOR] = {"moe_sum_vector", UTILITY_THREADS, 0},
    [KERNEL_SUM_SCALAR] = {"moe_sum_scalar", UTILITY_THREADS, 0},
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
      .global = {.at = to->global_ptr, .value = to->global},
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
  return run(call, &(fp4_cuda_launch){
                       .kernel = kernel, .grid = {(unsigned)(convert->batch * tiles)}, .arguments = &arguments});
}

fp4_status fp4_cuda_quantize(const fp4_cuda_call *call, const fp4_convert_desc *convert) {
  return run_conversion(call, convert, convert->to.type == FP4_NVFP4 ? KERNEL_QUANTIZE_NVFP4 : KERNEL_QUANTIZE_MXFP4);
}

fp4_status fp4_cuda_relayout(const fp4_cuda_call *call, const fp4_convert_desc *convert) {
  return run_conversion(call, convert, KERNEL_RELAYOUT);
}

fp4_status fp4_cuda_moe_route(const fp4_cuda_call *call, const fp4_moe_route_desc *route) {
  const int64_t count = route->tokens * route->top_k;
  const unsigned warps = count ? at_most(fp4_ceil_div(count, CHOICES_PER_WARP), ROUTE_MAX_THREADS / 32) : 1;
  const fp4_route_arguments arguments = {
      .choices = route->choices,
      .offsets = route->offsets,
      .row_index = route->row_index,
      .slots = route->slots,
      .count = (uint32_t)count,
      .top_k = (uint32_t)route->top_k,
      .experts = (uint32_t)route->experts,
      .warp_share = (uint32_t)fp4_round_up(fp4_ceil_div(count, warps), 32),
  };
  const fp4_cuda_launch launch = {
      .kernel = KERNEL_ROUTE, .grid = {arguments.experts + 1}, .threads = 32 * warps, .arguments = &arguments};
  return run(call, &launch);
}

static bool rows_hold_vectors(const fp4_matrix *matrix) {
  const size_t element_bytes = matrix->type == FP4_F32 ? 4 : 2;
  return ((uintptr_t)matrix->data | (uintptr_t)matrix->row_stride) % (SUM_VECTOR * element_bytes) == 0;
}

fp4_status fp4_cuda_moe_sum(const fp4_cuda_call *call, const fp4_moe_sum_desc *sum) {
  const bool vectors = sum->n % SUM_VECTOR == 0 && rows_hold_vectors(&sum->in) && rows_hold_vectors(&sum->out);
  const fp4_sum_arguments arguments = {
      .slots = sum->slots,
      .weights = sum->weights,
      .in = sum->in.data,
      .out = sum->out.data,
      .in_stride = sum->in.row_stride,
      .out_stride = sum->out.row_stride,
      .top_k = (uint32_t)sum->top_k,
      .rows = (uint32_t)sum->rows,
      .columns = (uint32_t)sum->n,
      .in_type = sum->in.type,
      .out_type = sum->out.type,
  };
  const int64_t threads_per_token = vectors ? sum->n / SUM_VECTOR : sum->n;
  const fp4_cuda_launch launch = {
      .kernel = vectors ? KERNEL_SUM_VECTOR : KERNEL_SUM_SCALAR,
      .grid = {(unsigned)sum->tokens, at_most(fp4_ceil_div(threads_per_token, UTILITY_THREADS), MAX_GRID_Y)},
      .arguments = &arguments,
  };
  return run(call, &launch);
}
