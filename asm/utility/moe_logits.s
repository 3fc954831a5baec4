// A router's logits: each token's normed row times a BF16 matrix, plus a bias.
//
// Tiling   A workgroup owns 16 tokens (x) by 16 experts (y). Its waves take 64 columns of K in turn, 16 to a lane. A
//          value times the norm's weight is split into two BF16, which keep 16 of its bits. The root mean square
//          divides the sums afterwards, so sums of shrunken values stand in where they overflow. The order of K is the
//          same for any number of tokens.
// LDS      Each wave's sums, its sums of squares as a second fragment, and its shrunken sums as a third.
// Waits    One barrier, after which wave 0 adds up and stores.

#define LOGITS(offset) FIELD(logits_arguments,offset)

.macro logits_kernel name
  begin_kernel \name
  load_new logits_arguments, kernarg, 0, LOGITS_BYTES
  sgprs first_token, first_expert, zero
  vgpr token
  vgpr results, PATCH_SIZE+4
  .set squares, results + 4
  .set shrunken_sums, results + PATCH_SIZE
  s_mov_b32 s[zero], 0
  s_lshl_b32 s[first_expert], s[group_y], 4
  clear results, PATCH_SIZE+4
  s_waitcnt lgkmcnt(0)
  s_add_u32 s[first_token], s[group_x], s[LOGITS(LOGITS_FIRST_TILE)]
  s_lshl_b32 s[first_token], s[first_token], 4
  multiply_by_router
  share_sums results, 3
  s_cmp_eq_u32 s[wave], 0
  s_cbranch_scc0 .Ldone\@
  store_logits
.Ldone\@:
  end_kernel \name, LOGITS_WAVES*WAVE_LANES, LOGITS_WAVES*3*FRAGMENT_BYTES, LOGITS_BYTES
.endm

// Rows past the last repeat it.
.macro point_at_row address, view, first, count
  scope point_at_row
  sgpr last_row
  vgpr view_row
  s_sub_u32 s[last_row], s[\count], 1
  row_of_lane view_row, \first
  v_min_u32 v[view_row], s[last_row], v[view_row]
  index_pointer \address, FIELD(\view,VIEW_DATA), view_row, FIELD(\view,VIEW_PITCH)
  end_scope point_at_row
.endm

.macro multiply_by_router
  scope multiply_by_router
  sgprs source_type, a_alignment, matrix_alignment, units, upper_halves
  sgpr within, 2
  vgpr unit
  vgpr a_row, 2
  vgpr matrix_row, 2
  vgpr matrix_unit, 2
  vgpr unit_values, UNIT_VALUES
  vgpr shrunken_values, UNIT_VALUES
  vgpr norm_weights, UNIT_VALUES
  vgpr router_weights, UNIT_VALUES/2
  byte_field source_type, LOGITS(LOGITS_A), VIEW_TYPE
  byte_field a_alignment, LOGITS(LOGITS_A), VIEW_ALIGNMENT
  byte_field matrix_alignment, LOGITS(LOGITS_MATRIX), VIEW_ALIGNMENT
  point_at_row a_row, LOGITS(LOGITS_A), first_token, LOGITS(LOGITS_TOKENS)
  point_at_row matrix_row, LOGITS(LOGITS_MATRIX), first_expert, LOGITS(LOGITS_EXPERTS)
  s_lshr_b32 s[units], s[LOGITS(LOGITS_K)], 4
  s_mov_b32 s[upper_halves], 0x07060302
  v_lshrrev_b32 v[unit], 4, v[lane]
  v_lshl_add_u32 v[unit], s[wave], 2, v[unit]
.Lnext_units\@:
  v_cmp_gt_u32 vcc, s[units], v[unit]
  s_cbranch_vccz .Lmultiplied\@
  s_mov_b64 S2(within), vcc
  clear unit_values, UNIT_VALUES
  clear shrunken_values, UNIT_VALUES
  clear router_weights, UNIT_VALUES/2
  s_mov_b64 exec, S2(within)
  v_mad_u64_u32 V2(matrix_unit), vcc, v[unit], 2 * UNIT_VALUES, V2(matrix_row)
  read_words router_weights, UNIT_VALUES/2, matrix_unit, matrix_alignment
  ask_for_reals unit_values, UNIT_VALUES, V2(a_row), unit, source_type, a_alignment
  s_cmp_eq_u64 S2(LOGITS(LOGITS_NORM)), 0
  s_cbranch_scc1 .Lno_norm\@
  ask_for_norm norm_weights, UNIT_VALUES, LOGITS(LOGITS_NORM), unit, LOGITS(LOGITS_NORM_TYPE)
