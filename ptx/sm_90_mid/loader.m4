m4_divert(-1)
// The warp that fills the rings, each as far ahead as it has room.

// POINT_AT_MAP(address, field)
m4_define(`POINT_AT_MAP', `
  mov.u64 $1, arguments;
  cvta.param.u64 $1, $1;
  add.u64 $1, $1, $2;')

m4_define(`MAP_BYTES', 128)
DEF(`SIDE_CODE_BYTES', GROUP_CODE_BYTES / 2)

// The five maps lie together, in the order of their use.
m4_define(`PREFETCH_MAPS', `{
  .reg .b64 map;
  setp.ne.u32 is, warp, EVAL(WARPS - 2);
  @is bra.uni maps_asked;
  POINT_AT_MAP(map, MID_TOKEN_MAP)
  FOR(`MAP', 5, `
  prefetch.tensormap [map + EVAL(MAP * MAP_BYTES)];')
maps_asked:
  }')

// Where the codes of `stage' start, and its scales within their box. A round's first stage always opens a box, and so
// does every stage of a team, which waits for no other's. Gathered scales need no copy.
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
  setp.ne.or.u32 opens_box, team_shift, 0, opens_box;
  and.pred opens_box, opens_box, !gathers;
  @gathers shl.b32 within_box, stage, STAGE_SCALE_SHIFT;')

// EACH_GROUP(`what to do with the group at `position'')
m4_define(`EACH_GROUP', `{
  .reg .b32 position, end;
  mov.b32 position, first_position;
  mad.lo.u32 end, round_groups, GROUP_POSITIONS, position;
next_group:
  .pragma "nounroll";
  $1
  add.u32 position, position, GROUP_POSITIONS;
  setp.lt.u32 is, position, end;
  @is bra.uni next_group;
  }')

m4_define(`LOAD_BOX', `@elected cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes')

m4_define(`OPEN_MAPS', `
  .reg .pred elected, gathers;
  .reg .b32 round_groups, scale_row_bytes;
  .reg .b64 code_map<2>, scale_map<2>, token_map, code_policy, policy<2>;
  elect.sync _|elected, ALL_LANES;
  FOR(`S', 2, `
  POINT_AT_MAP(REG(code_map, S), MID_CODES + S * MAP_BYTES)
  POINT_AT_MAP(REG(scale_map, S), MID_SCALES + S * MAP_BYTES)')
  POINT_AT_MAP(token_map, MID_TOKEN_MAP)
  IS_SET(gathers, MID_GATHERS_SCALES)
  IS_SET(is, MID_EVICTS_CODES)
  createpolicy.fractional.L2::evict_normal.b64 policy0;
  createpolicy.fractional.L2::evict_first.b64 policy1;
  selp.b64 code_policy, policy1, policy0, is;
  ARGUMENT(scale_row_bytes, MID_SCALE_ROW_BYTES)
  mov.b32 round_groups, groups;')

m4_define(`PASS_STAGE', `
  ADVANCE(codes_at, MID_CODE_RING)
  add.u32 weighted, weighted, EVAL(2 * SLICE_STEP);
  COUNT_ROUND(stage, stages)
  @!is bra.uni loaded;
  mad.lo.u32 first_position, round_groups, GROUP_POSITIONS, first_position;
  add.u32 round, round, 1;
  ROUND_GROUPS(round_groups, round)
loaded:')

// PLACE_STAGE(its barriers): sets `bytes' to those of a group.
m4_define(`PLACE_STAGE', `
  FIND_STAGE
  mov.b32 bytes, GROUP_CODE_BYTES;
  @!opens_box bra.uni placed;
  mad.lo.u32 bytes, scale_row_bytes, EVAL(2 * GROUP_POSITIONS), bytes;
  ADVANCE(scales_at, MID_SCALE_RING)
placed:
  add.u32 to, scales_at, within_box;
  @elected st.shared.b32 [$1 + SHARED_SCALE_PLACES], to;')

// LOAD_CODES(barrier) and LOAD_SCALES(barrier): of the group at `position', from `to' on.
m4_define(`LOAD_CODES', `FOR(`S', 2, `
  LOAD_BOX.L2::cache_hint [to], [REG(code_map, S), {code_byte, position}], [$1], code_policy;
  add.u32 to, to, SIDE_CODE_BYTES;')')

m4_define(`LOAD_SCALES', `FOR(`S', 2, `
  LOAD_BOX [to], [REG(scale_map, S), {scale_byte, position}], [$1];
  mad.lo.u32 to, scale_row_bytes, GROUP_POSITIONS, to;')')

m4_define(`LOAD_WEIGHTS', `{
  .reg .b32 barriers, to, bytes;
  BARRIERS_OF(barriers, weighted)
  PLACE_STAGE(barriers)
  mul.lo.u32 bytes, bytes, round_groups;
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barriers + SHARED_FULL], bytes;
  add.u32 to, base, codes_at;
  EACH_GROUP(`LOAD_CODES(barriers + SHARED_FULL)')
  @!opens_box bra.uni asked;
  add.u32 to, base, scales_at;
  EACH_GROUP(`LOAD_SCALES(barriers + SHARED_FULL)')
asked:
  PASS_STAGE
  }')

// Each group has a barrier of its own for the first stage, and starts as soon as it can. The last goes first, as
// schedulers prefer its warps. The others wait for the first tokens, since all blocks are crowding L2 now.
m4_define(`LOAD_FIRST_WEIGHTS', `{
  .reg .b32 barrier, to, bytes, own, position;
  PLACE_STAGE(base)
  @elected mbarrier.arrive.shared::cta.b64 _, [base + SHARED_FULL];
  ARGUMENT(own, MID_GROUPS)
next_group:
  .pragma "nounroll";
  sub.u32 own, own, 1;
  mad.lo.u32 barrier, own, 8, base;
  mad.lo.u32 position, own, GROUP_POSITIONS, first_position;
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_FIRSTS], bytes;
  add.u32 to, base, codes_at;
  mad.lo.u32 to, own, GROUP_CODE_BYTES, to;
  LOAD_CODES(barrier + SHARED_FIRSTS)
  @!opens_box bra.uni asked;
  mul.lo.u32 to, own, EVAL(2 * GROUP_POSITIONS);
  mad.lo.u32 to, to, scale_row_bytes, scales_at;
  add.u32 to, to, base;
  LOAD_SCALES(barrier + SHARED_FIRSTS)
asked:
  setp.eq.u32 is, own, 0;
  @is bra.uni all_asked;
  WAIT(base + SHARED_LANDED, 0)
  bra.uni next_group;
all_asked:
  PASS_STAGE
  }')

// LOAD_TOKENS(optionally `what to do just before')
m4_define(`LOAD_TOKENS', `{
  .reg .b32 barriers, to, bytes, column, count;
  BARRIERS_OF(barriers, tokened)
  ARGUMENT(bytes, MID_TOKEN_RING + RING_STEP)
  add.u32 to, base, tokens_at;
  mad.lo.u32 column, first_stage, 2, slice;
  mul.lo.u32 column, column, SLICE_COLUMNS;
  $1
  @elected mbarrier.arrive.expect_tx.shared::cta.b64 _, [barriers + SHARED_LANDED], bytes;
  FOR(`PANEL', 2, `
  LOAD_BOX [to], [token_map, {column, first_token}], [barriers + SHARED_LANDED];
  mad.lo.u32 to, tokens, EVAL(2 * PANEL_COLUMNS), to;
  add.u32 column, column, PANEL_COLUMNS;')
  ADVANCE(tokens_at, MID_TOKEN_RING)
  add.u32 tokened, tokened, SLICE_STEP;
  shl.b32 count, stages, 1;
  COUNT_ROUND(slice, count)
  }')

// The barrier's number is 0. It is made of the first copies' operands, or ptxas would work them out after the waits.
m4_define(`AWAIT_START', `
  lop3.b32 at, column, first_token, to, 0xFE;  // a | b | c
  lop3.b32 at, at, first_position, bytes, 0xFE;
  @gathers or.b32 at, at, scale_row_bytes;
  shr.u32 at, at, 31;
  bar.sync at;
  AWAIT_PREDECESSOR')

// It goes by the slices that are freed, from a ring of weights before the first: those waits are for the lap that passes
// at once. Tokens keep pace with the weights until their ring is full. This loop bounds a block with one group. Memory
// answers in no order, so the first stage has to come before many more are asked for.
m4_define(`LOADER', `{
  .reg .b32 slices, freed, tokened, first_tokened, weighted, round, stage, slice, at, tokens_at, codes_at, scales_at;
  OPEN_MAPS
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
  LOAD_TOKENS(`AWAIT_START')
  LOAD_TOKENS
  LOAD_FIRST_WEIGHTS
  MEET(MID_MEETS_FIRST, arrive.relaxed)
  setp.eq.u32 is, weighted, slices;
  @is bra.uni helped;
  add.u32 freed, freed, EVAL(2 * SLICE_STEP);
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
  @is bra.uni helped;
  IF(SLICE, `', `setp.eq.u32 is, weighted, slices;
  @is bra.uni weights_asked;
  ARGUMENT(at, MID_EAGER_SLICES)
  mul.lo.u32 at, at, SLICE_STEP;
  setp.ne.u32 is, weighted, at;
  @is bra.uni unhindered;
  WAIT(base + SHARED_FIRSTS, 0)
unhindered:
  LOAD_WEIGHTS
weights_asked:')
  }')
  bra.uni next;
  }')
m4_divert(0)m4_dnl
