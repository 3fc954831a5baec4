m4_divert(-1)
// A stable sort of the tokens' choices by expert, with no exchange between thread blocks.
// Block e owns expert e, and one more block owns the dropped choices. It reads every choice twice: first to count those
// that sort before its own, then to number its own. Each warp takes a run of the choices.
// Shared memory: for each warp, its counts of lower and of equal choices. One barrier stands between the passes.

DEF(ROUTE_UNROLL, 4)

// The next ROUTE_UNROLL keys of this lane: an expert, `experts' for a dropped choice, and more than that past the end.
m4_define(`ROUTE_LOAD_KEYS', `
  mad.wide.u32 address, at, 4, choices;
  FOR(`AT', ROUTE_UNROLL, `
  add.u32 position, at, EVAL(32 * AT);
  setp.lt.u32 present, position, end;
  mov.b32 REG(key, AT), 0xFFFFFFFF;
  @present ld.global.u32 REG(key, AT), [address + EVAL(128 * AT)];
  @present min.u32 REG(key, AT), REG(key, AT), experts;')')

// ROUTE_REPEAT(label): until the warp has read its run.
m4_define(`ROUTE_REPEAT', `
  add.u32 at, at, 32 * ROUTE_UNROLL;
  sub.u32 position, at, lane;
  setp.lt.u32 more, position, end;
  @more bra.uni $1;')

// SORT_CHOICES(offset of an fp4_route_arguments, ROUTE_SHARED_BYTES of shared memory): the rest of the block's work.
m4_define(`SORT_CHOICES', `{
  .reg .pred present, more, is_lower, is_equal, leader, dropped;
  .reg .b32 thread, lane, warp, warps, expert, experts, top_k, share, first, end, at, position;
  .reg .b32 key<ROUTE_UNROLL>, lower, equal, cell, next_row, matches, before, lanes_before, row, token;
  .reg .b64 choices, row_index, slots, address;
  ld.param.u64 choices, [arguments + $1 + ROUTE_CHOICES];
  ld.param.u32 experts, [arguments + $1 + ROUTE_EXPERTS];
  ld.param.u32 share, [arguments + $1 + ROUTE_WARP_SHARE];
  ld.param.u32 end, [arguments + $1 + ROUTE_COUNT];
  mov.u32 expert, %ctaid.x;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  mul.lo.u32 first, warp, share;
  add.u32 position, first, share;
  min.u32 end, end, position;
  IF(SM == 90, `add.u32 at, first, lane;
  setp.lt.u32 present, at, end;
  mad.wide.u32 address, at, 4, choices;
  FOR(`AT', ROUTE_UNROLL, `
  @present prefetch.global.L2 [address + EVAL(128 * AT)];
  add.u32 at, at, 32;
  setp.lt.u32 present, at, end;')')
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR

  mov.b32 lower, 0;
  mov.b32 equal, 0;
  add.u32 at, first, lane;
count_keys:
  ROUTE_LOAD_KEYS
  FOR(`AT', ROUTE_UNROLL, `
  setp.lt.u32 is_lower, REG(key, AT), expert;
  setp.eq.u32 is_equal, REG(key, AT), expert;
  @is_lower add.u32 lower, lower, 1;
  @is_equal add.u32 equal, equal, 1;')
  ROUTE_REPEAT(count_keys)
  redux.sync.add.u32 lower, lower, 0xFFFFFFFF;
  redux.sync.add.u32 equal, equal, 0xFFFFFFFF;
  mov.u32 cell, $2;
  mad.lo.u32 position, warp, 8, cell;
  setp.eq.u32 leader, lane, 0;
  @leader st.shared.v2.b32 [position], {lower, equal};
  bar.sync 0;

  // This warp starts after all lower choices, and after the equal ones of earlier warps.
  mov.u32 warps, %ntid.x;
  shr.u32 warps, warps, 5;
  setp.lt.u32 present, lane, warps;
  mad.lo.u32 position, lane, 8, cell;
  mov.b32 lower, 0;
  @present ld.shared.v2.b32 {lower, equal}, [position];
  setp.lt.u32 present, lane, warp;
  @present add.u32 lower, lower, equal;
  redux.sync.add.u32 next_row, lower, 0xFFFFFFFF;
  setp.eq.u32 leader, thread, 0;
  ld.param.u64 address, [arguments + $1 + ROUTE_OFFSETS];
  mad.wide.u32 address, expert, 4, address;
  @leader st.global.u32 [address], next_row;

  ld.param.u64 row_index, [arguments + $1 + ROUTE_ROW_INDEX];
  ld.param.u64 slots, [arguments + $1 + ROUTE_SLOTS];
  ld.param.u32 top_k, [arguments + $1 + ROUTE_TOP_K];
  setp.eq.u32 dropped, expert, experts;
  mov.u32 lanes_before, %lanemask_lt;
  add.u32 at, first, lane;
number_keys:
  ROUTE_LOAD_KEYS
  FOR(`AT', ROUTE_UNROLL, `{
  setp.eq.u32 is_equal, REG(key, AT), expert;
  vote.sync.ballot.b32 matches, is_equal, 0xFFFFFFFF;
  @!is_equal bra placed;
  and.b32 before, matches, lanes_before;
  popc.b32 before, before;
  add.u32 row, next_row, before;
  add.u32 position, at, EVAL(32 * AT);
  div.u32 token, position, top_k;
  selp.b32 token, -1, token, dropped;
  mad.wide.u32 address, row, 4, row_index;
  st.global.u32 [address], token;
  selp.b32 row, -1, row, dropped;
  mad.wide.u32 address, position, 4, slots;
  st.global.u32 [address], row;
placed:
  popc.b32 matches, matches;
  add.u32 next_row, next_row, matches;
  }')
  ROUTE_REPEAT(number_keys)
  ret;
  }')
m4_divert(0)m4_dnl
