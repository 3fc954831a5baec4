m4_divert(-1)
// The walk over a cluster's tiles, and the two warps that fill the stages: one with weights, and one with tokens.

// PLACE_TILE(optionally a register for the number of its token tile): sets first_token and first_position.
m4_define(`PLACE_TILE', `{
  .reg .b32 token_tiles, column_tiles, per_band, per_last_height, far;
  ARGUMENT(token_tiles, GEMM_TOKEN_TILES)
  ARGUMENT(column_tiles, GEMM_COLUMN_TILES)
  ARGUMENT(per_band, GEMM_PER_BAND)
  ARGUMENT(per_last_height, GEMM_PER_LAST_HEIGHT)
  PLACE_IN_BANDS(first_token, first_position, tile, token_tiles, column_tiles, BAND_TILES, per_band, per_last_height)
  m4_ifelse($1, `', `', `mov.b32 $1, first_token;')
  FOR(`F', 2, `m4_pushdef(`FIRST', IF(F, first_token, first_position)) DEF(`FEED_AT', GEMM_FEEDS + F * FEED_BYTES)
  ARGUMENT(far, FEED_AT + FEED_CLUSTER_STEP)
  mul.lo.u32 FIRST, FIRST, far;
  ARGUMENT(far, FEED_AT + FEED_SHARER_STEP)
  mad.lo.u32 FIRST, sharer, far, FIRST;
  ARGUMENT(far, FEED_AT + FEED_LAST)
  min.u32 FIRST, FIRST, far;m4_popdef(`FIRST')')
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

// OWN_FEED(register, FEED_ field)
m4_define(`OWN_FEED', `{
  .reg .b32 of_tokens;
  ARGUMENT($1, GEMM_FEEDS + $2)
  ARGUMENT(of_tokens, GEMM_FEEDS + FEED_BYTES + $2)
  selp.b32 $1, $1, of_tokens, has_sides;
  }')

// The policy evict_normal is not the default: under it, lines that several SMs copy at once come far more slowly.
m4_define(`OPEN_FEED', `
  .reg .pred alone, has_sides, second;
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
  OWN_FEED(left, FEED_IS_READ_ONCE)
  setp.ne.u32 is, left, 0;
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

// LOAD_BOXES(wanted, modifier, its operand)
m4_define(`LOAD_BOXES', `
  and.pred second, $1, has_sides;
  FOR(`S', 2, `
  @IF(S, second, $1) cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes$2.L2::cache_hint
    [REG(to, S)], [REG(map, S), {column, row}], [barrier + SHARED_FULL], m4_ifelse($3, `', `', `$3, ')policy;')')

m4_define(`LOADER', `{
  OPEN_FEED
  .reg .pred shares, fetches;
  .reg .b16 everyone;
  .reg .b32 first, bytes, side_bytes, takers, turn, row, barrier, to<2>;
  OWN_FEED(first, FEED_OFFSET)
  add.u32 first, first, base;
  OWN_FEED(bytes, FEED_LENGTH)
  ARGUMENT(side_bytes, GEMM_SIDE_BYTES)
  OWN_FEED(takers, FEED_SHARERS)
  setp.ne.u32 shares, takers, 1;
  sub.u32 turn, rank, sharer;
  bmsk.clamp.b32 turn, turn, takers;
  cvt.u16.u32 everyone, turn;
  mov.b32 turn, 0;
  mov.b32 parity, 1;
  OWN_FEED(left, FEED_IS_CONSTANT)
  setp.ne.u32 is, left, 0;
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
  @shares bra.uni for_all;
  LOAD_BOXES(alone)
  bra.uni asked;
for_all:
  setp.eq.and.u32 fetches, turn, sharer, alone;
  LOAD_BOXES(fetches, .multicast::cluster, everyone)
  add.u32 turn, turn, 1;
  setp.eq.u32 is, turn, takers;
  selp.b32 turn, 0, turn, is;
asked:
  NEXT_STAGE(stage, parity, stages)
  add.u32 column, column, STEP_COLUMNS;
  sub.u32 left, left, 1;
  setp.ne.u32 is, left, 0;
  @is bra.uni next_step;
  NEXT_TILE(next_tile)
  }')
m4_divert(0)m4_dnl
