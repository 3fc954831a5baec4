// Input: which rows of a a product reads, a block of one as float32, and the norm. quantize.s has the rest.

// Turns `count` registers of the product's rows into rows of a, through s[row_index] unless that is null. s[live] has a
// mask for each register, and loses the lanes that are sent outside a's s[a_rows] rows.
.macro gather_rows rows, live, count, row_index, a_rows
  scope gather_rows
  vgpr index_address, 2
  s_cmp_eq_u64 S2(\row_index), 0
  s_cbranch_scc1 .Lgathered\@
  each \count, look_up_row, \rows, \live, \row_index, index_address
  s_waitcnt vmcnt(0)
  s_mov_b64 exec, -1
  each \count, check_row, \rows, \live, \a_rows
.Lgathered\@:
  end_scope gather_rows
.endm

.macro look_up_row index, rows, live, row_index, address
  s_mov_b64 exec, S2(\live+2*\index)
  v_mad_u64_u32 V2(\address), vcc, v[\rows+\index], 4, S2(\row_index)
  global_load_dword v[\rows+\index], V2(\address), off
.endm

.macro check_row index, rows, live, a_rows
  v_cmp_gt_u32 vcc, s[\a_rows], v[\rows+\index]
  s_and_b64 S2(\live+2*\index), S2(\live+2*\index), vcc
.endm

// Asks for block v[block], of `count` values of type s[type], in the active lanes. `row_address` is a pair of
// registers of either kind, and a multiple of s[alignment].
.macro ask_for_reals values, count, row_address, block, type, alignment
  scope ask_for_reals
  sgpr block_bytes
  vgpr block_address, 2
  value_size block_bytes, \type
  s_mul_i32 s[block_bytes], s[block_bytes], \count
  v_mov_b64 V2(block_address), \row_address
  v_mad_u64_u32 V2(block_address), vcc, v[\block], s[block_bytes], V2(block_address)
  s_cmp_eq_u32 s[\type], TYPE_F32
  s_cbranch_scc0 .Lhalves\@
  load_words \values, \count, block_address, 0
  s_branch .Lasked\@
.Lhalves\@:
  read_words \values+\count/2, \count/2, block_address, \alignment
.Lasked\@:
  end_scope ask_for_reals
.endm

// Waits for them, and makes them float32.
.macro receive_reals values, count, type
  s_waitcnt vmcnt(0)
  s_cmp_eq_u32 s[\type], TYPE_F32
  s_cbranch_scc1 .Lreceived\@
  s_cmp_eq_u32 s[\type], TYPE_F16
  s_cbranch_scc1 .Lf16\@
  each \count/2, widen_downward, \values, \count, TYPE_BF16
  s_branch .Lreceived\@
.Lf16\@:
  each \count/2, widen_downward, \values, \count, TYPE_F16
.Lreceived\@:
.endm

.macro widen_downward pair, values, count, type
  widen_pair \values+2*\pair, \values+\count/2+\pair, \type
.endm

// A unit of FP8 or MXFP8, as float32, in the active lanes. The view's data already points at row s[row].
.macro read_fp8_unit values, view, row, unit, type, alignment
  scope read_fp8_unit
  vgpr unit_address, 2
  vgpr unit_factors, 2
  vgpr unit_words, 4
  v_mad_u64_u32 V2(unit_address), vcc, v[\unit], UNIT_VALUES, S2(FIELD(\view,VIEW_DATA))
  read_words unit_words, 4, unit_address, \alignment
  v_mov_b32 v[unit_factors], 127
  s_cmp_eq_u32 s[\type], TYPE_MXFP8
  s_cbranch_scc0 .Lscale_known\@
  v_mov_b32 v[unit_factors], s[\row]
  v_lshrrev_b32 v[unit_factors+1], 1, v[\unit]
  scale_address unit_address, \view, unit_factors, unit_factors+1
  global_load_ubyte v[unit_factors], V2(unit_address), off
.Lscale_known\@:
  s_waitcnt vmcnt(0)
  v_lshlrev_b32 v[unit_factors], 23, v[unit_factors]
  mend_mx_scale unit_factors
  each 4, widen_fp8, \values, unit_words
  each 8, scale_pair, \values, unit_factors
  end_scope read_fp8_unit
.endm

// Raises v[peak] to the largest finite magnitude among float32 values.
.macro raise_finite_peak peak, values, count
  each \count, raise_if_finite, \peak, \values
.endm

// Times 0, only a finite value gives 0, and the maximum passes over NaN.
.macro raise_if_finite index, peak, values
  scope raise_if_finite
  vgpr finite
  v_fma_f32 v[finite], v[\values+\index], 0, |v[\values+\index]|
  v_max_f32 v[\peak], v[\peak], v[finite]
  end_scope raise_if_finite
.endm

// ---- RMSNorm ----

// Squares are summed twice: as they are, and made smaller, for a row whose plain sum overflows.
#define SQUARES_SIZE 2
#define SHRINK ((127 - 80) << 23)

.macro add_squares squares, values, count
  each \count, add_square, \squares, \values
.endm

.macro add_square index, squares, values
  scope add_square
  vgpr shrunk
  v_mul_f32 v[shrunk], SHRINK, v[\values+\index]
  v_fma_f32 v[\squares], v[\values+\index], v[\values+\index], v[\squares]
  v_fma_f32 v[\squares+1], v[shrunk], v[shrunk], v[\squares+1]
  end_scope add_square
.endm

// 1 / sqrt(mean + epsilon), from the squares of a whole row of s[k] values.
.macro inverse_rms result, squares, k, epsilon
  scope inverse_rms
  sgpr overflowed, 2
  vgprs length, added, root_factor
  v_mov_b32 v[added], F32_INFINITY
  v_cmp_eq_u32 S2(overflowed), v[\squares], v[added]
  v_mov_b32 v[added], s[\epsilon]
  v_mov_b32 v[root_factor], SHRINK
  v_cndmask_b32 v[\result], v[\squares], v[\squares+1], S2(overflowed)
  v_cndmask_b32 v[added], v[added], 0, S2(overflowed)
  v_cndmask_b32 v[root_factor], 1.0, v[root_factor], S2(overflowed)
  v_cvt_f32_u32 v[length], s[\k]
  divide_f32 \result, \result, length
  v_add_f32 v[\result], v[\result], v[added]
  v_rsq_f32 v[\result], v[\result]
  s_nop 0
  v_mul_f32 v[\result], v[\result], v[root_factor]
  end_scope inverse_rms
.endm

// Asks for a block of the norm's weights, which are aligned to their type at least.
.macro ask_for_norm weights, count, norm, block, type
  scope ask_for_norm
  sgpr norm_alignment
  s_and_b32 s[norm_alignment], s[\norm], 3
  s_cselect_b32 s[norm_alignment], 2, 4
  ask_for_reals \weights, \count, S2(\norm), \block, \type, norm_alignment
  end_scope ask_for_norm
.endm

.macro multiply_each index, values, factors, factor_step
  v_mul_f32 v[\values+\index], v[\values+\index], v[\factors+\factor_step*\index]
.endm
