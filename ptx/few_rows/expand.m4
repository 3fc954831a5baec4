m4_divert(-1)
// From codes and scale bytes to pairs of 16-bit operands, exactly.
// A code whose three low bits are put at the foot of the exponent field is its value times 2^-126 in bf16, or 2^-14 in
// f16. Multiplying by a factor made from the scale then gives code * scale for MXFP4, and code * scale / 128 for NVFP4.

m4_include(`ptx/common/mx_factor.m4')
m4_divert(-1)

// SET_OPERANDS(weight type, operand type)
m4_define(`SET_OPERANDS', `
DEF(`IS_NV', $1 == TYPE_NVFP4)
DEF(`IS_BF16', $2 == TYPE_BF16)
DEF(`NATIVE', SM >= 100 && !IS_BF16)
m4_define(`HALF', IF(IS_BF16, `bf16', `f16'))
m4_define(`HALF2', IF(IS_BF16, `bf16x2', `f16x2'))')

// TIMES(result, pair, pair or constant bits). sm_80 has no bf16 multiplication, only the fused form.
m4_define(`TIMES', `{
    .reg .b32 times_by, times_zero;
    mov.b32 times_by, $3;
    IF(SM >= 90 || !IS_BF16, `mul.rn.HALF2 $1, $2, times_by;', `mov.b32 times_zero, 0x80008000;
    fma.rn.HALF2 $1, $2, times_by, times_zero;')
  }')

// TIMES_PLUS(result, pair, constant bits, pair)
m4_define(`TIMES_PLUS', `{
    .reg .b32 times_by;
    mov.b32 times_by, $3;
    fma.rn.HALF2 $1, $2, times_by, $4;
  }')

// SPREAD(pair, first, word): pair<first + i> holds codes i and i + 4, unscaled; with NATIVE, codes 2i and 2i + 1.
// One bit selection moves the signs of four codes to their distance from the other bits. Rotations save an instruction,
// but only shifts can use a second pipe, so words take turns.
m4_define(`SPREAD', `{
  IF(NATIVE, `
    .reg .b8 spread_byte<4>;
    mov.b32 REGS(spread_byte, 0, 4), $3;
    FOR(`SPREAD_AT', 4, `
    cvt.rn.f16x2.e2m1x2 REG($1, ($2) + SPREAD_AT), REG(spread_byte, SPREAD_AT);')', `
    .reg .b32 spread_signs, spread_rest, spread_both;
    IF(($2) / 4 % 2, `
    shf.r.wrap.b32 spread_rest, $3, $3, IF(IS_BF16, 6, 3);
    lop3.b32 spread_both, $3, IF(IS_BF16, 0x00880088, 0x08080808), spread_rest, 0xE2;
    shf.l.wrap.b32 spread_signs, spread_both, spread_both, IF(IS_BF16, 8, 4);
    and.b32 REG($1, ($2) + IF(IS_BF16, 1, 2)), spread_signs, CODE_BITS;
    shf.l.wrap.b32 spread_both, spread_both, spread_both, 12;
    and.b32 REG($1, $2), spread_both, CODE_BITS;', `
    shl.b32 spread_signs, $3, IF(IS_BF16, 8, 4);
    shl.b32 spread_rest, $3, IF(IS_BF16, 2, 1);
    SPREAD_TWO(REG($1, ($2) + IF(IS_BF16, 1, 2)), REG($1, $2), spread_signs)
    shr.u32 spread_rest, $3, IF(IS_BF16, 6, 3);')
    SPREAD_TWO(REG($1, ($2) + 3), REG($1, ($2) + IF(IS_BF16, 2, 1)), $3)')
  }')

m4_define(`CODE_BITS', `IF(IS_BF16, 0x81C081C0, 0x8E008E00)')

m4_define(`SPREAD_TWO', `
    lop3.b32 spread_both, $3, IF(IS_BF16, 0x88008800, 0x80808080), spread_rest, 0xE2;
    and.b32 $1, spread_both, CODE_BITS;
    shl.b32 spread_both, spread_both, IF(IS_BF16, 4, 8);
    and.b32 $2, spread_both, CODE_BITS;')

// NV_FACTORS(factor of the low byte, factor of the high byte, two E4M3 bytes): each factor fills both halves.
// Taken as a number, the NaN byte is 480, which alone overflows the probe; zero times that is NaN.
m4_define(`NV_FACTORS', `{
    .reg .b16 factors_half<2>;
    .reg .b32 factors_pair, factors_probe;
  IF(SM >= 89 && !IS_BF16, `
    cvt.u16.u32 factors_half0, $3;
    cvt.rn.f16x2.e4m3x2 factors_pair, factors_half0;
    TIMES(factors_pair, factors_pair, IF(NATIVE, 0x20002000, 0x58005800))', `
    prmt.b32 factors_pair, $3, 0, 0x4140;
    shl.b32 factors_pair, factors_pair, IF(IS_BF16, 4, 7);
    IF(IS_BF16, `TIMES(factors_pair, factors_pair, 0x7B807B80)')
    TIMES(factors_pair, factors_pair, IF(IS_BF16, 0x7B007B00, 0x78007800))
    TIMES(factors_probe, factors_pair, IF(IS_BF16, 0x3F903F90, 0x3C803C80))
    TIMES_PLUS(factors_pair, factors_probe, 0, factors_pair)')
    mov.b32 {factors_half0, factors_half1}, factors_pair;
    mov.b32 $1, {factors_half0, factors_half0};
    mov.b32 $2, {factors_half1, factors_half1};
  }')

m4_define(`TWO_TO_126', `0x7E807E80')

// MX_SCALE(pair, any byte): the scale itself, for codes already multiplied by TWO_TO_126. Byte 0 is subnormal.
m4_define(`MX_SCALE', `
    mul.lo.u32 $1, $2, 0x00800080;
    max.u32 $1, $1, 0x00400040;
    TIMES_PLUS($1, $1, 0, $1)')

// REORDER(pair, first, raw, first): eight 16-bit values in the order of SPREAD.
m4_define(`REORDER', `FOR(`REORDER_AT', 4, `
    IF(NATIVE, `mov.b32 REG($1, ($2) + REORDER_AT), REG($3, ($4) + REORDER_AT);',
    `prmt.b32 REG($1, ($2) + REORDER_AT), REG($3, ($4) + REORDER_AT / 2), REG($3, ($4) + REORDER_AT / 2 + 2),
      IF(REORDER_AT % 2, 0x7632, 0x5410);')')')

// EXPAND(pair, first, word, factor, whether the factor is an MX_SCALE)
m4_define(`EXPAND', `
    SPREAD(`$1', `$2', $3)
    FOR(`EXPAND_AT', 4, `
    IF($5, `TIMES(REG($1, ($2) + EXPAND_AT), REG($1, ($2) + EXPAND_AT), TWO_TO_126)')
    TIMES(REG($1, ($2) + EXPAND_AT), REG($1, ($2) + EXPAND_AT), $4)')')
m4_divert(0)m4_dnl
