// From a token's logits to its experts and their weights, as api/cpu/router.c defines them, in float32.
//
// Tiling   A workgroup is one wave, and takes one token. Lanes take experts, 64 at a time.
// LDS      A word for each expert in each of RANKS (at first the logits, and at last the chosen scores), SCORES and
//          KEYS, and then a key for each group. A key is a rank as an integer of the same order, or 0 once closed.
// Waits    No barrier.

#define CHOOSE(offset) FIELD(choose_arguments,offset)
#define RANKS 0
#define SCORES (4 * MOST_EXPERTS)
#define KEYS (8 * MOST_EXPERTS)
#define GROUP_KEYS MOST_EXPERTS // the number of the first

.macro choose_kernel name
  begin_kernel \name
  .set token, group_x
  load_new choose_arguments, kernarg, 0, CHOOSE_BYTES
  .set experts, CHOOSE(CHOOSE_EXPERTS)
  sgprs first_key, key_end, best
  vgprs item, item_offset, routed_scale
  s_waitcnt lgkmcnt(0)
  s_add_u32 s[token], s[token], s[CHOOSE(CHOOSE_FIRST_TOKEN)]
  move_to_token CHOOSE(CHOOSE_LOGITS), experts
  move_to_token CHOOSE(CHOOSE_CHOICES), CHOOSE(CHOOSE_TOP_K)
  move_to_token CHOOSE(CHOOSE_WEIGHTS), CHOOSE(CHOOSE_TOP_K)
  score_experts
  s_mov_b32 s[first_key], 0
  s_mov_b32 s[key_end], s[experts]
  set_keys -1
  s_cmp_eq_u32 s[CHOOSE(CHOOSE_GROUPS)], 1
  s_cbranch_scc1 .Lgroups_chosen\@
  close_weak_groups
.Lgroups_chosen\@:
  choose_and_weigh
  end_kernel \name, WAVE_LANES, KEYS+4*(MOST_EXPERTS+MOST_EXPERT_GROUPS), CHOOSE_BYTES
.endm

.macro move_to_token pointer, words
  scope move_to_token
  sgpr token_bytes, 2
  s_lshl_b32 s[token_bytes], s[\words], 2
  s_mov_b32 s[token_bytes+1], 0
  move_pointer \pointer, token, token_bytes
  end_scope move_to_token
.endm

// Calls `body` with v[item_offset] at the words from `first` to s[end].
.macro for_each_word first, end, body, arguments:vararg
  for_each_item item, \first, \end, WAVE_LANES, at_word, \body, \arguments
.endm

.macro at_word body, arguments:vararg
  v_lshlrev_b32 v[item_offset], 2, v[item]
  \body \arguments
.endm

.macro read_word value, offset, array
  ds_read_b32 v[\value], v[\offset] offset:\array
  s_waitcnt lgkmcnt(0)
.endm

// ---- Scores ----

// Fills SCORES and RANKS, and sets v[routed_scale], which is NaN if a score is.
.macro score_experts
  scope score_experts
  sgprs peak, score_total, sign_flips
  sgpr spoiled, 2
  vgprs logit, score, lane_peak, lane_total
  v_mov_b32 v[lane_peak], 0
  v_mov_b32 v[lane_total], 0
  s_mov_b64 S2(spoiled), 0
  for_each_word 0, experts, take_logit
  wave_total peak, v_max_u32, lane_peak
  // The key becomes a float again.
  s_cmp_lt_i32 s[peak], 0
  s_cselect_b32 s[sign_flips], 0x80000000, -1
  s_xor_b32 s[peak], s[peak], s[sign_flips]
  for_each_word 0, experts, score_logit
  wave_total score_total, v_add_f32, lane_total
  s_cmp_eq_u32 s[CHOOSE(CHOOSE_SCORING)], SCORING_SOFTMAX
  s_cselect_b32 s[score_total], s[score_total], 1.0
  v_rcp_f32 v[lane_total], s[score_total]
  for_each_word 0, experts, rank_score
  s_cmp_eq_u64 S2(spoiled), 0
  s_cselect_b32 s[peak], s[CHOOSE(CHOOSE_SCALE)], -1
  v_mov_b32 v[routed_scale], s[peak]
  end_scope score_experts
.endm

// In place. Both zeros get one key, and none gets 0.
.macro make_key value
  scope make_key
  vgpr flipped
  v_add_f32 v[\value], 0, v[\value]
  v_ashrrev_i32 v[flipped], 31, v[\value]
  v_or_b32 v[flipped], 0x80000000, v[flipped]
  v_xor_b32 v[\value], v[\value], v[flipped]
  v_max_u32 v[\value], 1, v[\value]
  end_scope make_key
.endm

