m4_divert(-1)
// One warp's product of a group and a slice. Lane 4g + t holds 32 codes of each of the rows OWN_ROW + 8i in
// codes<4i>... and their scales in bytes<i>. It supplies the same 32 values of token g: any order of K will do that
// both sides share.
// The kernel defines OWN_ROW(row, g); FETCH_OPERAND(four registers, tile, word), which gives the values that meet that word
// of the codes; and TURN_OPERANDS(turn), after which FETCH_OPERAND gives for word 0 those of word `turn' + 1, modulo 4.
// sum<2 * (ROW_OCTETS * tile + i) + j> belongs to row OWN_ROW + 8i and token 8 * tile + 2t + j.

// MOVE_WORDS_DOWN(registers, rows of four words, registers in a word)
m4_define(`MOVE_WORDS_DOWN', `FOR(`ROW', $2, `FOR(`AT', 3 * $3, `
  mov.b32 REG($1, 4 * $3 * ROW + AT), REG($1, 4 * $3 * ROW + AT + $3);')')')

// MULTIPLY_WORDS(whether the factors are MX_SCALEs, words)
m4_define(`MULTIPLY_WORDS', `
  FOR(`WORD', $2, `
  FOR(`ROW', ROW_OCTETS, `
  EXPAND(weight, 4 * ROW, 1, REG(codes, 4 * ROW + WORD), REG(factor, IF(IS_NV, 2 * ROW + WORD / 2, ROW)), $1, ROW % 2)')
  FOR(`TILE', TOKEN_TILES, `
  FETCH_OPERAND(operand, TILE, WORD)
  FOR(`PART', ROW_OCTETS, `DEF(`PAIR', PART % (ROW_OCTETS / 2)) DEF(`HALF_WORD', PART / (ROW_OCTETS / 2))
  DEF(`FIRST', 8 * PAIR + 2 * HALF_WORD) DEF(`SUMS', 2 * ROW_OCTETS * TILE + 4 * PAIR)
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, SUMS, 4),
    {REG(weight, FIRST), REG(weight, FIRST + 4), REG(weight, FIRST + 1), REG(weight, FIRST + 5)},
    REGS(operand, 2 * HALF_WORD, 2), REGS(sum, SUMS, 4);')')')')

m4_define(`MULTIPLY', `{
  .reg .pred large;
  .reg .b32 peak, turn, factor<8>, weight<16>, operand<4>;
  IF(IS_NV, `
  FOR(`ROW', ROW_OCTETS, `
  NV_FACTORS(REG(factor, 2 * ROW), REG(factor, 2 * ROW + 1), REG(bytes, ROW))')', `
  // Scales above 2, which are rare, need a second multiplication. A loop keeps their code short.
  mov.b32 peak, bytes0;
  FOR(`ROW', ROW_OCTETS - 1, `
  max.u32 peak, peak, REG(bytes, ROW + 1);')
  setp.gt.u32 large, peak, MX_SMALL;
  vote.sync.any.pred large, large, ALL_LANES;
  @!large bra.uni SMALL_SCALES;
  FOR(`ROW', ROW_OCTETS / 2, `
  MX_SCALES(REG(factor, 2 * ROW), REG(factor, 2 * ROW + 1), REG(bytes, 2 * ROW), REG(bytes, 2 * ROW + 1))')
  mov.b32 turn, 0;
NEXT_WORD:
  .pragma "nounroll";
  MULTIPLY_WORDS(1, 1)
  MOVE_WORDS_DOWN(codes, ROW_OCTETS, 1)
  TURN_OPERANDS(turn)
  add.u32 turn, turn, 1;
  setp.lt.u32 large, turn, 4;
  @large bra.uni NEXT_WORD;
  bra.uni ADDED;
SMALL_SCALES:
  FOR(`ROW', ROW_OCTETS, `
  MX_SMALL_FACTOR(REG(factor, ROW), REG(bytes, ROW))')')
  MULTIPLY_WORDS(0, 4)
ADDED:
  }')
m4_divert(0)m4_dnl
