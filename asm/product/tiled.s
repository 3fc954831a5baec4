// The tiled family: a product of any kind and size, fastest for many rows.
//
// Tiling   A workgroup owns one tile of c. Each wave takes all its rows and 32 of its columns, so weights go from
//          global memory to the one wave that needs them. Activations are shared: each wave stages some of the row
//          fragments in LDS as finished MFMA operands. Those that need no work are loaded straight there.
// LDS      A ring of stages, one for a step of K: two, or DEPTH + 2 where loads land in them. A stage is
//          [row fragment][chunk][slot], 16 bytes each, and then, for the scaled MFMA, [row fragment / 4][slot] words of
//          four fragments' scales. A lane fetches for the slot of its number. Row r and run q have slot
//          4r + (q xor (r / 4 and 2)): four neighbouring lanes fetch from one row, and no access has a bank conflict.
// Pipeline Global loads run DEPTH steps ahead, staging one step, and LDS reads RING operands.
// Waits    One barrier a step, after a wave's last read of this stage and before its first of the next. By then its
//          share of the next is there. It writes this stage again only in the following step.
//
// Codes and 16-bit activations must lie on multiples of four bytes.

#define RING 4
#define IN_RING(turn) (ring+4*OPERAND_CHUNKS*((turn)%RING))
#define ROW_BATCH 4
#define SCALE_WORD_BYTES (4 * WAVE_LANES)

.macro tiled_kernel name, activations, weights, tile_rows, tile_columns, wave_count, depth
  .set BYTEWISE, 0
  require \depth%2==0, "a buffer must always meet the same row_scales"
  begin_product \name, \activations, \weights, \tile_rows/16, \tile_columns/16/\wave_count, \
      \tile_rows/16/\wave_count, \depth, 1
  .set STAGE_CHUNKS, ROW_FRAGMENTS * A_CHUNKS
  .set TURNS, STAGE_CHUNKS / OPERAND_CHUNKS
  .set ROW_SCALE_WORDS, 0
  .if SCALED
    .set ROW_SCALE_WORDS, ROW_FRAGMENTS / 4
  .endif
  .set STAGE_BYTES, FRAGMENT_BYTES * STAGE_CHUNKS + SCALE_WORD_BYTES * ROW_SCALE_WORDS
  .set STAGES, 2
  .if A_DIRECT
    .set STAGES, DEPTH + 2
  .endif
  point_tiled_wave \wave_count
  begin_fetching 0, 1
  find_lds_addresses
  each DEPTH, clear_activations
  .if A_DIRECT
    clear_dead_rows
  .endif

  // Buffer d holds the weights of a step and the activations of the next, so those of step 0 come first.
  fetch A, DEPTH-1
  each DEPTH-1, fetch_both
  clear sums, 4*ROW_FRAGMENTS*COLUMN_FRAGMENTS
  open_finish globals, problem, entry
  await_oldest_buffer
  spread_scale_words A, DEPTH-1
  each A_FETCHES, stage_fragment, DEPTH-1
  fetch_both DEPTH-1
  vgpr B_ready, B_READY_SIZE*COLUMN_FRAGMENTS
  vgpr ring, 4*OPERAND_CHUNKS*RING
  vgpr row_scales, 2*ROW_SCALE_WORDS
  each RING, read_operand, 0

.Lsteps\@:
  each DEPTH, tiled_step, .Lsummed\@
  s_branch .Lsteps\@
.Lsummed\@:
  end_multiplying
  store_tile
  end_list_kernel \name, WAVE_LANES*\wave_count, STAGES*STAGE_BYTES, PRODUCT_BYTES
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
  v_and_b32 v[A_run], 2, v[B_run]
  v_xor_b32 v[A_run], v[A_run], v[lane]
  v_and_b32 v[A_run], 3, v[A_run]
  point_at_activations row_in_tile, 0
  end_scope point_tiled_wave
.endm

