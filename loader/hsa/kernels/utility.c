/* Launches the quantiser and the change of layout. */
#include "kernels.h"

static fp4_status launch_conversion(const fp4_hsa_call *call, int kernel, const fp4_convert_desc *convert) {
  const fp4_matrix *to = &convert->to;
  int64_t rows = fp4_padded_rows(to->scale_layout, convert->rows);
  int64_t blocks = fp4_padded_blocks(to->scale_layout, fp4_block_count(to->type, convert->columns));
  fp4_gfx_batch batch;
  fp4_gfx_begin(&batch, kernel, convert->batch);
  fp4_gfx_conversion *record = &batch.arguments.conversion;
  record->extent =
      (fp4_gfx_extent){.rows = (uint32_t)rows, .columns = (uint32_t)blocks, .k = (uint32_t)convert->columns};
  record->input = (fp4_input_args){.rows = (uint32_t)convert->rows,
                                   .carry = fp4_mx_carry(convert->quantize),
                                   .global = {to->global_ptr, to->global, (uint32_t)to->global_stride}};
  fp4_fill_view(&record->input.a, &convert->from, convert->columns, convert->batch);
  fp4_fill_view(&record->to, to, convert->columns, convert->batch);
  fp4_status status = fp4_gfx_add(call, &batch, &record->extent, fp4_gfx_tiles(rows, CONVERT_TILE),
                                  fp4_gfx_tiles(blocks, CONVERT_TILE));
  return status == FP4_OK ? fp4_gfx_flush(call, &batch) : status;
}

/* With no rows, resets the global scales. */
static fp4_status find_global(const fp4_hsa_call *call, const fp4_convert_desc *convert, int64_t rows) {
  int64_t waves = rows ? fp4_min(rows, (int64_t)FP4_GFX_RESIDENT_WAVES * call->gpu->cu_count) : 1;
  fp4_gfx_peak arguments = {.global = {convert->to.global_ptr, 1, (uint32_t)convert->to.global_stride},
                            .rows = (uint32_t)rows,
                            .units = (uint32_t)(convert->columns / UNIT_VALUES),
                            .waves = (uint32_t)waves};
  fp4_fill_view(&arguments.from, &convert->from, convert->columns, convert->batch);
  fp4_hsa_launch launch = FP4_GFX_LAUNCH(find_global, arguments, arguments.waves);
  return fp4_gfx_dispatch_along(call, &launch, 1, convert->batch, &arguments.first_entry);
}

fp4_status fp4_hsa_quantize(const fp4_hsa_call *call, const fp4_convert_desc *convert) {
  fp4_status status = FP4_OK;
  if (convert->flags & FP4_COMPUTE_GLOBAL) {
    status = find_global(call, convert, 0);
    if (status == FP4_OK)
      status = find_global(call, convert, convert->rows);
  }
  return status == FP4_OK
             ? launch_conversion(call, convert->to.type == FP4_NVFP4 ? FP4_GFX_quantize_nv : FP4_GFX_quantize_mx,
                                 convert)
             : status;
}

fp4_status fp4_hsa_relayout(const fp4_hsa_call *call, const fp4_convert_desc *convert) {
  return launch_conversion(call, convert->to.type == FP4_NVFP4 ? FP4_GFX_relayout_nv : FP4_GFX_relayout_mx, convert);
}
