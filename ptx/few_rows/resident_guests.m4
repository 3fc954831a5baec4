m4_divert(-1)
// Guests: the tokens after the 24th, for which the registers have no room. Each warp keeps its slice of them in shared
// memory, and reads them again in every step. K has one chunk.

m4_define(`COPY_GUESTS', `{
  .reg .pred absent;
  .reg .b32 own_k, offset, to;
  .reg .b64 from;
  add.u32 guests_at, own_slice, SUMS_AT + 2 * SUMS_BYTES;
  mad.lo.u32 own_guest, g, RESIDENT_GUEST_BYTES, guests_at;
  mad.lo.u32 own_guest, t, 32, own_guest;
  @!all_tiles bra.uni NO_GUESTS;
  shl.b32 own_k, thread, 3;
  mad.lo.u32 to, lane, 16, guests_at;
  FOR(`TOKEN', 8, `
  shl.b32 offset, own_k, 1;
  ADD_ROWS(offset, EVAL(8 * HELD_TILES + TOKEN), PAIRED_A_STRIDE, offset)
  POINT(from, PAIRED_A, offset)
  setp.ge.u32 absent, own_k, k;
  setp.le.or.u32 absent, tokens, EVAL(8 * HELD_TILES + TOKEN), absent;
  cp.async.ca.shared.global [to + TOKEN * RESIDENT_GUEST_BYTES], [from], 16, absent;')
NO_GUESTS:
  cp.async.commit_group;
  }')

// Once they have come, which is before the second step, the lanes put them in the order of SPREAD.
m4_define(`REORDER_GUESTS', `{
  .reg .b32 at, stored<4>, pair<4>;
  @!all_tiles bra.uni NO_GUESTS;
  cp.async.wait_group 1;
  mad.lo.u32 at, lane, 16, guests_at;
  FOR(`TOKEN', 8, `
  ld.shared.v4.b32 REGS(stored, 0, 4), [at + TOKEN * RESIDENT_GUEST_BYTES];
  REORDER(pair, 0, stored, 0)
  st.shared.v4.b32 [at + TOKEN * RESIDENT_GUEST_BYTES], REGS(pair, 0, 4);')
NO_GUESTS:
  }')

// The loop for large scales always takes all tiles.
m4_define(`FETCH_OPERANDS', `IF($1 > HELD_TILES, `DEF(`FIRST', 32 * HELD_TILES + 8 * UNIT + 4 * WORD)
  IF($2, `CLEAR(operand, FIRST, 4)
  @all_tiles') ld.shared.v4.b32 REGS(operand, FIRST, 4), [own_guest + EVAL(128 * UNIT + 16 * WORD)];')')

m4_define(`TURN_UNITS', `{
  .reg .b32 held;
  IF(HAS_GUESTS, `mad.lo.s32 own_guest, $1, 128, own_guest;')
  FOR(`AT', 8 * HELD_TILES, `DEF(`FIRST', AT / 8 * 32 + AT % 8)
  mov.b32 held, REG(operand, FIRST);
  FOR(`TURN', 3, `COPY(operand, FIRST + 8 * TURN, operand, FIRST + 8 * TURN + 8, 1)')
  mov.b32 REG(operand, FIRST + 24), held;')
  }')
m4_divert(0)m4_dnl
