m4_divert(-1)
// A weight warp: it copies one consumer warpgroup's codes and scales, 256 columns to a stage, from any layout into
// fragment order. Rows past N and columns past K arrive as zeros, so no padding is ever read. The weight warps of
// twins take every second stage each.
//
// A stage holds 64 rows of 128 code bytes, then 64 rows of 16 scale bytes. Its row is 32 * side + 8 * warp + g.
// The 32-byte quarter s of a code row lies at s ^ (g % 4), which spreads the banks; in the 8-bit family, the
// 16-byte eighth s at s ^ g, as a tensor map leaves it. A scale row holds the aligned words that cover the row's scales, so
// they may start up to 3 bytes in.

DEF(`STAGE_BLOCKS_NV', STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS / 16)

// AIM(code layout, scale layout): each side's first addresses, and the distances between the rows that a lane copies.
// Every layout is additive in the bits of the row. With constant layouts most of this folds away.
m4_define(`AIM', `
  FOR(`B', 3, `
  mul.lo.u32 row, columns_per_thread, EVAL(4 << B);
  LAYOUT_CODE_ROW(address, row, $1, code_pitch)
  cvt.u32.u64 REG(code_distance, B), address;')
  FOR(`B', 2, `
  mul.lo.u32 row, columns_per_thread, EVAL(8 << B);
  LAYOUT_SCALE_ROW(address, row, $2, scale_pitch)
  cvt.u32.u64 REG(scale_distance, B), address;
  and.b32 REG(scale_distance, B), REG(scale_distance, B), ~3;')
  FOR(`S', 2, `
  SIDE_ROW(row, code_position, S)
  LAYOUT_CODE_ROW(address, row, $1, code_pitch)
  add.u64 REG(codes, S), REG(codes, S), address;
  LAYOUT_ADD_CODE_COLUMN(REG(codes, S), code_column, $1)
  SIDE_ROW(row, scale_position, S)
  LAYOUT_SCALE_ROW(address, row, $2, scale_pitch)
  add.u64 REG(scales, S), REG(scales, S), address;
  LAYOUT_ADD_SCALE_COLUMN(REG(scales, S), block, $2)')')

m4_define(`START_TILE', `{
  .reg .b32 n, k, code_column, block, row_bytes, layouts, reach;
  .reg .b64 code_pitch, scale_pitch;
  ld.param.v2.u32 {n, k}, [problem + PROBLEM_N];
  ld.param.u32 code_pitch, [problem + PROBLEM_CODE_PITCH];
  ld.param.u32 scale_pitch, [problem + PROBLEM_SCALE_PITCH];
  FOR(`S', 2, `
  ld.param.v2.u64 {REG(codes, S), REG(scales, S)}, [SIDE_AT(S) + WEIGHTS_CODES];
  ADD_STRIDES(REG(codes, S), stack, .param, SIDE_AT(S) + WEIGHTS_CODE_BATCH)
  ADD_STRIDES(REG(scales, S), stack, .param, SIDE_AT(S) + WEIGHTS_SCALE_BATCH)')
  and.b32 code_column, lane, 7;
  mad.lo.u32 code_column, first_step, 2, code_column;
  shl.b32 code_column, code_column, 4;
  shr.u32 row_bytes, k, 1;
  sub.s32 code_bytes_left, row_bytes, code_column;
  mul.lo.u32 block, first_step, STAGE_BLOCKS / STEPS_PER_WEIGHT_STAGE;
  shr.u32 blocks_left, k, IF(MODE == MODE_MX_BF16, 5, 4);
  sub.s32 blocks_left, blocks_left, block;
  add.u32 block, block, lane_block;
  SIDE_ROW(row, code_position, 0)
  sub.s32 code_rows_left, n, row;
  SIDE_ROW(row, scale_position, 0)
  sub.s32 scale_rows_left, n, row;
  or.b32 layouts, code_layout, scale_layout;
  setp.eq.u32 is, layouts, LAYOUT_LINEAR;
  @is bra.uni linear;
  AIM(code_layout, scale_layout)
  bra.uni aimed;
linear:
  AIM(LAYOUT_LINEAR, LAYOUT_LINEAR)
aimed:
  FOR(`S', 2, `IF(MODE == MODE_MX_BF16, `
  cvt.u32.u64 REG(skew, S), REG(scales, S);
  and.b32 REG(skew, S), REG(skew, S), 3;
  and.b64 REG(scales, S), REG(scales, S), ~3;', `
  mov.b32 REG(skew, S), 0;')')
  // A stage is whole for this lane where its last row exists, and its word of scales lies within the row.
  or.b32 reach, skew0, skew1;
  add.u32 reach, reach, STAGE_BLOCKS;
  setp.lt.u32 lane_has_scales, lane_block, reach;
  add.u32 whole_blocks, lane_block, 4;
  max.u32 whole_blocks, whole_blocks, STAGE_BLOCKS;
  selp.b32 whole_blocks, whole_blocks, STAGE_BLOCKS, lane_has_scales;
  mul.lo.u32 row, columns_per_thread, 29;
  setp.ge.s32 is, code_rows_left, row;
  selp.b32 whole_blocks, whole_blocks, 0x7FFFFFFF, is;
  }')

// ADD_DISTANCES(address, origin, distances, number): adds the distance of each set bit of the number.
m4_define(`ADD_DISTANCES', `{
  .reg .b32 distance;
  mov.b32 distance, 0;
  FOR(`B', 3, `IF(($4) >> B & 1, `
  add.u32 distance, distance, REG(`$3', B);')')
  mad.wide.u32 $1, distance, 1, $2;
  }')

m4_define(`CODE_COPY', `cp.async.cg.shared.global.L2::cache_hint.L2::128B
    [IF(PLANE_STEPS > 1 && I % 2, odd_slot, code_slot) + (32 * S + 4 * I) * 128], [address], 16')
m4_define(`SCALE_COPY', `cp.async.ca.shared.global.L2::cache_hint.L2::64B
    [scale_slot + (32 * S + 8 * I) * 16], [address], 4')

m4_define(`SKIP_IF_MAPPED', `IF(MAPS_CODES, `HAS_BITS(is, .param, arguments + PRODUCT_MAPS_CODES, -1)
  @is bra $1;')')

m4_define(`COPY_WHOLE_STAGE', `
  IF(MODE == MODE_MX_BF16, `@!lane_has_scales bra copied;')
  FOR(`S', 2, `FOR(`I', 4, `
  ADD_DISTANCES(address, REG(scales, S), scale_distance, I)
  SCALE_COPY, policy;')')
copied:
  SKIP_IF_MAPPED(issued)
  FOR(`S', 2, `FOR(`I', 8, `
  ADD_DISTANCES(address, REG(codes, S), code_distance, I)
  CODE_COPY, policy;')')')

// An AITER word holds blocks j and j + 4 of two rows; any other holds four neighbouring bytes.
m4_define(`COPY_RAGGED_STAGE', `{
  .reg .b32 rows_left, blocks, bytes<2>, aiter_bytes, size, margin;
  SKIP_IF_MAPPED(codes_copied)
  setp.gt.s32 is, code_bytes_left, 0;
  selp.b32 rows_left, code_rows_left, 0, is;
  FOR(`S', 2, `
  IF(S, `@!gated sub.s32 rows_left, rows_left, 1;')
  FOR(`I', 8, `
  ADD_DISTANCES(address, REG(codes, S), code_distance, I)
  mul.lo.u32 row, columns_per_thread, 4 * I;
  setp.le.s32 is, rows_left, row;
  CODE_COPY, is, policy;')')
  IF(MAPS_CODES, `codes_copied:')
  sub.s32 blocks, blocks_left, lane_block;
  setp.gt.s32 is, blocks, 0;
  selp.b32 aiter_bytes, 2, 0, is;
  setp.gt.s32 is, blocks, 4;
  selp.b32 aiter_bytes, 4, aiter_bytes, is;
  FOR(`S', 2, `
  add.s32 REG(bytes, S), REG(skew, S), blocks;
  max.s32 REG(bytes, S), REG(bytes, S), 0;
  min.s32 REG(bytes, S), REG(bytes, S), 4;
  selp.b32 REG(bytes, S), aiter_bytes, REG(bytes, S), aiter_scales;
  setp.eq.u32 is, REG(bytes, S), 4;
  selp.b32 margin, 0, 1, is;
  IF(S, `@!gated add.s32 margin, margin, 1;')
  sub.s32 rows_left, scale_rows_left, margin;
  FOR(`I', 4, `
  ADD_DISTANCES(address, REG(scales, S), scale_distance, I)
  mul.lo.u32 row, columns_per_thread, 8 * I;
  setp.gt.s32 is, rows_left, row;
  selp.b32 size, REG(bytes, S), 0, is;
  SCALE_COPY, size, policy;')')
  COPY_LAST_BYTES
  }')

// A shortened copy still reads its whole word, which in the last row may pass the operand's end. Such a word was left
// zero; the lane that has it now fetches its bytes one by one, and arrives in person.
m4_define(`COPY_LAST_BYTES', `{
  .reg .pred has_last, byte_wanted;
  .reg .b32 last, side, count, byte, bits;
  sub.s32 last, scale_rows_left, 1;
  // Plain, the last row is side 0 or 1 of one position; gated, it is both.
  selp.b32 side, 0, 1, gated;
  and.b32 margin, last, side;
  shr.s32 last, last, side;
  and.b32 bits, last, ~24;
  setp.eq.u32 has_last, bits, 0;
  or.b32 bits, bytes0, bytes1;
  and.b32 bits, bits, 3;
  setp.ne.and.u32 has_last, bits, 0, has_last;
  @!has_last bra issued;
  cp.async.wait_all;
  bfe.u32 bits, last, 3, 1;
  mul.lo.u32 size, bits, scale_distance0;
  shr.u32 bits, last, 4;
  mad.lo.u32 size, bits, scale_distance1, size;
  mad.lo.u32 scale_slot, last, 16, scale_slot;
  FOR(`S', 2, `
  setp.eq.or.u32 is, margin, S, gated;
  and.b32 count, REG(bytes, S), 3;
  mad.wide.u32 address, size, 1, REG(scales, S);
  FOR(`I', 3, `
  setp.gt.and.u32 byte_wanted, count, I, is;
  @byte_wanted ld.global.u8 byte, [address + I];
  @byte_wanted st.shared.u8 [scale_slot + 32 * 16 * S + I], byte;')')
  mbarrier.arrive.shared::cta.b64 _, [barrier + SHARED_WEIGHTS_FULL];
  bra reported;
  }')

// An SM's copies arrive in order. One warp's second stage would hold up another's first, which is in L2, or the tokens.
m4_define(`AWAIT_FIRST_STAGE', `
  IF(TWINS, `setp.ne.or.u32 is, others_turn, 0, started;
  @is', `@started') bra.uni under_way;
  WAIT(barrier + SHARED_WEIGHTS_FULL, 0)
  setp.eq.u32 started, 0, 0;
under_way:')

m4_define(`WEIGHT_WARP', `{
  DEF(`STAGE_BLOCKS', STAGE_BLOCKS_NV / IF(MODE == MODE_MX_BF16, 2, 1))
  .reg .pred aiter_scales, lane_has_scales, started;
  .reg .b32 stage, parity, barrier, code_slot, odd_slot, scale_slot, lane_code_slot, row, others_turn;
  .reg .b32 code_layout, code_position, code_distance<3>, code_advance, code_rows_left, code_bytes_left;
  .reg .b32 scale_position, scale_distance<2>, scale_advance, scale_rows_left, skew<2>;
  .reg .b32 lane_block, blocks_left, whole_blocks;
  .reg .b64 codes<2>, scales<2>, address, policy, read_once;
  HAS_BITS(is, .param, arguments + PRODUCT_EVICT_WEIGHTS, -1)
  createpolicy.fractional.L2::evict_first.b64 read_once;
  createpolicy.fractional.L2::evict_normal.b64 policy;
  selp.b64 policy, read_once, policy, is;
  mov.b32 stage, 0;
  mov.b32 parity, 1;
  setp.ne.u32 started, 0, 0;
  shr.u32 row, lane, 3;
  mad.lo.u32 code_position, IF(TWINS, 0, group), 32, row;
  IF(PLANE_STEPS == 1, `shl.b32 row, row, 1;')
  xor.b32 lane_code_slot, lane, row;
  shl.b32 lane_code_slot, lane_code_slot, 4;
  ld.param.u32 code_layout, [arguments + PRODUCT_CODE_LAYOUT];
  setp.eq.u32 is, code_layout, LAYOUT_AITER;
  selp.b32 code_advance, 16 * 128, 128, is;
  shr.u32 row, lane, 2;
  mad.lo.u32 scale_position, IF(TWINS, 0, group), 32, row;
  setp.eq.u32 aiter_scales, scale_layout, LAYOUT_AITER;
  and.b32 lane_block, lane, 3;
  @!aiter_scales shl.b32 lane_block, lane_block, 2;
  setp.eq.u32 is, scale_layout, LAYOUT_TILED;
  selp.b32 scale_advance, 128 * STAGE_BLOCKS, STAGE_BLOCKS, is;
  selp.b32 scale_advance, 32 * STAGE_BLOCKS, scale_advance, aiter_scales;

next_tile:
  NEXT_TILE(finished)
  START_TILE
  MEET_ONCE(`WEIGHTS_START')
  IF(PLANE_STEPS == 1, `HAS_BITS(is, .param, arguments + PRODUCT_CONSTANT_WEIGHTS, -1)
  @!is AWAIT_PREDECESSOR')
next_stage:
  IF(TWINS, `lop3.b32 others_turn, stage, group, 1, 0x28;  // (a ^ b) & c
  setp.ne.u32 is, others_turn, 0;
  @is bra.uni reported;')
  WEIGHT_STAGE(code_slot, barrier, stage)
  mad.lo.u32 scale_slot, lane, 4, code_slot;
  add.u32 scale_slot, scale_slot, GROUP_ROWS * 128;
  add.u32 code_slot, code_slot, lane_code_slot;
  xor.b32 odd_slot, code_slot, 64;
  WAIT(barrier + SHARED_WEIGHTS_EMPTY, parity)
  setp.lt.s32 is, blocks_left, whole_blocks;
  vote.sync.any.pred is, is, 0xFFFFFFFF;
  @is bra.uni ragged;
  COPY_WHOLE_STAGE
issued:
  cp.async.mbarrier.arrive.noinc.shared::cta.b64 [barrier + SHARED_WEIGHTS_FULL];
reported:
  bar.warp.sync 0xFFFFFFFF;
  IF(GROUPS == 3 || TWINS, `AWAIT_FIRST_STAGE')
  FOR(`S', 2, `
  mad.wide.u32 REG(codes, S), code_advance, 1, REG(codes, S);
  mad.wide.u32 REG(scales, S), scale_advance, 1, REG(scales, S);')
  sub.s32 code_bytes_left, code_bytes_left, 128;
  sub.s32 blocks_left, blocks_left, STAGE_BLOCKS;
  NEXT_STAGE(stage, parity, weight_stages)
  sub.s32 steps, steps, STEPS_PER_WEIGHT_STAGE;
  setp.gt.s32 is, steps, 0;
  @is bra.uni next_stage;
  bra.uni next_tile;
ragged:
  COPY_RAGGED_STAGE
finished:
  cp.async.wait_all;
  }')
m4_divert(0)m4_dnl
