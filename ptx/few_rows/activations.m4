m4_divert(-1)
// A lane's activations: whole blocks, so that it rounds or expands them alone. raw<16 * tile>... takes 32 values of
// 16 bits, or four words of codes and then their scales. ready<16 * tile>... takes the operands, in the order of
// SPREAD. Absent tokens, rows that are out of range and what lies past K are zeros. Only the bf16 kernels take FP4 or
// quantise.

m4_define(`CLEAR_ACTIVATIONS', `CLEAR(raw, 0, 16 * TOKEN_TILES)')

m4_define(`POINT_AT_ACTIVATIONS', `
  .reg .pred is_fp4, has_row<TOKEN_TILES>;
  .reg .b32 conversion, a_step, raw<EVAL(16 * TOKEN_TILES)>;
  .reg .b64 a_from<TOKEN_TILES>, a_scale_from<TOKEN_TILES>;
  {
  .reg .b32 chunk_bytes, block, row<TOKEN_TILES>;
  ARGUMENT(conversion, ARG_CONVERSION)
  setp.eq.u32 is_fp4, conversion, INPUT_FP4;
  selp.b32 chunk_bytes, 16, 64, is_fp4;
  mul.lo.u32 a_step, chunk_bytes, 4;
  shl.b32 a_step, a_step, slice_shift;
  FOR(`TILE', TOKEN_TILES, `
  add.u32 REG(row, TILE), g, EVAL(8 * TILE);
  setp.lt.u32 REG(has_row, TILE), REG(row, TILE), tokens;
  add.u32 REG(row, TILE), REG(row, TILE), first_row;
  GATHER(REG(row, TILE), REG(has_row, TILE), .param, arguments + ARG_INPUT)
  INPUT_ROW(REG(a_from, TILE), .param, arguments + ARG_INPUT, entry, REG(row, TILE))
  mad.wide.u32 REG(a_from, TILE), chunk, chunk_bytes, REG(a_from, TILE);
  mov.b64 REG(a_scale_from, TILE), 0;')
  IF(IS_BF16, `
  @!is_fp4 bra.uni POINTED;
  shl.b32 block, chunk, 5 - BLOCK_SHIFT;
  FOR(`TILE', TOKEN_TILES, `
  VIEW_ROW(REG(a_scale_from, TILE), .param, arguments + ARG_INPUT + INPUT_A, entry, REG(row, TILE), SCALES, block)')
POINTED:')
  CLEAR_ACTIVATIONS
  }')

m4_define(`ADVANCE_ACTIVATIONS', `FOR(`TILE', TOKEN_TILES, `
  mad.wide.u32 REG(a_from, TILE), a_step, 1, REG(a_from, TILE);')')

m4_define(`READ_ACTIVATIONS', `{
  .reg .pred wanted<TOKEN_TILES>;
  .reg .b32 a_scale_step;
  FOR(`TILE', TOKEN_TILES, `
  and.pred REG(wanted, TILE), within_k, REG(has_row, TILE);
  @REG(wanted, TILE) ld.global.v4.b32 REGS(raw, 16 * TILE, 4), [REG(a_from, TILE)];')
  IF(IS_BF16, `
  @!is_fp4 bra.uni SIXTEEN_BITS;
  ARGUMENT(a_scale_step, ARG_A_SCALE_STEP)
  FOR(`TILE', TOKEN_TILES, `
  @REG(wanted, TILE) ld.global.IF(IS_NV, u16, u8) REG(raw, 16 * TILE + 4), [REG(a_scale_from, TILE)];
  mad.wide.u32 REG(a_scale_from, TILE), a_scale_step, 1, REG(a_scale_from, TILE);')
  bra.uni READ;
SIXTEEN_BITS:')
  FOR(`TILE', TOKEN_TILES, `FOR(`WORD', 3, `
  @REG(wanted, TILE) ld.global.v4.b32 REGS(raw, 16 * TILE + 4 * WORD + 4, 4),
    [REG(a_from, TILE) + EVAL(16 * WORD + 16)];')')
READ:
  }')

m4_define(`PREPARE_ACTIVATIONS', `{
  .reg .pred plain;
  .reg .b32 carry, factor<2>;
  IF(IS_BF16, `
  setp.eq.u32 plain, conversion, INPUT_PLAIN;
  @plain bra.uni IN_ORDER;
  IF(!IS_NV, `@!is_fp4 bra.uni ROUND;')
  FOR(`TILE', TOKEN_TILES, `m4_define(`BYTES', REG(raw, 16 * TILE + 4))
  IF(IS_NV, `NV_FACTORS(factor0, factor1, BYTES)', `MX_SCALES(factor0, factor1, BYTES, BYTES)')
  FOR(`WORD', 4, `
  EXPAND(ready, 16 * TILE + 4 * WORD, 1, REG(raw, 16 * TILE + WORD), REG(factor, WORD / 2), !IS_NV, WORD % 2)')')
  bra.uni PREPARED;
  IF(!IS_NV, `
ROUND:
  ARGUMENT(carry, ARG_INPUT + INPUT_PAIR_CARRY)
  ROUND_TO_MXFP4(raw, TOKEN_TILES, 16, carry)')
IN_ORDER:')
  FOR(`WORD', 4 * TOKEN_TILES, `REORDER(ready, 4 * WORD, raw, 4 * WORD)')
PREPARED:
  }')
m4_divert(0)m4_dnl
