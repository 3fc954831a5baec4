m4_divert(-1)
// The activations and the gate. NaN passes through all of them.

// TIMES_SIGMOID(value, g, slope): divides by 1 + 2^(slope * g). No form of tanh is used, since 1 + tanh cancels.
// The sigmoid is computed times 2^24, so that a subnormal one is not flushed; 0f33800000 is 2^-24.
m4_define(`TIMES_SIGMOID', `{
  .reg .f32 gate_ratio;
  fma.rn.f32 gate_ratio, $3, $2, 0fC1C00000;
  ex2.approx.ftz.f32 gate_ratio, gate_ratio;
  add.rn.f32 gate_ratio, gate_ratio, 0f33800000;
  rcp.approx.ftz.f32 gate_ratio, gate_ratio;
  mul.rn.f32 gate_ratio, gate_ratio, 0f33800000;
  mul.rn.f32 $1, $1, gate_ratio;
  }')

// SOFT_LIMIT(result, value, limit): limit * tanh(value / limit).
m4_define(`SOFT_LIMIT', `
  div.full.f32 $1, $2, $3;
  tanh.approx.f32 $1, $1;
  mul.rn.f32 $1, $1, $3;')

// EACH_GATED(values, count, `what to do with GATE_X and GATE_U'): the values of b come first, then as many of b2.
m4_define(`EACH_GATED', `FOR(`GATE_AT', $2, `
  m4_define(`GATE_X', REG($1, GATE_AT))m4_define(`GATE_U', REG($1, ($2) + GATE_AT))$3')')

// SWIGLU(values, count, space, address of an fp4_finish_args): the gate where FINISH_SHAPED is not set.
m4_define(`SWIGLU', `{
  .reg .f32 gate_linear;
  ld$3.f32 gate_linear, [$4 + FINISH_LINEAR];
  EACH_GATED($1, $2, `TIMES_SIGMOID(GATE_X, GATE_X, gate_linear)
  mul.rn.f32 GATE_X, GATE_X, GATE_U;')
  }')

// ACTIVATE(the same): f(x) in place of each x.
m4_define(`ACTIVATE', `{
  .reg .pred gate_is;
  .reg .b32 gate_linear, gate_cubic, gate_limit, gate_ceiling, gate_other;
  ld$3.v4.b32 {gate_linear, gate_cubic, gate_limit, gate_ceiling}, [$4 + FINISH_LINEAR];
  HAS_BITS(gate_is, $3, $4 + FINISH_OPTIONS, FINISH_RELU2 | FINISH_SITU)
  @gate_is bra.uni gate_no_sigmoid;
  EACH_GATED($1, $2, `min.NaN.f32 GATE_X, GATE_X, gate_limit;
  mul.rn.f32 gate_other, GATE_X, gate_cubic;
  fma.rn.f32 gate_other, gate_other, GATE_X, gate_linear;
  TIMES_SIGMOID(GATE_X, GATE_X, gate_other)
  min.NaN.f32 GATE_X, GATE_X, gate_ceiling;')
  bra.uni gate_activated;
gate_no_sigmoid:
  HAS_BITS(gate_is, $3, $4 + FINISH_OPTIONS, FINISH_SITU)
  @gate_is bra.uni gate_situ;
  EACH_GATED($1, $2, `min.NaN.f32 GATE_X, GATE_X, gate_limit;
  max.NaN.f32 GATE_X, GATE_X, 0f00000000;
  mul.rn.f32 GATE_X, GATE_X, GATE_X;')
  bra.uni gate_activated;
gate_situ:
  EACH_GATED($1, $2, `SOFT_LIMIT(gate_other, GATE_X, gate_limit)
  TIMES_SIGMOID(gate_other, GATE_X, gate_linear)
  mov.b32 GATE_X, gate_other;')
gate_activated:
  }')

// TIMES_UP(the same): multiplies each f(x) by its limited u.
m4_define(`TIMES_UP', `{
  .reg .pred gate_is;
  .reg .b32 gate_limit, gate_floor, gate_offset;
  ld$3.v2.b32 {gate_limit, gate_offset}, [$4 + FINISH_UP_LIMIT];
  HAS_BITS(gate_is, $3, $4 + FINISH_OPTIONS, FINISH_SITU)
  @!gate_is bra.uni gate_clamp;
  EACH_GATED($1, $2, `SOFT_LIMIT(GATE_U, GATE_U, gate_limit)')
gate_clamp:
  neg.f32 gate_floor, gate_limit;
  EACH_GATED($1, $2, `min.NaN.f32 GATE_U, GATE_U, gate_limit;
  max.NaN.f32 GATE_U, GATE_U, gate_floor;
  add.rn.f32 GATE_U, GATE_U, gate_offset;
  mul.rn.f32 GATE_X, GATE_X, GATE_U;')
  }')
m4_divert(0)m4_dnl
