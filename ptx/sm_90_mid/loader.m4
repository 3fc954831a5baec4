m4_divert(-1)
// The warp that fills the rings, each as far ahead as it has room.

// POINT_AT_MAP(address, field)
m4_define(`POINT_AT_MAP', `
  mov.u64 $1, arguments;
  cvta.param.u64 $1, $1;
  add.u64 $1, $1, $2;')

m4_define(`MAP_BYTES', 128)
DEF(`SIDE_CODE_BYTES', GROUP_CODE_BYTES / 2)

// The five maps lie together.
m4_define(`PREFETCH_MAPS', `{
  .reg .b64 map;
  POINT_AT_MAP(map, MID_CODES)
  mad.wide.u32 map, warp, MAP_BYTES, map;
  setp.lt.and.u32 is, warp, 5, leader;
  @is prefetch.tensormap [map];
  }')

// Where the codes of `stage' start, and its scales within their box. A round's first stage always opens a box, and so
// does every stage of a team, which waits for no other's.
m4_define(`FIND_STAGE', `
  .reg .pred opens_box;
  .reg .b32 code_byte, scale_byte, within_box;
  add.u32 code_byte, first_stage, stage;
  mul.lo.u32 scale_byte, code_byte, EVAL(STAGE_COLUMNS >> BLOCK_SHIFT);
  mul.lo.u32 code_byte, code_byte, EVAL(STAGE_COLUMNS / 2);
  sub.u32 within_box, scale_row_bytes, 1;
  and.b32 within_box, within_box, scale_byte;
  sub.u32 scale_byte, scale_byte, within_box;
  setp.eq.u32 opens_box, within_box, 0;
  setp.eq.or.u32 opens_box, stage, 0, opens_box;
  setp.ne.or.u32 opens_box, team_shift, 0, opens_box;')

// EACH_SIDE(`what to do with side S of the group at `position'')
m4_define(`EACH_SIDE', `{
  .reg .b32 position, end;
  mov.b32 position, first_position;
  mad.lo.u32 end, round_groups, GROUP_POSITIONS, position;
next_group:
  .pragma "nounroll";
  FOR(`S', 2, `$1')
  add.u32 position, position, GROUP_POSITIONS;
  setp.lt.u32 is, position, end;
  @is bra.uni next_group;
  }')

m4_define(`PREFETCH_BOX', `@elected cp.async.bulk.prefetch.tensor.2d.L2.global')
m4_define(`LOAD_BOX', `@elected cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes')

// The first stages, which memory can deliver to L2 while the preceding kernel ends.
m4_define(`PREFETCH_WEIGHTS', `{
  .reg .b32 stage, count;
  mov.b32 stage, 0;
  ARGUMENT(count, MID_PREFETCHED_STAGES)
next_stage:
  .pragma "nounroll";
  setp.ge.u32 is, stage, count;
  @is bra.uni prefetched;
  FIND_STAGE
  EACH_SIDE(`
  PREFETCH_BOX.L2::cache_hint [REG(code_map, S), {code_byte, position}], code_policy;')
  add.u32 stage, stage, 1;
  @!opens_box bra.uni next_stage;
  EACH_SIDE(`
  PREFETCH_BOX [REG(scale_map, S), {scale_byte, position}];')
  bra.uni next_stage;
prefetched:
  }')

m4_define(`LOAD_WEIGHTS', `{
  .reg .b32 barriers, to, bytes;
  FIND_STAGE
  BARRIERS_OF(barriers, weighted)
  mov.b32 bytes, GROUP_CODE_BYTES;
  @!opens_box bra.uni placed;
  mad.lo.u32 bytes, scale_row_bytes, EVAL(2 * GROUP_POSITIONS), bytes;
  ADVANCE(scales_at, MID_SCALE_RING)
placed:
  mul.lo.u32 bytes, bytes, round_groups;
  add.u32 to, scales_at, within_box;
  @elected st.shared.b32 [barriers + SHARED_SCALE_PLACES], to;
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barriers + SHARED_FULL], bytes;
  add.u32 to, base, codes_at;
  EACH_SIDE(`
  LOAD_BOX.L2::cache_hint [to], [REG(code_map, S), {code_byte, position}], [barriers + SHARED_FULL], code_policy;
  add.u32 to, to, SIDE_CODE_BYTES;')
  @!opens_box bra.uni asked;
  add.u32 to, base, scales_at;
  EACH_SIDE(`
  LOAD_BOX [to], [REG(scale_map, S), {scale_byte, position}], [barriers + SHARED_FULL];
  mad.lo.u32 to, scale_row_bytes, GROUP_POSITIONS, to;')
asked:
  ADVANCE(codes_at, MID_CODE_RING)
  add.u32 weighted, weighted, EVAL(2 * SLICE_STEP);
  COUNT_ROUND(stage, stages)
  @!is bra.uni loaded;
  mad.lo.u32 first_position, round_groups, GROUP_POSITIONS, first_position;
  add.u32 round, round, 1;
  ROUND_GROUPS(round_groups, round)
loaded:
  }')

m4_define(`LOAD_TOKENS', `{
  .reg .b32 barriers, to, bytes, column, count;
  BARRIERS_OF(barriers, tokened)
  ARGUMENT(bytes, MID_TOKEN_RING + RING_STEP)
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barriers + SHARED_LANDED], bytes;
  add.u32 to, base, tokens_at;
  mad.lo.u32 column, first_stage, 2, slice;
  mul.lo.u32 column, column, SLICE_COLUMNS;
  FOR(`PANEL', 2, `
  LOAD_BOX [to], [token_map, {column, first_token}], [barriers + SHARED_LANDED];
  mad.lo.u32 to, tokens, EVAL(2 * PANEL_COLUMNS), to;
  add.u32 column, column, PANEL_COLUMNS;')
  ADVANCE(tokens_at, MID_TOKEN_RING)
  add.u32 tokened, tokened, SLICE_STEP;
  shl.b32 count, stages, 1;
  COUNT_ROUND(slice, count)
  }')

// It goes by the slices that are freed, from a ring of weights before the first: those waits are for the lap that passes
// at once. Tokens keep pace with the weights until their ring is full. This loop bounds a block with one group.
m4_define(`LOADER', `{
  .reg .pred elected;
  .reg .b32 slices, freed, tokened, first_tokened, weighted, round, round_groups, stage, slice, at;
  .reg .b32 tokens_at, codes_at, scales_at, scale_row_bytes;
  .reg .b64 code_map<2>, scale_map<2>, token_map, code_policy;
  elect.sync _|elected, ALL_LANES;
  FOR(`S', 2, `
  POINT_AT_MAP(REG(code_map, S), MID_CODES + S * MAP_BYTES)
  POINT_AT_MAP(REG(scale_map, S), MID_SCALES + S * MAP_BYTES)')
  POINT_AT_MAP(token_map, MID_TOKEN_MAP)
  IS_SET(is, MID_EVICTS_CODES)
  createpolicy.fractional.L2::evict_normal.b64 code_policy;
  @is createpolicy.fractional.L2::evict_first.b64 code_policy;
  ARGUMENT(scale_row_bytes, MID_SCALE_ROW_BYTES)
  mov.b32 round_groups, groups;
  PREFETCH_WEIGHTS
  COUNT_SLICES(slices)
  ENTER(tokens_at, MID_TOKEN_RING)
  ENTER(codes_at, MID_CODE_RING)
  ENTER(scales_at, MID_SCALE_RING)
  ARGUMENT(freed, MID_WEIGHTS_AHEAD)
  mul.lo.s32 freed, freed, -SLICE_STEP;
  ARGUMENT(first_tokened, MID_TOKENS_AHEAD)
  mul.lo.u32 first_tokened, first_tokened, SLICE_STEP;
  mov.b32 tokened, 0;
  mov.b32 weighted, 0;
  mov.b32 round, 0;
  mov.b32 stage, 0;
  mov.b32 slice, 0;
  bar.sync 0;
  AWAIT_PREDECESSOR
next:
  .pragma "nounroll";
  FOR(`SLICE', 2, `{
  BARRIERS_OF(at, freed)
  AWAIT(at + SHARED_EMPTY, freed)
  setp.lt.s32 is, freed, 0;
  add.u32 freed, freed, SLICE_STEP;
  setp.eq.and.u32 is, tokened, first_tokened, is;
  @is bra.uni tokens_asked;
  LOAD_TOKENS
tokens_asked:
  setp.eq.u32 is, tokened, slices;
  @is ret;
  IF(SLICE, `', `setp.eq.u32 is, weighted, slices;
  @is bra.uni weights_asked;
  LOAD_WEIGHTS
weights_asked:')
  }')
  bra.uni next;
  }')
m4_divert(0)m4_dnl
