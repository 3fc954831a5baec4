m4_divert(-1)
// The code warp. Where tensor maps describe the codes, it copies them, and leaves only the scales to the weight warps,
// whose instructions the consumers can ill spare. It waits for WEIGHTS_EMPTY, and is one more arrival at WEIGHTS_FULL.
m4_define(`CODE_WARP', `{
  .reg .pred elected;
  .reg .b32 stage, parity, column, row, entry, slot, barrier;
  .reg .b64 map<2>;
  elect.sync _|elected, ALL_LANES;
  mov.u64 map0, arguments;
  cvta.param.u64 map0, map0;
  add.u64 map1, map0, 128;
  FOR(`S', 2, `
  @elected prefetch.tensormap [REG(map, S)];')
  mov.b32 stage, 0;
  mov.b32 parity, 1;
  bar.sync WEIGHTS_START;
next_tile:
  NEXT_TILE(finished)
  mul.lo.u32 column, first_step, STEP_COLUMNS / 2;
  selp.b32 row, 0, 1, gated;
  shr.u32 row, first_n, row;
next_stage:
  FOR(`G', GROUPS, `
  mov.b32 group, G;
  WEIGHT_STAGE(slot, barrier, stage)
  WAIT(barrier + SHARED_WEIGHTS_EMPTY, parity)
  fence.proxy.async.shared::cta;
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_WEIGHTS_FULL], GROUP_ROWS * 128;
  add.u32 entry, row, 32 * G;
  FOR(`S', 2, `
  @elected cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [slot + S * 32 * 128],
    [REG(map, S), {column, entry, stack}], [barrier + SHARED_WEIGHTS_FULL];')')
  NEXT_STAGE(stage, parity, weight_stages)
  add.u32 column, column, 128;
  sub.s32 steps, steps, STEPS_PER_WEIGHT_STAGE;
  setp.gt.s32 is, steps, 0;
  @is bra.uni next_stage;
  bra.uni next_tile;
finished:
  }')
m4_divert(0)m4_dnl
