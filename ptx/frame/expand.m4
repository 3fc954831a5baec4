m4_divert(-1)
// Expansion: from codes and scale bytes to pairs of 16-bit operands, exactly.
//
// A code whose three low bits are put at the foot of the exponent field is its value times 2^-126 in bf16, or 2^-14 in
// f16. Multiplying by a factor made from the scale then gives code * scale for MXFP4, and code * scale / NVFP4_UNSCALE
// for NVFP4, which keeps the largest factor finite. Only NVFP4 fits f16. A factor fills both halves of its register.

// SET_OPERANDS(weight type, operand type): for the fragments that follow.
m4_define(`SET_OPERANDS', `
DEF(`IS_NV', $1 == TYPE_NVFP4)
DEF(`IS_BF16', $2 == TYPE_BF16)
DEF(`BLOCK_SHIFT', IF(IS_NV, 4, 5))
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

// NAN_IF_INFINITE(pair, probe): makes NaN of each half whose probe is infinite.
m4_define(`NAN_IF_INFINITE', `{
    .reg .b32 times_zero;
    mov.b32 times_zero, 0;
    fma.rn.HALF2 $1, $2, times_zero, $1;
  }')

// DOUBLE_HALVES(low twice, high twice, pair)
m4_define(`DOUBLE_HALVES', `{
    .reg .b16 double_half<2>;
    mov.b32 {double_half0, double_half1}, $3;
    mov.b32 $1, {double_half0, double_half0};
    mov.b32 $2, {double_half1, double_half1};
  }')

// NV_FACTORS(factor of the low byte, factor of the high byte, two E4M3 bytes): their signs are ignored.
// Without an instruction for E4M3, the NaN byte is taken as 480, which alone overflows the probe.
m4_define(`NV_FACTORS', `{
    .reg .b16 factors_half<2>, factors_unused;
    .reg .b32 factors_pair, factors_probe;
  IF(SM >= 89, `
    cvt.u16.u32 factors_half0, $3;
    cvt.rn.f16x2.e4m3x2 factors_pair, factors_half0;', `
    prmt.b32 factors_pair, $3, 0, 0x4140;
    and.b32 factors_pair, factors_pair, 0x007F007F;
    shl.b32 factors_pair, factors_pair, IF(IS_BF16, 4, 7);
    IF(IS_BF16, `TIMES(factors_pair, factors_pair, 0x7B807B80)')
    TIMES(factors_pair, factors_pair, IF(IS_BF16, 0x7B007B00, 0x78007800))
    TIMES(factors_probe, factors_pair, IF(IS_BF16, 0x3F903F90, 0x3C803C80))
    NAN_IF_INFINITE(factors_pair, factors_probe)')
  IF(SM >= 89 && IS_BF16, `
    mov.b32 {factors_half0, factors_half1}, factors_pair;
    FOR(`FACTORS_AT', 2, `
    cvt.f32.f16 factors_probe, REG(factors_half, FACTORS_AT);
    abs.f32 factors_probe, factors_probe;
    mul.rn.f32 factors_probe, factors_probe, 0f7B000000;  // 2^119
    mov.b32 {factors_unused, REG(factors_half, FACTORS_AT)}, factors_probe;')
    mov.b32 $1, {factors_half0, factors_half0};
    mov.b32 $2, {factors_half1, factors_half1};', `IF(SM >= 89, `
    abs.f16x2 factors_pair, factors_pair;
    TIMES(factors_pair, factors_pair, IF(NATIVE, 0x20002000, 0x58005800))')
    DOUBLE_HALVES($1, $2, factors_pair)')
  }')

// An MXFP4 scale up to MX_SMALL, times 2^126, is a bf16 number, and so a factor: MX_SMALL_FACTOR(factor, byte).
m4_define(`MX_SMALL', 128)
m4_define(`MX_ONE', 127)
m4_define(`MX_SMALL_FACTOR', `mad.lo.u32 $1, $2, 0x00800080, 0x3F003F00;')

// MX_EXCESS(multiplier, any byte): what is left to apply after the factor of min(byte, MX_SMALL).
m4_define(`MX_EXCESS', `{
    .reg .pred excess_nan;
    max.u32 $1, $2, MX_SMALL;
    mad.lo.u32 $1, $1, 0x00800080, -0x00800080;
    setp.eq.u32 excess_nan, $2, 255;
    selp.b32 $1, 0x7FFF7FFF, $1, excess_nan;
  }')

// MX_SCALES(scale, scale, any byte, any byte): the scales themselves, which EXPAND applies in a second step.
// Byte 0 is subnormal.
m4_define(`MX_SCALES', `{
    .reg .b32 scales_pair, scales_least;
    mad.lo.u32 scales_pair, $4, 0x10000, $3;
    shl.b32 scales_pair, scales_pair, 7;
    mov.b32 scales_least, 0x00400040;
    max.bf16x2 scales_pair, scales_pair, scales_least;
    NAN_IF_INFINITE(scales_pair, scales_pair)
    DOUBLE_HALVES($1, $2, scales_pair)
  }')

// ANY_FACTORS(factor, factor, byte, byte): of either format, for EXPAND with !IS_NV as its `two steps'.
m4_define(`ANY_FACTORS', `IF(IS_NV, `{
    .reg .b32 factors_bytes;
    mad.lo.u32 factors_bytes, $4, 0x100, $3;
    NV_FACTORS($1, $2, factors_bytes)
  }', `MX_SCALES($1, $2, $3, $4)')')

// SPREAD(pairs, word, whether to rotate): pair<i> holds codes i and i + 4, unscaled; with NATIVE, codes 2i and 2i + 1.
// One bit selection moves the signs of four codes to their distance from the other bits. Rotations save an instruction,
// but only shifts can use a second pipe, so a loop that is bound by issue lets words take turns.
m4_define(`SPREAD', `{
  IF(NATIVE, `
    .reg .b8 spread_byte<4>;
    mov.b32 REGS(spread_byte, 0, 4), $2;
    FOR(`SPREAD_AT', 4, `
    cvt.rn.f16x2.e2m1x2 REG($1, SPREAD_AT), REG(spread_byte, SPREAD_AT);')', `
    .reg .b32 spread_signs, spread_rest, spread_both;
    IF($3, `
    shf.r.wrap.b32 spread_rest, $2, $2, IF(IS_BF16, 6, 3);
    lop3.b32 spread_both, $2, IF(IS_BF16, 0x00880088, 0x08080808), spread_rest, 0xE2;
    shf.l.wrap.b32 spread_signs, spread_both, spread_both, IF(IS_BF16, 8, 4);
    and.b32 REG($1, IF(IS_BF16, 1, 2)), spread_signs, CODE_BITS;
    shf.l.wrap.b32 spread_both, spread_both, spread_both, 12;
    and.b32 REG($1, 0), spread_both, CODE_BITS;', `
    shl.b32 spread_signs, $2, IF(IS_BF16, 8, 4);
    shl.b32 spread_rest, $2, IF(IS_BF16, 2, 1);
    SPREAD_TWO(REG($1, IF(IS_BF16, 1, 2)), REG($1, 0), spread_signs)
    shr.u32 spread_rest, $2, IF(IS_BF16, 6, 3);')
    SPREAD_TWO(REG($1, 3), REG($1, IF(IS_BF16, 2, 1)), $2)')
  }')

m4_define(`CODE_BITS', `IF(IS_BF16, 0x81C081C0, 0x8E008E00)')

m4_define(`SPREAD_TWO', `
    lop3.b32 spread_both, $3, IF(IS_BF16, 0x88008800, 0x80808080), spread_rest, 0xE2;
    and.b32 $1, spread_both, CODE_BITS;
    shl.b32 spread_both, spread_both, IF(IS_BF16, 4, 8);
    and.b32 $2, spread_both, CODE_BITS;')

// APPLY_FACTOR(pairs, first, stride, four unscaled pairs, factor, whether in two steps)
m4_define(`APPLY_FACTOR', `FOR(`EXPAND_AT', 4, `
    IF($6, `TIMES(REG($4, EXPAND_AT), REG($4, EXPAND_AT), 0x7E807E80)')
    TIMES(REG($1, ($2) + EXPAND_AT * ($3)), REG($4, EXPAND_AT), $5)')')

// EXPAND(pairs, first, stride, word, factor, whether in two steps, whether to rotate): in the order of SPREAD.
m4_define(`EXPAND', `{
    .reg .b32 expand_pair<4>;
    SPREAD(expand_pair, $4, $7)
    APPLY_FACTOR($1, $2, $3, expand_pair, $5, $6)
  }')

// REORDER(pairs, first, stored pairs, first): eight 16-bit values, from the order of memory to that of SPREAD.
m4_define(`REORDER', `FOR(`ORDER_AT', 4, `
    IF(NATIVE, `mov.b32 REG($1, ($2) + ORDER_AT), REG($3, ($4) + ORDER_AT);',
    `prmt.b32 REG($1, ($2) + ORDER_AT), REG($3, ($4) + ORDER_AT / 2), REG($3, ($4) + ORDER_AT / 2 + 2),
      IF(ORDER_AT % 2, 0x7632, 0x5410);')')')

// EXPAND_IN_ORDER(pairs, first, stride, word, factor, whether in two steps): in the order of memory. Permuting the
// result of SPREAD would take registers that the largest tiles lack, so the even and odd codes are picked by bytes.
// For bf16 a code stands at the top of its byte, whose sign the permutation spreads over the byte above.
m4_define(`EXPAND_IN_ORDER', `IF(NATIVE, `EXPAND($1, $2, $3, $4, $5, $6, 0)', `{
    .reg .b32 order_even, order_odd, order_signs, order_pair<4>;
  IF(IS_BF16, `
    shl.b32 order_even, $4, 4;
    mov.b32 order_odd, $4;', `
    shl.b32 order_signs, $4, 4;
    shl.b32 order_even, $4, 1;
    lop3.b32 order_even, order_signs, 0x80808080, order_even, 0xE2;
    shr.u32 order_odd, $4, 3;
    lop3.b32 order_odd, $4, 0x80808080, order_odd, 0xE2;')
    FOR(`ORDER_AT', 4, `
    prmt.b32 REG(order_pair, ORDER_AT), order_even, order_odd, EVAL(IF(IS_BF16, 0xC480 + 0x1111, 0x4000 + 0x1010) * ORDER_AT);
    IF(IS_BF16, `shl.b32 REG(order_pair, ORDER_AT), REG(order_pair, ORDER_AT), 2;')
    and.b32 REG(order_pair, ORDER_AT), REG(order_pair, ORDER_AT), CODE_BITS;')
    APPLY_FACTOR($1, $2, $3, order_pair, $5, $6)
  }')')

// EXPAND_FP8_PAIR(pair, word, which half of it, optionally the result of MX_SCALES). Without an instruction for E4M3,
// a byte goes to the foot of the exponent, like a code. That reads the NaN byte as 480, which alone overflows the probe.
m4_define(`EXPAND_FP8_PAIR', `{
    .reg .b16 fp8_half<2>;
    .reg .b32 fp8_probe;
  IF(SM >= 89, `
    mov.b32 {fp8_half0, fp8_half1}, $2;
    cvt.rn.f16x2.e4m3x2 $1, REG(fp8_half, $3);
    IF(IS_BF16, `mov.b32 {fp8_half0, fp8_half1}, $1;
    cvt.f32.f16 $1, fp8_half0;
    cvt.f32.f16 fp8_probe, fp8_half1;
    prmt.b32 $1, $1, fp8_probe, 0x7632;')', `
    prmt.b32 $1, $2, 0, IF($3, 0xB3A2, 0x9180);  // each byte, with its sign spread above it
    shl.b32 $1, $1, IF(IS_BF16, 4, 7);
    and.b32 $1, $1, IF(IS_BF16, 0x87F087F0, 0xBF80BF80);
    TIMES($1, $1, IF(IS_BF16, 0x7B807B80, 0x5C005C00))
    TIMES(fp8_probe, $1, IF(IS_BF16, 0x7B107B10, 0x58805880))
    NAN_IF_INFINITE($1, fp8_probe)')
    m4_ifelse($4, `', `', `TIMES($1, $1, $4)')
  }')

// EXPAND_FP8(pairs, first, stride, word, optionally that scale): both halves, in the order of memory.
m4_define(`EXPAND_FP8', `FOR(`FP8_AT', 2, `EXPAND_FP8_PAIR(REG($1, ($2) + FP8_AT * ($3)), $4, FP8_AT, $5)')')
m4_divert(0)m4_dnl
