// The tiled family: a product of any kind and size, fastest for many rows.
//
// Tiling   A workgroup owns one tile of c. Each wave takes all its rows and 32 of its columns, so weights go from
//          global memory to the one wave that needs them. Activations are shared: each wave fetches some of the row
//          fragments, quantises or expands them, and stages them in LDS as finished MFMA operands.
// LDS      Two stages, for even and odd steps of K. A stage is [row fragment][chunk][slot], 16 bytes each, and then,
//          for the scaled MFMA, [slot][row fragment] scale bytes with 16 bytes for each slot. Row r and run q have
//          slot 4r + (q xor r / 4): four neighbouring lanes fetch from one row, and reads spread over the banks.
// Pipeline Global loads run DEPTH steps ahead, staging one step, and LDS reads RING chunks.
// Waits    One barrier a step, after a wave's last read of this stage and before its first of the next. By then it has
//          written its share of the next. It writes this stage again only in the following step.
//
// Codes and 16-bit activations must lie on multiples of four bytes.

#define RING 4

.macro tiled_kernel name, activations, weights, tile_rows, tile_columns, wave_count, depth
  .set BYTEWISE, 0
  require \depth%2==0, "a buffer must always meet the same stage"
  begin_product \name, \activations, \weights, \tile_rows/16, \tile_columns/16/\wave_count, \
      \tile_rows/16/\wave_count, \depth
  .set STAGE_CHUNKS, ROW_FRAGMENTS * A_CHUNKS
  .set STAGE_BYTES, FRAGMENT_BYTES * STAGE_CHUNKS
  .if SCALED
    .set STAGE_BYTES, STAGE_BYTES + FRAGMENT_BYTES
  .endif
  point_tiled_wave \wave_count
  begin_fetching 0, 1
  each DEPTH, clear_activations

  // Buffer d holds the weights of a step and the activations of the next, so those of step 0 come first.
  fetch A, DEPTH-1
  each DEPTH-1, fetch_both
  clear sums, 4*ROW_FRAGMENTS*COLUMN_FRAGMENTS
  open_finish globals, problem, entry
  find_lds_addresses
  await_oldest_buffer
  each A_FETCHES, stage_fragment, DEPTH-1, 0
  fetch_both DEPTH-1
  vgpr B_ready, B_READY_SIZE*COLUMN_FRAGMENTS
  vgpr ring, 4*RING
  .if SCALED
    vgpr row_scales, 2*ROW_SCALE_WORDS
  .else
    .set row_scales, 0
  .endif
  each RING, read_chunk, 0

.Lsteps\@:
  each DEPTH, tiled_step, .Lsummed\@
  s_branch .Lsteps\@
.Lsummed\@:
  end_multiplying
  store_tile
  end_list_kernel \name, WAVE_LANES*\wave_count, 2*STAGE_BYTES, PRODUCT_BYTES
.endm

.macro point_tiled_wave wave_count
  scope point_tiled_wave
  sgprs wave_strip, wave_row
  vgpr row_in_tile
  s_mul_i32 s[wave_strip], s[column_tile], \wave_count
  s_add_u32 s[wave_strip], s[wave_strip], s[wave]
  point_at_weights s[wave_strip], 0
  s_mul_i32 s[wave_row], s[wave], FRAGMENT_ROWS * A_FETCHES
  v_lshrrev_b32 v[row_in_tile], 2, v[lane]
  v_add_u32 v[row_in_tile], s[wave_row], v[row_in_tile]
  v_and_b32 v[A_run], 3, v[lane]
  point_at_activations row_in_tile, 0
  end_scope point_tiled_wave
.endm

// Each address has a register for either stage.
.macro find_lds_addresses
  .set ROW_SCALE_WORDS, max(ROW_FRAGMENTS / 4, 2)
  vgpr read_address, 2
  vgpr write_address, 2
  vgpr scale_write_address
  scope find_lds_addresses
  sgpr wave_offset
  vgprs slot, twist
  v_and_b32 v[slot], 15, v[lane]
  v_lshrrev_b32 v[twist], 2, v[slot]
  v_xor_b32 v[twist], v[twist], v[B_run]
  v_lshl_add_u32 v[slot], v[slot], 2, v[twist]
  v_lshlrev_b32 v[read_address], 4, v[slot]
  v_add_u32 v[read_address+1], STAGE_BYTES, v[read_address]

  v_xor_b32 v[slot], v[lane], v[B_run]
  s_mul_i32 s[wave_offset], s[wave], A_FETCHES
  v_lshl_add_u32 v[scale_write_address], v[slot], 4, s[wave_offset]
  s_mul_i32 s[wave_offset], s[wave_offset], FRAGMENT_BYTES * A_CHUNKS
  v_lshl_add_u32 v[write_address], v[slot], 4, s[wave_offset]
  v_add_u32 v[write_address+1], STAGE_BYTES, v[write_address]
  end_scope find_lds_addresses
.endm

