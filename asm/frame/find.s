// Find: from a workgroup's number to its problem, tile and expert.

// `work` is a block of scalar registers with these parts.
#define WORK_EXTENT 0
#define WORK_LAUNCH (WORK_EXTENT+EXTENT_BYTES/4)
#define WORK_PROBLEM (WORK_LAUNCH+LAUNCH_PADDING/4) // the address of the record
#define WORK_ROW_TILE (WORK_PROBLEM+2)
#define WORK_COLUMN_TILE (WORK_ROW_TILE+1)
#define WORK_ENTRY (WORK_COLUMN_TILE+1)

#define LAUNCH_OF(work, offset) FIELD(work+WORK_LAUNCH,offset)
#define EXTENT_OF(work, offset) FIELD(work+WORK_EXTENT,offset)

.macro declare_work name
  sgpr \name, WORK_ENTRY+1
.endm

// Fills `work`, and calls `load_record address` for the kernel to ask for the fields that it wants, which arrive with
// the rest. A row tile may lie past the last row.
.macro find_tile work, record_bytes, load_record
  scope find_tile
  sgprs tile, strip
  // To save a trip to memory, the first problem is asked for before it is known to be the right one.
  load_fields \work+WORK_LAUNCH, kernarg, 0, LAUNCH_PADDING
  s_add_u32 s[\work+WORK_PROBLEM], s[kernarg], LAUNCH_BYTES
  s_addc_u32 s[\work+WORK_PROBLEM+1], s[kernarg+1], 0
  load_problem \work, \load_record
  s_add_u32 s[tile], s[group_x], s[LAUNCH_OF(\work,LAUNCH_FIRST_WORKGROUP)]
  s_add_u32 s[\work+WORK_ENTRY], s[group_y], s[LAUNCH_OF(\work,LAUNCH_FIRST_ENTRY)]
  regroup_by_die tile, LAUNCH_OF(\work,LAUNCH_SPREAD_END)
  s_cmp_eq_u32 s[LAUNCH_OF(\work,LAUNCH_PROBLEM_COUNT)], 1
  s_cbranch_scc1 .Lproblem_known\@
  find_problem \work+WORK_PROBLEM, LAUNCH_OF(\work,LAUNCH_PROBLEM_COUNT), tile, \record_bytes
  load_problem \work, \load_record
  s_sub_u32 s[tile], s[tile], s[EXTENT_OF(\work,EXTENT_FIRST_TILE)]
.Lproblem_known\@:
  sgpr panel
  divide strip, \work+WORK_ROW_TILE, tile, EXTENT_OF(\work,EXTENT_PANEL_ROWS)
  divide panel, \work+WORK_COLUMN_TILE, strip, EXTENT_OF(\work,EXTENT_COLUMN_TILES)
  s_mul_i32 s[panel], s[panel], s[EXTENT_OF(\work,EXTENT_PANEL_ROWS+DIVISOR_VALUE)]
  s_add_u32 s[\work+WORK_ROW_TILE], s[\work+WORK_ROW_TILE], s[panel]
  end_scope find_tile
.endm

.macro load_problem work, load_record
  load_fields \work+WORK_EXTENT, \work+WORK_PROBLEM, 0, EXTENT_BYTES
  \load_record \work+WORK_PROBLEM
  s_waitcnt lgkmcnt(0)
.endm

// Workgroups go to the dies in turn, and each die has its own L2. This gives a die neighbouring tiles out of each 256.
// Only speed depends on it.
.macro regroup_by_die tile, spread_end
  scope regroup
  sgprs round_start, per_die, die
  s_cmp_lt_u32 s[\tile], s[\spread_end]
  s_cbranch_scc0 .Lregrouped\@
  s_andn2_b32 s[round_start], s[\tile], 255
  s_sub_u32 s[per_die], s[\spread_end], s[round_start]
  s_min_u32 s[per_die], s[per_die], 256
  s_lshr_b32 s[per_die], s[per_die], 3
  s_and_b32 s[die], s[\tile], DIES - 1
  s_sub_u32 s[\tile], s[\tile], s[round_start]
  s_lshr_b32 s[\tile], s[\tile], 3
  s_mul_i32 s[die], s[die], s[per_die]
  s_add_u32 s[\tile], s[\tile], s[die]
  s_add_u32 s[\tile], s[\tile], s[round_start]
.Lregrouped\@:
  end_scope regroup
.endm

// Moves s[record] from the first record to the last that starts at or before s[tile]. Each lane looks at one.
.macro find_problem record, count, tile, record_bytes
  require MAX_PROBLEMS<WAVE_LANES, "more problems than lanes"
  scope find_problem
  sgpr passed
  vgpr start
  v_mul_u32_u24 v[start], \record_bytes, v[lane]
  s_bfm_b64 exec, s[\count], 0
  global_load_dword v[start], v[start], S2(\record) offset:EXTENT_FIRST_TILE
  s_waitcnt vmcnt(0)
  v_cmp_ge_u32 vcc, s[\tile], v[start]
  s_mov_b64 exec, -1
  s_bcnt1_i32_b64 s[passed], vcc
  s_sub_u32 s[passed], s[passed], 1
  s_mul_i32 s[passed], s[passed], \record_bytes
  s_add_u32 s[\record], s[\record], s[passed]
  s_addc_u32 s[\record+1], s[\record+1], 0
  end_scope find_problem
.endm

