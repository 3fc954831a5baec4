m4_divert(-1)
// Of the many rows of an MoE product, the first kernel rounds only those that the first tiles need. The grid's first
// blocks are then rounders, which take no tiles and round the others, in the order in which the tiles come to them. They
// wait for no other block and are started first, so the others can wait for them.
//
// The rows have 16 bits, and the warps take them in turn. Each has two slots of shared memory, and copies a row to one
// while it rounds that in the other. Its mark, which the first kernel clears, is a row below which it has written all
// of its own.

m4_define(`ROUNDERS_AT', `arguments + PRODUCT_ROUNDERS + $1')
m4_define(`ROUNDED_AT', `arguments + PRODUCT_REST + REST_SOURCE + $1')

// Sets `end' past the last octet of any segment: rows may belong to no expert.
m4_define(`FIND_END', `{
  .reg .b32 left, own_end;
  ld.global.u32 left, [segments];
  mad.wide.u32 from, lane, SEGMENT_BYTES, segments;
  mov.b32 end, 0;
next_segments:
  setp.lt.s32 is, lane, left;
  mov.b32 own_end, 0;
  @is ld.global.u32 own_end, [from + 2 * SEGMENT_BYTES - 4];
  max.u32 end, end, own_end;
  add.u64 from, from, 32 * SEGMENT_BYTES;
  sub.s32 left, left, 32;
  setp.gt.s32 is, left, 0;
  @is bra.uni next_segments;
  add.u32 end, end, 7;
  and.b32 end, end, ~7;
  redux.sync.max.u32 end, end, ALL_LANES;
  }')

// FIND_SOURCE_ROW(how many turns after `row'): asks for `source_row', and unlike GATHER does not wait for it.
m4_define(`FIND_SOURCE_ROW', `
  mad.lo.u32 source_row, all_warps, $1, row;
  setp.lt.u32 is, source_row, m;
  selp.b32 source_row, source_row, -1, is;
  setp.ne.and.u64 is, row_index, 0, is;
  mad.wide.u32 from, source_row, 4, row_index;
  @is ld.global.u32 source_row, [from];')

// COPY_ROW(slot): of `source_row', with zeros up to the slot's end.
m4_define(`COPY_ROW', `{
  .reg .b32 left, at;
  INPUT_ROW(from, .param, ROUNDED_AT(SOURCE_INPUT), 0, source_row)
  ld.param.u32 left, [ROUNDED_AT(SOURCE_INPUT + INPUT_ROWS)];
  setp.lt.u32 is, source_row, left;
  selp.b32 left, k, 0, is;
  mad.wide.u32 from, lane, 16, from;
  mad.lo.s32 left, lane, -8, left;
  mad.lo.u32 at, lane, 16, $1;
  ALONG_SLOT(`FOR(`I', ROUNDER_COLUMNS / 256, `
  setp.le.s32 is, left, 256 * I;
  cp.async.cg.shared.global [at + 512 * I], [from + 512 * I], 16, is;')
  add.u64 from, from, 2 * ROUNDER_COLUMNS;
  sub.s32 left, left, ROUNDER_COLUMNS;')
  }')

// ALONG_SLOT(`what to do with ROUNDER_COLUMNS at `at'')
m4_define(`ALONG_SLOT', `{
  .reg .b32 bytes_left;
  mov.b32 bytes_left, slot_bytes;
along:
  .pragma "nounroll";
  $1
  add.u32 at, at, 2 * ROUNDER_COLUMNS;
  sub.u32 bytes_left, bytes_left, 2 * ROUNDER_COLUMNS;
  setp.ne.u32 is, bytes_left, 0;
  @is bra.uni along;
  }')

m4_define(`FIND_ROW_PEAK', `{
  .reg .b32 at, pair<EVAL(ROUNDER_COLUMNS / 64)>, most<2>;
  CLEAR(most, 0, 2)
  mad.lo.u32 at, lane, 16, slot;
  ALONG_SLOT(`FOR(`I', ROUNDER_COLUMNS / 256, `
  ld.shared.v4.b32 REGS(pair, 4 * I, 4), [at + 512 * I];')
  FOR(`I', ROUNDER_COLUMNS / 64, `
  GREATER_SIZES(REG(most, I % 2), REG(pair, I))')')
  GREATER_SIZES(most0, most1)
  PEAK_OF_WARP(most0)
  WIDEN_REAL(peak, most0, is_f16, never)
  }')

// WRITE_ROW(whether from f16): 16 lanes take a stage, and each of them a chunk.
m4_define(`WRITE_ROW', `{
  .reg .b32 at, left, plane, pair<EVAL(ROUNDER_COLUMNS / 64)>, word<4>;
  .reg .b64 to;
  shr.u32 left, lane, 4;
  and.b32 at, row, ~7;
  mad.lo.u32 at, left, x_rows, at;
  mad.wide.u32 to, at, TOKEN_BYTES, x;
  lop3.b32 at, lane, row, 7, 0x28;  // (a ^ b) & c
  bfi.b32 at, row, at, 3, 3;
  shr.u32 plane, lane, 3;
  bfi.b32 at, plane, at, 6, 1;
  mad.wide.u32 to, at, 16, to;
  mad.lo.u32 at, lane, 8, slot;
  mad.lo.u32 at, left, 512 - 128, at;
  mad.lo.s32 left, left, -256, k;
  ALONG_SLOT(`FOR(`I', ROUNDER_COLUMNS / 512, `FOR(`T', 4, `
  ld.shared.v2.b32 REGS(pair, 8 * I + 2 * T, 2), [at + 1024 * I + 128 * T];')')
  FOR(`I', ROUNDER_COLUMNS / 512, `FOR(`T', 4, `
  ROUND_FOUR(REG(word, T), pair, 8 * I + 2 * T, $1)')
  setp.gt.s32 is, left, 512 * I;
  @is st.global.v4.b32 [to], REGS(word, 0, 4);
  mad.wide.u32 to, x_rows, 2 * TOKEN_BYTES, to;')
  sub.s32 left, left, ROUNDER_COLUMNS;')
  }')

// Other blocks pass through.
m4_define(`ROUNDER', `{
  .reg .pred never, is_f16, more;
  .reg .b32 blocks, warps, slot_bytes, all_warps, slot, other, row, end, source_row, turns;
  .reg .b32 m, k, x_rows, peak, scale, inverse;
  .reg .b64 x, from, row_index, mark, scales;
  ld.param.v4.u32 {blocks, warps, slot_bytes, end}, [ROUNDERS_AT(ROUNDERS_BLOCKS)];
  mov.u32 row, %ctaid.y;
  setp.ge.u32 is, row, blocks;
  @is bra.uni multiplies;
  setp.ge.u32 is, warp, warps;
  @is ret;
  mul.lo.u32 all_warps, blocks, warps;
  mad.lo.u32 row, row, warps, warp;
  ld.param.u64 mark, [ROUNDERS_AT(ROUNDERS_MARKS)];
  mad.wide.u32 mark, row, 4, mark;
  add.u32 row, row, end;
  mul.lo.u32 slot, warp, slot_bytes;
  mad.lo.u32 slot, slot, 2, base;
  add.u32 other, slot, slot_bytes;
  ld.param.v2.u32 {m, k}, [ROUNDED_AT(SOURCE_M)];
  ld.param.u32 x_rows, [ROUNDED_AT(SOURCE_X_ROWS)];
  ld.param.u64 x, [ROUNDED_AT(SOURCE_X)];
  ld.param.u64 row_index, [ROUNDED_AT(SOURCE_INPUT + INPUT_ROW_INDEX)];
  REAL_TYPE(is_f16, never, .param, ROUNDED_AT(SOURCE_INPUT + INPUT_A + VIEW_TYPE))
  setp.ne.u32 never, 0, 0;
  DIVIDE_UP(scale, k, STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS)
  mul.wide.u32 scales, scale, x_rows;
  mad.lo.u64 scales, scales, TOKEN_BYTES, x;
  mov.b32 turns, 0;
  AWAIT_PREDECESSOR
  FIND_SOURCE_ROW(0)
  COPY_ROW(slot)
  FIND_SOURCE_ROW(1)
  FIND_END
next_row:
  cp.async.wait_all;
  bar.warp.sync ALL_LANES;
  setp.lt.u32 more, row, end;
  setp.eq.or.u32 is, turns, ROWS_TO_A_MARK, !more;
  @!is bra.uni marked;
  @leader st.release.gpu.global.u32 [mark], row;
  @!more ret;
  mov.b32 turns, 0;
marked:
  add.u32 turns, turns, 1;
  COPY_ROW(other)
  FIND_SOURCE_ROW(2)
  FIND_ROW_PEAK
  SCALE_OF_PEAK
  mad.wide.u32 from, row, 4, scales;
  @leader st.global.f32 [from], scale;
  @is_f16 bra.uni from_f16;
  WRITE_ROW(0)
  bra.uni written;
from_f16:
  WRITE_ROW(1)
written:
  mov.b32 scale, slot;
  mov.b32 slot, other;
  mov.b32 other, scale;
  add.u32 row, row, all_warps;
  bra.uni next_row;
multiplies:
  }')

// For the token warp: raises `rounded', below which all rows of x are written, to the end of its tile.
m4_define(`AWAIT_ROUNDERS', `{
  .reg .b32 end, all_warps, mark;
  .reg .b64 marks;
  add.u32 end, first_row, tokens;
look:
  setp.le.u32 is, end, rounded;
  @is bra.uni there;
  ld.param.u64 marks, [ROUNDERS_AT(ROUNDERS_MARKS)];
  ld.param.v2.u32 {mark, all_warps}, [ROUNDERS_AT(ROUNDERS_BLOCKS)];
  mul.lo.u32 all_warps, all_warps, mark;
  mad.wide.u32 marks, lane, 4, marks;
  mov.b32 rounded, -1;
next_marks:
  setp.lt.s32 is, lane, all_warps;
  mov.b32 mark, -1;
  @is ld.acquire.gpu.global.u32 mark, [marks];
  min.u32 rounded, rounded, mark;
  add.u64 marks, marks, 128;
  sub.s32 all_warps, all_warps, 32;
  setp.gt.s32 is, all_warps, 0;
  @is bra.uni next_marks;
  redux.sync.min.u32 rounded, rounded, ALL_LANES;
  bar.warp.sync ALL_LANES;
  fence.proxy.async.global;
  bra.uni look;
there:
  }')
m4_divert(0)m4_dnl
