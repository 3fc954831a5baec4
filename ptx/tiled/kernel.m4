m4_divert(-1)
// The outline of a tiled mma.sync kernel: one thread block computes TOKENS rows of c from ROWS weight rows. Weights are
// the instruction's A operand and tokens its B operand. A gated tile takes half its weight rows from b, half from b2.
// The warps form SLICES teams. Each covers the whole tile over its own part of every stage's k.
// Where finding an expert would be much of a tile's time, a block walks on through neighbouring tiles.
// The grid's last blocks may each take only a share of K, and reduce.m4's kernel then finishes their columns.
//
// Shared memory, in order:
//   row table   each row's data and scale addresses
//   problem     the fp4_tile_problem
//   extra       EXTRA_BYTES for the family
//   scale ring  two panels of scale bytes for each row that has scales
//   stages      each STAGE_K values of every token, then of every weight row; STAGES of them, or LEAST_STAGES
//
// Who waits on what: all warps both copy and multiply, and each step of the loop has one barrier. Past the barrier of
// step s, stage s + READS_AHEAD has landed and every warp has left stage s - 1. So the step refills that buffer with
// stage s + stages - 1, and multiplies stage s. The steps before 0 only copy.
//
// A family defines STAGE_K, EXTRA_BYTES, the constants of load.m4 that TILE_SHAPE does not, and
//   SET_UP_FRAGMENTS   declares its registers; a barrier follows before the next two
//   MULTIPLY_STAGE     adds the stage at stage_at and stage_scale to the sums of token_count tokens or more, and places
//                      every SPREAD_COPIES. Unless READS_AHEAD is cleared, it leaves in registers what this would:
//   FIRST_FRAGMENTS    reads from next_at and next_scale what MULTIPLY_STAGE expects to find there
m4_divert(0)m4_dnl
m4_include(`ptx/frame/frame.m4')m4_dnl
m4_include(`ptx/tiled/find.m4')m4_dnl
m4_include(`ptx/tiled/load.m4')m4_dnl
m4_include(`ptx/tiled/store.m4')m4_dnl
m4_include(`ptx/tiled/reduce.m4')m4_dnl
m4_divert(-1)

DEF(`READS_AHEAD', 1)

// TILE_SHAPE(tokens, rows, warps along tokens, warps along rows, warps along k, stages, shared bytes)
m4_define(`TILE_SHAPE', `
  DEF(`TOKENS', $1)
  DEF(`ROWS', $2)
  DEF(`TOKEN_WARPS', $3)
  DEF(`ROW_WARPS', $4)
  DEF(`SLICES', $5)
  DEF(`STAGES', $6)
  DEF(`WALKS', TOKENS <= TILE_WALKING_TOKENS)
  DEF(`LEAST_STAGES', TILE_LEAST_STAGES + READS_AHEAD)
  DEF(`THREADS', 32 * $3 * $4 * SLICES)
  DEF(`TOKEN_TILES', TOKENS / $3 / 8)
  DEF(`ROW_TILES', ROWS / $4 / 16)
  DEF(`A_FIRST', 0)
  DEF(`A_COUNT', TOKENS)
  DEF(`A_AT', 0)
  DEF(`B_FIRST', TOKENS)
  DEF(`B_COUNT', ROWS)
  DEF(`B_AT', TOKENS * A_ROW_BYTES)
  DEF(`B_BITS', 8 * B_ROW_BYTES / STAGE_K)
  DEF(`STAGE_BYTES', B_AT + ROWS * B_ROW_BYTES)
  DEF(`ROW_TABLE_AT', 0)
  DEF(`PROBLEM_AT', ROW_TABLE_AT + (TOKENS + ROWS) * 16)
  DEF(`EXTRA_AT', PROBLEM_AT + PROBLEM_BYTES)
  DEF(`RING_AT', EXTRA_AT + EXTRA_BYTES)
  DEF(`STAGES_AT', ROUND_UP(RING_AT + (A_SCALED * TOKENS + B_SCALED * ROWS) * RING_PITCH, 128))
  ASSERT(TOKEN_TILES * $3 * 8 == TOKENS && ROW_TILES * $4 * 16 == ROWS, `the warps share the tile evenly')
  ASSERT(STAGES >= LEAST_STAGES, `one stage is multiplied, one may be read ahead, and one is on its way')
  ASSERT(STAGES <= PANEL_BYTES * 16 / STAGE_K + 1, `a panel is refilled only after its last use')
  DEF(`SHARED_BYTES', STAGES_AT + STAGES * STAGE_BYTES)
  ASSERT($7 == SHARED_BYTES, `the $1x$2 tile takes 'SHARED_BYTES` bytes')')

// NEXT_BUFFER(result, address): the following stage buffer, round the ring.
m4_define(`NEXT_BUFFER', `{
  .reg .b32 last_stage;
  .reg .pred wraps;
  mad.lo.u32 last_stage, ahead, STAGE_BYTES, first_stage;
  add.u32 $1, $2, STAGE_BYTES;
  setp.eq.u32 wraps, $2, last_stage;
  selp.b32 $1, first_stage, $1, wraps;
  }')

// TILE_KERNEL(name, blocks that the registers must allow on an SM), after TILE_SHAPE.
m4_define(`TILE_KERNEL', `
.visible .entry $1(.param .align 16 .b8 arguments[TILE_ARGS_BYTES])
.maxntid THREADS
.minnctapersm $2
{
  .reg .b32 thread, lane, quad, in_quad, warp_token, warp_row, slice, base, problem, format;
  .reg .b32 entry, first_token, end_token, token_count, first_column, part, tiles_left;
  .reg .b32 first_k, k, block_shift, stage_scales, stage_count, last_loading;
  .reg .b32 loading, ahead, first_stage, loading_at, stage_at, next_at, stage_scale, next_scale;
  .reg .f32 sum<EVAL(4 * ROW_TILES * TOKEN_TILES)>;
  .reg .pred gated, is_mx, holes, shallow, usual, priming, more;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 quad, lane, 2;
  and.b32 in_quad, lane, 3;
  IF(SLICES > 1, `DIVIDE(slice, thread, THREADS / SLICES)', `mov.b32 slice, 0;')
  shr.u32 warp_token, thread, 5;
  REMAINDER(warp_row, warp_token, ROW_WARPS)
  mul.lo.u32 warp_row, warp_row, EVAL(16 * ROW_TILES);
  DIVIDE(warp_token, warp_token, ROW_WARPS)
  REMAINDER(warp_token, warp_token, TOKEN_WARPS)
  mul.lo.u32 warp_token, warp_token, EVAL(8 * TOKEN_TILES);
  mov.u32 base, tile_memory;
  add.u32 problem, base, PROBLEM_AT;
  HAS_BITS(gated, .param, arguments + TILE_ARGS_GATED, -1)
  ld.param.u32 format, [arguments + TILE_ARGS_FORMAT];
  setp.eq.u32 is_mx, format, IF(B_BITS == 4, TYPE_MXFP4, TYPE_MXFP8);
  selp.b32 block_shift, 5, 4, is_mx;
  selp.b32 stage_scales, EVAL(STAGE_K / 32), EVAL(STAGE_K / 16), is_mx;
  SET_UP_FRAGMENTS
  AWAIT_PREDECESSOR

  FIND_TILE(base + RING_AT)
  sub.u32 token_count, end_token, first_token;
  UNIFORM(token_count)
  FIND_SHARE(first_k, k)
next_tile:
  LIST_ROWS
  DIVIDE_UP(stage_count, k, STAGE_K)
  HAS_BITS(shallow, .param, arguments + TILE_ARGS_SHALLOW, -1)
  selp.b32 ahead, EVAL(LEAST_STAGES - 1), EVAL(STAGES - 1), shallow;
  add.u32 last_loading, stage_count, ahead;
  sub.u32 last_loading, last_loading, 1;
  SET_UP_COPIES
  CLEAR(sum, 0, 4 * ROW_TILES * TOKEN_TILES)
  mov.b32 loading, 0;
  add.u32 first_stage, base, STAGES_AT;
  mov.b32 loading_at, first_stage;
  mov.b32 next_at, first_stage;
  mov.b32 next_scale, 0;
  setp.eq.u32 more, stage_count, 0;
  @more bra.uni multiplied;

  PLAN_COPIES(usual)
step:
  .pragma "nounroll";
  cp.async.wait_group EVAL(STAGES - 2 - READS_AHEAD);
  IF(STAGES > LEAST_STAGES, `@shallow cp.async.wait_group 0;')
  bar.sync 0;
  @usual bra.uni multiply;
  COPY_IRREGULAR
  setp.lt.u32 priming, loading, ahead;
  @priming bra.uni prime;
multiply:
  // The last step has no next stage, and reads ahead in its own.
  mov.b32 stage_at, next_at;
  mov.b32 stage_scale, next_scale;
  NEXT_BUFFER(next_at, stage_at)
  add.u32 next_scale, stage_scale, stage_scales;
  and.b32 next_scale, next_scale, EVAL(RING_BYTES - 1);
  setp.lt.u32 more, loading, last_loading;
  IF(READS_AHEAD, `selp.b32 next_at, next_at, stage_at, more;
  selp.b32 next_scale, next_scale, stage_scale, more;')
  MULTIPLY_STAGE
  cp.async.commit_group;
  add.u32 loading, loading, 1;
  mov.b32 loading_at, stage_at;
  PLAN_COPIES(usual)
  @more bra.uni step;
  bra.uni multiplied;
prime:
  SPREAD_COPIES(0, 1)
  cp.async.commit_group;
  add.u32 loading_at, loading_at, STAGE_BYTES;
  add.u32 loading, loading, 1;
  PLAN_COPIES(usual)
  setp.lt.u32 priming, loading, ahead;
  setp.ge.and.u32 usual, loading, ahead, usual;
  @priming bra.uni step;
  IF(READS_AHEAD, `FIRST_FRAGMENTS')
  bra.uni step;

multiplied:
  STORE_TILE
  IF(WALKS, `WALK_ON(next_tile)')
  ret;
}')
m4_divert(0)m4_dnl
.extern .shared .align 128 .b8 tile_memory[];
