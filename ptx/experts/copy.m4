m4_divert(-1)
// The two warps that copy with cp.async. Each takes one side's scales, and every second octet of tokens.
//
// A position's 16 bytes in a stage hold its scales, or with MXFP4 the two aligned 8 bytes that cover them. An octet of
// tokens is two swizzled blocks of 8 rows by 64 columns. Whatever lies outside the operands arrives as zeros.

DEF(`COPY_WARPS', 2)
DEF(`MARKS_AT_ONCE', 5)
DEF(`SCALE_PLANE', WIDE_SIDES + SIDES_SCALES)

// COPY_SCALES(bytes in a copy). Rows that one lane copies are a multiple of that apart, so they all start alike.
m4_define(`COPY_SCALES', `{
  DEF(`LANES', 16 / $1)
  DEF(`ROWS', 32 / LANES)
  .reg .pred absent;
  .reg .b32 row, column, size, pitch, to;
  .reg .b64 from;
  ld.param.v2.u32 {pitch, size}, [arguments + SCALE_PLANE + PLANE_PITCH];
  shr.u32 row, lane, LOG2(LANES);
  and.b32 column, lane, LANES - 1;
  mad.lo.u32 column, column, $1, scale_column;
  IF(IS_NV, `', `
  cvt.u32.u64 to, scales;
  mad.lo.u32 to, row, pitch, to;
  and.b32 to, to, $1 - 1;
  sub.s32 column, column, to;')
  sub.s32 size, size, column;
  max.s32 size, size, 0;
  min.s32 size, size, $1;
  mad.lo.s32 column, row, pitch, column;
  mad.wide.s32 from, column, 1, scales;
  mad.lo.u32 to, stage, WEIGHT_STAGE_BYTES, base;
  mad.lo.u32 to, side, POSITIONS * 16, to;
  mad.lo.u32 to, lane, $1, to;
  sub.s32 row, positions_left, row;
  setp.eq.u32 is, size, $1;
  setp.ge.and.s32 is, positions_left, POSITIONS, is;
  vote.sync.all.pred is, is, ALL_LANES;
  @!is bra.uni ragged;
  FOR(`I', POSITIONS / ROWS, `
  SCALE_COPY($1) [to + SHARED_STAGES + STAGE_SCALES + I * ROWS * 16], [from], $1;
  mad.wide.u32 from, pitch, ROWS, from;')
  bra.uni copied;
ragged:
  FOR(`I', POSITIONS / ROWS, `
  setp.gt.s32 is, row, I * ROWS;
  selp.b32 column, size, 0, is;
  SCALE_COPY($1) [to + SHARED_STAGES + STAGE_SCALES + I * ROWS * 16], [from], $1, column;
  mad.wide.u32 from, pitch, ROWS, from;')
copied:
  }')
m4_define(`SCALE_COPY', `cp.async.IF($1 == 16, cg, ca).shared.global.L2::128B')

// Each warp lists where the rows of its own octets start in x, in chunks of 16 bytes; one to be left out is -1.
// The bits of a lane are, from the lowest: one of two rows, one of two octets, the pair of rows, and the next two octets.
m4_define(`LIST_ROWS', `{
  .reg .pred indexed;
  .reg .b32 first_row, token, row<EVAL(CEIL_DIV(MOST_TOKENS, 64))>, x_rows;
  .reg .b64 row_index, address;
  ld.shared.u32 first_row, [tile + SHARED_TILES + TILE_FIRST_ROW];
  WIDE_ARGUMENT(row_index, WIDE_ROW_INDEX)
  setp.ne.u64 indexed, row_index, 0;
  add.u32 first_row, first_row, own_token;
  mad.wide.u32 address, first_row, 4, row_index;
  sub.s32 x_rows, tokens, own_token;
  FOR(`I', CEIL_DIV(MOST_TOKENS, 64), `
  setp.gt.s32 is, x_rows, 64 * I;
  add.u32 REG(row, I), first_row, 64 * I;
  selp.b32 REG(row, I), REG(row, I), -1, is;
  and.pred is, is, indexed;
  @is ld.global.u32 REG(row, I), [address + 256 * I];')
  ARGUMENT(x_rows, WIDE_X_ROWS)
  mad.lo.u32 token, lane, 4, list;
  FOR(`I', CEIL_DIV(MOST_TOKENS, 64), `
  setp.lt.u32 is, REG(row, I), x_rows;
  ARGUMENT(first_row, WIDE_X_ROW_CHUNKS)
  mul.lo.u32 REG(row, I), REG(row, I), first_row;
  selp.b32 REG(row, I), REG(row, I), -1, is;
  st.shared.u32 [token + 128 * I], REG(row, I);')
  }')

m4_define(`FIND_OWN_TOKEN', `
  and.b32 own_token, lane, 1;
  FOR(`F', 3, `
  bfe.u32 at, lane, m4_substr(`124', F, 1), m4_substr(`121', F, 1);
  mad.lo.u32 own_token, at, EVAL(1 << m4_substr(`415', F, 1)), own_token;')
  mad.lo.u32 own_token, side, 8, own_token;
  mad.lo.u32 list, side, EVAL(CEIL_DIV(MOST_TOKENS, 64) * 128), base;
  add.u32 list, list, SHARED_ROWS;')

// Sets `offset' for the next slice of tokens, and waits until older slices have left that place. `passed' counts the
// bytes of earlier turns of the ring, and the lanes of `starts' hold where the last 32 slices began, counted likewise.
m4_define(`MAKE_ROOM', `{
  .reg .b32 room, start, staying;
  ARGUMENT(room, WIDE_TOKEN_RING_BYTES)
  FIT_TOKENS(is, offset, bytes)
  @is add.u32 passed, passed, room;
  add.u32 start, passed, offset;
  bfe.u32 staying, slice_count, LOG2(SLICE_BYTES), 5;
  setp.eq.u32 is, lane, staying;
  @is mov.b32 starts, start;
  sub.u32 start, start, starts;
  sub.u32 room, room, bytes;
  LANES_UP_TO(staying, start, room)
  min.u32 staying, staying, SLICES_AHEAD;
  mad.lo.s32 staying, staying, -SLICE_BYTES, slice_count;
  AWAIT_SPENT(staying)
  }')

// Eight lanes copy 128 bytes of a row, and have two neighbouring rows of each octet.
m4_define(`COPY_TOKENS', `{
  .reg .pred absent, both;
  .reg .b32 rows, to, left, row<4>, second_to;
  .reg .b64 from;
  mad.lo.s32 left, side, -OCTET_BYTES, bytes;
  setp.le.s32 is, left, 0;
  @is bra.uni copied;
  add.u32 to, own_place, offset;
  and.b32 rows, lane, 24;
  mad.lo.u32 rows, rows, 2, list;
next_octets:
  .pragma "nounroll";
  ld.shared.v4.u32 REGS(row, 0, 4), [rows];
  xor.b32 second_to, to, 128 + 16;
  setp.gt.s32 both, left, COPY_WARPS * OCTET_BYTES;
  FOR(`I', 4, `
  setp.lt.s32 absent, REG(row, I), 0;
  mad.wide.u32 from, REG(row, I), 16, x;
  FOR(`H', 2, `
  IF(I / 2, `@both') cp.async.cg.shared.global
    [IF(I % 2, second_to, to) + EVAL(I / 2 * COPY_WARPS * OCTET_BYTES + 1024 * H)], [from + 128 * H], 16, absent;')')
  add.u32 rows, rows, 64;
  add.u32 to, to, 2 * COPY_WARPS * OCTET_BYTES;
  sub.s32 left, left, 2 * COPY_WARPS * OCTET_BYTES;
  setp.gt.s32 is, left, 0;
  @is bra.uni next_octets;
copied:
  }')

m4_define(`FIND_OWN_PLACE', `
  shr.u32 own_place, lane, 3;
  shl.b32 at, own_place, 1;
  lop3.b32 at, at, lane, 7, 0x28;  // (a ^ b) & c
  mad.lo.u32 own_place, own_place, 16, at;
  ARGUMENT(at, WIDE_TOKENS_AT)
  mad.lo.u32 own_place, own_place, 16, at;
  mad.lo.u32 own_place, side, OCTET_BYTES, own_place;
  add.u32 own_place, own_place, base;')

// Raises `ready', below which all experts' rows of x are written, past `expert', by the marks of all blocks that may
// have had a tile of the first product.
m4_define(`AWAIT_MARKS', `{
  .reg .b32 left, mark<MARKS_AT_ONCE>;
  .reg .b64 marks;
read_marks:
  mov.b32 ready, -1;
  WIDE_ARGUMENT(marks, WIDE_MARKS)
  ld.shared.u32 left, [base + SHARED_TURNS + TURNS_BEGUN];
  mad.wide.u32 marks, lane, 4, marks;
next_marks:
  FOR(`I', MARKS_AT_ONCE, `
  setp.lt.s32 is, lane, left;
  mov.b32 REG(mark, I), -1;
  @is ld.relaxed.gpu.global.u32 REG(mark, I), [marks + 128 * I];
  sub.s32 left, left, 32;')
  FOR(`I', MARKS_AT_ONCE, `
  min.u32 ready, ready, REG(mark, I);')
  add.u64 marks, marks, 128 * MARKS_AT_ONCE;
  setp.gt.s32 is, left, 0;
  @is bra.uni next_marks;
  redux.sync.min.u32 ready, ready, ALL_LANES;
  setp.ge.u32 is, expert, ready;
  @is bra.uni read_marks;
  fence.acq_rel.gpu;
  bar.warp.sync ALL_LANES;
  }')

m4_define(`COPY_TILES', `
  mov.b32 ready, 0;
next_tile:
  TAKE_TILE(last_tile)
  LIST_ROWS
  ld.shared.u32 first_slice, [tile + SHARED_TILES + TILE_FIRST_SLICE];
  ld.shared.u32 at, [tile + SHARED_TILES + TILE_PIECES];
  setp.ne.u32 in_pieces, at, 1;
  LAST_STAGE(last_stage, slices)
  RELEASE_TILE
  OCTETS(bytes, tokens)
  mul.lo.u32 bytes, bytes, OCTET_BYTES;
  mad.wide.u32 field, side, 4, arguments;
  ld.param.u32 positions_left, [field + WIDE_SIDES + SIDES_POSITIONS];
  sub.s32 positions_left, positions_left, first_position;
  mad.wide.u32 field, side, 4, field;
  ld.param.u64 scales, [field + SCALE_PLANE + PLANE_ORIGINS];
  ARGUMENT(at, SCALE_PLANE + PLANE_PITCH)
  mad.wide.u32 scales, first_position, at, scales;
  {
  .reg .b64 stride, entry;
  ld.param.u64 stride, [field + SCALE_PLANE + PLANE_ENTRY_STRIDES];
  cvt.u64.u32 entry, expert;
  mad.lo.u64 scales, entry, stride, scales;
  }
  IF(PRODUCT, `@in_pieces mov.b32 expert, -2;')  // both products use the same slots, so this waits for all of the first
next_stage:
  shfl.sync.idx.b32 at, last_users, stage, 31, ALL_LANES;
  AWAIT_SPENT(at)
  NEXT_SLICES(slice, slices, first_slice, last_stage)
  shl.b32 scale_column, slice, IF(IS_NV, 3, 2);
  IF(IS_NV, `
  ARGUMENT(at, WIDE_SIDES + SIDES_SCALE_ALIGNMENT)
  setp.ne.u32 is, at, 16;
  @is bra.uni by_words;
  COPY_SCALES(16)
  bra.uni has_scales;
by_words:
  COPY_SCALES(4)', `COPY_SCALES(8)')
has_scales:
  and.b32 at, lane, 7;
  mad.lo.u32 at, slice, 16, at;
  WIDE_ARGUMENT(x, WIDE_X)
  mad.wide.u32 x, at, 16, x;
  setp.lt.u32 is, expert, ready;
  @is bra.uni has_rows;
  IF(PRODUCT, `AWAIT_MARKS', `AWAIT_PREDECESSOR
  mov.b32 ready, -1;')
has_rows:
  setp.ne.u32 second, 0, 0;
next_slice:
  MAKE_ROOM
  COPY_TOKENS
  PLACE_LANDED(at, slice_count)
  cp.async.mbarrier.arrive.noinc.shared::cta.b64 [at + SLICE_LANDED];
  add.u32 offset, offset, bytes;
  add.u64 x, x, 2 * SLICE_COLUMNS;
  setp.eq.u32 is, lane, stage;
  @is mov.b32 last_users, slice_count;
  add.u32 slice_count, slice_count, SLICE_BYTES;
  sub.u32 slices, slices, 1;
  setp.ne.and.u32 second, slices, 0, !second;
  @second bra.uni next_slice;
  ADVANCE_STAGE(stage)
  setp.ne.u32 is, slices, 0;
  @is bra.uni next_stage;
  bar.warp.sync ALL_LANES;
  bra.uni next_tile;
last_tile:')

m4_define(`COPY_WARP', `{
  .reg .pred second, in_pieces;
  .reg .b32 tile, tile_count, tokens, slices, first_position, expert;
  .reg .b32 slice_count, offset, passed, starts, bytes, stage, last_users, at;
  .reg .b32 ready, first_slice, last_stage, slice, scale_column, positions_left, own_token, own_place, list;
  .reg .b64 scales, x, field;
  mov.b32 tile_count, 0;
  mov.b32 slice_count, 0;
  FIND_OWN_TOKEN
  FIND_OWN_PLACE
  mov.b32 offset, 0;
  mov.b32 passed, 0;
  mov.b32 starts, 0x80000000;
  mov.b32 stage, 0;
  mov.b32 last_users, -SLICE_BYTES;
  IN_PRODUCT(0, `COPY_TILES')
  NEXT_PRODUCT(finished)
  IN_PRODUCT(1, `COPY_TILES')
finished:
  cp.async.wait_all;
  }')
m4_divert(0)m4_dnl
