m4_divert(-1)
// The rings through which the warps of a wide kernel pass tiles and slices. Each warp counts both for itself, in bytes
// of their records; the bit above a ring's size is the parity of its barriers.

DEF(`SLICE_RING', SLICES_AHEAD * SLICE_BYTES)
DEF(`TILE_RING', TILES_AHEAD * TILE_BYTES)
DEF(`SLICE_LANDED', SLICE_RING)
ASSERT(SHARED_SLICES == 0 && SLICE_LANDED + 8 * SLICES_AHEAD <= SHARED_TURNS, `the slices fit')
ASSERT(SHARED_TILES + TILE_RING <= SHARED_ROWS, `the tiles fit')

// PLACE(address, count, ring's bytes)
m4_define(`PLACE', `
  and.b32 $1, $2, $3 - 1;
  add.u32 $1, $1, base;')

// PLACE_LANDED(address, count of slices): these barriers lie apart, 8 bytes each.
m4_define(`PLACE_LANDED', `
  bfe.u32 $1, $2, LOG2(SLICE_BYTES), LOG2(SLICES_AHEAD);
  mad.lo.u32 $1, $1, 8, base;')

// AWAIT(barrier, count, ring's bytes)
m4_define(`AWAIT', `{
  .reg .b32 parity;
  bfe.u32 parity, $2, LOG2($3), 1;
  WAIT($1, parity)
  }')

// AWAIT_SPENT(count of slices): until every consumer has done with that slice. One before the first is spent already.
m4_define(`AWAIT_SPENT', `{
  .reg .b32 spent_at;
  PLACE(spent_at, $1, SLICE_RING)
  AWAIT(spent_at + SLICE_EMPTY, $1, SLICE_RING)
  }')

// TAKE_TILE(label to go to after the last) sets `tile', the record's address less SHARED_TILES, and its first fields.
m4_define(`TAKE_TILE', `
  PLACE(tile, tile_count, TILE_RING)
  AWAIT(tile + SHARED_TILES + TILE_FULL, tile_count, TILE_RING)
  add.u32 tile_count, tile_count, TILE_BYTES;
  ld.shared.v4.u32 {tokens, slices, first_position, expert}, [tile + SHARED_TILES + TILE_TOKENS];
  setp.eq.u32 is, tokens, 0;
  @is bra.uni $1;')

m4_define(`RELEASE_TILE', `
  bar.warp.sync ALL_LANES;
  @leader mbarrier.arrive.shared::cta.b64 _, [tile + SHARED_TILES + TILE_EMPTY];')

// ADVANCE_STAGE(stage)
m4_define(`ADVANCE_STAGE', `{
  .reg .pred wrapped;
  .reg .b32 ring_stages;
  ARGUMENT(ring_stages, WIDE_STAGES)
  add.u32 $1, $1, 1;
  setp.eq.u32 wrapped, $1, ring_stages;
  selp.b32 $1, 0, $1, wrapped;
  }')

// FIT_TOKENS(wraps, offset, bytes): a slice of tokens follows the last, or starts the ring again where it does not fit.
m4_define(`FIT_TOKENS', `{
  .reg .b32 fit_end, fit_room;
  ARGUMENT(fit_room, WIDE_TOKEN_RING_BYTES)
  add.u32 fit_end, $2, $3;
  setp.gt.u32 $1, fit_end, fit_room;
  selp.b32 $2, 0, $2, $1;
  }')

// LAST_STAGE(stage, slices)
m4_define(`LAST_STAGE', `
  sub.u32 $1, $2, 1;
  shr.u32 $1, $1, 1;')

// NEXT_SLICES(the next stage's first slice, slices left, the tile's first slice, its last stage). Where rows share
// lines, the stages go from the middle of K outwards, so that such a line is used for both before it leaves L2. So they
// do under batch invariance, where ptx/sm_90_chain follows this order and that of multiply.m4.
m4_define(`NEXT_SLICES', `{
  .reg .pred from_start;
  .reg .b32 stages_after, outwards;
  LAST_STAGE(stages_after, $2)
  ARGUMENT(outwards, WIDE_GOES_OUTWARDS)
  and.b32 $1, stages_after, outwards;
  setp.ne.u32 from_start, $1, 0;
  shr.u32 $1, stages_after, outwards;
  @!from_start sub.u32 $1, $4, $1;
  mad.lo.u32 $1, $1, 2, $3;
  }')

// IN_PRODUCT(0 or 1, `code that reads its arguments'). Each has a copy of such code, since arguments at an address that
// varies would take registers.
m4_define(`IN_PRODUCT', `{
  m4_pushdef(`PRODUCT', $1).reg .b64 arguments;
  mov.u64 arguments, products;
  add.u64 arguments, arguments, EVAL($1 * WIDE_BYTES);
  $2
  m4_popdef(`PRODUCT')}')

// IN_OWN_PRODUCT(`code'): in that of `tile'.
m4_define(`IN_OWN_PRODUCT', `{
  .reg .pred in_second;
  .reg .b32 own_product;
  ld.shared.u32 own_product, [tile + SHARED_TILES + TILE_PRODUCT];
  setp.ne.u32 in_second, own_product, 0;
  @in_second bra.uni of_second;
  IN_PRODUCT(0, `$1')
  bra.uni of_either;
of_second:
  IN_PRODUCT(1, `$1')
of_either:
  }')

// IS_LAYER(predicate)
m4_define(`IS_LAYER', `HAS_BITS($1, .param, products + WIDE_ARRANGES, 1)')

// NEXT_PRODUCT(label to go to if there is none): after the record that ends a product's tiles.
m4_define(`NEXT_PRODUCT', `
  setp.eq.u32 is, slices, 0;
  @is bra.uni $1;
  RELEASE_TILE
  bar.warp.sync ALL_LANES;')

// OCTETS(eights, tokens)
m4_define(`OCTETS', `
  add.u32 $1, $2, 7;
  shr.u32 $1, $1, 3;')
DEF(`OCTET_BYTES', 8 * 2 * SLICE_COLUMNS)

m4_define(`SET_UP_BARRIERS', `{
  .reg .b32 at;
  setp.lt.u32 is, thread, SLICES_AHEAD;
  mad.lo.u32 at, thread, SLICE_BYTES, base;
  @is mbarrier.init.shared::cta.b64 [at + SLICE_FULL], 1;
  FOR(`W', 4, `
  sub.u32 at, thread, 32 * W + 32;
  setp.lt.u32 is, at, IF(W < 2, SLICES_AHEAD, TILES_AHEAD);
  mad.lo.u32 at, at, IF(W == 0, SLICE_BYTES, IF(W == 1, 8, TILE_BYTES)), base;
  @is mbarrier.init.shared::cta.b64 IF(W == 0, `[at + SLICE_EMPTY], 4 * GROUPS', `IF(W == 1,
    `[at + SLICE_LANDED], 32 * COPY_WARPS + 1', `IF(W == 2, `[at + SHARED_TILES + TILE_FULL], 1',
    `[at + SHARED_TILES + TILE_EMPTY], 4 * GROUPS + COPY_WARPS + 1')')');')
  fence.mbarrier_init.release.cluster;
  }')

// Hands each slice to the consumers once it has landed. cp.async's writes need a proxy fence before wgmma reads them,
// and a fence in a consumer would also wait for its stores of the last tile.
m4_define(`RELAY_WARP', `{
  .reg .pred second;
  .reg .b32 tile, tile_count, tokens, slices, first_position, expert;
  .reg .b32 slice_count, at, stage, offset, bytes, codes, scales, descriptor;
  mov.b32 tile_count, 0;
  mov.b32 slice_count, 0;
  mov.b32 stage, 0;
  mov.b32 offset, 0;
next_tile:
  TAKE_TILE(last_tile)
  RELEASE_TILE
  OCTETS(bytes, tokens)
  mul.lo.u32 bytes, bytes, OCTET_BYTES;
  setp.ne.u32 second, 0, 0;
next_slice:
  mad.lo.u32 codes, stage, WEIGHT_STAGE_BYTES, base;
  add.u32 codes, codes, SHARED_STAGES;
  add.u32 scales, codes, STAGE_SCALES;
  @second add.u32 codes, codes, 64;
  @second add.u32 scales, scales, IF(IS_NV, 8, 4);
  FIT_TOKENS(is, offset, bytes)
  ARGUMENT(descriptor, WIDE_TOKENS_AT)
  add.u32 descriptor, descriptor, base;
  add.u32 descriptor, descriptor, offset;
  bfe.u32 descriptor, descriptor, 4, 14;
  add.u32 offset, offset, bytes;
  PLACE_LANDED(at, slice_count)
  AWAIT(at + SLICE_LANDED, slice_count, SLICE_RING)
  PLACE(at, slice_count, SLICE_RING)
  @leader st.shared.v4.b32 [at + SLICE_CODES], {codes, scales, descriptor, EVAL(0x40000000 + OCTET_BYTES / 16)};
  fence.proxy.async.shared::cta;
  @leader mbarrier.arrive.shared::cta.b64 _, [at + SLICE_FULL];
  add.u32 slice_count, slice_count, SLICE_BYTES;
  sub.u32 slices, slices, 1;
  setp.ne.and.u32 second, slices, 0, !second;
  @second bra.uni next_slice;
  ADVANCE_STAGE(stage)
  setp.ne.u32 is, slices, 0;
  @is bra.uni next_slice;
  bra.uni next_tile;
last_tile:
  NEXT_PRODUCT(finished)
  bra.uni next_tile;
finished:
  }')
m4_divert(0)m4_dnl
