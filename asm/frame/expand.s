// Expansion: a lane's 32 values as operands of the 16-bit MFMA, without rounding.
// `packed` is four words of codes, or eight of FP8, and then the scale bytes, one a register; `wide` is 16 words. v[one] holds 1.0.
//
// A code times an E4M3 scale has six significant bits and lies in 2^-10..2688, so it is exact in F16 and in BF16.
// A code or an E4M3 value times an E8M0 scale is exact in BF16 wherever float32 holds it.

#define SOURCE_BYTE(byte) op_sel:[(byte)&1,((byte)>>1)&1,0]

// NVFP4's scales are unsigned.
.macro nv_scale factor, byte
  v_and_b32 v[\factor], 0x7F, v[\byte]
  v_cvt_f32_fp8 v[\factor], v[\factor]
.endm

.macro expand_nv_to_f16 wide, packed, one
  scope expand
  vgpr factors, 2
  .irp half, 0, 1
    nv_scale factors+\half, \packed+4+\half
    v_cvt_pk_f16_f32 v[factors+\half], v[factors+\half], v[factors+\half]
  .endr
  .irp pair, UPTO_16
    v_cvt_scalef32_pk_f16_fp4 v[\wide+\pair], v[\packed+\pair/4], v[\one] SOURCE_BYTE(\pair)
  .endr
  .irp pair, UPTO_16
    v_pk_mul_f16 v[\wide+\pair], v[\wide+\pair], v[factors+\pair/8]
  .endr
  end_scope expand
.endm

.macro expand_nv_to_bf16 wide, packed, one
  scope expand
  vgpr factors, 2
  .irp half, 0, 1
    nv_scale factors, \packed+4+\half
    v_mov_b32 v[factors+1], v[factors]
    each 2, expand_word_to_bf16, \wide+8*\half, \packed+2*\half, factors, \one
  .endr
  end_scope expand
.endm

// Eight codes times v[factors], by way of float32: there is no packed BF16 product.
.macro expand_word_to_bf16 word, wide, packed, factors, one
  scope expand_word
  vgpr singles, 8
  .irp pair, UPTO_4
    v_cvt_scalef32_pk_f32_fp4 V2(singles+2*\pair), v[\packed+\word], v[\one] SOURCE_BYTE(\pair)
  .endr
  .irp pair, UPTO_4
    v_pk_mul_f32 V2(singles+2*\pair), V2(singles+2*\pair), V2(\factors)
  .endr
  .irp pair, UPTO_4
    v_cvt_pk_bf16_f32 v[\wide+4*\word+\pair], v[singles+2*\pair], v[singles+2*\pair+1]
  .endr
  end_scope expand_word
.endm

// Takes a scale byte shifted to the exponent, and fills the pair. Byte 0 becomes the denormal 2^-127, and the infinity
// that 255 gives becomes NaN.
.macro mend_mx_scale factors
  v_max_u32 v[\factors], 0x400000, v[\factors]
  v_fma_f32 v[\factors], v[\factors], 0, v[\factors]
  v_mov_b32 v[\factors+1], v[\factors]
.endm

// The conversion applies the scale itself, except in a wave that holds the bytes 0 or 255: the ISA guide does not say
// what it makes of those.
.macro expand_mx_to_bf16 wide, packed, one
  scope expand
  vgpr factors, 2
  v_add_u32 v[factors+1], -1, v[\packed+4]
  v_cmp_le_u32 vcc, 254, v[factors+1]
  v_lshlrev_b32 v[factors], 23, v[\packed+4]
  s_cbranch_vccz .Lordinary\@
  mend_mx_scale factors
  each 4, expand_word_to_bf16, \wide, \packed, factors, \one
  s_branch .Lexpanded\@
.Lordinary\@:
  .irp pair, UPTO_16
    v_cvt_scalef32_pk_bf16_fp4 v[\wide+\pair], v[\packed+\pair/4], v[factors] SOURCE_BYTE(\pair)
  .endr
.Lexpanded\@:
  end_scope expand
.endm

// Four float32 values of a word of E4M3.
.macro widen_fp8 word, singles, packed
  v_cvt_pk_f32_fp8 V2(\singles+4*\word), v[\packed+\word]
  v_cvt_pk_f32_fp8_sdwa V2(\singles+4*\word+2), v[\packed+\word] src0_sel:WORD_1
.endm

.macro scale_pair pair, singles, factors
  v_pk_mul_f32 V2(\singles+2*\pair), V2(\singles+2*\pair), V2(\factors)
.endm

// By way of float32, for which alone the ISA guide says what becomes of the NaN byte.
.macro expand_fp8 wide, packed, scaled, to_bf16
  scope expand
  vgpr factors, 2
  vgpr singles, 8
  .if \scaled
    v_lshlrev_b32 v[factors], 23, v[\packed+8]
    mend_mx_scale factors
  .endif
  .irp eighth, UPTO_4
    each 2, widen_fp8, singles, \packed+2*\eighth
    .if \scaled
      each 4, scale_pair, singles, factors
    .endif
    each 4, narrow_exact_pair, \wide+4*\eighth, singles, \to_bf16
  .endr
  end_scope expand
.endm

.macro narrow_exact_pair pair, wide, singles, to_bf16
  .if \to_bf16
    v_cvt_pk_bf16_f32 v[\wide+\pair], v[\singles+2*\pair], v[\singles+2*\pair+1]
  .else
    v_cvt_pk_f16_f32 v[\wide+\pair], v[\singles+2*\pair], v[\singles+2*\pair+1]
  .endif
.endm

// MX weights span more than F16 does, so they meet F16 activations as BF16. Each activation becomes the sum of its
// top eight bits, in the first 16 words, and its last three, in the next 16.
.macro split_f16 parts, halves
  scope split
  sgpr upper_halves
  vgpr whole, 2
  vgpr rest, 2
  s_mov_b32 s[upper_halves], 0x07060302
  .irp pair, UPTO_16
    widen_pair whole, \halves+\pair, TYPE_F16
    .irp side, 0, 1
      v_and_b32 v[rest+\side], 0xFFFF0000, v[whole+\side]
      v_sub_f32 v[rest+\side], v[whole+\side], v[rest+\side]
      // A true rest is below 256. This makes a number of the NaN that an infinity leaves.
      v_min_f32 v[rest+\side], 256.0, v[rest+\side]
    .endr
    v_perm_b32 v[\parts+\pair], v[whole+1], v[whole], s[upper_halves]
    v_perm_b32 v[\parts+16+\pair], v[rest+1], v[rest], s[upper_halves]
  .endr
  end_scope split
.endm
