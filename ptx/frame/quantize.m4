m4_divert(-1)
// The block quantiser, bit for bit like the C back end. A zero code keeps its value's sign. A block that holds NaN or
// infinity, or whose step is 0, has codes of 0.

// QUANTIZE_PEAK(NV or MX, 16 float32 values): sets q_peak to the block's largest magnitude, by way of q_other.
m4_define(`QUANTIZE_PEAK', `
  mov.b32 q_peak, 0;
  FOR(`Q_AT', 16, `
  abs.f32 q_other, REG($2, Q_AT);
  max.NaN.f32 q_peak, q_peak, q_other;')
  m4_ifelse($1, MX, `
  shfl.sync.bfly.b32 q_other, q_peak, 1, 31, ALL_LANES;
  max.NaN.f32 q_peak, q_peak, q_other;')')

// QUANTIZE_UNIT(NV or MX, two words of codes, scale byte, 16 float32 values, the global scale or the rule's carry).
// Neighbouring lanes share an MXFP4 block, and the whole warp takes part.
m4_define(`QUANTIZE_UNIT', `{
  .reg .pred q_usable;
  .reg .b32 q_peak, q_other, q_scale, q_divisor<3>;
  QUANTIZE_PEAK($1, $4)
  m4_ifelse($1, NV, `QUANTIZE_NV_SCALE($3, q_scale, q_divisor, q_usable, q_peak, $5)', `
  QUANTIZE_MX_SCALE($3, q_scale, q_usable, q_peak, $5)')
  FOR(`Q_WORD', 2, `
  QUANTIZE_$1_CODES(REG($2, Q_WORD), $4, 8 * Q_WORD, m4_ifelse($1, NV, q_divisor, q_scale), q_usable)')
  }')

// ROUND_UNIT_TO_MXFP8(four words, scale byte, 16 float32 values): under the least scale from 2^-126 that leaves no value
// above 448. Neighbouring lanes share a block, and the whole warp takes part.
m4_define(`ROUND_UNIT_TO_MXFP8', `{
  .reg .pred q_usable;
  .reg .b16 q_half<2>;
  .reg .b32 q_peak, q_other, q_inverse, q_ratio<2>;
  QUANTIZE_PEAK(MX, $3)
  // 448 is 1.75 * 2^8, and a larger fraction carries into the exponent.
  add.u32 $2, q_peak, 0x1FFFFF;
  shr.u32 $2, $2, 23;
  max.u32 $2, $2, 9;
  sub.u32 $2, $2, 8;
  mad.lo.s32 q_inverse, $2, -0x800000, 0x7F000000;
  setp.lt.u32 q_usable, q_peak, 0x7F800000;
  selp.b32 $2, $2, 0xFF, q_usable;
  FOR(`Q_PAIR', 8, `FOR(`Q_AT', 2, `
  mul.rn.f32 REG(q_ratio, Q_AT), REG($3, 2 * Q_PAIR + Q_AT), q_inverse;')
  cvt.rn.satfinite.e4m3x2.f32 REG(q_half, Q_PAIR % 2), q_ratio1, q_ratio0;
  IF(Q_PAIR % 2, `mov.b32 REG($1, Q_PAIR / 2), {q_half0, q_half1};')')
  }')

// QUANTIZE_MX_SCALE(byte, inverse, usable, peak, carry): the E8M0 byte, the f32 reciprocal of its value, and a
// predicate that is false where the codes are all 0. Registers are .b32.
m4_define(`QUANTIZE_MX_SCALE', `{
    setp.lt.u32 $3, $4, 0x7F800000;
    add.u32 $1, $4, $5;
    shr.u32 $1, $1, 23;
    max.u32 $1, $1, 2;
    sub.u32 $1, $1, 2;
    mad.lo.s32 $2, $1, -0x800000, 0x7F000000;
    selp.b32 $1, $1, 0xFF, $3;
  }')

// QUANTIZE_NV_SCALE(byte, scale, divisor, usable, peak, global): the E4M3 byte, its f32 value (unless it is NaN), what
// QUANTIZE_NV_CODES needs in divisor<3>, and the same predicate.
m4_define(`QUANTIZE_NV_SCALE', `{
    .reg .b32 q_wanted, q_binade, q_rounded, q_step;
    .reg .pred q_number, q_extreme;
    mul.rn.f32 q_wanted, $6, 0f40C00000;
    // A peak of 0 would send the division down its slow path.
    setp.eq.u32 q_extreme, $5, 0;
    setp.ne.and.f32 q_extreme, q_wanted, 0f00000000, q_extreme;
    selp.b32 q_step, q_wanted, $5, q_extreme;
    div.rn.f32 q_wanted, q_step, q_wanted;
    selp.b32 q_wanted, 0, q_wanted, q_extreme;
    setp.lt.u32 q_number, $5, 0x7F800000;
    setp.num.and.f32 q_number, q_wanted, q_wanted, q_number;
    max.f32 q_wanted, q_wanted, 0f00000000;
    min.f32 q_wanted, q_wanted, 0f43E00000;
    // Adding 2^20 binades leaves three fraction bits; E4M3 has its last binade at 2^-6.
    and.b32 q_binade, q_wanted, 0x7F800000;
    max.u32 q_binade, q_binade, 0x3C800000;
    fma.rn.f32 q_rounded, q_binade, 0f49800000, q_wanted;
    fma.rn.f32 $2, q_binade, 0fC9800000, q_rounded;
    and.b32 q_rounded, q_rounded, 31;
    shr.u32 q_binade, q_binade, 20;
    add.u32 $1, q_binade, q_rounded;
    sub.u32 $1, $1, 121 * 8;
    selp.b32 $1, $1, 0x7F, q_number;
    mul.rn.f32 q_step, $2, $6;
    setp.gt.and.f32 $4, q_step, 0f00000000, q_number;
    // Steps beyond 2^-64..2^64 are brought within, so that the remainder of a division by them is exact.
    setp.lt.f32 q_extreme, q_step, 0f1F800000;
    selp.b32 $3`'0, 0x5F800000, 0x3F800000, q_extreme;
    setp.gt.f32 q_extreme, q_step, 0f5F800000;
    selp.b32 $3`'0, 0x1F800000, $3`'0, q_extreme;
    mul.rn.f32 q_step, q_step, $3`'0;
    neg.f32 $3`'1, q_step;
    rcp.rn.f32 $3`'2, q_step;
  }')

// QUANTIZE_NV_RATIO(ratio, value, divisor): |value| / step, rounded as IEEE division rounds it. NaN where it overflows.
m4_define(`QUANTIZE_NV_RATIO', `{
    .reg .f32 q_dividend, q_remainder;
    abs.f32 q_dividend, $2;
    mul.rn.f32 q_dividend, q_dividend, $3`'0;
    mul.rn.f32 $1, q_dividend, $3`'2;
    fma.rn.f32 q_remainder, $1, $3`'1, q_dividend;
    fma.rn.f32 $1, q_remainder, $3`'2, $1;
  }')

// QUANTIZE_MX_CODES(word, value, first, inverse, usable): value<first>... as eight codes, the first in the low nibble.
m4_define(`QUANTIZE_MX_CODES', `{
    .reg .f32 q_ratio<8>;
    FOR(`Q_AT', 8, `
    mul.rn.f32 REG(q_ratio, Q_AT), REG(`$2', ($3) + Q_AT), $4;')
    IF(SM >= 100, `QUANTIZE_PACK_NATIVE($1)', `QUANTIZE_PACK($1, `$2', `$3')')
    selp.b32 $1, $1, 0, $5;
  }')

// QUANTIZE_NV_CODES(word, value, first, divisor, usable): likewise.
m4_define(`QUANTIZE_NV_CODES', `{
    .reg .f32 q_ratio<8>;
    FOR(`Q_AT', 8, `
    QUANTIZE_NV_RATIO(REG(q_ratio, Q_AT), REG(`$2', ($3) + Q_AT), `$4')
    IF(SM >= 100, `min.f32 REG(q_ratio, Q_AT), REG(q_ratio, Q_AT), 0f40C00000;
    copysign.f32 REG(q_ratio, Q_AT), REG(`$2', ($3) + Q_AT), REG(q_ratio, Q_AT);')')
    IF(SM >= 100, `QUANTIZE_PACK_NATIVE($1)', `QUANTIZE_PACK($1, `$2', `$3')')
    selp.b32 $1, $1, 0, $5;
  }')

m4_define(`QUANTIZE_PACK_NATIVE', `{
    .reg .b8 q_byte<4>;
    FOR(`Q_AT', 4, `
    cvt.rn.satfinite.e2m1x2.f32 REG(q_byte, Q_AT), REG(q_ratio, 2 * Q_AT + 1), REG(q_ratio, 2 * Q_AT);')
    mov.b32 $1, {q_byte0, q_byte1, q_byte2, q_byte3};
  }')

// The code of a magnitude r is min(2r, r + 2, r/2 + 4, 7) rounded to an integer, which adding 2^23 does. The bits of
// 2^23 come along with the last two codes, and are taken off at the end.
// The minima are of integers, NaN being the largest, since Hopper takes those by threes.
m4_define(`QUANTIZE_PACK', `{
    .reg .b32 q_magnitude, q_code, q_line;
    mov.b32 $1, 0;
    FOR(`Q_AT', 8, `
    abs.f32 q_magnitude, REG(q_ratio, 7 - Q_AT);
    fma.rn.f32 q_code, q_magnitude, 0f40000000, 0f4B000000;
    add.rn.f32 q_line, q_magnitude, 0f4B000002;
    min.u32 q_code, q_code, q_line;
    fma.rn.f32 q_line, q_magnitude, 0f3F000000, 0f4B000004;
    min.u32 q_code, q_code, q_line;
    min.u32 q_code, q_code, 0x4B000007;
    shf.l.wrap.b32 $1, REG(`$2', ($3) + 7 - Q_AT), $1, 1;
    mad.lo.u32 $1, $1, 8, q_code;')
    sub.u32 $1, $1, 0xFB000000;
  }')
m4_divert(0)m4_dnl
