// What every product kernel does before its loop: find its rows and columns, and point each lane at its data.
//
// A fragment is 16 rows by STEP_K columns, and a lane holds a run of 32 values of one row. A wave owns COLUMN_FRAGMENTS
// of the weights. The odd ones come from b2: in a gated product they cover the same columns as the even ones before
// them, and otherwise the next 16. Past an edge, weights repeat their last row and activations are zero; what they give
// is never stored.

// Sets the constants that the other macros read, and declares the registers that last to the end.
.macro begin_product name, activations, weights, row_fragments, column_fragments, fetched_row_fragments, depth
  begin_kernel \name
  .set A_TYPE, \activations
  .set B_TYPE, \weights
  .set ROW_FRAGMENTS, \row_fragments
  .set COLUMN_FRAGMENTS, \column_fragments
  .set A_FETCHES, \fetched_row_fragments
  .set B_FETCHES, COLUMN_FRAGMENTS
  .set DEPTH, \depth
  describe_side A
  describe_side B
  describe_arithmetic

  declare_launch
  .set waves, FIELD(launch,LAUNCH_WAVES)
  .set gated, FIELD(launch,LAUNCH_GATED)
  .set experts, FIELD(launch,LAUNCH_EXPERTS)
  .set k, FIELD(extent,EXTENT_K)
  split_thread
  sgprs first_row, row_end, first_column
  sgpr live_rows, 2*A_FETCHES
  vgpr one
  vgpr multipliers, 2
  vgpr sums, 4*ROW_FRAGMENTS*COLUMN_FRAGMENTS
  v_mov_b32 v[one], 1.0

  scope loop
  vgprs A_run, B_run
  vgpr A_pointers, 4*A_FETCHES
  vgpr B_pointers, 4*B_FETCHES
  sgpr operand_a, 3*16
  .set operand_b, operand_a + 16
  .set operand_b2, operand_b + 16
  locate_tile PRODUCT_BYTES, operand_a, 3
  find_rows
.endm

.macro end_product name, threads, lds_bytes
  end_kernel \name, \threads, \lds_bytes, LAUNCH_BYTES+LAUNCH_MAX_PROBLEMS*PRODUCT_BYTES
.endm

// Sets s[first_row] and s[row_end], or ends a workgroup that has no rows. For MoE, s[entry] becomes the expert.
.macro find_rows
  s_mul_i32 s[first_row], s[row_tile], FRAGMENT_ROWS * ROW_FRAGMENTS
  s_mov_b32 s[row_end], s[rows]
  s_cmp_eq_u32 s[experts], 0
  s_cbranch_scc1 .Lrows_known\@
  find_expert
.Lrows_known\@:
  s_cmp_lt_u32 s[first_row], s[row_end]
  s_cbranch_scc1 .Lhas_rows\@
  s_endpgm
.Lhas_rows\@:
  s_cmp_eq_u32 s[entry], 0
  s_cbranch_scc1 .Lentry_selected\@
  select_entry operand_a, entry
  select_entry operand_b, entry
  select_entry operand_b2, entry
.Lentry_selected\@:
.endm

// Each expert's rows are padded to whole tiles and laid end to end; s[first_row] comes in as a place among those.
// Lanes take 64 experts at a time. An expert starts no lower than any offset before it, so falling offsets give no
// row to two experts and no more tiles than the grid has.
.macro find_expert
  scope find_expert
  sgprs highest_start, holder, padded_total
  vgprs expert, low, high, padded, padded_end
  s_mov_b32 s[entry], 0
  s_mov_b32 s[highest_start], 0
