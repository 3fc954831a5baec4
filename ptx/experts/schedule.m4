m4_divert(-1)
// The warp that finds a block's tiles, tells the other warps of each, and copies their codes.
//
// An expert's rows are cut evenly into segments, and a tile is a segment by some positions. Whole waves of tiles are
// dealt out in turn, each wave starting a block later, so that no block always gets an expert's ragged tile. The tiles
// left over come first: their stages are laid end to end and shared evenly, so a block has pieces of two at most.

// READ_EXPERT(first row, rows, segments, expert): an expert past the last has no rows.
m4_define(`READ_EXPERT', `{
  .reg .pred routed;
  .reg .b32 index, limit, end;
  .reg .b64 offsets, address;
  WIDE_ARGUMENT(offsets, WIDE_OFFSETS)
  setp.ne.u64 routed, offsets, 0;
  FOR(`E', 2, `
  ARGUMENT(limit, WIDE_EXPERTS)
  add.u32 index, $4, E;
  min.u32 index, index, limit;
  mad.wide.u32 address, index, 4, offsets;
  ARGUMENT(limit, WIDE_M)
  mul.lo.u32 index, index, limit;
  @routed ld.global.s32 index, [address];
  max.s32 index, index, 0;
  min.s32 IF(E, end, $1), index, limit;')
  sub.s32 $2, end, $1;
  max.s32 $2, $2, 0;
  ld.param.v2.u32 {limit, index}, [arguments + WIDE_MOST_OCTETS];
  OCTETS($3, $2)
  add.u32 $3, $3, limit;
  sub.u32 $3, $3, 1;
  mul.hi.u32 $3, $3, index;
  }')

// Lane i's `bands' becomes the segments of all experts up to the end of the i-th band of 32.
m4_define(`COUNT_SEGMENTS', `{
  .reg .b32 at, experts, some<4>;
  ARGUMENT(experts, WIDE_EXPERTS)
  mov.b32 bands, 0;
  mov.b32 band, 0;
count:
  .pragma "nounroll";
  FOR(`I', 4, `
  mad.lo.u32 at, band, 32, lane;
  add.u32 at, at, 32 * I;
  READ_EXPERT(band_first, band_rows, REG(some, I), at)')
  FOR(`I', 4, `
  redux.sync.add.u32 at, REG(some, I), ALL_LANES;
  setp.ge.u32 is, lane, band;
  @is add.u32 bands, bands, at;
  add.u32 band, band, 1;')
  shl.b32 at, band, 5;
  setp.lt.u32 is, at, experts;
  @is bra.uni count;
  mov.b32 band, -1;
  }')

// Sets `tiles', `cut', the count of those that are shared out by stages, and `share', the stages for each block.
m4_define(`PLAN_SHARES', `{
  .reg .b32 stages, helpers, limit;
  shfl.sync.idx.b32 tiles, bands, 31, 31, ALL_LANES;
  ld.param.v2.u32 {limit, stages}, [arguments + WIDE_POSITION_TILES];
  mul.lo.u32 tiles, tiles, limit;
  add.u32 stages, stages, 1;
  shr.u32 stages, stages, 1;
  mov.u32 helpers, %nctaid.x;
  rem.u32 cut, tiles, helpers;
  ARGUMENT(limit, WIDE_SPARE_SLOTS)
  sub.s32 limit, limit, cut;
  min.s32 helpers, helpers, limit;
  max.s32 helpers, helpers, 1;
  mad.lo.u32 share, cut, stages, helpers;
  sub.u32 share, share, 1;
  div.u32 share, share, helpers;
  ARGUMENT(limit, WIDE_LEAST_STAGES)
  max.u32 share, share, limit;
  ARGUMENT(limit, WIDE_MOST_STAGES)
  setp.gt.u32 is, share, limit;
  selp.b32 share, stages, share, is;
  }')

// From a tile's `number' to its expert, positions and rows. The last band that was needed stays in registers.
m4_define(`FIND_TILE', `{
  .reg .b32 segment, segments, holder, rows, octets, before, longer;
  ARGUMENT(holder, WIDE_POSITION_TILES)
  div.u32 segment, number, holder;
  mul.lo.u32 holder, holder, segment;
  sub.u32 first_position, number, holder;
  mul.lo.u32 first_position, first_position, POSITIONS;
  LANES_UP_TO(holder, bands, segment)
  setp.eq.u32 is, holder, band;
  @is bra.uni in_band;
  mov.b32 band, holder;
  mad.lo.u32 holder, band, 32, lane;
  READ_EXPERT(band_first, band_rows, band_segments, holder)
  mov.b32 band_through, band_segments;
  WARP_SCAN(add.u32, band_through)
  shfl.sync.idx.b32 before, bands, band, 31, ALL_LANES;
  shfl.sync.idx.b32 holder, band_through, 31, 31, ALL_LANES;
  sub.u32 before, before, holder;
  add.u32 band_through, band_through, before;
in_band:
  LANES_UP_TO(holder, band_through, segment)
  mad.lo.u32 expert, band, 32, holder;
  shfl.sync.idx.b32 first_row, band_first, holder, 31, ALL_LANES;
  shfl.sync.idx.b32 tokens, band_rows, holder, 31, ALL_LANES;
  shfl.sync.idx.b32 segments, band_segments, holder, 31, ALL_LANES;
  setp.eq.u32 read_once, segments, 1;
  @read_once bra.uni found;
  shfl.sync.idx.b32 before, band_through, holder, 31, ALL_LANES;
  sub.u32 before, before, segments;
  sub.u32 segment, segment, before;
  OCTETS(longer, tokens)
  div.u32 octets, longer, segments;
  mul.lo.u32 before, octets, segments;
  sub.u32 longer, longer, before;
  min.u32 before, segment, longer;
  mad.lo.u32 before, segment, octets, before;
  setp.lt.u32 is, segment, longer;
  @is add.u32 octets, octets, 1;
  mad.lo.u32 first_row, before, 8, first_row;
  mad.lo.s32 tokens, before, -8, tokens;
  shl.b32 rows, octets, 3;
  min.u32 tokens, tokens, rows;
found:
  }')

// Sets `tile' to the next record, once it is free.
m4_define(`CLAIM_RECORD', `
  PLACE(tile, tile_count, TILE_RING)
  xor.b32 at, tile_count, TILE_RING;
  AWAIT(tile + SHARED_TILES + TILE_EMPTY, at, TILE_RING)
  add.u32 tile_count, tile_count, TILE_BYTES;')

// Lane i of `last_users' holds the last slice that read stage i.
m4_define(`COPY_CODES', `{
  .reg .b32 to, column;
  .reg .b64 map, policy, keep;
  createpolicy.fractional.L2::evict_first.b64 policy;
  createpolicy.fractional.L2::evict_normal.b64 keep;
  selp.b64 policy, policy, keep, read_once;
  shl.b32 column, first_slice, 6;
next_stage:
  shfl.sync.idx.b32 to, last_users, stage, 31, ALL_LANES;
  AWAIT_SPENT(to)
  fence.proxy.async.shared::cta;
  PLACE_LANDED(at, slice_count)
  mad.lo.u32 to, stage, WEIGHT_STAGE_BYTES, base;
  elect.sync _|is, ALL_LANES;
  @is mbarrier.arrive.expect_tx.shared::cta.b64 _, [at + SLICE_LANDED], STAGE_SCALES;
  FOR(`S', 2, `
  MAP_OF(map, S)
  @is cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint
    [to + SHARED_STAGES + S * POSITIONS * 128], [map, {column, first_position, expert}], [at + SLICE_LANDED], policy;')
  add.u32 column, column, 128;
  setp.gt.s32 is, slices, 1;
  @is add.u32 slice_count, slice_count, SLICE_BYTES;
  and.pred is, is, leader;
  PLACE_LANDED(at, slice_count)
  @is mbarrier.arrive.shared::cta.b64 _, [at + SLICE_LANDED];
  setp.eq.u32 is, lane, stage;
  @is mov.b32 last_users, slice_count;
  add.u32 slice_count, slice_count, SLICE_BYTES;
  ADVANCE_STAGE(stage)
  sub.s32 slices, slices, 2;
  setp.gt.s32 is, slices, 0;
  @is bra.uni next_stage;
  }')

// MAP_OF(generic address, side)
m4_define(`MAP_OF', `
  mov.u64 $1, arguments;
  cvta.param.u64 $1, $1;
  add.u64 $1, $1, WIDE_CODES + 128 * $2;')

m4_define(`SCHEDULE_WARP', `{
  .reg .pred read_once;
  .reg .b32 bands, band, band_first, band_rows, band_segments, band_through;
  .reg .b32 tiles, cut, share, from, wave, blocks, at, number, first_block, pieces;
  .reg .b32 tile, tile_count, tokens, slices, first_position, expert, first_row, first_slice;
  .reg .b32 slice_count, stage, last_users;
  .reg .b64 map;
  FOR(`S', 2, `
  MAP_OF(map, S)
  @leader prefetch.tensormap [map];')
  COUNT_SEGMENTS
  PLAN_SHARES
  mov.u32 from, %ctaid.x;
  mul.lo.u32 from, from, share;
  mov.b32 wave, 0;
  mov.b32 tile_count, 0;
  mov.b32 slice_count, 0;
  mov.b32 stage, 0;
  mov.b32 last_users, -SLICE_BYTES;
  bar.sync 0;
next_tile:
  CLAIM_RECORD
  {
  .reg .b32 stages, begin, end, block;
  ARGUMENT(slices, WIDE_SLICES)
  add.u32 stages, slices, 1;
  shr.u32 stages, stages, 1;
  mov.u32 block, %ctaid.x;
  mad.lo.u32 end, block, share, share;
  mul.lo.u32 at, cut, stages;
  min.u32 end, end, at;
  setp.ge.u32 is, from, end;
  @is bra.uni whole;
  div.u32 number, from, stages;
  mul.lo.u32 begin, number, stages;
  sub.u32 first_slice, from, begin;
  add.u32 at, begin, stages;
  min.u32 from, end, at;
  sub.u32 at, at, 1;
  div.u32 pieces, at, share;
  div.u32 first_block, begin, share;
  sub.u32 pieces, pieces, first_block;
  add.u32 pieces, pieces, 1;
  @leader st.shared.u32 [tile + SHARED_TILES + TILE_FIRST_BLOCK], first_block;
  sub.u32 end, from, begin;
  shl.b32 end, end, 1;
  min.u32 slices, slices, end;
  shl.b32 first_slice, first_slice, 1;
  sub.u32 slices, slices, first_slice;
  bra.uni numbered;
whole:
  mov.u32 blocks, %nctaid.x;
  add.u32 number, block, wave;
  rem.u32 number, number, blocks;
  mad.lo.u32 number, wave, blocks, number;
  add.u32 number, number, cut;
  add.u32 wave, wave, 1;
  mov.b32 pieces, 1;
  mov.b32 first_slice, 0;
  setp.ge.u32 is, number, tiles;
  @is bra.uni finished;
numbered:
  }
  @leader st.shared.u32 [tile + SHARED_TILES + TILE_PIECES], pieces;
  @leader st.shared.v2.u32 [tile + SHARED_TILES + TILE_FIRST_SLICE], {first_slice, number};
  FIND_TILE
  @leader st.shared.v4.u32 [tile + SHARED_TILES + TILE_TOKENS], {tokens, slices, first_position, expert};
  @leader st.shared.u32 [tile + SHARED_TILES + TILE_FIRST_ROW], first_row;
  @leader mbarrier.arrive.shared::cta.b64 _, [tile + SHARED_TILES + TILE_FULL];
  COPY_CODES
  bra.uni next_tile;
finished:
  @leader st.shared.v4.u32 [tile + SHARED_TILES + TILE_TOKENS], {0, 0, 0, 0};
  @leader mbarrier.arrive.shared::cta.b64 _, [tile + SHARED_TILES + TILE_FULL];
  }')
m4_divert(0)m4_dnl
