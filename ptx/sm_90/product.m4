m4_divert(-1)
// sm90_MODE_ROWSxTOKENS: c = epilogue(x * weights), for GEMM, batches, groups and experts, on wgmma.
//
// Contract: x is as prepare.m4 leaves it. K is a multiple of 32, and code rows are aligned to 16 bytes. Each row of
// scales is aligned to 4 bytes, unless they are linear MXFP4. Both sides have the same pitches.
//
// Tiling: the weights are wgmma's A operand, expanded in registers, and the tokens its N. A tile is 64 weight rows for
// each consumer warpgroup (half of them b2's where gated) by any multiple of 8 tokens up to MOST_TOKENS. Blocks are
// persistent, unless K is split over a cluster; then each cluster has one tile. Grid: (split, clusters).
//
// Shared memory (SHARED_ in arguments.h): barriers, the warps' corners, the token stages, the weight stages, and
// the partial sums of a split.
//
// Who waits on what:
//   token warp     the first kernel; TOKENS_EMPTY (each consumer warp)
//   weight warps   their warpgroup's WEIGHTS_EMPTY (its 4 warps). They start while the first kernel still runs
//   consumers      WEIGHTS_FULL (32 lanes' copies); TOKENS_FULL (the bulk copy); the barriers of split.m4

// SET_UP(barriers' offset, count, arrivals): a barrier takes a warp some 50 cycles, so the warps share them out.
m4_define(`SET_UP', `FOR(`I', CEIL_DIV($2, 4 * GROUPS), `
  IF($2 < 4 * GROUPS * (I + 1), `setp.lt.and.u32 is, warp, $2 - 4 * GROUPS * I, elected;
  @is', `@elected') mbarrier.init.shared::cta.b64 [at + $1 + 32 * GROUPS * I], $3;')')

m4_define(`SET_UP_BARRIERS', `{
  .reg .pred elected;
  .reg .b32 at, arrivals;
  mad.lo.u32 at, warp, 8, base;
  mul.lo.u32 arrivals, split, 4 * GROUPS;
  elect.sync _|elected, 0xFFFFFFFF;
  SET_UP(SHARED_TOKENS_FULL, MAX_TOKEN_STAGES, 1)
  SET_UP(SHARED_TOKENS_EMPTY, MAX_TOKEN_STAGES, 4 * GROUPS)
  SET_UP(SHARED_WEIGHTS_FULL, MAX_WEIGHT_STAGES * GROUPS, 32)
  SET_UP(SHARED_WEIGHTS_EMPTY, MAX_WEIGHT_STAGES * GROUPS, 4)
  SET_UP(SHARED_PARTIALS_FULL, 1, 1)
  SET_UP(SHARED_CLUSTER_IDLE, 1, arrivals)
  fence.mbarrier_init.release.cluster;
  }')

m4_define(`PRODUCT_KERNEL', `
DEF(`MODE', $2)
DEF(`GROUPS', $3 / GROUP_ROWS)
DEF(`MOST_TOKENS', $4)
DEF(`BATCH', $5)
DEF(`TOKENS_AT', SHARED_CORNERS + 4 * GROUPS * CORNER_BYTES)
ASSERT(GROUPS <= 3, `a weight warp for each warpgroup, and the token warp, make one warpgroup')
.visible .entry sm90_$1_$3x$4(.param .align 16 .b8 arguments[EVAL(PRODUCT_PROBLEMS + MOST_PROBLEMS * PROBLEM_BYTES)])
.maxntid EVAL(128 * GROUPS + 128)
.minnctapersm 1
{
  .reg .pred is, leader, gated, routed, is_split;
  .reg .b32 thread, lane, warp, group, rank, split, base, scale_layout, columns_per_thread, out_type, out_bytes;
  .reg .b32 token_stages, token_step_bytes, weight_stages, weights_at;
  .reg .b64 segments;

  griddepcontrol.launch_dependents;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  setp.eq.u32 leader, lane, 0;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
  mov.u32 rank, %ctaid.x;
  mov.u32 base, shared;
  ld.param.u32 split, [arguments + PRODUCT_SPLIT];
  setp.ne.u32 is_split, split, 1;
  ld.param.u32 columns_per_thread, [arguments + PRODUCT_GATED];
  setp.ne.u32 gated, columns_per_thread, 0;
  selp.b32 columns_per_thread, 1, 2, gated;
  ld.param.u64 segments, [arguments + PRODUCT_SEGMENTS];
  setp.ne.u64 routed, segments, 0;
  ld.param.u32 scale_layout, [arguments + PRODUCT_SCALE_LAYOUT];
  ld.param.v4.u32 {token_stages, token_step_bytes, weight_stages, weights_at}, [arguments + PRODUCT_TOKEN_STAGES];
  add.u32 weights_at, weights_at, base;
  START_TILES

  setp.lt.u32 is, warp, 4 * GROUPS;
  @is bra.uni consume;
  IF(GROUPS > 1, `setmaxnreg.dec.sync.aligned.u32 56;')
  @is_split barrier.cluster.arrive.relaxed.aligned;
  sub.u32 group, warp, 4 * GROUPS;
  setp.ge.u32 is, group, GROUPS;
  @is bra.uni not_weights;
  WEIGHT_WARP
  ret;
not_weights:
  setp.ne.u32 is, group, 3;
  @is bra.uni idle;
  TOKEN_WARP
  ret;
idle:
  bar.sync 0;
  ret;

consume:
  SET_UP_BARRIERS
  @is_split barrier.cluster.arrive.relaxed.aligned;
  bar.sync 0;
  IF(GROUPS > 1, `setmaxnreg.inc.sync.aligned.u32 IF(GROUPS == 2, 224, 152);')
  shr.u32 group, warp, 2;
  ld.param.u32 out_type, [arguments + PRODUCT_OUT_TYPE];
  setp.eq.u32 is, out_type, TYPE_F32;
  selp.b32 out_bytes, 4, 2, is;
  CONSUMER
  ret;
}
')
m4_divert(0)m4_dnl
