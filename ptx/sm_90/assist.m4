m4_divert(-1)
// Where the last wave of tiles would leave SMs idle, the short blocks are assistants. The end of K of each tile in that
// wave is cut into parts, which they take in turn, before any tile of their own. Piece p is part p / tiles of
// tile p % tiles. The tile's own block, or its first rank, adds the parts in the order of K. Assistants start first and
// wait for no other block, so the others can wait for them. Tiles that start together also keep step with each other,
// which L2 serves faster than equal shares that each start elsewhere in K.
//
// Sums pass through the ring of tokens on both sides, as SUM_STAGES stages that follow the tile's own, so that their
// way through memory overlaps the products. They lie as [warp][8 tokens][lane] of 16 bytes.
// The porter sets a piece's flag, which the first kernel has cleared, once its sums are in the workspace (porter.m4).
// The owner's token warp waits for each flag and fetches the sums.

m4_define(`SUM_STAGES', `EVAL(4 / BATCH)')
m4_define(`ASSIST_AT', `arguments + PRODUCT_ASSISTANCE + $1')

// Each block of a short cluster assists on its own, and the last may be left with nothing to do.
m4_define(`START_ASSISTANTS', `
  .reg .b32 next_piece, piece, givers;
  mov.b32 givers, 0;
  mad.lo.u32 next_piece, dealt, split, rank;
  ARGUMENT(piece, PRODUCT_PIECES)
  setp.ne.and.u32 is, piece, 0, is_short;
  setp.ge.and.u32 is, next_piece, piece, is;
  setp.eq.and.u32 is, tile_count, 0, is;
  @is ret;')

// SHARE_STEPS(label to go to with a piece), for NEXT_TILE: sets `givers' and, for a tile of the last wave, first_step and
// shared_steps. A piece replaces `number', and leaves the dealt tile for later.
m4_define(`SHARE_STEPS', `{
  .reg .pred gives;
  .reg .b32 pieces, tiles, per_tiles, first_tile, own_steps, part_steps, parts, part, assisted;
  ARGUMENT(pieces, PRODUCT_PIECES)
  setp.eq.u32 is, pieces, 0;
  @is bra.uni unshared;
  setp.lt.s32 is, givers, 0;
  @is mov.u64 problem, arguments;
  @is add.u64 problem, problem, PRODUCT_PROBLEMS;
  ld.param.v4.u32 {tiles, per_tiles, first_tile, parts}, [ASSIST_AT(ASSISTANCE_TILES)];
  ld.param.v2.u32 {own_steps, part_steps}, [ASSIST_AT(ASSISTANCE_OWN_STEPS)];
  sub.u32 piece, number, first_tile;
  setp.lt.u32 is, piece, tiles;
  selp.b32 shared_steps, own_steps, 0, is;
  setp.eq.and.u32 is, rank, 0, is;
  selp.b32 givers, parts, 0, is;
  setp.lt.and.u32 gives, next_piece, pieces, is_short;
  @!gives bra.uni unshared;
  mov.b32 givers, -1;
  mov.b32 piece, next_piece;
  mad.lo.u32 next_piece, clusters, split, next_piece;
  mov.b32 assisted, piece;
  TAKE_MULTIPLES(part, assisted, tiles, per_tiles)
  add.u32 number, first_tile, assisted;
  mov.b32 shared_steps, part_steps;
  mul.lo.u32 first_step, split, own_steps;
  mov.b32 share, part;
  bra.uni $1;
unshared:
  }')

// POINT_AT_SUMS(their address, that of their flag): those of `piece'.
m4_define(`POINT_AT_SUMS', `{
  .reg .b32 piece_bytes;
  ld.param.u64 $2, [ASSIST_AT(ASSISTANCE_FLAGS)];
  mul.lo.u32 piece_bytes, token_step_bytes, SUM_STAGES * BATCH;
  mad.wide.u32 $1, piece, piece_bytes, $2;
  add.u64 $1, $1, ASSISTED_SUMS_AT;
  mad.wide.u32 $2, piece, 4, $2;
  }')

// The token warp's part, after a tile's steps.
m4_define(`STAGE_SUMS', `{
  .reg .pred takes, fetches;
  .reg .b32 given, left, parts_left;
  .reg .b64 flag;
  setp.eq.u32 is, givers, 0;
  @is bra.uni next_tile;
  mov.b32 parts_left, givers;
  setp.gt.s32 takes, givers, 0;
  and.pred fetches, takes, elected;
  selp.b32 bytes, stage_bytes, 0, takes;
next_part:
  @!takes bra.uni has_given;
  POINT_AT_SUMS(from, flag)
poll:
  ld.acquire.gpu.global.u32 given, [flag];
  setp.eq.u32 is, given, 0;
  @is bra poll;
  bar.warp.sync ALL_LANES;
  fence.proxy.async.global;
has_given:
  mov.b32 left, SUM_STAGES;
next_stage:
  .pragma "nounroll";
  CLAIM_STAGE(bytes)
  COPY_X(fetches)
  mad.wide.u32 from, bytes, 1, from;
  NEXT_STAGE(stage, parity, token_stages)
  sub.u32 left, left, 1;
  setp.ne.u32 is, left, 0;
  @is bra.uni next_stage;
  ld.param.u32 left, [ASSIST_AT(ASSISTANCE_TILES)];
  add.u32 piece, piece, left;
  sub.s32 parts_left, parts_left, 1;
  setp.gt.s32 is, parts_left, 0;
  @is bra.uni next_part;
  }')

// EACH_OCTET(`what to do with sums 4J to 4J + 3, under `within'')
m4_define(`EACH_OCTET', `{
  .reg .pred within;
  FOR(`J', MOST_TOKENS / 8, `
  setp.ge.u32 within, width_index, J;
  IF(J && J % 8 == 0, `@!within bra.uni octets_done;')
  $1')
octets_done:
  }')

// The consumers' part. A block that gives goes on to its next tile.
m4_define(`PASS_SUMS', `{
  .reg .pred gives;
  .reg .b32 left, own_stage, at, barrier, offset;
  setp.eq.u32 is, givers, 0;
  @is bra.uni passed;
  setp.lt.s32 gives, givers, 0;
  abs.s32 left, givers;
  mul.lo.u32 left, left, SUM_STAGES;
next_stage:
  .pragma "nounroll";
  mad.lo.u32 barrier, token_stage, 8, base;
  WAIT(barrier + SHARED_TOKENS_FULL, token_parity)
  shr.u32 own_stage, warp, BATCH;
  add.u32 own_stage, own_stage, left;
  and.b32 own_stage, own_stage, SUM_STAGES - 1;
  setp.ne.u32 is, own_stage, 0;
  @is bra.uni stage_done;
  and.b32 offset, warp, 2 * BATCH - 1;
  mad.lo.u32 offset, offset, width_index, offset;
  and.b32 at, thread, 31;
  mad.lo.u32 offset, offset, 32, at;
  mul.lo.u32 at, token_stage, token_step_bytes;
  mad.lo.u32 at, at, BATCH, base;
  mad.lo.u32 at, offset, 16, at;
  @gives bra.uni give;
  {
  .reg .f32 part<EVAL(MOST_TOKENS / 2)>;
  EACH_OCTET(`IF(J % 4 == 0, `FOR(`I', 4, `
  setp.ge.u32 within, width_index, J + I;
  CLEAR(part, 4 * (J + I), 4)
  @within ld.shared.v4.f32 REGS(part, 4 * (J + I), 4), [at + EVAL(TOKENS_AT + 512 * (J + I))];')
  FOR(`I', 16, `
  add.rn.f32 REG(sum, 4 * J + I), REG(sum, 4 * J + I), REG(part, 4 * J + I);')')')
  }
  bra.uni stage_done;
give:
  EACH_OCTET(`@within st.shared.v4.f32 [at + EVAL(TOKENS_AT + 512 * J)], REGS(sum, 4 * J, 4);')
  fence.proxy.async.shared::cta;
stage_done:
  bar.warp.sync ALL_LANES;
  and.pred is, frees, !gives;
  FREE_TOKENS(barrier, is)
  NEXT_STAGE(token_stage, token_parity, token_stages)
  sub.u32 left, left, 1;
  setp.ne.u32 is, left, 0;
  @is bra.uni next_stage;
  @!gives bra.uni passed;
  MEET_PORTER(group, 1)
  bra.uni next_tile;
passed:
  }')

// The porter's part. A tile that takes sums is its block's last.
m4_define(`SHIP_SUMS', `{
  .reg .pred gives;
  .reg .b32 bytes;
  .reg .b64 to, flag;
  setp.lt.s32 gives, givers, 0;
  @!gives bra.uni keeps;
  mul.lo.u32 bytes, tokens, BATCH * STEP_BYTES;
  POINT_AT_SUMS(to, flag)
  SHIP(SUM_STAGES, `@ships cp.async.bulk.global.shared::cta.bulk_group [to], [from + TOKENS_AT], bytes;
  mad.wide.u32 to, bytes, 1, to;')
  cp.async.bulk.wait_group 0;
  fence.proxy.async.global;
  @leader st.release.gpu.global.u32 [flag], 1;
  bar.warp.sync ALL_LANES;
keeps:
  }')
m4_divert(0)m4_dnl
