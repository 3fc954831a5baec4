m4_divert(-1)
// Memory would idle until the product may read the weights, so the first kernel asks L2 for their first stage, a row for
// each thread. That does no harm if the kernel before still writes them, since all writes pass through L2.
m4_define(`PREFETCH_WEIGHTS', `{
  .reg .pred wanted;
  .reg .b32 line, sides, side, split, per_split, rank, row, rows, code_pitch, scale_pitch, steps, offset;
  .reg .b64 pointers, address;
  min.u32 line, number, 1 << 20;
  min.u32 offset, warps, 1 << 20;
  mad.lo.u32 line, lane, offset, line;
  ld.param.v2.u32 {sides, split}, [arguments + PREPARE_SIDES];
  ld.param.v2.u32 {code_pitch, scale_pitch}, [source + SOURCE_WEIGHT_PITCH];
  ld.param.v2.u32 {rows, steps}, [source + SOURCE_WEIGHT_ROWS];
  sub.u32 sides, sides, 1;
  and.b32 side, line, sides;
  shr.u32 line, line, sides;
  ld.param.u32 per_split, [arguments + PREPARE_PER_SPLIT];
  shl.b32 row, line, 1;
  mul.hi.u32 row, row, per_split;
  mul.lo.u32 rank, row, split;
  sub.u32 rank, line, rank;
  setp.lt.u32 wanted, row, rows;
  mul.lo.u32 steps, steps, rank;
  mad.wide.u32 pointers, side, 8, source;
  ld.param.u64 address, [pointers + SOURCE_WEIGHTS];
  mad.wide.u32 address, row, code_pitch, address;
  mad.wide.u32 address, steps, STEP_COLUMNS / 2, address;
  @wanted prefetch.global.L2 [address];
  ld.param.u64 address, [pointers + SOURCE_WEIGHT_SCALES];
  setp.ne.and.u64 wanted, address, 0, wanted;
  ld.param.u32 offset, [arguments + PREPARE_STEP_BLOCKS];
  mad.wide.u32 address, row, scale_pitch, address;
  mad.wide.u32 address, steps, offset, address;
  and.b64 address, address, -4;
  @wanted prefetch.global.L2 [address];
  }')
m4_divert(0)m4_dnl
