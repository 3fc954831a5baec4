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
  ARGUMENT(m, SINGLE_TEAMS)
  mov.b32 team, warp;
  TAKE_MULTIPLES(member, team, m)  // first members may have a step more, so they are spread over the schedulers
  mad.lo.u32 row, line, m, team;
  UNIFORM(line)
  UNIFORM(row)
  UNIFORM(team)
  UNIFORM(member)
  UNIFORM(first_position)
  UNIFORM(positions)
  }')

// FETCH_OFFSETS, then FIND_OWN_EXPERT(expert): -1 or the count of experts where the row has none.
m4_define(`FETCH_OFFSETS', `{
  .reg .b64 address;
  WIDE_ARGUMENT(address, SINGLE_OFFSETS)
  mad.wide.u32 address, thread, 4, address;
  sub.s32 at, experts, thread;
  FOR(`I', OFFSET_ROUNDS, `
  mov.b32 REG(offset, I), 0x7FFFFFFF;
  setp.ge.s32 is, at, I * SINGLE_THREADS;
  @is ld.global.s32 REG(offset, I), [address + 4 * I * SINGLE_THREADS];')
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
m4_divert(0)m4_dnl
