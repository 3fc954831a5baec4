m4_divert(-1)
// Which tile of which problem a thread block computes. Every warp works it out for itself.
//
// Blocks are numbered by group, batch entry or expert; then by bands of token tiles; then by column tile; then by token
// tile. Blocks that run together thus share their weights and a band of activations in L2.
DEF(`BAND_TILES', 16)

// WARP_SCAN(operation, value): the inclusive scan over a warp's lanes, in place.
m4_define(`WARP_SCAN', `{
  .reg .b32 scan_other;
  .reg .pred scan_inside;
  FOR(`SCAN_STEP', 5, `
  shfl.sync.up.b32 scan_other|scan_inside, $2, EVAL(1 << SCAN_STEP), 0, 0xffffffff;
  @scan_inside $1 $2, $2, scan_other;')
  }')

// LANES_BELOW(result, value, bound): how many lanes have a value that is at most the bound.
m4_define(`LANES_BELOW', `{
  .reg .pred lane_below;
  setp.le.u32 lane_below, $2, $3;
  vote.sync.ballot.b32 $1, lane_below, 0xffffffff;
  popc.b32 $1, $1;
  }')

// FIND_GROUP(address): the problem of the device table that holds block `tile`. Empty groups hold none.
m4_define(`FIND_GROUP', `{
  .reg .b32 count, index, end, before;
  .reg .b64 table, at;
  .reg .pred listed;
  ld.param.u64 table, [args + TILE_ARGS_GROUPS];
  ld.param.u32 count, [args + TILE_ARGS_COUNT];
  mov.b64 $1, table;
  FOR(`PART', CEIL_DIV(PREPARE_MAX_PROBLEMS, 32), `
  add.u32 index, lane, EVAL(32 * PART);
  setp.lt.u32 listed, index, count;
  mad.wide.u32 at, index, PROBLEM_BYTES, table;
  mov.b32 end, 0xffffffff;
  @listed ld.global.u32 end, [at + PROBLEM_END_TILE];
  LANES_BELOW(before, end, tile)
  mad.wide.u32 $1, before, PROBLEM_BYTES, $1;')
  }')

// FETCH_PROBLEM: copies the block's problem to shared memory at `problem`.
m4_define(`FETCH_PROBLEM', `{
  ASSERT(PROBLEM_BYTES <= 16 * THREADS, `a thread copies 16 bytes of the problem')
  .reg .b64 from, first, second;
  .reg .b32 to;
  .reg .pred grouped, copies;
  setp.lt.u32 copies, thread, EVAL(PROBLEM_BYTES / 16);
  ld.param.u64 from, [args + TILE_ARGS_GROUPS];
  setp.ne.u64 grouped, from, 0;
  @grouped bra.uni from_table;
  mov.u64 from, args;
  mad.wide.u32 from, thread, 16, from;
  @copies ld.param.v2.u64 {first, second}, [from + TILE_ARGS_PROBLEM];
  bra.uni fetched;
from_table:
  FIND_GROUP(from)
  mad.wide.u32 from, thread, 16, from;
  @copies ld.global.v2.u64 {first, second}, [from];
fetched:
  mad.lo.u32 to, thread, 16, problem;
  @copies st.shared.v2.u64 [to], {first, second};
  bar.sync 0;
  }')

// RAISE_TO_OFFSET(row, index): row = max(row, min(offsets[min(index, experts)], m)).
m4_define(`RAISE_TO_OFFSET', `{
  .reg .b32 offset;
  .reg .b64 offset_at;
  min.u32 offset, $2, experts;
  mad.wide.u32 offset_at, offset, 4, offsets;
  ld.global.s32 offset, [offset_at];
  min.s32 offset, offset, m;
  max.s32 $1, $1, offset;
  }')

// TILES_BETWEEN(result, first row, end row)
m4_define(`TILES_BETWEEN', `
  sub.u32 $1, $3, $2;
  add.u32 $1, $1, EVAL(TOKENS - 1);
  DIVIDE($1, $1, TOKENS)')

// FIND_EXPERT: sets entry, first_token, end_token, token_tiles and first_slot for the expert that has token tile number
// `slot`, or ends the block if there are fewer tiles. Each offset counts as the largest so far, so the experts' rows
// never overlap and the grid always covers them. A lane first takes a run of experts, then one expert of the run found.
m4_define(`FIND_EXPERT', `{
  .reg .b32 experts, run, run_first, run_end, index, start, begin, end, tiles, run_tiles, through, found;
  .reg .pred more, inside, spare;
  ld.param.u32 experts, [args + TILE_ARGS_COUNT];
  add.u32 run, experts, 31;
  shr.u32 run, run, 5;
  mul.lo.u32 run_first, lane, run;
  add.u32 run_end, run_first, run;

  // Where each run starts.
  mov.b32 start, 0;
  sub.u32 index, run_first, run;
  max.s32 index, index, 0;
next_start:
  .pragma "nounroll";
  FOR(`AHEAD', 4, `
  RAISE_TO_OFFSET(start, index)
  setp.lt.u32 more, index, run_first;
  @more add.u32 index, index, 1;')
  @more bra next_start;
  WARP_SCAN(max.s32, start)

  // The run that has the slot.
  mov.b32 run_tiles, 0;
  mov.b32 end, start;
next_expert:
  .pragma "nounroll";
  mov.b32 begin, end;
  add.u32 index, index, 1;
  RAISE_TO_OFFSET(end, index)
  TILES_BETWEEN(tiles, begin, end)
  add.u32 run_tiles, run_tiles, tiles;
  setp.lt.u32 more, index, run_end;
  @more bra next_expert;
  mov.b32 through, run_tiles;
  WARP_SCAN(add.u32, through)
  LANES_BELOW(found, through, slot)
  setp.eq.u32 spare, found, 32;
  @spare ret;
  sub.u32 through, through, run_tiles;
  shfl.sync.idx.b32 first_slot, through, found, 31, 0xffffffff;
  shfl.sync.idx.b32 start, start, found, 31, 0xffffffff;
  mul.lo.u32 entry, found, run;

  // The expert within it.
  add.u32 index, entry, lane;
  add.u32 index, index, 1;
  mov.b32 end, start;
  RAISE_TO_OFFSET(end, index)
  WARP_SCAN(max.s32, end)
  shfl.sync.up.b32 begin|inside, end, 1, 0, 0xffffffff;
  selp.b32 begin, begin, start, inside;
  TILES_BETWEEN(tiles, begin, end)
  mov.b32 through, tiles;
  WARP_SCAN(add.u32, through)
  add.u32 through, through, first_slot;
  LANES_BELOW(found, through, slot)
  add.u32 entry, entry, found;
  shfl.sync.idx.b32 first_token, begin, found, 31, 0xffffffff;
  shfl.sync.idx.b32 end_token, end, found, 31, 0xffffffff;
  shfl.sync.idx.b32 token_tiles, tiles, found, 31, 0xffffffff;
  shfl.sync.idx.b32 first_slot, through, found, 31, 0xffffffff;
  sub.u32 first_slot, first_slot, token_tiles;
  }')

// FIND_TILE: leaves the problem in shared memory, and sets
//   entry                    the batch entry or expert
//   first_token, end_token   the tile's first row of c, and the end of the rows that the problem or expert has
//   first_column             the tile's first column of c; it has ROWS of them, or half as many where `gated`
m4_define(`FIND_TILE', `{
  .reg .b32 tile, slot, first_slot, m, token_tiles, column_tiles, band, height, part;
  .reg .b64 offsets;
  .reg .pred routed;
  mov.u32 tile, %ctaid.x;
  FETCH_PROBLEM
  ld.shared.u32 part, [problem + PROBLEM_FIRST_TILE];
  sub.u32 tile, tile, part;
  ld.shared.u32 m, [problem + PROBLEM_M];
  ld.shared.u32 column_tiles, [problem + PROBLEM_COLUMN_TILES];
  div.u32 slot, tile, column_tiles;
  ld.param.u64 offsets, [args + TILE_ARGS_OFFSETS];
  setp.ne.u64 routed, offsets, 0;
  @routed bra.uni by_expert;
  ld.shared.u32 token_tiles, [problem + PROBLEM_TOKEN_TILES];
  div.u32 entry, slot, token_tiles;
  mul.lo.u32 first_slot, entry, token_tiles;
  mov.b32 first_token, 0;
  mov.b32 end_token, m;
  bra.uni in_bands;
by_expert:
  FIND_EXPERT
in_bands:
  sub.u32 band, slot, first_slot;
  and.b32 band, band, EVAL(-BAND_TILES);
  sub.u32 height, token_tiles, band;
  min.u32 height, height, BAND_TILES;
  add.u32 first_slot, first_slot, band;
  mul.lo.u32 part, first_slot, column_tiles;
  sub.u32 tile, tile, part;
  div.u32 first_column, tile, height;
  mul.lo.u32 part, first_column, height;
  sub.u32 part, tile, part;
  add.u32 part, part, band;
  mad.lo.u32 first_token, part, TOKENS, first_token;
  selp.b32 part, EVAL(ROWS / 2), ROWS, gated;
  mul.lo.u32 first_column, first_column, part;
  }')
m4_divert(0)m4_dnl
