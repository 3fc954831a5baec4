m4_divert(-1)
// norm.m4 in a tma_ring block, where K is whole panels. A stage also has its gains, which come with the tokens, and
// the workers weigh each word as they read it. The squares would hold them up, so a further group of warps, the
// squarers, reads each stage for those alone.
//
// Who waits on what. The squarers wait for a stage and free it as the workers do. At the end they meet at barrier 3.
// The first adds up their squares, exchanges them with the cluster, and publishes the roots on an mbarrier, for the finish.

m4_include(`ptx/few_rows/norm.m4')
m4_divert(-1)

// From `squares_at': two mbarriers, and then rows of a float for each token.
DEF(`INBOX_BARRIER', 0)
DEF(`ROOTS_BARRIER', 8)
DEF(`ROW_OF_TOKENS', 64)
DEF(`ROOTS_AT', 16)
DEF(`OF_RANKS', ROOTS_AT + ROW_OF_TOKENS)
DEF(`OF_SLICES', OF_RANKS + 4 * ROW_OF_TOKENS)
ASSERT(OF_SLICES + 8 * ROW_OF_TOKENS == TMA_RING_SQUARES_BYTES, `the squares fit')

// FROM_SQUARES(address, index, bytes of each)
m4_define(`FROM_SQUARES', `{
  .reg .b32 squares_at;
  ARGUMENT(squares_at, TMA_RING_SQUARES_AT)
  add.u32 squares_at, squares_at, ring;
  mad.lo.u32 $1, $2, $3, squares_at;
  }')

m4_define(`POINT_AT_GAIN', `
  WIDE_ARGUMENT($1, TMA_RING_GAINS)
  mad.wide.u32 $1, $2, 1, $1;')

m4_define(`POINT_AT_TOKEN', `
  INPUT_ROW($1, .param, arguments + ARG_INPUT, 0, $2)
  mad.wide.u32 $1, $3, 1, $1;')

// Without a gate, the second side repeats the first.
m4_define(`POINT_AT_WEIGHT', `{
  .reg .b32 stride;
  .reg .b64 own_weights;
  POINT_AT_OWN_WEIGHTS(own_weights, IF($3, gated, is_up))
  ld.param.b64 $1, [own_weights + IF($2, WEIGHTS_SCALES, WEIGHTS_CODES)];
  ld.param.b32 stride, [own_weights + IF($2, WEIGHTS_SCALE_STRIDE_1, WEIGHTS_CODE_STRIDE_1)];
  mad.wide.u32 $1, $4, stride, $1;
  mad.wide.u32 $1, $5, 1, $1;
  }')

// The gains come from far, and L2 stays coherent with whatever may still write them.
m4_define(`OPEN_NORM_OF_RING', `
  .reg .pred is_squarer;
  .reg .b32 gains_at, gain<4>;
  {
  .reg .pred wanted;
  .reg .b32 at, bytes, t;
  .reg .b64 from;
  setp.eq.u32 is_squarer, group, groups;
  shl.b32 at, thread, 6;
  setp.lt.u32 wanted, at, k_left;
  add.u32 at, at, first_k;
  shl.b32 at, at, 1;
  POINT_AT_GAIN(from, at)
  @wanted prefetch.global.L2 [from];
  setp.eq.and.u32 wanted, worker, worker_count, leader;
  FROM_SQUARES(at, 0, 0)
  shl.b32 bytes, ROW_OF_TOKENS, split_shift;
  OPEN_INBOX(at + INBOX_BARRIER, bytes, wanted)
  @wanted mbarrier.init.shared.b64 [at + ROOTS_BARRIER], 32;
  fence.mbarrier_init.release.cluster;
  ARGUMENT(gains_at, TMA_RING_GAINS_AT)
  mad.lo.u32 gains_at, slice, 2 * SLICE_K, gains_at;
  and.b32 t, lane, 3;
  mad.lo.u32 gains_at, t, 64, gains_at;
  }')

// For the loader of the tokens: those of the step that starts at `panel'. Zeros fill a slice that K ends within.
m4_define(`COPY_GAINS', `{
  .reg .pred is_short;
  .reg .b32 offset, gains_to, size;
  .reg .b64 from;
  ARGUMENT(gains_to, TMA_RING_GAINS_AT)
  add.u32 gains_to, gains_to, stage;
  mul.lo.u32 offset, panel, 2 * PANEL_K;
  POINT_AT_GAIN(from, offset)
  min.u32 size, k_left, step_k;
  shl.b32 size, size, 1;
  and.b32 offset, size, 2 * PANEL_K;
  setp.ne.u32 is_short, offset, 0;
  mad.lo.u32 offset, lane, 4, size;
  add.u32 offset, offset, gains_to;
  @is_short st.shared.b32 [offset], 0;
  @elected mbarrier.expect_tx.shared.b64 [barrier + TOKENS_BARRIER], size;
  @elected cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [gains_to], [from], size,
    [barrier + TOKENS_BARRIER];
  }')

// WEIGH(pairs as stored, tile, word): the tiles take their turns in order.
m4_define(`WEIGH', `IF($2, `', `{
  .reg .b32 word_at;
  xor.b32 word_at, gains_at, EVAL(16 * $3);
  add.u32 word_at, word_at, stage;
  ld.shared.v4.b32 REGS(gain, 0, 4), [word_at];
  }')
  FOR(`AT', 4, `TIMES(REG($1, AT), REG($1, AT), REG(gain, AT))')')

// The tensor cores truncate, so each step's squares start from zero.
m4_define(`ADD_UP_SQUARES', `{
  .reg .pred idle, odd, few, is;
  .reg .b32 at, g, t, of_step, squares<2>, loaded<16>, diagonal<8>;
  SPLIT_BITS(g, t, lane, 2)
  and.b32 at, g, 1;
  setp.ne.u32 odd, at, 0;
  setp.le.u32 few, tokens, 8;
  CLEAR(squares, 0, 2)
STEP:
  .pragma "nounroll";
  setp.le.s32 idle, k_left, slice_k;
  @idle bra.uni ADDED;
  AWAIT(barrier + TOKENS_BARRIER)
  FOR(`TILE', 2, `IF(TILE, `@few bra.uni SQUARED;')
  FOR(`WORD', 4, `READ_STORED(loaded, 4 * WORD, TILE, WORD)')
  CLEAR(diagonal, 0, 8)
  FOR(`WORD', 16, `SQUARE_WORD(diagonal, loaded, WORD)')
  OWN_SQUARES(of_step, diagonal, odd)
  add.rn.f32 REG(squares, TILE), REG(squares, TILE), of_step;')
SQUARED:
  FREE_STAGE
  NEXT_STEP(STEP)
ADDED:
  LEAVE_RING(arrive)
  FROM_SQUARES(at, slice, ROW_OF_TOKENS)
  mad.lo.u32 at, g, 4, at;
  shr.u32 g, g, 1;
  setp.eq.u32 is, g, t;
  FOR(`TILE', 2, `
  @is st.shared.f32 [at + EVAL(OF_SLICES + 32 * TILE)], REG(squares, TILE);')
  shl.b32 at, slices, 5;
  bar.sync 3, at;
  setp.ne.u32 is, slice, 0;
  @is ret;
  }')

// ADD_ROWS_OF_TOKENS(first, how many, at most): lanes l and 16 + l add up those of token l.
m4_define(`ADD_ROWS_OF_TOKENS', `{
  .reg .pred is;
  .reg .b32 left, part<EVAL($3 / 2)>;
  shr.u32 left, lane, 4;
  sub.s32 left, $2, left;
  CLEAR(part, 0, $3 / 2)
  FOR(`AT', $3 / 2, `
  setp.gt.and.s32 is, left, 2 * AT, has_token;
  @is ld.shared.f32 REG(part, AT), [own + EVAL($1 + 2 * AT * ROW_OF_TOKENS)];')
  FOR(`AT', $3 / 2 - 1, `
  add.rn.f32 part0, part0, REG(part, AT + 1);')
  shfl.sync.bfly.b32 squares, part0, 16, 31, ALL_LANES;
  add.rn.f32 squares, squares, part0;
  }')

m4_define(`FIND_ROOTS', `{
  .reg .pred has_token, writes, alone, again;
  .reg .b32 base, own, token, squares, blocks, other, to, inbox, inverse_rms, k;
  FROM_SQUARES(base, 0, 0)
  mad.lo.u32 own, lane, 4, base;
  and.b32 token, lane, 15;
  setp.lt.u32 has_token, token, tokens;
  setp.lt.u32 writes, lane, 16;
  ADD_ROWS_OF_TOKENS(OF_SLICES, slices, 8)
  setp.eq.u32 alone, split_shift, 0;
  @alone bra.uni SUMMED;
  barrier.cluster.wait;
  shl.b32 blocks, 1, split_shift;
  mov.b32 other, 0;
NEXT_BLOCK:
  .pragma "nounroll";
  mad.lo.u32 to, rank, ROW_OF_TOKENS, own;
  mapa.shared::cluster.u32 to, to, other;
  mapa.shared::cluster.u32 inbox, base, other;
  @writes st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to + OF_RANKS], squares, [inbox + INBOX_BARRIER];
  add.u32 other, other, 1;
  setp.lt.u32 again, other, blocks;
  @again bra.uni NEXT_BLOCK;
  WAIT(base + INBOX_BARRIER, 0)
  ADD_ROWS_OF_TOKENS(OF_RANKS, blocks, 4)
SUMMED:
  ARGUMENT(k, ARG_K)
  add.u32 token, token, first_row;
  FIND_ROOT(inverse_rms, squares, token, has_token, TMA_RING_EPSILON)
  selp.b32 inverse_rms, inverse_rms, ONE, has_token;
  @writes st.shared.f32 [own + ROOTS_AT], inverse_rms;
  mbarrier.arrive.shared.b64 _, [base + ROOTS_BARRIER];
  }')

// Of both sides' values. If any is lost, the four tokens take turns in the first place.
m4_define(`DIVIDE_QUAD', `{
  .reg .pred lost, is;
  .reg .b32 at, root<4>, turn, token, column, held, k;
  FROM_SQUARES(at, 0, 0)
  WAIT(at + ROOTS_BARRIER, 0)
  mad.lo.u32 at, quad, 16, at;
  ld.shared.v4.f32 REGS(root, 0, 4), [at + ROOTS_AT];
  mov.pred lost, 0;
  FOR(`ROW', 4, `DIVIDE_SIDES(REG(value, ROW), REG(value, 4 + ROW), REG(root, ROW), lost)')
  @!lost bra DIVIDED;
  ARGUMENT(k, ARG_K)
  add.u32 column, first_column, lane;
  mov.b32 turn, 0;
NEXT_TOKEN:
  .pragma "nounroll";
  mad.lo.u32 token, quad, 4, turn;
  setp.ge.u32 is, token, tokens;
  @is bra SUMMED;
  mad.lo.u32 held, turn, 4, at;
  ld.shared.f32 root0, [held + ROOTS_AT];
  add.u32 token, token, first_row;
  SUM_ALONE(value0, value4, root0, token, column)
SUMMED:
  FOR(`SIDE', 2, `
  mov.b32 held, REG(value, 4 * SIDE);
  COPY(value, 4 * SIDE, value, 4 * SIDE + 1, 3)
  mov.b32 REG(value, 4 * SIDE + 3), held;')
  add.u32 turn, turn, 1;
  setp.lt.u32 is, turn, 4;
  @is bra NEXT_TOKEN;
DIVIDED:
  }')
m4_divert(0)m4_dnl
