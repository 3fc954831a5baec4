m4_divert(-1)
// A warp's product of one stage of resident_weights.m4 and the tokens in `operand'.
//
// The order of K. Of each 128 values, lane t of a quad takes two units of 16: from t * `lane_span', and `unit_gap' further
// on. A unit is two words of codes. An mma takes two pairs of one word, or with ACROSS_WORDS a pair of each.
//
// The kernel defines FETCH_OPERANDS(tiles, whether for large scales), which gets those for WORD of UNIT that are not in registers; and
// TURN_UNITS(1, or -3 from the last), after which the next unit's operands stand for unit 0. With SHARES_SUMS, its
// TAKE_SUMS comes once all else of the step is in registers, and its GIVE_SUMS after the last mma.

// PAIR_OF_UNIT(number): which of a unit's eight pairs is multiplied in that turn.
m4_define(`PAIR_OF_UNIT', `IF(ACROSS_WORDS, ($1) % 2 * 4 + ($1) / 2, $1)')

// What selects the scales of two units from a row's bytes. MXFP4's come with their top bit spread over the byte above.
m4_define(`FIND_OWN_BYTES', `{
  .reg .b32 first, next;
  mul.lo.u32 first, lane_span, t;
  shr.u32 first, first, BLOCK_SHIFT;
  shr.u32 next, unit_gap, BLOCK_SHIFT;
  mad.lo.u32 next, next, IF(IS_NV, `0x10, 0', `0x1100, 0x8080');
  mad.lo.u32 own_bytes, first, IF(IS_NV, 0x11, 0x1111), next;
  }')

// MX_SKEW(bytes): how far into its first word the row of SIDE starts.
m4_define(`MX_SKEW', `{
  .reg .b32 offset;
  .reg .b64 origin;
  min.u32 offset, position, last_whole;
  ADD_ROWS(offset, offset, PAIRED_SCALE_STRIDE, scale_offset)
  PLANE_ORIGIN(origin, PAIRED_SCALES + 8 * SIDE)
  cvt.u32.u64 $1, origin;
  add.u32 $1, $1, offset;
  and.b32 $1, $1, 3;
  }')

// Sets scales<2 * side + half>, for the two units of each half of the step, and whether the warp has a `large' one.
m4_define(`READ_MX_SCALES', `{
  .reg .b32 selection, all, word<4>;
  FOR(`SIDE', 2, `
  ld.shared.v4.b32 REGS(word, 0, 4), [row_at + EVAL(SCALES_AT + SIDE * SIDE_PITCH)];
  MX_SKEW(selection)
  mad.lo.u32 selection, selection, 0x1111, own_bytes;
  FOR(`AT', 2, `
  prmt.b32 REG(scales, 2 * SIDE + AT), REG(word, AT), REG(word, AT + 1), selection;')')
  lop3.b32 all, scales0, scales1, scales2, 0xFE;
  lop3.b32 all, all, scales3, 0xFF00FF00, 0xA8;  // (a | b) & c
  setp.ne.u32 large, all, 0;
  vote.sync.any.pred large, large, ALL_LANES;
  }')

// Of SIDE, for UNIT and the next.
m4_define(`FIND_FACTORS', `IF(IS_NV, `
  ld.shared.v2.b32 {bytes0, bytes1}, [row_at + EVAL(SCALES_AT + SIDE * SIDE_PITCH + 4 * UNIT)];
  prmt.b32 bytes0, bytes0, bytes1, own_bytes;
  NV_FACTORS(REG(factor, SIDE), REG(factor, 2 + SIDE), bytes0)', `
  mad.lo.u32 bytes0, REG(scales, 2 * SIDE + UNIT / 2), 0x80, 0x3F003F00;  // two of MX_SMALL_FACTOR
  DOUBLE_HALVES(REG(factor, SIDE), REG(factor, 2 + SIDE), bytes0)')')

// EXPAND_WORD(whether the factors are MX_SCALEs): WORD of UNIT.
m4_define(`EXPAND_WORD', `FOR(`SIDE', 2, `
  EXPAND(weight, UNIT * 16 + 8 * SIDE + 4 * WORD, 1, REG(codes, UNIT % 2 * 4 + 2 * SIDE + WORD),
    REG(factor, UNIT % 2 * 2 + SIDE), $1, SIDE)')')

// MULTIPLY_UNIT(whether the factors are MX_SCALEs, tiles of slots, whether all is in registers)
m4_define(`MULTIPLY_UNIT', `FOR(`WORD', 2, `
  IF($3, `', `FETCH_OPERANDS($2, $1) EXPAND_WORD($1)')
  FOR(`TURN', 4, `IF(WORD == (ACROSS_WORDS || TURN > 1), `FOR(`TILE', $2, `
  DEF(`FIRST', UNIT * 16 + PAIR_OF_UNIT(2 * TURN)) DEF(`SECOND', UNIT * 16 + PAIR_OF_UNIT(2 * TURN + 1))
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, 4 * TILE, 4),
    {REG(weight, FIRST), REG(weight, FIRST + 8), REG(weight, SECOND), REG(weight, SECOND + 8)},
    REGS(operand, 32 * TILE + 8 * UNIT + 2 * TURN, 2), REGS(sum, 4 * TILE, 4);')')')')')

m4_define(`REFILL_EARLY', `{
  .reg .pred wanted;
  and.pred wanted, refills, IF(IS_NV, refills, !large);
  @!wanted bra.uni NOT_YET;
  bar.warp.sync ALL_LANES;
  COPY_STEP(fetch_position)
NOT_YET:
  }')

// MULTIPLY_UNITS(tiles of slots)
m4_define(`MULTIPLY_UNITS', `IF(IS_NV, `', `READ_MX_SCALES')
  FOR(`UNIT', 4, `IF(UNIT % 2, `', `FOR(`SIDE', 2, `FOR(`AT', 2, `
  ld.shared.v2.b32 REGS(codes, 4 * AT + 2 * SIDE, 2), [REG(codes_at, AT) + EVAL(SIDE * SIDE_PITCH + 32 * UNIT)];')
  FIND_FACTORS')')
  IF(UNIT == 3 && $1 > 1, `REFILL_EARLY')
  IF(SHARES_SUMS, `FOR(`WORD', 2, `FETCH_OPERANDS($1, 0) EXPAND_WORD(0)')', `ADD_UNIT($1)')')
  IF(SHARES_SUMS, `TAKE_SUMS FOR(`UNIT', 4, `ADD_UNIT($1)')')')

m4_define(`ADD_UNIT', `IF(UNIT, `', `COPY(before, 0, sum, 0, 4 * TILES)')
  MULTIPLY_UNIT(0, $1, SHARES_SUMS)')

// MULTIPLY_ANY_SCALES(tiles of slots): a loop keeps its code short. What follows a row's scales is no scale.
m4_define(`MULTIPLY_ANY_SCALES', `{
  .reg .pred is;
  .reg .b32 turn, own_k, at;
  m4_pushdef(`UNIT', 0)
  mov.b32 turn, 0;
NEXT_UNIT:
  .pragma "nounroll";
  and.b32 at, turn, 1;
  sub.u32 own_k, turn, at;
  mul.lo.u32 own_k, own_k, 64;
  mad.lo.u32 own_k, at, unit_gap, own_k;
  mad.lo.u32 own_k, t, lane_span, own_k;
  mad.lo.u32 at, k_slice, RESIDENT_SLICE_K, step_k;
  add.u32 at, at, own_k;
  setp.lt.u32 is, at, k;
  FOR(`SIDE', 2, `
  shr.u32 at, own_k, 1;
  add.u32 at, at, row_at;
  ld.shared.v2.b32 REGS(codes, 2 * SIDE, 2), [at + SIDE * SIDE_PITCH];
  MX_SKEW(REG(bytes, SIDE))
  shr.u32 at, own_k, BLOCK_SHIFT;
  add.u32 at, at, row_at;
  add.u32 at, at, REG(bytes, SIDE);
  @is ld.shared.u8 REG(bytes, SIDE), [at + EVAL(SCALES_AT + SIDE * SIDE_PITCH)];')
  MX_SCALES(factor0, factor1, bytes0, bytes1)
  MULTIPLY_UNIT(1, $1, 0)
  add.u32 turn, turn, 1;
  setp.lt.u32 is, turn, 4;
  selp.b32 at, 1, -3, is;
  TURN_UNITS(at)
  @is bra.uni NEXT_UNIT;
  m4_popdef(`UNIT')}')

m4_define(`MULTIPLY_AND_GO_ON', `MULTIPLY_UNITS($1)
  IF(IS_NV, `', `@large bra.uni LARGE_SCALES;')
  bra.uni IF($1 > 1, REFILLED, REFILL);')

// MULTIPLY(most tiles of slots): adds the step in `stage', which starts at `step_k', to the sums. The last of several tiles
// is left out unless `all_tiles'. Where it `refills', the stage then gets the step at `fetch_position' and `fetch_k'. With
// several tiles issue sets the pace, and that is asked for beside the last unit. With one it would come out of order.
// MXFP4 scales of 2 and more are rare, so all are first taken to be small: a test would hold up the start of every step.
m4_define(`MULTIPLY', `{
  .reg .pred large;
  .reg .b32 codes<8>, bytes<2>, scales<4>, factor<4>, weight<64>, before<16>, row_at, codes_at<2>;
  mad.lo.u32 row_at, stage, STAGE_BYTES, own_row;
  shr.u32 codes_at0, lane_span, 1;
  mad.lo.u32 codes_at0, t, codes_at0, row_at;
  shr.u32 codes_at1, unit_gap, 1;
  add.u32 codes_at1, codes_at1, codes_at0;
  IF($1 > 1, `@all_tiles bra.uni ALL_TILES;  // an mma that is predicated off still costs half its time
  MULTIPLY_AND_GO_ON(EVAL($1 - 1))
ALL_TILES:')
  MULTIPLY_AND_GO_ON($1)
  IF(IS_NV, `', `
LARGE_SCALES:
  COPY(sum, 0, before, 0, 4 * $1)
  MULTIPLY_ANY_SCALES($1)')
REFILL:
  IF(SHARES_SUMS, `GIVE_SUMS')
  bar.warp.sync ALL_LANES;
  REFILL_NOW
REFILLED:
  }')
m4_divert(0)m4_dnl
