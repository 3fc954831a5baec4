/* Launches the quantiser, the change of layout, and the routing and sum of an MoE layer. */
#include "kernels.h"

enum { ROUTE_CHOICES_PER_WAVE = 256 };

void fp4_gfx_begin_quantizing(fp4_gfx_batch *batch, fp4_quantizer rule, fp4_type from, int64_t entries) {
  fp4_gfx_begin(batch, rule == FP4_QUANTIZE_NVFP4 ? FP4_GFX_QUANTIZE_NV : FP4_GFX_QUANTIZE_MX, entries);
  batch->arguments.header.source_type = from;
  batch->arguments.header.round_carry = fp4_mx_carry(rule);
}

void fp4_gfx_add_conversion(fp4_gfx_batch *batch, const fp4_matrix *from, const fp4_matrix *to, int64_t rows,
                            int64_t columns) {
  int64_t blocks = fp4_block_count(to->type, columns);
  int64_t padded_rows = fp4_padded_rows(to->scale_layout, rows);
  int64_t padded_blocks = fp4_padded_blocks(to->scale_layout, blocks);
  fp4_gfx_conversion *record = &batch->arguments.conversions[batch->arguments.header.problem_count];
  *record = (fp4_gfx_conversion){.extent = {.rows = (uint32_t)padded_rows, .columns = (uint32_t)padded_blocks},
                                 .from = fp4_gfx_make_operand(from, columns),
                                 .to = fp4_gfx_make_operand(to, columns),
                                 .rows = (uint32_t)rows,
                                 .blocks = (uint32_t)blocks,
                                 .from_aligned = fp4_gfx_is_aligned(from, batch->entries > 1),
                                 .to_aligned = fp4_gfx_is_aligned(to, batch->entries > 1)};
  fp4_gfx_add(batch, &record->extent, fp4_gfx_tiles(padded_rows, CONVERT_TILE),
              fp4_gfx_tiles(padded_blocks, CONVERT_TILE));
}

static fp4_status convert_once(const fp4_hsa_call *call, fp4_gfx_batch *batch, const fp4_convert_desc *convert) {
  fp4_gfx_add_conversion(batch, &convert->from, &convert->to, convert->rows, convert->columns);
  return fp4_gfx_flush(call, batch, sizeof(fp4_gfx_conversion));
}

fp4_status fp4_hsa_quantize(const fp4_hsa_call *call, const fp4_convert_desc *convert) {
  fp4_gfx_batch batch;
  fp4_gfx_begin_quantizing(&batch, convert->quantize, convert->from.type, convert->batch);
  return convert_once(call, &batch, convert);
}

fp4_status fp4_hsa_relayout(const fp4_hsa_call *call, const fp4_convert_desc *convert) {
  fp4_gfx_batch batch;
  fp4_gfx_begin(&batch, convert->to.type == FP4_NVFP4 ? FP4_GFX_RELAYOUT_NV : FP4_GFX_RELAYOUT_MX, convert->batch);
  return convert_once(call, &batch, convert);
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
  return fp4_hsa_dispatch(call, &(fp4_hsa_launch){.kernel = FP4_GFX_MOE_ROUTE,
                                                  .grid = {arguments.experts + 1},
                                                  .threads = arguments.waves * WAVE_LANES,
                                                  .arguments = &arguments,
                                                  .argument_size = sizeof arguments});
}

fp4_status fp4_hsa_moe_sum(const fp4_hsa_call *call, const fp4_moe_sum_desc *sum) {
  fp4_gfx_sum arguments = {.in = fp4_gfx_make_plane(&sum->in),
                           .out = fp4_gfx_make_plane(&sum->out),
                           .slots = sum->slots,
                           .weights = sum->weights,
                           .top_k = (uint32_t)sum->top_k,
                           .rows = (uint32_t)sum->rows,
                           .columns = (uint32_t)sum->n};
  fp4_hsa_launch launch = {.kernel = FP4_GFX_MOE_SUM,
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
