// The stream family: a product of any kind and size, fastest for few rows, where each weight is used once.
//
// Tiling   A workgroup owns one small tile of c, and its waves (an even number, set by the launch) take the steps of
//          K in turn. Each loads its own fragments of both operands straight into registers. A fragment of
//          activations is quantised or expanded once, and meets all the tile's columns.
// LDS      [wave][row fragment][column fragment][lane], 16 bytes each; the launch sizes it.
// Waits    Waves meet at one barrier, after writing their sums to LDS. Then wave w adds up row fragment w, in the
//          order of the waves, and stores it.
//
// Codes and 16-bit activations must lie on multiples of four bytes. The bytewise family is the same kernel without
// that need, and slow.

.macro stream_kernel arguments:vararg
  .set BYTEWISE, 0
  split_k_kernel \arguments
.endm

.macro bytewise_kernel arguments:vararg
  .set BYTEWISE, 1
  split_k_kernel \arguments
.endm

.macro split_k_kernel name, activations, weights, tile_rows, tile_columns, most_waves, depth
  begin_product \name, \activations, \weights, \tile_rows/16, \tile_columns/16, \tile_rows/16, \depth
  point_at_weights s[column_tile], s[wave]
  scope stream_rows
  vgpr row_in_tile
  v_and_b32 v[row_in_tile], 15, v[lane]
  v_mov_b32 v[A_run], v[B_run]
  point_at_activations row_in_tile, s[wave]
  end_scope stream_rows

  begin_fetching s[wave], s[waves]
  each DEPTH, stream_first_fetch, .Lfetching\@
.Lfetching\@:
  clear sums, 4*ROW_FRAGMENTS*COLUMN_FRAGMENTS
  load_epilogue_arguments
  s_cmp_gt_i32 s[k_left], 0
  s_cbranch_scc0 .Lsummed\@
  // With empty buffers, the loop's count of later loads would be too high.
  sgpr k_in_flight
  s_mul_i32 s[k_in_flight], s[k_stride], DEPTH - 1
  s_cmp_gt_i32 s[k_left], s[k_in_flight]
  s_cbranch_scc1 .Lsteps\@
  s_waitcnt vmcnt(0)
.Lsteps\@:
  each DEPTH, stream_step, .Lsummed\@
  s_branch .Lsteps\@
.Lsummed\@:
  end_multiplying
  add_up_waves
  end_product \name, WAVE_LANES*\most_waves, 0
.endm

// A wave with few steps leaves its other buffers empty, and does not wait yet.
.macro stream_first_fetch buffer, no_more
  s_cmp_gt_i32 s[B_k_left], 0
  s_cbranch_scc0 \no_more
  clear_activations \buffer
  fetch_both \buffer
.endm

.macro stream_step buffer, no_more
  scope stream_step
  await_oldest_buffer
  .if SCALED
    .set B_ready, B_fetched + B_SIZE * B_FETCHES * \buffer
  .else
    vgpr B_ready, B_READY_SIZE*COLUMN_FRAGMENTS
    each COLUMN_FRAGMENTS, prepare_weights, \buffer
  .endif
  each ROW_FRAGMENTS, stream_row_fragment, \buffer
  end_scope stream_step
  count_step
  s_cbranch_scc0 \no_more
  fetch_both \buffer
.endm

.macro stream_row_fragment fragment, buffer
  scope stream_row_fragment
  prepare_activations A_fetched+A_SIZE*(A_FETCHES*\buffer+\fragment)
  s_nop 1
  each A_CHUNKS, stream_chunk, \fragment
  end_scope stream_row_fragment
.endm

.macro stream_chunk chunk, fragment
  each COLUMN_FRAGMENTS, multiply, \fragment, \chunk, A_ready+4*\chunk, A_ready+4, 0
.endm

.macro add_up_waves
  .set WAVE_BYTES, FRAGMENT_BYTES * ROW_FRAGMENTS * COLUMN_FRAGMENTS
  require ROW_FRAGMENTS<=2, "a launch may have only two waves"
  sgprs lds_base, fragment_row, waves_left
  vgpr lds_address
  s_mul_i32 s[lds_base], s[wave], WAVE_BYTES
  v_lshl_add_u32 v[lds_address], v[lane], 4, s[lds_base]
  each ROW_FRAGMENTS*COLUMN_FRAGMENTS, publish_sums
  s_waitcnt lgkmcnt(0)
  s_barrier
  find_fragment_rows fragment_row, wave
  s_cbranch_scc0 .Lidle\@

  begin_epilogue
  vgpr shares, 8*COLUMN_FRAGMENTS
  s_mul_i32 s[lds_base], s[wave], FRAGMENT_BYTES * COLUMN_FRAGMENTS
  v_lshl_add_u32 v[lds_address], v[lane], 4, s[lds_base]
  s_mov_b32 s[waves_left], s[waves]
  clear results, 4*COLUMN_FRAGMENTS
.Ltwo_waves\@:
  each 2*COLUMN_FRAGMENTS, read_share
  v_add_u32 v[lds_address], 2 * WAVE_BYTES, v[lds_address]
  s_sub_u32 s[waves_left], s[waves_left], 2
  s_waitcnt lgkmcnt(0)
  each 8*COLUMN_FRAGMENTS, add_share
  s_cmp_eq_u32 s[waves_left], 0
  s_cbranch_scc0 .Ltwo_waves\@
  finish_rows fragment_row
.Lidle\@:
.endm

.macro publish_sums fragment
  ds_write_b128 v[lds_address], V4(sums+4*\fragment) offset:FRAGMENT_BYTES*\fragment
.endm

.macro read_share index
  .set share_offset, WAVE_BYTES * (\index / COLUMN_FRAGMENTS) + FRAGMENT_BYTES * (\index % COLUMN_FRAGMENTS)
  ds_read_b128 V4(shares+4*\index), v[lds_address] offset:share_offset
.endm

.macro add_share index
  .set result_at, results + \index % (4 * COLUMN_FRAGMENTS)
  v_add_f32 v[result_at], v[result_at], v[shares+\index]
.endm
