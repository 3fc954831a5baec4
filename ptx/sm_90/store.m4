m4_divert(-1)
// A consumer's epilogue. It loops over passes of 32 tokens, so that the code stays small whatever the width.
// In a pass, value<4j + 2 * side + e> belongs to token 8j + 2 * (lane % 4) + e.

// Registers cannot be indexed, so a jump table brings pass number `pass' into `value', scaled on the way unless there
// are partial sums to add.
m4_define(`TAKE_PASS', `{
passes_table: .branchtargets FOR(`P', MOST_PASSES, `IF(P, `, ')REG(pass_number, P)');
  brx.idx.uni pass, passes_table;
  FOR(`P', MOST_PASSES, `
REG(pass_number, P):
  FOR(`V', 16, `IF(16 * P + V < MOST_TOKENS / 2, `
  fma.rn.f32 REG(value, V), REG(SUMS, 16 * P + V), REG(early_multiplier, V / 2 % 2), REG(early_bias, V / 2 % 2);', `
  mov.b32 REG(value, V), 0;')')
  bra.uni taken;')
taken:
  }')

// SCALE_PASS(sums, first)
m4_define(`SCALE_PASS', `FOR(`V', 16, `
  fma.rn.f32 REG(value, V), REG($1, $2 + V), REG(multiplier, V / 2 % 2), REG(bias, V / 2 % 2);')')

m4_define(`LOAD_FACTORS', `{
  .reg .b32 row, stride, type, expert;
  .reg .b64 address;
  AWAIT_ROWS(1)
  ld.param.u64 address, [problem + PROBLEM_A_GLOBAL];
  TIMES_POINTED(a_multiplier, address, 0)
  selp.b32 expert, stack, 0, routed;
  FOR(`S', 2, `
  ld.param.u64 address, [problem + PROBLEM_SIDES + S * SIDE_BYTES + SIDE_GLOBAL];
  TIMES_POINTED(REG(multiplier, S), address, expert)
  ld.param.u32 stride, [problem + PROBLEM_SIDES + S * SIDE_BYTES + SIDE_BIAS_STRIDE];
  ld.param.u8 type, [problem + PROBLEM_BIAS_TYPES + S];
  SIDE_ROW(row, position, S)
  setp.ne.u32 is, type, 0;
  setp.lt.and.u32 is, row, n, is;
  SIDE_ORIGIN(address, S, SIDE_BIAS, SIDE_BIAS_BATCH)
  mad.wide.s32 address, row, stride, address;
  LOAD_REAL(REG(bias, S), address, type, is)')
  }')

// All that the epilogue needs besides the sums. It comes before the main loop, where the first tile has time to spare.
m4_define(`START_EPILOGUE', `
  .reg .pred turned, has_second_column;
  .reg .f32 multiplier<2>, bias<2>;
  .reg .b32 kept_token, kept_tokens;
  .reg .b64 c;
  {
  .reg .b32 n, column, token, own, loads_factors;
  .reg .f32 a_multiplier, expansion_factor;
  .reg .b64 c_pitch, c_batch, wide;
  ld.param.u32 n, [problem + PROBLEM_N];
  ld.param.v2.u64 {c, c_pitch}, [problem + PROBLEM_C];
  ld.param.u64 c_batch, [problem + PROBLEM_C_BATCH];
  cvt.u64.u32 wide, stack;
  mad.lo.u64 c, wide, c_batch, c;
  // The first token and position that the thread stores: those of its sums, or what a turned store gives it.
  ld.param.u8 token, [problem + PROBLEM_TURNED_STORES];
  setp.ne.u32 turned, token, 0;
  and.b32 token, thread, 3;
  shl.b32 token, token, 1;
  mov.b32 own, position;
  @turned and.b32 own, position, ~31;
  and.pred is, turned, gated;
  @is bfe.u32 token, thread, 2, 5;
  @is bfi.b32 own, thread, own, 3, 2;
  and.pred is, turned, !gated;
  @is bfe.u32 token, thread, 3, 4;
  @is bfi.b32 own, thread, own, 2, 3;
  IF(TWINS, `mad.lo.u32 token, group, PASS_TOKENS, token;')
  add.u32 token, token, first_row;
  cvt.u64.u32 wide, token;
  mad.lo.u64 c, wide, c_pitch, c;
  SIDE_ROW(column, own, 0)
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
  ld.param.f32 a_multiplier, [problem + PROBLEM_A_MULTIPLIER];
  ld.param.u8 loads_factors, [problem + PROBLEM_LOADS_FACTORS];
  setp.eq.u32 is, loads_factors, 0;
  @is bra.uni factors_known;
  LOAD_FACTORS
factors_known:
  // In this order, large and small global scales cancel before anything can overflow.
  ld.param.f32 expansion_factor, [arguments + PRODUCT_EXPANSION_FACTOR];
  FOR(`S', 2, `
  mul.rn.f32 REG(multiplier, S), REG(multiplier, S), a_multiplier;
  mul.rn.f32 REG(multiplier, S), REG(multiplier, S), expansion_factor;')
  }')

// RESULT(token of the pass 2j + e, column): a gated result lies where its gate was.
m4_define(`RESULT', `REG(value, 4 * (($1) / 2) + ($1) % 2 + 2 * ($2))')

// Rounds the results of tokens 8j + 2 * (lane % 4) and the next into pair<4 * column + j>.
m4_define(`ROUND_PASS', `FOR(`I', 4 * COLUMNS, `
  cvt.rn.$1x2.f32 REG(pair, I), RESULT(I % 4 * 2 + 1, I / 4), RESULT(I % 4 * 2, I / 4);')')

// The operands' type is the likelier.
m4_define(`ROUND_TO_PAIRS', `
  ROUND_PASS(IF(MODE == MODE_NV_F16, f16, bf16))
  @IF(MODE == MODE_NV_F16, `', !)out_is_f16 bra.uni rounded;
  ROUND_PASS(IF(MODE == MODE_NV_F16, bf16, f16))
rounded:')

// A store costs by the lines that it touches, so results turn about in the warps' corners, and a warpgroup then stores
// whole rows. Warp w puts token r at [side][r ^ 2w] of 16 bytes, which spreads the banks. A thread stores 8 columns:
// plain, of tokens i / 8 and 16 more, from both sides of half a warp; gated, of token i / 4 from warp i % 4.
m4_define(`POINT_AT_CORNERS', `{
  .reg .b32 at, piece, turn;
  and.b32 at, warp, 3;
  shl.b32 at, at, 1;
  lop3.b32 at, at, thread, 31, 0x28;  // (a ^ b) & c
  xor.b32 other_warp, warp, 4 * TWINS;
  mad.lo.u32 corner_to, other_warp, CORNER_BYTES, base;
  mad.lo.u32 corner_to, at, 16, corner_to;
  selp.b32 piece, 1, 0, gated;
  shl.b32 piece, thread, piece;
  and.b32 turn, piece, 6;
  selp.b32 at, 31, 15, gated;
  xor.b32 pool, group, TWINS;
  mad.lo.u32 corner_from, pool, 4 * CORNER_BYTES, base;
  mad.lo.u32 corner_from, turn, CORNER_BYTES / 2, corner_from;
  and.b32 pool, piece, 1;
  mad.lo.u32 corner_from, pool, 8, corner_from;
  shr.u32 piece, piece, 3;
  lop3.b32 at, piece, turn, at, 0x28;
  mad.lo.u32 corner_from, at, 16, corner_from;
  add.u32 pool, group, 1;
  }')

// TURN_IN(offset in the corner) and TURN_OUT(the same), with a barrier of the warpgroup between them.
m4_define(`TURN_IN', `FOR(`I', COLUMNS, `
  stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [to + EVAL(SHARED_CORNERS + $1 + 512 * I)], REGS(pair, 4 * I, 4);')')

m4_define(`TURN_OUT', `
  IF(COLUMNS == 1, `ld.shared.v4.b32 REGS(pair, 0, 4), [from + SHARED_CORNERS + $1];', `FOR(`I', 2, `
  ld.shared.v2.b32 {even0, even1}, [from + EVAL(SHARED_CORNERS + $1 + 256 * I)];
  ld.shared.v2.b32 {odd0, odd1}, [from + EVAL(SHARED_CORNERS + $1 + 256 * I + 512)];
  FOR(`J', 4, `
  prmt.b32 REG(pair, 4 * I + J), REG(even, J / 2), REG(odd, J / 2), IF(J % 2, 0x7632, 0x5410);')')')
  FOR(`I', COLUMNS, `
  KEEP_TOKEN(16 * I)
  @is st.global.v4.b32 [address], REGS(pair, 4 * I, 4);')')

// Where a pass fills no more than half a corner, the halves take turns, so that one barrier a pass will do.
m4_define(`STORE_TURNED', `{
  .reg .b32 pair<8>, even<2>, odd<2>, to, from;
  ROUND_TO_PAIRS
  IF(1024 * COLUMNS <= CORNER_BYTES, `xor.b32 corner_half, corner_half, CORNER_BYTES / 2;', `bar.sync pool, 128;')
  add.u32 to, corner_to, corner_half;
  add.u32 from, corner_from, corner_half;
  TURN_IN(0)
  bar.sync pool, 128;
  TURN_OUT(0)
  }')

// KEEP_TOKEN(tokens past the thread's first of this pass): sets `address', and `is' where that token is to be stored.
m4_define(`KEEP_TOKEN', `
  add.u32 token, pass_token, $1;
  mad.wide.u32 address, token, c_pitch, c;
  add.u32 token, token, kept_token;
  setp.lt.u32 is, token, kept_tokens;')

// For float32, and for rows of c that are not aligned.
m4_define(`STORE_SINGLY', `{
  .reg .pred is_f32, wide, narrow;
  .reg .b32 pair<8>;
  .reg .b16 half<2>;
  ROUND_TO_PAIRS
  setp.eq.u32 is_f32, out_type, TYPE_F32;
  FOR(`T', PASS_TOKENS / 4, `
  KEEP_TOKEN(EVAL(T / 2 * 8 + T % 2))
  FOR(`C', COLUMNS, `
  IF(C, `and.pred is, is, has_second_column;')
  and.pred wide, is, is_f32;
  and.pred narrow, is, !is_f32;
  mov.b32 {half0, half1}, REG(pair, 4 * C + T / 2);
  @wide st.global.f32 [address + 4 * C], RESULT(T, C);
  @narrow st.global.b16 [address + 2 * C], REG(half, T % 2);')')
  }')

// STORE_PASS(columns of each thread)
m4_define(`STORE_PASS', `{
  DEF(`COLUMNS', $1)
  IF(!TWINS || COLUMNS == 1, `
  @!turned bra.uni one_by_one;
  STORE_TURNED
  bra.uni next_pass;')
one_by_one:
  STORE_SINGLY
  bra.uni next_pass;
  }')

// Twins serve small products, where every jump of the loop would show, so their commonest passes are written out.
m4_define(`STORE_UNROLLED', `DEF(`COLUMNS', 2) FOR(`P', MOST_PASSES, `{
  and.b32 token, own_passes, EVAL(1 << P);
  setp.eq.u32 is, token, 0;
  @is bra.uni stored;
  @!is_split bra.uni summed;
  ADD_PARTIALS(SUMS, 16 * P)
summed:
  SCALE_PASS(SUMS, 16 * P)
  mov.b32 pass_token, 2 * PASS_TOKENS * P;
  STORE_TURNED
stored:
  }')')

// STORE_AT_ONCE(passes): they all turn in the corners together.
m4_define(`STORE_AT_ONCE', `DEF(`COLUMNS', 2) {
  .reg .b32 pair<8>, even<2>, odd<2>, to, from;
  mov.b32 to, corner_to;
  mov.b32 from, corner_from;
  FOR(`P', $1, `
  SCALE_PASS(SUMS, 16 * P)
  { ROUND_TO_PAIRS }
  TURN_IN(1024 * P)')
  bar.sync pool, 128;
  FOR(`P', $1, `
  mov.b32 pass_token, 2 * PASS_TOKENS * P;
  TURN_OUT(1024 * P)')
  bar.warp.sync 0xFFFFFFFF;
  }')

// FOLD_AND_STORE(label if there is more to do, label if not): a plain, unsplit tile needs no jump after the first.
m4_define(`FOLD_AND_STORE', `{
  .reg .pred usual;
  and.pred usual, turned, !gated;
  and.pred usual, usual, !is_split;
  setp.eq.u32 is, passes, 1;
  @is bra.uni passes1;
  FOR(`FEWER', MOST_PASSES, `DEF(`PASSES', MOST_PASSES - FEWER)
REG(passes, PASSES):
  FOLD_TWINS(PASSES)
  @!usual bra.uni $1;
  STORE_AT_ONCE(PASSES)
  bra.uni $2;')
  }')

m4_define(`EPILOGUE', `{
  .reg .pred out_is_f16, plain_silu;
  .reg .b32 value<16>, pass, passes, partials, own_passes, partials_at, round_barrier, pass_token, token, c_pitch;
  .reg .b32 corner_to, corner_from, pool, other_warp, early_multiplier<2>, early_bias<2>;
  .reg .b64 address;
  shr.u32 passes, width_index, 2 + TWINS;
  add.u32 passes, passes, 1;
  mad.lo.u32 partials, thread, 16, base;
  ld.param.u32 partials_at, [arguments + PRODUCT_PARTIALS_AT];
  add.u32 partials, partials, partials_at;
  mov.b32 round_barrier, base;
  bfi.b32 own_passes, -1, 0, 0, passes;
  POINT_AT_CORNERS
  setp.eq.u32 out_is_f16, out_type, TYPE_F16;
  ld.param.u32 c_pitch, [problem + PROBLEM_C_PITCH];
  IF(TWINS, `.reg .f32 folded<EVAL(16 * MOST_PASSES)>;
  FOLD_AND_STORE(unusual, done)
unusual:')
  @!is_split bra.uni scattered;
  SEND_PASSES
scattered:
  IF(ASSISTS, `@!is_assisted bra.uni complete;
  TAKE_ASSISTANCE
complete:')
  IF(TWINS, `
  or.pred is, gated, !turned;
  @is bra.uni rolled;
  STORE_UNROLLED
  bra.uni done;
rolled:')
  LOAD_GATE(arguments + PRODUCT_GATE)
  or.b32 token, gate_offset, gate_cubic;
  setp.eq.u32 plain_silu, token, 0;
  setp.eq.and.b32 plain_silu, gate_limit, 0x7F800000, plain_silu;
  FOR(`S', 2, `
  selp.b32 REG(early_multiplier, S), 0f3F800000, REG(multiplier, S), is_split;
  selp.b32 REG(early_bias, S), 0, REG(bias, S), is_split;')
  mov.b32 pass, rank;
next_pass:
  setp.ge.u32 is, pass, passes;
  @is bra.uni done;
  TAKE_PASS
  @!is_split bra.uni summed;
  ADD_PARTIALS(value, 0)
  SCALE_PASS(value, 0)
summed:
  mul.lo.u32 pass_token, pass, PASS_TOKENS << TWINS;
  add.u32 pass, pass, split;
  @gated bra.uni gate;
  STORE_PASS(2)
full_gate:
  FOR(`V', 16, `IF(V % 4 < 2, `GATE(REG(value, V), REG(value, V), REG(value, V + 2))')')
  bra.uni store_gated;
gate:
  @!plain_silu bra.uni full_gate;
  FOR(`V', 16, `IF(V % 4 < 2, `GATE_SILU(REG(value, V), REG(value, V), REG(value, V + 2))')')
store_gated:
  STORE_PASS(1)
done:
  // Without this ptxas takes the warp to have diverged, and keeps the whole tile loop off the uniform registers.
  bar.warp.sync 0xFFFFFFFF;
  IF(TWINS, `bar.sync CONSUMERS_BARRIER, 256;  // gives each twin its corners back')
  }')
m4_divert(0)m4_dnl
