m4_divert(-1)
// Which tiles a block has. Every warp works this out for itself, so that none waits for another at the start.
// Tiles come longest first and are dealt out to and fro, which evens the load. The blocks that will have a tile fewer
// than the others can be given the longest to themselves.

// With MoE the count is the first kernel's to give, and a block may turn out to have no tile.
m4_define(`START_TILES', `
  .reg .pred is_short;
  .reg .b32 all_clusters, routed_row_tiles, tile_count, wave, dealt, dealt_from, clusters;
  .reg .b32 stack, first_n, first_row, tokens, keep_begin, keep_end, first_step, steps;
  .reg .b64 problem;
  mov.b32 wave, 0;
  mov.u32 dealt, %ctaid.y;
  mov.u64 problem, arguments;
  add.u64 problem, problem, PRODUCT_PROBLEMS;
  ld.param.u32 tile_count, [arguments + PRODUCT_TILE_COUNT];
  ld.param.u32 clusters, [arguments + PRODUCT_SHORT_BLOCKS];
  ld.param.u32 dealt_from, [arguments + PRODUCT_SHORT_TILES];
  setp.lt.u32 is_short, dealt, clusters;
  mov.u32 all_clusters, %nctaid.y;
  @is_short mov.b32 tile_count, dealt_from;
  @is_short mov.b32 dealt_from, 0;
  @!is_short sub.u32 dealt, dealt, clusters;
  @!is_short sub.u32 clusters, all_clusters, clusters;
  IF(SHARES_K, `START_ASSISTANTS')
  @!routed bra.uni counted;
  AWAIT_PREDECESSOR
  ld.global.u32 tile_count, [segments];
  UNIFORM(tile_count)
  ld.param.u32 routed_row_tiles, [problem + PROBLEM_ROW_TILES];
  mul.lo.u32 tile_count, tile_count, routed_row_tiles;
  setp.lt.u32 is, dealt, tile_count;
  @is bra.uni counted;
  ret;
counted:')

// NEXT_TILE(label to go to after the last) sets:
//   problem                the tile's fp4_sm90_problem
//   stack                  its batch entry or expert
//   first_n                its first column of c
//   first_row, tokens      its rows of x; multiples of 8
//   keep_begin, keep_end   the rows of c to write
//   first_step, steps      this block's share of K
//   givers                 how many assistants give it their sums, or -1 if it gives its own (assist.m4)
m4_define(`NEXT_TILE', `{
  .reg .b32 number, tile_begin, tile_end, row_tiles, token_tiles, tile_tokens, rank_steps, m, k, share, shared_steps;
  .reg .b32 count, token_tile, row_tile, per_stack, per_band, per_last_band, band_tiles, per_band_tiles;
  .reg .b64 segment;
  add.u32 number, dealt_from, dealt;
  mov.b32 first_step, 0;
  mov.b32 share, rank;
  IF(SHARES_K, `mov.b32 shared_steps, 0;
  SHARE_STEPS(numbered)')
  add.u32 dealt_from, dealt_from, clusters;
  setp.ge.u32 is, number, tile_count;
  @is bra.uni $1;
  not.b32 dealt, dealt;
  add.u32 dealt, dealt, clusters;
numbered:
  add.u32 wave, wave, 1;
try_problem:
  ld.param.v4.u32 {tile_begin, tile_end, row_tiles, token_tiles}, [problem + PROBLEM_TILE_BEGIN];
  setp.ge.u32 is, number, tile_end;
  @is add.u64 problem, problem, PROBLEM_BYTES;
  @is bra.uni try_problem;
  ld.param.v2.u32 {tile_tokens, rank_steps}, [problem + PROBLEM_TILE_TOKENS];
  ld.param.u32 m, [problem + PROBLEM_M];
  ld.param.u32 k, [problem + PROBLEM_K];
  sub.u32 number, number, tile_begin;
  // No branches: this runs once in most calls, and a jump to code not yet fetched costs hundreds of cycles.
  ld.param.v2.u32 {per_stack, per_band}, [problem + PROBLEM_PER_STACK];
  ld.param.u32 per_last_band, [problem + PROBLEM_PER_LAST_BAND];
  ld.param.u32 band_tiles, [problem + PROBLEM_BAND_TILES];
  ld.param.u32 per_band_tiles, [problem + PROBLEM_PER_BAND_TILES];
  mul.lo.u32 count, row_tiles, token_tiles;
  TAKE_MULTIPLES(stack, number, count, per_stack)
  PLACE_IN_BANDS(token_tile, row_tile, number, token_tiles, row_tiles, band_tiles, per_band, per_last_band, per_band_tiles)
  mul.lo.u32 first_row, token_tile, tile_tokens;
  mov.b32 keep_begin, first_row;
  add.u32 keep_end, first_row, tile_tokens;
  min.u32 keep_end, keep_end, m;
  // With MoE there is one token tile to a stack, and the stack is a segment.
  mad.wide.u32 segment, stack, SEGMENT_BYTES, segments;
  @routed ld.global.v4.u32 {stack, first_row, keep_begin, keep_end}, [segment + SEGMENT_BYTES];
  ld.param.u32 count, [problem + PROBLEM_FIRST_ROW_TILE];
  add.u32 row_tile, row_tile, count;
  IF(PAIRS, `mad.lo.u32 row_tile, row_tile, pair, pair_rank;')
  mul.lo.u32 first_n, row_tile, columns_per_thread;
  mul.lo.u32 first_n, first_n, 32 * ROW_GROUPS;
  sub.u32 tokens, keep_end, first_row;
  add.u32 tokens, tokens, 7;
  and.b32 tokens, tokens, ~7;
  IF(SHARES_K, `setp.ne.u32 is, shared_steps, 0;
  @is mov.b32 rank_steps, shared_steps;')
  mad.lo.u32 first_step, share, rank_steps, first_step;
  add.u32 steps, k, STEP_COLUMNS - 1;
  shr.u32 steps, steps, 6;
  sub.u32 steps, steps, first_step;
  min.u32 steps, steps, rank_steps;
  }')

// A consumer thread has two weight rows, fragment rows g and g + 8: a row of b and of b2 where gated, else neighbouring
// rows of b, which it can store together. Its position is 32 * warpgroup + 8 * warp + g.
// SIDE_ROW(row, position, side)
m4_define(`SIDE_ROW', `
  mad.lo.u32 $1, $2, columns_per_thread, first_n;
  IF($3, `@!gated add.u32 $1, $1, 1;')')

m4_define(`SIDE_AT', `problem + EVAL(PROBLEM_SIDES + $1 * WEIGHTS_BYTES)')

m4_divert(0)m4_dnl