.Lnext_experts\@:
  v_add_u32 v[expert], s[entry], v[lane]
  load_offset low
  v_add_u32 v[expert], 1, v[expert]
  load_offset high
  s_waitcnt vmcnt(0)
  v_max_i32 v[low], s[highest_start], v[low]
  v_min_i32 v[low], s[rows], v[low]
  scan v_max_u32, low
  v_med3_i32 v[high], v[high], v[low], s[rows]
  v_sub_u32 v[padded], v[high], v[low]
  v_add_u32 v[padded], FRAGMENT_ROWS * ROW_FRAGMENTS - 1, v[padded]
  v_and_b32 v[padded], -FRAGMENT_ROWS * ROW_FRAGMENTS, v[padded]
  v_mov_b32 v[padded_end], v[padded]
  scan v_add_u32, padded_end
  v_cmp_lt_u32 vcc, s[first_row], v[padded_end]
  s_cbranch_vccnz .Lexpert_found\@
  v_readlane_b32 s[padded_total], v[padded_end], WAVE_LANES - 1
  v_readlane_b32 s[highest_start], v[low], WAVE_LANES - 1
  s_sub_u32 s[first_row], s[first_row], s[padded_total]
  s_add_u32 s[entry], s[entry], WAVE_LANES
  s_cmp_lt_u32 s[entry], s[experts]
  s_cbranch_scc1 .Lnext_experts\@
  s_endpgm

.Lexpert_found\@:
  s_ff1_i32_b64 s[holder], vcc
  v_sub_u32 v[padded], v[padded_end], v[padded]
  v_sub_u32 v[low], v[low], v[padded]
  v_add_u32 v[low], s[first_row], v[low]
  s_add_u32 s[entry], s[entry], s[holder]
  v_readlane_b32 s[row_end], v[high], s[holder]
  v_readlane_b32 s[first_row], v[low], s[holder]
  end_scope find_expert
.endm

.macro load_offset offset
  scope load_offset
  vgpr offset_place
  v_min_u32 v[offset_place], s[experts], v[expert]
  v_lshlrev_b32 v[offset_place], 2, v[offset_place]
  global_load_dword v[\offset], v[offset_place], S2(FIELD(launch,LAUNCH_OFFSETS))
  end_scope load_offset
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
  point_at_run B, \fragment, operand_b+16*(\fragment%2), weight_row, first_run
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
  s_cmp_eq_u64 S2(FIELD(launch,LAUNCH_ROW_INDEX)), 0
  s_cbranch_scc1 .Lrows_chosen\@
  each A_FETCHES, look_up_row
  s_waitcnt vmcnt(0)
  each A_FETCHES, check_row
.Lrows_chosen\@:
  each A_FETCHES, point_at_activation_fragment
  end_scope point_at_activations
.endm

.macro choose_row fragment, row_in_tile
  v_add3_u32 v[source_rows+\fragment], v[\row_in_tile], s[first_row], FRAGMENT_ROWS * \fragment
  v_cmp_gt_u32 S2(live_rows+2*\fragment), s[row_end], v[source_rows+\fragment]
.endm

.macro look_up_row fragment
  .set index_address, A_pointers + 4 * \fragment
  v_mad_u64_u32 V2(index_address), vcc, v[source_rows+\fragment], 4, S2(FIELD(launch,LAUNCH_ROW_INDEX))
  s_mov_b64 exec, S2(live_rows+2*\fragment)
  global_load_dword v[source_rows+\fragment], V2(index_address), off
  s_mov_b64 exec, -1
.endm

.macro check_row fragment
  v_cmp_gt_u32 vcc, s[FIELD(launch,LAUNCH_A_ROWS)], v[source_rows+\fragment]
  s_and_b64 S2(live_rows+2*\fragment), S2(live_rows+2*\fragment), vcc
.endm

.macro point_at_activation_fragment fragment
  point_at_run A, \fragment, operand_a, source_rows+\fragment, first_run
.endm

.macro point_at_run side, fragment, operand, row, run
  data_address \side\()_pointers+4*\fragment, \operand, \row, \run, 4*\side\()_WORDS
  .if \side\()_SCALES
    scope point_at_run
    vgpr first_block
    v_lshlrev_b32 v[first_block], \side\()_SCALES - 1, v[\run]
    scale_address \side\()_pointers+4*\fragment+2, \operand, \row, first_block
    end_scope point_at_run
  .endif
.endm
