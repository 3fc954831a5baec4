m4_divert(-1)
// A consumer's epilogue. It loops over passes of 32 tokens, so that the code stays small whatever the width.
// In a pass, sum 4j + 2 * side + e belongs to token 8j + 2 * (lane % 4) + e, which is row 2j + e of the finish's patch.

// Registers cannot be indexed, so a jump table brings pass number `pass' into `taken', scaled on the way if it can be.
m4_define(`TAKE_PASS', `{
passes_table: .branchtargets FOR(`P', MOST_PASSES, `IF(P, `, ')REG(pass_number, P)');
  brx.idx.uni pass, passes_table;
  FOR(`P', MOST_PASSES, `
REG(pass_number, P):
  FOR(`V', 16, `IF(16 * P + V < MOST_TOKENS / 2, `
  fma.rn.f32 REG(taken, V), REG(SUMS, 16 * P + V), REG(early_multiplier, V / 2 % 2), REG(early_bias, V / 2 % 2);', `
  mov.b32 REG(taken, V), 0;')')
  bra.uni pass_taken;')
pass_taken:
  }')

// RESULT(row of the patch, column or side)
m4_define(`RESULT', `REG(value, 8 * ($2) + ($1))')

// AS_PATCH(sums, first)
m4_define(`AS_PATCH', `FOR(`V', 16, `
  mov.b32 RESULT(V / 4 * 2 + V % 2, V / 2 % 2), REG($1, $2 + V);')')

m4_define(`OWN_COLUMN', `
  SIDE_ROW($1, position, 0)
  ld.param.u32 $2, [problem + PROBLEM_N];
  sub.s32 $2, $2, $1;')

m4_define(`OWN_TOKENS', `
  and.b32 $1, thread, 3;
  mad.lo.u32 $1, $1, 2, pass_token;
  IF(TWINS, `mad.lo.u32 $1, group, PASS_TOKENS, $1;')
  add.u32 $1, $1, first_row;
  sub.u32 $2, $1, keep_begin;
  sub.u32 $3, keep_end, keep_begin;')

// All that the epilogue needs besides the sums. It comes before the main loop, where the first tile has time to spare.
m4_define(`START_EPILOGUE', `
  .reg .pred turned, has_second_column;
  .reg .b32 kept_token, kept_tokens;
  .reg .b64 c;
  OPEN_FINISH(.param, problem + PROBLEM_FINISH, stack, 8, `ROW / 2 * 8 + ROW % 2', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
  {
  .reg .b32 n, column, token, own;
  // The first token and position that the thread stores: those of its sums, or what a turned store gives it.
  HAS_BITS(turned, .param, problem + PROBLEM_TURNED_STORES, -1)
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
  SIDE_ROW(column, own, 0)
  POINT_AT_REAL(c, FINISH_C, token, column)
  sub.u32 kept_token, token, keep_begin;
  sub.u32 kept_tokens, keep_end, keep_begin;
  ld.param.u32 n, [problem + PROBLEM_N];
  setp.lt.u32 is, column, n;
  selp.b32 kept_tokens, kept_tokens, 0, is;
  add.u32 column, column, 1;
  setp.lt.u32 has_second_column, column, n;
  LOAD_FACTORS(`AWAIT_PREDECESSOR', 0)
  }')

// Rounds the results of tokens 8j + 2 * (lane % 4) and the next into pair<4 * column + j>.
m4_define(`ROUND_PASS', `FOR(`I', 4 * COLUMNS, `
  $2 cvt.rn.$1x2.f32 REG(pair, I), RESULT(I % 4 * 2 + 1, I / 4), RESULT(I % 4 * 2, I / 4);')')

// The operands' type is the likelier.
m4_define(`ROUND_TO_PAIRS', `
  ROUND_PASS(HALF)
  @IF(IS_BF16, !)is_f16 bra.uni rounded;
  ROUND_PASS(IF(IS_BF16, f16, bf16))
rounded:')

// A store costs by the lines that it touches, so results turn about in the warps' corners, and a warpgroup then stores
// whole rows. Warp w puts token r at [side][r ^ 2w] of 16 bytes, which spreads the banks. A thread stores 8 columns:
// plain, of tokens i / 8 and 16 more, from both sides of half a warp; gated, of token i / 4 from warp i % 4.
m4_define(`POINT_AT_CORNERS', `{
  .reg .b32 at, piece, turn, half;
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
  xor.b32 corner_from, group, TWINS;
  mad.lo.u32 corner_from, corner_from, 4 * CORNER_BYTES, base;
  mad.lo.u32 corner_from, turn, CORNER_BYTES / 2, corner_from;
  and.b32 half, piece, 1;
  mad.lo.u32 corner_from, half, 8, corner_from;
  shr.u32 piece, piece, 3;
  lop3.b32 at, piece, turn, at, 0x28;
  mad.lo.u32 corner_from, at, 16, corner_from;
  add.u32 group_barrier, group, 1;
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
  FOR(`I', COLUMNS, `{
  .reg .pred kept;
  .reg .b64 address;
  KEEP_TOKEN(address, kept, 16 * I)
  @kept st.global.v4.b32 [address], REGS(pair, 4 * I, 4);
  }')')

// Where a pass fills no more than half a corner, the halves take turns, so that one barrier a pass will do.
m4_define(`TURN_AND_STORE', `
  IF(1024 * COLUMNS <= CORNER_BYTES, `xor.b32 corner_half, corner_half, CORNER_BYTES / 2;', `bar.sync group_barrier, 128;')
  add.u32 to, corner_to, corner_half;
  add.u32 from, corner_from, corner_half;
  TURN_IN(0)
  bar.sync group_barrier, 128;
  TURN_OUT(0)')

m4_define(`STORE_TURNED', `{
  .reg .b32 pair<8>, even<2>, odd<2>, to, from;
  ROUND_TO_PAIRS
  TURN_AND_STORE
  }')

// KEEP_TOKEN(its address, whether it is stored, tokens past the thread's first of this pass)
m4_define(`KEEP_TOKEN', `{
  .reg .b32 token;
  add.u32 token, pass_token, $3;
  mad.wide.u32 $1, token, c_pitch, c;
  add.u32 token, token, kept_token;
  setp.lt.u32 $2, token, kept_tokens;
  }')

// For float32, and for rows of c that are not aligned.
m4_define(`STORE_SINGLY', `{
  .reg .pred kept, wide, narrow;
  .reg .b32 pair<8>;
  .reg .b16 half<2>;
  .reg .b64 address;
  ROUND_TO_PAIRS
  FOR(`T', PASS_TOKENS / 4, `
  KEEP_TOKEN(address, kept, EVAL(T / 2 * 8 + T % 2))
  FOR(`C', COLUMNS, `
  IF(C, `and.pred kept, kept, has_second_column;')
  and.pred wide, kept, is_f32;
  and.pred narrow, kept, !is_f32;
  mov.b32 {half0, half1}, REG(pair, 4 * C + T / 2);
  @wide st.global.f32 [address + 4 * C], RESULT(T, C);
  @narrow st.global.b16 [address + 2 * C], REG(half, T % 2);')')
  }')

// STORE_PASS(columns of each thread)
m4_define(`STORE_PASS', `{
  DEF(`COLUMNS', $1)
  @!turned bra.uni one_by_one;
  STORE_TURNED
  bra.uni next_pass;
one_by_one:
  STORE_SINGLY
  bra.uni next_pass;
  }')

// Twins serve small products, where every jump of the loop would show, so their commonest passes are written out.
m4_define(`STORE_UNROLLED', `DEF(`COLUMNS', 2) FOR(`P', MOST_PASSES, `{
  .reg .b32 owned;
  and.b32 owned, own_passes, EVAL(1 << P);
  setp.eq.u32 is, owned, 0;
  @is bra.uni stored;
  @!is_split bra.uni summed;
  ADD_PARTIALS(SUMS, 16 * P)
summed:
  AS_PATCH(SUMS, 16 * P)
  SCALE(value)
  mov.b32 pass_token, 2 * PASS_TOKENS * P;
  STORE_TURNED
  setp.lt.u32 is, own_passes, EVAL(2 << P);
  @is bra.uni done;
stored:
  }')')

// A turn of the loop below costs some 400 cycles, most of them in jumps. So the commonest finishes of an unsplit tile
// are written out. STORE_USUAL(label for the others, label to go on at)
m4_define(`STORE_USUAL', `{
  .reg .pred usual;
  FINISH_HAS(usual, FINISH_SHAPED | F_EXTRAS)
  setp.num.and.f32 usual, finish_multiplier0, finish_multiplier1, !usual;
  and.pred usual, usual, turned;
  IF(PLANE_STEPS == 1, `and.pred usual, usual, IF(IS_BF16, !)is_f16;')
  and.pred usual, usual, !is_split;
  @!usual bra.uni $1;
  @gates bra.uni with_gate;
  STORE_EACH_PASS(2, $2)
with_gate:
  STORE_EACH_PASS(1, $2)
  }')

// STORE_EACH_PASS(columns of each thread, label to go on at)
m4_define(`STORE_EACH_PASS', `DEF(`COLUMNS', $1) FOR(`P', MOST_PASSES, `{
  .reg .b32 pair<8>, even<2>, odd<2>, to, from;
  IF(P, `setp.le.u32 is, passes, P;
  @is bra.uni $2;')
  FOR(`V', 16, `
  mov.b32 REG(taken, V), IF(16 * P + V < MOST_TOKENS / 2, `REG(sum, 16 * P + V)', 0);')
  AS_PATCH(taken, 0)
  SCALE(value)
  IF(COLUMNS == 1, `SWIGLU(value, 8, .param, problem + PROBLEM_FINISH)')
  mov.b32 pass_token, PASS_TOKENS * P;
  IF(PLANE_STEPS > 1, `ROUND_TO_PAIRS', `ROUND_PASS(HALF)')
  TURN_AND_STORE
  }')
  bra.uni $2;')

// STORE_AT_ONCE(passes): they all turn in the corners together.
m4_define(`STORE_AT_ONCE', `DEF(`COLUMNS', 2) {
  .reg .b32 pair<8>, even<2>, odd<2>, to, from;
  mov.b32 to, corner_to;
  mov.b32 from, corner_from;
  FOR(`P', $1, `
  AS_PATCH(SUMS, 16 * P)
  SCALE(value)
  { ROUND_TO_PAIRS }
  TURN_IN(1024 * P)')
  bar.sync group_barrier, 128;
  FOR(`P', $1, `
  mov.b32 pass_token, 2 * PASS_TOKENS * P;
  TURN_OUT(1024 * P)')
  bar.warp.sync 0xFFFFFFFF;
  }')

// FOLD_AND_STORE(label if there is more to do, label if not): a plain, unsplit tile needs no jump after the first.
m4_define(`FOLD_AND_STORE', `{
  .reg .pred usual;
  and.pred usual, turned, plain;
  and.pred usual, usual, !is_split;
  FOR(`NTH', MOST_PASSES, `IF(NTH != 1, `
  setp.eq.u32 is, passes, NTH + 1;
  @is bra.uni REG(passes, NTH + 1);')')
  FOR(`NTH', MOST_PASSES, `DEF(`PASSES', (NTH + 1) % MOST_PASSES + 1)
REG(passes, PASSES):
  FOLD_TWINS(PASSES)
  @!usual bra.uni $1;
  STORE_AT_ONCE(PASSES)
  bra.uni $2;')
  }')

m4_define(`EPILOGUE', `{
  .reg .pred plain, gates, is_f16, is_f32, scales_early;
  .reg .b32 taken<16>, value<16>, pass, passes, partials, own_passes, partials_at, round_barrier, pass_token, c_pitch;
  .reg .b32 corner_to, corner_from, group_barrier, other_warp, early_multiplier<2>, early_bias<2>;
  shr.u32 passes, width_index, 2 + TWINS;
  add.u32 passes, passes, 1;
  mad.lo.u32 partials, thread, 16, base;
  ld.param.u32 partials_at, [arguments + PRODUCT_PARTIALS_AT];
  add.u32 partials, partials, partials_at;
  mov.b32 round_barrier, base;
  bfi.b32 own_passes, -1, 0, 0, passes;
  POINT_AT_CORNERS
  FINISH_KIND(plain, gates, is_f16, is_f32)
  ld.param.u32 c_pitch, [problem + PROBLEM_FINISH + FINISH_C + REALS_STRIDE];
  IF(TWINS, `.reg .f32 folded<EVAL(16 * MOST_PASSES)>;
  FOLD_AND_STORE(unusual, done)
unusual:')
  IF(HAS_PORTER, `FIND_DEFERRAL
  // One jump passes over all that a small product does not need.
  or.pred is, defers, is_split;
  IF(SHARES_K, `setp.ne.or.u32 is, givers, 0, is;')
  @!is bra.uni scattered;
  @!defers bra.uni not_deferred;
  DEFER_RESULTS(done)
not_deferred:
  IF(SHARES_K, `PASS_SUMS')')
  @!is_split bra.uni scattered;
  SEND_PASSES
scattered:
  IF(TWINS, `
  and.pred is, plain, turned;
  @!is bra.uni rolled;
  STORE_UNROLLED
  bra.uni done;', `STORE_USUAL(rolled, done)')
rolled:
  and.pred scales_early, plain, !is_split;
  PLAIN_FACTORS(early_multiplier, early_bias, scales_early)
  mov.b32 pass, rank;
next_pass:
  setp.ge.u32 is, pass, passes;
  @is bra.uni done;
  TAKE_PASS
  mul.lo.u32 pass_token, pass, PASS_TOKENS << TWINS;
  add.u32 pass, pass, split;
  @!scales_early bra.uni unscaled;
  AS_PATCH(taken, 0)
store_pairs:
  STORE_PASS(2)
store_gated:
  STORE_PASS(1)
unscaled:
  @!is_split bra.uni summed;
  ADD_PARTIALS(taken, 0)
summed:
  AS_PATCH(taken, 0)
  FINISH_FULLY(value, store_pairs, store_gated)
done:
  // Without this ptxas takes the warp to have diverged, and keeps the whole tile loop off the uniform registers.
  bar.warp.sync 0xFFFFFFFF;
  IF(TWINS, `bar.sync CONSUMERS_BARRIER, 256;  // gives each twin its corners back')
  }')
m4_divert(0)m4_dnl
