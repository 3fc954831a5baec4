m4_divert(-1)
// The warps that round a slice of tokens to MXFP4 as they turn it (turn.m4 has the order). It arrives swizzled.
//
// They take octets of tokens in turn, through all the slices. Lane 8t + 4h + q reads, of two tokens, the half of
// block t with that h. The first token is 0, 3, 5 or 6, by q, and the second its neighbour: under the swizzle these
// meet different banks, both when read and in the transposing store.

// SPREAD_TOKEN(token, the lane's bit where q starts)
m4_define(`SPREAD_TOKEN', `
  bfe.u32 $1, lane, $2, 2;
  shl.b32 $1, $1, 2;
  shr.u32 $1, 0x6530, $1;
  and.b32 $1, $1, 7;')

DEF(`TO_NEIGHBOUR', 128 + 16)

m4_define(`POINT_AT_HALVES', `{
  .reg .b32 token, bit;
  SPREAD_TOKEN(token, 0)
  bfe.u32 bit, lane, 3, 1;
  shl.b32 bit, bit, 2;
  xor.b32 at, bit, token;
  mad.lo.u32 at, token, 8, at;
  bfe.u32 bit, lane, 2, 1;
  mad.lo.u32 at, at, 2, bit;
  shl.b32 at, at, 3;
  shr.u32 bit, lane, 4;
  mad.lo.u32 at, bit, panel_bytes, at;
  FOR(`READ', 8, `
  xor.b32 REG(own_from, READ), at, EVAL(READ / 4 * TO_NEIGHBOUR ^ READ % 4 * 16);')
  SPREAD_TOKEN(token, 1)
  shl.b32 bit, bit, 1;
  lop3.b32 at, bit, lane, 1, 0xF8;  // a | (b & c)
  xor.b32 at, at, token;
  mad.lo.u32 at, token, 8, at;
  shl.b32 at, at, 4;
  bfe.u32 bit, lane, 3, 1;
  mad.lo.u32 at, bit, panel_bytes, at;
  FOR(`WRITE', 4, `
  xor.b32 REG(own_to, WRITE), at, EVAL(WRITE / 2 * TO_NEIGHBOUR ^ WRITE % 2 * 64);')
  }')

m4_define(`FIND_FIRST_OCTET', `
  shl.b32 own_line, own_line, LOG2(OCTET_BYTES);
  ENTER(tokens_at, MID_TOKEN_RING)
  mov.b32 count, 0;
next_slice:
  .pragma "nounroll";
  setp.lt.u32 is, own_line, panel_bytes;
  @is bra.uni found;
  sub.u32 own_line, own_line, panel_bytes;
  add.u32 count, count, SLICE_STEP;
  ADVANCE(tokens_at, MID_TOKEN_RING)
  bra.uni next_slice;
found:')

// It has no branch, since a warp that stalls beside the consumers is slow to get its scheduler back.
m4_define(`FIND_NEXT_OCTET', `{
  .reg .b32 step, end;
  ARGUMENT(step, MID_STRIDE_OCTETS)
  mad.lo.u32 own_line, step, OCTET_BYTES, own_line;
  ARGUMENT(step, MID_STRIDE_SLICES)
  setp.ge.u32 is, own_line, panel_bytes;
  @is sub.u32 own_line, own_line, panel_bytes;
  @is add.u32 step, step, 1;
  mad.lo.u32 count, step, SLICE_STEP, count;
  ARGUMENT(end, MID_TOKEN_RING + RING_STEP)
  mad.lo.u32 tokens_at, step, end, tokens_at;
  ARGUMENT(end, MID_TOKEN_RING + RING_END)
  setp.ge.u32 is, tokens_at, end;
  sub.u32 end, end, SHARED_TOKENS;
  @is sub.u32 tokens_at, tokens_at, end;
  }')

m4_define(`FIND_BARRIERS', `
  BARRIERS_OF(barriers, count)
  LAP_OF(lap, count)
  setp.lt.u32 more, count, slices;')

m4_define(`QUANTIZER', `{
  .reg .pred more;
  .reg .b32 slices, count, barriers, lap, filled, tokens_at, panel_bytes, own_from<8>, own_to<4>, own_line, line, at;
  .reg .b32 carry, value<16>;
  sub.u32 own_line, warp, EVAL(4 * GROUPS);
  setp.ge.u32 is, own_line, QUANTIZERS;
  @is bra.uni helped;
  COUNT_SLICES(slices)
  mul.lo.u32 panel_bytes, tokens, EVAL(2 * PANEL_COLUMNS);
  POINT_AT_HALVES
  ARGUMENT(carry, MID_PAIR_CARRY)
  FIND_FIRST_OCTET
  FIND_BARRIERS
  @!more bra.uni helped;
next_octet:
  .pragma "nounroll";
  add.u32 line, base, tokens_at;
  add.u32 line, line, own_line;
  WAIT(barriers + SHARED_LANDED, lap)
  FOR(`READ', 8, `
  add.u32 at, line, REG(own_from, READ);
  ld.shared.v2.b32 REGS(value, 2 * READ, 2), [at];')
  mov.b32 filled, barriers;
  FIND_NEXT_OCTET
  FIND_BARRIERS
  ROUND_TO_MXFP4(value, 2, 8, carry, 4)
  bar.warp.sync ALL_LANES;
  FOR(`WRITE', 4, `
  add.u32 at, line, REG(own_to, WRITE);
  stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [at], REGS(value, 4 * WRITE, 4);')
  fence.proxy.async.shared::cta;
  bar.warp.sync ALL_LANES;
  @leader mbarrier.arrive.shared::cta.b64 _, [filled + SHARED_FULL];
  @more bra.uni next_octet;
  }')
m4_divert(0)m4_dnl
