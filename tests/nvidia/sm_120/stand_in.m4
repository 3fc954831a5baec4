m4_divert(-1)
SET_OPERANDS(TYPE_NVFP4, TYPE_BF16)
// SCALED_MMA of ptx/sm_120/mma.m4 for a GPU without FP4 instructions. It takes each code and scale from the lane and
// register where the real instruction does, and multiplies in bf16, which holds them exactly. It is a function, since
// ptxas needs a minute for the same code in line.

// STAND_IN_ROW(results, eight codes from first_k, scale word, the lane of the quad that gives it)
m4_define(`STAND_IN_ROW', `
  add.u32 giver, quad_start, $4;
  shfl.sync.idx.b32 scale_byte, $3, giver, 31, 0xffffffff;
  bfe.u32 scale_byte, scale_byte, scale_bit, 8;
  NV_FACTORS(scale_pair, scale, scale_byte)
  TIMES(scale_pair, scale_pair, 0x04000400)  // 2^-119
  MX_SCALES(scale, scale, scale_byte, scale_byte)
  selp.b32 scale_pair, scale, scale_pair, is_mx;
  EXPAND($1, 0, 1, $2, scale_pair, 1, 0)')

m4_define(`SCALED_MMA', `{
  .param .align 16 .b8 new_sums[16];
  .param .align 16 .b8 operands[64];
  st.param.v4.f32 [operands], REGS(sum, $1, 4);
  st.param.v4.b32 [operands + 16], REGS($2, $3, 4);
  st.param.v2.b32 [operands + 32], REGS($4, $5, 2);
  st.param.v2.b32 [operands + 40], {$6, $7};
  st.param.b32 [operands + 48], block_shift;
  call.uni (new_sums), stand_in, (operands);
  ld.param.v4.f32 REGS(sum, $1, 4), [new_sums];
  }')
m4_divert(0)m4_dnl
.func (.param .align 16 .b8 new_sums[16]) stand_in(.param .align 16 .b8 operands[64])
{
  .reg .b32 weights<4>, tokens<2>, weight_scales, token_scales, block_shift;
  .reg .b32 lane, quad_start, first_k, scale_bit, giver, scale_byte, scale_pair, upper<4>, lower<4>, column<4>;
  .reg .b32 sum<4>, scale;
  .reg .pred is_mx;
  ld.param.v4.f32 REGS(sum, 0, 4), [operands];
  ld.param.v4.b32 REGS(weights, 0, 4), [operands + 16];
  ld.param.v4.b32 {tokens0, tokens1, weight_scales, token_scales}, [operands + 32];
  ld.param.b32 block_shift, [operands + 48];
  setp.eq.u32 is_mx, block_shift, 5;
  mov.u32 lane, %laneid;
  and.b32 quad_start, lane, 28;
  and.b32 lane, lane, 3;
  FOR(`HALF', 2, `
  mad.lo.u32 first_k, lane, 8, EVAL(32 * HALF);
  shr.u32 scale_bit, first_k, block_shift;
  shl.b32 scale_bit, scale_bit, 3;
  STAND_IN_ROW(upper, REG(weights, 2 * HALF), weight_scales, 0)
  STAND_IN_ROW(lower, REG(weights, 2 * HALF + 1), weight_scales, 1)
  STAND_IN_ROW(column, REG(tokens, HALF), token_scales, 0)
  mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 REGS(sum, 0, 4), {upper0, lower0, upper1, lower1},
      {column0, column1}, REGS(sum, 0, 4);
  mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 REGS(sum, 0, 4), {upper2, lower2, upper3, lower3},
      {column2, column3}, REGS(sum, 0, 4);')
  st.param.v4.f32 [new_sums], REGS(sum, 0, 4);
  ret;
}
