// Staging (api/frame/stage.h): makes of a's rows what a main loop reads. They are gathered, normed, and then rounded to
// 16 or 8 bits or quantised, with linear scales whose padding is left alone.
//
// Tiling   A workgroup takes one row, and a thread one block of it at a time. The row is read once for each of its sum
//          of squares, its peak and its values, as far as those are needed.
// LDS      A word for each wave and total.
// Waits    One barrier for each total.
//
// A row that no expert has is not read, since nobody need have written it. It becomes zeros, as does one that the row
// index sends outside a.

#define STAGED(offset) (STAGE_RECORD_STAGING+(offset))

.macro stage_kernel name, type
  begin_kernel \name
  .set TO_TYPE, \type
  .set BLOCK_VALUES, UNIT_VALUES
  .if TO_TYPE == TYPE_MXFP4 || TO_TYPE == TYPE_MXFP8
    .set BLOCK_VALUES, 2 * UNIT_VALUES
  .endif
  sgprs row, row_end
  declare_work work
  .set problem, work + WORK_PROBLEM
  .set entry, work + WORK_ENTRY
  .set k, EXTENT_OF(work,EXTENT_K)
  sgpr source, VIEW_BYTES/4
  sgpr norm, 2
  sgpr live_lanes, 2
  sgprs norm_type, source_type, alignment, blocks, first_block, threads, source_row, has_source, expert
  vgprs block, row_factor, row_global, one
  vgpr block_values, BLOCK_VALUES
  find_tile work, STAGE_RECORD_BYTES, load_staging
  find_rows row, row_end, work, 1
  byte_field norm_type, norm_type, STAGING_NORM_TYPE%4
  byte_field source_type, source, VIEW_TYPE
  byte_field alignment, source, VIEW_ALIGNMENT
  s_lshr_b32 s[blocks], s[k], 3 + BLOCK_VALUES / UNIT_VALUES
  s_lshl_b32 s[first_block], s[wave], 6
  s_lshl_b32 s[threads], s[LAUNCH_OF(work,LAUNCH_WAVES)], 6
  v_mov_b32 v[one], 1.0
  v_mov_b32 v[row_global], 1.0
  find_source_row
  s_cmp_eq_u64 S2(norm), 0
  s_cbranch_scc1 .Lno_norm\@
  find_row_factor
.Lno_norm\@:
  .if TO_TYPE == TYPE_NVFP4
    find_row_global
  .endif
  write_row
  write_multiplier
  end_list_kernel \name, STAGE_WAVES*WAVE_LANES, 4*STAGE_WAVES*(SQUARES_SIZE+1), STAGE_RECORD_BYTES
.endm

.macro load_staging record
  load_fields source, \record, STAGED(STAGING_INPUT+INPUT_A), VIEW_BYTES
  load_fields norm, \record, STAGED(STAGING_NORM), 8
  load_fields norm_type, \record, STAGED(STAGING_NORM_TYPE)&~3
.endm

// Sets s[has_source], s[source_row] and s[expert], which is the entry where there are none, and points at the row.
.macro find_source_row
  scope find_source_row
  load_new offsets, problem, STAGED(STAGING_OFFSETS), 8
  load_new row_index, problem, STAGED(STAGING_INPUT+INPUT_ROW_INDEX), 8
  load_new experts, problem, STAGED(STAGING_EXPERTS)
  load_new a_rows, problem, STAGED(STAGING_INPUT+INPUT_ROWS)
  vgpr gathered
  s_mov_b32 s[expert], s[entry]
  s_mov_b64 S2(live_lanes), -1
  v_mov_b32 v[gathered], s[row]
  s_waitcnt lgkmcnt(0)
  s_cmp_eq_u64 S2(offsets), 0
  s_cbranch_scc1 .Lexpert_known\@
  find_expert_of_row expert, row, offsets, experts
  s_cmp_lt_u32 s[expert], s[experts]
  s_cselect_b64 S2(live_lanes), -1, 0
  s_cselect_b32 s[expert], s[expert], 0
