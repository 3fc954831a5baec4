m4_divert(-1)
// sm90_MODE_ROWSxTOKENS: c = epilogue(x * weights), for GEMM, batches, groups and experts, on wgmma.
//
// Contract: x is as prepare.m4 leaves it, or see in_place.m4. K is a multiple of 32, and code rows are aligned to 16
// bytes. Each row of scales is aligned to 4 bytes, unless they are linear MXFP4. Both sides have the same pitches.
//
// Tiling: the weights are wgmma's A operand, expanded in registers, and the tokens its N. A tile is 64 weight rows for
// each consumer warpgroup (half of them b2's where gated) by any multiple of 8 tokens up to MOST_TOKENS. The two
// warpgroups of the smallest tile share their rows (twins.m4). Blocks are persistent, unless K is split over a cluster
// (split.m4); then each cluster has one tile. Unsplit, the widest tiles may go in pairs, which share their tokens
// (pipeline.m4). Blocks that the tiles leave idle may take the end of K (assist.m4) or write x (rest.m4).
// Grid: (split or pair, clusters).
//
// Shared memory (SHARED_ in arguments.h): barriers, the warps' corners, the family's TABLE_BYTES, the token stages, the
// weight stages, the partial sums of a split, and the rest warp's image. STEP_BYTES of a token hold PLANE_STEPS steps.
//
// Who waits on what:
//   token warp     the kernel before; the counts of rest.m4; the flags of assist.m4; TOKENS_EMPTY (each consumer warp
//                  that reads the stage, in both blocks of a pair)
//   weight warps   WEIGHTS_EMPTY (likewise); the kernel before, unless the weights are constant or it starts this one
//                  only in its turn
//   spare warp     the kernel before, to write the rest (rest.m4); then the consumers, as their porter (porter.m4)
//   consumers      WEIGHTS_FULL (32 lanes' copies); TOKENS_FULL (the bulk copy); their turn; the barriers of split.m4;
//                  their porter

