m4_divert(-1)
// Copies of the weights into the ring. The warps of a group copy its rows together, neighbouring lanes along a row.
// Rows past N repeat the last row, and what lies past K is filled with zeros.
// Scales move as aligned words. A row that starts within a word is copied from that word on, and so needs one more.

m4_define(`SLAB_BYTES', 4096) // the codes of a group and a pair of slices
m4_define(`SCALE_WORDS', `IF(IS_NV, 2, 1)') // of one row in one slice; also the words that a thread copies

// CODE_POSITION(offset in a stage, row below 8, chunk of 16 bytes within the step)
m4_define(`CODE_POSITION', `{
  .reg .b32 slab, within;
  shl.b32 slab, group, slice_shift;
  shl.b32 slab, slab, 2;
  add.u32 slab, slab, $3;
  shr.u32 slab, slab, 3;
  shl.b32 within, $2, 2;
  lop3.b32 within, within, 4, $3, 0x6A;
  and.b32 within, within, 7;
  mad.lo.u32 within, $2, 8, within;
  mad.lo.u32 $1, slab, SLAB_BYTES / 16, within;
  shl.b32 $1, $1, 4;
  }')

// SCALE_POSITION(offset in a stage, row of the group, word)
m4_define(`SCALE_POSITION', `{
  .reg .b32 pitch, at;
  mad.lo.u32 pitch, slices, SCALE_WORDS, 1;
  mad.lo.u32 at, group, GROUP_ROWS, $2;
  mad.lo.u32 at, at, pitch, $3;
  ARGUMENT(pitch, ARG_SCALES_AT)
  mad.lo.u32 $1, at, 4, pitch;
  }')

// OWN_WEIGHTS(type, register, FIELD): of b or b2, whichever this group reads.
m4_define(`OWN_WEIGHTS', `ld.param.$1 $2, [own_weights + $3];')

// SCALE_ROW(address, row of the group)
m4_define(`SCALE_ROW', `{
  .reg .b32 at, field, stride;
  add.u32 at, first_column, $2;
  ARGUMENT(field, ARG_LAST_SCALE_ROW)
  min.u32 at, at, field;
  OWN_WEIGHTS(b32, stride, WEIGHTS_SCALE_STRIDE_128)
  shr.u32 field, at, 7;
  mad.wide.u32 $1, field, stride, scale_base;
  OWN_WEIGHTS(b32, stride, WEIGHTS_SCALE_STRIDE_32)
  bfe.u32 field, at, 5, 2;
  mad.wide.u32 $1, field, stride, $1;
  OWN_WEIGHTS(b32, stride, WEIGHTS_SCALE_STRIDE_1)
  and.b32 field, at, 31;
  mad.wide.u32 $1, field, stride, $1;
  }')

// POINT_AT_SCALES(index, row of the group, word)
m4_define(`POINT_AT_SCALES', `
  SCALE_ROW(scale_from$1, $2)
  cvt.u32.u64 number, scale_from$1;
  and.b32 number, number, 3;
  and.b64 scale_from$1, scale_from$1, ~3;
  add.u32 scales_left$1, scale_count, number;
  mad.lo.s32 scales_left$1, $3, -4, scales_left$1;
  add.u32 number, first_word, $3;
  mad.wide.u32 scale_from$1, number, word_stride, scale_from$1;
  SCALE_POSITION(scale_to$1, $2, $3)')

m4_define(`POINT_AT_WEIGHTS', `
  .reg .pred copies_last_word;
  .reg .b32 code_to, code_k, code_step, weights_left, scale_step, scale_form, scale_to<3>, scales_left<3>;
  .reg .b64 own_weights, scale_base, code_from<4>, scale_from<3>;
  {
  .reg .pred is_aiter;
  .reg .b32 member, row, chunk, word, shift, number, stride, first_word, word_stride, scale_count;
  .reg .b64 base, wide, wide_entry;
  POINT_AT_OWN_WEIGHTS(is_up)
  cvt.u64.u32 wide_entry, weight_entry;
  mad.lo.u32 member, slice, 32, lane;
  mov.b32 weights_left, k_left;

  add.u32 shift, slice_shift, 2;
  DIVIDE(row, chunk, member, shift)
  CODE_POSITION(code_to, row, chunk)
  shl.b32 code_k, chunk, 5;
  OWN_WEIGHTS(b64, base, WEIGHTS_CODES)
  OWN_WEIGHTS(b64, wide, WEIGHTS_CODE_BATCH_STRIDE)
  mad.lo.u64 base, wide_entry, wide, base;
  ARGUMENT(stride, ARG_CODE_CHUNK_STRIDE)
  shl.b32 code_step, stride, shift;
  shr.u32 number, first_k, 5;
  add.u32 number, number, chunk;
  mad.wide.u32 base, number, stride, base;
  add.u32 row, row, first_column;
  FOR(`AT', 4, `
  add.u32 number, row, EVAL(8 * AT);
  min.u32 number, number, last_column;
  shr.u32 word, number, 4;
  OWN_WEIGHTS(b32, stride, WEIGHTS_CODE_STRIDE_16)
  mad.wide.u32 wide, word, stride, base;
  and.b32 number, number, 15;
  OWN_WEIGHTS(b32, stride, WEIGHTS_CODE_STRIDE_1)
  mad.wide.u32 REG(code_from, AT), number, stride, wide;')

  OWN_WEIGHTS(b64, scale_base, WEIGHTS_SCALES)
  OWN_WEIGHTS(b64, wide, WEIGHTS_SCALE_BATCH_STRIDE)
  mad.lo.u64 scale_base, wide_entry, wide, scale_base;
  ARGUMENT(word_stride, ARG_SCALE_WORD_STRIDE)
  ARGUMENT(scale_form, ARG_SCALE_FORM)
  shr.u32 first_word, first_k, BLOCK_SHIFT + 2;
  shr.u32 scale_count, k_left, BLOCK_SHIFT;
  // AITER interleaves eight columns of scales, and pads to them.
  setp.eq.u32 is_aiter, scale_form, SCALES_AITER;
  IF(IS_NV, `', `@is_aiter add.u32 scale_count, scale_count, 7;
  @is_aiter and.b32 scale_count, scale_count, ~7;')
  add.u32 shift, slice_shift, SCALE_WORDS - 1;
  shl.b32 scale_step, word_stride, shift;
  DIVIDE(row, word, member, shift)
  FOR(`AT', SCALE_WORDS, `
  POINT_AT_SCALES(AT, row, word)
  add.u32 row, row, 16;')
  setp.eq.u32 copies_last_word, scale_form, SCALES_UNALIGNED;
  setp.eq.and.u32 copies_last_word, slice, 0, copies_last_word;
  mov.b64 scale_from2, 0;
  mov.b32 scales_left2, 0;
  mov.b32 scale_to2, 0;
  @!copies_last_word bra.uni POINTED;
  shl.b32 word, 1, shift;
  POINT_AT_SCALES(2, lane, word)
POINTED:
  }')

// REQUEST_SCALES(index)
m4_define(`REQUEST_SCALES', `
  min.s32 size, scales_left$1, 4;
  max.s32 size, size, 0;
  add.u32 to, write_stage, scale_to$1;
  cp.async.ca.shared.global.L2::128B [to], [scale_from$1], 4, size;
  mad.wide.u32 scale_from$1, scale_step, 1, scale_from$1;
  mad.lo.s32 scales_left$1, slices, -4 * SCALE_WORDS, scales_left$1;')

// The weights of the next step, if there is one, into write_stage.
m4_define(`REQUEST_WEIGHTS', `{
  .reg .pred past_end;
  .reg .b32 to, size;
  setp.le.s32 past_end, weights_left, 0;
  @past_end bra.uni REQUESTED;
  setp.le.s32 past_end, weights_left, code_k;
  add.u32 to, write_stage, code_to;
  FOR(`AT', 4, `
  cp.async.cg.shared.global.L2::128B [to + EVAL(1024 * AT)], [REG(code_from, AT)], 16, past_end;
  mad.wide.u32 REG(code_from, AT), code_step, 1, REG(code_from, AT);')
  sub.s32 weights_left, weights_left, step_k;
  FOR(`AT', SCALE_WORDS, `REQUEST_SCALES(AT)')
  @!copies_last_word bra.uni REQUESTED;
  REQUEST_SCALES(2)
REQUESTED:
  }')
m4_divert(0)m4_dnl
