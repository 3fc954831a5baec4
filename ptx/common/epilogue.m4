m4_divert(-1)
// From float32 sums to stored results. The kernel's header includes ptx/common/epilogue.h.

// LOAD_GATE(address of an fp4_gate_args among the parameters): declares and loads the registers that GATE reads.
m4_define(`LOAD_GATE', `
  .reg .f32 gate_limit, gate_floor, gate_offset, gate_linear, gate_cubic;
  ld.param.v4.f32 {gate_limit, gate_offset, gate_linear, gate_cubic}, [$1];
  neg.f32 gate_floor, gate_limit;')

// GATE(result, x, u): the gated product. NaN passes through, and no form of tanh is used, since 1 + tanh cancels.
m4_define(`GATE', `{
  .reg .f32 gate_g, gate_up, gate_power;
  min.NaN.f32 gate_g, $2, gate_limit;
  min.NaN.f32 gate_up, $3, gate_limit;
  max.NaN.f32 gate_up, gate_up, gate_floor;
  add.rn.f32 gate_up, gate_up, gate_offset;
  mul.rn.f32 gate_power, gate_g, gate_cubic;
  fma.rn.f32 gate_power, gate_power, gate_g, gate_linear;
  GATE_FINISH($1, gate_g, gate_up, gate_power)
  }')

// GATE_SILU(result, x, u): the same where there is no limit, offset or cubic term, at half the cost.
m4_define(`GATE_SILU', `GATE_FINISH($1, $2, $3, gate_linear)')

// GATE_FINISH(result, g, up, slope): g / (1 + 2^(slope * g)) * up.
// The sigmoid is computed times 2^24, so that a subnormal one is not flushed; 0f33800000 is 2^-24.
m4_define(`GATE_FINISH', `{
  .reg .f32 gate_ratio;
  fma.rn.f32 gate_ratio, $4, $2, 0fC1C00000;
  ex2.approx.ftz.f32 gate_ratio, gate_ratio;
  add.rn.f32 gate_ratio, gate_ratio, 0f33800000;
  rcp.approx.ftz.f32 gate_ratio, gate_ratio;
  mul.rn.f32 gate_ratio, gate_ratio, 0f33800000;
  mul.rn.f32 gate_ratio, $2, gate_ratio;
  mul.rn.f32 $1, gate_ratio, $3;
  }')

// LOAD_REAL(result, address, type, predicate): one F16, BF16 or F32 value, or 0 where the predicate is false.
m4_define(`LOAD_REAL', `{
  .reg .pred real_wide, real_narrow, real_is_f16;
  .reg .b16 real_half, real_zero;
  setp.eq.and.u32 real_wide|real_narrow, $3, TYPE_F32, $4;
  setp.eq.u32 real_is_f16, $3, TYPE_F16;
  mov.b16 real_zero, 0;
  mov.b16 real_half, 0;
  @real_narrow ld.global.b16 real_half, [$2];
  mov.b32 $1, {real_zero, real_half};
  @real_is_f16 cvt.f32.f16 $1, real_half;
  @real_wide ld.global.f32 $1, [$2];
  }')

// FETCH_REAL(narrow, wide, address, type, predicate) and WIDEN_REAL(result, narrow, wide, type): LOAD_REAL in two halves,
// between which the warp need not wait. Two loads into one register would make it.
m4_define(`FETCH_REAL', `{
  .reg .pred real_wide, real_narrow;
  setp.eq.and.u32 real_wide|real_narrow, $4, TYPE_F32, $5;
  @real_narrow ld.global.u16 $1, [$3];
  @real_wide ld.global.b32 $2, [$3];
  }')

// Both registers must have been zero before the first fetch.
m4_define(`WIDEN_REAL', `{
  .reg .pred real_is_f16;
  .reg .b16 real_half;
  setp.eq.u32 real_is_f16, $4, TYPE_F16;
  cvt.u16.u32 real_half, $2;
  mad.lo.u32 $1, $2, 0x10000, $3;
  @real_is_f16 cvt.f32.f16 $1, real_half;
  }')

// TIMES_POINTED(value, address, index): multiplies by float number `index' there, unless the address is null.
m4_define(`TIMES_POINTED', `{
  .reg .pred pointed_present;
  .reg .f32 pointed;
  .reg .b64 pointed_at;
  setp.ne.u64 pointed_present, $2, 0;
  mad.wide.u32 pointed_at, $3, 4, $2;
  mov.b32 pointed, 0f3F800000;
  @pointed_present ld.global.f32 pointed, [pointed_at];
  mul.rn.f32 $1, $1, pointed;
  }')

// STORE_REAL(address, value, type, predicate): rounds one value to F16, BF16 or F32 and stores it.
m4_define(`STORE_REAL', `{
  .reg .pred real_wide, real_narrow, real_is_f16;
  .reg .b16 real_half;
  setp.eq.and.u32 real_wide|real_narrow, $3, TYPE_F32, $4;
  setp.eq.u32 real_is_f16, $3, TYPE_F16;
  cvt.rn.bf16.f32 real_half, $2;
  @real_is_f16 cvt.rn.f16.f32 real_half, $2;
  @real_narrow st.global.b16 [$1], real_half;
  @real_wide st.global.f32 [$1], $2;
  }')
m4_divert(0)m4_dnl
