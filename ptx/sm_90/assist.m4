m4_divert(-1)
// Where one wave of tiles would leave SMs idle, the grid's first clusters are assistants. Each of their blocks takes
// the end of K of several tiles, as if it were one more rank, and leaves the sums in the workspace as
// [tile][8 tokens][thread] of 16 bytes. Before those lies a count of the assistants' warps that have finished, which the
// first kernel clears. Assistants wait for no other block and are started first, so the others can wait for them.
// The frame's reductions do not serve here: an assistant is in no cluster with the blocks that it helps.

m4_define(`ASSISTED_PITCH', `EVAL(GROUPS * 128 * 16)')

// START_ASSISTANTS(is of the first share of blocks): makes assistants of those, if the call has any. Both shares get
// all tiles.
m4_define(`START_ASSISTANTS', `
  .reg .pred assists, is_assisted;
  .reg .b64 assistance;
  ld.param.u64 assistance, [arguments + PRODUCT_ASSISTANCE];
  setp.ne.and.u64 assists, assistance, 0, $1;
  setp.ne.and.u64 is_assisted, assistance, 0, !$1;
  @is_assisted mov.b32 dealt_from, 0;
  @assists mad.lo.u32 dealt, dealt, split, rank;
  @assists mul.lo.u32 clusters, clusters, split;
  @assists mov.b32 rank, split;
  setp.ge.and.u32 is, dealt, tile_count, assists;
  @is ret;')

// Sets `address' to the thread's sums of the first 8 tokens.
m4_define(`POINT_AT_ASSISTANCE', `
  ld.param.u32 offset, [problem + PROBLEM_TILE_TOKENS];
  mul.lo.u32 offset, offset, tile;
  mul.lo.u32 offset, offset, ASSISTED_PITCH / 8;
  mad.lo.u32 offset, thread, 16, offset;
  mad.wide.u32 address, offset, 1, assistance;
  griddepcontrol.wait;')

m4_define(`LEAVE_SUMS', `{
  .reg .b32 offset;
  .reg .b64 address;
  POINT_AT_ASSISTANCE
  FOR(`J', MOST_TOKENS / 8, `
  setp.ge.u32 is, width_index, J;
  @is st.global.v4.f32 [address + ASSISTED_SUMS_AT + J * ASSISTED_PITCH], REGS(sum, 4 * J, 4);')
  }')

m4_define(`REPORT_ASSISTANCE', `
  bar.warp.sync 0xFFFFFFFF;
  and.pred is, assists, leader;
  @is red.release.gpu.global.add.u32 [assistance], 1;')

// Adds the assistants' sums to the passes that this block owns.
m4_define(`TAKE_ASSISTANCE', `{
  .reg .b64 address;
  .reg .b32 offset, expected, finished, octets, part<EVAL(MOST_TOKENS / 2)>;
  POINT_AT_ASSISTANCE
  ld.param.u32 expected, [arguments + PRODUCT_SHORT_BLOCKS];
  mul.lo.u32 expected, expected, split;
  min.u32 expected, expected, tile_count;
  mul.lo.u32 expected, expected, 4 * GROUPS;
poll:
  ld.acquire.gpu.global.u32 finished, [assistance];
  setp.ne.u32 is, finished, expected;
  @is bra poll;
  bar.warp.sync 0xFFFFFFFF;
  FOR(`J', MOST_TOKENS / 8, `
  and.b32 octets, own_passes, EVAL(1 << J / 4);
  setp.ne.u32 is, octets, 0;
  setp.ge.and.u32 is, width_index, J, is;
  CLEAR(part, 4 * J, 4)
  @is ld.global.v4.f32 REGS(part, 4 * J, 4), [address + ASSISTED_SUMS_AT + J * ASSISTED_PITCH];')
  FOR(`I', MOST_TOKENS / 2, `
  add.rn.f32 REG(sum, I), REG(sum, I), REG(part, I);')
  }')
m4_divert(0)m4_dnl
