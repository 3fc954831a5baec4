m4_divert(-1)
// A lane's activations: whole blocks, so that it quantises or expands them alone. raw<16 * tile>... takes 32 values of
// 16 bits, or four words of codes and then their scales. ready<16 * tile>... takes the operands, in the order of
// SPREAD. Absent tokens, rows that are out of range and what lies past K are zeros. Only the bf16 kernels take FP4 or
// quantise.

m4_define(`CLEAR_ACTIVATIONS', `FOR(`AT', 16 * TOKEN_TILES, `
  mov.b32 REG(raw, AT), 0;')')

m4_define(`POINT_AT_ACTIVATIONS', `
  .reg .pred is_fp4, has_row<TOKEN_TILES>;
  .reg .b32 input, a_step, raw<EVAL(16 * TOKEN_TILES)>;
  .reg .b64 a_from<TOKEN_TILES>, a_scale_from<TOKEN_TILES>;
  {
  .reg .pred gathers;
  .reg .b32 number, stride, a_rows, layout, row<TOKEN_TILES>;
  .reg .b64 base, wide, wide_entry, row_index, pitch;
  ARGUMENT(input, ARG_INPUT)
  setp.eq.u32 is_fp4, input, INPUT_FP4;
  WIDE_ARGUMENT(base, ARG_A)
  WIDE_ARGUMENT(wide, ARG_A_BATCH_STRIDE)
  cvt.u64.u32 wide_entry, entry;
  mad.lo.u64 base, wide_entry, wide, base;
  selp.b32 number, 16, 64, is_fp4;
  mad.wide.u32 base, chunk, number, base;
  mul.lo.u32 a_step, number, 4;
  shl.b32 a_step, a_step, slice_shift;
  WIDE_ARGUMENT(row_index, ARG_ROW_INDEX)
  ARGUMENT(a_rows, ARG_A_ROWS)
  ARGUMENT(stride, ARG_A_STRIDE)
  FOR(`TILE', TOKEN_TILES, `
  add.u32 number, g, EVAL(8 * TILE);
  setp.lt.u32 REG(has_row, TILE), number, tokens;
  add.u32 REG(row, TILE), first_row, number;
  setp.ne.and.u64 gathers, row_index, 0, REG(has_row, TILE);
  mad.wide.u32 wide, REG(row, TILE), 4, row_index;
  @gathers ld.global.u32 REG(row, TILE), [wide];')
  FOR(`TILE', TOKEN_TILES, `
  setp.lt.and.u32 REG(has_row, TILE), REG(row, TILE), a_rows, REG(has_row, TILE);
  mad.wide.u32 REG(a_from, TILE), REG(row, TILE), stride, base;
  mov.b64 REG(a_scale_from, TILE), 0;')
  IF(IS_BF16, `
  @!is_fp4 bra.uni POINTED;
  WIDE_ARGUMENT(base, ARG_A_SCALES)
  WIDE_ARGUMENT(wide, ARG_A_SCALE_BATCH_STRIDE)
  mad.lo.u64 base, wide_entry, wide, base;
  ARGUMENT(layout, ARG_A_SCALE_LAYOUT)
  WIDE_ARGUMENT(pitch, ARG_A_SCALE_PITCH)
  shl.b32 number, chunk, 5 - BLOCK_SHIFT;
  LAYOUT_ADD_SCALE_COLUMN(base, number, layout)
  FOR(`TILE', TOKEN_TILES, `
  LAYOUT_SCALE_ROW(wide, REG(row, TILE), layout, pitch)
  add.u64 REG(a_scale_from, TILE), base, wide;')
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

// EXPAND_BLOCKS(first of ready, codes, first of them, words, scale bytes)
m4_define(`EXPAND_BLOCKS', `{
  .reg .b32 block_factor<2>;
  IF(IS_NV, `NV_FACTORS(block_factor0, block_factor1, $5)', `MX_SCALE(block_factor0, $5)')
  FOR(`WORD', $4, `
  EXPAND(ready, ($1) + 4 * WORD, REG($2, ($3) + WORD), REG(block_factor, IF(IS_NV, WORD / 2, 0)), !IS_NV)')
  }')

// Any rule, from either type. To keep the code short, the blocks rotate through one place in `ready'.
m4_define(`QUANTIZE_BLOCKS', `DEF(`PAIRS', 1 << (BLOCK_SHIFT - 1)) {
  .reg .pred is_bf16, usable, again;
  .reg .b32 left, value<EVAL(2 * PAIRS)>, word<4>, peak, byte, scale, divisor<3>, inverse;
  ARGUMENT(left, ARG_A_TYPE)
  setp.eq.u32 is_bf16, left, TYPE_BF16;
  FOR(`AT', 16 * TOKEN_TILES, `
  mov.b32 REG(ready, AT), REG(raw, AT);')
  mov.b32 left, EVAL(16 * TOKEN_TILES / PAIRS);
NEXT_BLOCK:
  .pragma "nounroll";
  FOR(`AT', PAIRS, `
  QUANTIZE_WIDEN(REG(value, 2 * AT), REG(value, 2 * AT + 1), REG(ready, AT), is_bf16)')
  FOR(`AT', 16 * TOKEN_TILES - PAIRS, `
  mov.b32 REG(ready, AT), REG(ready, AT + PAIRS);')
  mov.b32 peak, 0;
  QUANTIZE_PEAK(peak, value, 0, 2 * PAIRS)
  // Zeros stay zeros under any scale, and a peak of 0 would send the division down its slow path.
  IF(IS_NV, `setp.eq.u32 usable, peak, 0;
  @usable abs.f32 peak, a_global;
  QUANTIZE_NV_SCALE(byte, scale, divisor, usable, peak, a_global)
  FOR(`AT', 2, `QUANTIZE_NV_CODES(REG(word, AT), value, 8 * AT, divisor, usable)')', `
  QUANTIZE_MX_SCALE(byte, inverse, usable, peak, carry)
  FOR(`AT', 4, `QUANTIZE_MX_CODES(REG(word, AT), value, 8 * AT, inverse, usable)')')
  EXPAND_BLOCKS(16 * TOKEN_TILES - PAIRS, word, 0, PAIRS / 4, byte)
  sub.u32 left, left, 1;
  setp.ne.u32 again, left, 0;
  @again bra.uni NEXT_BLOCK;
  }')

m4_define(`PREPARE_ACTIVATIONS', `{
  .reg .pred chosen;
  .reg .b32 rule, carry;
  IF(IS_BF16, `
  setp.eq.u32 chosen, input, INPUT_PLAIN;
  @chosen bra.uni IN_ORDER;
  IF(IS_NV, `', `
  ARGUMENT(rule, ARG_RULE)
  QUANTIZE_MX_CARRY(carry, rule)
  setp.eq.u32 chosen, input, INPUT_QUANTIZE_FAST;
  @chosen bra.uni ROUND;')
  @is_fp4 bra.uni FROM_CODES;
  QUANTIZE_BLOCKS
  bra.uni PREPARED;
FROM_CODES:
  FOR(`TILE', TOKEN_TILES, `EXPAND_BLOCKS(16 * TILE, raw, 16 * TILE, 4, REG(raw, 16 * TILE + 4))')
  bra.uni PREPARED;
  IF(IS_NV, `', `
ROUND:
  ROUND_CARRY(carry, rule)
  ROUND_TO_MXFP4(raw, TOKEN_TILES, 16, carry)')
IN_ORDER:')
  FOR(`WORD', 4 * TOKEN_TILES, `REORDER(ready, 4 * WORD, raw, 4 * WORD)')
PREPARED:
  }')
m4_divert(0)m4_dnl
