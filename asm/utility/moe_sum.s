// fp4_moe_sum: each product and each sum is rounded to float32, in the order of the choices; the addend comes last.
//
// Tiling   A thread owns one value of the output: x counts SUM_THREADS columns, and y tokens. A wave loads the rows
//          of SUM_BATCH choices before it adds any.
// Waits    No LDS and no barrier.

#define SUM(offset) FIELD(sum_arguments,offset)
#define SUM_BATCH 8

.macro sum_kernel name
  begin_kernel \name
  .set sum_token, group_y
  load_new sum_arguments, kernarg, 0, SUM_BYTES
  sgpr wanted_columns, 2
  sgpr present, 2
  sgpr choice_bytes, 2
  sgprs choices_left, value_bytes
  vgprs column, total, slot, weight
  vgpr column_offset, 2
  vgpr place, 2
  vgpr terms, SUM_BATCH
  v_lshl_add_u32 v[column], s[wave], 6, v[lane]
  v_lshl_add_u32 v[column], s[group_x], 8, v[column]
  v_mov_b32 v[total], 0
  clear terms, SUM_BATCH
  s_waitcnt lgkmcnt(0)
  s_add_u32 s[sum_token], s[sum_token], s[SUM(SUM_FIRST_TOKEN)]
  v_cmp_gt_u32 S2(wanted_columns), s[SUM(SUM_COLUMNS)], v[column]
  value_size value_bytes, SUM(SUM_IN_TYPE)
  v_mad_u64_u32 V2(column_offset), vcc, v[column], s[value_bytes], 0

  s_mov_b32 s[choices_left], s[SUM(SUM_TOP_K)]
  s_mul_i32 s[choice_bytes], s[sum_token], s[choices_left]
  s_mul_hi_u32 s[choice_bytes+1], s[sum_token], s[choices_left]
  s_lshl_b64 S2(choice_bytes), S2(choice_bytes), 2
.Lnext_batch\@:
  s_cmp_gt_i32 s[choices_left], 0
  s_cbranch_scc0 .Ladded\@
  load_choice_batch
  s_mov_b64 exec, S2(wanted_columns)
  each SUM_BATCH, load_term
  s_waitcnt vmcnt(0)
  widen_values terms, SUM_BATCH, SUM(SUM_IN_TYPE)
  each SUM_BATCH, add_term
  s_mov_b64 exec, -1
  s_sub_i32 s[choices_left], s[choices_left], SUM_BATCH
  s_add_u32 s[choice_bytes], s[choice_bytes], 4 * SUM_BATCH
  s_addc_u32 s[choice_bytes+1], s[choice_bytes+1], 0
  s_branch .Lnext_batch\@
.Ladded\@:
  store_total
  end_kernel \name, SUM_THREADS, 0, SUM_BYTES
.endm

// Lane j gets the slot and weight of choice j, and s[present] marks the slots that name a row.
.macro load_choice_batch
  scope load_choice_batch
  sgpr batch_size
  vgpr choice_offset, 2
  v_mov_b32 v[weight], 1.0
  s_min_u32 s[batch_size], s[choices_left], SUM_BATCH
  s_bfm_b64 exec, s[batch_size], 0
  v_mad_u64_u32 V2(choice_offset), vcc, v[lane], 4, S2(choice_bytes)
  v_lshl_add_u64 V2(place), V2(choice_offset), 0, S2(SUM(SUM_SLOTS))
  global_load_dword v[slot], V2(place), off
  s_cmp_eq_u64 S2(SUM(SUM_WEIGHTS)), 0
  s_cbranch_scc1 .Lunweighted\@
  v_lshl_add_u64 V2(place), V2(choice_offset), 0, S2(SUM(SUM_WEIGHTS))
  global_load_dword v[weight], V2(place), off
.Lunweighted\@:
  s_waitcnt vmcnt(0)
  v_cmp_gt_u32 S2(present), s[SUM(SUM_ROWS)], v[slot]
  end_scope load_choice_batch
.endm

.macro load_term choice
  scope load_term
  sgpr term_row, 2
  sgpr term_slot
  s_bitcmp1_b32 s[present], \choice
  s_cbranch_scc0 .Labsent\@
  v_readlane_b32 s[term_slot], v[slot], \choice
  s_mov_b64 S2(term_row), S2(SUM(SUM_IN))
  move_pointer term_row, term_slot, SUM(SUM_IN_STRIDE)
  v_lshl_add_u64 V2(place), V2(column_offset), 0, S2(term_row)
  load_value terms+\choice, place, SUM(SUM_IN_TYPE)
.Labsent\@:
  end_scope load_term
.endm

.macro add_term choice
  scope add_term
  sgpr term_weight
  v_readlane_b32 s[term_weight], v[weight], \choice
  s_bitcmp1_b32 s[present], \choice
  s_cbranch_scc0 .Labsent\@
  v_mul_f32 v[terms+\choice], s[term_weight], v[terms+\choice]
  v_add_f32 v[total], v[total], v[terms+\choice]
.Labsent\@:
  end_scope add_term
.endm

.macro point_at_value matrix, stride
  move_pointer \matrix, sum_token, \stride
  v_mov_b64 V2(place), S2(\matrix)
  v_mad_u64_u32 V2(place), vcc, v[column], s[value_bytes], V2(place)
.endm

.macro store_total
  s_mov_b64 exec, S2(wanted_columns)
  value_size value_bytes, SUM(SUM_OUT_TYPE)
  s_cmp_eq_u64 S2(SUM(SUM_ADDEND)), 0
  s_cbranch_scc1 .Lno_addend\@
  point_at_value SUM(SUM_ADDEND), SUM(SUM_ADDEND_STRIDE)
  load_value terms, place, SUM(SUM_OUT_TYPE)
  s_waitcnt vmcnt(0)
  widen_values terms, 1, SUM(SUM_OUT_TYPE)
  v_add_f32 v[total], v[total], v[terms]
.Lno_addend\@:
  point_at_value SUM(SUM_OUT), SUM(SUM_OUT_STRIDE)
  s_cmp_eq_u32 s[value_bytes], 4
  s_cbranch_scc0 .Lnarrow\@
  global_store_dword V2(place), v[total], off
  s_endpgm
.Lnarrow\@:
  v_mov_b32 v[terms], v[total]
  narrow_pairs total, terms, 1, SUM(SUM_OUT_TYPE)
  global_store_short V2(place), v[total], off
.endm
