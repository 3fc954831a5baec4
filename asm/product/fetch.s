// Loads fragments from global memory into registers, DEPTH steps ahead of their use. `side` is A or B.
//
// A fetched fragment is a lane's run of 32 values: 4, 8 or 16 words, and then its scale bytes, one a register.
// Nothing past K is read, so padding never is: those lanes get zeros, as do rows that are not live.
// A side that is DIRECT has only its scales in registers. The family's load_to_stage puts its values in LDS.
// One that is HALVED lies as the FP8 MFMA wants it: a lane has the scale of its run, but 16 values of each half step.

#define FETCHED(side, buffer, fragment) (side\()_fetched+side\()_SIZE*(side\()_FETCHES*(buffer)+(fragment)))

// The lanes with an odd run, in each half of a wave: a run has a row of 16 lanes, or one lane of every four.
#define RUNS_IN_ROWS 0xFFFF0000
#define RUNS_IN_QUADS 0xAAAAAAAA

.macro describe_side side
  .if \side\()_TYPE == TYPE_NVFP4
    .set \side\()_SCALES, 2
  .elseif \side\()_TYPE == TYPE_MXFP4 || \side\()_TYPE == TYPE_MXFP8
    .set \side\()_SCALES, 1
  .else
    .set \side\()_SCALES, 0
  .endif
  .if \side\()_TYPE <= TYPE_MXFP4
    .set \side\()_WORDS, 4
  .elseif \side\()_TYPE == TYPE_FP8 || \side\()_TYPE == TYPE_MXFP8
    .set \side\()_WORDS, 8
  .else
    .set \side\()_WORDS, 16
  .endif
  .set \side\()_SIZE, (\side\()_WORDS + \side\()_SCALES + 1) & ~1
  .set \side\()_SCALES_AT, 4
  .if \side\()_WORDS == 8
    .set \side\()_SCALES_AT, 8
  .endif
  .if \side\()_DIRECT
    .set \side\()_SCALES_AT, 0
    .set \side\()_SIZE, \side\()_SCALES
  .endif
  .set \side\()_LOADS, \side\()_FETCHES * (\side\()_WORDS / 4 + \side\()_SCALES)
  .set \side\()_FEWEST_LOADS, \side\()_LOADS
  .set \side\()_BY_WORDS, \side\()_WORDS == 4 && \side\()_FETCHES * \side\()_SCALES > 1 && !BYTEWISE
  .if \side\()_BY_WORDS
    .set \side\()_FEWEST_LOADS, \side\()_FETCHES + (\side\()_FETCHES + 1) / 2
  .endif
.endm

// A wave visits steps `first_step`, `first_step` + `stride`, ... The stride is even, or 1 from an even step.
.macro begin_fetching first_step, stride
  end_scope views
  declare_cursor A
  declare_cursor B
  sgprs k_left, k_stride
  s_mul_i32 s[k_stride], \stride, STEP_K
  s_mul_i32 s[k_left], \first_step, -STEP_K
  s_add_i32 s[k_left], s[k_left], s[k]
  start_cursor A, \stride
  start_cursor B, \stride
  vgpr A_fetched, A_SIZE*A_FETCHES*DEPTH
  vgpr B_fetched, B_SIZE*B_FETCHES*DEPTH
.endm

// Whole steps load nothing into the lanes of rows that are not live, which must hold zeros from the start.
.macro clear_activations buffer
  clear A_fetched+A_SIZE*A_FETCHES*\buffer, A_SIZE*A_FETCHES
.endm

.macro declare_cursor side
  sgpr \side\()_data_step, 2
  sgpr \side\()_scale_step, 2
  sgprs \side\()_two_scale_steps, \side\()_k_left
.endm

.macro start_cursor side, stride
  s_mov_b32 s[\side\()_k_left], s[k_left]
  .ifc \side, A
    s_mov_b32 s[A_data_step], 4 * A_WORDS
  .else
    unit_distance B_data_step, B_data_layout, 4*B_WORDS
  .endif
  s_mul_i32 s[\side\()_data_step], s[\side\()_data_step], \stride
  s_lshl_b32 s[\side\()_data_step], s[\side\()_data_step], 2
  s_mov_b32 s[\side\()_data_step+1], 0
  .if \side\()_SCALES
    scale_distances \side\()_scale_step, \side\()_two_scale_steps, \side\()_scale_layout, 4*\side\()_SCALES
    .ifnc \stride, 1
      s_mul_i32 s[\side\()_two_scale_steps], s[\side\()_two_scale_steps], \stride
      s_lshr_b32 s[\side\()_scale_step+1], s[\side\()_two_scale_steps], 1
      s_cmp_eq_u32 \stride, 1
      s_cselect_b32 s[\side\()_scale_step], s[\side\()_scale_step], s[\side\()_scale_step+1]
    .endif
    s_mov_b32 s[\side\()_scale_step+1], 0
  .endif
.endm

.macro fetch_both buffer
  fetch B, \buffer
  fetch A, \buffer
.endm

// Waits for the oldest buffer. That counts on every later fetch having issued at least its fewest number of loads, or
// else having waited for all loads itself.
.macro await_oldest_buffer
  require DEPTH*(A_LOADS+B_LOADS)<=63, "more loads in flight than vmcnt counts"
  s_waitcnt vmcnt((DEPTH - 1) * (A_FEWEST_LOADS + B_FEWEST_LOADS))
.endm

