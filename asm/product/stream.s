// The stream family: a product of any kind and size, fastest for few rows, where each weight is used once.
//
// Tiling   A workgroup owns one small tile of c, and its waves (one, or an even number, set by the launch) take the
//          steps of K in turn. Each loads its own fragments of both operands straight into registers. A fragment of
//          activations is quantised or expanded once, and meets all the tile's columns. Where tiles are few, z counts
//          slices of K, and add_slices finishes their sums.
// LDS      [wave][row fragment][column fragment][lane], 16 bytes each; the launch sizes it.
// Waits    Waves meet at one barrier, after writing their sums to LDS. Then they take the tile's patches in turn,
//          add each up in the order of the waves, and finish it.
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
  begin_product \name, \activations, \weights, \tile_rows/16, \tile_columns/16, \tile_rows/16, \depth, 0
  find_slice start_step, k, work
  s_add_u32 s[start_step], s[start_step], s[wave]
  point_at_weights s[column_tile], s[start_step]
  scope stream_rows
  vgpr row_in_tile
  v_and_b32 v[row_in_tile], 15, v[lane]
  v_mov_b32 v[A_run], v[B_run]
  point_at_activations row_in_tile, s[start_step]
  end_scope stream_rows

  begin_fetching s[start_step], s[waves]
  each DEPTH, stream_first_fetch, .Lfetching\@
.Lfetching\@:
  clear sums, 4*ROW_FRAGMENTS*COLUMN_FRAGMENTS
  open_finish globals, problem, entry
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
  end_list_kernel \name, WAVE_LANES*\most_waves, 0, PRODUCT_BYTES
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
  spread_scale_words A, \buffer
  spread_scale_words B, \buffer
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
  .set TILE_FRAGMENTS, ROW_FRAGMENTS * COLUMN_FRAGMENTS
  .set PATCH_FRAGMENTS, 2 - COLUMN_FRAGMENTS % 2
  .set ROW_PATCHES, COLUMN_FRAGMENTS / PATCH_FRAGMENTS
  share_sums sums, TILE_FRAGMENTS
  end_scope sums
  sgprs patch_number, patch_fragment, patch_row, patch_column, column_end
  vgpr results, PATCH_SIZE
  column_of column_end, COLUMN_FRAGMENTS
  s_min_u32 s[column_end], s[column_end], s[columns]
  s_mov_b32 s[patch_number], s[wave]
.Lnext_patch\@:
  s_cmp_lt_u32 s[patch_number], ROW_FRAGMENTS * ROW_PATCHES
  s_cbranch_scc0 .Ldone\@
  s_andn2_b32 s[patch_row], s[patch_number], ROW_PATCHES - 1
  s_mul_i32 s[patch_row], s[patch_row], FRAGMENT_ROWS / ROW_PATCHES
  s_add_u32 s[patch_row], s[patch_row], s[first_row]
  s_mul_i32 s[patch_fragment], s[patch_number], PATCH_FRAGMENTS
  s_and_b32 s[patch_column], s[patch_fragment], COLUMN_FRAGMENTS - 1
  column_of patch_column, s[patch_column]
  s_cmp_lt_u32 s[patch_row], s[row_end]
  s_cbranch_scc0 .Ldone\@
  s_cmp_lt_u32 s[patch_column], s[column_end]
  s_cbranch_scc0 .Lpatch_done\@
  add_shared_sums results, PATCH_FRAGMENTS, patch_fragment, TILE_FRAGMENTS, waves
  s_cmp_eq_u32 s[LAUNCH_OF(work,LAUNCH_SLICES)], 1
  s_cbranch_scc1 .Lwhole_sums\@
  store_slice results, PATCH_FRAGMENTS, problem, entry, group_z, gated, patch_row, row_end, patch_column
  s_branch .Lpatch_done\@
.Lwhole_sums\@:
  finish_lone_patch results, globals, problem, entry, patch_row, row_end, patch_column, column_end
.Lpatch_done\@:
  s_add_u32 s[patch_number], s[patch_number], s[waves]
  s_branch .Lnext_patch\@
.Ldone\@:
.endm
