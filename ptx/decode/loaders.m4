m4_divert(-1)
// The stream kernels' four loading warps: one for the codes, one for the activations, and two for the scales. Only the
// activations wait for the preceding kernel. What lies past N or K arrives as zeros, up to the end of its slice.

m4_define(`SLAB_K', 256) // a pair of slices
m4_define(`GRANULE', `IF(IS_NV, 16, 8)') // the scales of one row in a slab

// SCALE_PITCH(bytes): leaves room for the further granule of a row that starts within one.
m4_define(`SCALE_PITCH', `
  shr.u32 $1, slices, 1;
  add.u32 $1, $1, 1;
  or.b32 $1, $1, 1;
  mul.lo.u32 $1, $1, GRANULE;')

m4_define(`PREFETCH_MAPS', `{
  .reg .pred first;
  .reg .b32 number;
  mov.u64 maps, arguments;
  cvta.param.u64 maps, maps;
  add.u64 maps, maps, STREAM_MAPS;
  mov.u32 number, %tid.x;
  setp.eq.u32 first, number, 0;
  @first prefetch.tensormap [maps];
  }')

m4_define(`OPEN_BARRIERS', `{
  .reg .pred opens;
  .reg .b32 own, workers;
  setp.lt.u32 opens, lane, stages;
  mad.lo.u32 own, lane, STAGE_BARRIER_BYTES, barriers;
  shl.b32 workers, groups, slice_shift;
  // The lanes of both scale warps arrive, and one lane each of the other two.
  @opens mbarrier.init.shared.b64 [own + WEIGHTS_BARRIER], EVAL(64 + 2 - QUANTIZES);
  @opens mbarrier.init.shared.b64 [own + FREE_BARRIER], workers;
  IF(QUANTIZES, `@opens mbarrier.init.shared.b64 [own + TOKENS_BARRIER], 1;')
  fence.mbarrier_init.release.cluster;
  bar.warp.sync ALL_LANES;
  bar.arrive 0, threads;
  }')

m4_define(`LOAD_CODES', `{
  .reg .pred elected, gated, again;
  .reg .b32 side_bytes, slab_bytes, slabs, bytes, to, up_to, byte, entry_0, entry_1;
  .reg .b64 stride, up_map, policy;
  OPEN_BARRIERS
  elect.sync _|elected, ALL_LANES;
  @!elected ret;
  mul.lo.u32 side_bytes, column_groups, GROUP_ROWS * SLAB_K / 2;
  mul.lo.u32 slab_bytes, groups, GROUP_ROWS * SLAB_K / 2;
  setp.ne.u32 gated, groups, column_groups;
  add.u64 up_map, maps, 128;
  // The map of a broadcast stack has one entry.
  FOR(`SIDE', 2, `
  WIDE_ARGUMENT(stride, ARG_WEIGHTS + SIDE * WEIGHTS_SIZE + WEIGHTS_CODE_BATCH_STRIDE)
  setp.ne.u64 again, stride, 0;
  selp.b32 REG(entry_, SIDE), weight_entry, 0, again;')
  shr.u32 byte, first_k, 1;
  createpolicy.fractional.L2::evict_normal.b64 policy, 1.0;
NEXT_CODES:
  .pragma "nounroll";
  min.u32 slabs, k_left, step_k;
  add.u32 slabs, slabs, SLAB_K - 1;
  shr.u32 slabs, slabs, 8;
  mul.lo.u32 bytes, slabs, slab_bytes;
  AWAIT(FREE_BARRIER, phase)
  mbarrier.arrive.expect_tx.shared.b64 _, [barrier + WEIGHTS_BARRIER], bytes;
  mov.b32 to, stage;
NEXT_SLAB:
  .pragma "nounroll";
  cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint
    [to], [maps, {byte, first_column, entry_0}], [barrier + WEIGHTS_BARRIER], policy;
  add.u32 up_to, to, side_bytes;
  @gated cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint
    [up_to], [up_map, {byte, first_column, entry_1}], [barrier + WEIGHTS_BARRIER], policy;
  add.u32 to, to, slab_bytes;
  add.u32 byte, byte, SLAB_K / 2;
  sub.u32 slabs, slabs, 1;
  setp.ne.u32 again, slabs, 0;
  @again bra.uni NEXT_SLAB;
  NEXT_STEP(NEXT_CODES)
  }')

// Lane i copies token i.
m4_define(`LOAD_TOKENS', `{
  .reg .pred present, gathers, copies, zeroes;
  .reg .b32 row, number, token_at, copiers, bytes, to, at, end;
  .reg .b64 from, wide, stride;
  setp.lt.u32 present, lane, tokens;
  add.u32 row, first_row, lane;
  WIDE_ARGUMENT(wide, ARG_ROW_INDEX)
  setp.ne.and.u64 gathers, wide, 0, present;
  mad.wide.u32 wide, row, 4, wide;
  @gathers ld.global.u32 row, [wide];
  ARGUMENT(number, ARG_A_ROWS)
  setp.lt.and.u32 copies, row, number, present;
  vote.sync.ballot.b32 copiers, copies, ALL_LANES;
  popc.b32 copiers, copiers;
  WIDE_ARGUMENT(from, ARG_A)
  WIDE_ARGUMENT(stride, ARG_A_BATCH_STRIDE)
  cvt.u64.u32 wide, entry;
  mad.lo.u64 from, wide, stride, from;
  ARGUMENT(number, ARG_A_STRIDE)
  mad.wide.u32 from, row, number, from;
  mad.wide.u32 from, first_k, 2, from;
  mad.lo.u32 number, step_k, 2, TOKEN_PADDING;
  ARGUMENT(token_at, ARG_TOKENS_AT)
  mad.lo.u32 token_at, lane, number, token_at;
  bar.sync 0, threads;
  griddepcontrol.wait;
NEXT_TOKENS:
  .pragma "nounroll";
  min.u32 bytes, k_left, step_k;
  shl.b32 bytes, bytes, 1;
  add.u32 to, stage, token_at;
  selp.b32 at, bytes, 0, copies;
  add.u32 end, bytes, 2 * SLICE_K - 1;
  and.b32 end, end, -2 * SLICE_K;
  AWAIT(FREE_BARRIER, phase)
NEXT_ZEROS:
  .pragma "nounroll";
  setp.lt.and.u32 zeroes, at, end, present;
  @!zeroes bra ZEROED;
  add.u32 number, to, at;
  st.shared.v4.b32 [number], {0, 0, 0, 0};
  add.u32 at, at, 16;
  bra NEXT_ZEROS;
ZEROED:
  bar.warp.sync ALL_LANES;
  mul.lo.u32 number, copiers, bytes;
  @leader mbarrier.arrive.expect_tx.shared.b64 _, [barrier + TOKENS_BARRIER], number;
  bar.warp.sync ALL_LANES;
  @copies cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [to], [from], bytes, [barrier + TOKENS_BARRIER];
  mad.wide.u32 from, step_k, 2, from;
  NEXT_STEP(NEXT_TOKENS)
  }')

// Each warp copies half the rows, neighbouring lanes along a row, from the aligned granule in which the row starts.
m4_define(`LOAD_SCALES', `{
  .reg .pred later_half, up, unaligned, copies, present, again;
  .reg .b32 half_rows, shift, first, granule, row, last_row, rows_at_once, stride, pitch, scale_at, count;
  .reg .b32 number, to, size;
  .reg .b64 own_weights, wide, wide_entry, row_start, jump, next, from;
  setp.ge.s32 later_half, thread, -32;
  setp.ne.and.u32 up, groups, column_groups, later_half;
  mul.lo.u32 half_rows, groups, GROUP_ROWS / 2;
  ARGUMENT(number, ARG_SCALE_FORM)
  sub.u32 shift, slice_shift, 1;
  setp.eq.u32 unaligned, number, SCALES_UNALIGNED;
  @unaligned add.u32 shift, shift, 1;
  DIVIDE(first, granule, lane, shift)
  shr.u32 rows_at_once, 32, shift;
  shr.u32 number, slices, 1;
  setp.le.u32 copies, granule, number;
  setp.lt.and.u32 copies, first, half_rows, copies;
  mul.lo.u32 granule, granule, GRANULE;
  selp.b32 row, half_rows, 0, later_half;
  add.u32 row, row, first;
  SCALE_PITCH(pitch)
  ARGUMENT(scale_at, ARG_SCALES_AT)
  mad.lo.u32 scale_at, row, pitch, scale_at;
  add.u32 scale_at, scale_at, granule;
  mul.lo.u32 pitch, pitch, rows_at_once;
  selp.b32 row, first, row, up;
  add.u32 row, row, first_column;
  sub.s32 last_row, last_column, row;
  add.s32 last_row, last_row, first;

  POINT_AT_OWN_WEIGHTS(up)
  ld.param.u64 row_start, [own_weights + WEIGHTS_SCALES];
  ld.param.u64 wide, [own_weights + WEIGHTS_SCALE_BATCH_STRIDE];
  cvt.u64.u32 wide_entry, weight_entry;
  mad.lo.u64 row_start, wide_entry, wide, row_start;
  ld.param.u32 stride, [own_weights + WEIGHTS_SCALE_STRIDE_1];
  mad.wide.u32 row_start, row, stride, row_start;
  shr.u32 number, first_k, BLOCK_SHIFT;
  add.u32 number, number, granule;
  mad.wide.u32 row_start, number, 1, row_start;
  mul.wide.u32 jump, rows_at_once, stride;
  bar.sync 0, threads;
NEXT_SCALES:
  .pragma "nounroll";
  shr.u32 count, k_left, BLOCK_SHIFT;
  sub.s32 count, count, granule;
  add.u32 to, stage, scale_at;
  mov.b64 next, row_start;
  mov.b32 row, first;
  AWAIT(FREE_BARRIER, phase)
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
  @present cp.async.IF(IS_NV, cg, ca).shared.global.L2::128B [to], [from], GRANULE, size;
  add.u64 next, next, jump;
  add.u32 to, to, pitch;
  add.u32 row, row, rows_at_once;')
  sub.u32 number, row, first;
  setp.lt.u32 again, number, half_rows;
  @again bra.uni NEXT_ROWS;
  cp.async.mbarrier.arrive.noinc.shared.b64 [barrier + WEIGHTS_BARRIER];
  mad.wide.u32 row_start, slices, GRANULE / 2, row_start;
  NEXT_STEP(NEXT_SCALES)
  cp.async.wait_all;
  }')

m4_define(`LOAD', `{
  .reg .pred chosen;
  mov.b32 phase, 1;
  setp.ge.s32 chosen, thread, -96;
  @chosen bra.uni NOT_CODES;
  LOAD_CODES
  ret;
NOT_CODES:
  setp.ge.s32 chosen, thread, -64;
  @chosen bra.uni NOT_TOKENS;
  LOAD_TOKENS
  ret;
NOT_TOKENS:
  LOAD_SCALES
  }')
ASSERT(STREAM_LOADERS == 4, `LOAD gives four warps their jobs')
m4_divert(0)m4_dnl
