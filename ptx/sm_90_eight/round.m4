// sm90_eight_round: the first kernel of a call. It gathers 16-bit or FP4 rows and writes them as x (values.m4), or only
// the first octets where there are rounders. It is no stage kernel of the frame, since x has an order of its own.
//
// x is [stages][octets of rows, whole in each batch entry][2 planes][8 rows][8 chunks of 16 bytes], with zeros where
// there is no input, and then each row's power of two as a float32. Chunk c of row r lies at c ^ r, and its word t holds
// columns 4c to 4c + 3 of the run that lane t of a row takes for this plane (main_loop.m4).
//
// Grid: (padded rows, batch entry or group), and with MoE one block more, which lists the segments. Rows go from the
// last, which the kernel before left in L2, to the first, which the product wants there. A thread holds a piece, which is
// two neighbouring chunks, until the row's peak is known; a row with more pieces than the block has threads is read
// twice. Shared memory: a word for each warp, ordered by barrier 0.
m4_divert(-1)

// RUN_AT(t): the columns from a piece's first eight to those of run t.
m4_define(`RUN_AT', `EVAL(64 * $1)')

// EXPAND_PIECE(type). NVFP4 values are left short of NVFP4_UNSCALE.
m4_define(`EXPAND_PIECE', `SET_OPERANDS($1, TYPE_BF16) FOR(`T', 4, `
  IF(T % 2 == 0, `ANY_FACTORS(factor0, factor1, REG(byte, T), REG(byte, T + 1))')
  EXPAND_IN_ORDER(pair, 4 * T, 1, REG(code, T), REG(factor, T % 2), !IS_NV)')')

// READ_PIECE: pair<4t> and the next three are the eight columns of run t.
m4_define(`READ_PIECE', `{
  .reg .pred present<4>, is_nvfp4;
  .reg .b32 column, left, layout, shift, block, code<4>, byte<4>, factor<2>;
  .reg .b64 from, row_scales;
  SPLIT_BITS(column, left, piece, 3)
  shl.b32 column, column, 8;
  mad.lo.u32 column, left, 8, column;
  sub.s32 left, values, column;
  FOR(`T', 4, `
  setp.gt.s32 REG(present, T), left, RUN_AT(T);')
  setp.ne.u32 is, read, READ_16_BIT;
  @is bra.uni packed;
  mad.wide.u32 from, column, 2, data;
  CLEAR(pair, 0, 16)
  FOR(`T', 4, `
  @REG(present, T) ld.global.v4.b32 REGS(pair, 4 * T, 4), [from + 2 * RUN_AT(T)];')
  bra.uni fetched;
packed:
  shr.u32 left, column, 1;
  mad.wide.u32 from, left, 1, data;
  CLEAR(code, 0, 4)
  CLEAR(byte, 0, 4)
  FOR(`T', 4, `
  @REG(present, T) ld.global.b32 REG(code, T), [from + RUN_AT(T) / 2];')
  setp.eq.u32 is_nvfp4, read, READ_NVFP4;
  selp.b32 shift, 4, 5, is_nvfp4;
  ld.param.u8 layout, [source + SOURCE_INPUT + INPUT_A + VIEW_SCALE_LAYOUT];
  VIEW_ROW(row_scales, .param, source + SOURCE_INPUT + INPUT_A, entry, source_row, SCALES)
  FOR(`T', 4, `
  add.u32 block, column, RUN_AT(T);
  shr.u32 block, block, shift;
  mov.b64 from, row_scales;
  LAYOUT_ADD_SCALE_COLUMN(from, block, layout)
  @REG(present, T) ld.global.u8 REG(byte, T), [from];')
  @is_nvfp4 bra.uni nvfp4;
  EXPAND_PIECE(TYPE_MXFP4)
  bra.uni fetched;
nvfp4:
  EXPAND_PIECE(TYPE_NVFP4)
fetched:
  }')

// SHARE_PEAK: from each thread's pair of largest magnitudes to the float32 bits of the row's.
m4_define(`SHARE_PEAK', `{
  .reg .b32 high, at;
  PEAK_OF_WARP(peak)
  mov.u32 at, shared;
  mad.lo.u32 at, lane, 4, at;
  setp.eq.u32 is, lane, warp;
  @is st.shared.u32 [at], peak;
  bar.sync 0, threads;
  shr.u32 high, threads, 5;
  setp.lt.u32 is, lane, high;
  @is ld.shared.u32 peak, [at];
  redux.sync.max.u32 peak, peak, ALL_LANES;
  WIDEN_REAL(peak, peak, is_f16, never)
  }')

// ROUND_PIECE(whether from f16): word<4e + t> belongs to the piece's chunk e.
m4_define(`ROUND_PIECE', `FOR(`I', 8, `ROUND_FOUR(REG(word, I % 2 * 4 + I / 2), pair, 2 * I, $1)')')

// Neighbouring lanes swap a chunk, so that each store fills its sectors.
m4_define(`WRITE_PIECE', `{
  .reg .pred odd;
  .reg .b32 word<8>, other, plane, chunk;
  .reg .b64 to, at;
  @is_f16 bra.uni from_f16;
  ROUND_PIECE(0)
  bra.uni rounded;
from_f16:
  ROUND_PIECE(1)
rounded:
  and.b32 chunk, lane, 1;
  setp.ne.u32 odd, chunk, 0;
  FOR(`T', 4, `
  selp.b32 other, REG(word, T), REG(word, 4 + T), odd;
  shfl.sync.bfly.b32 other, other, 1, 31, ALL_LANES;
  selp.b32 REG(word, T), other, REG(word, T), odd;
  selp.b32 REG(word, 4 + T), REG(word, 4 + T), other, odd;')
  and.b32 other, lane, 2;
  mad.lo.u32 chunk, other, 2, chunk;
  lop3.b32 chunk, chunk, row, 7, 0x28;  // (a ^ b) & c
  shr.u32 plane, piece, 2;
  setp.lt.u32 is, plane, planes;
  and.b32 other, x_row, ~7;
  cvt.u64.u32 to, other;
  shr.u32 other, plane, 1;
  mad.wide.u32 to, other, x_rows, to;
  mad.lo.u64 to, to, TOKEN_BYTES, x;
  bfi.b32 chunk, row, chunk, 3, 3;
  bfi.b32 chunk, plane, chunk, 6, 1;
  FOR(`E', 2, `
  mad.wide.u32 at, chunk, 16, to;
  @is st.global.v4.b32 [at], REGS(word, 4 * E, 4);
  xor.b32 chunk, chunk, 2;')
  }')
m4_divert(0)m4_dnl

.visible .entry sm90_eight_round(.param .align 16 .b8 arguments[PREPARE_BYTES])
.maxnreg 40
{
  .reg .pred is, never, is_f16, has_row, scaled;
  .reg .b32 thread, threads, lane, warp, group, entry, m, k, values, planes, row, source_row, x_rows, x_row, read;
  .reg .b32 piece, taken, pair<16>, size, peak, scale, inverse;
  .reg .b64 source, data, x, offsets, scale_at;
  IS_SET(is, PREPARE_CONSTANT_WEIGHTS)
  @is RELEASE_SUCCESSOR
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  SPLIT_BITS(warp, lane, thread, 5)
  mov.u32 row, %ctaid.x;
  mov.u32 entry, %ctaid.y;
  ARGUMENT(read, PREPARE_READ)
  ld.param.u8 group, [arguments + PREPARE_GROUPED];
  mul.lo.u32 group, group, entry;
  sub.u32 entry, entry, group;
  mov.u64 source, arguments;
  add.u64 source, source, PREPARE_SOURCES;
  mad.wide.u32 source, group, SOURCE_BYTES, source;
  ld.param.v2.u32 {m, k}, [source + SOURCE_M];
  ld.param.u64 x, [source + SOURCE_X];
  ld.param.u32 x_rows, [source + SOURCE_X_ROWS];
  REAL_TYPE(is_f16, never, .param, source + SOURCE_INPUT + INPUT_A + VIEW_TYPE)
  setp.ne.u32 never, 0, 0;
  WIDE_ARGUMENT(offsets, PREPARE_OFFSETS)
  setp.eq.u64 is, offsets, 0;
  @is bra.uni round_row;
  setp.eq.u32 is, row, 0;
  sub.u32 row, row, 1;
  @!is bra.uni round_row;
  setp.ge.u32 is, thread, PREPARE_THREADS;
  @is ret;
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  LIST_SEGMENTS(offsets, m)
  ret;

round_row:
  ld.param.u32 x_row, [source + SOURCE_OCTETS];
  shl.b32 x_row, x_row, 3;
  not.b32 row, row;
  add.s32 row, row, x_row;
  mad.lo.u32 x_row, entry, x_row, row;
  DIVIDE_UP(planes, k, STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS)
  mad.lo.u32 size, planes, 8, 31;
  and.b32 size, size, ~31;
  min.u32 threads, threads, size;
  shl.b32 planes, planes, 1;
  setp.ge.u32 is, thread, threads;
  setp.lt.or.s32 is, row, 0, is;
  @is ret;
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  WIDE_ARGUMENT(data, PREPARE_COUNTS)
  or.b32 size, row, warp;
  setp.eq.u32 is, size, 0;
  setp.ne.and.u64 is, data, 0, is;
  mad.wide.u32 data, lane, 16, data;
  @is st.global.v4.u32 [data], {0, 0, 0, 0};  // the marks of rounders.m4
  setp.lt.u32 has_row, row, m;
  mov.b32 source_row, row;
  GATHER(source_row, has_row, .param, source + SOURCE_INPUT)
  INPUT_ROW(data, .param, source + SOURCE_INPUT, entry, source_row)
  selp.b32 values, k, 0, has_row;
  mov.b32 peak, 0;
  mov.b32 inverse, 0;
  mov.b32 taken, 0;
  setp.ne.u32 scaled, 0, 0;
  // The block goes along the row to find the peak, and back to write.
next_pieces:
  .pragma "nounroll";
  add.u32 piece, taken, thread;
  READ_PIECE
  @scaled bra.uni write;
  FOR(`I', 16, `
  GREATER_SIZES(peak, REG(pair, I))')
  add.u32 taken, taken, threads;
  shr.u32 size, taken, 2;
  setp.lt.u32 is, size, planes;
  @is bra.uni next_pieces;
  sub.u32 taken, taken, threads;
  SHARE_PEAK
  SCALE_OF_PEAK
  mul.wide.u32 scale_at, planes, x_rows;
  mad.lo.u64 scale_at, scale_at, STEP_BYTES, x;
  mad.wide.u32 scale_at, x_row, 4, scale_at;
  setp.eq.u32 is, thread, 0;
  @is st.global.f32 [scale_at], scale;
  setp.eq.u32 scaled, 0, 0;
write:
  WRITE_PIECE
  setp.ne.u32 is, taken, 0;
  sub.u32 taken, taken, threads;
  @is bra.uni next_pieces;
  ret;
}
