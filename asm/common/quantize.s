// The block quantiser: each lane turns a block of s[source_type] values in `wide` into codes and a scale byte.
// A block that holds NaN or infinity gets the NaN byte and codes of 0. v[one] holds 1.0. Works on all 64 lanes.
//
// The conversions never see NaN, infinity, or a scale of 2^-127: the ISA guide does not say what they make of those.

#define TARGET_BYTE(byte) op_sel:[0,0,(byte)&1,((byte)>>1)&1]

// The float32 bits of the largest magnitude. As integers, magnitudes keep their order and NaN lies above infinity.
.macro block_peak peak, wide, words
  scope block_peak
  vgpr magnitudes
  v_and_b32 v[\peak], 0x7FFF7FFF, v[\wide]
  each \words-1, raise_peak, \peak, \wide+1
  s_nop 0
  v_lshrrev_b32 v[magnitudes], 16, v[\peak]
  v_and_b32 v[\peak], 0xFFFF, v[\peak]
  v_max_u32 v[\peak], v[\peak], v[magnitudes]
  widen_values \peak, 1, source_type
  end_scope block_peak
.endm

.macro raise_peak word, peak, wide
  v_and_b32 v[magnitudes], 0x7FFF7FFF, v[\wide+\word]
  v_pk_max_u16 v[\peak], v[\peak], v[magnitudes]
.endm

// Sets s[usable], which the caller declares, to the lanes whose blocks are finite.
.macro quantize_mx codes, scale, wide
  scope quantize
  vgprs peak, factor
  block_peak peak, \wide, 16
  clear \codes, 4
  v_add_u32 v[\scale], s[round_carry], v[peak]
  v_lshrrev_b32 v[\scale], 23, v[\scale]
  v_max_u32 v[\scale], 2, v[\scale]
  v_add_u32 v[\scale], -2, v[\scale]
  v_cmp_gt_u32 vcc, F32_INFINITY, v[peak]
  s_mov_b64 S2(usable), vcc

  // BF16 converts directly, unless some block is not finite, or is so small that denormals could give codes above 0.
  s_cmp_eq_u32 s[source_type], TYPE_BF16
  s_cbranch_scc0 .Lby_float32\@
  s_cmp_eq_u64 S2(usable), -1
  s_cbranch_scc0 .Lby_float32\@
  v_add_u32 v[factor], -1, v[peak]
  v_cmp_gt_u32 vcc, 8 << 23, v[factor]
  s_cbranch_vccnz .Lby_float32\@
  v_max_u32 v[factor], 1, v[\scale]
  v_lshlrev_b32 v[factor], 23, v[factor]
  // A register rests for one instruction after a byte of it is written.
  .irp byte, UPTO_4
    .irp word, UPTO_4
      v_cvt_scalef32_pk_fp4_bf16 v[\codes+\word], v[\wide+4*\word+\byte], v[factor] TARGET_BYTE(\byte)
    .endr
  .endr
  s_branch .Lquantized\@

.Lby_float32\@:
  v_sub_u32 v[factor], 254, v[\scale]
  v_lshlrev_b32 v[factor], 23, v[factor]
  s_mov_b64 exec, S2(usable)
  encode_block \codes, \wide, 16, multiply_by_factor
  s_not_b64 exec, S2(usable)
  v_mov_b32 v[\scale], 0xFF
  s_mov_b64 exec, -1
.Lquantized\@:
  s_nop 0
  end_scope quantize
.endm

.macro multiply_by_factor value
  v_mul_f32 v[\value], v[\value], v[factor]
.endm

