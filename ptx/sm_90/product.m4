m4_divert(-1)
// sm90_rows*: c = epilogue(x * weights), for GEMM, batches, groups and experts, on wgmma.
//
// Contract: x is as prepare.m4 leaves it. K is a multiple of 32, and code rows are aligned to 16 bytes. Scales start on
// 4 bytes, and so does each row of them unless they are linear MXFP4. Both sides have the same pitches.
//
// Tiling: the weights are wgmma's A operand, expanded in registers, and the tokens its N. A tile is GROUPS * SLABS * 64
// weight rows (half of them b2's where gated) by any multiple of 8 tokens up to MOST_TOKENS. Blocks are persistent,
// unless K is split over a cluster; then each cluster has one tile.
//
// Shared memory (SHARED_ in arguments.h): barriers, a ring of tiles, the token stages, the weight stages.
//
// Who waits on what:
//   scheduler warp   the first kernel; TOKENS_EMPTY (each consumer warp)
//   weight warps     TILE_READY (scheduler); their warpgroup's WEIGHTS_EMPTY (its 4 warps)
//   consumers        TILE_READY; WEIGHTS_FULL (32 lanes' copies); TOKENS_FULL (the bulk copy)
// Nothing guards a tile's slot: the scheduler leads by at most MAX_TOKEN_STAGES + 2 tiles, which the ring outlasts.
// Weights are fetched while the first kernel still runs; bias and global scales only after x has been seen.

ASSERT(TILE_SLOTS > MAX_TOKEN_STAGES + 2, `the ring of tiles is never overrun')
ASSERT(SHARED_TILES + TILE_SLOTS * TILE_BYTES <= SHARED_STAGES && SHARED_STAGES % 1024 == 0, `stages are aligned')

// Thread i sets up the barrier at byte 8i.
m4_define(`INITIALIZE_BARRIERS', `{
  .reg .b32 at, arrivals;
  shl.b32 at, thread, 3;
  mov.b32 arrivals, 1;
  setp.ge.u32 is, at, SHARED_TOKENS_EMPTY;
  @is mov.b32 arrivals, 4 * GROUPS;
  setp.ge.u32 is, at, SHARED_WEIGHTS_FULL;
  @is mov.b32 arrivals, 32;
  setp.ge.u32 is, at, SHARED_WEIGHTS_EMPTY;
  @is mov.b32 arrivals, 4;
  setp.lt.u32 is, at, SHARED_BARRIERS_END;
  add.u32 at, at, base;
  @is mbarrier.init.shared::cta.b64 [at], arrivals;
  fence.proxy.async.shared::cta;
  bar.sync 0;
  }')

m4_define(`PRODUCT_KERNEL', `
DEF(`GROUPS', $2)
DEF(`SLABS', $3)
DEF(`MOST_TOKENS', $4)
DEF(`STREAMS', 2 * SLABS)
ASSERT($1 == 64 * GROUPS * SLABS && GROUPS <= 3 && SLABS <= 2, `a weight warp for each warpgroup')
.visible .entry sm90_rows$1(.param .align 16 .b8 arguments[EVAL(PRODUCT_PROBLEMS + INLINE_PROBLEMS * PROBLEM_BYTES)])
.maxntid EVAL(128 * GROUPS + 128)
.minnctapersm 1
{
  .reg .pred is, leader, gated, routed, is_mx;
  .reg .b32 thread, lane, warp, group, rank, base, mode, scale_layout, columns_per_thread, tile, tiles_taken, steps;
  .reg .b32 token_stages, token_stage_bytes, weight_stages, weights_at;
  .reg .b64 segments;

  griddepcontrol.launch_dependents;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  setp.eq.u32 leader, lane, 0;
  shr.u32 warp, thread, 5;
  shfl.sync.idx.b32 warp, warp, 0, 31, 0xFFFFFFFF;
  mov.u32 rank, %cluster_ctarank;
  mov.u32 base, shared;
  ld.param.u32 mode, [arguments + PRODUCT_MODE];
  setp.eq.u32 is_mx, mode, MODE_MX_BF16;
  ld.param.u32 columns_per_thread, [arguments + PRODUCT_GATED];
  setp.ne.u32 gated, columns_per_thread, 0;
  selp.b32 columns_per_thread, SLABS, STREAMS, gated;
  ld.param.u64 segments, [arguments + PRODUCT_SEGMENTS];
  setp.ne.u64 routed, segments, 0;
  ld.param.u32 scale_layout, [arguments + PRODUCT_SCALE_LAYOUT];
  ld.param.u32 token_stages, [arguments + PRODUCT_TOKEN_STAGES];
  ld.param.u32 token_stage_bytes, [arguments + PRODUCT_TOKEN_STAGE_BYTES];
  ld.param.u32 weight_stages, [arguments + PRODUCT_WEIGHT_STAGES];
  ld.param.u32 weights_at, [arguments + PRODUCT_WEIGHTS_AT];
  add.u32 weights_at, weights_at, base;
  mov.b32 tiles_taken, 0;
  INITIALIZE_BARRIERS

  setp.lt.u32 is, warp, 4 * GROUPS;
  @is bra.uni consume;
  IF(GROUPS > 1, `setmaxnreg.dec.sync.aligned.u32 56;')
  sub.u32 group, warp, 4 * GROUPS;
  setp.eq.u32 is, group, 3;
  @is bra.uni schedule;
  setp.ge.u32 is, group, GROUPS;
  @is ret;
  WEIGHT_WARP
  ret;
schedule:
  SCHEDULER
  ret;
consume:
  IF(GROUPS > 1, `setmaxnreg.inc.sync.aligned.u32 IF(GROUPS == 2, 224, 152);')
  shr.u32 group, warp, 2;
  CONSUMER
  ret;
}
')
m4_divert(0)m4_dnl
