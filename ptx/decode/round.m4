m4_divert(-1)
// Quantises bf16 activations to MXFP4 and back in packed arithmetic, with no detour through the codes.

// ROUND_TO_MXFP4(first, count, `share peak with the other lanes of the block'): the pairs raw<first>... become
// code * scale. It reads `carry', and the whole warp takes part.
// Adding 96 times the binade of a value, or of the scale if that is more, leaves the value the precision of E2M1.
// A block in which that sum could overflow is rounded at a smaller size.
m4_define(`ROUND_TO_MXFP4', `{
  .reg .pred usable, huge, any_huge;
  .reg .b32 peak, other, byte, inverse, scale, bound, binade;
  IF(SM >= 86, `
  mov.b32 peak, REG(raw, $1);
  mov.b32 other, REG(raw, $1 + 1);
  FOR(`AT', $2 - 2, `
  max.NaN.xorsign.abs.bf16x2 IF(AT % 2, `other, other', `peak, peak'), REG(raw, $1 + 2 + AT);')
  max.NaN.xorsign.abs.bf16x2 peak, peak, other;', `
  abs.bf16x2 peak, REG(raw, $1);
  FOR(`AT', $2 - 1, `
  abs.bf16x2 other, REG(raw, $1 + 1 + AT);
  max.NaN.bf16x2 peak, peak, other;')')
  shl.b32 other, peak, 16;
  and.b32 peak, peak, 0x7FFF0000;
  abs.f32 other, other;
  max.NaN.f32 peak, peak, other;
  $3
  QUANTIZE_MX_SCALE(byte, inverse, usable, peak, carry)
  setp.gt.and.u32 huge, byte, 240, usable;
  vote.sync.any.pred any_huge, huge, ALL_LANES;
  @!any_huge bra.uni SHRUNK;
  @huge sub.u32 byte, byte, 16;
  selp.b32 other, 0x37803780, 0x3F803F80, huge;
  FOR(`AT', $2, `TIMES(REG(raw, $1 + AT), REG(raw, $1 + AT), other)')
SHRUNK:
  MX_SCALE(scale, byte)
  TIMES(bound, scale, 0x40C040C0)
  FOR(`AT', $2, `
  IF(SM >= 86, `min.NaN.xorsign.abs.bf16x2 other, REG(raw, $1 + AT), bound;', `neg.bf16x2 other, bound;
  max.NaN.bf16x2 other, other, REG(raw, $1 + AT);
  min.NaN.bf16x2 other, other, bound;')
  and.b32 binade, other, 0x7F807F80;
  max.bf16x2 binade, binade, scale;
  TIMES_PLUS(other, binade, 0x42C042C0, other)
  TIMES_PLUS(REG(raw, $1 + AT), binade, 0xC2C0C2C0, other)')
  @!any_huge bra.uni ROUNDED;
  selp.b32 other, 0x47804780, 0x3F803F80, huge;
  FOR(`AT', $2, `TIMES(REG(raw, $1 + AT), REG(raw, $1 + AT), other)')
ROUNDED:
  }')
m4_divert(0)m4_dnl
