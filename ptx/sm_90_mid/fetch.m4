m4_divert(-1)
// What the consumers ask of memory themselves, with no tensor map.

// A warpgroup's first stage, which memory can deliver to L2 while the preceding kernel ends. Its warps take the codes
// and the scales of each side. Later stages would only delay it, and later tiles of tokens would ask for the same.
m4_define(`PREFETCH_WEIGHTS', `{
  .reg .b32 pitch, positions, position, own, step;
  .reg .b64 at, line;
  and.b32 own, warp, 3;
  mov.u64 at, arguments;
  mad.wide.u32 at, own, ROWS_BYTES, at;
  ld.param.b64 line, [at + MID_CODE_ROWS + ROWS_FIRST];
  ld.param.v2.b32 {pitch, positions}, [at + MID_CODE_ROWS + ROWS_PITCH];
  setp.lt.u32 is, own, 2;
  selp.b32 step, EVAL(STAGE_COLUMNS / 2), EVAL(1 << STAGE_SCALE_SHIFT), is;
  add.u32 own, first_stage, team;
  mad.wide.u32 line, own, step, line;
  mad.lo.u32 position, group, GROUP_POSITIONS, lane;
  add.u32 position, position, first_position;
  setp.lt.u32 is, position, positions;
  setp.eq.and.u32 is, first_token, 0, is;
  ARGUMENT(step, MID_ROWS_APART)
  mul.lo.u32 position, position, step;
  mad.wide.u32 line, position, pitch, line;
  @is prefetch.global.L2 [line];
  }')

// Scales whose rows are not aligned for a map. Before a round, each warp gathers those of its own 16 rows for its
// team's stages, two bytes to a lane, into one box as long as the rank's part of K.
m4_define(`GATHER_SCALES', `{
  .reg .pred within_k, wanted;
  .reg .b16 pair<16>;
  .reg .b32 own, byte, end, row_end, position, to, row_bytes, pitch<2>, rows<2>;
  .reg .b64 first<2>, from;
  shl.b32 position, warp, 3;
  ARGUMENT(row_bytes, MID_SCALE_ROW_BYTES)
  add.u32 position, position, first_position;
  FOR(`S', 2, `
  WIDE_ARGUMENT(REG(first, S), MID_SCALE_ROWS + S * ROWS_BYTES + ROWS_FIRST)
  ARGUMENT(REG(pitch, S), MID_SCALE_ROWS + S * ROWS_BYTES + ROWS_PITCH)
  ARGUMENT(byte, MID_ROWS_APART)
  mul.lo.u32 REG(pitch, S), REG(pitch, S), byte;
  mad.wide.u32 REG(first, S), position, REG(pitch, S), REG(first, S);
  ARGUMENT(REG(rows, S), MID_SCALE_ROWS + S * ROWS_BYTES + ROWS_POSITIONS)
  sub.s32 REG(rows, S), REG(rows, S), position;')
  add.u32 end, first_stage, stages;
  shl.b32 end, end, STAGE_SCALE_SHIFT;
  ARGUMENT(row_end, MID_ROW_SCALES)
  shl.b32 own, lane, 1;
  SPLIT_BITS(byte, to, own, STAGE_SCALE_SHIFT)
  shl.b32 byte, byte, team_shift;
  add.u32 byte, byte, team;
  add.u32 byte, byte, first_stage;
  mad.lo.u32 byte, byte, EVAL(1 << STAGE_SCALE_SHIFT), to;
next_pairs:
  .pragma "nounroll";
  min.u32 to, end, row_end;
  setp.lt.u32 within_k, byte, to;
  FOR(`S', 2, `
  mad.wide.u32 from, byte, 1, REG(first, S);
  FOR(`ROW', 8, `
  setp.gt.and.s32 wanted, REG(rows, S), ROW, within_k;
  mov.b16 REG(pair, 8 * S + ROW), 0;
  @wanted ld.global.b16 REG(pair, 8 * S + ROW), [from];
  mad.wide.u32 from, REG(pitch, S), 1, from;')')
  setp.lt.u32 wanted, byte, end;
  mad.lo.u32 own, group, 4, warp;
  shl.b32 own, own, 3;
  ENTER(to, MID_SCALE_RING)
  mad.lo.u32 to, own, row_bytes, to;
  add.u32 to, to, base;
  add.u32 to, to, byte;
  mad.lo.s32 to, first_stage, -EVAL(1 << STAGE_SCALE_SHIFT), to;
  FOR(`S', 2, `FOR(`ROW', 8, `
  mad.lo.u32 own, row_bytes, EVAL(GROUP_POSITIONS * S + ROW), to;
  @wanted st.shared.b16 [own], REG(pair, 8 * S + ROW);')')
  shl.b32 own, 64, team_shift;
  add.u32 byte, byte, own;
  setp.lt.u32 wanted, byte, end;
  vote.sync.any.pred wanted, wanted, ALL_LANES;
  @wanted bra.uni next_pairs;
  bar.warp.sync ALL_LANES;
  }')
m4_divert(0)m4_dnl
