m4_divert(-1)
// K in parts: a product's blocks leave their sums in the workspace, and a second kernel adds them up and finishes.

// POINT_AT_PART(address, part): its sums for `token' and the thread's columns of b.
m4_define(`POINT_AT_PART', `{
  .reg .b32 part_row, part_offset, part_stride;
  add.u32 part_row, first_token, token;
  PARTS_FIELD(part_offset, FIRST_COLUMN)
  sub.u32 part_offset, column, part_offset;
  shl.b32 part_offset, part_offset, 2;
  PARTS_FIELD(part_stride, ROW_STRIDE)
  mad.lo.u32 part_offset, part_row, part_stride, part_offset;
  PARTS_FIELD(part_stride, ENTRY_STRIDE)
  mad.lo.u32 part_offset, entry, part_stride, part_offset;
  PARTS_FIELD(part_stride, PART_STRIDE)
  mad.lo.u32 part_offset, $2, part_stride, part_offset;
  WIDE_ARGUMENT($1, TILE_ARGS_PARTS + PARTS_SUMS)
  mad.wide.u32 $1, part_offset, 1, $1;
  }')

// LEAVE_PART: stores value0..7.
m4_define(`LEAVE_PART', `{
  .reg .b32 side_stride;
  .reg .pred exists;
  POINT_AT_PART(to, part)
  setp.gt.s32 exists, columns_left, 0;
  @exists st.global.v4.f32 [to], REGS(value, 0, 4);
  PARTS_FIELD(side_stride, SIDE_STRIDE)
  mad.wide.u32 to, side_stride, 1, to;
  and.pred exists, exists, gated;
  @exists st.global.v4.f32 [to], REGS(value, 4, 4);
  }')

// REDUCE_KERNEL(name). Contract: the product's arguments, but for the counts of tiles, which are this kernel's. It reads
// just the sums that the product wrote. Tiling: a warp for each token, and a thread for four columns of both sides.
// Shared memory holds the problem. It waits for the product's end; the parts are added from first to last.
m4_define(`REDUCE_KERNEL', `
DEF(`TOKENS', REDUCE_TOKENS)
DEF(`ROWS', REDUCE_COLUMNS)
DEF(`THREADS', REDUCE_THREADS)
DEF(`WALKS', 0)
ASSERT(ROWS == 4 * 32 && THREADS == 32 * TOKENS, `a warp takes a row of the tile')
.visible .entry $1(.param .align 16 .b8 arguments[TILE_ARGS_BYTES])
.maxntid THREADS
{
  .reg .b32 thread, lane, problem, entry, first_token, end_token, first_column, part, in_tile, token;
  .reg .b32 count, stride, side_stride;
  .reg .b64 from;
  .reg .pred gated, spare;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 token, thread, 5;
  mov.u32 problem, tile_memory;
  setp.ne.u32 gated, thread, thread;  // a tile keeps its width under a gate
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  FIND_TILE
  mov.b32 in_tile, lane;
  OPEN_STORES
  setp.ge.u32 spare, token, tokens;
  setp.le.or.s32 spare, columns_left, 0, spare;
  @spare ret;
  POINT_AT_PART(from, 0)
  PARTS_FIELD(count, COUNT)
  PARTS_FIELD(stride, PART_STRIDE)
  CLEAR(value, 0, 8)
  ADD_FROM_MEMORY(value, 0, from, stride, count)
  @!two_sides bra.uni added;
  PARTS_FIELD(side_stride, SIDE_STRIDE)
  mad.wide.u32 from, side_stride, 1, from;
  ADD_FROM_MEMORY(value, 4, from, stride, count)
added:
  FINISH_QUAD
  ret;
}')
m4_divert(0)m4_dnl
