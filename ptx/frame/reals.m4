m4_divert(-1)
// Values whose type, F16, BF16 or F32, is known only at run time, and global scales.

// REAL_TYPE(is f16, is f32, space, address of a byte that holds an fp4_type)
m4_define(`REAL_TYPE', `{
  .reg .b32 real_type;
  ld$3.u8 real_type, [$4];
  setp.eq.u32 $1, real_type, TYPE_F16;
  setp.eq.u32 $2, real_type, TYPE_F32;
  }')

// FETCH_REALS(bits, first, count, is f32, `sets real_at and real_wanted for number REAL'): zero where not wanted. The
// warp need not wait before WIDEN_REAL; two loads into one register, one of them predicated off, would make it.
m4_define(`FETCH_REALS', `{
  .reg .pred real_wanted;
  .reg .b64 real_at;
  CLEAR($1, $2, $3)
  @$4 bra.uni reals_wide;
  FOR(`REAL', $3, `$5
  @real_wanted ld.global.u16 REG($1, ($2) + REAL), [real_at];')
  bra.uni reals_fetched;
reals_wide:
  FOR(`REAL', $3, `$5
  @real_wanted ld.global.b32 REG($1, ($2) + REAL), [real_at];')
reals_fetched:
  }')

// WIDEN_REAL(value, bits, is f16, is f32)
m4_define(`WIDEN_REAL', `{
  .reg .b16 real_half;
  cvt.u16.u32 real_half, $2;
  mov.b32 $1, $2;
  @!$4 shl.b32 $1, $1, 16;
  @$3 cvt.f32.f16 $1, real_half;
  }')

// WIDEN_PAIR(low value, high value, pair, is f16)
m4_define(`WIDEN_PAIR', `{
  .reg .b16 real_half<2>;
  mov.b32 {real_half0, real_half1}, $3;
  @$4 cvt.f32.f16 $1, real_half0;
  @$4 cvt.f32.f16 $2, real_half1;
  @!$4 shl.b32 $1, $3, 16;
  @!$4 and.b32 $2, $3, 0xFFFF0000;
  }')

// ROUND_PAIR(pair, low value, high value, is f16)
m4_define(`ROUND_PAIR', `
  @!$4 cvt.rn.bf16x2.f32 $1, $3, $2;
  @$4 cvt.rn.f16x2.f32 $1, $3, $2;')

// STORE_REAL(address, value, is f16, is f32, wanted)
m4_define(`STORE_REAL', `{
  .reg .pred real_wide, real_narrow;
  .reg .b16 real_half;
  and.pred real_wide, $5, $4;
  and.pred real_narrow, $5, !$4;
  cvt.rn.bf16.f32 real_half, $2;
  @$3 cvt.rn.f16.f32 real_half, $2;
  @real_narrow st.global.b16 [$1], real_half;
  @real_wide st.global.f32 [$1], $2;
  }')

// STORE_QUAD(address, values, first, step, columns that exist, whether four do and are aligned, is f16, is f32)
m4_define(`STORE_QUAD', `{
  .reg .b32 quad_low, quad_high, quad_bytes;
  .reg .b64 quad_at;
  .reg .pred quad_wanted;
  m4_pushdef(`QUAD_VALUE', `REG($2, $3 + ($4) * $'`1)')
  @!$6 bra quad_singly;
  ROUND_PAIR(quad_low, QUAD_VALUE(0), QUAD_VALUE(1), $7)
  ROUND_PAIR(quad_high, QUAD_VALUE(2), QUAD_VALUE(3), $7)
  @!$8 st.global.v2.b32 [$1], {quad_low, quad_high};
  @$8 st.global.v4.f32 [$1], {QUAD_VALUE(0), QUAD_VALUE(1), QUAD_VALUE(2), QUAD_VALUE(3)};
  bra quad_stored;
quad_singly:
  selp.b32 quad_bytes, 4, 2, $8;
  FOR(`QUAD_AT', 4, `
  setp.gt.s32 quad_wanted, $5, QUAD_AT;
  mad.wide.u32 quad_at, quad_bytes, QUAD_AT, $1;
  STORE_REAL(quad_at, QUAD_VALUE(QUAD_AT), $7, $8, quad_wanted)')
quad_stored:
  m4_popdef(`QUAD_VALUE')}')

// FETCH_GLOBAL(value, space, address of an fp4_global_args, entry): the part that is on the device. The warp need not
// wait before COMPLETE_GLOBAL(result, the same two, that value).
m4_define(`FETCH_GLOBAL', `{
  .reg .pred global_pointed;
  .reg .b32 global_stride;
  .reg .b64 global_at;
  ld$2.b64 global_at, [$3 + GLOBAL_AT];
  ld$2.b32 global_stride, [$3 + GLOBAL_ENTRY_STRIDE];
  setp.ne.u64 global_pointed, global_at, 0;
  mad.wide.u32 global_at, global_stride, $4, global_at;
  mov.b32 $1, ONE;
  @global_pointed ld.global.f32 $1, [global_at];
  }')

m4_define(`COMPLETE_GLOBAL', `{
  .reg .b32 global_value;
  ld$2.b32 global_value, [$3 + GLOBAL_VALUE];
  mul.rn.f32 $1, global_value, $4;
  }')

// LOAD_GLOBAL(as FETCH_GLOBAL): both.
m4_define(`LOAD_GLOBAL', `FETCH_GLOBAL($1, $2, $3, $4) COMPLETE_GLOBAL($1, $2, $3, $1)')
m4_divert(0)m4_dnl
