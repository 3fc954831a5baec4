// What every product kernel does before its loop: find its rows and columns, and point each lane at its data.
//
// A fragment is 16 rows by STEP_K columns, and a lane holds a run of 32 values of one row. A wave owns COLUMN_FRAGMENTS
// of the weights. The odd ones come from b2: in a gated product they cover the same columns as the even ones before
// them, and otherwise the next 16. Past an edge, weights repeat their last row and activations are zero; what they give
// is never stored.

// Sets the constants that the other macros read, and declares the registers that last to the end.
.macro begin_product name, activations, weights, row_fragments, column_fragments, fetched_row_fragments, depth, staged
  begin_kernel \name
  .set A_TYPE, \activations
  .set B_TYPE, \weights
  .set ROW_FRAGMENTS, \row_fragments
  .set COLUMN_FRAGMENTS, \column_fragments
  .set A_FETCHES, \fetched_row_fragments
  .set B_FETCHES, COLUMN_FRAGMENTS
  .set DEPTH, \depth
  describe_arithmetic
  .set A_DIRECT, \staged && !A_NEEDS_WORK
  .set B_DIRECT, 0
  .set A_HALVED, IN_FP8
  .set B_HALVED, 0
  require A_DIRECT||!A_HALVED, "only loads to LDS take a run in halves"
  .set A_ODD_RUNS, RUNS_IN_ROWS
  .if \staged
    .set A_ODD_RUNS, RUNS_IN_QUADS
  .endif
  .set B_ODD_RUNS, RUNS_IN_ROWS
  describe_side A
  describe_side B

  sgprs first_row, row_end
  declare_work work
  .set problem, work + WORK_PROBLEM
  .set entry, work + WORK_ENTRY
  .set column_tile, work + WORK_COLUMN_TILE
  .set waves, LAUNCH_OF(work,LAUNCH_WAVES)
  .set columns, EXTENT_OF(work,EXTENT_COLUMNS)
  .set k, EXTENT_OF(work,EXTENT_K)
  sgprs first_column, gated, start_step
  sgprs source_type, carry, A_scale_layout, B_data_layout, B_scale_layout
  sgprs A_words_from, B_words_from
  sgpr live_rows, 2*A_FETCHES
  vgpr globals, GLOBALS_SIZE
  scope sums
  vgpr sums, 4*ROW_FRAGMENTS*COLUMN_FRAGMENTS

  scope loop
  vgprs one, A_run, B_run
  vgpr A_pointers, 4*A_FETCHES
  vgpr B_pointers, 4*B_FETCHES
  v_mov_b32 v[one], 1.0

  // begin_fetching ends this scope.
  scope views
  sgpr view_a, VIEW_BYTES/4
  sgpr row_index, 2
  sgpr view_b, VIEW_BYTES/4
  sgpr a_rows
  sgpr view_b2, VIEW_BYTES/4
  find_tile work, PRODUCT_BYTES, load_product
  find_rows first_row, row_end, work, FRAGMENT_ROWS*ROW_FRAGMENTS
  is_gated gated, gated
  byte_field source_type, view_a, VIEW_TYPE
  byte_field A_scale_layout, view_a, VIEW_SCALE_LAYOUT
  byte_field B_data_layout, view_b, VIEW_DATA_LAYOUT
  byte_field B_scale_layout, view_b, VIEW_SCALE_LAYOUT
  s_cmp_eq_u32 s[entry], 0
  s_cbranch_scc1 .Lentry_selected\@
  select_entry view_a, entry
  select_entry view_b, entry
  select_entry view_b2, entry
.Lentry_selected\@:
  .if A_BY_WORDS
    decide_scale_words A, view_a
  .endif
  .if B_BY_WORDS
    decide_scale_words B, view_b, view_b2
  .endif
.endm

.macro load_product record
  load_fields view_a, \record, PRODUCT_INPUT+INPUT_A, VIEW_BYTES
  load_fields row_index, \record, PRODUCT_INPUT+INPUT_ROW_INDEX, 8
  load_fields a_rows, \record, PRODUCT_INPUT+INPUT_ROWS
  load_fields carry, \record, PRODUCT_INPUT+INPUT_CARRY
  load_fields view_b, \record, PRODUCT_B, VIEW_BYTES
  load_fields view_b2, \record, PRODUCT_B2, VIEW_BYTES
  load_fields gated, \record, PRODUCT_FINISH+FINISH_OPTIONS
.endm

// `strip` numbers this wave's columns among all, and `first_step` is the step of K at which it starts.
.macro point_at_weights strip, first_step
  scope point_at_weights
  sgprs last_column, fragment_column
  vgprs lane_row, weight_row, first_run
  s_mul_i32 s[first_column], \strip, FRAGMENT_ROWS * COLUMN_FRAGMENTS / 2
  s_xor_b32 s[fragment_column], s[gated], 1
  s_lshl_b32 s[first_column], s[first_column], s[fragment_column]
  s_sub_u32 s[last_column], s[columns], 1
  v_and_b32 v[lane_row], 15, v[lane]
  v_lshrrev_b32 v[B_run], 4, v[lane]
  v_lshl_add_u32 v[first_run], \first_step, 2, v[B_run]
  each COLUMN_FRAGMENTS, point_at_weight_fragment
  end_scope point_at_weights
.endm

.macro point_at_weight_fragment fragment
  column_of fragment_column, \fragment
  v_add_u32 v[weight_row], s[fragment_column], v[lane_row]
  v_min_u32 v[weight_row], s[last_column], v[weight_row]
  point_at_run B, \fragment, view_b+(view_b2-view_b)*(\fragment%2), weight_row, first_run
.endm

// The first column of c that one of this wave's fragments serves.
.macro column_of column, fragment
  s_lshr_b32 s[\column], \fragment, s[gated]
  s_lshl_b32 s[\column], s[\column], 4
  s_add_u32 s[\column], s[\column], s[first_column]
.endm

// Lanes fetch row `row_in_tile` of the tile, and those 16, 32, ... further on, at run v[A_run] of each step.
// s[live_rows] leaves out the lanes past the last row, and those that row_index sends outside a.
.macro point_at_activations row_in_tile, first_step
  scope point_at_activations
  vgpr first_run
  vgpr source_rows, A_FETCHES
  v_lshl_add_u32 v[first_run], \first_step, 2, v[A_run]
  each A_FETCHES, choose_row, \row_in_tile
  gather_rows source_rows, live_rows, A_FETCHES, row_index, a_rows
  each A_FETCHES, point_at_activation_fragment
  end_scope point_at_activations
.endm

.macro choose_row fragment, row_in_tile
  v_add3_u32 v[source_rows+\fragment], v[\row_in_tile], s[first_row], FRAGMENT_ROWS * \fragment
  v_cmp_gt_u32 S2(live_rows+2*\fragment), s[row_end], v[source_rows+\fragment]
.endm

.macro point_at_activation_fragment fragment
  point_at_run A, \fragment, view_a, source_rows+\fragment, first_run
.endm

.macro point_at_run side, fragment, view, row, run
  data_address \side\()_pointers+4*\fragment, \view, \row, \run, 4*\side\()_WORDS>>(\side\()_HALVED&1)
  .if \side\()_SCALES
    scope point_at_run
    vgpr first_block
    v_lshlrev_b32 v[first_block], \side\()_SCALES - 1, v[\run]
    scale_address \side\()_pointers+4*\fragment+2, \view, \row, first_block
    end_scope point_at_run
  .endif
.endm
