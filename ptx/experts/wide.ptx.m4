// experts_wide_WEIGHTS_OPERANDS: c = finish(x * weights) for each expert's rows, on wgmma.
//
// Contract: x is as experts_arrange leaves it, and all work before that kernel has ended. Weights are linear, K is a
// multiple of 32, and code rows are aligned to 16 bytes. NVFP4 scale rows are aligned to 4 bytes; MXFP4 ones lie
// anywhere within memory that starts and ends on 8. In a layer a second product follows, with the same rows, experts
// and rings, whose x is the first one's c.
//
// Tiling: the weights are wgmma's A operand, expanded in registers, and the tokens its N. A tile is 32 positions for
// each consumer warpgroup by any multiple of 8 tokens up to MOST_TOKENS. K passes in slices of 128 columns, and two
// slices share a stage of weights. One block stays on each SM, and its loads run on from tile to tile,
// and from product to product.
//
// Shared memory (SHARED_ in wide.h): the records of slices, turns and tiles, a tile's row numbers, the stages (both
// sides' codes, then their scales), and the ring of tokens, where a slice takes the room that its tile's width needs.
//
// Who waits on what:
//   schedule warp  the consumers' counts of segments; a tile's EMPTY (all other warps); the EMPTY of the last slice in a
//                  stage (each consumer warp)
//   copy warps     a tile's FULL; the kernel before, or in the second product the blocks' marks; the EMPTY of the slices
//                  whose place they take
//   relay warp     a tile's FULL; a slice's LANDED (the copy warps' lanes, and the schedule warp with its bytes)
//   consumers      a tile's FULL; a slice's FULL (the relay warp)
// A block waits only for blocks that have begun, and for tiles that they took before its own. So any number may run at
// once.
m4_include(`ptx/frame/frame.m4')m4_dnl
m4_include(`ptx/experts/rings.m4')m4_dnl
m4_include(`ptx/experts/schedule.m4')m4_dnl
m4_include(`ptx/experts/copy.m4')m4_dnl
m4_include(`ptx/experts/multiply.m4')m4_dnl
m4_include(`ptx/experts/store.m4')m4_dnl
.extern .shared .align 1024 .b8 shared_memory[];

m4_define(`WIDE_KERNEL', `
SET_OPERANDS($2, $3)
DEF(`GROUPS', $4)
DEF(`MOST_TOKENS', $5)
DEF(`PATCHES', MOST_TOKENS / 16)
DEF(`POSITIONS', GROUPS * GROUP_POSITIONS)
DEF(`STAGE_SCALES', 2 * POSITIONS * 128)
DEF(`WEIGHT_STAGE_BYTES', 2 * POSITIONS * STAGE_ROW_BYTES)
DEF(`REGISTERS', 512 / (GROUPS + 1) / 8 * 8)
DEF(`CONSUMER_REGISTERS', (REGISTERS * (GROUPS + 1) - 32) / GROUPS / 8 * 8)
ASSERT(SHARED_ROWS + 4 * ROUND_UP(MOST_TOKENS, 64) <= SHARED_STAGES, `the row numbers fit')
.visible .entry experts_wide_$1(.param .align 64 .b8 products[WIDE_CALL_BYTES])
.maxnreg REGISTERS
{
  .reg .pred is, leader;
  .reg .b32 thread, lane, warp, side, base;
  .reg .b64 arguments;
  mov.u64 arguments, products;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  setp.eq.u32 leader, lane, 0;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
  mov.u32 base, shared_memory;
  setp.lt.u32 is, warp, 4 * GROUPS;
  @is bra.uni consume;
  setmaxnreg.dec.sync.aligned.u32 EVAL(REGISTERS * (GROUPS + 1) - CONSUMER_REGISTERS * GROUPS);
  setp.ne.u32 is, warp, 4 * GROUPS + COPY_WARPS;
  @is bra.uni follow;
  SCHEDULE_WARP
  ret;
follow:
  bar.sync 0;
  sub.u32 side, warp, 4 * GROUPS;
  setp.lt.u32 is, side, COPY_WARPS;
  @is bra.uni copy;
  RELAY_WARP
  ret;
copy:
  COPY_WARP
  ret;
consume:
  SET_UP_BARRIERS
  COUNT_SEGMENTS
  bar.sync 0;
  setmaxnreg.inc.sync.aligned.u32 CONSUMER_REGISTERS;
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  CONSUMER
  ret;
}
')m4_dnl
WIDE_KERNELS(`WIDE_KERNEL')