.Lexpert_known\@:
  gather_rows gathered, live_lanes, 1, row_index, a_rows
  v_readfirstlane_b32 s[source_row], v[gathered]
  s_mov_b32 s[has_source], s[live_lanes]
  select_entry source, entry
  move_pointer FIELD(source,VIEW_DATA), source_row, FIELD(source,VIEW_PITCH)
  end_scope find_source_row
.endm

.macro for_each_block body
  for_each_item block, s[first_block], blocks, s[threads], \body
.endm

// Sets s[live_lanes] to the active lanes. The other lanes' values are zeros.
.macro read_source_block normed
  scope read_source_block
  vgpr norm_weights, BLOCK_VALUES
  s_mov_b64 S2(live_lanes), exec
  s_mov_b64 exec, -1
  clear block_values, BLOCK_VALUES
  s_mov_b64 exec, S2(live_lanes)
  s_cmp_eq_u32 s[has_source], 0
  s_cbranch_scc1 .Lread\@
  .if TO_TYPE > TYPE_MXFP4 && \normed
    s_cmp_ge_u32 s[source_type], TYPE_FP8
    s_cbranch_scc0 .Lreals\@
    each BLOCK_VALUES/UNIT_VALUES, read_source_unit
    s_branch .Lread\@
.Lreals\@:
  .endif
  ask_for_reals block_values, BLOCK_VALUES, S2(FIELD(source,VIEW_DATA)), block, source_type, alignment
  .if \normed
    s_cmp_eq_u64 S2(norm), 0
    s_cbranch_scc1 .Las_it_is\@
    ask_for_norm norm_weights, BLOCK_VALUES, norm, block, norm_type
    receive_reals block_values, BLOCK_VALUES, source_type
    receive_reals norm_weights, BLOCK_VALUES, norm_type
    each BLOCK_VALUES, multiply_each, block_values, row_factor, 0
    each BLOCK_VALUES, multiply_each, block_values, norm_weights, 1
    s_branch .Lread\@
  .endif
.Las_it_is\@:
  receive_reals block_values, BLOCK_VALUES, source_type
.Lread\@:
  end_scope read_source_block
.endm

.macro read_source_unit index
  scope read_source_unit
  vgpr source_unit
  v_lshl_add_u32 v[source_unit], v[block], BLOCK_VALUES / UNIT_VALUES - 1, \index
  read_fp8_unit block_values+UNIT_VALUES*\index, source, source_row, source_unit, source_type, alignment
  end_scope read_source_unit
.endm

.macro find_row_factor
  scope find_row_factor
  load_new epsilon, problem, STAGED(STAGING_EPSILON)
  vgpr squares, SQUARES_SIZE
  clear squares, SQUARES_SIZE
  for_each_block square_block
  .irp index, 0, 1
    workgroup_total v_add_f32, squares+\index, LAUNCH_OF(work,LAUNCH_WAVES), 4*STAGE_WAVES*\index
  .endr
  inverse_rms row_factor, squares, k, epsilon
  end_scope find_row_factor
.endm

.macro square_block
  read_source_block 0
  add_squares squares, block_values, BLOCK_VALUES
.endm

.macro find_row_global
  scope find_row_global
  load_new given, problem, STAGED(STAGING_INPUT+INPUT_GLOBAL), GLOBAL_BYTES
  s_waitcnt lgkmcnt(0)
  load_global given, expert
  form_global row_global, given
  is_usable_global live_lanes, row_global
  s_cmp_eq_u64 S2(live_lanes), 0
  s_cbranch_scc0 .Lknown\@
  v_mov_b32 v[row_global], 0
  for_each_block raise_by_block
  workgroup_total v_max_u32, row_global, LAUNCH_OF(work,LAUNCH_WAVES), 4*STAGE_WAVES*SQUARES_SIZE
  derive_global row_global
.Lknown\@:
  end_scope find_row_global
.endm

.macro raise_by_block
  read_source_block 1
  raise_finite_peak row_global, block_values, BLOCK_VALUES
.endm