.macro take_logit
  global_load_dword v[logit], v[item_offset], S2(CHOOSE(CHOOSE_LOGITS))
  s_waitcnt vmcnt(0)
  ds_write_b32 v[item_offset], v[logit] offset:RANKS
  make_key logit
  v_max_u32 v[lane_peak], v[lane_peak], v[logit]
.endm

.macro exponential result, power
  v_mul_f32 v[\result], LOG2_E, v[\power]
  v_exp_f32 v[\result], v[\result]
  s_nop 0
.endm

.macro score_logit
  read_word logit, item_offset, RANKS
  s_cmp_eq_u32 s[CHOOSE(CHOOSE_SCORING)], SCORING_SOFTMAX
  s_cbranch_scc0 .Lnot_softmax\@
  v_subrev_f32 v[score], s[peak], v[logit]
  exponential score, score
  s_branch .Lscored\@
.Lnot_softmax\@:
  s_cmp_eq_u32 s[CHOOSE(CHOOSE_SCORING)], SCORING_SIGMOID
  s_cbranch_scc0 .Lsqrt_softplus\@
  v_sub_f32 v[score], 0, v[logit]
  exponential score, score
  v_add_f32 v[score], 1.0, v[score]
  v_rcp_f32 v[score], v[score]
  s_branch .Lscored\@
.Lsqrt_softplus\@:
  softplus score, logit
  v_sqrt_f32 v[score], v[score]
.Lscored\@:
  ds_write_b32 v[item_offset], v[score] offset:SCORES
  v_add_f32 v[lane_total], v[lane_total], v[score]
.endm

// max(x, 0) + log(1 + t) for t = e^-|x|, and that logarithm is 2 * atanh(t / (2 + t)).
.macro softplus result, x
  scope softplus
  vgprs ratio, ratio_squared
  v_sub_f32 v[ratio], 0, |v[\x]|
  exponential ratio, ratio
  v_add_f32 v[ratio_squared], 2.0, v[ratio]
  v_rcp_f32 v[ratio_squared], v[ratio_squared]
  v_mov_b32 v[\result], 0
  v_mul_f32 v[ratio], v[ratio], v[ratio_squared]
  v_mul_f32 v[ratio_squared], v[ratio], v[ratio]
  // 2/15, 2/13, ... 2/1
  .irp coefficient, 0.13333333, 0.15384615, 0.18181818, 0.22222222, 0.28571429, 0.4, 0.66666667, 2.0
    v_fmaak_f32 v[\result], v[\result], v[ratio_squared], \coefficient
  .endr
  v_max_f32 v[ratio_squared], 0, v[\x]
  v_fma_f32 v[\result], v[\result], v[ratio], v[ratio_squared]
  end_scope softplus
.endm

// With no bias and no groups the logits stay the ranks: scores that underflow or saturate would tie.
.macro rank_score
  read_word score, item_offset, SCORES
  v_mul_f32 v[score], v[score], v[lane_total]
  ds_write_b32 v[item_offset], v[score] offset:SCORES
  s_cmp_eq_u64 S2(CHOOSE(CHOOSE_CHOICE_BIAS)), 0
  s_cbranch_scc0 .Lbiased\@
  s_cmp_eq_u32 s[CHOOSE(CHOOSE_GROUPS)], 1
  s_cbranch_scc1 .Lranked\@
  s_branch .Lby_score\@
.Lbiased\@:
  global_load_dword v[logit], v[item_offset], S2(CHOOSE(CHOOSE_CHOICE_BIAS))
  s_waitcnt vmcnt(0)
  v_add_f32 v[score], v[score], v[logit]
.Lby_score\@:
  ds_write_b32 v[item_offset], v[score] offset:RANKS
.Lranked\@:
  v_cmp_u_f32 vcc, v[score], v[score]
  s_or_b64 S2(spoiled), S2(spoiled), vcc
.endm

// ---- The choice. These work on the keys from s[first_key] to s[key_end] ----

// Opens them with a mask of -1, and closes them with 0.
.macro set_keys mask
  for_each_word s[first_key], key_end, set_key, \mask
.endm

.macro set_key mask
  scope set_key
  vgpr new_key
  .if \mask
    read_word new_key, item_offset, RANKS
    make_key new_key
  .else
    v_mov_b32 v[new_key], 0
  .endif
  ds_write_b32 v[item_offset], v[new_key] offset:KEYS
  end_scope set_key
.endm

