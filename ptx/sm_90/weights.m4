m4_divert(-1)
// A weight warp: it copies one consumer warpgroup's codes and scales, 256 columns to a stage, from any layout into
// fragment order. Rows past N and columns past K arrive as zeros, so no padding is ever read.
//
// A stage holds SLABS * 64 rows of 128 code bytes, then as many rows of 16 scale bytes. Its row is
// 32 * stream + 8 * warp + g. The 32-byte quarter s of a code row lies at s ^ (g % 4), which spreads the banks.
// A scale row holds the aligned words that cover the row's scales, so they may start up to 3 bytes in.

// ROW_DISTANCE(distance, layout macro, layout, pitch, positions): the bytes from a row to that many positions on.
// Every layout is additive in the bits of the row.
m4_define(`ROW_DISTANCE', `
  mul.lo.u32 row, columns_per_thread, $5;
  $2(address, row, $3, $4)
  cvt.u32.u64 $1, address;')

m4_define(`AIM_AT_CODES', `{
  .reg .b32 position, code_layout;
  .reg .b64 origin, batch, stack, pitch;
  ld.param.u32 code_layout, [arguments + PRODUCT_CODE_LAYOUT];
  ld.shared.u32 stack, [tile + TILE_STACK];
  ld.shared.u32 pitch, [tile + PROBLEM_CODE_PITCH];
  FOR(`B', 3, `ROW_DISTANCE(REG(code_distance, B), `LAYOUT_CODE_ROW', code_layout, pitch, EVAL(4 << B))')
  setp.eq.u32 is, code_layout, LAYOUT_AITER;
  selp.b32 code_advance, 16 * 128, 128, is;
  shr.u32 position, lane, 3;
  mad.lo.u32 position, group, 32, position;
  and.b32 code_column, lane, 7;
  mad.lo.u32 code_column, first_step, 2, code_column;
  shl.b32 code_column, code_column, 4;
  FOR(`S', STREAMS, `
  STREAM_ROW(row, first_n, position, S)
  IF(S == 0, `sub.s32 code_rows_left, n, row;')
  ld.shared.u64 origin, [tile + EVAL(S % 2 * SIDE_BYTES) + SIDE_CODES];
  ld.shared.u64 batch, [tile + EVAL(S % 2 * SIDE_BYTES) + SIDE_CODE_BATCH];
  mad.lo.u64 origin, stack, batch, origin;
  LAYOUT_CODE_ROW(address, row, code_layout, pitch)
  add.u64 REG(codes, S), origin, address;
  LAYOUT_ADD_CODE_COLUMN(REG(codes, S), code_column, code_layout)')
  shr.u32 row, k, 1;
  sub.s32 code_bytes_left, row, code_column;
  }')

m4_define(`AIM_AT_SCALES', `{
  .reg .b32 position, block, low_bits;
  .reg .b64 pitch;
  ld.shared.u32 pitch, [tile + PROBLEM_SCALE_PITCH];
  FOR(`B', 2, `
  ROW_DISTANCE(REG(scale_distance, B), `LAYOUT_SCALE_ROW', scale_layout, pitch, EVAL(8 << B))
  and.b32 REG(scale_distance, B), REG(scale_distance, B), ~3;')
  shr.u32 position, lane, 2;
  mad.lo.u32 position, group, 32, position;
  mul.lo.u32 block, first_step, stage_blocks;
  div.u32 block, block, STEPS_PER_WEIGHT_STAGE;
  selp.b32 low_bits, 5, 4, is_mx;
  shr.u32 blocks_left, k, low_bits;
  sub.s32 blocks_left, blocks_left, block;
  add.u32 block, block, lane_block;
  mov.b32 skews, 0;
  FOR(`S', STREAMS, `
  STREAM_ROW(row, first_n, position, S)
  IF(S == 0, `sub.s32 scale_rows_left, n, row;')
  STREAM_SCALES(REG(scales, S), row, S)
  LAYOUT_ADD_SCALE_COLUMN(REG(scales, S), block, scale_layout)
  cvt.u32.u64 low_bits, REG(scales, S);
  bfi.b32 skews, low_bits, skews, 2 * S, 2;
  and.b64 REG(scales, S), REG(scales, S), ~3;')
  }')

// ADD_DISTANCES(origin, distance, number): `address' becomes origin plus the distance of each set bit of the number.
m4_define(`ADD_DISTANCES', `
  mov.b32 row, 0;
  FOR(`B', 3, `IF(($3) >> B & 1, `
  add.u32 row, row, REG(`$2', B);')')
  mad.wide.u32 address, row, 1, $1;')

// COPY_CODES(whether rows and columns need checking)
m4_define(`COPY_CODES', `FOR(`S', STREAMS, `
  IF($1, `
  selp.b32 rows_left, EVAL(S / 2), S, gated;
  sub.s32 rows_left, code_rows_left, rows_left;
  setp.gt.s32 is, code_bytes_left, 0;
  selp.b32 rows_left, rows_left, 0, is;')
  FOR(`I', 8, `
  ADD_DISTANCES(REG(codes, S), code_distance, I)
  IF($1, `
  mul.lo.u32 row, columns_per_thread, 4 * I;
  setp.le.s32 is, rows_left, row;')
  cp.async.cg.shared.global.L2::256B [code_slot + (32 * S + 4 * I) * 128], [address], 16`'IF($1, `, is');')')')

// An AITER word holds blocks j and j + 4 of two rows; any other holds four neighbouring bytes.
m4_define(`COPY_SCALES', `{
  .reg .b32 blocks, bytes, aiter_bytes, size;
  min.s32 blocks, blocks_left, stage_blocks;
  sub.s32 blocks, blocks, lane_block;
  setp.gt.s32 is, blocks, 0;
  selp.b32 aiter_bytes, 2, 0, is;
  setp.gt.s32 is, blocks, 4;
  selp.b32 aiter_bytes, 4, aiter_bytes, is;
  FOR(`S', STREAMS, `
  bfe.u32 bytes, skews, 2 * S, 2;
  add.s32 bytes, bytes, blocks;
  max.s32 bytes, bytes, 0;
  min.s32 bytes, bytes, 4;
  selp.b32 bytes, aiter_bytes, bytes, aiter_scales;
  selp.b32 rows_left, EVAL(S / 2), S, gated;
  sub.s32 rows_left, scale_rows_left, rows_left;
  FOR(`I', 4, `
  ADD_DISTANCES(REG(scales, S), scale_distance, I)
  mul.lo.u32 row, columns_per_thread, 8 * I;
  setp.gt.s32 is, rows_left, row;
  selp.b32 size, bytes, 0, is;
  cp.async.ca.shared.global.L2::128B [scale_slot + (32 * S + 8 * I) * 16], [address], 4, size;')')
  }')

// Every lane has a whole word to copy, or nothing that will be read.
m4_define(`COPY_WHOLE_SCALES', `FOR(`S', STREAMS, `FOR(`I', 4, `
  ADD_DISTANCES(REG(scales, S), scale_distance, I)
  @lane_has_scales cp.async.ca.shared.global.L2::128B [scale_slot + (32 * S + 8 * I) * 16], [address], 4;')')')

m4_define(`WEIGHT_WARP', `{
  .reg .pred is, aiter_scales, lane_has_scales, whole;
  .reg .b32 stage, parity, barrier, code_slot, scale_slot, lane_code_slot, first_n, first_step, n, k, row, rows_left;
  .reg .b32 code_distance<3>, code_advance, code_column, code_rows_left, code_bytes_left;
  .reg .b32 scale_distance<3>, scale_advance, scale_rows_left, stage_blocks, lane_block, blocks_left, skews;
  .reg .b64 codes<STREAMS>, scales<STREAMS>, address;
  mov.b32 stage, 0;
  mov.b32 parity, 1;
  shr.u32 row, lane, 3;
  shl.b32 row, row, 1;
  xor.b32 lane_code_slot, lane, row;
  shl.b32 lane_code_slot, lane_code_slot, 4;
  selp.b32 stage_blocks, 8, 16, is_mx;
  setp.eq.u32 aiter_scales, scale_layout, LAYOUT_AITER;
  and.b32 lane_block, lane, 3;
  @!aiter_scales shl.b32 lane_block, lane_block, 2;
  setp.eq.u32 is, scale_layout, LAYOUT_TILED;
  selp.b32 scale_advance, 128, 1, is;
  selp.b32 scale_advance, 32, scale_advance, aiter_scales;
  mul.lo.u32 scale_advance, scale_advance, stage_blocks;

next_tile:
  TAKE_TILE(finished)
  ld.shared.u32 first_n, [tile + TILE_FIRST_N];
  ld.shared.u32 first_step, [tile + TILE_FIRST_STEP];
  ld.shared.v2.u32 {n, k}, [tile + PROBLEM_N];
  AIM_AT_CODES
  AIM_AT_SCALES
  setp.ne.u32 is, skews, 0;
  selp.b32 row, 4, 0, is;
  add.u32 row, row, stage_blocks;
  setp.lt.u32 lane_has_scales, lane_block, row;

next_stage:
  WEIGHT_STAGE(code_slot, barrier, stage)
  mad.lo.u32 scale_slot, lane, 4, code_slot;
  add.u32 scale_slot, scale_slot, SLABS * 64 * 128;
  add.u32 code_slot, code_slot, lane_code_slot;
  // The stage is whole where the last row of each lane exists, and the last word of scales lies within its row.
  mul.lo.u32 row, columns_per_thread, 29;
  setp.ge.s32 whole, code_rows_left, row;
  add.u32 row, lane_block, 4;
  max.u32 row, row, stage_blocks;
  selp.b32 row, row, stage_blocks, lane_has_scales;
  setp.ge.and.s32 whole, blocks_left, row, whole;
  vote.sync.all.pred whole, whole, 0xFFFFFFFF;
  WAIT(barrier + SHARED_WEIGHTS_EMPTY, parity)
  @!whole bra.uni ragged;
  COPY_CODES(0)
  COPY_WHOLE_SCALES
  bra.uni issued;
ragged:
  COPY_CODES(1)
  COPY_SCALES
issued:
  cp.async.mbarrier.arrive.noinc.shared::cta.b64 [barrier + SHARED_WEIGHTS_FULL];
  FOR(`S', STREAMS, `
  mad.wide.u32 REG(codes, S), code_advance, 1, REG(codes, S);
  mad.wide.u32 REG(scales, S), scale_advance, 1, REG(scales, S);')
  sub.s32 code_bytes_left, code_bytes_left, 128;
  sub.s32 blocks_left, blocks_left, stage_blocks;
  NEXT_STAGE(stage, parity, weight_stages)
  sub.s32 steps, steps, STEPS_PER_WEIGHT_STAGE;
  setp.gt.s32 is, steps, 0;
  @is bra.uni next_stage;
  add.u32 tiles_taken, tiles_taken, 1;
  bra.uni next_tile;
finished:
  cp.async.wait_all;
  }')

// WEIGHT_STAGE(address, barrier, stage): of warpgroup `group'. The barrier wants SHARED_WEIGHTS_FULL or _EMPTY added.
m4_define(`WEIGHT_STAGE', `
  mad.lo.u32 $1, $3, GROUPS, group;
  mad.lo.u32 $2, $1, 8, base;
  mad.lo.u32 $1, $1, SLABS * SLAB_STAGE_BYTES, weights_at;')
m4_divert(0)m4_dnl
