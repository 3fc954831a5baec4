m4_divert(-1)
// From a single kernel's sums to c. A team's thread has one position.

m4_define(`OWN_COLUMNS', `{
  .reg .pred own_is;
  .reg .b32 own_position;
  mad.lo.u32 own_position, member, 32, lane;
  FINISH_HAS(own_is, FINISH_GATED)
  add.u32 $1, first_position, own_position;
  @!own_is shl.b32 $1, $1, 1;
  ARGUMENT($2, SINGLE_N)
  sub.s32 $2, $2, $1;
  setp.lt.u32 own_is, own_position, positions;
  selp.b32 $2, $2, 0, own_is;
  }')
m4_define(`OWN_ROWS', `
  mov.b32 $1, row;
  mov.b32 $2, 0;
  mov.b32 $3, 1;')

// Sets where the thread's sums start (`own'), their `pitch', and how many `parts' they have. Its addend follows them.
m4_define(`FIND_SUMS', `
  mad.lo.u32 own, member, 32, lane;
  or.b32 pitch, positions, 1;
  mul.lo.u32 pitch, pitch, UNIT_SUM_BYTES;
  ARGUMENT(parts, SINGLE_SPANS)
  ARGUMENT(at, SINGLE_SUMS_AT)
  mad.lo.u32 own, own, UNIT_SUM_BYTES, at;
  add.u32 own, own, team_at;')

// ADD_IN_ORDER(bytes from one pair to the next, pairs, wanted): those that start at `own', eight loads at a time.
m4_define(`ADD_IN_ORDER', `{
  .reg .b32 from, left, part<16>;
  mov.b32 from, own;
  selp.b32 left, $2, 0, $3;
  CLEAR(value, 0, 2)
next:
  .pragma "nounroll";
  CLEAR(part, 0, 16)
  FOR(`I', 8, `
  setp.gt.s32 is, left, I;
  @is ld.shared.v2.f32 REGS(part, 2 * I, 2), [from];
  add.u32 from, from, $1;')
  FOR(`I', 16, `
  add.rn.f32 REG(value, I % 2), REG(value, I % 2), REG(part, I);')
  sub.s32 left, left, 8;
  setp.gt.s32 is, left, 0;
  @is bra next;
  }')

m4_define(`FETCH_TERMS', `{
  .reg .pred adds, is_f32;
  .reg .b32 column, columns_left, element_bytes, own, pitch, parts, addend<2>;
  .reg .b64 address;
  WIDE_ARGUMENT(address, SINGLE_WEIGHTS)
  setp.ne.u64 is, address, 0;
  mad.wide.u32 address, row, 4, address;
  mov.b32 weight, ONE;
  @is ld.global.f32 weight, [address];
  WIDE_ARGUMENT(address, SINGLE_FINISH + FINISH_ADDEND + REALS_DATA)
  setp.ne.u64 adds, address, 0;
  setp.eq.and.u32 adds, team, 0, adds;
  OWN_COLUMNS(column, columns_left)
  FINISH_HAS(is_f32, FINISH_F32)
  selp.b32 element_bytes, 4, 2, is_f32;
  POINT_AT_REAL(address, FINISH_ADDEND, line, column)
  FETCH_REALS(addend, 0, 2, is_f32, `setp.gt.and.s32 real_wanted, columns_left, REAL, adds;
  mad.wide.u32 real_at, element_bytes, REAL, address;')
  FIND_SUMS
  mad.lo.u32 own, pitch, parts, own;
  setp.gt.s32 is, columns_left, 0;
  @is st.shared.v2.b32 [own], {addend0, addend1};
  }')

// Each team leaves its weighted values where its sums began. The first adds them in order, and then the addend.
m4_define(`ADD_TEAMS', `{
  .reg .b32 term, addend<2>;
  mad.lo.u32 at, pitch, parts, own;
  CLEAR(addend, 0, 2)
  @wanted ld.shared.v2.b32 {addend0, addend1}, [at];
  FOR(`I', 2, `
  mul.rn.f32 REG(value, I), REG(value, I), weight;
  selp.b32 REG(value, I), REG(value, I), 0, present;')
  @wanted st.shared.v2.f32 [own], {value0, value1};
  bar.sync 0;
  setp.ne.u32 is, team, 0;
  @is ret;
  ARGUMENT(parts, SINGLE_TEAMS)
  ARGUMENT(pitch, SINGLE_TEAM_BYTES)
  ADD_IN_ORDER(pitch, parts, wanted)
  FOR(`I', 2, `WIDEN_REAL(term, REG(addend, I), is_f16, is_f32)
  add.rn.f32 REG(value, I), REG(value, I), term;')
  }')

m4_define(`STORE_POSITION', `{
  .reg .pred is_f16, is_f32, wanted, has_sums;
  .reg .b32 column, columns_left, own, element_bytes, parts, pitch, value<2>;
  .reg .b64 to, second;
  OWN_COLUMNS(column, columns_left)
  POINT_AT_REAL(to, FINISH_C, line, column)
  FINISH_HAS(is_f16, FINISH_F16)
  FINISH_HAS(is_f32, FINISH_F32)
  selp.b32 element_bytes, 4, 2, is_f32;
  FIND_SUMS
  setp.gt.s32 wanted, columns_left, 0;
  setp.ne.and.u32 has_sums, live_positions, 0, wanted;
  bar.sync 0;
  shl.b32 at, member, 5;
  setp.ge.and.u32 is, at, positions, !sums_teams;
  @is ret;
  ADD_IN_ORDER(pitch, parts, has_sums)
  FINISH_FULLY(value, two_columns, one_column)
two_columns:
  @!sums_teams bra.uni summed;
  ADD_TEAMS
summed:
  setp.gt.s32 is, columns_left, 1;
  mad.wide.u32 second, element_bytes, 1, to;
  STORE_REAL(second, value1, is_f16, is_f32, is)
one_column:
  STORE_REAL(to, value0, is_f16, is_f32, wanted)
  }')
m4_divert(0)m4_dnl
