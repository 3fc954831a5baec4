// FP4_COMPUTE_GLOBAL, in two launches: the first sets each global scale to the least, and the second raises it to what
// each wave's values need. A maximum is the same in any order.
//
// Tiling   A workgroup is one wave. x counts the first of its rows, and y entries. A lane takes 16 values at a time.
// Waits    No LDS and no barrier.

#define PEAK(offset) FIELD(peak_arguments,offset)

.macro find_global_kernel name
  begin_kernel \name
  load_new peak_arguments, kernarg, 0, PEAK_BYTES
  .set source, PEAK(PEAK_FROM)
  .set wave_row, group_x
  sgprs entry, source_type, alignment, wave_peak
  sgpr row_start, 2
  vgprs unit, lane_peak, global_offset
  vgpr unit_values, UNIT_VALUES
  s_waitcnt lgkmcnt(0)
  s_add_u32 s[entry], s[group_y], s[PEAK(PEAK_FIRST_ENTRY)]
  v_mov_b32 v[global_offset], s[entry]
  v_mul_lo_u32 v[global_offset], v[global_offset], s[PEAK(PEAK_GLOBAL+GLOBAL_ENTRY_STRIDE)]
  s_cmp_eq_u32 s[PEAK(PEAK_ROWS)], 0
  s_cbranch_scc0 .Lraise\@
  v_mov_b32 v[lane_peak], F32_LEAST_NORMAL
  s_mov_b64 exec, 1
  global_store_dword v[global_offset], v[lane_peak], S2(PEAK(PEAK_GLOBAL+GLOBAL_AT))
  s_endpgm

.Lraise\@:
  select_entry source, entry
  byte_field source_type, source, VIEW_TYPE
  byte_field alignment, source, VIEW_ALIGNMENT
  v_mov_b32 v[lane_peak], 0
.Lnext_row\@:
  s_mov_b64 S2(row_start), S2(FIELD(source,VIEW_DATA))
  move_pointer row_start, wave_row, FIELD(source,VIEW_PITCH)
  for_each_item unit, 0, PEAK(PEAK_UNITS), WAVE_LANES, raise_by_unit
  s_add_u32 s[wave_row], s[wave_row], s[PEAK(PEAK_WAVES)]
  s_cmp_lt_u32 s[wave_row], s[PEAK(PEAK_ROWS)]
  s_cbranch_scc1 .Lnext_row\@
  wave_total wave_peak, v_max_u32, lane_peak
  v_mov_b32 v[lane_peak], s[wave_peak]
  derive_global lane_peak
  s_mov_b64 exec, 1
  global_atomic_umax v[global_offset], v[lane_peak], S2(PEAK(PEAK_GLOBAL+GLOBAL_AT))
  end_kernel \name, WAVE_LANES, 0, PEAK_BYTES
.endm

.macro raise_by_unit
  ask_for_reals unit_values, UNIT_VALUES, S2(row_start), unit, source_type, alignment
  receive_reals unit_values, UNIT_VALUES, source_type
  raise_finite_peak lane_peak, unit_values, UNIT_VALUES
.endm
