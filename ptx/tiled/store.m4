m4_divert(-1)
// From the accumulators to c. The sums cross shared memory, in place of the stages and scales, so that one short
// loop serves every type and alignment, gate and up rows meet in one thread, and a warp stores whole lines.

// SUMS(row tile, token tile): an mma's four accumulators.
m4_define(`SUM_INDEX', `EVAL(4 * (($1) * TOKEN_TILES + ($2)))')
m4_define(`SUMS', `REGS(sum, SUM_INDEX($1, $2), 4)')

// A thread finishes four columns of one token at a time.
m4_define(`OWN_COLUMNS', `
  mov.b32 $1, column;
  mov.b32 $2, columns_left;')

m4_define(`OWN_TOKEN', `
  add.u32 $1, first_token, token;
  mov.b32 $2, token;
  mov.b32 $3, tokens;')

// STASH_SUMS: the sums of the tokens that belong to this pass, as rows of float32, one slice after another.
m4_define(`STASH_SUMS', `{
  DEF(`STASHED_TILES', MIN(TOKEN_TILES, PASS_TOKENS / 8))
  ASSERT(TOKEN_TILES % STASHED_TILES == 0 && PASS_TOKENS / 8 % STASHED_TILES == 0, `no run of token tiles straddles two passes')
  .reg .b32 token, to;
  .reg .pred elsewhere;
  sub.u32 token, warp_token, pass_token;
  mad.lo.u32 to, in_quad, 2, token;
  mad.lo.u32 to, slice, PASS_TOKENS, to;
  mad.lo.u32 to, to, STASH_PITCH, stash;
  mad.lo.u32 to, warp_row, 4, to;
  mad.lo.u32 to, quad, 4, to;
  FOR(`TOKEN_TILE', TOKEN_TILES, `
  IF(PASSES > 1 && TOKEN_TILE % STASHED_TILES == 0, `
  setp.ge.u32 elsewhere, token, PASS_TOKENS;
  add.u32 token, token, EVAL(8 * STASHED_TILES);
  @elsewhere bra.uni REG(stashed, TOKEN_TILE / STASHED_TILES);')
  FOR(`ROW_TILE', ROW_TILES, `FOR(`PART', 4, `
  st.shared.f32 [to + EVAL((8 * TOKEN_TILE + PART % 2) * STASH_PITCH + 64 * ROW_TILE + PART / 2 * 32)],
      REG(sum, SUM_INDEX(ROW_TILE, TOKEN_TILE) + PART);')')
IF((TOKEN_TILE + 1) % STASHED_TILES == 0, `REG(stashed, TOKEN_TILE / STASHED_TILES):')')
  }')

// READ_SUMS(values, first, address): four stashed sums of each slice.
m4_define(`READ_SUMS', `
  ld.shared.v4.f32 REGS($1, $2, 4), [$3];
  FOR(`OTHER', SLICES - 1, `ADD_PART($1, $2, 4, .shared, $3 + EVAL((OTHER + 1) * PASS_TOKENS * STASH_PITCH), 0)')')

// OPEN_STORES: declares what FINISH_QUAD needs, for a thread whose four columns are number `in_tile' of the tile.
m4_define(`OPEN_STORES', `
  .reg .b32 column, columns_left, tokens;
  .reg .b64 c_at, to;
  .reg .f32 value<8>;
  .reg .pred plain, two_sides, whole_quad, c_is_f16, c_is_f32;
  mad.lo.u32 column, in_tile, 4, first_column;
  ld.shared.u32 columns_left, [problem + PROBLEM_N];
  sub.s32 columns_left, columns_left, column;
  sub.u32 tokens, end_token, first_token;
  OPEN_FINISH(.shared, problem + PROBLEM_FINISH, entry, 1, 0, 4, TWO_SIDES, `OWN_COLUMNS', `OWN_TOKEN')
  LOAD_FACTORS(`', 0)
  FINISH_KIND(plain, two_sides, c_is_f16, c_is_f32)
  HAS_BITS(whole_quad, .shared, problem + PROBLEM_C_QUADS, -1)
  setp.ge.and.s32 whole_quad, columns_left, 4, whole_quad;
  POINT_AT_REAL(c_at, FINISH_C, first_token, column)')

// FINISH_QUAD: from the sums of `token' in value0..7 to c.
m4_define(`FINISH_QUAD', `{
  @plain bra.uni plainly;
  FINISH_FULLY(value, finished, finished)
plainly:
  SCALE(value)
finished:
  mov.b64 to, c_at;
  ADD_STRIDES(to, token, .shared, problem + PROBLEM_FINISH + FINISH_C + REALS_STRIDE)
  STORE_QUAD(to, value, 0, 1, columns_left, whole_quad, c_is_f16, c_is_f32)
  }')

// STORE_TILE: a thread keeps four columns and walks down the tokens.
m4_define(`STORE_TILE', `{
  ASSERT(THREADS % (ROWS / 4) == 0, `the threads cover whole rows')
  DEF(`STASH_PITCH', 4 * (ROWS + 4))
  DEF(`STASH_ROOM', STAGES_AT + LEAST_STAGES * STAGE_BYTES - RING_AT)
  DEF(`PASSES', 1 << LOG2(2 * CEIL_DIV(SLICES * TOKENS * STASH_PITCH, STASH_ROOM) - 1))
  DEF(`PASS_TOKENS', TOKENS / PASSES)
  .reg .b32 own_token, token_step, in_tile, pass_token, pass_end, token, from, stash;
  .reg .pred in_parts, more;
  selp.b32 token_step, 1, 0, gated;
  shl.b32 own_token, thread, token_step;
  DIVIDE(own_token, own_token, ROWS / 4)
  selp.b32 in_tile, EVAL(-ROWS / 8), EVAL(-ROWS / 4), gated;
  mad.lo.s32 in_tile, own_token, in_tile, thread;
  selp.b32 token_step, EVAL(THREADS / (ROWS / 8)), EVAL(THREADS / (ROWS / 4)), gated;
  HAS_BITS(in_parts, .param, arguments + TILE_ARGS_PARTS + PARTS_COUNT, -1)
  IF(SM >= 90, `@in_parts RELEASE_SUCCESSOR')
  setp.ge.s32 in_parts, part, 0;
  OPEN_STORES

  add.u32 stash, base, RING_AT;
  mov.b32 pass_token, 0;
next_pass:
  .pragma "nounroll";
  bar.sync 0;
  STASH_SUMS
  bar.sync 0;
  add.u32 pass_end, pass_token, PASS_TOKENS;
  min.u32 pass_end, pass_end, tokens;
  add.u32 token, pass_token, own_token;
  mad.lo.u32 from, own_token, STASH_PITCH, stash;
  mad.lo.u32 from, in_tile, 16, from;
  setp.lt.u32 more, token, pass_end;
  @!more bra pass_done;
next_token:
  .pragma "nounroll";
  READ_SUMS(value, 0, from)
  CLEAR(value, 4, 4)
  @!gated bra.uni summed;
  READ_SUMS(value, 4, from + EVAL(ROWS / 2 * 4))
summed:
  @!in_parts bra.uni whole;
  LEAVE_PART
  bra.uni stored;
whole:
  FINISH_QUAD
stored:
  add.u32 token, token, token_step;
  mad.lo.u32 from, token_step, STASH_PITCH, from;
  setp.lt.u32 more, token, pass_end;
  @more bra next_token;
pass_done:
  IF(PASSES > 1, `
  mov.b32 pass_token, pass_end;
  setp.lt.u32 more, pass_token, tokens;
  @more bra.uni next_pass;')
  }')
m4_divert(0)m4_dnl
