m4_divert(-1)
// The walk over a cluster's tiles, and the warp that fills the stages.

// NEXT_TILE(label if there is none): sets first_token and first_position.
m4_define(`NEXT_TILE', `{
  .reg .b32 tile_count, token_tiles, column_tiles, clusters;
  ARGUMENT(tile_count, GEMM_TILE_COUNT)
  setp.ge.u32 is, tile, tile_count;
  @is bra.uni $1;
  ARGUMENT(token_tiles, GEMM_TOKEN_TILES)
  ARGUMENT(column_tiles, GEMM_COLUMN_TILES)
  PLACE_IN_BANDS(first_token, first_position, tile, token_tiles, column_tiles, BAND_TILES)
  mul.lo.u32 first_token, first_token, tokens;
  @paired mad.lo.u32 first_position, first_position, 2, rank;
  mul.lo.u32 first_position, first_position, TILE_POSITIONS;
  mov.u32 clusters, %nctaid.y;
  add.u32 tile, tile, clusters;
  }')

m4_define(`LOAD_BOX', `cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes')

// Each block of a pair fetches half the tokens for both.
m4_define(`LOADER', `{
  .reg .pred alone, shares;
  .reg .b16 both;
  .reg .b32 own_tokens, own_bytes, column, left, barrier, to;
  .reg .b64 map<3>;
  elect.sync _|alone, ALL_LANES;
  and.pred shares, alone, paired;
  mov.b16 both, 3;
  shr.u32 own_tokens, tokens, 1;
  mul.lo.u32 own_tokens, own_tokens, rank;
  selp.b32 own_tokens, own_tokens, 0, paired;
  mad.lo.u32 own_bytes, own_tokens, STEP_BYTES, EVAL(2 * SIDE_STAGE_BYTES);
  FOR(`MAP', 3, `POINT_AT_MAP(REG(map, MAP), MAP)')
  mov.b32 parity, 1;
next_tile:
  NEXT_TILE(finished)
  add.u32 first_token, first_token, own_tokens;
  mul.lo.u32 column, first_step, STEP_COLUMNS;
  mov.b32 left, steps;
next_step:
  mad.lo.u32 barrier, stage, 8, base;
  mad.lo.u32 to, stage, stage_bytes, base;
  WAIT(barrier + SHARED_EMPTY, parity)
  fence.proxy.async.shared::cta;
  @alone mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_FULL], stage_bytes;
  FOR(`S', 2, `
  @alone LOAD_BOX [to + EVAL(SHARED_STAGES + S * SIDE_STAGE_BYTES)], [REG(map, S), {column, first_position}],
    [barrier + SHARED_FULL];')
  add.u32 to, to, own_bytes;
  and.pred is, alone, !paired;
  @is LOAD_BOX [to + SHARED_STAGES], [map2, {column, first_token}], [barrier + SHARED_FULL];
  @shares LOAD_BOX.multicast::cluster [to + SHARED_STAGES], [map2, {column, first_token}], [barrier + SHARED_FULL], both;
  NEXT_STAGE(stage, parity, stages)
  add.u32 column, column, STEP_COLUMNS;
  sub.u32 left, left, 1;
  setp.ne.u32 is, left, 0;
  @is bra.uni next_step;
  bra.uni next_tile;
finished:
  }')

// POINT_AT_MAP(address, number)
m4_define(`POINT_AT_MAP', `
  mov.u64 $1, arguments;
  mad.wide.u32 $1, $2, 128, $1;
  add.u64 $1, $1, GEMM_MAPS;
  cvta.param.u64 $1, $1;')
m4_divert(0)m4_dnl
