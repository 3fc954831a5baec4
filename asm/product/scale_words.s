// A side's scales in a whole step, with one load of words for each pair of fragments in place of two or four loads of
// bytes. A lone fragment is a pair with no second.
//
// In the linear and tiled layouts a word has four neighbouring scales of a row. Lanes with an even run load the word
// that holds their own scale of the first fragment, those with an odd run that of the second, and then they trade.
// In AITER's a word has one run's scales for two steps of both fragments, unless a gate takes the second from b2.

#define WORD_AT(side, buffer, fragment) (FETCHED(side,buffer,fragment)+side\()_SCALES_AT)

// Sets the columns that must be left for a step to come by words: never that many where words are not aligned.
.macro decide_scale_words side, view, other_view
  .set least, \side\()_words_from
  s_or_b32 s[least], s[FIELD(\view,VIEW_SCALES)], s[FIELD(\view,VIEW_SCALE_PITCH)]
  .ifnb \other_view
    s_or_b32 s[least], s[least], s[FIELD(\other_view,VIEW_SCALES)]
    s_or_b32 s[least], s[least], s[FIELD(\other_view,VIEW_SCALE_PITCH)]
    s_cmp_eq_u32 s[B_scale_layout], LAYOUT_AITER
    s_cselect_b32 vcc_lo, s[gated], 0
    s_or_b32 s[least], s[least], vcc_lo
  .endif
  s_and_b32 s[least], s[least], 3
  s_mov_b32 s[least], 0x7FFFFFFF
  s_cselect_b32 s[least], s[least], STEP_K
.endm

.macro fetch_with_scale_words side, buffer, fetched
  s_cmp_ge_i32 s[\side\()_k_left], s[\side\()_words_from]
  s_cbranch_scc0 .Lby_bytes\@
  scope fetch_with_scale_words
  sgpr second_lanes, 2
  s_cmp_eq_u32 s[\side\()_scale_layout], LAYOUT_AITER
  s_cselect_b32 s[second_lanes], 0, \side\()_ODD_RUNS
  s_mov_b32 s[second_lanes+1], s[second_lanes]
  each (\side\()_FETCHES+1)/2, fetch_pair, \side, \buffer
  end_scope fetch_with_scale_words
  s_branch \fetched
.Lby_bytes\@:
.endm

.macro fetch_pair pair, side, buffer
  scope fetch_pair
  vgpr word_address, 2
  .set pointer_at, \side\()_pointers + 8 * \pair + 2
  .set word_at, WORD_AT(\side,\buffer,2*\pair)
  .if \side\()_FETCHES == 1
    v_mov_b64 V2(word_address), V2(pointer_at)
  .else
    .irp half, 0, 1
      v_cndmask_b32 v[word_address+\half], v[pointer_at+\half], v[pointer_at+4+\half], S2(second_lanes)
    .endr
  .endif
  v_and_b32 v[word_address], -4, v[word_address]
  .ifc \side, A
    // The last trade may have left a live row's scale in a lane that loads nothing.
    v_mov_b32 v[word_at], 0
  .endif
  fetch_whole_values 2*\pair, \side, \buffer
  .if \side\()_FETCHES > 1
    fetch_whole_values 2*\pair+1, \side, \buffer
    .ifc \side, A
      s_and_b64 vcc, exec, S2(second_lanes)
      s_andn2_b64 exec, S2(live_rows), S2(second_lanes)
      s_or_b64 exec, exec, vcc
    .endif
  .endif
  global_load_dword v[word_at], V2(word_address), off
  end_scope fetch_pair
.endm

// Makes a buffer look as if its scales had come by bytes. It holds the step that is due, or the one `ahead` of that.
.macro spread_scale_words side, buffer, ahead=0
  .if \side\()_BY_WORDS
    scope spread_scale_words
    sgprs columns_left, fixed_bits, step_bits
    vgpr shifts, 2
    s_sub_i32 s[columns_left], s[k_left], STEP_K * \ahead
    s_cmp_ge_i32 s[columns_left], s[\side\()_words_from]
    s_cbranch_scc0 .Lspread\@
    // A lane's byte is where its pointer says, but for the bit by which AITER's moves with each step.
    s_sub_u32 s[step_bits], s[k], s[columns_left]
    s_and_b32 s[step_bits], s[step_bits], STEP_K
    s_cselect_b32 s[step_bits], 2, 0
    s_cmp_eq_u32 s[\side\()_scale_layout], LAYOUT_AITER
    s_cselect_b32 s[step_bits], s[step_bits], 0
    s_cselect_b32 s[fixed_bits], 1, 3
    each \side\()_FETCHES/2, copy_word, \side, \buffer
    each 2-\side\()_FETCHES%2, find_shift, \side
    s_cbranch_scc1 .Ltraded\@
    each \side\()_FETCHES/2, trade_words, \side, \buffer
.Ltraded\@:
    each \side\()_FETCHES, pick_bytes, \side, \buffer
.Lspread\@:
    end_scope spread_scale_words
  .endif
.endm

.macro copy_word pair, side, buffer
  v_mov_b32 v[WORD_AT(\side,\buffer,2*\pair+1)], v[WORD_AT(\side,\buffer,2*\pair)]
.endm

.macro find_shift member, side
  v_and_b32 v[shifts+\member], s[fixed_bits], v[\side\()_pointers+4*\member+2]
  v_add_lshl_u32 v[shifts+\member], v[shifts+\member], s[step_bits], 3
.endm

.macro trade_words pair, side, buffer
  .set word_at, WORD_AT(\side,\buffer,2*\pair)
  .set second_at, WORD_AT(\side,\buffer,2*\pair+1)
  .if \side\()_ODD_RUNS == RUNS_IN_ROWS
    v_permlane16_swap_b32 v[word_at], v[second_at]
  .else
    v_mov_b32_dpp v[word_at], v[word_at] quad_perm:[0,0,2,2]
    v_mov_b32_dpp v[second_at], v[second_at] quad_perm:[1,1,3,3]
  .endif
.endm

// NVFP4's first scale keeps the second above it: nv_scale looks at seven bits.
.macro pick_bytes fragment, side, buffer
  .set word_at, WORD_AT(\side,\buffer,\fragment)
  v_bfe_u32 v[word_at], v[word_at], v[shifts+\fragment%2], 8 * \side\()_SCALES
  .if \side\()_SCALES == 2
    v_lshrrev_b32 v[word_at+1], 8, v[word_at]
  .endif
.endm
