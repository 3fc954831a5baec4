m4_divert(-1)
// A block's stores leave it at some 30 bytes a cycle, and the tensor cores would idle for as long. So what a block writes
// between two tiles goes through the ring of tokens: the token warp passes some stages on empty, the consumers fill
// them and go on, and the porter warp copies them out and frees them. That serves an assistant's sums (assist.m4), and
// the results of each full tile but the last, where the problem has a map of c.
//
// Results lie as the map takes them: a box of 64 columns for each warpgroup, as large as a step of tokens, with 128-byte
// swizzle. Only plain ones go this way; a gate takes as long as its stores.

m4_define(`RESULT_STAGES', `EVAL(2 / BATCH)')

// MEET_PORTER(warpgroup, whether the stages hold anything to copy): the porter learns that.
m4_define(`MEET_PORTER', `{
  .reg .b32 meeting;
  mul.lo.u32 meeting, $1, PORTER_BARRIER_STRIDE;
  bar.red.and.pred is, meeting, 128 + 32, $2;
  }')

// Declares and sets `defers'.
m4_define(`FIND_DEFERRAL', `
  .reg .pred defers;
  .reg .b32 deferred_tokens, deferring_from, next_number;
  ld.param.u16 deferred_tokens, [problem + PROBLEM_DEFERRED_TOKENS];
  ARGUMENT(deferring_from, PRODUCT_DEFERRING_FROM)
  setp.eq.u32 defers, tokens, deferred_tokens;
  setp.ge.and.u32 defers, dealt_from, deferring_from, defers;
  add.u32 next_number, dealt_from, dealt;
  setp.lt.and.u32 defers, next_number, tile_count, defers;
  IF(SHARES_K, `setp.eq.and.u32 defers, givers, 0, defers;')')

// The token warp's part, after a tile's steps.
m4_define(`STAGE_RESULTS', `{
  FIND_DEFERRAL
  @!defers bra.uni staged;
  FOR(`I', RESULT_STAGES, `
  CLAIM_STAGE(0)
  NEXT_STAGE(stage, parity, token_stages)')
staged:
  }')

// DEFER_RESULTS(label to go on at): the consumers' part. A thread has the word of its two columns in the rows of its even
// and odd tokens. Where the multipliers need care, the boxes stay empty and the tile is stored as any other.
m4_define(`DEFER_RESULTS', `{
  .reg .pred fills, within;
  .reg .b32 barrier, box, token, chunk, word, at<2>;
  mad.lo.u32 box, token_stage, BATCH, IF(BATCH == 2, group, 0);
  FOR(`I', RESULT_STAGES, `
  IF(I, `setp.ne.u32 is, group, 0;
  @is mov.b32 box, token_stage;')
  mad.lo.u32 barrier, token_stage, 8, base;
  WAIT(barrier + SHARED_TOKENS_FULL, token_parity)
  NEXT_STAGE(token_stage, token_parity, token_stages)')
  setp.num.f32 fills, finish_multiplier0, finish_multiplier1;
  @!fills bra.uni filled;
  mad.lo.u32 box, box, token_step_bytes, base;
  and.b32 word, thread, 12;
  add.u32 box, box, word;
  bfe.u32 chunk, thread, 4, 3;
  and.b32 token, thread, 3;
  shl.b32 token, token, 1;
  FOR(`E', 2, `
  xor.b32 word, chunk, token;
  mad.lo.u32 word, token, 8, word;
  mad.lo.u32 REG(at, E), word, 16, box;
  add.u32 token, token, 1;')
  FOR(`J', MOST_TOKENS / 8, `
  setp.ge.u32 within, width_index, J;
  IF(J && J % 4 == 0, `@!within bra.uni filled;')
  FOR(`E', 2, `FOR(`S', 2, `
  fma.rn.f32 REG(taken, S), REG(sum, 4 * J + 2 * S + E), REG(finish_multiplier, S), REG(finish_bias, S);')
  cvt.rn.HALF2.f32 word, taken1, taken0;
  @within st.shared.b32 [REG(at, E) + EVAL(TOKENS_AT + 8 * J * STEP_BYTES)], word;')')
filled:
  fence.proxy.async.shared::cta;
  MEET_PORTER(group, fills)
  @fills bra.uni $1;
  }')

// SHIP(stages, `how to copy one, under `ships'')
m4_define(`SHIP', `
  AWAIT_PREDECESSOR
  FOR(`I', GROUPS, `MEET_PORTER(I, 1)')
  and.pred ships, is, leader;
  FOR(`I', $1, `
  mad.lo.u32 REG(barrier, I), stage, 8, base;
  mul.lo.u32 from, stage, token_step_bytes;
  mad.lo.u32 from, from, BATCH, base;
  $2
  cp.async.bulk.commit_group;
  NEXT_STAGE(stage, parity, token_stages)')
  FOR(`I', $1, `
  cp.async.bulk.wait_group.read EVAL($1 - 1 - I);
  bar.warp.sync ALL_LANES;
  FREE_TOKENS(REG(barrier, I), frees)')')

m4_define(`SHIP_BOXES', `FOR(`B', BATCH, `
  @ships cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [map, {first_n, first_row, stack}], [from + TOKENS_AT];
  add.u32 first_n, first_n, GROUP_ROWS;
  add.u32 from, from, token_step_bytes;')')

// It follows the ring, and frees a stage for all the consumer warps, a lane standing in for each.
m4_define(`PORTER_WARP', `{
  .reg .pred ships;
  .reg .b32 stage, parity, from, barrier<SUM_STAGES>;
  .reg .b64 map;
  HAS_BITS(is, .param, arguments + PRODUCT_DEFERRING_FROM, -1)
  IF(SHARES_K, `or.pred is, is, is_short;')
  @!is ret;
  mov.b32 stage, 0;
  mov.b32 parity, 0;
  FIND_TOKEN_WARPS(4 * GROUPS)
next_tile:
  NEXT_TILE(finished)
  add.u32 steps, steps, BATCH - 1;
  DIVIDE(steps, steps, BATCH)
  add.u32 stage, stage, steps;
  rem.u32 stage, stage, token_stages;
  IF(SHARES_K, `SHIP_SUMS')
  FIND_DEFERRAL
  @!defers bra.uni next_tile;
  ld.param.u16 from, [problem + PROBLEM_RESULT_MAP];
  mov.u64 map, arguments;
  mad.wide.u32 map, from, 1, map;
  cvta.param.u64 map, map;
  @leader prefetch.tensormap [map];
  SHIP(RESULT_STAGES, `SHIP_BOXES')
  bra.uni next_tile;
finished:
  cp.async.bulk.wait_group 0;
  }')
m4_divert(0)m4_dnl
