/* Gathers problems into launches. */
#include "kernels.h"

enum {
  PANEL_ROW_TILES = 8,  /* a die's 32 workgroups then cover 8 by 4 tiles */
  MAX_GRID_X = 1 << 21, /* workgroups, so that a packet's count of threads fits 32 bits */
  MAX_GRID_Y = 65535,
};

_Static_assert(sizeof((fp4_gfx_batch *)0)->arguments <= FP4_HSA_MAX_ARGUMENTS, "a batch is one argument block");
_Static_assert(offsetof(fp4_gfx_batch, arguments.products) - offsetof(fp4_gfx_batch, arguments) ==
                   sizeof(fp4_gfx_launch),
               "records follow the header");

fp4_status fp4_gfx_dispatch_along(const fp4_hsa_call *call, fp4_hsa_launch *launch, int axis, int64_t count,
                                  uint32_t *first) {
  int64_t most = axis == 0 ? MAX_GRID_X : MAX_GRID_Y;
  fp4_status status = FP4_OK;
  for (int64_t done = 0; done < count && status == FP4_OK; done += most) {
    *first = (uint32_t)done;
    launch->grid[axis] = (uint32_t)fp4_min(count - done, most);
    status = fp4_hsa_dispatch(call, launch);
    launch->continues = true;
  }
  return status;
}

void fp4_gfx_begin(fp4_gfx_batch *batch, int kernel, int64_t entries) {
  batch->launch = (fp4_hsa_launch){.kernel = kernel, .arguments = &batch->arguments};
  batch->tiles = 0;
  batch->entries = entries;
  batch->arguments.header = (fp4_gfx_launch){0};
}

/* Experts share no weights, so their tiles go row by row, which also leaves the unused ones at the end. */
fp4_status fp4_gfx_add(const fp4_hsa_call *call, fp4_gfx_batch *batch, fp4_gfx_extent *extent, int64_t row_tiles,
                       int64_t column_tiles) {
  fp4_gfx_launch *header = &batch->arguments.header;
  int64_t panels = header->experts ? row_tiles : fp4_gfx_tiles(row_tiles, PANEL_ROW_TILES);
  int64_t panel_rows = fp4_ceil_div(row_tiles, panels);
  extent->first_tile = (uint32_t)batch->tiles;
  extent->panel_rows = fp4_gfx_make_divisor(panel_rows);
  extent->column_tiles = fp4_gfx_make_divisor(column_tiles);
  batch->tiles += panels * panel_rows * column_tiles;
  return ++header->problem_count == MAX_PROBLEMS ? fp4_gfx_flush(call, batch) : FP4_OK;
}

fp4_status fp4_gfx_flush(const fp4_hsa_call *call, fp4_gfx_batch *batch) {
  fp4_gfx_launch *header = &batch->arguments.header;
  if (batch->tiles >= UINT32_MAX)
    return fp4_fail(call->error, FP4_ERROR_ARGUMENT, "the output has %lld tiles, more than any GPU's memory holds",
                    (long long)batch->tiles);
  header->spread_end = header->experts ? 0 : (uint32_t)batch->tiles / DIES * DIES;
  fp4_hsa_launch launch = batch->launch;
  size_t record_size = fp4_hsa_kernels[launch.kernel].argument_bytes - sizeof *header;
  launch.argument_size = sizeof *header + header->problem_count * record_size;
  launch.kernel += header->problem_count > 1 ? FP4_GFX_MANY : 0;
  fp4_status status = FP4_OK;
  for (int64_t tile = 0; tile < batch->tiles && status == FP4_OK; tile += MAX_GRID_X) {
    header->first_workgroup = (uint32_t)tile;
    launch.grid[0] = (uint32_t)fp4_min(batch->tiles - tile, MAX_GRID_X);
    status = fp4_gfx_dispatch_along(call, &launch, 1, batch->entries, &header->first_entry);
  }
  batch->launch.continues = launch.continues;
  batch->tiles = header->problem_count = 0;
  return status;
}