// Stages are named by their offsets: s[next_stage] is the one after the next barrier, and s[landing] the next that
// loads fill. s[own_chunks] and v[own_scales] are where, in a stage, this wave's first row fragment lies.
.macro find_lds_addresses
  sgprs next_stage, landing, own_chunks
  vgprs read_slot, read_address, own_scales
  s_mov_b32 s[next_stage], 0
  s_mov_b32 s[landing], 0
  s_mul_i32 s[own_chunks], s[wave], A_FETCHES * A_CHUNKS * FRAGMENT_BYTES
  v_and_b32 v[read_slot], 15, v[lane]
  v_lshrrev_b32 v[read_address], 2, v[read_slot]
  v_and_b32 v[read_address], 2, v[read_address]
  v_xor_b32 v[read_address], v[read_address], v[B_run]
  v_lshl_add_u32 v[read_slot], v[read_slot], 2, v[read_address]
  .if SCALED
    require 4%A_FETCHES==0, "a wave's scales lie in one word"
    scope find_scales
    sgprs own_fragment, own_byte
    s_mul_i32 s[own_fragment], s[wave], A_FETCHES
    s_and_b32 s[own_byte], s[own_fragment], 3
    s_andn2_b32 s[own_fragment], s[own_fragment], 3
    s_mul_i32 s[own_fragment], s[own_fragment], SCALE_WORD_BYTES / 4
    s_add_u32 s[own_byte], s[own_byte], s[own_fragment]
    v_lshl_add_u32 v[own_scales], v[lane], 2, s[own_byte]
    end_scope find_scales
  .endif
.endm

// Leaves SCC set if it comes round to the first.
.macro advance_stage stage
  s_add_u32 s[\stage], s[\stage], STAGE_BYTES
  s_cmp_eq_u32 s[\stage], STAGES * STAGE_BYTES
  s_cselect_b32 s[\stage], 0, s[\stage]
.endm

.macro own_slot address, stage
  v_lshl_add_u32 v[\address], v[lane], 4, s[own_chunks]
  v_add_u32 v[\address], s[\stage], v[\address]
.endm

// ---- Activations that land in LDS ----

// The instruction's offset moves both addresses.
.macro load_to_stage index, fragment, first_chunk, address
  .set landing_chunk, \first_chunk + \index
  .set chunk_distance, 16 + (A_HALVED & (STEP_K / 2 - 16))
  s_add_u32 m0, s[landing], s[own_chunks]
  s_add_u32 m0, m0, FRAGMENT_BYTES * (A_CHUNKS * \fragment + landing_chunk) - chunk_distance * landing_chunk
  s_nop 0
  global_load_lds_dwordx4 V2(\address), off offset:chunk_distance*landing_chunk
.endm

.macro leave_stage
  s_mov_b32 m0, -1
  advance_stage landing
.endm

// Before a step that K does not fill.
.macro clear_stage
  write_zeros 0
  s_waitcnt lgkmcnt(0)
.endm

// No load ever touches these slots, so nothing waits for this but the first barrier.
.macro clear_dead_rows
  scope clear_dead_rows
  sgpr all_live, 2
  s_and_b64 S2(all_live), S2(live_rows), S2(live_rows+2*A_FETCHES-2)
  require A_FETCHES<=2, "a wave stages one or two row fragments"
  s_cmp_eq_u64 S2(all_live), -1
  s_cbranch_scc1 .Lcleared\@
.Lnext_stage\@:
  write_zeros 1
  advance_stage landing
  s_cbranch_scc0 .Lnext_stage\@
.Lcleared\@:
  end_scope clear_dead_rows
.endm

.macro write_zeros only_dead
  scope write_zeros
  vgpr zeros, 4
  vgpr zeros_address
  clear zeros, 4
  own_slot zeros_address, landing
  each A_FETCHES*A_CHUNKS, write_zero_chunk, \only_dead
  s_mov_b64 exec, -1
  end_scope write_zeros
.endm

.macro write_zero_chunk chunk, only_dead
  .if \only_dead && \chunk % A_CHUNKS == 0
    s_not_b64 exec, S2(live_rows+2*(\chunk/A_CHUNKS))
  .endif
  ds_write_b128 v[zeros_address], V4(zeros) offset:FRAGMENT_BYTES*\chunk
.endm

// ---- The steps ----

.macro stage_fragment fragment, buffer
  scope stage_fragment
  vgpr write_address
  prepare_activations A_fetched+A_SIZE*(A_FETCHES*(\buffer)+\fragment)
  .if !A_DIRECT
    own_slot write_address, next_stage
    each A_CHUNKS, write_chunk, \fragment
  .endif
  .if SCALED
    v_add_u32 v[write_address], s[next_stage], v[own_scales]
    ds_write_b8 v[write_address], v[A_ready+A_SCALES_AT] offset:FRAGMENT_BYTES*STAGE_CHUNKS+\fragment
  .endif
  end_scope stage_fragment
.endm

.macro write_chunk chunk, fragment
  ds_write_b128 v[write_address], V4(A_ready+4*\chunk) offset:FRAGMENT_BYTES*(A_CHUNKS*\fragment+\chunk)
.endm

