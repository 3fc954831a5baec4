// The gate. A new activation is written here, and nowhere else in asm/.

// Turns the four values of a patch's first fragment and the four of its second into four results, in the first.
.macro activate_patch patch, record
  scope activate_patch
  .irp name, linear, cubic, limit, offset
    sgpr gate_\name
  .endr
  load_fields gate_linear, \record, PRODUCT_FINISH+FINISH_LINEAR
  load_fields gate_cubic, \record, PRODUCT_FINISH+FINISH_CUBIC
  load_fields gate_limit, \record, PRODUCT_FINISH+FINISH_LIMIT
  load_fields gate_offset, \record, PRODUCT_FINISH+FINISH_OFFSET
  s_waitcnt lgkmcnt(0)
  .irp index, UPTO_4
    v_minimum3_f32 v[\patch+\index], v[\patch+\index], s[gate_limit], s[gate_limit]
    times_sigmoid \patch+\index, \patch+\index, gate_linear, gate_cubic
    v_minimum3_f32 v[\patch+4+\index], v[\patch+4+\index], s[gate_limit], s[gate_limit]
    v_maximum3_f32 v[\patch+4+\index], v[\patch+4+\index], -s[gate_limit], -s[gate_limit]
    v_add_f32 v[\patch+4+\index], s[gate_offset], v[\patch+4+\index]
    v_mul_f32 v[\patch+\index], v[\patch+\index], v[\patch+4+\index]
  .endr
  end_scope activate_patch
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
