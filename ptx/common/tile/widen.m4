m4_divert(-1)
// Exact expansion of FP4 codes to 16-bit floats, in the order that they are stored.

// SCALE_VALUE(result, byte, is MXFP4): a scale as a float32, NaN included.
m4_define(`SCALE_VALUE', `{
  .reg .b32 value_bits, value_power;
  .reg .b16 value_half;
  .reg .pred value_nan;
  // E4M3 moved under the sign of an f16 is 256 times too small, subnormals too.
  and.b32 value_bits, $2, 0x7f;
  setp.eq.u32 value_nan, value_bits, 0x7f;
  shl.b32 value_bits, value_bits, 7;
  cvt.u16.u32 value_half, value_bits;
  cvt.f32.f16 $1, value_half;
  mul.rn.f32 $1, $1, 0f43800000;
  shl.b32 value_power, $2, 23;
  max.u32 value_power, value_power, 0x00400000;
  @$3 mov.b32 $1, value_power;
  @$3 setp.eq.u32 value_nan, $2, 0xff;
  @value_nan mov.b32 $1, 0x7fffffff;
  }')

// WIDEN_f16 and WIDEN_bf16(four results, word of eight codes, MULTIPLIER_PAIR of their scale) give the values divided
// by SHORTFALL_f16 or SHORTFALL_bf16. Only NVFP4 fits f16.
m4_define(`SHORTFALL_bf16', `0f3F800000')
m4_define(`SHORTFALL_f16', IF(SM >= 100, `0f3F800000', `0f43000000'))

// MULTIPLIER_PAIR(type, result, scale as a float32)
m4_define(`MULTIPLIER_PAIR', `{
  .reg .f32 pair_value;
  mul.rn.f32 pair_value, $3, SHORTFALL_$1;
  cvt.rn.$1x2.f32 $2, pair_value, pair_value;
  }')

// Blackwell converts natively. Elsewhere a code with its sign at bit 15 and the rest at bits 11-9 is an f16 that is
// 2^14 too small; the multiplier makes up 2^7 of that, which keeps every NVFP4 value exact and finite.
m4_define(`WIDEN_f16', `{
  IF(SM >= 100, `
  .reg .b8 widen_byte<4>;
  mov.b32 REGS(widen_byte, 0, 4), $5;
  FOR(`PAIR', 4, `
  cvt.rn.f16x2.e2m1x2 PICK(PAIR, $1, $2, $3, $4), widen_byte`'PAIR;')', `
  .reg .b32 widen_even, widen_odd, widen_sign;
  shl.b32 widen_sign, $5, 4;
  shl.b32 widen_even, $5, 1;
  lop3.b32 widen_even, widen_sign, widen_even, 0x80808080, 0xe4;
  shr.u32 widen_odd, $5, 3;
  lop3.b32 widen_odd, $5, widen_odd, 0x80808080, 0xe4;
  FOR(`PAIR', 4, `
  prmt.b32 widen_sign, widen_even, widen_odd, EVAL(0x4000 + 0x1010 * PAIR);
  and.b32 PICK(PAIR, $1, $2, $3, $4), widen_sign, 0x8e008e00;')')
  FOR(`PAIR', 4, `
  mul.rn.f16x2 PICK(PAIR, $1, $2, $3, $4), PICK(PAIR, $1, $2, $3, $4), $6;')
  }')

// A code with its sign at bit 15 and the rest at bits 8-6 is a bf16 that is 2^126 too small. That is made up first and
// apart, as a scale may have any exponent. prmt zeroes a byte by spreading a clear sign bit.
m4_define(`WIDEN_bf16', `{
  .reg .b32 widen_even, widen_odd, widen_pair, widen_excess, widen_zero;
  mov.b32 widen_excess, 0x7e807e80;
  mov.b32 widen_zero, 0x80008000;
  and.b32 widen_even, $5, 0x0f0f0f0f;
  shr.u32 widen_odd, $5, 4;
  and.b32 widen_odd, widen_odd, 0x0f0f0f0f;
  FOR(`PAIR', 4, `
  prmt.b32 widen_pair, widen_even, widen_odd, EVAL(0x8480 + 0x0101 * PAIR);
  mul.lo.u32 widen_pair, widen_pair, 0x1040;
  and.b32 widen_pair, widen_pair, 0x81c081c0;
  fma.rn.bf16x2 widen_pair, widen_pair, widen_excess, widen_zero;
  fma.rn.bf16x2 PICK(PAIR, $1, $2, $3, $4), widen_pair, $6, widen_zero;')
  }')

// PICK(index, first, second, ...)
m4_define(`PICK', `m4_ifelse($1, 0, `$2', `PICK(m4_decr($1), m4_shift(m4_shift($@)))')')
m4_divert(0)m4_dnl