// Chunks are used row fragment by row fragment, so that the same sums are not needed twice running.
.macro read_operand turn, parity
  .if \turn == 0
    s_waitcnt lgkmcnt(0)
    s_barrier
    .if SCALED
      v_lshl_add_u32 v[read_address], v[read_slot], 2, s[next_stage]
      each ROW_SCALE_WORDS, read_row_scales, row_scales+ROW_SCALE_WORDS*\parity
    .endif
    v_lshl_add_u32 v[read_address], v[read_slot], 4, s[next_stage]
    advance_stage next_stage
  .endif
  .set chunk_offset, FRAGMENT_BYTES * (A_CHUNKS * (\turn % ROW_FRAGMENTS) + \turn / ROW_FRAGMENTS)
  each OPERAND_CHUNKS, read_chunk, IN_RING(\turn)
.endm

.macro read_chunk chunk, operand
  ds_read_b128 V4(\operand+4*\chunk), v[read_address] offset:chunk_offset+FRAGMENT_BYTES*\chunk
.endm

.macro read_row_scales word, scales
  ds_read_b32 v[\scales+\word], v[read_address] offset:FRAGMENT_BYTES*STAGE_CHUNKS+SCALE_WORD_BYTES*\word
.endm

// After the last step, stale activations are staged and read ahead, but never multiplied.
.macro tiled_step buffer, no_more
  await_oldest_buffer
  spread_scale_words B, \buffer
  each COLUMN_FRAGMENTS, prepare_weights, \buffer
  s_nop 1
  each TURNS, tiled_turn, \buffer, (\buffer%2)
  count_step
  s_cbranch_scc0 \no_more
.endm

.macro tiled_turn turn, buffer, parity
  .set turn_fragment, \turn % ROW_FRAGMENTS
  // LDS works in order, and at least RING - 1 operands have followed this one.
  s_waitcnt lgkmcnt(OPERAND_CHUNKS * (RING - 1))
  each COLUMN_FRAGMENTS, multiply, turn_fragment, (\turn/ROW_FRAGMENTS), IN_RING(\turn), \
      row_scales+ROW_SCALE_WORDS*\parity+turn_fragment/4, turn_fragment%4
  // Staging a third of the way in lets another wave's MFMAs cover it.
  .if \turn == (TURNS - RING) / 3
    spread_scale_words A, \buffer, 1
    each A_FETCHES, stage_fragment, \buffer
    fetch_both \buffer
  .endif
  .if \turn + RING < TURNS
    read_operand (\turn+RING), \parity
  .else
    read_operand (\turn+RING-TURNS), (1-\parity)
  .endif
.endm

// One copy of the finish serves all row fragments. Their terms are loaded ROW_BATCH at a time, and move down in turn.
.macro store_tile
  require COLUMN_FRAGMENTS==2, "a wave's columns are one patch wide"
  sgprs row_fragment, patch_row
  vgpr results, PATCH_SIZE
  vgpr column_terms, COLUMN_TERMS_SIZE
  vgpr row_terms, ROW_TERMS_SIZE*ROW_BATCH
  s_cmp_lt_u32 s[first_column], s[columns]
  s_cbranch_scc0 .Ldone\@
  open_columns column_terms, problem, entry, first_column, columns
  s_mov_b32 s[row_fragment], 0
  s_mov_b32 s[patch_row], s[first_row]
.Lnext_rows\@:
  each ROW_FRAGMENTS, take_sums, .Ltaken\@
  s_branch .Ldone\@
.Ltaken\@:
  unless_any row_fragment, ROW_BATCH-1, .Lnew_batch\@
  each ROW_TERMS_SIZE*(ROW_BATCH-1)/2, move_pair, row_terms, row_terms+ROW_TERMS_SIZE
  s_branch .Lterms_ready\@
.Lnew_batch\@:
  open_rows row_terms, ROW_BATCH, problem, entry, patch_row, row_end, first_column, columns
.Lterms_ready\@:
  finish_patch results, globals, column_terms, row_terms, problem, entry, patch_row, row_end, first_column, columns
  s_add_u32 s[row_fragment], s[row_fragment], 1
  s_add_u32 s[patch_row], s[patch_row], FRAGMENT_ROWS
  s_cmp_lt_u32 s[patch_row], s[row_end]
  s_cbranch_scc1 .Lnext_rows\@
.Ldone\@:
.endm

.macro take_sums fragment, taken
  s_cmp_eq_u32 s[row_fragment], \fragment
  s_cbranch_scc0 .Lother\@
  each 2*COLUMN_FRAGMENTS, move_pair, results, SUMS(\fragment,0)
  s_branch \taken
.Lother\@:
.endm

.macro move_pair pair, to, from
  v_mov_b64 V2(\to+2*\pair), V2(\from+2*\pair)
.endm
