m4_divert(-1)
// Byte offsets in every layout, chosen at run time. An offset is a row's part plus a column's part.
// `pitch' (.b64) is the row stride of a linear layout, and the padded bytes of one row in the others.

// LAYOUT_SCALE_ROW(offset64, row, layout, pitch)
m4_define(`LAYOUT_SCALE_ROW', `{
    .reg .pred l_tiled, l_aiter;
    .reg .b32 l_first, l_within, l_field;
    .reg .b64 l_wide;
    setp.eq.u32 l_tiled, $3, LAYOUT_TILED;
    setp.eq.u32 l_aiter, $3, LAYOUT_AITER;
    mov.b32 l_first, $2;
    mov.b32 l_within, 0;
    @l_tiled and.b32 l_first, $2, ~127;
    bfe.u32 l_field, $2, 5, 2;
    @l_tiled and.b32 l_within, $2, 31;
    @l_tiled mad.lo.u32 l_within, l_within, 4, l_field;
    @l_tiled shl.b32 l_within, l_within, 2;
    @l_aiter and.b32 l_first, $2, ~31;
    bfe.u32 l_field, $2, 4, 1;
    @l_aiter and.b32 l_within, $2, 15;
    @l_aiter mad.lo.u32 l_within, l_within, 4, l_field;
    cvt.u64.u32 l_wide, l_first;
    cvt.u64.u32 $1, l_within;
    mad.lo.u64 $1, l_wide, $4, $1;
  }')

// LAYOUT_ADD_SCALE_COLUMN(address64, block, layout)
m4_define(`LAYOUT_ADD_SCALE_COLUMN', `{
    .reg .pred l_tiled, l_aiter;
    .reg .b32 l_tile, l_within, l_field;
    setp.eq.u32 l_tiled, $3, LAYOUT_TILED;
    setp.eq.u32 l_aiter, $3, LAYOUT_AITER;
    mov.b32 l_tile, 0;
    mov.b32 l_within, $2;
    @l_tiled and.b32 l_within, $2, 3;
    @l_tiled shr.u32 l_tile, $2, 2;
    @l_tiled shl.b32 l_tile, l_tile, 1;
    bfe.u32 l_field, $2, 2, 1;
    @l_aiter and.b32 l_within, $2, 3;
    @l_aiter mad.lo.u32 l_within, l_within, 32, l_field;
    @l_aiter shl.b32 l_within, l_within, 1;
    @l_aiter shr.u32 l_tile, $2, 3;
    mad.wide.u32 $1, l_tile, 256, $1;
    mad.wide.u32 $1, l_within, 1, $1;
  }')

// LAYOUT_CODE_ROW(offset64, row, layout, pitch)
m4_define(`LAYOUT_CODE_ROW', `{
    .reg .pred l_aiter;
    .reg .b32 l_first, l_within;
    .reg .b64 l_wide;
    setp.eq.u32 l_aiter, $3, LAYOUT_AITER;
    selp.b32 l_within, 15, 0, l_aiter;
    and.b32 l_within, l_within, $2;
    sub.u32 l_first, $2, l_within;
    cvt.u64.u32 l_wide, l_first;
    mul.wide.u32 $1, l_within, 16;
    mad.lo.u64 $1, l_wide, $4, $1;
  }')

// LAYOUT_ADD_CODE_COLUMN(address64, byte, layout)
m4_define(`LAYOUT_ADD_CODE_COLUMN', `{
    .reg .pred l_aiter;
    .reg .b32 l_runs;
    setp.eq.u32 l_aiter, $3, LAYOUT_AITER;
    selp.b32 l_runs, ~15, 0, l_aiter;
    and.b32 l_runs, l_runs, $2;
    mad.wide.u32 $1, $2, 1, $1;
    mad.wide.u32 $1, l_runs, 15, $1;
  }')

// VIEW_ROW(address, space, address of an fp4_view_args, entry, row, CODES or SCALES, optionally a byte or a block of it)
m4_define(`VIEW_ROW', `{
  .reg .b32 view_layout;
  .reg .b64 view_pitch, view_offset;
  m4_pushdef(`OF_VIEW', m4_ifelse($6, CODES, ``VIEW_$'`1'', ``VIEW_$'`2''))
  ld$2.b64 $1, [$3 + OF_VIEW(DATA, SCALES)];
  ADD_STRIDES($1, $4, $2, $3 + OF_VIEW(ENTRY_STRIDE, SCALE_ENTRY_STRIDE))
  ld$2.u8 view_layout, [$3 + OF_VIEW(DATA_LAYOUT, SCALE_LAYOUT)];
  ld$2.b64 view_pitch, [$3 + OF_VIEW(PITCH, SCALE_PITCH)];
  m4_ifelse($6, CODES, `LAYOUT_CODE_ROW(view_offset, $5, view_layout, view_pitch)',
    `LAYOUT_SCALE_ROW(view_offset, $5, view_layout, view_pitch)')
  m4_ifelse($7, `', `', $6, CODES, `LAYOUT_ADD_CODE_COLUMN(view_offset, $7, view_layout)',
    `LAYOUT_ADD_SCALE_COLUMN(view_offset, $7, view_layout)')
  add.u64 $1, $1, view_offset;
  m4_popdef(`OF_VIEW')}')
m4_divert(0)m4_dnl
