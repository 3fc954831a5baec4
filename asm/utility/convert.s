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
  declare_work work
  .set entry, work + WORK_ENTRY
  sgpr input, INPUT_BYTES/4
  sgpr target, VIEW_BYTES/4
  .set source, FIELD(input,INPUT_A)
  sgpr in_matrix, 2
  sgpr in_padded, 2
  sgprs alignment, blocks
  vgprs row, block, scale_byte
  vgpr place, 2
  vgpr block_codes, CODE_WORDS
  find_tile work, CONVERSION_BYTES, load_conversion
  find_block
  byte_field alignment, source, VIEW_ALIGNMENT
  select_entry source, entry
  .if \quantizes
    read_and_quantize \type
  .else
    read_block
  .endif
  write_block
  end_kernel \name, CONVERT_THREADS, 0, CONVERT_BYTES
.endm

.macro load_conversion record
  load_fields input, \record, CONVERSION_INPUT, INPUT_BYTES
  load_fields target, \record, CONVERSION_TO, VIEW_BYTES
.endm

// Ends a wave that has nothing to store.
.macro find_block
  v_lshrrev_b32 v[row], 4, v[lane]
  v_lshl_add_u32 v[row], s[wave], 2, v[row]
  v_lshl_add_u32 v[row], s[work+WORK_ROW_TILE], 4, v[row]
  v_and_b32 v[block], CONVERT_TILE - 1, v[lane]
  v_lshl_add_u32 v[block], s[work+WORK_COLUMN_TILE], 4, v[block]
  s_lshr_b32 s[blocks], s[EXTENT_OF(work,EXTENT_K)], 3 + CODE_WORDS / 2
  lanes_within in_matrix, FIELD(input,INPUT_ROWS), blocks
  lanes_within in_padded, EXTENT_OF(work,EXTENT_ROWS), EXTENT_OF(work,EXTENT_COLUMNS)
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
  sgpr source_type
  vgprs one, to_global
  vgpr block_values, 8*CODE_WORDS
  v_mov_b32 v[one], 1.0
  clear block_values, 8*CODE_WORDS
  .if \type == TYPE_NVFP4
    load_global FIELD(input,INPUT_GLOBAL), entry
  .endif
  byte_field source_type, source, VIEW_TYPE
  index_pointer place, FIELD(source,VIEW_DATA), row, FIELD(source,VIEW_PITCH)
  s_mov_b64 exec, S2(in_matrix)
  ask_for_reals block_values, 8*CODE_WORDS, V2(place), block, source_type, alignment
  receive_reals block_values, 8*CODE_WORDS, source_type
  s_mov_b64 exec, -1
  .if \type == TYPE_NVFP4
    form_global to_global, FIELD(input,INPUT_GLOBAL)
    quantize_nv block_codes, scale_byte, usable, block_values, to_global, one
  .else
    quantize_mx block_codes, scale_byte, usable, block_values, FIELD(input,INPUT_CARRY), one
  .endif
  s_mov_b64 exec, S2(usable)
  each CODE_WORDS, copy_signs, block_codes, block_values
.endm

.macro unless_wanted field, skip
  s_cmp_eq_u64 S2(FIELD(target,\field)), 0
  s_cbranch_scc1 \skip
.endm

.macro read_block
  s_mov_b64 exec, S2(in_matrix)
  unless_wanted VIEW_SCALES, .Lno_scales\@
  scale_address place, source, row, block
  global_load_ubyte v[scale_byte], V2(place), off
.Lno_scales\@:
  unless_wanted VIEW_DATA, .Lno_codes\@
  data_address place, source, row, block, 4*CODE_WORDS
  read_words block_codes, CODE_WORDS, place, alignment
.Lno_codes\@:
  s_waitcnt vmcnt(0)
.endm

.macro write_block
  unless_wanted VIEW_SCALES, .Lno_scales\@
  s_not_b64 exec, S2(in_matrix)
  v_mov_b32 v[scale_byte], 0
  s_mov_b64 exec, S2(in_padded)
  move_pointer FIELD(target,VIEW_SCALES), entry, FIELD(target,VIEW_SCALE_ENTRY_STRIDE)
  scale_address place, target, row, block
  global_store_byte V2(place), v[scale_byte], off
.Lno_scales\@:
  unless_wanted VIEW_DATA, .Lno_codes\@
  s_mov_b64 exec, S2(in_matrix)
  move_pointer FIELD(target,VIEW_DATA), entry, FIELD(target,VIEW_ENTRY_STRIDE)
  data_address place, target, row, block, 4*CODE_WORDS
  byte_field alignment, target, VIEW_ALIGNMENT
  write_words block_codes, CODE_WORDS, place, alignment
.Lno_codes\@:
.endm
