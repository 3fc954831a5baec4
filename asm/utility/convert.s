// The quantiser and the change of layout, for any strides, addresses and layouts.
//
// Tiling   A thread converts one block, and a workgroup 16 blocks of 16 rows. The tiles cover the padding of the
//          destination's scales too, where threads store a zero byte.
// Waits    No LDS and no barrier.
//
// A change of layout skips the codes, or the scales, where the destination's pointer is null.

.macro convert_kernel name, type, quantizes
  begin_kernel \name
  .if \type == TYPE_NVFP4
    .set CODE_WORDS, 2
  .else
    .set CODE_WORDS, 4
  .endif
  declare_launch
  sgpr source, 2*16
  .set target, source + 16
  sgpr matrix, 4
  sgpr in_matrix, 2
  sgpr in_padded, 2
  vgprs row, block, scale_byte
  vgpr place, 2
  vgpr block_codes, CODE_WORDS
  locate_tile CONVERSION_BYTES, source, 2
  s_load_dwordx4 S4(matrix), S2(problem), CONVERSION_ROWS
  select_entry source, entry
  select_entry target, entry
  find_block

  .if \quantizes
    read_and_quantize \type
  .else
    read_block
  .endif
  write_block
  end_kernel \name, CONVERT_THREADS, 0, LAUNCH_BYTES+LAUNCH_MAX_PROBLEMS*CONVERSION_BYTES
.endm

#define MATRIX(offset) FIELD(matrix,(offset)-CONVERSION_ROWS)

// Ends a wave that has nothing to store.
.macro find_block
  v_lshrrev_b32 v[row], 4, v[thread]
  v_and_b32 v[block], CONVERT_TILE - 1, v[thread]
  v_lshl_add_u32 v[row], s[row_tile], 4, v[row]
  v_lshl_add_u32 v[block], s[column_tile], 4, v[block]
  s_waitcnt lgkmcnt(0)
  lanes_within in_matrix, MATRIX(CONVERSION_ROWS), MATRIX(CONVERSION_BLOCKS)
  lanes_within in_padded, rows, columns
  s_cbranch_scc1 .Lhas_work\@
  s_endpgm
.Lhas_work\@:
.endm

// Leaves SCC set if there are any.
.macro lanes_within mask, row_count, block_count
  v_cmp_gt_u32 S2(\mask), s[\row_count], v[row]
  v_cmp_gt_u32 vcc, s[\block_count], v[block]
  s_and_b64 S2(\mask), S2(\mask), vcc
.endm

// Lanes in the padding quantise zeros.
.macro read_and_quantize type
  sgpr usable, 2
  vgprs one, to_global
  vgpr block_values, 4*CODE_WORDS
  v_mov_b32 v[one], 1.0
  clear block_values, 4*CODE_WORDS
  s_mov_b64 exec, S2(in_matrix)
  read_data block_values, 4*CODE_WORDS
  s_mov_b64 exec, -1
  .if \type == TYPE_NVFP4
    sgpr global_fields, 4
    request_global_fields global_fields, CONVERSION_TO
    s_waitcnt lgkmcnt(0)
    request_global_factor global_fields, 0
    s_waitcnt vmcnt(0) lgkmcnt(0)
    form_global to_global, global_fields
    quantize_nv block_codes, scale_byte, block_values, to_global
  .else
    s_waitcnt vmcnt(0)
    quantize_mx block_codes, scale_byte, block_values
  .endif
  s_mov_b64 exec, S2(usable)
  each CODE_WORDS, copy_signs, block_codes, block_values
.endm

.macro read_block
  s_mov_b64 exec, S2(in_matrix)
  s_cmp_eq_u64 S2(FIELD(target,OPERAND_SCALES)), 0
  s_cbranch_scc1 .Lno_scales\@
  scale_address place, source, row, block
  global_load_ubyte v[scale_byte], V2(place), off
.Lno_scales\@:
  s_cmp_eq_u64 S2(FIELD(target,OPERAND_DATA)), 0
  s_cbranch_scc1 .Lno_codes\@
  read_data block_codes, CODE_WORDS
.Lno_codes\@:
  s_waitcnt vmcnt(0)
.endm

.macro read_data first, count
  data_address place, source, row, block, 4*\count
  s_cmp_eq_u32 s[MATRIX(CONVERSION_FROM_ALIGNED)], 0
  s_cbranch_scc0 .Laligned\@
  load_words_bytewise \first, \count, place, 0
  s_branch .Lread\@
.Laligned\@:
  load_words \first, \count, place, 0
.Lread\@:
.endm

.macro write_block
  s_cmp_eq_u64 S2(FIELD(target,OPERAND_SCALES)), 0
  s_cbranch_scc1 .Lno_scales\@
  s_not_b64 exec, S2(in_matrix)
  v_mov_b32 v[scale_byte], 0
  s_mov_b64 exec, S2(in_padded)
  scale_address place, target, row, block
  global_store_byte V2(place), v[scale_byte], off
.Lno_scales\@:
  s_cmp_eq_u64 S2(FIELD(target,OPERAND_DATA)), 0
  s_cbranch_scc1 .Lwritten\@
  s_mov_b64 exec, S2(in_matrix)
  data_address place, target, row, block, 4*CODE_WORDS
  s_cmp_eq_u32 s[MATRIX(CONVERSION_TO_ALIGNED)], 0
  s_cbranch_scc0 .Laligned\@
  each CODE_WORDS, store_word_bytewise, block_codes, place
  s_branch .Lwritten\@
.Laligned\@:
  store_words block_codes, CODE_WORDS, place, 0
.Lwritten\@:
.endm