// Fetches the side's next step into a buffer.
.macro fetch side, buffer
  .if !BYTEWISE
    s_cmp_ge_i32 s[\side\()_k_left], STEP_K
    s_cbranch_scc1 .Lwhole_step\@
  .endif
  .if \side\()_DIRECT
    clear_stage
  .endif
  s_cmp_gt_i32 s[\side\()_k_left], 0
  s_cbranch_scc1 .Lpartial_step\@
  s_waitcnt vmcnt(0)
  s_branch .Lfetched\@
.Lpartial_step\@:
  fetch_partial_step \side, \buffer
  .if !BYTEWISE
    s_branch .Ladvance\@
.Lwhole_step\@:
    .if \side\()_BY_WORDS
      fetch_with_scale_words \side, \buffer, .Ladvance\@
    .endif
    each \side\()_FETCHES, fetch_whole_run, \side, \buffer
  .endif
.Ladvance\@:
  s_mov_b64 exec, -1
  each \side\()_FETCHES, advance_pointers, \side
  .if \side\()_SCALES
    // AITER's scales move by two distances in turn.
    s_sub_u32 s[\side\()_scale_step], s[\side\()_two_scale_steps], s[\side\()_scale_step]
  .endif
  s_sub_i32 s[\side\()_k_left], s[\side\()_k_left], s[k_stride]
.Lfetched\@:
  .if \side\()_DIRECT
    leave_stage
  .endif
.endm

.macro fetch_whole_run fragment, side, buffer
  fetch_whole_values \fragment, \side, \buffer
  each \side\()_SCALES, fetch_scale, \side, \fragment
.endm

// Leaves the live lanes active.
.macro fetch_whole_values fragment, side, buffer
  .set run_at, FETCHED(\side,\buffer,\fragment)
  .ifc \side, A
    s_mov_b64 exec, S2(live_rows+2*(\fragment))
  .endif
  fetch_values \side, (\fragment), 0, \side\()_WORDS
.endm

.macro fetch_values side, fragment, first_word, words
  .if \side\()_DIRECT
    each (\words)/4, load_to_stage, \fragment, (\first_word)/4, \side\()_pointers+4*\fragment
  .elseif BYTEWISE
    load_words_bytewise run_at+\first_word, \words, \side\()_pointers+4*\fragment, 4*\first_word
  .else
    load_words run_at+\first_word, \words, \side\()_pointers+4*\fragment, 4*\first_word
  .endif
.endm

.macro fetch_scale index, side, fragment
  global_load_ubyte v[run_at+\side\()_SCALES_AT+\index], V2(\side\()_pointers+4*\fragment+2), off offset:\index
.endm

// Unless the weights are of an MX type, K can end in the middle of a run, so runs are loaded in halves.
.macro fetch_partial_step side, buffer
  scope partial_step
  sgpr inside, 2
  sgpr runs_inside
  .set RUN_PIECES, 2 - B_SCALES % 2
  clear FETCHED(\side,\buffer,0), \side\()_SIZE*\side\()_FETCHES
  .if \side\()_HALVED
    each 2, fetch_half_step
    find_inside A, 0, 5
    each A_FETCHES, fetch_inside_scale, \buffer
  .else
    each RUN_PIECES, fetch_pieces, \side, \buffer
  .endif
  end_scope partial_step
.endm

// Sets s[inside] to the lanes whose share of 2^`shift` columns ends within K, or within `slack` more.
.macro find_inside side, slack, shift
  s_add_i32 s[runs_inside], s[\side\()_k_left], \slack
  s_ashr_i32 s[runs_inside], s[runs_inside], \shift
  s_mov_b64 exec, -1
  v_cmp_gt_i32 S2(inside), s[runs_inside], v[\side\()_run]
.endm

.macro fetch_half_step half
  find_inside A, -STEP_K/2*\half, 4
  each A_FETCHES, fetch_inside_half, \half
.endm

.macro fetch_inside_half fragment, half
  s_and_b64 exec, S2(inside), S2(live_rows+2*\fragment)
  fetch_values A, \fragment, 4*\half, 4
.endm

.macro fetch_inside_scale fragment, buffer
  .set run_at, FETCHED(A,\buffer,\fragment)
  s_and_b64 exec, S2(inside), S2(live_rows+2*\fragment)
  fetch_scale 0, A, \fragment
.endm

.macro fetch_pieces piece, side, buffer
  find_inside \side, 16-16*\piece, 5
  each \side\()_FETCHES, fetch_piece, \piece, \side, \buffer
.endm

.macro fetch_piece fragment, piece, side, buffer
  .set run_at, FETCHED(\side,\buffer,\fragment)
  .set piece_words, \side\()_WORDS / RUN_PIECES
  .ifc \side, A
    s_and_b64 exec, S2(inside), S2(live_rows+2*\fragment)
  .else
    s_mov_b64 exec, S2(inside)
  .endif
  fetch_values \side, \fragment, piece_words*\piece, piece_words
  .if \side\()_SCALES
    fetch_scale \piece, \side, \fragment
  .endif
.endm

.macro advance_pointers fragment, side
  .set pointer_at, \side\()_pointers + 4 * \fragment
  v_lshl_add_u64 V2(pointer_at), V2(pointer_at), 0, S2(\side\()_data_step)
  .if \side\()_SCALES
    v_lshl_add_u64 V2(pointer_at+2), V2(pointer_at+2), 0, S2(\side\()_scale_step)
  .endif
.endm

// Counts off a step, and leaves SCC set if the wave has another.
.macro count_step
  s_sub_i32 s[k_left], s[k_left], s[k_stride]
  s_cmp_gt_i32 s[k_left], 0
.endm
