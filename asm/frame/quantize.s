// The block quantiser: each lane turns a block of `values` into codes and a scale byte. A block that holds NaN or
// infinity gets the NaN byte and codes of 0. v[one] holds 1.0. Works on all 64 lanes.
//
// Values are float32, or with `half_type` pairs of the F16 or BF16 that s[half_type] names.
// The conversions never see NaN, infinity, or a scale of 2^-127: the ISA guide does not say what they make of those.

#define TARGET_BYTE(byte) op_sel:[0,0,(byte)&1,((byte)>>1)&1]

// The float32 bits of the largest magnitude. As integers, magnitudes keep their order and NaN lies above infinity.
.macro block_peak peak, values, count, half_type
  scope block_peak
  vgpr magnitudes
  v_mov_b32 v[\peak], 0
  .ifb \half_type
    each \count, raise_peak, \peak, \values, magnitudes, 0x7FFFFFFF, v_max_u32
  .else
    each \count/2, raise_peak, \peak, \values, magnitudes, 0x7FFF7FFF, v_pk_max_u16
    s_nop 0
    v_lshrrev_b32 v[magnitudes], 16, v[\peak]
    v_and_b32 v[\peak], 0xFFFF, v[\peak]
    v_max_u32 v[\peak], v[\peak], v[magnitudes]
    widen_values \peak, 1, \half_type
  .endif
  end_scope block_peak
.endm

.macro raise_peak word, peak, values, spare, without_signs, maximum
  v_and_b32 v[\spare], \without_signs, v[\values+\word]
  \maximum v[\peak], v[\peak], v[\spare]
.endm

// s[carry] is INPUT_CARRY. Sets s[usable] to the lanes whose blocks are finite.
.macro quantize_mx codes, scale, usable, values, carry, one, half_type
  scope quantize
  vgprs peak, factor
  block_peak peak, \values, 32, \half_type
  clear \codes, 4
  v_add_u32 v[\scale], s[\carry], v[peak]
  v_lshrrev_b32 v[\scale], 23, v[\scale]
  v_max_u32 v[\scale], 2, v[\scale]
  v_add_u32 v[\scale], -2, v[\scale]
  v_cmp_gt_u32 vcc, F32_INFINITY, v[peak]
  s_mov_b64 S2(\usable), vcc

  // BF16 converts directly, unless some block is not finite, or is so small that denormals could give codes above 0.
  .ifnb \half_type
    s_cmp_eq_u32 s[\half_type], TYPE_BF16
    s_cbranch_scc0 .Lby_float32\@
    s_cmp_eq_u64 S2(\usable), -1
    s_cbranch_scc0 .Lby_float32\@
    v_add_u32 v[factor], -1, v[peak]
    v_cmp_gt_u32 vcc, 8 << 23, v[factor]
    s_cbranch_vccnz .Lby_float32\@
    v_max_u32 v[factor], 1, v[\scale]
    v_lshlrev_b32 v[factor], 23, v[factor]
    // A register rests for one instruction after a byte of it is written.
    .irp byte, UPTO_4
      .irp word, UPTO_4
        v_cvt_scalef32_pk_fp4_bf16 v[\codes+\word], v[\values+4*\word+\byte], v[factor] TARGET_BYTE(\byte)
      .endr
    .endr
    s_branch .Lquantized\@
  .endif

.Lby_float32\@:
  v_sub_u32 v[factor], 254, v[\scale]
  v_lshlrev_b32 v[factor], 23, v[factor]
  s_mov_b64 exec, S2(\usable)
  encode_block \codes, \values, 32, multiply_by, factor, \one, \half_type
  s_not_b64 exec, S2(\usable)
  v_mov_b32 v[\scale], 0xFF
  s_mov_b64 exec, -1
.Lquantized\@:
  .ifnb \half_type
    s_nop 0
  .endif
  end_scope quantize
.endm

// 32 float32 values as eight words of E4M3, under the least scale from 2^-126 that leaves none above 448.
.macro round_to_mxfp8 words, scale, values
  scope round_to_mxfp8
  vgprs peak, factor
  block_peak peak, \values, 32
  clear \words, 8
  // 448 is 1.75 * 2^8, and a larger fraction carries into the exponent.
  v_add_u32 v[\scale], 0x1FFFFF, v[peak]
  v_lshrrev_b32 v[\scale], 23, v[\scale]
  v_max_u32 v[\scale], 9, v[\scale]
  v_add_u32 v[\scale], -8, v[\scale]
  v_cmp_gt_u32 vcc, F32_INFINITY, v[peak]
  v_sub_u32 v[factor], 254, v[\scale]
  v_lshlrev_b32 v[factor], 23, v[factor]
  s_mov_b64 exec, vcc
  each 16, round_pair_to_fp8, \words, \values, factor
  s_not_b64 exec, vcc
  v_mov_b32 v[\scale], 0xFF
  s_mov_b64 exec, -1
  end_scope round_to_mxfp8
