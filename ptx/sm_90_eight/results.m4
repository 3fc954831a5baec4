m4_divert(-1)
// Results that are stored while the next tile is multiplied, from the boxes and by the maps of ptx/sm_90/porter.m4. But
// this tile has no warp and no stage to spare. So the consumers leave the results in the tile's own last stage of tokens,
// and the token warp stores them when it comes back to that stage, which must be within the next tile.
//
// A record says where they go: {first column, first row, entry, map}, with no map if the consumers have stored them.

DEF(`RECORD_AT', SHARED_CORNERS - 16)

// PACK_RESULTS(type): sum<4j + e> becomes both columns of token 8j + 2 * (lane % 4) + e.
m4_define(`PACK_RESULTS', `FOR(`P', MOST_PASSES, `{
  .reg .b32 taken<16>, value<16>, pair;
  DEF(`OWN_ROWS', MIN(MOST_TOKENS - PASS_TOKENS * P, PASS_TOKENS) / 4)
  CLEAR(taken, 0, 16)
  COPY(taken, 0, sum, 16 * P, 2 * OWN_ROWS)
  AS_PATCH(taken, 0)
  SCALE(value)
  FOR(`R', OWN_ROWS, `
  cvt.rn.$1x2.f32 pair, RESULT(R, 1), RESULT(R, 0);
  mov.b32 REG(sum, 16 * P + R / 2 * 4 + R % 2), pair;')
  }')')

m4_define(`PLACE_RESULTS', `{
  .reg .b32 stage, own, to<2>;
  mad.lo.u32 stage, token_stage, PLANE_STEPS, group;
  mad.lo.u32 stage, stage, token_step_bytes, base;
  and.b32 own, thread, 3;
  mad.lo.u32 stage, own, 256, stage;
  FOR(`E', 2, `
  mad.lo.u32 REG(to, E), own, 32, EVAL(E * 16);
  lop3.b32 REG(to, E), REG(to, E), thread, 124, 0x28;  // (a ^ b) & c
  add.u32 REG(to, E), REG(to, E), stage;')
  bar.sync CONSUMERS_BARRIER, 256;  // neither warpgroup reads the tokens any more
  FOR(`J', MOST_TOKENS / 8, `
  IF(J % 2, `', `setp.gt.u32 is, tokens, 8 * J;')
  FOR(`E', 2, `
  @is st.shared.f32 [REG(to, E) + EVAL(TOKENS_AT + (8 * J + E) * STEP_BYTES)], REG(sum, 4 * J + E);')')
  fence.proxy.async.shared::cta;
  }')

m4_define(`FREE_LAST_TOKENS', `
  bar.warp.sync ALL_LANES;
  mad.lo.u32 number, token_stage, 8, base;
  FREE_TOKENS(number, frees)
  NEXT_STAGE(token_stage, token_parity, token_stages)')

// LEAVE_RESULTS(label to go on at if they are left). Either way it frees the stage.
m4_define(`LEAVE_RESULTS', `{
  .reg .pred leaves;
  .reg .b32 number, map;
  ld.param.u16 map, [problem + PROBLEM_RESULT_MAP];
  setp.ne.u32 leaves, map, 0;
  setp.num.and.f32 leaves, finish_multiplier0, finish_multiplier1, leaves;
  vote.sync.all.pred leaves, leaves, ALL_LANES;
  add.u32 number, dealt_from, dealt;
  setp.lt.and.u32 leaves, number, tile_count, leaves;
  ld.param.u32 number, [problem + PROBLEM_K];
  DIVIDE_UP(number, number, STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS)
  setp.ge.and.u32 leaves, number, token_stages, leaves;
  selp.b32 map, map, 0, leaves;
  setp.eq.u32 is, thread, 0;
  @is st.shared.v4.u32 [base + RECORD_AT], {first_n, first_row, stack, map};
  @!leaves bra.uni stay;
  FINISH_HAS(is, FINISH_F16)
  @is bra.uni to_f16;
  PACK_RESULTS(bf16)
  bra.uni packed;
to_f16:
  PACK_RESULTS(f16)
packed:
  PLACE_RESULTS
  FREE_LAST_TOKENS
  bra.uni $1;
stay:
  FREE_LAST_TOKENS
  }')

// SEND_RESULTS(the stage, less TOKENS_AT), in the token warp. The blocks of a pair write each other's stages, so each
// then waits for the other.
m4_define(`SEND_RESULTS', `{
  .reg .b32 column, row, entry, map_at, box, partner;
  .reg .b64 map;
  ld.shared.v4.u32 {column, row, entry, map_at}, [base + RECORD_AT];
  UNIFORM(map_at)
  setp.eq.u32 is, map_at, 0;
  @is bra.uni sent;
  mov.u64 map, arguments;
  mad.wide.u32 map, map_at, 1, map;
  cvta.param.u64 map, map;
  FOR(`G', GROUPS, `
  IF(G, `add.u32 column, column, GROUP_ROWS;')
  mad.lo.u32 box, token_step_bytes, G, $1;
  @elected cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [map, {column, row, entry}], [box + TOKENS_AT];')
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group.read 0;
  bar.warp.sync ALL_LANES;
  @!paired bra.uni sent;
  xor.b32 partner, pair_rank, 1;
  mapa.shared::cluster.u32 partner, base, partner;
  setp.lt.u32 is, lane, 4 * GROUPS;
  @is mbarrier.arrive.shared::cluster.b64 _, [partner + SHARED_CLUSTER_IDLE];
  WAIT(base + SHARED_CLUSTER_IDLE, sent_parity)
  xor.b32 sent_parity, sent_parity, 1;
sent:
  }')
m4_divert(0)m4_dnl
