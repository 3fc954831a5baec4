m4_divert(-1)
// The rings of stages, and the warp that fills the ring of tokens.

// WEIGHT_STAGE(address, barrier, stage): of warpgroup `group', or of both twins. The barrier wants SHARED_WEIGHTS_FULL or _EMPTY added.
m4_define(`WEIGHT_STAGE', `
  mad.lo.u32 $1, $3, ROW_GROUPS, IF(TWINS, 0, group);
  mad.lo.u32 $2, $1, 8, base;
  mad.lo.u32 $1, $1, GROUP_STAGE_BYTES, weights_at;')

// MEET_ONCE(`barrier'): the consumers set up the mbarriers, and a producer meets them here once it has something to do.
// They keep still until the weight warps come, since all warps share the slow supply of code that has not run before.
m4_define(`MEET_ONCE', `
  setp.eq.u32 is, wave, 1;
  @is bar.sync $1;')

// Both twins get as many stages, so the last may be empty.
m4_define(`EVEN_OUT_STAGES', `
  .reg .b32 twin;
  and.b32 twin, stage, 1;
  setp.eq.u32 is, twin, 0;
  @is bra.uni next_tile;
  mad.lo.u32 barrier, stage, 8, base;
  WAIT(barrier + SHARED_TOKENS_EMPTY, parity)
  @elected mbarrier.arrive.shared::cta.b64 _, [barrier + SHARED_TOKENS_FULL];
  NEXT_STAGE(stage, parity, token_stages)')

m4_define(`TOKEN_WARP', `{
  .reg .pred elected;
  .reg .b32 stage, parity, bytes, stage_bytes, x_rows, batch_rows, barrier, to;
  .reg .b64 from, x;
  elect.sync _|elected, 0xFFFFFFFF;
  mov.b32 stage, 0;
  mov.b32 parity, 1;
next_tile:
  NEXT_TILE(finished)
  ld.param.u64 x, [problem + PROBLEM_X];
  ld.param.v2.u32 {x_rows, batch_rows}, [problem + PROBLEM_X_ROWS];
  add.u32 batch_rows, batch_rows, 7;
  and.b32 batch_rows, batch_rows, ~7;
  @!routed mad.lo.u32 first_row, stack, batch_rows, first_row;
  cvt.u64.u32 from, first_row;
  IF(PLANE_STEPS > 1, `DIVIDE(first_step, first_step, PLANE_STEPS)')
  mad.wide.u32 from, first_step, x_rows, from;
  mad.lo.u64 from, from, STEP_BYTES, x;
  mul.lo.u32 bytes, tokens, STEP_BYTES;
  mul.lo.u32 stage_bytes, bytes, BATCH;
  MEET_ONCE(`TOKENS_START')
  AWAIT_ROWS(keep_end)
next_batch:
  mad.lo.u32 barrier, stage, 8, base;
  mul.lo.u32 to, stage, token_step_bytes;
  mad.lo.u32 to, to, BATCH, base;
  WAIT(barrier + SHARED_TOKENS_EMPTY, parity)
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_TOKENS_FULL], stage_bytes;
  FOR(`I', BATCH, `
  @elected cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [to + TOKENS_AT], [from], bytes,
    [barrier + SHARED_TOKENS_FULL];
  mad.wide.u32 from, x_rows, STEP_BYTES, from;
  add.u32 to, to, token_step_bytes;')
  NEXT_STAGE(stage, parity, token_stages)
  sub.s32 steps, steps, EVAL(BATCH * PLANE_STEPS);
  setp.gt.s32 is, steps, 0;
  @is bra.uni next_batch;
  IF(TWINS, `EVEN_OUT_STAGES')
  bra.uni next_tile;
finished:
  // Whatever follows the call waits for this kernel alone, which must therefore outlast the one before.
  griddepcontrol.wait;
  }')
m4_divert(0)m4_dnl
