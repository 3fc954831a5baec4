/* Launches the quantiser, the change of layout, and the routing and sum of an MoE layer. */
#include "kernels.h"

enum { ROUTE_CHOICES_PER_WAVE = 256 };

fp4_status fp4_gfx_add_conversion(const fp4_hsa_call *call, fp4_gfx_batch *batch, const fp4_convert_desc *convert) {
  const fp4_matrix *to = &convert->to;
  int64_t rows = fp4_padded_rows(to->scale_layout, convert->rows);
  int64_t blocks = fp4_padded_blocks(to->scale_layout, fp4_block_count(to->type, convert->columns));
  fp4_gfx_conversion *record = &batch->arguments.conversions[batch->arguments.header.problem_count];
  record->extent =
      (fp4_gfx_extent){.rows = (uint32_t)rows, .columns = (uint32_t)blocks, .k = (uint32_t)convert->columns};
  record->input = (fp4_input_args){.rows = (uint32_t)convert->rows,
                                   .carry = fp4_mx_carry(convert->quantize),
                                   .global = {to->global_ptr, to->global, (uint32_t)to->global_stride}};
  fp4_fill_view(&record->input.a, &convert->from, convert->columns, convert->batch);
  fp4_fill_view(&record->to, to, convert->columns, convert->batch);
  return fp4_gfx_add(call, batch, &record->extent, fp4_gfx_tiles(rows, CONVERT_TILE),
                     fp4_gfx_tiles(blocks, CONVERT_TILE));
}

static fp4_status convert_once(const fp4_hsa_call *call, int kernel, const fp4_convert_desc *convert) {
  fp4_gfx_batch batch;
  fp4_gfx_begin(&batch, kernel, convert->batch);
  fp4_status status = fp4_gfx_add_conversion(call, &batch, convert);
  return status == FP4_OK ? fp4_gfx_flush(call, &batch) : status;
}

fp4_status fp4_hsa_quantize(const fp4_hsa_call *call, const fp4_convert_desc *convert) {
  return convert_once(call, fp4_gfx_quantizer(convert->to.type), convert);
}

fp4_status fp4_hsa_relayout(const fp4_hsa_call *call, const fp4_convert_desc *convert) {
  return convert_once(call, convert->to.type == FP4_NVFP4 ? FP4_GFX_relayout_nv : FP4_GFX_relayout_mx, convert);
}

fp4_status fp4_hsa_moe_route(const fp4_hsa_call *call, const fp4_moe_route_desc *route) {
  int64_t count = route->tokens * route->top_k;
  int64_t waves = count ? fp4_gfx_min(fp4_gfx_tiles(count, ROUTE_CHOICES_PER_WAVE), ROUTE_MAX_WAVES) : 1;
  fp4_gfx_route arguments = {.choices = route->choices,
                             .offsets = route->offsets,
                             .row_index = route->row_index,
                             .slots = route->slots,
                             .top_k = fp4_gfx_make_divisor(route->top_k),
                             .count = (uint32_t)count,
                             .experts = (uint32_t)route->experts,
                             .waves = (uint32_t)waves,
                             .share = (uint32_t)fp4_round_up(fp4_ceil_div(count, waves), WAVE_LANES)};
  return fp4_hsa_dispatch(call, &(fp4_hsa_launch){.kernel = FP4_GFX_moe_route,
                                                  .grid = {arguments.experts + 1},
                                                  .threads = arguments.waves * WAVE_LANES,
                                                  .arguments = &arguments,
                                                  .argument_size = sizeof arguments});
}

fp4_status fp4_hsa_moe_sum(const fp4_hsa_call *call, const fp4_moe_sum_desc *sum) {
  fp4_gfx_sum arguments = {.in = sum->in.data,
                           .in_stride = sum->in.row_stride,
                           .in_type = sum->in.type,
                           .out = sum->out.data,
                           .out_stride = sum->out.row_stride,
                           .out_type = sum->out.type,
                           .slots = sum->slots,
                           .weights = sum->weights,
                           .top_k = (uint32_t)sum->top_k,
                           .rows = (uint32_t)sum->rows,
                           .columns = (uint32_t)sum->n};
  fp4_hsa_launch launch = {.kernel = FP4_GFX_moe_sum,
                           .grid = {(uint32_t)fp4_gfx_tiles(sum->n, SUM_THREADS)},
                           .arguments = &arguments,
                           .argument_size = sizeof arguments};
  fp4_status status = FP4_OK;
  for (int64_t token = 0; token < sum->tokens && status == FP4_OK; token += FP4_GFX_MAX_GRID_Y) {
    arguments.first_token = (uint32_t)token;
    launch.grid[1] = (uint32_t)fp4_gfx_min(sum->tokens - token, FP4_GFX_MAX_GRID_Y);
    status = fp4_hsa_dispatch(call, &launch);
  }
  return status;
}
