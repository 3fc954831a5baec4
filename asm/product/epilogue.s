// From float32 sums to c: global scales, bias, gate, one rounding, and stores that stop at the edges.

#define BIAS_OF(fragment) (plane_bias+8*((fragment)%2))

// Called once the first fetches are under way, so that the waits overlap theirs.
.macro load_epilogue_arguments
  sgpr plane_c, 8
  sgpr plane_bias, 16
  sgpr gate, 4
  s_load_dwordx8 S8(plane_c), S2(problem), PRODUCT_C
  s_load_dwordx16 S16(plane_bias), S2(problem), PRODUCT_BIAS
  s_load_dwordx4 S4(gate), S2(problem), PRODUCT_GATE
  scope multipliers
  sgpr global_fields, 3*4
  sgpr expert_offset
  vgpr a_global
  request_global_fields global_fields, PRODUCT_A
  request_global_fields global_fields+4, PRODUCT_B
  request_global_fields global_fields+8, PRODUCT_B2
  s_lshl_b32 s[expert_offset], s[entry], 2
  s_cmp_eq_u32 s[experts], 0
  s_cselect_b32 s[expert_offset], 0, s[expert_offset]
  s_waitcnt lgkmcnt(0)
  request_global_factor global_fields, 0
  request_global_factor global_fields+4, s[expert_offset]
  request_global_factor global_fields+8, s[expert_offset]
  s_waitcnt lgkmcnt(0)
  form_global a_global, global_fields
  form_global multipliers, global_fields+4
  form_global multipliers+1, global_fields+8
  v_mul_f32 v[multipliers], v[a_global], v[multipliers]
  v_mul_f32 v[multipliers+1], v[a_global], v[multipliers+1]
  end_scope multipliers
.endm

// Declares v[results], which finish_rows takes, and loads the biases.
.macro begin_epilogue
  sgpr columns_left
  vgpr lane_column
  vgpr results, 4*COLUMN_FRAGMENTS
  vgpr biases, 4*COLUMN_FRAGMENTS
  v_lshrrev_b32 v[lane_column], 4, v[lane]
  v_lshlrev_b32 v[lane_column], 2, v[lane_column]
  clear biases, 4*COLUMN_FRAGMENTS
  load_biases 0
  .if COLUMN_FRAGMENTS > 1
    load_biases 1
  .endif
  move_pointer FIELD(plane_c,PLANE_DATA), entry, FIELD(plane_c,PLANE_BATCH)
  column_of columns_left, COLUMN_FRAGMENTS
  s_min_u32 s[columns_left], s[columns_left], s[columns]
  s_sub_i32 s[columns_left], s[columns_left], s[first_column]
.endm

// The biases of the even or the odd fragments. Columns past the edge read the last one's.
.macro load_biases parity
  scope load_biases
  sgprs last_column, fragment_column
  vgpr bias_column
  vgpr bias_address, 2
  s_cmp_eq_u64 S2(FIELD(BIAS_OF(\parity),PLANE_DATA)), 0
  s_cbranch_scc1 .Lno_bias\@
  move_pointer FIELD(BIAS_OF(\parity),PLANE_DATA), entry, FIELD(BIAS_OF(\parity),PLANE_BATCH)
  s_sub_u32 s[last_column], s[columns], 1
  each (COLUMN_FRAGMENTS+1)/2, load_fragment_biases, \parity
  s_waitcnt vmcnt(0)
  each (COLUMN_FRAGMENTS+1)/2, widen_fragment_biases, \parity
.Lno_bias\@:
  end_scope load_biases
.endm

.macro load_fragment_biases pair, parity
  column_of fragment_column, 2*\pair+\parity
  .irp value, UPTO_4
    v_add3_u32 v[bias_column], v[lane_column], s[fragment_column], \value
    v_min_u32 v[bias_column], s[last_column], v[bias_column]
    index_pointer bias_address, FIELD(BIAS_OF(\parity),PLANE_DATA), bias_column, FIELD(BIAS_OF(\parity),PLANE_STRIDE)
    load_value biases+8*\pair+4*\parity+\value, bias_address, FIELD(BIAS_OF(\parity),PLANE_TYPE)
  .endr
.endm

.macro widen_fragment_biases pair, parity
  widen_values biases+8*\pair+4*\parity, 4, FIELD(BIAS_OF(\parity),PLANE_TYPE)
.endm

// Sets s[fragment_row] for a row fragment of the tile, and leaves SCC set if it has rows to store.
.macro find_fragment_rows fragment_row, fragment
  s_lshl_b32 s[\fragment_row], s[\fragment], 4
  s_add_u32 s[\fragment_row], s[\fragment_row], s[first_row]
  s_cmp_lt_u32 s[\fragment], ROW_FRAGMENTS
  s_cselect_b32 s[\fragment_row], s[\fragment_row], s[row_end]
  s_cmp_lt_u32 s[\fragment_row], s[row_end]
.endm

// Stores v[results], the sums of 16 rows from s[fragment_row] on.
.macro finish_rows fragment_row
  scope finish_rows
  sgpr stored_rows, 2
  sgprs value_bytes, columns_here, together
  vgpr c_index
  vgpr c_address, 2
  each 4*COLUMN_FRAGMENTS, scale_and_shift
  .if COLUMN_FRAGMENTS > 1
    s_cmp_eq_u32 s[gated], 0
    s_cbranch_scc1 .Lgate_done\@
    each 2*COLUMN_FRAGMENTS, apply_gate
