// sm90_eight_round: the first kernel of a call. It gathers 16-bit rows and writes them as x: E4M3 values, under the least
// power of two that leaves none above 448. It is no stage kernel of the frame, since x has an order of its own.
//
// x is [planes, in pairs][rows, padded to 8 in each batch entry][8 chunks of 16 bytes], with zeros where there is no
// input, and then a float32 multiplier for each row. Chunk c of row r lies at c ^ (r % 8), and its word t holds columns
// 4c to 4c + 3 of the run that lane t of a row takes for this plane (main_loop.m4).
//
// Grid: (padded rows, batch entry or group), and with MoE one block more, which lists the segments. A block reads its
// row twice, the second time from L1. Shared memory: a word for each warp, ordered by barrier 0.
m4_divert(-1)
DEF(`PEAK_LOADS', 4) // of each thread, in flight at once

// FIND_PEAK(the float32 bits of the row's largest magnitude)
m4_define(`FIND_PEAK', `{
  .reg .b32 column, left, pair<EVAL(4 * PEAK_LOADS)>, at;
  .reg .b64 from;
  mov.b32 $1, 0;
  mov.b32 column, 0;
next_columns:
  .pragma "nounroll";
  mad.lo.u32 at, thread, 8, column;
  mad.wide.u32 from, at, 2, data;
  sub.s32 left, values, at;
  CLEAR(pair, 0, 4 * PEAK_LOADS)
  FOR(`I', PEAK_LOADS, `
  setp.gt.s32 is, left, 8 * PREPARE_THREADS * I;
  @is ld.global.v4.b32 REGS(pair, 4 * I, 4), [from + 16 * PREPARE_THREADS * I];')
  FOR(`I', 4 * PEAK_LOADS, `
  and.b32 REG(pair, I), REG(pair, I), 0x7FFF7FFF;
  max.u16x2 $1, $1, REG(pair, I);')
  add.u32 column, column, 8 * PREPARE_THREADS * PEAK_LOADS;
  setp.lt.u32 is, column, values;
  @is bra.uni next_columns;
  SPLIT_BITS(pair1, pair0, $1, 16)
  max.u32 $1, pair0, pair1;
  redux.sync.max.u32 $1, $1, ALL_LANES;
  mov.u32 at, shared;
  mad.lo.u32 at, warp, 4, at;
  setp.eq.u32 is, lane, 0;
  @is st.shared.u32 [at], $1;
  bar.sync 0;
  ld.shared.v4.u32 REGS(pair, 0, 4), [shared];
  FOR(`I', PREPARE_THREADS / 32, `
  max.u32 $1, $1, REG(pair, I);')
  WIDEN_REAL($1, $1, is_f16, never)
  }')

m4_define(`WRITE_MULTIPLIER', `{
  .reg .pred given;
  .reg .b32 multiplier;
  .reg .b64 from, reals, to;
  setp.ne.u32 is, thread, 0;
  @is bra written;
  mov.u64 reals, arguments;
  mad.wide.u32 reals, group, REALS_BYTES, reals;
  ld.param.b64 from, [reals + ROUNDING_A_MULTIPLIERS + REALS_DATA];
  setp.ne.and.u64 given, from, 0, has_row;
  ADD_STRIDES(from, entry, .param, reals + ROUNDING_A_MULTIPLIERS + REALS_ENTRY_STRIDE)
  ADD_STRIDES(from, source_row, .param, reals + ROUNDING_A_MULTIPLIERS + REALS_STRIDE)
  mov.b32 multiplier, ONE;
  @given ld.global.f32 multiplier, [from];
  mul.rn.f32 multiplier, multiplier, scale;
  setp.ge.u32 is, peak, 0x7F800000;
  @is mov.b32 multiplier, 0x7FFFFFFF;
  mul.wide.u32 to, planes, x_rows;
  mad.lo.u64 to, to, STEP_BYTES, x;
  mad.wide.u32 to, x_row, 4, to;
  st.global.f32 [to], multiplier;
written:
  }')

// WRITE_CHUNKS: a thread takes one chunk of every 16th plane.
m4_define(`WRITE_CHUNKS', `{
  .reg .b32 plane, chunk, column, left, pair<8>, value<2>, word<4>;
  .reg .b16 half<8>;
  .reg .b64 from, to;
  SPLIT_BITS(plane, chunk, thread, 3)
next_plane:
  .pragma "nounroll";
  setp.ge.u32 is, plane, planes;
  @is ret;
  SPLIT_BITS(column, left, plane, 1)
  mad.lo.u32 column, column, 4, left;
  mad.lo.u32 column, column, 16, chunk;
  shl.b32 column, column, 2;
  mad.wide.u32 from, column, 2, data;
  sub.s32 left, values, column;
  CLEAR(pair, 0, 8)
  FOR(`T', 4, `DEF(`RUN_AT', T / 2 * 128 + T % 2 * 32)
  setp.gt.s32 is, left, RUN_AT;
  @is ld.global.v2.b32 REGS(pair, 2 * T, 2), [from + 2 * RUN_AT];')
  FOR(`I', 8, `WIDEN_PAIR(value0, value1, REG(pair, I), is_f16)
  mul.rn.f32 value0, value0, inverse;
  mul.rn.f32 value1, value1, inverse;
  cvt.rn.satfinite.e4m3x2.f32 REG(half, I), value1, value0;')
  FOR(`T', 4, `
  mov.b32 REG(word, T), REGS(half, 2 * T, 2);')
  cvt.u64.u32 to, x_row;
  mad.wide.u32 to, plane, x_rows, to;
  mad.lo.u64 to, to, STEP_BYTES, x;
  lop3.b32 column, chunk, row, 7, 0x28;  // (a ^ b) & c
  mad.wide.u32 to, column, 16, to;
  st.global.v4.b32 [to], REGS(word, 0, 4);
  add.u32 plane, plane, PREPARE_THREADS / 8;
  bra next_plane;
  }')
m4_divert(0)m4_dnl

.visible .entry sm90_eight_round(.param .align 16 .b8 arguments[ROUNDING_BYTES])
.maxntid PREPARE_THREADS
{
  .reg .pred is, never, is_f16, has_row;
  .reg .b32 thread, lane, warp, group, entry, m, k, values, planes, row, source_row, x_rows, x_row, peak, scale, inverse;
  .reg .b64 source, data, x, offsets;
  griddepcontrol.launch_dependents;
  mov.u32 thread, %tid.x;
  SPLIT_BITS(warp, lane, thread, 5)
  mov.u32 row, %ctaid.x;
  mov.u32 entry, %ctaid.y;
  ARGUMENT(group, PREPARE_GROUPED)
  mul.lo.u32 group, group, entry;
  sub.u32 entry, entry, group;
  mov.u64 source, arguments;
  add.u64 source, source, PREPARE_SOURCES;
  mad.wide.u32 source, group, SOURCE_BYTES, source;
  ld.param.v2.u32 {m, k}, [source + SOURCE_M];
  ld.param.u64 x, [source + SOURCE_X];
  ld.param.u32 x_rows, [source + SOURCE_X_ROWS];
  REAL_TYPE(is_f16, never, .param, source + SOURCE_INPUT + INPUT_A + VIEW_TYPE)
  WIDE_ARGUMENT(offsets, PREPARE_OFFSETS)
  griddepcontrol.wait;
  setp.eq.u64 is, offsets, 0;
  @is bra.uni round_row;
  setp.eq.u32 is, row, 0;
  sub.u32 row, row, 1;
  @!is bra.uni round_row;
  LIST_SEGMENTS(offsets, m)
  ret;

round_row:
  add.u32 x_row, m, 7;
  and.b32 x_row, x_row, ~7;
  setp.ge.u32 is, row, x_row;
  @is ret;
  mad.lo.u32 x_row, entry, x_row, row;
  DIVIDE_UP(planes, k, STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS)
  shl.b32 planes, planes, 1;
  setp.lt.u32 has_row, row, m;
  mov.b32 source_row, row;
  GATHER(source_row, has_row, .param, source + SOURCE_INPUT)
  INPUT_ROW(data, .param, source + SOURCE_INPUT, entry, source_row)
  selp.b32 values, k, 0, has_row;
  FIND_PEAK(peak)
  // 448 is 1.75 * 2^8, and a larger fraction carries into the exponent.
  min.u32 scale, peak, 0x7F800000;
  add.u32 scale, scale, 0x001FFFFF;
  and.b32 scale, scale, 0x7F800000;
  max.u32 scale, scale, 9 << 23;
  sub.u32 scale, scale, 8 << 23;
  sub.u32 inverse, 0x7F000000, scale;
  WRITE_MULTIPLIER
  WRITE_CHUNKS
}
