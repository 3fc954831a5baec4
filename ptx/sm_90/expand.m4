m4_divert(-1)
// FP4 codes and scale bytes to 16-bit floats, exactly. The first argument is a MODE_ number, known when assembling.
//
// A code's three low bits, placed across the boundary of exponent and fraction, already are its value times 2^-14 in
// f16, or times 2^-126 in bf16. One multiplication then applies the scale. NVFP4 values come out times 2^-7, which
// keeps the largest scale finite; MXFP4 values come out as they are, at the price of a second multiplication.

// EXPAND_SCALES(mode, factor, factor2, byte, byte2): two scale bytes to factors, each in both halves of its register.
m4_define(`EXPAND_SCALES', `{
  .reg .b32 e_pair, e_wide<2>;
  .reg .b16 e_bytes, e_half<2>, e_unused;
  IF($1 == MODE_MX_BF16, `
  // Byte 0 is the subnormal 2^-127. Byte 255 gives infinity, and infinity times 0 the NaN that it means.
  mad.lo.u32 e_pair, $5, 0x10000, $4;
  shl.b32 e_pair, e_pair, 7;
  mov.b32 e_wide0, 0x00400040;
  max.bf16x2 e_pair, e_pair, e_wide0;
  mov.b32 e_wide1, 0;
  fma.rn.bf16x2 e_pair, e_pair, e_wide1, e_pair;
  mov.b32 {e_half0, e_half1}, e_pair;', `
  mad.lo.u32 e_pair, $5, 0x100, $4;
  cvt.u16.u32 e_bytes, e_pair;
  cvt.rn.f16x2.e4m3x2 e_pair, e_bytes;
  IF($1 == MODE_NV_F16, `
  mov.b32 e_wide0, 0x58005800;  // 2^7
  mul.rn.f16x2 e_pair, e_pair, e_wide0;
  mov.b32 {e_half0, e_half1}, e_pair;', `
  mov.b32 {e_half0, e_half1}, e_pair;
  FOR(`E', 2, `
  cvt.f32.f16 REG(e_wide, E), REG(e_half, E);
  mul.rn.f32 REG(e_wide, E), REG(e_wide, E), 0f7B000000;  // 2^119
  mov.b32 {e_unused, REG(e_half, E)}, REG(e_wide, E);')')')
  mov.b32 $2, {e_half0, e_half0};
  mov.b32 $3, {e_half1, e_half1};
  }')

// An MXFP4 scale up to MX_SMALL is one factor for MODE_NV_BF16's single multiplication. A larger one needs a second by
// its excess, which for byte 255 is NaN.
m4_define(`EXPAND_SMALL_SCALE', `
  min.u32 $1, $2, MX_SMALL;
  MX_SMALL_FACTOR($1, $1)')
m4_define(`EXPAND_SCALE_EXCESS', `{
  .reg .pred e_nan;
  max.u32 $1, $2, MX_SMALL;
  mad.lo.u32 $1, $1, 0x00800080, -0x00800080;
  setp.eq.u32 e_nan, $2, 255;
  selp.b32 $1, 0x7FFF7FFF, $1, e_nan;
  }')

// EXPAND_WORD(mode, pair, first, stride, word, factor): register `pair<first + q * stride>' gets codes q and q + 4.
// Each selection (0xE4: the first operand where the mask is set) moves two signs to their distance from the magnitudes.
m4_define(`EXPAND_WORD', `{
  .reg .b32 e_sign, e_magnitude, e_code<4>, e_unit;
  IF($1 == MODE_NV_F16, `
  shl.b32 e_sign, $5, 4;
  shl.b32 e_magnitude, $5, 1;
  lop3.b32 e_code2, e_sign, e_magnitude, 0x80808080, 0xE4;
  shl.b32 e_code0, e_code2, 8;
  shr.u32 e_magnitude, $5, 3;
  lop3.b32 e_code3, $5, e_magnitude, 0x80808080, 0xE4;
  shl.b32 e_code1, e_code3, 8;
  FOR(`E', 4, `
  and.b32 REG(e_code, E), REG(e_code, E), 0x8E008E00;
  mul.rn.f16x2 REG(`$2', ($3) + E * ($4)), REG(e_code, E), $6;')', `
  shl.b32 e_sign, $5, 6;
  lop3.b32 e_code1, e_sign, $5, 0x22002200, 0xE4;
  shl.b32 e_code0, e_code1, 6;
  shl.b32 e_code1, e_code1, 2;
  shr.u32 e_magnitude, $5, 6;
  lop3.b32 e_code3, $5, e_magnitude, 0x88008800, 0xE4;
  shl.b32 e_code2, e_code3, 4;
  mov.b32 e_unit, 0x7E807E80;  // 2^126
  FOR(`E', 4, `
  and.b32 REG(e_code, E), REG(e_code, E), 0x81C081C0;
  IF($1 == MODE_MX_BF16, `mul.rn.bf16x2 REG(e_code, E), REG(e_code, E), e_unit;')
  mul.rn.bf16x2 REG(`$2', ($3) + E * ($4)), REG(e_code, E), $6;')')
  }')
m4_divert(0)m4_dnl
