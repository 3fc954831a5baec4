m4_divert(-1)
// A row of activations becomes E4M3 values, under the least power of two that leaves none above 448.

// GREATER_SIZES(pair, pair): but for the signs. As bf16, the sizes of f16 keep their order, and only NaN becomes NaN.
m4_define(`GREATER_SIZES', `max.NaN.xorsign.abs.bf16x2 $1, $1, $2;')

// PEAK_OF_WARP(such a pair, and then the 16 bits of the largest size in the warp)
m4_define(`PEAK_OF_WARP', `{
  .reg .b32 peak_low;
  and.b32 peak_low, $1, 0x7FFF;
  bfe.u32 $1, $1, 16, 15;
  max.u32 $1, $1, peak_low;
  redux.sync.max.u32 $1, $1, ALL_LANES;
  }')

// From the float32 bits of `peak' to `scale' and its `inverse'. 448 is 1.75 * 2^8, and a larger fraction carries into
// the exponent.
m4_define(`SCALE_OF_PEAK', `
  min.u32 scale, peak, 0x7F800000;
  add.u32 scale, scale, 0x001FFFFF;
  and.b32 scale, scale, 0x7F800000;
  max.u32 scale, scale, 9 << 23;
  sub.u32 scale, scale, 8 << 23;
  sub.u32 inverse, 0x7F000000, scale;
  setp.ge.u32 is, peak, 0x7F800000;
  @is mov.b32 scale, 0x7FFFFFFF;')

// ROUND_FOUR(word, pairs, the first of two, whether they are f16). A product that bf16 cannot hold rounds to zero.
m4_define(`ROUND_FOUR', `{
  .reg .b16 four_half<4>;
  .reg .b32 four_value<2>, four_pair;
  FOR(`FOUR_AT', 2, `IF($4, `
  mov.b32 {four_half2, four_half3}, REG($2, $3 + FOUR_AT);
  FOR(`FOUR_E', 2, `
  cvt.f32.f16 REG(four_value, FOUR_E), REG(four_half, 2 + FOUR_E);
  mul.rn.f32 REG(four_value, FOUR_E), REG(four_value, FOUR_E), inverse;')', `
  prmt.b32 four_pair, inverse, 0, 0x3232;
  mul.rn.bf16x2 four_pair, four_pair, REG($2, $3 + FOUR_AT);
  shl.b32 four_value0, four_pair, 16;
  and.b32 four_value1, four_pair, 0xFFFF0000;')
  cvt.rn.satfinite.e4m3x2.f32 REG(four_half, FOUR_AT), four_value1, four_value0;')
  mov.b32 $1, {four_half0, four_half1};
  }')
m4_divert(0)m4_dnl
