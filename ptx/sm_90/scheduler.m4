m4_divert(-1)
// The scheduler warp: it finds the block's tiles, publishes each a tile ahead, and streams their activations.
// Tiles are dealt out to and fro, which evens the load when they come longest first.

// Copies the problem that holds tile `number' to the front of `tile'. Problems are met in rising order.
m4_define(`FIND_PROBLEM', `{
  .reg .pred past;
  .reg .b32 tile_end;
  .reg .b64 record, piece;
  mov.u64 record, arguments;
  add.u64 record, record, PRODUCT_PROBLEMS;
  selp.b64 record, table, record, has_table;
  mad.wide.u32 record, problem, PROBLEM_BYTES, record;
try_problem:
  @has_table ld.global.u32 tile_end, [record + PROBLEM_TILE_END];
  @!has_table ld.param.u32 tile_end, [record + PROBLEM_TILE_END];
  setp.ge.u32 past, number, tile_end;
  @past add.u32 problem, problem, 1;
  @past add.u64 record, record, PROBLEM_BYTES;
  @past bra.uni try_problem;
  setp.ge.u32 past, lane, PROBLEM_BYTES / 8;
  @past bra copied;
  mad.wide.u32 record, lane, 8, record;
  @has_table ld.global.u64 piece, [record];
  @!has_table ld.param.u64 piece, [record];
  mad.lo.u32 tile_end, lane, 8, tile;
  st.shared.u64 [tile_end], piece;
copied:
  bar.warp.sync 0xFFFFFFFF;
  }')

// DIVIDE(quotient, number and then remainder, divisor): skips the slow division in the common case.
m4_define(`DIVIDE', `{
  .reg .pred small;
  .reg .b32 whole;
  mov.b32 $1, 0;
  setp.lt.u32 small, $2, $3;
  @small bra.uni divided;
  div.u32 $1, $2, $3;
  mul.lo.u32 whole, $1, $3;
  sub.u32 $2, $2, whole;
divided:
  }')

// From `number' to the rest of the tile record, and `steps'.
m4_define(`PLACE_TILE', `{
  .reg .b32 tile_begin, tile_end, row_tiles, token_tiles, tile_tokens, rank_steps, m, k, count, band, row_tile;
  .reg .b32 stack, first_n, first_row, tokens, keep_begin, keep_end, first_step;
  .reg .b64 segment;
  ld.shared.v4.u32 {tile_begin, tile_end, row_tiles, token_tiles}, [tile + PROBLEM_TILE_BEGIN];
  ld.shared.v2.u32 {tile_tokens, rank_steps}, [tile + PROBLEM_TILE_TOKENS];
  ld.shared.u32 m, [tile + PROBLEM_M];
  ld.shared.u32 k, [tile + PROBLEM_K];
  sub.u32 number, number, tile_begin;
  @routed bra.uni from_segment;
  mul.lo.u32 count, row_tiles, token_tiles;
  DIVIDE(stack, number, count)
  mul.lo.u32 count, row_tiles, BAND_TILES;
  DIVIDE(band, number, count)
  mul.lo.u32 band, band, BAND_TILES;
  sub.u32 count, token_tiles, band;
  min.u32 count, count, BAND_TILES;
  DIVIDE(row_tile, number, count)
  add.u32 number, number, band;
  mul.lo.u32 first_row, number, tile_tokens;
  mov.b32 keep_begin, first_row;
  add.u32 keep_end, first_row, tile_tokens;
  min.u32 keep_end, keep_end, m;
  bra.uni placed;
from_segment:
  DIVIDE(count, number, row_tiles)
  mov.b32 row_tile, number;
  mad.wide.u32 segment, count, SEGMENT_BYTES, segments;
  ld.global.v4.u32 {stack, first_row, keep_begin, keep_end}, [segment + SEGMENT_BYTES];
placed:
  mul.lo.u32 first_n, row_tile, columns_per_thread;
  mul.lo.u32 first_n, first_n, 32 * GROUPS;
  sub.u32 tokens, keep_end, first_row;
  add.u32 tokens, tokens, 7;
  and.b32 tokens, tokens, ~7;
  mul.lo.u32 first_step, rank, rank_steps;
  add.u32 steps, k, STEP_COLUMNS - 1;
  div.u32 steps, steps, STEP_COLUMNS;
  sub.u32 steps, steps, first_step;
  min.u32 steps, steps, rank_steps;
  @leader st.shared.v4.u32 [tile + TILE_STACK], {stack, first_n, first_row, tokens};
  @leader st.shared.v2.u32 [tile + TILE_KEEP_BEGIN], {keep_begin, keep_end};
  @leader st.shared.u32 [tile + TILE_FIRST_STEP], first_step;
  }')

// STREAM_TOKENS(tile): one bulk copy for each step.
m4_define(`STREAM_TOKENS', `{
  .reg .pred more;
  .reg .b32 stack, first_row, bytes, first_step, left, x_rows, batch_rows, barrier, to;
  .reg .b64 from, x;
  ld.shared.u32 stack, [$1 + TILE_STACK];
  ld.shared.v2.u32 {first_row, bytes}, [$1 + TILE_FIRST_ROW];
  ld.shared.v2.u32 {first_step, left}, [$1 + TILE_FIRST_STEP];
  ld.shared.u64 x, [$1 + PROBLEM_X];
  ld.shared.v2.u32 {x_rows, batch_rows}, [$1 + PROBLEM_X_ROWS];
  add.u32 batch_rows, batch_rows, 7;
  and.b32 batch_rows, batch_rows, ~7;
  @!routed mad.lo.u32 first_row, stack, batch_rows, first_row;
  cvt.u64.u32 from, first_row;
  mad.wide.u32 from, first_step, x_rows, from;
  mad.lo.u64 from, from, STEP_BYTES, x;
  mul.lo.u32 bytes, bytes, STEP_BYTES;
  griddepcontrol.wait;
next_step:
  mad.lo.u32 barrier, stage, 8, base;
  mad.lo.u32 to, stage, token_stage_bytes, base;
  WAIT(barrier + SHARED_TOKENS_EMPTY, parity)
  @leader mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_TOKENS_FULL], bytes;
  @leader cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [to + SHARED_STAGES], [from], bytes,
    [barrier + SHARED_TOKENS_FULL];
  bar.warp.sync 0xFFFFFFFF;
  mad.wide.u32 from, x_rows, STEP_BYTES, from;
  NEXT_STAGE(stage, parity, token_stages)
  sub.u32 left, left, 1;
  setp.ne.u32 more, left, 0;
  @more bra.uni next_step;
  }')

m4_define(`SCHEDULER', `{
  .reg .pred has_table, is;
  .reg .b32 tile_count, row_tiles, cluster, clusters, wave, number, problem, previous, ready, stage, parity;
  .reg .b64 table;
  ld.param.u64 table, [arguments + PRODUCT_TABLE];
  setp.ne.u64 has_table, table, 0;
  ld.param.u32 tile_count, [arguments + PRODUCT_TILE_COUNT];
  or.pred is, has_table, routed;
  @!is bra.uni counted;
  griddepcontrol.wait;
  @routed ld.global.u32 tile_count, [segments];
  ld.param.u32 row_tiles, [arguments + PRODUCT_PROBLEMS + PROBLEM_ROW_TILES];
  @routed mul.lo.u32 tile_count, tile_count, row_tiles;
counted:
  mov.u32 cluster, %clusterid.x;
  mov.u32 clusters, %nclusterid.x;
  mov.b32 wave, 0;
  mov.b32 problem, 0;
  mov.b32 stage, 0;
  mov.b32 parity, 1;
  mov.b32 previous, 0;

next_wave:
  TILE_SLOT(tile, ready, wave)
  mad.lo.u32 number, wave, clusters, cluster;
  not.b32 cluster, cluster;
  add.u32 cluster, cluster, clusters;
  mov.b32 steps, 0;
  setp.ge.u32 is, number, tile_count;
  @is bra.uni publish;
  FIND_PROBLEM
  PLACE_TILE
publish:
  @leader st.shared.u32 [tile + TILE_STEPS], steps;
  bar.warp.sync 0xFFFFFFFF;
  @leader mbarrier.arrive.shared::cta.b64 _, [ready + SHARED_TILE_READY];
  setp.eq.u32 is, wave, 0;
  @is bra.uni streamed;
  STREAM_TOKENS(previous)
streamed:
  mov.b32 previous, tile;
  add.u32 wave, wave, 1;
  setp.ne.u32 is, steps, 0;
  @is bra.uni next_wave;
  }')
m4_divert(0)m4_dnl
