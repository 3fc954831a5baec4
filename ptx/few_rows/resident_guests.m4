m4_divert(-1)
// Guests: the tokens after the 24th, for which the registers have no room. Each warp keeps its slice of them in shared
// memory, and reads them again in every step. K has one chunk.

// A lane takes 8 values of each.
m4_define(`READ_GUESTS', `{
  .reg .pred present;
  .reg .b32 own_k, offset;
  .reg .b64 from;
  shl.b32 own_k, thread, 3;
  shl.b32 offset, own_k, 1;
  CLEAR(guest, 0, 32)
  @!all_tiles bra.uni NO_GUESTS;
  FOR(`TOKEN', 8, `
  POINT_AT_TOKEN(from, EVAL(8 * HELD_TILES + TOKEN), offset)
  setp.lt.u32 present, own_k, k;
  setp.gt.and.u32 present, tokens, EVAL(8 * HELD_TILES + TOKEN), present;
  @present ld.global.v4.b32 REGS(guest, 4 * TOKEN, 4), [from];')
NO_GUESTS:
  }')

m4_define(`SEAT_GUESTS', `{
  .reg .b32 at, pair<4>;
  add.u32 at, own_slice, SUMS_AT + 2 * SUMS_BYTES;
  mad.lo.u32 own_guest, g, RESIDENT_ROW_BYTES, at;
  mad.lo.u32 own_guest, t, 32, own_guest;
  @!all_tiles bra.uni NO_GUESTS;
  mad.lo.u32 at, lane, 16, at;
  FOR(`TOKEN', 8, `REORDER(pair, 0, guest, 4 * TOKEN)
  st.shared.v4.b32 [at + TOKEN * RESIDENT_ROW_BYTES], REGS(pair, 0, 4);')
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
