m4_divert(-1)
// A consumer's epilogue. It loops over passes of 32 tokens, so that the code stays small whatever the width.
// In a pass, value<4j + 2 * side + e> belongs to token 8j + 2 * (lane % 4) + e.

// Registers cannot be indexed, so a jump table brings pass number `pass' into `value'.
m4_define(`TAKE_PASS', `{
passes_table: .branchtargets FOR(`P', CEIL_DIV(MOST_TOKENS, PASS_TOKENS), `IF(P, `, ')REG(pass_number, P)');
  brx.idx.uni pass, passes_table;
  FOR(`P', CEIL_DIV(MOST_TOKENS, PASS_TOKENS), `
REG(pass_number, P):
  FOR(`V', 16, `
  mov.b32 REG(value, V), IF(16 * P + V < MOST_TOKENS / 2, `REG(sum, 16 * P + V)', 0);')
  bra.uni taken;')
taken:
  }')

// TIMES_POINTEE(product, address64, offset64): multiplies by the float there, unless the address is null.
m4_define(`TIMES_POINTEE', `{
  .reg .f32 pointee;
  setp.ne.u64 is, $2, 0;
  add.u64 $2, $2, $3;
  mov.b32 pointee, 0f3F800000;
  @is ld.global.f32 pointee, [$2];
  mul.rn.f32 $1, $1, pointee;
  }')

m4_define(`LOAD_FACTORS', `{
  .reg .b32 row, stride, type;
  .reg .f32 a_global;
  .reg .b64 address, expert_offset;
  griddepcontrol.wait;
  mov.b32 a_global, 0f3F800000;
  ld.param.u64 address, [problem + PROBLEM_A_GLOBAL];
  TIMES_POINTEE(a_global, address, 0)
  selp.b32 row, stack, 0, routed;
  mul.wide.u32 expert_offset, row, 4;
  FOR(`S', 2, `
  ld.param.u64 address, [problem + PROBLEM_SIDES + S * SIDE_BYTES + SIDE_GLOBAL];
  TIMES_POINTEE(REG(multiplier, S), address, expert_offset)
  mul.rn.f32 REG(multiplier, S), REG(multiplier, S), a_global;
  ld.param.u32 stride, [problem + PROBLEM_SIDES + S * SIDE_BYTES + SIDE_BIAS_STRIDE];
  ld.param.u16 type, [problem + PROBLEM_BIAS_TYPES + 2 * S];
  SIDE_ROW(row, position, S)
  setp.ne.u32 is, type, 0;
  setp.lt.and.u32 is, row, n, is;
  SIDE_ORIGIN(address, S, SIDE_BIAS, SIDE_BIAS_BATCH)
  mad.wide.s32 address, row, stride, address;
  LOAD_REAL(REG(bias, S), address, type, is)')
  }')

// All that the epilogue needs besides the sums. It comes before the main loop, where the first tile has time to spare.
m4_define(`START_EPILOGUE', `
  .reg .pred has_second_column;
  .reg .f32 multiplier<2>, bias<2>;
  .reg .b32 kept_token, kept_tokens;
  .reg .b64 c;
  {
  .reg .b32 n, column, token, loads_factors;
  .reg .b64 c_pitch, c_batch, wide;
  ld.param.u32 n, [problem + PROBLEM_N];
  ld.param.v2.u64 {c, c_pitch}, [problem + PROBLEM_C];
  ld.param.u64 c_batch, [problem + PROBLEM_C_BATCH];
  cvt.u64.u32 wide, stack;
  mad.lo.u64 c, wide, c_batch, c;
  and.b32 token, thread, 3;
  mad.lo.u32 token, token, 2, first_row;
  cvt.u64.u32 wide, token;
  mad.lo.u64 c, wide, c_pitch, c;
  SIDE_ROW(column, position, 0)
  mad.wide.u32 c, column, out_bytes, c;
  sub.u32 kept_token, token, keep_begin;
  sub.u32 kept_tokens, keep_end, keep_begin;
  setp.lt.u32 is, column, n;
  selp.b32 kept_tokens, kept_tokens, 0, is;
  add.u32 column, column, 1;
  setp.lt.u32 has_second_column, column, n;
  FOR(`S', 2, `
  ld.param.f32 REG(multiplier, S), [problem + PROBLEM_SIDES + S * SIDE_BYTES + SIDE_MULTIPLIER];
  mov.b32 REG(bias, S), 0;')
  ld.param.u16 loads_factors, [problem + PROBLEM_LOADS_FACTORS];
  setp.eq.u32 is, loads_factors, 0;
  @is bra.uni factors_known;
  LOAD_FACTORS
factors_known:
  }')

// RESULT(token of the pass 2j + e, column): a gated result lies where its gate was.
m4_define(`RESULT', `REG(value, 4 * (($1) / 2) + ($1) % 2 + 2 * ($2))')

// FOR_TOKENS(`body'): with `address' at token T of the pass, and `is' saying whether it is kept.
m4_define(`FOR_TOKENS', `FOR(`T', PASS_TOKENS / 4, `
  add.u32 token, pass_token, EVAL(T / 2 * 8 + T % 2);
  setp.lt.u32 is, token, kept_tokens;
  mad.lo.u64 address, c_pitch, EVAL(T / 2 * 8 + T % 2), pass_c;
  $1')')

m4_define(`STORE_16_BIT', `FOR_TOKENS(`IF(COLUMNS == 1, `
  cvt.rn.$1.f32 single, RESULT(T, 0);
  @is st.global.b16 [address], single;', `
  cvt.rn.$1x2.f32 packed, RESULT(T, 1), RESULT(T, 0);
  @is st.global.b32 [address], packed;')')')

// STORE_PASS(columns of each thread)
m4_define(`STORE_PASS', `{
  DEF(`COLUMNS', $1)
  .reg .b16 single;
  .reg .b32 packed;
  @!store_f16 bra.uni not_f16;
  STORE_16_BIT(f16)
  bra.uni stored;
not_f16:
  @!store_bf16 bra.uni not_bf16;
  STORE_16_BIT(bf16)
  bra.uni stored;
not_bf16:
  IF(COLUMNS == 1, `FOR_TOKENS(`
  @is st.global.f32 [address], RESULT(T, 0);')', `
  @!wide_stores bra.uni one_by_one;
  FOR_TOKENS(`
  @is st.global.v2.f32 [address], {RESULT(T, 0), RESULT(T, 1)};')
  bra.uni stored;
one_by_one:
  FOR_TOKENS(`
  STORE_REAL(address, RESULT(T, 0), out_type, is)
  mad.wide.u32 address, out_bytes, 1, address;
  and.pred is, is, has_second_column;
  STORE_REAL(address, RESULT(T, 1), out_type, is)')')
stored:
  }')

m4_define(`EPILOGUE', `{
  .reg .pred wide_stores, store_f16, store_bf16;
  .reg .b32 value<16>, pass, passes, partials, pass_token, token;
  .reg .b64 c_pitch, pass_c, address;
  shr.u32 passes, width_index, 2;
  add.u32 passes, passes, 1;
  mad.lo.u32 partials, thread, 16, base;
  add.u32 partials, partials, SHARED_STAGES;
  ld.param.u16 token, [problem + PROBLEM_WIDE_STORES];
  setp.ne.u32 wide_stores, token, 0;
  setp.eq.and.u32 store_f16, out_type, TYPE_F16, wide_stores;
  setp.eq.and.u32 store_bf16, out_type, TYPE_BF16, wide_stores;
  ld.param.u64 c_pitch, [problem + PROBLEM_C_PITCH];
  LOAD_GATE(arguments + PRODUCT_GATE)
  @!is_split bra.uni scattered;
  SEND_PASSES
scattered:
  mov.b32 pass, rank;
next_pass:
  setp.ge.u32 is, pass, passes;
  @is bra.uni done;
  TAKE_PASS
  @!is_split bra.uni summed;
  ADD_PARTIALS
summed:
  FOR(`V', 16, `
  fma.rn.f32 REG(value, V), REG(value, V), REG(multiplier, V / 2 % 2), REG(bias, V / 2 % 2);')
  mul.lo.u32 token, pass, PASS_TOKENS;
  add.u32 pass_token, token, kept_token;
  cvt.u64.u32 pass_c, token;
  mad.lo.u64 pass_c, pass_c, c_pitch, c;
  add.u32 pass, pass, split;
  @gated bra.uni gate;
  STORE_PASS(2)
  bra.uni next_pass;
gate:
  FOR(`V', 16, `IF(V % 4 < 2, `GATE(REG(value, V), REG(value, V), REG(value, V + 2))')')
  STORE_PASS(1)
  bra.uni next_pass;
done:
  // Without this ptxas takes the warp to have diverged, and keeps the whole tile loop off the uniform registers.
  bar.warp.sync 0xFFFFFFFF;
  }')
m4_divert(0)m4_dnl
