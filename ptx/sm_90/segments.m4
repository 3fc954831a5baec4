m4_divert(-1)
// LIST_SEGMENTS(offsets, m): one block of the first kernel cuts each expert's rows into token tiles of about equal length,
// which FIND_EXPERT cannot do; and a persistent block would have to search again for every tile.
// A thread takes OWN_EXPERTS experts. A tile starts at a multiple of 8 rows, where the swizzle of x starts, so it may
// carry up to 7 rows of the expert before; `keep' says which rows are its own. Falling offsets can ask for more tiles
// than there is room for, and the rest are dropped.
DEF(`OWN_EXPERTS', 1024 / PREPARE_THREADS)
m4_define(`LIST_SEGMENTS', `{
  .reg .pred wanted, more;
  .reg .b32 experts, most_tokens, room, expert, span, own, running, other, at;
  .reg .b32 edge<EVAL(OWN_EXPERTS + 1)>, tiles<OWN_EXPERTS>;
  .reg .b32 first_row, tile_tokens, keep_begin, keep_end;
  .reg .b64 address, segments;
  ld.param.u32 experts, [arguments + PREPARE_EXPERTS];
  ld.param.u32 most_tokens, [arguments + PREPARE_TILE_TOKENS];
  ld.param.u32 room, [arguments + PREPARE_SEGMENT_ROOM];
  ld.param.u64 segments, [arguments + PREPARE_SEGMENTS];
  FOR(`I', OWN_EXPERTS + 1, `
  mad.lo.u32 expert, thread, OWN_EXPERTS, I;
  CLAMPED_OFFSET(REG(edge, I), $1, expert, experts, $2)')
  mov.b32 own, 0;
  FOR(`I', OWN_EXPERTS, `
  and.b32 first_row, REG(edge, I), ~7;
  sub.u32 span, REG(edge, I + 1), first_row;
  add.u32 span, span, most_tokens;
  sub.u32 span, span, 1;
  div.u32 span, span, most_tokens;
  setp.gt.u32 wanted, REG(edge, I + 1), REG(edge, I);
  selp.b32 REG(tiles, I), span, 0, wanted;
  add.u32 own, own, REG(tiles, I);')

  mov.b32 running, own;
  WARP_SCAN(add.u32, running)
  mov.u32 at, shared;
  mad.lo.u32 at, warp, 4, at;
  setp.eq.u32 wanted, lane, 31;
  @wanted st.shared.u32 [at], running;
  bar.sync 0;
  FOR(`I', PREPARE_THREADS / 32 - 1, `
  ld.shared.u32 other, [shared + 4 * I];
  setp.gt.u32 wanted, warp, I;
  @wanted add.u32 running, running, other;')
  setp.eq.u32 wanted, thread, PREPARE_THREADS - 1;
  min.u32 other, running, room;
  @wanted st.global.u32 [segments], other;
  sub.u32 at, running, own;

  FOR(`I', OWN_EXPERTS, `{
  setp.eq.u32 wanted, REG(tiles, I), 0;
  @wanted bra listed;
  mad.lo.u32 expert, thread, OWN_EXPERTS, I;
  mov.b32 keep_begin, REG(edge, I);
  and.b32 first_row, keep_begin, ~7;
next_segment:
  sub.u32 span, REG(edge, I + 1), first_row;
  div.u32 tile_tokens, span, REG(tiles, I);
  add.u32 tile_tokens, tile_tokens, 7;
  and.b32 tile_tokens, tile_tokens, ~7;
  add.u32 keep_end, first_row, tile_tokens;
  min.u32 keep_end, keep_end, REG(edge, I + 1);
  setp.lt.u32 wanted, at, room;
  mad.wide.u32 address, at, SEGMENT_BYTES, segments;
  @wanted st.global.v4.u32 [address + SEGMENT_BYTES], {expert, first_row, keep_begin, keep_end};
  add.u32 at, at, 1;
  mov.b32 first_row, keep_end;
  mov.b32 keep_begin, keep_end;
  sub.u32 REG(tiles, I), REG(tiles, I), 1;
  setp.ne.and.u32 more, REG(tiles, I), 0, wanted;
  @more bra next_segment;
listed:
  }')
  }')
m4_divert(0)m4_dnl