.Lgate_done\@:
  .endif

  v_and_b32 v[c_index], 15, v[lane]
  v_add_u32 v[c_index], s[\fragment_row], v[c_index]
  v_cmp_gt_u32 S2(stored_rows), s[row_end], v[c_index]
  index_pointer c_address, FIELD(plane_c,PLANE_DATA), c_index, FIELD(plane_c,PLANE_STRIDE)
  v_add_u32 v[c_index], s[first_column], v[lane_column]
  value_size value_bytes, FIELD(plane_c,PLANE_TYPE)
  v_mad_u64_u32 V2(c_address), vcc, v[c_index], s[value_bytes], V2(c_address)
  s_cmp_eq_u32 s[value_bytes], 4
  s_cbranch_scc0 .Lnarrow\@
  each COLUMN_FRAGMENTS, store_fragment, 4, .Lstored\@
  s_branch .Lstored\@
.Lnarrow\@:
  narrow_pairs results, results, 2*COLUMN_FRAGMENTS, FIELD(plane_c,PLANE_TYPE)
  each COLUMN_FRAGMENTS, store_fragment, 2, .Lstored\@
.Lstored\@:
  s_mov_b64 exec, -1
  end_scope finish_rows
.endm

.macro scale_and_shift index
  v_fma_f32 v[results+\index], v[results+\index], v[multipliers+\index/4%2], v[biases+\index]
.endm

// Result `index` comes from a pair of fragments, and lands where only results already used have been.
.macro apply_gate index
  scope apply_gate
  vgprs power, tail
  .set gate_input, results + 8 * (\index / 4) + \index % 4
  .set up_input, gate_input + 4
  .set limit, FIELD(gate,GATE_LIMIT)
  v_minimum3_f32 v[gate_input], v[gate_input], s[limit], s[limit]
  v_minimum3_f32 v[up_input], v[up_input], s[limit], s[limit]
  v_maximum3_f32 v[up_input], v[up_input], -s[limit], -s[limit]
  // The square stays finite, so that SiLU's cubic factor of 0 cancels it.
  v_mul_f32 v[power], v[gate_input], v[gate_input]
  v_min_f32 v[power], 0x7F000000, v[power]
  v_mul_f32 v[power], s[FIELD(gate,GATE_CUBIC)], v[power]
  v_add_f32 v[power], s[FIELD(gate,GATE_LINEAR)], v[power]
  v_mul_f32 v[power], v[gate_input], v[power]
  // The transcendentals flush denormals, so a sigmoid below 2^-64 is formed as two factors.
  v_sub_f32 v[tail], 64.0, v[power]
  v_min_f32 v[tail], 0, v[tail]
  v_min_f32 v[power], 64.0, v[power]
  v_exp_f32 v[power], v[power]
  v_add_f32 v[up_input], s[FIELD(gate,GATE_OFFSET)], v[up_input]
  v_add_f32 v[power], 1.0, v[power]
  v_rcp_f32 v[power], v[power]
  v_exp_f32 v[tail], v[tail]
  v_mul_f32 v[power], v[gate_input], v[power]
  v_mul_f32 v[power], v[tail], v[power]
  v_mul_f32 v[results+\index], v[power], v[up_input]
  end_scope apply_gate
.endm

// A lane's four values go in one store, or one by one at an edge or an odd address. A lane's values take `bytes` words.
.macro store_fragment fragment, bytes, no_more
  s_sub_i32 s[columns_here], s[columns_left], FRAGMENT_ROWS * \fragment
  s_cmp_gt_i32 s[columns_here], 0
  s_cbranch_scc0 \no_more
  s_mov_b64 exec, S2(stored_rows)
  s_cmp_ge_i32 s[columns_here], FRAGMENT_ROWS
  s_cselect_b32 s[together], s[FIELD(plane_c,PLANE_ALIGNED)], 0
  s_cmp_eq_u32 s[together], 0
  s_cbranch_scc1 .Lone_by_one\@
  store_words results+\bytes*\fragment, \bytes, c_address, FRAGMENT_ROWS*\bytes*\fragment
  s_branch .Lfragment_stored\@
.Lone_by_one\@:
  each 4, store_value, \fragment, \bytes
.Lfragment_stored\@:
.endm

.macro store_value value, fragment, bytes
  .set value_offset, \bytes * (FRAGMENT_ROWS * \fragment + \value)
  v_cmp_gt_i32 vcc, s[columns_here], v[lane_column]
  s_sub_i32 s[columns_here], s[columns_here], 1
  s_mov_b64 exec, vcc
  .if \bytes == 4
    global_store_dword V2(c_address), v[results+4*\fragment+\value], off offset:value_offset
  .elseif \value % 2
    global_store_short_d16_hi V2(c_address), v[results+2*\fragment+\value/2], off offset:value_offset
  .else
    global_store_short V2(c_address), v[results+2*\fragment+\value/2], off offset:value_offset
  .endif
.endm
