m4_divert(-1)
// The tma_ring kernels' four loading warps: one for the codes, one for the activations, and two for the scales. Those of
// constant weights do not wait for the preceding kernel. What lies past N or K arrives as zeros, to the end of its slice.

m4_define(`SLAB_K', 256) // a pair of slices
DEF(`BOX_BYTES', GROUP_ROWS * SLAB_K / 2)
m4_define(`GRANULE', `IF(IS_NV, 16, 8)') // the scales of one row in a slab

// SCALE_PITCH(bytes): leaves room for the further granule of a row that starts within one.
m4_define(`SCALE_PITCH', `
  shr.u32 $1, slices, 1;
  add.u32 $1, $1, 1;
  or.b32 $1, $1, 1;
  mul.lo.u32 $1, $1, GRANULE;')

// SWIZZLE(offset, row of 128 bytes, chunk of 16 bytes modulo 8)
m4_define(`SWIZZLE', `
  lop3.b32 $1, $2, $3, 7, 0x28;
  mad.lo.u32 $1, $2, 8, $1;
  shl.b32 $1, $1, 4;')

m4_define(`MAP_BYTES', 128)

// The first warp fetches the map of b, and the second that of a.
m4_define(`PREFETCH_MAPS', `{
  .reg .pred chosen;
  .reg .b32 number;
  mov.u64 maps, arguments;
  cvta.param.u64 maps, maps;
  add.u64 maps, maps, TMA_RING_MAPS;
  mov.u32 number, %tid.x;
  setp.eq.u32 chosen, number, 0;
  @chosen prefetch.tensormap [maps];
  setp.eq.u32 chosen, number, 32;
  @chosen prefetch.tensormap [maps + 2 * MAP_BYTES];
  }')

// Memory would idle until the loaders have their maps, so the workers at once ask L2 for the first slabs of each row,
// a thread for each, and for its first scales. A plain prefetch would leave them there for long, so each thread copies
// a word instead, to a place that nothing reads.
m4_define(`PREFETCH_WEIGHTS', `{
  .reg .pred wanted, up, first;
  .reg .b32 number, shift, row, slab, tile, rank, side_rows, k, stride, to;
  .reg .b64 own_weights, address, read_once;
  mov.u32 number, %tid.x;
  sub.u32 number, number, 32 * TMA_RING_LOADERS;
  ARGUMENT(shift, ARG_SLICE_SHIFT)
  SPLIT_BITS(row, slab, number, shift)
  setp.ge.s32 wanted, number, 0;
  ld.param.u16 number, [arguments + ARG_EARLY_SLABS];
  setp.lt.and.u32 wanted, slab, number, wanted;
  ARGUMENT(side_rows, ARG_COLUMN_GROUPS)
  mul.lo.u32 side_rows, side_rows, GROUP_ROWS;
  IF(NORMS, `ARGUMENT(number, ARG_GROUPS)
  mul.lo.u32 number, number, GROUP_ROWS;
  setp.lt.and.u32 wanted, row, number, wanted;')
  setp.ge.u32 up, row, side_rows;
  @up sub.u32 row, row, side_rows;
  POINT_AT_OWN_WEIGHTS(own_weights, up)
  mov.u32 number, %ctaid.x;
  ARGUMENT(shift, ARG_SPLIT_SHIFT)
  SPLIT_BITS(tile, rank, number, shift)
  mad.lo.u32 row, tile, side_rows, row;
  ARGUMENT(number, ARG_LAST_COLUMN)
  min.u32 row, row, number;
  ARGUMENT(k, ARG_K_SHARE)
  mul.lo.u32 k, k, rank;
  mad.lo.u32 k, slab, SLAB_K, k;
  ARGUMENT(number, ARG_K)
  setp.lt.and.u32 wanted, k, number, wanted;
  setp.eq.and.u32 first, slab, 0, wanted;
  ld.param.u64 address, [own_weights + WEIGHTS_SCALES];
  ld.param.u32 stride, [own_weights + WEIGHTS_SCALE_STRIDE_1];
  mad.wide.u32 address, row, stride, address;
  shr.u32 number, k, BLOCK_SHIFT;
  mad.wide.u32 address, number, 1, address;
  and.b64 address, address, -4;
  createpolicy.fractional.L2::evict_first.b64 read_once, 1.0;
  mov.u32 number, %tid.x;
  ARGUMENT(to, ARG_DUMP_AT)
  mad.lo.u32 to, number, 8, to;
  mov.u32 number, shared_memory;
  add.u32 to, to, number;
  KEEP_WHOLE(to)
  @first cp.async.ca.shared.global.L2::cache_hint.L2::128B [to], [address], 4, read_once;
  ld.param.u64 address, [own_weights + WEIGHTS_CODES];
  ld.param.u32 stride, [own_weights + WEIGHTS_CODE_STRIDE_1];
  mad.wide.u32 address, row, stride, address;
  shr.u32 number, k, 1;
  mad.wide.u32 address, number, 1, address;
  @wanted cp.async.ca.shared.global.L2::cache_hint.L2::128B [to + 4], [address], 4, read_once;
  }')

// MAP_ENTRY(coordinate, entry, OPTION_ONE_...)
m4_define(`MAP_ENTRY', `{
  .reg .pred broadcast;
  and.b32 $1, options, $3;
  setp.ne.u32 broadcast, $1, 0;
  selp.b32 $1, 0, $2, broadcast;
  }')

// The loaders count laps from -1: a stage is free once the workers have finished the lap before.
m4_define(`AWAIT_ROOM', `{
  .reg .pred unused;
  setp.lt.s32 unused, lap, 0;
  @unused bra.uni ROOM;
  AWAIT(barrier + FREE_BARRIER)
ROOM:
  }')

// A loader of weights waits here only if it will not meet the loader of activations later.
m4_define(`PASS_BARRIER_0', `
  @overlaps bar.sync 0, threads;
  @!overlaps bar.arrive 0, threads;')

// EACH_BOX(`what to do with the box at {byte, row, box_entry} of `map''): of the slabs from `byte' up to `last_byte'.
m4_define(`EACH_BOX', `{
NEXT_BOX:
  .pragma "nounroll";
  setp.ge.u32 up, box_group, column_groups;
  selp.b32 row, column_groups, 0, up;
  sub.u32 row, box_group, row;
  mad.lo.u32 row, row, GROUP_ROWS, first_column;
  selp.b64 map, MAP_BYTES, 0, up;
  add.u64 map, map, maps;
  selp.b32 box_entry, b2_entry, b_entry, up;
  $1
  add.u32 box_group, box_group, 1;
  setp.eq.u32 again, box_group, groups;
  @again mov.b32 box_group, 0;
  @again add.u32 byte, byte, SLAB_K / 2;
  setp.lt.u32 again, byte, last_byte;
  @again bra.uni NEXT_BOX;
  }')

// FIND_LAST_BYTE(values of K from `byte' on)
m4_define(`FIND_LAST_BYTE', `
  min.u32 last_byte, k_left, $1;
  shr.u32 last_byte, last_byte, 1;
  add.u32 last_byte, last_byte, byte;')

m4_define(`PREFETCH_CODES', `
  ARGUMENT(last_byte, ARG_PREFETCHED_K)
  setp.eq.u32 again, last_byte, 0;
  @again bra.uni PREFETCHED;
  FIND_LAST_BYTE(last_byte)
  EACH_BOX(`@elected cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [map, {byte, row, box_entry}], read_once;')
  shr.u32 byte, first_k, 1;
PREFETCHED:')

m4_define(`LOAD_CODES', `{
  .reg .pred elected, up, again;
  .reg .b32 to, box_barrier, byte, last_byte, box_group, row, b_entry, b2_entry, box_entry;
  .reg .b64 map;
  OPEN_BARRIERS(barriers)
  bar.warp.sync ALL_LANES;
  PASS_BARRIER_0
  elect.sync _|elected, ALL_LANES;
  MAP_ENTRY(b_entry, entry, OPTION_ONE_B)
  MAP_ENTRY(b2_entry, entry, OPTION_ONE_B2)
  shr.u32 byte, first_k, 1;
  mov.b32 box_group, 0;
  AWAIT_WEIGHTS(overlaps, `PREFETCH_CODES')
NEXT_CODES:
  .pragma "nounroll";
  FIND_LAST_BYTE(step_k)
  mov.b32 to, stage;
  mov.b32 box_barrier, barrier;
  AWAIT_ROOM
  EACH_BOX(`@elected mbarrier.arrive.expect_tx.shared.b64 _, [box_barrier + BOX_BARRIERS], BOX_BYTES;
  @elected cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint
    [to], [map, {byte, row, box_entry}], [box_barrier + BOX_BARRIERS], read_once;
  add.u32 to, to, BOX_BYTES;
  add.u32 box_barrier, box_barrier, 8;')
  bar.sync 2, in_step;
  NEXT_STEP(NEXT_CODES)
  }')

// Whole panels of consecutive rows, through the tensor map.
m4_define(`LOAD_TOKENS', `{
  .reg .pred elected;
  .reg .b32 tokens_at, bytes, to, panel, a_entry, zero;
  .reg .b64 a_map;
  elect.sync _|elected, ALL_LANES;
  ARGUMENT(tokens_at, ARG_TOKENS_AT)
  ARGUMENT(bytes, ARG_TOKEN_ROWS)
  mul.lo.u32 bytes, bytes, step_k;
  shl.b32 bytes, bytes, 1;
  add.u64 a_map, maps, 2 * MAP_BYTES;
  MAP_ENTRY(a_entry, entry, OPTION_ONE_A)
  shr.u32 panel, first_k, LOG2(PANEL_K);
  mov.b32 zero, 0;
NEXT_TOKENS:
  .pragma "nounroll";
  add.u32 to, stage, tokens_at;
  AWAIT_ROOM
  IF(NORMS, `COPY_GAINS')
  @elected mbarrier.arrive.expect_tx.shared.b64 _, [barrier + TOKENS_BARRIER], bytes;
  @elected cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes
    [to], [a_map, {zero, first_row, panel, a_entry}], [barrier + TOKENS_BARRIER];
  @!elected mbarrier.arrive.shared.b64 _, [barrier + TOKENS_BARRIER];
  mad.lo.u32 panel, slices, SLICE_K / PANEL_K, panel;
  @!overlaps bar.sync 2, in_step;
  NEXT_STEP(NEXT_TOKENS)
  }')

DEF(GATHERED_AT_ONCE, 4)

// Any rows. Lane i finds the rows of tokens i and 32 + i, and the warp copies four panels of a token at once.
m4_define(`GATHER_TOKENS', `{
  .reg .pred has_row, early, absent, again, present<GATHERED_AT_ONCE>, no_row<GATHERED_AT_ONCE>;
  .reg .b32 run_to, run_k, row_to<GATHERED_AT_ONCE>;
  .reg .b32 own_row<2>, row, a_rows, stride, token_rows, first_panel_row, tokens_at, token, k, to, number;
  .reg .b64 start, from, row_from<GATHERED_AT_ONCE>;
  FOR(`AT', CEIL_DIV(TOKENS, 32), `
  add.u32 token, lane, EVAL(32 * AT);
  add.u32 REG(own_row, AT), first_row, token;
  setp.lt.u32 has_row, token, tokens;
  GATHER(REG(own_row, AT), has_row, .param, arguments + ARG_INPUT)')
  ARGUMENT(a_rows, ARG_INPUT + INPUT_ROWS)
  ARGUMENT(stride, ARG_INPUT + INPUT_A + VIEW_PITCH)
  ARGUMENT(token_rows, ARG_TOKEN_ROWS)
  ARGUMENT(tokens_at, ARG_TOKENS_AT)
  INPUT_ROW(start, .param, arguments + ARG_INPUT, entry, 0)
  mad.lo.u32 number, lane, 8, first_k;
  mad.wide.u32 start, number, 2, start;
  shr.u32 first_panel_row, lane, 3;
  mul.lo.u32 first_panel_row, first_panel_row, token_rows;
NEXT_GATHER:
  .pragma "nounroll";
  AWAIT_ROOM
  mov.b32 token, 0;
NEXT_TOKEN:
  .pragma "nounroll";
  FOR(`AT', GATHERED_AT_ONCE, `
  setp.lt.u32 REG(present, AT), token, tokens;
  mov.b32 row, own_row0;
  IF(TOKENS > 32, `setp.lt.u32 early, token, 32;
  selp.b32 row, own_row0, own_row1, early;')
  shfl.sync.idx.b32 row, row, token, 31, ALL_LANES;
  setp.ge.u32 REG(no_row, AT), row, a_rows;
  mad.wide.u32 REG(row_from, AT), row, stride, start;
  add.u32 number, first_panel_row, token;
  SWIZZLE(REG(row_to, AT), number, lane)
  add.u32 token, token, 1;')
  add.u32 run_to, stage, tokens_at;
  mov.b32 run_k, 0;
NEXT_RUN:
  .pragma "nounroll";
  mad.lo.u32 k, lane, 8, run_k;
  FOR(`AT', GATHERED_AT_ONCE, `
  setp.ge.or.s32 absent, k, k_left, REG(no_row, AT);
  add.u32 to, run_to, REG(row_to, AT);
  mad.wide.u32 from, run_k, 2, REG(row_from, AT);
  @REG(present, AT) cp.async.cg.shared.global [to], [from], 16, absent;')
  mad.lo.u32 run_to, token_rows, 2 * SLAB_K, run_to;
  add.u32 run_k, run_k, SLAB_K;
  setp.lt.u32 again, run_k, step_k;
  @again bra.uni NEXT_RUN;
  setp.lt.u32 again, token, tokens;
  @again bra.uni NEXT_TOKEN;
  cp.async.mbarrier.arrive.noinc.shared.b64 [barrier + TOKENS_BARRIER];
  mad.wide.u32 start, step_k, 2, start;
  @!overlaps bar.sync 2, in_step;
  NEXT_STEP(NEXT_GATHER)
  cp.async.wait_all;
  }')

// Each warp copies half the rows, neighbouring lanes along a row, from the aligned granule in which the row starts.
m4_define(`LOAD_SCALES', `{
  .reg .pred later_half, up, unaligned, copies, present, again;
  .reg .b32 half_rows, shift, first, granule, row, last_row, rows_at_once, stride, pitch, scale_at, count;
  .reg .b32 number, first_to, to, size;
  .reg .b64 own_weights, row_start, jump, next, from;
  setp.ge.s32 later_half, worker, -1;
  setp.ne.and.u32 up, groups, column_groups, later_half;
  mul.lo.u32 half_rows, groups, GROUP_ROWS / 2;
  and.b32 number, options, OPTION_UNALIGNED;
  sub.u32 shift, slice_shift, 1;
  setp.ne.u32 unaligned, number, 0;
  @unaligned add.u32 shift, shift, 1;
  SPLIT_BITS(first, granule, lane, shift)
  shr.u32 rows_at_once, 32, shift;
  shr.u32 number, slices, 1;
  setp.le.u32 copies, granule, number;
  setp.lt.and.u32 copies, first, half_rows, copies;
  mul.lo.u32 granule, granule, GRANULE;
  selp.b32 row, half_rows, 0, later_half;
  add.u32 row, row, first;
  SCALE_PITCH(pitch)
  ARGUMENT(scale_at, ARG_SCALES_AT)
  sub.u32 number, row, first;
  mad.lo.u32 scale_at, number, pitch, scale_at;
  add.u32 scale_at, scale_at, granule;
  selp.b32 row, first, row, up;
  add.u32 row, row, first_column;
  sub.s32 last_row, last_column, row;
  add.s32 last_row, last_row, first;

  POINT_AT_OWN_WEIGHTS(own_weights, up)
  ld.param.u64 row_start, [own_weights + WEIGHTS_SCALES];
  ADD_STRIDES(row_start, entry, .param, own_weights + WEIGHTS_SCALE_BATCH_STRIDE)
  ld.param.u32 stride, [own_weights + WEIGHTS_SCALE_STRIDE_1];
  mad.wide.u32 row_start, row, stride, row_start;
  shr.u32 number, first_k, BLOCK_SHIFT;
  add.u32 number, number, granule;
  mad.wide.u32 row_start, number, 1, row_start;
  mul.wide.u32 jump, rows_at_once, stride;
  IF(IS_NV, `', `createpolicy.fractional.L2::evict_normal.b64 read_once, 1.0;  // or a line leaves before its last use')
  AWAIT_WEIGHTS(overlaps)
NEXT_SCALES:
  .pragma "nounroll";
  shr.u32 count, k_left, BLOCK_SHIFT;
  sub.s32 count, count, granule;
  add.u32 first_to, stage, scale_at;
  mov.b64 next, row_start;
  mov.b32 row, first;
  AWAIT_ROOM
NEXT_ROWS:
  .pragma "nounroll";
  FOR(`AT', 2, `
  cvt.u32.u64 size, next;
  and.b32 size, size, GRANULE - 1;
  and.b64 from, next, -GRANULE;
  add.s32 size, size, count;
  min.s32 size, size, GRANULE;
  max.s32 size, size, 0;
  setp.le.s32 present, row, last_row;
  selp.b32 size, size, 0, present;
  setp.lt.and.u32 present, row, half_rows, copies;
  mad.lo.u32 to, row, pitch, first_to;
  @present cp.async.IF(IS_NV, cg, ca).shared.global.L2::cache_hint.L2::128B [to], [from], GRANULE, size, read_once;
  add.u64 next, next, jump;
  add.u32 row, row, rows_at_once;')
  sub.u32 number, row, first;
  setp.lt.u32 again, number, half_rows;
  @again bra.uni NEXT_ROWS;
  mad.wide.u32 row_start, slices, GRANULE / 2, row_start;
  bar.sync 2, in_step;
  cp.async.mbarrier.arrive.noinc.shared.b64 [barrier + SCALES_BARRIER];
  NEXT_STEP(NEXT_SCALES)
  cp.async.wait_all;
  }')

m4_define(`LOAD', `{
  .reg .pred chosen, overlaps;
  .reg .b32 options, gather, in_step;
  .reg .b64 read_once;
  // The weights do not keep step with activations that may have to wait.
  ARGUMENT(options, ARG_OPTIONS)
  and.b32 in_step, options, OPTION_CONSTANT;
  setp.ne.u32 overlaps, in_step, 0;
  selp.b32 in_step, 32 * (TMA_RING_LOADERS - 1), 32 * TMA_RING_LOADERS, overlaps;
  createpolicy.fractional.L2::evict_first.b64 read_once, 1.0;
  mov.b32 lap, -1;
  setp.ge.s32 chosen, worker, -3;
  @chosen bra.uni NOT_CODES;
  LOAD_CODES
  ret;
NOT_CODES:
  setp.ge.s32 chosen, worker, -2;
  @chosen bra.uni NOT_TOKENS;
  bar.sync 0, threads;
  griddepcontrol.wait;
  IF(NORMS, `LOAD_TOKENS', `
  and.b32 gather, options, OPTION_GATHER;
  setp.ne.u32 chosen, gather, 0;
  @chosen bra.uni ANY_ROWS;
  LOAD_TOKENS
  ret;
ANY_ROWS:
  GATHER_TOKENS')
  ret;
NOT_TOKENS:
  PASS_BARRIER_0
  LOAD_SCALES
  }')
ASSERT(TMA_RING_LOADERS == 4, `LOAD gives four warps their jobs')
m4_divert(0)m4_dnl
