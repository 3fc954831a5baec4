// wgmma_TYPES: a GEMM, plain or gated, of many tokens by weights of 8 or 16 bits, on Hopper. Both operands come by TMA
// from where they lie, so a call is one launch.
//
// Contract. Layouts are linear, and rows of values aligned to 16 bytes. Rows of c are under 4 GiB apart.
//
// Tiling. A position has two sides: neighbouring rows of b, or one each of b and b2. A tile is 64 positions, 8 for each
// consumer warp, by a multiple of 16 tokens up to 256. The weights are wgmma's A operand, expanded in registers. Blocks are
// persistent, alone or as a pair with the same tokens; or a cluster splits the K of one tile. Grid: (rank, cluster).
//
// Shared memory (SHARED_ in arguments.h): barriers, and the stages. A stage is a step of 64 columns: of each side, and
// then of the tokens. What lies past an edge arrives as zeros.
//
// Who waits on what:
//   all         the cluster's barrier, once the mbarriers are set up; the preceding kernel
//   loader      EMPTY (each consumer warp of each block that it writes to). Its warpgroup then joins the barrier below
//   consumers   FULL (the copies). In a split: the cluster's barrier, until all stages are idle, and then their inbox.
//               In a pair: the cluster's barrier at the end, since the other block still frees this one's stages
m4_include(`ptx/frame/frame.m4')
m4_include(`ptx/sm_90_wide/loader.m4')
m4_include(`ptx/sm_90_wide/multiply.m4')
m4_include(`ptx/sm_90_wide/store.m4')

// A thread for each.
m4_define(`SET_UP_BARRIERS', `{
  .reg .b32 at, arrivals;
  .reg .b64 map;
  setp.eq.u32 is, thread, EVAL(32 * CONSUMER_WARPS);
  FOR(`MAP', 3, `POINT_AT_MAP(map, MAP)
  @is prefetch.tensormap [map];')
  sub.u32 at, thread, EVAL(SHARED_EMPTY / 8);
  setp.lt.u32 is, at, MOST_STAGES;
  mul.lo.u32 arrivals, pair, CONSUMER_WARPS;
  selp.b32 arrivals, arrivals, 1, is;
  mad.lo.u32 at, thread, 8, base;
  setp.lt.u32 is, thread, EVAL(SHARED_INBOXES / 8 + CONSUMER_WARPS);
  @is mbarrier.init.shared::cta.b64 [at], arrivals;
  fence.mbarrier_init.release.cluster;
  barrier.cluster.arrive.relaxed.aligned;
  bar.sync 0;
  barrier.cluster.wait.aligned;
  }')

m4_define(`CONSUMER', `{
  .reg .pred frees;
  .reg .b32 end_token, position, t, own_weights, rows_apart, empty_at, writer;
  .reg .f32 sum<EVAL(16 * MOST_PASSES)>;
  shr.u32 position, thread, 2;
  and.b32 t, thread, 3;
  ARGUMENT(rows_apart, GEMM_ROWS_APART)
  FIND_WEIGHTS
  setp.lt.u32 frees, lane, pair;
  and.b32 writer, lane, 1;
  selp.b32 writer, writer, rank, paired;
  add.u32 empty_at, base, SHARED_EMPTY;
  mapa.shared::cluster.u32 empty_at, empty_at, writer;
  mov.b32 parity, 0;
  OPEN_FINISH(.param, arguments + GEMM_FINISH, 0, 8, `ROW / 2 * 8 + ROW % 2', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
next_tile:
  NEXT_TILE(no_more)
  ARGUMENT(end_token, GEMM_M)
  sub.u32 end_token, end_token, tokens;
  min.s32 end_token, end_token, first_token;
  add.u32 end_token, end_token, tokens;
  LOAD_FACTORS(`', 0)
  MAIN_LOOP
  EPILOGUE
  bra.uni next_tile;
no_more:
  @paired barrier.cluster.arrive.relaxed.aligned;
  @paired barrier.cluster.wait.aligned;
  }')

.extern .shared .align 1024 .b8 shared[];

m4_define(`KERNEL', `
SET_OPERANDS($2, $3)
DEF(`IS_FP8', $2 != $3)
DEF(`IS_SCALED', $2 == TYPE_MXFP8)
DEF(`SIDE_STAGE_BYTES', TILE_POSITIONS * STEP_BYTES >> IS_FP8)
.visible .entry $1(.param .align 64 .b8 arguments[GEMM_BYTES])
.maxnreg 168
{
  .reg .pred is, paired;
  .reg .b32 thread, lane, warp, rank, base, split, pair, tokens, stages, stage_bytes, stage, parity;
  .reg .b32 tile, first_token, first_position, first_step, steps, rank_steps;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
  mov.u32 rank, %ctaid.x;
  mov.u32 tile, %ctaid.y;
  mov.u32 base, shared;
  mov.b32 stage, 0;
  ARGUMENT(tokens, GEMM_TOKENS)
  ARGUMENT(stages, GEMM_STAGES)
  ARGUMENT(stage_bytes, GEMM_STAGE_BYTES)
  ARGUMENT(split, GEMM_SPLIT)
  ARGUMENT(pair, GEMM_PAIR)
  ARGUMENT(steps, GEMM_STEPS)
  ARGUMENT(rank_steps, GEMM_RANK_STEPS)
  setp.ne.u32 paired, pair, 1;
  mul.lo.u32 first_step, rank, rank_steps;
  selp.b32 first_step, 0, first_step, paired;
  sub.u32 steps, steps, first_step;
  min.u32 steps, steps, rank_steps;
  SET_UP_BARRIERS
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  setp.lt.u32 is, warp, CONSUMER_WARPS;
  @is bra.uni consume;
  setmaxnreg.dec.sync.aligned.u32 40;
  setp.ne.u32 is, warp, CONSUMER_WARPS;
  @is bra.uni loaded;
  LOADER
loaded:
  add.u32 rank, split, pair;
  setp.eq.u32 is, rank, 2;
  @is ret;
  bar.warp.sync ALL_LANES;
  barrier.cluster.arrive.relaxed.aligned;
  barrier.cluster.wait.aligned;
  ret;
consume:
  setmaxnreg.inc.sync.aligned.u32 232;
  CONSUMER
  ret;
}')

GEMM_KERNELS(`KERNEL')