// Sets s[best] to the first of the highest, and closes it. Leaves v[item_offset] at it in every lane.
.macro take_best
  scope take_best
  sgpr highest
  vgprs key, lane_key, lane_best
  v_mov_b32 v[lane_key], 0
  v_mov_b32 v[lane_best], s[first_key]
  for_each_word s[first_key], key_end, compare_key
  v_mov_b32 v[key], v[lane_key]
  wave_total highest, v_max_u32, key
  v_cmp_eq_u32 vcc, s[highest], v[lane_key]
  v_not_b32 v[lane_best], v[lane_best]
  v_mov_b32 v[key], 0
  v_cndmask_b32 v[lane_best], 0, v[lane_best], vcc
  wave_total best, v_max_u32, lane_best
  s_not_b32 s[best], s[best]
  v_lshlrev_b32 v[item_offset], 2, s[best]
  ds_write_b32 v[item_offset], v[key] offset:KEYS
  end_scope take_best
.endm

.macro compare_key
  read_word key, item_offset, KEYS
  v_cmp_gt_u32 vcc, v[key], v[lane_key]
  v_max_u32 v[lane_key], v[lane_key], v[key]
  s_nop 0
  v_cndmask_b32 v[lane_best], v[lane_best], v[item], vcc
.endm

.macro select_group number
  s_mul_i32 s[first_key], s[\number], s[CHOOSE(CHOOSE_GROUP_SIZE)]
  s_add_u32 s[key_end], s[first_key], s[CHOOSE(CHOOSE_GROUP_SIZE)]
.endm

.macro close_weak_groups
  scope close_weak_groups
  sgprs group, turns_left
  vgprs strength, member_rank
  s_mov_b32 s[group], 0
.Lnext_group\@:
  select_group group
  v_mov_b32 v[strength], 0
  s_min_u32 s[turns_left], s[CHOOSE(CHOOSE_GROUP_SIZE)], 2
.Lnext_member\@:
  take_best
  read_word member_rank, item_offset, RANKS
  v_add_f32 v[strength], v[strength], v[member_rank]
  repeat_while_left turns_left, .Lnext_member\@
  set_keys 0
  make_key strength
  v_lshlrev_b32 v[item_offset], 2, s[group]
  ds_write_b32 v[item_offset], v[strength] offset:KEYS+4*GROUP_KEYS
  s_add_u32 s[group], s[group], 1
  s_cmp_lt_u32 s[group], s[CHOOSE(CHOOSE_GROUPS)]
  s_cbranch_scc1 .Lnext_group\@

  s_mov_b32 s[turns_left], s[CHOOSE(CHOOSE_TOP_GROUPS)]
.Lnext_strongest\@:
  s_movk_i32 s[first_key], GROUP_KEYS
  s_add_u32 s[key_end], s[first_key], s[CHOOSE(CHOOSE_GROUPS)]
  take_best
  s_sub_u32 s[group], s[best], GROUP_KEYS
  select_group group
  set_keys -1
  repeat_while_left turns_left, .Lnext_strongest\@
  s_mov_b32 s[first_key], 0
  s_mov_b32 s[key_end], s[experts]
  end_scope close_weak_groups
.endm

.macro repeat_while_left count, start
  s_sub_u32 s[\count], s[\count], 1
  s_cmp_eq_u32 s[\count], 0
  s_cbranch_scc0 \start
.endm

.macro choose_and_weigh
  sgpr turns_left
  vgprs choice_offset, chosen, chosen_total
  v_mov_b32 v[choice_offset], 0
  v_mov_b32 v[chosen_total], 0
  s_mov_b32 s[turns_left], s[CHOOSE(CHOOSE_TOP_K)]
.Lnext_choice\@:
  take_best
  read_word chosen, item_offset, SCORES
  v_add_f32 v[chosen_total], v[chosen_total], v[chosen]
  ds_write_b32 v[choice_offset], v[chosen] offset:RANKS
  v_mov_b32 v[chosen], s[best]
  s_mov_b64 exec, 1
  global_store_dword v[choice_offset], v[chosen], S2(CHOOSE(CHOOSE_CHOICES))
  s_mov_b64 exec, -1
  v_add_u32 v[choice_offset], 4, v[choice_offset]
  repeat_while_left turns_left, .Lnext_choice\@
  // The divisor is 1 where the total is 0 or is not asked for.
  v_cmp_neq_f32 vcc, 0, v[chosen_total]
  s_cmp_eq_u32 s[CHOOSE(CHOOSE_NORMALIZES)], 0
  s_cselect_b64 vcc, 0, vcc
  v_cndmask_b32 v[chosen_total], 1.0, v[chosen_total], vcc
  for_each_word 0, CHOOSE(CHOOSE_TOP_K), store_weight
.endm

.macro store_weight
  read_word chosen, item_offset, RANKS
  divide_f32 chosen, chosen, chosen_total
  v_mul_f32 v[chosen], v[chosen], v[routed_scale]
  global_store_dword v[item_offset], v[chosen], S2(CHOOSE(CHOOSE_WEIGHTS))
.endm
