m4_divert(-1)
// The code warp. Where tensor maps describe the codes, it copies them, and leaves only the scales to the weight warps,
// whose instructions the consumers can ill spare; or the scales too. It waits for WEIGHTS_EMPTY, and is one more arrival
// at WEIGHTS_FULL. A map gives 16 bytes of scales, which in MXFP4 are those of an even stage and the next.

m4_define(`LEAVE_IF_MAPPED', `{
  HAS_BITS(is, .param, arguments + PRODUCT_MAPS_CODES, MAPS_SCALES)
  @!is bra.uni needed;
  bar.arrive WEIGHTS_START;
  ret;
needed:
  }')

// COPY_BOXES(who, offset in the slot, bytes in a row, first map, column)
m4_define(`COPY_BOXES', `FOR(`S', 2, `
  @$1 cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint
    [slot + $2 + S * 32 * $3], [REG(map, $4 + S), {$5, entry, stack}], [barrier + SHARED_WEIGHTS_FULL], policy;')')

m4_define(`CODE_WARP', `{
  .reg .pred elected, with_scales, started;
  .reg .b32 stage, parity, column, block, row, entry, slot, barrier, bytes;
  .reg .b64 map<4>, policy, read_once;
  HAS_BITS(is, .param, arguments + PRODUCT_EVICT_WEIGHTS, -1)
  createpolicy.fractional.L2::evict_first.b64 read_once;
  createpolicy.fractional.L2::evict_normal.b64 policy;
  selp.b64 policy, read_once, policy, is;
  setp.ne.u32 started, 0, 0;
  elect.sync _|elected, ALL_LANES;
  HAS_BITS(with_scales, .param, arguments + PRODUCT_MAPS_CODES, MAPS_SCALES)
  selp.b32 bytes, GROUP_STAGE_BYTES, GROUP_ROWS * 128, with_scales;
  and.pred with_scales, with_scales, elected;
  mov.u64 map0, arguments;
  cvta.param.u64 map0, map0;
  FOR(`M', 4, `
  IF(M, `add.u64 REG(map, M), map0, 128 * M;')
  @IF(M < 2, elected, with_scales) prefetch.tensormap [REG(map, M)];')
  mov.b32 stage, 0;
  mov.b32 parity, 1;
next_tile:
  NEXT_TILE(finished)
  mul.lo.u32 column, first_step, STEP_COLUMNS / 2;
  selp.b32 row, 0, 1, gated;
  shr.u32 row, first_n, row;
  MEET_ONCE(`WEIGHTS_START')
next_stage:
  shr.u32 block, column, IF(IS_NV, 3, 4);
  and.b32 block, block, ~15;
  FOR(`G', GROUPS, `
  mov.b32 group, G;
  WEIGHT_STAGE(slot, barrier, stage)
  WAIT(barrier + SHARED_WEIGHTS_EMPTY, parity)
  fence.proxy.async.shared::cta;
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_WEIGHTS_FULL], bytes;
  add.u32 entry, row, 32 * G;
  COPY_BOXES(elected, 0, 128, 0, column)
  COPY_BOXES(with_scales, GROUP_ROWS * 128, 16, 2, block)')
  // The first stage goes alone, since more would hold up its tokens, and the first weights of other blocks.
  @started bra.uni under_way;
  WAIT(barrier + SHARED_WEIGHTS_FULL, 0)
  setp.eq.u32 started, 0, 0;
under_way:
  NEXT_STAGE(stage, parity, weight_stages)
  add.u32 column, column, 128;
  sub.s32 steps, steps, STEPS_PER_WEIGHT_STAGE;
  setp.gt.s32 is, steps, 0;
  @is bra.uni next_stage;
  bra.uni next_tile;
finished:
  }')
m4_divert(0)m4_dnl
