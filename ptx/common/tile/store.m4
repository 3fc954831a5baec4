m4_divert(-1)
// From the accumulators to c. The sums cross shared memory, in place of the stages and scales, so that one short
// loop serves every type and alignment, gate and up rows meet in one thread, and a warp stores whole lines.

// SUMS(row tile, token tile): an mma's four accumulators.
m4_define(`SUM_INDEX', `EVAL(4 * (($1) * TOKEN_TILES + ($2)))')
m4_define(`SUMS', `REGS(sum, SUM_INDEX($1, $2), 4)')

// LOAD_FACTORS(multiplier, biases, view, bias): what turns the sums of b or b2 into values, for the thread's columns.
m4_define(`LOAD_FACTORS', `{
  .reg .b64 bias_at, bias_step, wide;
  .reg .b32 bias_stride, bias_type;
  .reg .pred biased, wanted;
  VIEW_MULTIPLIER($1, shared, problem + $3, expert)
  mul.rn.f32 $1, a_multiplier, $1;
  mul.rn.f32 $1, $1, SUM_FACTOR; // last, as one global scale may be huge where the other is tiny
  ld.shared.u64 bias_at, [problem + $4 + BIAS_DATA];
  setp.ne.u64 biased, bias_at, 0;
  ld.shared.u64 bias_step, [problem + $4 + BIAS_BATCH_STRIDE];
  cvt.u64.u32 wide, entry;
  mad.lo.u64 bias_at, wide, bias_step, bias_at;
  ld.shared.v2.b32 {bias_stride, bias_type}, [problem + $4 + BIAS_STRIDE];
  mad.wide.s32 bias_at, column, bias_stride, bias_at;
  FOR(`COLUMN', 4, `
  setp.gt.and.s32 wanted, columns_left, COLUMN, biased;
  LOAD_REAL($2`'COLUMN, bias_at, bias_type, wanted)
  mad.wide.s32 bias_at, bias_stride, 1, bias_at;')
  }')

// STASH_SUMS: the sums of the tokens that belong to this pass, as rows of float32, one slice after another.
m4_define(`STASH_SUMS', `{
  DEF(`RUN_TILES', MIN(TOKEN_TILES, PASS_TOKENS / 8))
  ASSERT(TOKEN_TILES % RUN_TILES == 0 && PASS_TOKENS / 8 % RUN_TILES == 0, `no run of token tiles straddles two passes')
  .reg .b32 token, to;
  .reg .pred elsewhere;
  sub.u32 token, warp_token, pass_token;
  mad.lo.u32 to, in_quad, 2, token;
  mad.lo.u32 to, slice, PASS_TOKENS, to;
  mad.lo.u32 to, to, STASH_PITCH, stash;
  mad.lo.u32 to, warp_row, 4, to;
  mad.lo.u32 to, quad, 4, to;
  FOR(`TOKEN_TILE', TOKEN_TILES, `
  IF(PASSES > 1 && TOKEN_TILE % RUN_TILES == 0, `
  setp.ge.u32 elsewhere, token, PASS_TOKENS;
  add.u32 token, token, EVAL(8 * RUN_TILES);
  @elsewhere bra.uni REG(stashed, TOKEN_TILE / RUN_TILES);')
  FOR(`ROW_TILE', ROW_TILES, `FOR(`PART', 4, `
  st.shared.f32 [to + EVAL((8 * TOKEN_TILE + PART % 2) * STASH_PITCH + 64 * ROW_TILE + PART / 2 * 32)],
      REG(sum, SUM_INDEX(ROW_TILE, TOKEN_TILE) + PART);')')
IF((TOKEN_TILE + 1) % RUN_TILES == 0, `REG(stashed, TOKEN_TILE / RUN_TILES):')')
  }')

// READ_VALUES(values, offset, multiplier, biases): four stashed sums, scaled and biased.
m4_define(`READ_VALUES', `
  ld.shared.v4.f32 REGS($1, 0, 4), [from + $2];
  FOR(`OTHER', SLICES - 1, `
  ld.shared.v4.f32 REGS(addend, 0, 4), [from + EVAL($2 + (OTHER + 1) * PASS_TOKENS * STASH_PITCH)];
  FOR(`COLUMN', 4, `
  add.rn.f32 $1`'COLUMN, $1`'COLUMN, addend`'COLUMN;')')
  FOR(`COLUMN', 4, `
  fma.rn.f32 $1`'COLUMN, $1`'COLUMN, $3, $4`'COLUMN;')')

// WRITE_VALUES: value0..3 to `to`, as one vector where they are all there and aligned.
m4_define(`WRITE_VALUES', `{
  .reg .b32 low, high;
  .reg .b64 single_at;
  .reg .pred wanted;
  @!whole_quad bra singly;
  cvt.rn.bf16x2.f32 low, value1, value0;
  cvt.rn.bf16x2.f32 high, value3, value2;
  @c_is_f16 cvt.rn.f16x2.f32 low, value1, value0;
  @c_is_f16 cvt.rn.f16x2.f32 high, value3, value2;
  @!c_is_f32 st.global.v2.b32 [to], {low, high};
  @c_is_f32 st.global.v4.f32 [to], REGS(value, 0, 4);
  bra written;
singly:
  FOR(`COLUMN', 4, `
  setp.gt.s32 wanted, columns_left, COLUMN;
  mad.wide.u32 single_at, c_bytes, COLUMN, to;
  STORE_REAL(single_at, value`'COLUMN, c_type, wanted)')
written:
  }')

// STORE_TILE: a thread keeps four columns and walks down the tokens. SUM_FACTOR undoes a scaling of the sums.
m4_define(`STORE_TILE', `{
  DEF(`STASH_PITCH', 4 * (ROWS + 4))
  DEF(`STASH_ROOM', STAGES_AT + TILE_LEAST_STAGES * STAGE_BYTES - RING_AT)
  DEF(`PASSES', 1 << LOG2(2 * CEIL_DIV(SLICES * TOKENS * STASH_PITCH, STASH_ROOM) - 1))
  DEF(`PASS_TOKENS', TOKENS / PASSES)
  .reg .b32 own_token, token_step, in_tile, column, columns_left, expert, tokens, pass_token, pass_end, token, from;
  .reg .b32 c_type, c_bytes, c_quads, stash;
  .reg .b64 c_at, c_stride, to, wide;
  .reg .f32 a_multiplier, multiplier, up_multiplier, bias<4>, up_bias<4>, value<4>, up<4>, addend<4>;
  .reg .pred routed, whole_quad, c_is_f16, c_is_f32, more;
  selp.b32 token_step, 1, 0, gated;
  shl.b32 own_token, thread, token_step;
  DIVIDE(own_token, own_token, ROWS / 4)
  selp.b32 in_tile, EVAL(-ROWS / 8), EVAL(-ROWS / 4), gated;
  mad.lo.s32 in_tile, own_token, in_tile, thread;
  selp.b32 token_step, EVAL(THREADS / (ROWS / 8)), EVAL(THREADS / (ROWS / 4)), gated;
  mad.lo.u32 column, in_tile, 4, first_column;
  ld.shared.u32 columns_left, [problem + PROBLEM_N];
  sub.s32 columns_left, columns_left, column;
  sub.u32 tokens, end_token, first_token;
  min.u32 tokens, tokens, TOKENS;

  ld.param.u64 wide, [args + TILE_ARGS_OFFSETS];
  setp.ne.u64 routed, wide, 0;
  selp.b32 expert, entry, 0, routed;
  VIEW_MULTIPLIER(a_multiplier, shared, problem + PROBLEM_A, 0)
  LOAD_FACTORS(multiplier, bias, PROBLEM_B, PROBLEM_BIAS)
  LOAD_FACTORS(up_multiplier, up_bias, PROBLEM_B2, PROBLEM_BIAS2)
  LOAD_GATE(args + TILE_ARGS_GATE)

  ld.shared.u16 c_type, [problem + PROBLEM_C_TYPE];
  setp.eq.u32 c_is_f16, c_type, TYPE_F16;
  setp.eq.u32 c_is_f32, c_type, TYPE_F32;
  selp.b32 c_bytes, 4, 2, c_is_f32;
  ld.shared.u16 c_quads, [problem + PROBLEM_C_QUADS];
  setp.ne.u32 whole_quad, c_quads, 0;
  setp.ge.and.s32 whole_quad, columns_left, 4, whole_quad;
  ld.shared.u64 c_at, [problem + PROBLEM_C];
  ld.shared.u64 c_stride, [problem + PROBLEM_C_BATCH_STRIDE];
  cvt.u64.u32 wide, entry;
  mad.lo.u64 c_at, wide, c_stride, c_at;
  ld.shared.u64 c_stride, [problem + PROBLEM_C_ROW_STRIDE];
  cvt.u64.u32 wide, first_token;
  mad.lo.u64 c_at, wide, c_stride, c_at;
  mad.wide.u32 c_at, column, c_bytes, c_at;

  add.u32 stash, base, RING_AT;
  mov.b32 pass_token, 0;
next_pass:
  .pragma "nounroll";
  bar.sync 0;
  STASH_SUMS
  bar.sync 0;
  add.u32 pass_end, pass_token, PASS_TOKENS;
  min.u32 pass_end, pass_end, tokens;
  add.u32 token, pass_token, own_token;
  mad.lo.u32 from, own_token, STASH_PITCH, stash;
  mad.lo.u32 from, in_tile, 16, from;
  setp.lt.u32 more, token, pass_end;
  IF(THREADS % (ROWS / 4), `setp.lt.and.u32 more, own_token, token_step, more;')
  @!more bra pass_done;
next_token:
  .pragma "nounroll";
  READ_VALUES(value, 0, multiplier, bias)
  @!gated bra ungated;
  READ_VALUES(up, EVAL(ROWS / 2 * 4), up_multiplier, up_bias)
  FOR(`COLUMN', 4, `
  GATE(value`'COLUMN, value`'COLUMN, up`'COLUMN)')
ungated:
  cvt.u64.u32 wide, token;
  mad.lo.u64 to, wide, c_stride, c_at;
  WRITE_VALUES
  add.u32 token, token, token_step;
  mad.lo.u32 from, token_step, STASH_PITCH, from;
  setp.lt.u32 more, token, pass_end;
  @more bra next_token;
pass_done:
  IF(PASSES > 1, `
  mov.b32 pass_token, pass_end;
  setp.lt.u32 more, pass_token, tokens;
  @more bra.uni next_pass;')
  }')
m4_divert(0)m4_dnl
