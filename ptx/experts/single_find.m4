m4_divert(-1)
// A single kernel's share of the rows and positions, and its expert.

// Sets the block's `line', `first_position' and count of `positions', and the warp's `team', `member' and `row'.
m4_define(`FIND_SHARE', `{
  .reg .b32 block, blocks, m, first, end, all;
  mov.u32 block, %ctaid.x;
  mov.u32 blocks, %nctaid.x;
  ARGUMENT(m, SINGLE_LINES)
  rem.u32 line, block, m;
  div.u32 block, block, m;
  sub.u32 blocks, blocks, line;
  add.u32 blocks, blocks, m;
  sub.u32 blocks, blocks, 1;
  div.u32 blocks, blocks, m;
  ARGUMENT(all, SINGLE_SIDES + SIDES_POSITIONS)
  mul.lo.u32 first, block, all;
  add.u32 end, first, all;
  div.u32 first_position, first, blocks;
  div.u32 end, end, blocks;
  sub.u32 positions, end, first_position;
  mov.b32 member, warp;
  TAKE_MULTIPLES(team, member, members)
  ARGUMENT(m, SINGLE_TEAMS)
  mad.lo.u32 row, line, m, team;
  UNIFORM(line)
  UNIFORM(row)
  UNIFORM(team)
  UNIFORM(member)
  UNIFORM(first_position)
  UNIFORM(positions)
  }')

// FETCH_OFFSETS(kind of load), then FIND_OWN_EXPERT(expert): -1 or the count of experts where the row has none.
m4_define(`FETCH_OFFSETS', `{
  .reg .b64 address;
  WIDE_ARGUMENT(address, SINGLE_OFFSETS)
  mad.wide.u32 address, thread, 4, address;
  sub.s32 at, experts, thread;
  FOR(`I', OFFSET_ROUNDS, `
  mov.b32 REG(offset, I), 0x7FFFFFFF;
  setp.ge.s32 is, at, I * SINGLE_THREADS;
  @is ld$1.global.s32 REG(offset, I), [address + 4 * I * SINGLE_THREADS];')
  }')
m4_define(`FIND_OWN_EXPERT', `{
  mov.b32 $1, -1;
  FOR(`I', OFFSET_ROUNDS, `
  setp.le.s32 is, REG(offset, I), row;
  bar.red.popc.u32 at, 0, is;
  add.u32 $1, $1, at;
  setp.lt.u32 is, experts, (I + 1) * SINGLE_THREADS;
  @is bra.uni counted;')
counted:
  UNIFORM($1)
  }')

m4_define(`READ_CHOICE', `{
  .reg .b64 address;
  WIDE_ARGUMENT(address, SINGLE_CHOICES)
  mad.wide.u32 address, row, 4, address;
  ld.global.u32 expert, [address];
  UNIFORM(expert)
  }')

// SIDE_ORIGIN(address, plane, side): of the block's first position.
m4_define(`SIDE_ORIGIN', `
  WIDE_ARGUMENT($1, $2 + PLANE_ORIGINS + 8 * $3)
  ADD_STRIDES($1, expert, .param, arguments + $2 + PLANE_ENTRY_STRIDES + 8 * $3)
  ARGUMENT(at, $2 + PLANE_PITCH)
  mad.wide.u32 $1, first_position, at, $1;')

// The weights are dense and have no gate, so the team's codes are one run, and its scales another.
m4_define(`PREFETCH_WEIGHTS', `{
  .reg .b32 bytes, rows, from, size;
  .reg .b64 origin, address;
  ARGUMENT(rows, SINGLE_N)
  mad.lo.s32 rows, first_position, -2, rows;
  shl.b32 bytes, positions, 1;
  min.u32 rows, rows, bytes;
  FOR(`PART', 2, `{
  SIDE_ORIGIN(origin, IF(PART, CODE_PLANE, SCALE_PLANE), 0)
  shr.u32 bytes, at, 1;
  mul.lo.u32 bytes, bytes, rows;
  IF(PART, `ARGUMENT(size, SINGLE_PREFETCH_BYTES)
  min.u32 bytes, bytes, size;')
  cvt.u32.u64 from, origin;
  neg.s32 from, from;
  and.b32 from, from, 15;
  mad.lo.u32 from, member, PREFETCH_BYTES, from;
next:
  sub.s32 size, bytes, from;
  min.s32 size, size, PREFETCH_BYTES;
  and.b32 size, size, -16;
  setp.le.s32 is, size, 0;
  @is bra.uni asked;
  mad.wide.u32 address, from, 1, origin;
  elect.sync _|is, ALL_LANES;
  @is cp.async.bulk.prefetch.L2.global [address], size;
  mad.lo.u32 from, members, PREFETCH_BYTES, from;
  bra.uni next;
asked:
  }')
  }')
m4_divert(0)m4_dnl
