// The second launch of a product whose K was sliced: adds the slices' sums in order, and finishes them.
//
// Tiling   A workgroup is one wave, and its tile one patch.
// Waits    No LDS and no barrier.

.macro add_slices_kernel name
  begin_kernel \name
  declare_work work
  .set problem, work + WORK_PROBLEM
  .set entry, work + WORK_ENTRY
  .set columns, EXTENT_OF(work,EXTENT_COLUMNS)
  sgpr slices, SLICES_BYTES/4
  sgprs first_row, row_end, first_column, gated
  vgpr globals, GLOBALS_SIZE
  vgpr results, PATCH_SIZE
  find_tile work, PRODUCT_BYTES, load_slices
  find_rows first_row, row_end, work, FRAGMENT_ROWS
  is_gated gated, gated
  s_mul_i32 s[first_column], s[work+WORK_COLUMN_TILE], PATCH_COLUMNS
  s_lshr_b32 s[first_column], s[first_column], s[gated]
  add_stored_slices results, LAUNCH_OF(work,LAUNCH_SLICES), slices, entry, gated, first_row, row_end, \
      first_column, columns
  open_finish globals, problem, entry
  finish_lone_patch results, globals, problem, entry, first_row, row_end, first_column, columns
  end_list_kernel \name, WAVE_LANES, 0, PRODUCT_BYTES
.endm

.macro load_slices record
  load_fields slices, \record, PRODUCT_SLICES, SLICES_BYTES
  load_fields gated, \record, PRODUCT_FINISH+FINISH_OPTIONS
.endm
