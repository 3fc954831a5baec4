// experts_single_WEIGHTS_OPERANDS: an MoE product of a few rows, each multiplied on its own, on mma.sync.
//
// Contract: weights are linear, K is a multiple of 32, and rows of codes and activations are aligned
// to 16 bytes. NVFP4 scale rows are aligned to 4 bytes; MXFP4 ones lie anywhere in memory that starts and ends on 4.
//
// Tiling: the blocks are shared out evenly among the lines of c, and a line's blocks share out its positions. So a block
// needs no other row's routing, and rows of one expert meet their weights in L2. A team of warps multiplies one row.
// A span is 256 columns, a unit one span of one position, and a step 8 units in the order in which the weights lie. Each
// column of the mma has the row's span for one unit, so the sums are on its diagonal. The team's warps take steps in
// turn, and leave each unit's sums in shared memory. A thread then adds one position's, in the order of K.
//
// A block is one team, and a line one row. In a whole layer the rows are not sorted, but name their experts in
// `choices'; and in its second product a line is a token, with a team for each choice, and the block sums the teams.
//
// Shared memory: each warp's STEPS_AHEAD stages (16 rows of codes, then their scales); then for each team its row, as
// [span][word][lane of a quad], and its sums, as [span][position, counted up to an odd number][side].
//
// Who waits on what: a warp for its own copies; all for the expert, for the rows, and for the sums. Until the preceding
// kernel has ended, a block that sums teams reads all but its rows.
m4_include(`ptx/frame/frame.m4')m4_dnl
.extern .shared .align 1024 .b8 shared_memory[];
m4_divert(-1)
DEF(`STAGE_SCALES', 2 * STEP_UNITS * 128)
DEF(`WEIGHT_STAGE_BYTES', 2 * STEP_UNITS * STAGE_ROW_BYTES)
DEF(`SHARED_ROW', SINGLE_WARPS * STEPS_AHEAD * WEIGHT_STAGE_BYTES)
DEF(`OFFSET_ROUNDS', 3)
DEF(`CODE_PLANE', SINGLE_SIDES + SIDES_CODES)
DEF(`SCALE_PLANE', SINGLE_SIDES + SIDES_SCALES)

m4_include(`ptx/experts/single_find.m4')m4_include(`ptx/experts/single_steps.m4')
m4_include(`ptx/experts/single_store.m4')m4_divert(-1)

m4_define(`SINGLE_KERNEL', `
SET_OPERANDS($2, $3)
ASSERT(STEPS_AHEAD == 2, `the stages take turns')
.visible .entry experts_single_$1(.param .align 16 .b8 arguments[SINGLE_BYTES])
.maxnreg 64
{
  .reg .pred is, present, chosen, sums_teams, norms;
  .reg .b32 line, team, member, members, team_at, live_positions;
  .reg .b32 thread, lane, warp, base, at, row, source, experts, expert, offset<OFFSET_ROUNDS>, raw<EVAL(4 * ROW_ROUNDS)>;
  .reg .b32 first_position, positions, odd_positions, next_unit;
  .reg .b32 stage, both_stages, other, weight;
  .reg .b64 codes<2>, scales<2>;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
  mov.u32 base, shared_memory;
  mad.lo.u32 stage, warp, STEPS_AHEAD * WEIGHT_STAGE_BYTES, base;
  mad.lo.u32 both_stages, stage, 2, WEIGHT_STAGE_BYTES;
  ARGUMENT(members, SINGLE_MEMBERS)
  FIND_SHARE
  ARGUMENT(at, SINGLE_TEAM_BYTES)
  mad.lo.u32 team_at, team, at, base;
  mov.b32 live_positions, positions;
  ARGUMENT(odd_positions, SINGLE_SIDES + SIDES_POSITIONS + 4)
  sub.s32 odd_positions, odd_positions, first_position;
  min.s32 odd_positions, odd_positions, positions;
  ARGUMENT(experts, SINGLE_EXPERTS)
  ARGUMENT(at, SINGLE_ROWS_IN_TOKEN)
  setp.ne.u32 chosen, at, 0;
  max.u32 at, at, 1;
  div.u32 source, row, at;
  ARGUMENT(at, SINGLE_SUMS_TEAMS)
  setp.ne.u32 sums_teams, at, 0;
  setp.eq.u32 present, 0, 0;
  mov.b32 expert, 0;
  IS_SET(norms, SINGLE_NORMS)
  OPEN_NORM(SINGLE_NORM, SINGLE_NORM_VECTORS, norms)
  @!sums_teams bra.uni await;
  READ_CHOICE
  setp.lt.u32 present, expert, experts;
  selp.b32 expert, expert, 0, present;
  selp.b32 live_positions, positions, 0, present;
  min.s32 odd_positions, odd_positions, live_positions;
  bra.uni copy;
await:
  AWAIT_PREDECESSOR
  @!chosen bra.uni sorted;
  READ_CHOICE
  bra.uni check;
sorted:
  FETCH_OFFSETS
  GATHER(source, present, .param, arguments + SINGLE_INPUT)
  FIND_OWN_EXPERT(expert)
check:
  setp.ge.u32 is, expert, experts;
  @is ret;
  FETCH_ROW(0)
  @!norms bra.uni copy;
  FETCH_NORM_WEIGHTS(present)
copy:
  OPEN_FINISH(.param, arguments + SINGLE_FINISH, expert, 1, `0', 1, PAIRED_SIDES, `OWN_COLUMNS', `OWN_ROWS')
  FETCH_MULTIPLIERS
  FETCH_BIASES
  AIM_COPIES
  COPY_STEP(stage)
  sub.u32 other, both_stages, stage;
  COPY_STEP(other)
  IF(IS_BF16, `NORM_ROW')
  JOIN_MULTIPLIERS
  WIDEN_BIASES
  @!sums_teams bra.uni have_row;
  FETCH_TERMS
  AWAIT_PREDECESSOR
  FETCH_ROW(0)
have_row:
  KEEP_ROW
  MAIN_LOOP
  STORE_POSITION
  ret;
}
')
m4_divert(0)m4_dnl
SINGLE_KERNELS(`SINGLE_KERNEL')
