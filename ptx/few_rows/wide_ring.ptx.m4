// The wide ring kernels: a GEMM, plain or gated, of up to 16 tokens by bf16, f16 or FP8 weights, on Hopper. The tokens
// stay in registers, and the grid reads the weights from end to end in the order in which they lie.
//
// Contract. K is a whole number of steps, and at most 4096. Layouts are linear, and all rows of values aligned to 16
// bytes. There is no block without a tile.
//
// Tiling. A position has two sides: neighbouring rows of b, or one each of b and b2. A tile is the whole rows of 4
// positions, and the blocks take tiles in turn; absent rows repeat the last. The workers share out the steps of 64
// columns, with the tokens as the mma's A operand. Each stage has a keeper, a warp that fills it and finishes its tiles.
//
// Shared memory (WIDE_RING_ in wide_ring.h): barriers; the sums, as [stage][worker][lane] of 16 bytes; a slot of tokens
// for each step; the stages, of one tile each.
//
// Who waits on what:
//   all       barrier 0, until the stages' mbarriers are set up; the preceding kernel, but not to copy constant weights
//   workers   ARRIVED (their own copies of the tokens), then FULL (the weights)
//   keepers   SUMMED (each worker). The first keeper starts all stages, so that their tiles come in order
m4_include(`ptx/frame/frame.m4')

DEF(`STAGE_PARCEL_BYTES', WIDE_RING_WORKERS * WIDE_PARCEL_BYTES)
DEF(`MOST_STEPS', WIDE_RING_MOST_K / WIDE_RING_WORKERS / WIDE_RING_STEP_COLUMNS)
ASSERT(WIDE_RING_SLOTS == WIDE_RING_PARCELS + WIDE_RING_MOST_STAGES * STAGE_PARCEL_BYTES, `the tokens follow the sums')

// EACH_ROW(tile, `what to do with the address `from' of row number ROW')
m4_define(`EACH_ROW', `FOR(`ROW', 2 * WIDE_RING_TILE_POSITIONS, `{
  .reg .b32 row;
  .reg .b64 from;
  mad.lo.u32 row, $1, WIDE_RING_TILE_POSITIONS, EVAL((ROW + 1) / 2);
  mad.lo.u32 row, row, rows_apart, EVAL(-(ROW % 2));
  min.u32 row, row, last_row;
  WIDE_ARGUMENT(from, WIDE_RING_SIDES + ROW % 2 * REALS_BYTES + REALS_DATA)
  ADD_STRIDES(from, row, .param, arguments + WIDE_RING_SIDES + ROW % 2 * REALS_BYTES + REALS_STRIDE)
  $2
  }')')

// FILL_STAGE(stage, tile)
m4_define(`FILL_STAGE', `{
  .reg .b32 barrier, to;
  mad.lo.u32 barrier, $1, 8, base;
  shl.b32 to, row_bytes, 3;
  @alone mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + WIDE_RING_FULL], to;
  mad.lo.u32 to, $1, stage_bytes, first_stage;
  EACH_ROW($2, `@alone cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint
    [to], [from], row_bytes, [barrier + WIDE_RING_FULL], read_once;
  add.u32 to, to, pitch;')
  }')

// FIRST_TILES(most, `what to do with tile `coming', which is number `nth' of the block')
m4_define(`FIRST_TILES', `{
  .reg .b32 nth, coming;
  mov.b32 nth, 0;
  mov.b32 coming, tile;
NEXT:
  .pragma "nounroll";
  $2
  add.u32 nth, nth, 1;
  add.u32 coming, coming, blocks;
  setp.lt.u32 is, nth, $1;
  setp.lt.and.u32 is, coming, tiles, is;
  @is bra.uni NEXT;
  }')

// A keeper's lane finishes tokens g and g + 8 of position t.
m4_define(`OWN_COLUMN', `
  mad.lo.u32 $1, tile, WIDE_RING_TILE_POSITIONS, t;
  mul.lo.u32 $1, $1, rows_apart;
  sub.s32 $2, n, $1;')

m4_define(`OWN_TOKENS', `
  mov.b32 $1, g;
  mov.b32 $2, g;
  ARGUMENT($3, WIDE_RING_M)')

m4_define(`KEEPER', `{
  .reg .pred alone, plain, gated, is_f16, is_f32;
  .reg .b32 n, last_row, rows_apart, row_bytes, early, later, summed, column, columns, token, kept, kept_count, value_bytes;
  .reg .b64 read_once, to, beside;
  .reg .f32 total<4>;
  elect.sync _|alone, ALL_LANES;
  createpolicy.fractional.L2::evict_first.b64 read_once;
  ARGUMENT(n, WIDE_RING_N)
  sub.u32 last_row, n, 1;
  ARGUMENT(rows_apart, WIDE_RING_ROWS_APART)
  ARGUMENT(row_bytes, WIDE_RING_ROW_BYTES)
  sub.u32 stage, warp, WIDE_RING_WORKERS;
  setp.ne.u32 is, stage, 0;
  @is bra.uni STARTED;
  IS_SET(is, WIDE_RING_CONSTANT_WEIGHTS)
  ARGUMENT(early, WIDE_RING_PREFETCHED_TILES)
  AWAIT_WEIGHTS(is, `FIRST_TILES(early, `EACH_ROW(coming, `
  @alone cp.async.bulk.prefetch.L2.global.L2::cache_hint [from], row_bytes, read_once;')')')
  FIRST_TILES(stages, `FILL_STAGE(nth, coming)')
STARTED:
  mad.lo.u32 tile, stage, blocks, tile;
  setp.ge.u32 is, stage, stages;
  setp.ge.or.u32 is, tile, tiles, is;
  @is ret;
  mad.lo.u32 summed, stage, 8, base;
  mad.lo.u32 parcel, stage, STAGE_PARCEL_BYTES, parcel;
  AWAIT_PREDECESSOR
  OPEN_FINISH(.param, arguments + WIDE_RING_FINISH, 0, 2, `8 * ROW', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
NEXT_TILE:
  LOAD_FACTORS(`', 1)
  FINISH_KIND(plain, gated, is_f16, is_f32)
  OWN_COLUMN(column, columns)
  min.s32 columns, columns, rows_apart;
  OWN_TOKENS(token, kept, kept_count)
  POINT_AT_REAL(to, FINISH_C, token, column)
  selp.b32 value_bytes, 4, 2, is_f32;
  mad.lo.u32 later, stages, blocks, tile;
  WAIT(summed + WIDE_RING_SUMMED, parity)
  xor.b32 parity, parity, 1;
  SUM_AT_ONCE(total, 0, 4, parcel, WIDE_PARCEL_BYTES, WIDE_RING_WORKERS, WIDE_RING_WORKERS, WIDE_RING_WORKERS)
  setp.ge.u32 is, later, tiles;
  @is bra.uni REFILLED;
  bar.warp.sync ALL_LANES;
  fence.proxy.async.shared::cta;
  FILL_STAGE(stage, later)
REFILLED:
  @!plain bra.uni NOT_PLAIN;
  SCALE(total)
FINISHED:
  FOR(`E', 2, `FOR(`SIDE', 2, `
  setp.lt.u32 is, kept, kept_count;
  setp.gt.and.s32 is, columns, SIDE, is;
  mad.wide.u32 beside, value_bytes, SIDE, to;
  STORE_REAL(beside, REG(total, 2 * SIDE + E), is_f16, is_f32, is)')
  add.u32 kept, kept, 8;
  ADD_STRIDES(to, 8, .param, arguments + WIDE_RING_FINISH + FINISH_C + REALS_STRIDE)')
  mov.b32 tile, later;
  setp.lt.u32 is, tile, tiles;
  @is bra.uni NEXT_TILE;
  ret;
NOT_PLAIN:
  FINISH_FULLY(total, FINISHED, FINISHED)
  }')

// A worker copies its own steps of the tokens, each to a slot with its own mbarrier; plain loads would come a
// microsecond later. Lane t takes values 16t to 16t + 15 of tokens g and g + 8, whose words alternate in an operand.
// Absent tokens repeat the last.
m4_define(`READ_TOKENS', `{
  .reg .pred alone;
  .reg .b32 token, m, bytes, slot_bytes, first_slot, slot, column, from<4>, word<16>;
  .reg .b64 map;
  elect.sync _|alone, ALL_LANES;
  mov.u64 map, arguments;
  add.u64 map, map, WIDE_RING_A;
  cvta.param.u64 map, map;
  @alone prefetch.tensormap [map];
  mad.lo.u32 barrier, warp, EVAL(8 * MOST_STEPS), base;
  FOR(`STEP', MOST_STEPS, `
  @alone mbarrier.init.shared::cta.b64 [barrier + EVAL(WIDE_RING_ARRIVED + 8 * STEP)], 1;')
  fence.mbarrier_init.release.cluster;
  bar.warp.sync ALL_LANES;
  ARGUMENT(m, WIDE_RING_M)
  mul.lo.u32 bytes, m, 128;
  ARGUMENT(slot_bytes, WIDE_RING_SLOT_BYTES)
  mad.lo.u32 first_slot, first_step, slot_bytes, base;
  sub.u32 m, m, 1;
  FOR(`OCTET', 2, `
  add.u32 token, g, EVAL(8 * OCTET);
  min.u32 token, token, m;
  shl.b32 slot, t, 1;
  lop3.b32 slot, token, 7, slot, 0x6A;  // the swizzle: token & 7 ^ slot
  mad.lo.u32 slot, token, 8, slot;
  mad.lo.u32 REG(from, 2 * OCTET), slot, 16, first_slot;
  xor.b32 REG(from, 2 * OCTET + 1), REG(from, 2 * OCTET), 16;')
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  FOR(`STEP', MOST_STEPS, `
  setp.gt.and.u32 is, steps, STEP, alone;
  mad.lo.u32 slot, slot_bytes, STEP, first_slot;
  mad.lo.u32 column, first_step, WIDE_RING_STEP_COLUMNS, EVAL(STEP * WIDE_RING_STEP_COLUMNS);
  @is mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + EVAL(WIDE_RING_ARRIVED + 8 * STEP)], bytes;
  @is cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [slot + WIDE_RING_SLOTS],
    [map, {column, 0}], [barrier + EVAL(WIDE_RING_ARRIVED + 8 * STEP)];')
  FOR(`STEP', MOST_STEPS, `
  setp.gt.u32 is, steps, STEP;
  @!is bra.uni HAVE_TOKENS;
  WAIT(barrier + EVAL(WIDE_RING_ARRIVED + 8 * STEP), 0)
  FOR(`V', 4, `
  mad.lo.u32 slot, slot_bytes, STEP, REG(from, V);
  ld.shared.v4.b32 REGS(word, 4 * V, 4), [slot + WIDE_RING_SLOTS];')
  FOR(`W', 16, `COPY(tokens, 16 * STEP + W, word, W % 2 * 8 + W / 2, 1)')')
HAVE_TOKENS:
  }')

// READ_WEIGHTS(step)
m4_define(`READ_WEIGHTS', `
  setp.gt.u32 is, steps, $1;
  FOR(`V', STEP_WORDS / 4, `
  @is ld.shared.v4.b32 REGS(stored, ($1) % 2 * STEP_WORDS + 4 * V, 4), [at + EVAL(16 * (($1) * STEP_WORDS + V))];')')

m4_define(`WORKER', `{
  .reg .b32 first_step, steps, own_weights, at, barrier, stored<16>, operand<2>, tokens<EVAL(16 * MOST_STEPS)>;
  .reg .f32 sum<8>;
  ARGUMENT(steps, WIDE_RING_STEPS)
  mul.lo.u32 first_step, warp, steps;
  add.u32 steps, steps, first_step;
  DIVIDE(first_step, first_step, WIDE_RING_WORKERS)
  DIVIDE(steps, steps, WIDE_RING_WORKERS)
  sub.u32 steps, steps, first_step;
  mad.lo.u32 own_weights, g, pitch, first_stage;
  mad.lo.u32 own_weights, first_step, EVAL(16 * STEP_WORDS), own_weights;
  mad.lo.u32 own_weights, t, EVAL(4 * STEP_WORDS), own_weights;
  mad.lo.u32 parcel, warp, WIDE_PARCEL_BYTES, parcel;
  READ_TOKENS
  mov.b32 stage, 0;
NEXT_TILE:
  .pragma "nounroll";
  mad.lo.u32 barrier, stage, 8, base;
  mad.lo.u32 at, stage, stage_bytes, own_weights;
  CLEAR(sum, 0, 8)
  WAIT(barrier + WIDE_RING_FULL, parity)
  READ_WEIGHTS(0)
  FOR(`STEP', MOST_STEPS, `
  @!is bra.uni MULTIPLIED;
  IF(STEP + 1 < MOST_STEPS, `READ_WEIGHTS(STEP + 1)')
  FOR(`PART', 4, `IF(IS_FP8, `EXPAND_FP8(operand, 0, 1, REG(stored, STEP % 2 * 4 + PART))',
    `COPY(operand, 0, stored, STEP % 2 * 8 + 2 * PART, 2)')
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, PART % 2 * 4, 4),
    REGS(tokens, 16 * STEP + 4 * PART, 4), REGS(operand, 0, 2), REGS(sum, PART % 2 * 4, 4);')')
MULTIPLIED:
  FOR(`V', 4, `
  add.rn.f32 REG(sum, V), REG(sum, V), REG(sum, 4 + V);')
  mad.lo.u32 at, stage, STAGE_PARCEL_BYTES, parcel;
  st.shared.v4.f32 [at], {sum0, sum2, sum1, sum3};
  bar.warp.sync ALL_LANES;
  setp.eq.u32 is, lane, 0;
  @is mbarrier.arrive.shared::cta.b64 _, [barrier + WIDE_RING_SUMMED];
  NEXT_STAGE(stage, parity, stages)
  add.u32 tile, tile, blocks;
  setp.lt.u32 is, tile, tiles;
  @is bra.uni NEXT_TILE;
  ret;
  }')

.extern .shared .align 1024 .b8 shared_memory[];

m4_define(`KERNEL', `
SET_OPERANDS($2, $3)
DEF(`IS_FP8', $2 != $3)
DEF(`STEP_WORDS', 8 >> IS_FP8)
.visible .entry $1(.param .align 64 .b8 arguments[WIDE_RING_BYTES])
.maxntid WIDE_RING_THREADS
.minnctapersm 1
{
  .reg .pred is;
  .reg .b32 lane, warp, g, t, base, parcel, tile, tiles, blocks, pitch, stage, stages, first_stage, stage_bytes, parity;
  mov.u32 lane, %tid.x;
  shr.u32 warp, lane, 5;
  UNIFORM(warp)
  and.b32 lane, lane, 31;
  shr.u32 g, lane, 2;
  and.b32 t, lane, 3;
  mov.u32 base, shared_memory;
  mad.lo.u32 parcel, lane, 16, base;
  add.u32 parcel, parcel, WIDE_RING_PARCELS;
  mov.u32 tile, %ctaid.x;
  mov.u32 blocks, %nctaid.x;
  mov.b32 parity, 0;
  ARGUMENT(tiles, WIDE_RING_TILES)
  ARGUMENT(stages, WIDE_RING_STAGES)
  ARGUMENT(pitch, WIDE_RING_PITCH)
  ARGUMENT(first_stage, WIDE_RING_FIRST_STAGE)
  add.u32 first_stage, first_stage, base;
  mul.lo.u32 stage_bytes, pitch, EVAL(2 * WIDE_RING_TILE_POSITIONS);
  setp.ge.u32 is, warp, WIDE_RING_MOST_STAGES;
  @is bra.uni SET_UP;
  mad.lo.u32 stage, warp, 8, base;
  elect.sync _|is, ALL_LANES;
  @is mbarrier.init.shared::cta.b64 [stage + WIDE_RING_FULL], 1;
  @is mbarrier.init.shared::cta.b64 [stage + WIDE_RING_SUMMED], WIDE_RING_WORKERS;
  fence.mbarrier_init.release.cluster;
SET_UP:
  bar.sync 0;
  setp.lt.u32 is, warp, WIDE_RING_WORKERS;
  @is bra.uni WORK;
  KEEPER
WORK:
  WORKER
}')

IF(SM == 90, `WIDE_RING_KERNELS(`KERNEL')')
