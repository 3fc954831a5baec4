// Activations and the gate, as FINISH defines them. A new activation is written here, and nowhere else in asm/.

// With a gate, a patch's two fragments become four results, in the first. Without, each value is activated.
.macro activate_patch patch, record, options
  scope activate_patch
  load_new linear, \record, PRODUCT_FINISH+FINISH_LINEAR
  load_new cubic, \record, PRODUCT_FINISH+FINISH_CUBIC
  load_new limit, \record, PRODUCT_FINISH+FINISH_LIMIT
  load_new ceiling, \record, PRODUCT_FINISH+FINISH_CEILING
  load_new up_limit, \record, PRODUCT_FINISH+FINISH_UP_LIMIT
  load_new up_offset, \record, PRODUCT_FINISH+FINISH_OFFSET
  s_waitcnt lgkmcnt(0)
  activate_fragment \patch, \options, linear, cubic, limit, ceiling
  unless_any \options, FINISH_GATED, .Lno_gate\@
  unless_any \options, FINISH_SITU, .Lclamp\@
  each 4, soft_limit, \patch+4, up_limit
  s_branch .Llimited\@
.Lclamp\@:
  each 4, clamp_and_shift, \patch+4, up_limit, up_offset
.Llimited\@:
  each 4, multiply_each, \patch, \patch+4, 1
  s_branch .Lactivated\@
.Lno_gate\@:
  activate_fragment \patch+4, \options, linear, cubic, limit, ceiling
.Lactivated\@:
  end_scope activate_patch
.endm

.macro activate_fragment values, options, linear, cubic, limit, ceiling
  unless_any \options, FINISH_RELU2, .Lnot_relu2\@
  each 4, relu2, \values, \limit
  s_branch .Ldone\@
.Lnot_relu2\@:
  unless_any \options, FINISH_SITU, .Lswish\@
  each 4, situ, \values, \linear, \cubic, \limit
  s_branch .Ldone\@
.Lswish\@:
  each 4, swish, \values, \linear, \cubic, \limit, \ceiling
.Ldone\@:
.endm

// These minima and maxima let NaN through.
.macro at_most value, limit
  v_minimum3_f32 v[\value], v[\value], s[\limit], s[\limit]
.endm

.macro clamp_and_shift index, values, limit, offset
  at_most \values+\index, \limit
  v_maximum3_f32 v[\values+\index], v[\values+\index], -s[\limit], -s[\limit]
  v_add_f32 v[\values+\index], s[\offset], v[\values+\index]
.endm

.macro relu2 index, values, limit
  at_most \values+\index, \limit
  v_maximum3_f32 v[\values+\index], v[\values+\index], 0, 0
  v_mul_f32 v[\values+\index], v[\values+\index], v[\values+\index]
.endm

.macro swish index, values, linear, cubic, limit, ceiling
  at_most \values+\index, \limit
  times_sigmoid \values+\index, \values+\index, \linear, \cubic
  at_most \values+\index, \ceiling
.endm

.macro situ index, values, linear, cubic, limit
  scope situ
  vgpr unlimited
  v_mov_b32 v[unlimited], v[\values+\index]
  soft_limit \index, \values, \limit
  times_sigmoid \values+\index, unlimited, \linear, \cubic
  end_scope situ
.endm

// limit * tanh(x / limit). For y = |x| / limit that is (1 - e^-2y) / (1 + e^-2y), or below 1/8, where that cancels,
// the series y - y^3 / 3 + 2 y^5 / 15.
.macro soft_limit index, values, limit
  scope soft_limit
  vgprs ratio, decay, far, near
  v_rcp_f32 v[ratio], s[\limit]
  v_mov_b32 v[near], 0.13333333
  v_mul_f32 v[ratio], |v[\values+\index]|, v[ratio]
  v_cmp_gt_f32 vcc, 0.125, v[ratio]
  v_mul_f32 v[decay], -2.885390082, v[ratio]
  v_exp_f32 v[decay], v[decay]
  v_mul_f32 v[ratio], v[ratio], v[ratio]
  v_add_f32 v[far], 1.0, v[decay]
  v_rcp_f32 v[far], v[far]
  v_fmaak_f32 v[near], v[near], v[ratio], -0.33333333
  v_fma_f32 v[far], -v[decay], v[far], v[far]
  v_fma_f32 v[near], v[near], v[ratio], 1.0
  v_mul_f32 v[far], s[\limit], v[far]
  v_mul_f32 v[near], v[near], v[\values+\index]
  v_and_b32 v[decay], 0x80000000, v[\values+\index]
  v_or_b32 v[far], v[far], v[decay]
  v_cndmask_b32 v[\values+\index], v[far], v[near], vcc
  end_scope soft_limit
.endm

// v[value] /= 1 + 2^(linear * x + cubic * x^3).
.macro times_sigmoid value, x, linear, cubic
  scope times_sigmoid
  vgprs power, tail
  // The square stays finite, so that a cubic factor of 0 cancels it.
  v_mul_f32 v[power], v[\x], v[\x]
  v_min_f32 v[power], 0x7F000000, v[power]
  v_mul_f32 v[power], s[\cubic], v[power]
  v_add_f32 v[power], s[\linear], v[power]
  v_mul_f32 v[power], v[\x], v[power]
  // The transcendentals flush denormals, so a sigmoid below 2^-64 is formed as two factors.
  v_sub_f32 v[tail], 64.0, v[power]
  v_min_f32 v[power], 64.0, v[power]
  v_exp_f32 v[power], v[power]
  v_min_f32 v[tail], 0, v[tail]
  v_add_f32 v[power], 1.0, v[power]
  v_rcp_f32 v[power], v[power]
  v_exp_f32 v[tail], v[tail]
  v_mul_f32 v[\value], v[\value], v[power]
  v_mul_f32 v[\value], v[tail], v[\value]
  end_scope times_sigmoid
.endm
