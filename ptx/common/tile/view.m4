m4_divert(-1)
// Reading through an fp4_tile_view. "space" is the state space that holds the view.

// DIVIDE and REMAINDER(result, value, constant): ptxas would divide at run time even by a power of two.
m4_define(`DIVIDE', `IF(($3) & (($3) - 1), `div.u32 $1, $2, EVAL($3);', `shr.u32 $1, $2, LOG2($3);')')
m4_define(`REMAINDER', `IF(($3) & (($3) - 1), `rem.u32 $1, $2, EVAL($3);', `and.b32 $1, $2, EVAL(($3) - 1);')')

// ROW_START(address, space, view, entry, row, DATA or SCALE): where the row's first value, or its first scale, is.
m4_define(`ROW_START', `{
  .reg .b64 start_stride, start_offset;
  .reg .b32 start_layout;
  ld.$2.u64 $1, [$3 + m4_ifelse($6, DATA, VIEW_DATA, VIEW_SCALES)];
  ld.$2.u64 start_stride, [$3 + m4_ifelse($6, DATA, VIEW_BATCH_STRIDE, VIEW_SCALE_BATCH_STRIDE)];
  cvt.u64.u32 start_offset, $4;
  mad.lo.u64 $1, start_offset, start_stride, $1;
  ld.$2.u8 start_layout, [$3 + VIEW_$6_LAYOUT];
  ld.$2.u64 start_stride, [$3 + m4_ifelse($6, DATA, VIEW_ROW_STRIDE, VIEW_SCALE_ROW_STRIDE)];
  m4_indir(m4_ifelse($6, DATA, ``LAYOUT_CODE_ROW'', ``LAYOUT_SCALE_ROW''), start_offset, $5, start_layout, start_stride)
  add.u64 $1, $1, start_offset;
  }')

// CHUNK_STRIDE(result, space, view): the bytes from one 16-byte chunk of a row to the next.
m4_define(`CHUNK_STRIDE', `{
  .reg .pred chunk_shuffled;
  ld.$2.u8 $1, [$3 + VIEW_DATA_LAYOUT];
  setp.eq.u32 chunk_shuffled, $1, LAYOUT_AITER;
  selp.b32 $1, 256, 16, chunk_shuffled;
  }')

// SCALE_COLUMN(offset, step, space, view, column): how far a scale is from its row's first, and from the next of its
// aligned four.
m4_define(`SCALE_COLUMN', `{
  .reg .b32 column_layout;
  .reg .pred column_shuffled;
  ld.$3.u8 column_layout, [$4 + VIEW_SCALE_LAYOUT];
  mov.b64 $1, 0;
  LAYOUT_ADD_SCALE_COLUMN($1, $5, column_layout)
  setp.eq.u32 column_shuffled, column_layout, LAYOUT_AITER;
  selp.b32 $2, 64, 1, column_shuffled;
  }')

// VIEW_MULTIPLIER(result, space, view, index): global * global_ptr[index].
m4_define(`VIEW_MULTIPLIER', `{
  .reg .b64 global_at;
  .reg .f32 global_more;
  .reg .pred global_given;
  ld.$2.f32 $1, [$3 + VIEW_GLOBAL];
  ld.$2.u64 global_at, [$3 + VIEW_GLOBAL_PTR];
  setp.ne.u64 global_given, global_at, 0;
  mad.wide.u32 global_at, $4, 4, global_at;
  mov.f32 global_more, 0f3F800000;
  @global_given ld.global.f32 global_more, [global_at];
  mul.rn.f32 $1, $1, global_more;
  }')

// LOAD_BYTES(word, address, offset, predicate): four bytes at any alignment, or zero where the predicate is false.
m4_define(`LOAD_BYTES', `{
  .reg .b32 loose<4>;
  FOR(`LOOSE', 4, `
  mov.b32 REG(loose, LOOSE), 0;
  @$4 ld.global.u8 REG(loose, LOOSE), [$2 + EVAL($3 + LOOSE)];')
  JOIN_BYTES($1, loose0, loose1, loose2, loose3)
  }')

// JOIN_BYTES(word, byte 0, byte 1, byte 2, byte 3): overwrites bytes 0 and 2.
m4_define(`JOIN_BYTES', `
  prmt.b32 $2, $2, $3, 0x0040;
  prmt.b32 $4, $4, $5, 0x0040;
  prmt.b32 $1, $2, $4, 0x5410;')
m4_divert(0)m4_dnl