m4_define(`SET_MODE', `SET_OPERANDS(IF($1 == MODE_MX_BF16, TYPE_MXFP4, TYPE_NVFP4), IF($1 == MODE_NV_F16, TYPE_F16, TYPE_BF16))')

// Named barriers. From 1 on, each consumer warpgroup has its own.
DEF(`CONSUMERS_BARRIER', 0)
DEF(`TURN_BARRIERS', 5)
DEF(`PORTER_BARRIER_STRIDE', 3) // 0 and 3, which its tile has to spare
// With their threads: the weight warps and the token warp each meet the consumers at one of these.
m4_define(`WEIGHTS_START', `4, EVAL(160 * GROUPS + 32 * MAPS_CODES)')
m4_define(`TOKENS_START', `7, EVAL(128 * GROUPS + 32)')

// SET_UP(barriers' offset, count, arrivals): a barrier takes a warp some 50 cycles, so the warps share them out.
m4_define(`SET_UP', `FOR(`I', CEIL_DIV($2, 4 * GROUPS), `
  IF($2 < 4 * GROUPS * (I + 1), `setp.lt.and.u32 is, warp, $2 - 4 * GROUPS * I, elected;
  @is', `@elected') mbarrier.init.shared::cta.b64 [at + $1 + 32 * GROUPS * I], $3;')')

m4_define(`SET_UP_BARRIERS', `{
  .reg .pred elected;
  .reg .b32 at, arrivals, readers, writers;
  DEF(`WEIGHT_BARRIERS', IF(PLANE_STEPS > 1, MAX_8_BIT_WEIGHT_STAGES, MAX_WEIGHT_STAGES) * ROW_GROUPS)
  mad.lo.u32 at, warp, 8, base;
  mul.lo.u32 arrivals, split, 4 * GROUPS;
  elect.sync _|elected, 0xFFFFFFFF;
  SET_UP(SHARED_TOKENS_FULL, MAX_TOKEN_STAGES, 1)
  mul.lo.u32 readers, IF(PAIRS, pair, 1), 4 * ROW_GROUPS;
  SET_UP(SHARED_TOKENS_EMPTY, MAX_TOKEN_STAGES, readers)
  IF(MAPS_CODES, `ARGUMENT(writers, PRODUCT_MAPS_CODES)
  setp.eq.u32 is, writers, MAPS_SCALES;
  add.u32 writers, writers, 32;
  @is mov.b32 writers, 1;')
  SET_UP(SHARED_WEIGHTS_FULL, WEIGHT_BARRIERS, IF(MAPS_CODES, writers, 32))
  SET_UP(SHARED_WEIGHTS_EMPTY, WEIGHT_BARRIERS, 4 << TWINS)
  SET_UP(SHARED_PARTIALS_FULL, MAX_ROUNDS, 1)
  SET_UP(SHARED_CLUSTER_IDLE, 1, arrivals)
  fence.mbarrier_init.release.cluster;
  }')

m4_define(`PRODUCT_KERNEL', `
DEF(`MODE', $2)
SET_MODE(MODE)
DEF(`GROUPS', $6)
DEF(`ROW_GROUPS', $3 / GROUP_ROWS)
DEF(`TWINS', GROUPS > ROW_GROUPS)
DEF(`MOST_TOKENS', $4)
DEF(`BATCH', $5)
DEF(`HAS_PORTER', $3 == PORTER_TILE_ROWS && PLANE_STEPS == 1)
DEF(`SHARES_K', HAS_PORTER && !IN_PLACE)
DEF(`PAIRS', $4 >= LEAST_PAIRED_TOKENS)
DEF(`WRITES_REST', !TWINS && PLANE_STEPS == 1 && !IN_PLACE)
DEF(`SPARE_WRITES', WRITES_REST && $4 == REST_TILE_TOKENS)
DEF(`PRODUCER_ROOM', IF(SPARE_WRITES, REST_REGISTERS, IF(PAIRS, FEW_PRODUCER_REGISTERS, PRODUCER_REGISTERS)))
DEF(`TAKES_TURNS', BATCH == 2 && PLANE_STEPS == 1)
DEF(`MAPS_CODES', PLANE_STEPS > 1)
DEF(`ARGUMENT_BYTES', IF(IN_PLACE, PRODUCT_PROBLEMS + 2 * PROBLEM_BYTES, PRODUCT_BYTES))
DEF(`MOST_PASSES', CEIL_DIV(MOST_TOKENS, PASS_TOKENS << TWINS))
m4_define(`SUMS', IF(TWINS, folded, sum))
DEF(`CORNER_BYTES', LEAST_CORNER_BYTES << 2 * TWINS)
DEF(`TOKENS_AT', SHARED_CORNERS + 4 * GROUPS * CORNER_BYTES + TABLE_BYTES)
ASSERT(GROUPS <= 3, `a weight warp for each warpgroup, and the token warp, make one warpgroup')
.visible .entry sm90_$1_$3x$4(.param .align 64 .b8 arguments[ARGUMENT_BYTES])
.maxnreg $7
{
  .reg .pred is, leader, gated, routed, is_split;
  .reg .b32 thread, lane, warp, group, rank, split, base, scale_layout, columns_per_thread;
  .reg .b32 token_stages, token_step_bytes, weight_stages, weights_at;
  .reg .b64 segments;

  RELEASE_SUCCESSOR
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  setp.eq.u32 leader, lane, 0;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
  mov.u32 rank, %ctaid.x;
  mov.u32 base, shared;
  ld.param.u32 split, [arguments + PRODUCT_SPLIT];
  setp.ne.u32 is_split, split, 1;
  .reg .pred paired, clustered;
  mov.pred clustered, is_split;
  IF(PAIRS, `.reg .b32 pair, pair_rank;
  ARGUMENT(pair, PRODUCT_PAIR)
  setp.ne.u32 paired, pair, 1;
  or.pred clustered, is_split, paired;
  selp.b32 pair_rank, rank, 0, paired;
  sub.u32 rank, rank, pair_rank;')
  HAS_BITS(gated, .param, arguments + PRODUCT_GATED, -1)
  selp.b32 columns_per_thread, 1, 2, gated;
  ld.param.u64 segments, [arguments + PRODUCT_SEGMENTS];
  setp.ne.u64 routed, segments, 0;
  ld.param.u32 scale_layout, [arguments + PRODUCT_SCALE_LAYOUT];
  ld.param.v4.u32 {token_stages, token_step_bytes, weight_stages, weights_at}, [arguments + PRODUCT_TOKEN_STAGES];
  add.u32 weights_at, weights_at, base;
  IF(PLANE_STEPS > 1, `ROUNDER')
  START_TILES

  IF(WRITES_REST, `.reg .pred is_writer;
  HAS_BITS(is_writer, .param, arguments + PRODUCT_WRITERS, -1)
  and.pred is_writer, is_writer, is_short;
  IF(!SPARE_WRITES, `@is_writer bra.uni write_rest;')')
  setp.lt.u32 is, warp, 4 * GROUPS;
  IF(SPARE_WRITES, `and.pred is, is, !is_writer;')
  @is bra.uni consume;
  setmaxnreg.dec.sync.aligned.u32 PRODUCER_ROOM;
  IF(SPARE_WRITES, `@is_writer bra.uni write_rest;')
  @clustered barrier.cluster.arrive.relaxed.aligned;
  sub.u32 group, warp, 4 * GROUPS;
  setp.ge.u32 is, group, GROUPS;
  @is bra.uni not_weights;
  IF(MAPS_CODES, `LEAVE_IF_MAPPED')
  WEIGHT_WARP
  ret;
not_weights:
  IF(HAS_PORTER, `setp.eq.u32 is, group, 3;
  @is bra.uni not_spare;
  IF(SPARE_WRITES, `write_rest:
  REST_WARP
  @is_writer ret;')
  PORTER_WARP
  ret;
not_spare:')
  setp.ne.u32 is, group, 3;
  @is IF(MAPS_CODES, `bra.uni not_tokens', `ret');
  TOKEN_WARP
  ret;
  IF(MAPS_CODES, `
not_tokens:
  HAS_BITS(is, .param, arguments + PRODUCT_MAPS_CODES, -1)
  @is bra.uni copy_codes;
  bar.arrive WEIGHTS_START;
  ret;
copy_codes:
  CODE_WARP
  ret;')

consume:
  SET_UP_BARRIERS
  @clustered barrier.cluster.arrive.relaxed.aligned;
  bar.arrive TOKENS_START;
  IF(TABLE_BYTES, `FILL_TABLE')
  bar.sync WEIGHTS_START;
  setmaxnreg.inc.sync.aligned.u32 EVAL($7 + ($7 - PRODUCER_ROOM) / GROUPS / 8 * 8);
  shr.u32 group, warp, 2;
  CONSUMER
  ret;
  IF(WRITES_REST && !SPARE_WRITES, `write_rest:
  REST_WARP
  ret;')
}
')
m4_divert(0)m4_dnl
