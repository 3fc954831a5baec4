// Arithmetic that takes more than one instruction.

#define F32_INFINITY 0x7F800000
#define F32_LEAST_NORMAL 0x00800000
#define LOG2_E 1.442695041

// Scalar. `divisor` is a DIVISOR, whose reciprocal gives a quotient that is at most 1 short.
.macro divide quotient, remainder, dividend, divisor
  scope divide
  sgpr excess
  s_mul_hi_u32 s[\quotient], s[\dividend], s[FIELD(\divisor,DIVISOR_RECIPROCAL)]
  s_mul_i32 s[excess], s[\quotient], s[FIELD(\divisor,DIVISOR_VALUE)]
  s_sub_u32 s[\remainder], s[\dividend], s[excess]
  s_cmp_ge_u32 s[\remainder], s[FIELD(\divisor,DIVISOR_VALUE)]
  s_cselect_b32 s[excess], s[FIELD(\divisor,DIVISOR_VALUE)], 0
  s_addc_u32 s[\quotient], s[\quotient], 0
  s_sub_u32 s[\remainder], s[\remainder], s[excess]
  end_scope divide
.endm

// Scalar: a 64-bit pointer += index * a 64-bit stride.
.macro move_pointer pointer, index, stride
  scope move_pointer
  sgprs move_low, move_high
  s_mul_i32 s[move_low], s[\index], s[\stride+1]
  s_mul_hi_u32 s[move_high], s[\index], s[\stride]
  s_add_u32 s[move_high], s[move_high], s[move_low]
  s_mul_i32 s[move_low], s[\index], s[\stride]
  s_add_u32 s[\pointer], s[\pointer], s[move_low]
  s_addc_u32 s[\pointer+1], s[\pointer+1], s[move_high]
  end_scope move_pointer
.endm

// For each lane: address = a scalar pointer + index * a scalar 64-bit stride.
.macro index_pointer address, pointer, index, stride
  scope index_pointer
  vgpr index_high
  v_mov_b64 V2(\address), S2(\pointer)
  v_mul_lo_u32 v[index_high], v[\index], s[\stride+1]
  v_mad_u64_u32 V2(\address), vcc, v[\index], s[\stride], V2(\address)
  v_add_u32 v[\address+1], v[\address+1], v[index_high]
  end_scope index_pointer
.endm

// An inclusive scan over the wave, for an operation whose identity is 0.
.macro scan operation, value
  .irp distance, 1, 2, 4, 8
    s_nop 1
    \operation\()_dpp v[\value], v[\value], v[\value] row_shr:\distance bound_ctrl:1
  .endr
  s_nop 1
  \operation\()_dpp v[\value], v[\value], v[\value] row_bcast:15 row_mask:0xA
  s_nop 1
  \operation\()_dpp v[\value], v[\value], v[\value] row_bcast:31 row_mask:0xC
.endm

// s[total] becomes that operation over all lanes. Spoils v[value].
.macro wave_total total, operation, value
  scan \operation, \value
  s_nop 0
  v_readlane_b32 s[\total], v[\value], WAVE_LANES - 1
  s_nop 1
.endm

// IEEE float32 division: two Newton steps between the hardware's own range scaling and fix-up.
.macro divide_f32 quotient, numerator, denominator
  scope divide_f32
  vgprs scaled_numerator, scaled_denominator, inverse, residual, estimate
  v_div_scale_f32 v[scaled_denominator], vcc, v[\denominator], v[\denominator], v[\numerator]
  v_rcp_f32 v[inverse], v[scaled_denominator]
  v_div_scale_f32 v[scaled_numerator], vcc, v[\numerator], v[\denominator], v[\numerator]
  v_fma_f32 v[residual], -v[scaled_denominator], v[inverse], 1.0
  v_fma_f32 v[inverse], v[residual], v[inverse], v[inverse]
  v_mul_f32 v[estimate], v[scaled_numerator], v[inverse]
  v_fma_f32 v[residual], -v[scaled_denominator], v[estimate], v[scaled_numerator]
  v_fma_f32 v[estimate], v[residual], v[inverse], v[estimate]
  v_fma_f32 v[residual], -v[scaled_denominator], v[estimate], v[scaled_numerator]
  v_div_fmas_f32 v[estimate], v[residual], v[inverse], v[estimate]
  v_div_fixup_f32 v[\quotient], v[estimate], v[\denominator], v[\numerator]
  end_scope divide_f32
.endm

// Two float32 from a word of two values of a type known when assembling.
.macro widen_pair pair, word, type
  .if \type == TYPE_F16
    v_cvt_f32_f16 v[\pair], v[\word]
    v_cvt_f32_f16_sdwa v[\pair+1], v[\word] dst_unused:UNUSED_PAD src0_sel:WORD_1
  .else
    v_lshlrev_b32 v[\pair], 16, v[\word]
    v_and_b32 v[\pair+1], 0xFFFF0000, v[\word]
  .endif
.endm

// Makes float32, in place, of `count` values in the low bits of their registers. s[type] is F16, BF16 or F32.
.macro widen_values first, count, type
  s_cmp_eq_u32 s[\type], TYPE_F32
  s_cbranch_scc1 .Lwidened\@
  s_cmp_eq_u32 s[\type], TYPE_F16
  s_cbranch_scc1 .Lwiden_f16\@
  each \count, widen_value, \first, TYPE_BF16
  s_branch .Lwidened\@
.Lwiden_f16\@:
  each \count, widen_value, \first, TYPE_F16
.Lwidened\@:
.endm

.macro widen_value index, first, type
  .if \type == TYPE_F16
    v_cvt_f32_f16 v[\first+\index], v[\first+\index]
  .else
    v_lshlrev_b32 v[\first+\index], 16, v[\first+\index]
  .endif
.endm

// Rounds `count` pairs of float32 to words of two F16 or BF16 values, as s[type] says.
.macro narrow_pairs words, pairs, count, type
  s_cmp_eq_u32 s[\type], TYPE_F16
  s_cbranch_scc1 .Lnarrow_f16\@
  each \count, narrow_pair, \words, \pairs, v_cvt_pk_bf16_f32
  s_branch .Lnarrowed\@
.Lnarrow_f16\@:
  each \count, narrow_pair, \words, \pairs, v_cvt_pk_f16_f32
.Lnarrowed\@:
.endm

.macro narrow_pair index, words, pairs, conversion
  \conversion v[\words+\index], v[\pairs+2*\index], v[\pairs+2*\index+1]
.endm
