m4_divert(-1)
// The walk over a cluster's tiles, and the two warps that fill the stages: one with weights, and one with tokens.

// PLACE_TILE(optionally a register for the number of its token tile): sets first_token and first_position.
m4_define(`PLACE_TILE', `{
  .reg .b32 token_tiles, column_tiles, per_band, per_last_height, last;
  ARGUMENT(token_tiles, GEMM_TOKEN_TILES)
  ARGUMENT(column_tiles, GEMM_COLUMN_TILES)
  ARGUMENT(per_band, GEMM_PER_BAND)
  ARGUMENT(per_last_height, GEMM_PER_LAST_HEIGHT)
  PLACE_IN_BANDS(first_token, first_position, tile, token_tiles, column_tiles, BAND_TILES, per_band, per_last_height)
  m4_ifelse($1, `', `', `mov.b32 $1, first_token;')
  mul.lo.u32 first_token, first_token, tokens;
  ARGUMENT(last, GEMM_LAST_TOKEN)
  min.u32 first_token, first_token, last;
  mul.lo.u32 first_position, first_position, positions;
  ARGUMENT(last, GEMM_LAST_POSITION)
  min.u32 first_position, first_position, last;
  }')

// NEXT_TILE(label to go on at if there is one)
m4_define(`NEXT_TILE', `{
  .reg .b32 tile_count, clusters;
  ARGUMENT(tile_count, GEMM_TILE_COUNT)
  ARGUMENT(clusters, GEMM_CLUSTERS)
  add.u32 tile, tile, clusters;
  setp.ge.u32 is, tile, tile_count;
  @is bra.uni no_tile;
  PLACE_TILE
  bra.uni $1;
no_tile:
  }')

// The policy evict_normal is not the default: under it, lines that several SMs copy at once come far more slowly.
m4_define(`OPEN_FEED', `
  .reg .pred alone, has_sides;
  .reg .b32 column, left;
  .reg .b64 map<2>, policy, read_once;
  elect.sync _|alone, ALL_LANES;
  setp.eq.u32 has_sides, warp, CONSUMER_WARPS;
  selp.b32 left, 0, 2, has_sides;
  mov.u64 map0, arguments;
  mad.wide.u32 map0, left, 128, map0;
  add.u64 map0, map0, GEMM_MAPS;
  cvta.param.u64 map0, map0;
  add.u64 map1, map0, 128;
  IS_SET(is, GEMM_EVICTS_WEIGHTS)
  and.pred is, is, has_sides;
  createpolicy.fractional.L2::evict_first.b64 read_once;
  createpolicy.fractional.L2::evict_unchanged.b64 policy;
  selp.b64 policy, read_once, policy, is;')

// PREFETCH(number of the token tile, which is spent): the maps, and the first weights, for which the blocks that read
// them take turns. The kernel before may still write them, but all writes pass through L2.
m4_define(`PREFETCH', `{
  OPEN_FEED
  .reg .b32 token_tiles;
  @alone prefetch.tensormap [map0];
  @!has_sides bra.uni asked;
  @alone prefetch.tensormap [map1];
  ARGUMENT(token_tiles, GEMM_TOKEN_TILES)
  ARGUMENT(left, GEMM_PREFETCHED_STEPS)
  min.u32 left, left, steps;
next_step:
  .pragma "nounroll";
  setp.ge.u32 is, $1, left;
  @is bra.uni asked;
  add.u32 column, first_step, $1;
  mul.lo.u32 column, column, STEP_COLUMNS;
  FOR(`S', 2, `
  @alone cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [REG(map, S), {column, first_position}], policy;')
  add.u32 $1, $1, token_tiles;
  bra.uni next_step;
asked:
  }')

m4_define(`LOADER', `{
  OPEN_FEED
  .reg .pred second;
  .reg .b32 first, bytes, row, barrier, to<2>;
  and.pred second, alone, has_sides;
  shl.b32 bytes, side_bytes, 1;
  add.u32 first, base, SHARED_STAGES;
  @!has_sides add.u32 first, first, bytes;
  @!has_sides mul.lo.u32 bytes, tokens, STEP_BYTES;
  mov.b32 parity, 1;
  IS_SET(is, GEMM_CONSTANT_WEIGHTS)
  and.pred is, is, has_sides;
  AWAIT_WEIGHTS(is)
next_tile:
  selp.b32 row, first_position, first_token, has_sides;
  mul.lo.u32 column, first_step, STEP_COLUMNS;
  mov.b32 left, steps;
next_step:
  .pragma "nounroll";
  mad.lo.u32 barrier, stage, 8, base;
  mad.lo.u32 to0, stage, stage_bytes, first;
  add.u32 to1, to0, side_bytes;
  WAIT(barrier + SHARED_EMPTY, parity)
  @has_sides fence.proxy.async.shared::cta;
  @alone mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_FULL], bytes;
  FOR(`S', 2, `
  @IF(S, second, alone) cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint
    [REG(to, S)], [REG(map, S), {column, row}], [barrier + SHARED_FULL], policy;')
  NEXT_STAGE(stage, parity, stages)
  add.u32 column, column, STEP_COLUMNS;
  sub.u32 left, left, 1;
  setp.ne.u32 is, left, 0;
  @is bra.uni next_step;
  NEXT_TILE(next_tile)
  }')
m4_divert(0)m4_dnl