.Lno_norm\@:
  receive_reals unit_values, UNIT_VALUES, source_type
  s_cmp_eq_u64 S2(LOGITS(LOGITS_NORM)), 0
  s_cbranch_scc1 .Lweighted\@
  receive_reals norm_weights, UNIT_VALUES, LOGITS(LOGITS_NORM_TYPE)
  add_squares squares, unit_values, UNIT_VALUES
  each UNIT_VALUES, shrink_value
  each UNIT_VALUES, multiply_each, unit_values, norm_weights, 1
.Lweighted\@:
  s_mov_b64 exec, -1
  .set halves, norm_weights
  add_router_products results, unit_values
  add_router_products shrunken_sums, shrunken_values
  v_add_u32 v[unit], 4 * LOGITS_WAVES, v[unit]
  s_branch .Lnext_units\@
.Lmultiplied\@:
  s_nop 7
  end_scope multiply_by_router
.endm

.macro shrink_value index
  v_mul_f32 v[shrunken_values+\index], SHRINK, v[unit_values+\index]
  v_mul_f32 v[shrunken_values+\index], v[shrunken_values+\index], v[norm_weights+\index]
.endm

.macro add_router_products sums, values
  each UNIT_VALUES/2, split_pair, \values
  s_nop 1
  .irp chunk, UPTO_4
    v_mfma_f32_16x16x32_bf16 V4(\sums), V4(router_weights+4*(\chunk%2)), V4(halves+4*\chunk), V4(\sums)
  .endr
.endm

.macro split_pair pair, values
  scope split_pair
  vgpr rests, 2
  .irp member, 0, 1
    v_and_b32 v[rests+\member], 0xFFFF0000, v[\values+2*\pair+\member]
    v_sub_f32 v[rests+\member], v[\values+2*\pair+\member], v[rests+\member]
  .endr
  v_perm_b32 v[halves+\pair], v[\values+2*\pair+1], v[\values+2*\pair], s[upper_halves]
  v_cvt_pk_bf16_f32 v[halves+UNIT_VALUES/2+\pair], v[rests], v[rests+1]
  end_scope split_pair
.endm

.macro norm_sum index
  scope norm_sum
  sgpr is_finite, 2
  vgprs magnitude, stand_in
  v_and_b32 v[magnitude], 0x7FFFFFFF, v[results+\index]
  v_mov_b32 v[stand_in], F32_INFINITY
  v_cmp_gt_u32 S2(is_finite), v[stand_in], v[magnitude]
  v_mul_f32 v[stand_in], (254 << 23) - SHRINK, v[row_factor]
  v_mul_f32 v[stand_in], v[stand_in], v[shrunken_sums+\index]
  v_mul_f32 v[results+\index], v[results+\index], v[row_factor]
  v_cndmask_b32 v[results+\index], v[stand_in], v[results+\index], S2(is_finite)
  end_scope norm_sum
.endm

.macro store_logits
  sgprs wave_count, third_fragment, stored_experts, logits_type
  sgpr stored_tokens, 2
  vgpr row_factor
  vgpr expert_list, PATCH_SIZE
  vgpr biases, 4
  s_mov_b32 s[wave_count], LOGITS_WAVES
  add_shared_sums results, 2, zero, 3, wave_count
  s_cmp_eq_u64 S2(LOGITS(LOGITS_NORM)), 0
  s_cbranch_scc1 .Lnormed\@
  s_mov_b32 s[third_fragment], 2
  add_shared_sums shrunken_sums, 1, third_fragment, 3, wave_count
  each SQUARES_SIZE, add_up_runs, squares
  inverse_rms row_factor, squares, LOGITS(LOGITS_K), LOGITS(LOGITS_EPSILON)
  each 4, norm_sum
.Lnormed\@:
  clear biases, 4
  list_columns expert_list, zero, first_expert, LOGITS(LOGITS_EXPERTS)
  load_vector biases, 4, LOGITS(LOGITS_BIAS), LOGITS(LOGITS_BIAS_TYPE), zero, expert_list
  each 4, add_value_to, results, biases
  row_of_lane token, first_token
  v_cmp_gt_u32 S2(stored_tokens), s[LOGITS(LOGITS_TOKENS)], v[token]
  s_sub_u32 s[stored_experts], s[LOGITS(LOGITS_EXPERTS)], s[first_expert]
  s_min_u32 s[stored_experts], s[stored_experts], FRAGMENT_ROWS
  s_mov_b32 s[logits_type], TYPE_F32
  store_patch results, LOGITS(LOGITS_OUT), logits_type, zero, token, stored_tokens, first_expert, stored_experts
.endm

// Adds up a value over the four lanes that have the same row.
.macro add_up_runs index, values
  scope add_up_runs
  vgpr other
  .irp swap, v_permlane16_swap_b32, v_permlane32_swap_b32
    v_mov_b32 v[other], v[\values+\index]
    s_nop 1
    \swap v[other], v[\values+\index]
    v_add_f32 v[\values+\index], v[\values+\index], v[other]
  .endr
  end_scope add_up_runs
.endm
