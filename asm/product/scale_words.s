// The weights' scales in a whole step, with one load of words for each pair of column fragments in place of two or four
// loads of bytes.
//
// In the linear and tiled layouts a word has four neighbouring scales of a row. Lanes with an even run load the word
// that holds their own scale of the first fragment, those with an odd run that of the second, and then they trade.
// In AITER's a word has one run's scales for two steps of both fragments, unless a gate takes the second from b2.

#define WORD_AT(buffer, fragment) (B_fetched+B_SIZE*(B_FETCHES*(buffer)+(fragment))+B_SCALES_AT)

// Sets s[words_from], the columns that must be left for a step to come by words, and s[second_lanes].
.macro decide_scale_words view, other_view
  s_or_b32 s[words_from], s[FIELD(\view,VIEW_SCALES)], s[FIELD(\view,VIEW_SCALE_PITCH)]
  s_or_b32 s[words_from], s[words_from], s[FIELD(\other_view,VIEW_SCALES)]
  s_or_b32 s[words_from], s[words_from], s[FIELD(\other_view,VIEW_SCALE_PITCH)]
  s_cmp_eq_u32 s[B_scale_layout], LAYOUT_AITER
  s_cselect_b32 s[second_lanes], 0, 0xFFFF0000
  s_cselect_b32 s[second_lanes+1], s[gated], 0
  s_or_b32 s[words_from], s[words_from], s[second_lanes+1]
  s_mov_b32 s[second_lanes+1], s[second_lanes]
  s_and_b32 s[words_from], s[words_from], 3
  s_movk_i32 s[words_from], STEP_K
  s_cselect_b32 s[words_from], -1, s[words_from]
.endm

.macro fetch_with_scale_words buffer, fetched
  s_cmp_ge_u32 s[B_k_left], s[words_from]
  s_cbranch_scc0 .Lby_bytes\@
  each COLUMN_FRAGMENTS/2, fetch_pair, \buffer
  s_branch \fetched
.Lby_bytes\@:
.endm

.macro fetch_pair pair, buffer
  scope fetch_pair
  vgpr word_address, 2
  .set pointer_at, B_pointers + 8 * \pair
  .irp half, 0, 1
    v_cndmask_b32 v[word_address+\half], v[pointer_at+2+\half], v[pointer_at+6+\half], S2(second_lanes)
  .endr
  v_and_b32 v[word_address], -4, v[word_address]
  .irp member, 0, 1
    load_words B_fetched+B_SIZE*(B_FETCHES*(\buffer)+2*\pair+\member), B_WORDS, pointer_at+4*\member, 0
  .endr
  global_load_dword v[WORD_AT(\buffer,2*\pair)], V2(word_address), off
  end_scope fetch_pair
.endm

// Makes the buffer of the step that is due look as if its scales had come by bytes.
.macro spread_scale_words buffer
  scope spread_scale_words
  s_cmp_ge_u32 s[k_left], s[words_from]
  s_cbranch_scc0 .Lspread\@
  .if B_TYPE == TYPE_MXFP4
    s_cmp_eq_u32 s[B_scale_layout], LAYOUT_AITER
    s_cbranch_scc0 .Ltrade\@
    sgpr step_bits, 2
    s_sub_u32 s[step_bits], s[k], s[k_left]
    s_and_b32 s[step_bits], s[step_bits], STEP_K
    s_cselect_b32 s[step_bits], 16, 0
    s_add_u32 s[step_bits+1], s[step_bits], 8
    each COLUMN_FRAGMENTS/2, pick_step_bytes, \buffer, step_bits
    s_branch .Lspread\@
  .endif
.Ltrade\@:
  vgpr run_bits
  each COLUMN_FRAGMENTS/2, copy_word, \buffer
  v_lshlrev_b32 v[run_bits], 2 + B_SCALES, v[B_run]
  s_nop 0
  each COLUMN_FRAGMENTS/2, trade_words, \buffer
  each COLUMN_FRAGMENTS, pick_run_bytes, \buffer, run_bits
.Lspread\@:
  end_scope spread_scale_words
.endm

.macro pick_step_bytes pair, buffer, bits
  .irp member, 1, 0
    v_bfe_u32 v[WORD_AT(\buffer,2*\pair+\member)], v[WORD_AT(\buffer,2*\pair)], s[\bits+\member], 8
  .endr
.endm

.macro copy_word pair, buffer
  v_mov_b32 v[WORD_AT(\buffer,2*\pair+1)], v[WORD_AT(\buffer,2*\pair)]
.endm

.macro trade_words pair, buffer
  v_permlane16_swap_b32 v[WORD_AT(\buffer,2*\pair)], v[WORD_AT(\buffer,2*\pair+1)]
.endm

// NVFP4's first scale keeps the second above it: nv_scale looks at seven bits.
.macro pick_run_bytes fragment, buffer, bits
  .set word_at, WORD_AT(\buffer,\fragment)
  v_bfe_u32 v[word_at], v[word_at], v[\bits], 8 * B_SCALES
  .if B_SCALES == 2
    v_lshrrev_b32 v[word_at+1], 8, v[word_at]
  .endif
.endm
