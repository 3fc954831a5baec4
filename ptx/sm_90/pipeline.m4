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

// The blocks of a pair have neighbouring row tiles, and take turns to fetch the tokens for both. So lanes 0 and 1 of a
// consumer warp each tell one of them that a stage is free.
// FIND_TOKEN_WARPS(how many warps this one stands for)
m4_define(`FIND_TOKEN_WARPS', `
  .reg .pred frees;
  IF(PAIRS, `.reg .b32 to_loader;
  and.b32 to_loader, thread, 31;
  DIVIDE(to_loader, to_loader, $1)
  setp.lt.u32 frees, to_loader, pair;
  and.b32 to_loader, to_loader, 1;
  selp.b32 to_loader, to_loader, rank, paired;
  mapa.shared::cluster.u32 to_loader, base, to_loader;
  sub.u32 to_loader, to_loader, base;
  @paired barrier.cluster.wait.aligned;', `IF($1 > 1, `setp.lt.u32 frees, lane, $1;', `mov.pred frees, leader;')')')

// FREE_TOKENS(barrier, who)
m4_define(`FREE_TOKENS', `IF(PAIRS, `{
  .reg .b32 at;
  add.u32 at, $1, to_loader;
  @$2 mbarrier.arrive.shared::cluster.b64 _, [at + SHARED_TOKENS_EMPTY];
  }', `
  @$2 mbarrier.arrive.shared::cta.b64 _, [$1 + SHARED_TOKENS_EMPTY];')')

// COPY_X(who, `multicast', `to whom')
m4_define(`COPY_X', `
  @$1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes$2 [to + TOKENS_AT], [from], bytes,
    [barrier + SHARED_TOKENS_FULL]$3;')

// CLAIM_STAGE(the bytes that will come)
m4_define(`CLAIM_STAGE', `
  mad.lo.u32 barrier, stage, 8, base;
  mul.lo.u32 to, stage, token_step_bytes;
  mad.lo.u32 to, to, BATCH, base;
  WAIT(barrier + SHARED_TOKENS_EMPTY, parity)
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_TOKENS_FULL], $1;')

m4_define(`TOKEN_WARP', `{
  m4_define(`COPY_TOKENS', m4_defn(IF(IN_PLACE, ``COPY_ROWS'', ``COPY_X'')))
  .reg .pred elected, alone, shares;
  .reg .b16 both;
  .reg .b32 stage, parity, bytes, stage_bytes, x_rows, batch_rows, barrier, to, column, turn;
  .reg .b64 from, x, map;
  elect.sync _|elected, 0xFFFFFFFF;
  mov.b32 stage, 0;
  mov.b32 parity, 1;
  IF(PAIRS, `and.pred alone, elected, !paired;
  mov.b16 both, 3;
  mov.b32 turn, pair_rank;
  @paired barrier.cluster.wait.aligned;')
  IF(WRITES_REST, `START_FOLLOWING')
next_tile:
  NEXT_TILE(finished)
  IF(IN_PLACE, `ld.param.u32 column, [problem + PROBLEM_TILE_BEGIN];
  min.u32 column, column, 1;
  mov.u64 map, arguments;
  mad.wide.u32 map, column, 128, map;
  cvta.param.u64 map, map;
  @elected prefetch.tensormap [map];
  mul.lo.u32 column, first_step, STEP_COLUMNS;
  ld.param.u32 bytes, [problem + PROBLEM_TILE_TOKENS];', `
  ld.param.u64 x, [problem + PROBLEM_X];
  ld.param.v2.u32 {x_rows, batch_rows}, [problem + PROBLEM_X_ROWS];
  add.u32 batch_rows, batch_rows, 7;
  and.b32 batch_rows, batch_rows, ~7;
  @!routed mad.lo.u32 first_row, stack, batch_rows, first_row;
  cvt.u64.u32 from, first_row;
  mad.wide.u32 from, first_step, x_rows, from;
  mad.lo.u64 from, from, STEP_BYTES, x;')
  mul.lo.u32 bytes, IF(IN_PLACE, bytes, tokens), STEP_BYTES;
  mul.lo.u32 stage_bytes, bytes, BATCH;
  MEET_ONCE(`TOKENS_START')
  IF(WRITES_REST, `FIND_FIRST_SLAB')
  AWAIT_PREDECESSOR
next_batch:
  IF(WRITES_REST, `AWAIT_SLAB')
  CLAIM_STAGE(stage_bytes)
  FOR(`I', BATCH, `
  COPY_TOKENS(IF(PAIRS, alone, elected))
  IF(PAIRS, `xor.b32 turn, turn, 1;
  setp.ne.and.u32 shares, turn, 0, paired;
  and.pred shares, shares, elected;
  COPY_TOKENS(shares, `.multicast::cluster', `, both')')
  IF(IN_PLACE, `add.u32 column, column, STEP_COLUMNS;', `mad.wide.u32 from, x_rows, STEP_BYTES, from;')
  add.u32 to, to, token_step_bytes;')
  NEXT_STAGE(stage, parity, token_stages)
  sub.s32 steps, steps, BATCH;
  setp.gt.s32 is, steps, 0;
  @is bra.uni next_batch;
  IF(TWINS, `EVEN_OUT_STAGES')
  IF(HAS_PORTER, `STAGE_RESULTS')
  IF(SHARES_K, `STAGE_SUMS')
  bra.uni next_tile;
finished:
  // Whatever follows the call waits for this kernel alone, which must therefore outlast the one before.
  griddepcontrol.wait;
  IF(PAIRS, `OUTLAST_PARTNER')
  }')

// The other block of a pair still frees this one's stages.
m4_define(`OUTLAST_PARTNER', `
  @!paired ret;
  mov.b32 turn, token_stages;
next_stage:
  mad.lo.u32 barrier, stage, 8, base;
  WAIT(barrier + SHARED_TOKENS_EMPTY, parity)
  NEXT_STAGE(stage, parity, token_stages)
  sub.u32 turn, turn, 1;
  setp.ne.u32 is, turn, 0;
  @is bra.uni next_stage;')
m4_divert(0)m4_dnl
