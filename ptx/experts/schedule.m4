m4_divert(-1)
// The warp that finds a block's tiles, tells the other warps of each, and copies their codes.
//
// An expert's rows are cut evenly into segments, and a tile is a segment by some positions. A counter gives the blocks
// their turns, since memory serves some SMs a quarter faster than others. It runs on through both products of a layer.
// A turn is a whole tile. But the tiles that do not fill a wave may be cut: their stages are laid end to end and shared
// evenly among the last turns, each of which then has pieces of two at most.

DEF(`MARKED_WAVES', 3)
DEF(`ASKING_SLICES', 4) // those left to copy when a block asks for its next turn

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

// The consumer warps, which have nothing else to do yet, count the segments of each band of 32 experts. They leave the
// counts where the row numbers will lie.
m4_define(`COUNT_SEGMENTS', `{
  DEF(`ROUNDS', CEIL_DIV(32, 4 * GROUPS))
  .reg .b32 at, first, rows, segments<ROUNDS>;
  IS_LAYER(is)
  @is AWAIT_PREDECESSOR  // it sorts
  FOR(`I', ROUNDS, `
  add.u32 at, thread, I * 128 * GROUPS;
  READ_EXPERT(first, rows, REG(segments, I), at)')
  mad.lo.u32 at, warp, 4, base;
  FOR(`I', ROUNDS, `
  redux.sync.add.u32 rows, REG(segments, I), ALL_LANES;
  @leader st.shared.u32 [at + SHARED_ROWS + I * 16 * GROUPS], rows;')
  }')

// Sets `tiles', those that stay whole, and `last_turn'; and leaves how the others are cut.
m4_define(`PLAN_SHARES', `{
  .reg .b32 stages, helpers, limit, cut, share;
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
  ARGUMENT(limit, WIDE_MOST_TILES)
  setp.gt.or.u32 is, tiles, limit, is;
  selp.b32 cut, 0, cut, is;
  mad.lo.u32 last_turn, cut, stages, share;
  sub.u32 last_turn, last_turn, 1;
  div.u32 last_turn, last_turn, share;
  sub.u32 tiles, tiles, cut;
  add.u32 last_turn, last_turn, tiles;
  sub.u32 last_turn, last_turn, 1;
  @leader st.shared.v2.u32 [base + SHARED_TURNS + TURNS_CUT], {cut, share};
  bar.warp.sync ALL_LANES;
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
  setp.eq.u32 is, segments, 1;
  @is bra.uni found;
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

// ASK_FOR_TURN(optionally, what to add to the counter in place of 1). ptxas waits at once for an atom.add.
m4_define(`ASK_FOR_TURN', `{
  .reg .b64 counter;
  WIDE_ARGUMENT(counter, WIDE_TURNS)
  AWAIT_PREDECESSOR
  @leader atom.relaxed.gpu.global.m4_ifelse($1, `', `inc.u32 answer, [counter], -1', `add.u32 answer, [counter], $1');
  setp.ne.u32 wants_turn, 0, 0;
  }')

// WILL_MARK(predicate): in the last waves of a layer's first product, for a tile that is longer than the ring.
m4_define(`WILL_MARK', `
  ARGUMENT(at, WIDE_STAGES)
  shl.b32 at, at, 1;
  setp.gt.u32 $1, slices, at;
  mov.u32 at, %nctaid.x;
  mad.lo.u32 at, at, MARKED_WAVES, turn;
  setp.gt.and.s32 $1, at, last_turn, $1;
  ARGUMENT(at, WIDE_ARRANGES)
  setp.ne.and.u32 $1, at, 0, $1;')

// LEAVE_MARK(expert)
m4_define(`LEAVE_MARK', `{
  .reg .b32 ticket;
  .reg .b64 mark;
  WIDE_ARGUMENT(mark, WIDE_MARKS)
  ld.shared.u32 ticket, [base + SHARED_TURNS + TURNS_TICKET];
  mad.wide.u32 mark, ticket, 4, mark;
  @leader st.release.gpu.global.u32 [mark], $1;
  }')

// Lane i of `last_users' holds the last slice that read stage i.
m4_define(`COPY_CODES', `{
  .reg .b32 to, column, last_stage;
  .reg .b64 map;
  LAST_STAGE(last_stage, slices)
next_stage:
  setp.le.and.s32 is, slices, ASKING_SLICES, wants_turn;
  setp.ne.and.u32 is, slice_count, 0, is;
  @!is bra.uni early;
  ASK_FOR_TURN
early:
  shfl.sync.idx.b32 to, last_users, stage, 31, ALL_LANES;
  AWAIT_SPENT(to)
  fence.proxy.async.shared::cta;
  PLACE_LANDED(at, slice_count)
  mad.lo.u32 to, stage, WEIGHT_STAGE_BYTES, base;
  NEXT_SLICES(column, slices, first_slice, last_stage)
  shl.b32 column, column, 6;
  elect.sync _|is, ALL_LANES;
  @is mbarrier.arrive.expect_tx.shared::cta.b64 _, [at + SLICE_LANDED], STAGE_SCALES;
  FOR(`S', 2, `
  MAP_OF(map, S)
  @is cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes
    [to + SHARED_STAGES + S * POSITIONS * 128], [map, {column, first_position, expert}], [at + SLICE_LANDED];')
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
  cvta.param.u64 $1, arguments;
  add.u64 $1, $1, WIDE_CODES + 128 * $2;')

// From the turn, and `from' within a share, to a tile's `number' and its slices. Cut tiles have numbers of their own.
m4_define(`TAKE_PIECE', `{
  .reg .b32 stages, begin, end, own_share, cut, share;
  ARGUMENT(slices, WIDE_SLICES)
  add.u32 stages, slices, 1;
  shr.u32 stages, stages, 1;
  sub.s32 own_share, turn, tiles;
  setp.lt.s32 is_whole, own_share, 0;
  mov.pred wants_turn, is_whole;
  @is_whole bra.uni whole;
  ld.shared.v2.u32 {cut, share}, [base + SHARED_TURNS + TURNS_CUT];
  mul.lo.u32 end, own_share, share;
  max.u32 from, from, end;
  add.u32 end, end, share;
  mul.lo.u32 at, cut, stages;
  min.u32 end, end, at;
  div.u32 number, from, stages;
  mul.lo.u32 begin, number, stages;
  sub.u32 first_slice, from, begin;
  add.u32 at, begin, stages;
  min.u32 from, end, at;
  setp.eq.u32 wants_turn, from, end;
  sub.u32 at, at, 1;
  div.u32 pieces, at, share;
  div.u32 first_share, begin, share;
  sub.u32 pieces, pieces, first_share;
  add.u32 pieces, pieces, 1;
  @leader st.shared.v2.u32 [tile + SHARED_TILES + TILE_FIRST_SHARE], {first_share, own_share};
  sub.u32 end, from, begin;
  shl.b32 end, end, 1;
  min.u32 slices, slices, end;
  shl.b32 first_slice, first_slice, 1;
  sub.u32 slices, slices, first_slice;
  bra.uni numbered;
whole:
  mov.b32 number, turn;
  mov.b32 pieces, 1;
  mov.b32 first_slice, 0;
numbered:
  }')

// The first turn is the block's number. In a layer it comes from the counter, so that no block waits for one that has
// not begun.
m4_define(`TAKE_FIRST_TURN', `
  mov.b32 answer, 0;
  mov.u32 turn, %ctaid.x;
  mov.u32 from, %nctaid.x;
  IS_LAYER(is)
  @!is bra.uni has_turn;
  ASK_FOR_TURN(EVAL((1 << TURN_BITS) + 1))
  UNIFORM(answer)
  mov.b32 turn, answer;
  mov.b32 from, 0;
has_turn:
  shr.u32 at, turn, TURN_BITS;
  @leader st.shared.v2.u32 [base + SHARED_TURNS + TURNS_OFFSET], {from, at};
  @leader st.shared.u32 [base + SHARED_TURNS + TURNS_BEGUN], at;
  and.b32 turn, turn, EVAL((1 << TURN_BITS) - 1);')

// From what the counter has answered to a turn of this product.
m4_define(`READ_TURN', `
  UNIFORM(answer)
  mov.b32 turn, answer;
  IS_LAYER(is)
  IF(PRODUCT, `', `shr.u32 at, turn, TURN_BITS;
  @leader st.shared.u32 [base + SHARED_TURNS + TURNS_BEGUN], at;')
  @is and.b32 turn, turn, EVAL((1 << TURN_BITS) - 1);
  ld.shared.u32 at, [base + SHARED_TURNS + TURNS_OFFSET];
  add.u32 turn, turn, at;')

m4_define(`SCHEDULE_TILES', `
  PLAN_SHARES
  mov.b32 from, 0;
next_tile:
  CLAIM_RECORD
  setp.gt.s32 is, turn, last_turn;
  @is bra.uni last_tile;
  TAKE_PIECE
  @leader st.shared.u32 [tile + SHARED_TILES + TILE_PIECES], pieces;
  @leader st.shared.u32 [tile + SHARED_TILES + TILE_PRODUCT], PRODUCT;
  @leader st.shared.v2.u32 [tile + SHARED_TILES + TILE_FIRST_SLICE], {first_slice, number};
  @!is_whole add.u32 number, number, tiles;
  FIND_TILE
  ARGUMENT(at, WIDE_SIDES + SIDES_POSITIONS)
  setp.ge.u32 is, first_position, at;
  @is mov.b32 slices, 1;  // it only pads c with zeros
  @leader st.shared.v4.u32 [tile + SHARED_TILES + TILE_TOKENS], {tokens, slices, first_position, expert};
  @leader st.shared.u32 [tile + SHARED_TILES + TILE_FIRST_ROW], first_row;
  @leader mbarrier.arrive.shared::cta.b64 _, [tile + SHARED_TILES + TILE_FULL];
  not.pred goes_on, wants_turn;
  IF(PRODUCT, `COPY_CODES', `WILL_MARK(marks)
  COPY_CODES
  @!marks bra.uni marked;
  LEAVE_MARK(expert)  // the consumers have begun this tile, so they have stored all earlier ones
marked:')
  @goes_on bra.uni next_tile;
  @!wants_turn bra.uni asked;
  ASK_FOR_TURN
asked:
  READ_TURN
  bra.uni next_tile;
last_tile:
  ARGUMENT(slices, WIDE_ARRANGES)
  @leader st.shared.v4.u32 [tile + SHARED_TILES + TILE_TOKENS], {0, slices, 0, 0};
  @leader mbarrier.arrive.shared::cta.b64 _, [tile + SHARED_TILES + TILE_FULL];')

m4_define(`SCHEDULE_WARP', `{
  .reg .pred wants_turn, goes_on, is_whole, marks;
  .reg .b32 bands, band, band_first, band_rows, band_segments, band_through;
  .reg .b32 tiles, from, answer, turn, last_turn, at, number, first_share, pieces;
  .reg .b32 tile, tile_count, tokens, slices, first_position, expert, first_row, first_slice;
  .reg .b32 slice_count, stage, last_users;
  .reg .b64 map;
  FOR(`S', 4, `
  MAP_OF(map, EVAL(S % 2))
  IF(S < 2, `@leader', `add.u64 map, map, WIDE_BYTES;
  IS_LAYER(is)
  and.pred is, is, leader;
  @is') prefetch.tensormap [map];')
  TAKE_FIRST_TURN
  mov.b32 tile_count, 0;
  mov.b32 slice_count, 0;
  mov.b32 stage, 0;
  mov.b32 last_users, -SLICE_BYTES;
  mov.b32 band, -1;
  bar.sync 0;
  mad.lo.u32 at, lane, 4, base;
  ld.shared.u32 bands, [at + SHARED_ROWS];
  WARP_SCAN(add.u32, bands)  // the segments of all experts up to the end of the band of each lane
  IN_PRODUCT(0, `SCHEDULE_TILES')
  bar.warp.sync ALL_LANES;
  IS_LAYER(is)
  @!is bra.uni finished;
  not.b32 at, last_turn;
  add.u32 turn, turn, at;
  @leader st.shared.u32 [base + SHARED_TURNS + TURNS_OFFSET], at;
  bar.warp.sync ALL_LANES;
  IN_PRODUCT(1, `SCHEDULE_TILES')
finished:
  }')
m4_divert(0)m4_dnl
