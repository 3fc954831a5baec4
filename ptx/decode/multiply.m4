m4_divert(-1)
// One warp's product of a group and a slice. Lane 4g + t reads chunk t (32 codes) of rows g, g + 8, g + 16 and g + 24,
// and the same 32 values of token g of each tile. Any order of K will do that both sides share.
// sum<8 * tile + 4 * half + i> is element i of the fragment of a token tile and one half of the group.

m4_define(`POINT_AT_OPERANDS', `
  .reg .b32 code_at, own_k, scale_at<4>, token_at<TOKEN_TILES>;
  {
  .reg .pred is_aiter;
  .reg .b32 g, t, chunk, row, word, byte, number, last_token;
  .reg .b64 address;
  DIVIDE(g, t, lane, 2)
  mad.lo.u32 chunk, slice, 4, t;
  shl.b32 own_k, chunk, 5;
  CODE_POSITION(code_at, g, chunk)
  setp.eq.u32 is_aiter, scale_form, SCALES_AITER;
  FOR(`AT', 4, `
  add.u32 row, g, EVAL(8 * AT);
  SCALE_ROW(address, row)
  cvt.u32.u64 byte, address;
  and.b32 byte, byte, 3;
  mad.lo.u32 byte, chunk, SCALE_WORDS, byte;
  mov.b32 word, 0;
  IF(IS_NV, `', `
  // An AITER word holds rows r and r + 16 of columns c and c + 4, and its 64 words lie here as two for each row.
  and.b32 number, t, 1;
  @is_aiter mad.lo.u32 row, number, 16, g;
  @is_aiter add.u32 row, row, EVAL(AT % 2 * 8);
  shr.u32 number, t, 1;
  @is_aiter lop3.b32 word, slice, ~1, number, 0xEA;
  and.b32 number, slice, 1;
  @is_aiter mad.lo.u32 byte, number, 2, EVAL(AT / 2);')
  SCALE_POSITION(REG(scale_at, AT), row, word)
  add.u32 REG(scale_at, AT), REG(scale_at, AT), byte;')
  // Absent tokens repeat the last one.
  sub.u32 last_token, tokens, 1;
  shl.b32 chunk, t, 2;
  FOR(`TILE', TOKEN_TILES, `
  add.u32 number, g, EVAL(8 * TILE);
  min.u32 number, number, last_token;
  CHUNK_POSITION(REG(token_at, TILE), slice, number, chunk)')
  }')

// MULTIPLY_WORDS(whether the factors are MX_SCALEs)
m4_define(`MULTIPLY_WORDS', `
  FOR(`WORD', 4, `
  FOR(`ROW', 4, `
  EXPAND(weight, 4 * ROW, REG(codes, 4 * ROW + WORD), REG(factor, IF(IS_NV, 2 * ROW + WORD / 2, ROW)), $1)')
  FOR(`TILE', TOKEN_TILES, `
  add.u32 at, read_stage, REG(token_at, TILE);
  xor.b32 at, at, EVAL(16 * WORD);
  ld.shared.v4.b32 REGS(operand, 0, 4), [at];
  FOR(`PART', 4, `DEF(`FIRST', PART % 2 * 8 + PART / 2 * 2)
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, 8 * TILE + PART % 2 * 4, 4),
    {REG(weight, FIRST), REG(weight, FIRST + 4), REG(weight, FIRST + 1), REG(weight, FIRST + 5)},
    REGS(operand, PART / 2 * 2, 2), REGS(sum, 8 * TILE + PART % 2 * 4, 4);')')')')

m4_define(`MULTIPLY', `{
  .reg .pred idle, within_k, large;
  .reg .b32 at, peak, bytes<4>, factor<8>, codes<16>, weight<16>, operand<4>;
  mul.lo.u32 at, slice, SLICE_K;
  setp.le.s32 idle, k_left, at;
  @idle bra.uni MULTIPLIED;
  // Padding may hold NaN scales.
  setp.gt.s32 within_k, k_left, own_k;
  FOR(`ROW', 4, `
  add.u32 at, read_stage, REG(scale_at, ROW);
  mov.b32 REG(bytes, ROW), 0;
  @within_k ld.shared.IF(IS_NV, u16, u8) REG(bytes, ROW), [at];')
  add.u32 at, read_stage, code_at;
  FOR(`ROW', 4, `
  ld.shared.v4.b32 REGS(codes, 4 * ROW, 4), [at + EVAL(1024 * ROW)];')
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
  bra.uni MULTIPLIED;
SMALL_SCALES:
  FOR(`ROW', 4, `
  MX_SMALL_FACTOR(REG(factor, ROW), REG(bytes, ROW))')')
  MULTIPLY_WORDS(0)
MULTIPLIED:
  }')
m4_divert(0)m4_dnl
