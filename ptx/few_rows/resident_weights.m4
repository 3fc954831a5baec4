m4_divert(-1)
// How a resident warp's slice of each step comes to its ring. What lies past K arrives as zeros, but for the rest
// of the word in which a row of MXFP4 scales ends.
// The kernel defines PLANE_ORIGIN(address, field of its codes or scales).

DEF(`ROW_PITCH', 160) // of codes, with the scales in the padding that spreads the banks
DEF(`SCALES_AT', RESIDENT_SLICE_K / 2)
DEF(`SIDE_PITCH', RESIDENT_POSITIONS * ROW_PITCH)
DEF(`STAGE_BYTES', 2 * SIDE_PITCH)

// POINT_INTO(address, that field, offset)
m4_define(`POINT_INTO', `
  PLANE_ORIGIN($1, $2)
  {
  .reg .b64 point_offset;
  cvt.u64.u32 point_offset, $3;
  add.u64 $1, $1, point_offset;
  }')

// Eight lanes copy a row of codes. Lane 4g + t copies word t of position g's scales, counted from the aligned word in
// which they start.
m4_define(`START_FETCHING', `
  .reg .b32 code_offset, code_to, code_k_left, scale_offset, scale_to, scales_left, fetch_position, fetch_k, fetch_stage;
  {
  .reg .pred spare;
  .reg .b32 row, piece;
  shr.u32 row, lane, 3;
  and.b32 piece, lane, 7;
  mad.lo.u32 code_to, row, ROW_PITCH, own_slice;
  mad.lo.u32 code_to, piece, 16, code_to;
  mad.lo.u32 piece, k_slice, 8, piece;
  shl.b32 code_offset, piece, 4;
  ADD_ROWS(code_offset, row, PAIRED_CODE_STRIDE, code_offset)
  mad.lo.s32 code_k_left, piece, -32, k;
  mad.lo.u32 scale_to, t, 4, own_row;
  shl.b32 piece, t, 2;
  mad.lo.u32 piece, k_slice, EVAL(RESIDENT_SLICE_K >> BLOCK_SHIFT), piece;
  ADD_ROWS(scale_offset, g, PAIRED_SCALE_STRIDE, piece)
  shr.u32 scales_left, k, BLOCK_SHIFT;
  sub.s32 scales_left, scales_left, piece;
  IF(IS_NV, `', `setp.eq.u32 spare, t, 3;
  selp.b32 scales_left, -4, scales_left, spare;')
  }
  mov.b32 fetch_position, position;
  mov.b32 fetch_k, 0;
  mov.b32 fetch_stage, 0;')

m4_define(`FETCH_SCALES', `
  shr.u32 beyond, fetch_k, BLOCK_SHIFT;
  ADD_ROWS(offset, first, PAIRED_SCALE_STRIDE, beyond)
  add.u32 offset, offset, scale_offset;
  sub.s32 beyond, beyond, scales_left;
  add.u32 to, scale_to, fetch_stage;
  KEEP_WHOLE(to)
  FOR(`SIDE', 2, `POINT_INTO(from, PAIRED_SCALES + 8 * SIDE, offset)
  IF(IS_NV, `mov.b32 skew, 0;', `cvt.u32.u64 skew, from;
  and.b32 skew, skew, 3;
  and.b64 from, from, -4;')
  setp.ge.s32 absent, beyond, skew;
  cp.async.ca.shared.global.L2::cache_hint.L2::128B [to + EVAL(SCALES_AT + SIDE * SIDE_PITCH)], [from], 4, absent,
    read_once;')')

m4_define(`FETCH_CODES', `
  shr.u32 offset, fetch_k, 1;
  ADD_ROWS(offset, first, PAIRED_CODE_STRIDE, offset)
  add.u32 offset, offset, code_offset;
  setp.le.s32 absent, code_k_left, fetch_k;
  add.u32 to, code_to, fetch_stage;
  KEEP_WHOLE(to)
  FOR(`ROWS', 2, `FOR(`SIDE', 2, `POINT_INTO(from, PAIRED_CODES + 8 * SIDE, offset)
  cp.async.cg.shared.global.L2::cache_hint.L2::128B [to + EVAL(SIDE * SIDE_PITCH + 4 * ROWS * ROW_PITCH)], [from], 16,
    absent, read_once;')
  ADD_ROWS(offset, 4, PAIRED_CODE_STRIDE, offset)')')

// COPY_STEP(position): that at `fetch_k' of its tile, to `fetch_stage'.
m4_define(`COPY_STEP', `{
  .reg .pred absent;
  .reg .b32 first, offset, to, beyond, skew;
  .reg .b64 from;
  min.u32 first, $1, last_whole;
  FETCH_SCALES
  FETCH_CODES
  }')

m4_define(`REFILL_NOW', `{
  @!refills bra.uni NONE_LEFT;
  COPY_STEP(fetch_position)
NONE_LEFT:
  }')

// The first warps ask L2 for the block's first step, a row of both sides at a time: what of it fills whole 16 bytes.
m4_define(`PREFETCH_STEP', `{
  .reg .pred done, elected;
  .reg .b32 row, end_row, first_k, end_k, offset, size, skipped;
  .reg .b64 from;
  mov.u32 row, slice;
  min.u32 end_row, position, last_whole;
  add.u32 row, row, end_row;
  add.u32 end_row, end_row, RESIDENT_POSITIONS;
  mov.u32 first_k, %ctaid.x;
  mul.lo.u32 end_k, slices, RESIDENT_SLICE_K;
  mul.lo.u32 first_k, first_k, end_k;
  add.u32 end_k, end_k, first_k;
  min.u32 end_k, end_k, k;
NEXT_ROW:
  .pragma "nounroll";
  setp.ge.u32 done, row, end_row;
  @done bra.uni ASKED;
  FOR(`PLANE', 2, `FOR(`SIDE', 2, `{
  shr.u32 offset, first_k, IF(PLANE, 1, BLOCK_SHIFT);
  shr.u32 size, end_k, IF(PLANE, 1, BLOCK_SHIFT);
  sub.s32 size, size, offset;
  ADD_ROWS(offset, row, IF(PLANE, PAIRED_CODE_STRIDE, PAIRED_SCALE_STRIDE), offset)
  POINT(from, IF(PLANE, PAIRED_CODES, PAIRED_SCALES) + 8 * SIDE, offset)
  IF(PLANE, `', `cvt.u32.u64 skipped, from;
  neg.s32 skipped, skipped;
  and.b32 skipped, skipped, 15;
  mad.wide.u32 from, skipped, 1, from;
  sub.s32 size, size, skipped;
  and.b32 size, size, -16;')
  setp.le.s32 done, size, 0;
  @done bra.uni EMPTY;
  elect.sync _|elected, ALL_LANES;
  @elected cp.async.bulk.prefetch.L2.global.L2::cache_hint [from], size, read_once;
EMPTY:
  }')')
  add.u32 row, row, slices;
  bra.uni NEXT_ROW;
ASKED:
  }')

// An SM's loads return in order. So the warpgroups start one after the other, at about the pace of memory, and the
// first multiplies while the last still waits. From sm_110 on an SM has too few barriers for several such blocks.
DEF(`RELAYS', SM < 110)
DEF(`RELAY_PAUSE', 100) // nanoseconds

// MEET(sync or arrive, 0 for the link before the warpgroup or 1 for the one after): of those threads that exist.
m4_define(`MEET', `{
  .reg .b32 link, begin, end;
  shr.u32 link, thread, 7;
  add.u32 link, link, $2;
  mad.lo.u32 end, link, 128, 128;
  min.u32 end, end, threads;
  mad.lo.s32 begin, link, 128, -128;
  max.s32 begin, begin, 0;
  sub.u32 end, end, begin;
  add.u32 link, link, 1;
  bar.$1 link, end;
  }')

// No thread returns here, but the branch keeps ptxas from moving later work ahead of it.
m4_define(`HOLD_BACK', `{
  .reg .pred has_positions;
  HAS_BITS(has_positions, .param, arguments + PAIRED_LAST_POSITION, -1)
  @!has_positions ret;
  }')

m4_define(`AWAIT_TURN', `IF(RELAYS, `MEET(sync, 0) HOLD_BACK')')

m4_define(`PASS_TURN', `IF(RELAYS, `nanosleep.u32 RELAY_PAUSE;
  MEET(arrive, 1)')')
m4_divert(0)m4_dnl