.macro stage_fragment fragment, buffer, stage
  scope stage_fragment
  prepare_activations A_fetched+A_SIZE*(A_FETCHES*(\buffer)+\fragment)
  each A_CHUNKS, write_chunk, \fragment, \stage
  .if SCALED
    .set scale_offset, STAGE_BYTES * \stage + FRAGMENT_BYTES * STAGE_CHUNKS + \fragment
    ds_write_b8 v[scale_write_address], v[A_ready+4] offset:scale_offset
  .endif
  end_scope stage_fragment
.endm

.macro write_chunk chunk, fragment, stage
  ds_write_b128 v[write_address+\stage], V4(A_ready+4*\chunk) offset:FRAGMENT_BYTES*(A_CHUNKS*\fragment+\chunk)
.endm

// Chunks are used row fragment by row fragment, so that the same sums are not needed twice running.
.macro read_chunk turn, stage
  .if \turn == 0
    s_waitcnt lgkmcnt(0)
    s_barrier
    .if SCALED
      read_row_scales row_scales+ROW_SCALE_WORDS*\stage, read_address+\stage
    .endif
  .endif
  .set chunk_offset, FRAGMENT_BYTES * (A_CHUNKS * (\turn % ROW_FRAGMENTS) + \turn / ROW_FRAGMENTS)
  ds_read_b128 V4(ring+4*(\turn%RING)), v[read_address+\stage] offset:chunk_offset
.endm

.macro read_row_scales scales, address
  .if ROW_FRAGMENTS == 16
    ds_read_b128 V4(\scales), v[\address] offset:FRAGMENT_BYTES*STAGE_CHUNKS
  .elseif ROW_FRAGMENTS == 8
    ds_read_b64 V2(\scales), v[\address] offset:FRAGMENT_BYTES*STAGE_CHUNKS
  .else
    require ROW_FRAGMENTS==4, "a tile has 64, 128 or 256 rows"
    ds_read_b32 v[\scales], v[\address] offset:FRAGMENT_BYTES*STAGE_CHUNKS
  .endif
.endm

// After the last step, stale activations are staged and read ahead, but never multiplied.
.macro tiled_step buffer, no_more
  await_oldest_buffer
  each COLUMN_FRAGMENTS, prepare_weights, \buffer
  s_nop 1
  each STAGE_CHUNKS, tiled_turn, \buffer, (\buffer%2)
  count_step
  s_cbranch_scc0 \no_more
.endm

.macro tiled_turn turn, buffer, stage
  .set turn_fragment, \turn % ROW_FRAGMENTS
  // LDS works in order, and at least RING - 1 reads have followed this chunk's.
  s_waitcnt lgkmcnt(RING - 1)
  each COLUMN_FRAGMENTS, multiply, turn_fragment, (\turn/ROW_FRAGMENTS), ring+4*(\turn%RING), \
      row_scales+ROW_SCALE_WORDS*\stage+turn_fragment/4, turn_fragment%4
  // Staging a third of the way in lets another wave's MFMAs cover it.
  .if \turn == (STAGE_CHUNKS - RING) / 3
    each A_FETCHES, stage_fragment, \buffer, (1-\stage)
    fetch_both \buffer
  .endif
  .if \turn + RING < STAGE_CHUNKS
    read_chunk (\turn+RING), \stage
  .else
    read_chunk (\turn+RING-STAGE_CHUNKS), (1-\stage)
  .endif
.endm

// One copy of the finish serves all row fragments.
.macro store_tile
  require COLUMN_FRAGMENTS==2, "a wave's columns are one patch wide"
  sgprs row_fragment, patch_row
  vgpr results, PATCH_SIZE
  vgpr column_terms, COLUMN_TERMS_SIZE
  s_cmp_lt_u32 s[first_column], s[columns]
  s_cbranch_scc0 .Ldone\@
  open_columns column_terms, problem, entry, first_column, columns
  s_mov_b32 s[row_fragment], 0
  s_mov_b32 s[patch_row], s[first_row]
.Lnext_rows\@:
  each ROW_FRAGMENTS, take_sums, .Ltaken\@
  s_branch .Ldone\@
.Ltaken\@:
  finish_patch results, globals, column_terms, problem, entry, patch_row, row_end, first_column, columns
  s_add_u32 s[row_fragment], s[row_fragment], 1
  s_add_u32 s[patch_row], s[patch_row], FRAGMENT_ROWS
  s_cmp_lt_u32 s[patch_row], s[row_end]
  s_cbranch_scc1 .Lnext_rows\@
.Ldone\@:
.endm

.macro take_sums fragment, taken
  s_cmp_eq_u32 s[row_fragment], \fragment
  s_cbranch_scc0 .Lother\@
  each 2*COLUMN_FRAGMENTS, take_pair, SUMS(\fragment,0)
  s_branch \taken
.Lother\@:
.endm

.macro take_pair pair, from
  v_mov_b64 V2(results+2*\pair), V2(\from+2*\pair)
.endm
