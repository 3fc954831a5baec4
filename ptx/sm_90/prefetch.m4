m4_divert(-1)
// Memory would idle until the product kernel starts, so the first kernel asks L2 for the first stage of the weights, a
// row for each thread.
//
// A plain prefetch leaves its line in L2 for long. A copy can mark it to leave first, but keeps the kernel from ending
// until it has come, which only one that quantises can afford. An SM's loads also return in order, so such copies are
// spread over all warps, which make them first. Otherwise the helpers alone take part.

// ASK_FOR(size, offset in the thread's 8 bytes of the dump, address, wanted)
m4_define(`ASK_FOR', `
  and.pred is, $4, !copies;
  @is prefetch.global.L2 [$3];
  and.pred is, $4, copies;
  @is cp.async.ca.shared.global.L2::cache_hint.$1 [dump + EVAL(PREPARE_THREADS / 32 * 1024 * STEPS + $2)], [$3], 4,
    read_once;')

// The thread must later wait for its copies.
m4_define(`PREFETCH_WEIGHTS', `{
  .reg .pred copies, wanted, is;
  .reg .b32 number, warps, columns, first, dump, sides, side, split, per_split, rank, row, rows;
  .reg .b32 code_pitch, scale_pitch, steps, offset;
  .reg .b64 pointers, address, read_once;
  setp.gt.u32 copies, read, READ_16_BIT;
  createpolicy.fractional.L2::evict_first.b64 read_once;
  mov.u32 dump, shared;
  mad.lo.u32 dump, thread, 8, dump;
  KEEP_WHOLE(dump)
  ld.param.u32 first, [arguments + PREPARE_CONVERTING_ROWS];
  selp.b32 first, 0, first, copies;
  mov.u32 columns, %nctaid.x;
  mov.u32 warps, %nctaid.y;
  mul.lo.u32 warps, warps, columns;
  mul.lo.u32 warps, warps, PREPARE_THREADS / 32;
  mov.u32 row, %ctaid.y;
  sub.u32 row, row, first;
  mov.u32 number, %ctaid.x;
  mad.lo.u32 number, row, columns, number;
  mad.lo.u32 number, number, PREPARE_THREADS / 32, warp;
  @copies mad.lo.u32 number, lane, warps, number;
  @!copies mad.lo.u32 number, number, 32, lane;
  ld.param.v2.u32 {sides, split}, [arguments + PREPARE_SIDES];
  ld.param.v2.u32 {code_pitch, scale_pitch}, [source + SOURCE_WEIGHT_PITCH];
  ld.param.v2.u32 {rows, steps}, [source + SOURCE_WEIGHT_ROWS];
  sub.u32 sides, sides, 1;
  and.b32 side, number, sides;
  shr.u32 number, number, sides;
  ld.param.u32 per_split, [arguments + PREPARE_PER_SPLIT];
  shl.b32 row, number, 1;
  mul.hi.u32 row, row, per_split;
  mul.lo.u32 rank, row, split;
  sub.u32 rank, number, rank;
  setp.lt.u32 wanted, row, rows;
  setp.eq.and.u32 wanted, entry, 0, wanted;
  mul.lo.u32 steps, steps, rank;
  mad.wide.u32 pointers, side, 8, source;
  ld.param.u64 address, [pointers + SOURCE_WEIGHTS];
  mad.wide.u32 address, row, code_pitch, address;
  mad.wide.u32 address, steps, STEP_COLUMNS / 2, address;
  ASK_FOR(L2::128B, 0, address, wanted)
  ld.param.u64 address, [pointers + SOURCE_WEIGHT_SCALES];
  setp.ne.and.u64 wanted, address, 0, wanted;
  ld.param.u32 offset, [arguments + PREPARE_STEP_BLOCKS];
  mad.wide.u32 address, row, scale_pitch, address;
  mad.wide.u32 address, steps, offset, address;
  and.b64 address, address, -4;
  ASK_FOR(L2::64B, 4, address, wanted)
  }')
m4_divert(0)m4_dnl