// Sets the first step of the workgroup's slice of K, and lowers s[k] to the slice's end.
.macro find_slice first_step, k, work
  scope find_slice
  sgpr slice_end
  s_mul_i32 s[\first_step], s[group_z], s[LAUNCH_OF(\work,LAUNCH_SLICE_STEPS)]
  s_add_u32 s[slice_end], s[\first_step], s[LAUNCH_OF(\work,LAUNCH_SLICE_STEPS)]
  s_mul_i32 s[slice_end], s[slice_end], STEP_K
  s_min_u32 s[\k], s[\k], s[slice_end]
  end_scope find_slice
.endm

// Sets the tile's first row and the end of its entry's rows, or ends a workgroup that has none. For MoE, the entry
// becomes the expert.
.macro find_rows first_row, row_end, work, tile_rows
  s_mul_i32 s[\first_row], s[\work+WORK_ROW_TILE], \tile_rows
  s_mov_b32 s[\row_end], s[EXTENT_OF(\work,EXTENT_ROWS)]
  s_cmp_eq_u32 s[LAUNCH_OF(\work,LAUNCH_EXPERTS)], 0
  s_cbranch_scc1 .Lrows_known\@
  find_expert \work+WORK_ENTRY, \first_row, \row_end, LAUNCH_OF(\work,LAUNCH_OFFSETS), \
      LAUNCH_OF(\work,LAUNCH_EXPERTS), \tile_rows
.Lrows_known\@:
  s_cmp_lt_u32 s[\first_row], s[\row_end]
  s_cbranch_scc1 .Lhas_rows\@
  s_endpgm
.Lhas_rows\@:
.endm

// Each expert's rows are padded to whole tiles and laid end to end; s[first_row] comes in as a place among those, and
// s[row_end] as the number of all rows. Lanes take 64 experts at a time. An expert starts no lower than any offset
// before it, so falling offsets give no row to two experts and no more tiles than the grid has.
.macro find_expert expert, first_row, row_end, offsets, experts, tile_rows
  scope find_expert
  sgprs highest_start, holder, padded_total
  vgprs lane_expert, low, high, padded, padded_end
  s_mov_b32 s[\expert], 0
  s_mov_b32 s[highest_start], 0
.Lnext_experts\@:
  v_add_u32 v[lane_expert], s[\expert], v[lane]
  load_offset low, lane_expert, \offsets, \experts
  v_add_u32 v[lane_expert], 1, v[lane_expert]
  load_offset high, lane_expert, \offsets, \experts
  s_waitcnt vmcnt(0)
  v_max_i32 v[low], s[highest_start], v[low]
  v_min_i32 v[low], s[\row_end], v[low]
  scan v_max_u32, low
  v_med3_i32 v[high], v[high], v[low], s[\row_end]
  v_sub_u32 v[padded], v[high], v[low]
  v_add_u32 v[padded], \tile_rows - 1, v[padded]
  v_and_b32 v[padded], -\tile_rows, v[padded]
  v_mov_b32 v[padded_end], v[padded]
  scan v_add_u32, padded_end
  v_cmp_lt_u32 vcc, s[\first_row], v[padded_end]
  s_cbranch_vccnz .Lexpert_found\@
  v_readlane_b32 s[padded_total], v[padded_end], WAVE_LANES - 1
  v_readlane_b32 s[highest_start], v[low], WAVE_LANES - 1
  s_sub_u32 s[\first_row], s[\first_row], s[padded_total]
  s_add_u32 s[\expert], s[\expert], WAVE_LANES
  s_cmp_lt_u32 s[\expert], s[\experts]
  s_cbranch_scc1 .Lnext_experts\@
  s_endpgm

.Lexpert_found\@:
  s_ff1_i32_b64 s[holder], vcc
  v_sub_u32 v[padded], v[padded_end], v[padded]
  v_sub_u32 v[low], v[low], v[padded]
  v_add_u32 v[low], s[\first_row], v[low]
  s_add_u32 s[\expert], s[\expert], s[holder]
  v_readlane_b32 s[\row_end], v[high], s[holder]
  v_readlane_b32 s[\first_row], v[low], s[holder]
  end_scope find_expert
.endm

.macro load_offset offset, expert, offsets, experts
  scope load_offset
  vgpr offset_place
  v_min_u32 v[offset_place], s[\experts], v[\expert]
  v_lshlrev_b32 v[offset_place], 2, v[offset_place]
  global_load_dword v[\offset], v[offset_place], S2(\offsets)
  end_scope load_offset
.endm

// The expert whose tiles hold s[row], which is the one before the first offset above it; s[experts] or more for none.
.macro find_expert_of_row expert, row, offsets, experts
  scope find_expert_of_row
  sgpr holder
  vgpr start
  s_mov_b32 s[\expert], 0
.Lnext_experts\@:
  v_add_u32 v[start], s[\expert], v[lane]
  load_offset start, start, \offsets, \experts
  s_waitcnt vmcnt(0)
  v_cmp_lt_i32 vcc, s[\row], v[start]
  s_cbranch_vccnz .Lfound\@
  s_add_u32 s[\expert], s[\expert], WAVE_LANES
  s_cmp_le_u32 s[\expert], s[\experts]
  s_cbranch_scc1 .Lnext_experts\@
  s_branch .Ldone\@
.Lfound\@:
  s_ff1_i32_b64 s[holder], vcc
  s_add_u32 s[\expert], s[\expert], s[holder]
  s_sub_u32 s[\expert], s[\expert], 1
.Ldone\@:
  end_scope find_expert_of_row
.endm
