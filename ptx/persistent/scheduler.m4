// The scheduler, one warp: turns this cluster's tile numbers into records. Only it knows GEMM from grouped from MoE.
//
// A segment is a problem or an expert. Each lane holds one segment of a window of 32 and the tile number at which it ends.
// A unit is what one cluster covers. Within a matrix, units run down a band of tokens and then across the weights, so
// that the clusters at work share both in L2. Tile numbers only rise, so this walks forward where FIND_EXPERT searches.
DEF(`BAND', 16)
ASSERT(FACTS_BYTES == 32 * 4, `a lane copies a word of the facts')
{
  .reg .pred in_table, routed, present;
  .reg .b64 problems, problem, offsets, address;
  .reg .b32 facts;
  .reg .b32 tile, clusters, segments, window, segment, tiles_before, tile_end, segment_tiles, other, owner;
  .reg .b32 m, n, k, batch, rows_before, first_row, end_row, token_units, column_units;
  .reg .b32 place, units, tile_token_units, tile_column_units, steps;
  .reg .b32 tile_first_row, tile_end_row, column_end, first_step, end_step;

  FIND_PROBLEMS(problems, in_table)
  ld.param.u64 offsets, [arguments + JOB_OFFSETS];
  ld.param.u32 segments, [arguments + JOB_SEGMENTS];
  setp.ne.u64 routed, offsets, 0;
  mov.u32 tile, IF(TEAM == TEAM_SOLO, %ctaid.x, %clusterid.x);
  mov.u32 clusters, IF(TEAM == TEAM_SOLO, %nctaid.x, %nclusterid.x);
  mov.u32 window, 0;
  mov.u32 tiles_before, 0;
  mov.u32 rows_before, 0;
  mov.u32 record_parity, 1;
  or.pred test, routed, in_table;
  @test griddepcontrol.wait;

  // One request brings in the offsets of every window.
  shl.b32 other, lane, 5;
  setp.le.and.u32 test, other, segments, routed;
  mad.wide.u32 address, other, 4, offsets;
  @test prefetch.global.L1 [address];
  @routed ld.global.s32 rows_before, [offsets];
  max.s32 rows_before, rows_before, 0;

next_window:
  add.u32 segment, window, lane;
  setp.lt.u32 present, segment, segments;
  selp.u32 other, segment, 0, present;
  selp.u32 other, 0, other, routed;
  mad.wide.u32 problem, other, PROBLEM_BYTES, problems;
  ld.v2.u32 {m, n}, [problem + EVAL(PROBLEM_FACTS + FACTS_M)];
  ld.u32 batch, [problem + EVAL(PROBLEM_FACTS + FACTS_BATCH)];
  mov.u32 first_row, 0;
  selp.u32 end_row, m, 0, present;
  @!routed bra.uni rows_known;

  // A running maximum keeps the ranges of the experts apart and within 0..m, whatever the offsets hold.
  mad.wide.u32 address, segment, 4, offsets;
  @present ld.global.s32 end_row, [address + 4];
  min.s32 rows_before, rows_before, m;
  min.s32 end_row, end_row, m;
  max.s32 end_row, end_row, rows_before;
  WARP_SCAN(max.s32, end_row)
  shfl.sync.up.b32 first_row, end_row, 1, 0, -1;
  @first_lane mov.u32 first_row, rows_before;
  shfl.sync.idx.b32 rows_before, end_row, 31, 31, -1;

rows_known:
  sub.u32 token_units, end_row, first_row;
  DIVIDE_UP(token_units, token_units, WIDTH * TOKEN_CTAS)
  DIVIDE_UP(column_units, n, TILE_COLUMNS * COLUMN_CTAS)
  mul.lo.u32 segment_tiles, token_units, column_units;
  mul.lo.u32 segment_tiles, segment_tiles, batch;
  mov.u32 tile_end, segment_tiles;
  WARP_SCAN(add.u32, tile_end)
  add.u32 tile_end, tile_end, tiles_before;

next_tile:
  LANES_UP_TO(owner, tile_end, tile)
  setp.lt.u32 test, owner, 32;
  @test bra.uni found;
  shfl.sync.idx.b32 tiles_before, tile_end, 31, 31, -1;
  add.u32 window, window, 32;
  setp.lt.u32 test, window, segments;
  @test bra.uni next_window;
  bra.uni no_more_tiles;

found:
  sub.u32 place, tile_end, segment_tiles;
  shfl.sync.idx.b32 place, place, owner, 31, -1;
  shfl.sync.idx.b32 tile_token_units, token_units, owner, 31, -1;
  shfl.sync.idx.b32 tile_column_units, column_units, owner, 31, -1;
  shfl.sync.idx.b32 tile_first_row, first_row, owner, 31, -1;
  shfl.sync.idx.b32 tile_end_row, end_row, owner, 31, -1;
  shfl.sync.idx.b32 column_end, n, owner, 31, -1;
  add.u32 segment, window, owner;
  selp.u32 other, 0, segment, routed;
  mad.wide.u32 problem, other, PROBLEM_BYTES, problems;
  mad.wide.u32 address, lane, EVAL(FACTS_BYTES / 32), problem;
  ld.u32 facts, [address + PROBLEM_FACTS];
  ld.u32 k, [problem + EVAL(PROBLEM_FACTS + FACTS_K)];

  sub.u32 place, tile, place;
  mul.lo.u32 units, tile_token_units, tile_column_units;
  TAKE_MULTIPLES(entry, place, units)
  selp.u32 entry, segment, entry, routed;
  PLACE_IN_BANDS(token, column, place, tile_token_units, tile_column_units, BAND)
  mad.lo.u32 token, token, EVAL(WIDTH * TOKEN_CTAS), tile_first_row;
  mul.lo.u32 column, column, EVAL(TILE_COLUMNS * COLUMN_CTAS);

  // Where a pair has one tile between them, the second CTA repeats it and stores nothing.
  IF(TEAM == TEAM_TOKENS, `
  mad.lo.u32 other, rank, TILE_COLUMNS, column;
  setp.lt.u32 test, other, column_end;
  selp.u32 column, other, column, test;
  selp.u32 column_end, column_end, 0, test;')
  IF(TEAM == TEAM_WEIGHTS, `
  mad.lo.u32 other, rank, WIDTH, token;
  setp.lt.u32 test, other, tile_end_row;
  selp.u32 token, other, token, test;
  selp.u32 column_end, column_end, 0, test;')
  sub.u32 tokens, tile_end_row, token;
  min.u32 tokens, tokens, WIDTH;

  DIVIDE_UP(steps, k, STEP_K)
  @mxfp8 add.u32 steps, k, EVAL(STEP_K_MXFP8 - 1);
  @mxfp8 shr.u32 steps, steps, LOG2(STEP_K_MXFP8);
  IF(TEAM == TEAM_SPLIT, `
  mov.u32 other, %cluster_nctarank;
  mul.lo.u32 first_step, steps, rank;
  add.u32 end_step, first_step, steps;
  div.u32 first_step, first_step, other;
  div.u32 end_step, end_step, other;', `
  mov.u32 first_step, 0;
  mov.u32 end_step, steps;')

  mad.lo.u32 record_barriers, record_index, 8, control;
  mad.lo.u32 record, record_index, RECORD_BYTES, control;
  WAIT(record_barriers + RECORD_FREE, record_parity)
  mad.lo.u32 other, lane, EVAL(FACTS_BYTES / 32), record;
  st.shared.u32 [other + RECORD_RING], facts;
  @first_lane st.shared.v4.u32 [record + EVAL(RECORD_RING + RECORD_TOKEN)], {token, tokens, column, entry};
  @first_lane st.shared.v4.u32 [record + EVAL(RECORD_RING + RECORD_FIRST_STEP)], {first_step, end_step, column_end, tile_token_units};
  @first_lane st.shared.u64 [record + EVAL(RECORD_RING + RECORD_PROBLEM)], problem;
  WARP_ARRIVE(record_barriers + RECORD_FULL)
  NEXT_STAGE(record_index, record_parity, RECORDS)
  add.u32 tile, tile, clusters;
  bra.uni next_tile;

no_more_tiles:
  mad.lo.u32 record_barriers, record_index, 8, control;
  mad.lo.u32 record, record_index, RECORD_BYTES, control;
  WAIT(record_barriers + RECORD_FREE, record_parity)
  @first_lane st.shared.v4.u32 [record + EVAL(RECORD_RING + RECORD_TOKEN)], {0, 0, 0, 0};
  WARP_ARRIVE(record_barriers + RECORD_FULL)
}
