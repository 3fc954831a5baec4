m4_divert(-1)
// What the direct and resident kernels share. They take weight rows in pairs: a position has two sides, which are neighbours
// in b, or one row each of b and b2. So a thread can store two results together, or gate one by the other.
//
// Contract. K is a multiple of 32; layouts are linear; codes and activations are aligned to 16 bytes. No operand spans
// 4 GiB. A plain product has an even N, and rows of c that are aligned to two values.
//
// The macros use the registers `is', `number' and `wide'.

m4_include(`ptx/common/epilogue.m4')
m4_include(`ptx/few_rows/basics.m4')
m4_include(`ptx/few_rows/expand.m4')

// HAS(predicate, options): any of them.
m4_define(`HAS', `
  ARGUMENT(number, PAIRED_OPTIONS)
  and.b32 number, number, $2;
  setp.ne.u32 $1, number, 0;')

// POINT(address, field of a pointer, offset)
m4_define(`POINT', `
  WIDE_ARGUMENT($1, $2)
  cvt.u64.u32 wide, $3;
  add.u64 $1, $1, wide;')

// Sets multiplier<2> to the products of the global scales.
m4_define(`LOAD_MULTIPLIERS', `{
  .reg .b32 a_global;
  ARGUMENT(a_global, PAIRED_A_GLOBAL)
  WIDE_ARGUMENT(wide, PAIRED_A_GLOBAL_PTR)
  TIMES_POINTED(a_global, wide, 0)
  FOR(`SIDE', 2, `DEF(`FIELDS', PAIRED_FACTORS + SIDE * FACTORS_BYTES)
  ARGUMENT(REG(multiplier, SIDE), FIELDS + FACTORS_GLOBAL)
  WIDE_ARGUMENT(wide, FIELDS + FACTORS_GLOBAL_PTR)
  TIMES_POINTED(REG(multiplier, SIDE), wide, 0)
  mul.rn.f32 REG(multiplier, SIDE), REG(multiplier, SIDE), a_global;')
  }')

m4_define(`BIAS_TYPE', `ARGUMENT(number, EVAL(PAIRED_FACTORS + SIDE * FACTORS_BYTES + FACTORS_BIAS_TYPE))')

// POINT_AT_BIAS(position, whether it is wanted): for SIDE, sets its address `wide', its type `number', and `is' if there
// is one to read.
m4_define(`POINT_AT_BIAS', `DEF(`FIELDS', PAIRED_FACTORS + SIDE * FACTORS_BYTES)
  WIDE_ARGUMENT(wide, FIELDS + FACTORS_BIAS)
  setp.ne.and.u64 is, wide, 0, $2;
  ARGUMENT(number, FIELDS + FACTORS_BIAS_STRIDE)
  mad.wide.s32 wide, $1, number, wide;
  BIAS_TYPE')

// STORE_TOKENS(count, `how to go on'): total<count * side + e> goes to result_at<e>, where kept<e> holds.
m4_define(`STORE_TOKENS', `
  FOR(`AT', 2 * $1, `
  IF(IS_NV, `mul.rn.f32 REG(total, AT), REG(total, AT), 0f43000000;  // what expansion leaves: see expand.m4
  ')fma.rn.f32 REG(total, AT), REG(total, AT), REG(multiplier, AT / $1), REG(bias, AT / $1);')
  @unusual bra.uni UNUSUAL;
  FOR(`E', $1, `
  @is_f16 cvt.rn.f16x2.f32 number, REG(total, E + $1), REG(total, E);
  @!is_f16 cvt.rn.bf16x2.f32 number, REG(total, E + $1), REG(total, E);
  @REG(kept, E) st.global.b32 [REG(result_at, E)], number;')
  $2
UNUSUAL:
  HAS(is, PAIRED_GATED)
  @is bra.uni GATED;
  FOR(`E', $1, `
  @REG(kept, E) st.global.v2.f32 [REG(result_at, E)], {REG(total, E), REG(total, E + $1)};')
  $2
GATED:
  LOAD_GATE(arguments + PAIRED_GATE)
  HAS(is, PAIRED_F32)
  selp.b32 number, TYPE_F16, TYPE_BF16, is_f16;
  selp.b32 number, TYPE_F32, number, is;
  FOR(`E', $1, `
  GATE(REG(total, E), REG(total, E), REG(total, E + $1))
  STORE_REAL(REG(result_at, E), REG(total, E), number, REG(kept, E))')
  $2')
m4_divert(0)m4_dnl