.macro write_row
  scope write_row
  load_new target, problem, STAGED(STAGING_TO), VIEW_BYTES
  load_new carry, problem, STAGED(STAGING_INPUT+INPUT_CARRY)
  s_waitcnt lgkmcnt(0)
  select_entry target, entry
  move_pointer FIELD(target,VIEW_DATA), row, FIELD(target,VIEW_PITCH)
  move_pointer FIELD(target,VIEW_SCALES), row, FIELD(target,VIEW_SCALE_PITCH)
  for_each_block stage_block
  end_scope write_row
.endm

.macro stage_block
  read_source_block 1
  scope stage_block
  vgpr place, 2
  .if TO_TYPE == TYPE_BF16
    sgpr half_type
    byte_field half_type, target, VIEW_TYPE
    narrow_pairs block_values, block_values, BLOCK_VALUES/2, half_type
    v_mad_u64_u32 V2(place), vcc, v[block], 2 * BLOCK_VALUES, S2(FIELD(target,VIEW_DATA))
    store_words block_values, 4, place, 0
    store_words block_values+4, 4, place, 16
  .else
    sgpr usable, 2
    .set CODE_WORDS, BLOCK_VALUES / 8 << ((TO_TYPE == TYPE_MXFP8) & 1)
    vgpr block_codes, CODE_WORDS
    vgpr scale_byte
    s_mov_b64 exec, -1
    .if TO_TYPE == TYPE_NVFP4
      quantize_nv block_codes, scale_byte, usable, block_values, row_global, one
    .elseif TO_TYPE == TYPE_MXFP8
      round_to_mxfp8 block_codes, scale_byte, block_values
    .else
      quantize_mx block_codes, scale_byte, usable, block_values, carry, one
    .endif
    s_mov_b64 exec, S2(live_lanes)
    v_mad_u64_u32 V2(place), vcc, v[block], 4 * CODE_WORDS, S2(FIELD(target,VIEW_DATA))
    .if CODE_WORDS == 8
      store_words block_codes, 4, place, 0
      store_words block_codes+4, 4, place, 16
    .else
      store_words block_codes, CODE_WORDS, place, 0
    .endif
    global_store_byte v[block], v[scale_byte], S2(FIELD(target,VIEW_SCALES))
  .endif
  end_scope stage_block
.endm

.macro write_multiplier
  load_new a_multipliers, problem, STAGED(STAGING_A_MULTIPLIERS), REALS_BYTES
  load_new multipliers, problem, STAGED(STAGING_MULTIPLIERS), 8
  sgpr given_multiplier
  sgpr entry_bytes, 2
  vgpr place, 2
  s_mov_b32 s[given_multiplier], 1.0
  s_waitcnt lgkmcnt(0)
  s_cmp_eq_u64 S2(multipliers), 0
  s_cselect_b32 vcc_lo, 1, s[wave]
  s_cmp_eq_u32 vcc_lo, 0
  s_cbranch_scc0 .Lwritten\@
  s_cmp_eq_u64 S2(FIELD(a_multipliers,REALS_DATA)), 0
  s_cselect_b32 vcc_lo, 0, s[has_source]
  s_cmp_eq_u32 vcc_lo, 0
  s_cbranch_scc1 .Lnone_given\@
  move_pointer FIELD(a_multipliers,REALS_DATA), entry, FIELD(a_multipliers,REALS_ENTRY_STRIDE)
  move_pointer FIELD(a_multipliers,REALS_DATA), source_row, FIELD(a_multipliers,REALS_STRIDE)
  load_fields given_multiplier, FIELD(a_multipliers,REALS_DATA), 0
  s_waitcnt lgkmcnt(0)
.Lnone_given\@:
  s_mov_b32 s[entry_bytes], s[row_end]
  s_mov_b32 s[entry_bytes+1], 0
  s_lshl_b64 S2(entry_bytes), S2(entry_bytes), 2
  move_pointer multipliers, entry, entry_bytes
  v_mul_f32 v[row_global], s[given_multiplier], v[row_global]
  v_mov_b32 v[block], s[row]
  v_mad_u64_u32 V2(place), vcc, v[block], 4, S2(multipliers)
  s_mov_b64 exec, 1
  global_store_dword V2(place), v[row_global], off
.Lwritten\@:
.endm
