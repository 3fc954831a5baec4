m4_divert(-1)
// Which tile of which problem a thread block computes. Every warp works it out for itself.
// Blocks are numbered by group, batch entry or expert, and then in bands.
DEF(`BAND_TILES', 16)

m4_define(`PARTS_FIELD', `ARGUMENT($1, TILE_ARGS_PARTS + PARTS_$2)')

// FIND_GROUP(address): the problem of the device table that holds block `tile`. Empty groups hold none.
m4_define(`FIND_GROUP', `{
  .reg .b32 count, index, end, before;
  .reg .b64 table, at;
  .reg .pred listed;
  ld.param.u64 table, [arguments + TILE_ARGS_GROUPS];
  ld.param.u32 count, [arguments + TILE_ARGS_COUNT];
  mov.b64 $1, table;
  FOR(`PART', CEIL_DIV(TILE_MOST_PROBLEMS, 32), `
  add.u32 index, lane, EVAL(32 * PART);
  setp.lt.u32 listed, index, count;
  mad.wide.u32 at, index, PROBLEM_BYTES, table;
  mov.b32 end, 0xffffffff;
  @listed ld.global.u32 end, [at + PROBLEM_END_TILE];
  LANES_UP_TO(before, end, tile)
  mad.wide.u32 $1, before, PROBLEM_BYTES, $1;')
  }')

// FETCH_PROBLEM: copies the block's problem to shared memory at `problem`.
m4_define(`FETCH_PROBLEM', `{
  ASSERT(PROBLEM_BYTES <= 16 * THREADS, `a thread copies 16 bytes of the problem')
  .reg .b64 from, first, second;
  .reg .b32 to;
  .reg .pred grouped, copies;
  setp.lt.u32 copies, thread, EVAL(PROBLEM_BYTES / 16);
  ld.param.u64 from, [arguments + TILE_ARGS_GROUPS];
  setp.ne.u64 grouped, from, 0;
  @grouped bra.uni from_table;
  mov.u64 from, arguments;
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

// FIND_SHARE(first, count): the block's values of K.
m4_define(`FIND_SHARE', `{
  .reg .b32 share;
  .reg .pred shares;
  PARTS_FIELD(share, K_SHARE)
  max.s32 $1, part, 0;
  mul.lo.u32 $1, $1, share;
  setp.ge.s32 shares, part, 0;
  ld.shared.u32 $2, [problem + PROBLEM_K];
  sub.u32 $2, $2, $1;
  @shares min.u32 $2, $2, share;
  }')

// FIND_ROWS(optionally a shared address): FIND_EXPERT, by every warp, or by the first for all through those 16 bytes.
m4_define(`FIND_ROWS', `{
  .reg .b32 experts;
  .reg .pred idle;
  m4_ifelse($1, `', `', `setp.ge.u32 idle, thread, 32;
  vote.sync.any.pred idle, idle, ALL_LANES;
  @idle bra.uni rows_found;
  setp.ne.u32 idle, thread, 0;
  @!idle st.shared.v4.u32 [$1], {0, 0, 0, 0};  // in case there is no such tile')
  ARGUMENT(experts, TILE_ARGS_COUNT)
  FIND_EXPERT(entry, first_token, end_token, slot, offsets, experts, m, TOKENS, m4_ifelse($1, `', `', rows_found))
  m4_ifelse($1, `', `', `@!idle st.shared.v4.u32 [$1], {entry, first_token, end_token, slot};
rows_found:
  bar.sync 0;
  ld.shared.v4.u32 {entry, first_token, end_token, slot}, [$1];
  setp.eq.u32 idle, end_token, 0;
  vote.sync.any.pred idle, idle, ALL_LANES;
  @idle ret;')
  }')

// FIND_TILE(as FIND_ROWS): leaves the problem in shared memory, and sets
//   entry                    the batch entry or expert
//   first_token, end_token   the tile's rows of c
//   first_column             the tile's first column of c; it has ROWS of them, or half as many where `gated`
//   part                     the block's part of K, or -1 for all of it
//   tiles_left               if it WALKS, the column tiles that it takes from there on
m4_define(`FIND_TILE', `{
  .reg .b32 tile, first_tile, slot, m, token_tiles, column_tiles, token_tile, columns, columns_before, part_tiles, tile_tokens;
  .reg .b64 offsets;
  .reg .pred routed, whole;
  mov.u32 tile, %ctaid.x;
  FETCH_PROBLEM
  ld.shared.u32 first_tile, [problem + PROBLEM_FIRST_TILE];
  sub.u32 tile, tile, first_tile;
  ld.shared.u32 m, [problem + PROBLEM_M];
  ld.shared.u32 column_tiles, [problem + PROBLEM_COLUMN_TILES];
  mov.b32 part, -1;
  mov.b32 columns_before, 0;
  PARTS_FIELD(first_tile, FIRST_BLOCK)
  setp.lt.u32 whole, tile, first_tile;
  @whole bra.uni part_found;
  sub.u32 tile, tile, first_tile;
  PARTS_FIELD(part_tiles, BLOCKS_EACH)
  TAKE_MULTIPLES(part, tile, part_tiles)
  PARTS_FIELD(column_tiles, COLUMN_TILES)
  PARTS_FIELD(columns_before, FIRST_COLUMN)
part_found:
  TAKE_MULTIPLES(slot, tile, column_tiles)
  WIDE_ARGUMENT(offsets, TILE_ARGS_OFFSETS)
  setp.ne.u64 routed, offsets, 0;
  @routed bra.uni by_expert;
  ld.shared.u32 token_tiles, [problem + PROBLEM_TOKEN_TILES];
  TAKE_MULTIPLES(entry, slot, token_tiles)
  mov.b32 first_token, 0;
  mov.b32 end_token, m;
  bra.uni in_bands;
by_expert:
  FIND_ROWS($1)
  sub.u32 token_tiles, end_token, first_token;
  DIVIDE_UP(token_tiles, token_tiles, TOKENS)
in_bands:
  mad.lo.u32 tile, slot, column_tiles, tile;
  PLACE_IN_BANDS(token_tile, first_column, tile, token_tiles, column_tiles, BAND_TILES)
  ld.shared.u32 tile_tokens, [problem + PROBLEM_TILE_TOKENS];
  mad.lo.u32 first_token, token_tile, tile_tokens, first_token;
  add.u32 tile_tokens, tile_tokens, first_token;
  min.u32 end_token, end_token, tile_tokens;
  selp.b32 columns, EVAL(ROWS / 2), ROWS, gated;
  IF(WALKS, `ARGUMENT(tiles_left, TILE_ARGS_WALK)
  mul.lo.u32 columns, columns, tiles_left;')
  mad.lo.u32 first_column, first_column, columns, columns_before;
  }')

// WALK_ON(label): goes there with the block's next column tile, if it has one.
m4_define(`WALK_ON', `{
  .reg .b32 columns;
  .reg .pred walks;
  selp.b32 columns, EVAL(ROWS / 2), ROWS, gated;
  add.u32 first_column, first_column, columns;
  sub.u32 tiles_left, tiles_left, 1;
  ld.shared.u32 columns, [problem + PROBLEM_N];
  setp.lt.u32 walks, first_column, columns;
  setp.ne.and.u32 walks, tiles_left, 0, walks;
  vote.sync.any.pred walks, walks, ALL_LANES;
  @walks bra.uni $1;
  }')
m4_divert(0)m4_dnl