// Sets s[usable] to the lanes whose blocks are finite and have a step above 0.
.macro quantize_nv codes, scale, wide, global
  scope quantize
  vgprs peak, wanted, step_size, six
  block_peak peak, \wide, 8
  clear \codes, 2
  v_mov_b32 v[six], 6.0
  v_mul_f32 v[wanted], v[six], v[\global]
  divide_f32 wanted, peak, wanted
  v_cmp_gt_u32 vcc, F32_INFINITY, v[peak]
  v_cmp_o_f32 S2(usable), v[wanted], v[wanted]
  s_and_b64 S2(usable), S2(usable), vcc
  round_to_e4m3 \scale, wanted
  s_not_b64 exec, S2(usable)
  v_mov_b32 v[\scale], 0x7F
  s_mov_b64 exec, -1
  v_mul_f32 v[step_size], v[wanted], v[\global]
  v_cmp_lt_f32 vcc, 0, v[step_size]
  s_and_b64 S2(usable), S2(usable), vcc
  s_mov_b64 exec, S2(usable)
  encode_block \codes, \wide, 8, divide_by_step
  s_mov_b64 exec, -1
  end_scope quantize
.endm

.macro divide_by_step value
  divide_f32 \value, \value, step_size
  v_med3_f32 v[\value], v[\value], -v[six], v[six]
.endm

// Rounds `value`, in place, to the nearest of 0..448 that E4M3 holds, and gives its byte.
.macro round_to_e4m3 byte, value
  scope round_to_e4m3
  vgpr anchor
  v_max_f32 v[\value], 0, v[\value]
  v_min_f32 v[\value], 448.0, v[\value]
  // Added to a power of two 2^20 times its own, a value keeps three fraction bits. Below 2^-6 the spacing stays.
  v_and_b32 v[anchor], F32_INFINITY, v[\value]
  v_max_u32 v[anchor], (127 - 6) << 23, v[anchor]
  v_add_u32 v[anchor], 20 << 23, v[anchor]
  v_add_f32 v[\value], v[\value], v[anchor]
  v_sub_u32 v[\byte], v[\value], v[anchor]
  v_sub_f32 v[\value], v[\value], v[anchor]
  v_lshrrev_b32 v[anchor], 20, v[anchor]
  v_add_u32 v[\byte], v[\byte], v[anchor]
  v_subrev_u32 v[\byte], 8 * (127 - 6 + 20), v[\byte]
  end_scope round_to_e4m3
.endm

// Widens the active lanes' values, passes each through the macro `rescale`, and converts them.
.macro encode_block codes, wide, words, rescale
  scope encode_block
  vgpr ratios, 2
  s_cmp_eq_u32 s[source_type], TYPE_F16
  s_cbranch_scc1 .Lfrom_f16\@
  each \words, encode_pair, \codes, \wide, TYPE_BF16, \rescale
  s_branch .Lencoded\@
.Lfrom_f16\@:
  each \words, encode_pair, \codes, \wide, TYPE_F16, \rescale
.Lencoded\@:
  end_scope encode_block
.endm

.macro encode_pair pair, codes, wide, type, rescale
  widen_pair ratios, \wide+\pair, \type
  \rescale ratios
  \rescale ratios+1
  v_cvt_scalef32_pk_fp4_f32 v[\codes+\pair/4], v[ratios], v[ratios+1], v[one] TARGET_BYTE(\pair)
.endm

// Gives a word's eight codes the signs of their values. The ISA guide leaves the sign of a zero code open.
.macro copy_signs word, codes, wide
  scope copy_signs
  sgprs even_bytes, odd_bytes
  vgprs first_tops, last_tops, even_signs, odd_signs
  s_mov_b32 s[even_bytes], 0x06040200
  s_mov_b32 s[odd_bytes], 0x07050301
  v_perm_b32 v[first_tops], v[\wide+4*\word+1], v[\wide+4*\word], s[odd_bytes]
  v_perm_b32 v[last_tops], v[\wide+4*\word+3], v[\wide+4*\word+2], s[odd_bytes]
  v_perm_b32 v[even_signs], v[last_tops], v[first_tops], s[even_bytes]
  v_perm_b32 v[odd_signs], v[last_tops], v[first_tops], s[odd_bytes]
  v_lshrrev_b32 v[even_signs], 4, v[even_signs]
  v_and_b32 v[even_signs], 0x08080808, v[even_signs]
  v_and_b32 v[odd_signs], 0x80808080, v[odd_signs]
  v_or3_b32 v[\codes+\word], v[\codes+\word], v[even_signs], v[odd_signs]
  end_scope copy_signs
.endm
