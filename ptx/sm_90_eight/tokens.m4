m4_divert(-1)
// The token warp, in place of ptx/sm_90/pipeline.m4's. A stage of x is one copy (round.m4), of which each block of a
// pair fetches half for both. A tile's last stage also brings its rows' scales. The warp waits for the marks of
// rounders.m4 before each tile, and stores what results.m4 leaves in a stage before it fills that again.

DEF(`TOKEN_BYTES', PLANE_STEPS * STEP_BYTES)
m4_define(`ROW_SCALES_AT', `EVAL(TOKENS_AT - EIGHT_ROW_SCALE_BYTES)')

// ROW_SCALE_SLOT(address, stage)
m4_define(`ROW_SCALE_SLOT', `
  shr.u32 $1, token_step_bytes, LOG2(STEP_BYTES / 4);
  mad.lo.u32 $1, $1, $2, base;')

// BRING(to, from, bytes, `multicast', `to whom')
m4_define(`BRING', `
  @elected cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes$4 [$1], [$2], $3,
    [barrier + SHARED_TOKENS_FULL]$5;')

// An odd count of octets that has no loop of its own is followed by a filler, which repeats one.
m4_define(`TOKEN_WARP', `{
  .reg .pred elected, filled, more;
  .reg .b16 both;
  .reg .b32 stage, parity, barrier, turn, to, x_rows, batch_rows, stages, bytes, own_bytes, own_at, expected, scale_bytes;
  .reg .b32 rounded, until_results, sent_parity;
  .reg .b64 x, from, first, row_scales;
  elect.sync _|elected, ALL_LANES;
  mov.b32 stage, 0;
  mov.b32 parity, 1;
  mov.b16 both, 3;
  mov.b32 sent_parity, 0;
  ld.param.u32 rounded, [ROUNDERS_AT(ROUNDERS_FIRST_ROW)];
  @paired barrier.cluster.wait.aligned;
next_tile:
  NEXT_TILE(finished)
  ld.param.u64 x, [problem + PROBLEM_X];
  ld.param.v2.u32 {x_rows, batch_rows}, [problem + PROBLEM_X_ROWS];
  add.u32 batch_rows, batch_rows, 7;
  and.b32 batch_rows, batch_rows, ~7;
  @!routed mad.lo.u32 first_row, stack, batch_rows, first_row;
  ld.param.u32 stages, [problem + PROBLEM_K];
  DIVIDE_UP(stages, stages, STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS)
  mul.wide.u32 row_scales, stages, x_rows;
  mad.lo.u64 row_scales, row_scales, TOKEN_BYTES, x;
  mad.wide.u32 row_scales, first_row, 4, row_scales;
  shl.b32 scale_bytes, tokens, 2;
  cvt.u64.u32 from, first_row;
  DIVIDE(first_step, first_step, STEPS_PER_WEIGHT_STAGE)
  mad.wide.u32 from, first_step, x_rows, from;
  mad.lo.u64 from, from, TOKEN_BYTES, x;
  mul.lo.u32 bytes, tokens, TOKEN_BYTES;
  selp.b32 own_bytes, TOKEN_BYTES / 2, TOKEN_BYTES, paired;
  mul.lo.u32 own_bytes, own_bytes, tokens;
  mul.lo.u32 own_at, own_bytes, pair_rank;
  mad.wide.u32 from, own_at, 1, from;
  sub.u32 expected, tokens, LEAST_FINE_TOKENS;
  setp.gt.u32 is, expected, MOST_WHOLE_TOKENS - LEAST_FINE_TOKENS;
  and.b32 expected, bytes, 8 * TOKEN_BYTES;
  selp.b32 expected, expected, 0, is;
  setp.ne.u32 filled, expected, 0;
  add.u32 expected, expected, bytes;
  MEET_ONCE(`TOKENS_START')
  AWAIT_PREDECESSOR
  AWAIT_ROUNDERS
  ld.param.u16 until_results, [problem + PROBLEM_RESULT_MAP];
  setp.ne.u32 is, until_results, 0;
  mov.u64 first, arguments;
  mad.wide.u32 first, until_results, 1, first;
  cvta.param.u64 first, first;
  @is prefetch.tensormap [first];
  setp.gt.and.u32 is, wave, 1, is;
  selp.b32 until_results, token_stages, 0, is;
next_copy:
  mad.lo.u32 barrier, stage, 8, base;
  mul.lo.u32 to, stage, token_step_bytes;
  mad.lo.u32 to, to, PLANE_STEPS, base;
  sub.s32 steps, steps, STEPS_PER_WEIGHT_STAGE;
  setp.gt.s32 more, steps, 0;
  @!more add.u32 expected, expected, scale_bytes;
  WAIT(barrier + SHARED_TOKENS_EMPTY, parity)
  sub.s32 until_results, until_results, 1;
  setp.ne.s32 is, until_results, 0;
  @is bra.uni vacant;
  SEND_RESULTS(to)
vacant:
  add.u32 to, to, own_at;
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_TOKENS_FULL], expected;
  @paired bra.uni for_both;
  BRING(to + TOKENS_AT, from, own_bytes)
  bra.uni brought;
for_both:
  BRING(to + TOKENS_AT, from, own_bytes, `.multicast::cluster', `, both')
brought:
  @!filled bra.uni whole;
  sub.u32 to, to, own_at;
  add.u32 to, to, bytes;
  cvt.u64.u32 first, own_at;
  sub.u64 first, from, first;
  BRING(to + TOKENS_AT, first, 8 * TOKEN_BYTES)
whole:
  mad.wide.u32 from, x_rows, TOKEN_BYTES, from;
  @!more bra.uni last_stage;
  NEXT_STAGE(stage, parity, token_stages)
  bra.uni next_copy;
last_stage:
  ROW_SCALE_SLOT(to, stage)
  fence.proxy.async.shared::cta;
  BRING(to + ROW_SCALES_AT, row_scales, scale_bytes)
  NEXT_STAGE(stage, parity, token_stages)
  bra.uni next_tile;
finished:
  cp.async.bulk.wait_group 0;
  griddepcontrol.wait;
  OUTLAST_PARTNER
  }')
m4_divert(0)m4_dnl
