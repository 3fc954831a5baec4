m4_divert(-1)
// What the three roles of a product kernel share: waiting, the ring of tiles, and which weight row a thread has.

// WAIT(barrier address, parity)
m4_define(`WAIT', `{
  .reg .pred arrived;
retry:
  mbarrier.try_wait.parity.shared::cta.b64 arrived, [$1], $2;
  @!arrived bra retry;
  }')

// NEXT_STAGE(stage, parity, count)
m4_define(`NEXT_STAGE', `{
  .reg .pred wrapped;
  add.u32 $1, $1, 1;
  setp.eq.u32 wrapped, $1, $3;
  @wrapped mov.b32 $1, 0;
  @wrapped xor.b32 $2, $2, 1;
  }')

// TILE_SLOT(record, barrier, tile number): where a tile of this block is published.
m4_define(`TILE_SLOT', `
  and.b32 $2, $3, TILE_SLOTS - 1;
  mad.lo.u32 $1, $2, TILE_BYTES, base;
  add.u32 $1, $1, SHARED_TILES;
  mad.lo.u32 $2, $2, 8, base;')

// TAKE_TILE(label to go to after the last): waits for tile number `tiles_taken', and sets `tile' and `steps'.
m4_define(`TAKE_TILE', `{
  .reg .pred ended;
  .reg .b32 ready, parity;
  TILE_SLOT(tile, ready, tiles_taken)
  div.u32 parity, tiles_taken, TILE_SLOTS;
  and.b32 parity, parity, 1;
  WAIT(ready + SHARED_TILE_READY, parity)
  ld.shared.u32 steps, [tile + TILE_STEPS];
  setp.eq.u32 ended, steps, 0;
  @ended bra.uni $1;
  }')

// A consumer thread has STREAMS weight rows: fragment rows g and g + 8 (the two sides) of each of its slabs. They are
// neighbours in c, so that it can store them together. Its `position' is 32 * warpgroup + 8 * warp + g.
// STREAM_ROW(row, first n of the tile, position, stream)
m4_define(`STREAM_ROW', `{
  .reg .b32 within;
  mad.lo.u32 $1, $3, columns_per_thread, $2;
  selp.b32 within, EVAL(($4) / 2), $4, gated;
  add.u32 $1, $1, within;
  }')

// STREAM_SCALES(address64, row, stream): the first scale of that row in the tile's batch entry or expert.
m4_define(`STREAM_SCALES', `{
  .reg .b64 origin, batch, stack, pitch;
  ld.shared.u64 origin, [tile + EVAL(($3) % 2 * SIDE_BYTES) + SIDE_SCALES];
  ld.shared.u64 batch, [tile + EVAL(($3) % 2 * SIDE_BYTES) + SIDE_SCALE_BATCH];
  ld.shared.u32 stack, [tile + TILE_STACK];
  ld.shared.u32 pitch, [tile + PROBLEM_SCALE_PITCH];
  LAYOUT_SCALE_ROW($1, $2, scale_layout, pitch)
  mad.lo.u64 origin, stack, batch, origin;
  add.u64 $1, $1, origin;
  }')
m4_divert(0)m4_dnl
