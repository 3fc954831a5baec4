m4_divert(-1)
// A warp's product of one stage of resident_weights.m4 and the tokens in `operand'.

// Picks the scales of this lane from a row: a selection of two, or the offset of the first.
m4_define(`FIND_OWN_BYTES', `IF(IS_NV, `mad.lo.u32 own_bytes, t, 0x11, 0x40;', `shr.u32 own_bytes, t, 1;')')

// FIND_FACTOR(whether it is an MX_SCALE): for UNIT of 64 values and SIDE. NVFP4 makes those of two units at once.
m4_define(`FIND_FACTOR', `IF(IS_NV, `IF(UNIT % 2 == 0, `
  ld.shared.v2.b32 {bytes0, bytes1}, [row_at + EVAL(SCALES_AT + SIDE * SIDE_PITCH + 4 * UNIT)];
  prmt.b32 bytes0, bytes0, bytes1, own_bytes;
  NV_FACTORS(REG(factor, SIDE), REG(factor, 2 + SIDE), bytes0)')', `
  IF($1, `IF(SIDE, `MX_SCALES(REG(factor, UNIT % 2 * 2), REG(factor, UNIT % 2 * 2 + 1), REG(bytes, 2 * UNIT),
    REG(bytes, 2 * UNIT + 1))')',
  `MX_SMALL_FACTOR(REG(factor, UNIT % 2 * 2 + SIDE), REG(bytes, 2 * UNIT + SIDE))')')')

// MULTIPLY_UNITS(whether the factors are MX_SCALEs, tiles of slots)
m4_define(`MULTIPLY_UNITS', `FOR(`UNIT', 4, `
  FOR(`SIDE', 2, `
  ld.shared.v2.b32 REGS(codes, 2 * SIDE, 2), [codes_at + EVAL(SIDE * SIDE_PITCH + 32 * UNIT)];
  FIND_FACTOR($1)')
  FOR(`WORD', 2, `
  FOR(`SIDE', 2, `EXPAND(weight, 4 * SIDE, 1, REG(codes, 2 * SIDE + WORD), REG(factor, UNIT % 2 * 2 + SIDE), $1, SIDE)')
  FOR(`PAIR', 2, `FOR(`TILE', $2, `
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, 4 * TILE, 4),
    {REG(weight, 2 * PAIR), REG(weight, 2 * PAIR + 4), REG(weight, 2 * PAIR + 1), REG(weight, 2 * PAIR + 5)},
    REGS(operand, 32 * TILE + 8 * UNIT + 4 * WORD + 2 * PAIR, 2), REGS(sum, 4 * TILE, 4);')')')')')

// A row of scales may start anywhere in its first word.
m4_define(`READ_MX_SCALES', `{
  .reg .b32 offset, at;
  .reg .b64 origin;
  min.u32 offset, position, last_whole;
  ADD_ROWS(offset, offset, PAIRED_SCALE_STRIDE, scale_offset)
  FOR(`SIDE', 2, `
  PLANE_ORIGIN(origin, PAIRED_SCALES + 8 * SIDE)
  cvt.u32.u64 at, origin;
  add.u32 at, at, offset;
  and.b32 at, at, 3;
  add.u32 at, at, row_at;
  add.u32 at, at, own_bytes;
  FOR(`UNIT', 4, `
  ld.shared.u8 REG(bytes, 2 * UNIT + SIDE), [at + EVAL(SCALES_AT + SIDE * SIDE_PITCH + 2 * UNIT)];')')
  }')

// MULTIPLY(most tiles of slots): adds the step in `stage' to the sums.
m4_define(`MULTIPLY', `{
  .reg .pred large;
  .reg .b32 peak, codes<4>, bytes<8>, factor<4>, weight<8>, row_at, codes_at;
  mad.lo.u32 row_at, stage, STAGE_BYTES, own_row;
  mad.lo.u32 codes_at, t, 8, row_at;
  IF(IS_NV, `', `READ_MX_SCALES
  mov.b32 peak, bytes0;
  FOR(`AT', 7, `
  max.u32 peak, peak, REG(bytes, AT + 1);')
  setp.gt.u32 large, peak, MX_SMALL;
  vote.sync.any.pred large, large, ALL_LANES;
  @!large bra.uni SMALL_SCALES;
  MULTIPLY_UNITS(1, $1)
  bra.uni MULTIPLIED;
SMALL_SCALES:')
  IF($1 == 2, `@two_tiles bra.uni TWO_TILES;  // an mma that is predicated off still costs half its time
  MULTIPLY_UNITS(0, 1)
  bra.uni MULTIPLIED;
TWO_TILES:')
  MULTIPLY_UNITS(0, $1)
MULTIPLIED:
  }')
m4_divert(0)m4_dnl
