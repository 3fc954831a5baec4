/* Gathers problems into launches, and describes matrices as the kernels read them. */
#include "kernels.h"
#include "loader/cuda/pitch.h"

enum {
  PANEL_ROW_TILES = 8,  /* a die's 32 workgroups then cover 8 by 4 tiles */
  MAX_GRID_X = 1 << 22, /* workgroups, so that a packet's count of threads fits 32 bits */
};

_Static_assert(sizeof((fp4_gfx_batch *)0)->arguments <= FP4_HSA_MAX_ARGUMENTS, "a batch is one argument block");
_Static_assert(offsetof(fp4_gfx_batch, arguments.products) - offsetof(fp4_gfx_batch, arguments) == LAUNCH_BYTES,
               "records follow the header");

static void empty_batch(fp4_gfx_batch *batch) {
  batch->tiles = 0;
  batch->arguments.header.problem_count = 0;
  memset(batch->arguments.header.first_tile, 0xFF, sizeof batch->arguments.header.first_tile);
}

void fp4_gfx_begin(fp4_gfx_batch *batch, int kernel, int64_t entries) {
  batch->launch = (fp4_hsa_launch){.kernel = kernel, .arguments = &batch->arguments};
  batch->entries = entries;
  batch->arguments.header = (fp4_gfx_launch){0};
  empty_batch(batch);
}

/* Experts share no weights, so their tiles go row by row, which also leaves the unused ones at the end. */
void fp4_gfx_add(fp4_gfx_batch *batch, fp4_gfx_extent *extent, int64_t row_tiles, int64_t column_tiles) {
  fp4_gfx_launch *header = &batch->arguments.header;
  int64_t panels = header->experts ? row_tiles : fp4_gfx_tiles(row_tiles, PANEL_ROW_TILES);
  int64_t panel_rows = fp4_ceil_div(row_tiles, panels);
  extent->panel_rows = fp4_gfx_make_divisor(panel_rows);
  extent->column_tiles = fp4_gfx_make_divisor(column_tiles);
  header->first_tile[header->problem_count++] = (uint32_t)batch->tiles;
  batch->tiles += panels * panel_rows * column_tiles;
}

fp4_status fp4_gfx_flush(const fp4_hsa_call *call, fp4_gfx_batch *batch, size_t record_size) {
  fp4_gfx_launch *header = &batch->arguments.header;
  if (batch->tiles >= UINT32_MAX)
    return fp4_fail(call->error, FP4_ERROR_ARGUMENT, "the output has %lld tiles, more than any GPU's memory holds",
                    (long long)batch->tiles);
  header->spread_end = header->experts ? 0 : (uint32_t)batch->tiles / DIES * DIES;
  batch->launch.argument_size = LAUNCH_BYTES + header->problem_count * record_size;
  fp4_status status = FP4_OK;
  for (int64_t entry = 0; entry < batch->entries && status == FP4_OK; entry += FP4_GFX_MAX_GRID_Y)
    for (int64_t tile = 0; tile < batch->tiles && status == FP4_OK; tile += MAX_GRID_X) {
      header->first_workgroup = (uint32_t)tile;
      header->first_entry = (uint32_t)entry;
      batch->launch.grid[0] = (uint32_t)fp4_gfx_min(batch->tiles - tile, MAX_GRID_X);
      batch->launch.grid[1] = (uint32_t)fp4_gfx_min(batch->entries - entry, FP4_GFX_MAX_GRID_Y);
      status = fp4_hsa_dispatch(call, &batch->launch);
      batch->launch.continues = true;
    }
  empty_batch(batch);
  return status;
}

fp4_gfx_operand fp4_gfx_make_operand(const fp4_matrix *matrix, int64_t columns) {
  return (fp4_gfx_operand){.data = matrix->data,
                           .scales = matrix->scales,
                           .data_pitch = fp4_data_pitch(matrix, columns),
                           .scale_pitch = fp4_scale_pitch(matrix, columns),
                           .data_batch = matrix->data ? matrix->batch_stride : 0,
                           .scale_batch = matrix->scales ? matrix->scale_batch_stride : 0,
                           .global_ptr = matrix->global_ptr,
                           .global = matrix->global,
                           .data_layout = (uint16_t)matrix->data_layout,
                           .scale_layout = (uint16_t)matrix->scale_layout};
}

fp4_gfx_plane fp4_gfx_make_plane(const fp4_matrix *matrix) {
  return (fp4_gfx_plane){.data = matrix->data,
                         .batch = matrix->batch_stride,
                         .stride = matrix->row_stride,
                         .type = matrix->type,
                         .aligned = fp4_gfx_is_aligned(matrix, true)};
}
