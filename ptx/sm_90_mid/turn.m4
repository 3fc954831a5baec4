m4_divert(-1)
// The warps that turn a slice of tokens, in place, from the order of memory to that in which a consumer expands the
// weights: column 32t + 8w + 4h + 2p + e goes to 64p + 16w + 8e + 2t + h. It arrives with no swizzle, and leaves with one.
//
// They take eights of tokens in turn. Lane 4g + w reads the four values with t = g / 2 and h = g % 2, and a transposing
// store does the rest.

m4_define(`POINT_AT_LINES', `{
  .reg .b32 bit;
  shr.u32 own_from, lane, 4;
  mul.lo.u32 own_from, own_from, panel_bytes;
  FOR(`BIT', 4, `
  bfe.u32 bit, lane, BIT, 1;
  mad.lo.u32 own_from, bit, IF(BIT == 2, 8, IF(BIT == 3, 64, EVAL(16 << BIT))), own_from;')
  shr.u32 bit, lane, 4;
  lop3.b32 own_to0, lane, bit, 7, 0x28;  // (a ^ b) & c
  mad.lo.u32 own_to0, bit, 8, own_to0;
  shl.b32 own_to0, own_to0, 4;
  bfe.u32 bit, lane, 3, 1;
  mad.lo.u32 own_to0, bit, panel_bytes, own_to0;
  FOR(`PAIR', 3, `
  xor.b32 REG(own_to, PAIR + 1), own_to0, EVAL(32 * (PAIR + 1));')
  }')

m4_define(`TURNER', `{
  .reg .b32 slices, count, barriers, tokens_at, panel_bytes, own_from, own_to<4>, own_line, line, end, at, value<16>;
  COUNT_SLICES(slices)
  mul.lo.u32 panel_bytes, tokens, EVAL(2 * PANEL_COLUMNS);
  POINT_AT_LINES
  and.b32 own_line, warp, 3;
  shl.b32 own_line, own_line, 10;
  ENTER(tokens_at, MID_TOKEN_RING)
  mov.b32 count, 0;
next_slice:
  .pragma "nounroll";
  BARRIERS_OF(barriers, count)
  add.u32 line, base, tokens_at;
  add.u32 end, line, panel_bytes;
  add.u32 line, line, own_line;
  AWAIT(barriers + SHARED_LANDED, count)
  setp.ge.u32 is, own_line, panel_bytes;
  @is bra.uni turned;
next_octet:
  .pragma "nounroll";
  add.u32 at, line, own_from;
  FOR(`TOKEN', 8, `
  ld.shared.v2.b32 REGS(value, 2 * TOKEN, 2), [at + EVAL(128 * TOKEN)];')
  bar.warp.sync ALL_LANES;
  FOR(`PAIR', 4, `
  add.u32 at, line, REG(own_to, PAIR);
  stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [at + EVAL(256 * PAIR)], REGS(value, 4 * PAIR, 4);')
  add.u32 line, line, EVAL(1024 * TURNERS);
  setp.lt.u32 is, line, end;
  @is bra.uni next_octet;
turned:
  fence.proxy.async.shared::cta;
  bar.warp.sync ALL_LANES;
  @leader mbarrier.arrive.shared::cta.b64 _, [barriers + SHARED_FULL];
  ADVANCE(tokens_at, MID_TOKEN_RING)
  add.u32 count, count, SLICE_STEP;
  setp.ne.u32 is, count, slices;
  @is bra.uni next_slice;
  }')
m4_divert(0)m4_dnl