.endm

.macro round_pair_to_fp8 pair, words, values, factor
  each 2, multiply_each, \values+2*\pair, \factor, 0
  v_cvt_pk_fp8_f32 v[\words+\pair/2], v[\values+2*\pair], v[\values+2*\pair+1] op_sel:[0,0,\pair%2]
.endm

.macro multiply_by ratio, value, factor
  v_mul_f32 v[\ratio], v[\value], v[\factor]
.endm

// Sets s[mask] to the lanes in which an NVFP4 global scale is a positive normal number.
.macro is_usable_global mask, global
  s_movk_i32 s[\mask], 1 << 8
  v_cmp_class_f32 S2(\mask), v[\global], s[\mask]
.endm

// fp4_derived_global, in place.
.macro derive_global peak
  scope derive_global
  vgpr largest_value
  v_mov_b32 v[largest_value], 2688.0
  divide_f32 \peak, \peak, largest_value
  v_max_u32 v[\peak], F32_LEAST_NORMAL, v[\peak]
  end_scope derive_global
.endm

// Sets s[usable] to the lanes whose blocks are finite and have a step above 0. An unusable global gives the NaN byte.
.macro quantize_nv codes, scale, usable, values, global, one
  scope quantize
  vgprs peak, wanted, step_size
  block_peak peak, \values, 16
  clear \codes, 2
  v_mul_f32 v[wanted], 6.0, v[\global]
  divide_f32 wanted, peak, wanted
  v_cmp_gt_u32 vcc, F32_INFINITY, v[peak]
  is_usable_global \usable, \global
  s_and_b64 S2(\usable), S2(\usable), vcc
  round_to_e4m3 \scale, wanted
  s_not_b64 exec, S2(\usable)
  v_mov_b32 v[\scale], 0x7F
  s_mov_b64 exec, -1
  v_mul_f32 v[step_size], v[wanted], v[\global]
  v_cmp_lt_f32 vcc, 0, v[step_size]
  s_and_b64 S2(\usable), S2(\usable), vcc
  s_mov_b64 exec, S2(\usable)
  encode_block \codes, \values, 16, divide_by, step_size, \one
  s_mov_b64 exec, -1
  end_scope quantize
.endm

.macro divide_by ratio, value, step
  divide_f32 \ratio, \value, \step
  v_min_f32 v[\ratio], 6.0, v[\ratio]
  v_max_f32 v[\ratio], -6.0, v[\ratio]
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

// Passes each of the active lanes' values through the macro `rescale`, with v[by], and converts it.
.macro encode_block codes, values, count, rescale, by, one, half_type
  .ifb \half_type
    each \count/2, encode_pair, \codes, \values, TYPE_F32, \rescale, \by, \one
  .else
    s_cmp_eq_u32 s[\half_type], TYPE_F16
    s_cbranch_scc1 .Lfrom_f16\@
    each \count/2, encode_pair, \codes, \values, TYPE_BF16, \rescale, \by, \one
    s_branch .Lencoded\@
.Lfrom_f16\@:
    each \count/2, encode_pair, \codes, \values, TYPE_F16, \rescale, \by, \one
.Lencoded\@:
  .endif
.endm

.macro encode_pair pair, codes, values, type, rescale, by, one
  scope encode_pair
  vgpr ratios, 2
  .if \type == TYPE_F32
    .set singles_at, \values + 2 * \pair
  .else
    .set singles_at, ratios
    widen_pair ratios, \values+\pair, \type
  .endif
  \rescale ratios, singles_at, \by
  \rescale ratios+1, singles_at+1, \by
  v_cvt_scalef32_pk_fp4_f32 v[\codes+\pair/4], v[ratios], v[ratios+1], v[\one] TARGET_BYTE(\pair)
  end_scope encode_pair
.endm

// Gives a word's eight codes the signs of their float32 values. The ISA guide leaves the sign of a zero code open.
.macro copy_signs word, codes, values
  scope copy_signs
  vgpr top_nibbles
  v_lshrrev_b32 v[top_nibbles], 28, v[\values+8*\word+7]
  .irp code, 6, 5, 4, 3, 2, 1, 0
    v_alignbit_b32 v[top_nibbles], v[top_nibbles], v[\values+8*\word+\code], 28
  .endr
  v_and_b32 v[top_nibbles], 0x88888888, v[top_nibbles]
  v_or_b32 v[\codes+\word], v[\codes+\word], v[top_nibbles]
  end_scope copy_signs
.endm
