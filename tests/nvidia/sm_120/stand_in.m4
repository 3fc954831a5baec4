m4_include(`ptx/common/tile/widen.m4')m4_dnl
m4_divert(-1)
// SCALED_MMA of ptx/sm_120/mma.m4 for a GPU without FP4 instructions. It takes each code and scale from the lane and
// register where the real instruction does, and multiplies in bf16, which holds them exactly.
//
// A register holds eight codes of one row, from k = 8t in the first pass and from 8t + 32 in the second. The passes
// are a loop, so that ptxas cannot spread many instructions' expanded values over the registers.

// STAND_IN_ROW(results, register of the first pass, of the second, scale word, lane of the quad that gives it)
m4_define(`STAND_IN_ROW', `
  selp.b32 row_codes, $2, $3, first_pass;
  mad.lo.u32 giver, quad, 4, $5;
  shfl.sync.idx.b32 scale_byte, $4, giver, 31, 0xffffffff;
  bfe.u32 scale_byte, scale_byte, scale_bit, 8;
  SCALE_VALUE(scale, scale_byte, is_mx)
  MULTIPLIER_PAIR(bf16, scale_pair, scale)
  WIDEN_bf16($1`'0, $1`'1, $1`'2, $1`'3, row_codes, scale_pair)')

m4_define(`SCALED_MMA', `{
  .reg .b32 first_k, scale_bit, giver, row_codes, scale_byte, scale_pair, upper<4>, lower<4>, column<4>;
  .reg .f32 scale;
  .reg .pred first_pass;
  shl.b32 first_k, in_quad, 3;
next_pass:
  .pragma "nounroll";
  setp.lt.u32 first_pass, first_k, 32;
  shr.u32 scale_bit, first_k, block_shift;
  shl.b32 scale_bit, scale_bit, 3;
  STAND_IN_ROW(upper, REG(weights, $2), REG(weights, $2 + 2), $4, 0)
  STAND_IN_ROW(lower, REG(weights, $2 + 1), REG(weights, $2 + 3), $4, 1)
  STAND_IN_ROW(column, REG(tokens, $3), REG(tokens, $3 + 1), $5, 0)
  mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 REGS(sum, $1, 4), {upper0, lower0, upper1, lower1},
      {column0, column1}, REGS(sum, $1, 4);
  mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 REGS(sum, $1, 4), {upper2, lower2, upper3, lower3},
      {column2, column3}, REGS(sum, $1, 4);
  add.u32 first_k, first_k, 32;
  @first_pass bra.uni next_pass;
  }')
m4_divert(0)m4_dnl
