// wgmma_TYPES: a GEMM, plain or gated, of many tokens by weights of 8 or 16 bits, on Hopper. Both operands come by TMA
// from where they lie, so a call is one launch.
//
// Contract. Layouts are linear, and rows of values aligned to 16 bytes. Rows of c are under 4 GiB apart.
//
// Tiling. A position has two sides: neighbouring rows of b, or one each of b and b2. A tile is up to 64 positions, 8 for
// each consumer warp, by up to 256 tokens; in a tall kernel, 96 by 128. The weights are wgmma's A operand, expanded in
// registers. Blocks are persistent, or a cluster splits the K of one tile into parts. Grid: (part, cluster).
//
// Shared memory (SHARED_ in arguments.h): barriers, the stages, and room for the trays or for what a split sends, which
// may lie over the stages. A stage is a step of 64 columns: of each side, and then of the tokens. What lies past an edge
// arrives as zeros.
//
// Who waits on what:
//   all         the cluster's barrier, once the mbarriers are set up; the preceding kernel, but not to copy constant
//               weights; the cluster's barrier again, if a split sends its sums over the stages
//   2 loaders   EMPTY (each consumer warp)
//   consumers   FULL (both loaders' copies); then their inbox in a split, or else barrier 1 or 3 for a free tray
//   2 storers   barrier 2 or 4, for a full one
m4_include(`ptx/frame/frame.m4')
m4_include(`ptx/sm_90_wide/loader.m4')
m4_include(`ptx/sm_90_wide/multiply.m4')
m4_include(`ptx/sm_90_wide/store.m4')
m4_include(`ptx/sm_90_wide/trays.m4')

// Each consumer warp takes some. Lanes would take turns, slowly.
m4_define(`SET_UP_BARRIERS', `{
  .reg .b32 at, arrivals;
  shl.b32 arrivals, groups, 2;
  mad.lo.u32 at, warp, 8, base;
  elect.sync _|is, ALL_LANES;
  @is mbarrier.init.shared::cta.b64 [at + SHARED_INBOXES], 1;
  IF(IS_TALL, `setp.lt.and.u32 is, warp, 8, is;')
  FOR(`B', MOST_STAGES / 8, `
  @is mbarrier.init.shared::cta.b64 [at + EVAL(SHARED_FULL + 64 * B)], 2;
  @is mbarrier.init.shared::cta.b64 [at + EVAL(SHARED_EMPTY + 64 * B)], arrivals;')
  fence.mbarrier_init.release.cluster;
  }')

m4_define(`MEET', `
  IS_SET(is, GEMM_OVERLAYS)
  bar.warp.sync ALL_LANES;
  @is barrier.cluster.arrive.relaxed.aligned;
  @is barrier.cluster.wait.aligned;')

m4_define(`CONSUMER', `{
  .reg .pred frees;
  .reg .b32 end_token, position, t, own_weights, rows_apart;
  .reg .f32 sum<EVAL(16 * MOST_PASSES)>;
  shr.u32 position, warp, 2;
  setp.ge.u32 is, position, groups;
  @is bra.uni idle;
  shr.u32 position, thread, 2;
  and.b32 t, thread, 3;
  ARGUMENT(rows_apart, GEMM_ROWS_APART)
  FIND_WEIGHTS
  OPEN_OWN_TRAY
  setp.eq.u32 frees, lane, 0;
  mov.b32 parity, 0;
  OPEN_FINISH(.param, arguments + GEMM_FINISH, 0, 8, `ROW / 2 * 8 + ROW % 2', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
next_tile:
  ARGUMENT(end_token, GEMM_M)
  sub.u32 end_token, end_token, tokens;
  min.s32 end_token, end_token, first_token;
  add.u32 end_token, end_token, tokens;
  LOAD_FACTORS(`', 0)
  MAIN_LOOP
  EPILOGUE
  NEXT_TILE(next_tile)
  IF(!IS_TALL, `CLOSE_TRAY')
  ret;
idle:
  MEET
  }')

.extern .shared .align 1024 .b8 shared[];

m4_define(`KERNEL', `
SET_OPERANDS($2, $3)
DEF(`CONSUMER_WARPS', 4 * $4)
DEF(`FIRST_STORER', CONSUMER_WARPS + 2)
DEF(`IS_TALL', $4 > TRAYS)
DEF(`MOST_PASSES', $5)
DEF(`WIDTHS', (FINE_TOKENS + MOST_PASSES * PASS_TOKENS) / 16)
DEF(`IS_FP8', $2 != $3)
DEF(`IS_SCALED', $2 == TYPE_MXFP8)
.visible .entry $1(.param .align 64 .b8 arguments[GEMM_BYTES])
.maxnreg IF(IS_TALL, 128, 168)
{
  .reg .pred is;
  .reg .b32 thread, lane, warp, part, base, split, tokens, positions, groups, stages, stage_bytes, side_bytes, stage, parity;
  .reg .b32 tile, token_tile, first_token, first_position, first_step, steps, part_steps;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
  mov.u32 part, %ctaid.x;
  mov.u32 tile, %ctaid.y;
  mov.u32 base, shared;
  mov.b32 stage, 0;
  ARGUMENT(tokens, GEMM_TOKENS)
  ARGUMENT(positions, GEMM_POSITIONS)
  ARGUMENT(side_bytes, GEMM_SIDE_BYTES)
  ARGUMENT(groups, GEMM_GROUPS)
  ARGUMENT(stages, GEMM_STAGES)
  ARGUMENT(stage_bytes, GEMM_STAGE_BYTES)
  ARGUMENT(split, GEMM_SPLIT)
  ARGUMENT(steps, GEMM_STEPS)
  ARGUMENT(part_steps, GEMM_PART_STEPS)
  mul.lo.u32 first_step, part, part_steps;
  sub.u32 steps, steps, first_step;
  min.u32 steps, steps, part_steps;
  setp.ge.u32 is, warp, CONSUMER_WARPS;
  @is bra.uni set_up;
  SET_UP_BARRIERS
set_up:
  barrier.cluster.arrive.relaxed.aligned;
  PLACE_TILE(token_tile)
  shr.u32 parity, warp, 1;
  setp.ne.u32 is, parity, EVAL(CONSUMER_WARPS / 2);
  @is bra.uni prefetched;
  PREFETCH(token_tile)
prefetched:
  bar.sync 0;
  barrier.cluster.wait.aligned;
  setp.lt.u32 is, warp, CONSUMER_WARPS;
  @is bra.uni consume;
  setmaxnreg.dec.sync.aligned.u32 56;
  setp.ge.u32 is, warp, FIRST_STORER;
  @is bra.uni store;
  LOADER
  bra.uni helped;
store:
  IF(!IS_TALL, `STORER')
helped:
  MEET
  ret;
consume:
  setmaxnreg.inc.sync.aligned.u32 IF(IS_TALL, 152, 224);
  CONSUMER
  ret;
}')

GEMM_KERNELS(`KERNEL')
