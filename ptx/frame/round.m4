m4_divert(-1)
// Quantises bf16 activations to MXFP4 and back in packed arithmetic, with no detour through the codes.
// Taking 64 times a value away from it, and adding that back, leaves it the two significant bits of E2M1. Small values
// go by way of 1.5 times the scale instead, since the grid gets no finer there. NaN stays, and infinity becomes NaN.

// ROUND_FMA(result, pair, pair or bits, pair or bits)
m4_define(`ROUND_FMA', `{
  .reg .b32 r_factor, r_addend;
  mov.b32 r_factor, $3;
  mov.b32 r_addend, $4;
  fma.rn.bf16x2 $1, $2, r_factor, r_addend;
  }')
m4_define(`ROUND_TIMES', `ROUND_FMA($1, $2, $3, 0x80008000)')

// ROUND_BOUND(min or max, result, pair, positive pair): compares magnitudes, and keeps the signs of the first.
m4_define(`ROUND_BOUND', `IF(SM >= 86, `$1.xorsign.abs.bf16x2 $2, $3, $4;', `{
  .reg .b32 r_magnitude;
  abs.bf16x2 r_magnitude, $3;
  $1.bf16x2 r_magnitude, r_magnitude, $4;
  lop3.b32 $2, r_magnitude, $3, 0x80008000, 0xF8;
  }')')

m4_define(`ROUND_LARGER', `max`'IF(SM >= 86, .xorsign.abs).bf16x2 $1, $2, $3;')

// ROUND_OWN_PEAK(result, block): a pair that holds the largest magnitude of the lane's part of the block.
m4_define(`ROUND_OWN_PEAK', `{
  .reg .b32 r_part<R_PAIRS>;
  FOR(`R_AT', R_PAIRS, `
  IF(SM >= 86, mov.b32, abs.bf16x2) REG(r_part, R_AT), REG(R_VALUES, R_PAIRS * ($2) + R_AT);')
  FOR(`R_AT', R_PAIRS - 1, `
  ROUND_LARGER(REG(r_part, R_AT), REG(r_part, 2 * R_AT % R_PAIRS), REG(r_part, (2 * R_AT + 1) % R_PAIRS))')
  mov.b32 $1, REG(r_part, R_PAIRS - 2);
  }')

// Sets R_PEAKS to the largest magnitudes of blocks 2 * R_TWO and the next.
m4_define(`ROUND_FIND_PEAKS', `
  ROUND_OWN_PEAK(r_size, 2 * R_TWO)
  IF(R_BLOCKS > 1, `ROUND_OWN_PEAK(r_other, 2 * R_TWO + 1)', `mov.b32 r_other, r_size;')
  prmt.b32 R_PEAKS, r_size, r_other, 0x5410;
  prmt.b32 r_other, r_size, r_other, 0x7632;
  ROUND_LARGER(R_PEAKS, R_PEAKS, r_other)
  FOR(`R_AT', 8 / R_PAIRS, `
  shfl.sync.bfly.b32 r_other, R_PEAKS, EVAL(R_APART << R_AT), 31, ALL_LANES;
  ROUND_LARGER(R_PEAKS, R_PEAKS, r_other)')
  and.b32 R_PEAKS, R_PEAKS, 0x7FFF7FFF;')

// ROUND_EACH(`sets r_other to a pair from R_PEAKS', `what to do with R_VALUE and r_own, the half of its block')
m4_define(`ROUND_EACH', `FOR(`R_TWO', CEIL_DIV(R_BLOCKS, 2), `{
  .reg .b16 r_half<2>;
  .reg .b32 r_own;
  $1
  mov.b32 {r_half0, r_half1}, r_other;
  FOR(`R_HALF', MIN(R_BLOCKS, 2), `
  mov.b32 r_own, {REG(r_half, R_HALF), REG(r_half, R_HALF)};
  FOR(`R_AT', R_PAIRS, `m4_define(`R_VALUE', REG(R_VALUES, R_PAIRS * (2 * R_TWO + R_HALF) + R_AT))
  $2')')
  }')')

// ROUND_RESIZE(add or sub): multiplies or divides the huge blocks and their peaks by 2^16.
m4_define(`ROUND_RESIZE', `ROUND_EACH(`
  and.b32 r_other, REG(r_huge, R_TWO), 0x80008000;
  shr.u32 r_other, r_other, 4;
  $1.u32 r_other, 0x3F803F80, r_other;
  ROUND_TIMES(R_PEAKS, R_PEAKS, r_other)', `ROUND_TIMES(R_VALUE, R_VALUE, r_own)')')

// ROUND_TO_MXFP4(value, blocks, pairs of each, the input's pair_carry, optionally a distance): value<>, in any order
// within a block, becomes code * scale. There is one block or an even number. Neighbouring lanes, or those that far
// apart, share a block of which each has 8 or 4 pairs. The whole warp takes part.
m4_define(`ROUND_TO_MXFP4', `m4_define(`R_VALUES', $1) DEF(`R_BLOCKS', $2) DEF(`R_PAIRS', $3) {
  DEF(`R_APART', m4_ifelse($5, `', 1, $5))
  m4_define(`R_PEAKS', `REG(r_peaks, R_TWO)')
  .reg .pred r_any_huge, r_within;
  .reg .b32 r_other, r_size, r_all, r_peaks<R_BLOCKS>, r_huge<R_BLOCKS>;
  // From 2^113 on the difference could overflow, so such a block is rounded at 2^-16 of its size.
  mov.b32 r_all, 0;
  FOR(`R_TWO', CEIL_DIV(R_BLOCKS, 2), `
  ROUND_FIND_PEAKS
  add.u32 REG(r_huge, R_TWO), R_PEAKS, 0x08000800;
  or.b32 r_all, r_all, REG(r_huge, R_TWO);')
  and.b32 r_all, r_all, 0x80008000;
  setp.ne.u32 r_any_huge, r_all, 0;
  vote.sync.any.pred r_any_huge, r_any_huge, ALL_LANES;
  @!r_any_huge bra.uni SHRUNK;
  ROUND_RESIZE(sub)
SHRUNK:
  // The peaks become 4 times the scales.
  mov.b32 r_other, 0x01000100;
  FOR(`R_TWO', CEIL_DIV(R_BLOCKS, 2), `
  add.u32 R_PEAKS, R_PEAKS, $4;
  and.b32 R_PEAKS, R_PEAKS, 0x7F807F80;
  max.bf16x2 R_PEAKS, R_PEAKS, r_other;')
  // Only the rule that adds nothing lets values reach 7 times the scale.
  setp.ne.u32 r_within, $4, 0;
  @r_within bra.uni SATURATED;
  ROUND_EACH(`ROUND_TIMES(r_other, R_PEAKS, 0x3FC03FC0)', `ROUND_BOUND(min.NaN, R_VALUE, R_VALUE, r_own)')
SATURATED:
  ROUND_EACH(`ROUND_TIMES(r_other, R_PEAKS, 0x3EC03EC0)', `
  ROUND_BOUND(max, r_size, R_VALUE, r_own)
  ROUND_FMA(R_VALUE, r_size, 0xC280C280, R_VALUE)
  ROUND_FMA(R_VALUE, r_size, 0x42804280, R_VALUE)')
  @!r_any_huge bra.uni ROUNDED;
  ROUND_RESIZE(add)
ROUNDED:
  }')
m4_divert(0)m4_dnl
