// From a workgroup's number to its problem and tile, for products and conversions alike.

.macro declare_launch
  sgpr launch, 16
  sgpr extent, 8
  sgpr problem, 2
  sgprs row_tile, column_tile
  .set tile, group_x
  .set entry, group_y
  .set source_type, FIELD(launch,LAUNCH_SOURCE_TYPE)
  .set round_carry, FIELD(launch,LAUNCH_ROUND_CARRY)
  .set rows, FIELD(extent,EXTENT_ROWS)
  .set columns, FIELD(extent,EXTENT_COLUMNS)
.endm

// Loads the launch header and the workgroup's problem, whose operands go to `operands`, and sets s[row_tile],
// s[column_tile] and s[entry]. A row tile may lie past the last row.
.macro locate_tile record_bytes, operands, operand_count
  // Arguments lie in host memory, so the first problem is asked for before it is known to be the right one.
  s_load_dwordx16 S16(launch), S2(kernarg), 0
  s_add_u32 s[problem], s[kernarg], LAUNCH_BYTES
  s_addc_u32 s[problem+1], s[kernarg+1], 0
  load_problem \operands, \operand_count
  s_add_u32 s[tile], s[group_x], s[FIELD(launch,LAUNCH_FIRST_WORKGROUP)]
  s_add_u32 s[entry], s[group_y], s[FIELD(launch,LAUNCH_FIRST_ENTRY)]
  regroup_by_die
  s_cmp_eq_u32 s[FIELD(launch,LAUNCH_PROBLEM_COUNT)], 1
  s_cbranch_scc1 .Lproblem_known\@
  find_problem \record_bytes
  load_problem \operands, \operand_count
.Lproblem_known\@:
  scope locate_tile
  sgprs strip, panel
  divide strip, row_tile, tile, FIELD(extent,EXTENT_PANEL_ROWS)
  divide panel, column_tile, strip, FIELD(extent,EXTENT_COLUMN_TILES)
  s_mul_i32 s[panel], s[panel], s[FIELD(extent,EXTENT_PANEL_ROWS)]
  s_add_u32 s[row_tile], s[row_tile], s[panel]
  end_scope locate_tile
.endm

.macro load_problem operands, operand_count
  s_load_dwordx8 S8(extent), S2(problem), 0
  each \operand_count, load_operand, \operands
  s_waitcnt lgkmcnt(0)
.endm

.macro load_operand index, operands
  s_load_dwordx16 S16(\operands+16*\index), S2(problem), EXTENT_BYTES + OPERAND_BYTES * \index
.endm

// Workgroups go to the dies in turn, and each die has its own L2. This gives a die neighbouring tiles out of each 256.
// Only speed depends on it.
.macro regroup_by_die
  scope regroup
  sgprs round_start, per_die, die
  s_cmp_lt_u32 s[tile], s[FIELD(launch,LAUNCH_SPREAD_END)]
  s_cbranch_scc0 .Lregrouped\@
  s_andn2_b32 s[round_start], s[tile], 255
  s_sub_u32 s[per_die], s[FIELD(launch,LAUNCH_SPREAD_END)], s[round_start]
  s_min_u32 s[per_die], s[per_die], 256
  s_lshr_b32 s[per_die], s[per_die], 3
  s_and_b32 s[die], s[tile], DIES - 1
  s_sub_u32 s[tile], s[tile], s[round_start]
  s_lshr_b32 s[tile], s[tile], 3
  s_mul_i32 s[die], s[die], s[per_die]
  s_add_u32 s[tile], s[tile], s[die]
  s_add_u32 s[tile], s[tile], s[round_start]
.Lregrouped\@:
  end_scope regroup
.endm

// A binary search of first_tile. Moves s[problem], and makes s[tile] count from that problem's first.
.macro find_problem record_bytes
  scope find_problem
  sgprs found, found_start, probe, probe_start, span
  s_mov_b32 s[found], LAUNCH_FIRST_TILE
  s_mov_b32 s[found_start], 0
  s_mov_b32 s[span], 4 * LAUNCH_MAX_PROBLEMS / 2
.Lhalve\@:
  s_add_u32 s[probe], s[found], s[span]
  s_load_dword s[probe_start], S2(kernarg), s[probe]
  s_lshr_b32 s[span], s[span], 1
  s_waitcnt lgkmcnt(0)
  s_cmp_le_u32 s[probe_start], s[tile]
  s_cselect_b32 s[found], s[probe], s[found]
  s_cselect_b32 s[found_start], s[probe_start], s[found_start]
  s_cmp_ge_u32 s[span], 4
  s_cbranch_scc1 .Lhalve\@
  s_sub_u32 s[tile], s[tile], s[found_start]
  s_sub_u32 s[found], s[found], LAUNCH_FIRST_TILE
  s_mul_i32 s[found], s[found], \record_bytes / 4
  s_add_u32 s[problem], s[problem], s[found]
  s_addc_u32 s[problem+1], s[problem+1], 0
  end_scope find_problem
.endm
