m4_divert(-1)
// Which expert and token tile a block serves. Tiles are numbered through the experts, an empty one having none, and
// block y takes tile y. Every warp finds it alone, in two rounds: among the lanes' runs of experts, then within a run.

// EXPERT_TILES(tiles, expert): also sets `start' and `end'. An expert past the last has no tiles.
m4_define(`EXPERT_TILES', `
  FOR(`SIDE', 2, `
  add.u32 index, $2, SIDE;
  min.u32 index, index, experts;
  mad.wide.u32 address, index, 4, offsets;
  ld.global.s32 index, [address];
  max.s32 index, index, 0;
  min.s32 IF(SIDE, end, start), index, m;')
  sub.s32 $1, end, start;
  max.s32 $1, $1, 0;
  add.u32 $1, $1, TOKENS - 1;
  // Without its low three bits, the count is small enough for a reciprocal to divide it exactly.
  IF(TOKENS & (TOKENS - 1), `shr.u32 $1, $1, 3;
  mul.hi.u32 $1, $1, 0xFFFFFFFF / TOKEN_TILES + 1;', `shr.u32 $1, $1, LOG2(TOKENS);')')

// Finds the `holder': the lane among whose `tiles' the wanted `tile' lies, and counts `tile' from the first of them.
// The block leaves if there is none.
m4_define(`FIND_HOLDER', `
  mov.b32 through, tiles;
  FOR(`ROUND', 5, `
  shfl.sync.up.b32 index|has_lower, through, EVAL(1 << ROUND), 0, ALL_LANES;
  @has_lower add.u32 through, through, index;')
  setp.le.u32 passed, through, tile;
  vote.sync.ballot.b32 holder, passed, ALL_LANES;
  popc.b32 holder, holder;
  setp.eq.u32 passed, holder, 32;
  @passed ret;
  sub.u32 through, through, tiles;
  shfl.sync.idx.b32 through, through, holder, 31, ALL_LANES;
  sub.u32 tile, tile, through;')

DEF(EXPERTS_AT_ONCE, 4)

// With experts, sets weight_entry and first_row, and replaces `tokens', which holds m, by the end of the expert's rows.
m4_define(`FIND_EXPERT', `{
  .reg .pred dense, has_lower, passed, within;
  .reg .b32 experts, m, run, expert, run_end, index, start, end, some, tiles, through, tile, holder;
  .reg .b64 offsets, address;
  WIDE_ARGUMENT(offsets, ARG_OFFSETS)
  setp.eq.u64 dense, offsets, 0;
  @dense bra.uni FOUND;
  IF(SM >= 90, `griddepcontrol.wait;')
  ARGUMENT(experts, ARG_EXPERTS)
  mov.b32 m, tokens;
  mov.u32 tile, %ctaid.y;
  mov.b32 weight_entry, 0;
  setp.le.u32 within, experts, 32;
  @within bra.uni IN_RUN;
  add.u32 run, experts, 32 * EXPERTS_AT_ONCE - 1;
  shr.u32 run, run, LOG2(32 * EXPERTS_AT_ONCE);
  mul.lo.u32 run, run, EXPERTS_AT_ONCE;
  mul.lo.u32 expert, lane, run;
  add.u32 run_end, expert, run;
  mov.b32 tiles, 0;
COUNT:
  .pragma "nounroll";
  FOR(`AT', EXPERTS_AT_ONCE, `
  EXPERT_TILES(some, expert)
  add.u32 tiles, tiles, some;
  add.u32 expert, expert, 1;')
  setp.lt.u32 within, expert, run_end;
  @within bra.uni COUNT;
  FIND_HOLDER
  mul.lo.u32 weight_entry, holder, run;
IN_RUN:
  add.u32 expert, weight_entry, lane;
  EXPERT_TILES(tiles, expert)
  FIND_HOLDER
  add.u32 weight_entry, weight_entry, holder;
  shfl.sync.idx.b32 start, start, holder, 31, ALL_LANES;
  shfl.sync.idx.b32 tokens, end, holder, 31, ALL_LANES;
  mad.lo.u32 first_row, tile, TOKENS, start;
FOUND:
  }')
m4_divert(0)m4_dnl
