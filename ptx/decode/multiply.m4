m4_divert(-1)
// One warp's product of a group and a slice. Lane 4g + t holds 32 codes of each of the rows OWN_ROW + 8i in
// codes<4i>... and their scales in bytes<i>. It supplies the same 32 values of token g: any order of K will do that
// both sides share.
// The kernel defines OWN_ROW(row, g), and FETCH_OPERAND, which fills operand<4> with the values of tile TILE that meet
// word WORD of the codes.
// sum<8 * tile + 2 * i + j> belongs to row OWN_ROW + 8i and token 8 * tile + 2t + j.

// MULTIPLY_WORDS(whether the factors are MX_SCALEs)
m4_define(`MULTIPLY_WORDS', `
  FOR(`WORD', 4, `
  FOR(`ROW', 4, `
  EXPAND(weight, 4 * ROW, REG(codes, 4 * ROW + WORD), REG(factor, IF(IS_NV, 2 * ROW + WORD / 2, ROW)), $1)')
  FOR(`TILE', TOKEN_TILES, `
  FETCH_OPERAND
  FOR(`PART', 4, `DEF(`FIRST', PART % 2 * 8 + PART / 2 * 2)
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, 8 * TILE + PART % 2 * 4, 4),
    {REG(weight, FIRST), REG(weight, FIRST + 4), REG(weight, FIRST + 1), REG(weight, FIRST + 5)},
    REGS(operand, PART / 2 * 2, 2), REGS(sum, 8 * TILE + PART % 2 * 4, 4);')')')')

m4_define(`MULTIPLY', `{
  .reg .pred large;
  .reg .b32 peak, factor<8>, weight<16>, operand<4>;
  IF(IS_NV, `
  FOR(`ROW', 4, `
  NV_FACTORS(REG(factor, 2 * ROW), REG(factor, 2 * ROW + 1), REG(bytes, ROW))')', `
  // Scales above 2, which are rare, need a second multiplication.
  max.u32 peak, bytes0, bytes1;
  max.u32 peak, peak, bytes2;
  max.u32 peak, peak, bytes3;
  setp.gt.u32 large, peak, MX_SMALL;
  vote.sync.any.pred large, large, ALL_LANES;
  @!large bra.uni SMALL_SCALES;
  FOR(`ROW', 4, `MX_SCALE(REG(factor, ROW), REG(bytes, ROW))')
  MULTIPLY_WORDS(1)
  bra.uni ADDED;
SMALL_SCALES:
  FOR(`ROW', 4, `
  MX_SMALL_FACTOR(REG(factor, ROW), REG(bytes, ROW))')')
  MULTIPLY_WORDS(0)
ADDED:
  }')
m4_divert(0)m4_dnl
