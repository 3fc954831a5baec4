m4_divert(-1)
// Quantises bf16 activations to MXFP4 and back in packed arithmetic, with no detour through the codes.
// Adding 96 times the binade of a value, or of the scale if that is more, leaves the value the precision of E2M1.

// Past this scale byte that sum could overflow, so the block is rounded at 2^-16 of its size.
m4_define(`LARGEST_PLAIN_BYTE', 240)

// BLOCK_PEAK(peak, first): the largest magnitude in 16 pairs from raw<first>, or NaN, as f32.
m4_define(`BLOCK_PEAK', `{
  .reg .b32 half_peak<2>, magnitude;
  FOR(`AT', 16, `IF(SM >= 86, `
  IF(AT < 2, `mov.b32 REG(half_peak, AT), REG(raw, ($2) + AT);',
  `max.NaN.xorsign.abs.bf16x2 REG(half_peak, AT % 2), REG(half_peak, AT % 2), REG(raw, ($2) + AT);')', `
  abs.bf16x2 IF(AT < 2, `REG(half_peak, AT)', `magnitude'), REG(raw, ($2) + AT);
  IF(AT >= 2, `max.NaN.bf16x2 REG(half_peak, AT % 2), REG(half_peak, AT % 2), magnitude;')')')
  max.NaN`'IF(SM >= 86, .xorsign.abs).bf16x2 $1, half_peak0, half_peak1;
  shl.b32 magnitude, $1, 16;
  abs.f32 magnitude, magnitude;
  and.b32 $1, $1, 0x7FFF0000;
  max.NaN.f32 $1, $1, magnitude;
  }')

// RESIZE_HUGE(bf16 pair): multiplies the huge blocks by it.
m4_define(`RESIZE_HUGE', `FOR(`BLOCK', BLOCKS, `
  selp.b32 other, $1, 0x3F803F80, REG(huge, BLOCK);
  FOR(`AT', 16, `TIMES(REG(raw, 16 * BLOCK + AT), REG(raw, 16 * BLOCK + AT), other)')')')

// ROUND_TO_MXFP4(blocks): each block raw<16 * i>... becomes code * scale. It reads `carry', and the whole warp takes
// part.
m4_define(`ROUND_TO_MXFP4', `DEF(`BLOCKS', $1) {
  .reg .pred usable, any_huge, huge<BLOCKS>;
  .reg .b32 peak, other, inverse, scale, bound, binade, byte<BLOCKS>;
  FOR(`BLOCK', BLOCKS, `
  BLOCK_PEAK(peak, 16 * BLOCK)
  QUANTIZE_MX_SCALE(REG(byte, BLOCK), inverse, usable, peak, carry)
  setp.gt.and.u32 REG(huge, BLOCK), REG(byte, BLOCK), LARGEST_PLAIN_BYTE, usable;
  IF(BLOCK, `or.pred any_huge, any_huge, REG(huge, BLOCK);', `mov.pred any_huge, huge0;')')
  vote.sync.any.pred any_huge, any_huge, ALL_LANES;
  @!any_huge bra.uni SHRUNK;
  FOR(`BLOCK', BLOCKS, `
  @REG(huge, BLOCK) sub.u32 REG(byte, BLOCK), REG(byte, BLOCK), 16;')
  RESIZE_HUGE(0x37803780)
SHRUNK:
  FOR(`BLOCK', BLOCKS, `
  MX_SCALE(scale, REG(byte, BLOCK))
  TIMES(bound, scale, 0x40C040C0)
  FOR(`AT', 16, `
  IF(SM >= 86, `min.NaN.xorsign.abs.bf16x2 other, REG(raw, 16 * BLOCK + AT), bound;', `neg.bf16x2 other, bound;
  max.NaN.bf16x2 other, other, REG(raw, 16 * BLOCK + AT);
  min.NaN.bf16x2 other, other, bound;')
  and.b32 binade, other, 0x7F807F80;
  max.bf16x2 binade, binade, scale;
  TIMES_PLUS(other, binade, 0x42C042C0, other)
  TIMES_PLUS(REG(raw, 16 * BLOCK + AT), binade, 0xC2C0C2C0, other)')')
  @!any_huge bra.uni ROUNDED;
  RESIZE_HUGE(0x47804780)
ROUNDED:
  }')
m4_divert(0)m4_dnl
