// mid_TYPES_mTOKENS: a GEMM, plain or gated, of some dozens of 16-bit tokens by FP4 weights, on Hopper, in one launch.
// Instruction issue bounds such a product, so all operands come by TMA and each width of wgmma has a loop of its own.
//
// Contract. Layouts are linear, and rows of values are aligned to 16 bytes. So are those of scales, or else they are
// gathered, and are aligned, whole pairs. Rows of c are under 4 GiB apart. One kernel rounds its tokens to MXFP4.
//
// Tiling. A position has two sides: neighbouring rows of b, or one each of b and b2. A group is the 32 positions of one
// consumer warpgroup. The weights are wgmma's A operand, expanded in registers, and a tile of tokens is its N. A block
// takes its share of the positions in rounds of a few groups. K passes in stages of two slices of 128 columns. With
// one round it may be in parts: the blocks of a cluster take a run of stages each, and a block's teams of warpgroups
// take those in turn.
//   grid x: rank;  y: tile of tokens;  z: share
//
// Shared memory (SHARED_ in arguments.h): barriers, the routes of parcels, and three rings. What lies past an edge
// arrives as zeros.
//   tokens  of a slice, as [panel of 64 columns][token][128 bytes], in the order that turn.m4 gives them
//   codes   of a stage, as [group][side][position][128 bytes]
//   scales  of one or more stages, likewise. The loader notes the place of each stage's
// The parts' parcels follow, or else overlay the rings.
//
// Who waits on what:
//   all         barrier 0, once the mbarriers are set up
//   loader      the preceding kernel; the first slice's LANDED and group 0's FIRST, so as not to crowd them; a slice's
//               EMPTY (each consumer warp). A stage's first slice frees its weights
//   turners     or quantisers: a slice's LANDED (the copies of its tokens)
//   consumers   the preceding kernel; their group's FIRST (the copies of its first stage); a slice's FULL (the turners,
//               or each octet's quantiser, and for a stage's first slice the copies of its weights).
//               With parts: the cluster's barrier, until there is room for parcels, and then their inbox
m4_include(`ptx/frame/frame.m4')
m4_include(`ptx/sm_90_mid/rings.m4')
m4_include(`ptx/sm_90_mid/loader.m4')
m4_include(`ptx/sm_90_mid/fetch.m4')
m4_include(`ptx/sm_90_mid/turn.m4')
m4_include(`ptx/sm_90_mid/quantize.m4')
m4_include(`ptx/sm_90_mid/multiply.m4')
m4_include(`ptx/sm_90_mid/parcels.m4')
m4_include(`ptx/sm_90_mid/store.m4')

m4_define(`LOCATE', `{
  .reg .b32 long_ranks, share;
  ARGUMENT(groups, MID_GROUPS)
  ARGUMENT(tokens, MID_TOKENS)
  ARGUMENT(team_shift, MID_TEAM_SHIFT)
  mov.u32 rank, %ctaid.x;
  ARGUMENT(stages, MID_RANK_STAGES)
  ARGUMENT(long_ranks, MID_LONG_RANKS)
  min.u32 first_stage, rank, long_ranks;
  mad.lo.u32 first_stage, rank, stages, first_stage;
  setp.lt.u32 is, rank, long_ranks;
  @is add.u32 stages, stages, 1;
  mov.u32 first_token, %ctaid.y;
  mul.lo.u32 first_token, first_token, tokens;
  mov.u32 share, %ctaid.z;
  ARGUMENT(first_position, MID_SHARE_POSITIONS)
  mul.lo.u32 first_position, first_position, share;
  }')

// ROUND_GROUPS(groups, round)
m4_define(`ROUND_GROUPS', `
  ARGUMENT($1, MID_FULL_ROUNDS)
  setp.ge.u32 is, $2, $1;
  mov.b32 $1, groups;
  @is sub.u32 $1, $1, 1;')

m4_define(`CONSUMER', `{
  .reg .b32 round, rounds, round_groups;
  .reg .f32 sum<EVAL(MOST_TOKENS / 2)>;
  POINT_AT_OPERANDS
  OPEN_FINISH(.param, arguments + MID_FINISH, 0, 4, `ROW / 2 * 8 + ROW % 2', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
  mov.b32 round, 0;
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
next_round:
  ROUND_GROUPS(round_groups, round)
  setp.ge.u32 is, group, round_groups;
  @is bra.uni idle;
  IS_SET(is, MID_GATHERS_SCALES)
  @!is bra.uni gathered;
  GATHER_SCALES
gathered:
  LOAD_FACTORS(`', 0)
  MEET(MID_MEETS_FIRST, wait)
  MULTIPLY
  EPILOGUE
  mad.lo.u32 first_position, round_groups, GROUP_POSITIONS, first_position;
  add.u32 round, round, 1;
  ARGUMENT(rounds, MID_ROUNDS)
  setp.lt.u32 is, round, rounds;
  @is bra.uni next_round;
  ret;
idle:
  PASS_SLICES
  }')

.extern .shared .align 1024 .b8 shared[];

m4_define(`KERNEL', `
SET_OPERANDS($2, $3)
DEF(`STAGE_SCALE_SHIFT', LOG2(STAGE_COLUMNS) - BLOCK_SHIFT)
DEF(`GROUPS', $4)
DEF(`FEWEST_TOKENS', $5)
DEF(`MOST_TOKENS', $6)
DEF(`QUANTIZES', $7)
DEF(`HELPERS', IF(QUANTIZES, QUANTIZING_HELPERS, 1))
DEF(`WARPS', 4 * (GROUPS + HELPERS))
DEF(`HELPER_REGISTERS', IF(QUANTIZES, 48, 32))
DEF(`REGISTERS', 512 / (GROUPS + HELPERS) / 8 * 8)
.visible .entry $1(.param .align 64 .b8 arguments[MID_BYTES])
.maxnreg REGISTERS
{
  .reg .pred is, leader, is_split;
  .reg .b32 thread, lane, warp, warpgroup, group, groups, team, team_shift, rank, parts, base, tokens;
  .reg .b32 first_token, first_position, first_stage, stages;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  setp.eq.u32 leader, lane, 0;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
  shr.u32 warpgroup, warp, 2;
  mov.u32 base, shared;
  PREFETCH_MAPS
  setp.lt.u32 is, warpgroup, GROUPS;
  @is bra.uni consume;
  setmaxnreg.dec.sync.aligned.u32 HELPER_REGISTERS;
  setp.ne.u32 is, warp, EVAL(WARPS - 1);
  @is bra.uni turn;
  LOCATE
  LOADER
turn:
  IF(QUANTIZES, `SET_UP_BARRIERS')
  bar.sync 0;
  MEET(MID_MEETS_FIRST, arrive.relaxed)
  LOCATE
  IF(QUANTIZES, `QUANTIZER', `TURNER')
helped:
  MEET(MID_MEETS_FIRST, wait)
  ret;
consume:
  SET_UP_BARRIERS
  bar.sync 0;
  LOCATE
  ARGUMENT(parts, MID_PARTS)
  setp.ne.u32 is_split, parts, 1;
  setmaxnreg.inc.sync.aligned.u32 EVAL(REGISTERS + (REGISTERS - HELPER_REGISTERS) * HELPERS / GROUPS / 8 * 8);
  SPLIT_BITS(group, team, warpgroup, team_shift)
  setp.ge.u32 is, group, groups;
  @is ret;
  PREFETCH_WEIGHTS
  and.b32 warp, warp, 3;
  mad.lo.u32 warp, group, 4, warp;
  @!is_split bra.uni planned;
  MEET(MID_MEETS_FIRST, arrive.relaxed)
  PLAN_ROUTES
planned:
  CONSUMER
  ret;
}')

MID_KERNELS(`KERNEL')
